"""The meaning of instructions that look across a warp's lanes."""

import operator

import numpy as np

from pushtrace.sass.architectures import WARP_SIZE
from pushtrace.sass.semantics import expressions as build
from pushtrace.sass.semantics.expressions import Expression
from pushtrace.sass.semantics.forms import Form, Outcome, Rules
from pushtrace.sass.semantics.predicates import is_nonzero
from pushtrace.sass.semantics.sources import ACTIVE, LANE_ID, predicate
from pushtrace.sass.semantics.values import (
    Mask,
    Number,
    Symbolic,
    Value,
    both,
    bounds,
    exact_lanes,
    narrowed,
    number_of,
    others,
    pick,
    symbolic,
    unknown_uniform,
)

_RUNNING = build.in_slot(ACTIVE)
_SEGMENT_SHIFT = 8


def _for_all_lanes(by_warp: Number, lane: Number) -> Number:
    return int(by_warp[0]) if (by_warp == by_warp[0]).all() else by_warp[:, None] + 0 * lane


def _ballot(holds: Value, running: Mask, lane: Number) -> Value:
    surely, possibly = (both(lanes, running) for lanes in bounds(holds))
    if both(possibly, others(surely)) is not False:
        return unknown_uniform()
    return _for_all_lanes((surely << lane).sum(axis=1), lane)


def _vote(form: Form) -> Outcome:
    holds = form.conditions[0]
    votes_for, votes_against = (
        build.on_values(_ballot, each, _RUNNING, LANE_ID) for each in (holds, build.negated(holds))
    )
    is_unanimous = build.negated(is_nonzero(votes_against))
    verdicts = {
        "ANY": is_nonzero(votes_for),
        "ALL": is_unanimous,
        "EQ": build.select_predicate(is_nonzero(votes_for), is_unanimous, build.TRUE),
    }
    return [votes_for], [verdicts[form.modifiers[0]]]


def _first_running(running: Mask, lane: Number) -> Number:
    return 0 if type(running) is bool else _for_all_lanes(running.argmax(axis=1), lane)


def _from_lanes(value: Value, source: Value, lane: Number) -> Value:
    if value is None:
        return unknown_uniform() if type(source) is int else None
    if not isinstance(number_of(value), np.ndarray) and type(exact_lanes(value)) is bool:
        return value
    if source is None or type(source) is Symbolic:
        return None
    places = np.broadcast_to(source, lane.shape)
    number, exact = (
        np.take_along_axis(np.broadcast_to(each, lane.shape), places, axis=1)
        for each in (number_of(value), exact_lanes(value))
    )
    return symbolic(_for_all_lanes(number[:, 0], lane) if type(source) is int else number, narrowed(exact))


def in_any_lane(holds: Expression) -> Expression:
    return is_nonzero(build.on_values(_ballot, holds, _RUNNING, LANE_ID))


def _to_uniform(form: Form) -> Outcome:
    """Its predicate says that the lanes differ. The compiler asks that of a copy's operands, which do not."""
    lanes = _RUNNING
    if guard := form.syntax.guard:
        lanes = build.on_values(
            lambda holds, running: both(bounds(holds)[1], running), predicate(guard), lanes
        )
    first = build.on_values(_first_running, lanes, LANE_ID)
    return [build.on_values(_from_lanes, form.numbers[0], first, LANE_ID)], [build.FALSE]


def _elect(form: Form) -> Outcome:
    first = build.on_values(_first_running, _RUNNING, LANE_ID)
    return [first], [build.comparison(operator.eq, LANE_ID, first, is_signed=False)]


def _shuffle(form: Form) -> Outcome:
    """Evaluate `SHFL` as PTX defines `shfl.sync`."""
    mode = form.modifiers[0]
    value, *where = form.numbers

    def wanted(lane: Number, step: Number, limits: Number) -> tuple[Number, Mask]:
        step, segment = step & WARP_SIZE - 1, limits >> _SEGMENT_SHIFT & WARP_SIZE - 1
        start = 0 if type(segment) is int and not segment else lane & segment
        limit = start | limits & WARP_SIZE - 1 & ~segment
        if mode == "UP":
            return lane - step, lane - step >= limit
        source = start | step & ~segment if mode == "IDX" else lane + step if mode == "DOWN" else lane ^ step
        return source, source <= limit

    def source_lane(lane: Number, step: Number, limits: Number) -> Number:
        source, is_within = wanted(lane, step, limits)
        return pick(is_within, source, lane)

    sources = build.on_numbers(source_lane, LANE_ID, *where)
    is_within = is_nonzero(build.on_numbers(lambda *numbers: wanted(*numbers)[1] * 1, LANE_ID, *where))
    return [build.on_values(_from_lanes, value, sources, LANE_ID)], [is_within]


RULES: Rules = {
    "ELECT": (_elect, ""),
    "R2UR": (_to_uniform, "OR"),
    "SHFL": (_shuffle, "IDX UP DOWN BFLY"),
    **dict.fromkeys(("VOTE", "VOTEU"), (_vote, "ANY ALL EQ")),
}

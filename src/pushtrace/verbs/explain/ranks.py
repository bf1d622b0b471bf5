"""Which rank the others wait for.

A collective's kernel ends on all ranks at once, so it is shortest on the rank that came last, and no clocks
need to agree. Ranks that meet on the host, as with Gloo or MPI, are compared by when each did the same work.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pushtrace.trace.columns import rows_by_value
from pushtrace.trace.reader import ProcessReader
from pushtrace.trace.spans import Times
from pushtrace.verbs.explain.account.causes import Cause
from pushtrace.verbs.explain.scope_builder import Accounted

_LEAST_SHARE = 0.02
"""A rank is late if it is behind the others for this share of the time."""
_LEAST_SHARE_BY_TURNS = 0.1
"""The same for ranks that take turns to be last, which all do a little."""
_MOST_STEPS_KEPT = 100
_MOST_UNEQUAL_SHARE = 0.1
"""Ranks whose numbers of collectives in a step differ by more are not in the same ones, as in a pipeline."""


class StepTimes(NamedTuple):
    work_ns: Times
    """When each of its launches and copies ended, from the start of the run."""
    stalled_ns: int


class Arrivals(NamedTuple):
    """When a rank did its work, and how long its collectives took."""

    rank: int
    host: str | None
    collective_ns: Times
    is_counted: NDArray[np.bool_]
    """The collectives that ran in the counted periods."""
    steps: dict[int, StepTimes]
    step_count: int
    """Of the counted steps, which `steps` is a sample of."""
    total_ns: int


class Lateness(NamedTuple):
    ranks: list[int]
    """The latest first. It is empty if they take turns to be last."""
    late_ns: int
    """By how much the latest came after the median of the others, over all the counted steps.

    If they take turns, it is their mean wait.
    """
    waits_ns: dict[int, int]
    """How long each rank waited for it."""
    is_in_kernels: bool
    """They wait inside NCCL's kernels, and otherwise on the host."""


def arrivals_of(process: ProcessReader, accounted: Accounted) -> Arrivals | None:
    if process.rank is None or not accounted.scope.total_ns:
        return None
    scope, collectives = accounted.scope, accounted.collectives
    work = scope.work[scope.holds & scope.work.sends]
    times_ns = np.maximum(work.gpu_end_ns, work.sent_ns) - process.origin_ns
    of_periods = rows_by_value(scope.periods.of_calls(work.call))
    stalled_ns = scope.breakdown.amounts_ns[:, Cause.HOST_STALLS]
    steps = {
        int(scope.periods.step[period]): StepTimes(times_ns[rows], int(stalled_ns[period]))
        for period, rows in itertools.islice(of_periods, _MOST_STEPS_KEPT if scope.steps else 0)
    }
    is_counted = scope.breakdown.among(collectives.begin_ns, scope.chosen)
    lengths_ns = collectives.end_ns - collectives.begin_ns
    return Arrivals(process.rank, process.host, lengths_ns, is_counted, steps, scope.steps, scope.total_ns)


def _behind_others(values: NDArray[np.int64]) -> NDArray[np.float64]:
    """For each rank's row, how far it is above the median of the other rows."""
    return np.stack(
        [values[row] - np.median(np.delete(values, row, axis=0), axis=0) for row in range(len(values))]
    )


def _shared_collectives(ranks: Sequence[Arrivals]) -> Times | None:
    """A row for each rank, with its time in each collective. A rank that was killed has recorded fewer."""
    rates = [each.is_counted.sum() / max(each.step_count, 1) for each in ranks]
    if not min(rates) or min(rates) < (1 - _MOST_UNEQUAL_SHARE) * max(rates):
        return None
    count = min(len(each.collective_ns) for each in ranks)
    is_counted = np.all([each.is_counted[:count] for each in ranks], axis=0)
    return np.stack([each.collective_ns[:count][is_counted] for each in ranks])


def _by_collectives(lengths_ns: Times) -> tuple[NDArray[np.float64], Times]:
    # Differences of either sign are added, so that jitter cancels.
    late_ns = _behind_others(-lengths_ns).sum(axis=1)
    return late_ns, np.maximum((lengths_ns - lengths_ns[late_ns.argmax()]).sum(axis=1), 0)


def _by_clock(ranks: Sequence[Arrivals]) -> tuple[NDArray[np.float64], Times] | None:
    """A lag counts only as far as the others stalled, since ranks that never meet may be out of step."""
    numbers = sorted(set.intersection(*(set(each.steps) for each in ranks)))
    if not numbers or len({each.host for each in ranks}) > 1:
        return None
    late_ns, waits_ns = np.zeros(len(ranks)), np.zeros((len(ranks), len(ranks)))
    for number in numbers:
        steps = [each.steps[number] for each in ranks]
        count = min(len(step.work_ns) for step in steps)
        times_ns = np.stack([step.work_ns[:count] for step in steps])
        times_ns = times_ns[:, np.ptp(times_ns, axis=0).argmax()]
        stalled_ns = np.array([step.stalled_ns for step in steps])
        waits = np.clip(times_ns[:, None] - times_ns, 0, stalled_ns)
        waits_ns += waits
        late_ns += np.minimum(_behind_others(times_ns), waits.max(axis=1))
    scale = ranks[0].step_count / len(numbers)
    return late_ns * scale, (waits_ns[late_ns.argmax()] * scale).astype(np.int64)


def _by_rank(ranks: Sequence[Arrivals], waits_ns: Times) -> dict[int, int]:
    return {each.rank: wait_ns for each, wait_ns in zip(ranks, waits_ns.tolist(), strict=True)}


def _by_turns(ranks: Sequence[Arrivals], lengths_ns: Times) -> Lateness | None:
    waits_ns = (lengths_ns - lengths_ns.min(axis=0)).sum(axis=1)
    if waits_ns.sum() < _LEAST_SHARE_BY_TURNS * sum(each.total_ns for each in ranks):
        return None
    return Lateness([], int(waits_ns.mean()), _by_rank(ranks, waits_ns), is_in_kernels=True)


def lateness_of(ranks: Sequence[Arrivals]) -> Lateness | None:
    """It takes two ranks or more."""
    lengths_ns = _shared_collectives(ranks)
    if not (found := _by_clock(ranks) if lengths_ns is None else _by_collectives(lengths_ns)):
        return None
    late_ns, waits_ns = found
    by_turns = None if lengths_ns is None else _by_turns(ranks, lengths_ns)
    # If the rank that is latest on the whole explains little of the waiting, that is chance.
    least_ns = max(
        _LEAST_SHARE * ranks[int(late_ns.argmax())].total_ns, by_turns.late_ns / 2 if by_turns else 0
    )
    if late_ns.max() < least_ns:
        return by_turns
    latest = [ranks[row].rank for row in np.argsort(-late_ns).tolist() if 2 * late_ns[row] >= late_ns.max()]
    return Lateness(latest, int(late_ns.max()), _by_rank(ranks, waits_ns), lengths_ns is not None)

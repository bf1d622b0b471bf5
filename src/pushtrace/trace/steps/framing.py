"""Which of a process's ranges and marks frame its steps."""

import enum
import re

import numpy as np

from pushtrace.trace.columns import I64, Bool, Columns, Mask, Rows, lookup, rows_by_value
from pushtrace.trace.steps.levels import ALIKE, FEWEST_REPEATS
from pushtrace.trace.steps.ranges import RangeRows, Ranges
from pushtrace.trace.steps.work import Role, WorkSequence

_SAYS_STEP = re.compile(r"(?i:step|iter|iteration|token)(?![a-z])")
_SAYS_EPOCH = re.compile(r"(?i)epoch")
_ALL, _NEARLY_ALL = 0.98, 0.85
"""The share of a step's launches that a range must hold to be that step, and if its name says so."""


class _Evidence(enum.IntEnum):
    """That a kind of range is a step, from the weakest."""

    NONE = 0
    HOLDS_LAYERS = 1
    NAME = 2
    PERIOD = 3
    DECLARED = 4


class _Fit(Columns):
    """How each range lies among the launches and the steps that the work alone shows."""

    launches_before: I64
    launches: I64
    step_launches: I64
    """Of the step that its middle lies in, or 0."""
    is_step_self_contained: Bool


def _most(votes: Mask) -> bool:
    return bool(2 * votes.sum() > len(votes))


def _evidence(name: str, fit: _Fit, *, has_steps: bool) -> _Evidence:
    """For the ranges of one kind."""
    says_step = bool(_SAYS_STEP.search(name))
    holds_step = (fit.step_launches > 0) & (
        fit.launches >= (_NEARLY_ALL if says_step else _ALL) * fit.step_launches
    )
    if _most(holds_step & (fit.launches < ALIKE * fit.step_launches)):
        return _Evidence.PERIOD
    if _SAYS_EPOCH.search(name) and not says_step:
        return _Evidence.NONE
    fills_loop = _most(fit.launches[:-1] >= _NEARLY_ALL * np.diff(fit.launches_before))
    if _most(holds_step) and len(fit) < FEWEST_REPEATS:
        return _Evidence.NONE
    if says_step and (fills_loop or _most(holds_step)):
        return _Evidence.NAME
    # The work alone cannot tell a model's layers from steps that never meet the host.
    is_as_good = _most(holds_step & ~fit.is_step_self_contained) or not has_steps
    return _Evidence.HOLDS_LAYERS if fills_loop and is_as_good else _Evidence.NONE


def framing_ranges(
    work: WorkSequence, ranges: Ranges, firsts: Rows, ends: Rows, is_self_contained: Mask
) -> RangeRows:
    """Those to take for steps, in order and never overlapping, given the steps that the work alone shows."""
    found = ranges.rows[~ranges.rows.is_librarys]
    found = found[np.lexsort((-found.end_order, found.begin_order))]
    counted = work.computes if work.computes.any() else work.symbols.role != Role.WAIT
    running = np.append(0, np.cumsum(counted[work.symbol]))
    lows, highs = np.searchsorted(work.call, [found.first_call, found.end_call])
    middles = (lows + highs - 1) // 2
    step = np.searchsorted(firsts, middles, "right") - 1
    step[lookup(ends, step, 0) <= middles] = -1
    fit = _Fit.of(
        launches_before=running[lows],
        launches=running[highs] - running[lows],
        step_launches=lookup(running[ends] - running[firsts], step, 0),
        is_step_self_contained=lookup(is_self_contained, step, False),
    )
    found, fit = found[fit.launches > 0], fit[fit.launches > 0]
    evidence = np.zeros(len(found), np.intp)
    for kind, rows in rows_by_value(found.kind):
        evidence[rows] = _evidence(ranges.kinds[kind], fit[rows], has_steps=bool(len(firsts)))
    evidence[found.is_step] = _Evidence.DECLARED
    return _without_overlaps(found, evidence)


def _without_overlaps(found: RangeRows, evidence: Rows) -> RangeRows:
    """Of ranges that overlap, it keeps that with the best evidence, and then the one that began first."""
    kept = found[:0]
    for level in range(int(evidence.max(initial=0)), 0, -1):
        new = found[evidence == level]
        later = np.searchsorted(kept.end_call, new.first_call, "right")
        new = new[lookup(kept.first_call, later, np.iinfo(np.int64).max) >= new.end_call]
        chosen, reached = [], 0
        for row, (first, end) in enumerate(zip(new.first_call.tolist(), new.end_call.tolist(), strict=True)):
            if first >= reached:
                chosen.append(row)
                reached = end
        kept = RangeRows.concatenate([kept, new[chosen]])
        kept = kept[np.argsort(kept.first_call)]
    return kept

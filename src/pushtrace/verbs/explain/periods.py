"""The stretches of time that are accounted for: the steps, and what lies before, between and after them."""

import numpy as np
from numpy.typing import NDArray

from pushtrace.text.units import measured_duration
from pushtrace.trace.columns import I32, I64, Bool, Mask, Rows, any_by, previous
from pushtrace.trace.intervals import NEVER, Intervals
from pushtrace.trace.long_table import LongColumns
from pushtrace.trace.signature import Kind
from pushtrace.trace.spans import Times
from pushtrace.trace.steps import StepRows
from pushtrace.verbs.explain.work import Work

MOST_WARM_UP_STEPS = 3
"""What goes on for longer than this many steps of a kind recurs, so it is a finding and no one-off cost."""


class Periods(LongColumns):
    """They are in order, and do not overlap."""

    begin_ns: I64
    end_ns: I64
    first_call: I64
    end_call: I64
    step: I32
    """The step's number, or -1."""
    kind: I32
    warm_up: Bool
    is_outlier: Bool
    lacks_start: Bool
    is_counted: Bool
    """Findings are about these."""
    is_typical: Bool
    """It is a steady step, and no outlier, of the kind that takes the most time."""

    @property
    def intervals(self) -> Intervals:
        return Intervals(self.begin_ns, self.end_ns)

    @property
    def duration_ns(self) -> Times:
        return self.end_ns - self.begin_ns

    @property
    def is_step(self) -> Mask:
        return self.step >= 0

    @property
    def steps(self) -> int:
        return int(self.is_step.sum())

    @property
    def repeats(self) -> bool:
        return bool(self.is_typical.any())

    @property
    def is_representative(self) -> Mask:
        """The typical steps, or all the chosen work if nothing repeats."""
        return self.is_typical if self.repeats else self.is_counted

    def steps_among(self, chosen: Mask) -> int:
        """How many are chosen, or 0 unless all of those are steps."""
        return int(chosen.sum()) if self.is_step[chosen].all() else 0

    def of_calls(self, calls: NDArray[np.int64]) -> Rows:
        """The period of each call, or -1. Its time does not tell, since the host may be steps ahead."""
        return Intervals(self.first_call, self.end_call).holding(calls)


def time_a_step(total_ns: float, steps: int) -> str:
    """Such as `3.10 ms a step`. With no steps it is the total."""
    return f"{measured_duration(total_ns / steps)} a step" if steps else measured_duration(total_ns)


def _with_stretches_between(steps: StepRows) -> Periods:
    rows = np.zeros(2 * len(steps) + 1, Periods.dtype)
    rows["step"] = -1
    of_steps, between = rows[1::2], rows[0::2]
    flags = "warm_up", "is_outlier", "lacks_start"
    for name in ("begin_ns", "end_ns", "first_call", "end_call", "kind", *flags):
        of_steps[name] = steps.rows[name]
    of_steps["step"] = np.arange(len(steps))
    between["begin_ns"], between["end_ns"] = np.append(0, steps.end_ns), np.append(steps.begin_ns, NEVER)
    between["first_call"] = np.append(0, steps.end_call)
    between["end_call"] = np.append(steps.first_call, NEVER)
    return Periods(rows)


def _narrowed(periods: Periods, work: Work) -> Periods:
    """Those with chosen work. A period shrinks to that work if it has other work too.

    The stretches before the first step and after the last have no outer edge, so they shrink on that side.
    """
    work = work[work.call >= 0]
    owners, sends, count = periods.of_calls(work.call), work.sends, len(periods)
    begins, ends = work.is_chosen & sends, work.is_chosen & (sends | (work.kind == Kind.WAIT))
    has_chosen, has_other = any_by(owners[begins], count), any_by(owners[sends & ~work.is_chosen], count)
    first_ns, last_ns = np.full(count, NEVER), np.zeros(count, np.int64)
    np.minimum.at(first_ns, owners[begins], work.begin_ns[begins])
    np.maximum.at(last_ns, owners[ends], np.maximum(work.end_ns, work.gpu_end_ns)[ends])

    rows, is_stretch, chosen = periods.rows, ~periods.is_step, np.flatnonzero(has_chosen)
    shrinks_front = has_other | (is_stretch & any_by(chosen[:1], count))
    shrinks_back = has_other | (is_stretch & any_by(chosen[-1:], count))
    np.maximum(first_ns, rows["begin_ns"], out=rows["begin_ns"], where=shrinks_front)
    np.minimum(last_ns, rows["end_ns"], out=rows["end_ns"], where=shrinks_back)
    # A stretch between two chosen steps counts even if it has no work.
    is_between = is_stretch & ~has_other & previous(has_chosen, False) & np.append(has_chosen[1:], False)
    return Periods(rows[(has_chosen | is_between) & (rows["end_ns"] > rows["begin_ns"])])


def _first_of_kind(kinds: NDArray[np.int32], is_step: Mask, count: int) -> Mask:
    is_first = np.zeros(len(kinds), bool)
    for kind in np.unique(kinds[is_step]).tolist():
        is_first[np.flatnonzero(is_step & (kinds == kind))[:count]] = True
    return is_first


def periods_of(steps: StepRows, work: Work) -> Periods:
    """Where nothing repeats, all of the chosen work is one period, and that is counted."""
    periods = _narrowed(_with_stretches_between(steps), work)
    is_step = periods.is_step
    one_off = periods.warm_up & _first_of_kind(periods.kind, is_step, MOST_WARM_UP_STEPS)
    one_off |= periods.lacks_start
    steady = is_step & ~periods.warm_up & ~periods.is_outlier & ~periods.lacks_start
    rows = periods.rows
    if (is_step & ~one_off).any():
        rows["is_counted"] = is_step & ~one_off
    else:
        rows["is_counted"] = is_step if is_step.any() else True
    # A selection may have chosen only steps that are not steady.
    candidates = steady if steady.any() else is_step
    if candidates.any():
        totals_ns = np.bincount(periods.kind[candidates], periods.duration_ns[candidates])
        rows["is_typical"] = candidates & (periods.kind == totals_ns.argmax())
    return Periods(rows)

"""The steps or ranges that `--steps` names."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from pushtrace.errors import PushtraceError
from pushtrace.text.units import counted
from pushtrace.trace.steps import Steps
from pushtrace.trace.steps.ranges import Range

TYPICAL = "typical"
_MOST_KINDS_NAMED = 6


class NamedStep(NamedTuple):
    """A step or a range."""

    number: int
    name: str
    calls: range
    times_ns: range
    row: int | None
    """Its row of the steps. A range has one only if it frames a step."""
    is_typical: bool = False

    @property
    def title(self) -> str:
        title = f"step {self.number}, {self.name}: calls {self.calls.start}-{self.calls.stop - 1}"
        return f"a typical step, such as {title}" if self.is_typical else title


def find_steps(steps: Steps, first: str, second: str) -> tuple[NamedStep, NamedStep]:
    """`typical` stands for the steady steps of the other's kind, unless a range has that name."""
    if TYPICAL not in (first, second) or any(each.name == TYPICAL for each in steps.ranges):
        return _find_step(steps, first), _find_step(steps, second)
    other = _find_step(steps, second if first == TYPICAL else first)
    typical = _typical_step(steps, other)
    return (typical, other) if first == TYPICAL else (other, typical)


def _typical_step(steps: Steps, other: NamedStep) -> NamedStep:
    """The one with the median time."""
    if other.row is None:
        raise PushtraceError(
            f"the range {other.name!r} is no step, so none is typical of it: name two ranges"
        )
    rows = steps.rows
    is_steady = (rows.kind == rows.kind[other.row]) & ~rows.warm_up & ~rows.is_outlier & ~rows.lacks_start
    alike = np.setdiff1d(np.flatnonzero(is_steady), other.row)
    if not len(alike):
        raise PushtraceError(f"no other steady step is of the kind of step {other.row}: name two steps")
    median = alike[np.argsort((rows.end_ns - rows.begin_ns)[alike], kind="stable")[len(alike) // 2]]
    return _of_step(steps, int(median))._replace(is_typical=True)


def _find_step(steps: Steps, text: str) -> NamedStep:
    """A step's number; a range's name; or `NAME#N` among the ranges or steps of that name or kind.

    In a process without steps, a number counts the ranges of the commonest kind.
    """
    ranges = sorted(steps.ranges, key=lambda each: each.begin_ns)
    name, _, number = text.rpartition("#")
    of_ranges = Counter(each.kind for each in ranges)
    if not (text.isdecimal() and len(steps)) and (alike := [each for each in ranges if each.name == text]):
        if len(alike) > 1:
            raise PushtraceError(f"{len(alike):,} steps are named {text!r}: choose one, as in '{text}#0'")
        return _of_range(steps, alike[0])
    if number.isdecimal():
        name = name or ("" if len(steps) else of_ranges.most_common(1)[0][0])
        alike = [each for each in ranges if name and name in (each.name, each.kind)]
        if int(number) < len(alike):
            return _of_range(steps, alike[int(number)])
        is_named = np.array([name in ("", kind) and not alike for kind in steps.kinds], bool)
        for row in np.flatnonzero(is_named[steps.rows.kind])[int(number) :][:1].tolist():
            return _of_step(steps, row)
    there = [counted(len(steps), "step")] * bool(len(steps))
    there += (f"{count:,} of {kind!r}" for kind, count in of_ranges.most_common(_MOST_KINDS_NAMED))
    raise PushtraceError(f"there is no step {text!r}: the recording has {', '.join(there)}, numbered from 0")


def _of_step(steps: Steps, row: int) -> NamedStep:
    (step,) = steps.rows[row : row + 1].tuples()
    spans = range(step.first_call, step.end_call), range(step.begin_ns, step.end_ns)
    return NamedStep(row, steps.kinds[step.kind], *spans, row)


def _of_range(steps: Steps, found: Range) -> NamedStep:
    rows, calls = steps.rows, found.calls
    holds = rows.is_marked & (rows.first_call <= calls.start) & (rows.end_call >= calls.stop)
    row = next(
        (each for each in np.flatnonzero(holds).tolist() if steps.kinds[rows.kind[each]] == found.kind), None
    )
    return NamedStep(found.number, found.name, calls, range(found.begin_ns, found.end_ns), row)

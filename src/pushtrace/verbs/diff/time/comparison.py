"""Choosing the steps whose time is compared, and the process that stands for a run."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from pushtrace.trace.columns import Rows
from pushtrace.trace.framework import is_collective
from pushtrace.verbs.diff.time.changes import StepChange, Verdict, compare_costs
from pushtrace.verbs.diff.time.costs import By, Costs, costs_of_one, excess_costs, total_costs, typical_costs
from pushtrace.verbs.diff.time.matching import pair_kinds
from pushtrace.verbs.diff.time.noise import BETWEEN_RUNS, WITHIN_A_RUN
from pushtrace.verbs.diff.time.profile import Profile

_SLOW_RATIO, _SLOW_ERRORS = 1.5, 12
"""A slow step is this many times as long as a typical one, and this many standard errors longer."""
_LEAST_SLOW_SHARE = 0.05
"""Of a typical step. Slow steps are reported if they change the mean step by more."""

Unit = Literal["typical_step", "step", "run"]
SendsSame = Callable[[range, range], bool]
"""Whether these calls of A sent the same as those of B."""


class Kind(NamedTuple):
    """One side's steps of a kind."""

    name: str
    steps: int
    """With the warm-up and the outliers."""
    duration_ns: float
    slow: list[int]
    """The numbers of the steps that a typical one does not show, the slowest first."""
    slowest_ns: int


@dataclass(frozen=True)
class Compared:
    """Two kinds of step, or else two single steps or two whole runs."""

    change: StepChange
    own_change_ns: float
    """Without the time in collectives, where a rank waits for the others."""
    measured: int
    """How many steps the spread is known from, on the side with fewer."""
    a: Kind | None = None
    b: Kind | None = None
    sends_same: bool | None = None
    step: int | None = None
    """The number of the two steps whose commands were compared, if they have the same."""
    slow: StepChange | None = None
    """Of the time that slow steps add to the mean step, if that changed."""

    @property
    def net_change_ns(self) -> float:
        """That of a typical step and that of the slow ones together, without what is within noise."""
        durations = (each.duration for each in (self.change, self.slow) if each)
        return sum(each.change for each in durations if each.is_change)

    @property
    def verdict(self) -> Verdict:
        return "same" if not self.net_change_ns else "slower" if self.net_change_ns > 0 else "faster"


@dataclass(frozen=True)
class ProcessTimes:
    pids: tuple[int, int]
    rank: int | None
    unit: Unit
    steps: tuple[int, int]
    totals_ns: tuple[int, int]
    """Of all the chosen work."""
    outside_ns: tuple[int, int]
    """The part of that in start-up, in warm-up and between loops."""
    compared: list[Compared]
    """The kind whose change matters most is first."""
    only_a: list[Kind] = field(default_factory=list)
    only_b: list[Kind] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class TimeComparison(NamedTuple):
    processes: list[ProcessTimes]
    shown: ProcessTimes


def _own_change_ns(a: Costs, b: Costs) -> float:
    x, y = (
        sum(each.value for (kernel,), each in costs.tables[By.KERNEL_NS].items() if is_collective(kernel))
        for costs in (a, b)
    )
    return (b.duration.value - y) - (a.duration.value - x)


def _compared(a: Costs, b: Costs, change: StepChange) -> Compared:
    return Compared(change, _own_change_ns(a, b), min(a.steps, b.steps))


def _notes(a: Profile, b: Profile) -> Iterator[str]:
    sides = {"A": a, "B": b}
    if lacking := [label for label, each in sides.items() if not each.has_times]:
        who = f"{lacking[0]} has no" if len(lacking) == 1 else "neither side has"
        yield f"{who} GPU times, so causes and kernels' times are not compared, and only the calls are timed"
    if len(lacking := [label for label, each in sides.items() if not len(each.catalog.stacks)]) == 1:
        yield f"{lacking[0]} has no source lines, so lines are not compared"
    if len(counting := [label for label, each in sides.items() if each.counted_queries]) == 1:
        yield f"only {counting[0]} leaves out queries, which makes its calls faster; queries are not compared"
    if a.process.mode != b.process.mode:
        modes = f"{a.process.mode} and {b.process.mode}"
        yield f"the modes, {modes}, slow the host's calls by different amounts: record both in one mode"


def _times(a: Profile, b: Profile, unit: Unit, compared: list[Compared]) -> ProcessTimes:
    x, y = a.periods, b.periods
    return ProcessTimes(
        pids=(a.process.pid, b.process.pid),
        rank=b.process.rank,
        unit=unit,
        steps=(x.steps, y.steps),
        totals_ns=(int(x.duration_ns.sum()), int(y.duration_ns.sum())),
        outside_ns=(int(x.duration_ns[~x.is_counted].sum()), int(y.duration_ns[~y.is_counted].sum())),
        compared=compared,
        notes=list(_notes(a, b)),
    )


def _has_times(a: Profile, b: Profile) -> bool:
    return a.has_times and b.has_times


class _Steps:
    """A process's steps of one kind."""

    def __init__(self, profile: Profile, kind: int) -> None:
        periods, durations_ns = profile.periods, profile.periods.duration_ns
        self._profile, self._steady = profile, profile.steady_by_kind[kind]
        self._own = np.flatnonzero(periods.is_step & (periods.kind == kind))
        self._counted = self._own[periods.is_counted[self._own]]
        self.typical = typical_costs(profile, self._steady)
        self.mean_ns = float(durations_ns[self._counted].mean())
        usual = self.typical.duration
        limit_ns = max(_SLOW_RATIO * usual.value, usual.value + _SLOW_ERRORS * usual.error)
        self._slow = self._counted[durations_ns[self._counted] > limit_ns]
        self._slow = self._slow[np.argsort(-durations_ns[self._slow], kind="stable")]
        self.kind = Kind(
            profile.kinds[kind],
            len(self._own),
            usual.value,
            periods.step[self._slow].tolist(),
            int(durations_ns[self._slow].max(initial=0)),
        )

    def excess(self) -> Costs:
        return excess_costs(self._profile, self._slow, self.typical, len(self._counted))

    def usual_places(self) -> Rows:
        """Where its usual steps come among those of the kind."""
        return np.searchsorted(self._own, np.setdiff1d(self._steady, self._slow))

    def step_at(self, place: int) -> tuple[int, range]:
        """Its number and its calls."""
        periods, row = self._profile.periods, self._own[place]
        return int(periods.step[row]), range(int(periods.first_call[row]), int(periods.end_call[row]))


def _examples(a: _Steps, b: _Steps) -> tuple[tuple[int, range], tuple[int, range]]:
    """A step's sizes may grow with its number, so the two are taken from the same place if they can be."""
    x, y = a.usual_places(), b.usual_places()
    if len(common := np.intersect1d(x, y)):
        x = y = common
    return a.step_at(x[len(x) // 2]), b.step_at(y[len(y) // 2])


def _compare_kinds(a: _Steps, b: _Steps, sends_same: SendsSame, *, has_times: bool) -> Compared:
    change, slow = compare_costs(a.typical, b.typical, BETWEEN_RUNS, has_times=has_times), None
    own_ns = _own_change_ns(a.typical, b.typical)
    if a.kind.slow or b.kind.slow:
        of_slow = a.excess(), b.excess()
        excess = compare_costs(*of_slow, BETWEEN_RUNS, has_times=has_times)
        x, y, _ = excess.duration
        # If both runs have slow steps, one may have one more because of where it ends.
        one_ns = min(x / max(len(a.kind.slow), 1), y / max(len(b.kind.slow), 1))
        least_ns = max(change.duration.noise, _LEAST_SLOW_SHARE * change.duration.b)
        # Steps just under the limit on one side may be just over it on the other, so the means must agree.
        of_means_ns = b.mean_ns - a.mean_ns - change.duration.change
        is_change = min(abs(y - x), abs(of_means_ns)) > max(excess.duration.noise + one_ns, least_ns)
        slow = excess if is_change else None
        own_ns += _own_change_ns(*of_slow) if slow else 0
    (step_a, calls_a), (step_b, calls_b) = _examples(a, b)
    measured, step = min(a.typical.steps, b.typical.steps), step_a if step_a == step_b else None
    return Compared(change, own_ns, measured, a.kind, b.kind, sends_same(calls_a, calls_b), step, slow)


def _importance(compared: Compared) -> tuple[float, float]:
    steps = compared.b.steps if compared.b else 1
    return abs(compared.net_change_ns) * steps, compared.change.duration.b * steps


def compare_runs(a: Profile, b: Profile, sends_same: SendsSame) -> ProcessTimes | None:
    """Kind against kind, or all of the work if a side has no steps. It is None if a side has no work."""
    if not (len(a.periods) and len(b.periods)):
        return None
    if bool(a.counted_queries) != bool(b.counted_queries):
        queries = a.counted_queries | b.counted_queries
        a, b = a.without(queries), b.without(queries)
    if not (a.periods.steps and b.periods.steps):
        x, y = (total_costs(each, np.arange(len(each.periods))) for each in (a, b))
        change = compare_costs(x, y, BETWEEN_RUNS, has_times=_has_times(a, b))
        return _times(a, b, "run", [_compared(x, y, change)])
    of_a, of_b = ({kind: _Steps(each, kind) for kind in each.steady_by_kind} for each in (a, b))
    pairs, only_a, only_b = pair_kinds(*({k: each.typical for k, each in of.items()} for of in (of_a, of_b)))
    compared = [_compare_kinds(of_a[x], of_b[y], sends_same, has_times=_has_times(a, b)) for x, y in pairs]
    times = _times(a, b, "typical_step", sorted(compared, key=_importance, reverse=True))
    return replace(times, only_a=[of_a[x].kind for x in only_a], only_b=[of_b[y].kind for y in only_b])


class Part(NamedTuple):
    """One side of a comparison within a run."""

    profile: Profile
    step: int | None = None
    """None for all of the profile, which is then that of a range."""
    is_typical: bool = False
    """It stands for all the steady steps of its kind."""

    def costs(self) -> Costs | None:
        profile, periods = self.profile, self.profile.periods
        rows = np.flatnonzero((periods.step == self.step) | (self.step is None))
        if not len(rows):
            return None
        alike = None if self.step is None else profile.steady_by_kind.get(int(periods.kind[rows[0]]))
        if alike is None:
            return total_costs(profile, rows)
        return typical_costs(profile, alike) if self.is_typical else costs_of_one(profile, rows[0], alike)


def compare_parts(a: Part, b: Part) -> ProcessTimes | None:
    """It is None if a side has no work."""
    if not ((x := a.costs()) and (y := b.costs())):
        return None
    change = compare_costs(x, y, WITHIN_A_RUN, has_times=_has_times(a.profile, b.profile))
    return _times(a.profile, b.profile, "step", [_compared(x, y, change)])


def summarise(processes: Sequence[ProcessTimes | None]) -> TimeComparison | None:
    """Ranks keep pace with each other, so the one that is shown is the one whose own work changed most."""

    def importance(times: ProcessTimes) -> tuple[bool, bool, float]:
        first = times.compared[0]
        own_ns = first.own_change_ns * np.sign(first.net_change_ns)
        has_changed = first.verdict != "same"
        return times.unit != "run", has_changed, own_ns if has_changed else first.change.duration.b

    found = list(filter(None, processes))
    return TimeComparison(found, max(found, key=importance)) if found else None

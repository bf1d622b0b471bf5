"""What the account says of a process: its typical step, its findings and its one-off costs."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pushtrace.trace.call_sites import Site
from pushtrace.trace.columns import Mask, distinct
from pushtrace.trace.rows import optional
from pushtrace.verbs.explain.account.causes import GPU_WORK, QUEUEING, Cause
from pushtrace.verbs.explain.kernel_times import KernelTotals
from pushtrace.verbs.explain.patterns import find_patterns
from pushtrace.verbs.explain.patterns.pattern import LEAST_SHARE, Pattern, Scope
from pushtrace.verbs.explain.patterns.queues import blocking_load
from pushtrace.verbs.explain.periods import Periods, time_a_step

_MOST_SLOWEST = 3
_SLOW_RATIO = 1.5
_LEAST_SLOW_CALL_NS = 1_000_000


class Account(NamedTuple):
    """The sum over some periods."""

    steps: int
    """It is 0 if they are not steps."""
    amounts_ns: dict[Cause, int]
    """Without those that are 0."""

    @property
    def total_ns(self) -> int:
        return sum(self.amounts_ns.values())

    def time(self, total_ns: float) -> str:
        return time_a_step(total_ns, self.steps)

    @property
    def busy_ns(self) -> int:
        return sum(self.amounts_ns.get(cause, 0) for cause in (*GPU_WORK, *QUEUEING))

    @property
    def unmeasured_ns(self) -> int:
        return self.amounts_ns.get(Cause.UNMEASURED, 0)


class SlowCall(NamedTuple):
    call: int
    api: str
    host_ns: int
    gpu_busy_ns: int | None
    """For how much of that the GPU was busy. It is None before the first work."""
    step: int | None
    site: Site | None


class SlowStep(NamedTuple):
    step: int
    warm_up: bool
    duration_ns: int
    cause: Cause
    """The one that grew most, against a typical step."""


@dataclass(frozen=True)
class Diagnosis:
    periods: Periods
    amounts_ns: NDArray[np.int64]
    """For each period and each `Cause`."""
    kinds: list[str]
    patterns: list[Pattern]
    """Of the counted periods, the costliest first."""
    typical_patterns: list[Pattern]
    """Of the typical steps alone, or the same as `patterns` if there are no steps."""
    kernels: KernelTotals
    """Of the counted periods."""
    one_off_patterns: list[Pattern]
    slowest_calls: list[SlowCall]
    has_lines: bool

    def account(self, chosen: Mask) -> Account:
        amounts_ns = zip(Cause, self.amounts_ns.sum(axis=0, where=chosen[:, None]).tolist(), strict=True)
        return Account(
            self.periods.steps_among(chosen),
            {cause: amount_ns for cause, amount_ns in amounts_ns if amount_ns},
        )

    @property
    def typical(self) -> Account:
        """Of the typical steps, or of all the chosen work if nothing repeats."""
        return self.account(self.periods.is_representative)

    @property
    def counted(self) -> Account:
        return self.account(self.periods.is_counted)

    @property
    def one_off(self) -> Account:
        return self.account(~self.periods.is_counted)

    @property
    def median_ns(self) -> int | None:
        """Of the typical steps."""
        periods = self.periods
        return int(np.median(periods.duration_ns[periods.is_typical])) if periods.repeats else None

    @property
    def typical_kind(self) -> str | None:
        return self.kinds[self.periods.kind[self.periods.is_typical][0]] if self.periods.repeats else None

    @property
    def is_slow(self) -> Mask:
        """The counted steps that are not steady."""
        periods = self.periods
        slow: Mask = periods.is_counted & ~periods.is_typical & (periods.warm_up | periods.is_outlier)
        return slow

    @property
    def slowest_steps(self) -> list[SlowStep]:
        periods, typical = self.periods, self.periods.is_typical
        usual_ns = self.amounts_ns.sum(axis=0, where=typical[:, None]) / max(typical.sum(), 1)
        is_slower = periods.duration_ns > _SLOW_RATIO * usual_ns.sum()
        rows = np.flatnonzero(~typical & ((periods.warm_up & is_slower) | periods.is_outlier))
        rows = rows[np.argsort(-periods.duration_ns[rows], kind="stable")[:_MOST_SLOWEST]]
        causes = map(Cause, (self.amounts_ns[rows] - usual_ns).argmax(axis=1).tolist())
        columns = (each[rows].tolist() for each in (periods.step, periods.warm_up, periods.duration_ns))
        return list(map(SlowStep, *columns, causes))


def _slowest_calls(scope: Scope) -> list[SlowCall]:
    """One for each function and line, since a slow call in a loop would fill the list."""
    work, windows, times_ns = scope.work, scope.breakdown.windows, scope.work.host_ns
    rows = np.flatnonzero(work.is_chosen & (times_ns >= _LEAST_SLOW_CALL_NS))
    rows = rows[np.argsort(-times_ns[rows], kind="stable")]
    firsts = distinct(work.signature[rows], work.stack[rows])[0]
    found = []
    for row in rows[firsts[:_MOST_SLOWEST]].tolist():
        call = work[row : row + 1]
        (period,) = scope.periods.of_calls(call.call).tolist()
        step = int(scope.periods.step[period]) if period >= 0 else -1
        is_accounted = scope.has_times and windows.within(call.begin_ns, call.end_ns)[0] == times_ns[row]
        busy_ns = int(times_ns[row] - scope.breakdown.idle.within(call.begin_ns, call.end_ns)[0])
        found.append(
            SlowCall(
                int(call.call[0]),
                scope.api(row),
                int(times_ns[row]),
                busy_ns if is_accounted else None,
                optional(step),
                scope.site_of(int(call.stack[0])),
            )
        )
    return found


def diagnose(scope: Scope, kinds: list[str]) -> Diagnosis:
    periods, patterns = scope.periods, find_patterns(scope)
    is_all_typical = (periods.is_representative == periods.is_counted).all()
    typical = patterns if is_all_typical else find_patterns(scope.of(periods.is_typical))
    # Start-up is slow in every program, but it need not wait for the GPU.
    load = blocking_load(scope.of(~periods.is_counted))
    least_ns = LEAST_SHARE * scope.breakdown.amounts_ns.sum()
    return Diagnosis(
        periods=periods,
        amounts_ns=scope.breakdown.amounts_ns,
        kinds=kinds,
        patterns=patterns,
        typical_patterns=typical,
        kernels=scope.kernels,
        one_off_patterns=[load] if load and load.lost_ns >= least_ns else [],
        slowest_calls=_slowest_calls(scope),
        has_lines=len(scope.catalog.stacks) > 0,
    )

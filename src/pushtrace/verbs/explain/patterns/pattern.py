"""What each pattern's function is given, and the finding that it returns."""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pushtrace.text.units import counted
from pushtrace.trace.call_sites import Site
from pushtrace.trace.catalog import Catalog
from pushtrace.trace.columns import Mask, Rows, is_among, lookup
from pushtrace.trace.framework import Framework
from pushtrace.trace.spans import Times
from pushtrace.verbs.explain.account.breakdown import Breakdown
from pushtrace.verbs.explain.account.causes import Cause, Losses, named
from pushtrace.verbs.explain.kernel_times import KernelRuns, KernelTotals, kernel_totals
from pushtrace.verbs.explain.periods import Periods, time_a_step
from pushtrace.verbs.explain.work import Work

LEAST_SHARE = 0.01
"""Less of the time than this is no finding."""
LEAST_SHARE_OF_GPU = 0.1
"""The same for what a GPU that is kept fed spends on copies, or between kernels. Every sound job has some."""
_MARGIN = 0.05
"""A bound is raised by this share, since no two runs take the same time."""
_MOST = 0.8
"""If fewer than this share of the steps have this share of a loss, its finding is about those steps alone."""
_MOST_EXAMPLES = _MOST_LINES = 3
_LEAST_LINE_SHARE = 0.1


class Line(NamedTuple):
    site: Site
    lost_ns: int


@dataclass(frozen=True)
class Pattern:
    """A finding."""

    name: str
    title: str
    evidence: str
    """What was seen, in sentences."""
    cure: str
    count: int
    """Of calls."""
    steps: int
    """How many steps it is about: those that have it, unless most do. It is 0 where nothing repeats."""
    lost_ns: int = 0
    """Its part of the account. It is 0 for a finding whose cost the recording cannot show."""
    gain_at_most_ns: int = 0
    """It may exceed `lost_ns`, since a cure can also remove time that counts under another cause."""
    examples: list[range] = field(default_factory=list)
    """The costliest calls, or stretches of calls."""
    lines: list[Line] = field(default_factory=list)
    facts: Mapping[str, object] = field(default_factory=dict)
    kernel: str | None = None
    """Where one kernel matters most."""
    causes: tuple[Cause, ...] = ()
    """The parts of the account that it explains."""

    @property
    def is_measured(self) -> bool:
        """Whether the recording shows its cost. A job that is GPU-bound may lose nothing."""
        return self.lost_ns > 0 or self.name == "gpu_bound"

    @property
    def preposition(self) -> str:
        """For its lines. A stall has none of its own, and takes that of the call which ends it."""
        return "near" if self.name in ("host_stall", "slow_rank") else "at"


@dataclass(frozen=True)
class Scope:
    """Some of a process's periods."""

    breakdown: Breakdown
    periods: Periods
    chosen: Mask
    kernel_runs: KernelRuns
    catalog: Catalog
    framework: Framework
    site_of: Callable[[int], Site | None]
    """For a row of the catalog's stacks."""
    has_times: bool
    causes: tuple[Cause, ...] = ()
    """Those that a pattern is about. They decide `rows`, `losses` and the loss that `pattern` gives."""

    def of(self, chosen: Mask) -> "Scope":
        return dataclasses.replace(self, chosen=chosen)

    def about(self, *causes: Cause) -> "Scope":
        return dataclasses.replace(self, causes=causes)

    def losing_to(self, cause: Cause, least_share: float = LEAST_SHARE) -> "Scope | None":
        """The steps that lose time to a cause, or None if that is too little of all the time."""
        if self.share(cause) < least_share:
            return None
        amounts_ns, scope = self.breakdown.amounts_ns, self.about(cause)
        chosen = self.chosen & (amounts_ns[:, cause] >= LEAST_SHARE * amounts_ns.sum(axis=1))
        is_in_few = chosen.sum() < _MOST * self.steps
        is_theirs = amounts_ns[chosen, cause].sum() >= _MOST * self.lost_ns(cause)
        return scope.of(chosen) if is_in_few and is_theirs else scope

    @property
    def work(self) -> Work:
        return self.breakdown.work

    @functools.cached_property
    def _amounts_ns(self) -> Times:
        """For each `Cause`."""
        amounts_ns: Times = self.breakdown.amounts_ns.sum(axis=0, where=self.chosen[:, None])
        return amounts_ns

    @functools.cached_property
    def total_ns(self) -> int:
        """What is not measured is left out."""
        return int(self._amounts_ns.sum()) - self.lost_ns(Cause.UNMEASURED)

    @functools.cached_property
    def steps(self) -> int:
        """It is 0 unless all the periods are steps."""
        return self.periods.steps_among(self.chosen)

    @functools.cached_property
    def holds(self) -> Mask:
        """The rows of `work` whose calls are in the periods."""
        found: Mask = lookup(self.chosen, self.periods.of_calls(self.work.call), False)
        return found & self.work.is_chosen

    @functools.cached_property
    def kernels(self) -> KernelTotals:
        chosen = lookup(self.chosen, self.periods.of_calls(self.kernel_runs.call), False)
        return kernel_totals(self.kernel_runs, chosen, self.catalog.texts)

    def lost_ns(self, *causes: Cause) -> int:
        return int(self._amounts_ns[list(causes)].sum())

    def share(self, *causes: Cause) -> float:
        return self.lost_ns(*causes) / max(self.total_ns, 1)

    @functools.cached_property
    def losses(self) -> Losses:
        """Those that a call is to blame for."""
        losses = self.breakdown.losses[is_among(self.breakdown.losses.cause, self.causes)]
        return losses[self.breakdown.among(losses.time_ns, self.chosen) & (losses.row >= 0)]

    @functools.cached_property
    def rows(self) -> Rows:
        return self.rows_of(*self.causes)

    def rows_of(self, *causes: Cause) -> Rows:
        """The calls that have one of these causes."""
        return np.flatnonzero(self.holds & is_among(self.breakdown.calls.cause, causes))

    def named(self, rows: Rows, *prefixes: str) -> Rows:
        return rows[named(self.work[rows], self.catalog, *prefixes)]

    def host_ns(self, rows: Rows) -> int:
        return int(self.work[rows].host_ns.sum())

    def api(self, row: int) -> str:
        return self.catalog.signatures[int(self.work.signature[row])].name

    def time(self, total_ns: float) -> str:
        return time_a_step(total_ns, self.steps)

    def count(self, total: int, noun: str, plural: str | None = None) -> str:
        """Such as `85 frees a step`. Things that come in few steps are given in all."""
        if not self.steps:
            return counted(total, noun, plural)
        if 10 * total < 9 * self.steps:
            return f"{counted(total, noun, plural)} in {counted(self.steps, 'step')}"
        return f"{counted(round(total / self.steps), noun, plural)} a step"

    def often(self, total: int) -> str:
        """Such as `once a step`."""
        return re.sub("^2 times", "twice", re.sub("^1 time", "once", self.count(total, "time")))

    def cure(self, cures: Mapping[Framework, str]) -> str:
        return cures.get(self.framework, cures["cuda"])

    def lines(self, rows: Rows, costs_ns: Rows) -> list[Line]:
        """The few lines of the program with the most cost."""
        totals_ns = np.bincount(self.work.stack[rows] + 1, costs_ns)[1:]
        by_site: dict[Site, int] = {}
        for stack in np.flatnonzero(totals_ns).tolist():
            if site := self.site_of(stack):
                by_site[site] = by_site.get(site, 0) + int(totals_ns[stack])
        found = sorted(map(Line._make, by_site.items()), key=lambda line: -line.lost_ns)[:_MOST_LINES]
        return [line for line in found if line.lost_ns >= _LEAST_LINE_SHARE * found[0].lost_ns]

    def examples(self, rows: Rows, costs_ns: Rows) -> list[range]:
        rows, groups = np.unique(rows, return_inverse=True)
        calls = self.work.call[rows[np.argsort(-np.bincount(groups, costs_ns), kind="stable")]]
        return [range(call, call + 1) for call in calls[calls >= 0][:_MOST_EXAMPLES].tolist()]

    def pattern(
        self, name: str, title: str, evidence: str, cure: str, count: int, **facts: object
    ) -> Pattern:
        """A finding whose loss is that of `causes`."""
        losses, lost_ns = self.losses, self.lost_ns(*self.causes)
        gain_ns = max(self.breakdown.gain_ns(self.causes, self.chosen), lost_ns)
        gain_ns = min(round(gain_ns * (1 + _MARGIN)), self.total_ns)
        return Pattern(
            name,
            title,
            evidence,
            cure,
            count,
            self.steps,
            lost_ns,
            gain_ns,
            examples=self.examples(losses.row, losses.lost_ns),
            lines=self.lines(losses.row, losses.lost_ns),
            facts=facts,
            causes=self.causes,
        )

"""A process's time as `diff` compares it: `explain`'s account, and every call, summed for each period."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pushtrace.trace.batch import Batch
from pushtrace.trace.call_sites import Site
from pushtrace.trace.catalog import Catalog
from pushtrace.trace.columns import I32, I64, U8, Bool, Columns, Rows, distinct, lookup, sum_by
from pushtrace.trace.joins import find_in_sorted
from pushtrace.trace.long_table import Collector, LongColumns
from pushtrace.trace.reader import ProcessReader
from pushtrace.trace.schema import Want
from pushtrace.trace.selection import Selection, Selector
from pushtrace.trace.signature import Kind
from pushtrace.verbs.explain.periods import Periods
from pushtrace.verbs.explain.scope_builder import ScopeBuilder


class _HostCalls(LongColumns):
    """The chosen outermost calls, without queries. Unlike `Work`, it has the quick ones that send nothing."""

    number: I64
    host_ns: I64
    stack: I32
    signature: I32
    sends: Bool


class Sums(Columns):
    """A row stands for all the calls, kernels or losses that have its period and its other keys."""

    time_ns: I64
    members: I64
    """How many it stands for."""
    count: I64
    """Each table of `Profile` says what it counts."""
    period: I32
    """It is -1 for what is in none."""
    signature: I32
    kernel: I32
    stack: I32
    cause: U8


def _summed(time_ns: NDArray[Any] | None, count: NDArray[Any] | None, **keys: NDArray[Any]) -> Sums:
    firsts, groups = distinct(*keys.values())
    amounts = {"time_ns": time_ns, "count": count}
    return Sums.of(
        **{name: values[firsts] for name, values in keys.items()},
        **{name: sum_by(groups, each, len(firsts)) for name, each in amounts.items() if each is not None},
        members=np.bincount(groups),
    )


@dataclass(frozen=True)
class Profile:
    """It has no row for each call, so one side's takes little memory while the other side is read."""

    process: ProcessReader
    catalog: Catalog
    site_of: Callable[[int], Site | None]
    has_times: bool
    periods: Periods
    kinds: list[str]
    amounts_ns: NDArray[np.int64]
    """For each period and each `Cause`."""
    calls: Sums
    """By signature and stack. It counts those that sent something."""
    causes: Sums
    """The account's calls, by cause and signature. It counts the chosen ones."""
    kernels: Sums
    """Each call's runs of one kernel, by kernel and stack. It counts the launches."""
    losses: Sums
    """By cause and stack."""

    @functools.cached_property
    def steady_by_kind(self) -> dict[int, Rows]:
        """Each kind's steady periods, or all that count if none is steady. The costliest kind is first."""
        periods, found = self.periods, {}
        counts = periods.is_counted & periods.is_step
        for kind in np.unique(periods.kind[counts]).tolist():
            own = counts & (periods.kind == kind)
            steady = own & ~periods.warm_up & ~periods.is_outlier
            found[kind] = np.flatnonzero(steady if steady.any() else own)
        return dict(sorted(found.items(), key=lambda item: -self.periods.duration_ns[item[1]].sum()))

    @property
    def counted_queries(self) -> set[str]:
        """The APIs whose calls the recorder only counted, as it does without `--queries`."""
        return {self.catalog.texts[text] for text in self.catalog.queries.api.tolist()}

    def without(self, apis: set[str]) -> "Profile":
        is_dropped = np.array([each.name in apis for each in self.catalog.signatures], bool)
        return (
            replace(self, calls=self.calls[~is_dropped[self.calls.signature]]) if is_dropped.any() else self
        )


class ProfileReader:
    """Feed it every batch of a process, whole, and then finish."""

    WANT = ScopeBuilder.WANT & ~Want.WRITES
    """Only the findings look at a graph's patches."""

    def __init__(self, process: ProcessReader, selection: Selection) -> None:
        self._process, self._selector = process, Selector(selection, process)
        self._scope, self._calls = ScopeBuilder(process), Collector(_HostCalls)

    def feed(self, batch: Batch) -> None:
        chosen, calls = self._selector.choose(batch), batch.calls
        self._scope.add(batch, chosen)
        kept = np.flatnonzero(chosen.calls & (calls.depth == 0) & (calls.kind != Kind.QUERY))
        self._calls.add(
            _HostCalls.of(
                number=calls.number[kept],
                host_ns=calls.host_ns[kept],
                stack=calls.rows["stack"][kept],
                signature=calls.signature[kept],
                sends=((calls.entry_count > 0) | calls.is_contested)[kept],
            )
        )

    def finish(self) -> Profile:
        """Call it only once."""
        scope, kinds = self._scope.finish()[:2]
        breakdown, work, runs = scope.breakdown, scope.work, scope.kernel_runs
        calls = self._calls.take(sorted_by="number")
        period_of = scope.periods.of_calls
        # In `Work`, a thread without lines, such as autograd's, has those of the program's other threads.
        rows = find_in_sorted(calls.number, work.call)
        calls.rows["stack"][rows[rows >= 0]] = work.stack[rows >= 0]
        causes = _summed(
            None,
            work.is_chosen,
            period=period_of(work.call),
            cause=breakdown.calls.cause,
            signature=work.signature,
        )
        stacks = lookup(calls.stack, find_in_sorted(calls.number, runs.call), -1)
        kernels = _summed(
            runs.gpu_ns,
            runs.timed + runs.untimed,
            period=period_of(runs.call),
            kernel=runs.kernel,
            stack=stacks,
        )
        losses = _summed(
            breakdown.losses.lost_ns,
            None,
            period=breakdown.windows.holding(breakdown.losses.time_ns),
            cause=breakdown.losses.cause,
            stack=lookup(work.stack, breakdown.losses.row, -1),
        )
        of_calls = _summed(
            calls.host_ns,
            calls.sends,
            period=period_of(calls.number),
            signature=calls.signature,
            stack=calls.stack,
        )
        facts = self._process, scope.catalog, scope.site_of, scope.has_times, scope.periods, kinds
        return Profile(*facts, breakdown.amounts_ns, of_calls, causes, kernels, losses)

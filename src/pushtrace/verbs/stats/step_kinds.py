"""For each kind of range or step, the median and 99th percentile of what it sent and of the time it lost."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pushtrace.trace.batch import Batch, Chosen
from pushtrace.trace.columns import distinct, lookup, previous, rows_by_value, sum_by
from pushtrace.trace.idle import IdleTime
from pushtrace.trace.intervals import NEVER
from pushtrace.trace.joins import mapped
from pushtrace.trace.masks import has_candidate, is_own_kernel
from pushtrace.trace.reader import ProcessReader
from pushtrace.trace.schema import EventKind, Want
from pushtrace.trace.selection import Selection
from pushtrace.trace.signature import Kind
from pushtrace.trace.spans import Spans
from pushtrace.trace.steps import StepFinder, StepRows
from pushtrace.trace.steps.ranges import SOURCES, RangeRows, Source
from pushtrace.verbs.stats.gpu_time import Spread, spread_of

MEASURES = ("duration_ns", "entries", "bytes", "host_gap_ns", "starved_at_least_ns", "starved_at_most_ns")
_MOST_UNMEASURED_SHARE = 0.1
"""If the counters cannot tell for more of a step than this, its idle time is not measured."""

_Numbers = NDArray[np.int64]


@dataclass(frozen=True)
class StepKind:
    pid: int
    name: str
    source: Source
    count: int
    total_ns: int
    kernels: int
    graph_kernels: int
    idle_measured: int
    """For how many of the steps."""
    spreads: dict[str, Spread | None]
    """For each of `MEASURES`. It is None if no step has that measure."""


def _graph_entries(batch: Batch) -> NDArray[np.bool_]:
    """The entries that a graph launch sent, or for which every candidate is one."""
    is_graph = batch.candidates.kind == Kind.GRAPH_LAUNCH
    is_sent: NDArray[np.bool_] = lookup(batch.calls.kind == Kind.GRAPH_LAUNCH, batch.entries.call, False)
    return is_sent | (has_candidate(batch, is_graph) & ~has_candidate(batch, ~is_graph))


class StepKindsBuilder:
    """Feed it every batch of one process's pass, whole, and then finish."""

    WANT = Want.OPERATIONS

    def __init__(self, process: ProcessReader, selection: Selection) -> None:
        self._pid, self._keeps_all = process.pid, not selection.narrows_calls
        self._finder = StepFinder(process)
        self._first_pushes: dict[int, int] = {}
        """The `order` at which each thread first pushed a range."""
        self._last_pusher = 0
        self._sums: list[_Numbers] = []
        """A column for each owner and each stretch in which no step begins or ends. Its rows are an
        `order`, the owner, and the totals of entries, bytes, kernels, kernels in graphs and chosen rows."""
        self._in_driver = Spans()
        self._calls: list[_Numbers] = []
        """A column for each call that may begin or end a step: its number, its `order`, and for how long no
        thread had been in the driver when it ended."""

    def feed(self, batch: Batch, chosen: Chosen) -> None:
        calls, entries = batch.calls, batch.entries
        self._in_driver.add(calls.begin_ns[~calls.is_hidden], calls.end_ns[~calls.is_hidden])
        active = np.flatnonzero(calls.kind >= Kind.WAIT)
        orders, ends_ns = calls.order[active], calls.end_ns[active]
        self._calls.append(
            np.stack([calls.number[active], orders, ends_ns - self._in_driver.before(ends_ns)])
        )
        boundaries = np.sort(np.concatenate([self._finder.feed(batch), orders, orders + 1]))
        is_shown = ~entries.is_hidden & ~lookup(calls.is_hidden, entries.call, False)
        kernels = np.bincount(batch.operations.entry[is_own_kernel(batch.operations)], minlength=len(entries))
        threads, ones = lookup(calls.thread, entries.call, 0), np.ones(len(entries), np.int64)
        in_graphs = kernels * _graph_entries(batch)
        rows = np.stack([entries.order, threads, ones, entries.bytes, kernels, in_graphs, chosen.entries])
        rows = rows[:, is_shown]
        if not self._keeps_all:
            picked = np.flatnonzero(chosen.calls & ~calls.is_hidden)
            of_calls = np.zeros((len(rows), len(picked)), np.int64)
            of_calls[0], of_calls[1], of_calls[-1] = calls.order[picked], calls.thread[picked], 1
            rows = np.concatenate([rows, of_calls], axis=1)
        rows[1] = self._owners(batch, rows[0], rows[1])
        firsts, groups = distinct(np.searchsorted(boundaries, rows[0], "right"), rows[1])
        self._sums.append(np.stack([*rows[:2, firsts], *(sum_by(groups, r, len(firsts)) for r in rows[2:])]))

    def _owners(self, batch: Batch, orders: _Numbers, threads: _Numbers) -> _Numbers:
        """A thread that never pushed a range works for the one that did last, as in `Call.ranges`."""
        pushes = batch.events[batch.events.kind == EventKind.PUSH]
        for row in distinct(pushes.thread)[0].tolist():
            self._first_pushes.setdefault(int(pushes.thread[row]), int(pushes.order[row]))
        pushers = np.append(self._last_pusher, pushes.thread)
        self._last_pusher = int(pushers[-1])
        since = mapped(threads, lambda thread: self._first_pushes.get(thread, NEVER))
        return np.where(since < orders, threads, pushers[np.searchsorted(pushes.order, orders)])

    def _totals_in(self, steps: RangeRows) -> _Numbers:
        """A pushed range counts only what its thread owns. Any other step counts all."""
        sums = np.concatenate(self._sums, axis=1)
        sums = sums[:, np.argsort(sums[0], kind="stable")]
        totals = np.zeros((len(sums) - 2, len(steps)), np.int64)
        for thread in steps.thread[distinct(steps.thread)[0]].tolist():
            own, rows = sums[:, sums[1] == thread] if thread else sums, steps.thread == thread
            running = np.pad(np.cumsum(own[2:], axis=1), ((0, 0), (1, 0)))
            begins, ends = np.searchsorted(own[0], [steps.begin_order[rows], steps.end_order[rows]])
            totals[:, rows] = running[:, ends] - running[:, begins]
        return totals

    def _as_ranges(self, steps: StepRows, first_kind: int) -> RangeRows:
        """A step's host gaps are those among its own calls, which may be far ahead of its time on the GPU."""
        calls = np.concatenate(self._calls, axis=1)
        numbers, orders, gaps_ns = calls[:, np.argsort(calls[0], kind="stable")]
        firsts, ends = np.searchsorted(numbers, [steps.first_call, steps.end_call])
        follows = steps.first_call == previous(steps.end_call, -1)
        own_gaps_ns = gaps_ns[ends - 1] - gaps_ns[firsts - follows]
        return RangeRows.of(
            begin_order=orders[firsts - follows] + follows,
            end_order=orders[ends - 1] + 1,
            begin_ns=steps.begin_ns,
            end_ns=steps.end_ns,
            driver_ns=np.maximum(steps.end_ns - steps.begin_ns - own_gaps_ns, 0),
            kind=first_kind + steps.kind,
            source=SOURCES.index("period"),
        )

    def finish(self, idle: IdleTime) -> list[StepKind]:
        """The kinds of range and, if the user made none, of step. The longest in all comes first.

        One counts, whole, if it has a chosen call.
        """
        steps = self._finder.finish()
        rows, names = steps.ranges.rows, [*steps.ranges.kinds, *steps.kinds]
        if rows.is_librarys.all():
            rows = RangeRows.concatenate([rows, self._as_ranges(steps.rows, len(steps.ranges.kinds))])
        entries, sizes, kernels, graph_kernels, chosen = self._totals_in(rows)
        duration_ns = rows.end_ns - rows.begin_ns
        at_least_ns, at_most_ns, unmeasured_ns = idle.within(rows.begin_ns, rows.end_ns)
        is_measured = (unmeasured_ns <= duration_ns * _MOST_UNMEASURED_SHARE) & idle.is_measured
        always = duration_ns, entries, sizes, duration_ns - rows.driver_ns
        idle_ns = at_least_ns, at_most_ns + unmeasured_ns
        kept, kinds = np.flatnonzero((chosen > 0) | self._keeps_all), []
        for kind, among in rows_by_value(rows.kind[kept]):
            members = kept[among]
            measured = members[is_measured[members]]
            values = [column[members] for column in always] + [column[measured] for column in idle_ns]
            kinds.append(
                StepKind(
                    pid=self._pid,
                    name=names[kind],
                    source=SOURCES[rows.source[members[0]]],
                    count=len(members),
                    total_ns=int(duration_ns[members].sum()),
                    kernels=int(kernels[members].sum()),
                    graph_kernels=int(graph_kernels[members].sum()),
                    idle_measured=len(measured),
                    spreads=dict(zip(MEASURES, map(spread_of, values), strict=True)),
                )
            )
        return sorted(kinds, key=lambda kind: -kind.total_ns)

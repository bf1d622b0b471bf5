"""Totals for a run: what was sent, and by which calls."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pushtrace.errors import PushtraceError
from pushtrace.trace.batch import Batch, Chosen
from pushtrace.trace.call_sites import Site, Sites
from pushtrace.trace.columns import Mask, distinct, lookup, rows_by_value, sum_by
from pushtrace.trace.idle import may_have_times
from pushtrace.trace.masks import (
    has_both_times,
    is_drivers_fill,
    is_gpu_work,
    is_own_kernel,
    is_silent_launch,
)
from pushtrace.trace.reader import ProcessReader, Run
from pushtrace.trace.schema import Attribution, Calls, EventKind, Want
from pushtrace.trace.selection import UNNAMED, Selection, Selector
from pushtrace.trace.signature import Kind
from pushtrace.verbs.explain.gpu_use import GpuBusy
from pushtrace.verbs.gaps import Gap, GapFinder
from pushtrace.verbs.stats.gpu_time import GpuTime, Histogram, durations_of
from pushtrace.verbs.stats.launches import indirect_launches, ran_their_kernels
from pushtrace.verbs.stats.rows import Grouping, Row, known_ns, sorted_rows

_Values = NDArray[np.int32]
_SENDS_PROGRAMS_WORK = (Kind.GRAPH_LAUNCH, Kind.COPY, Kind.MEMSET)
_LABELS = dict.fromkeys((Attribution.OBSERVED, Attribution.ALONE, Attribution.EVIDENCE)) | {
    Attribution.AMBIGUOUS: "(ambiguous)",
    Attribution.NONE: "(no call)",
}
"""Entries of no one call are shown in rows with these names."""


class _Key(NamedTuple):
    """The first fields of a `Row`."""

    api: str | None = None
    kernel: str | None = None
    range: str | None = None
    site: Site | None = None
    thread: int | None = None


_KeyOf = Callable[[int], _Key]


@dataclass
class KeptSetup:
    """Launches from outside the recorded span, which are in the file only for what they uploaded."""

    calls: int = 0
    entries: int = 0
    bytes: int = 0


@dataclass
class QueryCount:
    """A function's calls that the recorder only counted."""

    api: str
    count: int = 0
    failures: int = 0
    error: int | None = None
    """The result of one of the failures."""


@dataclass
class Totals:
    run: Run
    by: Grouping
    calls: int = 0
    doorbells: int = 0
    fetched_early: int = 0
    """Entries that a busy channel took before trap mode had copied them."""
    launches_without_entries: int = 0
    by_attribution: dict[Attribution, Row] = field(
        default_factory=lambda: {attribution: Row(label) for attribution, label in _LABELS.items()}
    )
    """The entries and bytes of each, and the GPU time that is in no row because it is of no one call."""
    kept_setup: KeptSetup = field(default_factory=KeptSetup)
    rows: list[Row] = field(default_factory=list)
    """Most bytes first, or by kernel most GPU time, with the driver's own work last."""
    gpu: GpuTime | None = None
    """Of the rows and the entries of no one call. It is None if the recording has no times."""
    drivers_fills_ns: int = 0
    """The part of that time in which the driver filled memory of its own."""
    gpu_uses: dict[ProcessReader, list[GpuBusy]] = field(default_factory=dict)
    """As `explain` has them. `TotalsBuilder` leaves it empty."""
    pauses: dict[ProcessReader, list[Gap]] = field(default_factory=dict)
    """All of them, whatever was selected."""
    queries: list[QueryCount] = field(default_factory=list)
    """Most calls first. They have no times, so a selection narrows them only by process."""

    @property
    def entries(self) -> int:
        return sum(row.entries for row in self.by_attribution.values())

    @property
    def bytes(self) -> int:
        return sum(row.bytes for row in self.by_attribution.values())

    @property
    def unattributed(self) -> list[Row]:
        """Rows for the entries of no one call, with a label in place of an API."""
        return [row for row in self.by_attribution.values() if row.api and row.entries]


def _query_counts(run: Run) -> list[QueryCount]:
    counts: dict[str, QueryCount] = {}
    for catalog in (process.latest for process in run.processes):
        for calls, failures, text, error in catalog.queries.rows.tolist():
            row = counts.setdefault(catalog.texts[text], QueryCount(catalog.texts[text]))
            row.count += calls
            row.failures += failures
            row.error = error if failures else row.error
    return sorted(counts.values(), key=lambda row: (-row.count, row.api))


def launches_without_entries(calls: Calls, chosen: Mask) -> int:
    return int(np.count_nonzero(chosen & is_silent_launch(calls) & ~calls.is_hidden))


class TotalsBuilder:
    """Feed it every batch of each process in turn, and then finish. The passes need its `want`."""

    def __init__(self, run: Run, selection: Selection, by: Grouping = "api") -> None:
        self._may_have_times = any(map(may_have_times, run.processes))
        needs_operations = by == "kernel" or self._may_have_times
        self.want = selection.want | (Want.OPERATIONS if needs_operations else Want.NOTHING)
        self._has_times = False
        """Whether any work so far has times, chosen or not."""
        self._gpu: dict[_Key, GpuTime] = defaultdict(GpuTime)
        self._gpu_in_ranges: dict[str, GpuTime] = defaultdict(GpuTime)
        self._durations: dict[_Key, Histogram] = defaultdict(Histogram)
        self._totals, self._selection = Totals(run, by, pauses={p: [] for p in run.processes}), selection
        self._gaps = {process: GapFinder(process) for process in run.processes}
        self._rows: dict[_Key, Row] = {}
        self._entered: Counter[str | None] = Counter()
        self._sites = {p: Sites(p.file.header.start_realtime_ns) for p in run.processes}
        self._timed_until: dict[tuple[ProcessReader, int], int] = {}
        """For each thread, the end of its latest call."""

    def feed(self, process: ProcessReader, batch: Batch, chosen: Chosen) -> None:
        """The batch is whole. For `kept_setup` to be counted, `chosen` must keep the hidden rows."""
        gaps = self._gaps[process].ended_in(batch.events)
        self._totals.pauses[process] += (gap for gap in gaps if gap.kind == "paused")
        self._has_times |= bool(has_both_times(batch.operations).any())
        kept = self._totals.kept_setup
        hidden_calls = chosen.calls & batch.calls.is_hidden
        hidden_entries = chosen.entries & batch.entries.is_hidden
        kept.calls += int(hidden_calls.sum())
        kept.entries += int(hidden_entries.sum())
        kept.bytes += int(batch.entries.bytes[hidden_entries].sum())
        self._add_entries(batch, chosen.entries & ~hidden_entries)
        self._totals.launches_without_entries += launches_without_entries(batch.calls, chosen.calls)
        calls = chosen.calls & ~hidden_calls
        entries = chosen.entries & lookup(calls, batch.entries.call, True)
        batch = batch.narrowed(chosen._replace(calls=calls, entries=entries))
        self._add_events(batch)
        values, key_of = self._grouping(process, batch)
        self._add_calls(process, batch, values, key_of)
        is_counted = self._add_kernel_runs(batch) if self._totals.by == "kernel" else None
        if self._may_have_times:
            self._add_work(batch, values, key_of, is_counted)

    def finish(self) -> Totals:
        totals = self._totals
        if totals.by == "line" and not any(len(process.latest.stacks) for process in totals.run.processes):
            raise PushtraceError(
                "this recording has no Python lines or stacks: record again with `pushtrace record --stacks`"
            )
        if self._has_times:
            self._finish_gpu_times()
        for row in self._rows.values():
            row.entered = self._entered[row.range]
        for process, gaps in self._gaps.items():
            totals.pauses[process] += gaps.unended()
        totals.rows = sorted(self._rows.values(), key=lambda row: (-row.bytes, -row.host_ns, row.api or ""))
        if totals.by == "kernel":
            totals.rows = sorted_rows(totals.rows, totals.by, "gpu_ns")
            totals.rows.sort(key=lambda row: row.is_driver_work and self._has_times)
        totals.queries = _query_counts(totals.run)
        return totals

    def site_of(self, process: ProcessReader, batch: Batch, stack: int) -> Site | None:
        """The line under which the calls with this stack are counted."""
        return self._sites[process].of(batch.catalog.frames(stack))

    def _finish_gpu_times(self) -> None:
        totals = self._totals
        loose = (row.gpu for row in totals.by_attribution.values() if row.gpu)
        totals.gpu = sum([*self._gpu.values(), *loose], GpuTime())
        # A row may have work and no calls, as a range that only holds other ranges has.
        # By kernel, such a row has what the driver added to a function's launches.
        for key in [*self._gpu, *(_Key(range=name) for name in self._gpu_in_ranges)]:
            if key not in self._rows:
                self._row(key).is_driver_work = totals.by == "kernel" and not key.kernel
        for key, row in self._rows.items():
            row.gpu, row.gpu_spread = self._gpu[key], self._durations[key].spread()
            row.gpu_inclusive = row.gpu if row.range is None else self._gpu_in_ranges[row.range]
            if known_ns(row.gpu) is not None and totals.gpu.total_ns:
                row.gpu_share = row.gpu.total_ns / totals.gpu.total_ns

    def _row(self, key: _Key) -> Row:
        return self._rows.get(key) or self._rows.setdefault(key, Row(*key))

    def _add_entries(self, batch: Batch, counted: Mask) -> None:
        totals, entries = self._totals, batch.entries
        totals.doorbells += int(entries.opens_doorbell[counted].sum())
        totals.fetched_early += int(entries.was_fetched_early[counted].sum())
        for attribution, row in totals.by_attribution.items():
            sizes = entries.bytes[counted & (entries.attribution == attribution)]
            row.entries += len(sizes)
            row.bytes += int(sizes.sum())

    def _add_events(self, batch: Batch) -> None:
        kinds = batch.events.kind
        self._totals.doorbells += int(np.count_nonzero(kinds == EventKind.EMPTY_DOORBELL))
        if self._totals.by == "range":
            opens = (kinds == EventKind.INSTANT) | (kinds == EventKind.PUSH) | (kinds == EventKind.START)
            texts, counts = np.unique(batch.events.text[opens], return_counts=True)
            for text, count in zip(texts.tolist(), counts.tolist(), strict=True):
                self._entered[batch.catalog.texts[text]] += count

    def _add_calls(self, process: ProcessReader, batch: Batch, values: _Values, key_of: _KeyOf) -> None:
        calls, signatures = batch.calls, batch.catalog.signatures
        self._totals.calls += int(calls.polls.sum())
        host_ns = calls.host_ns * calls.has_returned
        if self._totals.by != "api":
            host_ns[self._inside_other_calls(process, calls)] = 0
        firsts, groups = distinct(values)
        columns = calls.polls, calls.entry_count, calls.bytes, host_ns
        sums = [sum_by(groups, column, len(firsts)).tolist() for column in columns]
        labels = values[firsts].tolist(), calls.signature[firsts].tolist()
        for value, signature, count, entries, size, time_ns in zip(*labels, *sums, strict=True):
            row = self._row(key_of(value))
            if row.kernel and row.count == row.in_graphs:
                row.api = signatures[signature].name
            if self._totals.by == "kernel" and not row.kernel:
                row.is_driver_work = signatures[signature].kind not in _SENDS_PROGRAMS_WORK
            row.count += count
            row.entries += entries
            row.bytes += size
            row.host_ns += time_ns

    def _add_work(self, batch: Batch, values: _Values, key_of: _KeyOf, is_counted: Mask | None) -> None:
        """By kernel, `is_counted` has the entries whose kernels `_add_kernel_runs` counted."""
        work = batch.operations[is_gpu_work(batch)]
        durations_ns, call = durations_of(work), batch.entries.call[work.entry]
        self._totals.drivers_fills_ns += GpuTime.of(durations_ns[is_drivers_fill(work)]).total_ns
        attribution = batch.entries.attribution[work.entry]
        is_run = np.zeros(len(work), bool)
        if is_counted is not None:
            # A kernel's row has only its runs. What else its launches sent is in their function's row.
            named = -np.minimum(lookup(values, call, 0), 0)
            is_ambiguous = (attribution == Attribution.AMBIGUOUS) & (work.kernel != 0)
            is_run = is_own_kernel(work) & ((named > 0) | is_counted[work.entry] | is_ambiguous)
            self._add_run_times(batch, np.where(named > 0, named, work.kernel)[is_run], durations_ns[is_run])
            values = batch.calls.signature
        is_loose = ~is_run & (call < 0)
        for value, rows in rows_by_value(attribution[is_loose]):
            row = self._totals.by_attribution[Attribution(value)]
            row.gpu = (row.gpu or GpuTime()) + GpuTime.of(durations_ns[is_loose][rows])
        call, durations_ns = call[~is_run & ~is_loose], durations_ns[~is_run & ~is_loose]
        for value, rows in rows_by_value(values[call]):
            self._gpu[key_of(value)] += GpuTime.of(durations_ns[rows])
        if self._totals.by == "range":
            for value, rows in rows_by_value(batch.calls.range[call]):
                time = GpuTime.of(durations_ns[rows])
                for name in dict.fromkeys(batch.catalog.range_names(value)):
                    self._gpu_in_ranges[name] += time

    def _add_run_times(self, batch: Batch, kernels: _Values, durations_ns: NDArray[np.int64]) -> None:
        for text, rows in rows_by_value(kernels):
            if self._selection.is_kernel(kernel := batch.catalog.texts[text] or UNNAMED):
                key, own = _Key(kernel=kernel), durations_ns[rows]
                self._gpu[key] += GpuTime.of(own)
                self._durations[key].add(own[own >= 0])

    def _inside_other_calls(self, process: ProcessReader, calls: Calls) -> Mask:
        """The nested calls whose time is already in that of a counted call."""
        inside = np.zeros(len(calls), bool)
        for thread, rows in rows_by_value(calls.thread):
            key = process, thread
            until = np.maximum.accumulate(np.append(self._timed_until.get(key, 0), calls.end_ns[rows]))
            inside[rows] = (calls.depth[rows] > 0) & (calls.begin_ns[rows] < until[:-1])
            self._timed_until[key] = int(until[-1])
        return inside

    def _grouping(self, process: ProcessReader, batch: Batch) -> tuple[_Values, _KeyOf]:
        """A number for each call, and the key of a number's row. Negative numbers are kernels or threads."""
        calls, catalog, by = batch.calls, batch.catalog, self._totals.by
        if by == "range":
            texts = np.where(calls.range > 0, lookup(catalog.ranges.text, calls.range, -1), -1)
            return texts, lambda text: _Key(range=None if text < 0 else catalog.texts[text])
        if by == "line":
            stacks, rows = np.unique(calls.stack, return_inverse=True)
            sites = {stack: self.site_of(process, batch, stack) for stack in stacks.tolist()}
            has_site = np.array([site is not None for site in sites.values()], bool)[rows]
            values = np.where(has_site, calls.stack, ~calls.thread)
            return values, lambda value: _Key(thread=~value) if value < 0 else _Key(site=sites[value])

        def api_or_kernel(value: int) -> _Key:
            return _Key(kernel=catalog.texts[-value]) if value < 0 else _Key(catalog.signatures[value].name)

        if by == "api":
            return calls.signature, api_or_kernel
        return np.where(ran_their_kernels(batch), -calls.kernel, calls.signature), api_or_kernel

    def _add_kernel_runs(self, batch: Batch) -> Mask:
        """Count the `indirect_launches`, and return the entries that may have such launches."""
        launches, signatures, is_graph = indirect_launches(batch)
        firsts, groups = distinct(launches.kernel)
        counts, in_graphs = np.bincount(groups), sum_by(groups, is_graph[launches.entry], len(firsts))
        for group, first in enumerate(firsts.tolist()):
            if self._selection.is_kernel(kernel := batch.catalog.texts[launches.kernel[first]] or UNNAMED):
                row = self._row(_Key(kernel=kernel))
                row.api = row.api or batch.catalog.signatures[signatures[launches.entry[first]]].name
                row.count += int(counts[group])
                row.in_graphs += int(in_graphs[group])
        return signatures >= 0


def totals_of(run: Run, selection: Selection | None = None) -> Totals:
    """The totals by API, without GPU times, from a pass of their own."""
    selection = selection or Selection()
    run = selection.processes_in(run)
    builder = TotalsBuilder(run, selection)
    for process in run.processes:
        selector = Selector(selection, process, hidden=True)
        for batch in process.batches(selection.want):
            builder.feed(process, batch, selector.choose(batch))
    return builder.finish()

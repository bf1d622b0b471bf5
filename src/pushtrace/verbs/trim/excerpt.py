"""What the chosen calls of a process need of all that came before them."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pushtrace.trace.batch import Batch, Chosen
from pushtrace.trace.columns import I64, Bool, Columns, Mask, distinct, lookup
from pushtrace.trace.reader import ProcessReader
from pushtrace.trace.schema import Attribution, Dependencies, Op, Reason, Want
from pushtrace.trace.selection import Selection, Selector
from pushtrace.verbs.trim.channel_setup import ChannelSetup
from pushtrace.verbs.trim.graph_calls import GraphCalls

Numbers = NDArray[np.int64]
_TRANSFERS = (Op.COPY, Op.FILL, Op.UPLOAD, Op.WRITE)


class ExcerptEntries(Columns):
    number: I64
    record: I64
    channel: I64
    setup_kind: I64
    call: I64
    """The call's number, or -1."""
    thread: I64
    """The call's."""
    is_by_evidence: Bool
    """Its call was told from rivals, which an excerpt may leave out."""
    is_chosen: Bool


@dataclass(frozen=True)
class Excerpt:
    """All of its numbers are sorted. Those of what is needed may repeat."""

    chosen_calls: Numbers
    needed_calls: Numbers
    entries: ExcerptEntries
    """The chosen ones and the needed ones."""
    needed_ioctls: Numbers
    """By their records."""
    records: range
    """From the first chosen call or entry to the last."""

    @property
    def is_empty(self) -> bool:
        return not self.records


@dataclass
class _Needs:
    calls: set[int] = field(default_factory=set)
    entries: set[int] = field(default_factory=set)
    calls_with_entries: set[int] = field(default_factory=set)
    entries_with_siblings: set[int] = field(default_factory=set)
    """With the other entries of their calls."""

    def add_dependencies(self, dependencies: Dependencies) -> None:
        self.entries.update(np.unique(dependencies.needed).tolist())
        self.entries_with_siblings.update(
            dependencies.needed[dependencies.reason == Reason.KERNEL_NAME].tolist()
        )

    def add(self, other: "_Needs") -> None:
        self.calls |= other.calls
        self.entries |= other.entries
        self.calls_with_entries |= other.calls_with_entries
        self.entries_with_siblings |= other.entries_with_siblings


def _sorted(*parts: NDArray[Any] | set[int]) -> Numbers:
    arrays = [np.fromiter(part, np.int64) if isinstance(part, set) else part for part in parts]
    return np.sort(np.concatenate(arrays))


class ExcerptFinder:
    """It takes each batch of a pass, and keeps a few numbers for each entry and each chosen call."""

    WANT = Want.OPERATIONS | Want.METHODS | Want.DEPENDENCIES

    def __init__(self, process: ProcessReader, selection: Selection) -> None:
        self._process, self._selector = process, Selector(selection, process)
        self._graphs, self._setup, self._needs = GraphCalls(), ChannelSetup(), _Needs()
        self._chosen_calls: list[Numbers] = []
        self._chosen_records: list[int] = []
        """The lowest and the highest of each batch."""
        self._entries: list[ExcerptEntries] = []
        self._candidates: list[Numbers] = []
        """Two rows: the numbers of ambiguous entries, and those of their candidates."""
        self._mappings: set[int] = set()
        self._first_launches: dict[tuple[int, int, bool], _Needs] = {}
        """For each kernel at each address, all that it took to name it the first time."""
        self._stream_creations: dict[int, int] = {}
        """For each stream's handle, the number of the call that last created it."""

    def add(self, batch: Batch) -> None:
        chosen, entries = self._selector.choose(batch), batch.entries
        self._chosen_calls.append(batch.calls.number[chosen.calls])
        if len(records := np.append(batch.calls.record[chosen.calls], entries.record[chosen.entries])):
            self._chosen_records += [int(records.min()), int(records.max())]
        self._keep_entries(batch, chosen.entries)
        self._needs.add_dependencies(batch.dependencies[chosen.entries[batch.dependencies.entry]])
        self._follow_launches(batch, chosen)
        ops = batch.operations
        is_transfer = np.isin(ops.op, _TRANSFERS) & chosen.entries[ops.entry]
        sources = ops.source_mapping[is_transfer & (ops.op == Op.COPY)]
        self._mappings.update(np.union1d(ops.mapping[is_transfer], sources).tolist())
        calls = batch.calls[chosen.calls]
        self._mappings.update(np.union1d(calls.source, calls.destination).tolist())
        self._follow_streams(batch, chosen.calls)

    def _follow_streams(self, batch: Batch, chosen: Mask) -> None:
        """A chosen call needs its stream's creation, which says whether the default stream waits for it."""
        calls = batch.calls
        creates = batch.catalog.signatures_where(lambda each: "StreamCreate" in each.name)[calls.signature]
        uses = np.flatnonzero(chosen)
        firsts, _ = distinct(calls.stream[uses], np.cumsum(creates)[uses])
        for row in np.union1d(np.flatnonzero(creates), uses[firsts]).tolist():
            stream = int(calls.stream[row])
            if creates[row]:
                self._stream_creations[stream] = int(calls.number[row])
            elif stream in self._stream_creations:
                self._needs.calls.add(self._stream_creations[stream])

    def _keep_entries(self, batch: Batch, chosen: Mask) -> None:
        entries, rows = batch.entries, np.empty(len(batch.entries), ExcerptEntries.dtype)
        rows["number"], rows["record"], rows["channel"] = entries.number, entries.record, entries.channel
        rows["setup_kind"] = self._setup.kinds_of(batch)
        rows["call"] = lookup(batch.calls.number, entries.call, -1)
        rows["thread"] = lookup(batch.calls.thread, entries.call, 0)
        rows["is_by_evidence"] = (entries.attribution == Attribution.EVIDENCE) & (entries.call >= 0)
        rows["is_chosen"] = chosen
        self._entries.append(ExcerptEntries(rows))
        ambiguous = np.repeat(entries.number, entries.candidate_count)
        self._candidates.append(np.array([ambiguous, batch.candidates.number]))

    def _follow_launches(self, batch: Batch, chosen: Chosen) -> None:
        """A launch whose own call does not name its kernel needs the first launch of that code."""
        entries, dependencies = batch.entries, batch.dependencies
        launches = batch.operations[batch.operations.op == Op.LAUNCH]
        firsts, kernels = distinct(launches.source, launches.kernel, launches.is_internal)
        shown = launches[firsts]
        keys = list(
            zip(shown.source.tolist(), shown.kernel.tolist(), shown.is_internal.tolist(), strict=True)
        )
        new: dict[int, _Needs] = defaultdict(_Needs)
        for key, entry in zip(keys, shown.entry.tolist(), strict=True):
            if key not in self._first_launches:
                self._first_launches[key] = new[entry]
        graphs = self._graphs.add(batch, chosen.calls, entries.call[list(new)].tolist())
        for entry, needs in new.items():
            own = dependencies[slice(*np.searchsorted(dependencies.entry, [entry, entry + 1]))]
            needs.add_dependencies(own[own.reason != Reason.PATCH])
            needs.entries.add(int(entries.number[entry]))
            if graph := graphs.get(int(entries.call[entry])):
                needs.calls.update(graph[0])
                needs.calls_with_entries.add(graph[1])
        named = lookup(batch.calls.kernel, entries.call, 0)[launches.entry]
        is_unnamed = chosen.entries[launches.entry] & ((named == 0) | (named != launches.kernel))
        for kernel in np.unique(kernels[is_unnamed]).tolist():
            self._needs.add(self._first_launches[keys[kernel]])
            self._first_launches[keys[kernel]] = _Needs()

    def finish(self) -> Excerpt:
        chosen_calls, needs = _sorted(*self._chosen_calls), self._needs
        entries = self._kept_entries()
        ambiguous, candidates = np.concatenate(self._candidates, axis=1)
        mappings = self._process.latest.mappings
        regions = mappings[[row for row in self._mappings if row >= 0]]
        mapped = mappings[regions.mapping[regions.mapping >= 0]]
        drivers = type(regions).concatenate([regions[~regions.is_allocation], mapped])
        calls = _sorted(
            needs.calls | self._graphs.needed,
            entries.call,
            candidates[np.isin(ambiguous, entries.number)],
            regions.call,
            drivers.call,
        )
        calls = _sorted(calls[calls >= 0], self._captures_around(chosen_calls, calls))
        ioctls = _sorted(drivers.record, drivers.memory_record)
        records = range(min(self._chosen_records, default=0), max(self._chosen_records, default=-1) + 1)
        return Excerpt(chosen_calls, calls, entries, ioctls, records)

    def _kept_entries(self) -> ExcerptEntries:
        entries, needs = ExcerptEntries.concatenate(self._entries), self._needs
        entries = entries[np.argsort(entries.number)]
        named = entries.call[np.isin(entries.number, _sorted(needs.entries_with_siblings))]
        whole_calls = _sorted(named[named >= 0], needs.calls_with_entries | self._graphs.needed_uploads)
        is_needed = np.isin(entries.number, _sorted(needs.entries)) | np.isin(entries.call, whole_calls)
        is_needed |= self._setup.needed(entries.channel, entries.setup_kind, entries.is_chosen)
        return entries[is_needed | entries.is_chosen]

    def _captures_around(self, chosen: Numbers, needed: Numbers) -> Numbers:
        """Without its capture, a captured launch would look like one whose commands were missed."""
        last = int(chosen.max(initial=0))
        unended = [(begin, last + 1) for begin in self._graphs.open_captures.values()]
        begins, ends = np.array([*self._graphs.captures, *unended], np.int64).reshape(-1, 2).T
        is_kept = (np.searchsorted(chosen, begins) < np.searchsorted(chosen, ends)) | np.isin(begins, needed)
        return np.append(begins[is_kept], ends[is_kept & (ends <= last)])

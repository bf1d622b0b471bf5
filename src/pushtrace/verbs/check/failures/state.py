"""Where a process stood when it failed, or when its recording was last brought up to date."""

import numpy as np

from pushtrace.trace.batch import Batch
from pushtrace.trace.call_sites import Sites
from pushtrace.trace.columns import Mask, Rows, distinct
from pushtrace.trace.framework import is_collective
from pushtrace.trace.layout import FileFlag
from pushtrace.trace.reader import ProcessReader
from pushtrace.trace.schema import EventKind, Want
from pushtrace.trace.selection import Selection, Selector
from pushtrace.trace.signature import Kind
from pushtrace.trace.stream_work import is_stream_work
from pushtrace.verbs.check.failures.allocations import Allocations
from pushtrace.verbs.check.failures.calls import Call
from pushtrace.verbs.check.failures.codes import NOT_READY, STICKY_RESULTS
from pushtrace.verbs.check.failures.unfinished import Unfinished

LONG_NS = 500_000_000
"""A kernel that has run for this long is reported."""
_RECENT_NS = 200_000_000
"""A thread that has polled within this time is still polling."""
_NEVER_NS = 1 << 62
_LACKS_LAUNCHES = FileFlag.PAUSED | FileFlag.DROPPED | FileFlag.TRIMMED


def sampled_ns(process: ProcessReader) -> int | None:
    """The moment up to which the file has the GPU's times. An older file does not say."""
    header = process.file.header
    return header.nanoseconds(header.sampled_ticks) if header.sampled_ticks else None


def is_still_polling(batch: Batch, now_ns: int) -> Mask:
    polls: Mask = (batch.calls.result == NOT_READY) & (batch.calls.end_ns >= now_ns - _RECENT_NS)
    return polls


class ProcessState:
    """Making one takes a pass of its own, so it is only made for a process that seems to be in trouble."""

    def __init__(
        self, process: ProcessReader, selection: Selection, failed_ns: int | None, fault_address: int | None
    ) -> None:
        self.process, self.failed_ns, self.now_ns = process, failed_ns, sampled_ns(process)
        self.is_selection = selection.narrows_calls
        self.has_every_launch = not process.file.flags & _LACKS_LAUNCHES
        self.open_calls: list[Call] = []
        """Those that have not returned, and the polls that are still being repeated."""
        self.last_call: Call | None = None
        """The last that has a source line or, if none has, the last of all."""
        self.failed_call: Call | None = None
        self.is_failed_call_chosen = False
        self.collectives: list[str] = []
        """The names of NCCL's kernels that it has launched, in order."""
        self.last_activity_ns = 0
        """The last time at which the GPU is known to have begun, ended or passed something."""
        self.was_paused = False
        """Whether recording was paused at that moment."""
        self._sites = Sites(process.file.header.start_realtime_ns)
        self.allocations = None if fault_address is None else Allocations(fault_address, self._sites)
        self._until_ns = _NEVER_NS if failed_ns is None else failed_ns
        self.unfinished = Unfinished(self._sites, self._until_ns)
        selector = Selector(selection, process, hidden=not selection.narrows_calls)
        for batch in process.batches(Want.OPERATIONS | Want.DATA):
            chosen = selector.choose(batch)
            is_counted = (batch.entries.time_ns <= self._until_ns) & ~batch.entries.is_setup
            rows = np.flatnonzero(is_stream_work(batch.operations) & is_counted[batch.operations.entry])
            self.unfinished.add(batch, rows, chosen.entries)
            self._follow_activity(batch, rows)
            self._add_calls(batch, chosen.calls)
            if self.allocations:
                self.allocations.add(batch, self._until_ns)
        self.catalog = batch.catalog

    @property
    def name(self) -> str:
        rank = self.process.rank
        return f"process {self.process.pid}" if rank is None else f"rank {rank}"

    def _follow_activity(self, batch: Batch, rows: Rows) -> None:
        operations, events = batch.operations, batch.events[batch.events.time_ns <= self._until_ns]
        samples = events.time_ns[events.kind == EventKind.PROGRESS]
        times = samples, batch.entries.time_ns, operations.gpu_begin_ns[rows], operations.gpu_end_ns[rows]
        self.last_activity_ns = max(self.last_activity_ns, *(int(each.max(initial=0)) for each in times))
        pauses = events.kind[np.isin(events.kind, (EventKind.PAUSE, EventKind.RESUME))]
        self.was_paused = bool(pauses[-1] == EventKind.PAUSE) if len(pauses) else self.was_paused
        kernels, texts = operations.kernel[rows], batch.catalog.texts
        names = {each: texts[each] for each in np.unique(kernels).tolist() if is_collective(texts[each])}
        self.collectives += map(names.__getitem__, kernels[np.isin(kernels, list(names))].tolist())

    def _add_calls(self, batch: Batch, chosen: Mask) -> None:
        calls = batch.calls
        if len(failed := np.flatnonzero(np.isin(calls.result, list(STICKY_RESULTS)))):
            first = int(failed[calls.end_ns[failed].argmin()])
            if not self.failed_call or calls.end_ns[first] < self.failed_call.end_ns:
                self.failed_call = Call.of(batch, first, self._sites)
                self.is_failed_call_chosen = bool(chosen[first])
        polls = np.flatnonzero(is_still_polling(batch, self.now_ns or _NEVER_NS))
        events, _ = batch.argument(calls[polls], "event")
        firsts, _ = distinct(calls.thread[polls], calls.stream_key[polls], events)
        for row in (*np.flatnonzero(~calls.has_returned & (calls.depth == 0)), *polls[firsts]):
            self.open_calls.append(Call.of(batch, int(row), self._sites))
        is_shown = (calls.kind != Kind.QUERY) & (calls.result == 0) & ~calls.is_hidden
        rows = np.flatnonzero(is_shown & (calls.stack >= 0))
        if not len(rows) and not (self.last_call and self.last_call.frames):
            rows = np.flatnonzero(is_shown)
        if len(rows):
            self.last_call = Call.of(batch, int(rows[-1]), self._sites)

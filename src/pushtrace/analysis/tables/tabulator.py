"""One pass over a process that fills every table, a batch at a time."""

from collections.abc import Iterable, Iterator
from operator import itemgetter

from pushtrace.analysis.names import demangle
from pushtrace.analysis.operations import OperationTimeline
from pushtrace.analysis.selection import Selection
from pushtrace.analysis.tables.batch import Batch
from pushtrace.analysis.tables.operation_rows import operation_rows
from pushtrace.analysis.tables.process_rows import channel_row, process_row
from pushtrace.analysis.tables.range_rows import RangePairer
from pushtrace.analysis.tables.schema import CallRow, GapRow, KernelRow, SubmissionRow
from pushtrace.trace.events import Call, EmptyDoorbell, Event, Mark, Repeated, Submission, Window
from pushtrace.trace.recording import Process

BATCH_ROWS = 1 << 14
_new = tuple.__new__
"""A named tuple's own constructor is written in Python, and takes three times as long."""


class Tabulator:
    """Iterate once."""

    def __init__(self, process: Process, selection: Selection, *, operations: bool) -> None:
        self._process = process
        self._selection = selection
        self._model = OperationTimeline(process, selection) if operations else None
        self._ranges = RangePairer(only_around_calls=selection.narrows_calls)
        self._batch = Batch(process)
        self._kernels: set[str | None] = {None}
        self._doorbells = self._entries = self._bytes = 0

    def __iter__(self) -> Iterator[Batch]:
        process, selection, narrows = self._process, self._selection, self._selection.narrows_calls
        events = self._model.unnarrowed() if self._model else selection.listing(process)
        for event in selection.chosen_among(process, self._noting_ranges(events)):
            if type(event) is Call:
                self._add_call(event)
                if narrows:
                    self._ranges.follow_call(event)
            elif type(event) is Submission:
                self._add_submission(event)
            elif type(event) is EmptyDoorbell:
                self._doorbells += 1
            elif type(event) is Repeated:
                self._add_repeated(event)
                yield self._take_batch()  # Here, between two chunks, rows are in order across batches too.
            batch = self._batch
            if (
                len(batch.calls) + len(batch.submissions) + len(batch.ranges) + len(batch.operations)
                > BATCH_ROWS
            ):
                yield self._take_batch()
        yield self._last_batch()

    def _noting_ranges(self, events: Iterable[Event]) -> Iterator[Event]:
        """A selection passes few of the marks that stand around its calls."""
        for event in events:
            if type(event) is Mark:
                self._batch.ranges += self._ranges.follow_mark(event)
            elif type(event) is Window:
                self._batch.gaps.append(GapRow("dropped", self._process.start_ns, event.time_ns))
            yield event

    def _add_call(self, call: Call) -> None:
        size = 0
        for submission in call.submissions:
            if not submission._is_hidden:
                self._add_submission(submission)
            size += len(submission.data)
        times = (call.begin_ns, call.end_ns, call.result, call.depth, len(call.submissions), size)
        self._batch.calls.append(_new(CallRow, (call.number, *_call_traits(call), *times)))

    def _add_submission(self, submission: Submission) -> None:
        call = submission.call
        row = (
            submission.number,
            *((call.number, *_sender_traits(call)) if call else (None,) * 4),
            submission.attribution,
            tuple(each.number for each in submission.candidates) if submission.candidates else None,
            submission.channel.number,
            submission.thread,
            submission.time_ns,
            submission.doorbell,
            submission.entry,
            submission.address,
            len(submission.data),
        )
        self._batch.submissions.append(_new(SubmissionRow, row))
        self._doorbells += submission._opens_doorbell
        if self._model:
            self._batch.operations += operation_rows(submission, self._model.operations(submission))

    def _add_repeated(self, repeated: Repeated) -> None:
        traits = {number: _call_traits(call) for number, call in repeated.originals.items()}
        self._batch.calls += [
            _new(CallRow, (number, *traits[original], *rest))
            for original, number, rest in repeated.calls
            if original in traits
        ]
        senders = {
            number: (*_sender_traits(call), "observed" if call._repeats.observed else "alone", None)
            for number, call in repeated.originals.items()
            if call._repeats
        }
        self._batch.submissions += [
            _new(SubmissionRow, (number, call, *senders[original], *rest))
            for original, number, call, rest in repeated.entries
            if original in senders
        ]
        self._doorbells += sum(
            call._repeats.doorbells for call in repeated.originals.values() if call._repeats
        )

    def _take_batch(self) -> Batch:
        batch, self._batch = self._batch, Batch(self._process)
        batch.calls.sort(key=itemgetter(0))
        batch.submissions.sort(key=itemgetter(0))
        self._entries += len(batch.submissions)
        self._bytes += sum(row.bytes for row in batch.submissions)
        named = {row.kernel for row in batch.calls} | {row.kernel for row in batch.operations}
        batch.kernels = [
            KernelRow(name, demangle(name)) for name in sorted(filter(None, named - self._kernels))
        ]
        self._kernels |= named
        return batch

    def _last_batch(self) -> Batch:
        process, batch = self._process, self._take_batch()
        batch.ranges += self._ranges.finish()
        batch.gaps += (GapRow("paused", *pause) for pause in process._inventory.pauses)
        batch.channels += (channel_row(process, channel) for channel in process.channels)
        batch.processes.append(
            process_row(process, self._selection, self._doorbells, self._entries, self._bytes)
        )
        return batch


def _call_traits(call: Call) -> tuple[object, ...]:
    """The columns of `calls` that a call shares with its repeats."""
    return call.api, call.kernel, call.thread, call.stream, call.ranges, call._is_setup


def _sender_traits(call: Call) -> tuple[str, str | None, str | None]:
    return call.api, call.kernel, call.ranges[-1] if call.ranges else None

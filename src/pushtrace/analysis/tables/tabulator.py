"""One pass over a process that fills every table, a batch at a time."""

from collections.abc import Iterable, Iterator
from typing import Any

from pushtrace.analysis.operations import OperationTimeline
from pushtrace.analysis.selection import Selection
from pushtrace.analysis.tables import traffic
from pushtrace.analysis.tables.batch import Batch, length_of, transposed
from pushtrace.analysis.tables.operation_rows import operation_rows
from pushtrace.analysis.tables.process_rows import channel_row, process_row
from pushtrace.analysis.tables.range_rows import RangePairer
from pushtrace.analysis.tables.schema import TABLES, GapRow, OperationRow, Owner, RangeRow
from pushtrace.trace.events import Call, EmptyDoorbell, Event, Mark, Repeated, Submission, Window
from pushtrace.trace.recording import Process

BATCH_ROWS = 1 << 14


class Tabulator:
    """Iterate once."""

    def __init__(self, process: Process, owner: Owner, selection: Selection, *, operations: bool) -> None:
        self._process = process
        self._owner = owner
        self._selection = selection
        self._model = OperationTimeline(process, selection) if operations else None
        self._pairer = RangePairer(only_around_calls=selection.narrows_calls)
        self._calls: list[tuple[Any, ...]] = []
        self._submissions: list[tuple[Any, ...]] = []
        self._operations: list[OperationRow] = []
        self._ranges: list[RangeRow] = []
        self._gaps: list[GapRow] = []
        self._doorbells = self._entries = self._bytes = 0

    def __iter__(self) -> Iterator[Batch]:
        process, selection, narrows = self._process, self._selection, self._selection.narrows_calls
        calls, submissions, operations, ranges = (
            self._calls,
            self._submissions,
            self._operations,
            self._ranges,
        )
        events = self._model.unnarrowed() if self._model else selection.listing(process)
        for event in selection.chosen_among(process, self._noting_ranges(events)):
            if type(event) is Call:
                calls.append(traffic.call_row(event))
                for submission in event.submissions:
                    if not submission._is_hidden:
                        self._add_submission(submission)
                if narrows:
                    self._pairer.follow_call(event)
            elif type(event) is Submission:
                self._add_submission(event)
            elif type(event) is EmptyDoorbell:
                self._doorbells += 1
            elif type(event) is Repeated:
                yield self._take_batch(event)
            if len(calls) + len(submissions) + len(operations) + len(ranges) > BATCH_ROWS:
                yield self._take_batch()
        yield self._last_batch()

    def _noting_ranges(self, events: Iterable[Event]) -> Iterator[Event]:
        """A selection passes few of the marks that stand around its calls."""
        for event in events:
            if type(event) is Mark:
                self._ranges += self._pairer.follow_mark(event)
            elif type(event) is Window:
                self._gaps.append(GapRow("dropped", self._process.start_ns, event.time_ns))
            yield event

    def _add_submission(self, submission: Submission) -> None:
        self._submissions.append(traffic.submission_row(submission))
        self._doorbells += submission._opens_doorbell
        if self._model:
            self._operations += operation_rows(submission, self._model.operations(submission))

    def _take_batch(self, repeated: Repeated | None = None) -> Batch:
        call_parts = [transposed(TABLES["calls"], self._calls)]
        entry_parts = [transposed(TABLES["submissions"], self._submissions)]
        if repeated:
            call_parts.append(traffic.repeated_calls(repeated))
            entry_parts.append(traffic.repeated_submissions(repeated))
            totals = filter(None, (call._repeats for call in repeated.originals.values()))
            self._doorbells += sum(each.doorbells for each in totals)
        calls, entries = traffic.in_order(*call_parts), traffic.in_order(*entry_parts)
        self._entries += length_of(entries)
        self._bytes += int(entries["bytes"].sum())

        tables = {"calls": calls, "submissions": entries}
        filled = {name: each for name, each in tables.items() if length_of(each)}
        batch = Batch(self._process, self._owner, filled)
        batch.add(self._operations)
        batch.add(self._ranges)
        for rows in (self._calls, self._submissions, self._operations, self._ranges):
            rows.clear()
        return batch

    def _last_batch(self) -> Batch:
        self._ranges += self._pairer.finish()
        process, batch = self._process, self._take_batch()
        batch.add(self._gaps + [GapRow("paused", *pause) for pause in process._inventory.pauses])
        batch.add([channel_row(process, channel) for channel in process.channels])
        batch.add([process_row(process, self._selection, self._doorbells, self._entries, self._bytes)])
        return batch

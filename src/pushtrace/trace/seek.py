"""Reading only the part of a file that a span of calls or of time lies in."""

import itertools
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pushtrace.trace import layout
from pushtrace.trace.blocks import Damage, block_at_start
from pushtrace.trace.events import Call, Event, Submission
from pushtrace.trace.file import RecordFile
from pushtrace.trace.layout import Record, RecordType
from pushtrace.trace.scan import Scan

# Threads race between taking a number, a place in the file and the time, so calls are only nearly in order.
_LATER_CALLS_TO_SEE = 1000
_LATER_CALLS_TO_SEE_IF_SOME_ARE_MISSING = 20_000


class Span(NamedTuple):
    calls: range | None = None
    time: range | None = None
    """On the process's own clock."""

    def starts_after(self, call: int, time_ns: int) -> bool:
        return bool((self.calls and call < self.calls.start) or (self.time and time_ns < self.time.start))

    def ends_before(self, call: int, time_ns: int) -> bool:
        return bool((self.calls and call >= self.calls.stop) or (self.time and time_ns >= self.time.stop))


def _checkpoints_before(file: RecordFile, span: Span) -> list[int]:
    """Their positions among the index's records. None if the index is damaged: the file does without."""
    found = []
    try:
        for position, (record_type, _, body) in enumerate(file.index_records()):
            if record_type == RecordType.CHECKPOINT:
                _, _, call, ticks = layout.CHECKPOINT.unpack_from(body)
                if not span.starts_after(call, file.header.nanoseconds(ticks)):
                    break
                found.append(position)
    except (Damage, struct.error):
        return []
    return found


def end_of_setup(file: RecordFile, span: Span) -> int | None:
    """The number of an entry from which there is only steady work, up to where `records_from` starts.

    None if there is no such stretch to skip.
    """
    passed = set(_checkpoints_before(file, span)[:-1])
    end = 0
    can_skip = False
    for position, (_, flags, body) in enumerate(
        itertools.islice(file.index_records(), max(passed, default=-1) + 1)
    ):
        if position in passed:
            can_skip = not flags & layout.CHECKPOINT_AFTER_SETUP
            end = end if can_skip else layout.CHECKPOINT.unpack_from(body)[1]
    return end if can_skip else None


def records_from(file: RecordFile, scan: Scan, span: Span) -> Iterator[Record]:
    """Bring a new scan to a point before the span, and give the records from there on.

    The point is not the last but the one before it. The index does not say how entries of overlapping
    calls were attributed, and the scan learns that again on its way.
    """
    checkpoints = _checkpoints_before(file, span)
    if len(checkpoints) < 2:
        return file.records()
    index = file.index_records()
    for _ in scan.read(itertools.islice(index, checkpoints[-2])):
        pass
    if scan.inventory.damage:
        return iter(())
    _, _, checkpoint = next(index)
    offset, entries_passed, _, _ = layout.CHECKPOINT.unpack_from(checkpoint)
    state = list(block_at_start(checkpoint[layout.CHECKPOINT.size :])[0].records())
    for _ in scan.read(record for record in state if record[0] == RecordType.MARK):
        pass
    scan.resume_at(entries_passed)
    open_calls = (record for record in state if record[0] == RecordType.CALL)
    return itertools.chain(
        open_calls, (record for block in file.blocks(offset) for record in block.records())
    )


def until_past(events: Iterable[Event], span: Span) -> Iterator[Event]:
    """Stop once the span's calls have ended and their entries have come."""
    missing = span.calls.stop - max(span.calls.start, 1) if span.calls and not span.time else 0
    later_calls = entries_passed = entries_end = end_ns = 0
    for event in events:
        yield event
        if isinstance(event, Submission):
            entries_passed = event.number + 1
            if span.time and event.time_ns < span.time.stop:
                later_calls = 0  # The relay writes entries some time after their calls.
        elif not isinstance(event, Call) or span.starts_after(event.number, event.begin_ns):
            continue
        elif not span.ends_before(event.number, event.begin_ns):
            later_calls, missing = 0, missing - 1
            entries_end = max(entries_end, event._entries_end)
            end_ns = max(end_ns, event.end_ns or layout.NEVER)
        elif event.begin_ns > end_ns and entries_passed >= entries_end:
            later_calls += 1
            if later_calls > (
                _LATER_CALLS_TO_SEE_IF_SOME_ARE_MISSING if missing > 0 else _LATER_CALLS_TO_SEE
            ):
                return

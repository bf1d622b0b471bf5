"""The fast way to list a large file: what `repeats` passes over is read from the arrays, call by call."""

from collections.abc import Iterator

from pushtrace.trace.blocks import chunks_of
from pushtrace.trace.events import Call, Event, Repeated
from pushtrace.trace.file import RecordFile
from pushtrace.trace.layout import Record
from pushtrace.trace.scan import Scan


def listed_events(file: RecordFile, scan: Scan) -> Iterator[Event]:
    """The scan's events, and after each chunk a `Repeated` with the calls that the scan did not see."""
    current: list[Repeated] = []
    finished: list[Repeated] = []

    def records() -> Iterator[Record]:
        for chunk, is_full in chunks_of(file.blocks()):
            if is_full:
                from pushtrace.trace.repeats import without_repeats

                yield from without_repeats(scan, file.header, chunk, marks=True, lists=current.append)
                finished.extend(current)
                current.clear()
            else:
                yield from (record for block in chunk for record in block.records())

    for event in scan.read(records()):
        if finished:
            yield from finished
            finished.clear()
        if current and type(event) is Call and event._repeats and event._repeats.calls:
            current[0].originals[event.number] = event
        yield event
    yield from finished + current

"""Makes the inputs of `benchmarks.reading` in a folder, and prints the recording's architecture.

python -m benchmarks.reading_inputs TRACE FOLDER SCALE
"""

import itertools
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pushtrace
from pushtrace.hw.classes import architecture_of
from pushtrace.trace import layout
from pushtrace.trace.blocks import blocks_of
from pushtrace.trace.file import RecordFile
from pushtrace.trace.layout import Record, RecordType
from pushtrace.trace.writer import write_blocks


class Position(NamedTuple):
    """Of a call that sends something, or the distance between two such."""

    record: int
    call: int
    entry: int
    ticks: int


def cuts_in(records: list[Record]) -> Iterator[Position]:
    """The calls that send something, and before which no entry is still to come."""
    next_entry = 0
    for index, (record_type, _, body) in enumerate(records):
        if record_type == RecordType.ENTRY:
            next_entry = layout.ENTRY.unpack_from(body)[0] + 1
        elif record_type == RecordType.CALL:
            number, begin, _, first_entry, entry_count, *_ = layout.CALL.unpack_from(body)
            if entry_count and first_entry == next_entry:
                yield Position(index, number, first_entry, begin)


def added(fixed: struct.Struct, body: bytes, *amounts: int) -> bytes:
    """Add to the first members of a record. One that is 0 is unknown, and stays so."""
    pairs = itertools.zip_longest(fixed.unpack_from(body), amounts, fillvalue=0)
    return fixed.pack(*(value and value + amount for value, amount in pairs)) + body[fixed.size :]


def repeated(records: list[Record], by: Position) -> Iterator[Record]:
    """The calls, entries and marks among these records, so much later."""
    for record_type, flags, body in records:
        if record_type == RecordType.CALL:
            yield record_type, flags, added(layout.CALL, body, by.call, by.ticks, by.ticks, by.entry)
        elif record_type == RecordType.ENTRY:
            if flags & layout.ENTRY_HAS_PROGRESS:
                body = body[: -layout.ENTRY_PROGRESS.size]
            body = added(layout.ENTRY, body, by.entry, 0, 0, by.ticks, by.entry, by.call)
            yield record_type, flags & ~(layout.ENTRY_HAS_PROGRESS | layout.ENTRY_HAS_TIMES), body
        elif record_type == RecordType.MARK:
            yield record_type, flags, added(layout.MARK, body, by.ticks)
        elif record_type == RecordType.CALL_SITE:
            yield record_type, flags, added(layout.CALL_SITE, body, by.call)


def write_large(file: RecordFile, path: Path, scale: int, calls: range | None = None) -> None:
    """Repeat these calls, or else the second half of the recording. What follows them is left out."""
    records = list(file.records())
    if len(cuts := list(cuts_in(records))) < 3:
        sys.exit(f"{file.path} has too few launches to repeat: record a longer run")
    first, last = cuts[len(cuts) // 2], cuts[-1]
    if calls:
        first, last = (next(cut for cut in cuts if cut.call >= call) for call in (calls.start, calls.stop))
    lap = Position(*(end - start for start, end in zip(first, last, strict=True)))
    laps = round((scale - 1) * last.entry / lap.entry)
    repeats = (
        repeated(records[first.record : last.record], Position(*(number * each for each in lap)))
        for number in range(1, laps + 1)
    )
    header = file.header._replace(calls=last.call - 1 + laps * lap.call)
    write_blocks(path, header, blocks_of(itertools.chain(records[: last.record], *repeats)))
    entries = last.entry + laps * lap.entry
    print(f"the large recording has {header.calls:,} calls and {entries:,} entries", file=sys.stderr)


def main(trace: str, folder: Path, scale: int) -> None:
    process = max(pushtrace.open(trace).processes, key=lambda each: each.path.stat().st_size)
    with (folder / "commands.bin").open("wb") as bare:
        bare.writelines(each.data for each in process.submissions())
    if scale > 1:
        (folder / "large").mkdir()
        write_large(RecordFile(process.path), folder / "large" / process.path.name, scale)
    print(architecture_of(process.channels[0].engine_classes[0]) or "hopper")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))

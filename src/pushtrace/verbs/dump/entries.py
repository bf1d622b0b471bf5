"""GPFIFO entries as lines of text and as JSON. Each function takes any rows of a batch's entries."""

import functools
from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from pushtrace.hw.classes import engine_role
from pushtrace.hw.gpfifo import GpEntry
from pushtrace.hw.packets import WORD
from pushtrace.text.terminal import printable
from pushtrace.text.units import counted, moment, size
from pushtrace.trace.batch import Batch
from pushtrace.trace.columns import lookup
from pushtrace.trace.objects import Channel
from pushtrace.trace.schema import Attribution, Entries
from pushtrace.verbs.decode.methods import MethodTables
from pushtrace.verbs.dump.templates import Document, Template, mapped, numbers, optional_numbers

_RAW_BYTES_A_LINE = 8 * WORD


@functools.lru_cache(maxsize=1024)
def channel_role(channel: Channel) -> str:
    return engine_role(channel.engine_classes)


def _rows(entries: Entries, *columns: str) -> list[tuple[Any, ...]]:
    rows: list[tuple[Any, ...]] = entries.rows[list(columns)].tolist()
    return rows


def orphan_lines(batch: Batch, entries: Entries) -> list[str]:
    """The headings of entries that no one call is known to have sent."""

    def heading(first: int, count: int, thread: int, has_unrecorded_candidate: bool) -> str:
        if not count:
            return "no call" + (f"  [thread {thread}]" if thread else "")
        candidates = batch.candidates.rows[["number", "signature"]][first : first + count].tolist()
        names = [f"call {number} {printable(batch.catalog.signatures[s].name)}" for number, s in candidates]
        if count == 1 or has_unrecorded_candidate:
            names.append("no recorded call")
        return f"ambiguous: {' or '.join(names)}"

    columns = "first_candidate", "candidate_count", "thread", "has_unrecorded_candidate"
    return [heading(*row) for row in _rows(entries, *columns)]


def _segment_text(gpfifo_entry: int, address: int, length: int, is_unreadable: bool) -> str:
    if length:
        return f"{size(length)} at {address:#x}"
    entry = GpEntry(gpfifo_entry)
    if entry.is_control:
        return "control " + " ".join(f"{k}={value}" for k, value in entry.fields.items() if k != "LENGTH")
    if is_unreadable:
        return f"LOST: the CPU could not read its {counted(entry.words, 'word')} at {address:#x}"
    return f"{size(0)} at {address:#x}"


def entry_lines(batch: Batch, entries: Entries, origin_ns: int) -> list[str]:
    def facts(
        time_ns: int, doorbell: int, attribution: int, is_early: bool, is_setup: bool, call: int
    ) -> str:
        return (
            f"at {moment(time_ns, origin_ns)}"
            + (f"; doorbell {doorbell}" if doorbell else "")
            + "; attributed by evidence" * (attribution == Attribution.EVIDENCE)
            + "; fetched before it was copied" * is_early
            + "; kept set-up" * (is_setup and call < 0)
        )

    channels = {
        number: f"channel {number} ({channel_role(channel)}, GPU {channel.gpu})"
        for number, channel in batch.catalog.channels.items()
    }
    return [
        f"entry {number}  {channels[channel]}  {_segment_text(*segment)}  [{facts(*others)}]"
        for (number, channel), segment, others in zip(
            _rows(entries, "number", "channel"),
            _rows(entries, "gpfifo_entry", "address", "bytes", "is_unreadable"),
            _rows(entries, "time_ns", "doorbell", "attribution", "was_fetched_early", "is_setup", "call"),
            strict=True,
        )
    ]


def raw_lines(data: bytes) -> Iterator[str]:
    """Commands as words, after their offsets."""
    swapped = bytearray(len(data))
    for byte in range(WORD):
        swapped[byte::WORD] = data[WORD - 1 - byte :: WORD]
    for start in range(0, len(data), _RAW_BYTES_A_LINE):
        yield f"{start:06x}: {swapped[start : start + _RAW_BYTES_A_LINE].hex(' ', WORD)}"


def method_tables(batch: Batch) -> MethodTables:
    tables = batch.entries, batch.methods, batch.qmds
    return MethodTables(*(table.rows.tobytes() for table in tables), batch.data)


def entry_members(batch: Batch, rows: NDArray[Any]) -> dict[str, Template]:
    """The keys that say which entry and call a JSON line is about, for these rows of `entries`."""
    signatures, calls, entries = batch.catalog.signatures, batch.calls, batch.entries
    signature = lookup(calls.signature, entries.call[rows], -1)
    return {
        "call": optional_numbers(lookup(calls.number, entries.call[rows], -1)),
        "api": mapped(signature, lambda row: None if row < 0 else signatures[row].name),
        "submission": numbers(entries.number[rows]),
        "channel": numbers(entries.channel[rows]),
    }


def entry_documents(batch: Batch, entries: Entries, pid: int) -> list[Document]:
    calls, catalog = batch.calls, batch.catalog
    return [
        {
            "pid": pid,
            "call": None if row.call < 0 else int(calls.number[row.call]),
            "api": None if row.call < 0 else catalog.signatures[calls.signature[row.call]].name,
            "submission": row.number,
            "channel": row.channel,
            "attribution": Attribution(row.attribution).name.lower(),
            "candidates": batch.candidates.number[row.first_candidate :][: row.candidate_count].tolist(),
            "thread": row.thread or None,
            "time_ns": row.time_ns,
            "doorbell": row.doorbell or None,
            "gpu": row.gpu,
            "token": catalog.channels[row.channel].token,
            "entry": row.gpfifo_entry,
            "entry_fields": GpEntry(row.gpfifo_entry).fields,
            "address": row.address,
            "bytes": row.bytes,
        }
        for row in entries.tuples()
    ]

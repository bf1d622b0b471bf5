"""The records of a process's chosen calls, with the earlier state that they need marked as set-up."""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pushtrace.trace import layout
from pushtrace.trace.blocks import Block, Damage, chunks_of
from pushtrace.trace.columns import Mask, Rows, distinct, lookup
from pushtrace.trace.joins import find_in_sorted, mapped
from pushtrace.trace.layout import MarkKind, Record, RecordType
from pushtrace.trace.record_table import RecordTable
from pushtrace.trace.signature import Signature
from pushtrace.verbs.trim.excerpt import Excerpt
from pushtrace.verbs.trim.marks import Marks, OpenMarks

_SETUP = layout.WHILE_PAUSED | layout.KEPT | layout.UNCHOSEN
_ALWAYS = [
    RecordType[name] for name in ("FACT", "NOTE", "GPU", "CHANNEL", "OBJECT", "PAUSE", "WINDOW", "ERROR")
]

# Offsets into the records' bodies. Those of a call or an entry, or about one, start with its number.
_NUMBER, _CALL_TICKS, _CALL_API_WORD, _SITE_STACK, _DOORBELL_CALL, _IOCTL_CALL = 0, 8, 40, 8, 8, 16
_ENTRY_TICKS, _ENTRY_CALL, _ENTRY_THREAD_WORD = 24, 40, 48


class _Cutter:
    def __init__(self, excerpt: Excerpt) -> None:
        self._excerpt, self._marks = excerpt, OpenMarks()
        self._records_passed = 0
        self._kernel_offsets: dict[int, int] = {}
        self._unwritten: dict[tuple[RecordType, int], Record] = {}
        """The APIs and stacks that no kept call has used yet."""
        self._names: dict[int, bytes] = {}
        self._written_names: dict[int, bytes] = {}
        self._insertions: dict[int, list[Record]] = defaultdict(list)
        """For rows of the current table, the records to be written before each."""

    def cut(self, table: RecordTable) -> Iterator[bytes]:
        """What is kept of the file's next records."""
        span, records = self._excerpt.records, self._records_passed + np.arange(len(table))
        is_kept = np.isin(table.type, _ALWAYS)
        is_kept |= (table.type == RecordType.PROGRESS) & (records >= span.start) & (records < span.stop)
        start, stop = span.start - self._records_passed, span.stop - self._records_passed
        is_kept[self._cut_marks(table, start, stop)] = True
        is_kept[self._cut_calls(table)] = True
        is_kept[self._cut_entries(table)] = True
        is_kept[self._cut_parts_of_calls(table, records)] = True
        self._records_passed += len(table)
        kept, places = np.flatnonzero(is_kept), sorted(self._insertions)
        *before_each, rest = np.split(kept, np.searchsorted(kept, places))
        for rows, place in zip(before_each, places, strict=True):
            yield from table.encoded(rows)
            yield from map(layout.encode_record, self._insertions.pop(place))
        yield from table.encoded(rest)

    def _is_of_chosen_call(self, table: RecordTable, rows: Rows, offset: int) -> Mask:
        return find_in_sorted(self._excerpt.chosen_calls, table.word(rows, offset)) >= 0

    def _cut_marks(self, table: RecordTable, start: int, stop: int) -> Rows:
        """Keep those open at the first chosen row, all up to the last, and the ends of those then open."""
        rows = table.rows_of(RecordType.MARK, layout.MARK.size)
        rows = rows[Marks(table, rows).kind <= MarkKind.END]
        before, during, after = np.split(rows, np.searchsorted(rows, [start, stop]))
        self._marks.follow(Marks(table, before))
        if 0 <= start < len(table):
            offset = _CALL_TICKS if table.type[start] == RecordType.CALL else _ENTRY_TICKS
            self._insertions[start] += self._marks.openings(int(table.word(np.array([start]), offset)[0]))
        self._marks.follow(Marks(table, during))
        if len(after):
            for row, record in self._marks.endings(Marks(table, after)):
                self._insertions[row].append(record)
        return during

    def _insert_first_uses(self, record_type: RecordType, rows: Rows, ids: NDArray[Any]) -> None:
        firsts, _ = distinct(ids)
        for row, number in zip(rows[firsts].tolist(), ids[firsts].tolist(), strict=True):
            if record := self._unwritten.pop((record_type, number), None):
                self._insertions[row].append(record)

    def _cut_calls(self, table: RecordTable) -> Rows:
        for record in map(table.record, table.rows_of(RecordType.API)):
            try:
                api, signature = Signature.parse(record[2])
            except (struct.error, ValueError):
                raise Damage("an API record makes no sense") from None
            self._unwritten[RecordType.API, api] = record
            self._kernel_offsets[api] = signature.kernel_offset or 0
        rows = table.rows_of(RecordType.CALL, layout.CALL.size)
        is_chosen = self._is_of_chosen_call(table, rows, _NUMBER)
        is_needed = find_in_sorted(self._excerpt.needed_calls, table.word(rows, _NUMBER)) >= 0
        table.add_flags(rows[is_needed & ~is_chosen], _SETUP)
        rows = rows[is_chosen | is_needed]
        apis = table.word(rows, _CALL_API_WORD) >> 32 & 0xFFFF
        self._insert_first_uses(RecordType.API, rows, apis)
        offsets = mapped(apis, lambda api: self._kernel_offsets.get(api, 0))
        self._insert_kernel_names(table, rows[offsets > 0], table.word(rows, offsets)[offsets > 0])
        return rows

    def _insert_kernel_names(self, table: RecordTable, calls: Rows, handles: NDArray[np.uint64]) -> None:
        """A handle may be given another name later, so each call gets the name that it had then."""
        namings = table.rows_of(RecordType.KERNEL, layout.KERNEL.size)
        firsts, _ = distinct(handles, np.searchsorted(namings, calls))
        uses = dict(zip(calls[firsts].tolist(), handles[firsts].tolist(), strict=True))
        for row in sorted([*namings.tolist(), *uses]):
            if (handle := uses.get(row)) is None:
                body = table.record(row)[2]
                named, same_as = layout.KERNEL.unpack_from(body)
                self._names[named] = self._names.get(same_as) or body[layout.KERNEL.size :]
            elif (name := self._names.get(handle)) is not None and name != self._written_names.get(handle):
                self._written_names[handle] = name
                self._insertions[row].append((RecordType.KERNEL, 0, layout.KERNEL.pack(handle, 0) + name))

    def _cut_entries(self, table: RecordTable) -> Rows:
        entries, rows = self._excerpt.entries, table.rows_of(RecordType.ENTRY, layout.ENTRY.size)
        found = find_in_sorted(entries.number, table.word(rows, _NUMBER))
        setup = rows[~lookup(entries.is_chosen, found, True)]
        table.add_flags(setup, _SETUP)
        table.remove_flags(setup, layout.ENTRY_HAS_TIMES)
        # The evidence may be gone with the rival calls, so the entry is given its call and thread.
        is_by_evidence = lookup(entries.is_by_evidence, found, False)
        changed, senders = rows[is_by_evidence], entries[found[is_by_evidence]]
        channels = table.word(changed, _ENTRY_THREAD_WORD) >> 32 << 32
        table.set_word(changed, _ENTRY_CALL, senders.call.astype(np.uint64))
        table.set_word(changed, _ENTRY_THREAD_WORD, channels | senders.thread.astype(np.uint64))
        code = table.rows_of(RecordType.CODE, layout.CODE.size)
        code = code[find_in_sorted(entries.number, table.word(code, _NUMBER)) >= 0]
        times = table.rows_of(RecordType.TIMES, layout.TIMES.size)
        times = times[
            lookup(entries.is_chosen, find_in_sorted(entries.number, table.word(times, _NUMBER)), False)
        ]
        return np.concatenate([rows[found >= 0], code, times])

    def _cut_parts_of_calls(self, table: RecordTable, records: Rows) -> Rows:
        for record in map(table.record, table.rows_of(RecordType.STACK, layout.STACK.size)):
            self._unwritten[RecordType.STACK, layout.STACK.unpack_from(record[2])[0]] = record
        sites = table.rows_of(RecordType.CALL_SITE, layout.CALL_SITE.size)
        sites = sites[self._is_of_chosen_call(table, sites, _NUMBER)]
        self._insert_first_uses(RecordType.STACK, sites, table.word(sites, _SITE_STACK))
        doorbells = table.rows_of(RecordType.EMPTY_DOORBELL, layout.EMPTY_DOORBELL.size)
        doorbells = doorbells[self._is_of_chosen_call(table, doorbells, _DOORBELL_CALL)]
        ioctls = table.rows_of(RecordType.IOCTL, layout.IOCTL.size)
        is_chosen = self._is_of_chosen_call(table, ioctls, _IOCTL_CALL)
        is_needed = find_in_sorted(self._excerpt.needed_ioctls, records[ioctls]) >= 0
        table.add_flags(ioctls[is_needed & ~is_chosen], _SETUP)
        return np.concatenate([sites, doorbells, ioctls[is_chosen | is_needed]])


def cut(blocks: Iterable[Block], excerpt: Excerpt) -> Iterator[bytes]:
    """The excerpt's records, encoded, out of all the blocks of its file. It may raise `Damage`."""
    cutter = _Cutter(excerpt)
    for chunk, _ in chunks_of(blocks):
        yield from cutter.cut(RecordTable(bytearray().join(block.data for block in chunk)))

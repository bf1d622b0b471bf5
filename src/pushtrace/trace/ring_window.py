"""Cutting a flight recorder's records down to the newest, the set-up, and the calls that reach into them."""

from collections.abc import Iterator

import numpy as np

from pushtrace.trace import layout
from pushtrace.trace.blocks import Damage
from pushtrace.trace.columns import Rows
from pushtrace.trace.layout import RecordType
from pushtrace.trace.record_table import RecordTable

_UNSURE_BYTES = 256 << 10
"""So near the oldest record, an entry's call may be one that the writer dropped, which we cannot see."""
_NUMBER, _CALL_END, _CALL_FIRST_ENTRY, _CALL_ENTRY_COUNT = 0, 16, 24, 32
"""Offsets into the records' bodies."""


def _count_of_this_lap(ring: RecordTable) -> int:
    """Beyond the last record of a live ring there may be some from the lap before, with older numbers."""
    entries, calls = ring.rows_of(RecordType.ENTRY), ring.rows_of(RecordType.CALL)
    numbers = ring.word(entries, _NUMBER)
    (steps_back,) = np.nonzero(numbers[1:] <= numbers[:-1])
    if not len(steps_back):
        return len(ring)
    # Calls are only nearly in order, so the lap ends with the newest entry or the newest call.
    newest_entry, calls = entries[steps_back[0]], calls[calls < entries[steps_back[0] + 1]]
    newest_call = calls[ring.word(calls, _NUMBER).argmax()] if len(calls) else 0
    return int(max(newest_entry, newest_call)) + 1


def _calls_reaching(table: RecordTable, rows: Rows, entry: int) -> Rows:
    """The calls among these rows during which that entry, or a later one, appeared."""
    calls = np.intersect1d(rows, table.rows_of(RecordType.CALL, layout.CALL.size), assume_unique=True)
    first, count = table.word(calls, _CALL_FIRST_ENTRY), table.word(calls, _CALL_ENTRY_COUNT) & 0xFFFF_FFFF
    is_endless = (table.word(calls, _CALL_END) == 0) | (count == layout.SATURATED_ENTRY_COUNT)
    reaching: Rows = calls[is_endless | ((count > 0) & (first + count > entry))]
    return reaching


class Window:
    """It takes over the kept area and the ring's bytes, from the oldest on."""

    def __init__(self, kept: bytearray, ring: bytearray, ring_size: int) -> None:
        self._has_kept = bool(kept)
        self._kept, self._ring = RecordTable(kept), RecordTable(ring)
        is_broken = self._kept.has_gaps
        self.kept_damage = self._kept.damage or (Damage("a kept record is not whole") if is_broken else None)
        count, self.ring_damage = _count_of_this_lap(self._ring), self._ring.damage
        if count < len(self._ring):
            self.ring_damage = Damage("the ring's entries are out of order")
        end = int(self._ring.start[count - 1] + self._ring.size[count - 1]) if count else 0
        self._old, self._new = np.split(
            np.arange(count), [np.searchsorted(self._ring.start, end - ring_size)]
        )
        self.has_dropped = self._has_kept or end > ring_size

    def encoded(self) -> Iterator[bytes]:
        ring = self._ring
        entries = self._new[ring.type[self._new] == RecordType.ENTRY]
        first_entry = int(ring.word(entries, _NUMBER)[0]) if len(entries) else layout.NEVER - 1
        still_open = []
        for table, rows in ((self._kept, np.arange(len(self._kept))), (ring, self._old)):
            lasts = np.isin(table.type[rows], list(layout.LASTING_TYPES)) | (
                table.flags[rows] & layout.KEPT > 0
            )
            is_timed = np.isin(table.type[rows], (RecordType.CALL, RecordType.ENTRY))
            table.add_flags(rows[lasts & is_timed], layout.WHILE_PAUSED)
            # An entry's times record is not kept with it.
            table.remove_flags(rows[table.type[rows] == RecordType.ENTRY], layout.ENTRY_HAS_TIMES)
            yield from table.encoded(rows[lasts])
            calls = _calls_reaching(table, rows[~lasts], first_entry)
            table.add_flags(calls, layout.KEPT)
            still_open.append(table.encoded(calls))
        if self.has_dropped:
            unsure = entries[(ring.start[entries] < _UNSURE_BYTES) & self._has_kept]
            first_sure = int(ring.word(unsure, _NUMBER).max()) + 1 if len(unsure) else 0
            yield layout.encode_record(
                (RecordType.WINDOW, 0, layout.WINDOW.pack(min(first_sure, layout.NEVER)))
            )
        for pieces in (*still_open, ring.encoded(self._new)):
            yield from pieces
        # The check of the file's counts allows one missing entry for each of these.
        yield layout.encode_record((RecordType.UNFINISHED, 0, b"")) * ring.unfinished

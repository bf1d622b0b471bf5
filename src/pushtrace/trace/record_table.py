"""Whole records as arrays, to choose among them and copy them without decoding them."""

from collections.abc import Iterator
from ctypes import byref, c_char_p

import numpy as np
from numpy.typing import NDArray

from pushtrace.trace import blocks, core, layout
from pushtrace.trace.columns import Rows, rows_from
from pushtrace.trace.layout import ALIGNMENT, Record, RecordType

_HEADER = np.dtype([("size", "<u4"), ("type", "<u2"), ("flags", "<u2")])
_FLAGS_SHIFT = 48


class RecordTable:
    """The finished records that `data` starts with. A row is a record's place among them.

    It takes the data over, and changes it in place.
    """

    def __init__(self, data: bytearray) -> None:
        size, found = len(data), core.FoundRecords()
        data += bytes(-size % ALIGNMENT)
        self._words = np.frombuffer(data, "<u8")
        starts = np.empty(len(self._words), np.intp)  # Only the part that is filled takes memory.
        pointer = self._words.ctypes.data_as(c_char_p)
        core.library().core_find_records(pointer, size, starts.ctypes.data, byref(found))
        self.damage = blocks.damage_of(found)
        """What follows the last whole record, if that cannot be a record."""
        headers = self._words[starts[: found.count] // ALIGNMENT].view(_HEADER)
        self.has_gaps = size != np.sum((headers["size"] + ALIGNMENT - 1) // ALIGNMENT) * ALIGNMENT
        """Some bytes are in no whole record."""
        is_finished = headers["type"] != RecordType.UNFINISHED
        self.unfinished = len(headers) - np.count_nonzero(is_finished)
        """How many records have no row, since they are not finished."""
        self.start = starts[: found.count][is_finished]
        self.size, self.type, self.flags = (headers[name][is_finished] for name in ("size", "type", "flags"))

    def __len__(self) -> int:
        return len(self.start)

    def rows_of(self, record_type: RecordType, body_size: int = 0) -> Rows:
        """The records of a type that have at least this much."""
        return np.flatnonzero((self.type == record_type) & (self.size >= layout.RECORD.size + body_size))

    def word(self, rows: Rows, offset: int | NDArray[np.intp]) -> NDArray[np.uint64]:
        """The 64 bits at this offset of each record's body, or 0 if the record is too short."""
        place = layout.RECORD.size + offset
        words = self._words.take((self.start[rows] + place) // ALIGNMENT, mode="clip")
        return np.where(self.size[rows] >= place + ALIGNMENT, words, np.uint64(0))

    def set_word(self, rows: Rows, offset: int, values: NDArray[np.uint64]) -> None:
        """The records must be long enough."""
        self._words[(self.start[rows] + layout.RECORD.size + offset) // ALIGNMENT] = values

    def add_flags(self, rows: Rows, flags: int) -> None:
        self.flags[rows] |= flags
        self._words[self.start[rows] // ALIGNMENT] |= np.uint64(flags << _FLAGS_SHIFT)

    def remove_flags(self, rows: Rows, flags: int) -> None:
        self.flags[rows] &= ~np.uint16(flags)
        self._words[self.start[rows] // ALIGNMENT] &= ~np.uint64(flags << _FLAGS_SHIFT)

    def record(self, row: int) -> Record:
        start = int(self.start[row])
        body = self._words.view(np.uint8)[start + layout.RECORD.size : start + int(self.size[row])]
        return int(self.type[row]), int(self.flags[row]), body.tobytes()

    def encoded(self, rows: Rows) -> Iterator[bytes]:
        """These records, in pieces of about a block."""
        counts = (self.size[rows].astype(np.intp) + ALIGNMENT - 1) // ALIGNMENT
        cuts = np.flatnonzero(np.diff(np.cumsum(counts) * ALIGNMENT // blocks.BLOCK_BYTES)) + 1
        for some, words in zip(np.split(rows, cuts), np.split(counts, cuts), strict=True):
            yield self._words[rows_from(self.start[some] // ALIGNMENT, words)].tobytes()

"""The marks that an excerpt needs from before its first chosen call, and from after its last."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pushtrace.trace import layout
from pushtrace.trace.columns import Mask, Rows, distinct
from pushtrace.trace.layout import MarkKind, Record, RecordType
from pushtrace.trace.record_table import RecordTable

_MOST_OPEN = 256
"""At most this many marks of each kind and thread stay open, as in the reader."""
_ID, _THREAD_AND_KIND = 8, 16


class _Mark(NamedTuple):
    kind: int
    id: int
    thread: int
    domain: int
    record: Record


class Marks:
    """The marks among some rows of a table."""

    def __init__(self, table: RecordTable, rows: Rows) -> None:
        self._table, self.rows = table, rows
        both = table.word(rows, _THREAD_AND_KIND)
        self.id, self.thread, self.kind = table.word(rows, _ID), both & 0xFFFF_FFFF, both >> 32
        self.domain = table.flags[rows] & layout.MARK_DOMAIN_MASK
        self.is_stacked = np.isin(self.kind, (MarkKind.PUSH, MarkKind.POP))
        self.is_paired = np.isin(self.kind, (MarkKind.START, MarkKind.END))

    def at(self, index: int) -> _Mark:
        columns: tuple[NDArray[np.integer], ...] = self.kind, self.id, self.thread, self.domain
        kind, number, thread, domain = (int(column[index]) for column in columns)
        return _Mark(kind, number, thread, domain, self._table.record(self.rows[index]))

    def ending(self, mark: _Mark) -> Mask:
        """Those that would end an earlier mark. A push or a pop ends all that is at its depth or deeper."""
        found: Mask = self.kind == MarkKind.INSTANT
        if mark.kind == MarkKind.START:
            found = self.is_paired & (self.id == mark.id)
        elif mark.kind == MarkKind.PUSH:
            found = self.is_stacked & (self.thread == mark.thread) & (self.domain == mark.domain)
            found &= self.id <= mark.id
        return found

    def left_open(self) -> Rows:
        """Those that no later one of them ends."""
        found = [np.flatnonzero(self.kind == MarkKind.INSTANT)[-1:]]
        backwards = np.flatnonzero(self.is_paired)[::-1]
        latest = backwards[distinct(self.id[backwards])[0]]
        found.append(latest[self.kind[latest] == MarkKind.START][:_MOST_OPEN])
        backwards = np.flatnonzero(self.is_stacked)[::-1]
        firsts, stacks = distinct(self.thread[backwards], self.domain[backwards])
        for stack in range(len(firsts)):
            own = backwards[stacks == stack]
            is_lowest = np.append(True, self.id[own[1:]] < np.minimum.accumulate(self.id[own[:-1]]))
            found.append(own[is_lowest & (self.kind[own] == MarkKind.PUSH)][:_MOST_OPEN])
        return np.sort(np.concatenate(found))


class OpenMarks:
    """The latest instant mark and the open ranges, at one point of a file."""

    def __init__(self) -> None:
        self._open: list[_Mark] = []
        self._threads: dict[int, None] = {}
        """Those that have pushed, with the one that did so last at the end."""

    def follow(self, marks: Marks) -> None:
        if not len(marks.rows):
            return
        still_open = [mark for mark in self._open if not marks.ending(mark).any()]
        new = map(marks.at, marks.left_open().tolist())
        still_open += [m for m in new if m.kind != MarkKind.INSTANT or any(m.record[2][layout.MARK.size :])]
        self._open = still_open[-_MOST_OPEN * (len(self._threads) + 2) :] if self._open else still_open
        backwards = marks.thread[marks.kind == MarkKind.PUSH][::-1]
        for thread in backwards[distinct(backwards)[0]][::-1].tolist():
            self._threads[thread] = self._threads.pop(thread, None)

    def openings(self, ticks: int) -> Iterator[Record]:
        """The records that bring a reader to this point."""
        yield from (
            m.record for kind in (MarkKind.INSTANT, MarkKind.START) for m in self._open if m.kind == kind
        )
        for thread in self._threads:
            pushed = [m.record for m in self._open if m.kind == MarkKind.PUSH and m.thread == thread]
            yield from pushed
            # A thread that has never pushed takes on another's ranges, so this one gets an empty range.
            if not pushed and len(self._threads) > 1:
                for kind in (MarkKind.PUSH, MarkKind.POP):
                    yield RecordType.MARK, 0, layout.MARK.pack(ticks, 0, thread, kind)

    def endings(self, marks: Marks) -> Iterator[tuple[int, Record]]:
        """The marks that end what is open, with their rows. Nothing is opened any more."""
        for mark in list(self._open):
            if not (is_ending := marks.ending(mark)).any():
                continue
            self._open.remove(mark)
            index = int(is_ending.argmax())
            ending, row = marks.at(index), int(marks.rows[index])
            record_type, flags, body = ending.record
            if ending.kind == MarkKind.INSTANT:
                yield row, (record_type, flags, body[: layout.MARK.size])
            elif ending.kind in (MarkKind.POP, MarkKind.END) and ending.id == mark.id:
                yield row, ending.record

"""Tables that hold a row for each entry of a whole run, and so must never be copied whole."""

from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from pushtrace.trace.columns import Columns, Rows

_SMALL_BYTES, _OWN_MAPPING_BYTES = 2 << 20, 32 << 20
"""Buffers that grow side by side leave holes in the heap. So one that is not small takes a size for which
malloc maps new pages, and those cost no memory until they are written."""


class LongColumns(Columns):
    """Choosing rows keeps only their numbers, and a column is fetched each time that it is used."""

    def __init__(self, rows: NDArray[np.void] | None = None, chosen: Rows | None = None) -> None:
        self._all_rows, self._chosen = np.empty(0, self.dtype) if rows is None else rows, chosen

    @property
    def rows(self) -> NDArray[np.void]:  # type: ignore[override]
        """It is a copy if rows have been chosen."""
        return self._all_rows if self._chosen is None else self._all_rows.take(self._chosen)

    def __len__(self) -> int:
        return len(self._all_rows if self._chosen is None else self._chosen)

    def __getitem__(self, rows: slice | NDArray[Any] | list[int]) -> Self:
        return type(self)(
            self._all_rows, (np.arange(len(self)) if self._chosen is None else self._chosen)[rows]
        )

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NDArray[Any]:
            if name not in self.dtype.fields:
                raise AttributeError(f"{type(self).__name__} has no column {name!r}")
            return self._all_rows[name] if self._chosen is None else self._all_rows[name][self._chosen]


_Table = TypeVar("_Table", bound=LongColumns)


class Collector(Generic[_Table]):
    """Rows from every batch, in one buffer."""

    def __init__(self, kind: type[_Table]) -> None:
        self._kind, self._buffer, self._used = kind, np.empty(0, np.uint8), 0

    def add(self, table: _Table) -> None:
        added = np.ascontiguousarray(table.rows).view(np.uint8)
        start, self._used = self._used, self._used + len(added)
        if self._used > len(self._buffer):
            room = 2 * self._used if self._used < _SMALL_BYTES else max(2 * self._used, _OWN_MAPPING_BYTES)
            earlier, self._buffer = self._buffer[:start], np.empty(room, np.uint8)
            self._buffer[:start] = earlier
        self._buffer[start : self._used] = added

    def take(self, sorted_by: str | None = None) -> _Table:
        """All rows so far, which it then forgets."""
        rows = self._buffer[: self._used].view(self._kind.dtype)
        self._buffer, self._used = np.empty(0, np.uint8), 0
        if sorted_by:
            # They come nearly in order, so few have to move.
            order = np.argsort(rows[sorted_by], kind="stable")
            moved = np.flatnonzero(order != np.arange(len(order)))
            for name in rows.dtype.names or ():
                rows[name][moved] = rows[name][order[moved]]
        return self._kind(rows)

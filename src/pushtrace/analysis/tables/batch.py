"""The rows of every table for one stretch of one process, column by column."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from pushtrace.analysis.tables.schema import TABLE_OF, TABLES, Column, Owner
from pushtrace.trace.recording import Process, Recording

Values = NDArray[Any]
"""Integers if the column has nothing else, and otherwise Python's objects, with None for null."""
Columns = dict[str, Values]
_Row = TypeVar("_Row", bound=tuple[Any, ...])

_IDENTITY_BYTES = 6
"""Few enough that a double holds it, and enough to tell the processes of any cluster apart."""
_DTYPES = {"integer": np.int64, "unsigned": np.uint64}


def digest_of(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2s(ascii(parts).encode(), digest_size=_IDENTITY_BYTES).digest())


def owners_of(recording: Recording) -> Iterator[Owner]:
    """Hosts and containers reuse pids, so a process is known by when it started, too.

    A second file of one process, such as another trimmed part, counts as a process of its own, as in `stats`.
    """
    taken: set[int] = set()
    for process in recording.processes:
        identity = digest_of(process.pid, process.start_ns, process._file.header.start_realtime_ns)
        while identity in taken:
            identity = digest_of(identity)
        taken.add(identity)
        yield Owner(identity, process.rank, process.pid)


def dtype_of(column: Column) -> type:
    return object if column.is_nullable else _DTYPES.get(column.kind, object)


def transposed(columns: Sequence[Column], rows: Sequence[tuple[Any, ...]]) -> Columns:
    values = zip(*rows, strict=True) if rows else [()] * len(columns)
    return {
        column.name: np.fromiter(each, dtype_of(column), len(rows))
        for column, each in zip(columns, values, strict=True)
    }


def length_of(columns: Columns) -> int:
    return len(next(iter(columns.values())))


def taken(columns: Columns, which: Values) -> Columns:
    return {name: values[which] for name, values in columns.items()}


def rows_of(row: type[_Row], columns: Columns) -> Iterator[_Row]:
    return map(row, *(columns[column.name].tolist() for column in TABLES[TABLE_OF[row]]))


@dataclass
class Batch:
    """A call's submissions, and whatever belongs to those, are in the same batch as the call."""

    process: Process
    owner: Owner
    tables: dict[str, Columns] = field(default_factory=dict)
    """Those that have rows here, without the owner's columns."""

    @property
    def is_last(self) -> bool:
        """Of its process. Only then is all known that `processes` says."""
        return "processes" in self.tables

    def add(self, rows: Sequence[tuple[Any, ...]]) -> None:
        """They are of one table, which their class tells."""
        if rows:
            row = type(rows[0])
            self.tables[TABLE_OF[row]] = transposed(TABLES[TABLE_OF[row]], [*self.rows(row), *rows])

    def rows(self, row: type[_Row]) -> Iterator[_Row]:
        table = TABLE_OF[row]
        return rows_of(row, self.tables[table]) if table in self.tables else iter(())

    def count(self, table: str) -> int:
        return length_of(self.tables[table]) if table in self.tables else 0


@dataclass
class Join:
    """Rows from another tool's file, for one process."""

    process: Process
    rows_for: Callable[[Batch], Sequence[tuple[Any, ...]]]
    summary: str
    warnings: list[str] = field(default_factory=list)

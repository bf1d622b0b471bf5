"""The tables as one SQLite file."""

import contextlib
import itertools
import json
import math
import sqlite3
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pushtrace.errors import PushtraceError
from pushtrace.verbs.export.tables.part import Part
from pushtrace.verbs.export.tables.schema import OWNER_COLUMNS, columns_of
from pushtrace.verbs.export.tables.values import Values

SCHEMA_VERSION = 1
_PRAGMAS = (
    "page_size = 32768",
    "journal_mode = OFF",
    "synchronous = OFF",
    f"user_version = {SCHEMA_VERSION}",
)
_TYPES = {"integer": "INTEGER", "unsigned": "INTEGER", "boolean": "INTEGER", "real": "REAL"}
_KEYS = {
    "calls": "process, call",
    "submissions": "process, submission",
    "operations": "process, submission, operation",
    "gpu_times": "process, submission, operation",
    "counters": "process, submission, operation",
}
_NULL = math.nan
"""SQLite stores it as null. The sqlite3 module would look for an adapter for each None, which is slow."""
_ROWS_A_STATEMENT = 32
"""With this many, the widest table stays under the 999 parameters that an old SQLite allows."""


def _create(table: str) -> str:
    columns = (
        f'"{name}" {_TYPES.get(kind, "TEXT")}{"" if is_nullable else " NOT NULL"}'
        for name, kind, is_nullable in columns_of(table)
    )
    return f"CREATE TABLE {table} ({', '.join(columns)})"


def _as_text(label: object) -> str:
    return label if isinstance(label, str) else json.dumps(label, ensure_ascii=False)


def _parameters(columns: Sequence[Values], count: int) -> NDArray[np.object_]:
    """The first rows of these columns, as a matrix."""
    parameters = np.empty((count, len(columns)), object)
    for own, values in zip(parameters.T, (each[:count] for each in columns), strict=True):
        if values.labels is not None:
            own[:] = values.mapped(_as_text, _NULL, object)
            continue
        data = values.data if values.data.dtype == np.float64 else values.data.astype(np.int64, copy=False)
        own[:] = data
        own[~values.present] = _NULL
    return parameters


def _is_constant(values: Values) -> bool:
    return bool(not values.present.any() or (values.present.all() and (values.data == values.data[0]).all()))


def _statement(table: str, is_shared: Sequence[bool], rows: int) -> str:
    """Its first parameters are the values that all rows share, and the rest go row by row."""
    own = itertools.count(sum(is_shared) + 1)
    shared = list(itertools.accumulate(map(int, is_shared)))
    lists = (
        ",".join(f"?{place if same else next(own)}" for place, same in zip(shared, is_shared, strict=True))
        for _ in range(rows)
    )
    return f"INSERT INTO {table} VALUES ({'),('.join(lists)})"


def _insert(database: sqlite3.Connection, table: str, part: Part) -> None:
    """A statement inserts many rows and binds what they share once, since binding is most of the cost."""
    count, columns = part.count(table), part.tables[table].values()
    is_constant = list(map(_is_constant, columns))
    shared = [*part.owner, *_parameters(list(itertools.compress(columns, is_constant)), 1)[0]]
    own = [each for each, same in zip(columns, is_constant, strict=True) if not same]
    by_row, done = _parameters(own, count), 0
    for rows in (_ROWS_A_STATEMENT, 1):
        statements = (count - done) // rows
        groups = by_row[done : done + statements * rows].reshape(statements, rows * len(own))
        statement = _statement(table, [True] * len(OWNER_COLUMNS) + is_constant, rows)
        database.executemany(statement, (shared + group.tolist() for group in groups))
        done += statements * rows


def write_sqlite(path: Path, tables: Sequence[str], parts: Iterable[Part]) -> None:
    """Into an empty file that nobody else sees yet, and so without a journal."""
    try:
        with contextlib.closing(sqlite3.connect(path)) as database:
            for pragma in _PRAGMAS:
                database.execute(f"PRAGMA {pragma}")
            for table in tables:
                database.execute(_create(table))
            # Rows come nearly in the order of their keys, so this is cheaper than indexing them last.
            for table in filter(_KEYS.__contains__, tables):
                database.execute(f"CREATE INDEX {table}_key ON {table} ({_KEYS[table]})")
            for part in parts:
                for table in part.tables:
                    _insert(database, table, part)
            database.commit()
    except sqlite3.OperationalError as error:
        raise PushtraceError(
            f"cannot write in {path.parent} ({error}): choose another place with -o"
        ) from None

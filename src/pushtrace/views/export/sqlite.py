"""The tables as one SQLite file."""

import contextlib
import functools
import itertools
import json
import math
import sqlite3
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pushtrace.analysis.tables import TABLES, Batch, Column, Values, columns_of
from pushtrace.analysis.tables.schema import OWNER_COLUMNS
from pushtrace.errors import PushtraceError

SCHEMA_VERSION = 1
_TYPES = {"integer": "INTEGER", "unsigned": "INTEGER", "boolean": "INTEGER", "real": "REAL"}
_KEYS = {
    "calls": "process, call",
    "submissions": "process, submission",
    "operations": "process, submission, operation",
    "gpu_times": "process, submission, operation",
    "counters": "process, submission, operation",
}
_SIGN = 1 << 63
_NULL = math.nan
"""SQLite stores it as null."""
_ROWS_A_STATEMENT = 32
"""The widest table's then stay under the 999 parameters that an old SQLite allows."""


def _create(table: str) -> str:
    columns = (
        f'"{name}" {_TYPES.get(kind, "TEXT")}{"" if is_nullable else " NOT NULL"}'
        for name, kind, is_nullable in columns_of(table)
    )
    return f"CREATE TABLE {table} ({', '.join(columns)})"


@functools.lru_cache(maxsize=1024)
def _as_json(values: tuple[object, ...] | None) -> str | float:
    return _NULL if values is None else json.dumps(values, ensure_ascii=False)


def _stored(column: Column, values: Values) -> list[Any]:
    """In the types that the sqlite3 module binds without looking for an adapter, which is slow."""
    if values.dtype != object:
        return list(values.view(np.int64).tolist())
    items = values.tolist()
    if column.kind in ("integers", "texts"):
        return list(map(_as_json, items))
    if column.kind == "unsigned" and max(filter(None, items), default=0) >= _SIGN:
        items = [value and (value ^ _SIGN) - _SIGN for value in items]
    if column.kind == "boolean":
        return list(map({None: _NULL, False: 0, True: 1}.get, items))
    return [_NULL if value is None else value for value in items] if column.is_nullable else items


def _statement(table: str, is_shared: Sequence[bool], rows: int) -> str:
    """Its first parameters are the values that all rows share, and the rest go row by row."""
    own = itertools.count(sum(is_shared) + 1)
    shared = list(itertools.accumulate(map(int, is_shared)))
    lists = (
        ",".join(f"?{place if same else next(own)}" for place, same in zip(shared, is_shared, strict=True))
        for _ in range(rows)
    )
    return f"INSERT INTO {table} VALUES ({'),('.join(lists)})"


def _insert(database: sqlite3.Connection, table: str, batch: Batch) -> None:
    """Many rows a statement, binding once what they share: binding is most of the cost."""
    count, columns = batch.count(table), batch.tables[table]
    is_shared, shared, own = [True] * len(OWNER_COLUMNS), list(batch.owner), []
    for column in TABLES[table]:
        values = _stored(column, columns[column.name])
        is_shared.append(values.count(values[0]) == count)
        if is_shared[-1]:
            shared.append(values[0])
        else:
            own.append(values)
    width = len(own)
    flat = [None] * (width * count)
    for index, values in enumerate(own):
        flat[index::width] = values
    done = 0
    for rows in (_ROWS_A_STATEMENT, 1):
        starts = range(done, count - rows + 1, rows)
        parameters = (shared + flat[start * width : (start + rows) * width] for start in starts)
        database.executemany(_statement(table, is_shared, rows), parameters)
        done += len(starts) * rows


def write_sqlite(path: Path, tables: Sequence[str], batches: Iterable[Batch]) -> None:
    """Into an empty file that nobody else sees yet, and so without a journal."""
    try:
        with contextlib.closing(sqlite3.connect(path)) as database:
            for pragma in ("journal_mode = OFF", "synchronous = OFF", f"user_version = {SCHEMA_VERSION}"):
                database.execute(f"PRAGMA {pragma}")
            for table in tables:
                database.execute(_create(table))
            for batch in batches:
                for table in batch.tables:
                    _insert(database, table, batch)
            for table in filter(_KEYS.__contains__, tables):
                database.execute(f"CREATE INDEX {table}_key ON {table} ({_KEYS[table]})")
            database.commit()
    except sqlite3.OperationalError as error:
        raise PushtraceError(
            f"cannot write in {path.parent} ({error}): choose another place with -o"
        ) from None

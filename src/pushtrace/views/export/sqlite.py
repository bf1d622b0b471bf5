"""The tables as one SQLite file."""

import contextlib
import functools
import json
import sqlite3
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pushtrace.analysis.tables import Batch, Column, columns_of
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


def _create(table: str) -> str:
    columns = (
        f'"{name}" {_TYPES.get(kind, "TEXT")}{"" if is_nullable else " NOT NULL"}'
        for name, kind, is_nullable in columns_of(table)
    )
    return f"CREATE TABLE {table} ({', '.join(columns)})"


@functools.lru_cache(maxsize=1024)
def _as_json(values: tuple[object, ...] | None) -> str | None:
    return None if values is None else json.dumps(values, ensure_ascii=False)


def _stored(column: Column, values: Sequence[Any]) -> Iterable[object]:
    if column.kind in ("integers", "texts"):
        return map(_as_json, values)
    if column.kind == "unsigned" and max(filter(None, values), default=0) >= _SIGN:
        return [value and (value ^ _SIGN) - _SIGN for value in values]
    return values


def _insert(database: sqlite3.Connection, table: str, batch: Batch) -> None:
    if values := batch.columns(table):
        rows = zip(*map(_stored, columns_of(table), values), strict=True)
        database.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(values))})", rows)


def write_sqlite(path: Path, tables: Sequence[str], batches: Iterable[Batch]) -> None:
    """Into an empty file that nobody else sees yet, and so without a journal."""
    try:
        with contextlib.closing(sqlite3.connect(path)) as database:
            for pragma in ("journal_mode = OFF", "synchronous = OFF", f"user_version = {SCHEMA_VERSION}"):
                database.execute(f"PRAGMA {pragma}")
            for table in tables:
                database.execute(_create(table))
            for batch in batches:
                for table in tables:
                    _insert(database, table, batch)
            for table in filter(_KEYS.__contains__, tables):
                database.execute(f"CREATE INDEX {table}_key ON {table} ({_KEYS[table]})")
            database.commit()
    except sqlite3.OperationalError as error:
        raise PushtraceError(
            f"cannot write in {path.parent} ({error}): choose another place with -o"
        ) from None

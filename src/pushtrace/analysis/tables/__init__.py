"""A recording as tables, in bounded memory. `schema` says what they are."""

from collections.abc import Iterator
from typing import Any

from pushtrace.analysis.selection import Selection
from pushtrace.analysis.tables.batch import Batch, owner_of
from pushtrace.analysis.tables.schema import JOINED_TABLES, PLAIN_TABLES, TABLES, Column, columns_of
from pushtrace.analysis.tables.tabulator import Tabulator
from pushtrace.errors import PushtraceError
from pushtrace.trace.recording import Recording

__all__ = ["PLAIN_TABLES", "TABLES", "Batch", "Column", "batches", "column_batches", "columns_of", "owner_of"]


def batches(recording: Recording, selection: Selection, *, operations: bool = False) -> Iterator[Batch]:
    """One process after another."""
    for process in selection.processes_of(recording).processes:
        yield from Tabulator(process, selection, operations=operations)


def column_batches(
    recording: Recording, selection: Selection, table: str
) -> Iterator[dict[str, tuple[Any, ...]]]:
    """One table, as runs of rows. Each maps the name of every column to its values."""
    names = [column.name for column in columns_of(table)]
    if table in JOINED_TABLES:
        raise PushtraceError(f"the table {table} needs another tool's file: get it through `export`")
    for batch in batches(recording, selection, operations=table == "operations"):
        if columns := batch.columns(table):
            yield dict(zip(names, columns, strict=True))

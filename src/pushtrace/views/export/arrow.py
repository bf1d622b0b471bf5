"""The tables in Arrow's form."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from pushtrace.analysis.selection import Selection
from pushtrace.analysis.tables import column_batches, columns_of
from pushtrace.trace.recording import Recording
from pushtrace.views.export.extras import needing

with needing("arrow"):
    import pyarrow as pa

_TYPES = {
    "integer": pa.int64(),
    "unsigned": pa.uint64(),
    "real": pa.float64(),
    "boolean": pa.bool_(),
    "text": pa.string(),
    "integers": pa.list_(pa.int64()),
    "texts": pa.list_(pa.string()),
}


@functools.cache
def schema_of(table: str) -> pa.Schema:
    return pa.schema(pa.field(name, _TYPES[kind], nullable) for name, kind, nullable in columns_of(table))


def record_batch(table: str, columns: Iterable[Sequence[Any]]) -> pa.RecordBatch:
    schema = schema_of(table)
    arrays = [pa.array(values, field.type) for values, field in zip(columns, schema, strict=True)]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def to_arrow(recording: Recording, selection: Selection, table: str) -> pa.Table:
    """One whole table, in memory."""
    parts = [record_batch(table, columns.values()) for columns in column_batches(recording, selection, table)]
    return pa.Table.from_batches(parts, schema_of(table))

"""The tables in Arrow's form."""

import functools

from pushtrace.analysis.selection import Selection
from pushtrace.analysis.tables import Batch, batches, columns_of, refusing_absurd_numbers
from pushtrace.analysis.tables.schema import JOINED_TABLES
from pushtrace.errors import PushtraceError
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


def record_batch(batch: Batch, table: str) -> pa.RecordBatch:
    schema, count = schema_of(table), batch.count(table)
    arrays = [pa.repeat(pa.scalar(value, pa.int64()), count) for value in batch.owner]
    arrays += (pa.array(values, schema.field(name).type) for name, values in batch.tables[table].items())
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def to_arrow(recording: Recording, selection: Selection, table: str) -> tuple[pa.Table, bool]:
    """One whole table, in memory, and whether any call or entry was chosen."""
    schema = schema_of(table)
    if table in JOINED_TABLES:
        raise PushtraceError(f"the table {table} needs another tool's file: get it through `export`")
    parts, chosen = [], 0
    with refusing_absurd_numbers():
        for batch in batches(recording, selection, operations=table == "operations"):
            chosen += batch.count("calls") + batch.count("submissions")
            if batch.count(table):
                parts.append(record_batch(batch, table))
    return pa.Table.from_batches(parts, schema), chosen > 0

"""Data in the forms that a browser unpacks by itself: deflate, base64 and typed arrays."""

import base64
import json
import zlib

import numpy as np

from pushtrace.analysis.report.tracks import Table

_RISING = frozenset({"number", "begin", "time", "entry", "release", "acquire"})
_TYPES = {"Int8": "<i1", "Int16": "<i2", "Int32": "<i4"}
_ALIGNMENT = 8


def deflated(data: bytes) -> bytes:
    return zlib.compress(data)


def deflated_json(value: object) -> bytes:
    return deflated(json.dumps(value, separators=(",", ":"), check_circular=False).encode())


def embedded(data: bytes) -> str:
    """No name in a recording can end the element that holds this."""
    return base64.b64encode(data).decode()


def _narrowest(values: np.ndarray) -> tuple[str, str]:
    low, high = (int(values.min()), int(values.max())) if len(values) else (0, 0)
    fitting = (
        pair for pair in _TYPES.items() if np.iinfo(pair[1]).min <= low and high <= np.iinfo(pair[1]).max
    )
    return next(fitting, ("Float64", "<f8"))


def packed_table(table: Table) -> tuple[dict[str, object], bytes]:
    """Its description, and its columns. One that mostly rises holds the steps between its values."""
    rows = np.frombuffer(table.cells, np.int64).reshape(-1, len(table.columns))
    columns, data = [], bytearray()
    for name, values in zip(table.columns, rows.T, strict=True):
        stored = np.diff(values, prepend=0) if name in _RISING else values
        type_name, dtype = _narrowest(stored)
        columns.append({"name": name, "type": type_name, "start": len(data), "isSteps": name in _RISING})
        data += stored.astype(dtype).tobytes()
        data += bytes(-len(data) % _ALIGNMENT)
    return {"length": len(table), "columns": columns}, deflated(bytes(data))

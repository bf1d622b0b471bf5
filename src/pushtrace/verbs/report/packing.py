"""Data in the forms that `static/data.js` unpacks with the browser alone: deflate, JSON and typed arrays."""

import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Tables = Mapping[str, Mapping[str, NDArray[Any]]]

_RISING = frozenset({"number", "begin", "time", "entry", "release", "acquire", "member", "call"})
"""These columns mostly rise, so they are stored as the steps between their values."""
_TYPES = {"Int8": "<i1", "Int16": "<i2", "Int32": "<i4"}
_ALIGNMENT = 8
_LEVEL = 3
"""Higher levels take much longer, and make these columns only a little smaller."""


def deflated(data: bytes) -> bytes:
    return zlib.compress(data, _LEVEL)


def _narrowest(values: NDArray[Any]) -> tuple[str, str]:
    low, high = values.min(initial=0), values.max(initial=0)
    fitting = (
        pair for pair in _TYPES.items() if np.iinfo(pair[1]).min <= low and high <= np.iinfo(pair[1]).max
    )
    return next(fitting, ("Float64", "<f8"))


def packed(document: Mapping[str, object], tables: Tables) -> bytes:
    """The tables' columns, then the document with their descriptions as JSON, then the place of that JSON."""
    data, described = bytearray(), {}
    for table, columns in tables.items():
        places = []
        for name, values in columns.items():
            stored = values.astype(np.int64)
            stored = np.diff(stored, prepend=0) if name in _RISING else stored
            type_name, dtype = _narrowest(stored)
            places.append({"name": name, "type": type_name, "start": len(data), "isSteps": name in _RISING})
            data += stored.astype(dtype).tobytes()
            data += bytes(-len(data) % _ALIGNMENT)
        described[table] = {"length": len(stored), "columns": places}
    text = json.dumps({**document, "tables": described}, separators=(",", ":")).encode()
    return deflated(b"".join([data, text, len(data).to_bytes(4, "little")]))

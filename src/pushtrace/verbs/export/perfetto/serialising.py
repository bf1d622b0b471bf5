"""Serialising one protobuf message for each row of some columns.

The library takes about 2 µs to set a message's fields and serialise it. But rows whose numbers take equally
many bytes differ only in those bytes. So it serialises one such row, and the others are copies of that with
their own numbers written in.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pushtrace.trace.columns import Rows, distinct_keys, rows_by_value

_Bits = NDArray[np.uint64]
_FIXED_BYTES, _VARINT_BITS, _MORE_FOLLOWS = 8, 7, 0x80
_VARINT_LIMITS = np.array([1 << bits for bits in range(_VARINT_BITS, 64, _VARINT_BITS)], np.uint64)


class Assignment(NamedTuple):
    """A function that sets one numeric field of a message, and the field's value in each row."""

    assign: Callable[[Any], object]
    values: NDArray[Any]
    is_fixed: bool
    """The field is a double or a fixed64, and no varint."""

    @property
    def bits(self) -> _Bits:
        is_real = self.values.dtype.kind == "f"
        return self.values.astype(np.float64 if is_real else np.int64, copy=False).view(np.uint64)

    def assign_bits(self, bits: np.uint64) -> None:
        kind = self.values.dtype.kind
        number = bits.view(np.float64 if kind == "f" else np.int64).item()
        self.assign(bool(number) if kind == "b" else number)


def _serialised(message: Any, assignments: Sequence[Assignment], bits: _Bits) -> NDArray[np.uint8]:
    for assignment, own in zip(assignments, bits, strict=True):
        assignment.assign_bits(own)
    return np.frombuffer(message.SerializeToString(), np.uint8)


def _places(message: Any, assignments: Sequence[Assignment], bits: _Bits, example: NDArray[np.uint8]) -> Rows:
    """Where each field begins in the example, which was serialised with these values.

    Flipping a number's lowest bit changes only its first byte. Each field is flipped in those trials that the
    binary digits of its number name, so the trials in which a byte changes spell the number of its field.
    """
    numbers, spelled = np.arange(1, len(bits) + 1), np.zeros(len(example), np.int64)
    for digit in range(len(bits).bit_length()):
        trial = _serialised(message, assignments, bits ^ (numbers >> digit & 1).astype(np.uint64))
        spelled += (trial != example) * (1 << digit)
    changed = np.flatnonzero(spelled)
    return changed[np.argsort(spelled[changed])]


def _write(field: NDArray[np.uint8], bits: _Bits, *, is_fixed: bool) -> None:
    """Write one number into each row of `field`, which has exactly the bytes that it takes."""
    if is_fixed:
        field[:] = bits.astype("<u8").view(np.uint8).reshape(field.shape)
        return
    for byte in range(field.shape[1] - 1):
        field[:, byte] = (bits >> _VARINT_BITS * byte).astype(np.uint8) | _MORE_FOLLOWS
    field[:, -1] = bits >> _VARINT_BITS * (field.shape[1] - 1)


def serialised_rows(message: Any, assignments: Sequence[Assignment]) -> NDArray[np.object_]:
    """The message's bytes for each row of the assignments' values, of which there is at least one."""
    bits = np.stack([each.bits for each in assignments])
    varies = (bits != bits[:, :1]).any(axis=1)
    for assignment in itertools.compress(assignments, ~varies):
        assignment.assign(assignment.values[0].item())
    assignments, bits = list(itertools.compress(assignments, varies)), bits[varies]
    sizes = np.ones(bits.shape, np.uint8)
    for limit in _VARINT_LIMITS[: np.searchsorted(_VARINT_LIMITS, bits.max(initial=0), "right")]:
        sizes += bits >= limit
    sizes[[each.is_fixed for each in assignments]] = _FIXED_BYTES
    found = np.empty(bits.shape[1], object)
    for _, rows in rows_by_value(distinct_keys(sizes[(sizes != sizes[:, :1]).any(axis=1)].T)[1]):
        own = bits.take(rows, axis=1)
        example = _serialised(message, assignments, own[:, 0])
        copies = np.tile(example, (len(rows), 1))
        if len(rows) > 1:
            places = _places(message, assignments, own[:, 0], example).tolist()
            for each, numbers, place, size in zip(
                assignments, own, places, sizes[:, rows[0]].tolist(), strict=True
            ):
                _write(copies[:, place : place + size], numbers, is_fixed=each.is_fixed)
        found[rows] = copies.view(f"V{len(example)}").ravel().astype(object)
    return found

"""Many protobuf messages that differ only in some integers, ten times as fast as one by one.

The library serialises one, and its copies are patched as an array. For them all to be of one length, a small
varint is padded to the width of its field's largest, as Perfetto's own writer pads lengths.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pushtrace.analysis.tables import Values

_VARINT_BITS, _MORE_FOLLOWS = 7, 0x80


class Field(NamedTuple):
    values: Values
    """One for each message."""
    is_fixed: bool = False
    """A fixed64 rather than a varint."""


def _encoded(field: Field) -> Values:
    """A row of bytes for each value."""
    if field.values.min() < 0:
        raise OverflowError("a negative count or time")
    values = field.values.astype("<u8")
    if field.is_fixed:
        return values.view(np.uint8).reshape(-1, values.itemsize)
    shifts = np.arange(0, max(int(values.max()).bit_length(), 1), _VARINT_BITS, dtype=np.uint64)
    digits: Values = (values[:, None] >> shifts).astype(np.uint8)
    digits[:, :-1] |= _MORE_FOLLOWS
    return digits


def stencilled(serialise: Callable[[Sequence[int]], bytes], fields: Sequence[Field]) -> bytes:
    """What `serialise` gives for each row of the fields' values. There must be at least one."""
    encoded = list(map(_encoded, fields))
    largest = [int(field.values.max()) for field in fields]
    stencil = np.frombuffer(serialise(largest), np.uint8)
    messages = np.tile(stencil, (len(encoded[0]), 1))
    for index, digits in enumerate(encoded):
        # Both encodings start with the lowest bit, so flipping it shows where the field lies.
        flipped = serialise([value ^ (place == index) for place, value in enumerate(largest)])
        for start in np.flatnonzero(np.frombuffer(flipped, np.uint8) != stencil):
            messages[:, start : start + digits.shape[1]] = digits
    return messages.tobytes()

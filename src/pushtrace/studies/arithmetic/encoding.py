"""Between float32 values and the bits with which each type is stored. Both ways keep a NaN's payload."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pushtrace.arithmetic.formats import FORMATS, Floats

Bits = NDArray[np.unsignedinteger[Any]]
_FRACTION_BITS = 23
_INFINITY = 0x7F800000


def storage_bytes(dtype: str) -> int:
    """tf32 is stored as a float32."""
    return 4 if dtype == "tf32" else FORMATS[dtype].bits // 8


def _scale(dtype: str) -> np.float32:
    """Return the ratio of a value to the float32 that has the same exponent and fraction fields."""
    return np.float32(2.0 ** (FORMATS[dtype].min_exponent - FORMATS["f32"].min_exponent))


def decode(stored: Bits, dtype: str) -> Floats:
    if storage_bytes(dtype) == 4:
        return stored.view(np.float32)
    form, bits = FORMATS[dtype], stored.astype(np.uint32)
    sign, fields = bits >> form.bits - 1, bits << 33 - form.bits >> 9 - form.exponent_bits
    with np.errstate(invalid="ignore"):
        magnitude = fields.view(np.float32) * _scale(dtype)
    magnitude_bits = np.where(magnitude <= form.largest, magnitude.view(np.uint32), fields | _INFINITY)
    values: Floats = (sign << 31 | magnitude_bits).view(np.float32)
    return values


def encode(values: Floats, dtype: str) -> Bits:
    """The type must be able to hold the values."""
    bits = values.view(np.uint32)
    if storage_bytes(dtype) == 4:
        return bits
    form = FORMATS[dtype]
    with np.errstate(invalid="ignore"):
        fields = np.where(np.isfinite(values), (values / _scale(dtype)).view(np.uint32), bits)
    magnitude = fields >> _FRACTION_BITS - form.fraction_bits & (1 << form.bits - 1) - 1
    stored: Bits = (bits >> 31 << form.bits - 1 | magnitude).astype(f"u{storage_bytes(dtype)}")
    return stored

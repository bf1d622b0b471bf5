"""The tensor cores' floating-point formats. NumPy lacks most of them, so float32 holds their values."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pushtrace.errors import PushtraceError

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
NAN = np.uint32(0x7FFFFFFF).view(np.float32)
"""The one NaN that the GPU's float32 arithmetic gives."""
_EXACT_INTEGERS = 2.0**53


class Format(NamedTuple):
    exponent_bits: int
    fraction_bits: int
    has_infinity: bool = True
    """Without one, the top exponent holds numbers too, and only the pattern of all ones is NaN."""

    @property
    def bits(self) -> int:
        return 1 + self.exponent_bits + self.fraction_bits

    @property
    def min_exponent(self) -> int:
        """The exponent of the smallest normal number, which the subnormal numbers share."""
        return 2 - (1 << self.exponent_bits - 1)

    @property
    def max_exponent(self) -> int:
        return (1 if self.has_infinity else 2) - self.min_exponent

    @property
    def largest(self) -> float:
        return (2 - (1 if self.has_infinity else 2) * 2.0**-self.fraction_bits) * 2.0**self.max_exponent

    def exponents(self, values: NDArray[np.floating]) -> NDArray[np.int32]:
        """Return the exponent with which this format stores each finite value but zero."""
        exponents: NDArray[np.int32] = np.maximum(np.frexp(values)[1] - 1, self.min_exponent)
        return exponents

    def rounded(self, values: Doubles, to_integer: np.ufunc = np.rint) -> Floats:
        """Round as `to_integer` does. What then lies beyond the largest number is infinite, or else NaN."""
        last_place = self.exponents(values) - self.fraction_bits
        with np.errstate(over="ignore", invalid="ignore"):
            result = np.ldexp(to_integer(np.ldexp(values, -last_place)), last_place)
            beyond = result * (np.inf if self.has_infinity else np.nan)
            result = np.where(np.abs(result) > self.largest, beyond, result).astype(np.float32)
        return np.where(np.isnan(result), NAN, result)


FORMATS = {
    "f32": Format(8, 23),
    "tf32": Format(8, 10),
    "bf16": Format(8, 7),
    "f16": Format(5, 10),
    "e5m2": Format(5, 2),
    "e4m3": Format(4, 3, has_infinity=False),
}


def real_array(name: str, values: ArrayLike) -> NDArray[Any]:
    """Refuse what NumPy would turn into float64 only by parsing it, by rounding it or by dropping a part."""
    try:
        array = np.asarray(values)
    except (TypeError, ValueError) as error:
        raise PushtraceError(f"{name} is not an array that NumPy can read: {error}") from None
    if not np.can_cast(array.dtype, np.float64):
        raise PushtraceError(f"{name} holds {array.dtype}: give an array of real numbers of up to 64 bits")
    if array.dtype.kind in "iu" and (np.abs(array.astype(np.float64)) >= _EXACT_INTEGERS).any():
        raise PushtraceError(f"{name} holds an integer of 2^53 or more: convert it to floats first")
    return array


def require_choice(what: str, name: object, choices: Sequence[str]) -> None:
    if name not in choices:
        raise PushtraceError(f"{what} cannot be {name!r}: choose {' or '.join(choices)}")


def round_to(values: ArrayLike, dtype: str) -> Floats:
    """Round to the nearest value of a type such as `bf16`, with ties to even.

    A value that is too large becomes infinite. In `e4m3`, which has no infinity, it becomes NaN.
    """
    require_choice("dtype", dtype, tuple(FORMATS))
    with np.errstate(invalid="ignore"):  # Widening a signalling NaN is an invalid operation.
        return FORMATS[dtype].rounded(real_array("values", values).astype(np.float64))

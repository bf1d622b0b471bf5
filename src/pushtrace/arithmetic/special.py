"""The special-function unit, as PTX's `.approx.ftz.f32` instructions and `tanh.approx.f32` use it.

Each function reduces its input to a position in a table, interpolates there, and cuts the value to a float32.
"""

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pushtrace.arithmetic.formats import NAN, Doubles, Floats, real_array
from pushtrace.arithmetic.interpolator import OFFSET_BITS, interpolate

Integers = NDArray[np.int32]
_FRACTION_BITS, _BIAS = 23, 127
_ONE = 1 << _FRACTION_BITS
_SMALLEST_NORMAL = 2.0**-126
_CHUNK = 1 << 16
"""So many inputs are worked on at once, so that the intermediate arrays stay in the cache."""
TURNS_PER_RADIAN = float(np.float32(1 / (2 * np.pi)))
TANH_SEGMENTS = {-8: 1, -7: 1, -6: 1, -5: 2, -4: 2, -3: 4, -2: 4, -1: 4, 0: 8, 1: 16, 2: 8}
"""For each exponent of the input."""


def _elementwise(function: Callable[[Floats], Floats]) -> Callable[[ArrayLike], Floats]:
    """Let a function of a float32 vector take any array of real numbers, which are rounded to float32."""

    @functools.wraps(function)
    @np.errstate(all="ignore")
    def apply(x: ArrayLike) -> Floats:
        given = real_array("x", x)
        values, results = given.astype(np.float32, copy=False).ravel(), np.empty(given.size, np.float32)
        for start in range(0, len(values), _CHUNK):
            results[start : start + _CHUNK] = function(values[start : start + _CHUNK])
        results[np.isnan(results)] = NAN
        return results.reshape(given.shape)

    return apply


def _fields(x: Floats) -> tuple[Integers, Integers]:
    """Return the exponents, without their bias, and the fractions."""
    bits = x.view(np.int32)
    return (bits >> _FRACTION_BITS & 0xFF) - _BIAS, bits & _ONE - 1


def _cut(values: Doubles) -> Floats:
    """Round toward zero to the precision of a float32."""
    return (values.view(np.int64) & -1 << 52 - _FRACTION_BITS).view(np.float64).astype(np.float32)


def _flushed(x: Floats) -> Floats:
    flushed: Floats = x * (np.abs(x) >= _SMALLEST_NORMAL)
    return flushed


def _is_ordinary(x: Floats) -> NDArray[np.bool_]:
    return (x >= _SMALLEST_NORMAL) & (x < np.inf)


@_elementwise
def rcp(x: Floats) -> Floats:
    """Return 1 / x, as `rcp.approx.ftz.f32` does."""
    exponent, fraction = _fields(x)
    magnitude = np.ldexp(interpolate("rcp", fraction << 1), -exponent)
    magnitude *= magnitude >= _SMALLEST_NORMAL
    return np.where(_is_ordinary(np.abs(x)), np.copysign(_cut(magnitude), x), 1 / _flushed(x))


def _root(table: str, x: Floats) -> tuple[Floats, Integers]:
    """Write x as m * 4^n, with m from 1 to 4. Return the table's value for m, and n."""
    exponent, fraction = _fields(x)
    position = (exponent & 1) << _FRACTION_BITS | fraction
    return np.where(position == 0, 1, _cut(interpolate(table, position))), exponent >> 1


@_elementwise
def rsqrt(x: Floats) -> Floats:
    """Return 1 / √x, as `rsqrt.approx.ftz.f32` does."""
    value, power = _root("rsqrt", x)
    return np.where(_is_ordinary(x), np.ldexp(value, -power), 1 / np.sqrt(_flushed(x)))


@_elementwise
def sqrt(x: Floats) -> Floats:
    """Return √x, as `sqrt.approx.ftz.f32` does."""
    value, power = _root("sqrt", x)
    return np.where(_is_ordinary(x), np.ldexp(value, power), np.sqrt(_flushed(x)))


@_elementwise
def lg2(x: Floats) -> Floats:
    """Return the logarithm to base 2, as `lg2.approx.ftz.f32` does."""
    exponent, fraction = _fields(x)
    # The sum has 36 bits after the point. A negative one is negated by inverting its bits.
    total = np.floor((exponent + interpolate("lg2", fraction)) * 2.0**36) + (exponent < 0)
    return np.where(_is_ordinary(x) & (x != 1), _cut(total * 2.0**-36), np.log2(_flushed(x)))


@_elementwise
def ex2(x: Floats) -> Floats:
    """Return 2 to the power of x, as `ex2.approx.ftz.f32` does."""
    fixed = (np.clip(x, -127, 128) * _ONE).astype(np.int32)
    # A fraction that is not zero is negated by inverting its bits, which leaves it one unit too low.
    fixed -= (fixed < 0) & (fixed & _ONE - 1 != 0)
    result = np.ldexp(_cut(interpolate("ex2", fixed & _ONE - 1)), fixed >> _FRACTION_BITS)
    return np.where(np.isnan(x), x, result * (fixed >= -126 * _ONE))


def _sine(x: Floats, quadrants: int) -> Floats:
    """Return the sine of |x| and so many right angles. The table holds the first quadrant."""
    turns = _cut(np.abs(x).astype(np.float64) * TURNS_PER_RADIAN)
    fixed = ((turns - np.floor(turns)) * (4 * _ONE)).astype(np.int32) + quadrants * _ONE
    # The second and fourth quadrants read the table backwards, by inverting the position's bits.
    value = _cut(interpolate("sin", np.where(fixed & _ONE, ~fixed, fixed) & _ONE - 1))
    return np.where(np.isfinite(x), np.where(fixed & 2 * _ONE, -value, value), NAN)


@_elementwise
def sin(x: Floats) -> Floats:
    """Return the sine of x radians, as `sin.approx.ftz.f32` does."""
    value = _sine(x, 0)
    return np.where(np.signbit(x), -value, value)


@_elementwise
def cos(x: Floats) -> Floats:
    """Return the cosine of x radians, as `cos.approx.ftz.f32` does."""
    return _sine(x, 1)


@_elementwise
def tanh(x: Floats) -> Floats:
    """Return the hyperbolic tangent, as `tanh.approx.f32` does. It keeps subnormal numbers."""
    exponent, fraction = _fields(x)
    lowest, highest = min(TANH_SEGMENTS), max(TANH_SEGMENTS)
    counts, binade = np.array([*TANH_SEGMENTS.values()], np.int32), exponent.clip(lowest, highest) - lowest
    first = (counts.cumsum(dtype=np.int32) - counts).take(binade)
    position = (first << OFFSET_BITS) + (fraction * counts.take(binade) >> _FRACTION_BITS - OFFSET_BITS)
    value = np.where(exponent > highest, 1, _cut(interpolate("tanh", position)))
    return np.where((exponent < lowest) | np.isnan(x), x, np.copysign(value, x))

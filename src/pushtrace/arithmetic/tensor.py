"""How Hopper's tensor cores add up products."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pushtrace.arithmetic.formats import FORMATS, Floats, Format, real_array, require_choice, round_to
from pushtrace.errors import PushtraceError

_FP8 = ("e4m3", "e5m2")
_ACCUMULATORS = {
    "f16": ("f32", "f16"),
    "bf16": ("f32",),
    "tf32": ("f32",),
    **dict.fromkeys(_FP8, ("f32", "f16")),
}
_INSTRUCTIONS = ("wgmma", "mma.sync")
_NO_EXPONENT = -1000
"""Zero's, which is so low that a term of zero never sets the alignment."""


class Adder(NamedTuple):
    """One step of a tensor core, which adds several exact products to the accumulator at once."""

    depth: int
    """The number of products."""
    width: int
    """Each term is cut toward zero, to this many bits below the largest exponent of any term."""
    result: Format
    """The terms' exact sum is rounded to this format."""
    to_integer: np.ufunc
    """The direction of that rounding."""
    min_exponent: int
    """The terms are aligned to this exponent if all of theirs are lower."""

    def add(self, a: Floats, a_form: Format, b: Floats, b_form: Format, c: Floats) -> Floats:
        """Return `a @ b + c`. Every operation in float64 here is exact."""
        a_exponents, b_exponents = _exponents(a, a_form), _exponents(b, b_form)
        wide_a, wide_b, places = a.astype(np.float64), b.astype(np.float64), range(a.shape[-1])
        largest = np.maximum(_exponents(c, self.result), self.min_exponent)
        for k in places:
            # A product is not normalised: its significand may be up to 4, or far below 1.
            np.maximum(largest, a_exponents[..., :, k, None] + b_exponents[..., None, k, :], out=largest)
        scale = np.ldexp(1.0, self.width - largest)
        total = np.trunc(c * scale)
        for k in places:
            term = wide_a[..., :, k, None] * wide_b[..., None, k, :]
            term *= scale
            total += np.trunc(term, out=term)
        return self.result.rounded(total / scale, self.to_integer) + np.float32(0)  # Zero is never negative.


def _exponents(values: Floats, form: Format) -> NDArray[np.int16]:
    return np.where(values == 0, _NO_EXPONENT, form.exponents(values)).astype(np.int16)


def _adder_of(dtype: str, accumulator: str) -> Adder:
    depth, width = (32, 13) if dtype in _FP8 else (8 if dtype == "tf32" else 16, 25)
    if accumulator == "f16":
        return Adder(depth, width, FORMATS["f16"], np.rint, min_exponent=-21)
    return Adder(
        depth, width, FORMATS["f32"]._replace(fraction_bits=min(width, 23)), np.trunc, min_exponent=-133
    )


def _cut_to_10_bits(values: Floats) -> Floats:
    """Keep as much of each fraction as tf32 and f16 have. That changes a NaN's payload too."""
    return (values.view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)


def _operand(name: str, values: ArrayLike, dtype: str) -> Floats:
    given = real_array(name, values)
    stored_as = "f32" if dtype == "tf32" else dtype
    stored = given if given.dtype == np.float32 else given.astype(np.float32)
    if (is_inexact := (round_to(stored, stored_as) != given) & ~np.isnan(stored)).any():
        raise PushtraceError(
            f"{name} holds {given[is_inexact][0]}, which is no value of {stored_as}: "
            f"round it first, as round_to({name}, {stored_as!r}) does"
        )
    return _cut_to_10_bits(stored) if dtype == "tf32" else stored


def _fp8_by_mma_sync(a: Floats, b: Floats, c: Floats, accumulator: str) -> Floats:
    """Hopper has no such instruction. ptxas makes it of two f16 steps from zero, and an addition of c."""
    adder, f16, total = _adder_of("f16", accumulator), FORMATS["f16"], np.zeros_like(c)
    is_first = np.arange(a.shape[-1]) % 4 < 2
    for half in (is_first, ~is_first):
        total = adder.add(a[..., half], f16, b[..., half, :], f16, total)
    return round_to(total.astype(np.float64) + c, accumulator)


@np.errstate(invalid="ignore", over="ignore")
def matmul(
    a: ArrayLike,
    b: ArrayLike,
    c: ArrayLike = 0,
    *,
    dtype: str,
    b_dtype: str | None = None,
    accumulator: str = "f32",
    instruction: str = "wgmma",
) -> Floats:
    """Return `a @ b + c` as a chain of tensor instructions computes it, in the order of rising k.

    `a` is M×K and `b` is K×N, or each is a stack of such matrices. `c` is broadcast to M×N.

    `dtype` is the operands' type: `f16`, `bf16`, `tf32`, `e4m3` or `e5m2`. With the last two, `b_dtype` may
    give `b` the other one. `accumulator` is `f32` or `f16`, and `instruction` is `wgmma` or `mma.sync`.

    Each value must be one that its type can hold: see `round_to`. `tf32` takes any float32 and, like the
    hardware, ignores its last 13 bits. The result is float32, whatever the accumulator.
    """
    b_dtype = b_dtype or dtype
    require_choice("the instruction", instruction, _INSTRUCTIONS)
    require_choice("dtype", dtype, tuple(_ACCUMULATORS))
    require_choice(f"with {dtype}, b_dtype", b_dtype, _FP8 if dtype in _FP8 else (dtype,))
    require_choice(f"with {dtype}, the accumulator", accumulator, _ACCUMULATORS[dtype])
    a, b, c = _operand("a", a, dtype), _operand("b", b, b_dtype), _operand("c", c, accumulator)
    try:
        (*a_stack, rows, a_depth), (*b_stack, b_depth, columns) = a.shape, b.shape
        if a_depth != b_depth:
            raise ValueError
        total = np.broadcast_to(c, (*np.broadcast_shapes(a_stack, b_stack), rows, columns)).copy()
    except ValueError:
        raise PushtraceError(
            f"the shapes {a.shape}, {b.shape} and {c.shape} do not fit: give M×K, K×N and M×N"
        ) from None
    adder = _adder_of(dtype, accumulator)
    for start in range(0, a_depth, adder.depth):
        a_part, b_part = a[..., start : start + adder.depth], b[..., start : start + adder.depth, :]
        if instruction == "mma.sync" and dtype in _FP8:
            total = _fp8_by_mma_sync(a_part, b_part, total, accumulator)
        else:
            total = adder.add(a_part, FORMATS[dtype], b_part, FORMATS[b_dtype], total)
    return _cut_to_10_bits(total) if accumulator == "f16" else total

"""Random tiles that favour the edge cases of a dot product. A seed gives the same tiles on any machine."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pushtrace.arithmetic.formats import FORMATS, Floats
from pushtrace.studies.arithmetic.encoding import decode, storage_bytes
from pushtrace.studies.arithmetic.kernels import COLUMNS, ROWS, Variant

TILES = 256
"""For each seed."""
Integers = NDArray[np.int64]


class _Random:
    """NumPy promises that a bit generator's stream stays the same, and does not promise it of `Generator`."""

    def __init__(self, seed: int) -> None:
        self._bits = np.random.PCG64(seed)

    def below(self, limit: int | Integers, shape: tuple[int, int] = (1, 1)) -> Integers:
        """Return so many numbers for each tile. The limit may be 2^31 at most."""
        return (self._bits.random_raw((TILES, *shape)) >> 32).astype(np.int64) * limit >> 32

    def choice(self, options: Sequence[int | Integers], shape: tuple[int, int] = (1, 1)) -> Integers:
        chosen: Integers = self.below(len(options), shape).choose([np.asarray(each) for each in options])
        return chosen

    def chance(self, percentages: Sequence[int], shape: tuple[int, int]) -> NDArray[np.bool_]:
        """Each tile takes one of the percentages, and so many of its flags are set."""
        return self.below(100, shape) < self.choice(percentages)


def _matrix(random: _Random, dtype: str, exponent: Integers, shape: tuple[int, int]) -> Floats:
    """Return values at or below each tile's exponent. Each tile has its own mix of the special kinds."""
    form = FORMATS["f32" if dtype == "tf32" else dtype]  # The bits that tf32 ignores are filled too.
    ones, top = (1 << form.fraction_bits) - 1, (1 << form.exponent_bits) - 1
    field = exponent - form.min_exponent + 1 - random.below(random.choice([1, 2, 4, 8, 16, 32]), shape)
    field = np.clip(field, 0, form.max_exponent - form.min_exponent + 1)
    fraction = random.below(ones + 1, shape)
    extreme = random.choice([0, ones, 1 << random.below(form.fraction_bits, shape)], shape)
    fraction = np.where(random.chance([0, 0, 30, 100], shape), extreme, fraction)
    magnitude = np.minimum(field << form.fraction_bits | fraction, (1 << form.bits - 1) - 2)
    magnitude[random.chance([0, 0, 0, 0, 0, 30, 70, 95], shape)] = 0
    non_finite = top << form.fraction_bits | (
        random.choice([0, 0, fraction], shape) if form.has_infinity else ones
    )
    magnitude = np.where(random.chance([0] * 15 + [3], shape), non_finite, magnitude)
    magnitude = np.where(
        random.chance([0] * 31 + [100], shape), random.below(1 << form.bits - 1, shape), magnitude
    )
    sign = random.chance([0, 50, 50, 100], shape).astype(np.int64) << form.bits - 1
    return decode((sign | magnitude).astype(f"u{storage_bytes(dtype)}"), dtype)


def random_tiles(variant: Variant, seed: int) -> tuple[Floats, Floats, Floats]:
    """Return A, B and C. The products lie anywhere, near 1, or where results underflow or overflow."""
    random, depth = _Random(seed), variant.depth
    a_form, b_form, c_form = (FORMATS[each] for each in variant[1:])
    lowest, highest = a_form.min_exponent + b_form.min_exponent, a_form.max_exponent + b_form.max_exponent
    product = random.choice(
        [
            lowest + random.below(highest - lowest + 1),
            random.below(8) - 4,
            c_form.min_exponent + 4 - random.below(c_form.fraction_bits + 12),
            c_form.max_exponent + 2 - random.below(8),
        ]
    ).clip(lowest, highest)
    a_lowest = np.maximum(a_form.min_exponent, product - b_form.max_exponent)
    a_highest = np.minimum(a_form.max_exponent, product - b_form.min_exponent)
    a_exponent = a_lowest + random.below(a_highest - a_lowest + 1)
    c_exponent = product + random.choice([0, random.below(9) - 4, random.below(61) - 30])
    a = _matrix(random, variant.a_type, a_exponent, (ROWS, depth))
    b = _matrix(random, variant.b_type, product - a_exponent, (depth, COLUMNS))
    c = _matrix(random, variant.accumulator, c_exponent, (ROWS, COLUMNS))
    # In some tiles, most products of the second half cancel those of the first exactly.
    cancels, half = random.chance([0] * 6 + [80, 100], (1, depth // 2)), depth // 2
    a[..., half:] = np.where(cancels, -a[..., :half], a[..., half:])
    b[:, half:] = np.where(cancels.mT, b[:, :half], b[:, half:])
    return a, b, c

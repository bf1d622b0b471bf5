"""The quadratic interpolator that all the special functions share.

A function's domain is cut into segments. The top bits of a *position* choose the segment's row of a table,
and the low 17 bits are an offset into it. The value is `c0 + c1 * offset + c2 * square(offset)`, exactly.
"""

import functools
from importlib import resources

import numpy as np
from numpy.typing import NDArray

from pushtrace.arithmetic.formats import Doubles

OFFSET_BITS = 17
UNIT = 2.0**-40
"""Every coefficient is a multiple of this."""
_LOWEST_COLUMN = 19


@functools.cache
def squares() -> Doubles:
    """Return each offset's square over 2^19, as the hardware's truncated squarer gives it.

    A square is a sum of products of two bits, in which the two products of different bits count as one of
    twice the weight. The squarer leaves out every product whose weight is below 2^19.
    """
    offsets, total = np.arange(1 << OFFSET_BITS), np.zeros(1 << OFFSET_BITS)
    for high in range(OFFSET_BITS):
        for low in range(high + 1):
            if (column := high + low + (high != low)) >= _LOWEST_COLUMN:
                total += (offsets >> high & offsets >> low & 1) << column - _LOWEST_COLUMN
    return total


@functools.cache
def coefficients(table: str) -> Doubles:
    """Return c0, c1 and c2, each for every segment. `tools/special_functions.py` fits them."""
    lines = resources.files(__package__).joinpath("coefficients.tsv").read_text().splitlines()
    rows = [fields for name, *fields in map(str.split, lines) if name == table]
    return np.array(rows, np.float64).T.copy() * UNIT


def interpolate(table: str, positions: NDArray[np.int32]) -> Doubles:
    segments, offsets = (positions >> OFFSET_BITS).astype(np.intp), positions & (1 << OFFSET_BITS) - 1
    c0, c1, c2 = (column.take(segments) for column in coefficients(table))
    values: Doubles = c0 + c1 * offsets + c2 * squares().take(offsets)
    return values

"""Fits the special functions' tables to what a GPU gives for every position in them. It needs a Hopper GPU.

python -m tools.special_functions > coefficients.tsv
mv coefficients.tsv src/pushtrace/arithmetic/
"""

import sys
from collections.abc import Callable, Iterator

import numpy as np

from pushtrace.arithmetic.formats import Floats
from pushtrace.arithmetic.interpolator import OFFSET_BITS, UNIT, squares
from pushtrace.arithmetic.special import TANH_SEGMENTS, TURNS_PER_RADIAN
from pushtrace.studies.arithmetic.device import Device
from pushtrace.studies.arithmetic.kernels import compile_all

Apply = Callable[[str, Floats], Floats]
_BINADES = {
    "ex2": {0: 64},
    "lg2": {0: 64},
    "rcp": {0: 128},
    "rsqrt": {0: 64, 1: 64},
    "sqrt": {0: 64, 1: 64},
    "tanh": TANH_SEGMENTS,
}
"""The exponents of the inputs that cover each table, and how many segments each has."""
_SINE_SEGMENTS = 64
_OFFSETS = np.arange(1, 1 << OFFSET_BITS)
"""The first is left out, since some functions treat an input of 1 apart."""


def segments(table: str) -> Iterator[tuple[Floats, slice]]:
    """Yield the inputs of each segment, and which of `_OFFSETS` they reach."""
    if table == "sin":
        for segment in range(_SINE_SEGMENTS):
            turns = ((segment << OFFSET_BITS) + _OFFSETS) * 2.0**-25
            x = (turns / TURNS_PER_RADIAN).astype(np.float32)
            yield (
                np.where(x.astype(np.float64) * TURNS_PER_RADIAN < turns, np.nextafter(x, np.inf), x),
                slice(None),
            )
        return
    reached = slice(1, None, 2) if table == "rcp" else slice(None)  # Its segments have only 2^16 inputs.
    for exponent, count in _BINADES[table].items():
        for segment in range(count):
            fractions = (segment + _OFFSETS[reached] / (1 << OFFSET_BITS)) / count
            yield np.ldexp(1 + fractions, exponent).astype(np.float32), reached


def fit(table: str, apply: Apply, x: Floats, reached: slice) -> tuple[int, int, int]:
    """Return the c0, c1 and c2 of one segment, which give every one of its results."""
    results = apply(table, x) / (2 if table == "ex2" else 1)  # ex2 of 1 to 2 is twice the table's value.
    low = results.astype(np.float64) / UNIT
    # A result was cut toward zero, so the value lay less than a last place above it. lg2's sum has 36 bits.
    width = np.maximum(np.spacing(results).astype(np.float64), 2.0**-36 * (table == "lg2")) / UNIT
    terms = np.stack([_OFFSETS, squares()[_OFFSETS]], axis=1)[reached]
    estimate = np.linalg.lstsq(terms - terms.mean(axis=0), low + width / 2)[0]
    # In many segments, c1 and c2 are multiples of a power of two, and the estimate is only that exact.
    for step in (1, 2, 4, 8, 16):
        slopes = np.rint(estimate / step) * step
        rest = low - terms @ slopes
        if rest.max() < (rest + width).min():
            return int(rest.max()), int(slopes[0]), int(slopes[1])
    sys.exit(f"no coefficients give the results of {table} from {x[0]} to {x[-1]}")


def lines(apply: Apply) -> Iterator[str]:
    yield "# Written by tools/special_functions.py. A segment has its table, and c0, c1 and c2 times 2^40."
    for table in sorted([*_BINADES, "sin"]):
        for segment in segments(table):
            yield "\t".join(map(str, (table, *fit(table, apply, *segment))))


if __name__ == "__main__":
    print(*lines(Device(compile_all()).apply), sep="\n")

"""Dot products that are designed so that each result shows one property of a tensor instruction.

They assume nothing of the model. Most add a large product, its negative and a small one, and see what is
left of the small one.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from pushtrace.arithmetic.formats import FORMATS, Floats
from pushtrace.studies.arithmetic.kernels import Variant

Multiply = Callable[[Floats, Floats, Floats], Floats]
Factors = tuple[float, float]
Products = Mapping[int, float | Factors]
"""Each product that is not zero, by its place in the dot product."""
UNTESTED = "-"
"""The answer where the types cannot hold the values that a probe needs."""
_LARGE_EXPONENT, _MOST_BITS = 14, 28
"""Every pair of types has products from 2^14 down to 2^-14, and every accumulator holds them."""
_LARGE = 2.0**_LARGE_EXPONENT
_UNITS = (1.25, 1.5, 1.75, 2.5, -1.25, -1.5, -1.75, -2.5)
_ROUNDINGS: dict[str, Callable[[float], int]] = {
    "toward zero": math.trunc,
    "down": math.floor,
    "up": math.ceil,
    "nearest even": round,
}


def _rounding(units: Sequence[float]) -> str:
    """Name the rounding that turns `_UNITS` into these."""
    return next((name for name, to in _ROUNDINGS.items() if list(map(to, _UNITS)) == units), "unknown")


class Prober:
    def __init__(self, variant: Variant, multiply: Multiply) -> None:
        self._variant, self._multiply = variant, multiply
        self._a, self._b, self._c = (FORMATS[each] for each in variant[1:])
        self.results: list[int] = []
        """The bits of every result so far, as a float32."""

    def _factors(self, product: float) -> Factors:
        """Split a product into a power of two, for B, and the rest, for A. Both are as normal as can be."""
        exponent = math.frexp(product)[1] - 1
        power = 2.0 ** (exponent - max(exponent // 2, self._a.min_exponent))
        return product / power, power

    def _dots(self, cases: Sequence[Products], start: float = 0) -> list[float]:
        """Add each case's products to `start`. The place after the last product's replaces `start`."""
        depth = self._variant.depth
        a, b = np.zeros((2, len(cases), depth), np.float32)
        c = np.full(len(cases), start, np.float32)
        for case, products in enumerate(cases):
            for place, product in products.items():
                factors = product if isinstance(product, tuple) else self._factors(product)
                if place == depth:
                    c[case] = math.prod(factors)
                else:
                    a[case, place], b[case, place] = factors
        results = self._multiply(a[:, None, :], b[:, :, None], c[:, None, None])[:, 0, 0]
        self.results += results.view(np.uint32).tolist()
        return [float(each) for each in results]

    def _dot(self, products: Products, start: float = 0) -> float:
        return self._dots([products], start)[0]

    def _steps(self) -> list[list[int]]:
        """Group the places by when they are added. A tiny term survives only an earlier large pair."""
        depth, tiny = self._variant.depth, _LARGE / 2**_MOST_BITS

        def pairs_before(place: int) -> int:
            pairs = [pair for pair in range(0, depth, 2) if place not in (pair, pair + 1)]
            return self._dots([{pair: _LARGE, pair + 1: -_LARGE, place: tiny} for pair in pairs]).count(tiny)

        earlier_pairs = list(map(pairs_before, range(depth + 1)))
        return [
            [place for place, each in enumerate(earlier_pairs) if each == count]
            for count in sorted(set(earlier_pairs))
        ]

    def _order(self, steps: list[list[int]]) -> str:
        def terms(step: list[int]) -> str:
            products = [place for place in step if place < self._variant.depth]
            return " + ".join([str(len(products))] * bool(products) + ["c"] * (products != step))

        return ", then ".join(map(terms, steps))

    def _left_of(self, small: float, places: list[int], large: Factors | None = None) -> float:
        a, b = large or self._factors(_LARGE)
        return self._dot({places[0]: (a, b), places[1]: (-a, b), places[2]: small})

    def _width(self, places: list[int], large: Factors | None = None) -> int:
        smalls = (_LARGE / 2**bits for bits in range(1, _MOST_BITS + 1))
        return sum(self._left_of(small, places, large) == small for small in smalls)

    def _terms(self, places: list[int]) -> dict[str, str]:
        width, root = self._width(places), 1.5 * math.sqrt(_LARGE)
        unit = _LARGE / 2**width
        return {
            "width": str(width),
            # 1.5 × 1.5 is above 2, so normalising that product would raise its exponent and cost a bit.
            "aligned_to": "exponent sum" if self._width(places, (root, root)) == width else "product",
            "terms": _rounding([self._left_of(each * unit, places) / unit for each in _UNITS]),
        }

    def _result(self, places: list[int]) -> dict[str, str]:
        """Four large products carry twice, so that the sum has more bits than any term."""

        def kept_of(small: float) -> float:
            large = math.copysign(_LARGE, small)
            return self._dot(dict.fromkeys(places[:4], large / 4) | {places[4]: small}) - large

        bits = sum(kept_of(_LARGE / 2**each) == _LARGE / 2**each for each in range(1, _MOST_BITS + 1))
        unit = _LARGE / 2**bits
        return {
            "result_bits": str(bits),
            "result": _rounding([kept_of(each * unit) / unit for each in _UNITS]),
        }

    def _lowest_bit(self, places: list[int], result_bits: int, rounding: str) -> str:
        """Put a product just where the result turns from zero into a number, and push it across."""
        smallest = self._c.min_exponent - result_bits
        edge, sign = (smallest - 1, 1) if rounding == "nearest even" else (smallest, -1)
        reach = sum(form.min_exponent - form.fraction_bits for form in (self._a, self._b))
        if reach >= edge:
            return UNTESTED
        unpushed = self._dot({places[0]: 2.0**edge})
        for exponent in range(edge - 1, reach - 1, -1):
            a = 2.0 ** max(exponent // 2, self._a.min_exponent - self._a.fraction_bits)
            if self._dot({places[0]: 2.0**edge, places[1]: (a, sign * 2.0**exponent / a)}) == unpushed:
                return f"2^{exponent + 1}"
        return UNTESTED

    def _subnormals(self) -> str:
        a, b = 2.0 ** (self._a.min_exponent - self._a.fraction_bits), 2.0**self._b.max_exponent
        c = 2.0 ** (self._c.min_exponent - 1)
        flushed = ["a"] * (self._dot({0: (a, b)}) != a * b) + ["c"] * (self._dot({}, c) != c)
        return f"{' and '.join(flushed)} flushed" if flushed else "kept"

    def _special_values(self) -> dict[str, str]:
        a, b, c, inf = self._a.largest, self._b.largest, self._c.largest, math.inf
        can_overflow, has_infinity = a * b > c, self._a.has_infinity
        negative_zeros = dict.fromkeys(range(self._variant.depth), (-0.0, 1.0))
        cases: dict[str, tuple[bool, Products, float]] = {
            "overflow": (can_overflow, {0: (a, b)}, 0),
            "cancelled": (can_overflow, {0: (a, b), 1: (-a, b)}, 0),
            "inf_times_0": (has_infinity, {0: (inf, 0)}, 0),
            "inf_minus_inf": (has_infinity, {0: (inf, 1)}, -inf),
            "minus_0": (True, negative_zeros, -0.0),
        }
        answers = {
            name: f"{self._dot(products, start):g}" if applies else UNTESTED
            for name, (applies, products, start) in cases.items()
        }
        self._dot({}, -math.nan)
        return answers | {"nan": f"{self.results[-1]:#010x}"}

    def answers(self) -> dict[str, str]:
        steps = self._steps()
        places = list(itertools.chain(*steps))
        result = self._result(places)
        return {
            "order": self._order(steps),
            **self._terms(places),
            **result,
            "lowest_bit": self._lowest_bit(places, int(result["result_bits"]), result["result"]),
            "subnormals": self._subnormals(),
            **self._special_values(),
        }

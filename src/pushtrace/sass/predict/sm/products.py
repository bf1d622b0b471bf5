"""A sub-core's quarter of a warpgroup's matrix products (wgmma), which run while the warp goes on."""

import re
from collections import deque
from typing import NamedTuple

from pushtrace.sass.ir.syntax import Kind, Syntax
from pushtrace.sass.machine import Asynchronous
from pushtrace.sass.predict.paths.wavefronts import LINE_BYTES
from pushtrace.sass.predict.sm.queues import SharedUnit

_SHAPE = re.compile(r"(\d+)x(\d+)x(\d+)")
_DEPTH_BYTES = 32
"""Of a row of A or a column of B, whatever the type."""
_WARPS = 4
_MEASURED_WIDTH = 256


class Product(NamedTuple):
    cycles: int
    """In the tensor core."""
    wavefronts: int
    """This warp's share of the passes through shared memory. B is read once for all four warps."""
    latency: int
    """From its start until its sums are ready."""


def product_of(syntax: Syntax, timing: Asynchronous) -> Product:
    height, width, _ = map(int, next(filter(None, map(_SHAPE.fullmatch, syntax.modifiers))).groups())
    has_a_in_registers = syntax.operands[1].kind is Kind.REGISTER
    wavefronts = (width + height * (not has_a_in_registers)) * _DEPTH_BYTES // LINE_BYTES
    source = "registers" if has_a_in_registers else "shared"
    multiplying = width * timing.product_cycles // _MEASURED_WIDTH
    cycles = max(multiplying, wavefronts, timing.least_product_cycles)
    return Product(cycles, wavefronts // _WARPS, multiplying + timing.product_latency[source])


class TensorCore:
    def __init__(self, depth: int, banks: SharedUnit) -> None:
        self._banks, self.free = banks, 0
        self.ends = deque([0] * max(depth, 1), max(depth, 1))
        """Of the last so many products. It takes another once the first of them has ended."""

    def enter(self, product: Product, now: int) -> int:
        """Queue a product behind those of all the sub-core's warps, and return when its sums are ready."""
        start = max(now + 1, self.free)
        self.free = max(start + product.cycles, self._banks.book(start, max(product.wavefronts, 1), 0)[1])
        self.ends.append(self.free)
        return self.free - product.cycles + product.latency

"""Matrix products and attention in Triton. Every size must be a multiple of its tile's."""

import triton
import triton.language as tl


@triton.jit
def _tile_of(number, m, n, BM: tl.constexpr, BN: tl.constexpr):
    """Tiles are taken in bands of 8 rows, so that neighbouring blocks share their operands in L2."""
    in_band = 8 * (n // BN)
    first = number // in_band * 8
    height = min(m // BM - first, 8)
    return (first + number % in_band % height) * BM, number % in_band // height * BN


@triton.jit
def product(
    a, b, c, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
    BY_ROWS: tl.constexpr, GELU: tl.constexpr
):  # fmt: skip
    top, left = _tile_of(tl.program_id(0), m, n, BM, BN)
    rows, columns, steps = top + tl.arange(0, BM), left + tl.arange(0, BN), tl.arange(0, BK)
    a += rows[:, None] * k + steps[None, :]
    if BY_ROWS:
        b += steps[:, None] * n + columns[None, :]
    else:
        b += steps[:, None] + columns[None, :] * k
    sums = tl.zeros((BM, BN), tl.float32)
    for _ in range(0, k, BK):
        sums = tl.dot(tl.load(a), tl.load(b), sums)
        a += BK
        b += BK * n if BY_ROWS else BK
    if GELU:
        sums *= tl.sigmoid(1.702 * sums)
    tl.store(c + rows[:, None] * n + columns[None, :], sums.to(c.dtype.element_ty))


@triton.jit
def product_by_tma(a, b, c, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """A block takes tiles until none is left, so that a small grid makes it persistent."""
    for number in tl.range(tl.program_id(0), m // BM * (n // BN), tl.num_programs(0)):
        top, left = _tile_of(number, m, n, BM, BN)
        sums = tl.zeros((BM, BN), tl.float32)
        for step in range(0, k, BK):
            sums = tl.dot(a.load([top, step]), b.load([left, step]).T, sums)
        c.store([top, left], sums.to(c.dtype))


@triton.jit
def attention(
    q, k, v, out, length, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr,
    CAUSAL: tl.constexpr, TMA: tl.constexpr
):  # fmt: skip
    top, head = tl.program_id(0) * BM, tl.program_id(1) * length
    rows, keys, across = top + tl.arange(0, BM), tl.arange(0, BN), tl.arange(0, D)[None, :]
    queries = tl.load(q + (head + rows[:, None]) * D + across)
    largest, total = tl.full((BM,), -1e30, tl.float32), tl.zeros((BM,), tl.float32)
    sums = tl.zeros((BM, D), tl.float32)
    for first in range(0, top + BM if CAUSAL else length, BN):
        places = (head + first + keys[:, None]) * D + across
        scores = tl.dot(queries, (k.load([head + first, 0]) if TMA else tl.load(k + places)).T)
        scores *= 1.44 / D**0.5
        if CAUSAL:
            scores = tl.where(rows[:, None] >= first + keys[None, :], scores, -1e30)
        raised = tl.maximum(largest, tl.max(scores, 1))
        weights, kept = tl.exp2(scores - raised[:, None]), tl.exp2(largest - raised)
        largest, total = raised, total * kept + tl.sum(weights, 1)
        values = v.load([head + first, 0]) if TMA else tl.load(v + places)
        sums = tl.dot(weights.to(values.dtype), values, sums * kept[:, None])
    tl.store(out + (head + rows[:, None]) * D + across, (sums / total[:, None]).to(out.dtype.element_ty))

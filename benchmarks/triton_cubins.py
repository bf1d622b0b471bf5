"""Compiles Triton kernels for sm_90, which needs no GPU: `python benchmarks/triton_cubins.py FOLDER`.

They are input for sass_check.py, and are never run.
"""

import itertools
import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

HOPPER = GPUTarget("cuda", 90, 32)
ALIGNED = [["tt.divisibility", 16]]


@triton.jit
def product(x, y, out, n, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    depth = tl.arange(0, 32)
    kind: tl.constexpr = tl.int32 if x.dtype.element_ty == tl.int8 else tl.float32
    total = tl.zeros((ROWS, COLUMNS), kind)
    for start in range(0, n, 32):
        a = tl.load(x + rows[:, None] * n + start + depth[None, :], rows[:, None] < n)
        b = tl.load(y + columns[None, :] * n + start + depth[:, None], columns[None, :] < n)
        total = tl.dot(a, b, total, out_dtype=kind)
    tl.store(out + rows[:, None] * n + columns[None, :], total)


@triton.jit
def tiled_product(x, y, out, n, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """Through the tensor memory accelerator."""
    left = tl.make_tensor_descriptor(x, [n, n], [n, 1], [ROWS, 64])
    right = tl.make_tensor_descriptor(y, [n, n], [n, 1], [COLUMNS, 64])
    result = tl.make_tensor_descriptor(out, [n, n], [n, 1], [ROWS, COLUMNS])
    row, column = tl.program_id(0) * ROWS, tl.program_id(1) * COLUMNS
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, n, 64):
        total = tl.dot(left.load([row, start]), right.load([column, start]).T, total)
    result.store([row, column], total)


@triton.jit
def attention(x, y, out, n, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    rows, features = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, 64)
    queries = tl.load(x + rows[:, None] * 64 + features[None, :])
    peak = tl.full((ROWS,), float("-inf"), tl.float32)
    mass, total = tl.zeros((ROWS,), tl.float32), tl.zeros((ROWS, 64), tl.float32)
    for start in range(0, n, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)
        places = columns[:, None] * 64 + features[None, :]
        scores = tl.dot(queries, tl.load(y + places).T)
        scores = tl.where(rows[:, None] >= columns[None, :], scores, -1e6)
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, fade = tl.exp2(scores - higher[:, None]), tl.exp2(peak - higher)
        mass, peak = mass * fade + tl.sum(weights, 1), higher
        total = tl.dot(weights.to(queries.dtype), tl.load(y + n * 64 + places), total * fade[:, None])
    tl.store(out + rows[:, None] * 64 + features[None, :], total / mass[:, None])


@triton.jit
def normalise(x, y, out, n, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    places = tl.program_id(0) * n + tl.arange(0, ROWS * COLUMNS)
    values = tl.load(x + places, places < n).to(tl.float32)
    centred = values - tl.sum(values) / n
    scaled = centred * tl.rsqrt(tl.sum(centred * centred) / n + 1e-5) * tl.load(y + places)
    weights = tl.exp(scaled - tl.max(scaled))
    tl.store(out + places, weights / tl.sum(weights), places < n)


@triton.jit
def rank(x, y, out, n, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    places = tl.arange(0, ROWS * COLUMNS)
    ordered = tl.sort(tl.load(x + places, places < n))
    tl.atomic_add(out + tl.argmax(tl.load(y + places), 0) + places, tl.cumsum(ordered, 0))


@triton.jit
def dropout(x, y, out, n, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    places = tl.program_id(0) * ROWS * COLUMNS + tl.arange(0, ROWS * COLUMNS)
    values = tl.load(x + places % n).to(tl.float64)
    active = values * tl.erf(values) + tl.sin(values) / tl.load(y + places // n)
    tl.store(out + places, tl.where(tl.rand(n, places) > 0.1, active, 0.0))


TILES = [(16, 32, 2), (32, 64, 4), (64, 64, 4), (128, 128, 4), (128, 256, 8)]
SPANS = [(1, 128, 1), (1, 1024, 4), (1, 2048, 8)]
VARIANTS = [
    (product, ["fp16", "bf16", "fp32", "fp8e4nv", "i8"], TILES),
    (tiled_product, ["fp16", "fp8e5"], TILES[2:]),
    (attention, ["fp16", "bf16"], TILES[:4]),
    (normalise, ["fp16", "bf16", "fp32"], SPANS),
    (rank, ["fp32", "i32"], SPANS[:2]),
    (dropout, ["fp16", "fp64"], SPANS[:2]),
]


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for kernel, types, shapes in VARIANTS:
        for element, (rows, columns, warps) in itertools.product(types, shapes):
            signature = {"x": f"*{element}", "y": f"*{element}", "out": "*fp32", "n": "i32"}
            constants = {"ROWS": rows, "COLUMNS": columns}
            aligned = {(index,): ALIGNED for index in range(len(signature))}
            source = ASTSource(kernel, signature | dict.fromkeys(constants, "constexpr"), constants, aligned)
            cubin = triton.compile(source, HOPPER, {"num_warps": warps, "num_stages": 3}).asm["cubin"]
            (folder / f"{kernel.__name__}-{element}-{rows}x{columns}.cubin").write_bytes(cubin)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

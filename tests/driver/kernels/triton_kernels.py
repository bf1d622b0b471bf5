"""Compiles a softmax and a matrix product with Triton, which needs no GPU for that.

`python triton_kernels.py FOLDER` leaves each kernel's cubin there, and beside it how to launch it.
"""

import json
import os
import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def softmax(out, rows, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    offsets = tl.program_id(0) * width + columns
    row = tl.load(rows + offsets, mask=columns < width, other=-float("inf"))
    powers = tl.exp(row - tl.max(row, axis=0))
    tl.store(out + offsets, powers / tl.sum(powers, axis=0), mask=columns < width)


@triton.jit
def product(out, left, right, BLOCK: tl.constexpr):
    square = tl.arange(0, BLOCK)[:, None] * BLOCK + tl.arange(0, BLOCK)[None, :]
    tl.store(out + square, tl.dot(tl.load(left + square), tl.load(right + square)))


def build(kernel, types, block, folder):
    signature = dict(zip(kernel.arg_names, [*types, "constexpr"], strict=True))
    compiled = triton.compile(ASTSource(kernel, signature, {"BLOCK": block}), GPUTarget("cuda", 90, 32))
    metadata = compiled.metadata
    # Triton adds a pointer for each kind of scratch memory that its version knows.
    scratch = sum(hasattr(metadata, f"{kind}_scratch_size") for kind in ("global", "profile"))
    launch = {
        "threads": 32 * metadata.num_warps,
        "shared_bytes": metadata.shared,
        "scratch_pointers": scratch,
    }
    (folder / f"{compiled.name}.cubin").write_bytes(compiled.asm["cubin"])
    (folder / f"{compiled.name}.json").write_text(json.dumps(launch) + "\n")


if __name__ == "__main__":
    os.environ["TRITON_DISABLE_LINE_INFO"] = "1"  # It would hold this file's path.
    build(softmax, ["*fp32", "*fp32", "i32"], 1024, Path(sys.argv[1]))
    build(product, ["*fp32", "*fp16", "*fp16"], 64, Path(sys.argv[1]))

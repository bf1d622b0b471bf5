"""Reproduce the whole result of a Triton matmul on the CPU, in each type. It needs a Hopper GPU.

python -m benchmarks.arithmetic_triton --save tests/arithmetic/triton.npz
"""

import re
import sys
import time
from pathlib import Path

import click
import numpy as np
import torch
import triton
import triton.language as tl

from pushtrace import arithmetic

SIZE, DEPTH, SAVED_SIZE = 512, 1024, 32
TYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "tf32": torch.float32,
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
}


@triton.jit
def multiply(a, b, c, SIZE: tl.constexpr, DEPTH: tl.constexpr, BLOCK: tl.constexpr, STEP: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, DEPTH, STEP):
        k = start + tl.arange(0, STEP)
        total = tl.dot(
            tl.load(a + rows * DEPTH + k[None, :]), tl.load(b + columns * DEPTH + k[:, None]), total
        )
    tl.store(c + rows * SIZE + columns, total)


def count_different(first, second):
    return np.count_nonzero(first.view(np.uint32) != second.view(np.uint32))


@click.command(help=__doc__)
@click.option(
    "--block", default=128, show_default=True, help="A tile's side. Below 64, Triton uses mma.sync."
)
@click.option("--save", type=click.Path(path_type=Path), help="For a corner of each of the GPU's results.")
def main(block: int, save: Path | None) -> None:
    print(f"{torch.cuda.get_device_name()}, Triton {triton.__version__}: {SIZE}×{DEPTH} by {DEPTH}×{SIZE}")
    normal = np.random.RandomState(0).standard_normal((2, SIZE, DEPTH))
    corners, all_different = {}, 0
    for name, torch_type in TYPES.items():
        a, b = arithmetic.round_to(normal, "f32" if name == "tf32" else name)
        operands = [torch.from_numpy(each).to(torch_type).cuda() for each in (a, b)]
        result = torch.empty(SIZE, SIZE, device="cuda")
        kernel = multiply[SIZE // block, SIZE // block](*operands, result, SIZE, DEPTH, block, 64)
        # In small tiles, Triton converts FP8 to f16 itself, so the model takes its type from the PTX.
        instruction, dtype = re.search(r"\S*mma\S*\.m\d+n\S+?\.f32\.(\w+)\S+", kernel.asm["ptx"]).group(0, 1)
        gpu, start = result.cpu().numpy(), time.thread_time()
        different = count_different(gpu, arithmetic.matmul(a, b.T, dtype=dtype))
        seconds = time.thread_time() - start
        print(
            f"{name} by {instruction}:",
            f"{different:,} of {gpu.size:,} differ ({seconds:.1f} CPU s);",
            f"from NumPy's float32 product, {count_different(gpu, a @ b.T):,} do",
            flush=True,
        )
        corners[name], all_different = gpu[:SAVED_SIZE, :SAVED_SIZE], all_different + different
    if save:
        np.savez_compressed(save, **corners)
    sys.exit(bool(all_different))


if __name__ == "__main__":
    main()

"""A matrix product and a softmax in Triton: `triton_step.py FOLDER`."""

import sys
from pathlib import Path

import torch
import triton
import triton.language as tl
from pytorch_steps import normal, to_numpy
from trials import run_trials

SIZE, TILE = 256, 64


@triton.jit
def multiply(left, right, product, size: tl.constexpr, tile: tl.constexpr):
    rows = tl.program_id(0) * tile + tl.arange(0, tile)[:, None]
    columns = tl.program_id(1) * tile + tl.arange(0, tile)[None, :]
    total = tl.zeros((tile, tile), tl.float32)
    for start in range(0, size, tile):
        inner = start + tl.arange(0, tile)
        total += tl.dot(
            tl.load(left + rows * size + inner[None, :]), tl.load(right + inner[:, None] * size + columns)
        )
    tl.store(product + rows * size + columns, total)


@triton.jit
def softmax(rows, size: tl.constexpr):
    places = rows + tl.program_id(0) * size + tl.arange(0, size)
    row = tl.load(places) / 16
    powers = tl.exp(row - tl.max(row))
    tl.store(places, powers / tl.sum(powers))


def forward(left, right):
    product = torch.empty_like(left, dtype=torch.float32)
    multiply[SIZE // TILE, SIZE // TILE](left, right, product, SIZE, TILE)
    softmax[(SIZE,)](product, SIZE)
    return {"weights": product}


def make_inputs(random):
    return {name: normal(random, SIZE, SIZE, dtype=torch.float16) for name in ("left", "right")}


if __name__ == "__main__":
    run_trials(Path(sys.argv[1]), make_inputs, forward, to_numpy)

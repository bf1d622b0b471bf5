"""Two Triton kernels. Triton's launcher finds the driver's functions with dlsym."""

import faulthandler
import hashlib

import torch
import triton
import triton.language as tl

ROWS = 64
COLUMNS = 256


@triton.jit
def add_scaled(values, addends, factor, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(values + offsets, tl.load(values + offsets) + factor * tl.load(addends + offsets))


@triton.jit
def softmax_rows(values, BLOCK: tl.constexpr):
    row = values + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    scores = tl.load(row)
    weights = tl.exp(scores - tl.max(scores, axis=0))
    tl.store(row, weights / tl.sum(weights, axis=0))


def main() -> None:
    faulthandler.enable()
    torch.manual_seed(0)
    expected, addends = torch.randn(2, ROWS, COLUMNS)
    values, device_addends = expected.to("cuda", copy=True), addends.to("cuda")
    for step in range(1, 21):
        add_scaled[(ROWS,)](values, device_addends, step / 8, BLOCK=COLUMNS)
        softmax_rows[(ROWS,)](values, BLOCK=COLUMNS)
        expected = (expected + step / 8 * addends).softmax(dim=1)

    result = values.cpu()
    torch.testing.assert_close(result, expected, rtol=1e-3, atol=1e-5)
    print("digest triton", hashlib.sha256(repr(result.tolist()).encode()).hexdigest())


if __name__ == "__main__":
    main()

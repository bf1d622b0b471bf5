"""Runs a set of kernels on random data, each in an NVTX range that names its work. This needs PyTorch.

    pushtrace record -o run -- python -m benchmarks.real_kernels.workloads held_out

Each call follows a rest, so that the GPU stays below its power limit.
"""

import functools
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from triton.tools.tensor_descriptor import TensorDescriptor

from benchmarks.real_kernels import triton_kernels

CALLS, REST_S = 5, 0.01
F16, BF16, F32, F8, I8 = torch.float16, torch.bfloat16, torch.float32, torch.float8_e4m3fn, torch.int8


class Work(NamedTuple):
    call: Callable[[], object]
    operations: int
    bytes: int
    """Of the operands and the result, each counted once."""
    kind: str
    """The type of the factors, which decides the peak rate."""


def _random(dtype, *shape):
    return (torch.randn(shape, device="cuda") * (30 if dtype == I8 else 1)).to(dtype)


def _product_work(call, dtype, m, n, k, batch=1):
    kind = "tf32" if dtype == F32 else f"{dtype.itemsize * 8}-bit"
    moved = (m * k + n * k) * dtype.itemsize + m * n * max(dtype.itemsize, 2)
    return Work(call, 2 * batch * m * n * k, batch * moved, kind)


def cublas(dtype, m, n, k, layout="nt", batch=1, bias=False):
    lead = (batch,) * (batch > 1)
    a = _random(dtype, *lead, m, k) if layout[0] == "n" else _random(dtype, *lead, k, m).mT
    b = _random(dtype, *lead, k, n) if layout[1] == "n" else _random(dtype, *lead, n, k).mT
    call = functools.partial(torch._int_mm if dtype == I8 else torch.matmul, a, b)
    if dtype == F8:
        one = torch.ones((), device="cuda")
        call = functools.partial(torch._scaled_mm, a, b, one, one, out_dtype=BF16)
    if bias:
        call = functools.partial(torch.addmm, _random(dtype, n), a, b)
    return _product_work(call, dtype, m, n, k, batch)


def _attention_work(call, heads, length, width, causal, products=2):
    operations = 2 * products * heads * length * length * width // (1 + causal)
    return Work(call, operations, (4 if products == 2 else 8) * heads * length * width * 2, "16-bit")


def cudnn_attention(dtype, heads, length, width, causal=False, backward=False):
    inputs = [_random(dtype, 2, heads // 2, length, width).requires_grad_(backward) for _ in range(3)]

    def forward():
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return functional.scaled_dot_product_attention(*inputs, is_causal=causal)

    if not backward:
        return _attention_work(forward, heads, length, width, causal)
    out = forward()
    call = functools.partial(torch.autograd.grad, out, inputs, torch.randn_like(out), retain_graph=True)
    return _attention_work(call, heads, length, width, causal, products=5)


def cudnn_convolution(dtype, batch, side, channels, filters):
    shapes = (batch, channels, side, side), (filters, channels, 3, 3)
    x, weights = (_random(dtype, *each).contiguous(memory_format=torch.channels_last) for each in shapes)
    call, pixels = functools.partial(functional.conv2d, x, weights, padding=1), batch * side * side
    work = _product_work(call, dtype, pixels, filters, 9 * channels)
    return work._replace(bytes=(pixels * (channels + filters) + weights.numel()) * dtype.itemsize)


def triton_product(dtype, m, n, k, tile, warps, stages, by_rows=False, gelu=False):
    a, b, c = _random(dtype, m, k), _random(dtype, n, k), _random(F32 if dtype == F32 else F16, m, n)
    kernel = triton_kernels.product[(m // tile[0] * (n // tile[1]),)]
    call = functools.partial(
        kernel, a, b, c, m, n, k, *tile, by_rows, gelu, num_warps=warps, num_stages=stages
    )
    return _product_work(call, dtype, m, n, k)


def triton_tma_product(dtype, m, n, k, tile, warps, stages, persistent=False):
    (height, width, depth), sms = tile, torch.cuda.get_device_properties(0).multi_processor_count
    operands = (
        TensorDescriptor.from_tensor(_random(dtype, m, k), [height, depth]),
        TensorDescriptor.from_tensor(_random(dtype, n, k), [width, depth]),
        TensorDescriptor.from_tensor(_random(F16, m, n), [height, width]),
    )
    kernel = triton_kernels.product_by_tma[(sms if persistent else m // height * (n // width),)]
    call = functools.partial(kernel, *operands, m, n, k, *tile, num_warps=warps, num_stages=stages)
    return _product_work(call, dtype, m, n, k)


def triton_attention(dtype, heads, length, width, tile, warps, stages, causal=False, tma=False):
    q, k, v, out = (_random(dtype, heads * length, width) for _ in range(4))
    if tma:
        k, v = (TensorDescriptor.from_tensor(each, [tile[1], width]) for each in (k, v))
    kernel, options = triton_kernels.attention[length // tile[0], heads], (width, *tile, causal, tma)
    call = functools.partial(kernel, q, k, v, out, length, *options, num_warps=warps, num_stages=stages)
    return _attention_work(call, heads, length, width, causal)


# Fit the model only to `fitting`.
SETS = {
    "fitting": {
        "cublas bf16 4096³": lambda: cublas(BF16, 4096, 4096, 4096),
        "cublas bf16 2048³ nn": lambda: cublas(BF16, 2048, 2048, 2048, "nn"),
        "cublas bf16 8192×4096×1024 bias": lambda: cublas(BF16, 8192, 4096, 1024, bias=True),
        "cublas bf16 1024×1536×4096 tn": lambda: cublas(BF16, 1024, 1536, 4096, "tn"),
        "cublas tf32 2048×4096×2048": lambda: cublas(F32, 2048, 4096, 2048),
        "cublas fp8 4096³": lambda: cublas(F8, 4096, 4096, 4096),
        "cublas bf16 3584×7168×1280 nn": lambda: cublas(BF16, 3584, 7168, 1280, "nn"),
        "cublas bf16 8×2048×512×1024 batched": lambda: cublas(BF16, 2048, 512, 1024, "nn", batch=8),
        "cublas bf16 8192³": lambda: cublas(BF16, 8192, 8192, 8192),
        "cublas int8 2048×8192×2048": lambda: cublas(I8, 2048, 8192, 2048),
        "cudnn attention bf16 32×4096×64": lambda: cudnn_attention(BF16, 32, 4096, 64),
        "cudnn attention bf16 32×2560×128 causal": lambda: cudnn_attention(BF16, 32, 2560, 128, True),
        "cudnn attention bf16 32×2048×64 causal backward": lambda: cudnn_attention(
            BF16, 32, 2048, 64, True, True
        ),
        "cudnn convolution bf16 32×56²×128×256": lambda: cudnn_convolution(BF16, 32, 56, 128, 256),
        "cudnn attention bf16 32×2048×128": lambda: cudnn_attention(BF16, 32, 2048, 128),
        "cudnn attention bf16 32×2048×64 causal": lambda: cudnn_attention(BF16, 32, 2048, 64, True),
        "cudnn attention bf16 16×2048×128 backward": lambda: cudnn_attention(
            BF16, 16, 2048, 128, False, True
        ),
        "cudnn convolution bf16 64×28²×256×256": lambda: cudnn_convolution(BF16, 64, 28, 256, 256),
        "triton f16 4096³ 128×256×64": lambda: triton_product(F16, 4096, 4096, 4096, (128, 256, 64), 8, 3),
        "triton f16 4096²×2048 128×128×64": lambda: triton_product(
            F16, 4096, 4096, 2048, (128, 128, 64), 4, 3
        ),
        "triton f16 2048³ 64×128×32": lambda: triton_product(
            F16, 2048, 2048, 2048, (64, 128, 32), 4, 4, True
        ),
        "triton tma f16 4096²×2048 128×128×64": lambda: triton_tma_product(
            F16, 4096, 4096, 2048, (128, 128, 64), 4, 4
        ),
        "triton f16 4096³ 128×256×64 by rows": lambda: triton_product(
            F16, 4096, 4096, 4096, (128, 256, 64), 8, 4, True
        ),
        "triton tma f16 4096³ 256×128×64": lambda: triton_tma_product(
            F16, 4096, 4096, 4096, (256, 128, 64), 8, 3
        ),
        "triton attention f16 16×4096×128 64×64": lambda: triton_attention(
            F16, 16, 4096, 128, (64, 64), 4, 2
        ),
        "triton attention f16 32×2048×128": lambda: triton_attention(F16, 32, 2048, 128, (128, 64), 8, 3),
        "triton attention f16 32×2048×64 causal": lambda: triton_attention(
            F16, 32, 2048, 64, (64, 64), 4, 3, True
        ),
        "triton tma attention f16 32×2048×64": lambda: triton_attention(
            F16, 32, 2048, 64, (128, 128), 8, 2, tma=True
        ),
    },
    "held_out": {
        "cublas f16 5120×3072×3072": lambda: cublas(F16, 5120, 3072, 3072),
        "cublas f16 3000×5000×2000 nn": lambda: cublas(F16, 3000, 5000, 2000, "nn"),
        "cublas f16 2304×2304×8192 tn": lambda: cublas(F16, 2304, 2304, 8192, "tn"),
        "cublas f16 16×1024×1024×2048 batched": lambda: cublas(F16, 1024, 1024, 2048, batch=16),
        "cublas f16 6144×2560×1536 bias": lambda: cublas(F16, 6144, 2560, 1536, bias=True),
        "cublas bf16 2048×11008×4096 tt": lambda: cublas(BF16, 2048, 11008, 4096, "tt"),
        "cublas bf16 768×3072×6144 nn": lambda: cublas(BF16, 768, 3072, 6144, "nn"),
        "cublas tf32 3072³ nn": lambda: cublas(F32, 3072, 3072, 3072, "nn"),
        "cublas fp8 3072×7168×5120": lambda: cublas(F8, 3072, 7168, 5120),
        "cublas int8 4096×3072×4096": lambda: cublas(I8, 4096, 3072, 4096),
        "cudnn attention f16 24×3072×64": lambda: cudnn_attention(F16, 24, 3072, 64),
        "cudnn attention f16 16×4096×128 causal": lambda: cudnn_attention(F16, 16, 4096, 128, True),
        "cudnn attention f16 16×2048×256": lambda: cudnn_attention(F16, 16, 2048, 256),
        "cudnn attention f16 48×1536×96": lambda: cudnn_attention(F16, 48, 1536, 96),
        "cudnn attention f16 24×2048×64 backward": lambda: cudnn_attention(F16, 24, 2048, 64, False, True),
        "cudnn attention f16 12×3072×128 causal backward": lambda: cudnn_attention(
            F16, 12, 3072, 128, True, True
        ),
        "cudnn convolution f16 128×14²×512×512": lambda: cudnn_convolution(F16, 128, 14, 512, 512),
        "cudnn convolution tf32 32×56²×128×128": lambda: cudnn_convolution(F32, 32, 56, 128, 128),
        "triton bf16 6144×3072×3072 256×128×64": lambda: triton_product(
            BF16, 6144, 3072, 3072, (256, 128, 64), 8, 4, True
        ),
        "triton bf16 5120²×1024 128×128×32 gelu": lambda: triton_product(
            BF16, 5120, 5120, 1024, (128, 128, 32), 8, 4, gelu=True
        ),
        "triton bf16 3072³ 64×256×64": lambda: triton_product(BF16, 3072, 3072, 3072, (64, 256, 64), 4, 4),
        "triton tf32 3072²×2048 128×128×32": lambda: triton_product(
            F32, 3072, 3072, 2048, (128, 128, 32), 4, 3
        ),
        "triton fp8 5120²×4096 128×256×128": lambda: triton_product(
            F8, 5120, 5120, 4096, (128, 256, 128), 8, 3
        ),
        "triton tma bf16 5120×4096×3072 persistent": lambda: triton_tma_product(
            BF16, 5120, 4096, 3072, (128, 256, 64), 8, 3, True
        ),
        "triton tma fp8 4096×6144×4096 128×128×128": lambda: triton_tma_product(
            F8, 4096, 6144, 4096, (128, 128, 128), 4, 3
        ),
        "triton attention bf16 24×3072×64": lambda: triton_attention(BF16, 24, 3072, 64, (128, 64), 4, 3),
        "triton attention bf16 16×4096×128 causal": lambda: triton_attention(
            BF16, 16, 4096, 128, (128, 128), 8, 3, True
        ),
        "triton tma attention bf16 24×2560×128": lambda: triton_attention(
            BF16, 24, 2560, 128, (64, 64), 4, 2, tma=True
        ),
    },
    "reserve": {
        "cublas f16 4096×14336×4096": lambda: cublas(F16, 4096, 14336, 4096),
        "cublas f16 1792×4864×3584 nn": lambda: cublas(F16, 1792, 4864, 3584, "nn"),
        "cublas f16 3208×2808×4104 tn": lambda: cublas(F16, 3208, 2808, 4104, "tn"),
        "cublas f16 12×1280×1280×2560 batched": lambda: cublas(F16, 1280, 1280, 2560, batch=12),
        "cublas bf16 7168×2048×2816 bias": lambda: cublas(BF16, 7168, 2048, 2816, bias=True),
        "cublas bf16 896×5632×5120 tt": lambda: cublas(BF16, 896, 5632, 5120, "tt"),
        "cublas tf32 2560×3584×2304": lambda: cublas(F32, 2560, 3584, 2304),
        "cublas fp8 5120×4096×7168": lambda: cublas(F8, 5120, 4096, 7168),
        "cublas int8 3584×3584×5120": lambda: cublas(I8, 3584, 3584, 5120),
        "cudnn attention f16 10×5120×128": lambda: cudnn_attention(F16, 10, 5120, 128),
        "cudnn attention f16 14×6144×64 causal": lambda: cudnn_attention(F16, 14, 6144, 64, True),
        "cudnn attention bf16 18×2304×192": lambda: cudnn_attention(BF16, 18, 2304, 192),
        "cudnn attention f16 36×2816×128 causal": lambda: cudnn_attention(F16, 36, 2816, 128, True),
        "cudnn attention f16 18×2560×64 backward": lambda: cudnn_attention(F16, 18, 2560, 64, False, True),
        "cudnn convolution f16 16×64²×256×384": lambda: cudnn_convolution(F16, 16, 64, 256, 384),
        "cudnn convolution tf32 40×28²×192×256": lambda: cudnn_convolution(F32, 40, 28, 192, 256),
        "triton bf16 4608×4096×3584 128×256×64": lambda: triton_product(
            BF16, 4608, 4096, 3584, (128, 256, 64), 8, 3, gelu=True
        ),
        "triton bf16 2816×5632×2048 128×64×64": lambda: triton_product(
            BF16, 2816, 5632, 2048, (128, 64, 64), 4, 4, True
        ),
        "triton f16 5632×3072×2560 256×128×32": lambda: triton_product(
            F16, 5632, 3072, 2560, (256, 128, 32), 8, 4
        ),
        "triton tf32 3584×2560×3072 256×128×32": lambda: triton_product(
            F32, 3584, 2560, 3072, (256, 128, 32), 8, 3
        ),
        "triton fp8 6144×3584×5120 256×128×128": lambda: triton_product(
            F8, 6144, 3584, 5120, (256, 128, 128), 8, 3
        ),
        "triton tma f16 4608×5632×2560 persistent": lambda: triton_tma_product(
            F16, 4608, 5632, 2560, (256, 128, 64), 8, 3, True
        ),
        "triton tma bf16 3072×6656×4096 128×128×128": lambda: triton_tma_product(
            BF16, 3072, 6656, 4096, (128, 128, 128), 8, 2
        ),
        "triton attention f16 10×5120×128": lambda: triton_attention(F16, 10, 5120, 128, (128, 128), 8, 2),
        "triton attention f16 14×6144×64 causal": lambda: triton_attention(
            F16, 14, 6144, 64, (128, 128), 8, 3, True
        ),
        "triton tma attention f16 36×2816×64": lambda: triton_attention(
            F16, 36, 2816, 64, (64, 128), 4, 3, tma=True
        ),
    },
}


def prepared(make: Callable[[], Work]) -> Work:
    torch.backends.cuda.matmul.allow_tf32 = True
    work = make()
    work.call()
    torch.cuda.synchronize()
    return work


def run(name: str, work: Work) -> None:
    with torch.cuda.nvtx.range(f"{name}; {work.kind}; {work.operations}; {work.bytes}"):
        for _ in range(CALLS):
            time.sleep(REST_S)
            work.call()
            torch.cuda.synchronize()


if __name__ == "__main__":
    for name, make in SETS[sys.argv[1]].items():
        run(name, prepared(make))

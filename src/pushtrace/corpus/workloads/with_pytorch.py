"""cuBLAS, cuDNN and a training step, through PyTorch."""

import contextlib
import sys
from collections.abc import Callable
from functools import partial
from importlib import metadata

import torch
from torch import nn

from pushtrace import mark
from pushtrace.corpus.workloads.script import run_named

STEPS = 3
BATCH, CLASSES = 32, 10


def versions() -> dict[str, str]:
    """NVIDIA's libraries come as wheels, whose names may end in the CUDA release."""
    found = {"PyTorch": str(torch.__version__)}
    for wheel in metadata.distributions():
        for library in ("cuBLAS", "cuDNN"):
            if (wheel.metadata["Name"] or "").replace("_", "-").startswith(f"nvidia-{library.lower()}"):
                found[library] = wheel.version
    return dict(sorted(found.items()))


def twice(label: str, compute: Callable[[], torch.Tensor], wanted: torch.Tensor) -> None:
    """The first time loads the library's kernel."""
    for name in (f"first {label}", label):
        torch.cuda.synchronize()
        mark(name)
        result = compute()
        torch.cuda.synchronize()
    mark("between cases")
    torch.testing.assert_close(
        result.cpu().float(), wanted, rtol=0.05, atol=0.05 * wanted.abs().mean().item()
    )


def matmul() -> dict[str, str]:
    for name in ("float32", "bfloat16"):
        left, right = torch.randn(2, 1024, 1024).to(getattr(torch, name))
        twice(f"{name} matmul", partial(torch.mm, left.cuda(), right.cuda()), left.float() @ right.float())
    return versions()


def convolution() -> dict[str, str]:
    layouts = {"float32": torch.contiguous_format, "float16": torch.channels_last}
    for name, layout in layouts.items():
        inputs = [torch.randn(shape).to(getattr(torch, name)) for shape in ((8, 32, 28, 28), (64, 32, 3, 3))]
        on_gpu = [tensor.contiguous(memory_format=layout).cuda() for tensor in inputs]
        wanted = torch.conv2d(*(tensor.float() for tensor in inputs), padding=1)
        twice(f"{name} convolution", partial(torch.conv2d, *on_gpu, padding=1), wanted)
    return versions()


def training(*, profiled: bool) -> dict[str, str]:
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(16 * 8 * 8, 64),
        nn.GELU(),
        nn.Linear(64, CLASSES),
    ).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    images, classes = torch.randn(BATCH, 3, 16, 16), torch.randint(CLASSES, (BATCH,))

    def step(label: str) -> float:
        mark(label)
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images.cuda()), classes.cuda())
        loss.backward()
        optimizer.step()
        return float(loss.item())

    profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])
    with profiler if profiled else contextlib.nullcontext():
        losses = [step("warm-up") for _ in range(2)]
        losses += [step(f"step {number}") for number in range(1, STEPS + 1)]
        mark("after the steps")
    if not losses[-1] < losses[0]:
        sys.exit(f"the loss did not fall: {losses}")
    return versions()


if __name__ == "__main__":
    torch.manual_seed(0)
    run_named(
        {
            "matmul": matmul,
            "convolution": convolution,
            "training": partial(training, profiled=False),
            "training-profiled": partial(training, profiled=True),
        }
    )

"""Time a PyTorch training step that is bound by launches. Prints one result line for overhead.py."""

import argparse
import contextlib
import json
import time

import torch
from torch import nn

# Many layers, each so small that the GPU is done before the host has launched the next.
LAYERS = 12
WIDTH = 128
BATCH = 32
WARM_UP_STEPS = 30
STEPS = 200


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", action="store_true", help="run under torch.profiler, CUDA only")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    layers = [nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH), nn.GELU()) for _ in range(LAYERS)]
    model = nn.Sequential(*layers).to("cuda")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    inputs, targets = torch.randn(2, BATCH, WIDTH).to("cuda")

    def train(steps: int) -> None:
        for _ in range(steps):
            optimizer.zero_grad()
            nn.functional.mse_loss(model(inputs), targets).backward()
            optimizer.step()
        torch.cuda.synchronize()

    activities = [torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities) if arguments.profile else contextlib.nullcontext():
        train(WARM_UP_STEPS)
        start = time.perf_counter()
        train(STEPS)
        step_us = (time.perf_counter() - start) / STEPS * 1e6

    # The libraries choose the kernels, but each of a layer's three parts takes one in each direction.
    fewest_launches = (WARM_UP_STEPS + STEPS) * LAYERS * 3 * 2
    result = {
        "microseconds": {"PyTorch training step": step_us},
        "calls": {"cuLaunchKernel": fewest_launches},
    }
    print("result", json.dumps(result))


if __name__ == "__main__":
    main()

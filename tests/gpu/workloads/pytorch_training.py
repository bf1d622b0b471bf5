"""Deterministic PyTorch training: cuDNN, cuBLAS, a backward pass, an optimizer and a CUDA graph."""

import argparse
import faulthandler
import hashlib
import json
import os
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

STEPS = 3
BATCH = 32
CLASSES = 10


class Training:
    def __init__(self, device: str) -> None:
        self.model = nn.Sequential(
            nn.Conv2d(3, 16, 3, padding=1),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(32 * 8 * 8, 128),
            nn.GELU(),
            nn.Linear(128, CLASSES),
        ).to(device)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01, momentum=0.9)
        self.images = torch.randn(BATCH, 3, 16, 16).to(device)
        self.targets = torch.randn(BATCH, CLASSES).to(device)
        # In half precision cuBLAS picks other kernels, which Hopper launches in clusters.
        self.matrix = torch.randn(512, 512).to(device, torch.bfloat16)

    def step(self) -> torch.Tensor:
        self.optimizer.zero_grad()
        loss = nn.functional.mse_loss(self.model(self.images), self.targets)
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    @torch.no_grad()
    def infer(self) -> torch.Tensor:
        return self.model(self.images) + (self.matrix @ self.matrix)[:BATCH, :CLASSES].float()


def as_graph(function: Callable[[], torch.Tensor]) -> Callable[[], torch.Tensor]:
    # Libraries set themselves up on a stream's first use, which a capture forbids.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        function()
    torch.cuda.synchronize()

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        output = function()

    def replay() -> torch.Tensor:
        graph.replay()
        return output

    return replay


def profiled_kernels(events: list[dict]) -> list[dict]:
    """The kernels in a Chrome trace. Each shares a correlation number with the call that launched it."""
    graph_launches = {
        event["args"]["correlation"]
        for event in events
        if event.get("cat") in ("cuda_runtime", "cuda_driver") and "GraphLaunch" in event["name"]
    }
    return [
        {
            "name": event["name"],
            "grid": event["args"]["grid"],
            "block": event["args"]["block"],
            "from_graph": event["args"]["correlation"] in graph_launches,
        }
        for event in events
        if event.get("cat") == "kernel"
    ]


def profile(region: Callable[[], None], report: Path) -> None:
    # The profiler drops kernels whose GPU time, converted to its own clock, falls outside its window.
    clock_margin_s = 0.1
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        time.sleep(clock_margin_s)
        begin_ns = time.monotonic_ns()
        region()
        torch.cuda.synchronize()
        end_ns = time.monotonic_ns()
        time.sleep(clock_margin_s)

    chrome_trace = report.with_suffix(".chrome.json")
    profiler.export_chrome_trace(str(chrome_trace))
    kernels = profiled_kernels(json.loads(chrome_trace.read_text())["traceEvents"])
    report.write_text(
        json.dumps({"begin_ns": begin_ns, "end_ns": end_ns, "graph_launches": STEPS, "kernels": kernels})
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", type=Path, metavar="FILE", help="write torch.profiler's kernels here")
    arguments = parser.parse_args()

    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # cuBLAS is deterministic only with this
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.benchmark = False
    torch.manual_seed(0)
    training = Training("cuda")
    digest = hashlib.sha256()

    def add(tensor: torch.Tensor) -> None:
        if not (values := tensor.detach().cpu()).isfinite().all():
            raise SystemExit("training diverged, so equal digests would prove little")
        digest.update(repr(values.tolist()).encode())

    add(training.step())
    # Enabled this late, its SIGSEGV handler is installed after the doorbell is already trapped.
    faulthandler.enable()
    replay = as_graph(training.infer)

    def train() -> None:
        for _ in range(STEPS):
            add(training.step())
            add(training.infer())
            add(replay())

    if arguments.profile:
        profile(train, arguments.profile)
    else:
        train()
    add(training.model[0].weight)
    print("digest pytorch", digest.hexdigest())


if __name__ == "__main__":
    main()

"""PyTorch code that marks out parts of itself in every way. Each part has a kernel that no other has."""

import argparse
import contextlib

import torch

import pushtrace

REPEATS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    # Such a block is recorded under --capture-range too, where it would blur what that chose.
    parser.add_argument("--block", action="store_true", help="put one part in `pushtrace.recording()`")
    arguments = parser.parse_args()

    values = torch.linspace(0, 1, 1024).to("cuda")
    pushtrace.mark("warm-up")
    values.sigmoid_()
    pushtrace.mark("work")

    torch.cuda.profiler.start()
    for _ in range(REPEATS):
        values.sin_()
    torch.cuda.profiler.stop()

    with torch.cuda.nvtx.range("outer"), torch.cuda.nvtx.range("inner"):
        for _ in range(REPEATS):
            values.cos_()

    with pushtrace.recording() if arguments.block else contextlib.nullcontext():
        for _ in range(REPEATS):
            values.tanh_()

    values.sigmoid_()
    print("digest annotated", sum(values.tolist()))


if __name__ == "__main__":
    main()

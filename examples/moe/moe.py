"""Greedy decoding with a small mixture-of-experts transformer on a Hopper GPU, and no CUDA library.

    python examples/moe/moe.py

A token's kernels are one batch. It is built once, and each token then costs the CPU one doorbell.
"""

import re
import sys
import time
from pathlib import Path

import numpy as np
import reference
from reference import CHOSEN, CONTEXT, EXPERTS, HEADS, HIDDEN, WIDTH, WORDS, Model

from pushtrace import PushtraceError
from pushtrace.driver import Batch, Buffer, Device

SEED, PROMPT, NEW_TOKENS = 1, [3, 141, 59, 26], 32
FLOAT = 4
CUDA_LIBRARY = re.compile(r"/(lib(?:cuda|cublas|cudnn|cupti|nvrtc|nvidia-|nvJitLink)[^/\s]*)")


def build_step(gpu: Device, model: Model, tokens: Buffer, logits: Buffer) -> Batch:
    module, step = gpu.load(Path(__file__).with_name("kernels.cubin")), gpu.compute.batch()

    def launch(name: str, grid: int, block: int, *arguments: Buffer | np.ndarray | int) -> None:
        placed = (gpu.allocate(each) if isinstance(each, np.ndarray) else each for each in arguments)
        step.launch(module.kernel(name), grid, block, *placed)

    position = gpu.allocate(np.int32([0]))
    sizes = (WIDTH, WIDTH, WIDTH, 3 * WIDTH, EXPERTS, CHOSEN, CHOSEN, CHOSEN * HIDDEN)
    x, normal, attended, qkv, gates, chosen, shares, hidden = (gpu.allocate(FLOAT * size) for size in sizes)

    launch("embed", 1, WIDTH, x, model.words, model.places, tokens, position)
    for layer in model.layers:
        keys, values = (gpu.allocate(FLOAT * CONTEXT * WIDTH) for _ in range(2))
        launch("normalize", 1, WIDTH, normal, x)
        launch("project", 3, WIDTH, qkv, normal, layer.qkv, WIDTH, False)
        launch("attend", HEADS, CONTEXT, attended, qkv, keys, values, position, WIDTH // HEADS)
        launch("project", 1, WIDTH, x, attended, layer.merge, WIDTH, True)
        launch("normalize", 1, WIDTH, normal, x)
        launch("project", 1, EXPERTS, gates, normal, layer.gate, WIDTH, False)
        launch("route", 1, EXPERTS, chosen, shares, gates)
        launch("expand", CHOSEN, HIDDEN, hidden, normal, layer.up, chosen, WIDTH)
        launch("contract", 1, WIDTH, x, hidden, layer.down, chosen, shares, HIDDEN)
    launch("normalize", 1, WIDTH, normal, x)
    launch("project", 1, WORDS, logits, normal, model.head, WIDTH, False)
    launch("choose", 1, WORDS, tokens, position, logits, len(PROMPT))
    return step


def generate(gpu: Device, model: Model) -> tuple[list[int], np.ndarray]:
    tokens, logits = gpu.allocate(np.int32(PROMPT + [0] * NEW_TOKENS)), gpu.allocate(FLOAT * WORDS)
    step = build_step(gpu, model, tokens, logits)
    for _ in PROMPT[1:]:
        step.submit()
    gpu.wait()

    began = time.perf_counter()
    for _ in range(NEW_TOKENS):
        step.submit()
    submitted = time.perf_counter()
    gpu.wait()
    host_us, whole_us = (1e6 * (end - began) / NEW_TOKENS for end in (submitted, time.perf_counter()))
    print(f"{gpu.name}: {whole_us:,.1f} µs a token, of which the CPU took {host_us:.1f} µs to submit it")
    return tokens.read(np.int32)[len(PROMPT) :].tolist(), logits.read(np.float32)


def main() -> None:
    model = reference.seeded_model(SEED)
    with Device() as gpu:
        tokens, logits = generate(gpu, model)
        libraries = sorted(set(CUDA_LIBRARY.findall(Path("/proc/self/maps").read_text())))
    expected, expected_logits = reference.generate(model, PROMPT, NEW_TOKENS)
    error = np.abs(logits - expected_logits).max()
    print("tokens:", *tokens)
    print("CUDA libraries in /proc/self/maps:", ", ".join(libraries) or "none")
    if tokens != expected or not error < 1e-3:
        sys.exit(f"NumPy gives {' '.join(map(str, expected))}, and its last logits differ by {error:.1e}")
    print(f"All {len(tokens)} equal NumPy's, and the last logits are within {error:.1e}.")


if __name__ == "__main__":
    try:
        main()
    except PushtraceError as trouble:
        sys.exit(f"moe: {trouble}")

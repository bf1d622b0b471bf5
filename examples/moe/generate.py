"""Generate tokens from the capsule of moe.py, with NumPy and pushtrace alone.

The prompt is not the one that was frozen. The status is 1 unless the results equal PyTorch's bit for bit.
"""

import argparse
import re
import sys
import time
from pathlib import Path

import numpy as np

import pushtrace


def cuda_libraries() -> list[str]:
    """NVIDIA's libraries in this process. libcuda, cuBLAS, cuDNN, NVRTC and NCCL are all named so."""
    maps = Path("/proc/self/maps").read_text()
    return sorted(set(re.findall(r"/(lib(?:cu(?!rl|rses)|nv|nccl)[^/\s]*\.so\S*)", maps)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("capsule", type=Path)
    parser.add_argument("expected", type=Path, help="the .npz file that moe.py wrote")
    options = parser.parse_args()
    expected = np.load(options.expected)
    expected_tokens = expected["tokens"].tolist()

    started = time.perf_counter()
    with pushtrace.load(options.capsule) as model:
        result = model.run("prefill", prompt=expected["prompt"])
        tokens = [result["token"].item()]
        prefilled = time.perf_counter()
        while len(tokens) < len(expected_tokens):
            result = model.run("decode", token=result["token"])
            tokens.append(result["token"].item())
        token_s = (time.perf_counter() - prefilled) / (len(tokens) - 1)
        libraries = cuda_libraries()

    print(
        f"The first token took {prefilled - started:.2f} s with loading, each other {token_s * 1e3:.2f} ms."
    )
    print("tokens:", *tokens)
    print("CUDA libraries in /proc/self/maps:", ", ".join(libraries) or "none")
    if libraries:
        sys.exit("A CUDA library was loaded.")
    if tokens != expected_tokens:
        sys.exit(f"Token {np.argmax(expected['tokens'] != tokens)} is the first that differs from PyTorch's.")
    if result["logits"].tobytes() != expected["last_logits"].tobytes():
        sys.exit("The tokens equal PyTorch's, but the last logits differ.")
    if len(set(tokens)) < len(tokens) / 2:
        sys.exit("The model repeats itself, so equal tokens prove little.")
    print(f"All {len(tokens)} tokens equal PyTorch's, and so do the last logits, bit for bit.")


if __name__ == "__main__":
    main()

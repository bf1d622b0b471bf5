"""Replay beside PyTorch: a step's time, the time to a first result, and the rate of loading.

    python -m benchmarks.replay FOLDER

It needs a Hopper GPU, and this Python must have PyTorch, torchvision, transformers and accelerate. FOLDER
gets 7 GB of capsules and weights, which are in the page cache when they are read. The language model is that
of examples/moe. On both sides, a step is repeated until the GPU's clocks have risen, and its time runs
from its submission until the host has seen its end.
"""

import argparse
import json
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks import toolkit

TIME_LIMIT_S = 180
PYTORCH = [sys.executable, "-m", "benchmarks.replay_models"]
FIRST_TOKEN = """
import json, sys, time, numpy, pushtrace
with pushtrace.load(sys.argv[1]) as model:
    token = model.run("prefill", prompt=numpy.load(sys.argv[2]))["token"].item()
    print(json.dumps({"token": token, "at_ns": time.monotonic_ns()}))
"""


def run(output: Path, *command: object) -> str:
    """What the command printed. That is also kept in the folder `output`."""
    output.mkdir(parents=True, exist_ok=True)
    environment = toolkit.scratch_environment(output.parent / "scratch") | {"HF_HUB_OFFLINE": "1"}
    status = toolkit.run_limited([str(word) for word in command], output, TIME_LIMIT_S, environment)
    if status != 0:
        sys.exit(f"{output.name} ended with status {status}:\n{(output / 'stderr').read_text()}")
    return (output / "stdout").read_text()


def freeze_both(folder: Path, size: str) -> None:
    def freeze(name: str, *job: object) -> None:
        freezing = [*toolkit.PUSHTRACE, "freeze", "-f", "-o", folder / f"{name}.capsule", "--"]
        run(folder / f"freeze-{name}", *freezing, *PYTORCH, *job)

    with ThreadPoolExecutor() as pool:
        resnet = pool.submit(freeze, "resnet", "mark_resnet", folder)
        freeze("language", "mark_language_model", folder, size)
        resnet.result()


def first_result(output: Path, *command: object) -> dict[str, Any]:
    """The command's JSON, with the seconds from its start until it had its first token."""
    started_ns = time.monotonic_ns()
    result = json.loads(run(output, *command))
    return result | {"seconds": (result["at_ns"] - started_ns) / 1e9}


def replay(folder: Path, name: str, repeats: int) -> dict[str, Any]:
    command = [*toolkit.PUSHTRACE, "replay", folder / f"{name}.capsule", "--repeat", repeats, "--json"]
    return json.loads(run(folder / f"replay-{name}", *command))


def spread(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--size", default="1.4b", help="the size of the language model (default: 1.4b)")
    parser.add_argument("--starts", type=int, default=2, help="how often each side is started (default: 2)")
    parser.add_argument("--repeat", type=int, default=500, help="how often each step runs (default: 500)")
    options = parser.parse_args()
    folder = options.folder.resolve()
    sys.stdout.reconfigure(line_buffering=True)
    freeze_both(folder, options.size)

    resnet, language = (replay(folder, name, options.repeat) for name in ("resnet", "language"))
    size, load_ns = language["load_bytes"], language["load_ns"]
    print(
        f"loading: {size / 1e9:.2f} GB in {load_ns / 1e9:.3f} s, {size / load_ns:.1f} GB/s (goal: 10 or more)"
    )

    ours, theirs = [], []
    first_token = [sys.executable, "-c", FIRST_TOKEN, folder / "language.capsule", folder / "prompt.npy"]
    for number in range(options.starts):
        graph_repeats = options.repeat if number == 0 else 0
        theirs.append(first_result(folder / f"pytorch-{number}", *PYTORCH, "start", folder, graph_repeats))
        ours.append(first_result(folder / f"load-{number}", *first_token))

    replay_s, pytorch_s = ([result["seconds"] for result in side] for side in (ours, theirs))
    ratio = statistics.median(replay_s) / statistics.median(pytorch_s)
    print(f"first result: {spread(replay_s)}, PyTorch {spread(pytorch_s)}, {ratio:.3f}× (goal: 0.1 or less)")
    for step in resnet["steps"] + language["steps"]:
        replay_ns, graph = step["median_ns"], theirs[0]["graph_ns"][step["name"]]
        print(
            f"{step['name']}, {step['kernels']} kernels: {replay_ns / 1e6:.3f} ms,"
            f" as a CUDA graph {graph['waited'] / 1e6:.3f} ms (on the GPU {graph['on_gpu'] / 1e6:.3f} ms),"
            f" {replay_ns / graph['waited']:.3f}× (goal: 1.0 or less)"
        )
    if len({result["token"] for result in ours + theirs}) != 1:
        sys.exit("The replay's first token differs from PyTorch's.")


if __name__ == "__main__":
    main()

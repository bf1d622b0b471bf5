"""Replay the trials that a program saved: `replay_trials.py CAPSULE FOLDER`.

It writes each trial's outputs beside the program's own, and prints the CUDA libraries that it has loaded.
"""

import runpy
import sys
from pathlib import Path

import numpy as np
from trials import STEP, TRIALS

import pushtrace

EXAMPLE = Path(__file__).parents[3] / "examples/moe/generate.py"

if __name__ == "__main__":
    capsule, folder = map(Path, sys.argv[1:])
    with pushtrace.load(capsule) as model:
        for trial in range(TRIALS):
            outputs = model.run(STEP, **np.load(folder / f"inputs-{trial}.npz"))
            np.savez(folder / f"replayed-{trial}.npz", **outputs)
        print("CUDA libraries:", runpy.run_path(str(EXAMPLE))["cuda_libraries"]())

"""Run a step once inside `pushtrace.step` and then on new inputs, and save what went in and came out.

A replay of the trials in the same order must give the same outputs, also for a step that keeps state.
"""

import contextlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

import pushtrace

STEP = "step"
TRIALS = 3


def run_trials(
    folder: Path,
    make_inputs: Callable[[np.random.Generator], dict],
    compute: Callable[..., dict],
    to_numpy: Callable[..., np.ndarray],
    warm_ups: int = 1,
) -> None:
    random = np.random.default_rng(0)
    for _ in range(warm_ups):
        compute(**make_inputs(random))
    for trial in range(TRIALS):
        inputs, outputs = make_inputs(random), {}
        np.savez(folder / f"inputs-{trial}.npz", **{name: to_numpy(each) for name, each in inputs.items()})
        with pushtrace.step(STEP, inputs=inputs, outputs=outputs) if trial == 0 else contextlib.nullcontext():
            outputs.update(compute(**inputs))
        np.savez(folder / f"outputs-{trial}.npz", **{name: to_numpy(each) for name, each in outputs.items()})

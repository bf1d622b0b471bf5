"""A compiled training step in JAX."""

import os
import sys

import numpy as np

from pushtrace import mark
from pushtrace.corpus.workloads.script import run_named

# Autotuning picks kernels by timing them, so two builds would differ. JAX reads these when it is imported.
os.environ.update(XLA_FLAGS="--xla_gpu_autotune_level=0", XLA_PYTHON_CLIENT_PREALLOCATE="false")

import jax

STEPS = 3
LAYERS, WIDTH = 3, 256


def error(layers: list[jax.Array], inputs: jax.Array) -> jax.Array:
    outputs = inputs
    for weights in layers:
        outputs = jax.nn.gelu(outputs @ weights)
    return ((outputs - inputs) ** 2).mean()


def descend(layers: list[jax.Array], inputs: jax.Array) -> tuple[list[jax.Array], jax.Array]:
    loss, slopes = jax.value_and_grad(error)(layers, inputs)
    return jax.tree.map(lambda weights, slope: weights - slope, layers, slopes), loss


def training() -> dict[str, str]:
    matrices = np.random.default_rng(0).normal(0, WIDTH**-0.5, (1 + LAYERS, WIDTH, WIDTH)).astype(np.float32)
    # Naming the device raises where JAX would otherwise fall back to the CPU.
    inputs, *layers = jax.block_until_ready(jax.device_put(list(matrices), jax.devices("gpu")[0]))
    step, losses = jax.jit(descend), []
    for label in ("warm-up", "warm-up", *(f"step {number}" for number in range(1, STEPS + 1))):
        mark(label)
        layers, loss = jax.block_until_ready(step(layers, inputs))
        losses.append(float(loss))
    if not losses[-1] < losses[0]:
        sys.exit(f"the loss did not fall: {losses}")
    return {"JAX": jax.__version__}


if __name__ == "__main__":
    run_named({"training": training})

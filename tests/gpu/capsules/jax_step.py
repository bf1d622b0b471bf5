"""A residual network's output and its gradient in JAX: `jax_step.py FOLDER`."""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from trials import run_trials

WIDTH = 256


def normal(random, *shape):
    return jax.device_put(random.standard_normal(shape, np.float32)).block_until_ready()


@jax.jit
def evaluate(layers, rows):
    def energy(rows):
        for weights in layers:
            rows = jax.nn.standardize(rows + jnp.tanh(rows @ weights / WIDTH**0.5))
        return jax.nn.logsumexp(rows, axis=1).sum(), rows

    gradient, features = jax.grad(energy, has_aux=True)(rows)
    return {"features": features, "gradient": gradient}


if __name__ == "__main__":
    layers = [normal(np.random.default_rng(seed), WIDTH, WIDTH) for seed in (1, 2, 3)]
    run_trials(
        Path(sys.argv[1]),
        lambda random: {"rows": normal(random, 64, WIDTH)},
        lambda rows: jax.block_until_ready(evaluate(layers, rows)),
        np.asarray,
        warm_ups=2,
    )

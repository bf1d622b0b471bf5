"""Deterministic JAX training. XLA submits from a pool of threads, which share channels."""

import faulthandler
import hashlib
import os

import numpy as np

# JAX reads these as it starts. Autotuning picks kernels by timing them, so runs would differ.
os.environ["XLA_FLAGS"] = "--xla_gpu_autotune_level=0 --xla_gpu_exclude_nondeterministic_ops=true"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax
import jax.numpy as jnp

STEPS = 10
WIDTH = 128


def loss(layers: list[jax.Array], inputs: jax.Array, targets: jax.Array) -> jax.Array:
    for weights in layers:
        inputs = jnp.tanh(inputs @ weights)
    return jnp.mean((inputs - targets) ** 2)


@jax.jit
def step(layers: list[jax.Array], inputs: jax.Array, targets: jax.Array) -> tuple[list[jax.Array], jax.Array]:
    value, gradients = jax.value_and_grad(loss)(layers, inputs, targets)
    return [weights - 0.1 * gradient for weights, gradient in zip(layers, gradients, strict=True)], value


def main() -> None:
    faulthandler.enable()
    gpu = jax.devices("gpu")[0]  # raises, where JAX would otherwise fall back to the CPU
    generator = np.random.default_rng(0)

    def random_matrix() -> jax.Array:
        values = generator.standard_normal((WIDTH, WIDTH), dtype=np.float32) / WIDTH**0.5
        return jax.device_put(values, gpu)

    layers = [random_matrix() for _ in range(3)]
    digest = hashlib.sha256()
    for _ in range(STEPS):
        layers, value = step(layers, random_matrix(), random_matrix())
        digest.update(np.asarray(value).tobytes())
    for weights in layers:
        digest.update(np.asarray(weights).tobytes())
    print("digest jax", digest.hexdigest())


if __name__ == "__main__":
    main()

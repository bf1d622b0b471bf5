"""The model's sizes, its seeded weights, and what it computes, in NumPy's double precision."""

from typing import NamedTuple

import numpy as np

WORDS, WIDTH, HEADS, CONTEXT = 256, 128, 4, 64
LAYERS, EXPERTS, CHOSEN, HIDDEN = 2, 8, 2, 256


class Layer(NamedTuple):
    qkv: np.ndarray
    merge: np.ndarray
    gate: np.ndarray
    up: np.ndarray
    down: np.ndarray


class Model(NamedTuple):
    words: np.ndarray
    places: np.ndarray
    layers: list[Layer]
    head: np.ndarray


def seeded_model(seed: int) -> Model:
    random = np.random.default_rng(seed)

    def matrix(*shape: int) -> np.ndarray:
        return random.standard_normal(shape, np.float32) * np.float32(shape[-2] ** -0.5)

    shapes = [(WIDTH, 3 * WIDTH), (WIDTH, WIDTH), (WIDTH, EXPERTS)]
    shapes += [(EXPERTS, WIDTH, HIDDEN), (EXPERTS, HIDDEN, WIDTH)]
    layers = [Layer(*(matrix(*shape) for shape in shapes)) for _ in range(LAYERS)]
    words, places = (random.standard_normal((rows, WIDTH), np.float32) for rows in (WORDS, CONTEXT))
    return Model(words, places, layers, matrix(WIDTH, WORDS))


def _normalized(x: np.ndarray) -> np.ndarray:
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)


def _softmax(x: np.ndarray) -> np.ndarray:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def next_logits(model: Model, tokens: list[int]) -> np.ndarray:
    """From the whole sequence, with no cache."""
    count = len(tokens)
    x = model.words[tokens].astype(np.float64) + model.places[:count]
    for layer in model.layers:
        q, k, v = (_normalized(x) @ layer.qkv).reshape(count, 3, HEADS, -1).transpose(1, 2, 0, 3)
        scores = np.where(np.tri(count), q @ k.mT / np.sqrt(WIDTH // HEADS), -np.inf)
        x += (_softmax(scores) @ v).transpose(1, 0, 2).reshape(count, WIDTH) @ layer.merge

        inputs = _normalized(x)
        gates = inputs @ layer.gate
        shares = _softmax(np.where(gates >= np.sort(gates)[:, [-CHOSEN]], gates, -np.inf))
        hidden = inputs @ layer.up
        x += (shares.T[..., None] * (hidden / (1 + np.exp(-hidden)) @ layer.down)).sum(0)
    return _normalized(x[-1]) @ model.head


def generate(model: Model, prompt: list[int], count: int) -> tuple[list[int], np.ndarray]:
    """The greedy tokens, and the logits that gave the last."""
    tokens = list(prompt)
    for _ in range(count):
        logits = next_logits(model, tokens)
        tokens.append(int(logits.argmax()))
    return tokens[len(prompt) :], logits

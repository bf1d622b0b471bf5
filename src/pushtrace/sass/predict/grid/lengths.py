"""How many instructions each block of a grid runs, from a few blocks along each axis."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pushtrace.sass.predict.paths import FIRST_BLOCK, Follower, Launch

_SAMPLES_AN_AXIS = 6
_GOLDEN = (math.sqrt(5) - 1) / 2
"""Its multiples spread evenly, and fall in step with no tiling."""
_ALIKE = 0.98
_MOST_BLOCKS = 1 << 16


class Lengths(NamedTuple):
    by_block: NDArray[np.float64]
    """In the order in which the blocks start. Of a larger grid, only so many at even distances."""
    sampled: dict[tuple[int, ...], int]
    """By the block's index."""


def _balanced(lengths: NDArray[np.float64], samples: list[tuple[int, int]]) -> NDArray[np.float64]:
    """Blocks that take their work from a counter end within about one piece of the mean.

    `samples` has some blocks' lengths and their additions to the counter. If the pieces are equal, blocks
    differ by at most one piece and so have at most two lengths, which need no correction.
    """
    ordered = sorted(length for length, _ in samples)
    rises = sum(shorter < _ALIKE * longer for shorter, longer in itertools.pairwise(ordered))
    if rises < 2 or not all(tickets for _, tickets in samples):
        return lengths
    return np.full_like(lengths, lengths.mean() + np.mean([length / tickets for length, tickets in samples]))


def block_lengths(follower: Follower, launch: Launch) -> Lengths:
    """The first block of a cluster stands for all. Each axis is taken to scale the length on its own."""
    sampled: dict[tuple[int, ...], int] = {}
    samples: list[tuple[int, int]] = []

    @functools.cache
    def length_at(index: tuple[int, ...]) -> int:
        sampled[index], tickets = follower.length(index)
        samples.append((sampled[index], tickets))
        return sampled[index]

    first, blocks = length_at(FIRST_BLOCK), math.prod(launch.grid)
    numbers = np.linspace(0, blocks - 1, min(blocks, _MOST_BLOCKS)).round()
    lengths = np.full(len(numbers), float(first))
    for axis, (size, step) in enumerate(zip(launch.grid, launch.cluster, strict=True)):
        last = max(size // step - 1, 0)
        inner = [round(each * _GOLDEN % 1 * last) for each in range(1, _SAMPLES_AN_AXIS + 1)]

        def along(place: int, axis: int = axis, step: int = step) -> int:
            return length_at(tuple(place * step * (each == axis) for each in range(len(FIRST_BLOCK))))

        if along(last) != first or along(inner[0]) != first:
            places = sorted({0, max(last - 1, 0), last, *inner})
            own = numbers // math.prod(launch.grid[:axis]) % size // step
            lengths *= np.interp(own, places, list(map(along, places))) / first
    return Lengths(_balanced(lengths, samples), sampled)

"""The experiment on one tensor instruction. It runs in a child process."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from pushtrace.arithmetic import matmul
from pushtrace.arithmetic.formats import Floats
from pushtrace.studies.arithmetic.device import Device
from pushtrace.studies.arithmetic.kernels import COLUMNS, ROWS, Variant, checksum
from pushtrace.studies.arithmetic.probes import Prober
from pushtrace.studies.arithmetic.rows import MOST_EXAMPLES, Difference, Dots, Probes
from pushtrace.studies.arithmetic.samples import TILES, random_tiles

DOTS_PER_SEED = TILES * ROWS * COLUMNS


def model(variant: Variant, a: Floats, b: Floats, c: Floats) -> Floats:
    instruction, a_type, b_type, accumulator = variant
    return matmul(a, b, c, dtype=a_type, b_dtype=b_type, accumulator=accumulator, instruction=instruction)


def _compare(device: Device, variant: Variant, seeds: int) -> Dots:
    different, examples, checksums = 0, list[Difference](), []
    for seed in range(seeds):
        a, b, c = random_tiles(variant, seed)
        results = device.multiply(variant, a, b, c)
        checksums.append(checksum(results))
        gpu, ours = results.view(np.uint32), model(variant, a, b, c).view(np.uint32)
        places = np.argwhere(gpu != ours)
        different += len(places)
        for tile, row, column in places[: MOST_EXAMPLES - len(examples)]:
            at = tile, row, column
            operands = np.hstack([a[tile, row], b[tile, :, column], c[at]]).view(np.uint32)
            examples.append(Difference(operands.tolist(), int(gpu[at]), int(ours[at])))
    return Dots(variant.instruction, variant.types, seeds * DOTS_PER_SEED, different, examples, checksums)


def measure(cubin: bytes, variant: Variant, seeds: int) -> Iterator[Probes | Dots]:
    device = Device(cubin)
    prober = Prober(variant, partial(device.multiply, variant))
    answers = prober.answers()
    yield Probes(variant.instruction, variant.types, answers, prober.results)
    yield _compare(device, variant, seeds)

"""The experiments on one special function.

Copying all 2^32 results back would take 16 GiB. So the GPU gives a checksum for each block of inputs, and
only a block whose checksum is not the model's is fetched and compared.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pushtrace import arithmetic
from pushtrace.arithmetic.formats import FORMATS, Doubles, Floats
from pushtrace.studies.arithmetic.device import Device
from pushtrace.studies.arithmetic.kernels import CHECKSUM_BLOCK, checksum
from pushtrace.studies.arithmetic.rows import MOST_EXAMPLES, Agreement, Difference, Function

_PARTS = 256
_SAMPLES_PER_EXPONENT = 8
_GOLDEN_RATIO_BITS = 0x9E3779B9


class _Exact(NamedTuple):
    function: Callable[[Doubles], Doubles]
    interval: tuple[float, float]


_EXACT = {
    "ex2": _Exact(np.exp2, (-1, 1)),
    "lg2": _Exact(np.log2, (0.5, 2)),
    "rcp": _Exact(np.reciprocal, (1, 2)),
    "rsqrt": _Exact(lambda x: x**-0.5, (1, 4)),
    "sqrt": _Exact(np.sqrt, (1, 4)),
    "sin": _Exact(np.sin, (-math.pi, math.pi)),
    "cos": _Exact(np.cos, (-math.pi, math.pi)),
    "tanh": _Exact(np.tanh, (-8, 8)),
}


def model(function: str, x: Floats) -> Floats:
    results: Floats = getattr(arithmetic, function)(x)
    return results


def sample_inputs() -> Floats:
    """Return, for each sign and exponent, the first and last fractions and a few that are spread evenly."""
    fractions = np.arange(512 * _SAMPLES_PER_EXPONENT, dtype=np.uint32) * np.uint32(_GOLDEN_RATIO_BITS) >> 9
    fractions = fractions.reshape(512, -1)
    fractions[:, 0], fractions[:, -1] = 0, (1 << 23) - 1
    return (np.arange(512, dtype=np.uint32)[:, None] << 23 | fractions).ravel().view(np.float32)


def block_inputs(block: int) -> Floats:
    return (np.arange(CHECKSUM_BLOCK, dtype=np.uint32) + np.uint32(block * CHECKSUM_BLOCK)).view(np.float32)


def model_checksum(function: str, block: int) -> str:
    return checksum(model(function, block_inputs(block)))


def measure(cubin: bytes, function: str, points: int) -> Iterator[Function]:
    """Take the checksums and samples, and the errors at so many evenly spaced points."""
    device, (exact_function, interval), f32 = Device(cubin), _EXACT[function], FORMATS["f32"]
    x = np.linspace(*interval, points, endpoint=False).astype(np.float32)
    exact = exact_function(x.astype(np.float64))
    errors = np.abs(device.apply(function, x) - exact)
    errors_ulps = np.ldexp(errors, f32.fraction_bits - f32.exponents(exact))
    yield Function(
        function,
        device.checksums(function),
        device.apply(function, sample_inputs()).view(np.uint32).tolist(),
        interval,
        *(each.reshape(_PARTS, -1).max(axis=1).astype(np.float32).tolist() for each in (errors, errors_ulps)),
    )


def _rank(values: Floats) -> NDArray[np.int64]:
    """Number the floats in order, so that neighbours differ by 1."""
    bits = values.view(np.int32).astype(np.int64)
    return np.where(bits < 0, bits ^ 0x7FFFFFFF, bits)


def compare(cubin: bytes, function: str, checksums: Mapping[int, str]) -> Iterator[Agreement]:
    """Count the differences in some blocks, given the GPU's checksum of each."""
    suspects = [block for block, each in checksums.items() if each != model_checksum(function, block)]
    compared = len(checksums) * CHECKSUM_BLOCK
    if not suspects:
        yield Agreement(function, compared, different=0, worst_ulps=0, examples=[])
        return
    device, different, worst_ulps, examples = Device(cubin), 0, 0, list[Difference]()
    for block in suspects:
        x = block_inputs(block)
        gpu, ours = device.apply(function, x), model(function, x)
        ulps = np.abs(_rank(gpu) - _rank(ours))
        different, worst_ulps = different + int(np.count_nonzero(ulps)), max(worst_ulps, int(ulps.max()))
        if len(examples) < MOST_EXAMPLES:
            operand, *results = (int(each.view(np.uint32)[ulps.argmax()]) for each in (x, gpu, ours))
            examples.append(Difference([operand], *results))
    yield Agreement(function, compared, different, worst_ulps, examples)


def combined(parts: Sequence[Agreement]) -> Agreement:
    return Agreement(
        parts[0].function,
        sum(each.compared for each in parts),
        sum(each.different for each in parts),
        max(each.worst_ulps for each in parts),
        [example for each in parts for example in each.examples][:MOST_EXAMPLES],
    )

"""How far two measures of the same thing may lie apart."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

FEW_STEPS = 5
"""Fewer steps than this do not show how much a step varies."""
_MOST_INDEPENDENT_STEPS = 16
"""Neighbouring steps share the machine's state, so more of them do not make a measure more certain."""
_ERRORS = 3
_MAD_TO_DEVIATION = 1.4826


class Measure(NamedTuple):
    value: float = 0
    error: float = 0
    """Its standard error."""


class Floors(NamedTuple):
    """The shares by which a time varies in ways that the steps of one run do not show."""

    gpu: float
    host: float

    def with_steps(self, steps: int) -> "Floors":
        """With few steps, the floors stand in for the spread too. The host's grows as an error would."""
        if steps >= FEW_STEPS:
            return self
        return Floors(2 * self.gpu, self.host * math.sqrt(_MOST_INDEPENDENT_STEPS / steps))

    def of_step(self, duration_ns: float, waiting_ns: float) -> float:
        """For `waiting_ns`, the GPU waits for the host. If that is little, the GPU sets the pace."""
        return min(self.host * duration_ns, self.gpu * duration_ns + waiting_ns)


BETWEEN_RUNS = Floors(gpu=0.02, host=0.10)
"""A new process gets other cores, other memory and other clocks."""
WITHIN_A_RUN = Floors(gpu=0.01, host=0.05)


def middle_half(durations_ns: NDArray[np.int64]) -> NDArray[np.intp]:
    """The steps between the quartiles. Means over them are robust, and add up as medians would not."""
    left_out = (len(durations_ns) + 1) // 4
    return np.argsort(durations_ns, kind="stable")[left_out : len(durations_ns) - left_out]


def spreads(values: NDArray[Any], middle: NDArray[np.intp]) -> NDArray[np.float64]:
    """Each column's deviation between steps, which are the rows.

    The median deviation is 0 for what comes in a minority of steps, so the middle steps' own counts too.
    """
    robust = _MAD_TO_DEVIATION * np.median(np.abs(values - np.median(values, axis=0)), axis=0)
    found: NDArray[np.float64] = np.maximum(robust, values[middle].std(axis=0))
    return found


def standard_errors(deviations: NDArray[np.float64], steps: int) -> NDArray[np.float64]:
    return deviations / math.sqrt(min(steps, _MOST_INDEPENDENT_STEPS))


def noise_between(a: Measure, b: Measure, floor: float) -> float:
    """The largest difference that is no change."""
    return math.hypot(_ERRORS * a.error, _ERRORS * b.error, floor)

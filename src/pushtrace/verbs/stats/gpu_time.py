"""GPU time: its sums for rows, and the percentiles of kernels' durations."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pushtrace.trace.columns import sum_by
from pushtrace.trace.masks import has_both_times
from pushtrace.trace.schema import Operations

_Numbers = NDArray[np.int64]
_POWERS_OF_TEN = 10 ** np.arange(19)
_DIGITS_KEPT = 3


class Spread(NamedTuple):
    median: int
    p99: int


def spread_of(values: _Numbers, counts: _Numbers | None = None) -> Spread | None:
    """By nearest rank, so that each is one of the values. Each value occurs once, or as `counts` says."""
    if not len(values):
        return None
    order = np.argsort(values)
    running = np.arange(len(values)) + 1 if counts is None else np.cumsum(counts[order])
    ranks = [math.ceil(share * running[-1]) for share in (0.5, 0.99)]
    return Spread(*values[order[np.searchsorted(running, ranks)]].tolist())


class Histogram:
    """It counts durations to three digits, so it has at most 900 rows for each power of ten."""

    def __init__(self) -> None:
        self._values, self._counts = np.empty(0, np.int64), np.empty(0, np.int64)

    def add(self, durations_ns: _Numbers) -> None:
        digits = np.searchsorted(_POWERS_OF_TEN, durations_ns, "right")
        unit = _POWERS_OF_TEN[np.maximum(digits - _DIGITS_KEPT, 0)]
        rounded = (durations_ns + unit // 2) // unit * unit
        self._values, rows = np.unique(np.append(self._values, rounded), return_inverse=True)
        self._counts = sum_by(rows, np.append(self._counts, np.ones_like(rounded)), len(self._values))

    def spread(self) -> Spread | None:
        return spread_of(self._values, self._counts)


def durations_of(work: Operations) -> _Numbers:
    """It is -1 for work that lacks either time."""
    return np.where(has_both_times(work), work.gpu_end_ns - work.gpu_begin_ns, -1)


@dataclass(frozen=True)
class GpuTime:
    """Of some kernels, copies and fills. Those that overlap each count in full."""

    total_ns: int = 0
    timed: int = 0
    untimed: int = 0

    @classmethod
    def of(cls, durations_ns: _Numbers) -> Self:
        known = durations_ns[durations_ns >= 0]
        return cls(int(known.sum()), len(known), len(durations_ns) - len(known))

    def __add__(self, other: Self) -> "GpuTime":
        return GpuTime(self.total_ns + other.total_ns, self.timed + other.timed, self.untimed + other.untimed)

    def __bool__(self) -> bool:
        """Whether there was any work."""
        return bool(self.timed or self.untimed)

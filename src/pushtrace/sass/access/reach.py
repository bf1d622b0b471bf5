"""Accesses to global memory, and where two of them meet."""

import enum
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Runs = NDArray[np.int64]
"""Rows of a first byte and the byte after the last. They are sorted, and none touches another."""
NO_RUNS: Runs = np.empty((0, 2), np.int64)
MOST_LINES = 1 << 16
"""Of a strided area with more lines than this, the rest are left out."""


class AccessKind(enum.Enum):
    READ = "read"
    WRITE = "write"
    ATOMIC = "atomic"
    SIGNAL = "signal"
    """A volatile, acquiring or releasing access, by which kernels may order themselves."""
    UNKNOWN = "unknown"
    """The arguments hold the pointer, and the code does not tell what is done with it."""


def runs_of(starts: ArrayLike, ends: ArrayLike) -> Runs:
    """Return the union of byte ranges."""
    return _merged(np.sort(starts, axis=None), np.sort(ends, axis=None))


def runs_at(starts: NDArray[np.int64], size: int) -> Runs:
    """Return the union of byte ranges of one size. It sorts `starts` in place."""
    starts.sort()
    return _merged(starts, starts + size)


def _merged(starts: NDArray[np.int64], ends: NDArray[np.int64]) -> Runs:
    if not len(starts):
        return NO_RUNS
    (gaps,) = (starts[1:] > ends[:-1]).nonzero()
    runs = np.empty((len(gaps) + 1, 2), np.int64)
    runs[0, 0], runs[1:, 0], runs[:-1, 1], runs[-1, 1] = starts[0], starts[1:][gaps], ends[gaps], ends[-1]
    return runs


def joined(*parts: Runs) -> Runs:
    every = np.concatenate([NO_RUNS, *parts])
    return runs_of(every[:, 0], every[:, 1])


def strided(width: int, *dimensions: tuple[int, int]) -> Runs:
    """Return lines of `width` bytes from 0, repeated by each dimension's count and pitch."""
    starts = np.zeros(1 if width > 0 else 0, np.int64)
    for count, pitch in sorted(dimensions, key=lambda dimension: dimension[1]):
        if pitch <= width:
            width += (count - 1) * pitch
        elif len(starts):
            steps = np.arange(min(count, MOST_LINES // len(starts)), dtype=np.int64) * pitch
            starts = np.add.outer(steps, starts).ravel()
    return runs_at(starts, width)


def _common_span(a: Runs, b: Runs) -> range | None:
    """Return the bytes from the first that both have to the last."""
    firsts, lasts = np.searchsorted(b[:, 1], a[:, 0], "right"), np.searchsorted(b[:, 0], a[:, 1]) - 1
    meeting = np.flatnonzero(firsts <= lasts)
    if not len(meeting):
        return None
    low, high = meeting[0], meeting[-1]
    return range(int(max(a[low, 0], b[firsts[low], 0])), int(min(a[high, 1], b[lasts[high], 1])))


@dataclass(frozen=True, eq=False, slots=True)
class Access:
    """All that one operation does, in one way, through one pointer. Runs count from the pointer."""

    pointer: int
    argument_offset: int | None
    """Where the pointer is in a launch's arguments. It is None for a copy or a fill."""
    kind: AccessKind
    certain: Runs
    """The bytes that it is known to touch."""
    likely: Runs
    """Those, and the bytes that it is inferred to touch. There are none if its reach is not known."""

    @classmethod
    def of_transfer(cls, address: int, bytes: int, lines: int, pitch: int, kind: AccessKind) -> Self:
        """Make one side of a copy, or a fill, that has `bytes` in each of its lines."""
        runs = strided(bytes, (max(lines, 1), pitch))
        return cls(address, None, kind, runs, runs)

    @property
    def reach(self) -> range:
        """The addresses from its first byte to its last. It is empty if they are not known."""
        if not len(self.likely):
            return range(self.pointer, self.pointer)
        return range(self.pointer + self.likely.item(0), self.pointer + self.likely.item(-1))


class Overlap(NamedTuple):
    addresses: range
    """From the first byte that both accesses reach to the last."""
    is_certain: bool
    """Both are known to touch at least one of these bytes. Otherwise that is a guess."""


def overlap(a: Access, b: Access) -> Overlap | None:
    """Return where two accesses meet, whatever their kinds."""
    first, second = a.reach, b.reach
    if max(first.start, second.start) >= min(first.stop, second.stop):
        return None
    addresses = _common_span(a.likely + a.pointer, b.likely + b.pointer)
    if addresses is None:
        return None
    return Overlap(addresses, _common_span(a.certain + a.pointer, b.certain + b.pointer) is not None)

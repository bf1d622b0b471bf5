"""Sets of GPU addresses."""

from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pushtrace.trace.columns import Mask, previous, rows_from

Addresses = NDArray[np.int64]
_BEYOND_ALL = np.iinfo(np.int64).max


class Ranges:
    """The union of the ranges that it is given. It keeps them sorted, and none touches another."""

    def __init__(self, starts: ArrayLike = (), ends: ArrayLike = ()) -> None:
        starts, ends = np.asarray(starts).astype(np.int64), np.asarray(ends).astype(np.int64)
        starts, ends = np.sort(starts[starts < ends]), np.sort(ends[starts < ends])
        is_first = starts > previous(ends, -1)
        self.starts: Addresses = starts[is_first]
        self.ends: Addresses = ends[np.roll(is_first, -1)]

    @classmethod
    def of(cls, ranges: Iterable[range]) -> Self:
        every = list(ranges)
        return cls([each.start for each in every], [each.stop for each in every])

    @classmethod
    def union(cls, sets: Iterable["Ranges"]) -> Self:
        return cls.of(part for each in sets for part in each)

    def __iter__(self) -> Iterator[range]:
        return map(range, self.starts.tolist(), self.ends.tolist())

    def __bool__(self) -> bool:
        return bool(len(self.starts))

    @property
    def size(self) -> int:
        return int((self.ends - self.starts).sum())

    def __or__(self, other: "Ranges") -> "Ranges":
        return Ranges(np.append(self.starts, other.starts), np.append(self.ends, other.ends))

    def __and__(self, other: "Ranges") -> "Ranges":
        firsts, counts = other.meeting(self.starts, self.ends)
        own, others = np.repeat(np.arange(len(self.starts)), counts), rows_from(firsts, counts)
        return Ranges(
            np.maximum(self.starts[own], other.starts[others]), np.minimum(self.ends[own], other.ends[others])
        )

    def __sub__(self, other: "Ranges") -> "Ranges":
        return self & Ranges(np.append(0, other.ends), np.append(other.starts, _BEYOND_ALL))

    def meeting(self, starts: Addresses, ends: Addresses) -> tuple[Addresses, Addresses]:
        """For each of these spans, the first range that overlaps it, and how many do."""
        firsts = np.searchsorted(self.ends, starts, "right")
        return firsts, np.maximum(np.searchsorted(self.starts, ends) - firsts, 0)

    def meets(self, starts: ArrayLike, ends: ArrayLike) -> Mask:
        """Which of these spans have an address in the set."""
        starts, ends = np.asarray(starts).astype(np.int64), np.asarray(ends).astype(np.int64)
        return (self.meeting(starts, ends)[1] > 0) & (starts < ends)

    def overlaps(self, span: range) -> bool:
        return bool(self.meets(span.start, span.stop))

    def covers(self, span: range) -> bool:
        return not Ranges.of([span]) - self

    def rounded_out(self, unit: int) -> "Ranges":
        return Ranges(self.starts // unit * unit, -(-self.ends // unit) * unit)

    def cut(self, unit: int) -> tuple[Addresses, Addresses]:
        """The starts and ends of the pieces that cuts at every multiple of `unit` leave."""
        counts = (self.ends - 1) // unit - self.starts // unit + 1
        starts = rows_from(self.starts // unit, counts) * unit
        return (
            np.maximum(starts, np.repeat(self.starts, counts)),
            np.minimum(starts + unit, np.repeat(self.ends, counts)),
        )

    def pieces(self, unit: int) -> Iterator[range]:
        return map(range, *(each.tolist() for each in self.cut(unit)))

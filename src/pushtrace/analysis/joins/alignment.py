"""Pairing two tools' records of the same calls, and so finding the offset between their clocks.

A runtime call contains the driver call that it makes, and a recorded driver call contains the profiler's
view of it. So each pair bounds the offset from both sides, to within a few microseconds.
"""

import bisect
import statistics
from collections import defaultdict, deque
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

_ANCHORS = 64
_MOST_CANDIDATES = 4096
"""On each side of where the wall clock puts an anchor."""
_SLACK_NS = 2000
_DRIFT = 100e-6
"""The most that the two clocks' rates differ by."""
_RECENT_PAIRS = 9
_PAIRS_A_KNOT = 256
_NEIGHBOURS = 4
"""How many later calls of a kind are looked at. More than one matters only if threads overlap."""


class Timed(NamedTuple):
    begin_ns: int
    end_ns: int
    kind: Hashable
    """Only calls of one kind are paired."""


class Alignment(NamedTuple):
    partners: dict[int, int]
    """From positions among their calls, to positions among ours."""
    knots: list[tuple[int, int]]
    """Times on their clock, each with what to add for ours."""

    def ours(self, time_ns: int) -> int:
        after = bisect.bisect(self.knots, (time_ns,))
        (early_ns, early), (late_ns, late) = (
            self.knots[max(after - 1, 0)],
            self.knots[min(after, len(self.knots) - 1)],
        )
        return time_ns + early + (late - early) * (time_ns - early_ns) // max(late_ns - early_ns, 1)


def _bounds(theirs: Timed, ours: Timed) -> tuple[int, int]:
    """The offsets at which one contains the other."""
    at_begin, at_end = ours.begin_ns - theirs.begin_ns, ours.end_ns - theirs.end_ns
    return (at_begin, at_end) if at_begin < at_end else (at_end, at_begin)


def _most_agreed(bounds: Sequence[tuple[int, int]], slack_ns: int = 0) -> int:
    """An offset that lies within the most bounds. Of equals, the one nearest to 0."""
    lows, highs = np.sort(np.array(bounds, np.int64), axis=0).T + np.array([[-slack_ns], [slack_ns]])
    closing = np.searchsorted(highs, lows)
    votes = np.searchsorted(lows, lows, "right") - closing
    middles = ((lows + highs[closing]) // 2)[votes == votes.max()]
    return int(middles[np.abs(middles).argmin()])


class _Ours:
    def __init__(self, calls: Sequence[Timed]) -> None:
        self._by_kind: dict[Hashable, list[tuple[int, int]]] = defaultdict(list)
        for index, call in sorted(enumerate(calls), key=lambda pair: pair[1].begin_ns):
            self._by_kind[call.kind].append((call.begin_ns, index))

    def around(self, kind: Hashable, time_ns: int, count: int) -> list[int]:
        alike = self._by_kind.get(kind, [])
        place = bisect.bisect(alike, (time_ns,))
        return [index for _, index in alike[max(place - count, 0) : place + count]]


def align(theirs: Sequence[Timed], ours: Sequence[Timed]) -> Alignment:
    """`theirs` are in order, and on our clock as well as the wall clock can put them.

    That may be off by many steps of a loop whose calls are all alike, but no step keeps quite the time of
    another. So the first calls vote for an offset, which the rest then follow as it drifts.
    """
    index = _Ours(ours)
    anchors = [call for call in theirs if index.around(call.kind, call.begin_ns, 1)]
    # A recording may have begun, or resumed, after the profile did.
    first_ns = min((call.begin_ns for call in ours), default=0)
    anchors = ([call for call in anchors if call.end_ns >= first_ns] or anchors)[:_ANCHORS]
    votes = [
        _bounds(call, ours[each])
        for call in anchors
        for each in index.around(call.kind, call.begin_ns, _MOST_CANDIDATES)
    ]
    if not votes:
        return Alignment({}, [(0, 0)])
    offset, known_at_ns = _most_agreed(votes, _SLACK_NS), anchors[0].begin_ns
    recent = deque([offset], _RECENT_PAIRS)
    partners: dict[int, int] = {}
    taken: set[int] = set()
    for position, call in enumerate(theirs):
        fits = []
        for each in index.around(call.kind, call.begin_ns + offset, _NEIGHBOURS):
            if each not in taken:
                low, high = _bounds(call, ours[each])
                fits.append((max(low - offset, offset - high, 0), high - low, each, (low + high) // 2))
        if fits and (best := min(fits))[0] <= _SLACK_NS + abs(call.begin_ns - known_at_ns) * _DRIFT:
            partners[position] = best[2]
            taken.add(best[2])
            low, high = _bounds(call, ours[best[2]])
            recent.append(min(max(offset, low), high))
            offset, known_at_ns = statistics.median_low(recent), call.begin_ns
    pairs = [(theirs[position], ours[each]) for position, each in partners.items()]
    groups = (pairs[start : start + _PAIRS_A_KNOT] for start in range(0, len(pairs), _PAIRS_A_KNOT))
    knots = [
        (group[len(group) // 2][0].begin_ns, _most_agreed([_bounds(*p) for p in group])) for group in groups
    ]
    return Alignment(partners, knots or [(0, 0)])

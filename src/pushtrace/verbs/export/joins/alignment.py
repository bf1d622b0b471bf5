"""Pairing two tools' records of the same calls, and so finding the offset between their clocks.

A runtime call contains the driver call that it makes, and a recorded driver call contains the profiler's
view of it. So each pair bounds the offset from both sides, often to within a microsecond.
"""

import bisect
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

_VOTERS = 64
_MOST_CANDIDATES = 4096
"""A voter is compared with at most this many calls on each side of where it is expected."""
_VOTING_SLACK_NS = 250
_PAIRING_SLACK_NS = 2000
_DRIFT = 100e-6
"""The most that the two clocks' rates differ by."""
_STRETCH_NS = int(_PAIRING_SLACK_NS / _DRIFT)
"""For this long, the clocks drift too little to need a new offset."""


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
        early_ns, early = self.knots[max(after - 1, 0)]
        late_ns, late = self.knots[min(after, len(self.knots) - 1)]
        return time_ns + early + (late - early) * (time_ns - early_ns) // max(late_ns - early_ns, 1)


class _Fit(NamedTuple):
    """The offsets at which one of our calls contains one of theirs, or is contained by it."""

    low: int
    high: int
    position: int


class _Ours:
    def __init__(self, calls: Sequence[Timed]) -> None:
        self._by_kind: dict[Hashable, list[tuple[int, int, int]]] = defaultdict(list)
        for position, call in sorted(enumerate(calls), key=lambda pair: pair[1].begin_ns):
            self._by_kind[call.kind].append((call.begin_ns, call.end_ns, position))

    def fits(self, call: Timed, offset: int, error_ns: int) -> Iterator[_Fit]:
        """Those that come within `error_ns` of the offset."""
        alike = self._by_kind.get(call.kind, [])
        expected, first, last = (
            bisect.bisect(alike, (time_ns + offset,))
            for time_ns in (call.begin_ns, call.begin_ns - error_ns, call.end_ns + error_ns)
        )
        # One more before, since a call of ours that contains theirs may have begun long ago.
        start, stop = max(first - 1, expected - _MOST_CANDIDATES, 0), min(last, expected + _MOST_CANDIDATES)
        for begin_ns, end_ns, position in alike[start:stop]:
            low, high = sorted((begin_ns - call.begin_ns, end_ns - call.end_ns))
            if low - error_ns <= offset <= high + error_ns:
                yield _Fit(low, high, position)

    def vote(self, voters: Iterable[Timed], offset: int, error_ns: int) -> tuple[int, int] | None:
        """The span of offsets that the most fits share. Of equals, the nearest."""
        bounds = [fit[:2] for call in voters for fit in self.fits(call, offset, error_ns)]
        if not bounds:
            return None
        lows, highs = np.sort(np.add(bounds, (-_VOTING_SLACK_NS, _VOTING_SLACK_NS)), axis=0).T
        closing = np.searchsorted(highs, lows)
        votes = np.searchsorted(lows, lows, "right") - closing
        is_best = votes == votes.max()
        lows, highs = lows[is_best], highs[closing][is_best]
        nearest = np.maximum(lows - offset, offset - highs).argmin()
        return int(lows[nearest]), int(highs[nearest])


def _stretches(calls: Sequence[Timed]) -> Iterator[range]:
    start = 0
    while start < len(calls):
        stop = bisect.bisect(
            calls, calls[start].begin_ns + _STRETCH_NS, start, key=lambda call: call.begin_ns
        )
        yield range(start, stop)
        start = stop


def align(theirs: Sequence[Timed], ours: Sequence[Timed], error_ns: int) -> Alignment:
    """`theirs` are in order, and within `error_ns` of our clock.

    That may be many steps of a loop whose calls are all alike, but no step keeps quite the time of another.
    So the first calls vote for an offset, and each stretch of calls then votes on how it has drifted.
    """
    index = _Ours(ours)
    # A recording may have begun after the profile did.
    first_ns = min((call.begin_ns for call in ours), default=0)
    voters = [call for call in theirs if call.end_ns >= first_ns][:_VOTERS] or theirs[:_VOTERS]
    agreed = index.vote(voters, 0, error_ns)
    if not agreed:
        return Alignment({}, [(0, 0)])
    offset, known_at_ns = sum(agreed) // 2, voters[-1].begin_ns
    partners: dict[int, int] = {}
    taken: set[int] = set()
    knots = []
    for stretch in _stretches(theirs):
        voters = theirs[stretch.start : stretch.stop][:_VOTERS]
        drift_ns = int(abs(voters[0].begin_ns - known_at_ns) * _DRIFT)
        if agreed := index.vote(voters, offset, _PAIRING_SLACK_NS + drift_ns):
            offset, known_at_ns = min(max(offset, agreed[0]), agreed[1]), voters[0].begin_ns
            knots.append((known_at_ns, offset))
        for position in stretch:
            free = (
                fit
                for fit in index.fits(theirs[position], offset, _PAIRING_SLACK_NS)
                if fit.position not in taken
            )
            ranked = [(max(low - offset, offset - high, 0), high - low, each) for low, high, each in free]
            if ranked:
                *_, partners[position] = min(ranked)
                taken.add(partners[position])
    return Alignment(partners, knots or [(0, offset)])

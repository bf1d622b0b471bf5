"""Finds the unordered accesses that meet, among the operations of some spans."""

import bisect
import functools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pushtrace.sass.access import Access, AccessKind, Overlap, overlap
from pushtrace.verbs.check.races.allocations import Allocation
from pushtrace.verbs.check.races.clocks import Span
from pushtrace.verbs.check.races.footprints import Footprint
from pushtrace.verbs.check.races.groups import Work
from pushtrace.verbs.check.races.repeats import Repeats, SpanTable


class Use(NamedTuple):
    """One access of one operation."""

    span: Span
    place: int
    footprint: Footprint
    access: Access


class Conflict(NamedTuple):
    earlier: Use
    later: Use
    allocation: Allocation
    overlap: Overlap | None
    """None if one of them has an unknown reach, and its pointer lies in the other's."""

    @property
    def is_signal(self) -> bool:
        return AccessKind.SIGNAL in (self.earlier.access.kind, self.later.access.kind)


_HARMLESS_TOGETHER = (AccessKind.READ, AccessKind.ATOMIC)
"""Two accesses of the same one of these kinds never conflict."""


_overlap = functools.lru_cache(maxsize=1 << 14)(overlap)
"""A loop asks about the same strided accesses again and again."""


def _bounds(access: Access) -> tuple[int, int]:
    reach = access.reach
    return (reach.start, reach.stop) if reach else (access.pointer, access.pointer + 1)


class _LatestUses:
    """One chain's uses of one kind in one allocation, whose sizes have the same number of bits.

    Of those with the same bounds only the latest is kept, since whatever is unordered with an earlier one is
    unordered with that too. As they are alike in size, a search by address meets few that do not overlap.
    """

    def __init__(self, bits: int) -> None:
        self.newest = -1
        self._longest = 1 << bits
        self._uses: dict[tuple[int, int], Use] = {}
        self._bounds: list[tuple[int, int]] = []

    def add(self, use: Use, bounds: tuple[int, int]) -> None:
        if bounds not in self._uses:
            bisect.insort(self._bounds, bounds)
        self._uses[bounds], self.newest = use, use.span.index

    def collect(self, start: int, stop: int, done: int, found: list[Use]) -> None:
        """Add those after span `done` whose bounds meet these."""
        bounds = self._bounds
        index = bisect.bisect(bounds, (stop,)) - 1
        while index >= 0 and (each := bounds[index])[0] > start - self._longest:
            if each[1] > start and (use := self._uses[each]).span.index > done:
                found.append(use)
            index -= 1


class ConflictSearch:
    """It has two steps, so that the kernels in `shared` of several searches can be read together between."""

    def __init__(
        self, work: Mapping[Span, Sequence[Work]], unknown_waits: Iterable[Span], origins: Sequence[int]
    ) -> None:
        """`origins` has a number for each place, which is the same for the same thread and stack."""
        self._work, self._origins = work, origins
        self._unknown_waits: defaultdict[int, list[int]] = defaultdict(list)
        for span in unknown_waits:
            self._unknown_waits[span.chain].append(span.index)
        table, users = SpanTable(work), defaultdict[Allocation, list[int]](list)
        rows = table.with_partners(np.arange(len(work))).tolist()
        self.concurrent = [table.spans[row] for row in rows]
        """Those that have an unordered partner."""
        numbers, contents = dict[Hashable, int](), np.zeros(len(work), np.intp)
        contents[rows] = [
            numbers.setdefault(self._content_of(each), len(numbers)) for each in self.concurrent
        ]
        for row, span in zip(rows, self.concurrent, strict=True):
            for group, _ in work[span]:
                for allocation in group.allocations:
                    users[allocation].append(row)
        self.shared: dict[Allocation, Repeats] = {
            allocation: table.repeats(shared, contents[shared])
            for allocation, own in users.items()
            if len(shared := table.with_partners(np.unique(own)))
        }
        """Those that have one in the same allocation."""

    def _content_of(self, span: Span) -> Hashable:
        return tuple(
            [(group, *self._origins[first : first + len(group)]) for group, first in self._work[span]]
        )

    def _operations(self, allocation: Allocation, span: Span) -> Iterator[tuple[int, Footprint]]:
        for group, place in self._work[span]:
            for node, footprint in group.users_of(allocation):
                yield place + node, footprint

    def conflicts(self) -> list[Conflict]:
        """Return them in the order of their later operations, among the launches that have been read."""
        found = [
            each
            for allocation, repeats in self.shared.items()
            for first in self._conflicts_in(allocation)
            for each in self._repeated(first, repeats)
        ]
        for conflict in found:
            if conflict.is_signal:
                for span in (conflict.earlier.span, conflict.later.span):
                    self._unknown_waits[span.chain].append(span.index)
        for indexes in self._unknown_waits.values():
            indexes.sort()
        return sorted(found, key=lambda each: (each.later.span.index, each.later.place))

    def _repeated(self, conflict: Conflict, repeats: Repeats) -> Iterator[Conflict]:
        """Yield the conflict as it is in each section that is like its own."""
        earlier, later = ([self._moved(use, span) for span in repeats[use.span]] for use in conflict[:2])
        for pair in zip(earlier, later, strict=True):
            yield Conflict(*pair, conflict.allocation, conflict.overlap)

    def _moved(self, use: Use, span: Span) -> Use:
        shift = self._work[span][0].place - self._work[use.span][0].place
        return Use(span, use.place + shift, use.footprint, use.access)

    def _conflicts_in(self, allocation: Allocation) -> Iterator[Conflict]:
        chains: defaultdict[int, dict[tuple[AccessKind, int], _LatestUses]] = defaultdict(dict)
        newest: dict[int, int] = {}
        bounds_of = functools.cache(_bounds)
        for span in self.shared[allocation]:
            rivals = [
                (kind, uses, done)
                for chain, index in newest.items()
                if index > (done := span.clock.get(chain, -1))
                for (kind, _), uses in chains[chain].items()
                if uses.newest > done
            ]
            own, newest[span.chain] = chains[span.chain], span.index
            for place, footprint in self._operations(allocation, span):
                for access in footprint.accesses[allocation]:
                    use, (start, stop) = Use(span, place, footprint, access), bounds_of(access)
                    harmless = access.kind if access.kind in _HARMLESS_TOGETHER else None
                    near: list[Use] = []
                    for kind, uses, done in rivals:
                        if kind is not harmless:
                            uses.collect(start, stop, done, near)
                    if near:
                        yield from _last_conflicts(near, use, allocation)
                    if (key := (access.kind, (stop - start).bit_length())) not in own:
                        own[key] = _LatestUses(key[1])
                    own[key].add(use, (start, stop))

    def may_be_ordered(self, conflict: Conflict) -> bool:
        """Whether just one of the two is behind a kernel that signals, or a wait with an unknown release."""
        first, second = conflict.earlier.span.clock, conflict.later.span.clock
        return any(
            bisect.bisect(indexes, first.get(chain, -1)) != bisect.bisect(indexes, second.get(chain, -1))
            for chain, indexes in self._unknown_waits.items()
        )


def _last_conflicts(near: list[Use], use: Use, allocation: Allocation) -> Iterator[Conflict]:
    """Leave out each one that is before another, since a wait for that other mends both."""
    covering: list[Span] = []
    for earlier in sorted(near, key=lambda each: (each.span.index, each.place), reverse=True):
        if any(earlier.span.is_before(span) for span in covering):
            continue
        if not (earlier.access.reach and use.access.reach):
            yield Conflict(earlier, use, allocation, None)
        elif met := _overlap(earlier.access, use.access):
            covering.append(earlier.span)
            yield Conflict(earlier, use, allocation, met)

"""Finds which spans have unordered partners, and the parallel sections that a run repeats among those.

A section is the fewest consecutive spans that have no unordered partner outside it. A training loop runs the
same sections in each step: the same kernels, in the same order, and from a caching allocator with the same
pointers. What is found in one of them holds for the others, so each is judged once.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from pushtrace.trace.columns import Mask, Rows, next_alike, rows_by_value
from pushtrace.verbs.check.races.clocks import Span

Repeats = dict[Span, list[Span]]
"""For each span of the first of some like sections, the span in its place in each of them, from itself on.

The keys are in the order of their indexes.
"""


def _least_from_here(values: NDArray[np.int32] | Rows) -> NDArray[np.int32] | Rows:
    return np.minimum.accumulate(values[::-1])[::-1]


class SpanTable:
    """Spans as rows, in the order of their indexes. Each question is about some rows, in that order."""

    def __init__(self, spans: Iterable[Span]) -> None:
        self.spans = sorted(spans, key=lambda span: span.index)
        self._indexes = np.array([span.index for span in self.spans], np.int32)
        self._chains = np.array([span.chain for span in self.spans], np.int32)
        clocks = [span.clock for span in self.spans]
        chains = np.fromiter(itertools.chain.from_iterable(clocks), np.int32)
        indexes = np.fromiter(itertools.chain.from_iterable(each.values() for each in clocks), np.int32)
        self._clocks = np.full((len(clocks), chains.max(initial=0) + 1), -1, np.int32)
        self._clocks[np.repeat(np.arange(len(clocks)), list(map(len, clocks))), chains] = indexes

    def _first_partners(self, rows: Rows) -> list[Rows]:
        """Return for each chain how far back each span's first unordered partner on it is, or 0."""
        places, distances = np.arange(len(rows)), []
        for chain, own in rows_by_value(self._chains[rows]):
            firsts = np.searchsorted(self._indexes[rows[own]], self._clocks[rows, chain], "right")
            distances.append(np.maximum(places - np.append(own, len(rows))[firsts], 0))
        return distances

    def done_before_all(self, rows: Rows) -> list[int]:
        """Return for each chain the index of its last span that all of these come after, or -1."""
        done: list[int] = self._clocks[rows].min(axis=0).tolist()
        return done

    def have_later_partners(self, rows: Rows) -> Mask:
        done = _least_from_here(self._clocks[rows])
        found: Mask = done[np.arange(len(rows)), self._chains[rows]] < self._indexes[rows]
        return found

    def with_partners(self, rows: Rows) -> Rows:
        """Return those of the rows that are unordered with another of them."""
        chains, places = self._chains[rows], np.arange(len(rows))
        if (chains == chains[:1]).all():
            return rows[:0]
        latest = np.full((len(rows), self._clocks.shape[1]), -1, np.int32)
        latest[places, chains] = self._indexes[rows]
        has_earlier = (np.maximum.accumulate(latest) > self._clocks[rows]).any(axis=1)
        return rows[has_earlier | self.have_later_partners(rows)]

    def repeats(self, rows: Rows, contents: Rows) -> Repeats:
        """Sections are alike if their spans have the same contents, order and division into chains."""
        places, distances = np.arange(len(rows)), np.sort(np.column_stack(self._first_partners(rows)))
        opens = _least_from_here(places - distances[:, -1]) == places
        sections, following = np.cumsum(opens), next_alike(self._chains[rows])
        along_chain = np.where((following >= 0) & (sections[following] == sections), following - places, 0)
        facts, starts = np.column_stack([contents, along_chain, distances]), np.flatnonzero(opens).tolist()
        spans = list(map(self.spans.__getitem__, rows.tolist()))
        alike = defaultdict[bytes, list[list[Span]]](list)
        for start, stop in itertools.pairwise([*starts, len(rows)]):
            alike[facts[start:stop].tobytes()].append(spans[start:stop])
        return {each[0]: list(each) for like in alike.values() for each in zip(*like, strict=True)}

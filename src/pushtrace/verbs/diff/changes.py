"""Grouping the differences of two sides by their cause."""

import heapq
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pushtrace.trace.joins import groups_of
from pushtrace.trace.rows import optional
from pushtrace.verbs.diff import details
from pushtrace.verbs.diff.actions import Value
from pushtrace.verbs.diff.details import Aspect, Difference
from pushtrace.verbs.diff.pairing import Kind, Pairer, exact
from pushtrace.verbs.diff.sends import Sends, Sent
from pushtrace.verbs.diff.sides import Shared, Side

MOST_EXAMPLES = 5


class Place(NamedTuple):
    pid: int | None = None
    call: int | None = None
    entry: int | None = None
    """For an entry of no call."""
    offset: int | None = None
    """In a bare file, in bytes."""


@dataclass
class Change:
    """All the calls that differ in one way."""

    kind: Kind
    apis: Counter[str | None] = field(default_factory=Counter)
    """How many calls of each. None is for entries of no call, and for bare files."""
    bytes: int = 0
    """How many more B sent, in all of them."""
    details: dict[tuple[Aspect, str], Counter[tuple[Value, Value]]] = field(default_factory=dict)
    """For each thing that differs, its values in A and B, and how many calls have each pair."""
    kernels: Counter[str] = field(default_factory=Counter)
    examples: list[tuple[Place | None, Place | None]] = field(default_factory=list)
    """The first few, in A and in B."""

    @property
    def count(self) -> int:
        return self.apis.total()


class Changes:
    """Give it each pair of processes, steps or files."""

    def __init__(self, shared: Shared) -> None:
        self._sent, self._pairer = shared.numberings.sent, Pairer(shared)
        self._by_cause: dict[Hashable, Change] = {}

    @property
    def kernels_without_code(self) -> int:
        return len(self._pairer.without_code)

    def largest_first(self) -> list[Change]:
        return sorted(self._by_cause.values(), key=lambda change: (-change.count, -abs(change.bytes)))

    def compare(self, side_a: Side, side_b: Side) -> None:
        for kind, a, b in self._pairer.differing(side_a, side_b):
            placed = b if kind == "added" else a
            for rows in groups_of(self._pairer.keys(a, exact), self._pairer.keys(b, exact)):
                x, y = self._sent[a.sent[rows[0]]], self._sent[b.sent[rows[0]]]
                found = (
                    details.of_unpaired(x, y) if kind in ("added", "removed") else details.differences(x, y)
                )
                if found or kind != "changed":
                    change = self._note(kind, x, y, len(rows), found)
                    order = np.lexsort((placed.offset[rows], placed.entry[rows], placed.call[rows]))
                    places = [
                        (_place(side_a, a, row), _place(side_b, b, row))
                        for row in rows[order[:MOST_EXAMPLES]]
                    ]
                    change.examples = heapq.nsmallest(MOST_EXAMPLES, change.examples + places, key=_earliness)

    def _note(self, kind: Kind, a: Sent, b: Sent, count: int, found: list[Difference]) -> Change:
        api = b.api or a.api
        # The sizes follow from the rest, and one cause may touch calls of many APIs and kernels.
        cause = (
            frozenset(each[:2] for each in found if each.aspect != "traffic") if kind == "changed" else api
        )
        change = self._by_cause.setdefault((kind, cause), Change(kind))
        change.apis[api] += count
        change.bytes += (b.size - a.size) * count
        for aspect, name, x, y in dict.fromkeys(each[:4] for each in found):
            change.details.setdefault((aspect, name), Counter())[x, y] += count
        for kernel in dict.fromkeys([b.kernel or a.kernel, *(each.kernel for each in found)]):
            if kernel:
                change.kernels[kernel] += count
        return change


def _place(side: Side, sends: Sends, row: int) -> Place | None:
    sent, _, call, entry, offset = sends.rows[row].item()
    return Place(side.pid, optional(call), optional(entry), optional(offset)) if sent else None


def _earliness(places: tuple[Place | None, Place | None]) -> list[int]:
    return [number or 0 for number in places[0] or places[1] or ()]

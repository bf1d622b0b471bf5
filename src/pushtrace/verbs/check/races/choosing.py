"""Chooses the launches whose machine code is read, which takes far longer than all else in `check`.

A library such as cuDNN spreads one call over streams of its own, with many large kernels, each on its own
part of a workspace. So a launch is optional if all its unordered partners in an allocation come from its own
thread and line, and have none of its pointers. Those are read within a budget, and the rest are unseen.
"""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pushtrace.sass.access import KernelAccesses
from pushtrace.sass.cubin.control import INSTRUCTION_BYTES
from pushtrace.verbs.check.races.allocations import Allocation
from pushtrace.verbs.check.races.clocks import Concurrency, Span
from pushtrace.verbs.check.races.conflicts import Conflict
from pushtrace.verbs.check.races.footprints import Footprint, prepare_kernels, read_kernels
from pushtrace.verbs.check.races.groups import Group, Work
from pushtrace.verbs.check.races.repeats import Repeats

_Numbers = NDArray[np.int64]
_Work = Mapping[Span, Sequence[Work]]

# The budget counts instructions that are analysed or evaluated, and takes about as long as the other rules.
LEAST_BUDGET = 30_000
_OPERATIONS_PER_INSTRUCTION = 4
_LEAST_COST_OF_A_SHAPE = 300
OVER_BUDGET = (
    "to save time, code is not read if all the work beside it is from the same line and has other pointers"
)


class _Users(NamedTuple):
    """The operations of a group that may touch one allocation."""

    nodes: list[int]
    pointers: dict[Footprint, set[int]]


def highest_of_partners(spans: Sequence[Span], values: _Numbers) -> _Numbers:
    """Return for each span the maximum of each column over the spans that are unordered with it, or 0.

    `spans` are sorted by chain and then by index, and each has a row of `values`, which are not negative.
    """
    chains, firsts, chain_of = np.unique([each.chain for each in spans], True, True)
    indexes, keys = np.array([each.index for each in spans]), chains.tolist()
    clocks = np.array([[each.clock.get(chain, -1) for chain in keys] for each in spans])
    # On each chain a span's partners are consecutive: from the first not before it, to the first after it.
    bands = np.arange(len(chains)) * (clocks.max() + 2)
    own = bands[chain_of] + indexes
    starts = np.searchsorted(own, bands + clocks, "right")
    stops = np.empty_like(starts)
    for column, (first, block) in enumerate(zip(firsts, np.split(clocks, firsts[1:]), strict=True)):
        stops[:, column] = first + np.searchsorted((block + bands).T.ravel(), own) - chain_of * len(block)
    # Two windows, whose width is a power of two, cover each such run.
    highest, windows, width, lengths = np.zeros_like(values), values, 1, stops - starts
    while width <= lengths.max():
        fits = (width <= lengths) & (lengths < 2 * width)
        found = np.maximum(windows[starts[fits]], windows[stops[fits] - width])
        np.maximum.at(highest, np.nonzero(fits)[0], found)
        windows, width = np.maximum(windows[:-width], windows[width:]), 2 * width
    return highest


def _by_chain(spans: Iterable[Span]) -> list[Span]:
    return sorted(spans, key=lambda span: (span.chain, span.index))


def _users(group: Group, allocation: Allocation) -> _Users:
    users = group.users_of(allocation)
    mapped = range(allocation.addresses.start, min(allocation.addresses.stop, allocation.mapped_end))
    pointers = {each: {one for one in each.pointers if one in mapped} for _, each in users}
    return _Users([node for node, _ in users], pointers)


def _shared_pointers(pointers: Mapping[Span, set[int]]) -> defaultdict[Span, set[int]]:
    """Return those of each span's pointers that an unordered partner has too."""
    shared, by_pointer = defaultdict[Span, set[int]](set), defaultdict[int, Concurrency](Concurrency)
    for span in sorted(pointers, key=lambda span: span.index):
        for pointer in pointers[span]:
            for found in by_pointer[pointer].add(span):
                shared[found].add(pointer)
    return shared


def _prices(footprint: Footprint) -> dict[object, int]:
    """Estimate what reading a launch costs, in parts that other launches may have paid for."""
    if not (launch := footprint.unread) or not (code := launch.code):
        return {}
    size = len(code) // INSTRUCTION_BYTES
    return {code: size, (code, *launch.grid, *launch.block): max(size, _LEAST_COST_OF_A_SHAPE)}


class Choice:
    def __init__(
        self, shared: Sequence[tuple[Allocation, Repeats, _Work]], origins: list[int], *, reads_all: bool
    ) -> None:
        """`shared` has the spans with an unordered partner in each allocation, and their scope's work.

        `origins` has a number for each place, which is the same for the same thread and stack.
        """
        self._origins = origins
        self._budget = LEAST_BUDGET + len(origins) // _OPERATIONS_PER_INSTRUCTION
        self._needed: dict[Footprint, None] = {}
        self._optional: defaultdict[Footprint, list[Span]] = defaultdict(list)
        self.skipped: list[Footprint] = []
        """They are marked as unseen."""
        every = {
            footprint: None
            for allocation, spans, work in shared
            for group in {each.group: None for span in spans for each in work[span]}
            for _, footprint in group.users_of(allocation)
            if footprint.unread
        }
        if reads_all or sum(price for each in every for price in _prices(each).values()) <= self._budget:
            self._needed = every
            return
        for each in shared:
            self._classify(*each)

    def read(self, also_needed: list[Footprint], kernels: KernelAccesses) -> None:
        """Read the needed launches, and then optional ones until the budget is spent.

        The optional ones get half of it even if the needed ones have taken more than the rest.
        """
        needed, affordable = [*self._needed, *also_needed], self._affordable()
        prepare_kernels([*needed, *affordable], kernels)
        read_kernels(needed, kernels)
        limit = max(self._budget, kernels.work + self._budget // 2)
        for footprint in itertools.takewhile(lambda _: kernels.work < limit, affordable):
            footprint.read(kernels)
        self.skipped = [each for each in self._optional if each.unread]
        for footprint in self.skipped:
            footprint.unseen = OVER_BUDGET

    def _classify(self, allocation: Allocation, spans: Repeats, work: _Work) -> None:
        users_in = functools.cache(lambda group: _users(group, allocation))
        groups = {
            span: {each.group: users_in(each.group) for each in work[span]} for span in _by_chain(spans)
        }
        if not any(
            one.unread for each in groups.values() for users in each.values() for one in users.pointers
        ):
            return
        of_group = functools.cache(lambda group: set[int]().union(*users_in(group).pointers.values()))
        shared = _shared_pointers({span: set[int]().union(*map(of_group, groups[span])) for span in groups})
        # The lowest origin is counted from the top, so that both bounds are maxima.
        top, bounds = len(self._origins), []
        for span in groups:
            own = {
                self._origins[first + node] for group, first in work[span] for node in users_in(group).nodes
            }
            bounds.append((max(own), top - min(own)))
        widest = np.maximum(bounds, highest_of_partners(list(groups), np.array(bounds)))
        for span, is_one_origin in zip(groups, (widest.sum(axis=1) == top).tolist(), strict=True):
            for users in groups[span].values():
                for footprint, pointers in users.pointers.items():
                    if not footprint.unread:
                        continue
                    if is_one_origin and pointers.isdisjoint(shared[span]):
                        self._optional[footprint] += spans[span]
                    else:
                        self._needed[footprint] = None

    def _affordable(self) -> list[Footprint]:
        """Return the optional launches that are worth disassembling, from the cheapest for each operation."""
        paid = dict(part for each in self._needed for part in _prices(each).items())
        left = max(self._budget - sum(paid.values()), self._budget // 2)
        prices, operations = {each: _prices(each) for each in self._optional}, Counter[object]()
        for footprint, spans in self._optional.items():
            operations.update(dict.fromkeys(prices[footprint], len(spans)))

        def cost_of_an_operation(footprint: Footprint) -> float:
            return sum(price / operations[key] for key, price in prices[footprint].items() if key not in paid)

        found = []
        for footprint in sorted(self._optional, key=cost_of_an_operation):
            due = {key: price for key, price in prices[footprint].items() if key not in paid}
            if sum(due.values()) <= left:
                left -= sum(due.values())
                paid |= due
                found.append(footprint)
        return found

    def may_order(self, conflicts: Collection[Conflict], work: _Work) -> bool:
        """Whether skipped kernels might order the operations of a conflict, by signalling each other.

        The one that signals would be unordered with one of the two, and the one that waits with the other.
        """
        if not conflicts:
            return False
        skipped = {span for each in self.skipped for span in self._optional[each] if span in work}
        pairs = [(each.earlier.span, each.later.span) for each in conflicts]
        spans = _by_chain(skipped.union(*pairs))
        beside = highest_of_partners(spans, np.array([[span in skipped] for span in spans], np.int64))
        return any(map({spans[row] for row in np.flatnonzero(beside)}.issuperset, pairs))

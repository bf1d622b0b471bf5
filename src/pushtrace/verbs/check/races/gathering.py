"""The second pass over a process, which takes the operations of the calls that `StreamOrder` chose."""

import bisect
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pushtrace.trace.batch import Batch
from pushtrace.trace.catalog import Catalog
from pushtrace.trace.columns import Mask, Rows, any_by, lookup, previous
from pushtrace.trace.masks import has_succeeded
from pushtrace.trace.schema import Want
from pushtrace.trace.signature import Kind
from pushtrace.verbs.check.races.allocations import CHANGES_ALLOCATIONS, Allocation, Allocations
from pushtrace.verbs.check.races.call_effects import api_and_arguments, reached_sides
from pushtrace.verbs.check.races.clocks import Span
from pushtrace.verbs.check.races.command_order import NodeOrder, touches_data
from pushtrace.verbs.check.races.footprints import Footprints, Named, point_into
from pushtrace.verbs.check.races.graphs import Graph
from pushtrace.verbs.check.races.groups import Group, Groups, Work
from pushtrace.verbs.check.races.places import Places
from pushtrace.verbs.check.races.repeats import SpanTable
from pushtrace.verbs.check.races.stream_order import StreamOrder
from pushtrace.verbs.check.races.transfers import Transfer, transfer_of

WANT = Want.OPERATIONS | Want.ARGUMENTS | Want.CODE | Want.EDGES
_NO_COMMANDS = Named("kernel", unseen="the commands are missing, or cannot be tied to their call")


@dataclass
class Scope:
    """Work whose spans are on one timeline: that of the streams, of a graph's launch, or of bare files."""

    work: defaultdict[Span, list[Work]] = field(default_factory=lambda: defaultdict(list))
    unknown_waits: list[Span] = field(default_factory=list)
    calls: list[int] = field(default_factory=list)
    """For a graph, the numbers of all the launches that are like this one."""
    repeats: int = 1
    """How often its work counts, which for a graph leaves out the launches that count among the streams'."""


class LateUse(NamedTuple):
    """Work that may touch an allocation, and whose stream's order puts it after the free of that."""

    allocation: Allocation
    free: tuple[Span, Work]
    use: tuple[Span, Work]


class _Nodes(NamedTuple):
    """The wanted operations of a batch, in the order of their calls."""

    calls: Rows
    numbers: list[int]
    """As `Footprints` gives them."""
    first_place: int


class Gatherer:
    def __init__(
        self, order: StreamOrder, graph_launches: Mapping[int, NodeOrder | None], catalog: Catalog
    ) -> None:
        """`graph_launches` are those whose nodes are to be compared, with their order if that is known."""
        self.streams = Scope(unknown_waits=order.unknown_waits)
        self.graphs: dict[object, Scope] = {}
        """Graphs that have the same nodes and the same order share one."""
        self._scopes: dict[tuple[Group, Graph | None], Scope] = {}
        self.late_uses: list[LateUse] = []
        self.places = Places()
        self.harmless = 0
        """How many unordered launches were left out, since they point at nothing that a partner does."""
        self._order, self._graph_launches = order, graph_launches
        self._table = SpanTable(order.chosen)
        self._spans = self._table.spans
        self._has_later_partner = np.append(
            self._table.have_later_partners(np.arange(len(self._spans))), True
        )
        """By the index into `_spans`. The last is for graphs that are wanted only for their own nodes."""
        self._touched: dict[tuple[Allocation, int], int] = {}
        """For an allocation and a chain, the index of the latest span there that may touch it."""
        calls = [*map(order.chosen.__getitem__, self._spans), np.array(list(graph_launches), np.int64)]
        self._wanted, firsts = np.unique(np.concatenate(calls), return_index=True)
        self._span_of_wanted = np.repeat([*range(len(self._spans)), -1], list(map(len, calls)))[firsts]
        self._left = len(self._wanted)
        self._footprints = Footprints(catalog)
        self._groups = Groups(self._footprints, Allocations(is_complete=order.knows_allocations))
        self._frees: dict[Allocation, tuple[int, Span, Work]] = {}

    @property
    def is_done(self) -> bool:
        return self._left <= 0

    def feed(self, batch: Batch) -> None:
        calls = batch.calls
        index = np.searchsorted(self._wanted, calls.number).clip(max=len(self._wanted) - 1)
        is_wanted = self._wanted[index] == calls.number
        spans = np.where(is_wanted, self._span_of_wanted[index], -1)
        self._left -= int(is_wanted.sum())
        allocates = batch.catalog.signatures_where(lambda each: bool(CHANGES_ALLOCATIONS.match(each.name)))
        allocates = allocates[calls.signature] & has_succeeded(calls)
        allocates &= ~calls.is_setup | self._order.has_resources
        is_open = is_wanted & (allocates | self._has_later_partner[spans])
        if is_wanted.any() and not (self._frees or is_open.any()):
            is_wanted &= ~self._harmless_launches(batch, is_wanted, np.unique(spans[is_wanted]))
        nodes = self._nodes(batch, is_wanted)
        rows = np.flatnonzero(is_wanted | allocates)
        is_alone = allocates[rows] | (calls.kind[rows] == Kind.GRAPH_LAUNCH)
        firsts = rows[is_alone | previous(is_alone, True) | (spans[rows] != previous(spans[rows], -1))]
        bounds = np.searchsorted(nodes.calls, np.append(firsts, len(calls)))
        columns = firsts, calls.number[firsts], spans[firsts], allocates[firsts], bounds[:-1], bounds[1:]
        for row, number, span_index, is_allocation, start, stop in zip(
            *(each.tolist() for each in columns), strict=True
        ):
            span, place = None if span_index < 0 else self._spans[span_index], nodes.first_place + start
            if is_allocation:
                self._follow_allocation(batch, row, span, place)
                continue
            graph = self._order.launched_graphs.get(number)
            work = Work(
                self._groups.of(
                    tuple(nodes.numbers[start:stop]), frozenset(graph.transfers if graph else ())
                ),
                place,
            )
            if span:
                self._add(number, span, work)
            if number in self._graph_launches:
                if not (scope := self._scopes.get((work.group, graph))):
                    scope = self._scope_of_graph(
                        work, self._graph_launches[number] or NodeOrder.of(batch, row)
                    )
                    self._scopes[work.group, graph] = scope
                scope.calls.append(number)
                scope.repeats += not span

    def _harmless_launches(self, batch: Batch, is_wanted: Mask, spans: Rows) -> Mask:
        """It is for a batch whose calls have all their partners in earlier batches.

        A library's first fill in a stream of its own, which nothing waits for, is unordered with all the rest
        of a run. This keeps the memory for such a run from growing with its length.
        """
        operations, call_of = batch.operations, batch.entries.call[batch.operations.entry]
        is_chosen = touches_data(operations) & lookup(
            is_wanted & (batch.calls.kind == Kind.LAUNCH), call_of, False
        )
        rows = np.flatnonzero(is_chosen & (operations.arguments_at >= 0))
        done = self._table.done_before_all(spans)
        exposed = {each for (each, chain), index in self._touched.items() if index > done[chain]}
        is_chosen[rows[~point_into(batch, rows, exposed)]] = False
        count = len(batch.calls)
        is_harmless = any_by(call_of[rows], count) & ~any_by(call_of[is_chosen], count)
        self.harmless += int(is_harmless.sum())
        return is_harmless

    def _nodes(self, batch: Batch, is_wanted: Mask) -> _Nodes:
        """A call that names its memory, or sent nothing, counts as one operation."""
        calls, call_of = batch.calls, batch.entries.call[batch.operations.entry].astype(np.intp)
        rows = np.flatnonzero(touches_data(batch.operations) & lookup(is_wanted, call_of, False))
        names_memory = batch.catalog.signatures_where(
            lambda each: bool({"dst", "address"} & each.types.keys())
        )
        is_whole = is_wanted & (names_memory[calls.signature] | ~any_by(call_of[rows], len(calls)))
        whole, own = np.flatnonzero(is_whole), rows[~is_whole[call_of[rows]]]
        starts, ends = np.searchsorted(call_of[rows], whole), np.searchsorted(call_of[rows], whole, "right")
        firsts, lasts = (
            np.append(own, lookup(rows, np.where(starts < ends, each, -1), -1)) for each in (starts, ends - 1)
        )
        numbers = self._footprints.numbers_of(batch, own)
        if len(whole):
            sides = reached_sides(batch)
            numbers += [self._footprints.number_of(_named(batch, row, *sides)) for row in whole.tolist()]
        of_calls = np.append(call_of[own], whole)
        order = np.argsort(of_calls, kind="stable")
        first_place = self.places.add(batch, of_calls[order], firsts[order], lasts[order])
        return _Nodes(of_calls[order], np.array(numbers, np.int64)[order].tolist(), first_place)

    def _follow_allocation(self, batch: Batch, row: int, span: Span | None, place: int) -> None:
        number, (api, arguments) = int(batch.calls.number[row]), api_and_arguments(batch, row)
        allocation = self._groups.follow_allocation(number, api, arguments)
        if not (allocation and span):
            return
        # Both count as writes, since on their other side the pool may use the memory for something else.
        whole, frees = Transfer(allocation.addresses.start, None, len(allocation.addresses)), "Free" in api
        operation = self._footprints.number_of(Named("free" if frees else "allocation", whole))
        work = Work(self._groups.of((operation,)), place)
        self._add(number, span, work)
        # Each launch of a graph allocates its memory again.
        if frees and allocation.call not in self._order.captured_allocations:
            self._frees[allocation] = number, span, work

    def _add(self, number: int, span: Span, work: Work) -> None:
        self.streams.work[span].append(work)
        for allocation in work.group.allocations:
            self._touched[allocation, span.chain] = span.index
            if allocation not in self._frees:
                continue
            (freed, free_span, free), gaps = self._frees[allocation], self._order.gaps
            if free_span.is_before(span) and bisect.bisect(gaps, freed) == bisect.bisect(gaps, number):
                self.late_uses.append(LateUse(allocation, (free_span, free), (span, work)))

    def _scope_of_graph(self, work: Work, order: NodeOrder) -> Scope:
        clocks = ((node, span.chain, *span.clock.items()) for node, span in order.spans)
        key = work.group, *clocks, *(span.index for span in order.unknown_waits)
        if key not in self.graphs:
            scope = self.graphs[key] = Scope(unknown_waits=order.unknown_waits, repeats=0)
            for node, span in order.spans:
                scope.work[span].append(Work(work.group.only(node), work.place + node))
        return self.graphs[key]


def _named(batch: Batch, row: int, source_reached: Mask, destination_reached: Mask) -> Named:
    calls, kind = batch.calls, int(batch.calls.kind[row])
    if kind in (Kind.LAUNCH, Kind.GRAPH_LAUNCH):
        return _NO_COMMANDS
    transfer = transfer_of(*api_and_arguments(batch, row))
    if not transfer or not (calls.entry_count[row] or calls.is_contested[row]):
        return Named("copy")
    if kind == Kind.MEMSET:
        return Named("fill", transfer)
    destination = transfer.destination if destination_reached[row] else None
    return Named(
        "copy", Transfer(destination, transfer.source if source_reached[row] else None, transfer.line_bytes)
    )

"""Runs the `race` rule on a process.

The first pass, which the other rules share, orders its calls. The second is made only if some work is
unordered, and takes that work's arguments. A kernel's code is read only if its launch has an unordered
partner with a pointer into the same allocation.
"""

import numpy as np

from pushtrace.trace.batch import Batch
from pushtrace.trace.columns import Mask, any_by
from pushtrace.trace.reader import ProcessReader
from pushtrace.trace.schema import Op
from pushtrace.trace.signature import Kind
from pushtrace.verbs.check.races.command_order import NodeOrder
from pushtrace.verbs.check.races.graphs import Graph
from pushtrace.verbs.check.races.results import Coverage, Effort, RaceFinding
from pushtrace.verbs.check.races.stream_order import StreamOrder


class RaceCheck:
    def __init__(self, process: ProcessReader, coverage: Coverage, *, is_selection: bool) -> None:
        self._process, self._coverage = process, coverage
        self._order = StreamOrder(process)
        self._chosen_calls: set[int] | None = set() if is_selection else None
        self._has_branches: dict[Graph, bool] = {}
        self._branched_launches: dict[int, NodeOrder | None] = {}
        """By number. The first launch of each graph has its order."""

    def feed(self, batch: Batch, chosen_calls: Mask) -> None:
        """The batch needs `Want.OPERATIONS` and `Want.EDGES`. A race is reported if either call is chosen."""
        self._order.feed(batch)
        if self._chosen_calls is not None:
            self._chosen_calls.update(batch.calls.number[chosen_calls].tolist())
        if (launches := chosen_calls & (batch.calls.kind == Kind.GRAPH_LAUNCH)).any():
            self._follow_graph_launches(batch, launches)

    def _follow_graph_launches(self, batch: Batch, launches: Mask) -> None:
        calls, operations = batch.calls, batch.operations
        is_open = np.isin(operations.op, (Op.CONDITIONAL, Op.UNRESOLVED))
        is_partial = any_by(batch.entries.call[operations.entry[is_open]], len(calls))
        is_partial |= calls.is_contested | ~calls.has_returned | bool(self._process.lost)
        for row in np.flatnonzero(launches & ~calls.is_hidden).tolist():
            if not (graph := self._order.launched_graphs.get(number := int(calls.number[row]))):
                continue
            if is_partial[row] or graph.has_host_function:
                self._coverage.unseen_graph_launches += self._has_branches.get(graph, True)
                continue
            order = None
            if graph not in self._has_branches:
                order = NodeOrder.of(batch, row)
                self._has_branches[graph] = any(span.chain for _, span in order.spans)
            if self._has_branches[graph]:
                self._branched_launches[number] = order

    def finish(self, effort: Effort) -> list[RaceFinding]:
        self._coverage.has_unknown_streams |= self._order.streams.has_unknown_streams
        if not (self._order.chosen or self._branched_launches):
            return []
        # Importing the analysis of SASS takes longer than checking a short recording.
        from pushtrace.verbs.check.races.judging import races_in_process

        return races_in_process(
            self._process, self._order, self._branched_launches, self._chosen_calls, self._coverage, effort
        )

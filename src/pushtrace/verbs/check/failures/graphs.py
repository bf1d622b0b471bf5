"""Which launch of which graph a call is, and which calls put that graph's kernels there."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pushtrace.trace.batch import Batch
from pushtrace.trace.call_sites import Sites
from pushtrace.trace.columns import any_by
from pushtrace.trace.masks import is_own_kernel
from pushtrace.trace.signature import Kind, Signature
from pushtrace.verbs.check.failures.calls import Call


@dataclass
class _Graph:
    nodes: list[tuple[str, Call]] = field(default_factory=list)
    """Each kernel's name, and the call that captured or added it."""
    is_chain: bool = False
    """It was captured from one stream, so its kernels run in the order of their calls."""

    def copy(self) -> "_Graph":
        return _Graph(list(self.nodes), self.is_chain)


class GraphLaunch(NamedTuple):
    executable: int
    number: int
    """It is 1 for the executable's first recorded launch."""
    graph: _Graph

    def sources_of(self, kernel: str | None, index: int, total: int) -> list[Call]:
        """The calls that may have made one node of the `total` that run this kernel, after `index` others."""
        calls = [call for name, call in self.graph.nodes if name == kernel]
        return [calls[index]] if self.graph.is_chain and len(calls) == total else self.sources_named(kernel)

    def sources_named(self, kernel: str | None) -> list[Call]:
        """The calls that put this kernel in the graph, one for each source line."""
        calls = {call.frames: call for name, call in reversed(self.graph.nodes) if name == kernel}
        return list(calls.values())[::-1]


def _is_about_graphs(signature: Signature) -> bool:
    return signature.name.startswith(("cuGraph", "cuStreamBeginCapture", "cuStreamEndCapture"))


class Graphs:
    def __init__(self, sites: Sites) -> None:
        self._sites = sites
        self._captures: dict[int, _Graph] = {}
        self._graphs: dict[object, _Graph] = {}
        self._latest: dict[object, GraphLaunch] = {}

    def add(self, batch: Batch) -> dict[int, GraphLaunch]:
        """Follow the next batch, and give its graph launches by their rows of `calls`."""
        calls, operations, launches = batch.calls, batch.operations, {}
        ran = operations.entry[is_own_kernel(operations)]
        is_captured = calls.may_be_captured & (calls.kind == Kind.LAUNCH) & (calls.result == 0)
        is_captured &= ~any_by(batch.entries.call[ran], len(calls))
        is_followed = batch.catalog.signatures_where(_is_about_graphs)[calls.signature]
        executables = batch.argument(calls, "executable")[0]
        for row in np.flatnonzero(is_captured | is_followed).tolist():
            if calls.kind[row] == Kind.GRAPH_LAUNCH:
                handle = int(executables[row])
                last = self._latest.get(handle) or GraphLaunch(handle, 0, _Graph())
                launches[row] = self._latest[handle] = last._replace(number=last.number + 1)
            elif is_captured[row]:
                self._capture(batch, row)
            elif not calls.result[row] or "EndCapture" in batch.catalog.signatures[calls.signature[row]].name:
                self._follow(batch, row)
        return launches

    def _node(self, batch: Batch, row: int) -> tuple[str, Call]:
        return batch.catalog.texts[batch.calls.kernel[row]], Call.of(batch, row, self._sites)

    def _capture(self, batch: Batch, row: int) -> None:
        """A stream that joined a capture through an event could belong to any that is open."""
        own = self._captures.get(int(batch.calls.stream_key[row]))
        for graph in [own] if own else self._captures.values():
            graph.nodes.append(self._node(batch, row))
            graph.is_chain &= graph is own

    def _follow(self, batch: Batch, row: int) -> None:
        name, stream = (
            batch.catalog.signatures[batch.calls.signature[row]].name,
            int(batch.calls.stream_key[row]),
        )
        arguments = batch.arguments_of(batch.calls, row)
        handle, executable = arguments.get("graph"), int(arguments.get("executable", 0))
        graph = self._graphs.get(handle) or _Graph()
        if name.startswith("cuStreamBeginCapture"):
            self._captures[stream] = _Graph(list(graph.nodes), is_chain=not graph.nodes)
        elif name.startswith("cuStreamEndCapture"):
            self._graphs[handle] = self._captures.pop(stream, _Graph())
        elif name in ("cuGraphCreate", "cuGraphDestroy"):
            self._graphs.pop(handle, None)
        elif name == "cuGraphClone":
            self._graphs[handle] = self._graphs.get(arguments.get("original"), _Graph()).copy()
        elif name.startswith("cuGraphAdd"):
            graph.nodes += self._graphs.get(arguments.get("child", -1), _Graph()).nodes
            graph.nodes += [self._node(batch, row)] if batch.calls.kernel[row] else []
            graph.is_chain, self._graphs[handle] = False, graph
        elif name.startswith("cuGraphInstantiate"):
            self._latest[executable] = GraphLaunch(executable, 0, graph.copy())
        elif name.startswith("cuGraphExecUpdate") and executable in self._latest:
            self._latest[executable] = self._latest[executable]._replace(graph=graph.copy())
        elif name == "cuGraphExecDestroy":
            self._latest.pop(executable, None)

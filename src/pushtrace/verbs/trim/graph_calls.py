"""The calls that built each executable graph. They send nothing, but they name its kernels."""

from collections import defaultdict

import numpy as np

from pushtrace.trace.batch import Batch
from pushtrace.trace.columns import Mask, distinct
from pushtrace.trace.masks import is_named, makes_device_graph
from pushtrace.trace.signature import Kind, Signature

_CAPTURING = ("cuStreamBegin", "cuStreamEndCapture")
_ROLES = ("graph", "executable", "original", "child")


def _builds(signature: Signature) -> bool:
    is_about_graph = signature.name.startswith("cuGraph") and signature.kind is Kind.OTHER
    return is_about_graph or signature.name.startswith(_CAPTURING)


class GraphCalls:
    """Follows a pass, and gives calls by their numbers."""

    def __init__(self) -> None:
        self.needed: set[int] = set()
        """What the chosen calls' graphs were built by."""
        self.needed_uploads: set[int] = set()
        """The calls that uploaded those graphs."""
        self.captures: list[tuple[int, int]] = []
        """The calls that began and ended each finished capture."""
        self.open_captures: dict[int, int] = {}
        """By stream, the call that began it."""
        self._of_graph: dict[int, list[int]] = defaultdict(list)
        self._of_executable: dict[int, list[int]] = defaultdict(list)
        self._uploads: dict[int, int] = {}
        self._captured: list[int] = []
        self._conditions: list[int] = []
        self._of_any: list[int] = []

    def add(self, batch: Batch, chosen: Mask, asked: list[int]) -> dict[int, tuple[list[int], int]]:
        """For each graph call in the rows `asked`, give the calls that built and uploaded its graph."""
        calls, catalog = batch.calls, batch.catalog
        builds = catalog.signatures_where(_builds)[calls.signature]
        sends = is_named(batch, calls, "cuGraph") & (calls.entry_count > 0)
        is_asked = np.isin(np.arange(len(calls)), asked)
        # Until the next call that builds, further launches of the same graph need nothing new.
        senders = np.flatnonzero(sends)
        executables, _ = batch.argument(calls[senders], "executable")
        firsts, _ = distinct(executables, np.cumsum(builds)[senders], chosen[senders])
        rows = np.union1d(np.flatnonzero(builds | (sends & is_asked)), senders[firsts])
        captured = np.flatnonzero(calls.may_be_captured & (calls.kind == Kind.LAUNCH))
        *captured_before, captured_last = np.split(calls.number[captured], np.searchsorted(captured, rows))
        handles = np.transpose([batch.argument(calls[rows], role)[0] for role in _ROLES]).tolist()
        answers = {}
        is_for_device = makes_device_graph(batch)
        for row, launches, (graph, executable, *sources) in zip(rows, captured_before, handles, strict=True):
            self._captured += launches.tolist()
            name, number = catalog.signatures[calls.signature[row]].name, int(calls.number[row])
            if name.startswith(_CAPTURING):
                stream = int(calls.stream_key[row])
                self._follow_capture(name, number, stream, graph, is_nested=calls.may_be_captured[row])
            elif builds[row]:
                self._follow_building(name.partition("_")[0], number, graph, executable, sources)
            if is_for_device[row]:
                self._of_any.append(number)
            if sends[row]:
                upload = self._uploads.setdefault(executable, number)
                if chosen[row]:
                    self._need(executable, upload)
                elif is_asked[row]:
                    answers[int(row)] = self._of_executable[executable] + self._of_any, upload
        self._captured += captured_last.tolist()
        return answers

    def _need(self, executable: int, upload: int) -> None:
        """What is needed once is kept for good, so the lists can forget it."""
        self.needed.update(self._of_executable.pop(executable, ()), self._of_any)
        self.needed_uploads.add(upload)
        self._of_any = []

    def _follow_capture(self, name: str, number: int, stream: int, graph: int, *, is_nested: bool) -> None:
        if name.startswith("cuStreamBegin"):
            self._captured = [*(self._captured if is_nested else ()), number]
            self.open_captures[stream] = number
            return
        self._captured.append(number)
        self._of_graph[graph] += self._captured
        if stream in self.open_captures:
            self.captures.append((self.open_captures.pop(stream), number))

    def _follow_building(
        self, name: str, number: int, graph: int, executable: int, sources: list[int]
    ) -> None:
        if name == "cuGraphConditionalHandleCreate":
            self._conditions.append(number)
        elif name == "cuGraphDestroy":
            self._of_graph.pop(graph, None)
        elif name == "cuGraphExecDestroy":
            self._of_executable.pop(executable, None)
        elif executable:
            self._of_executable[executable] += [*self._of_graph.get(graph, ()), number]
            if name.startswith("cuGraphInstantiate"):
                self._of_executable[executable] += self._conditions
                self._conditions = []
                self._uploads.pop(executable, None)
        elif graph:
            inherited = [each for source in sources for each in self._of_graph.get(source, ())]
            self._of_graph[graph] += [*inherited, number]
        elif "NodeSet" in name:
            self._of_any.append(number)

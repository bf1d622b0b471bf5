"""The order that CUDA's rules give to a process's calls. docs/races.md lists the rules.

It comes from the calls, since the commands show both too little and too much: libcuda leaves out a wait for
an event that has happened, and puts unrelated streams on one channel. Where the recording leaves the order
open, work counts as ordered, which can hide a race and cannot invent one.
"""

import array
import heapq
from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pushtrace.trace.batch import Batch
from pushtrace.trace.columns import Mask, Rows, lookup, previous
from pushtrace.trace.layout import FileFlag
from pushtrace.trace.reader import ProcessReader
from pushtrace.trace.schema import EventKind, MemoryKind, Op
from pushtrace.trace.signature import Kind
from pushtrace.verbs.check.races.call_effects import (
    Effect,
    api_and_arguments,
    drop_repeated_waits,
    effects_in,
)
from pushtrace.verbs.check.races.clocks import NOTHING, Clock, Concurrency, Span, Timeline, join
from pushtrace.verbs.check.races.graphs import Graph, Graphs
from pushtrace.verbs.check.races.streams import Context, Stream, Streams

_EXTERNAL = 1
"""CU_EVENT_RECORD_EXTERNAL and CU_EVENT_WAIT_EXTERNAL, which make a node of a captured call."""
_GAP_EVENTS = (EventKind.PAUSE, EventKind.RESUME, EventKind.WINDOW)


class _Calls(NamedTuple):
    """One call, or consecutive launches, copies and fills of one thread in one stream."""

    rows: Rows
    row: int
    """This and the next five are those of the first."""
    effect: int
    thread: int
    stream: int
    end_ns: int
    event: int
    last_begin_ns: int
    gpu_end_ns: int

    @classmethod
    def split(cls, batch: Batch, rows: Rows, firsts: Rows, effects: NDArray[np.uint8]) -> list["_Calls"]:
        calls, operations, first, ends = (
            batch.calls,
            batch.operations,
            rows[firsts],
            np.append(firsts[1:], len(rows)),
        )
        gpu_ends = np.full(len(calls) + 1, -1)
        np.maximum.at(gpu_ends, batch.entries.call[operations.entry], operations.gpu_end_ns)
        parts = [rows[start:end] for start, end in zip(firsts.tolist(), ends.tolist(), strict=True)]
        columns = [first, *(each[first] for each in (effects, calls.thread, calls.stream, calls.end_ns))]
        columns += [
            batch.argument(calls[first], "event")[0],
            calls.begin_ns[rows[ends - 1]],
            np.maximum.reduceat(gpu_ends[rows], firsts),
        ]
        return list(map(cls._make, zip(parts, *(each.tolist() for each in columns), strict=True)))


class StreamOrder:
    """It is fed a process's batches, and keeps only the spans that are worth a closer look."""

    def __init__(self, process: ProcessReader) -> None:
        self.chosen: dict[Span, NDArray[np.int64]] = {}
        """The calls' numbers of each span that has an unordered partner, or follows a free in a stream."""
        self.unknown_waits: list[Span] = []
        """Waits that the CPU, a kernel, another process or a later call ends."""
        self.gaps: list[int] = []
        """The number of the first call after each place where calls or commands may be missing."""
        self.captured_allocations: set[int] = set()
        self.launched_graphs: dict[int, Graph] = {}
        """By the number of the launch."""
        self.streams = Streams()
        self._may_lack_calls = bool(process.lost or process.file.flags & FileFlag.TRIMMED)
        self.knows_allocations = not process.file.flags & (FileFlag.TRIMMED | FileFlag.DROPPED)
        self.has_resources = process.file.has_resources
        """Without them, a stream or an allocation that was kept as set-up may have been replaced since."""
        self._timeline, self._concurrency, self._graphs = Timeline(), Concurrency(), Graphs()
        self._undecided: dict[Span, NDArray[np.int64]] = {}
        self._gpu_ends = array.array("q")
        self._host = NOTHING
        """What some thread has waited for. Threads order each other in ways that are not recorded."""
        self._host_waits: list[tuple[int, int, Clock]] = []
        """A heap of what the host will know, by when."""
        self._events: dict[int, Clock | Graph] = {}
        self._imported_events: set[int] = set()
        self._pooled: set[int] = set()
        """The addresses that pools have handed out since the last gap."""
        self._last_launches: dict[int, Clock] = {}
        self._written_values: dict[int, Clock] = {}
        self._captured_streams: list[Stream] = []
        self._last_number = self._wait_count = 0
        self._follows_gap = self._has_freed = False
        self._batch: Batch

    def feed(self, batch: Batch) -> None:
        self._batch, calls = batch, batch.calls
        effects = effects_in(batch, has_resources=self.has_resources)
        rows = np.flatnonzero(effects)
        follows_gap = self._find_gaps(rows)
        if not len(rows):
            return
        drop_repeated_waits(batch, effects, rows, follows_gap)
        rows, follows_gap = rows[effects[rows] > 0], follows_gap[effects[rows] > 0]
        is_work = effects[rows] == Effect.WORK
        opens = follows_gap | ~is_work | ~previous(is_work, False)
        for column in (calls.stream[rows], calls.thread[rows]):
            opens |= column != previous(column, 0)
        firsts = np.flatnonzero(opens)
        begins, gaps = calls.begin_ns[rows[firsts]].tolist(), follows_gap[firsts].tolist()
        for each, begin_ns, is_gap in zip(
            _Calls.split(batch, rows, firsts, effects), begins, gaps, strict=True
        ):
            if is_gap:
                self.gaps.append(int(calls.number[each.row]))
                self.streams.lose_track()
                self._pooled.clear()
                self._order_everything()
            if self._host_waits:
                self._learn_until(begin_ns)
            self._follow(each)

    def _find_gaps(self, rows: Rows) -> Mask:
        calls, entries, events = self._batch.calls, self._batch.entries, self._batch.events
        is_apart = calls.is_setup | calls.is_hidden
        places = [calls.order[is_apart], calls.order[is_apart] + 1, entries.order[entries.follows_gap]]
        places.append(events.order[np.isin(events.kind, _GAP_EVENTS)])
        if self._may_lack_calls and len(calls):
            places.append(calls.order[calls.number != previous(calls.number, self._last_number) + 1])
            self._last_number = int(calls.number[-1])
        follows_gap = np.zeros(len(rows) + 1, bool)
        follows_gap[0] = self._follows_gap
        follows_gap[np.searchsorted(calls.order[rows], np.concatenate(places))] = True
        self._follows_gap = bool(follows_gap[-1])
        return follows_gap[:-1]

    def _follow(self, calls: _Calls) -> None:
        if follow := self._OUTSIDE_STREAMS.get(calls.effect):
            follow(self, calls)
        elif not (stream := self.streams.find(calls.stream, calls.thread)):
            self._order_everything()
        elif stream.capture:
            self._capture(calls, stream, stream.capture)
        else:
            self._IN_STREAMS[calls.effect](self, calls, stream)

    def _api(self, row: int) -> str:
        return self._batch.catalog.signatures[int(self._batch.calls.signature[row])].name

    def _arguments(self, row: int) -> Mapping[str, int]:
        return api_and_arguments(self._batch, row)[1]

    # The host.

    def _host_learns(self, clock: Clock, when_ns: int) -> None:
        self._wait_count += 1
        heapq.heappush(self._host_waits, (when_ns, self._wait_count, clock))

    def _learn_until(self, now_ns: int) -> None:
        while self._host_waits and self._host_waits[0][0] <= now_ns:
            self._learn(heapq.heappop(self._host_waits)[-1])

    def _learn(self, clock: Clock) -> None:
        self._host = join(self._host, clock)
        for span in self._concurrency.forget(self._host):
            self._undecided.pop(span, None)

    def _order_everything(self) -> None:
        self._learn(self._timeline.everything)

    def _host_may_learn(self, clock: Clock) -> None:
        """The host can see the end of this work without a call, from when it really ended on the GPU."""
        self._host_learns(clock, max(map(self._gpu_ends.__getitem__, clock.values()), default=-1))

    def _sync_stream(self, calls: _Calls, stream: Stream) -> None:
        self._host_learns(stream.awaited(), calls.end_ns)

    def _sync_event(self, calls: _Calls) -> None:
        for event in self._arguments(calls.row).values():
            if event in self._imported_events:
                self._host_learns(self._timeline.everything, calls.end_ns)
            else:
                self._host_learns(self._recorded(event), calls.end_ns)

    def _sync_context(self, calls: _Calls) -> None:
        context = self.streams.context(calls.thread, self._arguments(calls.row).get("context", 0))
        self._host_learns(context.everything if context else self._timeline.everything, calls.end_ns)

    def _sync_all(self, calls: _Calls) -> None:
        if (address := self._arguments(calls.row).get("address")) in self._pooled:
            # cuMemFree waits for nothing if the memory is a pool's.
            self._pooled.remove(address)
            self._learn(self._add(Stream(Context(), is_blocking=False), calls.rows, -1).clock)
        elif address != 0:
            self._host_learns(self._timeline.everything, calls.end_ns)

    # Work.

    def _add(self, stream: Stream, rows: Rows, gpu_end_ns: int, after: Clock = NOTHING) -> Span:
        span = self._timeline.add(join(join(stream.awaited(), after), self._host), stream.chain)
        stream.chain = span.chain
        stream.advance(span.clock)
        self._gpu_ends.append(gpu_end_ns)
        (self.chosen if self._has_freed else self._undecided)[span] = self._batch.calls.number[rows]
        for each in self._concurrency.add(span):
            if each in self._undecided:
                self.chosen[each] = self._undecided.pop(each)
        return span

    def _work(self, calls: _Calls, stream: Stream) -> None:
        rows, begins = calls.rows, self._batch.calls.begin_ns
        while self._host_waits and self._host_waits[0][0] <= calls.last_begin_ns:
            learned_ns = self._host_waits[0][0]
            if count := int(np.argmax(begins[rows] >= learned_ns)):
                self._add(stream, rows[:count], -1)
            rows = rows[count:]
            self._learn_until(learned_ns)
        self._add(stream, rows, calls.gpu_end_ns)

    def _blocking_work(self, calls: _Calls, stream: Stream) -> None:
        self._work(calls, stream)
        self._sync_stream(calls, stream)

    def _staged_upload(self, calls: _Calls, stream: Stream) -> None:
        before = stream.awaited()
        self._work(calls, stream)
        self._host_learns(before, calls.end_ns)

    def _device_copy(self, calls: _Calls, stream: Stream) -> None:
        """One between two GPUs comes after all their work so far, and before all that follows."""
        if not self.streams.has_several_contexts:
            self._work(calls, stream)
            return
        self._order_everything()
        self._work(calls, stream)
        self._order_everything()

    def _pool(self, calls: _Calls, stream: Stream) -> None:
        frees, address = "Free" in self._api(calls.row), self._arguments(calls.row).get("address", 0)
        (self._pooled.discard if frees else self._pooled.add)(address)
        self._has_freed |= frees
        self._work(calls, stream)

    def _in_stream(self, _: _Calls, stream: Stream) -> None:
        stream.advance(stream.awaited())

    def _host_function(self, calls: _Calls, stream: Stream) -> None:
        self._in_stream(calls, stream)
        self._host_may_learn(stream.clock)

    def _unknown_wait(self, calls: _Calls, stream: Stream) -> None:
        self.unknown_waits.append(self._add(stream, calls.rows[:0], -1))

    def _memory_operation(self, calls: _Calls, stream: Stream) -> None:
        batch, api, address = self._batch, self._api(calls.row), self._arguments(calls.row).get("address")
        first, count = batch.calls.first_entry[calls.row], batch.calls.entry_count[calls.row]
        start, stop = np.searchsorted(batch.operations.entry, np.array([first, first + count], np.int32))
        operations, mappings = batch.operations[start:stop], batch.catalog.mappings
        is_own = lookup(mappings.is_allocation, operations.mapping, True)
        operations = operations[operations.address == address if address else is_own]
        releases = operations.released_by_call[operations.op == Op.ACQUIRE].tolist()
        clock, is_known = stream.awaited(), bool(releases) or "Wait" not in api
        for release in releases:
            # A write that the stream is after already was probably undone, and the wait is for another.
            joined = join(clock, self._written_values.get(release, NOTHING))
            clock, is_known = joined, is_known and joined != clock
        stream.advance(clock)
        if not is_known:
            self._unknown_wait(calls, stream)
        self._written_values[int(batch.calls.number[calls.row])] = stream.clock
        written = lookup(mappings.memory, operations.mapping[operations.op == Op.RELEASE], 0)
        if (written != MemoryKind.VIDEO).any():
            self._host_may_learn(stream.clock)

    # Events.

    def _recorded(self, event: int) -> Clock:
        clock = self._events.get(event, NOTHING)
        return NOTHING if isinstance(clock, Graph) else clock

    def _record_event(self, calls: _Calls, stream: Stream) -> None:
        self._in_stream(calls, stream)
        self._events[calls.event] = stream.clock

    def _wait_event(self, calls: _Calls, stream: Stream) -> None:
        recorded = self._events.get(calls.event, NOTHING)
        if isinstance(recorded, Graph):
            if any(each.capture is recorded for each in self._captured_streams):
                self._join_capture(stream, recorded)
        elif calls.event in self._imported_events:
            self._unknown_wait(calls, stream)
        else:
            stream.advance(join(stream.awaited(), recorded))

    def _context_event(self, calls: _Calls) -> None:
        event = calls.event
        context = self.streams.context(calls.thread, self._arguments(calls.row).get("context", 0))
        if "Record" in self._api(calls.row):
            self._events[event] = context.everything if context else self._timeline.everything
        elif context:
            context.awaited = join(context.awaited, self._recorded(event))
        else:
            self._learn(self._recorded(event))

    def _import_event(self, calls: _Calls) -> None:
        self._imported_events.update(self._arguments(calls.row).values())

    def _destroy_event(self, calls: _Calls) -> None:
        self._events.pop(calls.event, None)
        self._imported_events.discard(calls.event)

    # Graphs.

    def _join_capture(self, stream: Stream, graph: Graph) -> None:
        stream.capture = graph
        self._captured_streams.append(stream)

    def _begin_capture(self, calls: _Calls, stream: Stream) -> None:
        handle = self._arguments(calls.row).get("graph")
        self._join_capture(stream, self._graphs.by_handle[handle] if handle else Graph())

    def _capture(self, calls: _Calls, stream: Stream, graph: Graph) -> None:
        arguments, effect = self._arguments(calls.row), calls.effect
        event, is_node = calls.event, arguments.get("flags", 0) & _EXTERNAL
        if effect == Effect.END_CAPTURE:
            self._graphs.by_handle[arguments.get("graph", 0)] = graph
            for each in self._captured_streams:
                each.capture = None if each.capture is graph else each.capture
            self._captured_streams = [each for each in self._captured_streams if each.capture]
        elif effect == Effect.RECORD_EVENT and not is_node:
            self._events[event] = graph
        elif effect in (Effect.RECORD_EVENT, Effect.WAIT_EVENT) and is_node:
            (graph.recorded_events if effect == Effect.RECORD_EVENT else graph.awaited_events).add(event)
        elif effect == Effect.POOL:
            self.captured_allocations.add(int(self._batch.calls.number[calls.row]))
        graph.has_host_function |= effect == Effect.HOST_FUNCTION
        graph.has_unknown_order |= effect in (Effect.MEMORY_OPERATION, Effect.EXTERNAL_WAIT)
        for row in calls.rows[np.isin(self._batch.calls.kind[calls.rows], (Kind.COPY, Kind.MEMSET))].tolist():
            graph.add_transfer(self._api(row), self._arguments(row))

    def _launch_graph(self, calls: _Calls, stream: Stream) -> None:
        handle = self._arguments(calls.row).get("executable", 0)
        graph, after = self._graphs.by_handle[handle], self._last_launches.get(handle, NOTHING)
        for event in graph.awaited_events:
            after = join(after, self._recorded(event))
        if graph.has_unknown_order or graph.awaited_events & self._imported_events:
            self._unknown_wait(calls, stream)
        clock = self._last_launches[handle] = self._add(stream, calls.rows, calls.gpu_end_ns, after).clock
        self._events.update(dict.fromkeys(graph.recorded_events, clock))
        self.launched_graphs[int(self._batch.calls.number[calls.row])] = graph
        if graph.has_host_function:
            self._host_learns(clock, -1)

    def _build_graph(self, calls: _Calls) -> None:
        api, arguments = self._api(calls.row), self._arguments(calls.row)
        self._graphs.follow(api, arguments)
        if api.startswith(("cuGraphInstantiate", "cuGraphExecDestroy")):
            self._last_launches.pop(arguments.get("executable", 0), None)

    # Streams and contexts.

    def _create_stream(self, calls: _Calls) -> None:
        self.streams.create(calls.stream, calls.thread, self._arguments(calls.row).get("flags", 0))

    def _destroy_stream(self, calls: _Calls) -> None:
        self.streams.destroy(calls.stream)

    def _change_context(self, calls: _Calls) -> None:
        self.streams.follow_context(self._api(calls.row), calls.thread, self._arguments(calls.row))

    _IN_STREAMS: ClassVar[dict[int, Callable[["StreamOrder", _Calls, Stream], None]]] = {
        Effect.WORK: _work,
        Effect.BLOCKING_WORK: _blocking_work,
        Effect.STAGED_UPLOAD: _staged_upload,
        Effect.DEVICE_COPY: _device_copy,
        Effect.LAUNCH_GRAPH: _launch_graph,
        Effect.POOL: _pool,
        Effect.HOST_FUNCTION: _host_function,
        Effect.MEMORY_OPERATION: _memory_operation,
        Effect.EXTERNAL_WAIT: _unknown_wait,
        Effect.IN_STREAM: _in_stream,
        Effect.RECORD_EVENT: _record_event,
        Effect.WAIT_EVENT: _wait_event,
        Effect.SYNC_STREAM: _sync_stream,
        Effect.BEGIN_CAPTURE: _begin_capture,
        Effect.END_CAPTURE: _in_stream,
    }
    _OUTSIDE_STREAMS: ClassVar[dict[int, Callable[["StreamOrder", _Calls], None]]] = {
        Effect.CONTEXT_EVENT: _context_event,
        Effect.IMPORT_EVENT: _import_event,
        Effect.DESTROY_EVENT: _destroy_event,
        Effect.SYNC_EVENT: _sync_event,
        Effect.SYNC_CONTEXT: _sync_context,
        Effect.SYNC_ALL: _sync_all,
        Effect.CREATE_STREAM: _create_stream,
        Effect.DESTROY_STREAM: _destroy_stream,
        Effect.CONTEXT: _change_context,
        Effect.BUILD_GRAPH: _build_graph,
    }

"""For each kind of step, the median and 99th percentile of what it sent and of the time that it lost."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pushtrace.analysis.activity import Activity, Deed
from pushtrace.analysis.idle import IdleTotals
from pushtrace.analysis.selection import Selection
from pushtrace.analysis.spans import Spans
from pushtrace.analysis.steps import Source, Step, StepFinder
from pushtrace.model import Launch
from pushtrace.trace.recording import Process, Recording
from pushtrace.trace.signature import Kind

_WITHOUT_KERNELS = "(sync to sync, no kernels)"
"""Loading a model synchronises after each tensor, and would outnumber the steps that compute."""
_MOST_DISTINCT = 2048
_MOST_UNSETTLED = 1 << 16
"""Steps that await the next entry, which tells how long the GPU was idle."""
_MOST_UNMEASURED_SHARE = 0.1
"""If the counters cannot tell for more of a step than this, its starvation is not measured."""


class Spread(NamedTuple):
    median: int
    p99: int


class _Distribution:
    """Exact up to `_MOST_DISTINCT` different values. Beyond, values keep only their leading bits."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()
        self._bits = 64

    def add(self, value: int, count: int = 1) -> None:
        dropped = max(value.bit_length() - self._bits, 0)
        self._counts[value >> dropped << dropped] += count
        if len(self._counts) > _MOST_DISTINCT:
            counts, self._counts = self._counts, Counter()
            self._bits = min(self._bits, max(counts).bit_length()) - 1
            for pair in counts.items():
                self.add(*pair)

    def _percentile(self, share: float) -> int:
        """By nearest rank, so that it is a value which some step had."""
        rank = math.ceil(share * self._counts.total())
        for value, count in sorted(self._counts.items()):
            if (rank := rank - count) <= 0:
                return value
        return 0

    @property
    def spread(self) -> Spread:
        return Spread(self._percentile(0.5), self._percentile(0.99))


@dataclass
class StepKind:
    pid: int
    name: str
    source: Source
    count: int = 0
    total_ns: int = 0
    kernels: int = 0
    graph_kernels: int = 0
    starvation_measured: int = 0
    """For how many of the steps."""
    _values: dict[str, _Distribution] = field(default_factory=lambda: defaultdict(_Distribution), repr=False)

    def spread(self, measure: str) -> Spread | None:
        """Of one of `MEASURES`. None if no step has it."""
        return self._values[measure].spread if measure in self._values else None


MEASURES = ("duration_ns", "entries", "bytes", "host_gap_ns", "starved_at_least_ns", "starved_at_most_ns")


@dataclass(slots=True)
class _Counts:
    entries: int = 0
    bytes: int = 0
    kernels: int = 0
    graph_kernels: int = 0
    chosen: int = 0

    def add(self, other: "_Counts", sign: int = 1) -> None:
        self.entries += sign * other.entries
        self.bytes += sign * other.bytes
        self.kernels += sign * other.kernels
        self.graph_kernels += sign * other.graph_kernels
        self.chosen += sign * other.chosen


@dataclass(slots=True)
class _Reading:
    """The running totals at a step's start or end."""

    time_ns: int
    counts: _Counts
    in_driver_ns: int
    idle: IdleTotals | None = None


def _counts_of(deed: Deed) -> _Counts:
    kernels = sum(not launch.internal for launch in deed.only(Launch))
    calls = [deed.call] if deed.call else [c for sent in deed.sent for c in sent.submission.candidates]
    is_graph = bool(calls) and all(call._signature.kind is Kind.GRAPH_LAUNCH for call in calls)
    return _Counts(len(deed.sent), deed.command_bytes, kernels, kernels * is_graph, deed.is_chosen)


class _Measurer:
    def __init__(self, process: Process, selection: Selection) -> None:
        self.kinds: dict[str, StepKind] = {}
        self._activity = Activity(process, selection)
        self._finder = StepFinder.of(process)
        self._keeps_all = not selection.narrows_calls
        self._counts: dict[int | None, _Counts] = {None: _Counts()}
        """For the whole process, and for each thread that has pushed a range."""
        self._last_pusher: int | None = None
        self._in_driver = Spans()
        self._starts: dict[Step, _Reading] = {}
        self._unread: list[_Reading] = []
        self._ended: list[tuple[Step, _Reading, _Reading]] = []

    def run(self) -> None:
        for event in self._activity:
            if not isinstance(event, Deed):
                self._follow_steps(self._finder.feed(event))
                continue
            if call := event.call:
                self._follow_steps(self._finder.feed(call))
                self._in_driver.add(call.begin_ns, call.end_ns or call.begin_ns)
            self._count(event)
            if event.sent and self._unread:
                self._settle(self._activity.idle.known_until_ns)
        self._follow_steps(self._finder.finish())
        self._activity.idle.finish()
        self._settle(None)

    def _count(self, deed: Deed) -> None:
        if not deed.sent and self._keeps_all:
            return
        counts, thread = _counts_of(deed), deed.call.thread if deed.call else None
        self._counts[None].add(counts)
        # A thread that never pushed works for the one that did last, as in `Call.ranges`.
        owner = thread if thread is not None and thread in self._counts else self._last_pusher
        if owner is not None:
            self._counts[owner].add(counts)

    def _follow_steps(self, steps: list[Step]) -> None:
        for step in steps:
            if step.end_ns is None:
                self._last_pusher = step.thread or self._last_pusher
                self._starts[step] = self._read(step, step.begin_ns)
            elif start := self._starts.pop(step, None):
                self._ended.append((step, start, self._read(step, step.end_ns)))
        if len(self._unread) > _MOST_UNSETTLED:
            self._unread.clear()
            self._settle(0)
        if len(self._starts) > _MOST_UNSETTLED:
            self._starts = {step: self._starts[step] for step in self._finder.open_steps}

    def _read(self, step: Step, time_ns: int) -> _Reading:
        counts = self._counts.setdefault(step.thread, _Counts())
        self._unread.append(reading := _Reading(time_ns, replace(counts), self._in_driver.before(time_ns)))
        return reading

    def _settle(self, until_ns: int | None) -> None:
        for reading in self._unread:
            if until_ns is None or reading.time_ns <= until_ns:
                reading.idle = self._activity.idle.totals_before(reading.time_ns)
        self._unread = [reading for reading in self._unread if reading.idle is None]
        waiting = []
        for step, start, end in self._ended:
            if end.idle is None and self._unread:
                waiting.append((step, start, end))
            else:
                self._add(step, start, end)
        self._ended = waiting

    def _add(self, step: Step, start: _Reading, end: _Reading) -> None:
        counts, duration_ns = end.counts, end.time_ns - start.time_ns
        counts.add(start.counts, -1)
        if not (counts.chosen or self._keeps_all):
            return
        pid = self._activity.process.pid
        name = _WITHOUT_KERNELS if step.source == "sync" and not counts.kernels else step.kind
        kind = self.kinds.get(name) or self.kinds.setdefault(name, StepKind(pid, name, step.source))
        kind.count += 1
        kind.total_ns += duration_ns
        kind.kernels += counts.kernels
        kind.graph_kernels += counts.graph_kernels
        host_gap_ns = max(duration_ns - (end.in_driver_ns - start.in_driver_ns), 0)
        values = [duration_ns, counts.entries, counts.bytes, host_gap_ns]
        if self._activity.idle.is_measured and start.idle and end.idle:
            idle = end.idle.since(start.idle)
            if idle.unmeasured_ns <= duration_ns * _MOST_UNMEASURED_SHARE:
                kind.starvation_measured += 1
                values += [idle.at_least_ns, idle.at_most_ns + idle.unmeasured_ns]
        for measure, value in zip(MEASURES, values, strict=False):
            kind._values[measure].add(value)


def gather_steps(recording: Recording, selection: Selection) -> list[StepKind]:
    """Each process's kinds, the longest in all first. A step counts, whole, if it has a chosen call."""
    kinds: list[StepKind] = []
    for process in selection.processes_of(recording).processes:
        measurer = _Measurer(process, selection)
        measurer.run()
        kinds += sorted(measurer.kinds.values(), key=lambda kind: -kind.total_ns)
    return kinds

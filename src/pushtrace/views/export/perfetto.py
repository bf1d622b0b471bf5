"""The tables as a Perfetto trace: calls on their threads, entries on their channels, and flows between."""

import itertools
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from pathlib import Path

from pushtrace.analysis.names import demangle
from pushtrace.analysis.tables import Batch
from pushtrace.analysis.tables.schema import (
    CallRow,
    GpuTimeRow,
    OperationRow,
    ProcessRow,
    RangeRow,
    SubmissionRow,
)
from pushtrace.hw.classes import engine_role
from pushtrace.trace.recording import Process, Recording
from pushtrace.views.export.packets import BEGIN, BYTES, INSTANT, Arguments, PacketWriter

_SPARE_PIDS = 10**7
"""Above any real one. Perfetto knows a process by its pid alone, and hosts and containers reuse them."""
_MOST_LANES = 64
_BUFFER_BYTES = 1 << 20
_ADDRESSES = ("dst", "src", "address", "value")
_Details = dict[int, dict[str, object]]


class _Lanes:
    """Tracks of one name, for slices that may overlap without nesting. Perfetto draws them as one."""

    def __init__(self, packets: PacketWriter, parent: int, name: str) -> None:
        self._packets, self._parent, self._name = packets, parent, name
        self._free_from: dict[int, float] = {}

    def take(self, begin_ns: int, end_ns: int | None) -> int:
        lane = next((lane for lane, free_ns in self._free_from.items() if free_ns <= begin_ns), None)
        if lane is None:
            lane = self._packets.track(parent_uuid=self._parent, name=self._name)
            if len(self._free_from) == _MOST_LANES:
                del self._free_from[max(self._free_from, key=self._free_from.__getitem__)]
        self._free_from[lane] = float("inf") if end_ns is None else end_ns
        return lane


class _ProcessWriter:
    def __init__(self, packets: PacketWriter, process: Process, pid: int, flows: Iterator[int]) -> None:
        self._packets, self._process, self._pid, self._flows = packets, process, pid, flows
        self._root = packets.track(process={"pid": pid, "process_name": self._title()})
        self._threads: dict[int, int] = {}
        self._range_tracks: dict[int, int] = {}
        self._channels: dict[int, int] = {}
        self._lanes: dict[str, _Lanes] = {}
        self._begin_quiet_call = packets.stamp(BEGIN, ["call"])
        self._begin_call = packets.stamp(BEGIN, ["call", "entries", "bytes"])
        self._begin_launch = packets.stamp(BEGIN, ["call", "entries", "bytes"], "kernel")
        self._put_entry = packets.stamp(INSTANT, ["submission", "bytes"], "attribution")
        self._put_rung_entry = packets.stamp(INSTANT, ["submission", "bytes", "doorbell"], "attribution")
        self._end = packets.ender()
        self._count = packets.counter(
            packets.track(parent_uuid=self._root, name="command bytes", counter={"unit": BYTES})
        )
        self._bytes = self._counted_ns = 0
        self._first_call_ns: int | None = None

    def write(self, batch: Batch) -> None:
        """The flows of each call and entry are settled first, since both ends must name them."""
        call_flows: dict[int | None, list[int]] = defaultdict(list)
        entry_flows: dict[int | None, list[int]] = defaultdict(list)
        for entry in batch.submissions:
            if entry.call is not None:
                flow = next(self._flows)
                call_flows[entry.call].append(flow)
                entry_flows[entry.submission].append(flow)
        for ran in batch.gpu_times:
            flows = [] if ran.submission is None else [next(self._flows)]
            entry_flows[ran.submission] += flows
            self._write_gpu_time(ran, flows)
        self._write_calls(batch.calls, call_flows)
        self._write_entries(batch.submissions, entry_flows, _details_of(batch))
        for row in batch.ranges:
            self._write_range(row)
        for gap in batch.gaps:
            self._write_slice("recording", gap.kind, gap.begin_ns, gap.end_ns, {})
        for summary in batch.processes:
            self._write_summary(summary)

    def _title(self) -> str:
        process = self._process
        rank = None if process.rank is None else f"rank {process.rank}"
        pid = None if self._pid == process.pid else f"pid {process.pid}"
        program = process.command[0].rpartition("/")[2] if process.command else None
        return ", ".join(filter(None, (program, rank, process.host, pid))) or "process"

    def _thread(self, thread: int) -> int:
        if thread not in self._threads:
            tid = self._pid if thread == self._process.pid else thread
            self._threads[thread] = self._packets.track(thread={"pid": self._pid, "tid": tid})
        return self._threads[thread]

    def _channel(self, number: int) -> int:
        channel = self._process._latest.channels[number]
        name = f"GPU {channel.gpu} channel {number:02} ({engine_role(channel.engine_classes)})"
        track = self._channels[number] = self._packets.track(parent_uuid=self._root, name=name)
        return track

    def _write_calls(self, calls: Sequence[CallRow], flows: dict[int | None, list[int]]) -> None:
        names, texts, threads, end = self._packets.names, self._packets.texts, self._threads, self._end
        if calls and self._first_call_ns is None:
            self._first_call_ns = calls[0].begin_ns
        for number, api, kernel, thread, _, _, setup, begin_ns, end_ns, result, _, entries, size in calls:
            track = threads.get(thread) or self._thread(thread)
            if result or setup:
                usual = {
                    "call": number,
                    "entries": entries,
                    "bytes": size,
                    "kernel": kernel and demangle(kernel),
                }
                unusual = {"result": result or None, "kept_setup": setup or None}
                self._packets.event(BEGIN, begin_ns, track, api, usual | unusual, flows.get(number, ()))
            elif kernel:
                values = (number, entries, size, texts[demangle(kernel)])
                self._begin_launch(begin_ns, track, names[api], flows.get(number, ()), values)
            elif entries:
                self._begin_call(begin_ns, track, names[api], flows.get(number, ()), (number, entries, size))
            else:
                self._begin_quiet_call(begin_ns, track, names[api], (), (number,))
            if end_ns is not None:
                end(end_ns, track)

    def _write_entries(
        self,
        entries: Sequence[SubmissionRow],
        flows: dict[int | None, list[int]],
        details: _Details,
    ) -> None:
        names, texts, channels = self._packets.names, self._packets.texts, self._channels
        for number, _, api, kernel, _, how, candidates, channel, _, time_ns, doorbell, _, _, size in entries:
            track = channels.get(channel) or self._channel(channel)
            name = (
                demangle(kernel)
                if kernel
                else api or ("ambiguous entry" if candidates else "entry of no call")
            )
            ends = flows.get(number, ())
            if candidates or number in details:
                usual = {"submission": number, "bytes": size, "doorbell": doorbell, "attribution": how}
                unusual = {"candidates": candidates and ", ".join(map(str, candidates))}
                self._packets.event(
                    INSTANT, time_ns, track, name, usual | unusual | details.get(number, {}), ends
                )
            elif doorbell:
                self._put_rung_entry(time_ns, track, names[name], ends, (number, size, doorbell, texts[how]))
            else:
                self._put_entry(time_ns, track, names[name], ends, (number, size, texts[how]))
            # Perfetto sorts by time, and entries are only nearly in that order: the total must never fall.
            self._counted_ns = max(time_ns, self._counted_ns)
            self._bytes += size
            self._count(self._counted_ns, self._bytes)

    def _write_slice(
        self,
        lanes: str,
        name: str,
        begin_ns: int,
        end_ns: int | None,
        arguments: Arguments,
        flows: Sequence[int] = (),
    ) -> None:
        if lanes not in self._lanes:
            self._lanes[lanes] = _Lanes(self._packets, self._root, lanes)
        track = self._lanes[lanes].take(begin_ns, end_ns)
        self._packets.event(BEGIN, begin_ns, track, name, arguments, flows)
        if end_ns is not None:
            self._end(end_ns, track)

    def _write_gpu_time(self, ran: GpuTimeRow, flows: Sequence[int]) -> None:
        arguments = {key: getattr(ran, key) for key in ("call", "submission", "operation", "correlation")}
        lanes = f"device {ran.device} stream {ran.stream}"
        self._write_slice(lanes, ran.name, ran.begin_ns, ran.end_ns, arguments, flows)

    def _write_range(self, row: RangeRow) -> None:
        if row.begin_ns is None:
            begin_ns = min(filter(None, (self._first_call_ns, row.end_ns)), default=self._process.start_ns)
            self._write_slice("ranges", row.name, begin_ns, row.end_ns, {"began_earlier": True})
        elif row.kind == "start" or row.end_ns is None:
            self._write_slice("ranges", row.name, row.begin_ns, row.end_ns, {"thread": row.thread})
        else:
            if row.thread not in self._range_tracks:
                parent, name = self._thread(row.thread), f"ranges of {row.thread}"
                self._range_tracks[row.thread] = self._packets.track(parent_uuid=parent, name=name)
            track = self._range_tracks[row.thread]
            self._packets.event(BEGIN if row.kind == "push" else INSTANT, row.begin_ns, track, row.name, {})
            if row.kind == "push":
                self._end(row.end_ns, track)

    def _write_summary(self, row: ProcessRow) -> None:
        flaws = ["incomplete"] * (not row.complete) + [f"lost {row.lost:,}"] * bool(row.lost)
        if flaws:
            title = f"{self._title()} ({', '.join(flaws)})"
            self._packets.track(self._root, process={"pid": self._pid, "process_name": title})
        track = self._packets.track(parent_uuid=self._root, name="recording")
        # At the first call: a far earlier time would leave the chosen part a sliver of the view.
        time_ns = self._first_call_ns or row.start_ns
        facts = row._asdict() | {"command": shlex.join(row.command), "warnings": None}
        self._packets.event(INSTANT, time_ns, track, "summary", facts)
        for warning in row.warnings:
            self._packets.event(INSTANT, time_ns, track, warning, {})


def _described(row: OperationRow) -> str:
    facts = itertools.islice(row._asdict().items(), OperationRow._fields.index("position") + 1, None)
    shown = (
        f"{key}={f'{value:#x}' if key in _ADDRESSES else demangle(value) if key == 'kernel' else value}"
        for key, value in facts
        if value is not None
    )
    return " ".join((row.op, *shown))


def _details_of(batch: Batch) -> _Details:
    """By entry, its operations and counters."""
    details: _Details = defaultdict(dict)
    for op in batch.operations:
        details[op.submission][f"operation {op.operation}"] = _described(op)
    for row in batch.counters:
        words = (f"operation {row.operation}:", row.section and f"{row.section}:", row.metric)
        key = " ".join(filter(None, (*words, row.unit and f"({row.unit})")))
        details[row.submission][key] = row.text if row.value is None else row.value
    return details


def write_perfetto(path: Path, recording: Recording, batches: Iterable[Batch]) -> None:
    """On the monotonic clock of the host that has been up longest, so that no time is negative."""
    origin_ns = max(process._origin_ns for process in recording.processes)
    pids: set[int] = set()
    flows = itertools.count(1)
    with path.open("wb", _BUFFER_BYTES) as file:
        for sequence, (process, parts) in enumerate(itertools.groupby(batches, attrgetter("process")), 1):
            pid = _SPARE_PIDS + sequence if process.pid in pids else process.pid
            pids.add(pid)
            packets = PacketWriter(file.write, sequence, origin_ns - process._origin_ns)
            writer = _ProcessWriter(packets, process, pid, flows)
            for batch in parts:
                writer.write(batch)

"""A recording cut down to what the tests ask about, so that its commands are decoded only once."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import pushtrace

Dimensions = tuple[int, int, int]

# Host methods, from NVIDIA's clc56f.h. They have these offsets on every subchannel.
SEMAPHORE_OPERANDS = range(0x5C, 0x6C, 4)  # SEM_ADDR_LO to SEM_PAYLOAD_HI
SEM_EXECUTE = 0x6C
OPERATION_MASK = 0x7
ACQUIRE_OPERATIONS = {0, 2, 3, 4, 5}  # all but RELEASE and REDUCTION


@dataclass(frozen=True)
class Kernel:
    grid: Dimensions
    block: Dimensions


@dataclass(eq=False)
class Call:
    number: int
    api: str
    thread: int
    begin_ns: int
    kernel_name: str | None
    launched: Kernel | None
    entries: list["Entry"] = field(default_factory=list, repr=False)
    # It is among the candidates for an ambiguous entry, so `entries` may be short.
    contested: bool = False


@dataclass(eq=False)
class Entry:
    number: int
    channel: int
    thread: int | None
    attribution: str
    call: Call | None
    candidates: list[Call]
    methods: tuple[str, ...]  # their names, without host semaphore acquires
    kernels: list[Kernel]  # from the QMDs that the entry carries


@dataclass
class Recorded:
    mode: str
    complete: bool
    lost: int
    notes: list[str]
    ring_entries: dict[int, int]  # by channel
    calls: list[Call]
    entries: list[Entry]
    method_count: int
    unnamed_methods: Counter[str]


def without_acquires(methods: list) -> list:
    kept = []
    for method in methods:
        if method.offset == SEM_EXECUTE and method.values[-1] & OPERATION_MASK in ACQUIRE_OPERATIONS:
            while kept and kept[-1].offset in SEMAPHORE_OPERANDS:
                kept.pop()
        else:
            kept.append(method)
    return kept


def _read_call(call) -> Call:
    launched = None
    if "grid_x" in call.arguments:
        grid, block = (
            tuple(call.arguments[f"{part}_{axis}"] for axis in "xyz") for part in ("grid", "block")
        )
        launched = Kernel(grid, block)
    return Call(call.number, call.api, call.thread, call.begin_ns, call.kernel, launched)


def _read_entry(submission, methods: list, calls: dict[int, Call]) -> Entry:
    qmds = [method.qmd for method in methods if method.qmd is not None]
    return Entry(
        number=submission.number,
        channel=submission.channel.number,
        thread=submission.thread,
        attribution=submission.attribution,
        call=None if submission.call is None else calls[submission.call.number],
        candidates=[calls[candidate.number] for candidate in submission.candidates],
        methods=tuple(method.name or hex(method.offset) for method in without_acquires(methods)),
        kernels=[Kernel(tuple(qmd.grid), tuple(qmd.block)) for qmd in qmds if qmd.runs_kernel],
    )


def read_recording(trace: Path) -> Recorded:
    recording = pushtrace.open(trace)
    # A profiler around the workload may start CUDA in processes of its own.
    process = max(recording.processes, key=lambda process: process.path.stat().st_size)
    calls = {call.number: _read_call(call) for call in process.calls()}
    recorded = Recorded(
        mode=recording.mode,
        complete=recording.complete,
        lost=recording.lost,
        notes=[str(note) for note in process.notes],
        ring_entries={},
        calls=sorted(calls.values(), key=lambda call: call.begin_ns),
        entries=[],
        method_count=0,
        unnamed_methods=Counter(),
    )
    for submission in process.submissions():
        methods = list(submission.methods)
        recorded.method_count += len(methods)
        recorded.unnamed_methods.update(
            f"subchannel {method.subchannel} offset {method.offset:#x}"
            for method in methods
            if not method.name
        )
        recorded.ring_entries[submission.channel.number] = submission.channel.ring_entries

        entry = _read_entry(submission, methods, calls)
        recorded.entries.append(entry)
        if entry.call:
            entry.call.entries.append(entry)
        if entry.attribution == "ambiguous":
            for candidate in entry.candidates:
                candidate.contested = True
    return recorded

"""The rule `running`: kernels that have run for long, and what waits behind each."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from pushtrace.text.units import counted, duration
from pushtrace.trace.layout import FileFlag
from pushtrace.trace.operations import Launch
from pushtrace.trace.signature import Kind
from pushtrace.verbs.check.failures.calls import Call
from pushtrace.verbs.check.failures.finding import (
    MOST_IN_JSON,
    MOST_LISTED,
    FailureFinding,
    listed,
    only_kernel,
)
from pushtrace.verbs.check.failures.sent_operations import SentOperation
from pushtrace.verbs.check.failures.state import LONG_NS, ProcessState

_BLOCKED_NS = 100_000_000
"""A call that is not meant to wait counts as blocked once it has been open for this long."""
_LONG_GRAPH_NS = 10 * LONG_NS
"""No progress counter moves within a graph, so without times a whole launch looks like one kernel."""
_MAY_LOSE_ENDS = FileFlag.PAUSED | FileFlag.FULL | FileFlag.TRIMMED | FileFlag.TRAP
"""In such a file, only a call that still waits shows that a kernel without an end is running."""


@dataclass
class Hang:
    state: ProcessState
    candidates: list[SentOperation]
    """One kernel or copy, unless there are no times for it."""
    running_ns: int | None
    """None if the file does not say when its times were read."""
    queued: list[SentOperation]
    blocked: list[Call]
    held_entries: set[int]

    @property
    def work(self) -> SentOperation:
        return self.candidates[0]

    @property
    def has_times(self) -> bool:
        return self.work.begin_ns is not None


def _is_blocked(state: ProcessState, call: Call, held_from: dict[int | None, int]) -> bool:
    """`held_from` has the key of each stream that is held up, with the `order` from which it is."""
    is_long = state.now_ns is not None and state.now_ns - call.begin_ns >= _BLOCKED_NS
    if call.kind != Kind.WAIT and not is_long:
        return False
    if call.kind == Kind.WAIT and call.event is not None:
        key, recorded = state.unfinished.streams.events.get(call.event, (None, -1))
        return recorded > held_from.get(key, recorded)
    return call.stream_key in held_from or call.stream_key is None or call.kind == Kind.LAUNCH


def _hang_of(
    state: ProcessState, candidates: list[SentOperation], since_ns: int, running: list[SentOperation]
) -> Hang:
    first_of_streams = {work.stream: work.order for work in reversed(candidates)}
    streams: dict[int, int] = {}
    entries: set[int] = set()
    for held_streams, held_entries in map(
        state.unfinished.streams.held_up_by, first_of_streams, first_of_streams.values()
    ):
        streams, entries = streams | held_streams, entries | held_entries
    is_running = {*running, *candidates}
    queued = [
        work for work in state.unfinished.work if work.origin.entry in entries and work not in is_running
    ]
    held_from = {state.unfinished.streams.key_of(stream): order for stream, order in streams.items()}
    blocked = {
        (call.thread, call.api): call for call in state.open_calls if _is_blocked(state, call, held_from)
    }
    running_ns = None if state.now_ns is None else state.now_ns - since_ns
    return Hang(state, candidates, running_ns, queued, list(blocked.values()), entries)


def _untimed_hang(state: ProcessState) -> Hang | None:
    """Nothing has a beginning, so only a call that is still waiting shows that the GPU has work."""
    is_cut_off = state.was_paused or state.process.file.flags & FileFlag.FULL
    if state.now_ns is None or is_cut_off or state.unfinished.streams.awaits_outside():
        return None
    candidates = state.unfinished.perhaps_running()
    long_ns = _LONG_GRAPH_NS if any(work.graph for work in candidates) else LONG_NS
    if not candidates or state.now_ns - state.last_activity_ns < long_ns:
        return None
    hang = _hang_of(state, candidates, state.last_activity_ns, [])
    return hang if any(call.kind in (Kind.WAIT, Kind.COPY) for call in hang.blocked) else None


def hangs_of(state: ProcessState) -> list[Hang]:
    running, now_ns, header = state.unfinished.running(), state.now_ns, state.process.file.header
    if not running:
        return list(filter(None, [_untimed_hang(state)]))
    hangs = [
        _hang_of(state, [work], work.begin_ns, running)
        for work in running
        if work.begin_ns is not None and (now_ns is None or now_ns - work.begin_ns >= LONG_NS)
    ]
    is_sure = now_ns is not None and not header.flags & _MAY_LOSE_ENDS
    return [hang for hang in hangs if is_sure or hang.blocked]


def _amount(work: list[SentOperation]) -> str:
    kernels = sum(isinstance(each.operation, Launch) for each in work)
    parts = [(kernels, "kernel", None), (len(work) - kernels, "copy or fill", "copies and fills")]
    return " and ".join(counted(*part) for part in parts if part[0])


def call_text(state: ProcessState, call: Call) -> str:
    if call.result is not None:
        return f"thread {call.thread} keeps polling with {call}"
    waited_ns = (state.now_ns or 0) - call.begin_ns
    if waited_ns <= 0:
        return f"thread {call.thread} is in {call}"
    return f"thread {call.thread} has been in {call} for {duration(waited_ns)}"


def waiting_lines(hang: Hang) -> Iterator[str]:
    streams = Counter(work.stream for work in hang.queued)
    for stream in list(streams)[:MOST_LISTED]:
        work = [each for each in hang.queued if each.stream == stream]
        where = "its stream" if stream == hang.work.stream else work[0].stream_name
        sender = f", from {work[0].call}" if work[0].call and work[0].order != hang.work.order else ""
        yield f"behind it in {where}: {_amount(work)}, starting with {work[0].name}{sender}"
    if len(streams) > MOST_LISTED:
        yield f"behind it too: {counted(len(streams) - MOST_LISTED, 'more stream')}"
    yield from (call_text(hang.state, call) for call in hang.blocked[:MOST_LISTED])


def _lines(hang: Hang) -> Iterator[str]:
    state, work = hang.state, hang.work
    has_ended = bool(state.process.file.flags & FileFlag.EXITED)
    verb, when = ("had", " when the process ended") if has_ended else ("has", "")
    if not hang.has_times:
        yield f"no channel {verb} moved for {duration(hang.running_ns or 0)}{when}"
        yield "no GPU time shows which kernel is running, but the channels have come this far:"
        yield from listed(state, "it may be", hang.candidates)
    else:
        if hang.running_ns is None:
            yield f"{work.name} began and has not ended, and this recording does not say how long ago"
        else:
            yield f"{work.name} {verb} been running for {duration(hang.running_ns)}{when}"
        yield f"it is {work.place(has_every_launch=state.has_every_launch)}"
        yield from work.details()
    yield from waiting_lines(hang)


def hang_finding(hang: Hang) -> FailureFinding:
    pid, work = hang.state.process.pid, hang.work
    details: dict[str, object] = {
        "running_ns": hang.running_ns,
        "has_times": hang.has_times,
        "candidates": [each.to_json() for each in hang.candidates[:MOST_IN_JSON]],
        "queued": len(hang.queued),
        "held_streams": list(dict.fromkeys(each.stream_name for each in hang.queued)),
        "blocked_calls": [call.to_json() for call in hang.blocked],
    }
    verdict: Literal["unseen", "waiting"] = "unseen" if hang.running_ns is None else "waiting"
    return FailureFinding(
        verdict,
        "running",
        pid,
        work.origin,
        list(_lines(hang)),
        details,
        kernel=only_kernel(hang.candidates),
        position=work.operation.position,
        held_entries={(pid, number) for number in hang.held_entries},
    )

"""Patterns in which one stream's work waits behind another's."""

import dataclasses

import numpy as np

from pushtrace.text.names import short_name
from pushtrace.text.units import counted, measured_duration, size
from pushtrace.trace.columns import distinct, rows_by_value
from pushtrace.trace.framework import Framework
from pushtrace.trace.signature import Kind
from pushtrace.trace.stream_work import stream_key_name
from pushtrace.verbs.explain.account.causes import Cause
from pushtrace.verbs.explain.account.queueing import Queued
from pushtrace.verbs.explain.patterns.gpu import is_gpu_bound
from pushtrace.verbs.explain.patterns.pattern import Pattern, Scope

_FULL_SHARE = 0.9
"""libcuda keeps some entries of a ring spare, and waits before the last is used."""
_MOST_CONNECTIONS = 32
_MOST_NAMED = 8

_COPY_CURES: dict[Framework, str] = {
    "pytorch": "Issue the small copy first. Or send the large one in parts of a few MiB, and wait for each "
    "part in a thread of its own, so that others get between them.",
    "cuda": "Issue the small copy first, or do it with a kernel that reads or writes the pinned memory. Or "
    "send the large one in parts of a few MiB, each once the last has ended.",
}
_LOAD_CURE = (
    "Launch that kernel once at start-up, before any long one runs. CUDA_MODULE_LOADING=EAGER loads its code "
    "then too, but only a launch makes room for a large stack."
)
_MODULE_CURE = "Load that code at start-up, before any long kernel runs, and keep it loaded."
_DEFAULT_STREAM_CURE = (
    "If the streams do not need that work's result, give it a stream of its own. Or create them with "
    "cudaStreamNonBlocking, or compile with --default-stream per-thread, and order what must be with events."
)
_FULL_CURE = (
    "The host waits inside its calls, and cannot feed other streams or GPUs meanwhile. Set "
    "CUDA_SCALE_LAUNCH_QUEUES=4x, or send the work as graphs."
)


def _queued(whole: Scope, cause: Cause) -> tuple[Scope, Queued, int] | None:
    """The steps that lose time to this cause, their work that waited, and which of that waited longest."""
    if not (scope := whole.losing_to(cause)):
        return None
    breakdown, queued = scope.breakdown, scope.breakdown.queued
    is_chosen = breakdown.among(queued.begin_ns, scope.chosen) | breakdown.among(queued.end_ns, scope.chosen)
    queued = queued[(queued.cause == cause) & is_chosen]
    return (scope, queued, int((queued.end_ns - queued.begin_ns).argmax())) if queued else None


def _wait(queued: Queued, row: int) -> str:
    return measured_duration(queued.end_ns[row] - queued.begin_ns[row])


def _stream(scope: Scope, row: int) -> str:
    return stream_key_name(int(scope.work.stream[row]))


def _streams_by_channel(scope: Scope, queued: Queued) -> dict[str, list[str]]:
    found = {}
    for channel, among in rows_by_value(scope.work.channel[queued.row]):
        rows = np.append(queued.blocker[among], queued.row[among])
        firsts, _ = distinct(scope.work.stream[rows])
        found[str(channel)] = [_stream(scope, row) for row in rows[firsts]]
    return found


def _first_few(names: list[str], separator: str) -> str:
    more = [f"{len(names) - _MOST_NAMED} more"] if len(names) > _MOST_NAMED else []
    return separator.join([*names[:_MOST_NAMED], *more])


def shared_channel(whole: Scope) -> Pattern | None:
    if not (found := _queued(whole, Cause.SHARED_CHANNEL)):
        return None
    scope, queued, longest = found
    work = scope.work
    rows = np.flatnonzero(scope.holds & work.sends & ~work.uses_copy_engine)
    streams, channels = len(np.unique(work.stream[rows])), len(np.unique(work.channel[rows]))
    # libcuda moves a stream to another channel whenever it has been idle, so one step stands for all.
    periods = scope.periods.of_calls(work.call[queued.row])
    sharing = _streams_by_channel(scope, queued[periods == periods[longest]])
    named = [f"channel {number} has {_first_few(names, ' and ')}" for number, names in sharing.items()]
    when = f"In step {scope.periods.step[periods[longest]]}" if scope.steps else "Here"
    evidence = (
        f"{counted(streams, 'stream')} share {counted(channels, 'channel')}, and a channel starts its work "
        f"in order. Work that is ready waits behind another stream's for up to {_wait(queued, longest)}. "
        f"{when}, {_first_few(named, '; ')}."
    )
    fewer = f"at most {counted(channels, 'stream')}, or launch one kernel on each stream in turn."
    connections = min(1 << (streams - 1).bit_length(), _MOST_CONNECTIONS)
    cure = f"Use {fewer}"
    if connections > channels:
        cure = f"Set CUDA_DEVICE_MAX_CONNECTIONS={connections}. Or use {fewer}"
    facts = {"streams": streams, "channels": channels, "sharing": sharing}
    title = "Streams that share a channel"
    return scope.pattern("shared_channel", title, evidence, cure, len(queued), **facts)


def copy_queueing(whole: Scope) -> Pattern | None:
    if not (found := _queued(whole, Cause.COPY_QUEUEING)):
        return None
    scope, queued, longest = found
    row, blocker, work = int(queued.row[longest]), int(queued.blocker[longest]), scope.work
    evidence = (
        "A copy engine finishes one copy before it starts another stream's, which holds up "
        f"{scope.count(len(queued), 'copy', 'copies')}. At worst, {size(int(work.bytes[row]))} on "
        f"{_stream(scope, row)} waits {_wait(queued, longest)}, last behind "
        f"{size(int(work.bytes[blocker]))} on {_stream(scope, blocker)} (call {work.call[blocker]})."
    )
    title = "A copy queued behind large ones"
    return scope.pattern("copy_queueing", title, evidence, scope.cure(_COPY_CURES), len(queued))


def default_stream(whole: Scope) -> Pattern | None:
    """Its lines are those of the work on the default stream."""
    if not (found := _queued(whole, Cause.DEFAULT_STREAM)):
        return None
    scope, queued, longest = found
    row, blocker, awaited = (int(rows[longest]) for rows in (queued.row, queued.blocker, queued.awaited))
    evidence = (
        "Work on the legacy default stream waits for all blocking streams, and they wait for it. At worst, "
        f"{_stream(scope, row)} waits {_wait(queued, longest)} for {_stream(scope, awaited)}, because call "
        f"{scope.work.call[blocker]} ({scope.api(blocker)}) on the default stream comes between them."
    )
    title = "Streams that the default stream serialises"
    pattern = scope.pattern("default_stream", title, evidence, _DEFAULT_STREAM_CURE, len(queued))
    waits_ns = queued.end_ns - queued.begin_ns
    costs_ns = (waits_ns * (pattern.lost_ns / waits_ns.sum())).astype(np.int64)
    return dataclasses.replace(
        pattern,
        examples=scope.examples(queued.blocker, costs_ns),
        lines=scope.lines(queued.blocker, costs_ns),
    )


def blocking_load(whole: Scope) -> Pattern | None:
    if not (found := _queued(whole, Cause.BLOCKING_LOAD)):
        return None
    scope, queued, longest = found
    work, load, awaited = scope.work, int(queued.blocker[longest]), int(queued.awaited[longest])
    kernel, running = (scope.catalog.texts[work.kernel[row]] or None for row in (load, awaited))
    evidence = (
        f"Call {work.call[load]}, {scope.api(load)}, loads {short_name(kernel) if kernel else 'code'}. It "
        f"first waits {measured_duration(queued.end_ns[longest] - work.begin_ns[load])} for "
        f"{short_name(running) if running else scope.api(awaited)} (call {work.call[awaited]}, on "
        f"{_stream(scope, awaited)}) to end."
    )
    held = queued.row[(queued.blocker == load) & (work.thread[queued.row] != work.thread[load])].tolist()
    for row in held[:_MOST_NAMED]:
        evidence += (
            f" That holds up thread {work.thread[row]} for "
            f"{measured_duration(work.host_ns[row])}, in {scope.api(row)} (call "
            f"{work.call[row]})."
        )
    title = "A load that waits for the GPU"
    cure = _LOAD_CURE if work.kind[load] == Kind.LAUNCH else _MODULE_CURE
    loads, threads = len(np.unique(queued.blocker)), work.thread[held].tolist()
    pattern = scope.pattern("blocking_load", title, evidence, cure, loads, threads=threads)
    return dataclasses.replace(pattern, kernel=kernel)


def full_ring(scope: Scope) -> Pattern | None:
    """With one stream, a full ring only means that the GPU is the bottleneck."""
    depths, sizes = scope.work.queue_depth, scope.work.ring_entries
    rows = np.flatnonzero(scope.holds & (depths > 0) & (depths >= _FULL_SHARE * sizes) & (depths <= sizes))
    if not len(rows):
        return None
    if is_gpu_bound(scope) and len(np.unique(scope.work.stream[scope.holds & scope.work.sends])) < 2:
        return None
    deepest = rows[depths[rows].argmax()]
    depth, entries, channel = (int(each[deepest]) for each in (depths, sizes, scope.work.channel))
    evidence = (
        f"{counted(len(rows), 'call')} found a ring nearly full. Channel {channel} reached {depth:,} of its "
        f"{entries:,} entries."
    )
    examples = scope.examples(rows, scope.work[rows].host_ns)
    facts = {"depth": depth, "ring_entries": entries, "channel": channel}
    return Pattern(
        "full_ring",
        "A ring running full",
        evidence,
        _FULL_CURE,
        len(rows),
        scope.steps,
        examples=examples,
        facts=facts,
    )

"""When the GPU had nothing to do: one figure from GPU times, or else bounds from the progress counters."""

import copy
from dataclasses import dataclass

import numpy as np

from pushtrace.text.terminal import printable
from pushtrace.trace.batch import Batch
from pushtrace.trace.gpu_clock import Times
from pushtrace.trace.idle_bounds import BoundsBuilder
from pushtrace.trace.idle_gaps import MOST_INTERVALS, GapsBuilder, GpuTimeline, Waits, gpu_work
from pushtrace.trace.idle_intervals import IdleIntervals, IdleTimeline, IdleTotals, synchronisations
from pushtrace.trace.layout import FileFlag
from pushtrace.trace.progress import INTERRUPTIONS, Progress, ProgressBuilder
from pushtrace.trace.reader import ProcessReader
from pushtrace.trace.schema import EventKind, Want
from pushtrace.trace.signature import PER_THREAD_STREAM

__all__ = [
    "GpuTimeline",
    "IdleBuilder",
    "IdleIntervals",
    "IdleTime",
    "IdleTotals",
    "may_have_times",
    "why_no_times",
]

_CLOCK_ERROR_NS = 10_000_000
"""Far more than the time by which work can seem to begin before it was sent."""


@dataclass(frozen=True)
class IdleTime:
    """Of one process. `intervals` and `within` are about the time in which all of its GPUs were idle."""

    timeline: IdleTimeline
    intervals: IdleIntervals
    """Those that were measured. Without GPU times, the last may follow the last entry and end at `NEVER`."""
    gpus: dict[int, GpuTimeline]
    """Each GPU that had work. It is empty if no work has times."""
    progress: Progress
    """With GPU times it has no samples, unless the builder was told to keep them."""

    @property
    def has_times(self) -> bool:
        return bool(self.gpus)

    @property
    def is_measured(self) -> bool:
        """Whether there are GPU times or samples of the counters. With neither, no total means anything."""
        return self.has_times or self.progress.has_samples

    def within(self, begin_ns: Times, end_ns: Times) -> IdleTotals:
        return self.timeline.within(begin_ns, end_ns)


def may_have_times(process: ProcessReader) -> bool:
    """As far as the file's header tells."""
    return process.file.header.version > 1 and bool(process.file.flags & FileFlag.RELAY)


def why_no_times(process: ProcessReader) -> str:
    """A few words on why a process that has been read has no GPU times."""
    if process.file.header.version == 1:
        return "the file has format 1"
    if process.mode != "relay":
        return f"it was recorded in {process.mode} mode"
    notes = [note.partition(" has no times: ") for note in process.latest.notes]
    return (
        "; ".join(printable(f"{reason} ({gpu})") for gpu, _, reason in notes if reason)
        or "it was recorded with --no-times, or they were lost"
    )


class IdleBuilder:
    """Feed it every batch of a pass, whole: a selection must not have narrowed it.

    With GPU times its memory is bounded, unless it keeps the counters' samples.
    """

    WANT = Want.OPERATIONS

    def __init__(self, *, keeps_progress: bool = False, most_intervals: int = MOST_INTERVALS) -> None:
        self._most_intervals = most_intervals
        self._keeps_progress, self._has_times = keeps_progress, False
        self._progress, self._bounds = ProgressBuilder(), BoundsBuilder()
        self._gpus: dict[int, GapsBuilder] = {}
        self._all_gpus = GapsBuilder(self._most_intervals)
        """While there is only one GPU, it is that GPU's builder too."""
        self._interruptions_ns = np.empty(0, np.int64)

    def add(self, batch: Batch) -> None:
        self.add_times(batch)
        self.add_samples(batch)

    def add_samples(self, batch: Batch) -> None:
        """Call it in place of `add` for a process that cannot have GPU times."""
        if not self._has_times:
            self._bounds.add(batch)
        if self._keeps_progress or not self._has_times:
            self._progress.add(batch)

    def finish(self) -> IdleTime:
        if not self._has_times:
            self._gpus.clear()
            progress = self._progress.finish()
            found = self._bounds.finish(progress)
            return IdleTime(IdleTimeline(found), found[found.is_measured], {}, progress)
        progress = (self._progress if self._keeps_progress else ProgressBuilder()).finish()
        gpus = {gpu: self._gpus[gpu].finish(self._interruptions_ns) for gpu in sorted(self._gpus)}
        of_all = self._all_gpus.finish(self._interruptions_ns) if len(gpus) > 1 else gpus[min(gpus)]
        return IdleTime(of_all, of_all.intervals, gpus, progress)

    def add_times(self, batch: Batch) -> None:
        """Call it in place of `add` to find idle time only from GPU times, and never from the counters."""
        entries, events, work = batch.entries, batch.events, gpu_work(batch)
        self._has_times |= bool(work.has_times.any())
        for gpu in set(work.gpu.tolist()) - self._gpus.keys():
            if len(self._gpus) == 1:
                self._all_gpus = copy.deepcopy(self._all_gpus)
            self._gpus[gpu] = GapsBuilder(self._most_intervals) if self._gpus else self._all_gpus
        calls, is_of_context = synchronisations(batch)
        waits = Waits.of(
            since_ns=calls.begin_ns,
            done_by_ns=calls.end_ns,
            stream=calls.stream_key,
            is_of_context=is_of_context,
        )
        # A call does not say which GPU its context, or that context's default stream, is on.
        waits = waits[(len(self._gpus) == 1) | (calls.has_stream & (calls.stream > PER_THREAD_STREAM))]
        interruptions_ns = events.time_ns[np.isin(events.kind, INTERRUPTIONS)]
        missing_ns = entries.time_ns[entries.follows_gap]
        self._interruptions_ns = np.sort(
            np.concatenate([self._interruptions_ns, interruptions_ns, missing_ns])
        )
        pauses_ns = events.time_ns[events.kind == EventKind.PAUSE]
        is_settled = entries.number < batch.summary.first_pending_entry[0]
        horizon_ns = int(entries.time_ns.max(where=is_settled, initial=0)) - _CLOCK_ERROR_NS
        shares = [
            (builder, work[work.gpu == gpu])
            for gpu, builder in self._gpus.items()
            if builder is not self._all_gpus
        ]
        for builder, its_work in [*shares, (self._all_gpus, work)]:
            builder.add(its_work, waits, pauses_ns)
            builder.advance(horizon_ns, self._interruptions_ns)

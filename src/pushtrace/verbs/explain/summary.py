"""A process's summary: its diagnosis, and where its bytes and its host time went."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pushtrace.trace.batch import Batch, Chosen
from pushtrace.trace.columns import rows_by_value, sum_by
from pushtrace.trace.idle import IdleIntervals, IdleTime
from pushtrace.trace.reader import ProcessReader
from pushtrace.trace.rows import CATEGORIES, optional
from pushtrace.trace.selection import Selection, Selector
from pushtrace.trace.signature import Kind
from pushtrace.verbs.check.failures.builder import FailureBuilder
from pushtrace.verbs.explain.diagnosis import Diagnosis, diagnose
from pushtrace.verbs.explain.gpu_use import GpuBusy, GpuUseBuilder
from pushtrace.verbs.explain.purposes import PURPOSES, Purpose, purposes_of
from pushtrace.verbs.explain.ranks import Arrivals, arrivals_of
from pushtrace.verbs.explain.scope_builder import ScopeBuilder
from pushtrace.verbs.explain.verdict import verdict_of
from pushtrace.verbs.explain.work import Senders, Work

_MOST_IDLE_NAMED = 3


class Idle(NamedTuple):
    at_least_ns: int
    at_most_ns: int
    unmeasured_ns: int
    """Time for which the recording cannot tell. It is in neither of the others."""


class LongIdle(NamedTuple):
    at_most_ns: int
    at_least_ns: int
    entry: int
    call: int | None
    """The call that ended it."""


class Queue(NamedTuple):
    """A channel's depth as launches, copies and fills found it. Loading code sends many entries at once."""

    channel: int
    ring_entries: int
    median: int
    deepest: int


@dataclass
class Summary:
    process: ProcessReader
    diagnosis: Diagnosis = field(init=False)
    arrivals: Arrivals | None = None
    """It is None unless the process is a rank that used a GPU."""
    calls: int = 0
    entries: int = 0
    unattributed_entries: int = 0
    """No one call is known to have sent these, so no pattern counts them."""
    kernels: int = 0
    graph_kernels: int = 0
    graph_launches: int = 0
    copies: int = 0
    copied_bytes: int = 0
    begin_ns: int = 0
    end_ns: int = 0
    bytes_by_category: Counter[str] = field(default_factory=Counter)
    bytes_by_purpose: Counter[Purpose] = field(default_factory=Counter)
    host_ns_by_purpose: Counter[Purpose] = field(default_factory=Counter)
    """Summed over threads."""
    has_samples: bool = False
    has_times: bool = False
    gpus: list[GpuBusy] = field(default_factory=list)
    working_ns: int = 0
    """From the first launch, copy or fill to the last. It is 0 without GPU times or samples."""
    idle: Idle | None = None
    """In that time, on all GPUs at once. It is None without GPU times or samples, or without work."""
    longest_idle: list[LongIdle] = field(default_factory=list)
    idle_intervals: IdleIntervals = field(default_factory=IdleIntervals)
    """All that were measured, whatever was chosen."""
    clock_uncertainty_ns: int | None = None
    queues: list[Queue] = field(default_factory=list)
    """In order of first use."""

    @property
    def verdict(self) -> list[str]:
        return verdict_of(self.diagnosis, len(self.gpus))


class SummaryBuilder:
    """Feed it every batch of a pass, whole, with what a `Selector` has chosen of it."""

    WANT = ScopeBuilder.WANT

    def __init__(self, process: ProcessReader) -> None:
        self._summary, self._scope, self._gpu_use = Summary(process), ScopeBuilder(process), GpuUseBuilder()

    def add(self, batch: Batch, chosen: Chosen) -> None:
        self._scope.add(batch, chosen)
        self._gpu_use.add(batch, chosen.entries)
        summary, calls, entries = self._summary, batch.calls, batch.entries
        of_calls, of_entries = purposes_of(batch)
        if chosen.calls.any():
            summary.calls += int(calls.polls.sum(where=chosen.calls))
            summary.begin_ns = summary.begin_ns or int(calls.begin_ns[chosen.calls.argmax()])
            summary.end_ns = int(calls.end_ns.max(where=chosen.calls, initial=summary.end_ns))
        host_ns = sum_by(of_calls, calls.host_ns * (chosen.calls & (calls.depth == 0)), len(PURPOSES))
        sent = sum_by(of_entries, entries.bytes * chosen.entries, len(PURPOSES))
        made_of = entries.category_bytes[chosen.entries].sum(axis=0)
        summary.host_ns_by_purpose.update(dict(zip(PURPOSES, host_ns.tolist(), strict=True)))
        summary.bytes_by_purpose.update(dict(zip(PURPOSES, sent.tolist(), strict=True)))
        summary.bytes_by_category.update(dict(zip(CATEGORIES, made_of.tolist(), strict=True)))

    def finish(self) -> Summary:
        summary, accounted = self._summary, self._scope.finish()
        entries, idle = accounted.senders[accounted.senders.is_chosen], accounted.idle
        summary.entries, summary.unattributed_entries = len(entries), int((entries.call < 0).sum())
        summary.has_times, summary.gpus = idle.has_times, self._gpu_use.finish(idle)
        self._add_work(accounted.scope.work, idle, entries)
        summary.diagnosis = diagnose(accounted.scope, accounted.kinds)
        summary.arrivals = arrivals_of(summary.process, accounted)
        return summary

    def _add_work(self, work: Work, idle: IdleTime, entries: Senders) -> None:
        summary, is_work = self._summary, work.is_chosen & work.sends
        is_graph, is_copy = is_work & (work.kind == Kind.GRAPH_LAUNCH), is_work & (work.kind == Kind.COPY)
        summary.kernels = int(work.kernels[is_work].sum())
        summary.graph_launches, summary.graph_kernels = int(is_graph.sum()), int(work.kernels[is_graph].sum())
        summary.copies, summary.copied_bytes = int(is_copy.sum()), int(work.bytes[is_copy].sum())
        summary.queues = _queues(work[is_work])

        summary.has_samples = idle.progress.has_samples or bool((work.queue_depth >= 0).any())
        summary.idle_intervals = idle.intervals
        if idle.has_times:
            times_ns = np.array([ns for g in summary.gpus for ns in (g.begin_ns, g.begin_ns + g.of_ns)])
        else:
            times_ns, summary.clock_uncertainty_ns = work.sent_ns[is_work], idle.progress.uncertainty_ns
        if idle.is_measured and len(times_ns):
            first_ns, last_ns = times_ns.min(keepdims=True), times_ns.max(keepdims=True)
            summary.working_ns = int(last_ns[0] - first_ns[0])
            summary.idle = Idle(*(int(total[0]) for total in idle.within(first_ns, last_ns)))
            is_within = (idle.intervals.begin_ns >= first_ns) & (idle.intervals.end_ns <= last_ns)
            summary.longest_idle = _longest(idle.intervals[is_within], entries)


def _queues(work: Work) -> list[Queue]:
    work = work[(work.queue_depth >= 0) & (work.queue_depth <= work.ring_entries) & (work.code_bytes == 0)]
    queues = []
    for channel, rows in sorted(rows_by_value(work.channel), key=lambda pair: pair[1][0]):
        depths, size = np.sort(work.queue_depth[rows]), int(work.ring_entries[rows[0]])
        queues.append(Queue(channel, size, int(depths[(len(depths) - 1) // 2]), int(depths[-1])))
    return queues


def _longest(intervals: IdleIntervals, entries: Senders) -> list[LongIdle]:
    """Among those that one of the entries ended."""
    intervals = intervals[np.isin(intervals.entry, entries.number)]
    at_most_ns, at_least_ns = intervals.end_ns - intervals.begin_ns, intervals.end_ns - intervals.certain_ns
    longest = np.lexsort((at_least_ns, at_most_ns))[::-1][:_MOST_IDLE_NAMED]
    found = zip(*(each[longest].tolist() for each in (at_most_ns, at_least_ns, intervals.entry)), strict=True)
    return [
        LongIdle(most_ns, least_ns, entry, optional(int(entries.call[entries.number == entry][0])))
        for most_ns, least_ns, entry in found
    ]


def summary_of(
    process: ProcessReader, selection: Selection, failures: FailureBuilder | None = None
) -> Summary:
    """It reads the whole file, since later samples tell when the chosen work was done."""
    builder, selector = SummaryBuilder(process), Selector(selection, process)
    for batch in process.batches(builder.WANT | selection.want):
        builder.add(batch, selector.choose(batch))
        if failures:
            failures.add(process, batch)
        del batch  # Otherwise the last one stays in memory beside the account.
    return builder.finish()

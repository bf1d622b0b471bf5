"""All of a process's losses, and their sums over steps."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pushtrace.trace.call_names import FREEING_CALLS
from pushtrace.trace.catalog import Catalog
from pushtrace.trace.columns import Mask, Rows, is_among, latest_where, lookup, sum_by
from pushtrace.trace.idle import IdleTime
from pushtrace.trace.intervals import NEVER, Intervals
from pushtrace.trace.signature import Kind
from pushtrace.trace.spans import Times
from pushtrace.verbs.explain.account.causes import (
    QUEUEING,
    CallCauses,
    Cause,
    Losses,
    call_causes,
    losses_of,
    named,
)
from pushtrace.verbs.explain.account.host import HostTime
from pushtrace.verbs.explain.account.queueing import LATENCY_NS, Queued, queued_by_samples, queued_by_times
from pushtrace.verbs.explain.work import Work, WorkTables

_OWN_COPIES = (Cause.READBACKS, Cause.SMALL_UPLOADS, Cause.PAGEABLE_COPIES)
_OF_CALLS = (Cause.COPIES, Cause.BETWEEN_KERNELS)
"""What a call costs on the GPU. Removing the call saves these too."""
_SCRUBBING_NS = 10_000_000
"""The kernel module zeroes freed memory with a copy engine. Copies may wait behind that for this long."""


@dataclass(frozen=True)
class Breakdown:
    """A window is a step, or another stretch of time. No loss reaches across a window's edge."""

    windows: Intervals
    work: Work
    calls: CallCauses
    idle: Intervals
    late: Intervals
    """The idle time in which the GPU had not been sent its next work."""
    losses: Losses
    """All time in the windows but the kernels'."""
    queued: Queued
    host: HostTime
    blocking_streams: NDArray[np.uint64]
    amounts_ns: NDArray[np.int64]
    """For each window and each `Cause`. A window's amounts add up to its length."""

    def among(self, times_ns: Times, chosen: Mask) -> Mask:
        """The times that lie in one of the chosen windows."""
        found: Mask = lookup(chosen, self.windows.holding(times_ns), False)
        return found

    def gain_ns(self, causes: tuple[Cause, ...], chosen: Mask) -> int:
        """The most by which the chosen windows could be shorter without these causes."""
        losses, removed = self.losses, is_among(self.calls.cause, causes)
        if not set(causes) & set(QUEUEING):
            removed |= self._on_lines_of(causes)
        of_removed = lookup(removed, losses.row, False) & is_among(losses.cause, _OF_CALLS)
        on_gpu = losses[(is_among(losses.cause, causes) | of_removed) & ~losses.is_on_host]
        on_host = self.host.avoidable(causes, removed)
        return sum(int(each.lost_ns[self.among(each.time_ns, chosen)].sum()) for each in (on_gpu, on_host))

    def _on_lines_of(self, causes: tuple[Cause, ...]) -> Mask:
        """A cure rewrites the lines whose loss is mostly from its causes, so their other calls may go too."""
        stacks, count = lookup(self.work.stack, self.losses.row, -1), self.work.stack.max(initial=0) + 1
        lost_ns = self.losses.lost_ns * (stacks >= 0)
        own_ns = sum_by(stacks, lost_ns * is_among(self.losses.cause, causes), count)
        found: Mask = lookup(2 * own_ns > sum_by(stacks, lost_ns, count), self.work.stack, False)
        return found


def _by_window(windows: Intervals, losses: Losses) -> NDArray[np.int64]:
    amounts_ns = np.zeros((len(windows) + 1, len(Cause)), np.int64)
    np.add.at(amounts_ns, (windows.holding(losses.time_ns), losses.cause), losses.lost_ns)
    return amounts_ns[:-1]


def _causes_of_delays(
    work: Work, calls: CallCauses, frees: Mask, rows: Rows, delays: Intervals
) -> tuple[NDArray[np.uint8], Rows]:
    """Why the GPU was idle with these rows' work already sent, and the row to blame."""
    of_call, is_long = lookup(calls.cause, rows, Cause.LAUNCHES), delays.length_ns > LATENCY_NS
    free = lookup(latest_where(frees), rows, -1)
    is_scrubbing = is_long & lookup(work.uses_copy_engine, rows, False) & (free >= 0)
    is_scrubbing &= delays.begin_ns - lookup(work.end_ns, free, 0) < _SCRUBBING_NS
    cases: list[tuple[Mask, ArrayLike]] = [
        (is_scrubbing, Cause.ALLOCATION),
        (is_long & (of_call != Cause.LOADING), Cause.HELD_WORK),
        (is_among(of_call, (*_OWN_COPIES, Cause.LOADING)), of_call),
        (lookup(work.kind, rows, 0) == Kind.GRAPH_LAUNCH, Cause.BETWEEN_NODES),
    ]
    causes = np.select([case for case, _ in cases], [cause for _, cause in cases], Cause.BETWEEN_KERNELS)
    return causes.astype(np.uint8), np.where(is_scrubbing, free, rows)


def _gaps(tables: WorkTables, idle: IdleTime, until_ns: int) -> tuple[Intervals, Times, Rows]:
    """The GPU's idle intervals, until when each was the host's fault, and the row that ended it."""
    found, senders = idle.intervals, tables.senders
    begins_ns = found.certain_ns if idle.has_times else found.begin_ns
    kept = np.minimum(found.end_ns, until_ns) > begins_ns
    gaps = Intervals(begins_ns[kept], np.minimum(found.end_ns[kept], until_ns))
    entries = np.searchsorted(senders.record, found.record[kept])
    entries[entries == len(senders)] = -1
    sent_ns = lookup(senders.time_ns, entries, NEVER).clip(gaps.begin_ns, gaps.end_ns)
    # The usual microseconds from a late launch to its start would go if it were not late.
    is_prompt = (sent_ns > gaps.begin_ns) & (gaps.end_ns - sent_ns <= LATENCY_NS)
    return (
        gaps,
        np.where(is_prompt, gaps.end_ns, sent_ns),
        tables.rows_of_calls(lookup(senders.call, entries, -1)),
    )


def _busy_losses(work: Work, queued: Queued, busy: Intervals) -> Losses:
    """Where they overlap, queueing counts before kernels, and kernels before copies."""
    timed = work.gpu_end_ns >= 0
    is_copy = timed & (work.kind == Kind.COPY)
    layers: list[tuple[Times, Times, Rows, NDArray[np.uint8]]] = [
        (queued.begin_ns, queued.end_ns, queued.row, queued.cause)
    ]
    for cause, is_in_layer in (
        (Cause.KERNELS, timed & ~is_copy),
        (Cause.DEVICE_COPIES, is_copy & work.has_launch),
        (Cause.COPIES, is_copy & ~work.has_launch),
    ):
        rows = np.flatnonzero(is_in_layer)
        layers.append(
            (work.gpu_begin_ns[rows], work.gpu_end_ns[rows], rows, np.full(len(rows), cause, np.uint8))
        )
    found = []
    for begins_ns, ends_ns, rows, causes in layers:
        spans, origins = Intervals.union(begins_ns, ends_ns)
        found.append(losses_of(spans, rows[origins], causes[origins], busy))
        busy = busy.intersection(spans.complement())[0]
    losses = Losses.concatenate(found)
    return losses[losses.cause != Cause.KERNELS]


def _measured(work: Work, idle: IdleTime) -> Intervals:
    """The time from the first work on, less the pauses and the like. The GPU was idle or busy then."""
    blind = idle.timeline.all_intervals[~idle.timeline.all_intervals.is_measured]
    first_ns = work.sent_ns.min(where=work.sends, initial=NEVER)
    return Intervals.union(np.append(0, blind.begin_ns), np.append(first_ns, blind.end_ns))[0].complement()


def _idle_losses(
    tables: WorkTables, calls: CallCauses, catalog: Catalog, idle: IdleTime, windows: Intervals
) -> tuple[Intervals, Intervals, Losses]:
    """The GPU's idle intervals, their parts before the next work was sent, and the losses in the rest."""
    gaps, turn_ns, rows = _gaps(tables, idle, int(windows.end_ns.max(initial=0)))
    is_late, is_delayed = turn_ns > gaps.begin_ns, turn_ns < gaps.end_ns
    delays = Intervals(turn_ns[is_delayed], gaps.end_ns[is_delayed])
    frees = named(tables.work, catalog, *FREEING_CALLS)
    causes, rows = _causes_of_delays(tables.work, calls, frees, rows[is_delayed], delays)
    return gaps, Intervals(gaps.begin_ns[is_late], turn_ns[is_late]), losses_of(delays, rows, causes, windows)


def _outside_gaps(idle: IdleTime, gaps: Intervals, windows: Intervals) -> tuple[Times, Times]:
    """For each window, the idle time in gaps too short to be kept singly, and the time that is unmeasured."""
    if not idle.is_measured:
        return np.zeros(len(windows), np.int64), windows.length_ns
    least_ns, most_ns, unmeasured_ns = idle.within(windows.begin_ns, windows.end_ns)
    if not idle.has_times:
        return np.zeros(len(windows), np.int64), unmeasured_ns
    first_ns = min(gpu.first_ns for gpu in idle.gpus.values())
    unmeasured_ns += most_ns - least_ns + np.clip(first_ns - windows.begin_ns, 0, windows.length_ns)
    return least_ns - gaps.within(windows.begin_ns, windows.end_ns), unmeasured_ns


def breakdown_of(
    tables: WorkTables, catalog: Catalog, idle: IdleTime, windows: Intervals, step_ns: int
) -> Breakdown:
    work = tables.work
    calls = call_causes(work, catalog)
    gaps, late, delayed = _idle_losses(tables, calls, catalog, idle, windows)
    short_gaps_ns, unmeasured_ns = _outside_gaps(idle, gaps, windows)
    queued = queued_by_times(tables, calls) if idle.has_times else queued_by_samples(work, idle.progress)
    while_busy = _busy_losses(work, queued, windows.intersection(gaps.complement())[0])
    measured = _measured(work, idle)
    host = HostTime(work, calls, catalog, late=late, measured=measured, windows=windows, step_ns=step_ns)
    losses = Losses.concatenate([host.losses(), delayed, while_busy])

    amounts_ns = _by_window(windows, losses)
    amounts_ns[:, Cause.BETWEEN_KERNELS] += short_gaps_ns
    rest_ns = windows.length_ns - amounts_ns.sum(axis=1)
    amounts_ns[:, Cause.UNMEASURED] = np.minimum(unmeasured_ns, rest_ns)
    amounts_ns[:, Cause.KERNELS] = rest_ns - amounts_ns[:, Cause.UNMEASURED]
    return Breakdown(
        windows, work, calls, gaps, late, losses, queued, host, tables.blocking_streams, amounts_ns
    )

"""Idle time from GPU times: the gaps in the union of kernels, copies and fills, found in bounded memory.

Work that has no times may have been running from when it was sent until later work of its stream began, or a
synchronisation found it done. Gaps in that time are only perhaps idle.
"""

from dataclasses import dataclass

import numpy as np

from pushtrace.trace.batch import Batch
from pushtrace.trace.columns import I64, U64, Bool, Columns, Mask, distinct, is_among, lookup, rows_by_value
from pushtrace.trace.gpu_clock import Times
from pushtrace.trace.idle_intervals import IdleIntervals, IdleTimeline, ShortIntervals
from pushtrace.trace.intervals import NEVER
from pushtrace.trace.masks import is_gpu_work
from pushtrace.trace.schema import Op
from pushtrace.trace.steps import WORKING

MOST_INTERVALS = 1 << 17
"""Beyond this many, the shortest are kept only as sums. Totals over the whole run stay exact."""
_UNKNOWN_STREAM = np.uint64(2**64 - 1)


class GpuWork(Columns):
    """Kernels, copies and fills."""

    begin_ns: I64
    end_ns: I64
    """If either time is missing, both are the earliest at which it can have begun."""
    done_by_ns: I64
    """The latest at which it can have ended. It is `NEVER` until something shows that it has."""
    sent_ns: I64
    entry: I64
    """The entry's number."""
    record: I64
    stream: U64
    gpu: I64
    has_times: Bool
    is_programs: Bool
    """The program asked for it. The driver also fills memory of its own, as when it makes a context."""


class Waits(Columns):
    """Each shows that the work which was sent to its stream before `since_ns` had ended by `done_by_ns`."""

    since_ns: I64
    done_by_ns: I64
    stream: U64
    is_of_context: Bool


def gpu_work(batch: Batch, of_entries: Mask | None = None) -> GpuWork:
    """A batch's work, or that of a mask of its entries. The set-up that a pause keeps is left out."""
    ops, entries, calls = batch.operations, batch.entries, batch.calls
    is_kept = ~entries.is_setup if of_entries is None else ~entries.is_setup & of_entries
    rows = np.flatnonzero(is_gpu_work(batch) & is_kept[ops.entry])
    unreadable = np.flatnonzero(entries.is_unreadable & is_kept)
    entry = np.concatenate([ops.entry[rows], unreadable], dtype=np.int64)
    rows = np.append(rows, np.full(len(unreadable), -1))
    begin_ns, end_ns = lookup(ops.gpu_begin_ns, rows, -1), lookup(ops.gpu_end_ns, rows, -1)
    has_times, sent_ns = (begin_ns >= 0) & (end_ns >= 0), entries.time_ns[entry]
    done_by_ns = np.where(end_ns >= 0, end_ns, NEVER)
    begin_ns = np.where(begin_ns >= 0, begin_ns, np.minimum(sent_ns, done_by_ns))
    is_asked_for = lookup(is_among(calls.kind, WORKING), entries.call, False)[entry]
    is_kernel = lookup(ops.op, rows, Op.UNRESOLVED) == Op.LAUNCH
    is_own = ~lookup(ops.is_internal, rows, True) & (is_kernel | (entries.call[entry] < 0))
    return GpuWork.of(
        begin_ns=begin_ns,
        end_ns=np.where(has_times, end_ns, begin_ns),
        done_by_ns=done_by_ns,
        sent_ns=sent_ns,
        entry=entries.number[entry],
        record=entries.record[entry],
        stream=np.append(calls.stream_key, _UNKNOWN_STREAM)[entries.call][entry],
        gpu=entries.gpu[entry],
        has_times=has_times,
        is_programs=is_asked_for | is_own,
    )


@dataclass(frozen=True)
class GpuTimeline(IdleTimeline):
    """The idle time of one GPU, or the time in which all of several were idle."""

    first_ns: int = NEVER
    """When the program's first kernel, copy or fill began."""
    last_ns: int = 0
    """When its last ended."""
    timed: int = 0
    """How many kernels, copies and fills have times."""
    untimed: int = 0

    @property
    def intervals(self) -> IdleIntervals:
        """Those between the first work and the last that were measured. A long run keeps only the longest."""
        found = self.all_intervals
        return found[found.is_measured & (found.begin_ns >= self.first_ns) & (found.end_ns <= self.last_ns)]


def _first_after(waits: Waits, sent_ns: Times) -> Times:
    """The earliest `done_by_ns` of the waits that began after each of these times."""
    waits = waits[np.argsort(waits.since_ns)]
    earliest: Times = np.minimum.accumulate(np.append(waits.done_by_ns, NEVER)[::-1])[::-1]
    return earliest[np.searchsorted(waits.since_ns, sent_ns, "right")]


def _bound_untimed(work: GpuWork, waits: Waits) -> None:
    """Fill in `done_by_ns` from the waits, and from later work in the same stream."""
    done_by_ns = work.rows["done_by_ns"]
    unbounded = np.flatnonzero(done_by_ns == NEVER)
    for stream, among in rows_by_value(work.stream[unbounded]):
        later = work[(work.stream == stream) & work.has_times & (work.stream != _UNKNOWN_STREAM)]
        proofs = Waits.of(since_ns=later.sent_ns, done_by_ns=later.begin_ns)
        proofs = Waits.concatenate([proofs, waits[waits.is_of_context | (waits.stream == stream)]])
        done_by_ns[unbounded[among]] = _first_after(proofs, work.sent_ns[unbounded[among]])


def _summed(short: ShortIntervals, most: int) -> ShortIntervals:
    """Sums of neighbours, each of which holds about the same time."""
    short = short[np.argsort(short.end_ns, kind="stable")]
    running_ns = np.cumsum(short.at_most_ns + short.unmeasured_ns)
    firsts = np.unique(running_ns // (running_ns[-1] // most + 1), return_index=True)[1]
    totals = {name: np.add.reduceat(short.rows[name], firsts) for name in short.dtype.names or ()}
    return ShortIntervals.of(**totals | {"end_ns": np.maximum.reduceat(short.end_ns, firsts)})


class GapsBuilder:
    """Work may come in any order, so it is held until no work that begins earlier can come."""

    def __init__(self, most_intervals: int) -> None:
        self._most_intervals = most_intervals
        self._held, self._intervals, self._short = GpuWork(), [IdleIntervals()], ShortIntervals()
        self._busy_until_ns = self._done_by_ns = self._sent_ns = 0
        """The latest `end_ns`, known `done_by_ns` and `sent_ns` of the work that has been let go."""
        self._first_ns, self._last_ns, self._timed, self._untimed = NEVER, 0, 0, 0

    def add(self, work: GpuWork, waits: Waits, pauses_ns: Times) -> None:
        self._first_ns = int(work.begin_ns.min(where=work.is_programs, initial=self._first_ns))
        ends_ns = np.where(work.done_by_ns == NEVER, work.end_ns, work.done_by_ns)
        self._last_ns = int(ends_ns.max(where=work.is_programs, initial=self._last_ns))
        self._timed += int(work.has_times.sum())
        self._untimed += int((~work.has_times).sum())
        # An empty row just before each pause ends the measured part of the gap that the pause falls in.
        before_ns = pauses_ns - 1
        edges = GpuWork.of(begin_ns=before_ns, end_ns=before_ns, sent_ns=before_ns, entry=NEVER, record=NEVER)
        self._held = GpuWork.concatenate([self._held, work, edges])
        _bound_untimed(self._held, waits)

    def advance(self, horizon_ns: int, interruptions_ns: Times) -> None:
        """Find the gaps before a time, after which all work that is still to come begins."""
        ready = np.flatnonzero(self._held.begin_ns < horizon_ns)
        work = self._held[ready[np.lexsort((self._held.sent_ns[ready], self._held.begin_ns[ready]))]]
        busy_until_ns = np.maximum.accumulate(np.append(self._busy_until_ns, work.end_ns))
        done_by_ns = np.maximum.accumulate(np.append(self._done_by_ns, work.done_by_ns))
        sent_ns = np.maximum.accumulate(np.append(self._sent_ns, work.sent_ns))
        next_ns = np.append(work.begin_ns, NEVER if horizon_ns == NEVER else 0)
        rows = np.flatnonzero((next_ns > busy_until_ns) & (busy_until_ns > 0))
        since, until = np.searchsorted(interruptions_ns, [sent_ns[rows], next_ns[rows]], "right")
        self._intervals.append(
            IdleIntervals.of(
                begin_ns=busy_until_ns[rows],
                certain_ns=np.clip(done_by_ns[rows], busy_until_ns[rows], next_ns[rows]),
                end_ns=next_ns[rows],
                entry=np.append(work.entry, NEVER)[rows],
                record=np.append(work.record, NEVER)[rows],
                is_measured=since == until,
            )
        )
        self._busy_until_ns, self._sent_ns = int(busy_until_ns[-1]), int(sent_ns[-1])
        self._done_by_ns = int(work.done_by_ns.max(where=work.done_by_ns != NEVER, initial=self._done_by_ns))
        # The last work of each stream that may still be running is held on, as if it had only just begun.
        running = work[np.flatnonzero(work.done_by_ns == NEVER)[::-1]]
        running = running[distinct(running.stream)[0]]
        running.rows["begin_ns"] = running.rows["end_ns"] = self._busy_until_ns
        self._held = GpuWork.concatenate([running, self._held[self._held.begin_ns >= horizon_ns]])
        if sum(map(len, self._intervals)) > self._most_intervals:
            self._sum_shortest()

    def finish(self, interruptions_ns: Times) -> GpuTimeline:
        self.advance(NEVER, interruptions_ns)
        totals = self._first_ns, self._last_ns, self._timed, self._untimed
        return GpuTimeline(IdleIntervals.concatenate(self._intervals), self._short, *totals)

    def _sum_shortest(self) -> None:
        found = IdleIntervals.concatenate(self._intervals)
        lengths_ns = found.end_ns - found.begin_ns
        is_short = (found.begin_ns >= self._first_ns) & (found.end_ns <= self._last_ns)
        is_short[np.argpartition(-lengths_ns, self._most_intervals // 2)[: self._most_intervals // 2]] = False
        short = ShortIntervals.of(
            end_ns=found.end_ns,
            at_least_ns=(found.end_ns - found.certain_ns) * found.is_measured,
            at_most_ns=lengths_ns * found.is_measured,
            unmeasured_ns=lengths_ns * ~found.is_measured,
        )[is_short]
        self._intervals = [found[~is_short]]
        if len(short):
            self._short = _summed(ShortIntervals.concatenate([self._short, short]), self._most_intervals)

"""Bounds on idle time, without GPU times: when no channel had commands left, less the time of kernels.

Such a recording does not say when a kernel ends. Its end is bounded by what waited for it: the next entry of
its stream acquires its semaphore only if it is still running, and a synchronisation returns just after it.
"""

import numpy as np
from numpy.typing import NDArray

from pushtrace.trace.batch import Batch
from pushtrace.trace.columns import I64, U64, Bool, Mask, Rows, any_by, lookup, next_alike
from pushtrace.trace.gpu_clock import Times
from pushtrace.trace.idle_intervals import IdleIntervals, synchronisations
from pushtrace.trace.intervals import NEVER
from pushtrace.trace.long_table import Collector, LongColumns
from pushtrace.trace.masks import is_named
from pushtrace.trace.progress import Progress
from pushtrace.trace.schema import Op

QUICK_WAIT_NS = 30_000
"""A synchronisation with nothing to wait for usually returns sooner than this."""
_REAL_WAIT_NS = 100_000
"""On a busy host it can take longer, so only one that lasts this long proves that a kernel was running."""
CLOCK_LEAD_NS = 10_000
"""More than the latency of the quickest entry nearby, which is how much too early a release seems."""
_NO_STREAM = np.uint64(2**64 - 1)


def _busy_spans(progress: Progress, rows: Rows, is_followed: Mask) -> tuple[Times, Mask, Mask]:
    """For these entries: until when some channel was busy, whose end is unknown, and which never pass."""
    samples = progress.samples
    records, begins = samples.record[rows], samples.time_ns[rows]
    # An entry keeps its channel busy until it is passed, or until the next entry is sent behind it.
    following = next_alike(np.where(is_followed, samples.channel[rows], -1))
    following_record = lookup(records, following, NEVER)
    passed_record = lookup(samples.record, progress.passed_by[rows], NEVER)
    interruption = np.append(progress.interruptions, NEVER)[
        np.searchsorted(progress.interruptions, records, "right")
    ]
    is_seen = is_followed & (np.minimum(passed_record, following_record) < interruption)
    passed_ns = progress.passed_ns(rows)
    ends = np.where(is_seen, np.where(passed_record <= following_record, passed_ns, begins[following]), -1)
    is_end_unknown = (ends < 0) | ((interruption <= np.append(records[1:], NEVER)) & (interruption != NEVER))
    # A channel that is never seen to pass its last entry may have been busy from then on.
    is_never_passed = is_followed & ~is_seen & (interruption == NEVER)
    return np.maximum.accumulate(np.maximum(begins, ends)), is_end_unknown, is_never_passed


def _without_commands(progress: Progress) -> IdleIntervals:
    """The intervals in which no channel had commands left. `certain_ns` is not filled in."""
    samples = progress.samples
    is_followed = progress.advances & ~samples.is_setup
    rows = np.flatnonzero(is_followed | samples.has_commands)
    busy_until, is_end_unknown, is_never_passed = _busy_spans(progress, rows, is_followed[rows])
    next_begins = np.append(samples.time_ns[rows], NEVER)[1:]
    last = np.flatnonzero(next_begins > busy_until)
    unknown_ends = np.diff(np.cumsum(is_end_unknown)[last], prepend=0) + np.cumsum(is_never_passed)[last]
    return IdleIntervals.of(
        begin_ns=busy_until[last],
        end_ns=next_begins[last],
        entry=np.append(samples.entry[rows], NEVER)[last + 1],
        record=np.append(samples.record[rows], NEVER)[last + 1],
        is_measured=unknown_ends == 0,
    )


class _StreamEvents(LongColumns):
    """The entries that run a kernel or follow one in its stream, and the synchronisations that succeeded."""

    record: I64
    stream: U64
    entry: I64
    busy_until_ns: I64
    """If it is the first to wait for a kernel, that kernel was still running at this time."""
    done_by_ns: I64
    """In the same case, the kernel had ended by this time."""
    is_launch: Bool
    waits_for_context: Bool


class _Acquires(LongColumns):
    record: I64
    released_by_entry: I64
    busy_until_ns: I64
    """The driver sends an acquire only if the kernel is still running when the call begins."""


def _latest(records: NDArray[np.int64], times_ns: Times, up_to: NDArray[np.int64]) -> Times:
    """For each record number in `up_to`, the latest of the times that the file has given by then."""
    order = np.argsort(records, kind="stable")
    latest: Times = np.maximum.accumulate(np.append(0, times_ns[order]))
    return latest[np.searchsorted(records[order], up_to, "right")]


def _first_waiters(events: _StreamEvents, acquires: _Acquires) -> tuple[Times, _StreamEvents, _Acquires]:
    """For each launch, the first record that waits for its kernel; then those events and acquires."""
    launches, of_context = np.flatnonzero(events.is_launch), np.flatnonzero(events.waits_for_context)
    in_stream = next_alike(events.stream)[launches]
    waiter = np.minimum(
        np.where(in_stream < 0, len(events), in_stream),
        np.append(of_context, len(events))[np.searchsorted(of_context, launches)],
    )
    waited_at = np.append(events.record, NEVER)[waiter]

    launched = events.entry[launches]
    acquires = acquires[np.isin(acquires.released_by_entry, launched)]
    by_number = np.argsort(launched, kind="stable")
    awaited = by_number[np.searchsorted(launched[by_number], acquires.released_by_entry)]
    is_later = acquires.record > events.record[launches[awaited]]
    running_until = waited_at.copy()
    np.minimum.at(running_until, awaited[is_later], acquires.record[is_later])
    acquires = acquires[acquires.record == running_until[awaited]]
    return running_until, events[waiter[(running_until == waited_at) & (waiter < len(events))]], acquires


def _less_kernels(gaps: IdleIntervals, events: _StreamEvents, acquires: _Acquires) -> IdleIntervals:
    """A kernel may be running from its launch until the first record that waits for it. It changes `gaps`."""
    running_until, waits, acquires = _first_waiters(events, acquires)
    rows, records = gaps.rows, gaps.record
    done_by_ns = np.maximum(
        rows["begin_ns"] + CLOCK_LEAD_NS, _latest(waits.record, waits.done_by_ns, records)
    )
    for each in (waits, acquires):
        np.maximum(rows["begin_ns"], _latest(each.record, each.busy_until_ns, records), out=rows["begin_ns"])
    may_be_running = _latest(events.record[events.is_launch], running_until, records - 1) >= records
    rows["certain_ns"] = np.where(
        may_be_running, rows["end_ns"], done_by_ns.clip(rows["begin_ns"], rows["end_ns"])
    )
    return gaps[rows["begin_ns"] < rows["end_ns"]]


class BoundsBuilder:
    """Feed it every batch of a pass that has `Want.OPERATIONS`, whole."""

    def __init__(self) -> None:
        self._events, self._acquires = Collector(_StreamEvents), Collector(_Acquires)

    def add(self, batch: Batch) -> None:
        self._add_entries(batch)
        self._add_synchronisations(batch)

    def finish(self, progress: Progress) -> IdleIntervals:
        if not progress.clocks:
            return IdleIntervals()
        gaps = _without_commands(progress)
        return _less_kernels(gaps, self._events.take(sorted_by="record"), self._acquires.take())

    def _add_entries(self, batch: Batch) -> None:
        entries, ops = batch.entries, batch.operations
        senders = batch.calls[entries.call[entries.call >= 0]]
        sender = np.where(entries.call < 0, -1, np.cumsum(entries.call >= 0) - 1)
        is_launch = any_by(ops.entry[ops.op == Op.LAUNCH], len(entries))
        transfers = any_by(ops.entry[(ops.op == Op.COPY) | (ops.op == Op.FILL)], len(entries))
        records_event = is_named(batch, senders, "cuEventRecord")
        follows = (transfers & (sender >= 0)) | lookup(records_event, sender, False)
        streams = np.append(np.where(senders.has_stream, senders.stream_key, _NO_STREAM), _NO_STREAM)[sender]
        events = _StreamEvents.of(
            record=entries.record, stream=streams, entry=entries.number, is_launch=is_launch
        )
        self._events.add(events[is_launch | follows])
        acquires = ops[(ops.op == Op.ACQUIRE) & (ops.released_by_entry >= 0)]
        self._acquires.add(
            _Acquires.of(
                record=entries.record[acquires.entry],
                released_by_entry=acquires.released_by_entry,
                busy_until_ns=lookup(senders.begin_ns, sender[acquires.entry], 0),
            )
        )

    def _add_synchronisations(self, batch: Batch) -> None:
        calls, waits_for_context = synchronisations(batch)
        has_waited = (calls.polls == 1) & (calls.host_ns > _REAL_WAIT_NS)
        self._events.add(
            _StreamEvents.of(
                record=calls.record,
                stream=np.where(calls.has_stream, calls.stream_key, _NO_STREAM),
                busy_until_ns=np.where(has_waited, calls.end_ns - QUICK_WAIT_NS, 0),
                done_by_ns=calls.end_ns,
                waits_for_context=waits_for_context,
            )
        )

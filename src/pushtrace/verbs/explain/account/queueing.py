"""Work that was ready to run, and waited behind another stream's.

Work is ready once it has been sent, its stream's earlier work has ended, and so has all that it waits for.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pushtrace.trace.columns import (
    I64,
    U8,
    Columns,
    Mask,
    Rows,
    distinct,
    latest_where,
    lookup,
    previous,
    rows_by_value,
)
from pushtrace.trace.intervals import NEVER
from pushtrace.trace.progress import Progress
from pushtrace.trace.spans import Times
from pushtrace.verbs.explain.account.causes import CallCauses, Cause, greatest_earlier, previous_in_group
from pushtrace.verbs.explain.work import LEGACY_STREAMS, Work, WorkTables

LATENCY_NS = 50_000
"""Ready work begins within microseconds. After this long, something held it up."""
_FULL_SHARE = 0.75
"""If kernels occupy this much of the GPU, work that waits could not have run beside them."""
_SIZE_RATIO = 8
"""A blocker is this much larger. Copies of like size wait for the bus, which no order would spare them."""
_MOST_HOPS = 8
"""How many events in a row are followed from stream to stream."""


class Queued(Columns):
    begin_ns: I64
    end_ns: I64
    row: I64
    """Of the work that waited."""
    blocker: I64
    """The row of the work that it waited behind, which may be a load or on the default stream."""
    awaited: I64
    """For those two, the row of the work that the blocker itself waited for."""
    cause: U8


class _Order(NamedTuple):
    """Each has a value for each row of `Work`."""

    stream_done_ns: Times
    """When the earlier work of its stream ended."""
    ready_ns: Times
    done_ns: Times


def _order(tables: WorkTables) -> _Order:
    work = tables.work
    waiters = tables.rows_of_calls(tables.dependencies.call)
    awaited = tables.rows_of_calls(tables.dependencies.awaited_call)
    is_open = (waiters >= 0) & (awaited < 0)
    crosses = (waiters >= 0) & (awaited >= 0) & (work.stream[waiters] != work.stream[awaited])
    done_ns = np.maximum(work.gpu_end_ns, work.sent_ns)
    for _ in range(_MOST_HOPS):
        stream_done_ns = greatest_earlier(work.stream, done_ns, 0)
        ready_ns = np.maximum(stream_done_ns, work.sent_ns)
        np.maximum.at(ready_ns, waiters[crosses], done_ns[awaited[crosses]])
        earlier_ns, done_ns = done_ns, np.where(work.record >= 0, np.maximum(done_ns, ready_ns), done_ns)
        if (earlier_ns == done_ns).all():
            break
    ready_ns[waiters[is_open]] = NEVER
    return _Order(stream_done_ns, ready_ns, done_ns)


def _on_channels(work: Work, order: _Order, waits: Mask) -> Queued:
    """A channel takes its entries in order, so one that waits for its own stream holds up all behind it."""
    ahead = previous_in_group(work.channel, work.record >= 0)
    rows = np.flatnonzero(
        waits & (ahead >= 0) & (work.stream != work.stream[ahead]) & (work.call[ahead] >= 0)
    )
    ends_ns = np.minimum(work.gpu_begin_ns[rows], order.done_ns[ahead[rows]])
    return Queued.of(
        begin_ns=order.ready_ns[rows],
        end_ns=ends_ns,
        row=rows,
        blocker=ahead[rows],
        cause=Cause.SHARED_CHANNEL,
    )


def _on_copy_engines(work: Work, order: _Order) -> Queued:
    """Each direction has an engine, which finishes one copy before it turns to another channel."""
    copies = np.flatnonzero(work.uses_copy_engine & (work.gpu_end_ns >= 0) & (work.kernels == 0))
    found = []
    _, engines = distinct(work.gpu[copies], work.source[copies], work.destination[copies])
    for _, among in rows_by_value(engines):
        rows = copies[among][np.argsort(work.gpu_end_ns[copies[among]], kind="stable")]
        sizes = work.bytes[rows]
        # A series of small copies all waited for the large one before them.
        drops = np.flatnonzero(sizes[:-1] >= _SIZE_RATIO * sizes[1:])
        latest = np.searchsorted(drops, np.arange(len(rows))) - 1
        ahead = lookup(rows[drops], latest, -1)
        is_behind = (ahead >= 0) & (work.stream[ahead] != work.stream[rows])
        is_behind &= work.bytes[ahead] >= _SIZE_RATIO * sizes
        rows, ahead = rows[is_behind], ahead[is_behind]
        begins_ns, ends_ns = order.ready_ns[rows], work.gpu_end_ns[ahead]
        found.append(
            Queued.of(begin_ns=begins_ns, end_ns=ends_ns, row=rows, blocker=ahead, cause=Cause.COPY_QUEUEING)
        )
    return Queued.concatenate(found)


def _behind_default_stream(tables: WorkTables, order: _Order) -> Queued:
    """Work on the legacy default stream waits for all blocking streams, and then they all wait for it."""
    work, found = tables.work, []
    for _, among in rows_by_value(work.gpu):
        streams, ends_ns = work.stream[among], work.gpu_end_ns[among]
        is_blocking = np.isin(streams, tables.blocking_streams) & (ends_ns >= 0)
        busy_until_ns = np.maximum.accumulate(np.where(is_blocking, ends_ns, 0))
        blockers = latest_where(np.isin(streams, LEGACY_STREAMS) & (work.call[among] >= 0))
        follows = is_blocking & (blockers >= 0)
        rows, until_ns = among[follows], busy_until_ns[blockers[follows]]
        queued = Queued.of(
            begin_ns=np.maximum(work.sent_ns[rows], order.stream_done_ns[rows]),
            end_ns=until_ns,
            row=rows,
            blocker=among[blockers[follows]],
            awaited=among[np.searchsorted(busy_until_ns, until_ns)],
            cause=Cause.DEFAULT_STREAM,
        )
        found.append(queued[work.gpu_begin_ns[rows] >= until_ns])
    return Queued.concatenate(found)


def _behind_loads(work: Work, calls: CallCauses, order: _Order) -> Queued:
    """A load may wait until all streams are idle, and meanwhile hold a lock that other threads need."""
    sends, found = np.flatnonzero(work.sends & (work.call >= 0)), []
    busy_until_ns = np.maximum.accumulate(work.gpu_end_ns)
    loads = np.flatnonzero(calls.cause == Cause.LOADING)
    freed_ns = previous(busy_until_ns, -1)[loads]
    over_ns = np.maximum(work.end_ns[loads], work.gpu_begin_ns[loads])
    # The load was over only once the GPU was free, and that took most of its time.
    waited_ns = freed_ns - work.begin_ns[loads]
    waited = (freed_ns <= over_ns) & (waited_ns > np.maximum(over_ns - freed_ns, LATENCY_NS))
    begins_ns, threads = work.begin_ns[sends], work.thread[sends]
    for load, until_ns in zip(loads[waited].tolist(), freed_ns[waited].tolist(), strict=True):
        first, end = np.searchsorted(begins_ns, [work.begin_ns[load], until_ns])
        own = first + np.flatnonzero(threads[first : end + 1] == work.thread[load])[:1]
        others = sends[first:end][work.end_ns[sends[first:end]] >= until_ns]
        rows = np.union1d(sends[own], others)
        since_ns = np.where(work.thread[rows] == work.thread[load], work.begin_ns[load], work.begin_ns[rows])
        found.append(
            Queued.of(
                begin_ns=np.maximum(since_ns, order.stream_done_ns[rows]),
                end_ns=until_ns,
                row=rows,
                blocker=load,
                awaited=np.searchsorted(busy_until_ns, until_ns),
                cause=Cause.BLOCKING_LOAD,
            )
        )
    return Queued.concatenate(found)


def _occupied_share(work: Work, queued: Queued) -> NDArray[np.float64]:
    """How much of the GPU the kernels occupied during each wait."""
    kernels = work[(work.filling_ns > 0) & (work.gpu_ns > 0)]
    if not kernels:
        return np.zeros(len(queued))
    rates = kernels.filling_ns / kernels.gpu_ns
    times_ns = np.append(kernels.gpu_begin_ns, kernels.gpu_end_ns)
    order = np.argsort(times_ns, kind="stable")
    times_ns, levels = times_ns[order], np.cumsum(np.append(rates, -rates)[order]).clip(0, 1)
    totals_ns = np.append(0, np.cumsum(levels[:-1] * np.diff(times_ns)))
    before, after = (np.interp(each, times_ns, totals_ns) for each in (queued.begin_ns, queued.end_ns))
    shares: NDArray[np.float64] = (after - before) / (queued.end_ns - queued.begin_ns)
    return shares


def queued_by_times(tables: WorkTables, calls: CallCauses) -> Queued:
    work = tables.work
    sends = work.sends & (work.call >= 0)
    if not sends.any() or np.ptp(work.stream[sends]) == 0:
        return Queued()
    order = _order(tables)
    waits = sends & (work.gpu_begin_ns - LATENCY_NS > order.ready_ns)
    # On a copy channel, a copy behind one of like size waits for the bus.
    queued = Queued.concatenate(
        [
            _behind_loads(work, calls, order),
            _behind_default_stream(tables, order),
            _on_channels(work, order, waits & ~work.uses_copy_engine),
            _on_copy_engines(work, order),
        ]
    )
    queued = queued[queued.end_ns - LATENCY_NS > queued.begin_ns]
    return queued[_occupied_share(work, queued) < _FULL_SHARE] if queued else queued


def queued_by_samples(work: Work, progress: Progress) -> Queued:
    """Without GPU times: work behind another stream's wait, until the last sample that shows it there."""
    in_streams, sends, found = np.flatnonzero((work.record >= 0) & (work.call >= 0)), work.sends, []
    for channel, among in rows_by_value(work.channel[in_streams]):
        rows = in_streams[among]
        if np.ptp(work.stream[rows]) == 0:
            continue
        samples = progress.rows_of(work.record[rows])
        waits = np.flatnonzero(work.acquires[rows[:-1]] & progress.has_counter[samples[:-1]])
        waits = waits[sends[rows[waits + 1]] & (work.stream[rows[waits]] != work.stream[rows[waits + 1]])]
        passed_by: Rows = progress.passed_by[samples[waits]]
        passed_by[passed_by < 0] = len(progress.samples)
        of_channel = np.flatnonzero(progress.samples.channel == channel)
        last_seen_ns = progress.samples.time_ns[of_channel[np.searchsorted(of_channel, passed_by) - 1]]
        behind, ahead = rows[waits + 1], rows[waits]
        found.append(
            Queued.of(
                begin_ns=work.sent_ns[behind],
                end_ns=last_seen_ns,
                row=behind,
                blocker=ahead,
                cause=Cause.SHARED_CHANNEL,
            )
        )
    queued = Queued.concatenate(found)
    return queued[queued.end_ns > queued.begin_ns]

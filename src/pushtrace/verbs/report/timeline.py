"""Lays a process's calls and entries on the timeline, until its share of the limits is used."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pushtrace.trace.batch import Batch
from pushtrace.trace.call_sites import Site, site_name
from pushtrace.trace.columns import Mask, Rows, any_by, distinct, lookup, rows_from
from pushtrace.trace.idle import IdleIntervals
from pushtrace.trace.joins import find, mapped
from pushtrace.trace.masks import has_succeeded
from pushtrace.trace.progress import queue_depth
from pushtrace.trace.reader import ProcessReader
from pushtrace.trace.schema import Calls, Op
from pushtrace.trace.selection import UNNAMED
from pushtrace.trace.signature import PER_THREAD_STREAM, Kind
from pushtrace.trace.stream_work import is_stream_work, stream_name
from pushtrace.verbs.explain.purposes import PURPOSES, purposes_of
from pushtrace.verbs.report.gpu_work import GpuWork
from pushtrace.verbs.report.lanes import Item, Lanes
from pushtrace.verbs.report.limits import Quotas, Slowest
from pushtrace.verbs.report.tracks import NONE, Column, LaneKind, Launch, Table
from pushtrace.verbs.stats.launches import indirect_launches, ran_their_kernels

TONES = (*PURPOSES, "queries")
"""What a call is coloured by."""
_KERNELS_AN_OUTLIER = 16
"""This many kernels take about the room of one call, so they count as one outlier."""


class Senders(NamedTuple):
    """A batch's calls and its entries of no call, in the order of the timeline. Each is a row of the page."""

    call: Rows
    """A row of the batch's calls, or -1."""
    first_entry: Rows
    entry_count: Rows

    @classmethod
    def of(cls, batch: Batch) -> "Senders":
        calls, orphans = batch.calls, np.flatnonzero(batch.entries.call < 0)
        return cls(
            np.append(np.arange(len(calls)), np.full(len(orphans), -1)),
            np.append(calls.first_entry, orphans),
            np.append(calls.entry_count, np.ones_like(orphans)),
        ).at(np.argsort(np.append(calls.order, batch.entries.order[orphans]), kind="stable"))

    def at(self, rows: Rows | Mask) -> "Senders":
        return Senders(*(column[rows] for column in self))

    def entries(self) -> Rows:
        return rows_from(self.first_entry, self.entry_count)

    def column(self, of_calls: NDArray[Any], of_entries: NDArray[Any]) -> Column:
        """A column of the calls, with the entry's value where there is no call."""
        values = lookup(of_calls, self.call, 0).astype(np.int64, copy=False)
        values[self.call < 0] = of_entries[self.first_entry[self.call < 0]]
        return values


def _stream_names(calls: Calls) -> tuple[list[str], Rows]:
    """The names of these calls' streams, and the index of each call's. It is empty for a call without one."""
    threads = calls.thread * (calls.stream == PER_THREAD_STREAM)
    firsts, groups = distinct(calls.has_stream, calls.stream, threads)
    keys = (column[firsts].tolist() for column in (calls.has_stream, calls.stream, threads))
    return [stream_name(*key) if has_stream else "" for has_stream, *key in zip(*keys, strict=True)], groups


def _launch_outcomes(batch: Batch) -> Column:
    calls = batch.calls
    is_captured = (
        (calls.kind == Kind.LAUNCH) & has_succeeded(calls) & calls.may_be_captured & ~calls.is_contested
    )
    return np.select([ran_their_kernels(batch), is_captured], [Launch.RAN, Launch.CAPTURED], Launch.NOT_RUN)


class TimelineBuilder:
    def __init__(
        self,
        lanes: Lanes,
        quotas: Quotas,
        process: ProcessReader,
        site_of: Callable[[Batch, int], Site | None],
    ) -> None:
        """`site_of` gives the program's line in a stack."""
        self._lanes, self._tracks, self._quotas, self._site_of = lanes, lanes.tracks, quotas, site_of
        self._is_lossy = bool(process.lost)
        self._slowest = Slowest()
        self._first_row = len(lanes.tracks.entries)
        self._waits = Table("release", "acquire")
        """The numbers of entries."""

    def add(self, batch: Batch, senders: Senders) -> Senders:
        """It takes a batch of chosen rows, and gives the senders that are kept one by one."""
        calls, entries = batch.calls, batch.entries
        begins_ns = senders.column(calls.begin_ns, entries.time_ns) - self._lanes.origin_ns
        own_ns = np.where(calls.has_returned, (calls.end_ns - calls.begin_ns).clip(0), NONE)
        durations_ns = lookup(own_ns, senders.call, 0)
        self._lanes.cover(begins_ns, durations_ns)
        is_query = lookup((calls.kind == Kind.QUERY) & (calls.entry_count == 0), senders.call, False)
        work = GpuWork(batch)
        is_kept = self._keep(
            batch, senders, is_query, work.count_in(senders.first_entry, senders.entry_count)
        )
        self._leave_out(batch, senders.at(~is_kept), is_query[~is_kept])

        kept = senders.at(is_kept)
        tones = np.where(is_query[is_kept], TONES.index("queries"), kept.column(*purposes_of(batch)))
        self._add_calls(batch, kept, begins_ns[is_kept], durations_ns[is_kept], tones)
        kept_entries, entry_rows = kept.entries(), np.full(len(entries), NONE)
        entry_rows[kept_entries] = len(self._tracks.entries) + np.arange(len(kept_entries))
        work.add_to(self._lanes, entry_rows)
        self._add_runs(batch, entry_rows)
        self._add_entries(batch, kept_entries, np.repeat(tones != TONES.index("contexts"), kept.entry_count))
        return kept

    def finish(self, idle: IdleIntervals, *, has_times: bool) -> None:
        """Add the GPU's idle time, and the arrows: a wait may be released by a later call."""
        self._add_idle(idle, "idle" if has_times else "certainly idle")
        releases, acquires = map(self._rows_of, self._waits.columns().values())
        is_shown = (releases != NONE) & (acquires != NONE) & (releases != acquires)
        self._tracks.arrows.add(releases[is_shown], acquires[is_shown])

    def _add_idle(self, idle: IdleIntervals, certainly: str) -> None:
        rows = self._rows_of(idle.entry)
        parts = {"perhaps idle": (idle.begin_ns, idle.certain_ns), certainly: (idle.certain_ns, idle.end_ns)}
        for name, (begin_ns, end_ns) in parts.items():
            shown = (rows != NONE) & (begin_ns < end_ns)
            self._tracks.spans.add(
                self._lanes.shared("idle", int(shown.sum())),
                begin_ns[shown] - self._lanes.origin_ns,
                (end_ns - begin_ns)[shown],
                self._tracks.names[name],
                rows[shown],
            )

    def _rows_of(self, numbers: Column) -> Column:
        """The row of each of these entries on the timeline, or `NONE` if it is not there."""
        rows = find(self._tracks.entries["number"][self._first_row :], numbers)
        return np.where(rows == NONE, NONE, rows + self._first_row)

    def _keep(self, batch: Batch, senders: Senders, is_query: Mask, ran: Column) -> Mask:
        quotas, calls, sent = self._quotas, batch.calls, senders.entry_count
        as_call = quotas.calls.admits(~is_query) & quotas.entries.admits(sent) & quotas.kernels.admits(ran)
        fits = np.where(is_query, quotas.queries.admits(is_query), as_call) & (quotas.text_bytes.left > 0)
        quotas.queries.use(fits & is_query)
        quotas.calls.use(fits & ~is_query)
        quotas.entries.use(sent[fits])
        quotas.kernels.use(ran[fits])
        kinds = calls.signature.astype(np.int64) << 32 | calls.kernel
        is_outlier = self._slowest.exceeded_by(kinds, calls.host_ns) | ~calls.has_returned
        kept: Mask = fits | quotas.admit_outliers(
            lookup(is_outlier, senders.call, False) & ~fits, 1 + sent + ran // _KERNELS_AN_OUTLIER
        )
        return kept

    def _leave_out(self, batch: Batch, senders: Senders, is_query: Mask) -> None:
        lanes, calls, entries = self._lanes, batch.calls, senders.entries()
        items: dict[Item, Mask] = {"queries": is_query, "calls": ~is_query & (senders.call >= 0)}
        for item, is_item in items.items():
            rows = senders.call[is_item]
            lanes.leave_out(
                item, lanes.of("calls", calls.thread[rows]), calls.begin_ns[rows] - lanes.origin_ns
            )
        channel_lanes = self._channel_lanes(batch, entries, np.ones(len(entries), bool))
        lanes.leave_out("entries", channel_lanes, batch.entries.time_ns[entries] - lanes.origin_ns)

    def _channel_lanes(self, batch: Batch, entries: Rows, is_work: Mask) -> Column:
        lanes = self._lanes.of("channel", batch.entries.channel[entries])
        # A launch may upload its kernel's code on a channel that is not its stream's.
        has_work = any_by(batch.operations.entry[is_stream_work(batch.operations)], len(batch.entries))
        senders = np.where(has_work, batch.entries.call, NONE)[entries]
        for number in np.unique(lanes).tolist():
            lane = self._tracks.lanes[number]
            lane.has_work |= bool(is_work[lanes == number].any())
            if lane.key.owner is not None:
                lane.channel = batch.catalog.channels[lane.key.owner]
                own = senders[(lanes == number) & (senders >= 0)]
                lane.streams.update(filter(None, _stream_names(batch.calls[own])[0]))
        return lanes

    def _add_calls(
        self, batch: Batch, kept: Senders, begins_ns: Column, durations_ns: Column, tones: Column
    ) -> None:
        tracks, calls, catalog, has_call = self._tracks, batch.calls, batch.catalog, kept.call >= 0
        lanes = np.empty(len(has_call), np.int64)
        lanes[has_call] = self._lanes.of("calls", calls.thread[kept.call[has_call]])
        lanes[~has_call] = self._lanes.shared("orphans", int((~has_call).sum()))
        apis = np.array([tracks.names[signature.name] for signature in catalog.signatures], np.int64)
        orphan_names = np.where(
            batch.entries.candidate_count, tracks.names["ambiguous"], tracks.names["no call"]
        )
        names, groups = _stream_names(calls)
        streams = np.array([tracks.names[name] for name in names], np.int64)[groups]
        tracks.calls.add(
            lanes,
            lookup(calls.number, kept.call, 0),
            begins_ns,
            durations_ns,
            kept.column(apis[calls.signature], orphan_names),
            mapped(lookup(calls.kernel, kept.call, 0), lambda text: tracks.kernels[catalog.texts[text]]),
            tones,
            lookup(calls.result * calls.has_returned, kept.call, 0),
            kept.entry_count,
            lookup(calls.polls, kept.call, 1),
            lookup(calls.thread, kept.call, NONE),
            lookup(streams, kept.call, 0),
            mapped(lookup(calls.stack, kept.call, NONE), lambda stack: self._site_number(batch, stack)),
            lookup(_launch_outcomes(batch), kept.call, Launch.NOT_RUN),
        )

    def _site_number(self, batch: Batch, stack: int) -> int:
        site = self._site_of(batch, stack)
        return self._tracks.sites[site_name(site) if site else ""]

    def _add_runs(self, batch: Batch, rows: Rows) -> None:
        """`rows` has each entry's row on the timeline, or `NONE`."""
        tracks, launches = self._tracks, indirect_launches(batch).launches
        launches = launches[rows[launches.entry] != NONE]
        firsts, groups = distinct(launches.entry, launches.kernel)
        tracks.runs.add(
            rows[launches.entry[firsts]],
            mapped(
                launches.kernel[firsts], lambda text: tracks.kernels[batch.catalog.texts[text] or UNNAMED]
            ),
            np.bincount(groups),
        )

    def _add_entries(self, batch: Batch, kept: Rows, is_work: Mask) -> None:
        tracks, entries, operations = self._tracks, batch.entries[kept], batch.operations
        rows, times_ns = len(tracks.entries) + np.arange(len(kept)), entries.time_ns - self._lanes.origin_ns
        lanes = self._channel_lanes(batch, kept, is_work)
        ring_entries = mapped(entries.channel, lambda number: batch.catalog.channels[number].ring_entries)
        depths = queue_depth(entries)
        depths[depths > ring_entries] = NONE
        tracks.entries.add(lanes, entries.number, times_ns, entries.bytes, depths, entries.channel)

        follows_loss = entries.follows_gap & ~entries.is_unreadable & self._is_lossy
        spans: list[tuple[LaneKind, str, Mask]] = [
            ("doorbells", "", entries.opens_doorbell),
            ("gaps", "lost: unreadable", entries.is_unreadable),
            ("gaps", "lost: entries missing", follows_loss),
        ]
        for kind, name, shown in spans:
            lanes = self._lanes.shared(kind, int(shown.sum()))
            tracks.spans.add(lanes, times_ns[shown], 0, tracks.names[name], rows[shown])

        theirs = rows_from(entries.first_operation, entries.operation_count)
        releases = operations.released_by_entry[theirs]
        is_wait = (operations.op[theirs] == Op.ACQUIRE) & (releases >= 0)
        self._waits.add(releases[is_wait], np.repeat(entries.number, entries.operation_count)[is_wait])
        self._waits.add(batch.late_waits.released_by_entry, batch.late_waits.entry)

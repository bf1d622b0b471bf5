"""How far each stream has come: which entries may be unfinished, and what holds them up."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from pushtrace.trace.batch import Batch
from pushtrace.trace.columns import (
    I64,
    U64,
    Bool,
    Columns,
    Mask,
    Rows,
    any_by,
    distinct,
    lookup,
    previous,
    rows_by_value,
)
from pushtrace.trace.masks import has_succeeded, is_named, is_own_kernel
from pushtrace.trace.progress import ahead
from pushtrace.trace.schema import Calls, EventKind, Op
from pushtrace.trace.signature import PER_THREAD_STREAM, Kind
from pushtrace.trace.stream_work import is_stream_work

_WAITS_FOR_CONTEXT = ("cuCtxSynchronize", "cuCtxDestroy", "cuDevicePrimaryCtxReset")
_WAITS_FOR_STREAM = ("cuStreamSynchronize", "cuStreamQuery")
_WAITS_FOR_EVENT = ("cuEventSynchronize", "cuEventQuery")


class _Entries(Columns):
    number: I64
    order: I64
    stream: I64
    channel: I64
    submitted: I64
    """The value of the channel's progress counter that shows its work to have begun. Otherwise it is -1."""
    has_times: Bool


class _Semaphores(Columns):
    """Acquires and releases."""

    entry: I64
    address: U64
    value: U64
    released_by: I64
    is_acquire: Bool
    is_reduction: Bool


def _last_of_each(calls: Calls, keys: NDArray[np.uint64]) -> list[tuple[int, int]]:
    """Each distinct key, with the order of its last call."""
    return list(dict(zip(keys.tolist(), calls.order.tolist(), strict=True)).items())


class Streams:
    """Streams are numbered as they appear. What no stream sent counts as a stream of its channel's own."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[int, int, bool], int] = {}
        """By the GPU, the stream's key or the channel, and whether that is a key."""
        self.finished_before = np.zeros(0, np.int64)
        """For each stream, an `order` before which all of its work has finished."""
        self.latest_begun = np.zeros(0, np.int64)
        """For each stream, the `order` of the last work that has a beginning."""
        self.events: dict[int, tuple[int, int]] = {}
        """The key of the stream in which each event was last recorded, and the `order` of that call."""
        self._entries, self._semaphores = _Entries(), _Semaphores()
        self._submitted: dict[int, int] = {}
        self._counters: dict[int, tuple[int, int]] = {}
        """For each channel, the record that last read its progress counter, and the value."""

    def add(self, batch: Batch, until_ns: int) -> Rows:
        """Follow the next batch up to this time, and give the stream of each of its entries."""
        entries, operations, streams = batch.entries, batch.operations, self._number_streams(batch)
        is_early = entries.time_ns <= until_ns
        is_work = is_stream_work(operations) & is_early[operations.entry]
        for times, column in (
            (operations.gpu_end_ns, self.finished_before),
            (operations.gpu_begin_ns, self.latest_begun),
        ):
            timed = operations.entry[is_work & (times >= 0)]
            np.maximum.at(column, streams[timed], entries.order[timed])
        is_counted = self._follow_counters(batch, until_ns) & any_by(operations.entry[is_work], len(entries))
        new = _Entries.of(
            number=entries.number,
            order=entries.order,
            stream=streams,
            channel=entries.channel,
            submitted=np.where(is_counted, entries.submitted, -1),
            has_times=entries.has_times,
        )
        pending = _Entries.concatenate([self._entries, new[is_early & ~entries.is_setup]])
        # A channel passes a launch only once the work before it in its stream has ended.
        passed = pending[self._is_passed(pending) & ~pending.has_times]
        np.maximum.at(self.finished_before, passed.stream, passed.order)
        self._follow_waits(batch, until_ns)
        self._entries = pending[pending.order >= self.finished_before[pending.stream]]
        self._follow_semaphores(batch)
        return streams

    def key_of(self, stream: int) -> int | None:
        _, key, is_key = list(self._numbers)[stream]
        return key if is_key else None

    def unfinished_entries(self) -> set[int]:
        return set(self._entries.number.tolist())

    def passed_entries(self) -> set[int]:
        """Those, of the unfinished ones, that their channels' progress counters show to have begun."""
        return set(self._entries.number[self._is_passed(self._entries)].tolist())

    def has_counter(self, channel: int) -> bool:
        return channel in self._counters

    def awaits_outside(self) -> bool:
        """Whether a channel may be waiting for a semaphore that no command releases."""
        acquires = self._semaphores[self._semaphores.is_acquire]
        unmet = np.setdiff1d(acquires.entry, acquires.entry[acquires.released_by >= 0])
        return bool(set(unmet.tolist()) - self.passed_entries())

    def held_up_by(self, stream: int, order: int) -> tuple[dict[int, int], set[int]]:
        """What cannot go on until the work of this stream and `order` ends.

        It gives each such stream with the `order` from which it is held up, and the entries from there on.
        """
        awaited = self._awaited()
        streams, channels, held = {stream: order}, set(), set[int]()
        for row in self._entries[np.argsort(self._entries.order, kind="stable")].tuples():
            is_late = row.order > order and row.order > self.latest_begun[row.stream]
            if is_late and (row.channel in channels or held & awaited.get(row.number, set())):
                streams.setdefault(row.stream, row.order)
            if row.order >= streams.get(row.stream, row.order + 1):
                held.add(row.number)
                channels |= {row.channel} if is_late else set()
        return streams, held

    def _number_streams(self, batch: Batch) -> Rows:
        entries, calls, operations = batch.entries, batch.calls, batch.operations
        own_kernels = operations.entry[is_own_kernel(operations)]
        # A launch call loads its kernel outside its stream.
        is_loading = lookup(calls.kind == Kind.LAUNCH, entries.call, False) & ~any_by(
            own_kernels, len(entries)
        )
        has_key = lookup(calls.has_stream, entries.call, False) & ~is_loading
        keys = np.where(has_key, lookup(calls.stream_key, entries.call, 0), entries.channel.astype(np.uint64))
        firsts, groups = distinct(entries.gpu, keys, has_key)
        found = zip(
            entries.gpu[firsts].tolist(), keys[firsts].tolist(), has_key[firsts].tolist(), strict=True
        )
        numbers = np.array([self._numbers.setdefault(each, len(self._numbers)) for each in found], np.intp)
        more = (0, len(self._numbers) - len(self.finished_before))
        self.finished_before, self.latest_begun = (
            np.pad(self.finished_before, more),
            np.pad(self.latest_begun, more),
        )
        return numbers[groups]

    def _follow_counters(self, batch: Batch, until_ns: int) -> Mask:
        """Returns the entries that release a value of their own."""
        entries, samples = batch.entries, batch.events[batch.events.kind == EventKind.PROGRESS]
        advances = np.zeros(len(entries), bool)
        for channel, rows in rows_by_value(entries.channel):
            submitted = entries.submitted[rows]
            advances[rows] = submitted != previous(submitted, self._submitted.get(channel, 0))
            self._submitted[channel] = int(submitted[-1])
        for table in (entries, samples):
            read = table[(table.gpu_ns != 0) & (table.time_ns <= until_ns)]
            for channel, rows in rows_by_value(read.channel):
                last = rows[read.record[rows].argmax()]
                reading = int(read.record[last]), int(read.progress[last])
                self._counters[channel] = max(self._counters.get(channel, reading), reading)
        return advances

    def _is_passed(self, entries: _Entries) -> Mask:
        is_passed = np.zeros(len(entries), bool)
        for channel, rows in rows_by_value(entries.channel):
            if channel in self._counters:
                is_passed[rows] = ahead(np.array(self._counters[channel][1]), entries.submitted[rows]) >= 0
        return is_passed & (entries.submitted >= 0)

    def _follow_waits(self, batch: Batch, until_ns: int) -> None:
        calls, events = batch.calls, batch.argument(batch.calls, "event")[0]
        succeeded = has_succeeded(calls) & (calls.end_ns <= until_ns)
        records = succeeded & is_named(batch, calls, ("cuEventRecord",)) & ~calls.may_be_captured
        places = zip(calls.stream_key[records].tolist(), calls.order[records].tolist(), strict=True)
        self.events.update(zip(events[records].tolist(), places, strict=True))
        of_streams, of_events = (
            succeeded & is_named(batch, calls, each) for each in (_WAITS_FOR_STREAM, _WAITS_FOR_EVENT)
        )
        done = dict(_last_of_each(calls[of_streams], calls.stream_key[of_streams]))
        for event, order in _last_of_each(calls[of_events], events[of_events]):
            key, recorded = self.events.get(event, (0, order))
            if recorded < order:
                done[key] = max(done.get(key, 0), recorded)
        # Calls do not say which GPU's context or default stream they mean.
        has_one_gpu = len({gpu for gpu, _, _ in self._numbers}) == 1
        everything = (
            calls.order[succeeded & is_named(batch, calls, _WAITS_FOR_CONTEXT)].max(initial=0) * has_one_gpu
        )
        for (_, key, is_key), stream in self._numbers.items():
            is_meant = is_key and (has_one_gpu or PER_THREAD_STREAM < key < 1 << 63)
            self.finished_before[stream] = max(
                self.finished_before[stream], everything, done.get(key, 0) * is_meant
            )

    def _follow_semaphores(self, batch: Batch) -> None:
        operations, late = batch.operations, batch.late_waits
        used = operations[np.isin(operations.op, (Op.ACQUIRE, Op.RELEASE))]
        new = _Semaphores.of(
            entry=batch.entries.number[used.entry],
            address=used.address,
            value=used.value,
            released_by=used.released_by_entry,
            is_acquire=used.op == Op.ACQUIRE,
            is_reduction=used.text != 0,
        )
        met = _Semaphores.of(entry=late.entry, released_by=late.released_by_entry, is_acquire=True)
        semaphores = _Semaphores.concatenate([self._semaphores, new, met])
        self._semaphores = semaphores[np.isin(semaphores.entry, self._entries.number)]

    def _awaited(self) -> dict[int, set[int]]:
        """For each entry that acquires, the entries that release what it waits for.

        The model does not follow a channel past a wait for the CPU, so there the address must tell.
        """
        semaphores, awaited = self._semaphores, defaultdict[int, set[int]](set)
        releases = semaphores[~semaphores.is_acquire]
        for row in semaphores[semaphores.is_acquire].tuples():
            if row.released_by >= 0:
                awaited[row.entry].add(row.released_by)
            else:
                meets = (releases.address == row.address) & (
                    releases.is_reduction | (releases.value == row.value)
                )
                awaited[row.entry].update(releases.entry[meets].tolist())
        return awaited

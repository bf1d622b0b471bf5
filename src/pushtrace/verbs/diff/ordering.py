"""The calls that order a side's work. Unlike the waits that libcuda sends, they do not depend on timing."""

import enum
import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pushtrace.text.units import counted
from pushtrace.trace.batch import Batch
from pushtrace.trace.columns import (
    I32,
    I64,
    U8,
    U64,
    Bool,
    Columns,
    Mask,
    Rows,
    any_by,
    distinct,
    latest_where,
    lookup,
)
from pushtrace.trace.joins import groups_of
from pushtrace.trace.long_table import Collector, LongColumns
from pushtrace.trace.masks import is_silent_launch
from pushtrace.trace.signature import LEGACY_STREAM, PER_THREAD_STREAM, Signature
from pushtrace.trace.steps import WORKING
from pushtrace.verbs.diff.align import pair_up
from pushtrace.verbs.diff.numbering import NO_NUMBER, Numbers
from pushtrace.verbs.diff.sends import Numberings, Sends, Sent, plain_name

WAITS = frozenset(
    {
        "cuStreamWaitEvent",
        "cuCtxWaitEvent",
        "cuGreenCtxWaitEvent",
        "cuStreamSynchronize",
        "cuEventSynchronize",
        "cuCtxSynchronize",
    }
)
_RECORDS = ("cuEventRecord", "cuEventRecordWithFlags")
_OTHER_WORK = (
    "cuLaunchHostFunc",
    "cuStreamAddCallback",
    "cuStreamWaitValue",
    "cuStreamWriteValue",
    "cuStreamBatchMemOp",
)
_CU_STREAM_LEGACY = 1
_CU_STREAM_NON_BLOCKING = 1

_BUILT_IN = ("the default stream", "the per-thread stream")
"""The names of streams 0 and 1. The other streams of a side have larger numbers, odd ones if non-blocking."""


class _Role(enum.IntEnum):
    NONE = 0
    WORK = 1
    WAIT = 2
    RECORD = 3
    CREATE_STREAM = 4
    DESTROY_EVENT = 5


class _Followed(LongColumns):
    """The calls that have a role."""

    number: I64
    handle: U64
    event: U64
    thread: I32
    api: I32
    kernel: I32
    role: U8
    has_stream: Bool
    is_non_blocking: Bool
    is_chosen: Bool
    is_on_device: Bool
    is_silent_launch: Bool


class OrderedCalls(Columns):
    """The chosen calls that put work on a stream, record an event or wait."""

    number: I64
    thread: I32
    api: I32
    kernel: I32
    """Both are numbers of `Numberings.names`."""
    stream: I32
    awaited: I32
    """The stream that the awaited event was recorded on. Its handle says nothing, since events are pooled."""
    later_work: I32
    """How many calls the waiting thread has put on that stream since it recorded the event."""
    is_wait: Bool
    is_silent_launch: Bool


@functools.lru_cache(maxsize=1024)
def _role_of(signature: Signature) -> _Role:
    api = plain_name(signature.name)
    if api in WAITS:
        return _Role.WAIT
    if api in _RECORDS:
        return _Role.RECORD
    if signature.kind in WORKING or api.startswith(_OTHER_WORK):
        return _Role.WORK
    if "StreamCreate" in api:
        return _Role.CREATE_STREAM
    return _Role.DESTROY_EVENT if api == "cuEventDestroy" else _Role.NONE


def _latest(keys: NDArray[Any], is_source: Mask) -> Rows:
    """For each row, the latest source row up to it that has the same key, or -1."""
    order = np.argsort(keys, kind="stable")
    sources = lookup(order, latest_where(is_source[order]), -1)
    latest = np.empty(len(keys), np.intp)
    latest[order] = np.where(keys[sources] == keys[order], sources, -1)
    return latest


def _streams_of(calls: _Followed) -> Numbers:
    """A handle is used again after its stream is destroyed, so a stream is known by its creation too."""
    creation = _latest(calls.handle, (calls.role == _Role.CREATE_STREAM) & (calls.handle > PER_THREAD_STREAM))
    streams = len(_BUILT_IN) + 2 * distinct(calls.handle, creation)[1]
    streams += lookup(calls.is_non_blocking, creation, False)
    streams[(calls.handle == LEGACY_STREAM) | (calls.handle == _CU_STREAM_LEGACY)] = 0
    streams[calls.handle == PER_THREAD_STREAM] = 1
    return np.where(calls.has_stream, streams, NO_NUMBER)


class OrderReader:
    """Feed it every batch of a process, whole, and then finish."""

    def __init__(self, numberings: Numberings, *, knows_history: bool) -> None:
        """`knows_history` says that both sides hold the calls before the chosen ones."""
        self._numberings, self._knows_history = numberings, knows_history
        self._followed = Collector(_Followed)
        self._has_device = False

    def feed(self, batch: Batch, is_chosen: Mask, device: int | None) -> None:
        every, entries, self._has_device = batch.calls, batch.entries, device is not None
        roles = np.fromiter(map(_role_of, batch.catalog.signatures), np.uint8)[every.signature]
        rows = np.flatnonzero(roles)
        calls = every[rows]
        is_chosen = is_chosen[rows] & ~calls.is_setup
        is_non_blocking = batch.argument(calls, "flags")[0] & _CU_STREAM_NON_BLOCKING != 0
        followed = _Followed.of(
            number=calls.number,
            thread=calls.thread,
            api=self._numberings.api_names(batch, calls.signature),
            kernel=self._numberings.kernel_names(batch, calls.kernel),
            handle=calls.stream,
            event=batch.argument(calls, "event")[0],
            role=roles[rows],
            has_stream=calls.has_stream,
            is_non_blocking=is_non_blocking & self._knows_history,
            is_chosen=is_chosen,
            is_on_device=any_by(entries.call[entries.gpu == device], len(every))[rows],
            is_silent_launch=is_silent_launch(calls),
        )
        has_failed = calls.has_returned & (calls.result != 0)
        self._followed.add(followed[~has_failed & (calls.depth == 0) & (is_chosen | self._knows_history)])

    def finish(self) -> OrderedCalls:
        calls = self._followed.take(sorted_by="number")
        role, streams = calls.role, _streams_of(calls)
        is_record = (role == _Role.RECORD) & calls.has_stream
        record = _latest(calls.event, is_record | (role == _Role.DESTROY_EVENT))
        waits = np.flatnonzero((role == _Role.WAIT) & lookup(is_record, record, False))
        record = record[waits]
        # Sorted by stream, thread and row, the work between a record and a wait is one run of these keys.
        queues = distinct(streams, calls.thread)[1] * len(calls)
        work = np.sort((queues + np.arange(len(calls)))[role == _Role.WORK])
        since = np.searchsorted(work, queues[record] + waits) - np.searchsorted(work, queues[record] + record)
        copied = {
            name: calls.rows[name] for name in ("number", "thread", "api", "kernel", "is_silent_launch")
        }
        ordered = OrderedCalls.of(stream=streams, awaited=NO_NUMBER, is_wait=role == _Role.WAIT, **copied)
        ordered.rows["awaited"][waits] = streams[record]
        ordered.rows["later_work"][waits] = since * (calls.thread[record] == calls.thread[waits])
        is_kept = calls.is_chosen & ((role == _Role.WORK) | (role == _Role.WAIT) | is_record)
        if self._has_device:
            # A wait may send nothing, so it is on the device that its stream's work went to.
            used = streams[is_kept & calls.is_on_device]
            is_kept &= np.isin(streams, used) | ((streams < 0) & bool(len(used)))
        return ordered[is_kept]


def _uses(calls: OrderedCalls, name_count: int) -> list[tuple[int, Numbers]]:
    """What each created stream was used for. Its uses are listed thread by thread, since threads race."""
    calls = calls[np.argsort(distinct(calls.thread)[1], kind="stable")]
    streams = np.column_stack([calls.stream, calls.awaited]).ravel()
    names = calls.api * np.int64(name_count) + calls.kernel
    uses = np.column_stack([names, np.full(len(calls), NO_NUMBER)]).ravel()
    streams, uses = streams[streams >= len(_BUILT_IN)], uses[streams >= len(_BUILT_IN)]
    return [(int(streams[rows[0]]), uses[rows]) for rows in groups_of(streams)]


def _stream_names(a: OrderedCalls, b: OrderedCalls, name_count: int) -> list[dict[int, str]]:
    """Handles differ between runs, so the streams that were used most alike get the same number."""
    uses_a, uses_b = _uses(a, name_count), _uses(b, name_count)
    keys = (
        lambda uses: uses[1].tobytes(),
        lambda uses: np.sort(uses[1]).tobytes(),
        lambda uses: int(uses[1][0]),
        lambda _uses: True,
    )
    pairs, _, only_b = pair_up(uses_a, uses_b, keys)
    numbers_a = {stream: number for number, (stream, _) in enumerate(uses_a, 1)}
    numbers_b = {y: numbers_a[x] for (x, _), (y, _) in pairs}
    numbers_b |= {stream: number for number, (stream, _) in enumerate(only_b, len(uses_a) + 1)}
    return [
        dict(enumerate(_BUILT_IN))
        | {stream: "non-blocking " * (stream % 2) + f"stream {number}" for stream, number in numbers.items()}
        for numbers in (numbers_a, numbers_b)
    ]


def _described(calls: OrderedCalls, streams: dict[int, str], numberings: Numberings) -> Sends:
    columns = calls.api, calls.kernel, calls.stream, calls.awaited, calls.later_work
    firsts, groups = distinct(*columns)
    numbers = []
    for api, kernel, stream, awaited, later_work in np.column_stack(columns)[firsts].tolist():
        event = None if awaited < 0 else f"recorded on {streams[awaited]}"
        if later_work:
            event = f"{event} before its last {counted(later_work, 'call')}"
        facts = ("stream", streams.get(stream)), ("event", event)
        numbers.append(
            numberings.sent.number(Sent(numberings.names[api], numberings.names[kernel], facts=facts))
        )
    sent = np.array(numbers, np.int64)[groups]
    return Sends.of(sent=sent, thread=calls.thread, call=calls.number, entry=NO_NUMBER, offset=NO_NUMBER)


def ordering_sends(a: OrderedCalls, b: OrderedCalls, numberings: Numberings) -> tuple[Sends, Sends]:
    """Each call with its stream and the event that it waits for, in words that both sides share."""
    streams_a, streams_b = _stream_names(a, b, len(numberings.names.items))
    return _described(a, streams_a, numberings), _described(b, streams_b, numberings)

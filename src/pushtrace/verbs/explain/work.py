"""The table of calls that the account and the patterns read, with what each call's commands did."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pushtrace.trace import call_names
from pushtrace.trace.batch import Batch, Chosen
from pushtrace.trace.columns import (
    I32,
    I64,
    U8,
    U64,
    Bool,
    Mask,
    Rows,
    any_by,
    is_among,
    latest_where,
    lookup,
    sum_by,
)
from pushtrace.trace.intervals import NEVER
from pushtrace.trace.joins import find, mapped
from pushtrace.trace.long_table import Collector, LongColumns
from pushtrace.trace.masks import has_both_times, is_named
from pushtrace.trace.progress import queue_depth
from pushtrace.trace.schema import Calls, Category, Engine, MemoryKind, Op, Operations, Releaser, Want
from pushtrace.trace.signature import Kind, Signature
from pushtrace.trace.spans import Times
from pushtrace.trace.steps import WORKING
from pushtrace.verbs.explain.pageable import pageable_routes

SLOW_CALL_NS = 50_000
"""Any call that takes this long has a row. It is ten times a launch, and more than the queries that
`Want.COMPARED` leaves out."""
LEGACY_STREAMS = (0, 1)
"""The two handles of the legacy default stream."""
_STREAM_NON_BLOCKING, _ERROR_NOT_READY = 1, 600
_KERNEL_LOOKUPS = ("cuModuleGetFunction", "cuLibraryGetKernel")
_NAMED_CALLS = (
    *call_names.LOADING_CALLS,
    *call_names.UNLOADING_CALLS,
    *call_names.ALLOCATING_CALLS,
    *call_names.FREEING_CALLS,
    *call_names.MAPPING_CALLS,
    *call_names.GRAPH_CALLS,
    *call_names.HOLDING_CALLS,
)
# Only Hopper has GPU times, and these are the limits of its largest part.
_SMS, _SM_BLOCKS, _SM_THREADS, _SM_REGISTERS, _SM_SHARED_BYTES = 132, 32, 2048, 1 << 16, 228 << 10


class Work(LongColumns):
    """In the order in which they began: the outermost calls that send, wait, allocate, load or are slow.

    An entry of no known call has a row to itself, which begins and ends when it was sent.
    """

    call: I64
    """The call's number. It is -1 for an entry of no known call."""
    begin_ns: I64
    end_ns: I64
    gpu_begin_ns: I64
    """Of its first kernel, copy or fill that has times. It is -1 without one, like the next."""
    gpu_end_ns: I64
    filling_ns: I64
    """Its kernels' time, each weighted by the share of the GPU that its blocks can occupy."""
    stream: U64
    """The call's `stream_key`."""
    bytes: I64
    """That it copies or allocates."""
    record: I64
    """This and the next five are about the last entry. Without an entry they are -1."""
    sent_ns: I64
    gpu: I32
    channel: I32
    ring_entries: I32
    queue_depth: I32
    thread: I32
    stack: I32
    signature: I32
    kernel: I32
    """A text: the kernel that the call launches, loads or looks up."""
    kernels: I32
    """How many of the program's own it ran."""
    code_bytes: I32
    patches: I32
    """How many times a graph's launch wrote into its kernels' arguments."""
    timestamps: I32
    """How many its kernels were set to write."""
    kind: U8
    route: U8
    """A `pageable.Route`."""
    source: U8
    """The `MemoryKind` that its first copy reads. Inline data is from the host."""
    destination: U8
    sends: Bool
    """It gave the GPU a kernel, a copy or a fill of the program's."""
    has_launch: Bool
    """Of any kernel, the driver's own included."""
    has_descriptors: Bool
    uses_copy_engine: Bool
    acquires: Bool
    """Its last entry waits for a semaphore."""
    is_polling: Bool
    """It stands for several like queries."""
    is_not_ready: Bool
    """It is a query which found that the work had not ended."""
    is_chosen: Bool

    @property
    def host_ns(self) -> Times:
        return self.end_ns - self.begin_ns

    @property
    def gpu_ns(self) -> Times:
        """It is 0 for a call without GPU times."""
        return self.gpu_end_ns - self.gpu_begin_ns


class Dependencies(LongColumns):
    """The semaphore waits in the calls' commands."""

    call: I64
    awaited_call: I64
    """It is -1 if no call is known to end the wait."""


class Senders(LongColumns):
    """Every entry, by rising `record`."""

    record: I64
    number: I64
    time_ns: I64
    call: I64
    is_chosen: Bool


class WorkTables(NamedTuple):
    work: Work
    dependencies: Dependencies
    senders: Senders
    blocking_streams: NDArray[np.uint64]
    """Those that wait for the legacy default stream, and never for an event."""

    def rows_of_calls(self, numbers: NDArray[np.int64]) -> Rows:
        """It is -1 for a call without a row."""
        return np.where(numbers >= 0, find(self.work.call, numbers), -1)


def _always_matters(signature: Signature) -> bool:
    return signature.kind in (*WORKING, Kind.WAIT) or signature.name.startswith(_NAMED_CALLS)


class WorkBuilder:
    """Feed it every batch of a pass, whole."""

    WANT = Want.OPERATIONS | Want.WRITES

    def __init__(self) -> None:
        self._work, self._dependencies = Collector(Work), Collector(Dependencies)
        self._senders = Collector(Senders)
        self._blocking_streams: set[int] = set()
        self._waiting_streams: set[int] = set()

    def add(self, batch: Batch, chosen: Chosen) -> None:
        calls, entries, ops = batch.calls, batch.entries, batch.operations
        matters = batch.catalog.signatures_where(_always_matters)[calls.signature]
        matters = (matters | (calls.host_ns >= SLOW_CALL_NS)) & (calls.depth == 0) | (calls.entry_count > 0)
        kept = np.flatnonzero(matters & ~calls.is_hidden)
        loose = np.flatnonzero((entries.call < 0) & ~entries.is_hidden)
        # The calls come first, then the loose entries, and then a spare row for the entries that are hidden.
        spare = len(kept) + len(loose)
        row_of_call = np.full(len(calls) + 1, spare)
        row_of_call[kept] = np.arange(len(kept))
        row_of_entry = row_of_call[entries.call]
        row_of_entry[loose] = np.arange(len(kept), spare)

        of_calls = _describe_calls(batch, calls[kept], pageable_routes(batch)[kept], chosen.calls[kept])
        sent_ns, is_chosen = np.append(entries.time_ns[loose], 0), np.append(chosen.entries[loose], False)
        of_loose = Work.of(begin_ns=sent_ns, end_ns=sent_ns, call=-1, stack=-1, is_chosen=is_chosen)
        work = Work.concatenate([of_calls, of_loose])
        _add_entries(work.rows, batch, row_of_entry)
        _add_operations(work.rows, batch, row_of_entry)
        self._work.add(work[:spare])

        numbers, acquires = lookup(calls.number, entries.call, -1), ops.op == Op.ACQUIRE
        awaited = ops.released_by_call[acquires]
        self._dependencies.add(Dependencies.of(call=numbers[ops.entry[acquires]], awaited_call=awaited))
        columns = {name: entries.rows[name] for name in ("record", "number", "time_ns")}
        self._senders.add(Senders.of(**columns, call=numbers, is_chosen=chosen.entries))
        self._add_streams(batch)

    def _add_streams(self, batch: Batch) -> None:
        calls = batch.calls
        created = calls[is_named(batch, calls, "cuStreamCreate")]
        is_blocking = batch.argument(created, "flags")[0] & _STREAM_NON_BLOCKING == 0
        self._blocking_streams.update(created.stream_key[is_blocking].tolist())
        self._waiting_streams.update(calls.stream_key[is_named(batch, calls, "cuStreamWaitEvent")].tolist())

    def finish(self) -> WorkTables:
        work, senders = self._work.take(sorted_by="begin_ns"), self._senders.take(sorted_by="record")
        _fill_missing_stacks(work)
        blocking = np.array(list(self._blocking_streams - self._waiting_streams), np.uint64)
        return WorkTables(work, self._dependencies.take(), senders, blocking)


def _fill_missing_stacks(work: Work) -> None:
    """A thread without lines, such as autograd's, takes the line of the latest call that has one."""
    has_stack = work.stack >= 0
    borrows = ~np.isin(work.thread, np.unique(work.thread[has_stack])) & (work.call >= 0)
    work.rows["stack"][borrows] = lookup(work.stack, latest_where(has_stack)[borrows], -1)


def _describe_calls(batch: Batch, calls: Calls, routes: NDArray[np.uint8], is_chosen: Mask) -> Work:
    looks_up = is_named(batch, calls, _KERNEL_LOOKUPS) & (calls.kernel == 0)
    return Work.of(
        call=calls.number,
        begin_ns=calls.begin_ns,
        end_ns=calls.end_ns,
        stream=calls.stream_key,
        bytes=batch.argument(calls, "bytes")[0],
        thread=calls.thread,
        stack=calls.stack,
        signature=calls.signature,
        kernel=np.where(looks_up, calls.text_argument, calls.kernel),
        kind=calls.kind,
        route=routes,
        is_polling=calls.polls > 1,
        is_not_ready=calls.result == _ERROR_NOT_READY,
        is_chosen=is_chosen,
    )


def _add_entries(rows: NDArray[np.void], batch: Batch, row_of_entry: Rows) -> None:
    entries, ops = batch.entries, batch.operations
    last = np.full(len(rows), -1)
    np.maximum.at(last, row_of_entry, np.arange(len(entries)))
    rows["record"] = lookup(entries.record, last, -1)
    rows["sent_ns"] = lookup(entries.time_ns, last, -1)
    rows["gpu"] = lookup(entries.gpu, last, -1)
    rows["channel"] = lookup(entries.channel, last, -1)
    sizes = mapped(entries.channel, lambda number: batch.catalog.channels[number].ring_entries)
    rows["ring_entries"] = lookup(sizes, last, -1)
    rows["queue_depth"] = lookup(queue_depth(entries), last, -1)
    rows["acquires"] = lookup(any_by(ops.entry[ops.op == Op.ACQUIRE], len(entries)), last, False)
    with_descriptors = entries.category_bytes[:, Category.DESCRIPTOR] > 0
    rows["has_descriptors"] = any_by(row_of_entry[with_descriptors], len(rows))
    patched = row_of_entry[batch.writes.entry[batch.writes.category == Category.CONSTANTS]]
    rows["patches"] = np.bincount(patched, minlength=len(rows))


def _share_of_gpu(launches: Operations) -> NDArray[np.float64]:
    threads = launches.block.prod(axis=1)
    limits = threads / _SM_THREADS, threads * launches.registers / _SM_REGISTERS
    of_sm = np.maximum.reduce([*limits, launches.shared_bytes / _SM_SHARED_BYTES]).clip(1 / _SM_BLOCKS, 1)
    share: NDArray[np.float64] = launches.grid.prod(axis=1, dtype=float) / (_SMS * np.floor(1 / of_sm))
    return share.clip(0, 1)


def _add_operations(rows: NDArray[np.void], batch: Batch, row_of_entry: Rows) -> None:
    ops = batch.operations
    row_of_op = row_of_entry[ops.entry]

    def total(is_counted: Mask, values: NDArray[Any]) -> NDArray[np.int64]:
        return sum_by(row_of_op[is_counted], values[is_counted], len(rows))

    is_launch, is_copy = ops.op == Op.LAUNCH, ops.op == Op.COPY
    rows["has_launch"] = any_by(row_of_op[is_launch], len(rows))
    rows["kernels"] = total(is_launch, ~ops.is_internal)
    rows["sends"] = (rows["record"] >= 0) & ((rows["kernels"] > 0) | is_among(rows["kind"], WORKING))
    rows["code_bytes"] = total(ops.op == Op.UPLOAD, ops.bytes)
    by_kernel = (ops.op == Op.RELEASE) & (ops.releaser == Releaser.QMD) & (ops.text == 0)
    rows["timestamps"] = total(by_kernel, ops.has_timestamp)
    rows["bytes"] = np.where(rows["bytes"] > 0, rows["bytes"], total(is_copy, ops.bytes))

    copying, firsts = np.unique(row_of_op[is_copy], return_index=True)
    copies = ops[np.flatnonzero(is_copy)[firsts]]
    rows["source"][copying] = np.where(copies.engine == Engine.INLINE, MemoryKind.HOST, copies.src_memory)
    rows["destination"][copying] = copies.dst_memory
    rows["uses_copy_engine"][copying] = copies.engine == Engine.COPY

    is_timed = (is_launch | is_copy | (ops.op == Op.FILL)) & has_both_times(ops)
    begins_ns, ends_ns = np.full(len(rows), NEVER), np.full(len(rows), -1)
    np.minimum.at(begins_ns, row_of_op[is_timed], ops.gpu_begin_ns[is_timed])
    np.maximum.at(ends_ns, row_of_op[is_timed], ops.gpu_end_ns[is_timed])
    rows["gpu_begin_ns"], rows["gpu_end_ns"] = np.where(ends_ns < 0, -1, begins_ns), ends_ns
    launches = ops[is_timed & is_launch]
    filling_ns = (launches.gpu_end_ns - launches.gpu_begin_ns) * _share_of_gpu(launches)
    rows["filling_ns"] = sum_by(row_of_entry[launches.entry], filling_ns, len(rows))

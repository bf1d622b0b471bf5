"""One call's path to the GPU: its entries, the memory that they touch, and where its host time went."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pushtrace.errors import PushtraceError
from pushtrace.trace import health
from pushtrace.trace.batch import Batch
from pushtrace.trace.catalog import Region
from pushtrace.trace.columns import distinct
from pushtrace.trace.idle import IdleBuilder, IdleTime
from pushtrace.trace.idle_gaps import gpu_work
from pushtrace.trace.masks import has_candidate
from pushtrace.trace.objects import Channel
from pushtrace.trace.operations import Operation
from pushtrace.trace.progress import queue_depth
from pushtrace.trace.reader import ProcessReader, Run
from pushtrace.trace.rows import CATEGORIES, operations_in, optional
from pushtrace.trace.schema import Calls, Entries, Op, Operations, Want
from pushtrace.trace.selection import Selection, Selector
from pushtrace.verbs.dump.entries import entry_documents
from pushtrace.verbs.dump.ioctls import ioctl_documents
from pushtrace.verbs.dump.operation_json import operation_documents
from pushtrace.verbs.explain.pageable import Route, pageable_routes

Document = dict[str, Any]

_TRANSFERS = (Op.COPY, Op.FILL, Op.UPLOAD, Op.WRITE)


class HostTime(NamedTuple):
    """The parts add up to the total. Those about doorbells are None unless the call's were observed."""

    total_ns: int
    in_ioctls_ns: int
    before_first_doorbell_ns: int | None = None
    between_doorbells_ns: int | None = None
    after_last_doorbell_ns: int | None = None


class Address(NamedTuple):
    role: str
    address: int
    region: Region | None


class IdleBefore(NamedTuple):
    at_least_ns: int
    at_most_ns: int


@dataclass
class EntryPath:
    document: Document
    """The entry as `dump --json` gives it."""
    channel: Channel
    bytes_by_category: dict[str, int]
    operations: list[Operation]
    operation_documents: list[Document]
    addresses: list[Address]
    queue_depth: int | None
    idle_before: IdleBefore | None
    passed_ns: int | None
    """When the front end released its counter. It is None if no sample caught that value."""


@dataclass
class CallPath:
    process: ProcessReader
    batch: Batch
    call: Calls
    """One row, which refers to `batch`."""
    entries: list[EntryPath]
    ioctls: list[Document]
    host: HostTime | None
    """None if the call never returned."""
    ambiguous_entries: list[int]
    """Entries that it or another call sent."""
    route: Route
    has_times: bool
    """Whether any work of the process has GPU times."""


def _addresses(ops: Operations) -> Iterator[tuple[str, int, int]]:
    """Each has its role and its row of `mappings`."""
    columns = ops.op, ops.address, ops.mapping, ops.has_source, ops.source, ops.source_mapping
    rows = zip(*(column.tolist() for column in columns), strict=True)
    for op, address, mapping, has_source, source, source_mapping in rows:
        if op == Op.LAUNCH:
            yield from (("QMD", address, mapping), ("code", source, source_mapping))
        elif op in _TRANSFERS:
            if has_source:
                yield "source", source, source_mapping
            yield "destination", address, mapping
        elif op in (Op.ACQUIRE, Op.RELEASE):
            yield "semaphore", address, mapping


def _entry_paths(batch: Batch, entries: Entries, idle: IdleTime, pid: int) -> Iterator[EntryPath]:
    depths, passed_ns = queue_depth(entries), idle.progress.passed_ns(idle.progress.rows_of(entries.record))
    ended = idle.intervals[np.isin(idle.intervals.entry, entries.number)]
    if idle.has_times:
        # The gaps between a graph's kernels are ended by its entry too.
        work = gpu_work(batch, np.isin(batch.entries.number, entries.number))
        work = work[np.argsort(work.begin_ns)]
        ended = ended[np.isin(ended.end_ns, work.begin_ns[distinct(work.entry)[0]])]
    times = zip(
        (ended.end_ns - ended.certain_ns).tolist(), (ended.end_ns - ended.begin_ns).tolist(), strict=True
    )
    idle_before = dict(zip(ended.entry.tolist(), itertools.starmap(IdleBefore, times), strict=True))
    for row, document in enumerate(entry_documents(batch, entries, pid)):
        first = entries.first_operation[row]
        ops = batch.operations[first : first + entries.operation_count[row]]
        commands = [("commands", document["address"], entries.mapping[row])] if entries.bytes[row] else []
        mappings = {(role, address): mapping for role, address, mapping in [*commands, *_addresses(ops)]}
        yield EntryPath(
            document,
            batch.catalog.channels[entries.channel[row]],
            dict(zip(CATEGORIES, entries.category_bytes[row].tolist(), strict=True)),
            operations_in(batch, ops),
            operation_documents(batch, ops),
            [Address(*key, batch.catalog.region(mapping)) for key, mapping in mappings.items()],
            optional(int(depths[row])),
            idle_before.get(entries.number[row]),
            optional(int(passed_ns[row])),
        )


def _host_time(call: Calls, entries: Entries, ioctls: list[Document]) -> HostTime:
    def in_ioctls(begin_ns: int, end_ns: int) -> int:
        spans = ((max(each["begin_ns"], begin_ns), min(each["end_ns"] or end_ns, end_ns)) for each in ioctls)
        return sum(max(end - begin, 0) for begin, end in spans)

    begin_ns, end_ns = int(call.begin_ns[0]), int(call.end_ns[0])
    total = end_ns - begin_ns, in_ioctls(begin_ns, end_ns)
    if not entries or not entries.doorbell.all():
        return HostTime(*total)
    doorbells_ns = np.clip(entries.time_ns, begin_ns, end_ns).tolist()
    parts = itertools.pairwise([begin_ns, min(doorbells_ns), max(doorbells_ns), end_ns])
    return HostTime(*total, *(end - begin - in_ioctls(begin, end) for begin, end in parts))


def _path_of(process: ProcessReader, selection: Selection, number: int) -> CallPath | None:
    """It reads the whole file, since later samples tell when the call's entries were passed."""
    selector, idle_builder = Selector(selection, process), IdleBuilder(keeps_progress=True)
    found, ioctls, ambiguous = None, [], []
    for batch in process.batches(Want.DATA | Want.IOCTLS | IdleBuilder.WANT):
        idle_builder.add(batch)
        if number in batch.calls.number and (chosen := selector.choose(batch).calls).any():
            found = batch, np.flatnonzero(chosen)[:1]
        ioctls += ioctl_documents(batch, batch.ioctls[batch.ioctls.call == number], process.pid)
        ambiguous += batch.entries.number[has_candidate(batch, batch.candidates.number == number)].tolist()
    if not found:
        return None
    batch, rows = found
    call, entries = batch.calls[rows], batch.entries[batch.entries.call == rows[0]]
    idle, route = idle_builder.finish(), Route(pageable_routes(batch)[rows[0]])
    paths = list(_entry_paths(batch, entries, idle, process.pid))
    host = _host_time(call, entries, ioctls) if call.has_returned[0] else None
    return CallPath(process, batch, call, paths, ioctls, host, ambiguous, route, idle.has_times)


def call_paths(run: Run, selection: Selection, number: int) -> list[CallPath]:
    """One for each process that has the call, which must be the only one that the selection can choose."""
    found = [path for process in run.processes if (path := _path_of(process, selection, number))]
    if not found:
        raise PushtraceError(
            health.breakage(run)
            or f"no call {number} is in the selection: `pushtrace dump --level calls` lists them"
        )
    return found

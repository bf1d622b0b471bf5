"""`explain --each`: what each call told the GPU, in plain words."""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from pushtrace.text.names import short_name
from pushtrace.text.phrases import first_few
from pushtrace.text.terminal import printable
from pushtrace.text.units import counted, measured_duration, size
from pushtrace.trace.batch import Batch
from pushtrace.trace.operations import (
    Acquire,
    Conditional,
    Copy,
    Fill,
    Invalidate,
    Launch,
    Operation,
    Timed,
    Unresolved,
    Upload,
    Write,
)
from pushtrace.trace.reader import ProcessReader, Run
from pushtrace.trace.rows import operations_in
from pushtrace.trace.schema import Category, Want
from pushtrace.trace.selection import Selection
from pushtrace.trace.signature import Kind
from pushtrace.verbs.dump.events import process_title
from pushtrace.verbs.explain.pageable import Route, pageable_routes
from pushtrace.verbs.explain.purposes import CONTEXTS, purposes_of

_Operation = TypeVar("_Operation", bound=Operation)

_MOST_NAMES = 3
_DIRECTIONS = {
    "host_to_video": " to the GPU",
    "video_to_host": " to the host",
    "video_to_video": " on the GPU",
}


class _CallWithOps(NamedTuple):
    """A call that sent something, or one entry of no known call."""

    number: int
    """Of the call, or else of the entry."""
    api: str
    """It is empty for an entry of no known call."""
    kind: Kind
    sets_up_context: bool
    is_staged: bool
    channels: list[int]
    """That of each entry."""
    category_bytes: list[int]
    operations: list[Operation]

    def only(self, kind: type[_Operation]) -> list[_Operation]:
        return [operation for operation in self.operations if isinstance(operation, kind)]


def _calls_in(batch: Batch) -> Iterator[_CallWithOps]:
    entries, calls, routes = batch.entries, batch.calls, pageable_routes(batch)
    purposes, operations = purposes_of(batch)[0], operations_in(batch, batch.operations)
    firsts = np.flatnonzero(np.diff(entries.order, prepend=-1))
    category_bytes = np.add.reduceat(entries.category_bytes, firsts).tolist()
    first_operations = np.append(entries.first_operation, len(operations))
    for index, (first, end) in enumerate(itertools.pairwise([*firsts.tolist(), len(entries)])):
        its_operations = operations[first_operations[first] : first_operations[end]]
        if (row := entries.call[first]) < 0:
            head = int(entries.number[first]), "", Kind.OTHER, False, False
        else:
            signature = batch.catalog.signatures[calls.signature[row]]
            flags = bool(purposes[row] == CONTEXTS), bool(routes[row] == Route.STAGED)
            head = int(calls.number[row]), signature.name, signature.kind, *flags
        yield _CallWithOps(*head, entries.channel[first:end].tolist(), category_bytes[index], its_operations)


def _kernels(call: _CallWithOps) -> Iterator[str]:
    launches = call.only(Launch)
    if not launches:
        return
    if call.kind in (Kind.COPY, Kind.MEMSET):
        verb = "copy" if call.kind is Kind.COPY else "fill"
        yield f"{verb} the memory with one of the driver's own kernels"
    elif len(launches) == 1 and call.kind is not Kind.GRAPH_LAUNCH:
        (x, y, z), (width, height, depth) = launches[0].grid, launches[0].block
        shape = f"{counted(x * y * z, 'block')} of {counted(width * height * depth, 'thread')}"
        yield f"run {short_name(launches[0].kernel)} on {shape}, from a descriptor that it carries"
    else:
        names = Counter("the driver's own" if each.internal else short_name(each.kernel) for each in launches)
        listed = [name + f" ×{count:,}" * (count > 1) for name, count in names.most_common()]
        is_written = call.category_bytes[Category.CONSTANTS]
        source = "descriptors that it writes or patches" if is_written else "descriptors already on the GPU"
        yield f"run {counted(len(launches), 'kernel')} ({first_few(listed, _MOST_NAMES)}) from {source}"


def _transfers(call: _CallWithOps) -> Iterator[str]:
    if copies := call.only(Copy):
        amount = size(sum(copy.bytes for copy in copies)) + _DIRECTIONS.get(copies[0].direction or "", "")
        if copies[0].engine == "inline":
            yield f"write {amount}, carried in the commands themselves"
        else:
            yield f"have the copy engine move {amount}" + ", through a staging buffer" * call.is_staged
    if fills := call.only(Fill):
        means = "a macro" if fills[0].engine == "inline" else "the copy engine"
        yield f"fill {size(sum(fill.bytes for fill in fills))} with {means}"


def _told(call: _CallWithOps) -> str:
    code = sum(upload.bytes for upload in call.only(Upload))
    if call.sets_up_context:
        channels = counted(len(set(call.channels)), "channel")
        return f"set up {channels}" + f", and load {size(code)} of the driver's own code" * bool(code)
    clauses = [f"load {size(code)} of code"] if code else []
    clauses += [*_transfers(call), *_kernels(call)]
    if call.only(Conditional):
        clauses.append("decide for itself what else the graph runs")
    if call.only(Unresolved):
        clauses.append("act on something that the recording does not hold")
    if call.api.startswith("cuEventRecord"):
        clauses.append("release a semaphore, which stands for the event")
    if not clauses:
        clauses.append(_other_commands(call))
    if call.api.startswith("cuLaunch") or not code:
        awaited = {op.released_by and op.released_by.call for op in call.only(Acquire)}
        calls = sorted(other for other in awaited if other and not (call.api and other == call.number))
        if calls or None in awaited:
            clauses.insert(
                0, f"wait for call {' and '.join(map(str, calls))}" if calls else "wait for a semaphore"
            )
    return ", then ".join(clauses)


def _other_commands(call: _CallWithOps) -> str:
    if call.category_bytes[Category.DESCRIPTOR]:
        return "store a graph's launch descriptors and arguments, and run nothing yet"
    if written := sum(write.bytes for write in call.only(Write)):
        return f"write {size(written)} of the driver's data"
    if caches := dict.fromkeys(cache for op in call.only(Invalidate) for cache in op.caches):
        return f"invalidate the {' and '.join(caches).replace('_', ' ')} cache{'s' * (len(caches) > 1)}"
    return "update the channel's state and semaphores"


def _gpu_ns(call: _CallWithOps) -> int | None:
    """The sum over its kernels, copies and fills. It is None unless it has some, and all have times."""
    total_ns = None
    for op in call.operations:
        if isinstance(op, Timed | Conditional | Unresolved):
            if not isinstance(op, Timed) or op.gpu_begin_ns is None or op.gpu_end_ns is None:
                return None
            total_ns = (total_ns or 0) + op.gpu_end_ns - op.gpu_begin_ns
    return total_ns


def _wording(call: _CallWithOps) -> tuple[str, str, str]:
    sent = f"{size(sum(call.category_bytes))} in {counted(len(call.channels), 'entry', 'entries')}"
    return printable(call.api), sent, _told(call)


def _process_lines(process: ProcessReader, selection: Selection) -> Iterator[str]:
    calls = itertools.chain.from_iterable(map(_calls_in, selection.batches(process, Want.OPERATIONS)))
    for (api, sent, told), alike in itertools.groupby(calls, _wording):
        count = timed = total_ns = 0
        for count, call in enumerate(alike, 1):
            if count == 1:
                first = call.number
            if (gpu_ns := _gpu_ns(call)) is not None:
                timed, total_ns = timed + 1, total_ns + gpu_ns
        took = ""
        if timed:
            mean = " on average" * (timed > 1) + f", in the {timed:,} with times" * (timed < count)
            took = f"; GPU time {measured_duration(total_ns / timed)}{mean}"
        one, many = ("call", "calls") if api else ("entry", "entries")
        which = f"{one} {first}" if count == 1 else f"{many} {first}-{call.number}"
        times = f" ×{count:,}" * (count > 1)
        yield f"{which}  {api or 'of no known call'}{times}: {sent}{' each' * (count > 1)}{took}"
        yield f"    {told}"


def each_call_lines(run: Run, selection: Selection) -> Iterator[str]:
    """Two lines for each call that sent something. Calls in a row that say the same share them."""
    for process in run.processes:
        if len(run.processes) > 1:
            yield process_title(process)
        yield from _process_lines(process, selection)

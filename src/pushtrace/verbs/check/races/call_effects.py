"""What each driver call means for the order of work, worked out for a whole batch at once."""

import enum
import functools
import re
from collections.abc import Mapping
from typing import cast

import numpy as np
from numpy.typing import NDArray

from pushtrace.trace.batch import Batch
from pushtrace.trace.columns import Mask, Rows, any_by, distinct, lookup, next_alike, previous
from pushtrace.trace.schema import MemoryKind, Op
from pushtrace.trace.signature import Kind


class Effect(enum.IntEnum):
    NONE = 0
    WORK = enum.auto()
    """A launch, copy or fill that the host does not wait for."""
    BLOCKING_WORK = enum.auto()
    STAGED_UPLOAD = enum.auto()
    """The host waits for what the stream had before, and returns before the data has arrived."""
    DEVICE_COPY = enum.auto()
    """A plain copy from GPU memory to GPU memory, which may be another GPU's."""
    LAUNCH_GRAPH = enum.auto()
    POOL = enum.auto()
    """It allocates or frees in a stream's order."""
    HOST_FUNCTION = enum.auto()
    MEMORY_OPERATION = enum.auto()
    EXTERNAL_WAIT = enum.auto()
    IN_STREAM = enum.auto()
    """It takes a place in a stream, and touches no data."""
    RECORD_EVENT = enum.auto()
    WAIT_EVENT = enum.auto()
    CONTEXT_EVENT = enum.auto()
    IMPORT_EVENT = enum.auto()
    DESTROY_EVENT = enum.auto()
    SYNC_STREAM = enum.auto()
    SYNC_EVENT = enum.auto()
    SYNC_CONTEXT = enum.auto()
    SYNC_ALL = enum.auto()
    CREATE_STREAM = enum.auto()
    DESTROY_STREAM = enum.auto()
    CONTEXT = enum.auto()
    BEGIN_CAPTURE = enum.auto()
    END_CAPTURE = enum.auto()
    BUILD_GRAPH = enum.auto()


_NAMES = {
    Effect.LAUNCH_GRAPH: "cuGraphLaunch",
    Effect.POOL: "cuMem(Alloc|AllocFromPool|Free)Async",
    Effect.HOST_FUNCTION: "cuLaunchHostFunc|cuStreamAddCallback",
    Effect.MEMORY_OPERATION: r"cuStream(WaitValue\d+|WriteValue\d+|BatchMemOp)",
    Effect.EXTERNAL_WAIT: "cuWaitExternalSemaphoresAsync|cuGraphicsMapResources",
    Effect.RECORD_EVENT: "cuEventRecord(WithFlags)?",
    Effect.WAIT_EVENT: "cuStreamWaitEvent",
    Effect.CONTEXT_EVENT: "cu(Green)?Ctx(Record|Wait)Event",
    Effect.IMPORT_EVENT: "cuIpcOpenEventHandle",
    Effect.DESTROY_EVENT: "cuEventDestroy",
    Effect.SYNC_STREAM: "cuStream(Synchronize|Query)",
    Effect.SYNC_EVENT: "cuEvent(Synchronize|Query|ElapsedTime)",
    Effect.SYNC_CONTEXT: "cuCtxSynchronize",
    Effect.SYNC_ALL: "cuMem(Free|FreeHost|HostUnregister)|cu(Mipmapped)?ArrayDestroy|cu(Module|Library)Unload"
    "|cuCtxDestroy|cuDevicePrimaryCtxReset",
    Effect.CREATE_STREAM: "cu(GreenCtx)?StreamCreate(WithPriority)?",
    Effect.DESTROY_STREAM: "cuStreamDestroy",
    Effect.CONTEXT: "cuCtx(Create|SetCurrent|PushCurrent|PopCurrent)|cuDevicePrimaryCtxRetain",
    Effect.BEGIN_CAPTURE: r"cuStreamBegin(Capture|Recapture)\w*",
    Effect.END_CAPTURE: r"cuStreamEndCapture\w*",
    Effect.BUILD_GRAPH: r"cuGraph(Create|Clone|Instantiate\w*|ExecUpdate|(Exec)?Destroy|\w+SetEvent"
    "|Add(Memcpy|Memset|ChildGraph|Event(Record|Wait)|Host|BatchMemOp)?Node)",
    Effect.IN_STREAM: r"cuGraphUpload|cu\w+Async",
}
"""The first that matches a call's name, without its suffixes, counts."""


@functools.cache
def effect_of(name: str, kind: Kind) -> Effect:
    if kind in (Kind.LAUNCH, Kind.COPY, Kind.MEMSET):
        return Effect.WORK
    plain = name.partition("_")[0]
    return next((effect for effect, names in _NAMES.items() if re.fullmatch(names, plain)), Effect.NONE)


def api_and_arguments(batch: Batch, row: int) -> tuple[str, Mapping[str, int]]:
    """It is for the calls that have an effect or allocate, whose arguments that matter are all numbers."""
    name = batch.catalog.signatures[batch.calls.signature[row]].name
    return name, cast("Mapping[str, int]", batch.arguments_of(batch.calls, row))


def reached_sides(batch: Batch) -> tuple[Mask, Mask]:
    """Return for each call whether the GPU itself reaches its copy's source, and its destination.

    Otherwise that is pageable memory, which the CPU copies to or from a buffer of libcuda's. The commands
    tell this too, for a recording that lacks the allocation.
    """
    calls, operations = batch.calls, batch.operations
    by_kernel = any_by(batch.entries.call[operations.entry[operations.op == Op.LAUNCH]], len(calls))
    copies = operations[operations.op == Op.COPY]
    call = batch.entries.call[copies.entry]
    copies, call = copies[call >= 0], call[call >= 0]
    of_copies = calls[call]

    def is_reached(name: str, mapping: NDArray[np.int32], addresses: NDArray[np.uint64]) -> Mask:
        asked, _ = batch.argument(of_copies, name)
        return (mapping >= 0) | by_kernel | any_by(call[addresses == asked], len(calls))

    return is_reached("src", calls.source, copies.source), is_reached(
        "dst", calls.destination, copies.address
    )


def effects_in(batch: Batch, *, has_resources: bool) -> NDArray[np.uint8]:
    """Return each call's effect. Those of copies follow "API synchronization behavior" in CUDA's manual."""
    calls, catalog = batch.calls, batch.catalog
    by_signature = [effect_of(each.name, each.kind) for each in catalog.signatures]
    effects: NDArray[np.uint8] = np.array(by_signature, np.uint8)[calls.signature]
    if (is_copy := calls.kind == Kind.COPY).any():
        is_async = catalog.signatures_where(lambda each: "Async" in each.name)[calls.signature]
        names_host = catalog.signatures_where(lambda each: bool({"dst", "dst_host"} & each.types.keys()))
        source_reached, destination_reached = reached_sides(batch)
        source, destination = (
            lookup(catalog.mappings.memory, rows, 0) for rows in (calls.source, calls.destination)
        )
        stays_on_gpu = (source == MemoryKind.VIDEO) & (destination == MemoryKind.VIDEO)
        is_upload = ~source_reached & (destination == MemoryKind.VIDEO) & has_resources
        is_download = ~destination_reached & names_host[calls.signature]
        stays_on_host = (~source_reached | (source == MemoryKind.HOST)) & (destination == MemoryKind.HOST)
        names_peer = catalog.signatures_where(lambda each: "Peer" in each.name)[calls.signature]
        effects[is_copy & (is_download | stays_on_host | ~is_async)] = Effect.BLOCKING_WORK
        effects[is_copy & ~is_async & (stays_on_gpu | names_peer)] = Effect.DEVICE_COPY
        effects[is_copy & ~is_async & is_upload] = Effect.STAGED_UPLOAD
    fills = batch.operations[batch.operations.op == Op.FILL]
    fills_host = ~fills.is_internal & (lookup(catalog.mappings.memory, fills.mapping, 0) == MemoryKind.HOST)
    is_plain_memset = catalog.signatures_where(
        lambda each: re.match(r"cuMemset(?!\w+Async)", each.name) is not None
    )
    blocks = any_by(batch.entries.call[fills.entry[fills_host]], len(calls))
    effects[blocks & is_plain_memset[calls.signature]] = Effect.BLOCKING_WORK
    effects[(effects == Effect.CREATE_STREAM) & calls.is_setup & (not has_resources)] = Effect.NONE
    # What is kept only for later calls is ordered with everything, and its stream may not be recorded.
    effects[calls.is_hidden & ~calls.may_be_captured & np.isin(effects, (Effect.WORK, Effect.POOL))] = (
        Effect.NONE
    )
    is_under_way = ~calls.has_returned & (calls.entry_count > 0)
    effects[np.where(calls.has_returned, calls.result != 0, ~is_under_way)] = Effect.NONE
    effects[is_under_way & np.isin(effects, (Effect.BLOCKING_WORK, Effect.STAGED_UPLOAD))] = Effect.WORK
    return effects


def drop_repeated_waits(batch: Batch, effects: NDArray[np.uint8], rows: Rows, follows_gap: Mask) -> None:
    """Change the effects of waits that tell nothing new, so that a loop in one stream becomes a few spans.

    Take a stretch of these rows in which one thread only works in one stream and waits. The first wait may
    order the rest after other streams, and the last orders the stretch before what follows. Another thread's
    call may begin before the last has returned, so the one before it matters too. The others do not.
    """
    calls, effect = batch.calls, effects[rows]
    is_sync = effect == Effect.SYNC_CONTEXT
    is_wait = is_sync | (effect == Effect.SYNC_STREAM) | (effect == Effect.BLOCKING_WORK)
    is_other = ~is_wait & (effect != Effect.WORK) | calls.may_be_captured[rows]
    stream = calls.stream[rows[np.maximum.accumulate(np.arange(len(rows)) * ~is_sync)]]
    opens = follows_gap | is_other | previous(is_other, True)
    for column in (stream, calls.thread[rows]):
        opens |= column != previous(column, 0)
    context, _ = batch.argument(calls[rows[is_wait]], "context")
    _, alike = distinct(np.cumsum(opens)[is_wait], is_sync[is_wait], context)
    following = next_alike(alike)
    is_repeat = any_by(following, len(alike)) & (lookup(following, following, -1) >= 0)
    repeats = rows[is_wait][is_repeat]
    effects[repeats] = np.where(effects[repeats] == Effect.BLOCKING_WORK, Effect.WORK, Effect.NONE)

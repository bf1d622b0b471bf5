"""What time can be spent on, and which of those each call stands for."""

import enum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pushtrace.trace import call_names
from pushtrace.trace.catalog import Catalog
from pushtrace.trace.columns import (
    I64,
    U8,
    Bool,
    Mask,
    Rows,
    any_by,
    is_among,
    lookup,
    previous,
    rows_by_value,
)
from pushtrace.trace.intervals import Intervals
from pushtrace.trace.long_table import LongColumns
from pushtrace.trace.schema import MemoryKind
from pushtrace.trace.signature import Kind
from pushtrace.verbs.explain.pageable import Route
from pushtrace.verbs.explain.work import SLOW_CALL_NS, Work

SMALL_COPY_BYTES = 64 << 10
"""Up to here a copy takes the bus less time than its call takes the host, so pinning gains nothing."""
_QUERIES = ("cuEventQuery", "cuStreamQuery", "cuEventElapsedTime")
"""One of these does not wait, but a loop of them does."""


class Cause(enum.IntEnum):
    """In lower case, the names are keys of the JSON."""

    KERNELS = 0
    COPIES = enum.auto()
    DEVICE_COPIES = enum.auto()
    SHARED_CHANNEL = enum.auto()
    COPY_QUEUEING = enum.auto()
    BLOCKING_LOAD = enum.auto()
    DEFAULT_STREAM = enum.auto()
    LAUNCHES = enum.auto()
    BETWEEN_KERNELS = enum.auto()
    GRAPH_LAUNCHES = enum.auto()
    BETWEEN_NODES = enum.auto()
    READBACKS = enum.auto()
    WAITS = enum.auto()
    SMALL_UPLOADS = enum.auto()
    PAGEABLE_COPIES = enum.auto()
    ALLOCATION = enum.auto()
    LOADING = enum.auto()
    GRAPH_BUILDING = enum.auto()
    HOST_STALLS = enum.auto()
    OTHER_CALLS = enum.auto()
    HELD_WORK = enum.auto()
    UNMEASURED = enum.auto()


GPU_WORK = (Cause.KERNELS, Cause.COPIES, Cause.DEVICE_COPIES)
QUEUEING = (Cause.SHARED_CHANNEL, Cause.COPY_QUEUEING, Cause.BLOCKING_LOAD, Cause.DEFAULT_STREAM)
"""The GPU is busy then, and yet the time is lost."""
CAUSE_NAMES = {
    Cause.KERNELS: "kernels",
    Cause.COPIES: "copies, with no kernel running",
    Cause.DEVICE_COPIES: "device-to-device copies",
    Cause.SHARED_CHANNEL: "busy, with work queued on a shared channel",
    Cause.COPY_QUEUEING: "busy, with a copy queued behind a large one",
    Cause.BLOCKING_LOAD: "busy, with work held up by a load",
    Cause.DEFAULT_STREAM: "busy, with work held up by the default stream",
    Cause.LAUNCHES: "idle while the host launches",
    Cause.BETWEEN_KERNELS: "idle between queued kernels",
    Cause.GRAPH_LAUNCHES: "idle while the host launches graphs",
    Cause.BETWEEN_NODES: "idle between a graph's nodes",
    Cause.READBACKS: "idle for readbacks",
    Cause.WAITS: "idle for other blocking calls",
    Cause.SMALL_UPLOADS: "idle for small uploads",
    Cause.PAGEABLE_COPIES: "idle for pageable copies",
    Cause.ALLOCATION: "idle while the host allocates and frees",
    Cause.LOADING: "idle while code is loaded",
    Cause.GRAPH_BUILDING: "idle while the host builds graphs",
    Cause.HOST_STALLS: "idle in host stalls",
    Cause.OTHER_CALLS: "idle in other driver calls",
    Cause.HELD_WORK: "idle with work that could not start",
    Cause.UNMEASURED: "not measured",
}


class Losses(LongColumns):
    """Amounts of time, each at a moment that tells its step."""

    time_ns: I64
    lost_ns: I64
    row: I64
    """The row of `Work` that is to blame, or -1."""
    cause: U8
    is_on_host: Bool
    """The GPU had not been sent its next work."""


class CallCauses(NamedTuple):
    """Each has a value for each row of `Work`."""

    cause: NDArray[np.uint8]
    """What the time inside the call is spent on."""
    blocks: Mask
    """It returns only when earlier work is done."""
    in_capture: Mask
    """A capture was open when it began."""
    polls_again: Mask
    """It is a query that follows one which found the work unfinished."""


def named(work: Work, catalog: Catalog, *prefixes: str) -> Mask:
    # A loose entry's row has signature 0.
    is_named = np.append(catalog.signatures_where(lambda each: each.name.startswith(prefixes)), False)
    found: Mask = is_named.take(work.signature) & (work.call >= 0)
    return found


def greatest_earlier(groups: NDArray[np.generic], values: Rows, missing: int) -> Rows:
    """For each row, the greatest value among the earlier rows of its group."""
    found = np.full(len(values), missing)
    for _, rows in rows_by_value(groups):
        found[rows] = previous(np.maximum.accumulate(values[rows]), missing)
    return found


def previous_in_group(groups: NDArray[np.generic], among: Mask) -> Rows:
    """For each row, the latest earlier row of its group at which the mask is true, or -1."""
    return greatest_earlier(groups, np.where(among, np.arange(len(among)), -1), -1)


def _in_capture(work: Work, catalog: Catalog) -> Mask:
    """Only the capturing thread's calls count, up to the one that ends the capture."""
    begins = named(work, catalog, "cuStreamBeginCapture", "cuStreamBeginRecapture")
    latest = previous_in_group(work.thread, begins | named(work, catalog, "cuStreamEndCapture"))
    found: Mask = lookup(begins, latest, False) & (work.record < 0)
    return found


def _copy_causes(work: Work, catalog: Catalog) -> tuple[NDArray[np.uint8], Mask]:
    is_copy = (work.kind == Kind.COPY) & ~work.has_launch
    is_pageable, is_small = work.route != Route.NONE, work.bytes <= SMALL_COPY_BYTES
    downloads = (work.destination == MemoryKind.HOST) | named(work, catalog, "cuMemcpyDtoH")
    uploads = ~downloads & ((work.source == MemoryKind.HOST) | named(work, catalog, "cuMemcpyHtoD"))
    is_async = np.append(catalog.signatures_where(lambda each: "Async" in each.name), True)[work.signature]
    cases = {
        Cause.PAGEABLE_COPIES: is_pageable & ~is_small,
        Cause.READBACKS: downloads,
        Cause.SMALL_UPLOADS: uploads & is_small,
        Cause.WAITS: uploads & ~is_async,
    }
    causes = np.select([is_copy & case for case in cases.values()], list(cases), Cause.LAUNCHES)
    blocks = is_copy & ((work.route == Route.STAGED) | ((downloads | uploads) & ~is_async))
    # A fill is asynchronous whatever its name, unless it is of host memory.
    fill_blocks = (work.kind == Kind.MEMSET) & ~is_async & (work.host_ns >= SLOW_CALL_NS)
    causes[fill_blocks] = Cause.WAITS
    return causes.astype(np.uint8), blocks | fill_blocks


def _waits(work: Work, catalog: Catalog) -> tuple[Mask, Mask]:
    """The calls that wait for the GPU, and those of them that continue a loop of queries."""
    is_query = named(work, catalog, *_QUERIES)
    earlier = previous_in_group(work.thread, np.ones(len(work), bool))
    polls_again = is_query & lookup(is_query & work.is_not_ready, earlier, False)
    in_loop = polls_again | any_by(earlier[polls_again], len(work)) | work.is_polling
    return (work.kind == Kind.WAIT) & (in_loop | ~is_query), polls_again


def call_causes(work: Work, catalog: Catalog) -> CallCauses:
    """A wait takes the cause of the copy that it follows, since frameworks block on a copy that way."""
    causes, blocks = _copy_causes(work, catalog)
    waits, polls_again = _waits(work, catalog)
    sends = work.sends | is_among(work.kind, (Kind.COPY, Kind.MEMSET))
    copy = previous_in_group(work.thread, sends | waits)
    of_copy = lookup(causes, copy, Cause.LAUNCHES)
    follows_copy = waits & (of_copy != Cause.LAUNCHES) & ~lookup(waits, copy, True)
    # A download that nothing waits for is only one more launch. XLA waits for one through a host function.
    is_awaited = any_by(copy[follows_copy | named(work, catalog, "cuLaunchHostFunc")], len(work))
    causes[(causes == Cause.READBACKS) & ~blocks & ~is_awaited] = Cause.LAUNCHES
    causes[waits] = np.where(follows_copy, of_copy, Cause.WAITS)[waits]
    causes[polls_again] = causes[previous_in_group(work.thread, ~polls_again)[polls_again]]

    in_capture, is_graph_launch = _in_capture(work, catalog), work.kind == Kind.GRAPH_LAUNCH
    memory_calls = (*call_names.ALLOCATING_CALLS, *call_names.FREEING_CALLS, *call_names.MAPPING_CALLS)
    is_slow = work.host_ns >= SLOW_CALL_NS
    # A profiler rewrites a graph's descriptors in every launch, which is no upload.
    uploads_graph = is_graph_launch & work.has_descriptors & (work.timestamps == 0) & is_slow
    builds_graph = named(work, catalog, *call_names.GRAPH_CALLS) & ~is_graph_launch
    cases = {
        Cause.OTHER_CALLS: named(work, catalog, *call_names.CONTEXT_CALLS),
        Cause.LOADING: (work.code_bytes > 0)
        | named(work, catalog, *call_names.LOADING_CALLS, *call_names.UNLOADING_CALLS),
        Cause.ALLOCATION: named(work, catalog, *memory_calls),
        Cause.GRAPH_BUILDING: in_capture | uploads_graph | builds_graph,
        Cause.GRAPH_LAUNCHES: is_graph_launch,
    }
    causes[is_slow & ~sends & ~waits] = Cause.OTHER_CALLS
    causes = np.select(list(cases.values()), list(cases), causes).astype(np.uint8)
    blocks |= waits | named(work, catalog, "cuMemFree_", "cuMemFreeHost")
    return CallCauses(causes, blocks, in_capture, polls_again)


def losses_of(
    intervals: Intervals, rows: Rows, causes: NDArray[np.uint8] | Cause, windows: Intervals
) -> Losses:
    """The parts of some intervals that lie in the windows. Each interval has a row, and a cause."""
    parts, origins = intervals.intersection(windows)
    cause = causes if isinstance(causes, Cause) else causes[origins]
    return Losses.of(time_ns=parts.begin_ns, lost_ns=parts.length_ns, row=rows[origins], cause=cause)

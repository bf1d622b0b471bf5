"""The kernels, copies and fills that a timeline shows on each stream, with their names."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pushtrace.trace.batch import Batch
from pushtrace.trace.catalog import MEMORY_KINDS
from pushtrace.trace.columns import Mask, Rows, distinct, lookup
from pushtrace.trace.masks import has_both_times, is_drivers_fill, is_gpu_work, is_own_kernel
from pushtrace.trace.schema import Op, Operations
from pushtrace.trace.signature import PER_THREAD_STREAM, Kind

_PLACES = [kind and kind.replace("video", "device") for kind in MEMORY_KINDS]
DESCRIPTIONS = (
    "an unnamed kernel",
    "the driver's kernel",
    "fill",
    "copy",
    *(f"copy {src} to {dst}" if src and dst else "copy" for src in _PLACES for dst in _PLACES),
)
"""What stands for a name where there is no kernel's."""
_UNNAMED, _DRIVERS, _FILL, _COPY, _FIRST_DIRECTION = range(5)


def is_stream_work(operations: Operations) -> Mask:
    """What the program asked for. The driver's uploads, writes and fills only prepare for that."""
    op = operations.op
    chosen: Mask = (op == Op.LAUNCH) | (op == Op.COPY) | ((op == Op.FILL) & ~operations.is_internal)
    return chosen


def has_a_time(operations: Operations) -> Mask:
    return (operations.gpu_begin_ns >= 0) | (operations.gpu_end_ns >= 0)


@dataclass
class TimesCount:
    """How many kernels, copies and fills there are, and how many of them have both of their times."""

    total: int = 0
    timed: int = 0

    def add(self, batch: Batch) -> None:
        is_work = is_gpu_work(batch) & ~is_drivers_fill(batch.operations)
        self.total += int(is_work.sum())
        self.timed += int((is_work & has_both_times(batch.operations)).sum())

    def shortfall(self) -> list[str]:
        """A sentence, if some have times and others do not."""
        missing = (
            f"GPU times are missing for {self.total - self.timed:,} of {self.total:,} kernels and copies"
        )
        return [missing] if 0 < self.timed < self.total else []


class StreamWork(NamedTuple):
    """Columns for some of a batch's operations."""

    entry: Rows
    call: Rows
    """It is -1 if the entry is of no one call."""
    place: Rows
    """Among the operations of its entry."""
    gpu: NDArray[np.int64]
    stream: NDArray[np.int64]
    """The handle, or -1 if it is not known."""
    thread: NDArray[np.int64]
    """For a per-thread stream, and otherwise 0."""
    kernel: NDArray[np.int32]
    """A text."""
    description: NDArray[np.int64]
    """An index into `DESCRIPTIONS`."""
    is_transfer: Mask
    """It copies or fills, perhaps by a kernel of the driver's."""
    begin_ns: NDArray[np.int64]
    end_ns: NDArray[np.int64]
    is_begin_derived: Mask

    @classmethod
    def of(cls, batch: Batch, rows: Rows) -> "StreamWork":
        operations, entries, calls = batch.operations[rows], batch.entries, batch.calls
        entry = operations.entry.astype(np.intp)
        call = entries.call[entry].astype(np.intp)
        streams = lookup(np.where(calls.has_stream, calls.stream.view(np.int64), -1), call, -1)
        is_kernel = is_own_kernel(operations)
        direction = operations.src_memory.astype(np.int64) * len(_PLACES) + operations.dst_memory
        cases = {
            _UNNAMED: is_kernel,
            _FIRST_DIRECTION: operations.op == Op.COPY,
            _FILL: (operations.op == Op.FILL) | lookup(calls.kind == Kind.MEMSET, call, False),
            _COPY: lookup(calls.kind == Kind.COPY, call, False),
        }
        descriptions = np.select(list(cases.values()), list(cases), _DRIVERS)
        return cls(
            entry,
            call,
            rows - entries.first_operation[entry],
            entries.gpu[entry],
            streams,
            lookup(calls.thread, call, 0) * (streams == PER_THREAD_STREAM),
            operations.kernel * is_kernel,
            descriptions + direction * (operations.op == Op.COPY),
            ~is_kernel,
            operations.gpu_begin_ns,
            operations.gpu_end_ns,
            operations.is_begin_derived,
        )


def stream_name(stream: int, thread: int) -> str:
    if thread:
        return f"stream of thread {thread}"
    return "unknown stream" if stream < 0 else f"stream {stream:#x}" if stream else "default stream"


def stream_key_name(key: int) -> str:
    """The highest bit of a `stream_key` marks a thread's own stream, and all bits mean no stream."""
    has_thread, rest = divmod(key, 1 << 63)
    return stream_name(-1, 0) if key == 2**64 - 1 else stream_name(rest, rest * has_thread)


def is_running(streams: NDArray[Any], entries: NDArray[Any], has_end: Mask) -> Mask:
    """Those without an end, unless a later entry of their stream has one: then it ended unmeasured."""
    firsts, groups = distinct(streams)
    last_ended = np.full(len(firsts), -1)
    np.maximum.at(last_ended, groups[has_end], entries[has_end])
    running: Mask = ~has_end & (entries >= last_ended[groups])
    return running

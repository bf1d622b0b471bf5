"""Operations as lines of text."""

from collections.abc import Iterable, Iterator

import numpy as np

from pushtrace.hw.qmd import Extent
from pushtrace.text.names import demangle, short_names
from pushtrace.text.terminal import printable
from pushtrace.text.units import counted, measured_duration, moment, size
from pushtrace.trace.batch import Batch
from pushtrace.trace.columns import Rows, distinct_keys
from pushtrace.trace.operations import (
    Acquire,
    Conditional,
    Copy,
    Fill,
    Invalidate,
    Launch,
    Macro,
    Operation,
    Origin,
    Release,
    Unresolved,
    Upload,
    Write,
)
from pushtrace.trace.rows import operations_in
from pushtrace.trace.schema import Op, Operations

_NEVER_SHOWN = (
    "entry",
    "position",
    "qmd_run",
    "qmd_at",
    "arguments_at",
    "after",
    "mapping",
    "source_mapping",
)
_TIMES = ("gpu_begin_ns", "gpu_end_ns", "is_begin_derived")
_OP_WIDTH = 11
_LONGEST_NAME = 100
_ENGINES = {"inline": "inline", "copy": "by the copy engine"}


def op_lines(ops: Iterable[Operation], indent: str = "") -> Iterator[str]:
    """One line for each operation."""
    return (f"{indent}{op.op:{_OP_WIDTH}} {op_text(op)}" for op in ops)


def distinct_texts(ops: Operations) -> tuple[Rows, Rows]:
    """Groups the operations that differ only in what `op_text` leaves out, as `distinct` does."""
    shown = np.frombuffer(bytearray(np.ascontiguousarray(ops.rows).view(np.uint8)), Operations.dtype)
    for column in _NEVER_SHOWN + _TIMES:
        shown[column] = 0
    shown["address"][ops.op == Op.LAUNCH] = 0
    return distinct_keys(shown)


def operation_lines(batch: Batch, ops: Operations, indent: str = "") -> list[str]:
    """`op_lines` for many rows. A line is made once for all the rows that share it."""
    firsts, groups = distinct_texts(ops)
    lines = list(op_lines(operations_in(batch, ops[firsts]), indent))
    return [lines[group] for group in groups.tolist()]


def _times_text(queued_ns: int, begin_ns: int, end_ns: int, is_derived: bool, origin_ns: int) -> str:
    """When work was sent, began and ended. A time of -1 is not known, and `~` marks a derived one."""
    about = "~" * is_derived
    started = "start not known" if begin_ns < 0 else f"started {about}{moment(begin_ns, origin_ns)}"
    ended = "no end seen" if end_ns < 0 else f"ended {moment(end_ns, origin_ns)}"
    took = "" if min(begin_ns, end_ns) < 0 else f": {about}{measured_duration(end_ns - begin_ns)}"
    return f"queued {moment(queued_ns, origin_ns)}, {started}, {ended}{took}"


def timed_operation_lines(batch: Batch, indent: str, origin_ns: int) -> list[str]:
    """A line for each of the batch's operations, with the GPU times of its launches, copies and fills."""
    ops = batch.operations
    lines = operation_lines(batch, ops, indent)
    rows = np.flatnonzero((ops.op <= Op.FILL) & ((ops.gpu_begin_ns >= 0) | (ops.gpu_end_ns >= 0)))
    queued = batch.entries.time_ns[ops.entry[rows]].tolist()
    for row, queued_ns, times in zip(
        rows.tolist(), queued, ops.rows[list(_TIMES)][rows].tolist(), strict=True
    ):
        begin_ns, end_ns, is_derived = times
        lines[row] += f"  [{_times_text(queued_ns, begin_ns, end_ns, is_derived, origin_ns)}]"
    return lines


def op_text(op: Operation) -> str:
    match op:
        case Launch():
            return _launch(op)
        case Conditional():
            if op.grid is None or op.block is None:
                return "the GPU decides what else this graph runs"
            sizes = f"grid {_extent(op.grid)}, block {_extent(op.block)}"
            return f"{_kernel_name(op)}  {sizes}, if the GPU decides so"
        case Copy():
            source = "" if op.src is None else f" from {op.src:#x}"
            direction = f" ({op.direction.replace('_', ' ')})" if op.direction else ""
            return f"{_amount(op)} {_ENGINES[op.engine]}{source} to {op.dst:#x}{direction}"
        case Fill():
            value = "" if op.value is None else f" with {op.value:#x}"
            return (
                f"{_amount(op)} {_ENGINES[op.engine]} at {op.dst:#x}{value}"
                + " (the driver's own)" * op.internal
            )
        case Upload():
            kernel = f" for {_name(op.kernel)}" if op.kernel else ""
            return f"{size(op.bytes)} of code {_ENGINES[op.engine]} to {op.dst:#x}{kernel}"
        case Write():
            return f"{size(op.bytes)} of the driver's data {_ENGINES[op.engine]} to {op.dst:#x}"
        case Acquire():
            condition = op.condition.removeprefix("circular ")
            return f"{op.address:#x} {condition} {op.value}{_releaser(op.released_by)}"
        case Release():
            when = ", when the QMD completes" * (op.by == "qmd")
            return f"{op.address:#x} {op.reduction or '='} {op.value}{when}"
        case Invalidate():
            return ", ".join(op.caches).replace("_", " ") or "no cache"
        case Macro():
            return f"number {op.index}, with {counted(op.argument_words, 'argument')}"
        case Unresolved():
            return op.what


def _launch(op: Launch) -> str:
    parts = [f"grid {_extent(op.grid)}", f"block {_extent(op.block)}"]
    if op.cluster != (1, 1, 1):
        parts.append(f"cluster {_extent(op.cluster)}")
    parts += [counted(op.registers, "register"), f"{size(op.shared_bytes)} shared"]
    if op.argument_bytes is not None:
        parts.append(f"{size(op.argument_bytes)} of arguments")
    return f"{_kernel_name(op)}  {', '.join(parts)}, code at {op.code:#x}"


def _kernel_name(op: Launch | Conditional) -> str:
    return "(the driver's own kernel)" if op.internal else _name(op.kernel)


def _name(kernel: str | None) -> str:
    if not kernel:
        return "(unnamed kernel)"
    whole = printable(demangle(kernel))
    return whole if len(whole) <= _LONGEST_NAME else short_names([kernel], _LONGEST_NAME)[kernel]


def _extent(extent: Extent) -> str:
    return "×".join(map(str, extent))


def _amount(op: Copy | Fill) -> str:
    return f"{op.lines:,} lines of {size(op.bytes // op.lines)}" if op.lines > 1 else size(op.bytes)


def _releaser(origin: Origin | None) -> str:
    if origin is None or origin.entry is None:
        return ""
    sender = f"entry {origin.entry}" if origin.call is None else f"call {origin.call}"
    return f", released by {sender} on channel {origin.channel}"

"""The model's operations, as rows of one table."""

from collections.abc import Iterator, Sequence

from pushtrace.analysis.tables.schema import OperationRow
from pushtrace.model import (
    Acquire,
    Conditional,
    Copy,
    Fill,
    Invalidate,
    Launch,
    Macro,
    Operation,
    Release,
    Unresolved,
    Upload,
    Write,
)
from pushtrace.trace.events import Submission

_UNKNOWN_EXTENT = (None, None, None)


def operation_rows(submission: Submission, operations: Sequence[Operation]) -> Iterator[OperationRow]:
    call = submission.call.number if submission.call else None
    for index, op in enumerate(operations):
        yield _row((submission.number, index, call, op.op, op.position), op)


def _row(head: tuple[int, int, int | None, str, int], op: Operation) -> OperationRow:
    match op:
        case Launch():
            sizes = (*op.grid, *op.block, *op.cluster, op.shared_bytes, op.registers, op.argument_bytes)
            return OperationRow(*head, op.kernel, op.internal, *sizes)
        case Release():
            return OperationRow(*head, engine=op.by, address=op.address, value=op.value, detail=op.reduction)
        case Acquire():
            releaser = op.released_by.entry if op.released_by else None
            return OperationRow(
                *head, address=op.address, value=op.value, released_by=releaser, detail=op.condition
            )
        case Conditional():
            grid, block = op.grid or _UNKNOWN_EXTENT, op.block or _UNKNOWN_EXTENT
            return OperationRow(*head, op.kernel, op.internal, *grid, *block)
        case Copy():
            return OperationRow(
                *head, engine=op.engine, bytes=op.bytes, dst=op.dst, src=op.src, detail=op.direction
            )
        case Fill():
            return OperationRow(
                *head, internal=op.internal, engine=op.engine, bytes=op.bytes, dst=op.dst, value=op.value
            )
        case Upload():
            return OperationRow(*head, op.kernel, engine=op.engine, bytes=op.bytes, dst=op.dst)
        case Write():
            return OperationRow(*head, engine=op.engine, bytes=op.bytes, dst=op.dst)
        case Invalidate():
            return OperationRow(*head, detail=", ".join(op.caches))
        case Macro():
            return OperationRow(*head, value=op.index)
        case Unresolved():
            return OperationRow(*head, address=op.address, detail=op.what)

"""Launches, copies, fills and uploads, without their addresses and data."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pushtrace.hw.qmd import VERSIONS, Qmd
from pushtrace.trace.batch import Batch
from pushtrace.trace.columns import Mask, distinct
from pushtrace.trace.operations import Conditional, Copy, Fill, Launch, Operation, Upload, Write
from pushtrace.trace.rows import operations_in
from pushtrace.trace.schema import Op, Operations
from pushtrace.verbs.diff.numbering import Keys, Numbering, Numbers

Value = int | str | tuple[int, ...] | None
Fields = tuple[tuple[str, Value], ...]

_KEY_COLUMNS = (
    *("op", "grid", "block", "cluster", "registers", "shared_bytes", "bytes", "has_address"),
    *("engine", "src_memory", "dst_memory", "lines", "src_pitch", "dst_pitch"),
)
"""With the kernel, the QMD and the stub, these are all that an `Action` is made from."""


class Action(NamedTuple):
    op: str
    kernel: str | None
    request: Fields
    """What the program asked for."""
    execution: Fields = ()
    """How it was done."""
    qmd: Qmd | None = None


def is_action(operations: Operations) -> Mask:
    """False for semaphores, invalidations and macros, whose methods say all that is compared."""
    found: Mask = (operations.op <= Op.WRITE) | (operations.op == Op.UNRESOLVED)
    return found


def _action_of(op: Operation, qmd: Qmd | None, is_direct: bool) -> Action:
    match op:
        case Launch():
            execution = (
                ("cluster", op.cluster),
                ("registers", op.registers),
                ("shared_bytes", op.shared_bytes),
                ("argument_bytes", op.argument_bytes),
                ("starts_at", "the kernel" if is_direct else "a stub"),
            )
            return Action(op.op, op.kernel, (("grid", op.grid), ("block", op.block)), execution, qmd)
        case Copy():
            # Redaction may blank the source that a macro is given.
            direction = op.direction if op.engine == "copy" else op.dst_memory and f"host_to_{op.dst_memory}"
            route = ("engine", op.engine), ("direction", direction)
            shape = ("lines", op.lines), ("src_pitch", op.src_pitch), ("dst_pitch", op.dst_pitch)
            return Action(op.op, None, (("bytes", op.bytes),), (*route, *shape))
        case Fill():
            rows = ("lines", op.lines), ("dst_pitch", op.dst_pitch)
            return Action(op.op, None, (("bytes", op.bytes),), (("engine", op.engine), *rows))
        case Upload() | Write():
            return Action(op.op, None, (("bytes", op.bytes),), (("engine", op.engine),))
        case Conditional():
            return Action(op.op, op.kernel, (("grid", op.grid), ("block", op.block)))
        case _:
            return Action(op.op, None, ())


class ActionReader:
    """Numbers the actions and QMDs of both sides."""

    def __init__(self) -> None:
        self.actions: Numbering[Action] = Numbering()
        self.qmds: Numbering[Qmd | None] = Numbering(None)

    def read(self, batch: Batch, operations: Operations, kernels: Numbers) -> Numbers:
        """`kernels` numbers the operations' kernels alike for both sides."""
        qmds, has_qmd = np.zeros(len(operations), np.int64), operations.qmd_at >= 0
        qmds[has_qmd] = self.read_qmds(batch, operations.qmd_at[has_qmd], operations.qmd_version[has_qmd])
        is_direct = operations.program == operations.source
        columns = [kernels, qmds, is_direct, *(operations.rows[name] for name in _KEY_COLUMNS)]

        def make(row: int) -> Action:
            (operation,) = operations_in(batch, operations[row : row + 1])
            return _action_of(operation, self.qmds[qmds[row]], is_direct[row])

        return self.actions.of_rows(Keys(np.column_stack(columns)), make)

    def read_qmds(self, batch: Batch, data_at: Numbers, versions: NDArray[Any]) -> Numbers:
        """Number the QMDs at these places of the batch's data."""
        firsts, groups = distinct(data_at * len(VERSIONS) + versions)
        places = zip(data_at[firsts].tolist(), versions[firsts].tolist(), strict=True)
        return np.array([self.qmds.number(batch.qmd_at(*place)) for place in places], np.int64)[groups]

"""The model's operations, without what differs by nature."""

from typing import NamedTuple

from pushtrace.analysis.diff import nature
from pushtrace.hw.qmd import Qmd
from pushtrace.model import Conditional, Copy, Fill, Launch, Operation, Unresolved, Upload, Write

Value = int | str | tuple[int, ...] | None


class Action(NamedTuple):
    op: str
    kernel: str | None
    outline: tuple[tuple[str, Value], ...]
    """What the program asked for."""
    manner: tuple[tuple[str, Value], ...] = ()
    """How it was done."""
    qmd: Qmd | None = None


def action_of(op: Operation) -> Action | None:
    """None for semaphores, invalidations and macros, of which the methods say all that is compared."""
    if type(op) is Launch:
        manner = (
            ("cluster", op.cluster),
            ("registers", op.registers),
            ("shared_bytes", op.shared_bytes),
            ("argument_bytes", op.argument_bytes),
            ("starts_at", "the kernel" if op.qmd.program == op.code else "a stub"),
        )
        qmd = nature.comparable_qmd(op.qmd_version, op.qmd_data)
        return Action(op.op, op.kernel, (("grid", op.grid), ("block", op.block)), manner, qmd)
    if type(op) is Copy:
        # Redaction may blank the source that a macro is given.
        direction = op.direction if op.engine == "copy" else op.dst_memory and f"host_to_{op.dst_memory}"
        shape = ("lines", op.lines), ("src_pitch", op.src_pitch), ("dst_pitch", op.dst_pitch)
        return Action(
            op.op, None, (("bytes", op.bytes),), (("engine", op.engine), ("direction", direction), *shape)
        )
    if type(op) is Fill:
        rows = ("lines", op.lines), ("dst_pitch", op.dst_pitch)
        return Action(op.op, None, (("bytes", op.bytes),), (("engine", op.engine), *rows))
    if type(op) is Upload or type(op) is Write:
        return Action(op.op, None, (("bytes", op.bytes),), (("engine", op.engine),))
    if type(op) is Conditional:
        return Action(op.op, op.kernel, (("grid", op.grid), ("block", op.block)))
    return Action(op.op, None, ()) if type(op) is Unresolved else None

"""Patterns in which the host waits for the GPU, and the GPU then for the host."""

import dataclasses

import numpy as np

from pushtrace.text.units import measured_duration, size
from pushtrace.trace.call_names import HOLDING_CALLS
from pushtrace.trace.columns import Mask, Rows, previous
from pushtrace.trace.framework import Framework
from pushtrace.trace.schema import MemoryKind
from pushtrace.trace.signature import Kind
from pushtrace.verbs.explain.account.causes import SMALL_COPY_BYTES, Cause
from pushtrace.verbs.explain.patterns.pattern import Pattern, Scope

_MANY_READBACKS: dict[Framework, str] = {
    "pytorch": "Keep the values on the GPU, and read them all at once: torch.stack(values).tolist() in "
    "place of each .item(). A tensor in an `if`, a boolean mask and nonzero() also read back; torch.where "
    "does not.",
    "jax": "Return the values from one jitted function, and fetch them with one jax.device_get. float(), "
    "print() and an `if` on an array each read back.",
    "cupy": "Keep the values on the GPU, and fetch them with one .get(). float() and an `if` on an array "
    "each read back.",
    "cuda": "Have the kernels write their results side by side, and copy them all at once.",
}
_ONE_READBACK: dict[Framework, str] = {
    "pytorch": "Read it less often, or a step late: add it up on the GPU, or copy it with "
    "non_blocking=True and look at it once the next step has been launched.",
    "jax": "Read it less often, or a step late: start the next step before fetching this one's result.",
    "cupy": "Read it less often: test for convergence every tenth step, say, or add it up on the GPU.",
    "cuda": "Read it less often, or a step late: copy it with cudaMemcpyAsync, queue the next step, and "
    "only then wait for an event that follows the copy.",
}
_WAIT_CURES: dict[Framework, str] = {
    "pytorch": "Remove the synchronize(), since a stream keeps its work in order. Order two streams with "
    "wait_stream, and time with torch.cuda.Event.",
    "jax": "Remove block_until_ready from the loop, so that the next step is queued while this one runs.",
    "cupy": "Remove the synchronize(), since a stream keeps its work in order. Time with cupy.cuda.Event.",
    "cuda": "Remove the wait, since a stream keeps its work in order, or wait a step late. Order two "
    "streams with cudaStreamWaitEvent.",
}
_BLOCKING_COPY_CURES: dict[Framework, str] = {
    "pytorch": "The source is pinned already, so pass non_blocking=True.",
    "cuda": "Use cudaMemcpyAsync and cudaMemsetAsync on the stream that needs the data, and do not wait for "
    "them.",
}
_HOST_FUNCTION_CURES: dict[Framework, str] = {
    "jax": "A stream stops until its host function returns. XLA uses those to stage uploads and for "
    "callbacks: jax.device_put the inputs a step ahead, and take out callbacks such as jax.debug.print.",
    "cuda": "A stream stops until its host function returns or its value is set. Move that to a stream of "
    "its own.",
}


def _waiting(scope: Scope, rows: Rows) -> tuple[str, dict[str, int]]:
    """Most of a wait is often the GPU's own work, which stays whatever is done about the wait."""
    if not scope.breakdown.calls.blocks[rows].any():
        return "It does so outside the driver, and sends nothing more until each has ended.", {}
    work, waited_ns = scope.work[rows], scope.host_ns(rows)
    busy_ns = waited_ns - int(scope.breakdown.late.within(work.begin_ns, work.end_ns).sum())
    in_all = f" ({measured_duration(waited_ns)} in all)" if scope.steps > 1 else ""
    text = (
        f"The host spends {scope.time(waited_ns)} in those calls{in_all}. For {scope.time(busy_ns)} of that "
        "the GPU is busy, which no cure wins back. The loss is the GPU's idle time, until the host is ahead "
        "again."
    )
    return text, {"waited_ns": waited_ns, "gpu_busy_ns": busy_ns}


def blocking_readback(whole: Scope) -> Pattern | None:
    if not (scope := whole.losing_to(Cause.READBACKS)):
        return None
    rows = scope.rows
    sizes = scope.work.bytes[rows[scope.work.kind[rows] == Kind.COPY]]
    if not len(sizes):
        return None
    waiting, facts = _waiting(scope, rows)
    median = int(np.median(sizes))
    evidence = (
        f"The host waits for {scope.count(len(sizes), 'copy', 'copies')} from the GPU, mostly of "
        f"{size(median)}. {waiting}"
    )
    are_many = len(sizes) >= 2 * max(scope.steps, 1) and median <= SMALL_COPY_BYTES
    cure = scope.cure(_MANY_READBACKS if are_many else _ONE_READBACK)
    return scope.pattern("blocking_readback", "Blocking readbacks", evidence, cure, len(sizes), **facts)


def _blocks_on_copy(scope: Scope) -> Mask:
    """The copies and fills that block, and the waits with which a framework makes an upload block."""
    kinds = scope.work.kind
    is_transfer = np.isin(kinds, (Kind.COPY, Kind.MEMSET))
    uploads = (kinds == Kind.COPY) & (scope.work.source == MemoryKind.HOST)
    found: Mask = is_transfer | ((kinds == Kind.WAIT) & previous(uploads, False))
    return found


def blocking_call(whole: Scope) -> Pattern | None:
    if not (scope := whole.losing_to(Cause.WAITS)):
        return None
    rows = scope.rows
    if not len(rows):
        return None
    waiting, facts = _waiting(scope, rows)
    commonest = scope.catalog.signatures[np.bincount(scope.work.signature[rows]).argmax()].name
    count = int((~scope.breakdown.calls.polls_again[rows]).sum())
    evidence = f"The host waits for the GPU {scope.often(count)}, mostly in {commonest}. {waiting}"
    losses = scope.losses
    by_copies_ns = losses.lost_ns[_blocks_on_copy(scope)[losses.row]].sum()
    cure = scope.cure(_BLOCKING_COPY_CURES if 2 * by_copies_ns > losses.lost_ns.sum() else _WAIT_CURES)
    return scope.pattern("blocking_call", "Blocking calls", evidence, cure, count, **facts)


def held_work(whole: Scope) -> Pattern | None:
    if not (scope := whole.losing_to(Cause.HELD_WORK)):
        return None
    losses, holders = scope.losses, scope.named(np.flatnonzero(scope.holds), *HOLDING_CALLS)
    evidence = f"The GPU stays idle although work has been sent, {scope.often(len(losses))}."
    cure = (
        "No call of this process explains that. Look for another process on the same GPU with nvidia-smi, "
        "or for an event that another GPU records."
    )
    if len(holders):
        evidence += f" Its streams have {scope.count(len(holders), f'{scope.api(holders[0])} call')}."
        cure = scope.cure(_HOST_FUNCTION_CURES)
    found = scope.pattern("held_work", "Work that could not start", evidence, cure, len(losses))
    if not len(holders):
        return found
    return dataclasses.replace(
        found, lines=scope.lines(holders, np.full(len(holders), found.lost_ns // len(holders)))
    )

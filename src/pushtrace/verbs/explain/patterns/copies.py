"""Patterns in copies."""

import numpy as np

from pushtrace.text.units import bandwidth, size
from pushtrace.trace.columns import Rows
from pushtrace.trace.framework import Framework
from pushtrace.trace.schema import MemoryKind
from pushtrace.trace.signature import Kind
from pushtrace.verbs.explain.account.causes import SMALL_COPY_BYTES, Cause
from pushtrace.verbs.explain.patterns.pattern import LEAST_SHARE_OF_GPU, Pattern, Scope
from pushtrace.verbs.explain.work import LEGACY_STREAMS

_FEWEST_TO_PACK = 4

_TINY_CURES: dict[Framework, str] = {
    "pytorch": "Build one tensor on the host and upload it once, with non_blocking=True. Make constants "
    "before the loop, and pass a scalar as a Python number, which needs no copy.",
    "jax": "Pack the values in one array, or jax.device_put the constant ones before the loop.",
    "cupy": "Build one NumPy array and upload it once. Make constants before the loop, and pass a scalar "
    "as a Python number.",
    "cuda": "Pack the data in one buffer and copy it once, or pass small inputs as kernel arguments.",
}
_BLOCKING_UPLOAD_CURES: dict[Framework, str] = {
    "pytorch": "Pass non_blocking=True, or make the tensor on the GPU before the loop if it does not change.",
    "jax": _TINY_CURES["jax"],
    "cupy": _TINY_CURES["cupy"],
    "cuda": "Use cudaMemcpyAsync and do not wait for it, or pass the value as a kernel argument.",
}
_UPLOAD_CURES: dict[Framework, str] = {
    "pytorch": "Pin the source (DataLoader(pin_memory=True), or pin_memory() once), and upload it with "
    "non_blocking=True.",
    "jax": "Call jax.device_put on the next batch in another thread, or keep the data on the GPU.",
    "cupy": "Allocate the source with cupyx.empty_pinned, and upload it on a stream.",
    "cuda": "Allocate the source with cudaMallocHost, or pin it once with cudaHostRegister, and use "
    "cudaMemcpyAsync.",
}
_DOWNLOAD_CURES: dict[Framework, str] = {
    "pytorch": "Copy into a pinned tensor that is kept from step to step, with copy_(…, "
    "non_blocking=True), and read it later. For a checkpoint, torch.distributed.checkpoint.async_save does "
    "that.",
    "jax": "Call copy_to_host_async() on the array, and read it a step later or in another thread.",
    "cupy": "Copy into an array from cupyx.empty_pinned that is kept from step to step.",
    "cuda": "Copy into memory from cudaMallocHost with cudaMemcpyAsync, and wait only where the data is "
    "needed.",
}
_OVERLAP_CURES: dict[Framework, str] = {
    "pytorch": "Copy on a second torch.cuda.Stream, a step ahead, and have the main stream wait_stream on "
    "it. Or move less: a narrower type, or data that stays on the GPU.",
    "jax": "Call jax.device_put on the next batch before this step's result is used, or keep the data on "
    "the GPU.",
    "cuda": "Split the data, and copy one part on a second stream while kernels work on another. Or keep "
    "it on the GPU.",
}
_BLOCKING_STREAM_CURE = (
    "The copies have a stream of their own, but it takes turns with the legacy default stream. Create it "
    "with cudaStreamNonBlocking, and order the two with events."
)
_DEVICE_COPY_CURE = (
    "Have the producer write in place, or swap pointers. In a framework, look for clone() and copy_()."
)


def _copies(scope: Scope, rows: Rows) -> tuple[Rows, str, int]:
    """The copies among some rows, their number and size in words, and their bytes."""
    rows = rows[scope.work.kind[rows] == Kind.COPY]
    moved = int(scope.work.bytes[rows].sum())
    mean = size(moved // max(len(rows), 1))
    return rows, f"{scope.count(len(rows), 'copy', 'copies')}, of {mean} on average", moved


def tiny_copies(whole: Scope) -> Pattern | None:
    if not (scope := whole.losing_to(Cause.SMALL_UPLOADS)):
        return None
    rows, copies, moved = _copies(scope, scope.rows)
    if not len(rows):
        return None
    evidence = f"The host sends the GPU {copies}."
    if waits := int(scope.breakdown.calls.blocks[scope.rows].sum()):
        evidence += f" It waits for them, and so for all the work before them, {scope.often(waits)}."
    are_many = len(rows) >= _FEWEST_TO_PACK * max(scope.steps, 1)
    if not (are_many or waits):
        return None
    title = "Many small uploads" if are_many else "Small uploads that block"
    cures = _TINY_CURES if are_many else _BLOCKING_UPLOAD_CURES
    return scope.pattern("tiny_copies", title, evidence, scope.cure(cures), len(rows), bytes=moved)


def pageable_copies(whole: Scope) -> Pattern | None:
    if not (scope := whole.losing_to(Cause.PAGEABLE_COPIES)):
        return None
    rows, copies, moved = _copies(scope, scope.rows)
    if not len(rows):
        return None
    downloaded = int(scope.work.bytes[rows[scope.work.source[rows] == MemoryKind.VIDEO]].sum())
    direction, cures = ("to", _DOWNLOAD_CURES) if 2 * downloaded > moved else ("from", _UPLOAD_CURES)
    evidence = (
        f"The CPU stages {copies}, through a buffer of libcuda's. That holds the host for "
        f"{scope.time(scope.host_ns(scope.rows))}, with any wait for earlier work."
    )
    title = f"Copies {direction} pageable memory"
    return scope.pattern("pageable_copies", title, evidence, scope.cure(cures), len(rows), bytes=moved)


def unoverlapped_copies(whole: Scope) -> Pattern | None:
    """Small and pageable copies have findings of their own, whose cures come first."""
    scope = whole.about(Cause.COPIES)
    losses = scope.losses
    is_large = scope.work.bytes[losses.row] > SMALL_COPY_BYTES
    losses = losses[is_large & (scope.breakdown.calls.cause[losses.row] != Cause.PAGEABLE_COPIES)]
    if losses.lost_ns.sum() < LEAST_SHARE_OF_GPU * max(scope.total_ns, 1):
        return None
    rows, copies, moved = _copies(scope, np.unique(losses.row))
    copying_ns = int(scope.work[rows].gpu_ns.sum())
    evidence = f"No kernel runs during {copies}, which move at {bandwidth(1e9 * moved / max(copying_ns, 1))}."
    title, cure = "Copies that no kernel overlaps", scope.cure(_OVERLAP_CURES)
    streams, has_kernels = scope.work.stream, scope.holds & (scope.work.kernels > 0)
    are_kernels_on_default = has_kernels.any() and np.isin(streams[has_kernels], LEGACY_STREAMS).all()
    if are_kernels_on_default and np.isin(streams[rows], scope.breakdown.blocking_streams).all():
        cure = _BLOCKING_STREAM_CURE
    return scope.pattern("unoverlapped_copies", title, evidence, cure, len(rows), bytes=moved)


def copies_as_kernels(whole: Scope) -> Pattern | None:
    if not (scope := whole.losing_to(Cause.DEVICE_COPIES, LEAST_SHARE_OF_GPU)):
        return None
    rows, copies, moved = _copies(scope, np.flatnonzero(scope.holds & scope.work.has_launch))
    evidence = f"libcuda runs {copies}, as kernels of its own."
    title = "Device-to-device copies"
    return scope.pattern("copies_as_kernels", title, evidence, _DEVICE_COPY_CURE, len(rows), bytes=moved)

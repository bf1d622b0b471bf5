"""A GPU that is kept busy, and several that take turns."""

import numpy as np

from pushtrace.text.names import short_names
from pushtrace.text.units import percent
from pushtrace.trace.columns import Rows, rows_by_value
from pushtrace.trace.framework import Framework, is_collective
from pushtrace.trace.intervals import Intervals
from pushtrace.trace.signature import LAUNCHES
from pushtrace.verbs.explain.account.causes import Cause
from pushtrace.verbs.explain.patterns.pattern import LEAST_SHARE_OF_GPU, Pattern, Scope

_FASTER_KERNELS: dict[Framework, str] = {
    "pytorch": "use a narrower type (TF32, bfloat16 or FP8), fuse the elementwise ones with torch.compile, "
    "or look into one with Nsight Compute",
    "jax": "use a narrower type (TF32, bfloat16 or FP8), or look into one with Nsight Compute",
    "cuda": "look into them with Nsight Compute, or give them less to do",
}
_SERIAL_GPUS_CURE = (
    "Give every GPU its work before waiting for any, and share the work equally. If each needs the results "
    "of the one before, split the batch into parts and pipeline them."
)
_RUNNING = (Cause.KERNELS, Cause.BETWEEN_NODES)
"""A graph takes a fixed time from one node to the next, which only fewer nodes would save."""
_LOW_OCCUPANCY = 0.25
_MOST_NAMED = 3


def is_gpu_bound(scope: Scope) -> bool:
    """Every sound job has some copies, and gaps between queued kernels. Those count only if large."""
    usual = (Cause.COPIES, Cause.DEVICE_COPIES, Cause.BETWEEN_KERNELS)
    small = (cause for cause in usual if scope.share(cause) < LEAST_SHARE_OF_GPU)
    return scope.share(*_RUNNING, *small) >= 1 - LEAST_SHARE_OF_GPU


def _costliest(scope: Scope) -> str:
    costliest, total_ns = scope.kernels.costliest[:_MOST_NAMED], scope.kernels.gpu_ns
    names = short_names(each.kernel for each in costliest if each.kernel)
    return ", ".join(
        f"{names[kernel] if kernel else 'unnamed'} ({percent(gpu_ns, total_ns)})"
        for kernel, _, gpu_ns in costliest
    )


def _busy_ns(scope: Scope, rows: Rows) -> int:
    spans, _ = Intervals.union(scope.work.gpu_begin_ns[rows], scope.work.gpu_end_ns[rows])
    windows = scope.breakdown.windows
    return int(spans.within(windows.begin_ns, windows.end_ns)[scope.chosen].sum())


def serial_gpus(scope: Scope) -> Pattern | None:
    """Its loss is the time for which the busiest GPU is idle while another works."""
    rows = np.flatnonzero(scope.holds & (scope.work.gpu_end_ns >= 0))
    if len(np.unique(gpus := scope.work.gpu[rows])) < 2:
        return None
    busy_ns = {gpu: _busy_ns(scope, rows[among]) for gpu, among in rows_by_value(gpus)}
    lost_ns = _busy_ns(scope, rows) - max(busy_ns.values())
    if lost_ns < LEAST_SHARE_OF_GPU * max(scope.total_ns, 1):
        return None
    shares = ", ".join(f"GPU {gpu} for {percent(ns, scope.total_ns)}" for gpu, ns in busy_ns.items())
    return Pattern(
        "serial_gpus",
        "GPUs that take turns",
        f"Each GPU is busy for only a part of the time: {shares}.",
        _SERIAL_GPUS_CURE,
        len(rows),
        scope.steps,
        lost_ns,
        gain_at_most_ns=scope.total_ns - sum(busy_ns.values()) // len(busy_ns),
    )


def gpu_bound(scope: Scope) -> Pattern | None:
    """Its loss is all the time in which no kernel or graph runs, which no other finding's can exceed."""
    if not is_gpu_bound(scope) or serial_gpus(scope):
        return None
    rows = np.flatnonzero(scope.holds & np.isin(scope.work.kind, LAUNCHES))
    kernel_ns, lost_ns = scope.lost_ns(Cause.KERNELS), scope.total_ns - scope.lost_ns(*_RUNNING)
    subject = "Kernels" if scope.has_times else "Kernels and copies"
    time = "the measured time" if scope.lost_ns(Cause.UNMEASURED) else "the time"
    evidence = f"{subject} run for {percent(kernel_ns, scope.total_ns)} of {time}."
    faster = scope.cure(_FASTER_KERNELS)
    cure = f"Start with the costliest kernels: {faster}."
    if (between_nodes := scope.share(Cause.BETWEEN_NODES)) >= LEAST_SHARE_OF_GPU:
        evidence += f" Going from one node of a graph to the next takes {between_nodes:.1%}."
        cure = f"Fuse the graphs' shortest kernels. Then turn to the costliest: {faster}."
    if scope.kernels.costliest:
        evidence += f" The costliest: {_costliest(scope)}."
    kernel = next((each.kernel for each in scope.kernels.costliest), None)
    occupancy = scope.work.filling_ns[rows].sum() / max(kernel_ns, 1)
    if kernel and is_collective(kernel):
        cure = "The costliest kernel is a collective. Overlap it with computation, or send less, less often."
    elif scope.has_times and occupancy < _LOW_OCCUPANCY:
        evidence += f" Their blocks occupy at most {max(occupancy, 0.001):.1%} of the GPU, on average."
        cure += " With so few blocks, a larger batch or independent work on other streams costs little more."
    return Pattern(
        "gpu_bound",
        "GPU-bound",
        evidence,
        cure,
        len(rows),
        scope.steps,
        lost_ns,
        gain_at_most_ns=lost_ns,
        examples=scope.examples(rows, scope.work[rows].gpu_ns),
        facts={"kernel_ns": kernel_ns},
        kernel=kernel,
        causes=_RUNNING,
    )

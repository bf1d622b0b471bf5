"""Patterns in what the host does while the GPU waits for it."""

import dataclasses
import re
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pushtrace.text.names import short_name
from pushtrace.text.units import measured_duration, size
from pushtrace.trace.call_names import ALLOCATING_CALLS, FREEING_CALLS, POOL_CALLS, UNLOADING_CALLS
from pushtrace.trace.call_sites import short_site_name
from pushtrace.trace.columns import Rows, any_by, next_where
from pushtrace.trace.framework import Framework
from pushtrace.trace.schema import MemoryKind
from pushtrace.verbs.explain.account.causes import SMALL_COPY_BYTES, Cause
from pushtrace.verbs.explain.patterns.pattern import Pattern, Scope

_ALLOCATION_CURES: dict[Framework, str] = {
    "pytorch": "Do not call torch.cuda.empty_cache() in the loop. If nothing does, the cache is being "
    "emptied for want of memory or by changing sizes: set "
    "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, or use a smaller batch.",
    "jax": "Let XLA keep its pool: leave XLA_PYTHON_CLIENT_ALLOCATOR and XLA_PYTHON_CLIENT_PREALLOCATE "
    "unset.",
    "cupy": "Keep CuPy's memory pool on, and do not call free_all_blocks() in the loop.",
    "cuda": "Allocate once and reuse the memory, or use cudaMallocAsync with a high "
    "cudaMemPoolAttrReleaseThreshold. Give Thrust an allocator that does so.",
}
_POOL_CURE = (
    "The memory pool gives its free memory back at every synchronisation. Set its "
    "cudaMemPoolAttrReleaseThreshold to UINT64_MAX with cudaMemPoolSetAttribute."
)
_PINNING_CURE = "Pinning memory is slow. Allocate the pinned buffers once, and reuse them."
_COMPILING_CURES: dict[Framework, str] = {
    "pytorch": "Something is compiled or planned for each new shape: torch.compile, Triton or cuDNN. Pad "
    "the inputs to a few sizes, and run each once at start-up. TORCH_LOGS=recompiles names the cause for "
    "torch.compile.",
    "jax": "A function is compiled again. Pad the inputs to a few shapes, and call jax.jit once, outside "
    "the loop. JAX_EXPLAIN_CACHE_MISSES=1 names the cause.",
    "cuda": "Something is compiled at run time. Keep what was compiled, and build it for a few shapes at "
    "start-up.",
}
_ATTENTION_CURE = (
    "cuDNN builds an attention kernel for each new sequence length. Turn it off with "
    "torch.backends.cuda.enable_cudnn_sdp(False), or keep the length fixed, as a static KV cache does."
)
_STAGING_CURE = (
    "The GPU waits while the batch is made, and while JAX copies it to pinned memory. Make the next batch "
    "and call jax.device_put on it in another thread, or keep the data on the GPU."
)
_STALL_CURES: dict[Framework, str] = {
    "pytorch": "Take that code off the thread that feeds the GPU. For data, raise the DataLoader's "
    "num_workers; for logging or saving, use another thread. `py-spy record` shows what the code is.",
    "jax": "Take that code off the thread that feeds the GPU, as by preparing the next batch in another. "
    "`py-spy record` shows what the code is.",
    "cuda": "Do that work in another thread, or after the next step has been queued. A CPU profiler shows "
    "what it is.",
}
_OUTSIDE_WAIT_CURES: dict[Framework, str] = {
    "jax": "Remove any block_until_ready from the loop.",
    "cuda": "If it waits for a callback or another thread, queue the next step first.",
}
_LOADING_CURE = (
    "Run every shape and branch once at start-up. CUDA_MODULE_LOADING=EAGER loads all compiled kernels "
    "then, at a cost in memory."
)
_RELOADING_CURE = "Load each module once, before the loop, and keep it and its functions."
_PINNING_CALLS = ("cuMemHost", "cuMemAllocHost", "cuMemFreeHost")
_SET_UP_CALLS = re.compile("Create|Destroy|Get|Attribute|Ctx|Init|Ipc")
"""These need not be made in a loop."""
_WAITING_SHARE = 0.75
_CALLS_TO_A_LOAD = 8
"""Code that was just compiled is loaded at once, after at most a few allocations and copies."""


def allocation_churn(whole: Scope) -> Pattern | None:
    """Memory that is allocated and kept is set-up, unless that goes on from step to step."""
    if not (scope := whole.losing_to(Cause.ALLOCATION)):
        return None
    rows = scope.rows
    allocations, frees = scope.named(rows, *ALLOCATING_CALLS), scope.named(rows, *FREEING_CALLS)
    if not len(rows) or not (scope.steps or len(frees) > 1):
        return None
    allocated, host_ns = int(scope.work.bytes[allocations].sum()), scope.host_ns(rows)
    evidence = f"The host spends {scope.time(host_ns)} in calls that allocate, free or map memory."
    if len(allocations):
        mean = size(allocated // len(allocations))
        evidence += f" It makes {scope.count(len(allocations), 'allocation')}, of {mean} on average."
    if len(frees):
        evidence += f" It frees memory {scope.often(len(frees))}."
    cure = scope.cure(_ALLOCATION_CURES)
    if 2 * scope.host_ns(scope.named(rows, *_PINNING_CALLS)) > host_ns:
        cure = _PINNING_CURE
    elif 2 * scope.host_ns(scope.named(rows, *POOL_CALLS)) > host_ns:
        cure = _POOL_CURE
    facts = {"allocations": len(allocations), "frees": len(frees), "bytes": allocated}
    return scope.pattern("allocation_churn", "Allocation churn", evidence, cure, len(rows), **facts)


def _commonest_kernel(scope: Scope, loads: Rows) -> str | None:
    names = Counter(scope.catalog.texts[text] for text in scope.work.kernel[loads].tolist() if text)
    return names.most_common(1)[0][0] if names else None


def _between_lines(scope: Scope, row: int) -> str:
    """A stall has no line of its own: it is somewhere between two calls."""
    stacks = scope.work.stack
    earlier = np.flatnonzero(stacks[:row] >= 0)
    after = scope.site_of(int(stacks[row]))
    before = scope.site_of(int(stacks[earlier[-1]])) if len(earlier) else after
    if not (before and after):
        return f"before call {scope.work.call[row]}"
    if before == after:
        return f"inside {short_site_name(after)}"
    return f"after {short_site_name(before)} and before {short_site_name(after)}"


def _busy_share(scope: Scope, stalls: Rows) -> float:
    """For how much of these stalls the GPU still had work."""
    begins_ns, ends_ns = scope.work.end_ns[np.maximum(stalls - 1, 0)], scope.work.begin_ns[stalls]
    begins_ns = np.minimum(begins_ns, ends_ns)
    stalled_ns = (ends_ns - begins_ns).sum()
    return float((stalled_ns - scope.breakdown.late.within(begins_ns, ends_ns).sum()) / max(stalled_ns, 1))


def _upload_after(scope: Scope, stalls: Rows, costs_ns: NDArray[Any]) -> int:
    """The mean size of the large uploads that are the next work after the stalls, or 0 if most have none."""
    following = scope.work[next_where(scope.work.sends)[stalls]]
    uploads = (following.source == MemoryKind.HOST) & (following.bytes > SMALL_COPY_BYTES)
    return int(following.bytes[uploads].mean()) if 2 * costs_ns[uploads].sum() > costs_ns.sum() else 0


def host_stall(whole: Scope) -> Pattern | None:
    if not (scope := whole.losing_to(Cause.HOST_STALLS)):
        return None
    if not (losses := scope.losses):
        return None
    stalls, groups = np.unique(losses.row, return_inverse=True)
    costs_ns = np.bincount(groups, losses.lost_ns)
    stacks = scope.work.stack[stalls] + 1
    on_costliest_line = stacks == np.bincount(stacks, costs_ns).argmax()
    worst = int(stalls[(costs_ns * on_costliest_line).argmax()])
    evidence = (
        f"The GPU waits while the host makes no driver call, {scope.often(len(stalls))} and for up "
        f"to {measured_duration(costs_ns.max())}. That is mostly {_between_lines(scope, worst)}."
    )
    loads = np.flatnonzero(scope.breakdown.calls.cause == Cause.LOADING)
    loads = np.setdiff1d(loads, scope.named(loads, *UNLOADING_CALLS))
    next_load = np.append(loads, len(scope.work) + _CALLS_TO_A_LOAD)[np.searchsorted(loads, stalls)]
    compiles = next_load - stalls < _CALLS_TO_A_LOAD
    if 2 * costs_ns[compiles].sum() < costs_ns.sum():
        cure = scope.cure(_STALL_CURES)
        if upload_bytes := _upload_after(scope, stalls, costs_ns):
            evidence += f" An upload follows most of that time, of {size(upload_bytes)} on average."
            cure = _STAGING_CURE if scope.framework == "jax" else cure
        if (busy := _busy_share(scope, stalls)) >= _WAITING_SHARE and scope.has_times:
            evidence += (
                f" The GPU is busy for {busy:.0%} of that code's time, so the code may be waiting for it, "
                "outside the driver."
            )
            cure = f"{scope.cure(_OUTSIDE_WAIT_CURES)} {cure}"
        return scope.pattern("host_stall", "Host stalls", evidence, cure, len(stalls))

    near, count = (next_load[compiles, None] + np.arange(_CALLS_TO_A_LOAD)).ravel(), int(compiles.sum())
    kernel = _commonest_kernel(scope, np.intersect1d(near, loads))
    evidence += f" After {count:,} of those stalls it loads new code"
    evidence += f" (such as {short_name(kernel)})." if kernel else "."
    cure, title = scope.cure(_COMPILING_CURES), "Host stalls to compile"
    if scope.framework == "pytorch" and kernel and re.match("cudnn.*_sdpa_", kernel):
        cure = _ATTENTION_CURE
    found = scope.pattern("host_stall", title, evidence, cure, len(stalls), loads=count)
    gain_ns = max(found.gain_at_most_ns, _excess_ns(whole, stalls[compiles]))
    return dataclasses.replace(found, gain_at_most_ns=gain_ns, kernel=kernel)


def _excess_ns(scope: Scope, stalls: Rows) -> int:
    """A compiler also loads and times kernels, so a step with such a stall may shrink to any other."""
    has_stall = any_by(scope.periods.of_calls(scope.work.call[stalls]), len(scope.periods))
    lengths_ns, others = scope.periods.duration_ns, scope.chosen & ~has_stall
    shortest_ns = lengths_ns[others].min() if others.any() and scope.steps else 0
    return int(np.maximum(lengths_ns[scope.chosen & has_stall] - shortest_ns, 0).sum())


def late_loading(whole: Scope) -> Pattern | None:
    if not (scope := whole.losing_to(Cause.LOADING)):
        return None
    rows = scope.rows
    if not len(rows):
        return None
    code_bytes, named = int(scope.work.code_bytes[rows].sum()), scope.work[rows[scope.work.kernel[rows] > 0]]
    evidence = f"The host makes {scope.count(len(rows), 'call')} to load or unload code"
    evidence += f", {size(code_bytes)} in all." if code_bytes else "."
    kernel = scope.catalog.texts[named.kernel[named.host_ns.argmax()]] if named else None
    if kernel:
        evidence += f" Of the kernels, {short_name(kernel)} is the slowest to load."
    unloads = len(scope.named(rows, *UNLOADING_CALLS))
    cure = _RELOADING_CURE if scope.steps and unloads >= scope.steps else _LOADING_CURE
    name, title = ("late_loading", "Code loaded in the steps") if scope.steps else ("loading", "Loading code")
    found = scope.pattern(name, title, evidence, cure, len(rows), code_bytes=code_bytes)
    return dataclasses.replace(found, kernel=kernel)


def slow_calls(whole: Scope) -> Pattern | None:
    if not (scope := whole.losing_to(Cause.OTHER_CALLS)):
        return None
    losses, count = scope.losses, len(scope.rows)
    if not (losses and count):
        return None
    costliest = np.bincount(scope.work.signature[losses.row], losses.lost_ns).argmax()
    name = scope.catalog.signatures[costliest].name
    evidence = f"The host makes {scope.count(count, 'slow call')}. Most of the loss is in {name}."
    if _SET_UP_CALLS.search(name):
        cure = "Make that call once, at start-up, and keep its result."
    else:
        cure = (
            "Make that call less often. If it is usually quick, look for busy cores, or for another thread "
            "that holds the driver's lock."
        )
    return scope.pattern("slow_calls", "Slow driver calls", evidence, cure, count)

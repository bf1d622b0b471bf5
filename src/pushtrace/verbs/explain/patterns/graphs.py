"""Patterns in programs that use CUDA graphs."""

import numpy as np

from pushtrace.text.units import counted
from pushtrace.trace.columns import Rows
from pushtrace.trace.framework import Framework
from pushtrace.trace.signature import Kind
from pushtrace.verbs.explain.account.causes import Cause
from pushtrace.verbs.explain.patterns.gpu import is_gpu_bound
from pushtrace.verbs.explain.patterns.pattern import Pattern, Scope

_RECAPTURE_CURES: dict[Framework, str] = {
    "pytorch": "Capture once for each shape, and copy each step's inputs into the same tensors before "
    "replay(). Under torch.compile, pad the inputs to a few sizes, since each size is captured anew.",
    "jax": "XLA captures again when a function's buffers move. Donate the arguments (donate_argnums), so "
    "that they keep their addresses.",
    "cuda": "Capture once. Keep what changes, such as a position, in device memory that the kernels read, "
    "or set only those nodes with cudaGraphExecKernelNodeSetParams.",
}
_INSTANTIATION_CURES: dict[Framework, str] = _RECAPTURE_CURES | {
    "cuda": "Instantiate once and keep the executable graph. Change it with cudaGraphExecUpdate or "
    "cudaGraphExecKernelNodeSetParams, or keep what changes in device memory that the kernels read.",
}
_UPLOAD_CURES: dict[Framework, str] = {
    "pytorch": "Capture and replay each graph once in the warm-up, for every shape that the steps use.",
    "jax": "XLA updates its graph when a function's buffers move. Donate the arguments (donate_argnums), "
    "and run every shape once at start-up.",
    "cuda": "Instantiate each graph in the warm-up and call cudaGraphUpload on it. Where only parameters "
    "change, keep them in a buffer that the kernels read.",
}
_OVERHEAD_CURES: dict[Framework, str] = {
    "jax": "Do more in each jitted call: join the functions, or run several steps with jax.lax.scan.",
    "cuda": "Shorten the host's code before each launch, or put more work in each graph, such as several "
    "steps.",
}


def graph_overhead(whole: Scope) -> Pattern | None:
    if not (scope := whole.losing_to(Cause.GRAPH_LAUNCHES)):
        return None
    rows = scope.rows
    if not len(rows) or is_gpu_bound(scope):
        return None
    evidence = (
        f"The host makes {scope.count(len(rows), 'graph launch', 'graph launches')}, of "
        f"{counted(round(scope.work.kernels[rows].mean()), 'kernel')} on average, and the GPU waits for them."
    )
    title, cure = "Host code between graph launches", scope.cure(_OVERHEAD_CURES)
    return scope.pattern("graph_overhead", title, evidence, cure, len(rows))


def _recapture_evidence(scope: Scope, rows: Rows, captures: int, updates: int) -> tuple[str, int]:
    """Also gives how many launches a capture has."""
    is_captured = scope.breakdown.calls.in_capture[rows] & (scope.work.kind[rows] == Kind.LAUNCH)
    launches = int(is_captured.sum()) // captures
    evidence = f" Each capture repeats {counted(launches, 'launch', 'launches')}, which send nothing."
    patches = scope.work.patches[scope.holds & (scope.work.kind == Kind.GRAPH_LAUNCH)]
    changed = int(np.median(patches[patches > 0])) if patches.any() else 0
    if updates and changed < launches:
        evidence += f" An update changes the arguments of only {changed:,} of them."
    return evidence, launches


def graph_building(whole: Scope) -> Pattern | None:
    """It is a recapture if it happens again and again, and otherwise a late upload."""
    if not (scope := whole.losing_to(Cause.GRAPH_BUILDING)):
        return None
    rows = scope.rows
    captures = len(scope.named(rows, "cuStreamEndCapture"))
    instantiations = len(scope.named(rows, "cuGraphInstantiate"))
    updates = len(scope.named(rows, "cuGraphExecUpdate", "cuGraphExecKernelNode", "cuGraphExecNode"))
    facts = {"captures": captures, "instantiations": instantiations, "updates": updates}
    made = " and ".join(scope.count(count, name.removesuffix("s")) for name, count in facts.items() if count)
    evidence = f"The host makes {made}." if made else "A graph is uploaded as it is launched."
    if captures > 1:
        title, cure = "A graph is captured again and again", scope.cure(_RECAPTURE_CURES)
        more, launches = _recapture_evidence(scope, rows, captures, updates)
        facts["launches"] = launches
        return scope.pattern("graph_recapture", title, evidence + more, cure, captures, **facts)
    if not (scope.steps and len(rows)):
        return None
    if instantiations >= max(scope.steps, 2):
        title, cure = "A graph is instantiated again and again", scope.cure(_INSTANTIATION_CURES)
        return scope.pattern("graph_recapture", title, evidence, cure, instantiations, **facts)
    title, cure = "Graphs instantiated, updated or uploaded in the steps", scope.cure(_UPLOAD_CURES)
    return scope.pattern("late_graph_upload", title, evidence, cure, len(rows), **facts)

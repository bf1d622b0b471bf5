"""Patterns in kernel launches."""

import dataclasses

import numpy as np

from pushtrace.text.units import counted, measured_duration
from pushtrace.trace.call_sites import short_site_name
from pushtrace.trace.framework import Framework
from pushtrace.trace.signature import Kind
from pushtrace.verbs.explain.account.causes import Cause
from pushtrace.verbs.explain.patterns.gpu import is_gpu_bound
from pushtrace.verbs.explain.patterns.pattern import LEAST_SHARE, LEAST_SHARE_OF_GPU, Pattern, Scope
from pushtrace.verbs.explain.work import Work

_FEWEST_LAUNCHES = 10
"""A graph's launch costs about as much as one kernel's, so for fewer there is little to gain."""

_CURES: dict[Framework, str] = {
    "pytorch": 'Capture the step in a CUDA graph: torch.compile(mode="reduce-overhead"), or '
    "torch.cuda.graph. That needs fixed shapes (in decoding, a static KV cache). A larger "
    "batch also makes each kernel outlast its launch.",
    "jax": "Put the whole step in one jax.jit, and a Python loop in jax.lax.scan, so that XLA fuses its "
    "kernels.",
    "cupy": "Fuse the operations with cupy.fuse, or capture the step with Stream.begin_capture and launch "
    "the graph.",
    "cuda": "Capture the step in a CUDA graph (cudaStreamBeginCapture), or fuse its kernels.",
}
_BESIDE_GRAPHS = (
    "These launches are outside the graphs that the job already has. Move them into one, or fuse them."
)
_FEW_LAUNCHES: dict[Framework, str] = {
    "jax": "A step has few kernels. Run many steps in one call with jax.lax.scan, or give each more work.",
    "cuda": "A step has too few kernels for a graph of its own. Give each kernel more work, as with a "
    "larger batch, or capture many steps in one CUDA graph.",
}


def launch_bound(scope: Scope) -> Pattern | None:
    """A graph pays only for kernels that run again."""
    rows = scope.rows_of(Cause.LAUNCHES)
    launches = scope.work[rows[scope.work[rows].sends]]
    causes = (Cause.LAUNCHES, Cause.BETWEEN_KERNELS)
    is_fed = is_gpu_bound(scope) or scope.share(Cause.LAUNCHES) < LEAST_SHARE
    if scope.share(*causes) < (LEAST_SHARE_OF_GPU if is_fed else LEAST_SHARE):
        return None
    runs_again = scope.steps or len(launches) >= max(_FEWEST_LAUNCHES, 2 * len(np.unique(launches.kernel)))
    kernels = launches[launches.has_launch]
    if not (kernels and runs_again):
        return None
    late_ns, between_ns = map(scope.lost_ns, causes)
    evidence = f"The host makes {scope.count(len(launches), 'launch', 'launches')}"
    if len(timed := kernels[kernels.gpu_end_ns >= 0]):
        median_ns = float(np.median(timed.gpu_ns))
        evidence += f", whose median kernel takes {measured_duration(median_ns)}"
    evidence += f". The GPU waits {scope.time(late_ns)} for the next to be sent"
    if between_ns:
        evidence += f", and is idle for {scope.time(between_ns)} between those that are queued"
    in_graphs = scope.work.kernels[scope.holds & (scope.work.kind == Kind.GRAPH_LAUNCH)].sum()
    cure = _BESIDE_GRAPHS if in_graphs and scope.framework != "jax" else scope.cure(_CURES)
    if len(launches) < _FEWEST_LAUNCHES * scope.steps and not in_graphs:
        cure = scope.cure(_FEW_LAUNCHES)
    if scope.framework != "jax":
        cure += _blocking_calls_in_the_way(scope)
    found = scope.about(*causes).pattern("launch_bound", "Launch-bound", f"{evidence}.", cure, len(launches))
    return dataclasses.replace(found, examples=_typical_launches(scope, launches))


def _blocking_calls_in_the_way(scope: Scope) -> str:
    """One readback or wait can stay outside a graph, at the step's end."""
    for cause, kind, noun in ((Cause.READBACKS, Kind.COPY, "readback"), (Cause.WAITS, Kind.WAIT, "wait")):
        rows = scope.rows_of(cause)
        rows = rows[(scope.work.kind[rows] == kind) & ~scope.breakdown.calls.polls_again[rows]]
        if scope.steps and len(rows) >= 2 * scope.steps:
            lines = scope.lines(rows, np.ones_like(rows))
            where = f", most at {short_site_name(lines[0].site)}" if lines else ""
            return f" First remove the {scope.count(len(rows), noun)}{where}, which a graph cannot hold."
    return ""


def _typical_launches(scope: Scope, launches: Work) -> list[range]:
    """No one launch is to blame, so the example is all those of a middling period."""
    periods = scope.periods.of_calls(launches.call)
    candidates = np.unique(periods)
    middling = candidates[np.argsort(scope.periods.duration_ns[candidates])[len(candidates) // 2]]
    calls = launches.call[periods == middling]
    return [range(calls.min(), calls.max() + 1)]


def profiler(scope: Scope) -> Pattern | None:
    """libcuda's own QMDs release one word. A profiler has each kernel write a timestamp too."""
    if not (calls := scope.work[scope.holds & (scope.work.timestamps > 0)]):
        return None
    timestamps = int(calls.timestamps.sum())
    evidence = (
        f"In {counted(len(calls), 'call')}, kernels were set to write {counted(timestamps, 'timestamp')}, as "
        "CUPTI has them do for torch.profiler and Nsight Systems. The calls' times include its work."
    )
    cure = "Take times from a run without the profiler. `pushtrace diff` of the two runs shows what it adds."
    examples, facts = [range(calls.call[0], calls.call[-1] + 1)], {"timestamps": timestamps}
    return Pattern(
        "profiler",
        "A profiler's extra commands",
        evidence,
        cure,
        len(calls),
        scope.steps,
        examples=examples,
        facts=facts,
    )

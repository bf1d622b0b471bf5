"""The GPU's idle stretches, as the progress counters give them, against CUPTI's times for the same run."""

import itertools
import json
import statistics
from dataclasses import dataclass

import pytest

import pushtrace
from pushtrace.analysis.activity import Activity, Deed
from pushtrace.analysis.selection import Selection
from pushtrace.model import Acquire, Launch
from tests.gpu.runs import Run, case, recorded_runs

pytestmark = pytest.mark.gpu
profiled_runs = pytest.mark.parametrize(
    "run", [case(name) for name in recorded_runs("pytorch_profiled")], indirect=True
)

LATENCY_NS = 10_000
"""How far the two views of one entry may differ: a call returns a little after its doorbell."""
GPU_ACTIVITIES = ("kernel", "gpu_memcpy", "gpu_memset")

Span = tuple[int, int]


@dataclass
class Profiled:
    """The profiled part of a run, with CUPTI's times moved to the recording's clock."""

    activity: Activity
    deeds: list[Deed]
    kernels: dict[int, Span]
    """By entry, for those launched outside a graph."""
    busy: list[Span]
    pending: list[Span]
    """From each activity's call to its end. Waiting for another process's time slice is not idleness."""


def read_profiled(run: Run) -> Profiled:
    run.require_success()
    process = max(pushtrace.open(run.folder / "trace").processes, key=lambda each: each.path.stat().st_size)
    activity, window = Activity(process, Selection()), range(run.profile["begin_ns"], run.profile["end_ns"])
    deeds = [d for d in activity if isinstance(d, Deed) and d.sent and d.sent[0].submission.time_ns in window]
    entries = [d.sent[-1].submission for d in deeds if d.call and d.call.kernel and d.only(Launch)]

    events = json.loads((run.folder / "profile.chrome.json").read_text())["traceEvents"]
    launches = {e["args"]["correlation"] for e in events if "LaunchKernel" in e["name"] and "args" in e}
    work = sorted(
        (e for e in events if e.get("cat") in GPU_ACTIVITIES), key=lambda e: e["args"]["correlation"]
    )
    spans = [(round(e["ts"] * 1000), round((e["ts"] + e["dur"]) * 1000)) for e in work]
    kernels = [span for e, span in zip(work, spans, strict=True) if e["args"]["correlation"] in launches]
    # CUPTI's clock is tied to ours as the GPU's is: the quickest kernel starts when its entry is sent.
    shift = max(entry.time_ns - start for entry, (start, _) in zip(entries, kernels, strict=True))
    by_entry = {entry.number: (a + shift, b + shift) for entry, (a, b) in zip(entries, kernels, strict=True)}
    calls = (e for e in events if e.get("cat") in ("cuda_runtime", "cuda_driver"))
    returned = {e["args"]["correlation"]: round((e["ts"] + e["dur"]) * 1000) for e in calls}
    pending = [(min(a, returned[e["args"]["correlation"]]), b) for e, (a, b) in zip(work, spans, strict=True)]
    shifted = (sorted((a + shift, b + shift) for a, b in each) for each in (spans, pending))
    return Profiled(activity, deeds, by_entry, *shifted)


def busy_within(busy: list[Span], begin: int, end: int) -> int:
    ends_before = itertools.accumulate((b for _, b in busy), max, initial=begin)
    return sum(
        max(min(b, end) - max(a, before), 0) for (a, b), before in zip(busy, ends_before, strict=False)
    )


@profiled_runs
def test_idle_stretches_agree_with_cupti(run, record_property):
    profiled = read_profiled(run)
    if not profiled.activity.idle.is_measured:
        pytest.skip("this recording has no progress samples")
    sent = [each for deed in profiled.deeds if deed.call for each in deed.sent]
    begin, end = sent[0].submission.time_ns, sent[-1].submission.time_ns
    found = profiled.activity.idle.totals_before(end).since(profiled.activity.idle.totals_before(begin))
    truth = end - begin - busy_within(profiled.pending, begin, end)
    stretches = [each.idle_before for each in sent[1:] if each.idle_before]
    wrongly_certain = sum(busy_within(profiled.busy, idle.certain_ns, idle.end_ns) for idle in stretches)
    errors = [busy_within(profiled.busy, idle.begin_ns, idle.end_ns) for idle in stretches]

    figures = {
        "span": end - begin,
        "CUPTI idle": truth,
        **found._asdict(),
        "certain but busy": wrongly_certain,
    }
    figures |= {"median overlap": statistics.median(errors), "worst overlap": max(errors)}
    for name, time_ns in figures.items():
        record_property(name.removesuffix("_ns").replace("_", " "), f"{time_ns / 1000:,.1f} µs")
    assert found.unmeasured_ns < 0.1 * (end - begin)
    assert 0 < found.at_least_ns <= truth <= found.at_most_ns + found.unmeasured_ns + LATENCY_NS * len(sent)
    assert wrongly_certain <= 0.01 * found.at_least_ns


@profiled_runs
def test_a_launch_waits_for_a_kernel_only_while_that_runs(run, record_property):
    """The bounds take an acquire as proof that the GPU was busy when the call began."""
    profiled = read_profiled(run)
    overruns = [
        deed.call.begin_ns - profiled.kernels[acquire.released_by.entry][1]
        for deed in profiled.deeds
        for acquire in deed.only(Acquire)
        if deed.call and acquire.released_by and acquire.released_by.entry in profiled.kernels
    ]
    record_property("waits", len(overruns))
    record_property("latest after the kernel's end", f"{max(overruns) / 1000:.1f} µs")
    assert max(overruns) < LATENCY_NS

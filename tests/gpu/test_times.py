"""The GPU times of kernels and copies, against the kernels' own readings of the clock and against CUPTI."""

import struct
from collections import Counter, defaultdict

import numpy as np
import pytest

import pushtrace
from tests.gpu.runs import MODES, RunName, case

pytestmark = [pytest.mark.gpu, pytest.mark.skipif("relay" not in MODES, reason="only relay gives times")]

MICROSECOND = 1000
MIB = 1 << 20
JOBS = ("resnet", "llm_graphs", "triton", "jax")
SELF_TIMED = RunName("timed_kernels", ("relay",))
ID_OFFSET = 8
WAITS_INSIDE = "programmatic"
"""Such a kernel starts early and then waits for the one before, and its time is given from there."""
CONTENDED, CONTENTION_NS = "streams-full", 3 * MICROSECOND
"""Thousands of blocks of four streams start at once, and a kernel's wait for its turn counts as its time."""
SHORT_QUEUE = "beside"
"""These queued launches last under a millisecond in all, so a sampler that wakes late leaves them null."""
CUPTI_LONGER_NS = 1100
"""CUPTI's duration of a short kernel is longer than ours by up to this much."""
FIRST_NODE_NS = 5 * MICROSECOND
"""Under CUPTI a graph's first node starts later after its signal, and that delay counts as its time."""


def runs_of(*names):
    return pytest.mark.parametrize("run", [case(name) for name in names], indirect=True)


def operations(run, kind):
    run.require_success()
    return [op for op in pushtrace.dump(run.trace) if op["op"] == kind and not op.get("internal")]


def duration_ns(op):
    return np.nan if None in (op["gpu_begin_ns"], op["gpu_end_ns"]) else op["gpu_end_ns"] - op["gpu_begin_ns"]


def own_times(run):
    """For each kernel's id and run: its case, beginning and end."""
    lines = (line.split()[1:] for line in run.output("stdout").splitlines() if line.startswith("kernel "))
    return {(int(id_), int(nth)): (name, int(begin), int(end)) for name, id_, nth, begin, end in lines}


@runs_of(SELF_TIMED)
def test_durations_are_the_kernels_own(run, record_property):
    own, seen, by_case = own_times(run), Counter(), defaultdict(list)
    for op in operations(run, "launch"):
        (id_,) = struct.unpack_from("<i", bytes.fromhex(op["arguments"]), ID_OFFSET)
        seen[id_] += 1
        if id_:  # Both contexts' warm-up has id 0.
            name, begin, end = own.pop((id_, seen[id_] - 1))
            by_case[name].append((duration_ns(op) - (end - begin), max(MICROSECOND, (end - begin) / 100)))
    assert own.keys() == {(0, 0)}
    judged = []
    for name, pairs in by_case.items():
        errors, allowed = np.array(pairs).T
        within = abs(errors) <= allowed
        low, median, high = np.nanpercentile(errors, [1, 50, 99])
        record_property(name, f"{within.sum()}/{len(errors)} ({low:.0f} {median:.0f} {high:.0f} ns)")
        if name == CONTENDED:
            assert -MICROSECOND <= low <= median <= MICROSECOND
            assert high <= CONTENTION_NS
        elif name != WAITS_INSIDE:
            judged += list(within[np.isfinite(errors)] if name == SHORT_QUEUE else within)
    assert np.mean(judged) >= 0.99


@pytest.mark.parametrize(("reference", "run"), [case(RunName("timed_kernels"), SELF_TIMED)], indirect=True)
def test_queued_launches_of_a_graph_do_not_wait_for_another_stream(reference, run):
    def overlapping(each):
        times = own_times(each).values()
        first_end = min(end for name, _, end in times if name == "long")
        return sum(name == "beside" and end < first_end for name, _, end in times)

    assert (run.results, overlapping(run)) == (reference.results, overlapping(reference))


@pytest.mark.parametrize(
    ("reference", "run"), [case(RunName(job), RunName(job, ("relay",))) for job in JOBS], indirect=True
)
def test_kernels_have_times_and_results_are_unchanged(reference, run, record_property):
    durations = np.array([duration_ns(op) for op in operations(run, "launch")])
    record_property("kernels with times", f"{np.isfinite(durations).sum()} of {len(durations)}")
    assert run.results == reference.results
    assert np.isfinite(durations).mean() >= 0.999


@runs_of(*(RunName(job, ("relay", "cupti")) for job in JOBS))
def test_the_costliest_kernels_totals_are_cuptis(run, record_property):
    ours, theirs, counts, first_nodes = Counter(), Counter(), Counter(), {}
    for op in operations(run, "launch"):
        ours[op["kernel"]] += duration_ns(op)
        if op["api"].startswith("cuGraphLaunch"):
            first_nodes.setdefault(op["call"], op["kernel"])
    delays = Counter(first_nodes.values())
    for kernel in run.cupti_kernels:
        if kernel["name"] in ours:
            theirs[kernel["name"]] += kernel["end_ns"] - kernel["start_ns"]
            counts[kernel["name"]] += 1
    off = {name: ours[name] - total for name, total in theirs.most_common(10)}
    record_property(
        "off by", " ".join(f"{ns / theirs[k]:+.1%}/{ns / counts[k]:+.0f}ns" for k, ns in off.items())
    )
    assert off
    for name, off_ns in off.items():
        allowed_ns = max(0.05 * theirs[name], CUPTI_LONGER_NS * counts[name])
        assert -allowed_ns <= off_ns <= allowed_ns + FIRST_NODE_NS * delays[name], name


@runs_of(RunName("timed_kernels", ("relay", "cupti")))
def test_large_copies_take_as_long_as_cupti_says(run, record_property):
    """CUPTI has one record for all pieces of a staged copy, so only sizes that both count alike compare."""
    ours, theirs = defaultdict(list), defaultdict(list)
    for op in operations(run, "copy"):
        ours[op["bytes"], op["dst_memory"] == "host"].append(duration_ns(op))
    for copy in run.cupti_copies:
        theirs[copy["bytes"], copy["to_host"]].append(copy["end_ns"] - copy["start_ns"])
    alike = [key for key in sorted(theirs) if len(ours[key]) == len(theirs[key])]
    ratios = {key: np.median(ours[key]) / np.median(theirs[key]) for key in alike}
    record_property("ours over CUPTI's", {key: round(float(ratio), 3) for key, ratio in ratios.items()})
    large = [ratio for (size, _), ratio in ratios.items() if size >= MIB]
    assert len(large) >= 4
    assert all(abs(ratio - 1) <= 0.05 for ratio in large)

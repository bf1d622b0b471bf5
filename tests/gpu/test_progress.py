"""Idle time and what the progress counters give, against CUPTI's times for the same run's kernels.

CUPTI's log has no copies, and other processes may share the GPU, so a kernel can start long after its entry.
"""

import itertools
import json
import statistics
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

from pushtrace.trace.columns import lookup
from pushtrace.trace.idle import IdleBuilder, IdleTime, IdleTotals
from pushtrace.trace.idle_bounds import CLOCK_LEAD_NS, QUICK_WAIT_NS, BoundsBuilder
from pushtrace.trace.idle_intervals import IdleTimeline, synchronisations
from pushtrace.trace.operations import Acquire, Launch, Operation
from pushtrace.trace.progress import queue_depth
from pushtrace.trace.reader import open_run
from pushtrace.trace.rows import operations_of, optional
from tests.gpu.runs import Run, case, usual_run

pytestmark = pytest.mark.gpu

START_NS = 30_000
"""A kernel starts within this of its entry's release, even when the GPU has just changed process."""
ROUNDING_NS = 2_000
"""CUPTI's own times are moved between clocks."""


def under_cupti(*workloads: str) -> pytest.MarkDecorator:
    return pytest.mark.parametrize(
        "run", [case(usual_run(name, "cupti")) for name in workloads], indirect=True
    )


every_run = under_cupti("bursts", "pytorch", "llm_eager", "llm_graphs")


class Sent(NamedTuple):
    number: int
    record: int
    channel: int
    time_ns: int
    queue_depth: int
    call_begin_ns: int
    """This and the depth are -1 if they are not known."""
    operations: list[Operation]


def entries_in(batch) -> Iterable[Sent]:
    entries = batch.entries
    columns = entries.number, entries.record, entries.channel, entries.time_ns, queue_depth(entries)
    rows = np.stack([*columns, lookup(batch.calls.begin_ns, entries.call, -1)], axis=1).tolist()
    return (Sent(*values, operations_of(batch, row)) for row, values in enumerate(rows))


class Ran(NamedTuple):
    """An entry, and CUPTI's times for its kernel or its graph."""

    sent: Sent
    start_ns: int
    end_ns: int
    is_graph: bool
    released_ns: int | None


@dataclass
class Compared:
    idle: IdleTime
    bounds: IdleTimeline
    """What the counters alone give, as for a recording without GPU times."""
    sent: list[Sent]
    ran: dict[int, Ran]
    """By entry."""
    kernels: list[tuple[int, int]]
    waits: list[tuple[int, int]]

    def idle_within(self, begin_ns: int, end_ns: int) -> IdleTotals:
        return IdleTotals(
            *(int(total[0]) for total in self.bounds.within(np.array([begin_ns]), np.array([end_ns])))
        )

    def wait_after(self, end_ns: int) -> int:
        """For how long the host went on waiting after a kernel had ended."""
        return max((end - end_ns for begin, end in self.waits if begin < end_ns < end), default=0)

    def gaps(self) -> Iterable[tuple[int, int]]:
        """From the end of all kernels to the next entry, where the last entry was a kernel's: truly idle."""
        busy_until = 0
        for last, following in itertools.pairwise(self.sent):
            if ran := self.ran.get(last.number):
                busy_until = max(busy_until, ran.end_ns)
                if busy_until < following.time_ns:
                    yield busy_until, following.time_ns


@pytest.fixture
def compared(run: Run) -> Compared:
    run.require_success()
    process = max(open_run(run.folder / "trace").processes, key=lambda each: each.path.stat().st_size)
    builder, bounds, sent, waits = IdleBuilder(keeps_progress=True), BoundsBuilder(), [], []
    for batch in process.batches(builder.WANT):
        builder.add(batch)
        bounds.add(batch)
        sent += entries_in(batch)
        calls, _ = synchronisations(batch)
        waits += zip(calls.begin_ns.tolist(), calls.end_ns.tolist(), strict=True)
    sent.sort(key=lambda each: each.number)
    idle = builder.finish()
    progress = idle.progress
    kernels = sorted(run.cupti_kernels, key=lambda kernel: kernel["start_ns"])
    by_name, ran = defaultdict(deque), {}
    for kernel in kernels:
        by_name[kernel["name"]].append(kernel)
    for each in sent:
        launches = [op for op in each.operations if type(op) is Launch and not op.internal]
        if its := [by_name[launch.kernel].popleft() for launch in launches]:
            times = min(kernel["start_ns"] for kernel in its), max(kernel["end_ns"] for kernel in its)
            released = optional(progress.passed_ns(progress.rows_of(np.array([each.record]))).item())
            ran[each.number] = Ran(each, *times, bool(its[0]["graph"]), released)
    return Compared(
        idle,
        IdleTimeline(bounds.finish(progress)),
        sent,
        ran,
        [(k["start_ns"], k["end_ns"]) for k in kernels],
        waits,
    )


def spread(times_ns: list[int]) -> str:
    least, median, most = (each(times_ns) / 1000 for each in (min, statistics.median, max))
    return f"{least:,.1f} to {most:,.1f} µs (median {median:,.1f}) in {len(times_ns)}"


def milliseconds(time_ns: int) -> str:
    return f"{time_ns / 1e6:,.3f} ms"


@every_run
def test_idle_time_from_gpu_times_leaves_room_for_every_kernel(compared, record_property):
    """Lengths are compared, and not moments: the two tools tie the GPU's clock to the host's differently."""
    assert compared.idle.has_times
    begins_ns, ends_ns = np.array(compared.kernels).T
    reached_ns = np.maximum.accumulate(ends_ns)
    in_kernels_ns = int((reached_ns - np.maximum(begins_ns, np.append(0, reached_ns[:-1]))).sum())
    (gpu,) = compared.idle.gpus.values()
    idle_ns = int(gpu.within(np.array([gpu.first_ns]), np.array([gpu.last_ns])).at_least_ns[0])
    busy_ns = gpu.last_ns - gpu.first_ns - idle_ns
    record_property("busy, with copies", milliseconds(busy_ns))
    record_property("CUPTI's kernels", milliseconds(in_kernels_ns))
    assert idle_ns > 0
    assert busy_ns >= 0.95 * in_kernels_ns - 1000 * len(begins_ns)


@every_run
def test_the_counter_marks_a_kernels_start(compared, record_property):
    """The lead is the clock's error and the kernel's own start-up together, so it bounds the first."""
    seen = [ran for ran in compared.ran.values() if ran.released_ns and not ran.is_graph]
    leads = [ran.start_ns - ran.released_ns for ran in seen]
    record_property("release before the start", spread(leads))
    assert 0 < min(leads) <= statistics.median(leads) < CLOCK_LEAD_NS
    assert max(leads) < START_NS


@under_cupti("llm_graphs")
def test_the_counter_does_not_wait_for_a_graph(compared, record_property):
    seen = [ran for ran in compared.ran.values() if ran.released_ns and ran.is_graph]
    record_property("release after the start", spread([ran.released_ns - ran.start_ns for ran in seen]))
    record_property("before the end", spread([ran.end_ns - ran.released_ns for ran in seen]))
    assert all(ran.released_ns < ran.end_ns - START_NS for ran in seen)


@every_run
def test_queue_depth_counts_the_kernels_yet_to_start(compared, record_property):
    """Judged where a channel has sent only kernels since one that had started."""
    channels, errors, deepest, read_late = defaultdict(list), [], 0, 0
    for entry, following in itertools.pairwise(compared.sent):
        ran = compared.ran.get(entry.number)
        earlier = channels[entry.channel]
        if not ran or ran.is_graph:
            earlier.clear()
            continue
        earlier.append(ran)
        depth = entry.queue_depth
        if depth < 0 or earlier[0].start_ns > entry.time_ns:
            continue
        # The counter is read before the next entry's time, unless the recording thread lost its core.
        read_by_ns = following.time_ns
        waiting = sum(other.start_ns > entry.time_ns - ROUNDING_NS for other in earlier)
        assert depth <= waiting
        read_late += depth < sum(other.start_ns > read_by_ns + START_NS for other in earlier)
        errors.append(abs(depth - sum(other.start_ns > entry.time_ns for other in earlier)))
        deepest = max(deepest, depth)
    record_property("exact", f"{errors.count(0)} of {len(errors)}")
    record_property("worst error", max(errors))
    record_property("deepest", deepest)
    record_property("read late", read_late)
    assert read_late <= len(errors) / 100


@every_run
def test_no_kernel_runs_in_the_time_that_is_certainly_idle(compared, record_property):
    overlaps = [compared.idle_within(*kernel) for kernel in compared.kernels]
    found = compared.idle_within(compared.kernels[0][0], compared.kernels[-1][0])
    record_property("span", milliseconds(compared.kernels[-1][0] - compared.kernels[0][0]))
    record_property("at least", milliseconds(found.at_least_ns))
    record_property("at most", milliseconds(found.at_most_ns))
    record_property("kernels in at most", milliseconds(sum(each.at_most_ns for each in overlaps)))
    assert found.at_least_ns > 0
    assert found.unmeasured_ns < 0.01 * found.at_most_ns
    assert max(each.at_least_ns for each in overlaps) <= ROUNDING_NS


@every_run
def test_the_upper_bound_covers_the_gaps_after_kernels(compared, record_property):
    """A synchronisation that returns late hides some idle time, as the host cannot tell it from a wait."""
    gaps = {(begin, end): compared.idle_within(begin, end) for begin, end in compared.gaps()}
    missed = [end - begin - found.at_most_ns - found.unmeasured_ns for (begin, end), found in gaps.items()]
    truth = sum(end - begin for begin, end in gaps)
    record_property("gaps", f"{milliseconds(truth)} in {len(gaps)}")
    record_property("missed", f"{milliseconds(sum(missed))} in {sum(map(bool, missed))}")
    hidden = [max(0, compared.wait_after(begin) - QUICK_WAIT_NS + ROUNDING_NS) for begin, _ in gaps]
    assert all(ns <= allowed for ns, allowed in zip(missed, hidden, strict=True))


@every_run
def test_a_call_waits_for_a_kernel_only_while_that_runs(compared, record_property):
    """The bounds take an acquire as proof that the GPU was busy when the call began."""
    margins = [
        compared.ran[op.released_by.entry].end_ns - each.call_begin_ns
        for each in compared.sent
        if each.call_begin_ns >= 0
        for op in each.operations
        if type(op) is Acquire and op.released_by and op.released_by.entry in compared.ran
    ]
    if not margins:
        pytest.skip("the GPU kept ahead of this run, so no call had to wait")
    record_property("call before the kernel's end", spread(margins))
    assert min(margins) > -ROUNDING_NS


@under_cupti("bursts")
def test_the_bounds_are_tight_where_the_host_waited(run, compared, record_property):
    lines = run.output("stdout").splitlines()
    bursts = [json.loads(line.removeprefix("burst ")) for line in lines if line.startswith("burst ")]
    gaps, under, over, missed = list(compared.gaps()), [], [], 0
    for burst, following in itertools.pairwise(bursts):
        # The host may wake before the GPU has run dry.
        for begin, end in (gap for gap in gaps if gap[0] < following["begin_ns"] < gap[1]):
            kernel_ns = burst["kernel_us"] * 1000
            found, truth = compared.idle_within(begin - kernel_ns - START_NS, end), end - begin
            assert found.at_least_ns <= truth
            assert found.at_most_ns < truth + kernel_ns + START_NS
            missed += truth > found.at_most_ns
            if burst["waits"]:
                under.append(truth - found.at_least_ns)
                over.append(found.at_most_ns - truth)
    record_property("at least is under by", spread(under))
    record_property("at most is over by", spread(over))
    assert missed <= 1  # A thread that loses its core returns late from a wait, which hides idle time.
    assert max(statistics.median(under), statistics.median(over)) <= QUICK_WAIT_NS

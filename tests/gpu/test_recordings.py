"""Recording changes no result, loses nothing, and gives commands that we can name."""

from collections import Counter

import pytest

from tests.gpu.runs import WORKLOADS, RunName, case, recorded_runs

pytestmark = pytest.mark.gpu

every_recording = pytest.mark.parametrize("run", recorded_runs(*WORKLOADS), indirect=True, ids=str)


@pytest.mark.parametrize(
    ("reference", "run"),
    [case(RunName(name.workload), name) for name in recorded_runs(*WORKLOADS)],
    indirect=True,
)
def test_results_are_the_same_as_unrecorded(reference, run, record_property):
    record_property("result", run.results[-1][:40])
    assert run.results == reference.results


@every_recording
def test_recording_is_whole(run, record_property):
    recorded = run.recorded
    record_property("calls", len(recorded.calls))
    record_property("entries", len(recorded.entries))
    record_property("channels", len(recorded.ring_entries))
    record_property("lost", recorded.lost)
    assert (recorded.mode, recorded.complete, recorded.lost) == (*run.name.tools, True, 0), recorded.notes
    assert any(entry.kernels for entry in recorded.entries)


@every_recording
def test_every_method_has_a_name(run, record_property):
    record_property("methods", run.recorded.method_count)
    record_property("unnamed", run.recorded.unnamed_methods.total())
    assert run.recorded.method_count > 0
    assert not run.recorded.unnamed_methods


@pytest.mark.parametrize("run", recorded_runs("runtime_calls"), indirect=True, ids=str)
def test_a_ring_wraps_in_each_context(run, record_property):
    """A context made after a reset reuses the old one's tokens and addresses, but its channels are new."""
    entries = Counter(entry.channel for entry in run.recorded.entries)
    wrapped = [channel for channel, count in entries.items() if count > run.recorded.ring_entries[channel]]
    record_property("wrapped rings", len(wrapped))
    assert len(wrapped) >= 2, f"entries by channel: {entries}"


@pytest.mark.parametrize(
    ("reference", "run"),
    [case(RunName("racing", name.tools), name) for name in recorded_runs("racing_many_channels")],
    indirect=True,
)
def test_more_and_longer_rings_are_found(reference, run, record_property):
    usual, scaled = reference.recorded.ring_entries, run.recorded.ring_entries
    record_property("usual", f"{len(usual)} of up to {max(usual.values())}")
    record_property("scaled", f"{len(scaled)} of up to {max(scaled.values())}")
    assert len(scaled) > len(usual)
    assert max(scaled.values()) > max(usual.values())

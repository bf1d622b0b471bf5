"""A GPU that waits: for a semaphore, and for work."""

import json
import re

import pytest

from tests.gpu.drivers import run_verb
from tests.gpu.runs import usual_run

pytestmark = pytest.mark.gpu

stuck_run = pytest.mark.parametrize("run", [usual_run("stuck")], indirect=True, ids=str)


def require_diagnosis(checked: dict, address: int) -> None:
    assert checked["status"] == 1, checked
    [finding] = json.loads(checked["stdout"])["findings"]
    assert (finding["verdict"], finding["address"]) == ("waiting", address), finding
    assert finding["api"].startswith("cuStreamWaitValue32")


@stuck_run
def test_a_stuck_stream_is_diagnosed_live(run):
    assert (run.seen["still_stuck"], run.seen["status"]) == (True, 0)
    require_diagnosis(run.seen["check_json"], run.seen["address"])
    assert "cuStreamWaitValue32" in run.seen["check"]["stdout"]


@stuck_run
def test_a_stuck_stream_is_diagnosed_from_its_snapshot(run):
    assert run.seen["snapshot"]["status"] == 0, run.seen["snapshot"]
    require_diagnosis(run_verb("check", run.folder / "snapshot", "--json"), run.seen["address"])


@stuck_run
def test_a_wait_that_ended_is_no_finding(run):
    run.require_success()
    checked = run_verb("check", run.trace)
    assert checked["status"] == 0, checked


@pytest.mark.parametrize("run", [usual_run("bursts", "cupti")], indirect=True, ids=str)
def test_cupti_and_the_recording_hold_every_burst(run, record_property):
    """This run is the ground truth for the GPU's idle time, so it must be whole on both sides."""
    bursts = [json.loads(text) for text in re.findall(r"^burst (.*)", run.output("stdout"), re.MULTILINE)]
    kernels = sorted(run.cupti_kernels, key=lambda kernel: kernel["start_ns"])
    busy_ns = sum(kernel["end_ns"] - kernel["start_ns"] for kernel in kernels[1:])
    record_property(
        "busy", f"{busy_ns / 1e6:.1f} of {(kernels[-1]['end_ns'] - kernels[1]['start_ns']) / 1e6:.1f} ms"
    )

    grids = [1, *(burst["grid"] for burst in bursts for _ in range(burst["kernels"]))]
    assert [kernel["grid"][0] for kernel in kernels] == grids
    assert [call.launched.grid[0] for call in run.recorded.calls if call.launched and call.entries] == grids

"""Graphs that the GPU launches itself keep working, though only their upload can be recorded."""

import pytest

import pushtrace
from tests.gpu.runs import recorded_runs

pytestmark = pytest.mark.gpu

HOST_LAUNCHES = 3


@pytest.mark.parametrize("run", recorded_runs("device_graph"), indirect=True, ids=str)
def test_device_launches_run_unseen(run, record_property):
    assert run.results == [f"digest fired {HOST_LAUNCHES} tailed {HOST_LAUNCHES} refused 0"]

    uploads, launches = (
        [len(call.entries) for call in run.recorded.calls if call.api.startswith(api)]
        for api in ("cuGraphUpload", "cuGraphLaunch")
    )
    record_property("entries of each upload", uploads)
    record_property("of each host launch", launches)
    assert len(uploads) == 2
    assert len(launches) == HOST_LAUNCHES
    assert all(uploads + launches)
    assert sum(op["op"] == "conditional" for op in pushtrace.dump(run.trace)) == HOST_LAUNCHES

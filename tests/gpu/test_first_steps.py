"""The two verbs that a new user runs first."""

import json

import pytest

from tests.gpu.runs import MODES, RunName

pytestmark = pytest.mark.gpu


# Doctor tries every mode, and one that is left out must never run.
@pytest.mark.parametrize("run", [RunName("doctor_verb")] if len(MODES) == 3 else [], indirect=True, ids=str)
def test_doctor_finds_that_every_mode_works(run):
    run.require_success()
    findings = json.loads(run.output("stdout"))["findings"]
    assert [finding for finding in findings if finding["verdict"] == "bad"] == []
    working = {finding["subject"] for finding in findings if finding["verdict"] == "ok"}
    assert {"auto mode", "trap mode", "watch mode"} <= working, findings


@pytest.mark.parametrize("run", [RunName("demo_verb")], indirect=True, ids=str)
def test_demo_records_on_this_gpu(run):
    recorded = run.recorded
    assert (recorded.complete, recorded.lost) == (True, 0), recorded.notes
    assert any(entry.kernels for entry in recorded.entries)
    assert run.output("stdout").strip()
    assert "bundled" not in run.output("stdout") + run.output("stderr")

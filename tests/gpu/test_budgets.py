"""`pytest --pushtrace -n 2` tells a PyTorch graph from the same kernels launched one by one."""

import re

import pytest

import pushtrace
from tests.gpu.runs import Run, RunName
from tests.plugin.project import Case, cases_in

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("run", [RunName("budgets")], indirect=True, ids=str)]

KERNELS = 20  # as in graph_budgets.py


def cases_of(run: Run) -> dict[str, Case]:
    """The run itself must fail, since some of its tests do."""
    assert "ended with status 1:" in (run.failure or ""), run.failure
    assert (run.folder / "report.xml").exists(), run.failure
    return cases_in(run.folder / "report.xml")


def test_only_broken_graphs_fail_their_budgets(run):
    cases = cases_of(run)
    expected = {name: "fails" if "broken" in name else "passes" for name in cases}
    assert {name: case.ending for name, case in cases.items()} == expected, run.output("stdout")
    assert len(cases) == 10


def test_a_failed_budget_names_the_launches(run, record_property):
    cases = cases_of(run)
    graph, broken = cases["test_graph[0]"], cases["test_broken_graph[0]"]
    for label, case in (("graph", graph), ("broken", broken)):
        for name, value in case.properties.items():
            record_property(f"{label} {name.removeprefix('gpu_')}", value)
    assert int(broken.properties["gpu_entries"]) >= int(broken.properties["gpu_kernels"]) == KERNELS
    assert re.search(r"GPU budget exceeded: .*cuLaunchKernel.*pushtrace dump ", broken.text, re.DOTALL)
    assert re.search(r"GPU budget exceeded: 2\d kernels", cases["test_broken_by_kernels[0]"].text)


def test_each_worker_leaves_a_whole_recording(run):
    cases = cases_of(run)
    (folder,) = (run.folder / "kept").iterdir()
    recording = pushtrace.open(folder)
    assert (recording.complete, recording.lost) == (True, 0)
    assert sum(process.mode != "none" for process in recording.processes) == 2
    sent = [
        len(submission.data)
        for call in recording.calls()
        if call.ranges and call.ranges[0].endswith("::test_graph[0]")
        for submission in call.submissions
    ]
    measured = cases["test_graph[0]"].properties
    assert (len(sent), sum(sent)) == (int(measured["gpu_entries"]), int(measured["gpu_bytes"]))

"""Only the chosen part of a run is recorded, and calls carry their labels and their lines."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest

import pushtrace
from tests.gpu.catalog import SOURCES
from tests.gpu.runs import Question, case, usual_run

pytestmark = pytest.mark.gpu

REPEATS = 5  # as in annotated.py
LAUNCHES_A_REQUEST = 10  # as in server.cu
RING_BYTES = 512 << 10


def launches(trace: Path) -> list[pushtrace.Call]:
    [process] = pushtrace.open(trace).processes
    assert process.lost == 0, process.notes
    return [call for call in process.calls() if "grid_x" in call.arguments and call.submissions]


def function_of(launch: pushtrace.Call) -> str:
    """Which of annotated.py's functions a PyTorch kernel computes."""
    found = re.search(r"(sigmoid|sin|cos|tanh)_kernel", launch.kernel or "")
    return found[1] if found else str(launch.kernel)


@pytest.mark.parametrize(
    ("run", "function"),
    [
        pytest.param(usual_run(workload), function, id=workload)
        for workload, function in (
            ("profiler_range", "sin"),
            ("nvtx_range", "cos"),
            ("recording_block", "tanh"),
        )
    ],
    indirect=["run"],
)
def test_only_the_chosen_range_is_recorded(run, function):
    run.require_success()
    assert list(map(function_of, launches(run.trace))) == [function] * REPEATS


@pytest.mark.parametrize("run", [usual_run("stacks")], indirect=True, ids=str)
def test_marks_and_nvtx_ranges_label_calls(run):
    run.require_success()
    assert [(function_of(call), call.ranges) for call in launches(run.trace)] == [
        ("sigmoid", ("warm-up",)),
        *[("sin", ("work",))] * REPEATS,
        *[("cos", ("work", "outer", "inner"))] * REPEATS,
        *[("tanh", ("work",))] * REPEATS,
        ("sigmoid", ("work",)),
    ]


@pytest.mark.parametrize(
    "answer", [Question(("stats", usual_run("stacks"), "--by", "line", "--json"))], indirect=True, ids=str
)
def test_stats_by_line_names_the_scripts_lines(answer):
    assert answer.returncode == 0, answer.stderr
    script = (SOURCES / "annotated.py").read_text().splitlines()
    entries = Counter()
    for row in json.loads(answer.stdout)["calls"]:
        if (row["file"] or "").endswith("annotated.py"):
            entries[script[row["line"] - 1].strip()] += row["entries"]
    assert [line for line in ("sin", "cos", "tanh") if entries[f"values.{line}_()"] < REPEATS] == [], entries


@pytest.mark.parametrize("run", [usual_run("server")], indirect=True, ids=str)
def test_a_paused_server_is_started_snapshotted_and_stopped(run):
    assert [run.seen["status"], *(verb["status"] for verb in run.seen["verbs"])] == [0] * 5, run.seen
    for folder, requests in (("trace", (2, 3, 5)), ("snapshot", (2,))):
        grids = Counter(call.arguments["grid_x"] for call in launches(run.folder / folder))
        assert grids == dict.fromkeys(requests, LAUNCHES_A_REQUEST), folder


@pytest.mark.parametrize(
    ("reference", "run"), [case(usual_run("runtime_calls"), usual_run("flight_recorder"))], indirect=True
)
def test_a_flight_recorder_holds_the_newest_launches(reference, run, record_property):
    assert run.results == reference.results
    everything = [call.launched.grid[0] for call in reference.recorded.calls if call.launched]
    kept = launches(run.trace)
    kept_bytes = sum(len(submission.data) for call in kept for submission in call.submissions)
    record_property("launches", f"{len(kept)} of {len(everything)}, {kept_bytes} bytes")
    assert RING_BYTES / 4 < kept_bytes <= RING_BYTES
    assert [call.arguments["grid_x"] for call in kept] == everything[-len(kept) :]

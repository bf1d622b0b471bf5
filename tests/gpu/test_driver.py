"""The driver on a real Hopper GPU, from the safest program to the boldest.

Each runs in a process of its own, under a time limit. The GPU may be shared, so one failure ends them all.
"""

import json
import sys
from pathlib import Path

import pytest

import pushtrace
from benchmarks import toolkit
from tests.driver.scenarios import SCENARIOS
from tests.gpu.runs import MODES, needs_the_gpu

pytestmark = [pytest.mark.gpu, needs_the_gpu]

REPOSITORY = Path(__file__).parents[2]
PROGRAMS = REPOSITORY / "tests/driver"
TIME_LIMIT_S = 60
UNSUPPORTED = ("the driver needs a Hopper GPU", "are not known: use release", "this needs an NVIDIA GPU")


@pytest.fixture(scope="module")
def failures():
    return []


@pytest.fixture
def execute(failures, tmp_path):
    def run(*command, status=0):
        if failures:
            pytest.skip(f"the GPU is left alone after {failures[0]}")
        words = [str(word) for word in command]
        ended = toolkit.run_limited(
            words, tmp_path, TIME_LIMIT_S, toolkit.scratch_environment(tmp_path / "scratch")
        )
        stdout, stderr = ((tmp_path / name).read_text() for name in ("stdout", "stderr"))
        if any(refusal in stderr for refusal in UNSUPPORTED):
            pytest.skip(stderr.splitlines()[-1])
        if ended != status:
            failures.append(" ".join(words[1:]))
        assert ended == status, stdout + stderr
        return stdout

    return run


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(execute, name):
    assert execute(sys.executable, PROGRAMS / "scenarios.py", name).endswith(f"{name} ok\n")


def test_kernels_of_the_installed_triton(execute, tmp_path, monkeypatch):
    if not (python := toolkit.find_python_with("triton")):
        pytest.skip("Triton is not installed")
    execute(python, PROGRAMS / "kernels/triton_kernels.py", tmp_path)
    monkeypatch.setenv("TRITON_KERNELS", str(tmp_path))
    assert execute(sys.executable, PROGRAMS / "scenarios.py", "triton").endswith("triton ok\n")


def record(execute, mode, trace, way):
    execute(*toolkit.under_pushtrace(mode, trace), sys.executable, PROGRAMS / "same_work.py", way)
    return trace


@pytest.mark.parametrize("capture_mode", MODES)
def test_a_recording_is_whole_and_clean(execute, tmp_path, capture_mode):
    trace = record(execute, capture_mode, tmp_path / "trace", "driver")
    checked = json.loads(execute(*toolkit.PUSHTRACE, "check", trace, "--json"))
    assert (checked["clean"], checked["complete"], checked["launches"]) == (True, True, 3)
    assert [process.mode for process in pushtrace.open(trace).processes] == [capture_mode]


def test_diff_shows_what_libcuda_adds(execute, tmp_path, record_property):
    traces = [record(execute, "trap", tmp_path / way, way) for way in ("driver", "cuda")]
    changes = json.loads(execute(*toolkit.PUSHTRACE, "diff", *traces, "--json", status=1))["changes"]
    paired = [each for each in changes if each["kind"] == "changed" and each["kernels"]]
    record_property("bytes added to 3 launches", sum(each["bytes"] for each in paired))
    assert sum(each["count"] for each in paired) == 3

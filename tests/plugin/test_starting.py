"""However pytest is started, `--pushtrace` is enough, and the run ends as it would have."""

import os
import signal
from importlib import metadata

import pytest

import pushtrace
from tests.plugin.project import PYTEST, PYTHON, Project

WITHIN_BUDGET = """
@pytest.mark.gpu_budget(entries=1)
def test_it(gpu):
    gpu.replay()
"""
WAITING = """
def test_it():
    import time
    print("\\nwaiting", flush=True)
    time.sleep(100)
"""
CALLER = "import sys, pushtrace, pytest; print('back with', int(pytest.main(sys.argv[1:]{})))"


def test_the_script_with_addopts_and_the_installed_entry_point(project: Project) -> None:
    (entry_point,) = metadata.entry_points(group="pytest11", name="pushtrace")
    project.write(WITHIN_BUDGET)
    (project.folder / "pytest.ini").write_text("[pytest]\naddopts = --pushtrace\nfilterwarnings = error\n")
    (project.folder / "conftest.py").write_text(
        "from gpu import gpu\nwith open(__file__ + '.log', 'a') as log: log.write('imported')"
    )
    run = project.run(PYTHON.with_name("pytest"), "-p", entry_point.name, env={"PYTEST_PLUGINS": None})
    assert (run.status, run.stderr, project.cases["test_it"].properties["gpu_entries"]) == (0, "", "1")
    assert run.stdout.count("test session starts") == 1
    assert (project.folder / "conftest.py.log").read_text() == "imported"
    assert project.recordings == []


def test_pytest_main_returns_the_status(project: Project) -> None:
    project.write(WITHIN_BUDGET + "    gpu.replay()\n")
    run = project.run(PYTHON, "-c", CALLER.format(""), "--pushtrace", "-Werror")
    assert (run.status, run.stdout.splitlines()[-1]) == (0, "back with 1")
    assert "exceeded: 2 entries" in run.stdout


def test_plugin_objects_cannot_follow(project: Project) -> None:
    project.write(WITHIN_BUDGET)
    run = project.run(PYTHON, "-c", CALLER.format(", [object()]"), "--pushtrace")
    assert (run.stdout, "pushtrace record --paused" in run.stderr) == ("back with 4\n", True)


def test_a_recording_is_kept_on_request(project: Project) -> None:
    project.write(WITHIN_BUDGET)
    run = project.run(*PYTEST, "--pushtrace", f"--pushtrace-keep={project.folder / 'kept'}")
    (folder,) = (project.folder / "kept").iterdir()
    assert (run.status, str(folder) in run.stderr) == (0, True)
    replays = [call for call in pushtrace.open(folder).calls() if call.api == "cuGraphLaunch"]
    assert [call.ranges for call in replays] == [("test_it.py::test_it",)]


@pytest.mark.parametrize(
    ("command", "send", "number", "status"),
    [
        (PYTEST, os.killpg, signal.SIGINT, pytest.ExitCode.INTERRUPTED),
        (PYTEST, os.kill, signal.SIGTERM, -signal.SIGTERM),
        ((PYTHON, "-c", CALLER.format("")), os.killpg, signal.SIGINT, 0),
    ],
    ids=["interrupted", "terminated", "interrupted_in_main"],
)
def test_signals(project: Project, command, send, number: int, status: int) -> None:
    project.write(WAITING)
    with project.fake.start(
        *command, *project.arguments, "--pushtrace", "-s", env=project.environment
    ) as live:
        live.reach_gate()
        send(live.process.pid, number)
        run = live.finish()
    assert (run.status, run.stderr, project.recordings) == (status, "", [])


@pytest.mark.parametrize(
    ("option", "settings", "complaint"),
    [
        ("--pushtrace", {"PUSHTRACE_LIBRARY": "nowhere.so"}, "nowhere.so, which is not a file"),
        ("--pushtrace", {"PUSHTRACE_CONTROL": "stale"}, "the recorder is not in this Python"),
        ("--pushtrace-keep=kept", {}, "needs --pushtrace"),
    ],
)
def test_no_recorder_is_a_usage_error(project: Project, option: str, settings: dict, complaint: str) -> None:
    project.write(WITHIN_BUDGET)
    run = project.run(*PYTEST, option, env=settings)
    assert (run.status, run.stdout, complaint in run.stderr) == (pytest.ExitCode.USAGE_ERROR, "", True)


def test_off_it_imports_only_itself(project: Project) -> None:
    project.write("""
@pytest.mark.gpu_budget(entries=1)
def test_it(gpu_budget):
    import sys
    with gpu_budget(bytes=1):
        ours = {name.split(".")[1] for name in sys.modules if name.startswith("pushtrace.")}
    assert ours == {"errors", "pytest_plugin"}
    assert not {"click", "numpy", "rich"} & set(sys.modules)
""")
    run = project.run(*PYTEST)
    assert run.status == 0, run.stdout

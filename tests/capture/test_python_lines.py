"""Each call has the user's Python line, without `--stacks`."""

from collections import Counter
from pathlib import Path

import pytest

import pushtrace
from tests.capture.checks import PYTHON_JOB
from tests.fake.runner import Fake

JOB = str(PYTHON_JOB[1])
INDUCTOR_FILE = "/cache/4z/c4zdkhfsfvbjkuxlahleenkwkguv4kyibyrrxyjkcv77zviakcdo.py"


def calls_of(fake: Fake, api: str, *arguments: str) -> list:
    run = fake.capture(*PYTHON_JOB, *arguments)
    assert (run.status, run.stderr) == (0, "")
    return [call for call in pushtrace.open(run.path).calls() if call.api == api]


def test_stats_by_line_and_redaction(fake: Fake, tmp_path: Path) -> None:
    path = fake.capture(*PYTHON_JOB, "lines").path
    (row,) = [row for row in pushtrace.stats(path, by="line").calls if row["function"] == "launch"]
    assert (row["file"], row["count"], row["entries"]) == (JOB, 81, 81)
    assert "cuLaunchKernel" in PYTHON_JOB[1].read_text(encoding="utf-8").splitlines()[row["line"] - 1]
    pushtrace.trim(path, tmp_path / "out", redact=True)
    files = {frame.file for call in pushtrace.open(tmp_path / "out").calls() for frame in call.stack}
    assert files == {"file-1"}


def test_code_at_a_freed_address_is_not_mistaken_for_the_old(fake: Fake) -> None:
    launches = calls_of(fake, "cuLaunchKernel", "compiled")
    sites = {call.arguments["block_x"]: call.stack for call in launches}
    assert [(frame.file, frame.line) for width in range(2, 41, 2) for frame in sites[width]] == [
        ("/a/mine-packages/b.py", width) for width in range(2, 41, 2)
    ]
    outer = Counter((frame.file, frame.function) for width in range(1, 41, 2) for frame in sites[width])
    assert outer == {(JOB, "compiled"): 20}


@pytest.mark.parametrize("stacks", [False, True])
def test_installed_and_generated_code_is_charged_to_its_caller(fake: Fake, stacks: bool) -> None:
    """With whole stacks the reader chooses the frame, and otherwise the recorder does."""
    passed_over = [
        *("<frozen runpy>", "/x/site-packages/a.py", "/x/dist-packages/a.py", "/usr/lib/python3.12/a.py"),
        *("/usr/lib64/python3.13t/a.py", "/lib/python3x/lib/python3/a.py", "/x/pushtrace/__init__.py"),
        *("/x/pushtrace/capture/a.py", "<string>", "<eval_with_key>.12", INDUCTOR_FILE),
    ]
    own = ["a.py", "/lib/python3.py", "/größe/步.py", "/pushtrace/a.py", "<stdin>", "/x/cache.py"]
    own += [INDUCTOR_FILE.replace(".py", "a.py"), INDUCTOR_FILE + "x"]
    path = fake.capture(*PYTHON_JOB, "under", *passed_over, *own, stacks=stacks).path
    rows = pushtrace.stats(path, by="line").calls
    assert {row["file"] for row in rows if row["entries"]} == {JOB, *own}
    assert [row["count"] for row in rows if row["function"] == "under"] == [len(passed_over)]


@pytest.mark.parametrize("stacks", [False, True])
def test_generated_code_that_no_user_code_called_has_its_own_line(fake: Fake, stacks: bool) -> None:
    path = fake.capture(*PYTHON_JOB, "generated_thread", INDUCTOR_FILE, stacks=stacks).path
    rows = pushtrace.stats(path, by="line").calls
    assert [(row["file"], row["line"]) for row in rows if row["file"] not in (JOB, None)] == [
        (INDUCTOR_FILE, 2)
    ]


def test_threads_without_python_and_threads_that_outlive_it(fake: Fake) -> None:
    run = fake.capture(*PYTHON_JOB, "without_python")
    assert (run.status, run.stderr) == (0, "")
    calls = list(pushtrace.open(run.path).calls())
    assert [call.stack for call in calls if call.api == "cuProfilerStart"] == [()]
    stops = [call.stack for call in calls if call.api == "cuProfilerStop"]
    assert stops[0][0].function == "<lambda>"

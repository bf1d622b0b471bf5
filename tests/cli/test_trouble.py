"""Every verb that reads a recording meets trouble in the same way."""

import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from pushtrace.trace import layout
from pushtrace.trace.layout import FileFlag, RecordType
from pushtrace.views import progress
from tests.cli.runner import Run
from tests.trace.builder import Builder, sample

VERBS = ["stats", "stats --json", "dump", "dump --json", "trim", "trim --redact", "snapshot"]


@pytest.fixture(params=VERBS)
def verb(request: pytest.FixtureRequest, tmp_path: Path) -> list:
    words = request.param.split()
    return words + ["-o", tmp_path / "out"] * (words[0] in ("trim", "snapshot"))


def newer() -> bytes:
    builder = sample()
    builder.set(version=layout.VERSION + 1)
    return builder.raw()


@pytest.mark.parametrize(
    ("content", "complaint"),
    [(None, "does not exist"), (b"", "is empty"), (b"\x7fELF" * 99, "not a pushtrace"), (newer(), "upgrade")],
    ids=["missing", "empty", "foreign", "newer"],
)
def test_a_file_that_cannot_be_read(run: Run, verb: list, tmp_path: Path, content, complaint: str) -> None:
    path = tmp_path / "1.pushtrace"
    if content is not None:
        path.write_bytes(content)
    result = run(*verb, path)
    assert (result.status, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert complaint in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("harm", ["cut short", "damaged"])
def test_whole_records_are_still_given(run: Run, verb: list, tmp_path: Path, harm: str) -> None:
    builder = sample()
    content = builder.raw()
    last = len(layout.encode_record(builder.records[-1]))
    path = builder.write(
        tmp_path / "in", content[:-9] if harm == "cut short" else content[:-last] + b"\xff" * last
    )
    result = run(*verb, path)
    assert (result.status, result.stderr.count("\n")) == (2, 1)
    assert harm in result.stderr
    if "-o" in verb:
        result = run("stats", tmp_path / "out")
        assert "INCOMPLETE" in result.stdout
    assert "cuMemcpyAsync" in result.stdout


def test_a_record_that_makes_no_sense(run: Run, verb: list, tmp_path: Path) -> None:
    builder = sample()
    builder.entry(bytes(4), channel=99)
    result = run(*verb, builder.write(tmp_path / "in"))
    assert (result.status, result.stderr.count("\n")) == (2, 1)
    assert "ENTRY record makes no sense" in result.stderr


def test_loss_and_a_kill_are_told(run: Run, verb: list, tmp_path: Path) -> None:
    sample(pid=1).write(tmp_path / "in")
    builder = sample(pid=2)
    builder.add(RecordType.NOTE, b"a ring was not found", layout.NOTE_WARNING)
    builder.set(lost=3, flags=FileFlag.RELAY)
    result = run(*verb, builder.write(tmp_path / "in").parent)
    assert result.status == 0
    assert "process 2 is incomplete" in result.stderr
    assert "process 2 lost at least 3 entries or records: a ring was not found" in result.stderr


@pytest.mark.parametrize(
    "command", ["dump", "dump --level ioctls", *(f"stats --by {by}" for by in ("kernel", "range", "line"))]
)
def test_control_characters_stay_text(run: Run, tmp_path: Path, command: str) -> None:
    evil = "\x1b[2J\r\nforged\x9b\u202e"
    builder = Builder(command=evil, driver=evil)
    builder.add(RecordType.NOTE, evil.encode() + b"\xff", layout.NOTE_WARNING)
    builder.set(lost=1)
    builder.stack(1, ("python", evil, 1, evil))
    builder.mark("instant", evil)
    builder.launch(kernel=evil, stack=1)
    builder.call("cuModuleLoad", text=evil)
    builder.ioctl(1, b"")
    result = run(*command.split(), builder.write(tmp_path))
    lines = (result.stdout + result.stderr).split("\n")
    assert result.status == 0
    assert all(line.isprintable() and not line.startswith("forged") for line in lines)
    assert "\\x1b[2J" in result.stdout


def test_a_closed_pipe_is_quiet(tmp_path: Path) -> None:
    read_end, write_end = os.pipe()
    os.close(read_end)
    command = [sys.executable, "-m", "pushtrace", "dump", sample().write(tmp_path)]
    ended = subprocess.run(command, stdout=write_end, stderr=subprocess.PIPE)
    os.close(write_end)
    assert (ended.returncode, ended.stderr) == (0, b"")


def test_more_ranks_than_descriptors(tmp_path: Path) -> None:
    for rank in range(200):
        builder = Builder(pid=rank + 1, rank=rank)
        builder.launch()
        builder.launch()
        builder.write(tmp_path)
    script = 'ulimit -n 32 && exec "$0" -m pushtrace dump --level calls "$1"'
    assert subprocess.check_output(["sh", "-c", script, sys.executable, tmp_path]).count(b"| call ") == 400


def test_progress_is_shown_on_a_terminal(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    file = sample().open(tmp_path)._file
    monkeypatch.setattr(progress, "PATIENCE_S", 0)
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    with os.fdopen(terminal, "w") as stderr:
        monkeypatch.setattr(sys, "stderr", stderr)
        shown = b""
        with progress.progress("Reading", [file]):
            list(file.records())
            while b"100%" not in shown:
                shown += os.read(screen, 4096)
        monkeypatch.undo()
    os.close(screen)
    assert b"Reading" in shown

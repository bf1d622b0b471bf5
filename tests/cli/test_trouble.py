"""Every verb that reads a recording meets trouble in the same way."""

import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

import pushtrace
from pushtrace.capture import probes
from pushtrace.text import progress
from pushtrace.trace import layout
from pushtrace.trace.file import RecordFile
from pushtrace.trace.layout import FileFlag, RecordType
from tests import streams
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
    assert "nothing lost" not in result.stdout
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


@pytest.mark.parametrize("verb", ["check", "diff"])
def test_a_closed_pipe_does_not_hide_findings(tmp_path: Path, verb: str) -> None:
    (tmp_path / "a").write_bytes(streams.launch())
    (tmp_path / "b").write_bytes(streams.words(streams.RESERVED_HEADER))
    read_end, write_end = os.pipe()
    os.close(read_end)
    command = [sys.executable, "-m", "pushtrace", verb, "a", "b", "--arch", "hopper"]
    ended = subprocess.run(command, stdout=write_end, stderr=subprocess.PIPE, cwd=tmp_path)
    os.close(write_end)
    assert (ended.returncode, ended.stderr) == (1, b"")


def test_an_ascii_locale(tmp_path: Path) -> None:
    builder = sample(command="./café\0")
    command = [sys.executable, "-m", "pushtrace", "dump", builder.write(tmp_path)]
    text = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"}).decode("ascii")
    assert "took 1.0 us" in text
    assert "caf\\xe9" in text


@pytest.mark.parametrize(("words", "status"), [("--help", 0), ("demo -o out", 0), ("record -f -- true", 2)])
def test_a_system_that_is_not_unix(tmp_path: Path, words: str, status: int) -> None:
    script = (
        "import sys; sys.modules.update(fcntl=None, resource=None); from pushtrace.cli import main; main()"
    )
    command = [sys.executable, "-c", script, *words.split()]
    if "demo" in words and not probes.can_record():
        pytest.skip("it would record on the GPU")
    ended = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (ended.returncode, "needs Linux" in ended.stderr) == (status, bool(status))


@pytest.mark.parametrize("words", ["decode {0}", "check {0}", "diff {0} {0}"])
def test_a_recording_is_no_bare_file(run: Run, tmp_path: Path, words: str) -> None:
    path = sample().write(tmp_path)
    result = run(*(word.format(path) for word in words.split()), "--arch", "hopper")
    assert (result.status, result.stdout) == (2, "")
    assert "is a recording" in result.stderr


@pytest.mark.parametrize(("content", "complaint"), [(b"", "is empty"), (bytes(8), "with --arch")])
def test_check_names_the_file_that_it_cannot_read(run: Run, tmp_path: Path, content, complaint: str) -> None:
    (path := tmp_path / "commands.bin").write_bytes(content)
    result = run("check", path)
    assert (result.status, complaint in result.stderr, str(path) in result.stderr) == (2, True, True)


def test_a_call_that_was_cut_off_is_not_called_absent(run: Run, tmp_path: Path) -> None:
    builder = sample()
    result = run("explain", builder.write(tmp_path, builder.raw()[:-9]), "--calls", 999)
    assert (result.status, "cut short" in result.stderr) == (2, True)


def test_decode_does_not_import_numpy() -> None:
    script = "import sys, pushtrace.verbs.decode.command; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert all(getattr(pushtrace, name).__name__ == name in dir(pushtrace) for name in pushtrace.__all__)


def test_more_ranks_than_descriptors(tmp_path: Path) -> None:
    for rank in range(200):
        builder = Builder(pid=rank + 1, rank=rank)
        builder.launch()
        builder.launch()
        builder.write(tmp_path)
    script = 'ulimit -n 32 && exec "$0" -m pushtrace dump --level calls "$1"'
    assert subprocess.check_output(["sh", "-c", script, sys.executable, tmp_path]).count(b"| call ") == 400


def test_progress_is_shown_on_a_terminal(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    file = RecordFile(sample().open(tmp_path).path)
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

"""Input that is too large or never ends, and output that has no room."""

import json
import lzma
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from pushtrace.sass.cubin import files
from pushtrace.sass.patch import edits
from tests.sass.samples import FATBIN, HOPPER

SAVED = Path(__file__).parents[2] / "docs/studies"
PATCH = ["sass", "patch", HOPPER, "-o", "out.cubin", "--kernel", "axpy"]
READERS = {
    "patch": ([*PATCH, "--from"], "256 MiB"),
    "asm": (["sass", "asm", "-o", "out.cubin"], "128 MiB"),
    "machine": (["sass", "predict", HOPPER, "--machine"], "1 MiB"),
    "saved": (["study", "dma", "--from"], "64 MiB"),
    "experiment": (["study", "core", "--dry-run", "--file"], "1 MiB"),
}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    (folder := tmp_path / "work").mkdir()
    monkeypatch.chdir(folder)


def refusal(result):
    assert (result.status, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert not list(Path().iterdir())
    return result.stderr


def in_child(*arguments, largest_file=resource.RLIM_INFINITY, **streams):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, resource.RLIM_INFINITY))

    command = [sys.executable, "-B", "-m", "pushtrace", *map(str, arguments)]
    streams = {"stdout": subprocess.PIPE, **streams}
    done = subprocess.run(command, stderr=subprocess.PIPE, text=True, preexec_fn=limit, **streams)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    return done.stderr


@pytest.mark.parametrize("reader", READERS)
def test_a_huge_file_and_an_endless_one_are_refused(run, tmp_path, reader):
    arguments, limit = READERS[reader]
    (huge := tmp_path / "huge.sass").touch()
    os.truncate(huge, 2 << 30)
    for path in (huge, "/dev/zero"):
        assert f"{path} has more than {limit}: " in refusal(run(*arguments, path))


def test_an_endless_pipe_is_refused():
    with subprocess.Popen(["cat", "/dev/zero"], stdout=subprocess.PIPE) as writer:
        assert "has more than 256 MiB" in in_child(*PATCH, "--from", "-", stdin=writer.stdout)


def test_a_small_file_that_unpacks_to_too_much_is_refused(run, tmp_path):
    (path := tmp_path / "dma.json.xz").write_bytes(lzma.compress(bytes(1 << 20), preset=0) * 65)
    assert "has more than 64 MiB" in refusal(run("study", "dma", "--from", path))


def test_a_library_has_a_limit(run, tmp_path):
    os.truncate(path := shutil.copy(FATBIN, tmp_path), files.LARGEST_LIBRARY + 1)
    assert "has more than 16 GiB" in refusal(run("sass", "check", path))


def test_edits_and_values_are_counted(run, tmp_path, monkeypatch):
    (path := tmp_path / "edits").write_text("[" + "[]," * 5_000_000 + "[]]")
    assert "more values than 500,000 edits would" in refusal(run(*PATCH, "--from", path))
    monkeypatch.setattr(edits, "MOST_EDITS", 2)
    path.write_text(json.dumps([{"offset": 0, "stall": 4}] * 3))
    assert "over 2 edits" in refusal(run(*PATCH, "--from", path))


def test_a_listings_lines_are_counted(run, tmp_path):
    (path := tmp_path / "blank.sass").write_text("\n" * (3 << 20))
    assert "more than 2,097,152 lines" in refusal(run("sass", "asm", path, "-o", "out.cubin"))


def test_an_experiments_variables_cannot_multiply_without_bound(run, tmp_path):
    (path := tmp_path / "x.sass").write_text(f".each a {'{b}' * 5000}\n.each b {'x' * 5000}\n{'{a}' * 5000}")
    assert "over 16 MiB of text" in refusal(run("study", "core", "--dry-run", "--file", path))


def test_the_edits_are_not_overwritten_by_the_result(run, tmp_path):
    (path := tmp_path / "edits").write_text(text := json.dumps({"offset": 0, "stall": 4}))
    assert "one of the inputs" in refusal(run("sass", "patch", HOPPER, "--from", path, "-fo", path))
    assert path.read_text() == text


def test_a_patched_cubin_that_does_not_fit_leaves_nothing():
    assert "cannot write in ." in in_child(*PATCH, largest_file=1000)
    assert not list(Path().iterdir())


def test_a_studys_files_are_replaced_together_or_not_at_all():
    pytest.importorskip("matplotlib.font_manager")  # Its first import writes a cache.
    Path("launch.md").write_text("old")
    assert "cannot write in ." in in_child(
        "study", "launch", "--from", SAVED, "-fo", ".", largest_file=20_000
    )
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"launch.md": "old"}


def test_a_full_standard_output_gets_one_line():
    with Path("/dev/full").open("w") as full:
        line = in_child("sass", "show", HOPPER, "--no-text", stdout=full)
    assert "the output is incomplete (No space left on device): " in line


@pytest.mark.usefixtures("nvdisasm")
def test_a_full_temporary_folder_is_named(monkeypatch):
    monkeypatch.setenv("PUSHTRACE_CACHE", "")
    assert "name another folder in TMPDIR" in in_child("sass", "check", HOPPER, largest_file=1000)


@pytest.mark.usefixtures("cuobjdump")
def test_cubins_that_were_extracted_to_a_full_disk_are_not_trusted(run, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=1 << 30, free=0))
    assert "name another folder in TMPDIR" in refusal(run("sass", "check", FATBIN))

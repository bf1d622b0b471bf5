"""Where `freeze` writes, and what `pushtrace.step` does without it."""

import shutil
import stat
from pathlib import Path

import pytest

import pushtrace
from pushtrace.capsule.folder import open_capsule
from pushtrace.replay.freeze.destination import scratch_beside
from tests.cli.runner import run_in_process
from tests.replay.runner import mixed, program


def contents(folder):
    return {each.name: each.read_bytes() for each in folder.iterdir()}


def test_a_capsule_is_private_and_says_what_it_holds(generator):
    assert stat.S_IMODE(generator.capsule.stat().st_mode) == 0o700
    assert {stat.S_IMODE(each.stat().st_mode) for each in generator.capsule.iterdir()} == {0o600}
    assert "It holds the program's data and its libraries' code" in generator.stderr


def test_a_capsule_is_replaced_only_with_force_and_only_by_a_whole_one(gpu, generator, tmp_path):
    capsule = shutil.copytree(generator.capsule, tmp_path / "capsule")
    assert "exists: replace it with -f" in gpu.command("freeze", "-o", capsule, "--", "true").error
    assert "sent no work" in gpu.freeze("refused idle", "-f", output=capsule).error
    assert contents(capsule) == contents(generator.capsule)
    assert gpu.freeze("steady", "-f", output=capsule).status == 0
    assert [each.name for each in open_capsule(capsule).manifest.steps] == ["same"]
    assert list(tmp_path.iterdir()) == [capsule]


def test_what_a_killed_freeze_left_is_removed_and_a_running_one_is_left_alone(gpu, tmp_path):
    with scratch_beside(tmp_path / "other") as running:
        (running / "capsule").mkdir()
        killing = ["freeze", "-o", tmp_path / "capsule", "--", "sh", "-c", "kill -9 $PPID"]
        gpu.command(*killing, env={"TMPDIR": tmp_path})
        assert len(list(tmp_path.glob(".*"))) == 2
        assert gpu.freeze("steady", output=tmp_path / "capsule").status == 0
        assert list(tmp_path.glob(".*")) == [running]


def test_a_folder_with_anything_else_is_never_replaced(gpu, generator, tmp_path):
    capsule = shutil.copytree(generator.capsule, tmp_path / "capsule")
    (capsule / "notes.txt").write_text("mine")
    for output in (capsule, capsule / "notes.txt", tmp_path):
        assert "is not just a capsule" in gpu.command("freeze", "-f", "-o", output, "--", "true").error
    assert contents(capsule) == contents(generator.capsule) | {"notes.txt": b"mine"}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("-o out/a/b -- true", "out/a"),
        ("-o out/a -- no-such-program", "no-such-program"),
        ("-o out/a -- false", "false failed with status 1"),
        ("-o out/a --range a --kernel b -- true", "give one of them"),
    ],
)
def test_a_failure_leaves_nothing(gpu, arguments, words):
    run = gpu.command("freeze", *arguments.split())
    assert words in run.error
    assert list((run.folder / "out").iterdir()) == []


def test_alone_a_step_does_not_look_at_its_arrays():
    with pytest.raises(KeyError), pushtrace.step("any", {"x": None}, {"y": None}):
        raise KeyError


def test_under_record_a_step_is_a_range(gpu):
    run = gpu.command("record", "-o", "trace", "--", *program("generate"))
    assert (run.status, run.stdout) == (0, gpu.alone("generate").stdout)
    (stats,) = run_in_process("stats", run.folder / "trace", "--by", "range", "--json").documents
    assert {each["range"]: each["entered"] for each in stats["calls"]} == {None: 0, "prefill": 1, "decode": 3}
    assert [each["kind"] for each in pushtrace.steps(run.folder / "trace").steps] == [
        "prefill",
        *["decode"] * 3,
    ]


def test_a_capsule_of_format_1_still_opens_and_runs(gpu):
    capsule = Path(__file__).parents[1] / "frozen" / "capsules" / "v1"
    document = gpu.replay(capsule, "--json").document
    assert (document["format"], document["matches"]) == (1, True)
    assert [(each["kernels"], each["transfers"], each["readbacks"]) for each in document["steps"]] == [
        (1, 0, 0),
        (1, 3, 1),
    ]
    _, second = gpu.model(capsule, ("first", {"x": [7, 8]}), ("second", {})).results
    assert second["y"].tolist() == [*mixed(mixed([0, 0], 0, [7, 8]), 3, [30, 40]), 5, 6]

"""`corpus build` on the fake driver, which can run the workloads that only copy."""

import json
import sys
from pathlib import Path

import pytest

import pushtrace
from pushtrace.trace.file import RecordFile
from pushtrace.trace.layout import FileFlag
from tests.cli.runner import run_in_process
from tests.fake.runner import PUSHTRACE

NAME = "copy-pinned-to-device"


def build(fake, folder, *arguments, **environment):
    return fake.run(*PUSHTRACE, "corpus", "build", "-o", folder, *arguments, env=environment)


@pytest.fixture(scope="module")
def built(fake, tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus") / "100% mine"
    run = build(fake, folder, NAME)
    assert (run.status, run.stdout.split(), run.stderr) == (0, [NAME, "recorded"], "")
    return folder


def test_a_recording_is_redacted_but_keeps_its_labels_and_origin(built):
    (example,) = json.loads(run_in_process("corpus", "list", built, "--json").stdout)
    assert (example["name"], example["mode"]) == (NAME, "relay")
    assert example["versions"]["kernel driver"] == "580.178.04"
    assert example["labels"][:2] == ["set-up", "first copy"]

    (process,) = pushtrace.open(example["path"]).processes
    assert RecordFile(process.path).flags & FileFlag.REDACTED
    assert not process.command
    sent = [call for call in process.calls() if call.ranges == ("4 KiB",) and call.submissions]
    assert [call.api for call in sent] == ["cuMemcpyHtoDAsync_v2"]


def test_nothing_is_replaced_without_force(fake, built):
    refused = build(fake, built, NAME)
    assert refused.status == 2
    assert "-f" in refused.stderr
    assert build(fake, built, NAME, "-f").status == 0
    assert len(pushtrace.open(built / NAME).processes) == 1


def test_two_builds_are_the_same_until_the_driver_changes(fake, built, tmp_path):
    assert build(fake, tmp_path / "again", NAME).status == 0
    same = run_in_process("corpus", "diff", built, tmp_path / "again")
    assert (same.status, same.stdout.splitlines()[-1].split()) == (0, [NAME, "same"])

    assert build(fake, tmp_path / "other", NAME, FAKE_SPLIT_PACKETS=1).status == 0
    different = run_in_process("corpus", "diff", built, tmp_path / "other", "--json")
    assert different.status == 1
    assert [(line["name"], line["verdict"]) for line in different.documents] == [(NAME, "different")]


def test_a_workload_that_fails_is_named_and_the_others_are_kept(fake, tmp_path):
    run = build(fake, tmp_path, "kernel-cooperative", NAME, "--jobs", 2)
    assert run.status == 2
    assert "has no cuLaunchCooperativeKernel" in run.stdout
    assert run.warnings == ["pushtrace: not recorded, for the reasons above: kernel-cooperative"]
    assert [path.name for path in tmp_path.iterdir()] == [NAME]


FROM_PYTHON = """
import pushtrace, sys
print(*pushtrace.build_examples(sys.argv[1], *sys.argv[2:]))
"""


def test_python_builds_the_same_and_says_why_not(fake, built, tmp_path):
    run = fake.run(Path(sys.executable), "-c", FROM_PYTHON, tmp_path, NAME)
    assert (run.status, run.stdout, run.stderr) == (0, f"{NAME}\n", "")
    assert pushtrace.diff(pushtrace.examples(built)[NAME], pushtrace.examples(tmp_path)[NAME]).same

    failed = fake.run(Path(sys.executable), "-c", FROM_PYTHON, tmp_path, "copy-pitched")
    assert "PushtraceWarning: copy-pitched failed: " in failed.stderr
    assert failed.stderr.endswith("not recorded, for the reasons above: copy-pitched\n")


def test_a_named_workload_without_its_framework_is_an_error(fake, tmp_path):
    lacking = tmp_path / "python"
    lacking.write_text(f'#!/bin/sh\nexec "{sys.executable}" -I -S "$@"\n')
    lacking.chmod(0o755)
    run = build(fake, tmp_path / "corpus", "jax", "--python", lacking)
    assert run.status == 2
    assert "skipped: name a Python that has jax" in run.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("build", "nonesuch"), "no workload is named 'nonesuch'"),
        (("build", "--python", "nonesuch"), "nonesuch is not a program"),
        (("list", "nonesuch"), "holds no corpus"),
        (("diff", "a", "b", "c"), "one corpus, or two"),
    ],
)
def test_mistakes_get_one_line(arguments, cause):
    result = run_in_process("corpus", *arguments)
    assert result.status == 2
    assert cause in result.stderr
    assert result.stderr.count("\n") == 1


@pytest.mark.parametrize("content", ["", "[]", '{"summary": 1}', "[" * 100_000], ids=len)
def test_a_spoiled_origin_is_named(tmp_path, content):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "origin.json").write_text(content)
    result = run_in_process("corpus", "list", tmp_path)
    assert result.status == 2
    assert "origin.json is not as `corpus build` wrote it" in result.stderr

"""The H100's saved results: the description and the model must follow from them, and the report too."""

import copy
import dataclasses
import functools
import json
import lzma
from pathlib import Path

import pytest

from pushtrace.errors import PushtraceError
from pushtrace.sass.machine import HOPPER_FILE, hopper, read_machine
from pushtrace.studies.core import library
from pushtrace.studies.core import text as view
from pushtrace.studies.core.build import build
from pushtrace.studies.core.compiled.cases import all_cases
from pushtrace.studies.core.compiled.description import LOOP_CYCLES, Cases, asynchronous_of
from pushtrace.studies.core.compiled.predictions import is_compared, predict_compiled
from pushtrace.studies.core.compiled.rows import CompiledCase, Succession
from pushtrace.studies.core.description import machine_of
from pushtrace.studies.core.predictions import predict_case
from pushtrace.studies.core.rows import KINDS, Outcome, TimedCase
from pushtrace.studies.page import WIDTH, page
from pushtrace.studies.results import load
from tests.studies.test_published import is_part_of, tables_in

DOCS = Path(__file__).parents[2] / "docs"
SAVED = DOCS / "studies" / "core.json.xz"


@functools.cache
def saved():
    return load(SAVED, "core", KINDS)


@functools.cache
def compiled():
    return load(SAVED.with_name("core-compiled.json.xz"), "core", KINDS)


@functools.cache
def document():
    return json.loads(lzma.decompress(SAVED.read_bytes()))


@functools.cache
def report():
    return "\n".join(page(view.TITLE, saved(), view.tables(saved())))


def verdicts(results):
    return {each["topic"]: each["verdict"] for each in view.summary(results)["comparisons"]}


def test_the_bundled_description_is_that_of_the_saved_times():
    whole = dataclasses.replace(machine_of(saved()), asynchronous=asynchronous_of(compiled()))
    assert json.loads(HOPPER_FILE.read_text()) == whole.to_json()


def test_a_whole_run_describes_the_compiled_experiments_too():
    rows = saved().rows + compiled().of(CompiledCase) + compiled().of(Succession)
    assert machine_of(dataclasses.replace(saved(), rows=rows)).asynchronous.product_cycles == 128
    with pytest.raises(PushtraceError, match="not the times of this release"):
        machine_of(dataclasses.replace(saved(), rows=saved().rows + compiled().of(CompiledCase)[:9]))


@pytest.mark.usefixtures("nvdisasm")
def test_the_model_gives_back_the_compiled_cases_that_its_numbers_come_from():
    first = {row.kernel: row for row in reversed(compiled().of(CompiledCase))}
    first["atomic"] = Cases(compiled().of(CompiledCase)).one("atomic", count=4)
    cases = [first[name] for name in LOOP_CYCLES if is_compared(first[name])]
    predicted = {each.kernel: max(each.periods) for each in predict_compiled(cases, hopper())}
    assert predicted == pytest.approx({each.kernel: each.period() for each in cases}, rel=0.07)


def test_the_saved_compiled_cases_are_this_releases():
    sms = compiled().platform.sms
    assert [
        (row.kernel, row.warps, row.size, row.count, row.blocks, (row.few.rounds, row.many.rounds))
        for row in compiled().of(CompiledCase)
    ] == [
        (each.kernel, each.warps, each.size, each.count, each.blocks or sms, each.rounds)
        for each in all_cases()
    ]


@pytest.mark.usefixtures("nvdisasm")
def test_the_model_gives_every_issue_timing_case_exactly():
    measured = {row.key: row for row in saved().of(TimedCase) if row.experiment in library.ISSUE_TIMING}
    stale, inexact = [], []
    for built in build(library.built_in(library.ISSUE_TIMING)).cases:
        model = predict_case(built, hopper())
        row = measured.pop(model.key)
        if row.code_sha256 != built.code_sha256:
            stale.append(model.key)
        if model.cycles not in row.readings(-1):
            inexact.append((model.key, model.cycles, row.cycles))
    assert (stale, inexact, measured) == ([], [], {})


def test_from_writes_the_report_the_plot_and_the_description(run, tmp_path):
    status, stdout, stderr = run("study", "core", "--from", SAVED.parent, "-o", tmp_path)
    assert (status, stderr) == (0, "")
    kernels = len(saved().of(TimedCase))
    assert f"{kernels:,} of {kernels:,} kernels proven" in stdout
    assert max(map(len, stdout.splitlines())) <= WIDTH
    assert (tmp_path / "core.md").read_text() == stdout
    assert (tmp_path / "core.png").read_bytes().startswith(b"\x89PNG")
    assert read_machine(tmp_path / "machine.json") == dataclasses.replace(hopper(), asynchronous=None)


def test_no_finding_is_left_out():
    summary = view.summary(saved())
    assert (len(summary["comparisons"]), len(summary["beyond"])) == (20, 10)
    assert len(list(tables_in(report()))) == 9


def test_a_verdict_follows_the_times():
    def slower(row):
        is_changed = isinstance(row, TimedCase) and row.experiment == "banks"
        return dataclasses.replace(row, outcomes=[Outcome(35, [[0, 9]])]) if is_changed else row

    changed = dataclasses.replace(saved(), rows=list(map(slower, saved().rows)))
    assert verdicts(saved())["Register banks"] == "agrees"
    assert verdicts(changed) == verdicts(saved()) | {"Register banks": "differs"}


def test_the_manual_shows_the_saved_results():
    results = (DOCS / "study-core.md").read_text().partition("## Results")[2].partition("\n## ")[0]
    against_paper, *others = tables_in(results)
    assert {row[0]: row[-1] for row in against_paper[1:]} == verdicts(saved())
    assert others
    assert [each for each in others if not any(is_part_of(each, ours) for ours in tables_in(report()))] == []


def test_the_manual_shows_the_saved_compiled_cases():
    section = (
        (DOCS / "study-core.md").read_text().partition("## Compiled experiments")[2].partition("\n## ")[0]
    )
    ours = list(tables_in("\n".join(page(view.TITLE, compiled(), view.tables(compiled())))))
    shown = list(tables_in(section))
    assert shown
    assert [each for each in shown if not any(is_part_of(each, table) for table in ours)] == []


@pytest.fixture
def show(run, tmp_path):
    """The saved file, with only some cases."""

    def show(cases):
        tables = document()["tables"] | {"cases": cases}
        (path := tmp_path / "part.json").write_text(json.dumps(document() | {"tables": tables}))
        return run("study", "core", "--from", path, "-o", tmp_path)

    return show


def cases_named(*experiments):
    return copy.deepcopy(
        [each for each in document()["tables"]["cases"] if each["experiment"] in experiments]
    )


def test_an_experiment_with_a_gap_gives_no_finding(show, tmp_path):
    status, stdout, stderr = show(cases_named("banks") + cases_named("stall")[:-1])
    assert (status, "Register banks: agrees" in stdout, "The stall counter" in stdout) == (0, True, False)
    assert "Cases of stall are missing" in stdout
    assert "machine.json is not written" in stderr
    assert not (tmp_path / "machine.json").exists()


@pytest.mark.parametrize(
    "damage",
    [
        {"clocks": 0},
        {"clocks": 3},
        {"warps": [0, 1]},
        {"outcomes": [{"passes": 0, "warps": [[0, 5]]}]},
        {"outcomes": [{"passes": 1 << 50, "warps": [[0, 5]]}]},
        {"values": None},
    ],
)
def test_a_damaged_case_is_one_line_of_error(show, damage):
    status, stdout, stderr = show([cases_named("banks")[0] | damage])
    assert (status, stdout, stderr.count("\n")) == (2, "", 1)
    assert "is damaged" in stderr

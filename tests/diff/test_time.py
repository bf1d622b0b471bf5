"""How `diff` compares time, on made-up jobs with GPU times."""

import random

import pytest

import pushtrace
from pushtrace.errors import PushtraceError
from tests.analysis.programs import MS, US
from tests.diff.test_diff import run
from tests.explain.jobs import Job, run_of


def training(job, _number, *, shift=0, backward=100 * US, frees=0):
    job.at(10 + shift).model(4, 100 * US, name="forward")
    job.at(11 + shift).model(4, backward, name="backward")
    job.at(12 + shift).item()
    for _ in range(frees):
        job.at(13 + shift).spend("cuMemFree_v2", 200 * US, 0x1000)


def trained(steps=10, **options):
    return run_of(lambda job, number: training(job, number, **options), steps)


@pytest.fixture
def written(tmp_path):
    def write(*jobs):
        return [job.write(tmp_path / name).parent for name, job in zip("ab", jobs, strict=False)]

    return write


def said(result):
    return " ".join(str(result).split())


def by(key, rows):
    return {row[key]: row for row in rows}


def test_calls_that_send_nothing_are_named_though_the_runs_have_other_lengths(written):
    result = pushtrace.diff(*written(trained(12), trained(8, frees=3)))
    (step,) = result.time["compared"]
    assert (result.time["a_steps"], result.time["b_steps"], step["sends_same"]) == (12, 8, True)
    assert (step["verdict"], step["main_cause"]) == ("slower", "allocation")
    assert step["change_ns"] == pytest.approx(600 * US, rel=0.05)
    assert sum(each["change_ns"] for each in step["causes"]) == pytest.approx(step["change_ns"], abs=20)
    assert (
        by("api", step["apis"])["cuMemFree"].items() >= {"a_count": 0, "b_count": 3, "sends": False}.items()
    )
    assert step["kernels"] == []
    assert "3 cuMemFree more a step, which send nothing, at train.py:13." in said(result)
    assert said(result).index("allocation churn") < said(result).index("entries")


def test_a_pageable_download_is_not_called_a_copy_from_pageable_memory(written):
    def saving(job, number):
        training(job, number)
        job.at(20).download(16 << 20, pinned=False)

    result = pushtrace.diff(*written(trained(), run_of(saving, 10)))
    assert "Most of that is copies to or from pageable memory" in said(result)


def test_time_has_no_part_in_the_verdict(written):
    paths = written(trained(), trained(backward=200 * US))
    result = pushtrace.diff(*paths)
    (step,) = result.time["compared"]
    assert result.same
    assert run("diff", *paths)[0] == 0
    assert (step["verdict"], step["main_cause"]) == ("slower", "kernels")
    changes = [(each["kernel"], each["change_ns"]) for each in step["kernels"]]
    assert changes == [("backward1", 300 * US), ("backward0", 100 * US)]


@pytest.mark.parametrize(("jitter", "verdict"), [(0, "slower"), (1000 * US, "same")])
def test_a_change_counts_only_beyond_the_spread_of_the_steps(written, jitter, verdict):
    def job(seed, pause):
        generator = random.Random(seed)

        def step(job, number):
            job.sleep(pause + generator.randint(0, jitter))
            training(job, number)

        return run_of(step, 16)

    assert pushtrace.diff(*written(job(1, 0), job(2, 200 * US))).time["verdict"] == verdict


def test_even_steps_still_allow_for_the_variation_between_runs(written):
    result = pushtrace.diff(*written(trained(), trained(backward=102 * US)))
    assert result.time["change_ns"] == 8 * US
    assert "the same time within noise" in said(result)
    assert "by kernel" not in said(result)


def test_lines_are_paired_after_an_edit(written):
    result = pushtrace.diff(*written(trained(), trained(shift=1, backward=200 * US)))
    lines = [(each["a"]["line"], each["b"]["line"]) for each in result.time["compared"][0]["lines"]]
    assert lines == [(11, 12), (12, 13)]
    assert "train.py:12 (A: train.py:11)" in said(result)


def test_kinds_are_paired_by_what_they_run(written):
    def job(*phases):
        job = Job()
        for name, takes in phases:
            for _ in range(8):
                job.model(4, takes, name=name)
                job.wait()
        return job

    a, b = job(("train", 200 * US), ("test", 50 * US)), job(("test", 90 * US), ("train", 200 * US))
    first, *others = pushtrace.diff(*written(a, b)).time["compared"]
    assert first["a"]["kind"] != first["b"]["kind"]
    assert [(each["kernel"], each["change_ns"]) for each in first["kernels"]] == [
        ("test1", 120 * US),
        ("test0", 40 * US),
    ]
    assert {each["verdict"] for each in others} == {"same"}


def checkpointing(job, number):
    if number in (5, 11):
        job.sleep(20 * MS)
    training(job, number)


def test_slow_steps_are_reported_beside_a_typical_one(written):
    a, b = written(trained(16), run_of(checkpointing, 16))
    result = pushtrace.diff(a, b)
    (step,) = result.time["compared"]
    assert (step["verdict"], sorted(step["b"]["slow_steps"])) == ("same", [5, 11])
    assert result.time["verdict"] == "slower"
    assert step["slow_steps"]["main_cause"] == "host_stalls"
    assert step["slow_steps"]["change_ns"] == pytest.approx(40 * MS / 15, rel=0.1)
    assert said(result).index("Slow steps") < said(result).index("A typical step")
    assert pushtrace.diff(b, b).time["compared"][0]["slow_steps"] is None
    assert pushtrace.diff(a, b, step=range(6, 11)).time["compared"][0]["slow_steps"] is None


def test_one_step_against_another_or_a_typical_one(written):
    (path,) = written(run_of(checkpointing, 16))
    pairs = ((3, 7), (3, 5), (5, "typical"))
    assert [pushtrace.diff(path, steps=pair).time["verdict"] for pair in pairs] == [
        "same",
        "slower",
        "faster",
    ]
    status, output = run("diff", path, "--steps", "5")[:2]
    assert status == 0
    assert "A: a typical step" in output
    assert "Most of that is host stalls (+20.0 ms)" in output
    with pytest.raises(PushtraceError, match="no step 'typical'"):
        pushtrace.diff(path, steps=("typical", "typical"))


def test_where_nothing_repeats_the_whole_runs_are_compared(written):
    def job(takes):
        job = Job()
        job.launch_kernel("prepare", MS)
        job.launch_kernel("solve", takes)
        job.wait()
        return job

    result = pushtrace.diff(*written(job(MS), job(3 * MS)))
    assert (result.time["unit"], result.time["change_ns"]) == ("run", 2 * MS)
    assert "the noise is assumed" in said(result)


def test_a_side_without_gpu_times_is_compared_by_its_calls(written):
    untimed = Job()
    untimed.kernel_ran = untimed.transfer_ran = lambda *_: None
    for number in range(10):
        training(untimed, number, frees=3)
    result = pushtrace.diff(*written(trained(), untimed))
    (step,) = result.time["compared"]
    assert (step["verdict"], step["causes"], step["kernels"]) == ("slower", [], [])
    assert "most in cuMemFree" in said(result)
    assert "B has no GPU times" in said(result)


def test_of_ranks_that_keep_pace_the_one_whose_own_work_grew_is_shown(tmp_path):
    for side, late in (("a", None), ("b", 1)):
        for rank in range(3):
            job, extra = Job(pid=100 + rank, rank=rank, run=side), 500 * US * (late is not None)
            for _ in range(8):
                job.model(3, 100 * US)
                job.launch_kernel("update", 100 * US + extra * (rank == late))
                job.launch_kernel("ncclDevKernel_AllReduce", 100 * US + extra * (rank != late))
                job.wait()
            job.write(tmp_path / side)
    result = pushtrace.diff(tmp_path / "a", tmp_path / "b")
    assert result.time["rank"] == 1
    assert [each["verdict"] for each in result.time["processes"]] == ["slower"] * 3
    assert said(result).count("A step went") == 1

"""`steps` and `--step`, on recordings."""

import json

import pytest

import pushtrace
from pushtrace.trace import layout, reader
from tests.analysis.programs import MS, Program
from tests.cli.runner import run_in_process as run
from tests.trace.builder import Builder


def stepping(steps, **options):
    """Each step has three calls, from number 2 on, and 3 ms of kernels after 1 ms of nothing."""
    builder = Builder(**options)
    builder.launch(kernel="prepare")
    builder.kernel_ran(builder.ticks, builder.ticks + 1000)
    for number in range(steps):
        builder.ticks += 50 * MS if number == 7 else MS
        began = builder.ticks
        for kernel, begin, end in (("first", 0, 1), ("second", 1, 3)):
            builder.launch(kernel=kernel)
            builder.kernel_ran(began + 10_000 + begin * MS, began + end * MS)
        call = builder.begin("cuStreamSynchronize")
        builder.ticks = began + 3 * MS
        builder.end(call)
    return builder


@pytest.mark.parametrize("batch_bytes", [1, reader.BATCH_BYTES])
def test_each_steps_calls_and_times(tmp_path, monkeypatch, batch_bytes):
    monkeypatch.setattr(reader, "BATCH_BYTES", batch_bytes)
    monkeypatch.setattr(reader, "_SMALLEST_BATCH_BYTES", 1)
    result = pushtrace.steps(stepping(20).write(tmp_path))
    assert [(s["step"], s["first_call"], s["last_call"]) for s in result.steps] == [
        (number, 2 + 3 * number, 4 + 3 * number) for number in range(20)
    ]
    assert [step["step"] for step in result.steps if step["outlier"]] == [7]
    step = result.steps[3]
    assert (step["duration_ns"], step["gpu_busy_ns"]) == pytest.approx((4 * MS, 3 * MS), rel=0.01)
    assert (step["kernels"], step["kind"], step["warm_up"]) == (2, "step", False)
    assert [(kind["count"], kind["outliers"]) for kind in result.kinds] == [(20, 1)]


def test_the_text_is_short_unless_all_is_asked_for(tmp_path):
    path = stepping(200).write(tmp_path)
    text = run("steps", path).stdout
    assert "outliers: 1 step (7)" in text
    assert len(text.splitlines()) < 15 < 200 < len(run("steps", path, "--all").stdout.splitlines())
    assert json.loads(run("steps", path, "--json", "--step", "198-").stdout)["steps"][0]["step"] == 198


@pytest.mark.parametrize(("domain", "steps"), [(0, 12), (200, 12), (layout.MARK_STEP_DOMAIN, 3)])
def test_a_declared_step_is_one_whatever_repeats_in_it(tmp_path, domain, steps):
    builder = Builder()
    for _ in range(3):
        builder.mark("push", "request", domain=domain)
        for _ in range(4):
            builder.launch(kernel="decode")
            builder.end(builder.begin("cuStreamSynchronize"))
        builder.mark("pop", domain=domain)
    assert len(pushtrace.steps(builder.write(tmp_path)).steps) == steps


def test_without_gpu_times_busy_time_is_null_and_names_stay_text(tmp_path):
    program = Program()
    for _ in range(3):
        program.mark("instant", "step\x1b[2J")
        program.launches(2)
    result = pushtrace.steps(program.recording(tmp_path))
    assert [(step["marked"], step["gpu_busy_ns"]) for step in result.steps] == [(True, None)] * 3
    assert "\x1b" not in str(result)


def test_a_recording_without_work_has_no_steps(tmp_path):
    path = Builder().write(tmp_path)
    assert str(pushtrace.steps(path)).startswith("no steps")
    with pytest.raises(pushtrace.PushtraceError, match="no step 0: the recording has no work that repeats"):
        pushtrace.stats(path, step=0)


def test_each_process_is_selected_by_its_own_steps(tmp_path):
    for rank, steps in enumerate((4, 6)):
        stepping(steps, pid=100 + rank, rank=rank, run="one").write(tmp_path)
    assert [pushtrace.stats(tmp_path, step=step).entries for step in (0, "3-4", 5)] == [4, 6, 2]
    assert pushtrace.stats(tmp_path, step=range(2, 4), kernel="first").entries == 4
    with pytest.raises(pushtrace.PushtraceError, match="no step 5: the recording has steps 0 to 3"):
        pushtrace.stats(tmp_path, step=5, rank=0)


def test_diff_has_the_same_numbers(tmp_path):
    builder = Builder()
    for number in range(6):
        builder.launch(9 if number == 4 else 7)
        builder.call("cuStreamSynchronize")
    path = builder.write(tmp_path)
    assert [pushtrace.diff(path, steps=(0, other)).same for other in (3, 4, "step#5")] == [True, False, True]


def test_the_ranks_of_a_job_get_one_summary(tmp_path):
    for rank, steps in enumerate((6, 6, 6, 5)):
        stepping(steps, pid=100 + rank, rank=rank, run="one").write(tmp_path)
    text = run("steps", tmp_path).stdout
    assert [line.split()[:2] for line in text.splitlines()[1:3]] == [["0-2", "6"], ["3", "5"]]
    assert text.count("of start-up") == 1
    assert "5 steps, found" in run("steps", tmp_path, "--rank", "3").stdout
    assert run("steps", tmp_path, "--all").stdout.count("of start-up") == 4


def test_a_trimmed_recording_begins_in_the_steady_state(tmp_path):
    """The host is far ahead, so the first step that is kept was sent long before the GPU began it."""
    builder, ends_ns = Builder(), 0
    for _ in range(20):
        for kernel in ("first", "second"):
            builder.launch(kernel=kernel)
            begins_ns = max(ends_ns, builder.ticks)
            builder.kernel_ran(begins_ns, ends_ns := begins_ns + MS)
    whole = builder.write(tmp_path)
    assert pushtrace.steps(whole).steps[0]["warm_up"]
    pushtrace.trim(whole, tmp_path / "part", step="8-15")
    steps = pushtrace.steps(tmp_path / "part").steps
    assert [(step["warm_up"], step["outlier"]) for step in steps] == [(False, False)] * 8
    assert steps[0]["duration_ns"] == pytest.approx(2 * MS, rel=0.01)

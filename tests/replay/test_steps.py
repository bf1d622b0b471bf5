"""Named steps, frozen and then run on new inputs."""

import numpy as np
import pytest

from tests.replay.runner import GATHER, SET, mixed, site, words


def generated(prompt, count):
    cache = mixed(mixed(prompt, 0, prompt), 3, range(100))
    tokens = [mixed(cache[:4], 0, cache)]
    for _ in range(count):
        cache[:4] = mixed(cache[:4], 5, tokens[-1])
        tokens.append(mixed(tokens[-1], 7, cache))
    return [each.tolist() for each in tokens]


def outputs(run, name):
    return [each if isinstance(each, str) else each[name].tolist() for each in run.results]


def test_steps_share_memory_and_generate_from_a_new_prompt(gpu, generator):
    assert generator.stdout.splitlines() == list(map(str, generated([5] * 100, 3)[1:]))
    prompts = [np.random.default_rng(seed).integers(1 << 32, size=100, dtype=np.uint32) for seed in range(2)]
    first, second = (generated(each, 4) for each in prompts)
    given = [("prefill", {"prompt": prompts[0]}), *(("decode", {"token": each}) for each in first[:-1])]
    carried = [("prefill", {"prompt": prompts[1]}), *[("decode", {})] * 4]
    run = gpu.model(generator.capsule, *given, *carried, ("prefill", {}))
    assert outputs(run, "token") == first + second + generated([5] * 100, 0)
    assert (run.warnings, run.process.log.violations) == ([], [])
    assert "libcuda" not in run.maps


def test_a_step_that_is_skipped_altogether_is_named(gpu):
    stderr = gpu.freeze("generate", "--skip", 1).stderr
    assert "froze 'decode' (2 kernels) into" in stderr
    assert "step 'prefill' is not in the capsule, since --skip left no run of it" in stderr


def test_an_earlier_step_that_never_ran_runs_first(gpu, generator):
    assert outputs(gpu.model(generator.capsule, ("decode", {})), "token") == generated([5] * 100, 1)[1:]


def test_replay_compares_with_the_recording(gpu, generator):
    assert "'prefill' (3 kernels), 'decode' (2 kernels)" in generator.stderr
    run = gpu.replay(generator.capsule, "--json")
    assert (run.status, run.document["matches"], run.kernels) == (0, True, 5)
    assert [(each["name"], each["kernels"]) for each in run.document["steps"]] == [
        ("prefill", 3),
        ("decode", 2),
    ]
    assert run.document["load_ns"] > 0
    assert all(each["median_ns"] > 0 for each in run.document["steps"])


@pytest.mark.parametrize(("options", "kernels"), [((), 5), (("--repeat", 3), 25)])
def test_replay_takes_and_saves_arrays_and_a_repeat_leaves_no_trace(
    gpu, generator, tmp_path, options, kernels
):
    np.save(tmp_path / "prompt.npy", words(range(100)))
    files = ["--input", f"prompt={tmp_path}/prompt.npy", "--output", "token=token.npy"]
    run = gpu.replay(generator.capsule, *files, *options, "--json")
    assert (run.status, run.document["matches"], run.kernels) == (0, None, kernels)
    assert np.load(run.folder / "token.npy").tolist() == generated(range(100), 1)[1]


def test_a_repeat_leaves_no_trace_where_only_a_new_input_changes_memory(gpu, tmp_path):
    np.save(tmp_path / "x.npy", words([9]))
    files = ["--input", f"x={tmp_path}/x.npy", "--output", "y=y.npy"]
    run = gpu.replay(gpu.freeze("history").capsule, *files, "--repeat", 2)
    assert np.load(run.folder / "y.npy").tolist() == [1]


def test_a_repeat_times_each_kernel_of_the_chosen_step(gpu, generator):
    run = gpu.replay(
        generator.capsule, "--step", "decode", "--repeat", 2, "--json", env={"FAKE_KERNEL_NS": 10**6}
    )
    (step,) = run.document["steps"]
    (row,) = step["kernel_times"]
    assert (step["name"], step["matches"], run.kernels) == ("decode", True, 3 + 3 * 2)
    assert (row["kernel"], row["launches"]) == ("array_mix", 2)
    assert row["median_ns"] >= 2 * 10**6


@pytest.mark.address_sanitizer
def test_copies_and_fills_of_each_kind(gpu):
    x, staged = words(range(100, 164)), words(range(200, 264))
    run = gpu.model(gpu.freeze("transfers").capsule, ("all", {"x": x, "staged": staged, "small": [31, 32]}))
    y, large = words([9] * 512), words(range(40_000))
    y[:133] = [*x, *staged, 31, 32, 11, 12, 13]
    y.view(np.uint8)[560:567], y.view(np.uint16)[288:291], y[148:150] = 0x21, 0x4321, 0x87654321
    y[160:168].reshape(2, 4)[:, :3] = 77
    y[256:272].reshape(4, 4)[:, :2] = x.reshape(8, 8)[:4, :2]
    y[300], y[400:464], large[30_000:35_000] = 55, mixed(x, 0, x), 6
    assert (outputs(run, "y"), outputs(run, "large")) == ([y.tolist()], [large.tolist()])


def test_allocations_and_first_launches_inside_a_step(gpu):
    run = gpu.model(
        gpu.freeze("allocating").capsule, *(("first", {"x": x}) for x in ([3, 3, 0, 1], [2, 1, 0, 0]))
    )
    picked = words([[40, 40, 10, 20], [30, 20, 10, 10]]) + GATHER
    assert outputs(run, "y") == [mixed(mixed([1] * 4, 2, each), 3, each).tolist() for each in picked]


@pytest.fixture(scope="module")
def views(gpu):
    return gpu.freeze("views").capsule


def test_strided_inputs_and_outputs(gpu, views):
    turned = words(range(100, 112)).reshape(3, 4)
    both = {"even": [10, 12, 14, 16], "odd": [11, 13, 15, 17]}
    run = gpu.model(views, ("views", {"turned": turned, **both}), ("views", {"odd": both["odd"]}))
    matrix, y = words(range(24)).reshape(4, 6), mixed([0] * 8, 0, range(10, 18))
    matrix.T[::-2] = turned
    assert outputs(run, "y") == [y.tolist(), mixed(y, 0, [0, 11, 2, 13, 4, 15, 6, 17]).tolist()]
    assert outputs(run, "z") == [matrix.ravel().tolist(), list(range(24))]
    assert outputs(run, "third")[0] == y[::3].tolist()


def test_bfloat16_goes_in_as_floats_or_bits_and_is_never_rounded(gpu, views):
    values = np.float32([1.5, -2, 2**100, 0.0078125])
    given = (
        values,
        (values.view(np.uint32) >> 16).astype(np.uint16),
        values.tolist(),
        values + np.float32(0.001),
    )
    *same, rounded = outputs(gpu.model(views, *(("views", {"halves": each}) for each in given)), "halves")
    assert same == [values.tolist()] * 3
    assert "values that bfloat16 holds exactly" in rounded


def test_an_output_in_pinned_memory_can_change_and_reaches_the_next_step(gpu):
    run = gpu.model(gpu.freeze("to_pinned").capsule, ("first", {"x": [7, 8]}), ("second", {}))
    result = mixed([0, 0], 0, [7, 8])
    assert [each if isinstance(each, str) else [*map(list, each.values())] for each in run.results] == [
        [list(result)],
        [list(mixed(result, 0, result))],
    ]


@pytest.mark.parametrize(
    ("how", "function", "text"),
    [
        ("pageable", "cuMemcpyDtoH_v2", "flag.read()"),
        ("pinned", "cuMemcpyDtoHAsync_v2", "cuda.copy"),
        ("same", "cuCtxSynchronize", "synchronize"),
        ("output", "cuCtxSynchronize", "synchronize"),
    ],
)
def test_data_that_the_host_read_must_be_as_recorded(gpu, how, function, text):
    capsule = gpu.freeze(f"branching {how}").capsule
    same, other = outputs(gpu.model(capsule, ("choose", {"x": [5, 6]}), ("choose", {"choice": [2]})), "y")
    assert same == mixed([0, 0], 0, [5, 6]).tolist()
    assert f"{function} at " in other
    assert f"{site('branching', text)} gave the host data that now differs at byte 0 of" in other


@pytest.mark.parametrize("what", ["constant", "reused", "unused"])
def test_work_between_steps_that_needs_no_replay_is_kept(gpu, what):
    runs = [each for x in ([3, 4], [5, 6]) for each in (("first", {"x": x}), ("second", {}))]
    results = gpu.model(gpu.freeze(f"between {what}").capsule, *runs).results
    extra = [0, 0] if what == "unused" else mixed([0, 0], 0, [7, 8])
    expected = [mixed(mixed(x, 0, mixed(x, 0, x)), 3, extra).tolist() for x in ([3, 4], [5, 6])]
    assert [each["y"].tolist() for each in results[1::2]] == expected


@pytest.mark.parametrize(
    ("what", "text", "skip"),
    [
        ("kernel", "mix(extra, 0, hidden)", 0),
        ("kernel", "mix(extra, 0, hidden)", 1),
        ("copy", "cuda.copy", 1),
    ],
)
def test_a_step_that_needs_the_work_between_is_refused(gpu, what, text, skip):
    """After a skipped run, that work writes what the memory holds already."""
    error = gpu.freeze(f"between {what}", "--skip", skip).error
    assert "step 'second' depends on work between the steps" in error
    assert site("between", text) in error


@pytest.mark.parametrize(("what", "start"), [("fill", [0, 0]), ("same_values", words([7, 8]) + SET)])
def test_state_that_is_reset_between_steps_is_reset_after_each_run_of_the_earlier_one(gpu, what, start):
    a_round = [("first", {"x": [3, 4]}), *[("second", {}), ("third", {})] * 2]
    results = gpu.model(gpu.freeze(f"set_up {what}").capsule, *a_round, *a_round).results
    once = mixed(start, 3, y := words([3, 4]) + SET)
    expected = [once.tolist(), mixed(once, 3, y).tolist()] * 2
    assert [each["state"].tolist() for each in results if "state" in each] == expected


def test_a_write_beside_an_earlier_result_leaves_that_result(gpu):
    results = gpu.model(gpu.freeze("set_up beside").capsule, ("first", {"x": [3, 4]}), ("second", {})).results
    assert results[1]["state"].tolist() == mixed([0, 0], 3, words([3, 4]) + SET).tolist()


def test_a_constant_in_the_scratch_memory_of_a_warmed_up_step_is_written_again(gpu):
    results = gpu.model(gpu.freeze("scratch_reused").capsule, *[("first", {}), ("second", {})] * 2).results
    assert [each["z"].tolist() for each in results[1::2]] == [[40 + SET]] * 2


def test_an_input_that_two_steps_share_keeps_its_new_value(gpu):
    results = gpu.model(gpu.freeze("shared_input").capsule, ("forward", {"x": [9]}), ("backward", {})).results
    assert results[1]["z"].tolist() == mixed([0], 0, [9]).tolist()


def test_no_step_starts_from_one_that_stopped_part_of_the_way(gpu):
    runs = [each for x in (9, 1) for each in (("forward", {"x": [x]}), ("backward", {}))]
    _, refusal, _, result = gpu.model(gpu.freeze("shared_input read").capsule, *runs).results
    assert "the latest run of step 'forward' did not finish" in refusal
    assert result["z"].tolist() == mixed([0], 0, [1]).tolist()


def test_a_later_step_goes_on_from_the_runs_that_were_made(gpu):
    capsule = gpu.freeze("further_runs").capsule
    assert gpu.replay(capsule).status == 0
    results = gpu.model(capsule, ("add", {"x": [8]}), ("add", {"x": [9]}), ("finish", {})).results
    assert results[-1]["y"].tolist() == mixed([0], 0, mixed(mixed([0], 3, [8]), 3, [9])).tolist()


def test_a_step_that_depends_on_the_host_warns_when_it_is_repeated(gpu):
    frozen = gpu.freeze("counting")
    assert "the program's next run of step 'count' gave other outputs" in frozen.stderr
    (warning,) = gpu.model(frozen.capsule, ("count", {}), ("count", {})).warnings
    assert warning in frozen.stderr


def test_a_result_that_differs_gives_status_1_and_its_place(gpu):
    frozen = gpu.freeze("clock")
    assert frozen.status == 1
    assert "output 'y' differs in 1 of 1 elements, first at [0]" in frozen.stderr
    (warning,) = gpu.model(frozen.folder / "out" / "capsule").warnings
    assert "did not give the program's result: in step" in warning
    run = gpu.replay(frozen.folder / "out" / "capsule", "--json")
    difference = run.document["steps"][0]["difference"]
    assert (run.status, run.document["matches"], difference["output"], difference["element"]) == (
        1,
        False,
        "y",
        [0],
    )


def test_a_result_that_differs_does_not_hide_work_between_steps(gpu):
    assert site("clock", "mix(z, 0, y)") in gpu.freeze("clock between").error


@pytest.mark.address_sanitizer
def test_other_threads_may_send_the_work_or_keep_calling(gpu):
    run = gpu.model(gpu.freeze("threads").capsule, ("shared", {"x": [4, 5]}))
    assert outputs(run, "y") == [mixed(mixed([0, 0], 0, [4, 5]), 3, [4, 5]).tolist()]


@pytest.mark.address_sanitizer
def test_the_first_process_to_reach_a_step_is_frozen(gpu):
    run = gpu.model(gpu.freeze("processes").capsule, ("child", {"x": [4]}))
    assert outputs(run, "y") == [mixed([1], 2, [4]).tolist()]


def test_a_step_may_make_the_context(gpu):
    assert outputs(gpu.model(gpu.freeze("late_context").capsule, ("everything", {})), "y") == [
        mixed([2], 3, [1]).tolist()
    ]


def test_a_graph_that_was_uploaded_before_the_step(gpu):
    run = gpu.model(gpu.freeze("graphs", "--skip", 1).capsule, ("graph", {"x": [7]}))
    warmed_up = mixed(mixed([2], 2, [1]), 3, [1])
    assert (outputs(run, "y"), run.warnings) == ([mixed(mixed(warmed_up, 2, [7]), 3, [7]).tolist()], [])


def test_pinned_memory_that_the_cpu_prepared_after_further_runs_is_kept(gpu):
    run = gpu.model(gpu.freeze("host_constant").capsule, ("finish", {}))
    assert outputs(run, "y") == [mixed([0], 0, [40]).tolist()]


def test_a_constant_that_a_skipped_run_made_is_kept(gpu):
    run = gpu.model(gpu.freeze("lazy_constant", "--skip", 1).capsule, ("second", {}))
    assert outputs(run, "y") == [[40 + SET]]


def test_a_program_may_be_ended_after_its_step(gpu):
    run = gpu.freeze("interrupted after")
    assert (run.status, "the program ended with status" in run.stderr) == (0, True)

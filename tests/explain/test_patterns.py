"""Each finding, in a job that has it and in the nearest jobs that do not, and each cure against its bound."""

import random

import pytest

import pushtrace
from pushtrace.trace import reader
from tests.analysis.programs import MS, US, Program
from tests.explain.jobs import PYTORCH_KERNEL, Job, explained, run_of
from tests.explain.slow_jobs import (
    JOBS,
    MIB,
    blocking_uploads,
    copy_behind_large,
    data_loading,
    instantiation,
    item_before_launches,
    module_in_the_loop,
    pool_that_releases,
    readback_outside_the_driver,
    shared_channel,
)


def explain(step, folder, *, cured=False, **options):
    return explained(run_of(lambda job, number: step(job, number, cured, **options), steps=8), folder)


@pytest.mark.parametrize("step", JOBS, ids=lambda step: step.__name__)
def test_the_first_finding_has_the_cause_its_line_and_a_bound_that_the_cure_meets(tmp_path, step):
    slow, cured = explain(step, tmp_path / "slow"), explain(step, tmp_path / "cured", cured=True)
    first = slow["patterns"][0]
    assert (first["pattern"], first["lines"][0]["line"]) == (JOBS[step], 10)
    assert [each["lost_ns"] for each in slow["patterns"]] == sorted(
        (each["lost_ns"] for each in slow["patterns"]), reverse=True
    )
    gain_ns = slow["account"]["median_ns"] - cured["account"]["median_ns"]
    bound_ns = first["gain_at_most_ns"] / first["steps"]
    assert bound_ns / 2 <= gain_ns <= bound_ns


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (pool_that_releases, "The memory pool gives"),
        (blocking_uploads, "non_blocking=True"),
        (instantiation, "Instantiate once"),
        (module_in_the_loop, "Load each module once"),
        (readback_outside_the_driver, "before fetching"),
    ],
)
def test_the_cure_fits_the_case(tmp_path, step, words):
    assert words in explain(step, tmp_path)["patterns"][0]["cure"]


def test_the_code_after_an_allocation_is_blamed_on_its_line_and_not_on_the_next_launchs(tmp_path):
    def step(job, _):
        job.at(10).spend("cuMemAlloc_v2", 90 * US, 0x1000, MIB)
        job.sleep(80 * US)
        job.at(9).launch_kernel("layer", 2 * US)

    first = explained(run_of(step, steps=80), tmp_path)["patterns"][0]
    assert (first["pattern"], [each["line"] for each in first["lines"]]) == ("allocation_churn", [10])
    assert first["lost_ns"] / first["steps"] > 160 * US


def test_batches_do_not_change_the_answer(tmp_path, monkeypatch):
    job = run_of(lambda job, number: item_before_launches(job, number, cured=False), steps=4)
    whole = explained(job, tmp_path)
    monkeypatch.setattr(reader, "BATCH_BYTES", 1)
    monkeypatch.setattr(reader, "_SMALLEST_BATCH_BYTES", 4096)
    assert explained(job, tmp_path) == whole


@pytest.mark.parametrize("seed", range(12))
def test_the_account_adds_up_and_its_idle_time_is_the_gpus(tmp_path, seed):
    chance = random.Random(seed)
    parts = chance.sample(list(JOBS), 3)
    job = run_of(lambda job, number: [part(job, number, chance.random() < 0.2) for part in parts], steps=5)
    found = explained(job, tmp_path)
    accounts = [
        found["account"],
        *(found["one_off"].get(key) for key in ("start_up", "warm_up", "other_work")),
    ]
    for account in filter(None, accounts):
        assert min(part["ns"] for part in account["parts"]) > 0
    steps = pushtrace.steps(tmp_path).to_dict()["steps"]
    for step in chance.sample(steps[1:], min(len(steps[1:]), 2)):
        account = explained(job, tmp_path, step=step["step"])["account"]
        assert (account["total_ns"], account["gpu_busy_ns"]) == (step["duration_ns"], step["gpu_busy_ns"])
    assert steps or found["account"]["gpu_busy_ns"] == found["gpus"][0]["busy_at_least_ns"]


def test_gpus_that_take_turns_are_not_gpu_bound(tmp_path):
    def step(job, number, cured):
        if not number:
            job.channel(9, gpu=1)
        for stream, channel in (1, 1), (2, 9):
            job.launch_kernel(f"part{stream}", MS, stream=stream, channel=channel)
            if not cured:
                job.wait(stream)
        job.wait_for_all()

    slow, cured = explain(step, tmp_path / "slow"), explain(step, tmp_path / "cured", cured=True)
    first = slow["patterns"][0]
    assert (first["pattern"], cured["patterns"][0]["pattern"]) == ("serial_gpus", "gpu_bound")
    gain_ns = slow["account"]["median_ns"] - cured["account"]["median_ns"]
    assert gain_ns <= first["gain_at_most_ns"] / first["steps"] <= 1.1 * gain_ns
    assert "one or more of the 2 GPUs is busy" in slow["verdict"][0]


def test_readbacks_that_hold_up_only_their_own_thread_lose_nothing(tmp_path):
    def step(job, _):
        job.at(9).model(12, 200 * US)
        job.at(10, thread=2).download()
        job.spend("cuStreamSynchronize", 0, 0, until_ns=job.done[0] - 2 * MS)

    assert list(explained(run_of(step), tmp_path)["found"]) == ["gpu_bound"]


def test_a_stall_that_ends_with_the_gpus_work_may_be_a_wait(tmp_path):
    def step(job, _):
        job.model(4, 500 * US, name="loop_fusion")
        job.ticks = job.done[0] + 300 * US

    assert "block_until_ready" in explained(run_of(step), tmp_path)["patterns"][0]["cure"]


@pytest.mark.parametrize("is_gpu_busy", [False, True])
def test_slow_start_up_calls_take_no_blame_for_the_steps(tmp_path, is_gpu_busy):
    def step(job, number):
        if not number:
            if is_gpu_busy:
                job.launch_kernel("initialise", 100 * MS)
            job.spend("cuMemAlloc_v2", 100 * MS, 0x1000, MIB)
        job.model(3, US, gap=20 * US)

    found = explained(run_of(step), tmp_path)
    assert list(found["found"]) == ["launch_bound"]
    assert found["patterns"][0]["lost_ns"] > 0.8 * found["counted_ns"]


def test_the_verdict_names_a_loss_that_has_no_finding(tmp_path):
    job = Job()
    job.launch_kernel("first", US)
    job.spend("cuMemAlloc_v2", 10 * MS, 0x1000, MIB)
    job.launch_kernel("second", US)
    assert explained(job, tmp_path)["verdict"][1].endswith("while the host allocates and frees.")


def test_a_gpu_that_is_never_idle_is_gpu_bound(tmp_path):
    job = Job()
    job.launch_kernel("first", MS, stream=1)
    for number in range(12):
        job.launch_kernel("long", 2 * MS, stream=1 + number % 2, channel=1 + number % 2)
    verdict = explained(job, tmp_path)["verdict"]
    assert verdict[1] == "It is GPU-bound: anything but faster or fewer kernels gains nothing."


def test_a_busy_gpu_gets_no_advice_but_its_kernels(tmp_path):
    def step(job, _):
        job.upload(MIB)
        job.model(40, 100 * US)

    found = explained(run_of(step), tmp_path)
    assert list(found["found"]) == ["gpu_bound"]
    assert found["patterns"][0]["kernel"] == f"{PYTORCH_KERNEL}1"
    assert "GPU-bound" in found["verdict"][1]


def test_a_graph_of_short_kernels_is_gpu_bound_and_is_not_told_to_use_a_graph(tmp_path):
    found = explained(run_of(lambda job, _: job.replay(200, 2 * US)), tmp_path)
    assert list(found["found"]) == ["gpu_bound"]
    assert found["patterns"][0]["cure"].startswith("Fuse")


def test_launches_beside_a_graph_are_not_told_to_capture_the_step(tmp_path):
    def step(job, _):
        job.replay(20, 5 * US)
        job.model(30, US, gap=20 * US)

    assert "already has" in explained(run_of(step), tmp_path)["found"]["launch_bound"]["cure"]


def test_a_graph_is_advised_only_after_the_waits_that_it_cannot_hold(tmp_path):
    def step(job, _):
        for line, name in enumerate(("embed", "layer", "head"), 5):
            job.at(line).model(15, US, gap=20 * US, name=name)
            job.at(10).wait_for_all()

    cure = explained(run_of(step), tmp_path)["found"]["launch_bound"]["cure"]
    assert "First remove the 3 waits a step, most at train.py:10" in cure


def test_waiting_for_a_busy_gpu_is_no_loss(tmp_path):
    def step(job, _):
        job.at(9).model(12, 200 * US)
        for _ in range(4):
            job.at(10).item()

    found = explained(run_of(step), tmp_path)
    assert list(found["found"]) == ["gpu_bound", "blocking_readback"]
    readback = found["found"]["blocking_readback"]
    assert readback["facts"]["waited_ns"] > readback["facts"]["gpu_busy_ns"] > 20 * readback["lost_ns"]
    assert "train.py:10, but mostly for those kernels" in found["verdict"][2]
    assert ".tolist()" in readback["cure"]
    assert "pin" not in readback["cure"]


def test_cures_are_in_the_frameworks_words(tmp_path):
    def cure(name):
        job = run_of(lambda job, _: (job.model(40, US, gap=20 * US, name=name), job.item()))
        return explained(job, tmp_path / name)["found"]["launch_bound"]["cure"]

    assert "torch.compile" in cure(PYTORCH_KERNEL)
    assert "jax.jit" in cure("loop_add_fusion")
    assert "cudaStreamBeginCapture" in cure("scale")


@pytest.mark.parametrize(("size", "is_the_batch"), [(4 * MIB, True), (8, False)])
def test_a_stall_before_a_large_upload_in_jax_is_the_batch(tmp_path, size, is_the_batch):
    def step(job, _):
        job.sleep(2 * MS)
        job.upload(size)
        job.model(3, 100 * US, name="loop_add_fusion")
        job.item()

    assert ("device_put" in explained(run_of(step), tmp_path)["found"]["host_stall"]["cure"]) == is_the_batch


def test_an_upload_beside_a_graph_is_not_launch_bound(tmp_path):
    def step(job, _):
        job.sleep(90 * US)
        job.upload(MIB)
        job.replay(4, 2 * US)

    found = explained(run_of(step), tmp_path)
    assert "launches" in {part["cause"] for part in found["account"]["parts"]}
    assert "launch_bound" not in found["found"]


def test_cudnns_attention_has_its_own_cure(tmp_path):
    def step(job, _):
        job.model(12, 20 * US, name=PYTORCH_KERNEL)
        job.sleep(20 * MS)
        job.launch_kernel("cudnn_generated_fort_native_sdpa_sm90_flash_fprop", 20 * US, loads=True)
        job.item()

    assert "enable_cudnn_sdp" in explained(run_of(step), tmp_path)["found"]["host_stall"]["cure"]


def test_a_loss_that_every_step_has_a_little_of_is_about_them_all(tmp_path):
    def step(job, number):
        job.launch_kernel("forward", 10 * MS)
        job.item()
        job.spend("cuMemGetInfo_v2", (170 if number % 3 == 0 else 90) * US)

    found = explained(run_of(step, steps=30), tmp_path)
    assert found["found"]["slow_calls"]["steps"] == found["counted_steps"]


def test_streams_on_a_shared_channel_are_named(tmp_path):
    found = explain(shared_channel, tmp_path)["patterns"][0]
    assert found["facts"]["sharing"] == {"1": ["stream 0x1", "stream 0x3"]}
    assert "CUDA_DEVICE_MAX_CONNECTIONS=2" in found["cure"]


def test_kernels_that_fill_the_gpu_lose_nothing_by_sharing_a_channel(tmp_path):
    assert list(explain(shared_channel, tmp_path, blocks=100_000)["found"]) == ["gpu_bound"]


def test_copies_of_like_size_lose_nothing_by_queueing(tmp_path):
    assert "copy_queueing" not in explain(copy_behind_large, tmp_path, size=60 * MIB)["found"]


def test_a_stall_before_the_unloading_at_exit_is_no_compilation(tmp_path):
    def step(job, number):
        job.at(10).model(2, 200 * US)
        job.sleep(5 * MS * (number == 11))
        job.model(2, 200 * US)
        job.item()

    job = run_of(step)
    job.spend("cuModuleUnload", US, 0x1000)
    assert explained(job, tmp_path)["found"]["host_stall"]["title"] == "Host stalls"


def test_a_stall_that_loads_code_is_a_compilation_and_stands_out_from_the_typical_step(tmp_path):
    def step(job, number):
        if number in (8, 14):
            job.sleep(100 * MS)
        job.at(10).launch_kernel("attention", 100 * US, loads=number in (8, 14))
        job.at(11).model(12, 200 * US)
        job.item()

    found = explained(run_of(step, steps=20), tmp_path)
    first = found["patterns"][0]
    assert (first["pattern"], first["kernel"], first["facts"]) == ("host_stall", "attention", {"loads": 2})
    assert "GPU-bound" in found["verdict"][1]
    assert found["verdict"][2].startswith("But 2 slow steps add 200 ms")
    assert [(each["step"], each["cause"]) for each in found["one_off"]["slowest_steps"]] in (
        [(8, "host_stalls"), (14, "host_stalls")],
        [(14, "host_stalls"), (8, "host_stalls")],
    )


def test_start_up_and_the_first_step_are_no_findings(tmp_path):
    def step(job, number):
        if not number:
            job.upload(60 * MIB, pinned=False)
            job.launch_kernel("initialise", US)
        job.launch_kernel("embed", 100 * US, loads=not number)
        job.sleep(0 if number else 50 * MS)
        job.model(12, 200 * US)

    found = explained(run_of(step), tmp_path)
    assert list(found["found"]) == ["gpu_bound"]
    assert found["one_off"]["warm_up"]["total_ns"] > 50 * MS


def test_a_load_that_waits_for_another_stream_leads_when_nothing_repeats(tmp_path):
    job = Job()
    job.launch_kernel("busy", 1500 * MS, stream=1)
    job.launch_kernel("late", US, stream=4, channel=2, loads=True)
    job.wait_for_all()
    found = explained(job, tmp_path)
    first = found["patterns"][0]
    assert (first["pattern"], first["kernel"], found["steps"]) == ("blocking_load", "late", 0)
    assert first["lost_ns"] == pytest.approx(1500 * MS, rel=0.001)
    assert "for busy (call 1, on stream 0x1)" in first["evidence"]
    text = str(pushtrace.explain(tmp_path))
    assert text.index("Nothing repeats") < text.index("One-off costs") < text.index("Costliest kernels")


def test_a_load_that_waits_for_its_own_stream_holds_up_nothing(tmp_path):
    job = Job()
    job.launch_kernel("other", US, stream=4, channel=2)
    job.launch_kernel("busy", 100 * MS, stream=1)
    job.launch_kernel("late", US, stream=1, loads=True)
    assert "blocking_load" not in explained(job, tmp_path)["found"]


def test_a_selection_has_findings_of_its_own(tmp_path):
    job = run_of(lambda job, number: data_loading(job, number, cured=number < 10), steps=20)
    assert explained(job, tmp_path, step="2-8")["patterns"][0]["pattern"] == "gpu_bound"
    assert explained(job, tmp_path, step="12-18")["patterns"][0]["pattern"] == "host_stall"


def without_times(program, folder):
    (process,) = pushtrace.explain(program.recording(folder)).to_dict()["processes"]
    return {pattern["pattern"]: pattern for pattern in process["patterns"]}


@pytest.mark.parametrize(("takes", "first"), [(US, "launch_bound"), (200 * US, "gpu_bound")])
def test_without_gpu_times_the_counters_tell_who_is_the_bottleneck(tmp_path, takes, first):
    program = Program()
    for _ in range(6):
        program.run("embed", takes)
        program.launches(40, takes=takes, gap=20 * US)
        program.synchronise()
    assert next(iter(without_times(program, tmp_path))) == first


@pytest.mark.parametrize(("channel", "takes", "is_found"), [(1, MS, True), (2, MS, False), (1, US, False)])
def test_without_gpu_times_the_counters_show_a_shared_channel(tmp_path, channel, takes, is_found):
    program = Program()
    for _ in range(12):
        for stream in (5, 6):
            program.run(takes=takes, stream=stream, channel=channel if stream == 6 else 1)
            program.sleep(200 * US)
    assert ("shared_channel" in without_times(program, tmp_path)) == is_found


@pytest.mark.parametrize(
    ("queued", "streams", "is_found"), [(1020, 2, True), (500, 2, False), (1020, 1, False)]
)
def test_a_full_ring_matters_only_with_other_streams_to_feed(tmp_path, queued, streams, is_found):
    program = Program()
    for _ in range(queued + 1):
        program.run(takes=100 * MS)
    program.run(stream=streams - 1, channel=streams)
    program.synchronise()
    assert ("full_ring" in without_times(program, tmp_path)) == is_found


def test_a_profilers_timestamps_come_last_with_no_cost(tmp_path):
    program = Program()
    program.launches(30, profiled=True)
    found = without_times(program, tmp_path)
    assert (list(found)[-1], found["profiler"]["lost_ns"]) == ("profiler", 0)

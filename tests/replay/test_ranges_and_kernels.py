"""Capsules of an unchanged program, and kernels that are swapped in them."""

import json
import re
import struct
from pathlib import Path

import pytest

from pushtrace.capsule.folder import open_capsule
from tests.cli.runner import run_in_process
from tests.fake.runner import PUSHTRACE
from tests.replay.runner import ARRAYS_CUBIN, FOLLOW, MIX, SET, mixed, site, words

OTHER_KERNELS = Path(__file__).parents[1] / "driver" / "kernels"


@pytest.mark.address_sanitizer
def test_a_range_of_a_c_program_through_the_command_line(fake, tmp_path):
    capsule, program = tmp_path / "capsule", fake.build.program("ranges")
    frozen = fake.run(
        *PUSHTRACE, "freeze", "-o", capsule, "--range", "forward", "--skip", 2, "--", program, 0
    )
    assert (frozen.status, frozen.stdout, frozen.log.violations) == (0, fake.run("ranges", 0).stdout, [])
    assert re.fullmatch(r"cuLaunchKernel at .*program.h:\d+", open_capsule(capsule).manifest.calls[0])
    replayed = fake.run(*PUSHTRACE, "replay", capsule, "--json")
    (step,) = json.loads(replayed.stdout)["steps"]
    assert (replayed.status, step["name"], step["kernels"], step["matches"]) == (0, "forward", 5, True)


@pytest.mark.address_sanitizer
def test_other_threads_go_on_launching_and_reading_back(gpu):
    program = gpu.fake.build.program("ranges")
    run = gpu.command(
        "freeze", "-o", "capsule", "--range", "forward", "--", program, 3, env={"FAKE_CODE": None}
    )
    assert (run.status, run.stdout, run.log.violations) == (0, gpu.fake.run("ranges", 0).stdout, []), (
        run.stderr
    )
    assert len(open_capsule(run.folder / "capsule").manifest.steps[0].launches) >= 3


def arguments_and_expected(capsule):
    """The frozen launch's factor, and what the capsule expects in its target."""
    opened = open_capsule(capsule)
    (step,) = opened.manifest.steps
    target, factor, count, _ = struct.unpack("Q2IQ", opened.read(step.payload)[-24:])
    (extent,) = (each for each in step.expected if target in each.addresses)
    content = opened.read([extent.blob])[target - extent.address :][: 4 * count]
    return factor, list(memoryview(content).cast("I"))


@pytest.mark.parametrize(("skip", "factors"), [(1, [2, 3]), (6, [2, 3, 4, 5, 6, 4, 5])])
def test_one_launch_alone_or_in_a_graph_makes_a_small_capsule(gpu, skip, factors):
    capsule, y = gpu.freeze("layers", "--kernel", "mix", "--skip", skip).capsule, [3] * 64
    for factor in factors:
        y = mixed(y, factor, [3] * 64).tolist()
    assert arguments_and_expected(capsule) == (factors[-1], y)
    assert sum(each.stat().st_size for each in capsule.iterdir()) < 1 << 20
    run = gpu.replay(capsule, "--json")
    assert (run.status, run.document["matches"], run.kernels) == (0, True, 1)


def test_a_kernel_keeps_the_memory_that_it_reaches_through_a_pointer(gpu):
    capsule = gpu.freeze("layers", "--kernel", "follow").capsule
    assert arguments_and_expected(capsule) == (7, [7 + 3 + FOLLOW] * 64)
    (call,) = open_capsule(capsule).manifest.calls
    assert call.endswith(site("layers", '"follow"'))


@pytest.fixture(scope="module")
def steady(gpu):
    """Its kernel had run before, and had left the right result in memory."""
    return gpu.freeze("steady", "--kernel", "array_set", "--skip", 1).capsule


@pytest.fixture(scope="module")
def listing(steady):
    shown = run_in_process("sass", "show", steady)
    assert shown.status == 0
    return shown.stdout


def edited(listing, folder, pattern, replacement):
    text, count = re.subn(pattern, replacement, listing, count=1)
    assert count
    (folder / "new.sass").write_text(text)
    return folder / "new.sass"


def test_sass_show_reads_a_capsule_as_it_does_the_cubin(listing):
    original = run_in_process("sass", "show", ARRAYS_CUBIN, "--kernel", "array_set").stdout
    assert re.findall(r"^/\*.*", listing, re.M) == re.findall(r"^/\*.*", original, re.M) != []


def test_sass_predict_takes_a_capsules_launch(steady):
    (report,) = run_in_process("sass", "predict", steady, "--json").documents
    (launch,) = open_capsule(steady).manifest.steps[0].launches
    assert report["kernel"] == open_capsule(steady).manifest.kernels[launch.kernel].name
    assert (report["launch"]["estimated_ns"] > 0, report["launch"]["measured_ns"]) == (True, None)


def test_a_swapped_kernel_is_compared_and_timed(gpu, steady, listing, tmp_path):
    assert run_in_process("sass", "asm", edited(listing, tmp_path, r"\[s1 ", "[s4 ")).status == 0
    run = gpu.replay(steady, "--swap", f"set={tmp_path}/new.cubin", "--repeat", 2, "--json")
    (swap,) = run.document["swaps"]
    assert (run.status, run.document["matches"], swap["kernel"], run.kernels) == (0, True, "array_set", 6)
    assert swap["speedup"] == swap["frozen_ns"] / swap["swapped_ns"]


def test_a_wrong_kernel_is_found_though_a_warm_up_left_the_right_result(gpu, steady, listing, tmp_path):
    swap = f"set={edited(listing, tmp_path, hex(SET), hex(MIX))}"
    unchanging = gpu.freeze("steady", "--range", "same", "--skip", 1).capsule
    for capsule in (steady, unchanging):
        run = gpu.replay(capsule, "--swap", swap, "--repeat", 1)
        assert run.status == 1
        assert "swapped array_set: the result is WRONG" in run.stdout
    # Code that did nothing would leave the same memory as this.
    swap = f"set={edited(listing, tmp_path, 's1 ', 's4 ')}"
    assert "a wrong result could go unseen" in gpu.replay(unchanging, "--swap", swap, "--repeat", 1).stdout


def test_a_kernels_capsule_does_not_start_with_its_result(steady):
    capsule = open_capsule(steady)
    result = (words(range(64)) + SET).tobytes()
    (step,) = capsule.manifest.steps
    assert result in capsule.read([each.blob for each in step.expected])
    assert result not in capsule.read([each.blob for each in capsule.manifest.memory])


def test_a_kernel_with_a_hazard_is_not_run(gpu, steady, listing, tmp_path):
    run = gpu.replay(steady, "--swap", f"set={edited(listing, tmp_path, r' b0 ', '    ')}")
    assert "hazard" in run.error
    assert run.log.work == []


@pytest.mark.parametrize(
    ("swap", "words"),
    [
        (f"gemm={ARRAYS_CUBIN}", "0 kernels of the capsule have 'gemm' in the name: choose one of array_set"),
        (f"set={OTHER_KERNELS / 'plain.cubin'}", "not just one named array_set"),
        (
            f"set={OTHER_KERNELS / 'softmax.cubin'}",
            "does not fit the frozen launch, since it takes more arguments",
        ),
        (f"set={__file__}", "test_ranges_and_kernels.py"),
        ("set", "'set' is not KERNEL=FILE"),
    ],
    ids=["unknown", "absent", "unfit", "no_cubin", "no_path"],
)
def test_a_swap_that_cannot_work_is_refused(gpu, steady, swap, words):
    run = gpu.replay(steady, "--swap", swap)
    assert words in run.error
    assert run.log.work == []

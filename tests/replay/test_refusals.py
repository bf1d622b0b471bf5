"""What cannot be frozen. `Runner.freeze` also checks that the program goes on, and that nothing is left."""

import pytest

from tests.fake.runner import PUSHTRACE
from tests.replay.runner import mixed, program, site

CPU_WROTE = "uses pinned memory that the CPU wrote during the step"
BY_CALL = {
    "managed": ("cuMemAllocManaged", "cuMemAllocManaged", "made managed memory"),
    "imported": ("cuIpcOpenMemHandle_v2", "cuIpcOpen", "mapped memory that is not this process's own"),
    "mapped_twice": ("cuMemMap", '"cuMemMap"', "mapped memory that has another address too"),
    "device_graph": ("cuGraphInstantiateWithFlags", "cuda.graph", "made a graph that kernels launch"),
    "host_function": ("cuLaunchHostFunc", "cuLaunchHostFunc", "runs a host function"),
    "external": ("cuWaitExternalSemaphoresAsync", "cuWaitExternal", "uses a semaphore from outside CUDA"),
    "tiled": ("cuMemcpyDtoA_v2", "cuMemcpyDtoA", "copies to or from a CUDA array"),
    "wait": ("cuStreamWaitValue32_v2", "cuStreamWaitValue", "makes the GPU wait for"),
    "cpu_then_copy": ("cuMemcpyHtoDAsync_v2", "cuda.copy(y, host", CPU_WROTE),
    "cpu_then_kernel": ("cuLaunchKernel", "mix(y, 1, host", CPU_WROTE),
    "cpu_after_readback": ("cuMemcpyHtoDAsync_v2", "cuda.copy(y[:], host", CPU_WROTE),
    "context": ("cuCtxDestroy_v2", "cuCtxDestroy", "destroys a context"),
}
OTHERS = {
    "refused two_gpus": "the program uses 2 GPUs",
    "refused list": "its array 'x' cannot be used (a list has neither",
    "refused no_names": "it was given a list: give its inputs and outputs as dicts",
    "refused pageable": "'x' of step 'refused' is not in the GPU's memory",
    "refused idle": "'refused' sent no work to the GPU",
    "refused nested": "step 'inner' began inside step 'refused'",
    "refused capture": "a stream was being captured",
    "refused exit": "failed with status 3, and the program ended inside 'refused'",
    "interrupted inside": "and the program ended inside 'before'",
    "raising": "step 'fails' cannot be frozen, because it raised KeyError",
}


@pytest.mark.parametrize("what", BY_CALL)
def test_a_refusal_names_the_call_and_its_line(gpu, what):
    function, text, problem = BY_CALL[what]
    error = gpu.freeze(f"refused {what}").error
    assert f"{function} at " in error
    assert f"{site('refused', text)} {problem}" in error


@pytest.mark.parametrize("scenario", OTHERS)
def test_a_step_that_cannot_be_frozen_says_why(gpu, scenario):
    assert OTHERS[scenario] in gpu.freeze(scenario, env={"FAKE_GPUS": 2}).error


@pytest.mark.parametrize(
    ("scenario", "options", "words"),
    [
        ("layers", (), "the program ran no `pushtrace.step`"),
        ("steady", ("--skip", 2), "a step began only 2 times, and --skip 2 leaves none"),
        ("steady", ("--range", "sam"), "no range 'sam' began"),
        ("layers", ("--kernel", "gemm"), "no kernel with 'gemm' in its name ran: choose from array_"),
        ("layers", ("--kernel", "mix", "--skip", 8), "in its name ran only 8 times"),
    ],
)
def test_nothing_to_freeze_is_an_error(gpu, scenario, options, words):
    assert words in gpu.freeze(scenario, *options).error


def test_a_step_that_faults_is_refused(gpu):
    run = gpu.command("freeze", "-o", "out/capsule", "--", *program("faulting"))
    assert (run.status, run.stdout, list((run.folder / "out").iterdir())) == (2, "went on\n", [])
    assert "could not be read (CUDA error 700)" in run.stderr


def test_the_program_goes_on_if_freeze_is_killed(gpu, tmp_path):
    command = [*PUSHTRACE, "freeze", "-o", "capsule", "--", *program("orphaned")]
    with gpu.fake.start(*command, env=gpu.environment | {"TMPDIR": tmp_path}) as running:
        running.reach_gate()
        running.process.kill()
        running.process.wait()
        assert running.finish("\n").stdout == f"{mixed([5], 2, [5]).tolist()}\n"

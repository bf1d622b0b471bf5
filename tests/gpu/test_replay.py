"""Capsules of real programs give those programs' results, on the recorded input and on new ones."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest

from benchmarks import toolkit
from tests.gpu.capsules import cases
from tests.gpu.capsules.freezing import Freezer
from tests.gpu.capsules.trials import STEP, TRIALS
from tests.gpu.programs import UnavailableError
from tests.gpu.runs import needs_the_gpu

pytestmark = [pytest.mark.gpu, needs_the_gpu]

UNUSED_BYTES = 256 << 20  # What the other kernels of unchanged.cu use.


def on(*selected):
    return pytest.mark.parametrize("frozen", selected, ids=lambda case: case.name, indirect=True)


def folder_in(variable):
    return Path(os.environ[variable]).resolve() if variable in os.environ else None


@pytest.fixture(scope="module")
def freezer(request, tmp_path_factory):
    selected = [item.callspec.params["frozen"] for item in request.session.items if item.path == request.path]
    folder = folder_in("PUSHTRACE_TEST_CAPSULES") or tmp_path_factory.mktemp("capsules", numbered=False)
    freezer = Freezer(selected, folder, folder_in("PUSHTRACE_TEST_PROGRAMS"))
    yield freezer
    freezer.close()


@pytest.fixture
def frozen(request, freezer):
    try:
        return freezer.result(request.param)
    except UnavailableError as missing:
        pytest.skip(str(missing))


def size_of(capsule):
    return sum(path.stat().st_size for path in capsule.rglob("*") if path.is_file())


@pytest.fixture
def steps(frozen, record_property):
    """The steps that `replay --json` lists, once freeze and replay have both found the recorded results."""
    frozen.ended["freeze"].require(0)
    replayed = json.loads(frozen.ended["replay"].require(0).stdout)
    record_property("kernels", sum(step["kernels"] for step in replayed["steps"]))
    record_property("MB", round(size_of(frozen.folder / "capsule") / 1e6, 1))
    assert replayed["matches"] is True
    return replayed["steps"]


def saved(frozen, kind, trial):
    with np.load(frozen.folder / f"{kind}-{trial}.npz") as arrays:
        return dict(arrays)


def require_same_bits(found, expected, what):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), what
    unsigned = f"u{expected.itemsize}"
    different = np.flatnonzero(found.reshape(-1).view(unsigned) != expected.reshape(-1).view(unsigned))
    assert not different.size, f"{what}: {different.size} of {expected.size} differ, from {different[0]} on"


def require_trial(frozen, trial):
    found, expected = saved(frozen, "replayed", trial), saved(frozen, "outputs", trial)
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        assert np.isfinite(values).all(), f"the program's own {name} is not finite"
        require_same_bits(found[name], values, f"{name} in trial {trial}")


def require_unharmed(frozen):
    digest = frozen.run("alone", *frozen.command).require(0).stdout
    assert digest.startswith("digest output ")
    assert digest in frozen.ended["freeze"].stdout


@on(cases.MIXTURE_OF_EXPERTS)
def test_the_example_generates_from_a_new_prompt(frozen, steps):
    assert [step["name"] for step in steps] == ["prefill", "decode"]
    assert "maps: none\nAll 64 tokens equal PyTorch's" in frozen.ended["replayer"].require(0).stdout


@on(*cases.FRAMEWORKS, *cases.CUDA_STEPS)
def test_recorded_and_new_inputs(frozen, steps):
    assert [step["name"] for step in steps] == [STEP]
    assert "CUDA libraries: []\n" in frozen.ended["replayer"].require(0).stdout
    for trial in range(TRIALS):
        require_trial(frozen, trial)
    # A replay that ignored its input must not be able to pass.
    for name in saved(frozen, "outputs", 0):
        assert len({saved(frozen, "outputs", trial)[name].tobytes() for trial in range(TRIALS)}) == TRIALS


@on(cases.READBACK)
def test_a_new_input_fails_if_the_host_would_read_other_data(frozen, steps):
    error = frozen.ended["replayer"].require(1).stderr.splitlines()[-1]
    assert "cuMemcpy" in error
    require_trial(frozen, 0)
    assert not (frozen.folder / "replayed-1.npz").exists()


@on(cases.COMMAND_LINE)
def test_files_in_and_out_and_repeats(frozen, steps):
    np.save(frozen.folder / "in.npy", saved(frozen, "inputs", 1)["words"])
    options = ["--input", "words=in.npy", "--output", "words=out.npy", "--repeat", "20", "--json"]
    ended = frozen.run("files", *toolkit.PUSHTRACE, "replay", "capsule", "--step", STEP, *options)
    (step,) = json.loads(ended.require(0).stdout)["steps"]
    require_same_bits(np.load(frozen.folder / "out.npy"), saved(frozen, "outputs", 1)["words"], "words")
    assert step["kernels"] == 3
    assert step["median_ns"] > 3 * 50_000  # Each spins for 100,000 cycles, at under 2 GHz.


@on(cases.RANGE)
def test_an_unchanged_program(frozen, steps):
    assert [step["kernels"] for step in steps] == [5]
    require_unharmed(frozen)


@on(*cases.SINGLE_KERNELS)
def test_one_launch_is_small(frozen, steps):
    assert [step["kernels"] for step in steps] == [1]
    assert size_of(frozen.folder / "capsule") < UNUSED_BYTES / 8
    require_unharmed(frozen)


@on(*cases.REFUSALS)
def test_a_refusal_names_the_call_and_its_line(frozen):
    source = (cases.HERE / "unchanged.cu").read_text().splitlines()
    (line,) = (n for n, text in enumerate(source, 1) if text.endswith(f"// refused: {frozen.case.name}"))
    call = {"host_function": "cuLaunchHostFunc", "cpu_write": "cuLaunchKernel"}[frozen.case.name]
    (refusal,) = frozen.ended["freeze"].require(2).stderr.splitlines()
    assert call in refusal
    assert re.search(rf"unchanged\.cu:{line}\b", refusal)
    assert not (frozen.folder / "capsule").exists()
    require_unharmed(frozen)

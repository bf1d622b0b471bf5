"""Bad inputs, unfit GPUs, damaged capsules, and failures on the GPU."""

import shutil

import msgspec
import numpy as np
import pytest

from pushtrace.capsule.folder import MANIFEST, open_capsule, write_manifest
from tests.replay.runner import GATHER, site

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture
def copy(generator, tmp_path):
    return shutil.copytree(generator.capsule, tmp_path / "capsule")


def test_a_wrong_input_is_refused_and_the_model_stays_usable(gpu, generator):
    wrong = {
        "is uint32[99]: give uint32[100]": np.zeros(99, np.uint32),
        "is uint32[10, 10]: give uint32[100]": np.zeros((10, 10), np.uint32),
        "is int32[100]: give uint32[100]": np.zeros(100, np.int32),
        "is int64[100]: give uint32[100]": [-1] * 100,
        "is float64[100]: give uint32[100]": [0.5] * 100,
        "is not an array": [[1], [1, 2]],
        "is object[]": None,
    }
    runs = [("prefill", {"prompt": each}) for each in wrong.values()]
    run = gpu.model(generator.capsule, *runs, ("decode", {"x": 1}), ("encode", {}), ("prefill", {}))
    *errors, result = run.results
    expected = [
        *wrong,
        "has no input 'x': choose among token",
        "has no step 'encode': choose among 'prefill'",
    ]
    assert [each for each, error in zip(expected, errors, strict=True) if each not in error] == []
    assert (list(result), run.process.kernels) == (["token"], 3)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--input prompt={}/short.npy", "input 'prompt' of step 'prefill' is uint32[3]: give uint32[100]"),
        ("--input prompt={}/objects.npy", "objects.npy is not an array of numbers"),
        ("--input prompt={}/absent.npy", "absent.npy"),
        ("--input x={}/short.npy", "'x' is not among the inputs of 'prefill' or 'decode'"),
        ("--step decode --input prompt={}/short.npy", "not among the inputs of 'decode': choose among token"),
        ("--output token={}/short.npy", "short.npy exists"),
        ("--step encode", "the capsule has no step 'encode'"),
    ],
)
def test_a_wrong_option_is_refused_before_the_gpu_is_opened(gpu, generator, tmp_path, options, words):
    np.save(tmp_path / "short.npy", np.zeros(3, np.uint32))
    np.save(tmp_path / "objects.npy", np.array([None] * 100))
    run = gpu.replay(generator.capsule, *options.format(tmp_path).split())
    assert words in run.error
    assert run.log.ioctls == []
    assert np.load(tmp_path / "short.npy").shape == (3,)


@pytest.mark.parametrize(
    ("frozen_on", "env", "words"),
    [
        ({"architecture": "blackwell"}, {}, "the capsule is for the architecture blackwell"),
        ({"sms": 114}, {}, "sized for 114 SMs"),
        ({}, {"FAKE_ARCH": "ampere"}, "Hopper"),
        ({}, {"FAKE_VIDEO_BYTES": 64 << 20}, "of video memory, and Fake H100 #0 has"),
    ],
)
def test_an_unfit_gpu_is_refused_before_anything_is_loaded(gpu, copy, frozen_on, env, words):
    manifest = open_capsule(copy).manifest
    (copy / MANIFEST).unlink()
    write_manifest(
        copy, msgspec.structs.replace(manifest, gpu=msgspec.structs.replace(manifest.gpu, **frozen_on))
    )
    run = gpu.model(copy, env=env)
    assert words in run.results[0]
    assert run.process.log.work == []


def test_a_flipped_byte_anywhere_is_found_before_a_kernel_runs(gpu, copy):
    manifest = open_capsule(copy).manifest
    last = manifest.steps[-1]
    blobs = [
        *last.payload,
        *last.outputs["token"].recorded,
        *{each.file: each for each in manifest.blobs()}.values(),
    ]
    places = {(copy / f"data-{each.file}.bin", each.offset) for each in blobs} | {(copy / MANIFEST, 200)}
    assert {path for path, _ in places} == set(copy.iterdir())
    for path, offset in sorted(places):
        whole = path.read_bytes()
        path.write_bytes(whole[:offset] + bytes([whole[offset] ^ 1]) + whole[offset + 1 :])
        run = gpu.replay(copy)
        assert f"{path.name} is damaged" in run.error
        assert run.kernels == 0
        path.write_bytes(whole)


@pytest.mark.parametrize("how", ["missing", "cut short"])
@pytest.mark.parametrize("pattern", [MANIFEST, "data-*.bin"])
def test_a_missing_or_short_file_is_refused_before_the_gpu_is_opened(gpu, copy, pattern, how):
    path = min(copy.glob(pattern))
    if how == "missing":
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:-2])
    run = gpu.replay(copy)
    assert path.name in run.error
    assert run.log.ioctls == []


def test_a_later_format_asks_for_an_upgrade(gpu, copy):
    (copy / MANIFEST).write_text('{"pushtrace_capsule": 2}')
    assert "has capsule format 2: upgrade pushtrace" in gpu.replay(copy).error


def test_without_a_gpu_a_capsule_is_checked_and_described(gpu, copy):
    run = gpu.replay(copy, env=NO_GPU)
    assert run.status == 0
    assert "step prefill: 3 kernels\n  input prompt: uint32[100]\n  output token: uint32[4]\n" in run.stdout
    assert "the capsule was not run" in run.stderr
    assert "no GPU" in gpu.replay(copy, "--output", "token=token.npy", env=NO_GPU).error
    path = max(copy.glob("data-*.bin"), key=lambda each: each.stat().st_size)
    path.write_bytes(bytes(path.stat().st_size))
    assert "is damaged" in gpu.replay(copy, env=NO_GPU).error


def test_a_fault_names_the_kernel_and_its_line_and_closes_the_model(gpu):
    runs = ("gather", {"indexes": [1, 0]}), ("gather", {"indexes": [0, 1 << 31]}), ("gather", {})
    good, fault, after = gpu.model(gpu.freeze("gather").capsule, *runs).results
    assert good["indexes"][0] == 6 + GATHER
    assert fault.startswith("step 'gather' failed, in the kernel array_gather of cuLaunchKernel at ")
    assert site("gather", 'launch("gather"') in fault
    assert "Xid 31" in fault
    assert "has been closed" in after


def test_a_kernel_that_does_not_end_reaches_the_time_limit(gpu, generator):
    error = gpu.replay(generator.capsule, "--timeout", 1, env={"FAKE_KERNEL_NS": 10**12}).error
    assert "step 'prefill' failed, in the kernel array_mix" in error
    assert "in 1 s" in error

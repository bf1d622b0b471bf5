"""The model against an H100's cycles, on kernels that it was not fitted to."""

import json
import lzma
import statistics
from pathlib import Path

import pytest

from benchmarks.core_kernels.comparison import compare
from benchmarks.core_kernels.measurements import Measurements
from benchmarks.core_kernels.sets import find_set
from benchmarks.real_kernels import comparison as real_kernels
from pushtrace.sass.cubin.bare import bare_kernels
from pushtrace.sass.predict.recorded_launch import RecordedLaunch

FEWEST_KERNELS = 30
MEAN_ERROR, WORST_ERROR = 0.05, 0.15


@pytest.mark.parametrize("name", ["held_out", "reserve"])
def test_the_error_is_small_on_kernels_that_were_held_out(nvdisasm, name):
    kernels = find_set(name)
    held_out, fitting = ({case.kernel for case in each.cases()} for each in (kernels, find_set("fitting")))
    assert len(held_out) >= FEWEST_KERNELS
    assert held_out.isdisjoint(fitting)

    measurements = Measurements.load(kernels.source.with_suffix(".json"))
    assert measurements.cubin_sha256 == kernels.cubin_sha256()
    errors = {each.case.label: each.error(each.estimate.cycles) for each in compare(kernels, measurements)}
    assert statistics.mean(map(abs, errors.values())) <= MEAN_ERROR
    assert {label: error for label, error in errors.items() if abs(error) > WORST_ERROR} == {}


def test_whole_launches_of_triton_kernels_are_near_their_gpu_times(nvdisasm):
    """The file has two `held_out` launches from an H200, each with its code and its `RecordedLaunch`."""
    saved = Path(real_kernels.__file__).with_name("triton_launches.json.xz").read_bytes()
    product, attention = json.loads(lzma.decompress(saved))
    for each in (product, attention):
        (kernel,) = bare_kernels([(each["name"], bytes.fromhex(each["code"]))], "sm_90a", "saved")
        fields = {
            key: tuple(value) if isinstance(value, list) else value for key, value in each["launch"].items()
        }
        launch = RecordedLaunch(
            **fields | {"arguments": bytes.fromhex(fields["arguments"]), "allocations": ()}
        )
        assert real_kernels.estimate_of(kernel, launch).likely.ns == pytest.approx(
            launch.measured_ns, rel=0.1
        )

"""Cubins from `sass asm`, loaded by libcuda on a Hopper GPU. One child process runs them all, in order."""

import json
import struct
import sys
from pathlib import Path

import pytest

from benchmarks import toolkit
from tests.gpu.runs import needs_the_gpu

pytestmark = [pytest.mark.gpu, needs_the_gpu]

PROGRAM = Path(__file__).with_name("workloads") / "assembled.py"
CUBINS = Path(__file__).parents[1] / "sass/listings"
TIME_LIMIT_S = 30
UNSUPPORTED = ("needs a Hopper GPU", "cannot load the NVIDIA driver's library")
CHAIN_LENGTH, CHAIN_STALL = 32, 4


@pytest.fixture(scope="module")
def result_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("assembled")
    command = [sys.executable, str(PROGRAM), str(CUBINS)]
    status = toolkit.run_limited(
        command, folder, TIME_LIMIT_S, toolkit.scratch_environment(folder / "scratch")
    )
    stdout, stderr = ((folder / name).read_text() for name in ("stdout", "stderr"))
    if any(refusal in stderr for refusal in UNSUPPORTED):
        pytest.skip(stderr.splitlines()[-1])
    results = {name: values for line in stdout.splitlines() for name, values in json.loads(line).items()}

    def result(name):
        assert name in results, f"status {status}: {stderr}"
        return results[name]

    return result


def test_round_trip_with_parameters(result_of):
    assert result_of("scale") == [*(2.5 * each for each in range(60)), *range(60, 64)]


def test_round_trip_with_shared_memory_and_a_barrier(result_of):
    assert result_of("reverse") == [*reversed(range(256)), *reversed(range(256, 556))]


def test_round_trip_with_a_stack(result_of):
    assert result_of("stack") == [8 * thread for thread in range(32)]


def test_round_trip_with_an_mbarrier(result_of):
    assert result_of("bulk_copy") == [6, 6, 7, 8]


def test_hand_written_loop_and_exchange(result_of):
    factor = sum(3**power for power in range(6))
    assert result_of("exchange") == [factor * thread for thread in reversed(range(64))]


def test_hand_written_stalls_set_the_time(result_of, record_property):
    total, cycles = result_of("chain")
    record_property("cycles", cycles)
    assert struct.pack("<I", total) == struct.pack("<f", 1.5 * CHAIN_LENGTH)
    # A cold instruction cache can only add to it.
    assert cycles >= CHAIN_LENGTH * CHAIN_STALL


def test_moved_code_computes_what_the_compilers_does(result_of):
    assert result_of("branchy")[0] == 2 * 2 + 0.25
    assert result_of("spread") == result_of("branchy")

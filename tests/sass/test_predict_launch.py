"""The estimate of a whole recorded launch."""

import struct

import numpy as np
import pytest

from pushtrace.sass.cubin.files import read_kernels
from pushtrace.sass.machine import hopper
from pushtrace.sass.predict.grid import estimate as estimating
from pushtrace.sass.predict.grid.device import Device, occupancy
from pushtrace.sass.predict.grid.lengths import block_lengths
from pushtrace.sass.predict.grid.waves import makespan
from pushtrace.sass.predict.paths import Follower, Launch
from pushtrace.sass.predict.recorded_launch import RecordedLaunch
from pushtrace.studies.core.compiled.cases import CUBIN
from pushtrace.trace import layout
from tests import streams
from tests.cli.test_manual import keys_in, named_in
from tests.sass.test_predict_cooperation import assembled
from tests.trace.builder import Builder

TIMING = hopper().asynchronous
ROUNDS = 20


@pytest.fixture
def recording(tmp_path, nvdisasm):
    """Three launches of 2 waves, in which each block runs 8 of the widest products a round."""
    (kernel,) = read_kernels(CUBIN, name="product_256_shared_8")
    builder, arguments = Builder("trap"), struct.pack("<2Q3i", 0, 0, ROUNDS, 0, 0)
    qmd = streams.hopper_qmd(
        (264, 1, 1), (128, 1, 1), bank=streams.BANK_ADDRESS, SHARED_MEMORY_SIZE=200 << 10
    )
    for number, duration in enumerate((90_000, 50_000, 60_000)):
        call = builder.begin_launch(kernel=kernel.name)
        if not number:
            builder.entry(streams.engine_copy(0x2_0600_0000, streams.CODE_ADDRESS, len(kernel.code)), call)
            builder.add(layout.RecordType.CODE, layout.CODE.pack(1, streams.CODE_ADDRESS) + kernel.code)
        bank = streams.inline_write(streams.BANK_ADDRESS, bytes(streams.HOPPER_ARGUMENTS_OFFSET))
        bank += streams.inline_write(streams.BANK_ADDRESS + streams.HOPPER_ARGUMENTS_OFFSET, arguments)
        builder.entry(bank + streams.inline_qmd(streams.QMD_ADDRESS, qmd), call)
        builder.kernel_ran(begin := (number + 1) * 200_000, begin + duration)
        builder.end(call)
    return builder.write(tmp_path)


def test_a_launch_is_estimated_from_its_own_arguments_beside_its_time(run, recording):
    (report,) = run("sass", "predict", recording, "--json", "--clock", 1000).documents
    launch = report["launch"]
    assert (report["block"], report["grid"]) == ([128, 1, 1], [264, 1, 1])
    assert (launch["measured_ns"], launch["call"], launch["waves"]) == (60_000, 3, 2)
    assert (launch["bound"], launch["occupancy_limit"]) == ("tensor cores", "shared memory")
    products = 2 * 2 * ROUNDS * 8 * TIMING.product_cycles  # Waves, and the kernel's passes.
    assert products < launch["estimated_ns"] < 1.3 * products
    assert keys_in(launch | {"busy": {}}, "") <= named_in(["sass-predict"])


def test_the_text_says_what_bounds_it_and_calls_choose_the_launch(run, recording):
    status, stdout, _ = run("sass", "predict", recording, "--calls", 1)
    assert status == 0
    for part in ("bound by   tensor cores", "measured   90.0 µs", "the launch in call 1."):
        assert part in stdout


def test_another_block_is_predicted_alone(run, recording):
    assert run("sass", "predict", recording, "--warps", 8, "--json").documents[0]["launch"] is None
    status, _, stderr = run("sass", "predict", recording, "--warps", 8, "--clock", 1000)
    assert (status, "for a whole launch" in stderr) == (2, True)


def recorded(grid=1, threads=32, registers=32, shared=1024, arguments=b"\0"):
    return RecordedLaunch(
        None, "", (grid, 1, 1), (threads, 1, 1), (1, 1, 1), registers, shared, arguments, (), None
    )


@pytest.mark.parametrize(
    ("launch", "expected"),
    [
        (recorded(threads=384, registers=168), (1, "registers")),
        (recorded(threads=128, registers=65), (7, "registers")),
        (recorded(threads=128, shared=57 << 10), (4, "shared memory")),
        (recorded(threads=1024, registers=16), (2, "warps")),
        (recorded(), (32, "blocks")),
    ],
)
def test_occupancy(launch, expected):
    assert occupancy(launch) == expected


@pytest.mark.parametrize(
    ("works", "resident", "expected"),
    [([1] * 4, 1, 20), ([1] * 5, 1, 30), ([1] * 5, 2, 25), ([3, 1, 1, 1], 1, 30), ([1, 1, 1, 3], 1, 40)],
)
def test_blocks_take_the_places_that_come_free(works, resident, expected):
    assert makespan(works, 2, resident, {1: 10, 2: 15}.__getitem__) == expected


LOOP = "loop:; FADD R9, R9, R9; IADD3 R4, R4, -0x1, RZ; ISETP.GE.AND P0, PT, R4, RZ, PT; @P0 BRA {loop}; EXIT"


def test_blocks_that_grow_along_an_axis_are_interpolated():
    launch = Launch(grid=(3, 40, 1))
    lengths = block_lengths(Follower(assembled(f"S2R R4, SR_CTAID.Y; {LOOP}"), launch), launch)
    assert lengths.by_block == pytest.approx(np.repeat(2 + 4 * np.arange(1, 41), 3))
    assert len(lengths.sampled) < 15


def test_a_long_block_is_estimated_from_its_beginning(monkeypatch):
    kernel, device = assembled(f"MOV R4, 0x1000; {LOOP}"), Device.named("", TIMING, 1000, None)
    monkeypatch.setattr(estimating, "_footprint", lambda *_: 0)
    whole = estimating.estimate(kernel, Launch(), recorded(), hopper(), device)
    monkeypatch.setattr(estimating, "MOST_SIMULATED", 1000)
    part = estimating.estimate(kernel, Launch(), recorded(), hopper(), device)
    assert part.prediction.completed < 0.5 < whole.prediction.completed
    assert part.ns == pytest.approx(whole.ns, rel=0.01)


@pytest.mark.parametrize(("size", "is_balanced"), [("MOV R4, 0x20", False), ("MOV R4, R5", True)])
def test_only_unequal_pieces_from_a_counter_are_balanced(size, is_balanced):
    kernel, launch = (
        assembled(
            "ELECT P2, URZ, PT; MOV R3, 0x1; LDC.64 R8, c[0x0][0x210]; next:;"
            "@P2 ATOMG.E.ADD.STRONG.GPU PT, R5, desc[UR6][R8.64], R3; SHFL.IDX PT, R5, R5, RZ, 0x1f;"
            f"ISETP.GE.AND P3, PT, R5, 0x32, PT; @P3 EXIT; {size}; {LOOP.replace('EXIT', 'BRA {next}')}"
        ),
        Launch(grid=(20, 1, 1)),
    )
    lengths, sampled = block_lengths(Follower(kernel, launch), launch)
    assert (lengths.min() == lengths.max()) == is_balanced
    assert is_balanced or lengths.max() == max(sampled.values())

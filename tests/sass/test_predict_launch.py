"""The estimate of a whole recorded launch."""

import struct

import numpy as np
import pytest

from pushtrace.sass.asm.listed import listed_kernels
from pushtrace.sass.cubin.files import read_kernels
from pushtrace.sass.machine import Level, hopper
from pushtrace.sass.predict.grid import estimate as estimating
from pushtrace.sass.predict.grid.device import BLOCK_START_NS, Device, occupancy
from pushtrace.sass.predict.grid.lengths import block_lengths
from pushtrace.sass.predict.grid.waves import makespan
from pushtrace.sass.predict.options import LaunchOptions
from pushtrace.sass.predict.paths import Follower, Launch, follow
from pushtrace.sass.predict.predicting import Predictor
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
    """Each block runs 8 of the widest products a round, in 2 waves. The last two launches overlap."""
    (kernel,) = read_kernels(CUBIN, name="product_256_shared_8")
    builder, arguments = Builder("trap"), struct.pack("<2Q3i", 0, 0, ROUNDS, 0, 0)
    qmd = streams.hopper_qmd(
        (264, 1, 1), (128, 1, 1), bank=streams.BANK_ADDRESS, SHARED_MEMORY_SIZE=200 << 10
    )
    for number, duration in enumerate((90_000, 50_000, 60_000, 500_000, 400_000)):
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


def test_the_text_says_what_bounds_it_and_calls_choose_the_launch(run, recording, tmp_path):
    status, stdout, _ = run("sass", "predict", recording, "--calls", 1, "-o", tmp_path / "page.html")
    assert status == 0
    assert "<td>bound by</td><td>tensor cores</td>" in (tmp_path / "page.html").read_text()
    for part in ("bound by   tensor cores", "measured   90.0 µs", "the launch in call 1."):
        assert part in stdout


def test_a_launch_that_shared_the_gpu_says_so(run, recording):
    (caution,) = run("sass", "predict", recording, "--calls", 5, "--json").documents[0]["launch"]["cautions"]
    assert "other kernels ran at the same time" in caution


def test_another_block_is_predicted_alone(run, recording):
    assert run("sass", "predict", recording, "--warps", 8, "--json").documents[0]["launch"] is None
    status, _, stderr = run("sass", "predict", recording, "--warps", 8, "--clock", 1000)
    assert (status, "for a whole launch" in stderr) == (2, True)


BASE = 0x7F00_0000_0000


def recorded(grid=1, threads=32, registers=32, shared=1024, ns=None):
    """Its one argument points at an allocation of 1 GiB."""
    sizes = (grid, 1, 1), (threads, 1, 1), (1, 1, 1), registers, shared
    return RecordedLaunch(None, "", *sizes, struct.pack("<Q", BASE), (range(BASE, BASE + (1 << 30)),), ns)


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
    whole = estimating.estimate(kernel, Launch(), recorded(), hopper(), device)
    monkeypatch.setattr(estimating, "MOST_SIMULATED", 1000)
    part = estimating.estimate(kernel, Launch(), recorded(), hopper(), device)
    assert part.likely.run.prediction.completed < 0.5 < whole.likely.run.prediction.completed
    assert part.likely.ns == pytest.approx(whole.likely.ns, rel=0.01)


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


def missed_sectors(offsets, l1_bytes, modifiers=""):
    """Each of two warps loads the same 128 bytes at each offset."""
    loads = "; ".join(f"LDG.E{modifiers} R4, desc[UR4][R2.64+{each:#x}]" for each in offsets)
    kernel = assembled(f"S2R R0, SR_LANEID; IMAD R2, R0, 0x4, RZ; {loads}; EXIT")
    paths = follow(kernel, Launch((64, 1, 1), l1_bytes=l1_bytes))
    return [[step.packets for step in steps[2:-1]] for steps in paths.warps.values()]


def test_only_sectors_that_miss_in_l1_come_from_l2():
    assert missed_sectors([0, 0, 32], 1 << 10) == [[4, 0, 1], [0, 0, 0]]
    assert missed_sectors([0, 0], 1 << 10, ".STRONG.GPU") == [[4, 4], [4, 4]]
    lines = [*range(0, 1024, 128), 0]
    assert [missed_sectors(lines, size)[0][-1] for size in (512, 4096)] == [4, 0]


def incrementing(launch, level=None, index="MOV R6, R0"):
    """Each thread changes 16 bytes in place."""
    listing = f""".kernel increment
        .arch sm_90
        [s2 w0]    S2R R0, SR_TID.X
        [s2 w0]    S2R R1, SR_CTAID.X
        [s2 w0]    LDC.64 R2, c[0x0][0x210]
        [s2]       ULDC.64 UR4, c[0x0][0x208]
        [s6 b0]    IMAD R0, R1, {launch.block[0]:#x}, R0
        [s6 w1]    {index}
        [s6 b1]    IMAD.WIDE R2, R6, 0x10, R2
        [s2 w0]    LDG.E.128 R4, desc[UR4][R2.64]
        [s6 b0]    IADD3 R4, R4, 0x1, RZ
        [s2]       STG.E.128 desc[UR4][R2.64], R4
        [s5]       EXIT"""
    (kernel,), _ = listed_kernels(listing, "test", lambda _: True)
    return Predictor(LaunchOptions(None, {}, {}, {}, None), hopper(), level).report(kernel, launch).estimate


def test_data_beyond_l2_comes_from_hbm(nvdisasm):
    found = incrementing(recorded(grid=1 << 14, threads=512, ns=60_000))
    assert found.footprint[:3] == (128 << 20,) * 3
    assert (found.bound, found.likely.run.level, list(found.cautions())) == ("HBM", Level.HBM, [])
    assert found.likely.ns == pytest.approx((256 << 20) / TIMING.hbm_gb_per_s)


def test_data_that_fits_l2_gets_both_times_and_a_caution(nvdisasm):
    launch = recorded(grid=2560, threads=512)
    found = incrementing(launch)
    assert found.likely is found.warm
    assert found.warm.ns < 0.8 * found.cold.ns
    assert "left in L2" in next(found.cautions())
    assert incrementing(launch, Level.HBM).likely.ns == found.cold.ns


def test_no_resource_works_for_longer_than_the_launch():
    stores = "; ".join(f"STG.E.128 desc[UR4][R2.64+{512 * each:#x}], R4" for each in range(4))
    kernel = assembled(f"S2R R0, SR_LANEID; IMAD R2, R0, 0x80, RZ; {stores}; EXIT")
    launch, device = Launch((128, 1, 1), grid=(132, 1, 1)), Device.named("", TIMING, None, None)
    found = estimating.estimate(kernel, launch, recorded(132, 128), hopper(), device)
    assert next(iter(found.likely.busy.items())) == ("stores to L2", 1)


def test_many_small_blocks_wait_to_be_started(nvdisasm):
    found = incrementing(recorded(grid=20_000))
    assert (found.bound, found.likely.ns) == ("starting blocks", 20_000 * BLOCK_START_NS)


@pytest.mark.parametrize(
    ("launch", "index", "caution"),
    [
        (recorded(), "MOV R6, R0", "so short a launch"),
        (recorded(grid=20_000), "MOV R6, R0", "no time was recorded"),
        (recorded(ns=50_000), "MOV R6, R0", "does not explain the measured time"),
        (recorded(grid=20_000), "LDS R6, [R0]", "values in memory decide"),
    ],
)
def test_a_rough_estimate_says_why(nvdisasm, launch, index, caution):
    assert caution in "; ".join(incrementing(launch, index=index).cautions())

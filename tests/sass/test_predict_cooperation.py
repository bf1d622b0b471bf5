"""Warps that work together: mbarriers, copies, products, clusters and shared schedulers."""

import dataclasses
import json

import pytest

from pushtrace.errors import PushtraceError
from pushtrace.sass.cubin.files import read_kernels
from pushtrace.sass.machine import hopper, read_machine
from pushtrace.sass.predict.options import LaunchOptions
from pushtrace.sass.predict.paths import Follower, Launch, follow
from pushtrace.sass.predict.predicting import Predictor
from pushtrace.sass.predict.sm.core import simulate
from pushtrace.studies.core.compiled.cases import CUBIN
from tests.sass.test_predict_paths import DATA, kernel_of

TIMING = hopper().asynchronous


def assembled(listing):
    """A part that ends in a colon is a label."""
    parts, labels, texts = [each.strip() for each in listing.split(";")], {}, []
    for part in parts:
        if part.endswith(":"):
            labels[part[:-1]] = hex(16 * len(texts))
        else:
            texts.append(part)
    kernel = kernel_of("; ".join(text.format(**labels) for text in texts))
    kernel.controls = [each._replace(stall=2) for each in kernel.controls]
    return kernel


def initialised(address, count):
    low = (1 << 20) - count
    return f"UMOV UR4, {low << 1:#x}; UMOV UR5, {low << 11:#x}; SYNCS.EXCH.64 URZ, [URZ+{address:#x}], UR4"


def wait(address, parity, label):
    return f"{label}:; SYNCS.PHASECHK.TRANS64.TRYWAIT P1, [URZ+{address:#x}], {parity}; @!P1 BRA {{{label}}}"


def runs_of(kernel, paths, opcode):
    return [
        sum(kernel.instructions[step.position].text.startswith(opcode) for step in steps)
        for steps in paths.warps.values()
    ]


def predicted(listing, threads=32, **options):
    kernel = assembled(listing)
    return simulate(kernel.instructions, follow(kernel, Launch(block=(threads, 1, 1), **options)))


ROLES = "S2R R0, SR_TID.X; ISETP.GE.AND P0, PT, R0, 0x20, PT; ELECT P2, URZ, PT"
FLIP = "LOP3.LUT R2, R2, RZ, RZ, 0xf, !PT"
ARRIVE = "SYNCS.ARRIVE.TRANS64.A1T0 RZ"

# Warp 0 asks a global counter for tiles, loads each, and tells warp 1 its number. There are 10 tiles.
SCHEDULED = f"""{ROLES}; {initialised(0, 1)}; {initialised(8, 1)}; BAR.SYNC 0x0; MOV R2, RZ;
    @P0 BRA {{consumer}}; MOV R3, 0x1; MOV R6, 0x4000; UMOV UR9, 0x0; LDC.64 R8, c[0x0][0x210];
    producer:; {FLIP}; {wait(8, "R2", "empty")}; @P2 ATOMG.E.ADD.STRONG.GPU PT, R4, desc[UR6][R8.64], R3;
    SHFL.IDX PT, R4, R4, RZ, 0x1f; @P2 STS [URZ+0x10], R4; @P2 SYNCS.ARRIVE.TRANS64 RZ, [URZ], R6;
    UTMALDG.2D [UR8], [UR12]; ISETP.LT.AND P3, PT, R4, 0xa, PT; @P3 BRA {{producer}}; EXIT;
    consumer:; {wait(0, "R2", "full")}; {FLIP}; LDS R4, [URZ+0x10]; @P2 {ARRIVE}, [URZ+0x8], RZ;
    ISETP.GE.AND P3, PT, R4, 0xa, PT; @P3 EXIT; FADD R9, R9, R9; BRA {{consumer}}"""


@pytest.mark.parametrize(("blocks", "index", "tiles"), [(1, 0, 10), (4, 0, 3), (4, 1, 3), (4, 2, 2)])
def test_a_consumer_gets_its_tiles_from_a_counter_that_blocks_share(blocks, index, tiles):
    kernel = assembled(SCHEDULED)
    paths = Follower(kernel, Launch(block=(64, 1, 1), grid=(blocks, 1, 1))).follow((index, 0, 0))
    assert runs_of(kernel, paths, "FADD") == [0, tiles]
    assert any("counter that starts at 0" in each for each in paths.assumptions)


def test_with_one_stage_each_copy_is_waited_for():
    each = TIMING.bulk_load_latency + 0x4000 // TIMING.load_bytes_per_cycle
    assert 11 * each < predicted(SCHEDULED, 64).cycles < 11 * (each + 400)


def test_a_consumer_can_be_timed_without_its_producer():
    kernel = assembled(SCHEDULED)
    last = len(kernel.instructions) - 1
    assert list(follow(kernel, Launch(block=(64, 1, 1), span=(16 * (last - 8), 16 * last))).warps) == [1]


def test_a_wait_that_nothing_ends_is_refused():
    with pytest.raises(PushtraceError, match="warp 0 would wait for ever at the barrier at 0x30"):
        predicted(f"{initialised(0, 1)}; {wait(0, 'RZ', 'again')}; EXIT")


def test_a_test_that_only_looks_ahead_fails_and_the_warp_goes_on():
    kernel = assembled(
        f"{initialised(0, 32)}; SYNCS.PHASECHK.TRANS64.TRYWAIT P1, [URZ], RZ; @P1 EXIT; {ARRIVE}, [URZ], RZ;"
        f"{wait(0, 'RZ', 'again')}; FADD R9, R9, R9; EXIT"
    )
    assert runs_of(kernel, follow(kernel, Launch()), "FADD") == [1]


def test_a_block_reads_what_another_of_its_cluster_stored():
    kernel = assembled(
        f"""{initialised(0, 32)}; UCGABAR_ARV; UCGABAR_WAIT; S2R R0, SR_CgaCtaId;
        LOP3.LUT R2, R0, 0x1, RZ, 0x3c, !PT; SHF.L.U32 R2, R2, 0x18, RZ; IADD3 R4, R0, 0x2, RZ;
        STAS [R2.64+0x10], R4;
        SYNCS.ARRIVE.TRANS64.RED.A1T0 RZ, [R2+URZ], RZ; {wait(0, "RZ", "full")}; LDS R4, [URZ+0x10];
        loop:; FADD R9, R9, R9; IADD3 R4, R4, -0x1, RZ; ISETP.NE.AND P0, PT, R4, RZ, PT;
        @P0 BRA {{loop}}; EXIT"""
    )
    follower = Follower(kernel, Launch(grid=(2, 1, 1), cluster=(2, 1, 1)))
    assert [runs_of(kernel, follower.follow((x, 0, 0)), "FADD") for x in range(2)] == [[3], [2]]


def test_a_barrier_takes_its_number_from_a_register():
    slow = "; ".join(["@P0 BRA {meet}", *["MUFU.EX2 R9, R9"] * 20, "meet:"])
    apart, together = (
        predicted(f"{ROLES}; {number}; {slow}; BAR.SYNC R1, {threads}; EXIT", 64).warps[1].issues[-1].cycle
        for number, threads in (("SHF.R.U32.HI R1, RZ, 0x5, R0", "0x20"), ("MOV R1, 0x1", "0x40"))
    )
    assert apart + 100 < together


def test_a_spilled_counter_is_followed_in_a_recorded_launch():
    kernel = assembled(
        "LDC R2, c[0x0][0x210]; STL [R1+0x8], R2; loop:; LDL.LU R3, [R1+0x8]; IADD3 R3, R3, -0x1, RZ;"
        "STL [R1+0x8], R3; ISETP.NE.AND P0, PT, R3, RZ, PT; @P0 BRA {loop}; EXIT"
    )
    assert runs_of(kernel, follow(kernel, Launch(recorded_arguments=bytes([5, 0, 0, 0]))), "LDL") == [5]


def products(count, width=256, a="gdesc[UR8]"):
    product = f"HGMMA.64x{width}x16.F32 R24, {a}, R24"
    return "; ".join(["WARPGROUP.ARRIVE", *[product] * (count - 1), f"{product}, gsb0"])


WAIT = "WARPGROUP.DEPBAR.LE gsb0, 0x0; EXIT"


def test_two_warpgroups_share_the_tensor_cores():
    one, two = (predicted(f"{products(8)}; {WAIT}", threads) for threads in (128, 256))
    assert two.cycles - one.cycles == pytest.approx(8 * TIMING.product_cycles, abs=20)


def test_a_wait_leaves_the_later_groups_running():
    all_done, one_left = (
        predicted(f"{products(1)}; {products(1)}; WARPGROUP.DEPBAR.LE gsb0, {left}; EXIT", 128).cycles
        for left in ("0x0", "0x1")
    )
    assert all_done - one_left == pytest.approx(TIMING.product_cycles, abs=4)


def test_every_refusal_comes_at_once_with_a_range_that_can_be_timed():
    kernel = assembled(
        f"NANOSLEEP 0x10; NOP; ATOMS.CAS R4, [R2], R4, R5; loop:; NOP; NOP; {DATA}; "
        "@P1 BRA {loop}; NANOSLEEP 0x20; EXIT"
    )
    with pytest.raises(PushtraceError) as refusal:
        Predictor(LaunchOptions(None, {}, {}, {}, None), hopper()).report(kernel, None)
    for part in ("loop from 0x30 to 0x70", "at 0x0 (also at 0x80)", "ATOMS.CAS R4", "--offsets 0x30-0x60"):
        assert part in str(refusal.value)
    assert Predictor(LaunchOptions(None, {}, {}, {}, (0x30, 0x60)), hopper()).report(kernel, None).cycles


def test_a_description_from_before_these_were_measured_still_serves(tmp_path):
    document = {key: value for key, value in hopper().to_json().items() if key != "asynchronous"}
    (path := tmp_path / "machine.json").write_text(json.dumps(document))
    machine, plain, modern = (
        read_machine(path),
        assembled("LDG.E R4, [R2.64]; EXIT"),
        assembled(f"{products(1)}; {WAIT}"),
    )
    assert machine == dataclasses.replace(hopper(), asynchronous=None)
    assert simulate(plain.instructions, follow(plain, Launch()), machine).cycles
    with pytest.raises(PushtraceError, match="has no times for 'asynchronous'"):
        simulate(modern.instructions, follow(modern, Launch()), machine)


def test_a_warp_whose_lanes_are_apart_arrives_once():
    kernel = assembled(
        f"{ROLES}; {initialised(0, 1)}; @P2 BRA {{meet}}; NOP; meet:; BAR.SYNC 0x1, 0x40; EXIT"
    )
    assert runs_of(kernel, follow(kernel, Launch(block=(64, 1, 1))), "BAR") == [1, 1]


def test_a_flag_is_known_in_all_lanes_although_only_one_had_set_its_register():
    """As in `cuda::pipeline`, whose thread 0 first uses the register to initialise the barriers."""
    kernel = assembled(
        f"{ROLES}; {initialised(0, 32)}; @P2 MOV R6, 0x400; PRMT R6, RZ, 0x7610, R6;"
        f"LOP3.LUT R6, R6, 0xff, RZ, 0xc0, !PT; {ARRIVE}, [R6+URZ], RZ; {wait(0, 'RZ', 'all')}; EXIT"
    )
    assert runs_of(kernel, follow(kernel, Launch()), "EXIT") == [1]


def test_a_generic_atomic_goes_to_l2_unless_its_address_is_in_shared_memory():
    def cycles(window):
        (run,) = predicted(
            f"MOV R2, RZ; {window}; ATOM.E.ADD.STRONG.GPU PT, R5, desc[UR4][R2.64], R4; EXIT"
        ).warps
        return run.issues[2].done

    assert cycles("S2R R3, SR_SWINHI") < TIMING.atomic_cycles < cycles("MOV R3, 0x1")


def test_the_cluster_is_the_one_that_the_kernel_was_compiled_for(nvdisasm):
    (kernel,) = read_kernels(CUBIN, name="mbarrier_remote")
    launch = LaunchOptions(None, {}, {}, {}, None).launch(kernel)
    assert launch.cluster == launch.grid == (2, 1, 1)

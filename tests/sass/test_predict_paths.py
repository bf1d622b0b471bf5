"""Following short listings: control flow, ranges, banks and refusals. They need no nvdisasm."""

import re
from types import SimpleNamespace

import pytest

from pushtrace.errors import PushtraceError
from pushtrace.sass.cubin.control import NOP, word_bytes
from pushtrace.sass.cubin.disassembly import Line
from pushtrace.sass.cubin.kernel import Kernel
from pushtrace.sass.predict.paths import FIRST_BLOCK, Follower, Launch, follow
from pushtrace.sass.predict.paths.launch import check_block
from pushtrace.sass.progress import ProgressSource

THREAD = "S2R R0, SR_TID.X"
DATA = "LDS R9, [R0]; ISETP.NE.AND P1, PT, R9, RZ, PT"
"""Makes P1 unknown."""


def kernel_of(listing):
    """Instructions are parted by semicolons, and `?` is an illegal one."""
    lines = []
    for text in map(str.strip, listing.split(";")):
        target = re.search(r"(?:BRA|BSSY|CALL)\b.* (0x\w+)$", text)
        lines.append(Line(None if text == "?" else text, (int(target[1], 16),) if target else ()))
    return Kernel("listed", "sm_90", word_bytes(NOP) * len(lines), "test", lambda: lines)


def run(listing, threads=32, **options):
    return follow(kernel_of(listing), Launch(block=(threads, 1, 1), **options))


def traces(listing, threads=32, **options):
    """Each step's position, with `-` if it is idle and `>` if it jumps."""
    return [
        " ".join(f"{step.position}{'-' * (not step.is_active)}{'>' * step.jumps}" for step in steps)
        for steps in run(listing, threads, **options).warps.values()
    ]


def below(limit):
    return f"{THREAD}; ISETP.LT.AND P0, PT, R0, {limit:#x}, PT"


COUNTED = "MOV R1, 0x3; IADD3 R1, R1, -0x1, RZ; ISETP.NE.AND P0, PT, R1, RZ, PT; @P0 BRA 0x10; EXIT"
UNCOUNTED = f"{DATA}; @P1 BRA 0x0; EXIT"
IF_ELSE = "BSSY B0, 0x80; @P0 BRA 0x60; NOP; BRA 0x70; NOP; BSYNC B0; EXIT"


def test_a_count_is_computed_unless_it_is_given():
    assert traces(COUNTED, default_loops=9) == ["0 1 2 3> 1 2 3> 1 2 3- 4"]
    assert traces(COUNTED, loops={0x10: 2}) == traces(COUNTED, loops={0x30: 2}) == ["0 1 2 3> 1 2 3- 4"]
    assert traces(COUNTED, loops={0x10: 5})[0].count("1") == 5


def test_a_count_starts_again_each_time_its_loop_is_entered():
    nested = f"{DATA}; NOP; @P1 BRA 0x20; @P1 BRA 0x0; EXIT"
    assert traces(nested, loops={0x20: 3}, default_loops=2)[0].count("2") == 6
    assert "loop at 0x0, so it is 2" in run(nested, loops={0x20: 3}, default_loops=2).assumptions[0]


@pytest.mark.parametrize(
    "loop",
    [
        "@P1 BRA 0x50; NOP; BRA 0x20",
        "NOP; @P1 CALL.REL.NOINC 0x50; BRA 0x20",
        "NOP; @P1 EXIT; BRA 0x20",
        "@P1 BRA 0x50; NOP; @P1 BRA 0x20",
    ],
)
def test_a_body_runs_as_often_as_given_wherever_the_test_is(loop):
    work = 2 + loop.split("; ").index("NOP")
    for options in ({"loops": {0x20: 4}}, {"default_loops": 4}):
        steps = run(f"{DATA}; {loop}; EXIT", **options).warps[0]
        assert sum(step.position == work for step in steps) == 4


def test_code_out_of_line_is_no_loop():
    assert traces(f"{DATA}; @P1 BRA 0x40; EXIT; BRA 0x30", branches={0x20: True}) == ["0 1 2> 4> 3"]


def test_a_retry_succeeds_at_once():
    spin = "ATOMS.CAST.SPIN R5, [RZ], R4, R5; ISETP.EQ.AND P0, PT, R5, 0x1, PT; @!P0 BRA 0x0; EXIT"
    assert traces(spin, default_loops=50) == ["0 1 2- 3"]


def test_both_sides_run_in_turn_only_in_the_warp_that_diverges():
    assert traces(f"{below(40)}; {IF_ELSE}", 96) == [
        "0 1 2 3> 6 7 8",
        "0 1 2 3-> 4 5> 7> 6 7 8",
        "0 1 2 3- 4 5> 7 8",
    ]


def test_lanes_that_break_wait_at_the_outer_barrier():
    listing = f"""{below(8)}; ISETP.LT.AND P1, PT, R0, 0x10, PT; BSSY B0, 0xc0; BSSY B1, 0xa0;
        @P0 BREAK B1; @P0 BRA 0xb0; @P1 BRA 0x90; NOP; BSYNC B1; NOP; BSYNC B0; EXIT"""
    assert traces(listing) == ["0 1 2 3 4 5 6-> 7-> 8 9> 9> 11> 10 11 12"]


def test_each_side_keeps_its_values_after_they_meet():
    listing = f"""{below(4)}; BSSY B0, 0x80; @P0 BRA 0x60; MOV R1, RZ; BRA 0x70;
        IMAD.SHL.U32 R1, R0, 0x80, RZ; BSYNC B0; LDS R2, [R1]"""
    assert run(listing).warps[0][-1].wavefronts == 4


def test_lanes_that_exit_or_do_not_exist_take_no_part():
    listing = f"{below(37)}; @!P0 EXIT; IMAD.SHL.U32 R0, R0, 0x80, RZ; STS [R0], RZ"
    assert [steps[-1].wavefronts for steps in run(listing, 96).warps.values()] == [32, 5, 0]
    assert [steps[-1].wavefronts for steps in run(listing, 35).warps.values()] == [32, 3]


def test_a_divergence_test_sees_only_the_lanes_that_it_names():
    def listing(mask):
        return (
            f"{below(16)}; BSSY B0, 0x80; @!P0 BRA 0x70; UMOV UR4, {mask}; BRA.DIV UR4, 0x70; NOP; BSYNC B0"
        )

    assert "5- 6" in traces(listing("0xffff"))[0]
    assert "5> 7" in traces(listing("0xffffffff"))[0]
    assert "3- 4" in traces(f"{below(16)}; @P0 EXIT; BRA.DIV ~URZ, 0x50; NOP; EXIT")[0]


def test_threads_are_numbered_along_x_first():
    kernel = kernel_of("S2R R0, SR_TID.Y; LEA R0, R0, RZ, 0x7; LDS R0, [R0]")
    assert [steps[-1].wavefronts for steps in follow(kernel, Launch((8, 5, 2))).warps.values()] == [4, 4, 2]


def test_a_guard_is_evaluated_for_each_warp():
    assert traces(f"{below(33)}; @P0 NOP; @!P0 NOP; @!PT NOP", 96) == [
        "0 1 2 3- 4-",
        "0 1 2 3 4-",
        "0 1 2- 3 4-",
    ]


def test_what_is_known_can_decide_a_condition_in_spite_of_the_rest():
    listing = f"{below(32)}; FSETP.GT.AND P0, PT, R5, RZ, P0; @P0 BRA 0x50; NOP; EXIT"
    assert not run(listing.replace("0x20", "0x0")).assumptions
    assert "`--branch 0x30=taken`" in run(listing).assumptions[0]


def test_predicates_pass_through_a_register():
    listing = (
        f"{below(32)}; P2R R1, PR, RZ, 0x1; IMAD.SHL.U32 R1, R1, 0x8, RZ; R2P PR, R1, 0xc; @P2 NOP; @P3 NOP"
    )
    assert [each[-5:] for each in traces(listing, 64)] == [" 5- 6", "5- 6-"]


def test_a_value_written_under_a_guard_is_known_under_it():
    paths = run(f"{below(8)}; @P0 IMAD R1, R0, 0x40, RZ; @P0 LDS R1, [R1]")
    assert (paths.warps[0][-1].wavefronts, paths.assumptions) == (4, [])


def test_a_divisor_that_only_some_lanes_have_is_known_in_those():
    reciprocal = "I2F.U32.RP R1, R1; MUFU.RCP R1, R1; ISETP.EQ.AND P1, PT, R1, 0x3e800000, P0"
    assert traces(f"{below(8)}; @P0 MOV R1, 0x4; {reciprocal}; @P1 EXIT; @P0 NOP")[0].endswith("6 7-")


def test_two_loads_of_one_address_may_differ():
    with pytest.raises(PushtraceError, match="count of the loop"):
        run("LDS R1, [RZ]; LDS R2, [RZ]; ISETP.EQ.AND P0, PT, R1, R2, PT; @P0 BRA 0x10; EXIT")


def cost(access, address):
    """The address is built in R2 from the lane, in R0."""
    step = run(f"{THREAD}; {address}; {access}").warps[0][-1]
    return step.wavefronts, step.lookups


def times(stride, lane="R0"):
    return f"IMAD R2, {lane}, {stride:#x}, RZ"


PAIRS = "SHF.R.U32.HI R1, RZ, 0x1, R0"
EIGHTHS = "LOP3.LUT R1, R0, 0x7, RZ, 0xc0, !PT"


@pytest.mark.parametrize(
    ("access", "address", "expected"),
    [
        ("LDS R4, [R2]", times(0), (1, 0)),
        ("LDS R4, [R2]", times(8), (2, 0)),
        ("LDS R4, [R2]", times(128), (32, 0)),
        ("LDS R4, [R2]", times(132), (1, 0)),
        ("LDS.U8 R4, [R2]", times(1), (1, 0)),
        ("LDS.64 R4, [R2]", times(8), (2, 0)),
        ("LDS.64 R4, [R2]", f"{PAIRS}; {times(8, 'R1')}", (1, 0)),
        ("LDS.64 R4, [R2]", f"{EIGHTHS}; {times(8, 'R1')}", (2, 0)),
        ("LDS.128 R4, [R2]", times(16), (4, 0)),
        ("LDS.128 R4, [R2]", times(32), (8, 0)),
        ("LDS.128 R4, [R2]", f"{PAIRS}; {times(16, 'R1')}", (2, 0)),
        ("LDSM.16.M88.2 R4, [R2]", times(16), (2, 0)),
        ("LDSM.16.M88.4 R4, [R2]", times(128), (32, 0)),
        ("ATOMS.ADD R4, [R2], R5", f"{EIGHTHS}; {times(4, 'R1')}", (4, 0)),
        ("ATOMS.POPC.INC.32 RZ, [R2+URZ]", times(0), (1, 0)),
        ("LDG.E R4, desc[UR4][R2.64]", times(4), (1, 1)),
        ("LDG.E R4, desc[UR4][R2.64+-0x4]", times(4), (1, 1)),
        ("STG.E.128 desc[UR4][R2.64], R4", times(16), (4, 1)),
        ("LDG.E R4, desc[UR4][R2.64]", times(132), (1, 8)),
        ("LDG.E R4, desc[UR4][R2.64]", times(388), (1, 11)),
        ("LDG.E.128 R4, desc[UR4][R2.64]", times(0), (4, 1)),
        ("LDG.E.64 R4, desc[UR4][R8.64]", "NOP", (2, 1)),
        ("LDGSTS.E [R2], desc[UR4][R8.64]", times(16), (4, 1)),
        ("LD.E R4, desc[UR4][R2.64]", f"{times(8)}; S2R R3, SR_SWINHI", (2, 0)),
        ("LD.E R4, desc[UR4][R2.64]", f"{times(8)}; MOV R3, RZ", (2, 1)),
        ("LDL.64 R4, [R2+0x8]", times(0), (2, 1)),
        ("LDL R4, [R2]", f"{EIGHTHS}; {times(4, 'R1')}", (1, 2)),
        ("LDC R4, c[0x3][R2+0x10]", f"{EIGHTHS}; {times(4, 'R1')}", (8, 0)),
        ("LDC.64 R4, c[0x0][0x210]", "NOP", (1, 0)),
    ],
)
def test_the_cost_of_an_access(access, address, expected):
    assert cost(access, address) == expected


def test_an_address_is_followed_through_a_loop():
    listing = f"""{THREAD}; {times(4)}; MOV R1, 0x3; LDG.E R4, desc[UR4][R2.64]; VIADD R2, R2, 0x10;
        VIADD R1, R1, 0xffffffff; ISETP.GT.AND P0, PT, R1, RZ, PT; @P0 BRA 0x30"""
    assert [step.packets for step in run(listing).warps[0] if step.position == 3] == [4, 7, 4]


def test_an_indexed_uniform_constant_has_its_index():
    listing = "UMOV UR4, 0x40; ULDC UR5, c[0x3][UR4+0x8]; ULDC UR5, c[0x3][0x8]; ULDC UR6, c[0x3][UR9]"
    paths = run(listing)
    assert [step.constant_index for step in paths.warps[0]] == [None, 0x40, None, None]
    assert "index is unknown at 0x30" in " ".join(paths.assumptions)


def test_warps_that_do_the_same_share_their_steps():
    first, second = run(COUNTED, 64).warps.values()
    assert first is second


def test_a_range_is_timed_from_the_first_arrival_until_it_is_left():
    assert traces(COUNTED, span=(0x20, 0x30)) == ["2 3>"]
    assert traces(COUNTED, span=(0x10, 0x30)) == ["1 2 3> 1 2 3> 1 2 3-"]


def test_a_range_includes_what_it_calls():
    listing = "NOP; CALL.REL.NOINC 0x40; NOP; EXIT; NOP; RET.REL.NODEC R2 0x0"
    assert traces(listing, span=(0x10, 0x20)) == ["1> 4 5> 2"]
    assert traces(listing, span=(0x40, 0x50)) == ["4 5>"]


def test_unknown_branches_and_loops_before_a_range_lead_to_it():
    listing = f"{THREAD}; {times(8)}; {DATA}; @P1 BRA 0x20; @P1 BRA 0x70; EXIT; LDS R4, [R2]"
    [[step]] = run(listing, span=(0x70, 0x70)).warps.values()
    assert step.wavefronts == 2


def test_what_an_unknown_loop_writes_before_a_range_is_unknown_in_it():
    listing = (
        f"MOV R1, RZ; VIADD R1, R1, 0x1; {DATA}; @P1 BRA 0x10; ISETP.EQ.AND P0, PT, R1, 0x1, PT; @P0 EXIT"
    )
    assert "condition is unknown at 0x60" in run(listing, span=(0x50, 0x60)).assumptions[0]


def test_warps_that_never_reach_a_range_are_left_out():
    paths = run(f"{below(32)}; @P0 EXIT; NOP", 96, span=(0x30, 0x30))
    assert (list(paths.warps), paths.assumptions) == (
        [1, 2],
        ["Warps that never reach the range are left out: 0."],
    )


@pytest.mark.parametrize(
    ("before", "reason"), [("EXIT", "none gets there"), ("?", "is illegal"), ("BRA 0x0", "never ends")]
)
def test_a_range_that_cannot_be_reached_is_started_afresh(before, reason):
    paths = run(f"{before}; NOP", 64, span=(0x10, 0x10))
    assert [len(steps) for steps in paths.warps.values()] == [1, 1]
    assert reason in paths.assumptions[0]


@pytest.mark.parametrize(
    ("listing", "options", "message"),
    [
        (UNCOUNTED, {}, "loop from 0x0 to 0x20 is unknown: give `--loop 0x0=N`"),
        (UNCOUNTED, {"loops": {0x10: 2}}, "at 0x10: choose from 0x0"),
        (UNCOUNTED, {"default_loops": 0}, "cannot run 0 times"),
        (
            UNCOUNTED,
            {"loops": {0x0: 10**9}},
            "longer than 5,000,000 warp-instructions: shorten the loop at 0x0",
        ),
        (UNCOUNTED, {"default_loops": 10**9}, "longer than 5,000,000"),
        (UNCOUNTED, {"branches": {0x30: True}}, "at 0x30: choose from 0x20"),
        (UNCOUNTED, {"span": (0x8, 0x20)}, "no instruction at 0x8"),
        (UNCOUNTED, {"span": (0x0, 0x40)}, "no instruction at 0x40"),
        (UNCOUNTED, {"span": (0x20, 0x0)}, "ends before it begins"),
        (UNCOUNTED, {"arguments": {0: 1}}, "parameters of listed are not known"),
        (UNCOUNTED, {"threads": 1025}, "1 to 1024 threads"),
        (COUNTED, {"branches": {0x30: True}}, "loop at 0x10 never ends"),
        ("NOP; BRA 0x0", {}, "loop at 0x0 never ends"),
        ("CALL.REL.NOINC 0x0", {}, "recurses without end"),
        ("NOP; ?", {}, "at 0x10, the instruction is illegal"),
        ("BRX R2 -0x10", {}, "target of `BRX R2 -0x10` at 0x0 is unknown"),
        ("CALL.ABS.NOINC R2", {}, "at 0x0 leads to code that is not known"),
        ("BPT.TRAP 0x1", {}, "traps at 0x0"),
    ],
)
def test_refusals(listing, options, message):
    with pytest.raises(PushtraceError, match=message):
        run(listing, **options)


def counting(first, change, test):
    return f"{THREAD}; IADD3 R1, R0, {first}, RZ; {change}; ISETP.{test}, PT; @P0 BRA 0x20; EXIT"


@pytest.mark.parametrize(
    "loop",
    [
        counting("0x0", "IADD3 R1, R1, 0x20, RZ", "LT.AND P0, PT, R1, 0x7000000"),
        counting("0x7000000", "VIADD R1, R1, 0xffffffff", "NE.AND P0, PT, RZ, R1"),
    ],
)
def test_a_counter_that_is_far_from_its_limit_is_refused_at_once(loop):
    progress_source = ProgressSource()
    with pytest.raises(PushtraceError, match="longer than"):
        follow(kernel_of(loop), Launch(), progress_source)
    assert 0 < progress_source.fraction_read < 0.001


@pytest.mark.parametrize(
    "loop",
    [
        counting("0x7fffff00", "IADD3 R1, R1, 0x1, RZ", "GT.AND P0, PT, R1, 0x1000"),
        counting("0x0", "IADD3 R1, R1, 0x1, RZ", "NE.AND P0, PT, R1, 0x61"),
        counting("0x400", "LEA.HI R1, R1, R1, RZ, 0x1c", "LT.AND P0, PT, R1, 0x70000000"),
    ],
)
def test_a_counter_that_wraps_or_speeds_up_is_followed(loop):
    assert len(run(loop).warps[0]) > 3 * 65


def test_only_a_kernel_that_depends_on_the_grid_says_so():
    loop = "MOV R1, c[0x0][0xc]; " + COUNTED.partition("; ")[2]
    assert traces(loop, grid=(3, 1, 1)) == traces(COUNTED)
    assert "first in a grid of 3 " in run(loop, grid=(3, 1, 1)).assumptions[0]
    assert not run(COUNTED).assumptions


def test_a_block_keeps_to_the_launch_bounds():
    kernel = SimpleNamespace(name="k", info=lambda: SimpleNamespace(block=None, largest_block=(128, 1, 1)))
    check_block(kernel, (16, 8, 1))
    with pytest.raises(PushtraceError, match="at most 128 threads"):
        check_block(kernel, (16, 16, 1))


def test_the_limit_counts_all_warps():
    two, three = (
        Follower(kernel_of(COUNTED), Launch(block=(size, 1, 1)), most_steps=25) for size in (64, 96)
    )
    assert two.follow(FIRST_BLOCK)
    with pytest.raises(PushtraceError, match="longer than"):
        three.follow(FIRST_BLOCK)

"""Each rule of `sass check`, on a few instructions. Targets are offsets: instruction N is at N × 0x10."""

import re

import pytest

from pushtrace.sass.check import check_instructions
from pushtrace.sass.cubin.kernel import Instruction
from pushtrace.sass.ir.notation import parse_control
from pushtrace.sass.ir.operation import registers_in

RAW, WAR, WAW = "read after write", "write after read", "write after write"
LOAD = "LDG.E R0, desc[UR4][R2.64]"
PRODUCT = "HGMMA.64x8x16.F32 R24, gdesc[UR4], R24"
BARRIER, FENCE = "BAR.SYNC.DEFER_BLOCKING 0x1", "WARPGROUP.ARRIVE"


def program(source):
    instructions = []
    for control, text in re.findall(r"\[(s\d[^\]]*)\] ([^;\n]+)", source):
        is_jump = re.search(r"BRA|BRX|CALL", text)
        targets = tuple(int(each, 16) for each in re.findall(r" (0x\w+)", text)) if is_jump else ()
        instructions.append(Instruction(16 * len(instructions), 0, parse_control(control), text, targets))
    return instructions


def found(source):
    """Whatever is found, its fix must leave nothing to find."""
    instructions = program(source)
    findings = check_instructions(instructions).findings
    if all(finding.fix for finding in findings):
        for position, control in (change for finding in findings for change in finding.fix):
            control.require_legal()
            instructions[position] = instructions[position]._replace(control=control)
        assert check_instructions(instructions).findings == []
    return [
        (each.rule, each.hazard, each.first, each.second, " ".join(map(str, registers_in(each.registers))))
        for each in findings
    ]


@pytest.mark.parametrize(
    ("producer", "consumer", "cycles", "register"),
    [
        ("FFMA R0, R0, R1, R2", "FFMA R0, R0, R1, R2", 4, "R0"),
        ("FADD R0, R1, R2", "LOP3.LUT R3, R0, R1, RZ, 0xc0, !PT", 5, "R0"),
        ("IADD3 R2, R1, R1, RZ", LOAD, 5, "R2"),
        ("ISETP.GE.AND P0, PT, R0, R1, PT", "SEL R0, R1, R2, P0", 4, "P0"),
        ("ISETP.GE.AND P0, PT, R0, R1, PT", "@!P0 EXIT", 13, "P0"),
        ("DADD R0, R2, R4", "FADD R6, R1, R1", 10, "R1"),
        ("IMAD.WIDE R0, R2, R3, R4", "IADD3 R6, R1, R1, RZ", 5, "R1"),
        ("UIADD3 UR4, UR5, 0x1, URZ", "IADD3 R0, R1, UR4, RZ", 6, "UR4"),
        ("UISETP.NE.AND UP0, UPT, UR4, URZ, UPT", "USEL UR5, UR4, URZ, UP0", 4, "UP0"),
        ("CS2R.32 R0, SR_CLOCKLO", "IADD3 R5, R5, R1, R0", 4, "R0"),
        ("CS2R R0, SRZ", "IADD3 R5, R5, R2, R0", 6, "R0"),
        ("R2UR P0, UR4, R0", "@P0 MOV R1, R2", 13, "P0"),
        ("ELECT P0, URZ, PT", "@P0 MOV R1, R2", 13, "P0"),
        ("ELECT P0, UR4, PT", "MOV R1, UR4", 2, "UR4"),
        ("R2UR UR4, R0", "UIADD3 UR5, UR4, 0x1, URZ", 13, "UR4"),
    ],
)
def test_a_stall_one_short(producer, consumer, cycles, register):
    assert found(f"[s{cycles} y] {producer}; [s1] {consumer}") == []
    assert found(f"[s{cycles - 1} y] {producer}; [s1] {consumer}") == [("short-stall", RAW, 0, 1, register)]


def test_a_slow_double_needs_only_a_later_ones_counter():
    def rules(wait):
        source = f"[s1] DADD R4, R2, R2; [s2 w0] DADD R6, R2, R2; [s1 {wait}] FADD R0, R4, R4"
        return [each.rule for each in check_instructions(program(source), sm=86).findings]

    assert (rules("b0"), rules("")) == ([], ["missing-wait"])


def test_each_latency_has_its_source():
    def source(consumer):
        (finding,) = check_instructions(program(f"[s1] FFMA R0, R0, R1, R2; [s1] {consumer}"))[0]
        return finding.latency.source

    assert (source("FFMA R0, R0, R1, R2"), source("STS [R3], R0")) == ("measured", "compiler")


def test_a_long_latency_is_spread_or_left_to_nops():
    product, use = "[s1] HMMA.16816.F32 R4, R8, R12, R4", "[s1] FADD R0, R7, R7"
    (spread,) = check_instructions(program(f"{product}; [s1] NOP; {use}")).findings
    assert sum(change.control.stall for change in spread.fix) == spread.latency.cycles > 15
    (adjacent,) = check_instructions(program(f"{product}; {use}")).findings
    assert adjacent.fix == ()


CASES = {
    "stalls add up": ("[s2] FADD R0, R1, R1; [s2] NOP; [s1] FADD R2, R0, R0", []),
    "one short stall is one finding": (
        "[s1] FADD R0, R1, R1; [s1] FADD R2, R1, R1; [s1] FADD R3, R0, R2",
        [("short-stall", RAW, 1, 2, "R2")],
    ),
    "stall 0 waits everything out": ("[s0 y] HMMA.16816.F32 R4, R8, R12, R4; [s1] MOV R0, R4", []),
    "stall 12 needs yield": ("[s12] NOP; [s5] EXIT", [("illegal-stall", None, 0, 0, "")]),
    "the shorter of two paths counts": (
        "[s1] FSETP.GT.AND P1, PT, R0, R1, PT; [s5] @P0 BRA 0x30; [s11] NOP; [s1] @P1 EXIT",
        [("short-stall", RAW, 0, 3, "P1")],
    ),
    "a stall is followed round a loop": (
        "[s1] @P1 MOV R0, R2; [s1] FSETP.GT.AND P1, PT, R3, R1, PT; [s5] @P0 BRA 0x0",
        [("short-stall", RAW, 1, 0, "P1")],
    ),
    "a fast write overtakes a slow one": (
        "[s1] DADD R0, R2, R4; [s1] MOV R1, R6",
        [("short-stall", WAW, 0, 1, "R1")],
    ),
    "opposite guards need no stall": ("[s1] @P0 FADD R0, R1, R1; [s1] @!P0 FADD R2, R0, R0", []),
    "a load is awaited": (f"[s2 w0] {LOAD}; [s1 b0] MOV R4, R0", []),
    "a load is not": (f"[s1 w0] {LOAD}; [s1] MOV R4, R0", [("missing-wait", RAW, 0, 1, "R0")]),
    "the wrong counter": (f"[s2 w0] {LOAD}; [s1 b1] MOV R4, R0", [("missing-wait", RAW, 0, 1, "R0")]),
    "no counter": (f"[s1] {LOAD}; [s1] MOV R4, R0", [("missing-wait", RAW, 0, 1, "R0")]),
    "a read counter is not enough": (
        f"[s2 w0 r1] {LOAD}; [s1 b1] MOV R4, R0",
        [("missing-wait", RAW, 0, 1, "R0")],
    ),
    "the last register of four": (
        "[s2 w0] LDS.128 R4, [R0]; [s1] MOV R8, R7",
        [("missing-wait", RAW, 0, 1, "R7")],
    ),
    "a uniform register": (
        "[s2 w0] S2UR UR4, SR_CTAID.X; [s1] MOV R0, UR4",
        [("missing-wait", RAW, 0, 1, "UR4")],
    ),
    "a predicate": ("[s2 w0] FCHK P0, R0, R1; [s5] @P0 EXIT", [("missing-wait", RAW, 0, 1, "P0")]),
    "a result is overwritten": (f"[s2 w0] {LOAD}; [s1] MOV R0, R4", [("missing-wait", WAW, 0, 1, "R0")]),
    "an address is overwritten": (f"[s2 w0] {LOAD}; [s1] MOV R3, R4", [("missing-wait", WAR, 0, 1, "R3")]),
    "stored data is overwritten": ("[s1] STS [R0], R1; [s1] MOV R1, R4", [("missing-wait", WAR, 0, 1, "R1")]),
    "a read counter frees it": ("[s2 r0] STS [R0], R1; [s1 b0] MOV R1, R4", []),
    "and ATOM's predicate, but not its result": (
        "[s2 w5 r0] ATOM.E.ADD P0, R4, [R2.64], R5; [s1 b0] SEL R6, R0, R1, P0; [s1] MOV R7, R4",
        [("missing-wait", RAW, 0, 2, "R4")],
    ),
    "a descriptor is read at issue": (f"[s2 w0] {LOAD}; [s1] UMOV UR4, 0x0", []),
    "but not by the TMA": (
        "[s2 r0] UTMALDG.2D [UR8], [UR4]; [s1] UMOV UR11, 0x0",
        [("missing-wait", WAR, 0, 1, "UR11")],
    ),
    "one mistake is one finding": (
        f"[s2 w0] {LOAD}; [s2 w0] LDS R5, [R1]; [s1] MOV R6, R0; [s1] MOV R7, R5; [s1] MOV R8, R0",
        [("missing-wait", RAW, 0, 2, "R0")],
    ),
    "shared loads end in order": ("[s1] LDS R0, [R4]; [s2 w0] LDS R1, [R5]; [s1 b0] MOV R2, R0", []),
    "only earlier ones are covered": (
        "[s1 w0] LDS R0, [R4]; [s2] LDS R1, [R5]; [s1 b0] MOV R2, R1",
        [("missing-wait", RAW, 1, 2, "R1")],
    ),
    "global loads do not": (
        f"[s1] {LOAD}; [s2 w0] LDG.E R1, desc[UR4][R6.64]; [s1 b0] MOV R4, R0",
        [("missing-wait", RAW, 0, 2, "R0")],
    ),
    "operands are read in order": (f"[s1] STS [R4], R0; [s1 w0] {LOAD}", []),
    "DEPBAR settles all but the last": (
        """[s1 w5] LDS R0, [R4]; [s2 w5] LDS R1, [R5]; [s4] DEPBAR.LE SB5, 0x1
        [s1] MOV R2, R0; [s1] MOV R3, R1""",
        [("missing-wait", RAW, 1, 4, "R1")],
    ),
    "DEPBAR lists counters": (f"[s2 w3] {LOAD}; [s4] DEPBAR.LE SB0, 0x1, {{3}}; [s1] MOV R4, R0", []),
    "a wait on one path only": (
        f"[s2 w0] {LOAD}; [s5] @P0 BRA 0x30; [s1 b0] NOP; [s1] MOV R4, R0",
        [("missing-wait", RAW, 0, 3, "R0")],
    ),
    "a counter for each path": (
        """[s1] LDS R0, [R4]; [s5] @P0 BRA 0x40; [s1 w0] LDS R1, [R4]; [s5] BRA 0x50
        [s2 w1] LDS R1, [R5]; [s1 b01] MOV R2, R0""",
        [],
    ),
    "a load is followed round a loop": (
        f"[s4] MOV R4, R0; [s2 w0] {LOAD}; [s5] @P0 BRA 0x0",
        [("missing-wait", RAW, 1, 0, "R0")],
    ),
    "an indirect branch is followed": (
        f"[s2 w0] {LOAD}; [s5] BRX R6 0x20 0x30; [s5] EXIT; [s1] MOV R4, R0",
        [("missing-wait", RAW, 0, 3, "R0")],
    ),
    "nothing passes an exit": (f"[s5] @P0 BRA 0x30; [s2 w0] {LOAD}; [s5] EXIT; [s1] MOV R4, R0", []),
    "opposite guards need no wait": (f"[s2 w0] @P0 {LOAD}; [s1] @!P0 MOV R0, R4", []),
    "unless the guard changes": (
        f"[s2 w0] @P0 {LOAD}; [s13 y] ISETP.GE.AND P0, PT, R5, R6, PT; [s1] @!P0 MOV R0, R4",
        [("missing-wait", WAW, 0, 2, "R0")],
    ),
    "a load passes through a call": (
        f"[s2 w0] {LOAD}; [s5] CALL.REL 0x40; [s1] MOV R4, R0; [s5] EXIT; [s5] RET.REL R20",
        [("missing-wait", RAW, 0, 2, "R0")],
    ),
    "but does not return to another caller": (
        f"""[s5] CALL.REL 0x50; [s4] MOV R4, R0; [s2 w0] {LOAD}; [s5] CALL.REL 0x50; [s5 b0] EXIT
        [s5] RET.REL R20""",
        [],
    ),
    "a call through a pointer does not go to its base": (
        "[s1] LDC R1, c[0x0][0x28]; [s5] CALL.REL R2 0x0",
        [],
    ),
    "a CALL out of a loop is a jump": (
        f"[s4] MOV R4, R0; [s5] @P0 CALL.REL 0x30; [s5] BRA 0x0; [s2 w0] {LOAD}; [s5] RET.REL R20",
        [],
    ),
    "products accumulate back to back": (
        f"[s4] {PRODUCT}; [s4] {PRODUCT}, gsb0; [s4] WARPGROUP.DEPBAR.LE gsb0, 0x0; [s1] MOV R0, R27",
        [],
    ),
    "a product is still running": (
        f"[s4] {PRODUCT}, gsb0; [s4] WARPGROUP.DEPBAR.LE gsb0, 0x1; [s1] MOV R0, R27",
        [("missing-wait", RAW, 0, 2, "R27")],
    ),
    "a deferred barrier lets arithmetic by": (f"[s1] {BARRIER}; [s5] FADD R0, R1, R1; [s1] LDS R2, [R3]", []),
    "a load slips past a barrier": (
        f"[s1] {BARRIER}; [s4] FADD R0, R1, R1; [s1] LDS R2, [R3]",
        [("barrier-stall", None, 0, 2, "")],
    ),
    "a store slips past a memory barrier": (
        "[s5] MEMBAR.ALL.CTA; [s1] STS [R2], R3",
        [("barrier-stall", None, 0, 1, "")],
    ),
    "a use slips past DEPBAR": (
        f"[s2 w0] {LOAD}; [s3] DEPBAR.LE SB0, 0x0; [s1] MOV R4, R0",
        [("barrier-stall", None, 1, 2, "")],
    ),
    "a product slips past its fence": (f"[s5] {FENCE}; [s1] {PRODUCT}", [("barrier-stall", None, 0, 1, "")]),
    "an accumulator is fenced": (f"[s9] MOV R25, RZ; [s6] {FENCE}; [s1] MOV R0, RZ; [s1] {PRODUCT}", []),
    "one fence is missing for two products": (
        f"[s6] {FENCE}; [s0 y] MOV R25, RZ; [s4] {PRODUCT}; [s4] {PRODUCT}",
        [("missing-fence", RAW, 1, 2, "R25")],
    ),
    "a path goes round the fence": (
        f"[s9] MOV R25, RZ; [s5] @P0 BRA 0x30; [s6] {FENCE}; [s1] {PRODUCT}",
        [("missing-fence", RAW, 0, 3, "R25")],
    ),
    "a cluster's barrier under one condition twice": (
        "[s5] @P0 BRA 0x20; [s1] UCGABAR_ARV; [s5] @P0 BRA 0x40; [s1] UCGABAR_WAIT; [s5] EXIT",
        [],
    ),
    "two waits for one arrival": (
        "[s1] UCGABAR_ARV; [s1] UCGABAR_WAIT; [s1] UCGABAR_WAIT; [s5] EXIT",
        [("unmatched-barrier", None, 2, 2, "")],
    ),
    "a function's caller may have arrived": ("[s1] UCGABAR_WAIT; [s5] RET.ABS R20", []),
    "lanes converge at another barrier": (
        "[s1] BSSY B0, 0x30; [s5] BSYNC B0; [s5] BSYNC B1; [s5] EXIT",
        [("unmatched-barrier", None, 2, 2, "")],
    ),
    "a result with no reduction": (
        f"[s6] {BARRIER}; [s1 w0] B2R.RESULT RZ, P0; [s5] EXIT",
        [("unmatched-barrier", None, 1, 1, "")],
    ),
    "a part of a warp": (f"[s6] {BARRIER}, 0x30", [("unmatched-barrier", None, 0, 0, "")]),
    "an arrival counts as one of the waits does": (
        f"[s6] {BARRIER}, 0x80; [s6] {BARRIER}, 0x100; [s6] BAR.ARV 0x1, 0x100",
        [],
    ),
    "an arrival counts other threads": (
        f"[s6] {BARRIER}, 0x80; [s6] BAR.ARV 0x1, 0x100",
        [("unmatched-barrier", None, 0, 1, "")],
    ),
    "an mbarrier's value is overwritten": (
        "[s2 w0 r1] SYNCS.EXCH.64 URZ, [UR8], UR4; [s1] UMOV UR5, URZ",
        [("missing-wait", WAR, 0, 1, "UR5")],
    ),
    "a bulk copy's shared source is one register": (
        "[s2 r1] UBLKCP.G.S [UR8], [UR4], UR6; [s1] UMOV UR5, URZ; [s1] UMOV UR4, URZ",
        [("missing-wait", WAR, 0, 2, "UR4")],
    ),
    "a wait comes too soon": (f"[s1 w0] {LOAD}; [s1 b0] MOV R4, R0", [("early-wait", None, 0, 1, "")]),
    "a yield gives it time": (f"[s1 y w0] {LOAD}; [s1 b0] MOV R4, R0", []),
    "reuse of an unchanged register": ("[s1 u0] FMUL R4, R0, R1; [s1] FMUL R5, R0, R2", []),
    "reuse of its own result": (
        "[s4 u0] FMUL R0, R0, R1; [s1] FMUL R5, R0, R2",
        [("stale-reuse", RAW, 0, 1, "R0")],
    ),
    "the other bank does not evict": (
        "[s1 u0] FMUL R4, R0, R1; [s4] FMUL R0, R3, R1; [s1] FMUL R5, R0, R2",
        [("stale-reuse", RAW, 0, 2, "R0")],
    ),
    "the same bank does": ("[s1 u0] FMUL R4, R0, R1; [s4] FMUL R0, R2, R1; [s1] FMUL R5, R0, R2", []),
    "another slot misses the cache": ("[s4 u0] FMUL R0, R0, R1; [s1] FMUL R5, R3, R0", []),
}


@pytest.mark.parametrize(("source", "expected"), CASES.values(), ids=CASES)
def test_rule(source, expected):
    assert found(source) == expected


def test_what_is_not_analysed_is_counted():
    instructions = program(
        """[s1] @P0 TXD R0, R2; [s5] @P0 BRX R4; [s1] HMMA.884.F32 R4, R8, R12, R4; [s5] CALL.ABS R8
        [s5] CALL.REL 0x60; [s5] EXIT; [s5] @P0 CALL.REL 0x60; [s5] RET.REL R20; [s1] NOP
        [s0 y] BRA 0x90; [s0 y] NOP"""
    )
    instructions[8] = instructions[8]._replace(text=None)
    checked = check_instructions(instructions)
    assert checked.padding == 2
    assert checked.unanalysed == {
        "the operands of TXD are not known": 1,
        "a branch to unknown code": 1,
        "the latency of HMMA.884.F32 R is not known": 1,
        "a call to unknown code": 1,
        "a recursive or deeply nested call": 1,
        "nvdisasm rejects it": 1,
    }


def test_code_with_no_known_way_in_is_checked_too():
    assert found(f"[s5] BRX R6; [s2 w0] {LOAD}; [s1] MOV R4, R0") == [("missing-wait", RAW, 1, 2, "R0")]


def test_an_empty_kernel():
    assert check_instructions([]) == ([], {}, 0)


def test_stale_reuse_is_followed_past_a_label():
    source = """
        [s5] @P0 BRA 0x20
        [s4 u0] FADD R0, R0, R1
        [s4] FADD R2, R0, R1
        [s5] EXIT
    """
    assert found(source) == [("stale-reuse", RAW, 1, 2, "R0")]

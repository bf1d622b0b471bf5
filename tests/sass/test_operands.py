import re
from pathlib import Path

import pytest

from pushtrace.sass.ir.operands import KNOWN_OPCODES, effects
from pushtrace.sass.ir.syntax import parse
from pushtrace.sass.ir.units import unit_of
from pushtrace.sass.tools import run_tool

TESTS = Path(__file__).parents[1]
FILES = {"GPR": "R", "PRED": "P", "UGPR": "UR", "UPRED": "UP"}
# nvdisasm shows a call touching every live register, none under `PR`, and LDGSTS writing its condition.
MISDRAWN = {"CALL", "RET", "P2R", "R2P", "UP2UR", "LDGSTS"}


def names(accesses):
    return {str(register) for access in accesses for register in access.registers}


@pytest.mark.parametrize(
    ("text", "writes", "reads"),
    [
        ("@P0 IADD3 R8, P1, P2, R2, UR4, RZ", "R8 P1 P2", "P0 R2 UR4"),
        ("IADD3.X R8, R2, R3, RZ, P1, !PT", "R8", "R2 R3 P1"),
        ("LOP3.LUT P0, RZ, R1, 0x3, RZ, 0xc0, !PT", "P0", "R1"),
        ("VOTE.ANY R4, PT, !P0", "R4", "P0"),
        ("IMAD.WIDE R2, R4, R5, R6", "R2 R3", "R4 R5 R6 R7"),
        ("F2I.U64.TRUNC R2, R4", "R2 R3", "R4"),
        ("F2F.F32.F64 R2, R4", "R2", "R4 R5"),
        ("STG.E.128 desc[UR4][R2.64], R8", "", "UR4 UR5 R2 R3 R8 R9 R10 R11"),
        ("LDGSTS.E [R1], desc[UR4][R2.64], P0", "", "R1 UR4 UR5 R2 R3 P0"),
        ("LDGMC.E.F32ADD.BF16x4.RN.STRONG.SYS R4, [R2.64+URZ]", "R4 R5", "R2 R3"),
        ("LDSM.16.MT88.2 R4, [R0+UR5]", "R4 R5", "R0 UR5"),
        ("TEX.LL R10, R8, R4, R7, UR4, 0x0, 2D, 0x7", "R8 R9 R10", "R4 R5 R7 UR4 UR5"),
        ("SUST.D.BA.2D.64.TRAP [R2], R8, UR8, 0x0", "", "R2 R3 R8 R9 UR8"),
        ("R2P PR, R6, 0x5", "P0 P2", "R6"),
        ("P2R R6, PR, RZ, 0x42", "R6", "P1 P6"),
        ("UBLKRED.G.S.ADD.F32.RN [UR8], [UR5], UR6, desc[UR10]", "", "UR8 UR9 UR5 UR6 UR10 UR11"),
        ("UBLKCP.S.G [UR4], [UR8], UR6", "", "UR4 UR5 UR8 UR9 UR6"),
        ("UBLKCP.S.S [UR6], [UR3], UR8", "", "UR6 UR7 UR3 UR8"),
        ("HMMA.1688.F16 R0, R2, R4, R6", "R0 R1", "R2 R3 R4 R6 R7"),
        ("HGMMA.64x8x16.F32 R4, R8, gdesc[UR4], RZ, !UPT", "R4 R5 R6 R7", "R8 R9 R10 R11 UR6 UR7"),
    ],
)
def test_reads_and_writes(text, writes, reads):
    found = effects(parse(text))
    assert (names(found.writes), names(found.reads)) == (set(writes.split()), set(reads.split()))


@pytest.mark.parametrize(
    ("text", "slots"),
    [
        ("FFMA R0, R1, 2, R3", {"R1": 0, "R3": 2}),
        ("FMUL R0, R1, R2", {"R1": 0, "R2": 1}),
        ("FADD R0, R1, R2", {"R1": 0, "R2": 2}),
        ("MOV R0, R1", {"R1": 1}),
        ("ISETP.GE.AND P0, PT, R1, R2, PT", {"R1": 0, "R2": 1}),
        ("HFMA2 R0, R1, 1, 1, R3", {"R1": 0, "R3": 2}),
    ],
)
def test_operand_slots(text, slots):
    assert {str(read.first): read.slot for read in effects(parse(text)).reads} == slots


@pytest.mark.parametrize(
    "text", ["TXD R0, R2, R4, R8, 2D", "TEX.DC R0, R2, R4, R8, 2D", "HMMA.F32 R0, R4, R8, R0"]
)
def test_unknown_forms_are_not_guessed(text):
    assert effects(parse(text)) is None


def test_every_known_opcode_has_a_unit():
    assert all(unit_of(parse(opcode)).name for opcode in KNOWN_OPCODES)


def life_ranges(cubin):
    """Each instruction, with the registers that nvdisasm marks as read (v), written (^) or both (x)."""
    heading, columns = [], {}
    for line in run_tool("nvdisasm", "--print-code", "-plr", "-lrm", "narrow", cubin).splitlines():
        code, _, chart = line.partition("// |")
        if "GPR" in chart:
            heading, columns = [chart], {}
        elif chart and not columns:
            heading.append(chart)
            files = [FILES.get(title.strip()) for title in heading[0].split("|")]
            for digit in re.finditer(r"\d", chart) if "#" in chart else ():
                number = int("".join(row[digit.start()] for row in heading[1:]))
                columns[digit.start()] = f"{files[chart.count('|', 0, digit.start())]}{number}"
        elif instruction := re.search(r"/\*\w+\*/\s+(.*);", code):
            marked = (
                {columns[each.start()] for each in re.finditer(marks, chart)} for marks in ("[vx]", "[x^]")
            )
            yield parse(instruction[1]), *marked


@pytest.mark.parametrize("cubin", ["sass/mutants/kernels.cubin", "driver/kernels/product.cubin"])
def test_against_the_life_ranges_of_nvdisasm(nvdisasm, cubin):
    compared = [each for each in life_ranges(TESTS / cubin) if each[0].opcode not in MISDRAWN]
    assert len(compared) > 100
    for syntax, reads, writes in compared:
        found = effects(syntax)
        assert (names(found.reads), names(found.writes)) == (reads, writes), syntax.mnemonic

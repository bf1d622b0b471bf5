"""Text to words, against ptxas's words; and the solver that learns how."""

import re

import pytest

from pushtrace.sass.asm.encoder import Encoder, Refusal, Request
from pushtrace.sass.asm.forms import Choice, learned_forms, read_table, table_text
from pushtrace.sass.asm.pattern import pattern_of
from pushtrace.sass.cubin.control import CONTROL_MASK, Control, control_of, word_bytes
from pushtrace.sass.cubin.disassembly import disassemble_words
from tools.encodings.probes import learn_forms
from tools.encodings.samples import distinct_words

FADD = 0x000F_E200_0000_0000_0000_0003_0200_7221
"""FADD R0, R2, R3"""

SPELLINGS = {
    "MOV R0, 16": "MOV R0, 0x10",
    "MOV R0, -1": "MOV R0, 0xffffffff",
    "IADD3 R0,R1,0xFFFFFFFE,RZ": "IADD3 R0, R1, -0x2, RZ",
    "@PT IMAD R0, RZ, RZ, R1": "IMAD.MOV R0, RZ, RZ, R1",
    "FMUL R0, R1, 0.1": "FMUL R0, R1, 0.10000000149011611938",
    "FMUL R0, R1, 0x40000000": "FMUL R0, R1, 2",
    "DADD R0, R2, 0x3ff80000": "DADD R0, R2, 1.5",
    "FSEL R0, R1, 0xfff00001, P0": "FSEL R0, R1, -QNAN , P0",
    "LDS R0, [R1 - 4]": "LDS R0, [R1+-0x4]",
    "LDS R0, [RZ+0x400]": "LDS R0, [0x400]",
    "LDG.E R0, desc[UR4][R2.64+0]": "LDG.E R0, desc[UR4][R2.64]",
    "HFMA2.BF16_V2 R0, R1, R2, 1.5, 0": "HFMA2.BF16_V2 R0, R1, R2, 1.5, 0",
    "F2F.F32.F64 R0, R2": "F2F.F32.F64 R0, R2",
    "F2F.F64.F32 R0, R2": "F2F.F64.F32 R0, R2",
    "@!UP1 UMOV UR4, UR5": "@!UP1 UMOV UR4, UR5",
    "FFMA.RZ.SAT R0, -R2.reuse, R4, -|R6|": "FFMA.RZ.SAT R0, -R2.reuse, R4, -|R6|",
    "DEPBAR.LE SB0, 0x1, {2,1}": "DEPBAR.LE SB0, 0x1, {2,1}",
    "BAR.SYNC.DEFER_BLOCKING 1, 512": "BAR.SYNC.DEFER_BLOCKING 0x1, 0x200",
    "UTMALDG.5D [UR16], [UR28], desc[UR42]": "UTMALDG.5D [UR16], [UR28], desc[UR42]",
    "ELECT P0, URZ, ~URZ": "ELECT P0, URZ, ~URZ",
    "HFMA2.OOB.RELU R0, R1, R2, R3": "HFMA2.OOB.RELU R0, R1, R2, R3",
    "F2F.F64.F16 R8, R4.H1": "F2F.F64.F16 R8, R4.H1",
    "DEPBAR": "DEPBAR",
    "CS2R.32 R0, SR_CLOCKLO": "CS2R.32 R0, SR_CLOCKLO",
}
REFUSALS = {
    "FFMAA R0, R1, R2, R3": "write FFMA if you meant that",
    "ffma R0, R1, R2, R3": "is not an instruction",
    "FADD R0, R1": "`FADD R, R` is not a known form: use `FADD R, R, ",
    "FADD.XYZ R0, R1, R2": "not known with .XYZ",
    "FADD.RZ.RM R0, R1, R2": "just these modifiers",
    "FADD.SAT.FTZ R0, R1, R2": "reads back as `FADD.FTZ.SAT R0, R1, R2`",
    "S2R R0, SR_NOTHING": "not known with SR_NOTHING",
    "@UP0 FADD R0, R1, R2": "reads back as `@P0 FADD",
    "FADD R256, R1, R2": "there is no register R256",
    "FADD R0, R1, +QNAN": "write its bits",
    "FADD R0, R1, 1e39": "does not fit",
    "DADD R0, R2, 0.1": "does not fit",
    "MOV R0, 1.5": "does not fit",
    "MOV R0, 0x100000000": "does not fit",
    "LDS R0, [R1+0xffffff]": "does not fit",
    "LDS R0, [R1+P0]": "not an address",
    "BRA 0x11": "does not fit",
    "MOV " + "R0, " * 50: "over 200 characters",
}


@pytest.fixture(scope="module")
def results(nvdisasm):
    texts = [*SPELLINGS, *REFUSALS]
    requests = [Request(text, Control(4), 0) for text in texts]
    return dict(zip(texts, Encoder(learned_forms()).encode(requests), strict=True))


def test_other_spellings_mean_what_they_say(results):
    words = [results[text] for text in SPELLINGS]
    assert [word for word in words if isinstance(word, Refusal)] == []
    assert disassemble_words(words) == list(SPELLINGS.values())
    assert {control_of(word)._replace(reuse=0) for word in words} == {Control(4)}
    assert results["FSEL R0, R1, 0xfff00001, P0"] >> 32 & 0xFFFF_FFFF == 0xFFF0_0001


@pytest.mark.parametrize("text", REFUSALS)
def test_refusal(results, text):
    assert REFUSALS[text] in results[text].reason


def test_reuse_with_yield_is_refused():
    (result,) = Encoder(learned_forms()).encode(
        [Request("FADD R0, R2.reuse, R3", Control(4, yields=True), 0)]
    )
    assert "does not go with y" in result.reason


def test_a_wrong_table_cannot_give_a_wrong_word(nvdisasm):
    (form,) = [form for form in learned_forms() if form.shape == "FADD R, R, R"]
    guard, result, left, right = form.fields
    swapped = form._replace(fields=(guard, result, right, left))
    (refusal,) = Encoder([swapped]).encode([Request("FADD R0, R2, R3", Control(), 0)])
    assert "reads back as `FADD R0, R3, R2`" in refusal.reason


def test_the_solver_learns_the_shipped_form_from_one_instruction(nvdisasm):
    (form,) = learn_forms([FADD], {0x221: [FADD]})
    assert form in learned_forms()
    assert form.base | form.number_bits(pattern_of("FADD R0, R2, R3").numbers, 0) == FADD & ~CONTROL_MASK
    assert (
        Choice(3 << 78, ((0, ()), (1 << 78, (".RM",)), (2 << 78, (".RP",)), (3 << 78, (".RZ",))))
        in form.choices
    )


def test_a_lone_carry_is_the_first_of_the_two():
    """nvdisasm prints either alike, so reading the word back cannot tell."""
    sums = [form for form in learned_forms() if re.match(r"U?IADD3 U?R, U?P, U?R", form.shape)]
    assert any(not form.is_compiled for form in sums)
    assert {form.fields[2].runs[0].place for form in sums} == {81}


def test_the_table_survives_writing():
    assert read_table(table_text(learned_forms(), {})) == learned_forms()


def test_samples_differ_in_more_than_registers():
    other_registers, flushing, with_rz = FADD ^ 4 << 24, FADD | 1 << 80, FADD | 0xFF << 24
    codes = map(word_bytes, (FADD, other_registers, flushing, with_rz, FADD))
    assert distinct_words(codes) == [FADD, flushing, with_rz]

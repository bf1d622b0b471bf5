"""Reading a listing, and what is refused before any instruction is encoded. No NVIDIA tool is needed."""

import codecs

import pytest

from pushtrace import PushtraceError
from pushtrace.sass.asm.layout import lay_out
from pushtrace.sass.asm.new_cubin import new_cubin
from pushtrace.sass.asm.resources import with_resources
from pushtrace.sass.asm.source import LineError, parse_listing, read_text, require_one_cubin
from pushtrace.sass.cubin.control import INSTRUCTION_BYTES, Control
from pushtrace.sass.cubin.reader import read_cubin
from pushtrace.sass.ir.notation import with_nan_bits

PLAIN = ".kernel k\n.param 8\ntop:\n[s4 w0] S2R R0, SR_TID.X ;\n[s5 b0] @P0 BRA `(top) ;\n[s5] EXIT ;\n"


def kernel(*lines):
    return "\n".join((".kernel k", *lines, "[s5] EXIT ;"))


def texts_of(listing):
    return [each.statement.text for each in lay_out(parse_listing(listing)[0]).placed]


def cubin_without_code(listing):
    kernels = []
    require_one_cubin(sources := parse_listing(listing))
    for layout in map(lay_out, sources):
        texts = [each.statement.text for each in layout.placed]
        kernels.append(with_resources(layout, bytes(len(texts) * INSTRUCTION_BYTES), texts))
    return new_cubin(kernels)


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.replace("\n", "\r\n").encode(),
        PLAIN.replace("\n", "\r").encode(),
        codecs.BOM_UTF8 + PLAIN.encode(),
        PLAIN.encode("utf-16"),
        PLAIN.replace("EXIT", "\x1b[1;32mEXIT\x1b[0m").encode(),
        PLAIN.replace(" ", "\t").encode(),
        PLAIN.replace(" ", "\N{NO-BREAK SPACE}").encode(),
        PLAIN.replace(" ;", "").rstrip().encode() + b"\x1a",
        PLAIN.replace("top:\n", "  top : ").encode(),
        PLAIN.replace("\n", " // caf\xe9; /* [s1]\n\n").encode("latin-1"),
        ("# a title\n/* two\nlines // */" + PLAIN.replace("R0,", "R0, /* tid */")).encode(),
    ],
)
def test_it_reads_a_listing_however_it_was_saved(tmp_path, content):
    (path := tmp_path / "k.sass").write_bytes(content)
    (source,) = parse_listing(read_text(path))
    assert [(each.control, each.text) for each in source.statements] == [
        (Control(4, write_counter=0), "S2R R0, SR_TID.X"),
        (Control(5, wait_mask=1), "@P0 BRA `(top)"),
        (Control(5), "EXIT"),
    ]
    assert (source.name, source.labels, source.parameters) == ("k", {"top": 0}, [(0, 8)])


def test_a_binary_file_is_refused(tmp_path):
    (path := tmp_path / "k.cubin").write_bytes(b"\x7fELF\2\1\1\0")
    with pytest.raises(PushtraceError, match="is not a listing"):
        read_text(path)


def test_parameters_are_aligned_unless_placed():
    (source,) = parse_listing(kernel(".param 1", ".param 8", ".param 2", ".param 12", ".param 4 at 0x40"))
    assert [each.offset for each in source.parameters] == [0, 8, 16, 20, 64]


def test_repeats_nest_and_move_the_labels_after_them():
    listing = kernel("[s5] BRA `(end)", ".rept 2", "[s1] A", ".rept 2", "[s1] B", ".endr", ".endr", "end:")
    assert texts_of(listing)[:8] == ["BRA 0x70", *"ABBABB", "EXIT"]


def test_a_kernel_ends_in_a_loop_and_padding():
    assert texts_of(kernel()) == ["EXIT", "BRA 0x10", *["NOP"] * 14]


def test_compiled_code_keeps_its_padding_until_a_line_moves():
    texts = ["EXIT", "BRA 0x10", *["NOP"] * 6]
    lines = [f"/*{16 * index:04x}*/ [s5] {text}" for index, text in enumerate(texts)]
    assert texts_of("\n".join([".kernel k", *lines])) == texts
    assert len(texts_of("\n".join([".kernel k", "[s1] NOP", *lines[:-1]]))) == 16


def test_offsets_held_as_numbers_follow_their_lines():
    listing = kernel(
        "[s1] NOP",
        "/*0000*/ [s1] MOV R5, 0x30",
        "/*0010*/ [s1] MOV R4, 0x30",
        "/*0020*/ [s5] CALL.REL.NOINC `(f)",
        "/*0030*/ [s5] BRX R2 -0x40",
        "f: /*0040*/ [s5] RET.REL.NODEC R4 0x0",
    )
    assert texts_of(listing)[1:5] == ["MOV R5, 0x30", "MOV R4, 0x40", "CALL.REL.NOINC 0x50", "BRX R2 -0x50"]


def test_a_return_address_may_be_loaded_in_the_subroutine():
    lines = ["[s1] NOP", "/*0000*/ [s5] CALL.REL.NOINC `(f)", "back: /*0010*/ [s5] EXIT", "f:"]
    load, ending = "/*0020*/ [s5] MOV R4, 0x10", "/*0040*/ [s5] RET.REL.NODEC R4 0x0"
    assert texts_of(kernel(*lines, load, ending))[3] == "MOV R4, 0x20"

    alike = "/*0030*/ [s1] MOV R7, 0x10"
    with pytest.raises(LineError, match="not clear which line loads its return address 0x10"):
        texts_of(kernel(*lines, load, alike, ending))
    labelled = load.replace("0x10", "`(back)")
    assert texts_of(kernel(*lines, labelled, alike, ending))[3:5] == ["MOV R4, 0x20", "MOV R7, 0x10"]


def test_a_constant_that_only_looks_like_a_return_address_stays():
    listing = kernel(
        "[s1] NOP", "/*0000*/ [s1] MOV R4, 0x20", "/*0010*/ [s5] @P0 CALL.REL.NOINC `(far)", "far:"
    )
    assert texts_of(listing)[1] == "MOV R4, 0x20"


def test_counts_come_from_the_instructions():
    listing = kernel("[s1] LDS.128 R8, [R0]", "[s6] BAR.SYNC.DEFER_BLOCKING 0x2")
    info = read_cubin(cubin_without_code(listing)).kernels["k"]
    assert (info.registers, info.barriers) == (14, 3)


@pytest.mark.parametrize(("directive", "barriers"), [("", 16), (".barriers 1", 1)])
def test_a_barrier_in_a_register_may_be_any_that_is_declared(directive, barriers):
    listing = kernel(directive, "[s6] BAR.SYNC.DEFER_BLOCKING R2, R2")
    assert read_cubin(cubin_without_code(listing)).kernels["k"].barriers == barriers


def test_large_parameters_take_the_newer_attribute():
    info = read_cubin(cubin_without_code(kernel(".param 8", ".param 20000"))).kernels["k"]
    assert info.parameters == ((0, 8), (8, 20000))


@pytest.mark.parametrize(
    ("listing", "line", "words"),
    [
        ("", 1, "there is no kernel"),
        ("[s5] EXIT ;", 1, "outside any kernel"),
        (".kernel a b", 1, "cannot be a kernel's name"),
        (".kernel k", 1, "would run past its end"),
        (".kernel k\n[s5] @P0 EXIT", 2, "would run past its end"),
        (kernel() + "\nlate:", 2, "after the last instruction"),
        (kernel(".kernel k"), 2, "began on line 1 too"),
        (kernel(".arch sm_80"), 1, "only sm_90"),
        (kernel(".arch hopper"), 2, "not a known architecture"),
        (kernel(".reqntid 32, 0"), 2, "each of 1 or more"),
        (kernel(".registers 256"), 2, "from 0 to 255"),
        (kernel(".stack 16", ".stack 32"), 3, "given twice"),
        (kernel(".L_1"), 2, "end a label with a colon"),
        (kernel(".param 8", ".param 4 at 4"), 3, "overlaps"),
        (kernel(".param 30000", ".param 3000"), 3, "at most 32,764"),
        (kernel("NOP ;"), 2, "needs control fields"),
        (kernel("[s0] NOP ;"), 2, "only with yield"),
        (kernel("[s1 w7] NOP ;"), 2, "no control field"),
        (kernel("[s1] NOP ; a comment"), 2, "not one instruction"),
        (kernel("/* open"), 2, "never ends"),
        (kernel("a:", "a:"), 3, "two places"),
        (kernel("[s5] BRA `(nowhere)"), 2, "no label nowhere"),
        (kernel("[s5] @P0 BRA 0x14"), 2, "no instruction at 0x14"),
        (kernel("[s5] BSSY B0, 0x1000"), 2, "no instruction at 0x1000"),
        (kernel("[s1] LDS.128 R2, [R0]"), 2, "R2 begins 4 registers here: use a multiple of 4"),
        (kernel("[s1] ULDC.64 UR5, c[0x0][0x208]"), 2, "UR5 begins 2 registers"),
        (kernel("top:", "[s5] @P0 BRA top"), 3, r"write it as `\(top\)"),
        (kernel(".rept 2"), 2, "never ends"),
        (kernel(".endr"), 2, "closes nothing"),
        (kernel(".rept 2", "a:", ".endr"), 3, "out of the .rept"),
        (kernel(".rept 9999", ".rept 9999", "[s1] NOP", ".endr", ".endr"), 6, "over 1,048,576"),
        (kernel(".registers 8", "[s1] LDS.64 R6, [R0]"), 3, "needs .registers 10: raise the 8 on line 2"),
        (kernel("[s1] MOV R254, RZ"), 2, "needs 257 registers"),
        (kernel(".barriers 1", "[s6] BAR.ARV 0x1, 0x40"), 3, "needs .barriers 2"),
        (kernel(".shared 256"), 2, "1024 bytes that the system keeps"),
        (kernel("[s1] STL [R1], R0"), 2, "add `.stack"),
        (kernel("[s1] SYNCS.CCTL.IV [UR4]"), 2, "add `.mbarriers"),
        (kernel(".mbarrier_op 0x10, 0xff"), 2, "has 4 numbers"),
        (kernel(".param 8", "[s1] LDC R0, c[0x0][0x218]"), 3, "past the parameters"),
        (kernel(".param 8", "[s1] LDC R0, c[0][536]"), 3, "past the parameters"),
        (kernel("[s1] LDC R0, c[0x3][R2]"), 2, "constant bank other than 0.*--into"),
        (kernel("[s1] WARPGROUP.ARRIVE", "[s1] USETMAXREG.DEALLOC.CTAPOOL 0x28"), 3, "sm_90a"),
    ],
)
def test_refusal_names_the_line_and_the_cure(listing, line, words):
    with pytest.raises(LineError, match=words) as refusal:
        cubin_without_code(listing)
    assert refusal.value.line == line


def test_a_listing_gives_the_bits_of_a_nan():
    assert (
        with_nan_bits("FSEL R1, R2, -QNAN , P0", 0xFFF00001 << 32) == "FSEL R1, R2, 0xfff00001 /*-QNAN*/ , P0"
    )
    assert with_nan_bits("HADD2 R0, R1, +QNAN , 1", 0x7E013C00 << 32) == "HADD2 R0, R1, 0x7e01 /*+QNAN*/ , 1"

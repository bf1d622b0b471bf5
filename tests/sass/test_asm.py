"""`sass asm`'s cubins, beside those that ptxas makes of the same kernels."""

import functools
import re
import struct
from dataclasses import replace

import pytest

from pushtrace import PushtraceError
from pushtrace.driver import image
from pushtrace.sass.asm.assembler import assemble
from pushtrace.sass.asm.elf import ElfEditor
from pushtrace.sass.cubin.attributes import Attribute, read_records
from pushtrace.sass.cubin.control import INSTRUCTION_BYTES, Control, control_of, words_of
from pushtrace.sass.cubin.reader import read_cubin
from pushtrace.sass.cubin.sections import cubin_kernels
from pushtrace.sass.tools import run_tool
from tests.sass.listings import build
from tests.sass.listings.build import BRANCHY, BULK_COPY, LISTINGS, PLAIN
from tests.sass.samples import FIXTURES, HOPPER

pytestmark = pytest.mark.usefixtures("nvdisasm")

listing_of = functools.cache(build.listing_of)


def section(cubin, name):
    editor = ElfEditor(cubin)
    return editor.content(editor.indexes[name])


def attributes(cubin, kernel):
    return {record.number: record.values for record in read_records(section(cubin, f".nv.info.{kernel}"))}


@pytest.fixture(scope="module")
def cubins(nvdisasm):
    return build.assembled()


def test_the_cubins_for_the_hardware_test_are_current(cubins):
    assert cubins == {name: (LISTINGS / name).read_bytes() for name in cubins}


def test_a_round_trip_gives_ptxass_code_and_attributes(cubins):
    ours, theirs = cubins["round_trip.cubin"], PLAIN.read_bytes()
    assert section(ours, ".nv.compat") == section(theirs, ".nv.compat")
    assert section(ours, ".note.nv.cuinfo") == section(theirs, ".note.nv.cuinfo")
    kernels = read_cubin(ours).kernels
    for name, original in read_cubin(theirs).kernels.items():
        assert kernels[name] == original
        assert section(ours, f".nv.constant0.{name}") == section(theirs, f".nv.constant0.{name}")
        mine, expected = attributes(ours, name), attributes(theirs, name)
        for each in (mine, expected):
            each[Attribute.PARAM_CBANK] = each[Attribute.PARAM_CBANK][1:]  # After a symbol's index.
            each.pop(Attribute.CRS_STACK_SIZE, None)  # Always 0.
        assert list(mine.items()) == list(expected.items())


@pytest.mark.parametrize(
    ("cluster", "listed"),
    [
        (".reqnctapercluster 2", ".reqnctapercluster 2, 1, 1"),
        (".maxclusterrank 4", ".explicitcluster\n.maxclusterrank 4"),
    ],
)
def test_a_listing_keeps_the_block_and_the_cluster(ptxas, tmp_path, cluster, listed):
    (source := tmp_path / "k.ptx").write_text(
        f""".version 8.0
        .target sm_90
        .address_size 64
        .visible .entry k() .reqntid 64, 2 .explicitcluster {cluster} {{ ret; }}"""
    )
    run_tool("ptxas", "-arch=sm_90", source, "-o", theirs := tmp_path / "k.cubin")
    listing = listing_of(theirs)
    assert f".reqntid 64, 2, 1\n{listed}\n" in listing
    ours = assemble(listing.replace(", 1", "", 1)).cubin
    assert section(ours, ".nv.info.k") == section(theirs.read_bytes(), ".nv.info.k")


def test_a_listing_alone_declares_mbarriers_tensor_maps_and_sparse_products(cubins):
    ours, theirs = cubins["bulk_copy_alone.cubin"], BULK_COPY.read_bytes()
    new, old = (read_cubin(each).kernels["bulk_copy"] for each in (ours, theirs))
    assert new == replace(old, shared_alignment=new.shared_alignment)
    for number in (Attribute.NUM_MBARRIERS, Attribute.MBARRIER_INSTR_OFFSETS, Attribute.SPARSE_MMA_MASK):
        assert attributes(ours, "bulk_copy")[number] == attributes(theirs, "bulk_copy")[number] != (0,)
    mine, expected = (list(read_records(section(each, ".nv.compat"))) for each in (ours, theirs))
    isa_class_and_tensor_map = [each for each in expected if each.number in (2, 3)]
    assert [each.values for each in isa_class_and_tensor_map] == [(2,), (1,)]
    assert set(isa_class_and_tensor_map) < set(mine)


def test_an_mbarriers_entry_moves_and_goes_with_its_instruction():
    def entries(listing, into=None):
        return read_cubin(assemble(listing, into=into).cubin).kernels["bulk_copy"].mbarrier_ops

    moved = listing_of(BULK_COPY).replace("/*0010*/", "[s1] NOP\n/*0010*/")
    assert entries(moved) == entries(moved, BULK_COPY) != entries(listing_of(BULK_COPY))
    without_init = re.sub(r"/\*\w+\*/.*SYNCS.EXCH.*", "[s1] NOP", moved)
    assert entries(without_init) == entries(moved)[1:] != ()


def test_a_bulk_copy_from_an_odd_register():
    listing = ".kernel k\n[s2 r1] UBLKRED.G.S.ADD.F32.RN [UR8], [UR5], UR6, desc[UR10]\n[s5 b1] EXIT"
    (kernel,) = cubin_kernels(assemble(listing).cubin)
    assert kernel.instructions[0].text == "UBLKRED.G.S.ADD.F32.RN [UR8], [UR5], UR6, desc[UR10]"
    with pytest.raises(PushtraceError, match="UR9 begins 2 registers"):
        assemble(listing.replace("UR8", "UR9"))


@pytest.mark.parametrize("name", ["round_trip.cubin", "by_hand.cubin", "spread.cubin"])
def test_our_driver_can_load_it(cubins, name):
    cubin = read_cubin(cubins[name])
    image.require_loadable(cubin)
    memory = image.relocated(cubin, image.lay_out(cubin), 1 << 32)
    for kernel in cubin.kernels.values():
        assert image.missing_feature(kernel) is None
        assert kernel.code.data in memory


def test_cuobjdump_reads_a_hand_written_cubin(cuobjdump):
    report = " ".join(
        run_tool("cuobjdump", "-elf", "-sass", "-res-usage", LISTINGS / "by_hand.cubin").split()
    )
    assert "Function exchange: REG:11 STACK:0 SHARED:1280 LOCAL:0 CONSTANT[0]:540" in report
    assert "EIATTR_EXIT_INSTR_OFFSETS Format: EIFMT_SVAL Value: 0x110" in report
    assert "/*0080*/ @P0 BRA 0x50 ;" in report
    assert report.count("FFMA R0, R9, 1.5, R0 ;") == 32


@pytest.mark.parametrize("cubin", [BRANCHY, FIXTURES / "cuda12_sm_90a.cubin"], ids=lambda path: path.name)
def test_an_unedited_listing_goes_into_its_cubin_unchanged(cubin):
    assert assemble(listing_of(cubin), into=cubin).cubin == cubin.read_bytes()


def test_all_that_names_an_instruction_follows_it(cubins):
    cubin = cubins["spread.cubin"]
    (before,), (after,) = (cubin_kernels(each) for each in (BRANCHY.read_bytes(), cubin))
    real = [[each for each in kernel.instructions if each.text != "NOP"] for kernel in (before, after)]
    moved = {was.offset: now.offset for was, now in zip(*real, strict=True)}
    assert len(after.code) > len(before.code)
    for was, now in zip(*real, strict=True):
        assert now.targets == tuple(moved[target] for target in was.targets)

    def table(content):
        return [word for (word,) in struct.iter_unpack("<I", section(content, ".nv.constant2.branchy"))]

    def text_at(offset):
        return after.instructions[offset // INSTRUCTION_BYTES].text

    assert table(cubin) == [moved[offset] for offset in table(BRANCHY.read_bytes())]
    listed = attributes(cubin, "branchy")
    assert [text_at(offset) for offset in listed[Attribute.EXIT_INSTR_OFFSETS]] == ["EXIT"]
    assert [text_at(offset)[:4] for offset in listed[Attribute.COOP_GROUP_INSTR_OFFSETS]] == ["SHFL"]
    calls, branches = ([each.offset for each in real[1] if word in each.text] for word in ("CALL", "BRX"))
    assert [text_at(at - 16).split()[-1] for at in calls] == [hex(at + 16) for at in calls] != []
    assert [text_at(at).split()[-1] for at in branches] == [hex(-at - 16) for at in branches] != []
    assert read_cubin(cubin).variables == read_cubin(BRANCHY.read_bytes()).variables


def test_into_raises_the_counts():
    cubin = FIXTURES / "cuda12_sm_90a.cubin"
    listing = re.sub(r"\.registers \d+", ".registers 64\n.barriers 2", listing_of(cubin))
    kernels = read_cubin(assemble(listing, into=cubin).cubin).kernels
    assert {(each.registers, each.barriers) for each in kernels.values()} == {(64, 2)}


@pytest.mark.parametrize(
    ("pattern", "replacement", "words"),
    [
        ("kernel branchy", "kernel other", "has 'other' in its name: choose from branchy"),
        (r"\.param 8 at 0", ".param 4", "cannot change the parameters"),
        (r"\.param 8 at 0", ".shared 2048", "cannot change .shared: put back 0"),
        (r"\.param 8 at 0", ".reqntid 32", "cannot change .reqntid"),
        (r"/\*\w+\*/.*SHFL.*", "", "refers to the instruction at 0x90"),
    ],
)
def test_into_refuses_what_it_cannot_follow(pattern, replacement, words):
    with pytest.raises(PushtraceError, match=words):
        assemble(re.sub(pattern, replacement, listing_of(BRANCHY)), into=BRANCHY)


def test_the_verb_takes_a_raw_word_and_keeps_what_exists(run, tmp_path):
    (source := tmp_path / "raw.sass").write_text(".kernel k\n[s3 b1] .word 0x3800000000000000000794d")
    assert run("sass", "asm", source) == (0, f"{tmp_path}/raw.cubin: 1 kernel, 16 instructions\n", "")
    cubin = (tmp_path / "raw.cubin").read_bytes()
    assert control_of(words_of(section(cubin, ".text.k"))[0]) == Control(3, wait_mask=2)
    assert attributes(cubin, "k")[Attribute.EXIT_INSTR_OFFSETS] == (0,)
    status, _, message = run("sass", "asm", source)
    assert (status, "exists: replace it with -f" in message) == (2, True)


def test_the_verb_names_each_refused_line_and_writes_nothing(run, tmp_path):
    (source := tmp_path / "bad.sass").write_text(".kernel k\n[s1] .word 0x0\n[s1] FADD R0\n[s5] EXIT")
    assert run("sass", "asm", source) == (
        2,
        "",
        f"pushtrace: {source}, line 2: nvdisasm rejects this word: check its bits and its control fields "
        "(also refused: line 3)\n",
    )
    assert list(tmp_path.iterdir()) == [source]


def test_a_raw_branch_is_refused_once_lines_have_moved(run, tmp_path):
    listing = run("sass", "show", HOPPER, "--kernel", "axpy", "--no-text").stdout
    (path := tmp_path / "axpy.sass").write_text(listing)
    assert run("sass", "asm", path).status == 0
    path.write_text(listing.replace("/*00a0*/", "[s1] NOP ;\n/*00a0*/"))
    result = run("sass", "asm", path, "-f")
    assert result.status == 2
    assert "this word is a BRA, whose target is not adjusted" in result.stderr

"""Every verb takes listings, and what cuobjdump and nvdisasm print, as it takes the cubin behind them."""

import functools
import re
from itertools import chain

import pytest

from pushtrace.sass.cubin.files import read_kernels
from pushtrace.sass.options import kernels_of
from pushtrace.sass.show.text import listing_lines
from pushtrace.sass.tools import run_tool
from pushtrace.trace.selection import Selection
from tests.sass.listings.build import LISTINGS, listing_of
from tests.sass.samples import FATBIN, FIXTURES, HOPPER, kernel_named

pytestmark = pytest.mark.usefixtures("nvdisasm", "cuobjdump")

UNLINKED = LISTINGS / "calls_unlinked.cubin"
printed = functools.cache(run_tool)
FORMS = {
    "listing": functools.cache(listing_of),
    "cuobjdump": lambda path: printed("cuobjdump", "-sass", path),
    "nvdisasm": lambda path: printed("nvdisasm", "-hex", path),
}


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (path := tmp_path / "code.txt").write_bytes(text.encode(encoding))
        return path

    return save


def read(path, arch=None):
    doubts = []
    kernels = list(kernels_of(path, Selection(), arch, doubts.append, doubts.append))
    found = {(each.name, each.arch): each.instructions for each in kernels}
    assert doubts == []
    return found


def axpy_dump():
    return printed("cuobjdump", "-sass", "-fun", "axpy", HOPPER)


def refusal(result):
    assert (result.status, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    return result.stderr


@pytest.mark.parametrize(
    ("form", "cubin"),
    [
        ("listing", HOPPER),
        ("nvdisasm", HOPPER),
        ("nvdisasm", UNLINKED),
    ],
    ids=lambda value: getattr(value, "stem", value),
)
def test_text_reads_as_its_cubin_does(saved, form, cubin):
    assert read(saved(FORMS[form](cubin))) == read(cubin)


def test_a_listing_with_symbols_lacks_only_their_banks(saved):
    def without_banks(found):
        return [
            each._replace(word=0) if re.search(r"c\[.*`", each.text) else each
            for each in chain(*found.values())
        ]

    assert without_banks(read(saved(listing_of(UNLINKED)))) == without_banks(read(UNLINKED))


@pytest.mark.parametrize("path", [FATBIN, FIXTURES / "cuda12_sm_90a.cubin"], ids=lambda path: path.name)
def test_cuobjdump_lacks_only_the_targets_of_indirect_branches(saved, path):
    expected = {
        key: [each._replace(targets=()) if "BRX" in each.text else each for each in instructions]
        for key, instructions in read(path).items()
    }
    assert read(saved(FORMS["cuobjdump"](path))) == expected


@pytest.mark.parametrize(
    ("change", "encoding"),
    [
        (lambda text: text.replace("\n", "\r\n"), "utf-16"),
        (lambda text: text.replace("\n", "\r"), "utf-8-sig"),
        (lambda text: re.sub(r"(?m)^", "> ", f"Here it is:\n```\n{text}```\n"), "utf-8"),
        (lambda text: re.sub(r"[ \t]+", "\xa0", text).replace("\n", "\n\n"), "utf-8"),
    ],
    ids=["powershell", "carriage returns", "quoted in a message", "copied from a page"],
)
def test_a_dump_however_it_was_saved(saved, change, encoding):
    assert read(saved(change(axpy_dump()), encoding)) == {
        ("axpy", "sm_90"): kernel_named("axpy").instructions
    }


@pytest.mark.parametrize("form", ["listing", "cuobjdump"])
def test_check_finds_a_missing_wait(run, saved, form):
    text = axpy_dump() if form == "cuobjdump" else "\n".join(listing_lines(kernel_named("axpy")))
    without_wait = text.replace("[s5  y       b2 ", "[s5 y ").replace("/* 0x004fca", "/* 0x000fca")
    result = run("sass", "check", saved(without_wait), "--json")
    assert result.status == 1
    last = result.documents[0]["findings"][-1]
    assert (last["rule"], last["first"]["offset"], last["second"]["offset"]) == ("missing-wait", 0x90, 0xC0)


def test_predict_agrees_with_the_cubin(run, saved):
    options = ("--kernel", "axpy", "--loop", 2, "--json")
    ours, theirs = (
        run("sass", "predict", each, *options).documents[0] for each in (saved(axpy_dump()), HOPPER)
    )
    assert ours["cycles"] == theirs["cycles"] > 0


def test_a_patched_dump_goes_into_its_cubin(run, saved, tmp_path):
    edit = ("--kernel", "axpy", "0xc0:stall=9", "0x70:reuse=0")
    listing, ours, theirs = (tmp_path / name for name in ("new.sass", "ours.cubin", "theirs.cubin"))
    assert run("sass", "patch", saved(FORMS["nvdisasm"](HOPPER)), "-o", listing, *edit).status == 0
    assert run("sass", "asm", listing, "--into", HOPPER, "-o", ours).status == 0
    run("sass", "patch", HOPPER, "-o", theirs, *edit)
    assert ours.read_bytes() == theirs.read_bytes() != HOPPER.read_bytes()


def test_one_kernel_of_a_dump_is_patched_into_a_cubin(run, saved, tmp_path):
    edit = ("--arch", "sm_90", "--kernel", "axpy", "0xc0:stall=9")
    assert (
        run("sass", "patch", saved(FORMS["cuobjdump"](FATBIN)), "-o", tmp_path / "k.cubin", *edit).status == 0
    )
    (kernel,) = read_kernels(tmp_path / "k.cubin")
    assert (kernel.name, kernel.controls[0xC].stall) == ("axpy", 9)


def test_a_dump_with_an_endless_line(run, saved):
    assert "16,777,216 characters or more" in refusal(
        run("sass", "show", saved(axpy_dump() + "\0" * (1 << 24)))
    )


def test_patch_does_not_lose_the_offsets_of_moved_lines(run, saved, tmp_path):
    listing = "\n".join(listing_lines(kernel_named("axpy"))).replace("/*00d0*/", "[s1] NOP\n/*00d0*/")
    result = run("sass", "patch", saved(listing), "-o", tmp_path / "new.sass")
    assert "this line has moved, and a new listing would lose its old offset" in refusal(result)


def test_another_architecture_is_listed_as_words(run, saved, tmp_path):
    listing = tmp_path / "both.sass"
    assert run("sass", "patch", FATBIN, "-o", listing, "--kernel", "axpy").status == 0
    assert read(listing) == {key: value for key, value in read(FATBIN).items() if key[0] == "axpy"}
    assert "only sm_90 and sm_90a can be assembled, not sm_80" in refusal(run("sass", "asm", listing))
    with_text = saved(".kernel k\n.arch sm_80\n[s5] EXIT")
    assert "line 3: text is encoded only for sm_90, not sm_80" in refusal(run("sass", "check", with_text))


def test_a_dump_is_assembled_with_its_arguments_as_one_structure(run, saved, tmp_path):
    result = run("sass", "asm", saved(axpy_dump()))
    assert (result.status, "as one structure of 24 bytes" in result.stderr) == (0, True)
    (kernel,) = read_kernels(tmp_path / "code.cubin")
    assert (kernel.code, kernel.info().parameters) == (kernel_named("axpy").code, ((0, 24),))


def test_a_fat_binarys_cubin_is_assembled(run, tmp_path):
    assert run("sass", "asm", FATBIN, "--kernel", "axpy", "-o", out := tmp_path / "out.cubin").status == 0
    assert out.read_bytes() in FATBIN.read_bytes()
    assert {each.arch for each in read_kernels(out)} == {"sm_90"}


def test_an_edit_of_a_dumps_text_is_not_passed_over(run, saved):
    path = saved(axpy_dump().replace("FFMA R13, R2", "FFMA R13, R3"))
    shown = run("sass", "show", path)
    assert "FFMA R13, R2" in shown.stdout
    assert "the text differs from its encoding, which is `FFMA R13, R2" in shown.stderr
    assert "the text differs from its encoding" in refusal(run("sass", "asm", path))


def test_a_dump_that_is_cut_short_gets_no_verdict(run, saved):
    result = run("sass", "check", saved(axpy_dump().partition("/*00c0*/")[0]))
    assert (result.status, "lacks the end of axpy" in result.stderr) == (2, True)


def test_instructions_alone_need_an_architecture(run, saved):
    path = saved("/*0000*/" + axpy_dump().partition("/*0000*/")[2])
    assert "give it, as in --arch sm_90" in refusal(run("sass", "show", path))
    assert read(path, "hopper") == {("unnamed", "sm_90"): kernel_named("axpy").instructions}


@pytest.mark.parametrize(
    ("pattern", "replacement", "words"),
    [
        (r"/\* 0x\w+ \*/", "", "has no encoding: list it with `nvdisasm -hex`"),
        (r"(?m)^ +/\* 0x.*\n", "", "the second half of this encoding, which has the control fields"),
        (r".*/\*0040\*/.*\n.*\n", "", "the instruction at 0x40 should be here, and this one is at 0x50"),
        (r".*/\*0040\*/.*\n", "", "this encoding follows no instruction"),
        (r"(?i)(sm_?)90", r"\g<1>61", "has code for sm_61, which is not a known architecture"),
        (r"(?s)Function.*", "", "holds no kernel"),
    ],
)
def test_a_damaged_dump(run, saved, pattern, replacement, words):
    assert words in refusal(run("sass", "show", saved(re.sub(pattern, replacement, axpy_dump()))))

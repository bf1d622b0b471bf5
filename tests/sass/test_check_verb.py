import json
from pathlib import Path

import pytest

from pushtrace.sass.cubin import files
from pushtrace.sass.cubin.files import read_kernels
from tests.sass.listings.build import LISTINGS
from tests.sass.mutants.experiment import CUBIN
from tests.sass.samples import FATBIN, FIXTURES, HOPPER, kernel_named

pytestmark = pytest.mark.usefixtures("nvdisasm")

TRITON_PRODUCT = Path(__file__).parents[1] / "driver/kernels/product.cubin"


@pytest.fixture
def broken(run, tmp_path):
    """`floats`, with a stall cut short between two FFMAs, and with its first wait dropped."""
    instructions = kernel_named("floats", CUBIN).instructions
    hasty = next(each for each in instructions if each.text.startswith("FFMA") and each.control.stall == 4)
    waiting = next(each for each in instructions if each.control.wait)
    edits = f"{hasty.offset:#x}:stall=1", f"{waiting.offset:#x}:wait=none"
    path = tmp_path / "broken.cubin"
    assert run("sass", "patch", CUBIN, "-o", path, "--kernel", "floats", *edits).status == 0
    return path


@pytest.mark.parametrize("cubin", [HOPPER, FIXTURES / "cuda12_sm_90a.cubin", CUBIN, TRITON_PRODUCT])
def test_the_compilers_code_is_clean(run, cubin):
    result = run("sass", "check", cubin, "--json")
    (report,) = result.documents
    assert (result.status, report["clean"], report["validated"], report["findings"]) == (0, True, True, [])
    total = sum(len(kernel.controls) for kernel in read_kernels(cubin))
    assert report["analysed"] == report["instructions"] == total


def test_a_load_into_the_operand_of_a_running_product(run, tmp_path):
    listing = LISTINGS / "overwritten_operand.sass"
    result = run("sass", "check", listing, "--json")
    (finding,) = result.documents[0]["findings"]
    assert (result.status, finding["rule"], finding["hazard"]) == (1, "missing-wait", "write after read")
    assert (finding["first"]["text"][:5], finding["second"]["text"][:3]) == ("HGMMA", "LDS")
    assert finding["registers"] == ["R12", "R13", "R14", "R15"]
    assert "a static finding" in finding["message"]
    (cured := tmp_path / "cured.sass").write_text(listing.read_text().replace("gsb0, 0x1", "gsb0, 0x0"))
    assert run("sass", "check", cured).status == 0


def test_what_a_barrier_lacks_is_said(run, tmp_path):
    (path := tmp_path / "k.sass").write_text(
        """.kernel k
        .arch sm_90a
        [s1] BAR.SYNC.DEFER_BLOCKING 0x0
        [s0 y w0] LDS R24, [RZ]
        [s4 b0] HGMMA.64x8x16.F32 R24, gdesc[UR4], R24, gsb0
        [s1] UCGABAR_WAIT
        [s5] EXIT"""
    )
    lines = run("sass", "check", path).stdout.splitlines()
    assert [line.strip() for line in lines if line.startswith("  ") and "/*" not in line] == [
        "the second issues after 1 cycle, and needs 6 (the least that the compiler leaves after BAR)",
        "fix: at 0x0, set stall 6",
        "the second reads R24, which the first wrote, with no WARPGROUP.ARRIVE between them",
        "fix: before 0x20, put WARPGROUP.ARRIVE",
        "on no path does this have a UCGABAR_ARV of its own before it",
        "fix: put UCGABAR_ARV before it, or remove it",
    ]


def test_a_finding_has_both_instructions_and_the_fix(run, broken):
    result = run("sass", "check", broken)
    lines = result.stdout.splitlines()
    assert result.status == 1
    assert lines[0] == f"missing-wait (read after write): floats in {broken} (sm_90)"
    assert "IMAD.WIDE" in lines[2]
    assert lines[4].endswith("wait for counter 0")
    assert any(line.endswith("set stall 4") for line in lines)
    assert " findings in 8 kernels for sm_90: " in lines[-1]


def test_the_fixes_restore_the_cubin(run, broken, tmp_path):
    (report,) = run("sass", "check", broken, "--json").documents
    changes, mended = tmp_path / "changes.jsonl", tmp_path / "mended.cubin"
    changes.write_text(
        "\n".join(json.dumps(each) for found in report["findings"] for each in found["changes"])
    )
    assert run("sass", "patch", broken, "-o", mended, "--from", changes).status == 0
    assert mended.read_bytes() == CUBIN.read_bytes()


def test_one_kernel_is_selected(run, broken):
    assert run("sass", "check", broken, "--kernel", "floats").status == 1
    other = run("sass", "check", broken, "--kernel", "doubles")
    assert (other.status, other.stdout.partition(":")[0]) == (0, "no findings in 1 kernel for sm_90")


def test_other_architectures_are_unvalidated(run):
    cubin = FIXTURES / "cuda13_sm_120a.cubin"
    assert "unvalidated: sm_120a" in run("sass", "check", cubin).stdout
    (report,) = run("sass", "check", cubin, "--json").documents
    assert (report["validated"], report["unvalidated"]) == (False, ["sm_120a"])
    assert report["analysed"] + sum(report["unanalysed"].values()) == report["instructions"]


def test_another_architecture_is_not_held_to_hoppers_longer_latencies(run):
    assert run("sass", "check", FIXTURES / "cuda11_sm_75.cubin").status == 0


def test_a_name_stays_text(run, broken):
    broken.write_bytes(broken.read_bytes().replace(b"floats", b"f\x1b[2Js"))
    result = run("sass", "check", broken)
    assert "f\\x1b[2Js" in result.stdout
    assert "\x1b" not in result.stdout


@pytest.mark.parametrize("content", [b"", b"not a cubin", HOPPER.read_bytes()[:1000]], ids=len)
def test_trouble_is_one_line(run, tmp_path, content):
    (path := tmp_path / "bad.cubin").write_bytes(content)
    result = run("sass", "check", path)
    assert (result.status, result.stdout, result.stderr.count("\n")) == (2, "", 1)


def assert_no_verdict(run, *arguments):
    result = run("sass", "check", *arguments)
    assert (result.status, result.stdout.partition(":")[0]) == (2, "no verdict")
    assert "a hazard may lie in the code that was not analysed" in result.stderr
    (report,) = run("sass", "check", *arguments, "--json").documents
    assert (report["clean"], report["findings"]) == (False, [])
    return result


def test_an_instruction_that_was_not_analysed_denies_the_all_clear(run, tmp_path):
    axpy, image = kernel_named("axpy"), bytearray(HOPPER.read_bytes())
    image[axpy.file_offset : axpy.file_offset + 2] = b"\xff\x7f"  # No opcode has these bits.
    (path := tmp_path / "illegal.cubin").write_bytes(image)
    assert "1 not analysed: nvdisasm rejects it" in assert_no_verdict(run, path, "--kernel", "axpy").stdout


def test_a_distance_that_only_hopper_is_known_to_forbid_denies_the_all_clear(run, tmp_path):
    cubin, path = FIXTURES / "cuda11_sm_86.cubin", tmp_path / "hasty.cubin"
    assert run("sass", "check", cubin).status == 0
    kernel, compare = next(
        (kernel, each)
        for kernel in read_kernels(cubin)
        for each in kernel.instructions
        if each.text.startswith("ISETP") and each.control.stall == 13
    )
    edit = f"{compare.offset:#x}:stall=5"
    assert run("sass", "patch", cubin, "-o", path, "--kernel", kernel.name, edit).status == 0
    assert "its latency on sm_86 is not known" in assert_no_verdict(run, path).stdout


@pytest.mark.usefixtures("cuobjdump")
def test_an_architecture_that_is_left_out_denies_the_all_clear(run, monkeypatch):
    assert run("sass", "check", FATBIN).status == 0
    monkeypatch.setattr(files, "KNOWN_SMS", (90,))
    assert "has code for sm_80 too, which is left out" in assert_no_verdict(run, FATBIN).stderr
    assert run("sass", "check", FATBIN, "--arch", "sm_90").status == 0


@pytest.mark.parametrize("name", ["cuda12_sm_100a.cubin", "cuda13_sm_120a.cubin"])
def test_blackwells_plain_kernels_are_analysed_whole(run, name):
    assert run("sass", "check", FIXTURES / name).status == 0

"""The verb and its views. The engine's own cycle counts are tested elsewhere."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from pushtrace.sass.cubin.control import NOP, word_bytes
from pushtrace.sass.cubin.disassembly import Line
from pushtrace.sass.cubin.files import read_kernels
from pushtrace.sass.cubin.kernel import Kernel
from pushtrace.sass.predict import kernels as predict_kernels
from pushtrace.sass.predict.json_output import report_json
from pushtrace.sass.predict.options import LaunchOptions, parse_argument
from pushtrace.sass.predict.page import page_html
from pushtrace.sass.predict.paths import Launch
from pushtrace.sass.predict.prediction import WAIT_ORDER, Cause, Issue, Issues, Prediction, Wait, WarpRun
from pushtrace.sass.predict.profile import profile_of
from pushtrace.sass.predict.report import WAITS, KernelReport
from pushtrace.sass.predict.svg import pipeline_svg
from pushtrace.sass.predict.text import report_lines
from pushtrace.sass.predict.text_picture import picture_lines
from tests.sass.samples import FATBIN, FIXTURES, HOPPER, TILE, kernel_named

LISTINGS = Path(__file__).with_name("listings")
TRITON_PRODUCT = Path(__file__).parents[1] / "driver/kernels/product.cubin"
AXPY = (HOPPER, "--kernel", "axpy")
TEXTS = ["LDS R0, [R1]", "@P0 FADD R2, R0, R0", "NOP", "EXIT"]
STALL, OTHER = Wait(Cause.STALL, 1), Wait(Cause.SCHEDULER, 1)

with_text = pytest.mark.usefixtures("nvdisasm")


def in_columns(issues):
    positions, cycles, waits, done = zip(*issues, strict=True)
    waited = [
        [sum(each.cycles for each in row if each.cause is cause) for cause in WAIT_ORDER] for row in waits
    ]
    producers = [sum(each.producer or 0 for each in row) for row in waits]
    return Issues(*map(np.array, (positions, cycles, done, waited, producers)))


def by_hand(latency: int = 6, name: str = "k", texts: list[str] = TEXTS) -> KernelReport:
    """Warp 0 loads and ends. Warp 4, of the same sub-core, loads and adds twice."""
    load = Wait(Cause.COUNTER, latency - 2, 0)
    issues = [Issue(0, 1, (OTHER,), 1 + latency), Issue(1, 1 + latency, (STALL, load), 5 + latency)]
    issues += [Issue(1, 3 + latency, (STALL,), 7 + latency), Issue(3, 4 + latency, (), 4 + latency)]
    runs = [
        WarpRun(0, 0, in_columns([Issue(0, 0, (), latency), Issue(3, 2, (STALL,), 2)]), []),
        WarpRun(4, 0, in_columns(issues), [(1, 100), (1, 102), (1, 107)]),
    ]
    kernel = Kernel(name, "sm_90", word_bytes(NOP) * 4, name, lambda: [Line(text, ()) for text in texts])
    profile = profile_of(Prediction(5 + latency, runs, [], {}))
    return KernelReport(kernel, Launch(), "H100", "l1", 5 + latency, [name], profile, profile.last_warp)


def words(lines) -> list[str]:
    return [" ".join(line.split()) for line in lines]


def predicted(run, *arguments) -> dict:
    result = run("sass", "predict", *arguments, "--json")
    assert result.status == 0, result.stderr
    (document,) = result.documents
    return document


def test_the_totals():
    document = json.loads(report_json(by_hand(), with_issues=True))
    load, add, _ = document["instructions"]
    assert (document["issued"], document["followed_warp"]) == (6, 4)
    assert document["waits"] == dict.fromkeys(Cause, 0) | {"stall": 3, "counter": 4, "scheduler": 1}
    assert document["sub_cores"] == [{"sub_core": 0, "warps": [0, 4], "issued": 6}]
    assert (load["count"], load["issue"], load["followed"]["count"], load["followed"]["issue"]) == (
        2,
        0,
        1,
        1,
    )
    assert (add["waits"], add["producers"]) == ({"stall": 2, "counter": 4}, [{"offset": 0, "cycles": 4}])
    assert document["runs"][1]["issues"][1]["waits"][1] == {"cause": "counter", "cycles": 4, "producer": 0}


def test_the_report():
    lines = words(report_lines(by_hand()))
    assert "0 6 54.5% 0 4" in lines
    assert "FADD 0010 FADD 0010 2 2 to 5 2 to 5" in lines
    assert lines[-3].startswith("######## 72.7% 2 7 0010 ")
    assert lines[-3].endswith("@P0 FADD R2, R0, R0 2 counter: LDS 0000, 1 stall")
    assert lines[-2] == "... 1 instruction not run"


def test_the_text_picture():
    assert [line[22:] for line in picture_lines(by_hand(), None)[-8:]] == [
        "0         10",
        "#s#       .",
        "w#scccc#s##",
        "-----------",
        "w#=====   .  0000 LDS R0, [R1]",
        ". scccc#===  0010 @P0 FADD R2, R0, R0",
        ".       s#=  0010 @P0 FADD R2, R0, R0",
        ".         #  0030 EXIT",
    ]


def test_a_window_within_a_wait_shows_it_and_its_load():
    rows = words(picture_lines(by_hand(), range(4, 6))[-2:])
    assert rows == ["1 == 0000 LDS R0, [R1]", "7 cc 0010 @P0 FADD R2, R0, R0"]


def test_a_picture_is_bounded_and_leaves_out_idle_cycles():
    assert "... no warp issues in cycles 80 to 479" in words(picture_lines(by_hand(500), range(1000)))
    assert "Cycles 7 to 2,006 of 1,000,005." in pipeline_svg(by_hand(10**6), range(7, 10**6))


def test_every_cause_can_be_told_apart():
    assert [category.name for category in WAITS.values()] == list(Cause)
    assert len({each.colour for each in WAITS.values()}) == len(Cause)
    assert len({each.letter for each in WAITS.values()}) == len(Cause)


def test_names_stay_text():
    name = '<b a="1">&\x1b[2J'
    report = by_hand(name=name, texts=[f"{text} {name}" for text in TEXTS])
    picture = ElementTree.fromstring(pipeline_svg(report, None))
    assert '<b a="1">&\\x1b[2J' in "".join(picture.itertext())
    assert any("waits 4 cycles (counter: LDS 0000)" in text for text in picture.itertext())
    assert "<b " not in page_html(report, None)
    assert all(line.isprintable() for line in (*report_lines(report), *picture_lines(report, None)))


@pytest.mark.parametrize(
    ("text", "bits"),
    [("3=010", 10), ("3=-1", -1), ("0=0x1e0", 0x1E0), ("2=1.5", 0x3FC0_0000), ("0=-2e0", 0xC << 60)],
)
def test_an_argument_has_its_parameters_size(text, bits):
    index, value = parse_argument(text)
    assert LaunchOptions(None, {}, {}, {index: value}, None).launch(kernel_named("axpy")).arguments == {
        index: bits
    }


@with_text
def test_an_argument_gives_a_loops_count(run):
    document = predicted(run, *AXPY, "--arg", "3=160", "--arg", "2=0.5", "--loads-from", "hbm")
    assert {each["offset"]: each["count"] for each in document["instructions"]}[0xC0] == 160 // 32
    assert document["cycles"] > predicted(run, *AXPY, "--arg", "3=160")["cycles"]


def test_the_block_that_a_kernel_requires_is_the_default():
    kernel = next(read_kernels(TRITON_PRODUCT))
    assert LaunchOptions(None, {}, {}, {}, None).launch(kernel).block == kernel.info().block != (32, 1, 1)


@with_text
def test_a_listing_is_known_by_its_content(run, tmp_path):
    (tmp_path / "chain.txt").write_text((LISTINGS / "chain.sass").read_text())
    document = predicted(run, tmp_path / "chain.txt")
    issues = [each["issue"] for each in document["instructions"] if each["text"].startswith("FFMA")]
    assert (document["kernel"], document["warps"], issues[-1] - issues[0]) == ("chain", 1, 31 * 4)
    assert "one warp" in document["assumptions"][0]
    assert len(document["runs"][0]["clocks"]) == 2


@with_text
def test_every_cycle_of_every_warp_is_accounted_for(run):
    document = predicted(run, *AXPY, "--block", "48,4", "--loop", "0x60=3", "--warp", 1, "--issues")
    assert (document["warps"], document["block"], document["followed_warp"]) == (6, [48, 4, 1], 1)
    assert {each["offset"]: each["count"] for each in document["instructions"]}[0xC0] == 6 * 3
    for warp in document["runs"]:
        assert len(warp["issues"]) + sum(warp["waits"].values()) == warp["cycles"] <= document["cycles"]


@with_text
@pytest.mark.parametrize("option", ["--offsets", "--range"])
def test_a_range_of_offsets(run, option):
    document = predicted(run, *AXPY, option, "0x60-0x80")
    assert [each["offset"] for each in document["instructions"]] == [0x60, 0x70, 0x80]


@with_text
def test_one_kernels_refusal_is_a_warning(run):
    result = run("sass", "predict", HOPPER, "--json")
    (document,) = result.documents
    assert result.status == 0
    assert TILE in [each["kernel"] for each in document["kernels"]]
    assert "--loop" in {each["kernel"]: each["reason"] for each in document["refused"]}["axpy"]
    assert "pushtrace: axpy is not predicted: " in result.stderr


@with_text
def test_many_kernels_need_a_choice(run, monkeypatch):
    monkeypatch.setattr(predict_kernels, "MOST_KERNELS", 2)
    result = run("sass", "predict", HOPPER)
    assert (result.status, "choose with --kernel among choose, " in result.stderr) == (2, True)


@with_text
@pytest.mark.usefixtures("cuobjdump")
def test_a_fat_binary_gives_its_code_for_hopper(run):
    assert predicted(run, FATBIN, "--kernel", "axpy", "--loop", 2)["arch"].startswith("sm_90")


@with_text
@pytest.mark.parametrize("name", ["axpy.svg", "axpy.html"])
def test_a_picture_is_replaced_only_by_force(run, tmp_path, name):
    command = "sass", "predict", *AXPY, "--loop", 2, "-o", tmp_path / name
    assert run(*command).stdout.endswith(f"wrote {tmp_path / name}\n")
    assert "<script" not in (tmp_path / name).read_text()
    assert run(*command).status == 2
    assert len(run(*command, "-f", "--json", "--cycles", "5-9").documents) == 1
    assert "Cycles 5 to 9 of" in (tmp_path / name).read_text()


@with_text
@pytest.mark.parametrize(
    ("arguments", "cure"),
    [
        (AXPY, "--loop"),
        ((FIXTURES / "cuda11_sm_86.cubin",), "compile it with -arch=sm_90"),
        ((HOPPER, "--arch", "ampere"), "only sm_90 and sm_90a"),
        ((HOPPER, "--kernel", "absent"), "choose from"),
        ((HOPPER, "--arg", "0=1"), "--arg is for one kernel"),
        ((HOPPER, "--warp", "3"), "none of the 3 kernels"),
        ((FIXTURES / "kernels.ptx",), "nvcc -cubin"),
        ((*AXPY, "--warps", "33"), "1<=x<=32"),
        ((*AXPY, "--warps", "2", "--block", "64"), "keep one"),
        ((*AXPY, "--block", "64,32"), "1 to 1024 threads"),
        ((*AXPY, "--loop", "0"), "N from 1"),
        ((*AXPY, "--loop", "0060=2"), "such as 0x1a0"),
        ((*AXPY, "--loop", "0x64=2"), "a multiple of 0x10"),
        ((*AXPY, "--branch", "0xe0=yes"), "OFFSET=taken"),
        ((*AXPY, "--arg", "3"), "INDEX=VALUE"),
        ((*AXPY, "--arg", "4=1.5"), "0 to 3"),
        ((*AXPY, "--arg", "3=0x100000000"), "32 bits"),
        ((*AXPY, "--arg", "2=1e39"), "its bits"),
        ((*AXPY, "--offsets", "0x80-0x60"), "lower offset first"),
        ((*AXPY, "--offsets", "0x80-0x6000"), "to 0x1f0"),
        ((*AXPY, "--loop", "1", "--warp", "1"), "--warp among 0,"),
        ((*AXPY, "--loop", "1", "--cycles", "90000-"), "--cycles that begin"),
        ((*AXPY, "--picture", "--json"), "-o"),
        ((*AXPY, "--issues"), "--json"),
        ((*AXPY, "-o", "picture.png"), ".svg or .html"),
        ((*AXPY, "--machine", "absent.json"), "absent.json"),
    ],
    ids=lambda value: None if isinstance(value, tuple) else value,
)
def test_trouble_is_one_line_with_the_cure(run, arguments, cure):
    result = run("sass", "predict", *arguments)
    assert (result.status, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert cure in result.stderr


@with_text
def test_a_closed_pipe_ends_quietly():
    command = [sys.executable, "-m", "pushtrace", "sass", "predict", *AXPY, "--loop", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)

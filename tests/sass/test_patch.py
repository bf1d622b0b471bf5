"""`sass patch` changes the fields that it is given, and no other bit."""

import json
from pathlib import Path

import pytest

from pushtrace.sass.cubin.control import Control
from tests.cli.runner import Run
from tests.sass.samples import FATBIN, FIXTURES, HOPPER, TILE, kernel_named


@pytest.fixture
def out(tmp_path: Path) -> Path:
    return tmp_path / "out.cubin"


@pytest.fixture
def unverified(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("PUSHTRACE_NVDISASM", "/nowhere")


def changed_bits(path: Path) -> set[int]:
    difference = int.from_bytes(path.read_bytes(), "little") ^ int.from_bytes(HOPPER.read_bytes(), "little")
    return {bit for bit in range(difference.bit_length()) if difference >> bit & 1}


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.cubin")), ids=lambda path: path.stem)
def test_an_empty_patch_is_byte_identical(run: Run, path: Path, out: Path) -> None:
    assert run("sass", "patch", path, "-o", out) == (0, f"wrote {out}, with 0 instructions changed\n", "")
    assert out.read_bytes() == path.read_bytes()


@pytest.mark.usefixtures("nvdisasm")
def test_one_field(run: Run, out: Path) -> None:
    result = run("sass", "patch", HOPPER, "-o", out, "--kernel", "axpy", "0xc0:stall=4")
    assert (result.status, result.stderr) == (0, "")
    assert result.stdout.startswith("[s5  y       b2     ] → [s4  y       b2     ]  at 0xc0 in axpy\n")
    assert changed_bits(out) == {(kernel_named("axpy").file_offset + 0xC0) * 8 + 105}


@pytest.mark.usefixtures("unverified")
def test_every_field_and_a_range(run: Run, out: Path) -> None:
    edits = ["0x30-0x50:stall=13,yield=1", "0x40:write_counter=none,read_counter=4,wait=0+5,reuse=2,stall=0"]
    result = run("sass", "patch", HOPPER, "-o", out, "--kernel", "tile(", *edits, "0x30:wait=none")
    assert "not verified" in result.stderr
    before, after = kernel_named(TILE).controls, kernel_named(TILE, out).controls
    assert after[3:6] == [Control(13, True, 2), Control(0, True, None, 4, 0b100001, 2), Control(13, True, 3)]
    assert (after[:3], after[6:]) == (before[:3], before[6:])
    assert all(105 <= bit % 128 < 125 for bit in changed_bits(out))


@pytest.mark.usefixtures("unverified")
def test_the_lines_of_show_can_be_changed_and_fed_back(run: Run, out: Path, tmp_path: Path) -> None:
    lines = run("sass", "show", HOPPER, "--json").documents
    wanted = [each | {"stall": 9} if each["offset"] == 0x20 else each for each in lines]
    (tmp_path / "edits").write_text("\n".join(map(json.dumps, wanted)) + "\n\n")
    assert (
        "3 instructions changed"
        in run("sass", "patch", HOPPER, "-o", out, "--from", tmp_path / "edits").stdout
    )
    assert [each["stall"] for each in run("sass", "show", out, "--json").documents] == [
        each["stall"] for each in wanted
    ]


EDIT = {"kernel": "axpy", "arch": "sm_90", "offset": 32.0, "stall": 9.0}


@pytest.mark.usefixtures("unverified")
@pytest.mark.parametrize(
    "content",
    [
        json.dumps(EDIT, indent=2).encode(),
        json.dumps([EDIT]).encode(),
        f"{json.dumps(EDIT)}\r\n".encode("utf-16"),
    ],
    ids=["indented", "array", "utf-16"],
)
def test_edits_as_other_programs_write_them(run: Run, out: Path, tmp_path: Path, content: bytes) -> None:
    (tmp_path / "edits").write_bytes(content)
    assert run("sass", "patch", HOPPER, "-o", out, "--from", tmp_path / "edits").status == 0
    assert kernel_named("axpy", out).controls[2].stall == 9


def test_edits_for_another_architecture_are_refused(run: Run, out: Path, tmp_path: Path) -> None:
    (tmp_path / "edits").write_text(json.dumps(EDIT | {"arch": "sm_80"}))
    result = run("sass", "patch", HOPPER, "-o", out, "--from", tmp_path / "edits")
    assert (result.status, out.exists()) == (2, False)
    assert "an edit is for sm_80" in result.stderr


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ("40:stall=1", "is not an edit"),
        ("0x40", "is not an edit"),
        ("0x48:stall=1", "no instruction at 0x48"),
        ("0x0-0xfffffffff0:stall=1", "no instruction at 0xfffffffff0"),
        ("0x0-0x18:stall=1", "no instruction at 0x18"),
        ("0x80-0x40:stall=1", "ends before it starts"),
        ("0x40:stall=16", "stall cannot be 16"),
        ("0x40:stall=true", "stall cannot be true"),
        ("0x40:stall", 'stall cannot be ""'),
        ("0x40:wait=6", "wait cannot be [6]"),
        ("0x40:write_counter=7", "0 to 5, or none"),
        ("0x40:speed=1", "'speed' is no control field"),
        ("0x0:stall=12", "at 0x0 in axpy, stall 12 is encoded only with yield"),
    ],
)
def test_bad_edits(run: Run, out: Path, edit: str, message: str) -> None:
    result = run("sass", "patch", HOPPER, "-o", out, "--kernel", "axpy", edit)
    assert (result.status, result.stderr.count("\n"), out.exists()) == (2, 1, False)
    assert message in result.stderr


@pytest.mark.parametrize(
    "line", [b"[1]", b"\xff", b"[" * 9999, b'{"offset": "0", "stall": 1}', b'{"offset": 0, "stal": 1}']
)
def test_bad_lines(run: Run, out: Path, tmp_path: Path, line: bytes) -> None:
    (tmp_path / "edits").write_bytes(b"\n" + line)
    result = run("sass", "patch", HOPPER, "-o", out, "--from", tmp_path / "edits")
    assert (result.status, out.exists()) == (2, False)
    assert "edits, line 2: it " in result.stderr


@pytest.mark.usefixtures("nvdisasm")
def test_what_nvdisasm_rejects_is_not_written(run: Run, out: Path) -> None:
    result = run("sass", "patch", HOPPER, "-o", out, "--kernel", "axpy", "0xd0:write_counter=1")
    assert (result.status, out.exists()) == (2, False)
    assert "nvdisasm rejects `STG.E" in result.stderr


def test_the_file_and_the_kernel_must_be_clear(run: Run, out: Path) -> None:
    assert "name one with --kernel" in run("sass", "patch", HOPPER, "-o", out, "0x0:stall=2").stderr
    assert not out.exists()


@pytest.mark.usefixtures("unverified", "cuobjdump")
class TestFatBinary:
    EDIT = ("--kernel", "axpy", "--arch", "sm_90", "0xc0:stall=9")

    def test_its_cubin_is_written_or_a_copy_of_it(self, run: Run, out: Path) -> None:
        copy = out.with_suffix(".fatbin")
        assert [run("sass", "patch", FATBIN, "-o", each, *self.EDIT).status for each in (out, copy)] == [0, 0]
        assert kernel_named("axpy", out).controls[0xC].stall == 9
        assert out.read_bytes() in copy.read_bytes()
        assert sum(old != new for old, new in zip(FATBIN.read_bytes(), copy.read_bytes(), strict=True)) == 1

    def test_the_architecture_must_be_clear(self, run: Run, out: Path) -> None:
        result = run("sass", "patch", FATBIN, "-o", out, "--kernel", "axpy", "0xc0:stall=9")
        assert "any of sm_80, sm_90: name one with --arch" in result.stderr
        assert "has several cubins to choose from" in run("sass", "patch", FATBIN, "-o", out).stderr

    def test_a_compressed_one_gives_only_its_cubin(self, run: Run, out: Path) -> None:
        path = FIXTURES / "compressed.fatbin"
        assert "compressed, so it" in run("sass", "patch", path, "-o", out.with_suffix(""), *self.EDIT).stderr
        assert run("sass", "patch", path, "-o", out, *self.EDIT).status == 0
        assert kernel_named("axpy", out).controls[0xC].stall == 9


def test_nothing_is_overwritten_unasked(run: Run, out: Path) -> None:
    out.write_text("mine")
    assert (run("sass", "patch", HOPPER, "-o", out).status, out.read_text()) == (2, "mine")
    assert run("sass", "patch", HOPPER, "-o", out, "-f").status == 0
    assert "is one of the inputs" in run("sass", "patch", out, "-o", out, "-f").stderr

"""Each kind of file, whole and broken, and each way in which NVIDIA's programs can let us down."""

import os
import random
import subprocess
from pathlib import Path

import pytest

from pushtrace.errors import PushtraceError
from pushtrace.sass import tools
from pushtrace.sass.cubin import cache, files
from pushtrace.sass.cubin.control import NOP, words_of
from pushtrace.sass.cubin.disassembly import disassemble_code, disassemble_words
from pushtrace.sass.cubin.files import read_kernels
from tests.cli.runner import Run
from tests.sass.samples import FATBIN, FIXTURES, HOPPER, NAMES, kernel_named

SM_AT = 49
"""In the header of a cubin from CUDA 13."""


def refusal(run: Run, *arguments: object) -> str:
    result = run("sass", "show", *arguments)
    assert (result.status, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    return result.stderr


def program(path: Path, script: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o700)
    return path


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.cubin")), ids=lambda path: path.stem)
def test_cubins_of_each_release(path: Path) -> None:
    kernels = list(read_kernels(path))
    assert {(each.name, each.arch) for each in kernels} == {(name, path.stem[7:]) for name in NAMES}
    assert [each.size for each in kernel_named("axpy", path).info().parameters] == [8, 8, 4, 4]


@pytest.mark.usefixtures("cuobjdump")
class TestContainers:
    @pytest.mark.parametrize(
        ("arch", "expected"), [(None, ["sm_80", "sm_90"]), ("sm_90", ["sm_90"]), ("Ampere", ["sm_80"])]
    )
    def test_a_fat_binary(self, arch: str | None, expected: list[str]) -> None:
        assert [each.arch for each in read_kernels(FATBIN, arch=arch, name="axpy")] == expected

    @pytest.mark.parametrize("flag", ["-shared", "-c", "-O0"], ids=["library", "object", "executable"])
    def test_host_files(self, flag: str, tmp_path: Path) -> None:
        embed = rf".section .nv_fatbin,\"a\"; .balign 8; .incbin \"{FATBIN}\"; .previous"
        source = f'__asm__("{embed}");\nint main(void) {{ return 0; }}'
        subprocess.run(["cc", "-xc", "-", flag, "-o", tmp_path / "-a b"], input=source.encode(), check=True)
        found = {each.name: each.code for each in read_kernels(tmp_path / "-a b", arch="hopper")}
        assert found == {each.name: each.code for each in read_kernels(FATBIN, arch="90")}
        assert set(found) == NAMES

    def test_what_has_no_code_to_show(self, run: Run, tmp_path: Path) -> None:
        (cut := tmp_path / "cut.fatbin").write_bytes(FATBIN.read_bytes()[:3000])
        assert "cut.fatbin is cut short or damaged" in refusal(run, cut)
        assert "holds no GPU code" in refusal(run, "/bin/sh")
        assert "PTX at most" in refusal(run, FIXTURES / "ptx_only.fatbin")
        assert "has code for sm_80, sm_90, not for ada" in refusal(run, FATBIN, "--arch", "ada")
        assert "choose from choose, tile, axpy" in refusal(run, FATBIN, "--kernel", "gemm")


def test_foreign_files(run: Run, tmp_path: Path) -> None:
    (tmp_path / "empty").touch()
    os.mkfifo(tmp_path / "pipe")
    assert "is not a cubin, fat binary" in refusal(run, FIXTURES / "kernels.ptx")
    assert "empty is empty" in refusal(run, tmp_path / "empty")
    assert "not a regular file" in refusal(run, tmp_path / "pipe")
    assert "No such file" in refusal(run, tmp_path / "missing")
    assert "holds no *.pushtrace file" in refusal(run, tmp_path)


def test_bad_selections(run: Run) -> None:
    assert "'sm_61' is not a known architecture" in refusal(run, HOPPER, "--arch", "sm_61")
    assert "has code for sm_90, not for sm_90a" in refusal(run, HOPPER, "--arch", "sm_90a")
    assert "is not a recording" in refusal(run, HOPPER, "--calls", "3")


@pytest.mark.parametrize("sm", [70, 200])
def test_an_unknown_architecture(run: Run, tmp_path: Path, sm: int) -> None:
    image = bytearray(HOPPER.read_bytes())
    image[SM_AT] = sm
    (path := tmp_path / "other.cubin").write_bytes(image)
    assert f"is for sm_{sm}, which is not a known architecture" in refusal(run, path)


def test_a_cubin_past_the_limit_is_not_read(run: Run, tmp_path: Path) -> None:
    (path := tmp_path / "huge.cubin").write_bytes(HOPPER.read_bytes())
    os.truncate(path, files.LARGEST_CUBIN + 1)
    assert "has more than 1 GiB" in refusal(run, path)


@pytest.mark.parametrize("length", [20, 63, 64, 2000, 8000, -1])
def test_a_truncated_cubin(run: Run, tmp_path: Path, length: int) -> None:
    (path := tmp_path / "cut.cubin").write_bytes(HOPPER.read_bytes()[:length])
    assert "is damaged" in refusal(run, path)


def test_damage_anywhere_is_shown_or_refused(run: Run, tmp_path: Path) -> None:
    original, dice, statuses = HOPPER.read_bytes(), random.Random(1), set()
    for _ in range(60):
        image = bytearray(original)
        for place in dice.sample(range(len(image)), 12):
            image[place] = dice.choice([0, 0x7F, 0xFF, dice.randrange(256)])
        (path := tmp_path / "damaged.cubin").write_bytes(image)
        statuses.add(run("sass", "show", path, "--no-text").status)
    assert statuses == {0, 2}


def test_a_name_stays_text(run: Run, tmp_path: Path) -> None:
    (path := tmp_path / "odd.cubin").write_bytes(HOPPER.read_bytes().replace(b"choose", b"\x1b[2J\n\xff"))
    for options in ([], ["--summary"], ["--json"], ["--kernel", "absent"]):
        result = run("sass", "show", path, "--no-text", *options)
        assert "[2J" in result.stdout + result.stderr
        assert "\x1b" not in result.stdout + result.stderr


class TestNvdisasm:
    def test_the_order_of_search(self, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
        places = [tmp_path / name for name in ("chosen", "path", "home/bin", "site/nvidia/cu13/bin")]
        found = [program(place / "tool", "") for place in places]
        monkeypatch.setattr("sys.path", [str(tmp_path / "site")])
        assert tools.find_tool("tool") == found[3]
        monkeypatch.setenv("CUDA_HOME", str(tmp_path / "home"))
        assert tools.find_tool("tool") == found[2]
        monkeypatch.setenv("PATH", str(places[1]))
        assert tools.find_tool("tool") == found[1]
        monkeypatch.setenv("PUSHTRACE_TOOL", str(found[0]))
        assert tools.find_tool("tool") == found[0]
        with pytest.raises(tools.MissingToolError, match=r"pushtrace\[sass\]"):
            tools.find_tool("other-tool")

    def test_without_it_the_fields_are_shown(self, run: Run, monkeypatch: pytest.MonkeyPatch) -> None:
        monkeypatch.setenv("PUSHTRACE_NVDISASM", "/nowhere")
        result = run("sass", "show", HOPPER, "--kernel", "axpy", "--json")
        assert result.status == 0
        assert "shown without text, since there is no nvdisasm at /nowhere" in result.stderr
        assert [(each["text"], each["stall"]) for each in result.documents[:2]] == [(None, 1), (None, 7)]

    @pytest.mark.parametrize(
        ("script", "reason"),
        [
            ("echo 'fatal : no luck' >&2; exit 1", "fatal : no luck"),
            ("kill -KILL $$", "signal 9"),
            ("echo hello", "its output is not a disassembly"),
        ],
    )
    def test_a_failing_one(
        self, run: Run, tmp_path: Path, monkeypatch: pytest.MonkeyPatch, script: str, reason: str
    ) -> None:
        monkeypatch.setenv("PUSHTRACE_NVDISASM", str(program(tmp_path / "nvdisasm", script)))
        message = refusal(run, HOPPER)
        assert f"nvdisasm failed ({reason})" in message
        assert "--no-text" in message

    def test_one_that_hangs(self, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
        monkeypatch.setenv("PUSHTRACE_NVDISASM", str(program(tmp_path / "nvdisasm", "exec sleep 60")))
        with pytest.raises(PushtraceError, match=r"did not finish in 0\.05 s"):
            tools.run_tool("nvdisasm", limit_s=0.05)

    @pytest.mark.usefixtures("nvdisasm")
    def test_it_runs_once_for_a_cubin_ever(
        self, run: Run, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        script = f'echo >> {tmp_path}/runs; exec {tools.find_tool("nvdisasm")} "$@"'
        monkeypatch.setenv("PUSHTRACE_NVDISASM", str(program(tmp_path / "nvdisasm", script)))
        assert run("sass", "show", HOPPER) == run("sass", "show", HOPPER)
        assert (tmp_path / "runs").read_text() == "\n"

    @pytest.mark.usefixtures("nvdisasm")
    def test_an_illegal_word_spoils_only_itself(self, run: Run, tmp_path: Path) -> None:
        axpy, image = kernel_named("axpy"), bytearray(HOPPER.read_bytes())
        image[axpy.file_offset + 16 : axpy.file_offset + 32] = b"\xff" * 16
        (path := tmp_path / "illegal.cubin").write_bytes(image)
        result = run("sass", "show", path, "--kernel", "axpy", "--json")
        assert result.status == 0
        assert "nvdisasm refused" in result.stderr
        expected = [None if each.offset == 16 else each.text for each in axpy.instructions]
        assert [each["text"] for each in result.documents] == expected

    @pytest.mark.usefixtures("nvdisasm")
    def test_bare_code_reads_as_its_cubin_does(self) -> None:
        kernels = list(read_kernels(HOPPER))[::-1]
        bare = disassemble_code([each.code for each in kernels], "sm_90")
        for kernel, lines in zip(kernels, bare, strict=True):
            assert lines == [
                line._replace(targets=()) if "BRX" in line.text else line for line in kernel.lines()
            ]

    @pytest.mark.usefixtures("nvdisasm")
    def test_words(self) -> None:
        first = words_of(kernel_named("axpy").code)[0]
        assert disassemble_words([first, 0, NOP]) == ["LDC R1, c[0x0][0x28]", None, "NOP"]

    def test_a_word_that_it_rejects_without_saying_where(self, monkeypatch: pytest.MonkeyPatch) -> None:
        def legal_texts(code: bytes, *_: object, **__: object) -> list[str]:
            if 1 in words_of(code):
                raise tools.ToolError("sh", 1, "Illegal instruction found")
            return ["NOP"] * (len(code) // 16)

        monkeypatch.setattr("pushtrace.sass.cubin.disassembly._legal_texts", legal_texts)
        assert disassemble_words([NOP, 1, NOP, NOP, 1]) == ["NOP", None, "NOP", "NOP", None]


class TestCache:
    @pytest.fixture(autouse=True)
    def _empty(self, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
        monkeypatch.setenv("PUSHTRACE_CACHE", str(tmp_path))

    def test_a_damaged_entry_is_made_again(self, tmp_path: Path) -> None:
        assert [cache.cached(b"q", lambda each=each: each) for each in "ab"] == ["a", "a"]
        (entry,) = tmp_path.rglob("*.z")
        entry.write_bytes(entry.read_bytes()[:-1])
        assert [cache.cached(b"q", lambda each=each: each) for each in "cd"] == ["c", "c"]

    @pytest.mark.parametrize("place", ["", "/dev/null/cache"], ids=["off", "unwritable"])
    def test_without_it_answers_still_come(self, place: str, monkeypatch: pytest.MonkeyPatch) -> None:
        monkeypatch.setenv("PUSHTRACE_CACHE", place)
        assert [cache.cached(b"q", lambda each=each: each) for each in "ab"] == ["a", "b"]

    def test_it_is_bounded(self, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
        monkeypatch.setattr(cache, "_LARGEST_BUCKET", 1000)
        for number in range(200):
            cache.cached(bytes([number]), random.Random(number).randbytes(300).hex)
        assert 4000 < sum(path.stat().st_size for path in tmp_path.rglob("*.z")) <= 16 * 1000

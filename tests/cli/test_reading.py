"""stats and dump: selection, the keys that scripts rely on, and what people are told."""

import platform
import subprocess
import time
from pathlib import Path

import pytest

from pushtrace.trace import layout
from tests.cli.runner import Run
from tests.trace.builder import START_NS, Builder, launch_commands, sample


@pytest.fixture
def ranks(tmp_path: Path) -> Path:
    sample(pid=100, rank=0).write(tmp_path)
    sample(pid=200, rank=1, start_ns=START_NS + 10**9).write(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("options", "first", "second"),
    [
        ("--calls 3", [3], [3]),
        ("--calls 2-4 --rank 1", [], [2, 3, 4]),
        ("--calls 5- --pid 100", [5, 6], []),
        ("--kernel scale(float", [3], [3]),
        ("--kernel _Z5", [3], [3]),
        ("--range step", [3], [3]),
        ("--range st*", [3], [3]),
        ("--range ste", [], []),
        ("--time 1s-", [], [1, 2, 3, 4, 5, 6]),
        ("--time 0-7us", [1, 2], []),
        ("--device 1", [4], [4]),
        ("--thread 2", [4], [4]),
    ],
)
def test_selection(run: Run, ranks: Path, options: str, first: list, second: list) -> None:
    lines = run("dump", ranks, "--level", "calls", "--json", *options.split()).documents
    expected = [(0, number) for number in first] + [(1, number) for number in second]
    assert [(line["rank"], line["call"]) for line in lines] == expected
    (stats,) = run("stats", ranks, "--json", *options.split()).documents
    assert sum(row["count"] for row in stats["calls"]) == len(expected)
    assert stats["bytes"] == sum(line["bytes"] for line in lines)


@pytest.mark.parametrize(
    "options", ["--calls 5-2", "--calls x", "--time 3", "--time 2-1", "--rank 7", "--thread a"]
)
def test_a_bad_selection(run: Run, ranks: Path, options: str) -> None:
    result = run("stats", ranks, *options.split())
    assert (result.status, result.stdout, result.stderr.count("\n")) == (2, "", 1)


def test_an_empty_selection_says_so(run: Run, ranks: Path) -> None:
    assert "no call matches" in run("dump", ranks, "--calls", "99").stderr


def test_lines_say_whose_they_are(run: Run, ranks: Path) -> None:
    lines = run("dump", ranks, "--calls", "3").stdout.splitlines()
    assert {line[:9] for line in lines[2:]} == {"rank 0 | ", "rank 1 | "}
    assert any(line.startswith("rank 1 | call 3") and "at 1000.009 ms" in line for line in lines)


@pytest.mark.parametrize(("mode", "doorbells"), [("relay", 0), ("trap", 4), ("watch", 4)])
def test_the_keys_of_stats(run: Run, tmp_path: Path, mode: str, doorbells: int) -> None:
    (stats,) = run("stats", sample(mode).write(tmp_path), "--json").documents
    expected = {"doorbells": doorbells, "entries": 4, "lost": 0, "complete": True, "mode": mode}
    assert stats.items() >= (expected | {"doorbells_observed": mode != "relay"}).items()
    assert stats["bytes"] == sum(row["bytes"] for row in stats["calls"])
    launches = {"api": "cuLaunchKernel", "count": 2, "entries": 2, "bytes": 2 * len(launch_commands(7))}
    assert stats["calls"][0].items() >= launches.items()


def test_the_keys_of_dump(run: Run, tmp_path: Path) -> None:
    path = sample().write(tmp_path)
    method = run("dump", path, "--json", "--level", "methods", "--calls", "5").documents[-1]
    expected = {"call": 5, "subchannel": 4, "offset": 0x300, "name": "LAUNCH_DMA", "values": [0x182]}
    assert method.items() >= expected.items()
    assert method["fields"]["DATA_TRANSFER_TYPE"] == "NON_PIPELINED"
    (raw,) = run("dump", path, "--json", "--level", "raw", "--calls", "3").documents
    assert (bytes.fromhex(raw["data"]), raw["attribution"]) == (launch_commands(7), "alone")
    (ioctl,) = run("dump", path, "--json", "--level", "ioctls", "--calls", "1").documents
    assert (ioctl["name"], ioctl["call"]) == ("NV_ESC_RM_CONTROL", 1)


def test_stats_by_range(run: Run, tmp_path: Path) -> None:
    builder = Builder()
    builder.launch()
    builder.mark("push", "epoch")
    for _ in range(3):
        builder.mark("push", "step", 1)
        builder.launch()
        builder.launch()
        builder.mark("pop", number=1)
    builder.launch()
    (stats,) = run("stats", builder.write(tmp_path), "--by", "range", "--json").documents
    rows = {row["range"]: (row["entered"], row["entries"]) for row in stats["calls"]}
    assert rows == {"step": (3, 6), "epoch": (1, 1), None: (0, 1)}
    assert '-- pop range "step"' in run("dump", tmp_path).stdout


def test_stats_by_line_passes_over_installed_code(run: Run, tmp_path: Path) -> None:
    builder = Builder()
    builder.stack(
        1,
        ("native", "/opt/libtorch_cuda.so", "10", "at::launch"),
        ("python", "/venv/lib/python3.12/site-packages/torch/nn.py", 5, "forward"),
        ("python", "/usr/lib/python3.12/contextlib.py", 81, "inner"),
        ("python", "/home/me/train.py", 12, "step"),
        ("python", "/home/me/train.py", 40, "<module>"),
    )
    builder.stack(2, ("native", "/lib/libcudart.so.13", "20", ""), ("native", "/gone/app", "4f0", "main"))
    for stack in (1, 1, 2):
        builder.launch(stack=stack)
    lines = run("stats", builder.write(tmp_path), "--by", "line").stdout.splitlines()
    assert [line.split("  ")[-1] for line in lines[-2:]] == [
        "/home/me/train.py:12 in step",
        "/gone/app+0x4f0 in main",
    ]


CALLERS = """#include <stdio.h>
void cudaLaunchKernel(void) { printf("%p ", __builtin_return_address(0)); }
void stub(void) __asm__("_Z22__device_stub__Z4fillvv");
void stub(void) { cudaLaunchKernel(); printf("%p ", __builtin_return_address(0)); }
void _Z4fillv(void) { stub(); printf("%p ", __builtin_return_address(0)); }
int main(void) {
    _Z4fillv();
    return 0;
}
"""


@pytest.mark.skipif(platform.system() != "Linux", reason="needs an ELF compiler")
@pytest.mark.parametrize(("debug", "line"), [("-gdwarf-4", 7), ("-gdwarf-5", 7), ("-g0", None)])
def test_stats_by_line_resolves_native_code(run: Run, tmp_path: Path, debug: str, line: int | None) -> None:
    source, program = tmp_path / "app.c", tmp_path / "app"
    source.write_text(CALLERS)
    subprocess.run(["cc", debug, "-no-pie", source, "-o", program], check=True)
    builder = Builder(boot_ns=time.time_ns())  # The program is older than its recording.
    addresses = subprocess.check_output([program], text=True).split()
    builder.stack(1, *(("native", program, address[2:], "") for address in addresses))
    builder.launch(stack=1)
    (row,) = run("stats", builder.write(tmp_path), "--by", "line", "--json").documents[0]["calls"]
    assert (row["file"], row["line"], row["function"]) == (str(source if line else program), line, "main")


INLINED = """#include <stdio.h>
void cudaLaunchKernel(void) { printf("%p ", __builtin_return_address(0)); }
void stub(void) __asm__("_Z22__device_stub__Z4fillvv");
void stub(void) { cudaLaunchKernel(); printf("%p ", __builtin_return_address(0)); }
__attribute__((always_inline)) extern inline void _Z4fillv(void) { stub(); }
int main(void) {
    if (puts("")) _Z4fillv();
    return 0;
}
"""


@pytest.mark.skipif(platform.system() != "Linux", reason="needs an ELF compiler")
def test_stats_by_line_names_the_launch_of_an_inlined_kernel_function(run: Run, tmp_path: Path) -> None:
    source, program = tmp_path / "app.c", tmp_path / "app"
    source.write_text(INLINED)
    subprocess.run(["cc", "-g", "-no-pie", source, "-o", program], check=True)
    builder = Builder(boot_ns=time.time_ns())
    addresses = subprocess.check_output([program], text=True).split()
    builder.stack(1, *(("native", program, address[2:], "") for address in addresses))
    builder.launch(stack=1)
    (row,) = run("stats", builder.write(tmp_path), "--by", "line", "--json").documents[0]["calls"]
    assert (row["line"], row["function"]) == (7, "main")


def test_stats_by_line_needs_stacks(run: Run, tmp_path: Path) -> None:
    result = run("stats", Builder().write(tmp_path), "--by", "line")
    assert (result.status, "record --stacks" in result.stderr) == (2, True)


def test_a_pause_is_shown_and_its_launches_are_not(run: Run, tmp_path: Path) -> None:
    builder = Builder()
    builder.pause()
    builder.call("cuModuleLoad", flags=layout.WHILE_PAUSED)
    builder.launch(flags=layout.WHILE_PAUSED)
    builder.pause(False)
    builder.launch()
    builder.write(tmp_path)
    paused, setup, resumed, launch = run("dump", tmp_path, "--level", "calls").stdout.splitlines()[1:]
    assert ("recording paused" in paused, "kept set-up" in setup, "resumed" in resumed) == (True, True, True)
    assert launch.startswith("call 3")
    stats = run("stats", tmp_path).stdout
    assert "paused from 0.001 ms to 0.007 ms" in stats
    assert "not counted: 1 " in stats
    assert "was paused" in run("dump", tmp_path, "--json").stderr

"""A million launches: the memory that recording adds, the recording's size, and the time to read it."""

import json
import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import toolkit
from players import BASELINE, Player
from toolkit import ProgramError

LAUNCHES = 1_000_000
READING_LIMIT_S = 30
MIB = 1 << 20


def _memory_mib(pid: int) -> tuple[float, float]:
    """Peak resident memory, and page tables, which a mapped file grows and which are not counted in it."""
    status = Path(f"/proc/{pid}/status").read_text()
    peak, tables = (int(re.search(rf"{key}:\s*(\d+) kB", status)[1]) / 1024 for key in ("VmHWM", "VmPTE"))
    return peak, tables


def _launch_all(player: Player) -> tuple[float, float]:
    pid = player.ask("prepare")["pid"]
    samples, launches = [], 0
    while launches < LAUNCHES:
        launches = player.ask("bulk")["launches"]
        samples.append(_memory_mib(pid))
    peak, tables = map(max, zip(*samples, strict=True))
    return peak, tables


def _read(arguments: list[str], cores: list[int], output: Path) -> tuple[float, float]:
    """A verb's seconds and peak MiB. Call it on a thread of its own, whose cores the child inherits."""
    os.sched_setaffinity(0, cores)
    start = time.monotonic()
    with output.open("w") as file:
        reader = subprocess.Popen([*toolkit.PUSHTRACE, *arguments], stdout=file)
    limit = threading.Timer(READING_LIMIT_S, os.kill, [reader.pid, signal.SIGKILL])
    limit.start()
    _, status, usage = os.wait4(reader.pid, 0)
    limit.cancel()
    seconds = time.monotonic() - start
    reader.returncode = os.waitstatus_to_exitcode(status)
    if reader.returncode != 0 or not output.stat().st_size:
        raise ProgramError(f"{arguments[0]} gave no answer: status {reader.returncode} after {seconds:.1f} s")
    return seconds, usage.ru_maxrss / 1024


def figures(program: list[str], workspace: Path) -> Iterator[tuple[str, float]]:
    """Each figure as soon as it is known, so that a later failure does not take it along."""
    cores = sorted(os.sched_getaffinity(0))
    with (
        Player(program, BASELINE, workspace / "long-none") as plain,
        Player(program, "relay", workspace / "long-relay") as recorded,
        ThreadPoolExecutor(2) as pool,
    ):
        (plain_peak, plain_tables), (peak, tables) = pool.map(_launch_all, (plain, recorded))
        yield "peak RSS added, MiB", peak - plain_peak
        yield "page tables added, MiB", tables - plain_tables
        yield "memory added, MiB", peak + tables - plain_peak - plain_tables

        plain.dismiss()
        plain.wait()
        os.sched_setaffinity(recorded.process.pid, cores[:2])
        recorded.dismiss()
        start = time.monotonic()
        recorded.wait()
        yield "record's finishing on 2 cores, s", time.monotonic() - start

        trace, stats_file = str(recorded.trace), recorded.folder / "stats.json"
        middle = f"{LAUNCHES // 2}-{LAUNCHES // 2 + 9}"
        stats = pool.submit(_read, ["stats", trace, "--json"], cores[:2], stats_file)
        dump = pool.submit(_read, ["dump", trace, "--calls", middle], cores[-2:], recorded.folder / "dump")
        yield from zip(("stats on 2 cores, s", "stats, peak MiB"), stats.result(), strict=True)

        totals = json.loads(stats_file.read_text())
        if faults := recorded.faults_in(totals):
            raise ProgramError(f"the long recording is not whole, so its figures prove nothing: {faults}")
        on_disk = sum(path.stat().st_size for path in recorded.trace.iterdir())
        yield "commands, MiB", totals["bytes"] / MIB
        yield "size on disk over command bytes", on_disk / totals["bytes"]
        yield "dump --calls from the middle, s", dump.result()[0]

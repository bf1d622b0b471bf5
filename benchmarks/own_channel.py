"""What a launch and a copy cost on `pushtrace.driver`'s channels from Python, beside libcuda's from C.

    python benchmarks/own_channel.py [--rounds 7] [--copy-mib 256] [--json FILE]

The two take turns with the same kernel and the same sizes, in separate processes. A turn gives medians, and
the table their median and range. A run counts only if every launch ran and the copied data came back.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from players import BASELINE, Player
from toolkit import ProgramError

from pushtrace import PushtraceError
from pushtrace.driver import Batch, Channel, Device

HERE = Path(__file__).resolve().parent
CUBIN, KERNEL = HERE.parent / "tests/driver/kernels/plain.cubin", "_Z5scalePffi"
# As in own_channel.c.
WARM_UP, ROUND_TRIPS, CHAIN, CHAINS, COPIES, THREADS = 200, 1000, 200, 11, 3, 32
FACTOR = np.float32(1 + 2**-20)

MEASURES = {
    # The goal is for ours over CUDA's: at most that for a time, and at least for a bandwidth.
    "round_trip": ("one launch, until its end is seen", "µs", 0.7),
    "host": (f"host time for each of {CHAIN} kernels", "µs", 0.1),
    "whole": (f"whole time for each of {CHAIN} kernels", "µs", None),
    "up": ("copy from pinned memory", "GB/s", 0.98),
    "down": ("copy to pinned memory", "GB/s", 0.98),
}

Turn = dict[str, float]


def timed(channel: Channel, batch: Batch) -> tuple[float, float]:
    """The microseconds until it was submitted, and until it had ended."""
    start = time.perf_counter_ns()
    submission = batch.submit()
    submitted = time.perf_counter_ns()
    channel.wait(submission)
    return (submitted - start) / 1e3, (time.perf_counter_ns() - start) / 1e3


class Ours:
    def __init__(self, gpu: Device, copy_bytes: int) -> None:
        self._gpu, self.launches = gpu, 0
        kernel, self.cell = gpu.load(CUBIN).kernel(KERNEL), gpu.allocate(np.float32([1]))
        self._single, self._chain = gpu.compute.batch(), gpu.compute.batch()
        for batch in [self._single] + [self._chain] * CHAIN:
            batch.launch(kernel, 1, THREADS, self.cell, FACTOR, 1)
        self._pinned, video = gpu.allocate(copy_bytes, "host"), gpu.allocate(copy_bytes)
        self._numbers = np.arange(copy_bytes // 4, dtype=np.uint32)
        self._pinned.write(self._numbers)
        self._up = gpu.upload.batch().copy(video, self._pinned)
        self._down = gpu.download.batch().copy(self._pinned, video)

    def take_turn(self) -> Turn:
        gpu, compute = self._gpu, self._gpu.compute
        round_trips = [timed(compute, self._single)[1] for _ in range(WARM_UP + ROUND_TRIPS)][WARM_UP:]
        host, whole = zip(*(timed(compute, self._chain) for _ in range(CHAINS)), strict=True)
        self.launches += WARM_UP + ROUND_TRIPS + CHAIN * CHAINS
        copies = [(timed(gpu.upload, self._up)[1], timed(gpu.download, self._down)[1]) for _ in range(COPIES)]
        return {
            "round_trip": statistics.median(round_trips),
            "host": statistics.median(host) / CHAIN,
            "whole": statistics.median(whole) / CHAIN,
            "up": statistics.median(up for up, _ in copies),
            "down": statistics.median(down for _, down in copies),
        }

    def data_comes_back(self) -> bool:
        self._pinned.view()[:] = 0
        timed(self._gpu.download, self._down)
        return np.array_equal(self._pinned.view(np.uint32), self._numbers)


def require_all_ran(who: str, launches: int, cell: float) -> None:
    expected = np.float32(1)
    for _ in range(launches):
        expected *= FACTOR
    if np.float32(cell) != expected:
        raise ProgramError(f"{launches:,} launches by {who} left {cell}, not {expected}")


def measure(rounds: int, copy_bytes: int, scratch: Path) -> tuple[str, dict[str, list[Turn]]]:
    program = scratch / "own_channel"
    subprocess.run(["cc", "-O2", HERE / "own_channel.c", "-o", program, "-ldl"], check=True)
    command = [str(word) for word in (program, CUBIN, KERNEL, copy_bytes)]
    with Device() as gpu, Player(command, BASELINE, scratch / "cuda") as cuda:
        cuda.send("prepare")
        ours = Ours(gpu, copy_bytes)
        cuda.receive()
        turns: dict[str, list[Turn]] = {"ours": [], "cuda": []}
        players = [("ours", ours.take_turn), ("cuda", lambda: cuda.ask("turn"))]
        for _ in range(rounds):
            for name, take_turn in players:
                turns[name].append(take_turn())
            players.reverse()
        cuda.dismiss()
        cuda.wait()
        require_all_ran("libcuda", cuda.calls["launches"], cuda.calls["cell"])
        require_all_ran("the driver", ours.launches, ours.cell.read(np.float32)[0])
        if not ours.data_comes_back():
            raise ProgramError("the driver's copies changed the data")
        return repr(gpu).strip("<>").removeprefix("Device "), turns


def table(turns: dict[str, list[Turn]], copy_bytes: int) -> list[str]:
    lines = ["| | driver, from Python | libcuda, from C | ratio | goal |", "| --- " * 5 + "|"]
    for key, (title, unit, goal) in MEASURES.items():
        is_time = unit == "µs"
        sides = [
            [turn[key] if is_time else copy_bytes / turn[key] / 1e3 for turn in side]
            for side in turns.values()
        ]
        ours, cuda = map(statistics.median, sides)
        cells = [
            f"{statistics.median(side):.4g} {unit} ({min(side):.4g} to {max(side):.4g})" for side in sides
        ]
        verdict = ""
        if goal:
            is_met = ours / cuda <= goal if is_time else ours / cuda >= goal
            verdict = f"{'≤' if is_time else '≥'} {goal}×: {'met' if is_met else 'missed'}"
        lines.append(f"| {' | '.join([title, *cells, f'{ours / cuda:.3g}×', verdict])} |")
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--copy-mib", type=int, default=256)
    parser.add_argument("--json", type=Path, help="where to keep every turn's microseconds")
    arguments = parser.parse_args()
    if min(arguments.rounds, arguments.copy_mib) < 1:
        parser.error("--rounds and --copy-mib must be at least 1")
    copy_bytes = arguments.copy_mib << 20
    try:
        with tempfile.TemporaryDirectory() as scratch:
            machine, turns = measure(arguments.rounds, copy_bytes, Path(scratch))
    except (ProgramError, PushtraceError, subprocess.CalledProcessError) as trouble:
        sys.exit(f"own_channel: {trouble}")
    print(f"{machine}; {arguments.rounds} rounds; copies of {arguments.copy_mib} MiB\n")
    print("\n".join(table(turns, copy_bytes)))
    if arguments.json:
        arguments.json.write_text(json.dumps({"machine": machine, "copy_bytes": copy_bytes, "turns": turns}))


if __name__ == "__main__":
    main()

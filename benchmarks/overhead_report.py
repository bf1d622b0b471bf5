"""The overhead benchmark's figures, as tables and beside their goals."""

import os
import platform
import re
import shutil
import statistics
import subprocess
from pathlib import Path

from players import BASELINE, TECHNIQUES, Player
from rich.console import Console
from rich.table import Table

# The highest value that meets each goal.
GOALS = {
    "launch loop, relay": 1.05,
    "launch + sync, relay": 1.05,
    "PyTorch training step, relay": 1.03,
    "200-node graph launch, relay": 1.2,
    "1000-node graph launch + sync, relay": 1.01,
    "GPU-bound step, relay": 1.01,
    "launch loop, trap": 2.3,
    "launch loop, paused": 1.02,
    "launch + sync, paused": 1.02,
    "PyTorch training step, paused": 1.02,
    "idle, relay, % of a core": 2,
    "first launch + sync after idling, µs added": 100,
    "memory added, MiB": 64,
    "stats on 2 cores, s": 5,
    "stats, peak MiB": 512,
    "dump --calls from the middle, s": 1,
    "size on disk over command bytes": 0.1,
}


def summarise(groups: list[list[Player]]) -> list[dict]:
    """One row for each measure and technique.

    A process counts with the mean of its turns, since a median would hide costs that come only now and then.
    Its ratio is to the unrecorded process of its own group, and a row has the median of those ratios.
    """
    rows: dict[tuple[str, str], dict] = {}
    for group in groups:
        for baseline in (player for player in group if player.technique == BASELINE):
            for measure in baseline.turns[0]:
                baseline_us = statistics.mean(turn[measure] for turn in baseline.turns)
                for player in group:
                    row = rows.setdefault((measure, player.technique), {"turns_us": [], "ratios": []})
                    row["turns_us"].append([turn[measure] for turn in player.turns])
                    row["ratios"].append(statistics.mean(row["turns_us"][-1]) / baseline_us)
    return [
        {
            "measure": measure,
            "technique": technique,
            "microseconds": statistics.median(map(statistics.mean, row["turns_us"])),
            "ratio": statistics.median(row["ratios"]),
            **row,
        }
        for measure in dict.fromkeys(measure for measure, _ in rows)
        for technique in TECHNIQUES
        if (row := rows.get((measure, technique)))
    ]


def describe_machine() -> dict[str, object]:
    gpu = driver = "unknown"
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--id=0", "--query-gpu=name,driver_version", "--format=csv,noheader"]
        answer = subprocess.run(query, capture_output=True, text=True, check=False)
        if answer.returncode == 0:
            gpu, _, driver = answer.stdout.strip().rpartition(", ")
    cpu = re.search(r"^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return {
        "gpu": gpu,
        "driver": driver,
        "cpu": cpu[1] if cpu else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "linux": platform.release(),
    }


def print_ratios(machine: dict[str, object], rows: list[dict]) -> None:
    table = Table("measure", "technique", box=None)
    for heading in ("µs", "ratio", "lowest", "highest", "processes", "turns"):
        table.add_column(heading, justify="right")
    for row in rows:
        is_baseline, ratios = row["technique"] == BASELINE, row["ratios"]
        table.add_row(
            row["measure"] if is_baseline else "",
            row["technique"],
            f"{row['microseconds']:,.2f}",
            *("" if is_baseline else f"{ratio:.3f}×" for ratio in (row["ratio"], min(ratios), max(ratios))),
            str(len(ratios)),
            str(sum(map(len, row["turns_us"]))),
        )
    print("{gpu}, driver {driver}; {cpu}, {cores} cores; Linux {linux}".format_map(machine))
    Console(width=110).print(table)
    print("control is a second unrecorded process. Its ratios show the noise of this machine.")
    print("relay, paused and stacks ran in the default mode, auto, and count only where that chose relay.")


def print_goals(rows: list[dict], figures: dict[str, float]) -> None:
    values = {f"{row['measure']}, {row['technique']}": row["ratio"] for row in rows} | figures
    table = Table("figure", "measured", "goal", "", box=None)
    for name, goal in GOALS.items():
        if name in values:
            table.add_row(
                name, f"{values[name]:,.3f}", f"≤ {goal}", "met" if values[name] <= goal else "MISSED"
            )
        else:
            table.add_row(name, "", f"≤ {goal}", "not measured")
    for name, value in figures.items():
        if name not in GOALS:
            table.add_row(name, f"{value:,.3f}")
    Console(width=110).print(table)

"""What recording costs a CUDA program, beside no recording and beside NVIDIA's and PyTorch's profilers.

    python benchmarks/overhead.py [--torch] [--rounds N] [--only relay,trap] [--json FILE]

Each round runs every technique once, in a process of its own and in rotating order, so that
drift in the machine falls on all alike. A run counts only if its recording proves to be whole.
"""

import argparse
import json
import os
import platform
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import toolkit
from rich.console import Console
from rich.table import Table
from toolkit import ProgramError

HERE = Path(__file__).resolve().parent
BASELINE = "none"
MODES = ("relay", "trap")
TECHNIQUES = (BASELINE, *MODES, "nsys", "torch.profiler")
TIME_LIMIT_S = 60


@dataclass(frozen=True)
class Program:
    name: str
    command: list[str]
    techniques: list[str]
    rounds: int


@dataclass(frozen=True)
class Sample:
    """One run of one program. `calls` is the fewest calls that it made, by the start of their name."""

    technique: str
    folder: Path
    microseconds: dict[str, float]
    calls: dict[str, int]


def command_for(program: Program, technique: str, folder: Path) -> list[str]:
    if technique in MODES:
        return [*toolkit.under_pushtrace(technique, folder / "trace"), *program.command]
    if technique == "nsys":
        return [*toolkit.under_nsys(toolkit.find_nsys(), folder / "nsys"), *program.command]
    if technique == "torch.profiler":
        return [*program.command, "--profile"]
    return program.command


def take_sample(program: Program, technique: str, round_: int, workspace: Path) -> Sample:
    folder = workspace / f"{program.name}-{technique}-{round_}"
    folder.mkdir()
    environment = toolkit.scratch_environment(workspace / "scratch")
    status = toolkit.run_limited(command_for(program, technique, folder), folder, TIME_LIMIT_S, environment)
    result = re.search(r"result (\{.*\})", (folder / "stdout").read_text(errors="replace"))
    if status != 0 or not result:
        ending = f"ran past {TIME_LIMIT_S} s" if status is None else f"status {status}"
        errors = (folder / "stderr").read_text(errors="replace")[-1000:]
        raise ProgramError(f"{folder.name} gave no result ({ending}): {errors}")
    return Sample(technique, folder, **json.loads(result[1]))


def measure(program: Program, workspace: Path, problems: list[str]) -> list[Sample]:
    """Run the rounds. A technique that fails is left out from then on, and the others still count."""
    samples = []
    working = list(program.techniques)
    for round_ in range(program.rounds):
        print(f"{program.name}: round {round_ + 1} of {program.rounds}", file=sys.stderr)
        first = round_ % len(working)
        for technique in working[first:] + working[:first]:
            try:
                samples.append(take_sample(program, technique, round_, workspace))
            except ProgramError as error:
                problems.append(str(error))
                if technique == BASELINE:
                    return samples
                working.remove(technique)
    return samples


def recording_faults(sample: Sample) -> list[str]:
    """Why this sample proves nothing: a recorder that drops work is cheap for the wrong reason."""
    if sample.technique == "nsys":
        return [] if any(sample.folder.glob("nsys.*")) else ["Nsight Systems wrote no file"]
    if sample.technique not in MODES:
        return []

    command = [*toolkit.PUSHTRACE, "stats", str(sample.folder / "trace"), "--json"]
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    if answer.returncode != 0:
        return [f"pushtrace stats failed: {answer.stderr.strip()}"]
    stats = json.loads(answer.stdout)

    wanted = {"complete": True, "lost": 0, "mode": sample.technique}
    faults = [f"{key} is {stats[key]}, not {value}" for key, value in wanted.items() if stats[key] != value]
    for api, fewest in sample.calls.items():
        rows = [row for row in stats["calls"] if (row["api"] or "").startswith(api)]
        for column in ("count", "entries"):
            if (found := sum(row[column] for row in rows)) < fewest:
                faults.append(f"{api} has {column} {found}, but the program made {fewest} calls")
    return faults


def keep_verified(samples: list[Sample], problems: list[str]) -> list[Sample]:
    """Check the recordings, and delete them. This comes after the rounds, so that it cannot disturb one."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        all_faults = list(pool.map(recording_faults, samples))
    for sample, faults in zip(samples, all_faults, strict=True):
        problems.extend(f"{sample.folder.name}: {fault}" for fault in faults)
        shutil.rmtree(sample.folder)
    return [sample for sample, faults in zip(samples, all_faults, strict=True) if not faults]


def summarise(samples: list[Sample]) -> list[dict]:
    """One row for each measure and technique. The ratio is that of the medians."""
    series: dict[str, dict[str, list[float]]] = {}
    for sample in samples:
        for measure_name, value in sample.microseconds.items():
            series.setdefault(measure_name, {}).setdefault(sample.technique, []).append(value)
    return [
        {
            "measure": measure_name,
            "technique": technique,
            "median_us": statistics.median(values),
            "min_us": min(values),
            "max_us": max(values),
            "ratio": statistics.median(values) / statistics.median(by_technique[BASELINE]),
            "samples_us": values,
        }
        for measure_name, by_technique in series.items()
        for technique in TECHNIQUES
        if (values := by_technique.get(technique))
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


def print_table(machine: dict[str, object], rows: list[dict]) -> None:
    table = Table("measure", "technique", box=None)
    for heading in ("median µs", "lowest", "highest", "ratio", "rounds"):
        table.add_column(heading, justify="right")
    for row in rows:
        times = (f"{row[key]:,.2f}" for key in ("median_us", "min_us", "max_us"))
        label = row["measure"] if row["technique"] == BASELINE else ""
        table.add_row(label, row["technique"], *times, f"{row['ratio']:.2f}×", str(len(row["samples_us"])))
    print("{gpu}, driver {driver}; {cpu}, {cores} cores; Linux {linux}".format_map(machine))
    Console(width=110).print(table)


def choose_programs(arguments: argparse.Namespace, workspace: Path) -> list[Program]:
    def chosen(*peers: str) -> list[str]:
        return [BASELINE, *(name for name in (*MODES, *peers) if name in arguments.only)]

    programs = []
    if arguments.rounds:
        if not (nvcc := toolkit.find_nvcc()):
            raise ProgramError("nvcc is not on the PATH; install the CUDA toolkit")
        executable = workspace / "launch_costs"
        toolkit.compile_cuda(nvcc, HERE / "launch_costs.cu", executable)
        techniques = chosen("nsys")
        if "nsys" in techniques and not toolkit.find_nsys():
            print("Nsight Systems is not installed, so it is left out.", file=sys.stderr)
            techniques.remove("nsys")
        programs.append(Program("launches", [str(executable)], techniques, arguments.rounds))
    if arguments.torch:
        if not (python := toolkit.find_python_with("torch")):
            raise ProgramError("neither this Python nor python3 on the PATH has PyTorch; install it")
        command = [python, str(HERE / "training_step.py")]
        programs.append(Program("pytorch", command, chosen("torch.profiler"), arguments.torch_rounds))
    return programs


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5, help="rounds of the launch benchmarks (5; 0 skips)")
    parser.add_argument("--torch", action="store_true", help="also time a PyTorch training step")
    parser.add_argument("--torch-rounds", type=int, default=3, help="rounds of that step (3)")
    parser.add_argument(
        "--only",
        type=lambda text: text.split(","),
        default=TECHNIQUES,
        metavar="A,B",
        help=f"of {', '.join(TECHNIQUES[1:])}; the baseline always runs",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    arguments = parser.parse_args()
    if unknown := set(arguments.only) - set(TECHNIQUES):
        parser.error(f"unknown technique {', '.join(sorted(unknown))}; choose from {', '.join(TECHNIQUES)}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    samples: list[Sample] = []
    problems: list[str] = []
    with tempfile.TemporaryDirectory(prefix="pushtrace-overhead-") as workspace:
        try:
            programs = choose_programs(arguments, Path(workspace))
        except ProgramError as error:
            print(error, file=sys.stderr)
            return 2
        for program in programs:
            samples += keep_verified(measure(program, Path(workspace), problems), problems)

    machine = describe_machine()
    rows = summarise(samples)
    print_table(machine, rows)
    for problem in problems:
        print(f"not counted: {problem}", file=sys.stderr)
    if arguments.json:
        report = {"machine": machine, "results": rows, "problems": problems}
        arguments.json.write_text(json.dumps(report, indent=2) + "\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())

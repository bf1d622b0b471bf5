"""Whether `check` finds the races of benchmarks/jobs and no others, and at what cost.

    python -m benchmarks.races run FOLDER [NAME...] [--parallel 16]    on a GPU: record and judge the jobs
    python -m benchmarks.races judge FOLDER [NAME...]                  judge the recordings FOLDER/NAME
    python -m benchmarks.races cost TRACE... [--turns 3] [--scale 10]  `check` with races and without

A NAME is a job's, or that with `-cured`. `run` runs each PyTorch job three times: alone, recorded, and under
PyTorch's CUDA sanitizer. Their times leave out the import of PyTorch and the making of a context, and mean
little while jobs share the GPU. The status is 1 if a verdict is not the expected one.

`cost` gives the medians of whole commands' CPU seconds. With `--scale` it also checks a synthetic run that is
so many times as long, in which the later steps of the recording are repeated.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

from benchmarks import toolkit
from benchmarks.reading import Cost, cost_of
from benchmarks.reading_inputs import write_large
from pushtrace.trace.file import RecordFile
from pushtrace.trace.reader import open_run
from pushtrace.trace.steps import steps_of

JOBS = Path(__file__).parent / "jobs"
RACY = {
    "races_torch.py": (
        "side_copy",
        "stashed_tensor",
        "prefetcher",
        "lucky",
        "product_on_side_stream",
        "unjoined_capture",
        "early_update",
        "second_half",
    ),
    "races.cu": ("pageable_upload", "missing_edge", "freed_early", "early_event"),
}
ORDERED = {
    "ordered_torch.py": (
        "prefetching_loader",
        "cudnn",
        "compiled",
        "one_rank_ddp",
        "parallel_branches",
        "sharded",
        "serving_threads",
        "backward_on_streams",
    ),
    "races.cu": ("every_ordering", "disjoint_parts", "pool_reuse", "signalling_kernels", "branched_graph"),
}
SOURCES = {name + end: file for file, names in RACY.items() for name in names for end in ("", "-cured")} | {
    name: file for file, names in ORDERED.items() for name in names
}
LIMIT_S = 120
_TIMED = """
import runpy, sys, time, torch
sys.argv.pop(0)
torch.zeros(1, device="cuda")
start = time.perf_counter()
try:
    runpy.run_path(sys.argv[0], run_name="__main__")
finally:
    print(f"job_s {time.perf_counter() - start:.2f}", file=sys.stderr)
"""


def run_job(folder: Path, name: str, way: str, command: list[str]) -> None:
    """`way` is `alone`, `recorded` or `sanitizer`. What it prints is left in FOLDER/logs/NAME/WAY."""
    logs = folder / "logs" / name / way
    with tempfile.TemporaryDirectory() as scratch:
        logs.mkdir(parents=True, exist_ok=True)
        environment = toolkit.scratch_environment(Path(scratch))
        environment |= {"TORCH_CUDA_SANITIZER": "1"} if way == "sanitizer" else {}
        recorder = toolkit.under_pushtrace("relay", folder / name, "-f") if way == "recorded" else []
        status = toolkit.run_limited([*recorder, *command, *name.split("-")], logs, LIMIT_S, environment)
    (logs / "status").write_text(str(status))


def run_jobs(folder: Path, names: list[str], parallel: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(parallel) as pool:
        runs = []
        for name in (name for name in names if SOURCES[name].endswith(".py")):
            python = toolkit.find_python_with("torch") or sys.exit("no Python here has PyTorch")
            command = [python, "-c", _TIMED, str(JOBS / SOURCES[name])]
            runs += [
                pool.submit(run_job, folder, name, way, command) for way in ("recorded", "sanitizer", "alone")
            ]
        if native := [name for name in names if SOURCES[name].endswith(".cu")]:
            nvcc, program = toolkit.find_nvcc() or sys.exit("nvcc is missing"), folder / "races.bin"
            toolkit.compile_cuda(nvcc, JOBS / "races.cu", program, "-g", "-lcuda")
            runs += [pool.submit(run_job, folder, name, "recorded", [str(program)]) for name in native]
        for each in runs:
            each.result()


def job_seconds(logs: Path) -> str:
    found = re.search(r"job_s (\S+)", (logs / "stderr").read_text()) if logs.exists() else None
    return found[1] if found else "-"


def sanitizer_verdict(logs: Path) -> str:
    """It ends the program at the first race."""
    if not logs.exists():
        return "-"
    if "CSAN detected a possible data race" in (logs / "stderr").read_text():
        return "race"
    return "none" if (logs / "status").read_text() == "0" else "failed"


def judge(folder: Path, name: str) -> tuple[bool, list[object]]:
    """Return whether the verdict is the expected one, and the row of the table."""
    done = subprocess.run(
        [*toolkit.PUSHTRACE, "check", "--json", folder / name], capture_output=True, check=False
    )
    expected, logs = int(any(name in names for names in RACY.values())), folder / "logs" / name
    if not done.stdout:
        return False, [name, expected, done.stderr.decode(errors="replace").strip()[-200:]]
    result = json.loads(done.stdout)
    races = [each["details"] for each in result["findings"] if each["rule"] == "race"]
    ran = not logs.exists() or (logs / "recorded" / "status").read_text() == "0"
    return ran and len(races) == expected, [
        name,
        expected,
        len(races) if ran else "the job failed",
        ", ".join(str(each["step"]) for each in races) or "-",
        f"{result['races']['unseen']} of {result['races']['unordered']}",
        sanitizer_verdict(logs / "sanitizer"),
        *(job_seconds(logs / way) for way in ("alone", "recorded", "sanitizer")),
    ]


def print_table(head: str, rows: Iterable[list[object]]) -> None:
    print(f"| {head} |\n|{' --- |' * (head.count('|') + 1)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def costs_of(label: str, trace: Path, turns: int) -> list[object]:
    commands = [
        [*toolkit.PUSHTRACE, "check", "--allow-loss", trace.resolve(), *more] for more in (["--no-races"], [])
    ]
    by_command = zip(*([cost_of(command) for command in commands] for _ in range(turns)), strict=True)
    without, with_races = (Cost(*map(statistics.median, zip(*each, strict=True))) for each in by_command)
    return [label, without, with_races, f"{with_races.seconds / without.seconds:.1f}"]


def lengthen(file: Path, folder: Path, scale: int) -> None:
    """Whole steps are repeated if there are any, since a cut between a fork and its join would make races."""
    starts = steps_of(open_run(file).processes[0]).rows.first_call.tolist()
    calls = range(starts[len(starts) // 2 - 1], starts[-1]) if len(starts) > 3 else None
    write_large(RecordFile(file), folder / file.name, scale, calls)


def cost_rows(traces: list[Path], turns: int, scale: int) -> Iterable[list[object]]:
    for trace in traces:
        yield costs_of(trace.name, trace, turns)
        if scale > 1:
            file = max(trace.glob("*.pushtrace"), key=lambda each: each.stat().st_size)
            with tempfile.TemporaryDirectory() as large:
                # A command's peak memory counts that of its parent, which must therefore stay small.
                with ProcessPoolExecutor(1) as apart:
                    apart.submit(lengthen, file, Path(large), scale).result()
                yield costs_of(f"{trace.name}, {scale} times as long", Path(large), turns)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=("run", "judge", "cost"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--parallel", type=int, default=os.cpu_count())
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--scale", type=int, default=1)
    options = parser.parse_args()
    if options.action == "cost":
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        rows = cost_rows([options.folder, *map(Path, options.names)], options.turns, options.scale)
        print_table("recording | without races | with | ratio", rows)
        return 0
    if unknown := set(options.names) - SOURCES.keys():
        parser.error(f"there is no job {unknown.pop()}: choose among {', '.join(SOURCES)}")
    folder, names = options.folder.resolve(), options.names or list(SOURCES)
    if options.action == "run":
        run_jobs(folder, names, options.parallel)
    with ThreadPoolExecutor(options.parallel) as pool:
        verdicts = list(pool.map(lambda name: judge(folder, name), names))
    head = (
        "job | races | found | step | unseen operations | sanitizer | alone, s | recorded, s | sanitizer, s"
    )
    print_table(head, (row for _, row in verdicts))
    return int(not all(is_right for is_right, _ in verdicts))


if __name__ == "__main__":
    sys.exit(main())

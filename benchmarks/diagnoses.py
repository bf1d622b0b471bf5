"""Runs the jobs in benchmarks/jobs whose cause of lost time is known, and judges what `explain` says of them.

    python -m benchmarks.diagnoses FOLDER [NAME...]

Each job is recorded as it is and cured, one at a time. A recording that is in the folder already is kept, so
a folder can be judged again on a machine with no GPU.
"""

import argparse
import json
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.toolkit import PUSHTRACE, ProgramError, compile_cuda, find_nvcc, find_python_with
from pushtrace.text.tables import table_lines
from pushtrace.text.units import measured_duration

JOBS_FOLDER = Path(__file__).parent / "jobs"
TIME_LIMIT_S = 300
WARM_UP_STEPS = {"slow_torch.py": 5, "slow_jax.py": 2, "slow.cu": 2}


class Job(NamedTuple):
    source: str
    function: str
    cause: str
    """The pattern that the job was written to have."""
    has_cure: bool = True


def _jobs(source: str, **causes: str) -> dict[str, Job]:
    return {name: Job(source, name, cause) for name, cause in causes.items()}


JOBS = {
    **_jobs(
        "slow_torch.py",
        data_loading="host_stall",
        item_per_request="blocking_readback",
        item_per_microbatch="blocking_readback",
        timed_layers="blocking_call",
        pageable_batch="pageable_copies",
        small_cell="launch_bound",
        scalar_uploads="tiny_copies",
        checkpoints="host_stall",
        resnet="launch_bound",
        empty_cache="allocation_churn",
        masked_experts="blocking_readback",
        offloading="copy_queueing",
        logging_metrics="host_stall",
    ),
    **_jobs("slow_jax.py", recompiles="host_stall", without_jit="launch_bound"),
    **_jobs(
        "slow.cu",
        sort_temporaries="allocation_churn",
        small_copy_behind_large="copy_queueing",
        residual_each_iteration="blocking_readback",
        pinning_each_request="allocation_churn",
        logging_callback="held_work",
        many_streams="shared_channel",
        recapture="graph_recapture",
    ),
    "tuned": Job("slow_torch.py", "tuned", "gpu_bound", has_cure=False),
    "jax_tuned": Job("slow_jax.py", "tuned", "gpu_bound", has_cure=False),
    "late_rank": Job("slow_torch.py", "late_rank", "slow_rank", has_cure=False),
}


def _command(job: Job, folder: Path) -> list[str]:
    source = JOBS_FOLDER / job.source
    if source.suffix == ".cu":
        if not (program := folder / source.stem).exists():
            compile_cuda(find_nvcc() or "nvcc", source, program)
        return [str(program), job.function]
    framework = source.stem.removeprefix("slow_")
    if not (python := find_python_with(framework)):
        raise ProgramError(f"no Python has {framework}")
    launcher = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "3"]
    return [python, *launcher * (job.cause == "slow_rank"), str(source), job.function]


def _run(job: Job, trace: Path, *words: str) -> tuple[int, int]:
    """How many steps the job says it ran, and their mean time."""
    output = trace.with_name(f"{trace.name}.out")
    if not output.exists():
        command = [*PUSHTRACE, "record", "-f", "-o", str(trace), "--", *_command(job, trace.parent), *words]
        output.write_text(subprocess.check_output(command, text=True, timeout=TIME_LIMIT_S))
    ((steps, step_us), *_) = re.findall(r"steps (\d+) step_us (\d+)", output.read_text())
    return int(steps), 1000 * int(step_us)


def _judge(name: str, folder: Path) -> tuple[str, ...]:
    job, trace = JOBS[name], folder / name
    steps, step_ns = _run(job, trace)
    start = time.perf_counter()
    document = json.loads(subprocess.check_output([*PUSHTRACE, "explain", "--json", str(trace)]))
    explain_s = time.perf_counter() - start
    process = next(each for each in document["processes"] if each["patterns"])
    first = process["patterns"][0]
    gain = ("", "", "")
    # The cure is that of the job's own cause, so it is judged by that finding's bound, first or not.
    if job.has_cure and (own := next((p for p in process["patterns"] if p["pattern"] == job.cause), None)):
        # A loss in only some steps is spread over all that the job timed.
        timed_steps = steps - WARM_UP_STEPS[job.source]
        bound_ns = own["gain_at_most_ns"] / (
            own["steps"] if own["steps"] == process["counted_steps"] else timed_steps
        )
        gain_ns = step_ns - _run(job, folder / f"{name}-cured", "cured")[1]
        verdict = f"{gain_ns / bound_ns:.0%}" + " ABOVE" * (gain_ns > bound_ns)
        gain = measured_duration(bound_ns), measured_duration(gain_ns), verdict
    return (
        name,
        f"{process['steps']} of {steps}" + " WRONG" * (abs(process["steps"] - steps) > 1),
        first["pattern"] + f" NOT {job.cause}" * (first["pattern"] != job.cause),
        measured_duration(step_ns),
        *gain,
        f"{explain_s:.2f} s",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(JOBS)}")
    options = parser.parse_args()
    if unknown := set(options.names) - JOBS.keys():
        sys.exit(f"there is no job {min(unknown)}")
    options.folder.mkdir(parents=True, exist_ok=True)
    heading = ("job", "steps", "first finding", "a step", "bound", "gain", "of the bound", "explain")
    rows = [_judge(name, options.folder.resolve()) for name in options.names or JOBS]
    print("\n".join(table_lines([heading, *rows], "<><>>>>>")))


if __name__ == "__main__":
    main()

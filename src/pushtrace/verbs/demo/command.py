"""`pushtrace demo`: a first recording, and what each of its calls told the GPU."""

import contextlib
import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click

from pushtrace.capture import probes
from pushtrace.errors import PushtraceError
from pushtrace.text.parameters import example
from pushtrace.text.terminal import print_lines, printable
from pushtrace.trace import folder
from pushtrace.trace.masks import is_named
from pushtrace.trace.reader import ProcessReader, open_run
from pushtrace.trace.selection import Selection
from pushtrace.verbs.dump.events import process_title
from pushtrace.verbs.explain.diagnosis_text import kernel_lines
from pushtrace.verbs.explain.each_call import each_call_lines
from pushtrace.verbs.explain.gpu_use_text import busy_text
from pushtrace.verbs.explain.summary import summary_of
from pushtrace.verbs.options import report_health
from pushtrace.verbs.stats.text import process_details

BUNDLED = Path(__file__).parents[2] / "data" / "demo.pushtrace"


def _copy_bundled(trace: Path, *, force: bool) -> None:
    with folder.replacing(trace, force=force) as new_file:
        new_file(BUNDLED.name).write_bytes(BUNDLED.read_bytes())


def _first_launch(process: ProcessReader) -> int | None:
    for batch in Selection().batches(process):
        calls = batch.calls
        if launches := calls[is_named(batch, calls, "cuLaunch") & (calls.entry_count > 0)]:
            return int(launches.number[0])
    return None


def _gpu_times(process: ProcessReader) -> Iterator[str]:
    summary = summary_of(process, Selection())
    yield from (f"GPU {gpu.gpu} was busy for {busy_text(gpu)}." for gpu in summary.gpus)
    yield from kernel_lines(summary.diagnosis.kernels, summary.diagnosis.counted.steps)
    if summary.gpus:
        yield ""


def _next_steps(process: ProcessReader, trace: Path | None) -> Iterator[str]:
    if trace is None:
        yield "To keep the recording and look closer: pushtrace demo -o demo-run"
        return
    name = printable(shlex.quote(str(trace)))
    yield "Look closer:"
    yield f"  pushtrace stats {name}"
    if launch := _first_launch(process):
        yield f"  pushtrace explain {name} --calls {launch}"
        yield f"  pushtrace dump {name} --calls {launch} --level methods"


@click.command(
    "demo",
    short_help="Record a small workload, or use a bundled recording, and explain each call.",
    epilog=example("demo -o demo-run"),
)
@click.option(
    "-o",
    "--output",
    metavar="TRACE",
    type=click.Path(path_type=Path, readable=False),
    help="Keep the recording here.",
)
@click.option("-f", "--force", is_flag=True, help="Replace a recording that is already there.")
def command(output: Path | None, force: bool) -> None:
    """Record a built-in workload, which needs no compiler, and say what each call told the GPU.

    Without a GPU it uses a recording of the same workload that comes with pushtrace.
    """
    with contextlib.ExitStack() as cleanup:
        if obstacle := probes.can_record():
            opening = (
                f"No GPU can be recorded here ({obstacle.detail}), so this is a bundled, real recording."
            )
            trace = output or BUNDLED
            if output:
                _copy_bundled(output, force=force)
        else:
            opening = "Recorded the built-in workload on this machine's GPU."
            scratch = output or cleanup.enter_context(tempfile.TemporaryDirectory(prefix="pushtrace-"))
            trace = Path(scratch)
            if failure := probes.record_demo(trace, force=force):
                raise PushtraceError(f"the demo could not be recorded: {failure}")
        run = open_run(trace)
        process = run.processes[0]
        print_lines([opening, "", process_title(process), *process_details(process, pauses=[]), ""])
        print_lines([*each_call_lines(run, Selection()), "", *_gpu_times(process)])
        print_lines(_next_steps(process, trace if output or obstacle else None))
        report_health(run)

"""`pushtrace record`: run a program, and keep what it sends to the GPU."""

import re
import shlex
import sys
from decimal import Decimal
from pathlib import Path

import click

from pushtrace.analysis import health
from pushtrace.analysis.selection import Selection
from pushtrace.analysis.stats import gather_stats
from pushtrace.capture import child, control, launch, remote
from pushtrace.errors import PushtraceError
from pushtrace.trace.recording import Process, Recording
from pushtrace.views.terminal import warn
from pushtrace.views.units import counted, size

_SMALLEST_RING, _LARGEST_RING = 4 << 10, 1 << 30
_UNIT_SHIFTS = {"": 0, "k": 10, "m": 20, "g": 30}


class _Record(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            # Status 2 could be the program's own.
            error.exit_code = child.OWN_FAILURE  # type: ignore[misc]
            raise


def _parse_ring_size(_context: click.Context, _option: click.Parameter, text: str | None) -> int:
    if text is None:
        return 0
    match = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]{1,9})?)\s*(?:([kmg])i?)?b?", text.strip().lower())
    if not match:
        raise click.BadParameter(f"{text!r} is not a size such as 512K, 64M or 1G.")
    count = int(Decimal(match[1]) * (1 << _UNIT_SHIFTS[match[2] or ""]))
    if not _SMALLEST_RING <= count <= _LARGEST_RING:
        raise click.BadParameter(f"{text} is not between 4K and 1G.")
    return count


def _parse_range(_context: click.Context, _option: click.Parameter, text: str | None) -> str | None:
    name = text and text.removeprefix("nvtx:")
    if name == "":
        raise click.BadParameter(f"give {control.PROFILER_API}, or the name of an NVTX range.")
    return name


def _report(files: list[Path]) -> None:
    stats = gather_stats(Recording(map(Process, files)), Selection())
    for text in (*health.caveats(stats.recording), *health.silent_launches(stats)):
        warn(text)
    # A script may be reading the program's standard error, so a good run adds nothing to it.
    if sys.stderr.isatty():
        folder = files[0].parent
        folder = folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
        warn(
            f"recorded {counted(stats.entries, 'entry', 'entries')} ({size(stats.bytes)}) in "
            f"{stats.recording.mode} mode. Next: pushtrace stats {shlex.quote(str(folder))}"
        )


def _tell(outcome: launch.Outcome) -> None:
    for remark in outcome.remarks:
        warn(remark)
    if outcome.excuse:
        warn(f"nothing was recorded: {outcome.excuse}")
        return
    try:
        _report(outcome.files)
    except PushtraceError as error:
        warn(str(error))


@click.command(
    "record",
    cls=_Record,
    short_help="Run a program and record its GPU commands.",
    context_settings={"allow_interspersed_args": False},
)
@click.option(
    "-o",
    "--output",
    metavar="TRACE",
    type=click.Path(path_type=Path, readable=False),
    default=remote.DEFAULT_TRACE,
    show_default=True,
    help="The folder for the recording. Each process fills in %p (its id), %h (host) and %q{VARIABLE}.",
)
@click.option("-f", "--force", is_flag=True, help="Replace a recording that is already there.")
@click.option(
    "--mode",
    type=click.Choice(control.MODES),
    default="auto",
    show_default=True,
    help="relay is fast; trap and watch also see each doorbell; auto takes relay where that is safe.",
)
@click.option(
    "--paused", is_flag=True, help="Wait for `pushtrace start`, or for `with pushtrace.recording():`."
)
@click.option(
    "--capture-range",
    metavar=f"{control.PROFILER_API}|NAME",
    callback=_parse_range,
    help="Start paused. Record between cudaProfilerStart and Stop, or in NVTX ranges of this name.",
)
@click.option(
    "--ring-size",
    metavar="SIZE",
    callback=_parse_ring_size,
    help="Keep only the newest SIZE of each process's recording (4K to 1G), as a flight recorder does.",
)
@click.option("--stacks", is_flag=True, help="Add each call's native and Python call site. This is slow.")
@click.argument("program", metavar="-- CMD...", nargs=-1, required=True)
def command(
    output: Path,
    force: bool,
    mode: str,
    paused: bool,
    capture_range: str | None,
    ring_size: int,
    stacks: bool,
    program: tuple[str, ...],
) -> int:
    """Run CMD and record every command that it sends to the GPU, with the CUDA call that caused it.

    It ends as CMD did. Its own failures are 125, 126 (not executable) and 127 (not found).
    """
    options = control.Options(mode, paused, capture_range, ring_size, stacks)
    try:
        outcome = launch.record(program, output, options, force=force)
    except PushtraceError as error:
        warn(str(error))
        return error.status if isinstance(error, child.CannotRun) else child.OWN_FAILURE
    except OSError as error:
        warn(f"cannot record in {output}: {error.strerror}; choose another folder with -o")
        return child.OWN_FAILURE
    _tell(outcome)
    if outcome.status == 0 and outcome.is_our_failure:
        return child.OWN_FAILURE
    return child.end_like(outcome.status)

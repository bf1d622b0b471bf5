"""`pushtrace record`: run a program, and keep what it sends to the GPU."""

import shlex
import sys
from pathlib import Path

import click

import pushtrace
from pushtrace.analysis import health
from pushtrace.analysis.selection import Selection
from pushtrace.analysis.stats import gather_stats
from pushtrace.capture import child, launch
from pushtrace.errors import PushtraceError
from pushtrace.views.terminal import warn
from pushtrace.views.units import counted, size


class _Record(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            # Status 2 could be the program's own.
            error.exit_code = child.OWN_FAILURE  # type: ignore[misc]
            raise


def _report(directory: Path) -> None:
    stats = gather_stats(pushtrace.open(directory), Selection())
    for text in (*health.caveats(stats.recording), *health.silent_launches(stats)):
        warn(text)
    # A script may be reading the program's standard error, so a good run adds nothing to it.
    if sys.stderr.isatty():
        warn(
            f"recorded {counted(stats.entries, 'entry', 'entries')} ({size(stats.bytes)}) in "
            f"{stats.recording.mode} mode. Next: pushtrace stats {shlex.quote(str(directory))}"
        )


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
    default="pushtrace-run",
    show_default=True,
    help="The folder for the recording.",
)
@click.option("-f", "--force", is_flag=True, help="Replace a recording that is already there.")
@click.option(
    "--mode",
    type=click.Choice(launch.MODES),
    default="auto",
    show_default=True,
    help="relay is fast; trap also sees each doorbell and its thread; auto takes relay where that is safe.",
)
@click.argument("program", metavar="-- CMD...", nargs=-1, required=True)
def command(output: Path, force: bool, mode: str, program: tuple[str, ...]) -> int:
    """Run CMD and record every command that it sends to the GPU, with the CUDA call that caused it.

    It ends as CMD did. Its own failures are 125, 126 (not executable) and 127 (not found).
    """
    try:
        outcome = launch.record(program, output, mode=mode, force=force)
    except PushtraceError as error:
        warn(str(error))
        return error.status if isinstance(error, child.CannotRun) else child.OWN_FAILURE
    except OSError as error:
        warn(f"cannot record in {output}: {error.strerror}; choose another folder with -o")
        return child.OWN_FAILURE

    for remark in outcome.remarks:
        warn(remark)
    if outcome.excuse:
        warn(f"nothing was recorded: {outcome.excuse}")
    else:
        try:
            _report(output)
        except PushtraceError as error:
            warn(str(error))
    if outcome.status == 0 and not outcome.was_loaded:
        return child.OWN_FAILURE
    return child.end_like(outcome.status)

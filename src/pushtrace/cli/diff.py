"""`pushtrace diff`: what changed between two recordings, two steps of one, or two bare files."""

import click

import pushtrace
from pushtrace.analysis import health
from pushtrace.analysis.diff import Comparison, compare_files, compare_recordings, compare_steps
from pushtrace.analysis.selection import Selection
from pushtrace.cli.reading import selects_calls
from pushtrace.errors import PushtraceError
from pushtrace.hw.classes import ARCHITECTURES
from pushtrace.trace.bare import display_name, read_bare
from pushtrace.trace.recording import Recording
from pushtrace.views.diff import diff_json, diff_lines
from pushtrace.views.terminal import keeping_status, print_json_lines, print_lines

DIFFERENT = 1


def _parse_steps(
    _context: click.Context, _option: click.Parameter, text: str | None
) -> tuple[str, str] | None:
    if text is None:
        return None
    first, _, second = (part.strip() for part in text.partition(","))
    if not (first and second):
        raise click.BadParameter(f"{text!r} is not two steps, such as 3,7 or 'warm-up,decode#2'.")
    return first, second


@click.command("diff", short_help="Show what changed between two recordings, or two steps of one.")
@click.argument("first", metavar="A")
@click.argument("second", metavar="[B]", required=False)
@click.option(
    "--steps",
    metavar="X,Y",
    callback=_parse_steps,
    help="Compare two steps of A. Each is a number from 0, a range's or mark's name, or NAME#N.",
)
@click.option(
    "--arch",
    type=click.Choice(list(ARCHITECTURES), case_sensitive=False),
    help="A and B are bare pushbuffer files for this GPU.",
)
@click.option("--waits", "keeps_waits", is_flag=True, help="Compare the waits that timing decides, too.")
@click.option("--all", "shows_all", is_flag=True, help="List every change, detail and kernel.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
@selects_calls
def command(
    first: str,
    second: str | None,
    steps: tuple[str, str] | None,
    arch: str | None,
    keeps_waits: bool,
    shows_all: bool,
    as_json: bool,
    selection: Selection,
) -> int:
    """Compare what two runs told the GPU, ignoring addresses, counters, timing and the program's data.

    The status is 0 for the same, 1 for different, and 2 for trouble, such as commands that are missing.

    \b
      pushtrace diff before after
      pushtrace diff run --steps 3,7
    """
    recordings: list[Recording] = []
    if steps and not (second or arch):
        recordings = [selection.processes_of(pushtrace.open(first))]
        comparison = compare_steps(recordings[0], *steps, selection, keeps_waits=keeps_waits)
    elif steps or second is None:
        raise PushtraceError("name two recordings, two bare files with --arch, or one recording with --steps")
    elif arch:
        if selection != Selection():
            raise PushtraceError("bare files have no calls or processes to select: leave those options out")
        a, b = ((display_name(path), read_bare(path)) for path in (first, second))
        comparison = compare_files(a, b, arch, keeps_waits=keeps_waits)
    else:
        recordings = [selection.processes_of(pushtrace.open(path)) for path in (first, second)]
        comparison = compare_recordings(
            recordings[0], recordings[1], selection, names=(first, second), keeps_waits=keeps_waits
        )
    with keeping_status():
        if as_json:
            print_json_lines([diff_json(comparison)])
        else:
            print_lines(diff_lines(comparison, shows_all=shows_all))
    return _status(comparison, recordings)


def _status(comparison: Comparison, recordings: list[Recording]) -> int:
    for broken in filter(None, map(health.breakage, recordings)):
        raise PushtraceError(broken)
    if comparison.verdict == "unknown":
        raise PushtraceError(f"commands may be missing, so record again to compare: {comparison.doubts[0]}")
    return DIFFERENT if comparison.changes else 0

"""`pushtrace dump`: a recording, call by call."""

import contextlib

import click

import pushtrace
from pushtrace.analysis import health
from pushtrace.analysis.selection import Selection
from pushtrace.cli.reading import reading, report_health, selects_calls
from pushtrace.views.dump import LEVELS, Dump, Level
from pushtrace.views.terminal import print_json_lines, print_lines, writes_to_file
from pushtrace.views.units import counted


@click.command("dump", short_help="List a recording's calls and the commands that each sent.")
@click.argument("trace")
@click.option(
    "--level",
    type=click.Choice(LEVELS),
    default="ops",
    show_default=True,
    help="Calls alone; what their commands do; each method; the raw words; or their ioctls.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines, with no data folded.")
@selects_calls
def command(trace: str, level: Level, as_json: bool, selection: Selection) -> None:
    """List TRACE's driver calls in order, each with what it sent to the GPU."""
    recording = selection.processes_of(pushtrace.open(trace))
    dump = Dump(recording, selection, level)
    # On a terminal or in a pager, the lines themselves show progress, and a bar would garble them.
    with reading(recording) if writes_to_file() else contextlib.nullcontext():
        if as_json:
            print_json_lines(dump.documents())
        else:
            print_lines(dump.lines())
    remarks = health.omissions(recording) if as_json or selection.narrows_calls else []
    if dump.unknown_methods:
        remarks.append(f"{counted(dump.unknown_methods, 'method')} had no name, and stand as numbers")
    if selection.narrows_calls and not dump.events_chosen:
        remarks.append("no call matches the selection: `pushtrace dump --level calls` lists them all")
    report_health(recording, remarks)

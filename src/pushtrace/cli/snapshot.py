"""`pushtrace snapshot`: keep what a running program has recorded so far."""

from pathlib import Path

import click

import pushtrace
from pushtrace.analysis.selection import Selection
from pushtrace.analysis.trim import snapshot, trim
from pushtrace.cli.reading import reading, report_copy, selects_calls


@click.command("snapshot", short_help="Copy what a running program has recorded so far.")
@click.argument("trace", type=click.Path(path_type=Path, readable=False))
@click.option(
    "-o",
    "--output",
    metavar="OUT",
    type=click.Path(path_type=Path, readable=False),
    help="The folder for the copy.  [default: TRACE-snapshot]",
)
@click.option("-f", "--force", is_flag=True, help="Replace a recording that is already there.")
@selects_calls
def command(trace: Path, output: Path | None, force: bool, selection: Selection) -> None:
    """Copy TRACE, which may be a flight recorder, while its program runs or hangs. That is not disturbed."""
    recording = selection.processes_of(pushtrace.open(trace))
    if output is None:
        source = trace.resolve()
        output = Path(f"{source if source.is_dir() else source.parent}-snapshot")
    with reading(recording, "Copying"):
        if selection.narrows_calls:
            files = trim(recording, trace, output, force=force, redact=False, selection=selection)
        else:
            files = snapshot(recording, trace, output, force=force)
    report_copy(recording, output, files)

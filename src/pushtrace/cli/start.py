"""`pushtrace start`: from another terminal of the same user."""

from pathlib import Path

import click

from pushtrace.capture import remote


@click.command("start", short_help="Resume recording in a run that is under way.")
@click.argument("trace", type=click.Path(path_type=Path, readable=False), default=remote.DEFAULT_TRACE)
def command(trace: Path) -> None:
    """Resume the recording that `pushtrace record` is writing to TRACE, in all of its processes."""
    remote.switch(trace, recording=True)

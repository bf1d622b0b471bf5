"""`pushtrace stop`: from another terminal of the same user."""

from pathlib import Path

import click

from pushtrace.capture import remote


@click.command("stop", short_help="Pause recording in a run that is under way.")
@click.argument("trace", type=click.Path(path_type=Path, readable=False), default=remote.DEFAULT_TRACE)
def command(trace: Path) -> None:
    """Pause the recording that `pushtrace record` is writing to TRACE. The program runs on."""
    remote.switch(trace, recording=False)

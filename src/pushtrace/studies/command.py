"""`pushtrace study`."""

import click

from pushtrace.text.parameters import LazyGroup, example

_STUDIES = ("arithmetic", "core", "dma", "graphs", "launch", "tensor")


@click.group(
    "study",
    cls=LazyGroup,
    modules={study: f"pushtrace.studies.{study}.command" for study in _STUDIES},
    short_help="Run a published experiment on this machine.",
    epilog=example("study dma -o dma"),
)
def command() -> None:
    """Published experiments, each as one command that writes tables, plots and raw data."""

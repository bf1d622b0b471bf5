"""`pushtrace study`: one module a study, each imported only when it is asked for.

A study is any module here whose name has no leading underscore. Its `command` is the sub-verb.
"""

import importlib
import pkgutil

import click

from pushtrace.cli.parameters import example


class _Studies(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        study: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return study


@click.group(
    "study",
    cls=_Studies,
    short_help="Run a published experiment on this machine.",
    epilog=example("study dma -o dma"),
)
def command() -> None:
    """Published experiments, each as one command that writes tables, plots and raw data."""

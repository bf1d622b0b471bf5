"""`pushtrace study arithmetic`."""

from typing import Any

import click

from pushtrace.studies import arithmetic
from pushtrace.studies.arithmetic import text
from pushtrace.studies.arithmetic.rows import KINDS
from pushtrace.studies.presentation import Request, options, present
from pushtrace.text.parameters import example


@click.command(
    "arithmetic",
    short_help="How the tensor cores and special functions round.",
    epilog=example("study arithmetic -o results", "study arithmetic --from results/arithmetic.json"),
)
@options
def command(**request: Any) -> None:
    """Find how the tensor cores add, measure the special functions, and compare both with the model.

    The model is `pushtrace.arithmetic`. The study needs ptxas, and an H100 or H200.
    """
    present("arithmetic", KINDS, arithmetic.run, text, Request(**request), legend=text.LEGEND)

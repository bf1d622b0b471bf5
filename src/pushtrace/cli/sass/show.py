"""`pushtrace sass show`: each instruction with its control fields."""

from collections.abc import Iterator

import click

from pushtrace.cli.parameters import example
from pushtrace.cli.sass.reading import reads_kernels
from pushtrace.sass.kernel import Kernel
from pushtrace.views.sass_listing import listing_lines
from pushtrace.views.terminal import print_lines


@click.command("show", epilog=example("sass show kernels.cubin"))
@reads_kernels
def command(kernels: Iterator[Kernel]) -> None:
    """List each instruction with its control fields."""
    for kernel in kernels:
        print_lines(listing_lines(kernel))

"""`pushtrace sass show`: each instruction with its control fields."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path

import click

from pushtrace.errors import PushtraceError
from pushtrace.sass.cubin.files import disassembled
from pushtrace.sass.cubin.kernel import Kernel
from pushtrace.sass.options import kernels_of, selects_kernels
from pushtrace.sass.show import json_output, text
from pushtrace.sass.tools import MissingToolError, ToolError, find_tool
from pushtrace.text.parameters import example
from pushtrace.text.terminal import print_lines, warn
from pushtrace.trace.selection import Selection


def _can_have_text() -> bool:
    try:
        find_tool("nvdisasm")
    except MissingToolError as error:
        warn(f"control fields are shown without text, since {error}")
        return False
    return True


def _with_text(kernels: Iterator[Kernel]) -> Iterator[Kernel]:
    try:
        yield from disassembled(kernels)
    except ToolError as error:
        raise PushtraceError(f"{error}, or use --no-text") if error.tool == "nvdisasm" else error from None


@click.command(
    "show",
    short_help="List each instruction with its control fields.",
    epilog=example(
        "sass show kernels.cubin",
        "sass show libmine.so --arch sm_90 --summary",
        "sass show run --kernel softmax",
    ),
)
@selects_kernels
@click.option("--summary", is_flag=True, help="Print only each kernel's totals.")
@click.option("--hex", "shows_words", is_flag=True, help="Add each instruction's 128 bits.")
@click.option("--no-text", is_flag=True, help="Do without nvdisasm, which takes most of the time.")
@click.option(
    "--json", "as_json", is_flag=True, help="Print a line of JSON for each instruction, or summary."
)
def command(
    path: Path,
    selection: Selection,
    arch: str | None,
    summary: bool,
    shows_words: bool,
    no_text: bool,
    as_json: bool,
) -> None:
    """List the kernels of FILE.

    FILE is a cubin, fat binary, executable, library, recording, capsule or listing, or the output of
    `cuobjdump -sass` or `nvdisasm -hex`.

    In brackets are an instruction's stall (s), yield (y), write and read counters (w, r), and the counters
    that it waits for (b). Comments say whom each wait is for, and where registers are reused or conflict.
    """
    with contextlib.closing(kernels_of(path, selection, arch)) as found:
        # Trouble with the file comes before any warning.
        kernels = itertools.chain([next(found)], found)
        with_text = not no_text and _can_have_text()
        for kernel in _with_text(kernels) if with_text else kernels:
            if as_json and summary:
                print_lines([json_output.summary_line(kernel, with_text=with_text)])
            elif as_json:
                print_lines(json_output.instruction_lines(kernel, with_text=with_text))
            elif summary:
                print_lines(text.summary_lines(kernel, with_text=with_text))
            else:
                print_lines(text.listing_lines(kernel, with_text=with_text, shows_words=shows_words))

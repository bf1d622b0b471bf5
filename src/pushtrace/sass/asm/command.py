"""`pushtrace sass asm`: a cubin from a listing."""

from pathlib import Path

import click

from pushtrace.errors import PushtraceError
from pushtrace.sass.asm.assembler import Assembly, assemble_sources, naming_lines
from pushtrace.sass.asm.rebuild import rebuilt
from pushtrace.sass.asm.source import parse_listing, read_text
from pushtrace.sass.cubin.control import INSTRUCTION_BYTES
from pushtrace.sass.cubin.files import for_arch
from pushtrace.sass.cubin.formats import Format, format_of
from pushtrace.sass.options import FILE, kernels_of, require_no_call_selection, selects_kernels
from pushtrace.text.names import name_matches
from pushtrace.text.output import check_output, output_file
from pushtrace.text.parameters import example
from pushtrace.text.terminal import print_lines, printable
from pushtrace.text.units import counted
from pushtrace.trace.selection import Selection


def _refuse(warning: str) -> None:
    """Code that other verbs read with a warning is not assembled."""
    raise PushtraceError(warning)


def _assembled(path: Path, selection: Selection, arch: str | None, into: Path | None) -> Assembly:
    is_pipe = path.exists() and not path.is_file() and not path.is_dir()
    if is_pipe or format_of(path) is Format.LISTING:
        require_no_call_selection(path, selection)
        with naming_lines(str(path)):
            every, name = parse_listing(read_text(path)), selection.kernel
            named = (each for each in every if name_matches(each.name, name))
            chosen = for_arch(path, named, arch, name, (each.name for each in every))
            return assemble_sources(list(chosen), into)
    return rebuilt(path, list(kernels_of(path, selection, arch or "sm_90", _refuse, _refuse)), into)


@click.command(
    "asm",
    short_help="Assemble a listing into a cubin for sm_90.",
    epilog=example("sass asm edited.sass -o edited.cubin"),
)
@selects_kernels
@click.option(
    "-o", "--output", metavar="OUT", type=FILE, help="The cubin to write.  [default: FILE with .cubin]"
)
@click.option("-f", "--force", is_flag=True, help="Replace a file that is already there.")
@click.option(
    "--into",
    metavar="CUBIN",
    type=FILE,
    help="The file that was listed. OUT is a copy of its cubin, data and attributes too, with the new code.",
)
def command(
    path: Path, selection: Selection, arch: str | None, output: Path | None, force: bool, into: Path | None
) -> None:
    """Assemble FILE, a listing as `sass show` writes one, into a cubin for sm_90.

    Anything else that `sass show` takes is assembled as its listing would be.
    Each instruction is disassembled again, and refused unless it reads as it was written. Hazards are not
    looked for: run `sass check` on the result.
    """
    output, inputs = output or path.parent / f"{path.stem}.cubin", [path, into or path]
    check_output(output, force=force, inputs=inputs)
    cubin, kernels = _assembled(path, selection, arch, into)
    with output_file(output, force=force, inputs=inputs) as partial:
        partial.write_bytes(cubin)
    instructions = sum(len(kernel.code) for kernel in kernels) // INSTRUCTION_BYTES
    summary = f"{counted(len(kernels), 'kernel')}, {counted(instructions, 'instruction')}"
    print_lines([f"{printable(str(output))}: {summary}"])

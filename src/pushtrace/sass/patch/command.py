"""`pushtrace sass patch`: a copy of some code, with other control fields."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import click

from pushtrace.errors import PushtraceError
from pushtrace.sass.architectures import listed
from pushtrace.sass.cubin.control import control_of
from pushtrace.sass.cubin.files import abridged, names_listed, no_such_kernel
from pushtrace.sass.cubin.formats import Format, format_of
from pushtrace.sass.cubin.kernel import Kernel
from pushtrace.sass.ir.notation import format_control
from pushtrace.sass.options import kernels_of, selects_kernels
from pushtrace.sass.patch.apply import Edit, Patched, patched_words, require_accepted
from pushtrace.sass.patch.edits import Request, parse_edit, read_json_edits
from pushtrace.sass.patch.output import CUBIN_SUFFIX, patched_file
from pushtrace.sass.tools import MissingToolError
from pushtrace.text.names import name_matches
from pushtrace.text.output import check_output, output_file
from pushtrace.text.parameters import example
from pushtrace.text.terminal import print_lines, printable, warn
from pushtrace.text.units import counted
from pushtrace.trace.selection import Selection


def _only_kernel(path: Path, kernels: Sequence[Kernel], name: str | None, arch: str | None) -> Kernel:
    """Return the kernel of an edit. On another architecture, its offset would hold another instruction."""
    matching = [each for each in kernels if name_matches(each.name, name)]
    named = [each for each in matching if each.name == name] or matching
    if not named:
        raise no_such_kernel(path, name, (each.name for each in kernels))
    if not (found := [each for each in named if arch in (None, each.arch)]):
        archs = listed(each.arch for each in named)
        raise PushtraceError(f"an edit is for {arch}, and {path} is for {archs}: list this file itself")
    if len({each.name for each in found}) > 1:
        names = names_listed(each.name for each in found)
        raise PushtraceError(f"an edit could be for any of {names}: name one with --kernel")
    if len(archs_found := {each.arch for each in found}) > 1:
        raise PushtraceError(f"an edit could be for any of {listed(archs_found)}: name one with --arch")
    if len({(each.image, each.code) for each in found}) > 1:
        raise PushtraceError(
            f"{path} has {len(found):,} versions of {abridged(found[0].name)}: patch a file that has one, "
            "such as a cubin from `cuobjdump -xelf all`"
        )
    return found[0]


def _kernels_to_read(
    path: Path, selection: Selection, requests: Sequence[Request], output: Path
) -> Selection:
    """A listing that is made of a text file keeps all its kernels. Otherwise only the edited one is read."""
    if format_of(path) in (Format.LISTING, Format.DUMP) and output.suffix != CUBIN_SUFFIX:
        return replace(selection, kernel=None)
    name, *others = {each.kernel or selection.kernel for each in requests} or {selection.kernel}
    return replace(selection, kernel=None if others else name)


def _report(changed: Sequence[Patched], output: Path) -> Iterator[str]:
    for each in changed:
        old, new = (format_control(control_of(word), with_reuse=True) for word in (each.old_word, each.word))
        yield printable(f"{old} → {new}  at {each.place}")
    yield printable(f"wrote {output}, with {counted(len(changed), 'instruction')} changed")


@click.command(
    "patch",
    short_help="Set control fields in a copy of the code.",
    epilog=example(
        "sass patch in.cubin -o out.cubin --kernel axpy 0x40:stall=2,yield=1 0x80-0xc0:wait=0+2",
        "sass patch libmine.so -o gemm.cubin --arch sm_90 --kernel gemm 0x40:stall=2",
        "sass patch in.cubin -o out.cubin --from -  # reads changed lines of `sass show --json`",
    ),
)
@selects_kernels
@click.argument("edits", metavar="[OFFSET:FIELD=VALUE,...]...", nargs=-1)
@click.option("-o", "--output", metavar="FILE", required=True, type=click.Path(path_type=Path))
@click.option("-f", "--force", is_flag=True, help="Replace a file that is already there.")
@click.option(
    "--from", "lines", metavar="FILE", type=click.File("rb"), help="Edits as lines of `sass show --json`."
)
def command(
    path: Path,
    selection: Selection,
    arch: str | None,
    edits: tuple[str, ...],
    output: Path,
    force: bool,
    lines: BinaryIO | None,
) -> None:
    """Set stall, yield, write_counter, read_counter, wait or reuse, at an offset or a range of them.

    FILE is whatever `sass show` takes. The output is a cubin if its name ends in .cubin, and a listing if it
    ends in .sass. Otherwise it is a copy of a compiled FILE, or a listing of any other.

    No other bit changes. A wrong value gives a wrong result and no fault, so follow it with `sass check`.
    """
    source = getattr(lines, "name", "-")
    requests = [*(read_json_edits(lines, source) if lines else ()), *map(parse_edit, edits)]
    inputs = [path, Path(source)] if lines else [path]
    check_output(output, force=force, inputs=inputs)
    kernels = list(kernels_of(path, _kernels_to_read(path, selection, requests, output), arch))
    kernel_of = functools.cache(functools.partial(_only_kernel, path, kernels))
    changed = patched_words(
        Edit(kernel_of(each.kernel or selection.kernel, each.arch), each.offsets, each.fields)
        for each in requests
    )
    try:
        require_accepted(changed)
    except MissingToolError as error:
        warn(f"the new encodings are not verified, since {error}")
    content = patched_file(path, kernels, changed, output)
    with output_file(output, force=force, inputs=inputs) as partial:
        partial.write_bytes(content)
    print_lines(_report(changed, output))

"""The input of the `sass` verbs: FILE, the options that select from it, and the function that reads it."""

import functools
from collections.abc import Generator, Iterator
from dataclasses import replace
from pathlib import Path

import click

from pushtrace.errors import PushtraceError
from pushtrace.sass.architectures import parse_targets
from pushtrace.sass.asm.listed import listed_kernels
from pushtrace.sass.asm.source import read_text
from pushtrace.sass.cubin.dumps import dump_kernels
from pushtrace.sass.cubin.files import for_arch, read_kernels
from pushtrace.sass.cubin.formats import Format, format_of
from pushtrace.sass.cubin.kernel import Kernel
from pushtrace.sass.cubin.sections import Warn
from pushtrace.sass.frozen import capsule_kernels
from pushtrace.sass.progress import ProgressSource
from pushtrace.sass.recorded import read_recorded_kernels
from pushtrace.text.names import name_matches
from pushtrace.text.parameters import Verb
from pushtrace.text.progress import progress
from pushtrace.text.terminal import warn, writes_to_file
from pushtrace.trace.selection import Selection
from pushtrace.trace.selection_options import selects_calls

FILE = click.Path(path_type=Path, readable=False)


def _compiled(path: Path, name: str | None, arch: str | None, left_out: Warn, warn: Warn) -> Iterator[Kernel]:
    done = 0.0

    def advance(fraction: float) -> None:
        nonlocal done
        done = fraction

    with progress("Reading", [ProgressSource(lambda: done)] if writes_to_file() else []):
        yield from read_kernels(path, arch=arch, name=name, warn=warn, left_out=left_out, advance=advance)


def require_no_call_selection(path: Path, selection: Selection) -> None:
    if replace(selection, kernel=None) != Selection():
        raise PushtraceError(f"{path} is not a recording: select from it only with --kernel and --arch")


def kernels_of(
    path: Path, selection: Selection, arch: str | None, left_out: Warn = warn, warn: Warn = warn
) -> Generator[Kernel]:
    """Yield the selected kernels of any input that docs/sass.md lists. Raise if there is none.

    `left_out` is told of selected code that cannot be read, and `warn` of any other trouble.
    """
    name, kind = selection.kernel, format_of(path)
    if kind is Format.RECORDING:
        yield from read_recorded_kernels(path, selection, arch, left_out)
        return
    require_no_call_selection(path, selection)
    wanted = functools.partial(name_matches, text=name)
    if kind is Format.CAPSULE:
        kernels, names = capsule_kernels(path, wanted, left_out)
    elif kind is Format.LISTING:
        kernels, names = listed_kernels(read_text(path), str(path), wanted)
    elif kind is Format.DUMP:
        kernels, names = dump_kernels(
            path, parse_targets(arch).only if arch else None, wanted, warn, left_out
        )
    else:
        yield from _compiled(path, name, arch, left_out, warn)
        return
    yield from for_arch(path, kernels, arch, name, names)


def selects_kernels(verb: Verb) -> Verb:
    """Add FILE and the options that select from it. The verb gets `path`, `selection` and `arch`."""
    arch = click.option("--arch", metavar="NAME", help="Only the code for this GPU, such as sm_90 or hopper.")
    return click.argument("path", metavar="FILE", type=FILE)(arch(selects_calls(verb)))

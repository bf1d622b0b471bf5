"""Assembles kernels that were read from something other than a listing, by way of their listing."""

import re
from collections.abc import Sequence
from pathlib import Path

from pushtrace.sass.asm.assembler import Assembly, assemble_sources, naming_lines
from pushtrace.sass.asm.declared import parameter_bytes_read
from pushtrace.sass.asm.source import KernelSource, LineError, parse_listing
from pushtrace.sass.cubin.files import abridged, only_cubin
from pushtrace.sass.cubin.kernel import Kernel
from pushtrace.sass.cubin.reader import Parameter
from pushtrace.sass.show.text import listing_lines
from pushtrace.text.terminal import print_warnings

_USES_SHARED_MEMORY = re.compile(r"\b(?:LDSM?|STSM?|ATOMS|LDGSTS|SYNCS|UBLK(?:CP|RED)|UTMA\w+G|[A-Z]GMMA)\b")


def _declare_parameters(source: KernelSource, path: Path) -> None:
    """Give code that has no cubin one parameter that covers its reads. Refuse it if it uses shared memory."""
    for line, _, text, _ in source.statements:
        if _USES_SHARED_MEMORY.search(text):
            raise LineError(
                line,
                f"this uses shared memory, and {path} does not say how much: name its cubin with --into, "
                "or add .shared to the listing",
            )
    if size := max(parameter_bytes_read(each.text) for each in source.statements):
        source.parameters.append(Parameter(0, size))


def rebuilt(path: Path, kernels: Sequence[Kernel], into: Path | None) -> Assembly:
    """Assemble the kernels of `path`. Those that have a cubin go into it, unless `into` names another."""
    first = only_cubin(path, kernels, "choose with --kernel or --arch")
    into = into or (path if first.image else None)
    with naming_lines(f"what `sass show` lists for {path}"):
        sources = parse_listing("\n".join(line for kernel in kernels for line in listing_lines(kernel)))
        bare = [each for each, kernel in zip(sources, kernels, strict=True) if not into and not kernel.info()]
        for source in bare:
            _declare_parameters(source, path)
        assembly = assemble_sources(sources, into)
    print_warnings(
        f"{path} does not list the parameters of {abridged(source.name)}, so it takes all its arguments "
        f"as one structure of {source.parameter_bytes} bytes: --into keeps those of its cubin"
        for source in bare
        if source.parameters
    )
    return assembly

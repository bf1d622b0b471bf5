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
from pushtrace.sass.cubin.sections import Warn
from pushtrace.sass.show.text import listing_lines

_USES_SHARED_MEMORY = re.compile(r"\b(?:LDSM?|STSM?|ATOMS|LDGSTS|SYNCS|UBLK(?:CP|RED)|UTMA\w+G|[A-Z]GMMA)\b")


def _declare(source: KernelSource, path: Path, warn: Warn) -> None:
    """Give bare code the one parameter that is sure to cover its reads. Its shared memory cannot be told."""
    for line, _, text, _ in source.statements:
        if _USES_SHARED_MEMORY.search(text):
            raise LineError(
                line,
                f"this uses shared memory, and {path} does not say how much: name its cubin with --into, "
                "or add .shared to the listing",
            )
    if size := max(parameter_bytes_read(each.text) for each in source.statements):
        source.parameters.append(Parameter(0, size))
        warn(
            f"{path} does not list the parameters of {abridged(source.name)}, so it takes all its arguments "
            f"as one structure of {size} bytes: --into keeps those of its cubin"
        )


def rebuilt(path: Path, kernels: Sequence[Kernel], into: Path | None, warn: Warn) -> Assembly:
    """Assemble the kernels of `path`. Those that have a cubin go into it, unless `into` names another."""
    first = only_cubin(path, kernels, "choose with --kernel or --arch")
    into = into or (path if first.image else None)
    with naming_lines(f"what `sass show` lists for {path}"):
        sources = parse_listing("\n".join(line for kernel in kernels for line in listing_lines(kernel)))
        for source, kernel in zip(sources, kernels, strict=True):
            if not into and not kernel.info():
                _declare(source, path, warn)
        return assemble_sources(sources, into)

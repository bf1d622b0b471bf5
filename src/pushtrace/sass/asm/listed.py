"""The kernels of a listing, for the verbs that read code. No cubin is made, so none needs to be possible."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from pushtrace.sass.asm.assembler import encode_kernels, naming_lines
from pushtrace.sass.asm.declared import PARAMETERS_OFFSET
from pushtrace.sass.asm.layout import CODE_ALIGNMENT, Layout, Placed, lay_out
from pushtrace.sass.asm.new_cubin import SHARED_ALIGNMENT
from pushtrace.sass.asm.resources import Assembled
from pushtrace.sass.asm.source import parse_listing
from pushtrace.sass.cubin.bare import bare_kernels
from pushtrace.sass.cubin.disassembly import SYMBOL, Line
from pushtrace.sass.cubin.kernel import Kernel
from pushtrace.sass.cubin.reader import CODE_PREFIX, KernelInfo, Section


def _unlinked(layout: Layout) -> Layout:
    """Put 0 for each symbol, as a cubin has until it is linked."""

    def cleared(placed: Placed) -> Placed:
        text = SYMBOL.sub("0x0", placed.statement.text)
        return placed._replace(statement=placed.statement._replace(text=text))

    return Layout(layout.source, list(map(cleared, layout.placed)))


def _lines(layout: Layout, bare: Kernel) -> Sequence[Line]:
    return [
        Line(statement.text) if SYMBOL.search(statement.text) else Line(line.text, targets or line.targets)
        for (_, statement, targets), line in zip(layout.placed, bare.lines(), strict=True)
    ]


def _info(kernel: Assembled) -> KernelInfo | None:
    """A listing that declares nothing, such as that of a recording, says nothing about its parameters."""
    source = kernel.layout.source
    if not source.settings and not source.parameters:
        return None
    return KernelInfo(
        name=source.name,
        code=Section(CODE_PREFIX + source.name, len(kernel.code), CODE_ALIGNMENT, kernel.code),
        registers=kernel.registers,
        barriers=kernel.barriers,
        stack_bytes=source.setting("stack"),
        shared_bytes=source.setting("shared"),
        shared_alignment=SHARED_ALIGNMENT,
        parameters=tuple(source.parameters),
        parameters_offset=PARAMETERS_OFFSET,
    )


def listed_kernels(
    listing: str, origin: str, wanted: Callable[[str], bool]
) -> tuple[list[Kernel], list[str]]:
    """Return the wanted kernels, and the names of all."""
    with naming_lines(origin):
        sources = parse_listing(listing)
        layouts = [lay_out(source) for source in sources if wanted(source.name)]
        encoded = encode_kernels(list(map(_unlinked, layouts)), {})
    bare = bare_kernels([(each.layout.source.name, each.code) for each in encoded], "sm_90a", origin)
    kernels = [
        replace(
            kernel,
            arch=layout.source.arch,
            lines=functools.cache(functools.partial(_lines, layout, kernel)),
            info=functools.partial(_info, assembled),
        )
        for layout, assembled, kernel in zip(layouts, encoded, bare, strict=True)
    ]
    return kernels, [source.name for source in sources]

"""The kernels of a listing, for the verbs that read code. No cubin is made, so none needs to be possible."""

import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from pushtrace.sass.asm.assembler import encode_kernels, naming_lines, raw_word
from pushtrace.sass.asm.declared import PARAMETERS_OFFSET
from pushtrace.sass.asm.layout import CODE_ALIGNMENT, Layout, Placed, lay_out
from pushtrace.sass.asm.new_cubin import SHARED_ALIGNMENT
from pushtrace.sass.asm.resources import Assembled
from pushtrace.sass.asm.source import ARCHS, KernelSource, LineError, parse_listing
from pushtrace.sass.cubin.bare import bare_kernels
from pushtrace.sass.cubin.control import word_bytes
from pushtrace.sass.cubin.disassembly import SYMBOL, Line
from pushtrace.sass.cubin.kernel import Kernel
from pushtrace.sass.cubin.reader import CODE_PREFIX, KernelInfo, Section

_HIDDEN_ZERO = re.compile(r"(CALL\.ABS\S* U?R\d+) 0x0$")
"""nvdisasm prints the offset of a call through a register only if it is not 0."""
_WITHOUT_BANK = re.compile(r"\bc\[(?![^\]]*\]\[)")
"""A constant's symbol stands for its bank too. Bank 3 is that of `__constant__` variables."""


def _unlinked(layout: Layout) -> Layout:
    """Put 0 for each symbol, as a cubin has until it is linked."""

    def cleared(placed: Placed) -> Placed:
        text = _HIDDEN_ZERO.sub(r"\1", SYMBOL.sub("0x0", placed.statement.text))
        text = _WITHOUT_BANK.sub("c[0x3][", text) if text != placed.statement.text else text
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
    if not (source.settings or source.shapes or source.parameters):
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
        block=source.shapes.get("block"),
        largest_block=source.shapes.get("largest_block"),
        cluster=source.shapes.get("cluster"),
        needs_cluster=source.needs_cluster,
        most_cluster_blocks=source.given("maxclusterrank"),
        mbarriers=source.given("mbarriers"),
        mbarrier_ops=kernel.layout.mbarrier_ops,
    )


def _encoded(sources: Sequence[KernelSource], origin: str) -> Iterator[Kernel]:
    layouts = list(map(lay_out, sources))
    encoded = encode_kernels(list(map(_unlinked, layouts)), {})
    bare = bare_kernels([(each.layout.source.name, each.code) for each in encoded], ARCHS[-1], origin)
    for layout, assembled, kernel in zip(layouts, encoded, bare, strict=True):
        lines = functools.cache(functools.partial(_lines, layout, kernel))
        yield replace(kernel, arch=layout.source.arch, lines=lines, info=functools.partial(_info, assembled))


def _code_of_words(source: KernelSource) -> bytes:
    """Return the code of an architecture whose text cannot be encoded."""
    for statement in source.statements:
        if not statement.text.startswith(".word"):
            raise LineError(
                statement.line,
                f"text is encoded only for sm_90, not {source.arch}: name the file that was listed, or list "
                "it with --no-text",
            )
    return b"".join(word_bytes(raw_word(statement)) for statement in source.statements)


def _encoding(source: KernelSource) -> str:
    return ARCHS[0] if source.arch in ARCHS else source.arch


def listed_kernels(
    listing: str, origin: str, wanted: Callable[[str], bool]
) -> tuple[list[Kernel], list[str]]:
    """Return the wanted kernels, and the names of all."""
    kernels: list[Kernel] = []
    with naming_lines(origin):
        sources = parse_listing(listing)
        for arch, group in itertools.groupby(filter(lambda each: wanted(each.name), sources), _encoding):
            if arch in ARCHS:
                kernels += _encoded(list(group), origin)
            else:
                kernels += bare_kernels([(each.name, _code_of_words(each)) for each in group], arch, origin)
    return kernels, [source.name for source in sources]

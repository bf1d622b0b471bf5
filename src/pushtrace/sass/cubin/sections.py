"""The kernels of one cubin: each code section, with the means to get its text."""

import functools
from collections.abc import Callable, Mapping

from pushtrace.errors import PushtraceError
from pushtrace.sass.architectures import KNOWN_RANGE, KNOWN_SMS
from pushtrace.sass.cubin.control import INSTRUCTION_BYTES
from pushtrace.sass.cubin.disassembly import Line, disassemble_code, disassemble_cubin
from pushtrace.sass.cubin.kernel import Kernel
from pushtrace.sass.cubin.reader import (
    CODE_PREFIX,
    CodeSection,
    CubinFile,
    KernelInfo,
)
from pushtrace.sass.tools import ToolError

_MOST_SYMBOLS_NAMED = 4096
"""More would not fit in one word of nvdisasm's command line, which may have 128 KiB."""

Warn = Callable[[str], None]


def _disassembled(file: CubinFile, chosen: list[CodeSection], warn: Warn) -> list[list[Line]]:
    every = sum(header.name.startswith(CODE_PREFIX) for header in file.headers)
    is_partial = len(chosen) < min(every, _MOST_SYMBOLS_NAMED)
    try:
        by_section = disassemble_cubin(file.image, [each.symbol_index for each in chosen if is_partial])
    except ToolError as error:
        reason = error.reason
    else:
        lines = [by_section.get(CODE_PREFIX + each.name, []) for each in chosen]
        if [len(each) * INSTRUCTION_BYTES for each in lines] == [len(each.code) for each in chosen]:
            return lines
        reason = "it left instructions out"
    # One illegal word fails a whole cubin, and whoever made that word wants to see where it is.
    lines = disassemble_code([each.code for each in chosen], file.arch)
    warn(f"nvdisasm refused {file.origin} ({reason}), so its code was read without its symbols")
    return lines


def cubin_kernels(
    image: bytes,
    origin: str = "the cubin",
    wanted: Callable[[str], bool] = lambda _name: True,
    warn: Warn = lambda _text: None,
) -> list[Kernel]:
    """Return the wanted kernels in the file's order. nvdisasm runs once for all, when text is needed."""
    file = CubinFile(image, origin)
    if file.sm not in KNOWN_SMS:
        raise PushtraceError(
            f"{origin} is for {file.arch}, which is not a known architecture: use code for {KNOWN_RANGE}"
        )
    chosen = file.code_sections(wanted)
    lines = functools.cache(lambda: _disassembled(file, chosen, warn))

    @functools.cache
    def infos() -> Mapping[str, KernelInfo]:
        try:
            return file.contents().kernels
        except PushtraceError as error:
            warn(f"the registers and parameters of {origin} are left out, since {error}")
            return {}

    def kernel(index: int) -> Kernel:
        name, code, offset, _ = chosen[index]
        return Kernel(
            name, file.arch, code, origin, lambda: lines()[index], lambda: infos().get(name), image, offset
        )

    return list(map(kernel, range(len(chosen))))

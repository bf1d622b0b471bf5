"""The kernels in a cubin, fat binary, executable, library or recording."""

import fnmatch
import functools
import io
import struct
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from pushtrace.errors import PushtraceError
from pushtrace.sass.control import INSTRUCTION_BYTES
from pushtrace.sass.cubin import KernelInfo, read_cubin, sm_in_header
from pushtrace.sass.disassembly import Line, disassemble_cubin
from pushtrace.sass.kernel import KNOWN_SMS, Kernel, sm_of
from pushtrace.sass.tools import run_tool

_EM_CUDA = (190).to_bytes(2, "little")
_CODE_PREFIX = ".text."
_SYMBOL_INDEX_MASK = 0xFF_FFFF


def cubin_kernels(
    image: bytes, origin: str = "the cubin", wanted: Callable[[str], bool] = lambda _name: True
) -> list[Kernel]:
    """One run of nvdisasm serves them all."""
    try:
        elf = ELFFile(io.BytesIO(image))
        sm = sm_in_header(elf)
        every: list[Any] = [each for each in elf.iter_sections() if each["sh_flags"] & SH_FLAGS.SHF_EXECINSTR]
    except (ELFError, struct.error, LookupError, ValueError, OverflowError) as error:
        raise PushtraceError(f"{origin} is damaged ({error}): compile it again") from None
    if sm not in KNOWN_SMS:
        raise PushtraceError(f"{origin} is for sm_{sm}: compile it for one of sm_75 to sm_121")
    sections = [each for each in every if wanted(each.name.removeprefix(_CODE_PREFIX))]
    symbols = [each["sh_info"] & _SYMBOL_INDEX_MASK for each in sections if len(sections) < len(every)]
    texts = functools.cache(lambda: disassemble_cubin(image, symbols))
    cubin = functools.cache(lambda: read_cubin(image))

    def kernel(section: Any) -> Kernel:
        name, start = section.name.removeprefix(_CODE_PREFIX), section["sh_offset"]
        code = image[start : start + section["sh_size"]]
        if len(code) != section["sh_size"] or len(code) % INSTRUCTION_BYTES:
            raise PushtraceError(f"{origin} is damaged ({name} is cut short): compile it again")

        def lines() -> list[Line]:
            return texts()[section.name]

        def info() -> KernelInfo | None:
            return cubin().kernels.get(name)

        return Kernel(name, f"sm_{sm}", code, origin, lines, info, start)

    return list(map(kernel, sections))


def read_kernels(path: Path, *, arch: str | None = None, name: str | None = None) -> Iterator[Kernel]:
    """Those for `arch`, such as sm_90, whose names match `name`. It refuses a file that has none."""

    def wanted(each: str) -> bool:
        return name is None or fnmatch.fnmatchcase(each, f"*{name}*")

    with path.open("rb") as file:
        is_cubin = file.read(20)[18:] == _EM_CUDA
    if is_cubin:
        yield from cubin_kernels(path.read_bytes(), str(path), wanted)
        return
    with tempfile.TemporaryDirectory(prefix="pushtrace-") as folder:
        options = ("--gpu-architecture", f"sm_{sm_of(arch)}") if arch else ()
        run_tool("cuobjdump", "--extract-elf", "all", *options, path.absolute(), folder=Path(folder))
        for cubin in sorted(Path(folder).iterdir()):
            yield from cubin_kernels(cubin.read_bytes(), cubin.name, wanted)

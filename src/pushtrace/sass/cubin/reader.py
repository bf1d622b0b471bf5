"""Reads a cubin: the ELF file in which nvcc and Triton leave machine code, and what its kernels need.

NVIDIA does not document the format. The numbers here are those that `cuobjdump -elf` names.
"""

import contextlib
import io
import re
import struct
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection
from elftools.elf.sections import SymbolTableSection

from pushtrace.errors import PushtraceError
from pushtrace.sass.cubin.attributes import (
    MBARRIER_OP_WORDS,
    OLD_BARRIERS_MASK,
    OLD_BARRIERS_SHIFT,
    PARAMETER_SIZE_SHIFT,
    Attribute,
    read_records,
)
from pushtrace.sass.cubin.control import INSTRUCTION_BYTES

CODE_PREFIX = ".text."
SYMBOL_INDEX_MASK = 0xFF_FFFF
"""The bits of a code section's `sh_info` that name its function."""
_ELF_MAGIC = b"\x7fELF"
_MACHINE_AT, _EM_CUDA = 18, (190).to_bytes(2, "little")
_MOST_SECTIONS = 1 << 18
_MOST_TIMES_READ = 4
"""A byte is copied out at most twice, unless many sections claim it. That could exhaust memory."""
_SPECIFIC_FLAG_BY_ABI = {7: 0x800, 8: 0x8}
_SPECIFIC_ATTRIBUTE = bytes([2, 9, 1, 0])
"""Since CUDA 13, the `a` of sm_90a is this first attribute of .nv.compat."""
_FIRST_ABI_WITH_SHIFTED_SM = 8
_ENTRY_POINT = 0x10
_MANAGED = 0x04
_SYMBOL_BYTES, _SYMBOL_OTHER_OFFSET = 24, 5
_UNBOUNDED_STACK = 0xFFFF_FFFF
_CONSTANT_BANK = re.compile(r"\.nv\.constant(\d+)(?:\.(.+))?")


class Section(NamedTuple):
    """A section that is loaded into GPU memory: code, variables, or a constant bank other than 0."""

    name: str
    size: int
    alignment: int
    data: bytes
    """Empty if it starts as zeros."""


class Symbol(NamedTuple):
    name: str
    section: str | None
    """None if another module must define it."""
    offset: int
    size: int
    is_managed: bool


class Relocation(NamedTuple):
    section: str
    offset: int
    type: int
    symbol: Symbol
    addend: int | None
    """None if it is in the bits to be replaced."""


class Parameter(NamedTuple):
    offset: int
    """From the first."""
    size: int


@dataclass(frozen=True, slots=True)
class KernelInfo:
    name: str
    code: Section
    registers: int
    barriers: int
    stack_bytes: int | None
    """None if it recurses."""
    shared_bytes: int
    shared_alignment: int
    parameters: tuple[Parameter, ...]
    parameters_offset: int | None
    """In constant bank 0."""
    banks: Mapping[int, Section] = field(default_factory=dict)
    block: tuple[int, ...] | None = None
    """The only one that it was compiled for."""
    largest_block: tuple[int, ...] | None = None
    cluster: tuple[int, ...] | None = None
    """The only one that it was compiled for, in blocks."""
    needs_cluster: bool = False
    most_cluster_blocks: int | None = None
    externs: tuple[str, ...] = ()
    mbarriers: int | None = None
    """How many it initialises. None if it uses none."""
    mbarrier_ops: tuple[tuple[int, ...], ...] = ()
    """The entries of MBARRIER_INSTR_OFFSETS."""


@dataclass(frozen=True, slots=True)
class Cubin:
    sm: int
    """90 for sm_90 and sm_90a."""
    is_linked: bool
    counts_reserved_shared: bool
    """Each kernel's `shared_bytes`, unless 0, includes the part that the system keeps."""
    sections: Mapping[str, Section]
    relocations: tuple[Relocation, ...]
    kernels: Mapping[str, KernelInfo]
    variables: Mapping[str, Symbol]


class CodeSection(NamedTuple):
    """The code of a kernel, or of a device function that has a section of its own."""

    name: str
    """The function's name."""
    code: bytes
    file_offset: int
    symbol_index: int


def is_cubin(start: bytes) -> bool:
    return start.startswith(_ELF_MAGIC) and start.startswith(_EM_CUDA, _MACHINE_AT)


def read_cubin(data: bytes) -> Cubin:
    if not data.startswith(_ELF_MAGIC):
        raise PushtraceError(
            "this is not a cubin: make one with `nvcc -cubin`, as PTX and fatbins are not read"
        )
    if not is_cubin(data):
        raise PushtraceError("this ELF file is not for a GPU: make a cubin with `nvcc -cubin`")
    return CubinFile(data).contents()


class CubinFile:
    """A cubin's header and section table. Its code can be read even if its symbols or attributes cannot."""

    def __init__(self, image: bytes, origin: str = "the cubin") -> None:
        self.image, self.origin = image, origin
        with self._refusing_damage("its section table is cut short or wrong"):
            self.elf = elf = ELFFile(io.BytesIO(image))
            if elf.num_sections() > _MOST_SECTIONS:
                raise self._damaged(f"it claims more than {_MOST_SECTIONS:,} sections")
            self.headers: list[Any] = list(elf.iter_sections())
        if elf["e_phoff"] + elf["e_phnum"] * elf["e_phentsize"] > len(image):
            raise self._damaged("it is cut short")
        self._bytes_left = _MOST_TIMES_READ * len(image)
        abi = elf["e_ident"]["EI_ABIVERSION"]
        self.sm = int(elf["e_flags"] >> 8 * (abi >= _FIRST_ABI_WITH_SHIFTED_SM) & 0xFF)
        is_specific = elf["e_flags"] & _SPECIFIC_FLAG_BY_ABI.get(abi, 0) or any(
            each.name == ".nv.compat" and image.startswith(_SPECIFIC_ATTRIBUTE, each["sh_offset"])
            for each in self.headers
        )
        self.arch = f"sm_{self.sm}{'a' if is_specific else ''}"

    def content(self, header: Any) -> bytes:
        if header["sh_type"] == "SHT_NOBITS":
            return b""
        data = self.image[header["sh_offset"] : header["sh_offset"] + header["sh_size"]]
        if len(data) != header["sh_size"]:
            raise self._damaged(f"{header.name} is cut short")
        self._bytes_left -= len(data)
        if self._bytes_left < 0:
            raise self._damaged("its sections overlap")
        return data

    def code_sections(self, wanted: Callable[[str], bool]) -> list[CodeSection]:
        """Return the code of the functions with wanted names, in the file's order."""
        sections = []
        for header in self.headers:
            name = header.name.removeprefix(CODE_PREFIX)
            if name != header.name and wanted(name):
                code = self.content(header)
                if len(code) != header["sh_size"] or len(code) % INSTRUCTION_BYTES:
                    raise self._damaged(f"{header.name} is cut short")
                sections.append(
                    CodeSection(name, code, header["sh_offset"], header["sh_info"] & SYMBOL_INDEX_MASK)
                )
        return sections

    def contents(self) -> Cubin:
        """Read the symbols, the relocations and each kernel's attributes."""
        with self._refusing_damage("its symbols or attributes are wrong"):
            return _ContentsReader(self).cubin()

    def _damaged(self, how: str) -> PushtraceError:
        return PushtraceError(f"{self.origin} is damaged ({how}): copy or compile it again")

    @contextlib.contextmanager
    def _refusing_damage(self, how: str) -> Iterator[None]:
        try:
            yield
        except (ELFError, struct.error, LookupError, ValueError, OverflowError):
            raise self._damaged(how) from None


def _parameters(attributes: list[tuple[int, tuple[int, ...]]]) -> tuple[Parameter, ...]:
    by_ordinal = {}
    for number, words in attributes:
        if number in (Attribute.KPARAM_INFO, Attribute.KPARAM_INFO_V2):
            _, place, shape = words
            size = shape >> PARAMETER_SIZE_SHIFT if number == Attribute.KPARAM_INFO else shape & 0xFFFF
            by_ordinal[place & 0xFFFF] = Parameter(place >> 16, size)
    return tuple(by_ordinal[ordinal] for ordinal in range(len(by_ordinal)))


class _ContentsReader:
    def __init__(self, file: CubinFile) -> None:
        self._file, self._headers, self._content = file, file.headers, file.content
        self._by_name = {header.name: header for header in self._headers}
        self._sections = {
            header.name: Section(
                header.name, header["sh_size"], header["sh_addralign"], self._content(header)
            )
            for header in self._headers
            if header["sh_flags"] & SH_FLAGS.SHF_ALLOC
            and not header.name.startswith((".nv.shared.", ".nv.local.", ".nv.constant0."))
        }
        table = self._by_name[".symtab"]
        if not isinstance(table, SymbolTableSection):
            raise ValueError("no symbol table")
        self._entries: list[Any] = list(table.iter_symbols())
        # pyelftools drops the bits of st_other that NVIDIA uses.
        self._flags = self._content(table)[_SYMBOL_OTHER_OFFSET::_SYMBOL_BYTES]
        self._symbols = [self._symbol(*pair) for pair in zip(self._entries, self._flags, strict=True)]
        self._by_function = {
            (number, words[0]): words[-1] for number, words in self._attributes_in(".nv.info")
        }

    def _attributes_in(self, name: str) -> list[tuple[int, tuple[int, ...]]]:
        records = read_records(self._content(self._by_name[name])) if name in self._by_name else ()
        return [
            (number, words) for number, words, _ in records if words or number == Attribute.EXPLICIT_CLUSTER
        ]

    def _symbol(self, entry: Any, flags: int) -> Symbol:
        section = self._headers[entry["st_shndx"]].name if isinstance(entry["st_shndx"], int) else None
        return Symbol(entry.name, section, entry["st_value"], entry["st_size"], bool(flags & _MANAGED))

    def cubin(self) -> Cubin:
        kinds = [entry["st_info"]["type"] for entry in self._entries]
        return Cubin(
            sm=self._file.sm,
            is_linked=self._file.elf["e_type"] == "ET_EXEC",
            counts_reserved_shared=any("reservedSmem" in symbol.name for symbol in self._symbols),
            sections=self._sections,
            relocations=tuple(self._relocations()),
            kernels={
                symbol.name: self._kernel(index, symbol)
                for index, symbol in enumerate(self._symbols)
                if kinds[index] == "STT_FUNC" and self._flags[index] & _ENTRY_POINT and symbol.section
            },
            variables={
                symbol.name: symbol
                for kind, symbol in zip(kinds, self._symbols, strict=True)
                if kind == "STT_OBJECT" and symbol.section in self._sections
            },
        )

    def _relocations(self) -> Iterator[Relocation]:
        for header in self._headers:
            if not isinstance(header, RelocationSection):
                continue
            target = self._headers[header["sh_info"]].name
            for entry in header.iter_relocations() if target in self._sections else ():
                symbol, addend = self._symbols[entry["r_info_sym"]], entry.entry.get("r_addend")
                yield Relocation(target, entry["r_offset"], entry["r_info_type"], symbol, addend)

    def _kernel(self, index: int, symbol: Symbol) -> KernelInfo:
        name, code = symbol.name, self._sections[symbol.section or ""]
        listed = self._attributes_in(f".nv.info.{name}")
        attributes = dict(listed)
        shared = self._by_name.get(f".nv.shared.{name}", {"sh_size": 0, "sh_addralign": 1})
        stack = self._by_function.get((Attribute.MIN_STACK_SIZE, index), _UNBOUNDED_STACK)
        old_barriers = self._by_name[code.name]["sh_flags"] >> OLD_BARRIERS_SHIFT & OLD_BARRIERS_MASK
        bank = attributes.get(Attribute.PARAM_CBANK)
        ops = attributes.get(Attribute.MBARRIER_INSTR_OFFSETS, ())
        return KernelInfo(
            name=name,
            code=code,
            registers=self._by_function[Attribute.REGCOUNT, index],
            barriers=attributes.get(Attribute.NUM_BARRIERS, (old_barriers,))[0],
            stack_bytes=None if stack == _UNBOUNDED_STACK else stack,
            shared_bytes=shared["sh_size"],
            shared_alignment=max(1, shared["sh_addralign"]),
            parameters=_parameters(listed),
            parameters_offset=bank[1] & 0xFFFF if bank else None,
            banks={
                int(match[1]): section
                for section in self._sections.values()
                if (match := _CONSTANT_BANK.fullmatch(section.name)) and match[2] in (None, name)
                if section.size
            },
            block=attributes.get(Attribute.REQNTID),
            largest_block=attributes.get(Attribute.MAX_THREADS),
            cluster=attributes.get(Attribute.CTA_PER_CLUSTER),
            needs_cluster=Attribute.EXPLICIT_CLUSTER in attributes,
            most_cluster_blocks=attributes.get(Attribute.MAX_CLUSTER_RANK, (None,))[0],
            externs=tuple(self._symbols[each].name for each in attributes.get(Attribute.EXTERNS, ())),
            mbarriers=attributes.get(Attribute.NUM_MBARRIERS, (None,))[0],
            mbarrier_ops=tuple(
                ops[start : start + MBARRIER_OP_WORDS] for start in range(0, len(ops), MBARRIER_OP_WORDS)
            ),
        )

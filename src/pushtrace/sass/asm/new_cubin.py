"""A whole cubin from a listing alone, laid out as ptxas 13.0 lays one out."""

import itertools
import re
import struct
from collections.abc import Iterator, Sequence

from elftools.elf.constants import SH_FLAGS

from pushtrace.sass.asm import elf
from pushtrace.sass.asm.declared import PARAMETERS_OFFSET, Declared
from pushtrace.sass.asm.elf import SectionHeader, Strings, Symbol
from pushtrace.sass.asm.layout import CODE_ALIGNMENT
from pushtrace.sass.asm.resources import Assembled
from pushtrace.sass.asm.source import SETTING_LIMITS, KernelSource, LineError
from pushtrace.sass.cubin.attributes import PARAMETER_SIZE_SHIFT, Attribute, Format, Record, record_bytes
from pushtrace.sass.ir.widths import WARPGROUP_PRODUCTS

RESERVED_SHARED_BYTES = 1024
SHARED_ALIGNMENT = 16
MOST_KERNELS = 16_000
"""Each has four sections, and an ELF header counts to 65,279."""

_SM, _TOOLKIT_VERSION = 90, 130
_IDENT = b"\x7fELF\x02\x01\x01\x41\x08"  # 64 bits, little-endian, CUDA's ABI in version 8
_FILE_FLAGS = 0x04 | _SM << 8  # 64-bit addresses
_CUDA_NOTE_INDEX_SHIFT = 24
_CUDA_INFO, _CUDA_CALLGRAPH, _CUDA_COMPAT_INFO = 0x7000_0000, 0x7000_0001, 0x7000_0086
_TOOLKIT_NOTE, _TOOLKIT_NOTE_FLAGS = 2000, 0x200_0000
_CUDA_NOTE, _CUDA_NOTE_FLAGS = 1000, 0x100_0000 | SH_FLAGS.SHF_INFO_LINK
_NOTE_OWNER, _NOTE_VERSION = b"NVIDIA Corp\0", 2
_EMPTY_CALL_GRAPH = struct.pack("<8i", 0, -1, 0, -2, 0, -3, 0, -4)
_LOCAL_SECTION, _GLOBAL_FUNCTION, _WEAK_UNTYPED, _WEAK_OBJECT = 0x03, 0x12, 0x20, 0x21
_ENTRY_POINT, _RESERVED_SHARED = 0x10, 0xA0
_LARGEST_OLD_PARAMETERS = 4352
_IN_CONSTANT_BANK = 0x1F << 12
# ptxas writes these for every sm_90 kernel, and cuobjdump does not say what they mean.
_WORKAROUNDS = Record(Attribute.SW_WAR, (8,))
_UNNAMED = Record(0x5F, (0x101,), Format.HVAL)

# EICOMPAT_ATTR_*
_ISA_CLASS, _TENSORMAP_V1, _TCGEN05_MMA, _OPPORTUNISTIC, _UNNAMED_COMPAT = 2, 3, 5, 6, 7
_ACCELERATOR_TARGET, _CAN_FASTPATH_FINALIZE = 9, 11

_READS_TENSOR_MAP = ("UTMALDG", "UTMASTG", "UTMAREDG", "UTMAPF")
_ISA_CLASSES = {
    **dict.fromkeys(("USETMAXREG", "UTMACCTL", *_READS_TENSOR_MAP), 2),
    **dict.fromkeys(WARPGROUP_PRODUCTS, 4),
}
"""A cubin declares the highest class of its opcodes. All others are in class 1."""
_SPARSE_MMA_BITS = {"QGMMA.SP": 1, "HGMMA.SP": 2, "IGMMA.SP": 4, "HMMA.SP": 16, "IMMA.SP": 32}

_NEEDS_ITS_CUBIN = {
    "reads a constant bank other than 0": r"\bc\[(?!0(?:x0+)?\])",
    "calls or returns to another function": r"\b(?:CALL|RET)\.ABS",
}
_ANY_NEED = re.compile("|".join(f"({pattern})" for pattern in _NEEDS_ITS_CUBIN.values()))


def _require_complete(kernel: Assembled) -> None:
    """Refuse a kernel that would load, and then read what is not there."""
    source = kernel.layout.source
    declared = Declared(
        source.arch, source.parameter_bytes, bool(source.setting("stack")), "mbarriers" in source.settings
    )
    for placed, text, opcode in zip(kernel.layout.placed, kernel.texts, kernel.opcodes, strict=True):
        line = placed.statement.line
        if need := _ANY_NEED.search(text):
            what = list(_NEEDS_ITS_CUBIN)[(need.lastindex or 1) - 1]
            raise LineError(line, f"this {what}, which a listing cannot declare: name its cubin with --into")
        if missing := declared.missing(text, opcode):
            raise LineError(line, f"{missing.what}: {missing.cure}")
    if 0 < source.setting("shared") < RESERVED_SHARED_BYTES:
        raise LineError(
            source.settings["shared"].line,
            f".shared counts the {RESERVED_SHARED_BYTES} bytes that the system keeps at its start: add them",
        )


def _parameter_records(source: KernelSource) -> Iterator[Record]:
    for ordinal, (offset, size) in reversed(list(enumerate(source.parameters))):
        if source.parameter_bytes > _LARGEST_OLD_PARAMETERS:
            yield Record(Attribute.KPARAM_INFO_V2, (0, offset << 16 | ordinal, size))
        else:
            shape = size << PARAMETER_SIZE_SHIFT | _IN_CONSTANT_BANK
            yield Record(Attribute.KPARAM_INFO, (0, offset << 16 | ordinal, shape))


def indirect_branches(kernel: Assembled) -> tuple[int, ...]:
    """Return the words of the INDIRECT_BRANCH_TARGETS attribute."""
    branches = [each for each in kernel.layout.placed if each.branch_targets]
    return tuple(word for offset, _, targets in branches for word in (offset, 0, len(targets), *targets))


def _kernel_records(kernel: Assembled, bank_symbol: int) -> Iterator[Record]:
    source, trades_registers = kernel.layout.source, "USETMAXREG" in kernel.opcodes
    yield Record(Attribute.CUDA_API_VERSION, (_TOOLKIT_VERSION,))
    yield from _parameter_records(source)
    if blocks := source.setting("maxclusterrank"):
        yield Record(Attribute.MAX_CLUSTER_RANK, (blocks,))
    if source.needs_cluster:
        yield Record(Attribute.EXPLICIT_CLUSTER, (0,), Format.NVAL)
    if cluster := source.shapes.get("cluster"):
        yield Record(Attribute.CTA_PER_CLUSTER, cluster)
    code = "\n".join(kernel.texts)
    sparse = sum(bit for mnemonic, bit in _SPARSE_MMA_BITS.items() if mnemonic in code)
    yield Record(Attribute.SPARSE_MMA_MASK, (sparse,), Format.HVAL)
    most = kernel.registers if trades_registers else SETTING_LIMITS["registers"]
    yield Record(Attribute.MAXREG_COUNT, (most,), Format.HVAL)
    if kernel.barriers:
        yield Record(Attribute.NUM_BARRIERS, (kernel.barriers,), Format.BVAL)
    yield _UNNAMED
    if trades_registers:
        yield Record(Attribute.REG_RECONFIG, (0,), Format.NVAL)
    if ops := kernel.layout.mbarrier_ops:
        yield Record(Attribute.MBARRIER_INSTR_OFFSETS, tuple(itertools.chain(*ops)))
    if "mbarriers" in source.settings:
        yield Record(Attribute.NUM_MBARRIERS, (source.setting("mbarriers"),), Format.HVAL)
    if kernel.exits:
        yield Record(Attribute.EXIT_INSTR_OFFSETS, kernel.exits)
    if branches := indirect_branches(kernel):
        yield Record(Attribute.INDIRECT_BRANCH_TARGETS, branches)
    if block := source.shapes.get("block"):
        yield Record(Attribute.REQNTID, block)
    if block := source.shapes.get("largest_block"):
        yield Record(Attribute.MAX_THREADS, block)
    if not {"BSSY", "CALL"}.isdisjoint(kernel.opcodes):
        yield Record(Attribute.CRS_STACK_SIZE, (0,))
    if size := source.parameter_bytes:
        yield Record(Attribute.CBANK_PARAM_SIZE, (size,), Format.HVAL)
        yield Record(Attribute.PARAM_CBANK, (bank_symbol, size << 16 | PARAMETERS_OFFSET))
    yield _WORKAROUNDS


def _function_records(kernels: Sequence[Assembled], symbols: Sequence[int]) -> Iterator[Record]:
    stacks = [kernel.layout.source.setting("stack") for kernel in kernels]
    for kernel, symbol, stack in zip(kernels, symbols, stacks, strict=True):
        yield Record(Attribute.REGCOUNT, (symbol, kernel.registers))
        yield Record(Attribute.FRAME_SIZE, (symbol, stack))
    yield from (Record(Attribute.MIN_STACK_SIZE, pair) for pair in zip(symbols, stacks, strict=True))


def _compatibility(kernels: Sequence[Assembled]) -> Iterator[Record]:
    is_specific = any(kernel.layout.source.arch.endswith("a") for kernel in kernels)
    opcodes = {opcode for kernel in kernels for opcode in kernel.opcodes}
    yield Record(_ACCELERATOR_TARGET, (is_specific,), Format.BVAL)
    yield Record(_ISA_CLASS, (max(_ISA_CLASSES.get(opcode, 1) for opcode in opcodes),), Format.BVAL)
    yield Record(_TCGEN05_MMA, (5,), Format.BVAL)
    yield _UNNAMED._replace(number=_UNNAMED_COMPAT)
    yield Record(_TENSORMAP_V1, (not opcodes.isdisjoint(_READS_TENSOR_MAP),), Format.BVAL)
    yield Record(_OPPORTUNISTIC, (1,), Format.BVAL)
    yield Record(_CAN_FASTPATH_FINALIZE, (0, 0))


def _note(kind: int, content: bytes) -> bytes:
    content += bytes(-len(content) % 4)
    return struct.pack("<III", len(_NOTE_OWNER), len(content), kind) + _NOTE_OWNER + content


def _toolkit_note() -> bytes:
    """Return the note that names the tool, its version, its branch and its arguments."""
    strings = Strings()
    offsets = map(strings.add, ("pushtrace", "sass asm", "", f"-arch sm_{_SM}"))
    return _note(_TOOLKIT_NOTE, struct.pack("<6I", _NOTE_VERSION, 0, *offsets) + strings.data)


class _Writer:
    """Sections and symbols refer to each other by index, so all are numbered before any is made."""

    def __init__(self, kernels: Sequence[Assembled]) -> None:
        self._kernels = {kernel.layout.source.name: kernel for kernel in kernels}
        sharing = [name for name, each in self._kernels.items() if each.layout.source.setting("shared")]
        notes = [".note.nv.tkinfo", ".note.nv.cuinfo"]
        code, banks = ([f"{kind}.{name}" for name in self._kernels] for kind in (".text", ".nv.constant0"))
        shared = [f".nv.shared.{name}" for name in sharing]
        names = [".shstrtab", ".strtab", ".symtab", *notes, ".nv.info", ".nv.compat"]
        names += [*(f".nv.info.{name}" for name in self._kernels), ".nv.callgraph"]
        names += [*code, *shared, ".nv.shared.reserved.0", *banks]
        self._index = {name: index for index, name in enumerate(names, 1)}
        self._sections: dict[str, tuple[SectionHeader, bytes]] = {}

        self._strings, self._symbols = Strings(), [Symbol()]
        for name in (*notes, *code, *shared):
            self._symbol(name, _LOCAL_SECTION, name)
        self._symbol(".nv.reservedSmem.offset0", _WEAK_OBJECT, size=4)
        self._symbol(
            "__nv_reservedSMEM_offset_0_alias", _WEAK_UNTYPED, ".nv.shared.reserved.0", _RESERVED_SHARED
        )
        self._symbol(".nv.callgraph", _LOCAL_SECTION, ".nv.callgraph")
        self._functions = [
            self._symbol(name, _GLOBAL_FUNCTION, f".text.{name}", _ENTRY_POINT, len(kernel.code))
            for name, kernel in self._kernels.items()
        ]
        self._banks = [self._symbol(name, _LOCAL_SECTION, name) for name in banks]

    def _symbol(self, name: str, info: int, section: str = "", other: int = 0, size: int = 0) -> int:
        self._symbols.append(
            Symbol(self._strings.add(name), info, other, self._index.get(section, 0), 0, size)
        )
        return len(self._symbols) - 1

    def _add(self, name: str, kind: int, data: bytes = b"", alignment: int = 4, **fields: int) -> None:
        self._sections[name] = SectionHeader(type=kind, alignment=alignment, **fields), data

    def _add_kernel(self, name: str, function: int, bank: int) -> None:
        kernel, symtab, text = self._kernels[name], self._index[".symtab"], self._index[f".text.{name}"]
        source, linked, loaded = kernel.layout.source, SH_FLAGS.SHF_INFO_LINK, SH_FLAGS.SHF_ALLOC
        records = record_bytes(_kernel_records(kernel, bank))
        self._add(f".nv.info.{name}", _CUDA_INFO, records, flags=linked, link=symtab, info=text)
        flags = loaded | SH_FLAGS.SHF_EXECINSTR
        self._add(
            f".text.{name}",
            elf.PROGBITS,
            kernel.code,
            CODE_ALIGNMENT,
            flags=flags,
            link=symtab,
            info=function,
        )
        zeros = bytes(PARAMETERS_OFFSET + source.parameter_bytes)
        self._add(f".nv.constant0.{name}", elf.PROGBITS, zeros, flags=loaded | linked, info=text)
        if size := source.setting("shared"):
            flags = loaded | linked | SH_FLAGS.SHF_WRITE
            self._add(
                f".nv.shared.{name}", elf.NOBITS, b"", SHARED_ALIGNMENT, flags=flags, info=text, size=size
            )

    def image(self) -> bytes:
        kernels, index = list(self._kernels.values()), self._index
        for name, function, bank in zip(self._kernels, self._functions, self._banks, strict=True):
            self._add_kernel(name, function, bank)
        self._add(".strtab", elf.STRTAB, bytes(self._strings.data), 1)
        symbols = b"".join(elf.SYMBOL.pack(*symbol) for symbol in self._symbols)
        table = {"link": index[".strtab"], "info": len(self._symbols), "entry_size": elf.SYMBOL.size}
        self._add(".symtab", elf.SYMTAB, symbols, 8, **table)
        self._add(".note.nv.tkinfo", elf.NOTE, _toolkit_note(), flags=_TOOLKIT_NOTE_FLAGS)
        target = _note(_CUDA_NOTE, struct.pack("<HHI", _NOTE_VERSION, _SM, _TOOLKIT_VERSION))
        links = {"link": index[".note.nv.tkinfo"], "info": index[".nv.compat"]}
        self._add(".note.nv.cuinfo", elf.NOTE, target, flags=_CUDA_NOTE_FLAGS, **links)
        records = record_bytes(_function_records(kernels, self._functions))
        self._add(".nv.info", _CUDA_INFO, records, link=index[".symtab"])
        self._add(".nv.compat", _CUDA_COMPAT_INFO, record_bytes(_compatibility(kernels)))
        self._add(".nv.callgraph", _CUDA_CALLGRAPH, _EMPTY_CALL_GRAPH, link=index[".symtab"], entry_size=8)
        self._add(".nv.shared.reserved.0", elf.NOBITS, b"", 1, flags=SH_FLAGS.SHF_ALLOC | SH_FLAGS.SHF_WRITE)
        names = Strings()
        offsets = {name: names.add(name) for name in index}
        self._add(".shstrtab", elf.STRTAB, bytes(names.data), 1)
        sections = [
            (self._sections[name][0]._replace(name=at), self._sections[name][1])
            for name, at in offsets.items()
        ]
        flags = _FILE_FLAGS | index[".note.nv.cuinfo"] << _CUDA_NOTE_INDEX_SHIFT
        return elf.write_elf(_IDENT, flags, sections)


def new_cubin(kernels: Sequence[Assembled]) -> bytes:
    if len(kernels) > MOST_KERNELS:
        line = kernels[MOST_KERNELS].layout.source.line
        raise LineError(line, f"a cubin holds at most {MOST_KERNELS:,} kernels: assemble fewer at once")
    for kernel in kernels:
        _require_complete(kernel)
    return _Writer(kernels).image()

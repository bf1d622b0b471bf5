"""Lays a cubin out for the GPU's memory and relocates it, or says by name why it cannot run."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pushtrace.driver import grids
from pushtrace.driver.commands import LARGEST_PACKET
from pushtrace.driver.pages import HUGE_PAGE, PAGE, round_up
from pushtrace.errors import PushtraceError
from pushtrace.hw.constant_bank import HopperField
from pushtrace.sass.cubin import Cubin, KernelInfo, Relocation
from pushtrace.sass.cubin.control import INSTRUCTION_BYTES

DEFAULT_STACK_BYTES = 1024
"""CUDA's, which is all that a kernel gets if the compiler cannot tell what it needs."""

_LARGEST_LOCAL_BYTES = 512 << 10
_STACK_UNIT = 16
_MODULE_BANKS = frozenset({2, 3, 4})
_LARGEST_BANK = 64 << 10
_MOST_BARRIERS, _MOST_REGISTERS = 16, 255

_R_CUDA_64, _R_CUDA_G64 = 2, 4
_RELOCATIONS = {
    # Each run of bits: where it starts in the address, how wide it is, and where it goes.
    _R_CUDA_64: ((0, 64, 0),),
    _R_CUDA_G64: ((0, 64, 0),),
    0x38: ((0, 32, 32),),  # R_CUDA_ABS32_LO_32
    0x39: ((32, 32, 32),),  # R_CUDA_ABS32_HI_32
    0x4B: ((2, 8, 16), (10, 47, 34)),  # R_CUDA_ABS55_16_34
}

# In the low half of an sm_90 instruction.
_OPCODE_MASK = 0xFFF
_CONSTANT_LOADS = (0xAB9, 0xB82)  # ULDC, LDC
_CONSTANT_SHIFT, _CONSTANT_MASK = 38, 0x1F_FFFF  # the bank, above a 16-bit offset
_LIBCUDAS_POINTERS = (HopperField.LIBCUDA_POINTER_A.offset, HopperField.LIBCUDA_POINTER_B.offset)
_TEXTURE_OPCODES = (0xF60, 0xF63, 0xF66, 0xF6C, 0xF99, 0xF9D)  # TEX, TLD4, TLD, TXD, SULD, SUST


class Layout(NamedTuple):
    offsets: Mapping[str, int]
    """Of each section."""
    filled: int
    """Sections with content come first, and end here."""
    size: int


def require_loadable(cubin: Cubin) -> None:
    if cubin.sm != grids.SM_VERSION:
        raise PushtraceError(f"the cubin is for sm_{cubin.sm}: compile it with -arch=sm_{grids.SM_VERSION}")
    if not cubin.is_linked:
        raise PushtraceError("the cubin is relocatable: link it with `nvcc -dlink -cubin`, or leave out -rdc")
    for section in cubin.sections.values():
        if HUGE_PAGE % max(section.alignment, 1):
            raise PushtraceError(
                f"the cubin's {section.name} is aligned to {section.alignment:,} bytes: use at most 2 MiB"
            )
    for symbol in cubin.variables.values():
        if symbol.is_managed:
            raise PushtraceError(
                f"{symbol.name} is in managed memory, which the driver lacks: use __device__"
            )
    # A kernel that calls out of the module is refused by itself, if it is asked for.
    externs = {name for kernel in cubin.kernels.values() for name in kernel.externs}
    for relocation in cubin.relocations:
        if problem := _problem_with(relocation, cubin, externs):
            raise PushtraceError(
                f"the cubin's {relocation.section} {problem}: compile it whole, and without -G"
            )


def _problem_with(relocation: Relocation, cubin: Cubin, externs: set[str]) -> str | None:
    symbol, runs = relocation.symbol, _RELOCATIONS.get(relocation.type)
    if symbol.section is None:
        return None if symbol.name in externs else f"needs {symbol.name} from another module"
    # For a variable in a constant bank, only the generic kind means an address.
    is_offset = symbol.section.startswith(".nv.constant") and relocation.type != _R_CUDA_G64
    if runs is None or is_offset or symbol.section not in cubin.sections:
        return f"has a relocation of type {relocation.type:#x} for {symbol.name}, which is not supported"
    if relocation.offset + _bytes_changed_by(runs) > len(cubin.sections[relocation.section].data):
        return "has a relocation beyond its end"
    return None


def _bytes_changed_by(runs: tuple[tuple[int, int, int], ...]) -> int:
    return round_up(max(place + width for _, width, place in runs), 8) // 8


def missing_feature(kernel: KernelInfo) -> str | None:
    """Name a feature that the kernel needs and that only libcuda provides, if there is one."""
    if kernel.externs:
        return f"calls {', '.join(kernel.externs)}"
    if kernel.barriers > _MOST_BARRIERS or kernel.registers > _MOST_REGISTERS:
        return f"asks for {kernel.barriers} barriers and {kernel.registers} registers"
    if kernel.parameters_offset not in (None, grids.HEAD_BYTES):
        return f"has its parameters at {kernel.parameters_offset:#x} in constant bank 0"
    if max(map(sum, kernel.parameters), default=0) > LARGEST_PACKET:
        return "has more parameters than CUDA allows"
    for bank, section in kernel.banks.items():
        if bank not in _MODULE_BANKS or section.size > _LARGEST_BANK:
            return f"uses {section.size:,} bytes in constant bank {bank}"
    if local_bytes(kernel) > _LARGEST_LOCAL_BYTES:
        return f"has a stack of {kernel.stack_bytes:,} bytes"
    words = np.frombuffer(kernel.code.data, "<u8", kernel.code.size // INSTRUCTION_BYTES * 2)[::2]
    if np.isin(words & _OPCODE_MASK, _TEXTURE_OPCODES).any():
        return "uses textures or surfaces"
    loads = words[np.isin(words & _OPCODE_MASK, _CONSTANT_LOADS)]
    for place in np.unique(loads >> _CONSTANT_SHIFT & _CONSTANT_MASK).tolist():
        bank, offset = divmod(place, _LARGEST_BANK)
        if place in HopperField.GRID_WORKSPACE.word_offsets:
            return "needs a cooperative launch"
        if place in HopperField.GRID_ID.word_offsets:
            return "reads %gridid"
        if place in _LIBCUDAS_POINTERS or (bank and bank not in kernel.banks):
            return f"reads libcuda's own data at c[{bank}][{offset:#x}]"
    return None


def local_bytes(kernel: KernelInfo) -> int:
    stack = max(kernel.stack_bytes or 0, DEFAULT_STACK_BYTES)
    return round_up(stack, _STACK_UNIT) + grids.RESERVED_LOCAL_BYTES


def lay_out(cubin: Cubin) -> Layout:
    offsets, end, filled = {}, 0, 0
    for section in sorted(cubin.sections.values(), key=lambda section: not section.data):
        offsets[section.name] = round_up(
            end, max(section.alignment, grids.CODE_ALIGNMENT, grids.BANK_ALIGNMENT)
        )
        end = offsets[section.name] + section.size
        filled = round_up(end, grids.CODE_ALIGNMENT) if section.data else filled
    return Layout(offsets, filled, end + grids.CODE_OVERRUN + PAGE)


def relocated(cubin: Cubin, layout: Layout, base: int) -> bytes:
    """The sections that have content, as they must be at `base`."""
    image = bytearray(layout.filled)
    for name, offset in layout.offsets.items():
        image[offset : offset + len(cubin.sections[name].data)] = cubin.sections[name].data
    for section, offset, kind, symbol, addend in cubin.relocations:
        if symbol.section is None:
            continue
        runs, start = _RELOCATIONS[kind], layout.offsets[section] + offset
        size = _bytes_changed_by(runs)
        bits = int.from_bytes(image[start : start + size], "little")
        if addend is None:
            addend = sum((bits >> place & (1 << width) - 1) << low for low, width, place in runs)
        address = base + layout.offsets[symbol.section] + symbol.offset + addend
        for low, width, place in runs:
            mask = (1 << width) - 1
            bits = bits & ~(mask << place) | (address >> low & mask) << place
        image[start : start + size] = bits.to_bytes(size, "little")
    return bytes(image)


def program_of(kernel: KernelInfo, cubin: Cubin, layout: Layout, base: int) -> grids.Program:
    shared = kernel.shared_bytes + (0 if cubin.counts_reserved_shared else grids.RESERVED_SHARED_BYTES)
    return grids.Program(
        kernel,
        base + layout.offsets[kernel.code.name],
        {bank: base + layout.offsets[section.name] for bank, section in kernel.banks.items()},
        max(shared, grids.RESERVED_SHARED_BYTES),
        local_bytes(kernel),
    )

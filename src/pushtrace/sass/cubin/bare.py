"""Machine code that lies in memory, with no cubin to say where each kernel ends."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from pushtrace.sass.cubin.control import INSTRUCTION_BYTES, NOP, UNSCHEDULED, control_bits
from pushtrace.sass.cubin.disassembly import disassemble_code
from pushtrace.sass.cubin.kernel import Kernel

_LOW_HALF = (1 << 64) - 1
_BRANCHES_TO_SELF = np.array([0xFFFF_FFF0_0000_7947, 0xFFFF_FFFC_00FC_7947], np.uint64)
"""The low half of each, before and since sm_90."""
_IN_A_CACHE_LINE = 8
_LENGTHS_TRIED = (256 << 10, 16 << 20)


def kernel_size(code: bytes) -> int | None:
    """Return the size of the first kernel, or None if its end cannot be seen.

    A kernel ends with a branch to itself, and NOPs to the end of a cache line. The compiler leaves that
    branch unscheduled, which tells it from an endless loop. Libraries' hand-made kernels do not.
    """
    code = code[: len(code) - len(code) % INSTRUCTION_BYTES]
    low_halves, controls = np.frombuffer(code, "<u8")[::2], control_bits(code)
    for branch in np.flatnonzero(np.isin(low_halves, _BRANCHES_TO_SELF)).tolist():
        end: int = branch + 1
        while end < len(low_halves) and low_halves[end] == NOP & _LOW_HALF:
            end += 1
        if controls[branch] == UNSCHEDULED or (end > branch + 1 and not end % _IN_A_CACHE_LINE):
            return end * INSTRUCTION_BYTES
    return None


def code_in(read: Callable[[range], bytes | bytearray], address: int) -> bytes | None:
    """Return the kernel at an address of some memory, or None if its end cannot be seen."""
    for length in _LENGTHS_TRIED:
        known = bytes(read(range(address, address + length)))
        if (size := kernel_size(known)) and size < length:
            return known[:size]
    return None


def uploaded_kernel(known: bytes, is_whole: bool) -> bytes | None:
    """Return the kernel that `known` starts with, or None if a part of it may be missing.

    `is_whole` says that the bytes reach the end of their upload.
    """
    if size := kernel_size(known):
        return known[:size]
    # libcuda adds a cache line of zeros, which are no instructions.
    size = -(-len(known.rstrip(b"\0")) // INSTRUCTION_BYTES) * INSTRUCTION_BYTES
    return known[:size] if is_whole and 0 < size <= len(known) else None


def bare_kernels(named_codes: Sequence[tuple[str, bytes]], arch: str, origin: str) -> list[Kernel]:
    """Make kernels of code that has no cubin. One run of nvdisasm serves them all."""
    every = functools.cache(lambda: disassemble_code([code for _, code in named_codes], arch))
    return [
        Kernel(name, arch, code, origin, functools.partial(lambda index: every()[index], index))
        for index, (name, code) in enumerate(named_codes)
    ]

"""The records in a cubin's .nv.info sections, which tell the driver what each function needs.

NVIDIA does not document them. The numbers here are those that `cuobjdump -elf` names.
"""

import enum
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

PARAMETER_SIZE_SHIFT = 18
"""In the last word of KPARAM_INFO."""
OLD_BARRIERS_SHIFT, OLD_BARRIERS_MASK = 20, 0x1F
"""Before there was NUM_BARRIERS, the count was in the flags of the code's section."""
MBARRIER_OP_WORDS = 4
"""In MBARRIER_INSTR_OFFSETS: an instruction's offset, then the mbarrier's address and what is done to it."""

_HEAD = struct.Struct("<BBH")


class Attribute(enum.IntEnum):
    """EIATTR_*"""

    MAX_THREADS = 0x05
    PARAM_CBANK = 0x0A
    EXTERNS = 0x0F
    REQNTID = 0x10
    FRAME_SIZE = 0x11
    MIN_STACK_SIZE = 0x12
    KPARAM_INFO = 0x17
    CBANK_PARAM_SIZE = 0x19
    MAXREG_COUNT = 0x1B
    EXIT_INSTR_OFFSETS = 0x1C
    CRS_STACK_SIZE = 0x1E
    COOP_GROUP_INSTR_OFFSETS = 0x28
    COOP_GROUP_MASK_REGIDS = 0x29
    REGCOUNT = 0x2F
    INT_WARP_WIDE_INSTR_OFFSETS = 0x31
    INDIRECT_BRANCH_TARGETS = 0x34
    SW_WAR = 0x36
    CUDA_API_VERSION = 0x37
    NUM_MBARRIERS = 0x38
    MBARRIER_INSTR_OFFSETS = 0x39
    CTA_PER_CLUSTER = 0x3D
    EXPLICIT_CLUSTER = 0x3E
    MAX_CLUSTER_RANK = 0x3F
    INSTR_REG_MAP = 0x40
    UNUSED_LOAD_BYTE_OFFSET = 0x44
    KPARAM_INFO_V2 = 0x45
    SYSCALL_OFFSETS = 0x46
    NUM_BARRIERS = 0x4C
    SPARSE_MMA_MASK = 0x50
    REG_RECONFIG = 0x54
    ANNOTATIONS = 0x55
    LANGUAGE = 0x66


class Format(enum.IntEnum):
    """EIFMT_*"""

    NVAL = 1
    BVAL = 2
    HVAL = 3
    SVAL = 4
    """Any number of 32-bit words. The others have no value, a byte, and 16 bits."""


class Record(NamedTuple):
    number: int
    values: tuple[int, ...]
    format: int = Format.SVAL


def read_records(data: bytes) -> Iterator[Record]:
    position = 0
    while position < len(data):
        form, number, value = _HEAD.unpack_from(data, position)
        position += _HEAD.size
        if form == Format.SVAL:
            yield Record(number, struct.unpack_from(f"<{value // 4}I", data, position))
            position += value
        else:
            yield Record(number, (value,), form)


def record_bytes(records: Iterable[Record]) -> bytes:
    return b"".join(
        _HEAD.pack(form, number, 4 * len(values)) + struct.pack(f"<{len(values)}I", *values)
        if form == Format.SVAL
        else _HEAD.pack(form, number, *values)
        for number, values, form in records
    )

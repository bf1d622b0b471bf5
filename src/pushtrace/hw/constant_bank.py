"""The layout of constant bank 0: a head that the driver fills for each launch, and then the arguments."""

import enum
import struct
from collections.abc import Mapping, Sequence

ARGUMENTS_OFFSET = {"turing": 0x160, "ampere": 0x160, "ada": 0x160, "hopper": 0x210, "blackwell": 0x380}
"""Where a kernel's arguments start, as nvcc lays the bank out. This is also the size of the head."""


class HopperField(enum.Enum):
    """The known fields of the head on Hopper, as libcuda 580 fills them and compiled code reads them.

    Each has an offset and a format of the `struct` module.
    """

    BLOCK = 0x000, "3I"
    GRID = 0x00C, "3I"
    SHARED_WINDOW = 0x018, "Q"
    LOCAL_WINDOW = 0x020, "Q"
    STACK_TOP = 0x028, "I"
    DYNAMIC_SHARED_BYTES = 0x02C, "I"
    GRID_ID = 0x030, "Q"
    QMD_ADDRESS = 0x038, "Q"
    GRID_WORKSPACE = 0x044, "2I"
    """%envreg1 and %envreg2, which hold an address in a cooperative launch."""
    ENVREG6 = 0x058, "I"
    RESERVED_SHARED_END = 0x068, "I"
    BANK_0_ADDRESS = 0x0C0, "Q"
    LIBCUDA_POINTER_A = 0x0C8, "Q"
    BANK_3_ADDRESS = 0x0D0, "Q"
    BANK_4_ADDRESS = 0x0D8, "Q"
    SM_COUNT = 0x10C, "I"
    RESERVED_SHARED_BYTES = 0x114, "I"
    CODE_ADDRESS = 0x118, "Q"
    """The kernel's own address, even if the QMD names a profiler's stub."""
    SHARED_BYTES = 0x13C, "I"
    HAS_CLUSTERS = 0x140, "I"
    CLUSTER = 0x144, "3I"
    CLUSTER_RECIPROCALS = 0x150, "3f"
    GRID_IN_CLUSTERS = 0x15C, "3I"
    CLUSTER_WINDOW_STRIDE = 0x16C, "I"
    CLUSTER_WINDOW = 0x170, "Q"
    """Where the shared memory of a cluster's blocks is, in generic addresses."""
    BLOCKS_IN_CLUSTER = 0x188, "I"
    ARGUMENTS_START = 0x198, "Q"
    ARGUMENTS_END = 0x1A0, "Q"
    LIBCUDA_POINTER_B = 0x1A8, "Q"

    def __init__(self, offset: int, form: str) -> None:
        self.offset = offset
        self.struct = struct.Struct(f"<{form}")

    @property
    def word_offsets(self) -> range:
        """The offset of each of the field's 32-bit words."""
        return range(self.offset, self.offset + self.struct.size, 4)


def hopper_head(values: Mapping[HopperField, int | Sequence[float]]) -> bytes:
    """A head with these fields set, and zeros elsewhere."""
    head = bytearray(ARGUMENTS_OFFSET["hopper"])
    for field, value in values.items():
        field.struct.pack_into(head, field.offset, *(value if isinstance(value, Sequence) else (value,)))
    return bytes(head)

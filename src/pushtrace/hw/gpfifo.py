"""The 8-byte entries of a channel's GPFIFO ring. The layout is the same from Turing to Blackwell."""

from dataclasses import dataclass
from typing import Self

from pushtrace.hw.fields import UNKNOWN_BITS, Field, covered_bits
from pushtrace.hw.packets import WORD

_FETCH = Field("FETCH", 0, 0x1, {0: "UNCONDITIONAL", 1: "CONDITIONAL"})
_GET = Field("GET", 2, 0x3FFF_FFFF, {})
_GET_HI = Field("GET_HI", 32, 0xFF, {})
_LEVEL = Field("LEVEL", 41, 0x1, {0: "MAIN", 1: "SUBROUTINE"})
_LENGTH = Field("LENGTH", 42, 0x1F_FFFF, {})
_SYNC = Field("SYNC", 63, 0x1, {0: "PROCEED", 1: "WAIT"})

_SET_EXTENDED_BASE = "SET_PB_SEGMENT_EXTENDED_BASE"
_OPCODE = Field("OPCODE", 32, 0xFF, {0: "NOP", 1: "ILLEGAL", 2: "GP_CRC", 3: "PB_CRC", 4: _SET_EXTENDED_BASE})
_OPERAND = Field("OPERAND", 0, 0xFFFF_FFFF, {})
_EXTENDED_BASE = Field("PB_EXTENDED_BASE_OPERAND", 8, 0x1_FFFF, {})

ADDRESS_BITS = 40
_ADDRESS_MASK = (1 << ADDRESS_BITS) - 4
LARGEST_SEGMENT = _LENGTH.mask * WORD


@dataclass(frozen=True, slots=True)
class GpEntry:
    """Points at a segment of pushbuffer or, if its length is 0, is a control entry with an opcode."""

    raw: int

    @classmethod
    def decode(cls, raw: int) -> Self:
        if not 0 <= raw < 1 << 64:
            raise ValueError(f"{raw:#x} is not a 64-bit GPFIFO entry")
        return cls(raw)

    @classmethod
    def of_segment(cls, address: int, size: int) -> Self:
        """The entry that libcuda would write for `size` bytes of commands."""
        if address & ~_ADDRESS_MASK or size % WORD or not size:
            raise ValueError(f"no GPFIFO entry can point at {size} bytes at {address:#x}")
        return cls(address | _LEVEL.place("SUBROUTINE") | _LENGTH.place(size // WORD))

    def encode(self) -> int:
        return self.raw

    @property
    def address(self) -> int:
        """The low 40 bits of the segment's address. It means nothing in a control entry."""
        return self.raw & _ADDRESS_MASK

    @property
    def words(self) -> int:
        return _LENGTH.number(self.raw)

    @property
    def is_control(self) -> bool:
        return self.words == 0

    @property
    def extended_base(self) -> int | None:
        """The address bits above 40, in place, if this entry sets them for the segments that follow."""
        if self.is_control and _OPCODE.value(self.raw) == _SET_EXTENDED_BASE:
            return _EXTENDED_BASE.number(self.raw) << ADDRESS_BITS
        return None

    @property
    def fields(self) -> dict[str, int | str]:
        layout: tuple[Field, ...] = (_FETCH, _GET, _GET_HI, _LEVEL, _LENGTH, _SYNC)
        if self.is_control:
            operand = _OPERAND if self.extended_base is None else _EXTENDED_BASE
            layout = (_OPCODE, operand, _LEVEL, _LENGTH, _SYNC)
        decoded = {field.name: field.value(self.raw) for field in layout}
        if unknown := self.raw & ~covered_bits(layout):
            decoded[UNKNOWN_BITS] = unknown
        return decoded

"""What a channel writes to GPU memory from within its commands, and the QMDs among those writes."""

import copy
from typing import Self

from pushtrace.hw.packets import WORD
from pushtrace.hw.qmd import ALIGNMENT, LARGE_SIZE, SMALL_SIZE, Qmd

INLINE_QMD_DATA = "LOAD_INLINE_QMD_DATA("
REGISTERS = frozenset({"OFFSET_OUT_UPPER", "OFFSET_OUT", "LINE_LENGTH_IN", "LINE_COUNT"})
"""Methods that only store their value, in `InlineEngine.registers`."""
_ACTIONS = frozenset(
    {"LAUNCH_DMA", "LOAD_INLINE_DATA", "SEND_PCAS_A", "SET_INLINE_QMD_ADDRESS_A", "SET_INLINE_QMD_ADDRESS_B"}
)

_LAUNCH_DMA_PITCH_LAYOUT = 1
_INLINE_SIZE_384 = 1 << 30
_QMD_ADDRESS_UPPER_MASK = 0x1FF

# Memory can change unseen (by the CPU, a kernel, another channel), so an old write is no evidence.
_RECENT_COMMAND_BYTES = 4096
_MOST_BLOCKS = 32768


def is_action(name: str) -> bool:
    """Whether `QmdFinder.act` must see this method of a compute or inline-to-memory class."""
    return name in _ACTIONS or name.startswith(INLINE_QMD_DATA)


def last_word(data: bytes) -> int:
    return int.from_bytes(data[-WORD:], "little")


class InlineEngine:
    """Follows LAUNCH_DMA and LOAD_INLINE_DATA. Writes of several lines, or in tiles, have no address here."""

    def __init__(self) -> None:
        self.registers: dict[str, bytes] = {}
        self.address = 0
        self.bytes_left = 0

    def launch(self, data: bytes) -> None:
        self.bytes_left = 0
        registers = self.registers
        if len(registers) == len(REGISTERS) and data[-WORD] & _LAUNCH_DMA_PITCH_LAYOUT:
            address = registers["OFFSET_OUT"][-WORD:] + registers["OFFSET_OUT_UPPER"][-WORD:]
            self.address = int.from_bytes(address, "little")
            if last_word(registers["LINE_COUNT"]) == 1:
                self.bytes_left = last_word(registers["LINE_LENGTH_IN"])

    def load(self, data: bytes) -> tuple[int, bytes]:
        """Where these words go, and the part of them that gets there."""
        address, written = self.address, data[: self.bytes_left]
        self.address += len(written)
        self.bytes_left -= len(written)
        return address, written


class QmdFinder:
    """Remembers a channel's recent inline writes, to give the QMD that a method schedules or completes."""

    def __init__(self) -> None:
        self.engine = InlineEngine()
        # The known start of each aligned block, in two generations. The older one is never changed.
        self._blocks: dict[int, bytes] = {}
        self._older_blocks: dict[int, bytes] = {}
        self._command_bytes = 0
        self._inline_control = 0
        self._inline_address = 0
        self._inline_qmd = b""

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.engine = copy.copy(self.engine)
        twin.engine.registers = dict(self.engine.registers)
        twin._blocks = dict(self._blocks)
        return twin

    def start_segment(self, size: int) -> None:
        if self._command_bytes >= _RECENT_COMMAND_BYTES:
            self._age()
        self._command_bytes += size

    def act(self, name: str, data: bytes, compute_class: int | None) -> Qmd | None:
        if name == "LAUNCH_DMA":
            self.engine.launch(data)
        elif name == "LOAD_INLINE_DATA":
            self._write(*self.engine.load(data))
        elif name == "SEND_PCAS_A":
            block = last_word(data)
            start = self._block(block)
            if len(start) == ALIGNMENT:
                return Qmd.decode(start + self._block(block + 1), compute_class)
        elif name == "SET_INLINE_QMD_ADDRESS_A":
            self._inline_control = last_word(data)
        elif name == "SET_INLINE_QMD_ADDRESS_B":
            self._inline_address = last_word(data)
        else:
            return self._load_inline_qmd(int(name[len(INLINE_QMD_DATA) : -1]), data, compute_class)
        return None

    def write_whole(self, upper: int, lower: int, length: int, lines: int, launch: int, data: bytes) -> None:
        """LAUNCH_DMA and LOAD_INLINE_DATA in one step, with these values in place of the registers'."""
        engine, address = self.engine, upper << 32 | lower
        written = data[:length] if launch & _LAUNCH_DMA_PITCH_LAYOUT and lines == 1 else b""
        engine.address = address + len(written)
        engine.bytes_left = length - len(written) if written else 0
        self._write(address, written)

    def _load_inline_qmd(self, index: int, data: bytes, compute_class: int | None) -> Qmd | None:
        before = self._inline_qmd[: index * WORD]
        self._inline_qmd = before + data[-WORD:] if len(before) == index * WORD else b""
        if len(self._inline_qmd) != (LARGE_SIZE if self._inline_control & _INLINE_SIZE_384 else SMALL_SIZE):
            return None
        block = (self._inline_control & _QMD_ADDRESS_UPPER_MASK) << 32 | self._inline_address
        self._write(block * ALIGNMENT, self._inline_qmd)
        return Qmd.decode(self._inline_qmd, compute_class)

    def _age(self) -> None:
        self._older_blocks, self._blocks, self._command_bytes = self._blocks, {}, 0

    def _block(self, block: int) -> bytes:
        return self._blocks.get(block) or self._older_blocks.get(block, b"")

    def _write(self, address: int, data: bytes) -> None:
        if len(self._blocks) > _MOST_BLOCKS:
            self._age()
        block, start = divmod(address, ALIGNMENT)
        blocks, position, size = self._blocks, 0, len(data)
        while position < size:
            stop = position + ALIGNMENT - start
            piece = data[position:stop]
            if not start and stop <= size:
                blocks[block] = piece
            elif len(known := blocks.get(block) or self._older_blocks.get(block, b"")) >= start:
                blocks[block] = known[:start] + piece + known[start + len(piece) :]
            block, start, position = block + 1, 0, stop

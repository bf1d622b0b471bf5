"""Encodes commands by the names in the decoder's tables. Each has the form that libcuda was seen to send."""

import functools
import struct
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from pushtrace.hw.classes import Architecture, MethodSpec, methods_of
from pushtrace.hw.methods import COMPUTE_SUBCHANNEL, COPY_SUBCHANNEL
from pushtrace.hw.packets import WORD, Form, Header
from pushtrace.hw.qmd import ALIGNMENT

LARGEST_INLINE_WRITE = 64 << 10
"""libcuda sends no more at once."""
LARGEST_PACKET = 0x1FFF * WORD

_LARGEST_TRANSFER = 1 << 30
_LINEAR = {"SRC_MEMORY_LAYOUT": "PITCH", "DST_MEMORY_LAYOUT": "PITCH"}
_LARGEST_PITCH = (1 << 31) - 1
_COUNT_SHIFT = 16
_COMPONENT_SIZES = {1: "ONE", 2: "TWO", 4: "FOUR"}


def halves(address: int) -> tuple[int, int]:
    return address >> 32, address & 0xFFFF_FFFF


@functools.cache
def _by_name(class_number: int) -> Mapping[str, tuple[int, MethodSpec]]:
    return {spec.name: (offset, spec) for offset, spec in methods_of(class_number).items()}


@functools.lru_cache(maxsize=256)
def _word(class_number: int, method: str, /, **fields: int | str) -> int:
    known = {field.name: field for field in _by_name(class_number)[method][1].fields}
    return sum(known[name].place(value) for name, value in fields.items())


@functools.lru_cache(maxsize=256)
def _header(form: Form, subchannel: int, offset: int, count: int) -> bytes:
    return Header(form, subchannel, offset, count).encode().to_bytes(WORD, "little")


def _repeated(commands: bytes, count: int) -> NDArray[np.uint32]:
    return np.frombuffer(bytearray(commands) * count, np.uint32).reshape(count, -1)


def _is_one_rectangle(size: int, lines: int, *pitches: int) -> bool:
    """Whether these are several lines that one command can take. Others are sent line by line."""
    return lines > 1 and all(0 < size <= pitch <= _LARGEST_PITCH for pitch in pitches)


class Methods:
    """Encodes the methods of one class on one subchannel."""

    def __init__(self, class_number: int, subchannel: int) -> None:
        self._class, self._subchannel = class_number, subchannel
        self._methods = _by_name(class_number)

    def word(self, method: str, /, **fields: int | str) -> int:
        return _word(self._class, method, **fields)

    def send(self, method: str, /, *words: int) -> bytes:
        """Encode one word for the method, and one for each method that follows it."""
        header = _header(Form.INC_METHOD, self._subchannel, self._methods[method][0], len(words))
        return header + struct.pack(f"<{len(words)}I", *words)

    def set(self, method: str, /, **fields: int | str) -> bytes:
        return self.send(method, self.word(method, **fields))

    def stream(self, method: str, data: bytes) -> bytes:
        """Encode every word of `data` for the same method."""
        data += bytes(-len(data) % WORD)
        parts = (data[start : start + LARGEST_PACKET] for start in range(0, len(data), LARGEST_PACKET))
        offset = self._methods[method][0]
        return b"".join(
            _header(Form.NON_INC_METHOD, self._subchannel, offset, len(part) // WORD) + part for part in parts
        )

    def bind(self) -> bytes:
        return _header(Form.INC_METHOD, self._subchannel, 0, 1) + self._class.to_bytes(WORD, "little")


class Commands:
    def __init__(self, classes: Architecture) -> None:
        self.host = Methods(classes.host, 0)
        self.compute = Methods(classes.compute, COMPUTE_SUBCHANNEL)
        self.copy = Methods(classes.copy, COPY_SUBCHANNEL)
        self._header_of_one_word = self.inline_write(0, bytes(WORD))[:-WORD]

    def acquire(self, address: int, value: int, *, yields: bool = True) -> bytes:
        """Encode a wait. libcuda's yield to other channel groups, unless they wait for their own kernels."""
        how = self.host.word("SEM_EXECUTE", OPERATION="ACQ_CIRC_GEQ", ACQUIRE_SWITCH_TSG=yields)
        return self.host.send("SEM_ADDR_LO", *reversed(halves(address)), value, 0, how)

    def host_release(self, address: int, value: int) -> bytes:
        """Encode a write of one word by the front end, which waits for no engine."""
        how = self.host.word("SEM_EXECUTE", OPERATION="RELEASE")
        return self.host.send("SEM_ADDR_LO", *reversed(halves(address)), value, 0, how)

    def compute_release(self, address: int, value: int, *, flush: bool = True) -> bytes:
        """Encode a release with a timestamp. It does not wait for running kernels."""
        how = self.compute.word("SET_REPORT_SEMAPHORE_D", OPERATION="RELEASE", FLUSH_DISABLE=not flush)
        return self.compute.send("SET_REPORT_SEMAPHORE_A", *halves(address), value, how)

    def copy_release(self, address: int, value: int) -> bytes:
        return self.copy.send("SET_SEMAPHORE_A", *halves(address), value) + self.copy.set(
            "LAUNCH_DMA", FLUSH_ENABLE="TRUE", SEMAPHORE_TYPE="RELEASE_SEMAPHORE_WITH_TIMESTAMP"
        )

    def inline_write(self, address: int, data: bytes) -> bytes:
        return (
            self.compute.send("OFFSET_OUT_UPPER", *halves(address))
            + self.compute.send("LINE_LENGTH_IN", len(data), 1)
            + self.compute.set("LAUNCH_DMA", DST_MEMORY_LAYOUT="PITCH", SYSMEMBAR_DISABLE="TRUE")
            + self.compute.stream("LOAD_INLINE_DATA", data)
        )

    def inline_write_headers(
        self, addresses: NDArray[np.uint64], sizes: NDArray[np.uint64] | int
    ) -> NDArray[np.uint32]:
        """Encode many of `inline_write`, a row each, without their data. Each must fit in one packet."""
        rows = _repeated(self._header_of_one_word, len(addresses))
        rows[:, 1], rows[:, 2], rows[:, 4] = addresses >> 32, addresses, sizes
        rows[:, -1] = (int(rows[0, -1]) & ~(1 << _COUNT_SHIFT)) + ((sizes + WORD - 1) // WORD << _COUNT_SHIFT)
        return rows

    def inline_writes(self, addresses: NDArray[np.uint64], rows: NDArray[np.uint64]) -> NDArray[np.uint32]:
        """Encode an `inline_write` of each row."""
        headers = self.inline_write_headers(addresses, rows[0].nbytes)
        return np.concatenate((headers, rows.view(np.uint32)), axis=1)

    def transfer(
        self,
        target: int,
        source: int,
        size: int,
        *,
        pipelined: bool,
        flush: bool,
        lines: int = 1,
        target_pitch: int = 0,
        source_pitch: int = 0,
    ) -> bytes:
        """Encode a copy of `lines` lines of `size` bytes. A pitch is the distance between lines' starts."""
        start = self.copy.word(
            "LAUNCH_DMA",
            DATA_TRANSFER_TYPE="PIPELINED" if pipelined else "NON_PIPELINED",
            FLUSH_ENABLE=flush,
            **_LINEAR,
        )
        if _is_one_rectangle(size, lines, target_pitch, source_pitch):
            return (
                self.copy.send("PITCH_IN", source_pitch, target_pitch, size, lines)
                + self.copy.send("OFFSET_IN_UPPER", *halves(source), *halves(target))
                + self.copy.send("LAUNCH_DMA", start | self.copy.word("LAUNCH_DMA", MULTI_LINE_ENABLE="TRUE"))
            )
        return b"".join(
            self.copy.send(
                "OFFSET_IN_UPPER",
                *halves(source + line * source_pitch + done),
                *halves(target + line * target_pitch + done),
            )
            + self.copy.send("LINE_LENGTH_IN", min(size - done, _LARGEST_TRANSFER))
            + self.copy.send("LAUNCH_DMA", start)
            for line in range(lines)
            for done in range(0, size, _LARGEST_TRANSFER)
        )

    def fill(self, target: int, size: int, pattern: bytes, *, lines: int = 1, target_pitch: int = 0) -> bytes:
        """Encode a fill of `lines` lines of `size` bytes.

        The engine takes as long over a byte as over a word, so words are used where they fit.
        """
        if not (target | size | target_pitch) % WORD:
            pattern *= WORD // len(pattern)
        start = self.copy.word(
            "LAUNCH_DMA",
            DATA_TRANSFER_TYPE="NON_PIPELINED",
            FLUSH_ENABLE="TRUE",
            REMAP_ENABLE="TRUE",
            **_LINEAR,
        )
        value = self.copy.send("SET_REMAP_CONST_A", int.from_bytes(pattern, "little")) + self.copy.set(
            "SET_REMAP_COMPONENTS", DST_X="CONST_A", COMPONENT_SIZE=_COMPONENT_SIZES[len(pattern)]
        )
        if _is_one_rectangle(size, lines, target_pitch):
            return (
                value
                + self.copy.send("PITCH_OUT", target_pitch, size // len(pattern), lines)
                + self.copy.send("OFFSET_OUT_UPPER", *halves(target))
                + self.copy.send("LAUNCH_DMA", start | self.copy.word("LAUNCH_DMA", MULTI_LINE_ENABLE="TRUE"))
            )
        return (value + self.copy.send("LINE_COUNT", 1)) + b"".join(
            self.copy.send("OFFSET_OUT_UPPER", *halves(target + line * target_pitch + done))
            + self.copy.send("LINE_LENGTH_IN", min(size - done, _LARGEST_TRANSFER) // len(pattern))
            + self.copy.send("LAUNCH_DMA", start)
            for line in range(lines)
            for done in range(0, size, _LARGEST_TRANSFER)
        )

    def between_engines(self, commands: bytes) -> bytes:
        """Put waits around a copy or a fill for the compute channel, whose two engines would overlap."""
        wait = self.host.send("WFI", 0)
        return wait + commands + wait

    def schedule(self, qmd: int) -> bytes:
        """Encode the signal that starts a QMD, or that arms it if it waits for another."""
        return self.compute.send("SEND_PCAS_A", qmd // ALIGNMENT) + self.compute.set(
            "SEND_SIGNALING_PCAS2_B", PCAS_ACTION="INVALIDATE_PREFETCH_COPY_SCHEDULE"
        )

    def schedules(self, qmds: NDArray[np.uint64]) -> NDArray[np.uint32]:
        """Encode many of `schedule`, a row each."""
        rows = _repeated(self.schedule(0), len(qmds))
        rows[:, 1] = qmds // ALIGNMENT
        return rows

    def run_grid(self, qmd: int) -> bytes:
        """Encode the launch of a QMD that starts no other, and a wait for idle."""
        return self.schedule(qmd) + self.compute.send("WAIT_FOR_IDLE", 0)

    def invalidate(self, *caches: str) -> bytes:
        return self.compute.set("INVALIDATE_SHADER_CACHES_NO_WFI", **dict.fromkeys(caches, "TRUE"))

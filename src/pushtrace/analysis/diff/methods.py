"""A segment's methods, without what differs by nature."""

import itertools
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from pushtrace.analysis.diff import nature
from pushtrace.hw.classes import Kind, is_kind
from pushtrace.hw.methods import FIRST_ENGINE_OFFSET, ChannelDecoder, Method
from pushtrace.hw.packets import WORD, Form, decode_header
from pushtrace.hw.qmd import Qmd

_LARGEST_REMEMBERED = 128 << 10
_MOST_MASKS_OF_A_LENGTH = 16
_MOST_REMEMBERED_BYTES = 64 << 20
_LOAD_INLINE_DATA = 0x1B4
_MOST_PACKET_WORDS = 0x1FFF
_MACRO_PACKET_WORDS = 4
_SIGNALLING = frozenset({"NOP", "NO_OPERATION", "copy.NOP", "copy.LAUNCH_DMA", "NON_STALL_INTERRUPT"})
_TIMING_WAITS = ("ACQ_CIRC_GEQ", "ACQ_GEQ")
"""How libcuda waits for a progress counter, which it does only if the GPU is not there yet."""


class Written(NamedTuple):
    """One use of a method."""

    name: str
    """The copy engine's start with `copy.`. One without a name is its subchannel and offset."""
    class_number: int | None
    offset: int
    data: bytes | None
    """None if its words are not compared."""


@dataclass(frozen=True, slots=True, eq=False)
class Methods:
    """Equal ones are the same object."""

    written: tuple[Written, ...]
    size: int
    """In bytes, without the waits that were left out."""
    empty_qmds: tuple[Qmd, ...]
    """Those that it writes and schedules, but which run no kernel, so that no operation shows them."""

    @property
    def only_signals(self) -> bool:
        return all("SEM" in each.name or each.name in _SIGNALLING for each in self.written)


class Packet(NamedTuple):
    start: int
    stop: int
    methods: list[Method]


def packets_of(decoder: ChannelDecoder, data: bytes) -> Iterator[Packet]:
    start = 0
    while start < len(data):
        header = decode_header(int.from_bytes(data[start : start + WORD], "little"))
        words = decoder.pending_words or (
            len(data) if header.form is Form.END_PB_SEGMENT else 1 + header.count
        )
        stop = min(start + words * WORD, len(data))
        yield Packet(start, stop, decoder.feed(data[start:stop]))
        start = stop


def _name_of(method: Method) -> str:
    if method.name is None:
        return "a reserved header" if method.is_control else f"{method.subchannel}:{method.offset:#x}"
    return "copy." * is_kind(method.class_number, Kind.COPY) + method.name


def _is_host_semaphore(method: Method) -> bool:
    return method.offset < FIRST_ENGINE_OFFSET and (method.name or "").startswith("SEM")


def _without_timing_waits(packets: list[Packet]) -> list[Packet]:
    kept: list[Packet] = []
    operands = 0
    for packet in packets:
        kept.append(packet)
        if not (packet.methods and all(map(_is_host_semaphore, packet.methods))):
            operands = 0
        elif (operation := packet.methods[-1].fields.get("OPERATION")) is None:
            operands += 1
        else:
            if operation in _TIMING_WAITS:
                del kept[-1 - operands :]
            operands = 0
    return kept


class MethodReader:
    """One for both sides. Decoding is slow and segments repeat, so it knows them again by a mask."""

    def __init__(self, *, is_redacted: bool) -> None:
        self._is_redacted = is_redacted
        self._distinct: dict[object, Methods] = {}
        self._known: dict[object, dict[int, dict[int, Methods]]] = {}
        """By length and channel state, then by the mask of the compared bits, then by those bits."""
        self._known_bytes = 0

    def read(self, decoder: ChannelDecoder, data: bytes, *, keeps_waits: bool) -> Methods:
        """The channel's next segment."""
        if decoder.pending_words or len(data) > _LARGEST_REMEMBERED:
            return self._decode(decoder, data, keeps_waits)[0]
        if self._known_bytes > _MOST_REMEMBERED_BYTES:
            self._known, self._known_bytes = {}, 0
        bindings, bits = decoder.bindings, int.from_bytes(data, "little")
        masks = self._known.setdefault((len(data), decoder.host_class, bindings, keeps_waits), {})
        for mask, known in masks.items():
            if methods := known.get(bits & mask):
                return methods
        methods, mask = self._decode(decoder, data, keeps_waits)
        if decoder.bindings == bindings and not decoder.pending_words:
            if len(masks) >= _MOST_MASKS_OF_A_LENGTH:
                masks.clear()
            masks.setdefault(mask, {})[bits & mask] = methods
            self._known_bytes += len(data)
        return methods

    def as_if_inline(self, methods: Methods, size: int) -> Methods:
        """A small copy from pinned memory carries its data, but on a busy stream a macro fetches that."""
        written = methods.written
        macro = [index for index, each in enumerate(written) if each.name.startswith("CALL_MME_")]
        if not macro:
            return methods
        first, words = macro[0], -(-size // WORD)
        inline = Written("LOAD_INLINE_DATA", written[first].class_number, _LOAD_INLINE_DATA, None)
        packets = -(-words // _MOST_PACKET_WORDS)
        return self._intern(
            (*written[:first], *[inline] * packets, *written[macro[-1] + 1 :]),
            methods.size + (packets + words - _MACRO_PACKET_WORDS) * WORD,
            methods.empty_qmds,
        )

    def _intern(self, written: tuple[Written, ...], size: int, empty_qmds: tuple[Qmd, ...]) -> Methods:
        # The operands of one command may be stored in any order, and libcuda uses more than one.
        runs = itertools.groupby(written, lambda each: each.data is None)
        by_name = operator.attrgetter("name")
        written = tuple(
            each for is_operand, run in runs for each in (sorted(run, key=by_name) if is_operand else run)
        )
        return self._distinct.setdefault((written, size, empty_qmds), Methods(written, size, empty_qmds))

    def _decode(self, decoder: ChannelDecoder, data: bytes, keeps_waits: bool) -> tuple[Methods, int]:
        packets, mask = list(packets_of(decoder, data)), bytearray(b"\xff" * len(data))
        for packet in packets:
            position = packet.stop - sum(len(method.data) for method in packet.methods)
            for method in packet.methods:
                # An immediate word lies in its header, which must stay in the mask.
                if position > packet.start and not self._is_compared(method):
                    mask[position : position + len(method.data)] = bytes(len(method.data))
                position += len(method.data)
        empty_qmds, position = [], 0
        for qmd in (method.qmd for packet in packets for method in packet.methods):
            if qmd and not qmd.runs_kernel and (found := data.find(qmd.data, position)) >= 0:
                position, size = found + len(qmd.data), len(qmd.data)
                mask[found:position] = nature.comparable_bits(qmd.version, size).to_bytes(size, "little")
                empty_qmds.append(nature.comparable_qmd(qmd.version, qmd.data))
        kept = packets if keeps_waits else _without_timing_waits(packets)
        written = tuple(
            Written(_name_of(m), m.class_number, m.offset, m.data if self._is_compared(m) else None)
            for packet in kept
            for m in packet.methods
        )
        size = sum(packet.stop - packet.start for packet in kept)
        return self._intern(written, size, tuple(empty_qmds)), int.from_bytes(mask, "little")

    def _is_compared(self, method: Method) -> bool:
        if method.is_control:
            return method.name is not None and method.name != Form.END_PB_SEGMENT.name
        if self._is_redacted and nature.is_blanked_by_redaction(method.name):
            return False
        return method.name is None or nature.has_comparable_words(method.name)

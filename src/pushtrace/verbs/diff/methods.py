"""An entry's methods, without their volatile words and the waits that timing decides."""

import itertools
import operator
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pushtrace.hw.classes import Kind, is_kind
from pushtrace.hw.methods import FIRST_ENGINE_OFFSET, Method
from pushtrace.hw.packets import WORD
from pushtrace.hw.volatile_fields import has_compared_words
from pushtrace.trace.batch import Batch
from pushtrace.trace.columns import Mask, distinct, rows_from
from pushtrace.trace.joins import mapped
from pushtrace.trace.schema import Entries
from pushtrace.verbs.diff.numbering import Keys, Numbering, Numbers, run_keys

_LOAD_INLINE_DATA = 0x1B4
_MOST_PACKET_WORDS = 0x1FFF
_MACRO_PACKET_WORDS = 4
_SIGNALLING = frozenset({"NOP", "NO_OPERATION", "copy.NOP", "copy.LAUNCH_DMA", "NON_STALL_INTERRUPT"})
_TIMING_WAITS = ("ACQ_CIRC_GEQ", "ACQ_GEQ")
"""How libcuda waits for a progress counter, which it does only if the GPU is not there yet."""
_LAYOUT_COLUMNS = ("packet", "start", "bytes", "subchannel", "offset", "class_number", "immediate", "form")
"""The method's name follows from these."""


class Written(NamedTuple):
    """One use of a method."""

    name: str
    """The copy engine's start with `copy.`. One without a name is its subchannel and offset."""
    class_number: int | None
    offset: int
    data: bytes | None
    """None if its words are not compared."""


class Methods(NamedTuple):
    written: tuple[Written, ...]
    size: int
    """In bytes, without the waits that were left out."""

    @property
    def only_signals(self) -> bool:
        return all("SEM" in each.name or each.name in _SIGNALLING for each in self.written)

    def as_if_inline(self, size: int) -> "Methods":
        """A small copy from pinned memory carries its data, but on a busy stream a macro fetches that."""
        written = self.written
        macro = [index for index, each in enumerate(written) if each.name.startswith("CALL_MME_")]
        if not macro:
            return self
        first, words = macro[0], -(-size // WORD)
        inline = Written("LOAD_INLINE_DATA", written[first].class_number, _LOAD_INLINE_DATA, None)
        packets = -(-words // _MOST_PACKET_WORDS)
        return Methods(
            _operands_sorted((*written[:first], *[inline] * packets, *written[macro[-1] + 1 :])),
            self.size + (packets + words - _MACRO_PACKET_WORDS) * WORD,
        )


class _Packet(NamedTuple):
    size: int
    methods: list[Method]


def _operands_sorted(written: Iterable[Written]) -> tuple[Written, ...]:
    """The operands of one command may be stored in any order, and libcuda uses more than one."""
    runs, by_name = itertools.groupby(written, lambda each: each.data is None), operator.attrgetter("name")
    return tuple(
        each for is_operand, run in runs for each in (sorted(run, key=by_name) if is_operand else run)
    )


def _name_of(method: Method) -> str:
    if method.name is None:
        return "a reserved header" if method.is_control else f"{method.subchannel}:{method.offset:#x}"
    return "copy." * is_kind(method.class_number, Kind.COPY) + method.name


def _is_host_semaphore(method: Method) -> bool:
    return method.offset < FIRST_ENGINE_OFFSET and (method.name or "").startswith("SEM")


def _packets_of(batch: Batch, entry: int) -> list[_Packet]:
    commands, first = batch.commands_of(entry), batch.entries.first_method[entry]
    rows = batch.methods.rows[first : first + batch.entries.method_count[entry]].tolist()
    packets = []
    for packet, group in itertools.groupby(rows, operator.itemgetter(0)):
        methods = []
        for _, start, size, subchannel, offset, number, name, immediate, *_ in group:
            data = commands[start : start + size] if immediate < 0 else immediate.to_bytes(WORD, "little")
            text = batch.catalog.texts[name] or None
            methods.append(Method(subchannel, offset, text, None if number < 0 else number, data))
        packets.append(_Packet(start + size - packet, methods))
    return packets


def _without_timing_waits(packets: list[_Packet]) -> list[_Packet]:
    kept: list[_Packet] = []
    operands = 0
    for packet in packets:
        kept.append(packet)
        if not all(map(_is_host_semaphore, packet.methods)):
            operands = 0
        elif (operation := packet.methods[-1].fields.get("OPERATION")) is None:
            operands += 1
        else:
            if operation in _TIMING_WAITS:
                del kept[-1 - operands :]
            operands = 0
    return kept


class MethodReader:
    """Numbers the methods of both sides' entries."""

    def __init__(self, *, is_redacted: bool) -> None:
        self.methods: Numbering[Methods] = Numbering()
        self._layouts: Numbering[object] = Numbering()
        """Only their numbers are used."""
        self._is_redacted = is_redacted

    def read(self, batch: Batch, keeps_waits: Mask) -> Numbers:
        """Entries have the same methods if they have the same layout and the same compared words."""
        firsts, groups = distinct(2 * batch.entries.data_at + keeps_waits)
        entries, keeps_waits = batch.entries[firsts], keeps_waits[firsts]
        columns = [self._read_layouts(batch, entries), entries.bytes, keeps_waits]
        keys = run_keys(columns, *self._compared_words(batch, entries))
        numbers = self.methods.of_rows(keys, lambda row: self._make(batch, firsts[row], keeps_waits[row]))
        return numbers[groups]

    def _read_layouts(self, batch: Batch, entries: Entries) -> Numbers:
        counts = entries.method_count
        methods = batch.methods[rows_from(entries.first_method, counts)].rows
        data = np.column_stack([methods[name] for name in _LAYOUT_COLUMNS]).astype(np.int32, copy=False)
        keys = Keys(data.ravel(), np.append(0, np.cumsum(counts)) * data.shape[1])
        return self._layouts.of_rows(keys, lambda _row: object())

    def _compared_words(self, batch: Batch, entries: Entries) -> tuple[Numbers, Numbers]:
        """The words of the entries, and how many each has. A word inside a header is a part of the layout."""
        methods, texts = batch.methods, batch.catalog.texts
        is_compared = mapped(
            methods.name * 2 + (methods.offset < 0),
            lambda key: has_compared_words(texts[key // 2], bool(key % 2), self._is_redacted),
        )
        sizes = methods.bytes // WORD * is_compared * (methods.immediate < 0)
        places, before = rows_from(methods.start // WORD, sizes) * WORD, np.append(0, np.cumsum(sizes))
        firsts = before[entries.first_method]
        counts = before[entries.first_method + entries.method_count] - firsts
        word_at = np.ndarray(max(len(batch.data) - WORD + 1, 0), "<u4", batch.data, strides=(1,))
        return word_at[places[rows_from(firsts, counts)] + np.repeat(entries.data_at, counts)], counts

    def _make(self, batch: Batch, entry: int, keeps_waits: bool) -> Methods:
        packets = _packets_of(batch, entry)
        kept = packets if keeps_waits else _without_timing_waits(packets)
        left_out = sum(packet.size for packet in packets) - sum(packet.size for packet in kept)
        written = (self._written(method) for packet in kept for method in packet.methods)
        return Methods(_operands_sorted(written), int(batch.entries.bytes[entry]) - left_out)

    def _written(self, method: Method) -> Written:
        is_compared = has_compared_words(method.name or "", method.is_control, self._is_redacted)
        return Written(
            _name_of(method), method.class_number, method.offset, method.data if is_compared else None
        )

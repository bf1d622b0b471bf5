"""From one channel's pushbuffer bytes to named methods."""

import copy
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

from pushtrace.errors import PushtraceError
from pushtrace.hw import inline
from pushtrace.hw.classes import ARCHITECTURES, Kind, MethodSpec, architecture_of, is_kind, methods_of
from pushtrace.hw.packets import WORD, Form, Header, decode_header, require_whole_words, words_of
from pushtrace.hw.qmd import Qmd

NOT_A_METHOD = -1
"""The subchannel and offset of a control packet: a number, but never a real method's."""

SUBCHANNELS = 8
COMPUTE_SUBCHANNEL = 1
COPY_SUBCHANNEL = 4
FIRST_ENGINE_OFFSET = 0x100
"""Offsets below this are the host's, on any subchannel."""
_SET_OBJECT = 0
_SET_OBJECT_CLASS_MASK = 0xFFFF

_MOST_PLANS = 4096
_MOST_PLANNED_METHODS = 128


class Method(NamedTuple):
    """Words written to one method, or a control packet (see `is_control`)."""

    subchannel: int
    offset: int
    """In bytes."""
    name: str | None
    """NVIDIA's, without the class prefix; `NAME(i)` in an array; None if unknown."""
    class_number: int | None
    """The class that takes the method; None if the subchannel has none."""
    data: bytes
    """The words written, little-endian."""
    qmd: Qmd | None = None
    """The launch descriptor that this method schedules or completes, if the commands held it."""

    @property
    def values(self) -> tuple[int, ...]:
        """The consecutive words written to it."""
        return words_of(self.data)

    @property
    def fields(self) -> dict[str, int | str]:
        """The fields of the last word written, with `UNKNOWN_BITS` for set bits outside them."""
        if self.is_control:
            return _control_fields(self.values)
        spec = methods_of(self.class_number).get(self.offset)
        return spec.decode(inline.last_word(self.data)) if spec else {}

    @property
    def is_control(self) -> bool:
        """A subdevice mask, END_PB_SEGMENT or (unnamed) a reserved header. Its first value is the header."""
        return self.offset == NOT_A_METHOD


def _control_fields(values: tuple[int, ...]) -> dict[str, int | str]:
    header = decode_header(values[0])
    if header.form is Form.END_PB_SEGMENT:
        return {"IGNORED_WORDS": len(values) - 1}
    if header.form in (Form.SET_SUBDEVICE_MASK, Form.STORE_SUBDEVICE_MASK):
        return {"VALUE": header.operand}
    return {}


class Slot(NamedTuple):
    """One method of a packet: all that does not depend on the data, and where its data lies."""

    subchannel: int
    offset: int
    name: str | None
    class_number: int | None
    start: int
    stop: int
    register: str
    """The name again if it is one of `inline.REGISTERS`."""
    action: str
    """The name again if the QMD finder acts on it."""


class Plan(NamedTuple):
    """A header's meaning under one set of bindings. Streams use a few dozen headers again and again."""

    size: int
    unknown: int
    immediate: bytes
    slots: tuple[Slot, ...]


@functools.lru_cache(maxsize=64)
def _shared_plans(host_class: int, bindings: tuple[int | None, ...]) -> dict[int, Plan]:
    return {}


class ChannelDecoder:
    """Decodes one channel's segments, in order. It keeps state, because a packet may span segments.

    Both `feed` and `skip` add to the two counts.
    """

    def __init__(self, host_class: int, compute_class: int | None, copy_class: int | None) -> None:
        self.host_class = host_class
        self.unknown_methods = 0
        """Methods without a name, and reserved headers."""
        self.no_op_words = 0
        """NOP words and headers with a count of 0. They write nothing, so they give no `Method`."""
        defaults = {COMPUTE_SUBCHANNEL: compute_class, COPY_SUBCHANNEL: copy_class}
        self._bindings = tuple(defaults.get(subchannel) for subchannel in range(SUBCHANNELS))
        self._plans = _shared_plans(host_class, self._bindings)
        self._open_header = Header(Form.NOP)
        self._words_done = 0
        self._finder: inline.QmdFinder | None = None

    @classmethod
    def for_arch(cls, name: str) -> Self:
        if name not in ARCHITECTURES:
            raise PushtraceError(f"unknown architecture {name!r}: use one of {', '.join(ARCHITECTURES)}")
        return cls(*ARCHITECTURES[name])

    @classmethod
    def for_classes(cls, host_class: int, engine_classes: Sequence[int]) -> Self:
        """For a recorded channel. An engine that is not listed is taken to be its architecture's.

        Host methods have kept their offsets since Volta, so a host class without a table is read as the
        nearest one that has. Engine classes without a table are never guessed at.
        """
        known = [name for number in (*engine_classes, host_class) if (name := architecture_of(number))]
        usual = ARCHITECTURES[max(known, key=list(ARCHITECTURES).index)] if known else None
        computes = (number for number in engine_classes if is_kind(number, Kind.COMPUTE))
        copies = (number for number in engine_classes if is_kind(number, Kind.COPY))
        if not (is_kind(host_class, Kind.HOST) and methods_of(host_class)):
            hosts = [architecture.host for architecture in ARCHITECTURES.values()]
            host_class = usual.host if usual else min(hosts, key=lambda host: abs(host - host_class))
        return cls(
            host_class,
            next(computes, usual.compute if usual else None),
            next(copies, usual.copy if usual else None),
        )

    @property
    def bindings(self) -> tuple[int | None, ...]:
        """The class on each subchannel."""
        return self._bindings

    @property
    def pending_words(self) -> int:
        """How many words the last packet still lacks. The next segment starts with them."""
        return self._open_header.count - self._words_done

    def copy(self) -> Self:
        """A snapshot, to decode from this point later."""
        twin = copy.copy(self)
        twin._finder = self._finder.copy() if self._finder else None
        return twin

    def resync(self) -> None:
        """After lost data: take the next word as a header, and forget what was written to memory."""
        self._words_done = self._open_header.count
        self._finder = None

    def feed(self, data: bytes) -> list[Method]:
        """The methods of the next segment. A run that spans two segments gives a method in each."""
        return list(self.decode(data))

    def decode(self, data: bytes) -> Iterator[Method]:
        """`feed`, one method at a time, for segments too large to hold decoded. Read it to its end."""
        require_whole_words(data)
        data = bytes(data)
        finder = self._start_segment(data)
        registers, act = finder.engine.registers, finder.act
        words, end, position = memoryview(data).cast("I"), len(data), 0
        new = tuple.__new__  # Twice as fast as Method(...), and this loop is most of the decoder's time.
        while position < end:
            plan = self._plans.get(words[position >> 2]) if position or not self.pending_words else None
            if plan and position + plan[0] <= end:
                size, unknown, immediate, slots = plan
                body = immediate or data[position + WORD : position + size]
                self.unknown_methods += unknown
                position += size
            else:
                position, body, slots = self._step(data, position)
            for subchannel, offset, name, class_number, start, stop, register, action in slots:
                written, qmd = body[start:stop], None
                if register:
                    registers[register] = written
                elif action:
                    qmd = act(action, written, class_number)
                yield new(Method, (subchannel, offset, name, class_number, written, qmd))

    def skip(self, data: bytes) -> None:
        """Pass over a segment. Only the bindings, a pending packet and the counts are kept right."""
        require_whole_words(data)
        self._finder = None
        words, end, position = memoryview(data).cast("I"), len(data), 0
        if self.pending_words and data:
            position = self._step(data, 0)[0]
        while position < end:
            plan = self._plans.get(words[position >> 2])
            if plan and position + plan[0] <= end:
                position += plan[0]
                self.unknown_methods += plan[1]
            else:
                position = self._step(data, position)[0]

    def _start_segment(self, data: bytes) -> inline.QmdFinder:
        finder = self._finder = self._finder or inline.QmdFinder()
        finder.start_segment(len(data))
        return finder

    def _step(self, data: bytes, position: int) -> tuple[int, bytes, tuple[Slot, ...]]:
        """Take one packet, or the part of one that is here: the next position, its data, its methods."""
        if self.pending_words:
            return self._take_data(data, position)
        word = int.from_bytes(data[position : position + WORD], "little")
        header = decode_header(word)
        if header.form is Form.IMMD_DATA_METHOD:
            body = immediate = header.operand.to_bytes(WORD, "little")
            after, slots = position + WORD, self._slots(header, 0, body)
        elif header.count:
            self._open_header, self._words_done, immediate = header, 0, b""
            after, body, slots = self._take_data(data, position + WORD)
        elif header.form is Form.NOP or header.addresses_methods:
            self.no_op_words += 1
            return position + WORD, b"", ()
        else:
            return self._take_control(header, data, position)
        if not self.pending_words and header.offset != _SET_OBJECT and len(slots) <= _MOST_PLANNED_METHODS:
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            unknown = sum(slot.name is None for slot in slots)
            self._plans[word] = Plan(after - position, unknown, immediate, slots)
        return after, body, slots

    def _take_data(self, data: bytes, position: int) -> tuple[int, bytes, tuple[Slot, ...]]:
        body = data[position : position + self.pending_words * WORD]
        slots = self._slots(self._open_header, self._words_done, body)
        self._words_done += len(body) // WORD
        return position + len(body), body, slots

    def _take_control(
        self, header: Header, data: bytes, position: int
    ) -> tuple[int, bytes, tuple[Slot, ...]]:
        after = len(data) if header.form is Form.END_PB_SEGMENT else position + WORD
        name = None if header.form is Form.RESERVED else header.form.name
        self.unknown_methods += name is None
        slot = Slot(NOT_A_METHOD, NOT_A_METHOD, name, None, 0, after - position, "", "")
        return after, data[position:after], (slot,)

    def _slots(self, header: Header, first_word: int, body: bytes) -> tuple[Slot, ...]:
        slots, start = [], 0
        for offset, count in header.runs(first_word, len(body) // WORD):
            stop = start + count * WORD
            if offset == _SET_OBJECT:
                self._bind(header.subchannel, inline.last_word(body[start:stop]) & _SET_OBJECT_CLASS_MASK)
            number = self.host_class if offset < FIRST_ENGINE_OFFSET else self._bindings[header.subchannel]
            spec = methods_of(number).get(offset)
            self.unknown_methods += spec is None
            name = spec.name if spec else None
            slots.append(Slot(header.subchannel, offset, name, number, start, stop, *_roles(number, spec)))
            start = stop
        return tuple(slots)

    def _bind(self, subchannel: int, class_number: int) -> None:
        self._bindings = (*self._bindings[:subchannel], class_number, *self._bindings[subchannel + 1 :])
        self._plans = _shared_plans(self.host_class, self._bindings)


def writes_inline(class_number: int | None) -> bool:
    """Whether a class has the inline-to-memory methods. The copy classes use the same names for others."""
    return is_kind(class_number, Kind.COMPUTE) or is_kind(class_number, Kind.INLINE_TO_MEMORY)


def _roles(class_number: int | None, spec: MethodSpec | None) -> tuple[str, str]:
    if spec is None or not writes_inline(class_number):
        return "", ""
    return spec.name if spec.name in inline.REGISTERS else "", spec.name if inline.is_action(
        spec.name
    ) else ""

"""Recurring runs of packets, each worked out once.

libcuda sends the same few sequences of headers again and again, with other words between them. The headers
alone say which method lies where, so a reader can take a whole run at once, and need no `Method` for each.
"""

import operator
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pushtrace.hw import inline
from pushtrace.hw.methods import ChannelDecoder, Method, Plan, Slot
from pushtrace.hw.packets import WORD, require_whole_words
from pushtrace.hw.qmd import Qmd

_MOST_PACKETS = 64
_MOST_METHOD_BYTES = 16 * WORD
"""But for inline data. It bounds what a reader may keep for a run."""
_MOST_NODES = 1 << 14
_SCHEDULING = "SEND_PCAS_A"
_WRITE_REGISTERS = ("OFFSET_OUT_UPPER", "OFFSET_OUT", "LINE_LENGTH_IN", "LINE_COUNT")

Placed = tuple[Slot, int, bytes]
"""A method, where in its run its data starts, and its data if that lies in its header instead."""
_Picker = Callable[[Sequence[Any]], Any]


def struct_of(items: Sequence[tuple[int, int, bool]]) -> struct.Struct:
    """Reads what has these starts and sizes, in rising order: as a word where the flag is set, else bytes."""
    codes, end = ["<"], 0
    for start, size, is_word in items:
        codes.append(f"{start - end}xI" if is_word else f"{start - end}x{size}s")
        end = start + size
    return struct.Struct("".join(codes))


def _take_writes(methods: list[Placed]) -> tuple[struct.Struct, list[_Picker], list[Placed]]:
    """The leading inline writes that set all their own registers: their operands, and the methods left."""
    items: list[tuple[int, int, bool]] = []
    writes: list[_Picker] = []
    last_registers: list[Placed] = []
    count = len(_WRITE_REGISTERS)
    while write := methods[: count + 2]:
        names = [slot.register or slot.action for slot, _, _ in write]
        sizes = [0 if immediate else slot.stop - slot.start for slot, _, immediate in write]
        if (
            set(names[:count]) != inline.REGISTERS
            or names[count:] != ["LAUNCH_DMA", "LOAD_INLINE_DATA"]
            or set(sizes[:-1]) != {WORD}
            or not sizes[-1]
        ):
            break
        order = [*map(names.index, _WRITE_REGISTERS), count, count + 1]
        writes.append(operator.itemgetter(*(len(items) + index for index in order)))
        items += [(start, WORD, True) for _, start, _ in write[:-1]]
        items.append((write[-1][1], sizes[-1], False))
        last_registers, methods = write[:count], methods[count + 2 :]
    # A later write may rely on what the last one left in the registers.
    return struct_of(items), writes, last_registers + methods


class Run:
    """Whole packets. Only the last method can show a QMD, and none is a control packet or binds a class."""

    def __init__(self, plans: Sequence[Plan]) -> None:
        self.methods: list[Placed] = []
        self.unknown = sum(plan.unknown for plan in plans)
        position = 0
        for size, _, immediate, slots in plans:
            first = position if immediate else position + WORD
            self.methods += [(slot, first + slot.start, immediate) for slot in slots]
            position += size
        followed = [each for each in self.methods if each[0].register or each[0].action]
        self._operands, self._writes, rest = _take_writes(followed)
        self._steps = [
            (slot.register, slot.action, slot.class_number, start, start + slot.stop - slot.start, immediate)
            for slot, start, immediate in rest
        ]

    def follow(self, finder: inline.QmdFinder, data: bytes, position: int) -> Qmd | None:
        """Show the finder the run that lies here, and return the QMD of its last method."""
        operands, qmd = self._operands.unpack_from(data, position), None
        for write in self._writes:
            finder.write_whole(*write(operands))
        registers = finder.engine.registers
        for register, action, class_number, start, stop, immediate in self._steps:
            written = immediate or data[position + start : position + stop]
            if register:
                registers[register] = written
            else:
                qmd = finder.act(action, written, class_number)
        return qmd


class _Node:
    """In a tree of the sequences of headers that have been seen: the one that ends here."""

    __slots__ = ("followers", "is_closed", "plans", "run", "words")

    def __init__(self, plans: tuple[Plan, ...] = ()) -> None:
        self.plans = plans
        self.words = plans[-1].size // WORD if plans else 0
        self.is_closed = len(plans) == _MOST_PACKETS or bool(
            plans and plans[-1].slots[-1].action == _SCHEDULING
        )
        self.followers: dict[int, _Node] = {}
        self.run: Run | None = None


def _fits_in_run(plan: Plan) -> bool:
    for slot in plan.slots:
        is_long = slot.stop - slot.start > _MOST_METHOD_BYTES and slot.action != "LOAD_INLINE_DATA"
        shows_qmd_early = slot.action == _SCHEDULING and slot is not plan.slots[-1]
        if is_long or shows_qmd_early or (slot.name or "").startswith(inline.INLINE_QMD_DATA):
            return False
    return True


class RunDecoder(ChannelDecoder):
    def decode_runs(self, data: bytes) -> Iterator[tuple[Run, int, Qmd | None] | list[Method]]:
        """`decode`, for one long segment: each run with its position and its QMD, and the other packets."""
        require_whole_words(data)
        finder = self._start_segment(data)
        words, index = memoryview(data).cast("I"), 0
        end, root, plans, nodes = len(words), _Node(), self._plans, 0
        is_between_packets = not self.pending_words
        while index < end:
            node, after = root, index
            while is_between_packets and after < end:
                follower = node.followers.get(words[after])
                if follower is None:
                    if node.is_closed or not (plan := plans.get(words[after])) or not _fits_in_run(plan):
                        break
                    follower = node.followers[words[after]] = _Node((*node.plans, plan))
                    nodes += 1
                node = follower
                after += node.words
            if index < after <= end:
                run = node.run = node.run or Run(node.plans)
                self.unknown_methods += run.unknown
                yield run, index * WORD, run.follow(finder, data, index * WORD)
                index = after
            else:
                position, body, slots = self._step(data, index * WORD)
                yield list(_methods(finder, body, slots))
                index, is_between_packets = position // WORD, True
            # A header means something else under other bindings.
            if plans is not self._plans or nodes > _MOST_NODES:
                root, plans, nodes = _Node(), self._plans, 0


def _methods(finder: inline.QmdFinder, body: bytes, slots: Sequence[Slot]) -> Iterator[Method]:
    for subchannel, offset, name, class_number, start, stop, register, action in slots:
        written, qmd = body[start:stop], None
        if register:
            finder.engine.registers[register] = written
        elif action:
            qmd = finder.act(action, written, class_number)
        yield Method(subchannel, offset, name, class_number, written, qmd)

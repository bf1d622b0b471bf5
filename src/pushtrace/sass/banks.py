"""Register banks and the reuse cache, for one warp that runs alone through a basic block.

The rules are those that Huerta et al. measured (arXiv 2503.20481). A register's bank is its parity, and a
bank gives one register a cycle. An instruction of fixed latency issues only if it can have all its operands
within three cycles. The cache has an entry for each bank and operand slot, which any read replaces.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from pushtrace.sass.check.flow import Flow
from pushtrace.sass.check.operation import Operation, operation_of
from pushtrace.sass.check.units import Unit, is_matrix
from pushtrace.sass.control import Control
from pushtrace.sass.syntax import Register

BANKS = 2
READ_WINDOW = 3
_CYCLES_AFTER_YIELD = 2
_WITH_FAST_DOUBLES = (80, 90, 100)
"""Elsewhere they wait in a queue for a few units, and banks are the least of it."""
_BLACKWELL_ADD = re.compile(r"\bIADD(\.64)?\b")
"""It takes its operands as IADD3 does, or with .64 as DMUL does."""
_GENERAL_REGISTER = re.compile(r"\bR\d")


class Reading(NamedTuple):
    reads: tuple[int, ...]
    """How many registers come from each bank. Empty where the timing is a slow unit's own."""
    delay: int
    """Cycles that it waits for a bank."""
    hits: tuple[Register, ...]
    """The operands that come from the reuse cache."""

    @property
    def crowded_bank(self) -> int | None:
        """The one that holds all of three operands. Three pairs fill both, whatever their numbers."""
        return self.reads.index(READ_WINDOW) if sorted(self.reads) == [0, READ_WINDOW] else None

    @property
    def has_conflict(self) -> bool:
        return self.delay > 0 or self.crowded_bank is not None


class _RegisterFile:
    def __init__(self, sm: int) -> None:
        self._has_fast_doubles = sm in _WITH_FAST_DOUBLES
        self._cache: dict[tuple[int | None, int], int | None] = {}
        self._busy = [0] * BANKS
        """For how many more cycles."""

    def pass_time(self, control: Control) -> None:
        cycles = max(control.stall, _CYCLES_AFTER_YIELD if control.yields else 1)
        self._busy = [max(busy - cycles, 0) for busy in self._busy]

    def drain(self) -> None:
        self._busy = [0] * BANKS

    def read(self, operation: Operation, control: Control) -> Reading:
        kept_slots = 0 if control.yields else control.reuse
        hits, fetched = [], set()
        for access in operation.slots:
            is_kept, missed = kept_slots >> (access.slot or 0) & 1, set()
            for number in range(access.first.number, access.first.number + min(access.width, BANKS)):
                entry = access.slot, number % BANKS
                if self._cache.get(entry) != number:
                    missed.add(number)
                self._cache[entry] = number if is_kept else None
            fetched |= missed
            if not missed:
                hits.append(access.first)
        if is_matrix(operation.unit) or (operation.unit.name == "double" and not self._has_fast_doubles):
            return Reading((), 0, tuple(hits))
        odd = sum(number % BANKS for number in fetched)
        reads = len(fetched) - odd, odd
        needed = [busy + count for busy, count in zip(self._busy, reads, strict=True)]
        delay = max(max(needed) - READ_WINDOW, 0)
        self._busy = [max(cycles - delay, 0) for cycles in needed]
        return Reading(reads, delay, tuple(hits))


def _operation(flow: Flow, index: int) -> Operation | None:
    text = flow.instructions[index].text or ""
    if flow.operations[index] or not (add := _BLACKWELL_ADD.search(text)):
        return flow.operations[index]
    operation = operation_of(text.replace(add[0], "DMUL" if add[1] else "IADD3"))
    return operation and operation._replace(unit=Unit("alu"))


def unknown_readers(flow: Flow) -> int:
    """How many instructions may read general registers, but are not understood."""
    unknown = (index for index in range(len(flow.controls)) if _operation(flow, index) is None)
    return sum(bool(_GENERAL_REGISTER.search(flow.instructions[index].text or "R0")) for index in unknown)


def readings(flow: Flow, sm: int) -> Iterator[tuple[int, Reading]]:
    """With its index, for each instruction of fixed latency that reads a general register."""
    for indexes in dict.fromkeys(block.indexes for block in flow.blocks):
        registers = _RegisterFile(sm)
        for index in indexes:
            operation, control = _operation(flow, index), flow.controls[index]
            if control.wait_mask:
                registers.drain()
            if operation and operation.slots:
                yield index, registers.read(operation, control)
            registers.pass_time(control)

"""Register banks and the reuse cache, for one warp that runs alone through a basic block.

The rules are those that Huerta et al. measured (arXiv 2503.20481). A register's bank is its parity, and a
bank gives one register a cycle. An instruction of fixed latency issues only if it can have all its operands
within three cycles. The cache has an entry for each bank and operand slot, which any read replaces.
"""

from collections.abc import Iterator
from typing import NamedTuple

from pushtrace.sass.check.flow import Flow
from pushtrace.sass.check.operation import Operation
from pushtrace.sass.check.units import is_matrix
from pushtrace.sass.control import Control
from pushtrace.sass.syntax import Register

BANKS = 2
READ_WINDOW = 3
_CYCLES_AFTER_YIELD = 2


class Reading(NamedTuple):
    reads: tuple[int, ...]
    """How many registers come from each bank. Empty for a tensor instruction, whose timing is its own."""
    delay: int
    """Cycles that it waits for a bank."""
    hits: tuple[Register, ...]
    """The operands that come from the reuse cache."""

    @property
    def has_conflict(self) -> bool:
        return self.delay > 0 or READ_WINDOW in self.reads


class _RegisterFile:
    def __init__(self) -> None:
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
        if is_matrix(operation.unit):
            return Reading((), 0, tuple(hits))
        odd = sum(number % BANKS for number in fetched)
        reads = len(fetched) - odd, odd
        needed = [busy + count for busy, count in zip(self._busy, reads, strict=True)]
        delay = max(max(needed) - READ_WINDOW, 0)
        self._busy = [max(cycles - delay, 0) for cycles in needed]
        return Reading(reads, delay, tuple(hits))


def readings(flow: Flow) -> Iterator[tuple[int, Reading]]:
    """With its index, for each instruction of fixed latency that reads a general register."""
    for indexes in dict.fromkeys(block.indexes for block in flow.blocks):
        registers = _RegisterFile()
        for index in indexes:
            operation, control = flow.operations[index], flow.controls[index]
            if control.wait_mask:
                registers.drain()
            if operation and operation.slots:
                yield index, registers.read(operation, control)
            registers.pass_time(control)

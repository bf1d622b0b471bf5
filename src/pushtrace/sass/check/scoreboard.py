"""Finds missing waits, by a forward data-flow analysis of the register accesses that may be pending.

An instruction of variable latency starts two accesses: a read of its operands, and a write of its result. A
set of accesses is an integer with a bit for each.

A pending access has a *depth* on each counter: how many of the counter's increments cannot be undone before
the access is complete. Those are the instruction's own, and those of later instructions in the same queue. A
wait for a counter to fall to N therefore completes every access whose depth exceeds N.
"""

import functools
import heapq
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from pushtrace.sass.check.distances import has_fixed_latency
from pushtrace.sass.check.findings import Hazard
from pushtrace.sass.cubin.control import Control
from pushtrace.sass.ir.cfg import Block, ControlFlowGraph
from pushtrace.sass.ir.operation import GENERAL_REGISTERS, PREDICATES, Operation, members, union
from pushtrace.sass.ir.units import TMA, WARPGROUP, Unit
from pushtrace.sass.ir.waits import ALL_COUNTERS, GROUP_COUNTER, Wait, waits_of

_Depths = tuple[int, ...]
_EVERY_ACCESS = -1
_ZERO_DEPTHS: _Depths = (0,) * ALL_COUNTERS


class MissingWait(NamedTuple):
    hazard: Hazard
    first: int
    second: int
    registers: int
    counters: tuple[int, ...]
    """A wait for any one of them would do."""


class _State(NamedTuple):
    pending: dict[_Depths, int]
    """The accesses, grouped by their depths. An access is in several groups if paths differ."""
    guard_rewritten: int
    """The accesses whose guard predicate may have been rewritten since they began."""


class _Step(NamedTuple):
    """An instruction's effect on the state."""

    place: int
    waits: tuple[Wait, ...]
    conflicts: int = 0
    """The accesses that must be complete before it issues."""
    opposed: int = 0
    """The accesses under the opposite guard. While that predicate is unchanged, no thread runs both."""
    rewrites: int = 0
    """The accesses whose guard predicate it writes."""
    starts: int = 0
    increments: tuple[tuple[int, int], ...] = ()
    """Each counter that it raises, with the accesses that complete before that counter falls."""


def _late_reads(operation: Operation) -> int:
    """Predicates are read at issue. So are uniform registers, except to start a bulk copy or an mbarrier."""
    is_late = operation.unit == TMA or operation.syntax.mnemonic.startswith("SYNCS.EXCH")
    return operation.reads & (~PREDICATES if is_late else GENERAL_REGISTERS)


def _early_writes(operation: Operation) -> int:
    """ATOM's predicate tells only where the address lies, and is ready once that has been read."""
    return operation.writes & PREDICATES if operation.syntax.opcode == "ATOM" else 0


def find_missing_waits(cfg: ControlFlowGraph) -> Iterator[MissingWait]:
    return _Analysis(cfg).run()


class _Analysis:
    def __init__(self, cfg: ControlFlowGraph) -> None:
        self._flow = cfg
        self._producers: list[tuple[int, Operation]] = []
        """Producer N's write is bit 2N, and its read is bit 2N + 1."""
        self._write_bit: dict[int, int] = {}
        self._by_result: dict[int, int] = defaultdict(int)
        self._by_source: dict[int, int] = defaultdict(int)
        self._by_guard: dict[int, int] = defaultdict(int)
        self._write_queues: dict[str | None, int] = defaultdict(int)
        self._read_queues: dict[str | None, int] = defaultdict(int)
        self._results = self._touched = 0
        # In a long kernel each of these sets takes kilobytes, so the steps share them.
        self._ahead_of = functools.cache(self._find_ahead_of)
        self._guarded_by = functools.cache(self._find_guarded_by)
        self._conflicts = functools.cache(self._find_conflicts)
        for index, (operation, control) in enumerate(zip(cfg.operations, cfg.controls, strict=True)):
            if operation and not has_fixed_latency(operation, control):
                self._add_producer(index, operation)
        self._steps = list(map(self._step, range(len(cfg.operations)), cfg.operations, cfg.controls))
        self._largest_depth = [1] * ALL_COUNTERS
        """Counting further would tell no wait in this kernel more."""
        for counter, level in {wait for step in self._steps for wait in step.waits}:
            self._largest_depth[counter] = max(self._largest_depth[counter], level + 1)

    def _add_producer(self, index: int, operation: Operation) -> None:
        self._write_bit[index] = 2 * len(self._producers)
        write = 1 << self._write_bit[index]
        read, unit = write << 1, operation.unit
        self._producers.append((index, operation))
        self._results |= operation.writes
        self._touched |= operation.writes | _late_reads(operation)
        for register in members(operation.writes):
            self._by_result[register] |= read if _early_writes(operation) >> register & 1 else write
        for register in members(_late_reads(operation)):
            self._by_source[register] |= read
        if operation.guard:
            self._by_guard[operation.guard] |= write | read
        if unit.write_queue:
            self._write_queues[unit.write_queue] |= write | read
        if unit.read_queue:
            self._read_queues[unit.read_queue] |= read

    def _step(self, index: int, operation: Operation | None, control: Control) -> _Step:
        waits = waits_of(operation, control)
        if operation is None:
            # Its queue is not known, so give its counters the benefit of the doubt.
            return _Step(index, waits, increments=_raised(control, _EVERY_ACCESS, _EVERY_ACCESS))
        unit, guard = operation.unit, operation.guard
        conflicts = self._conflicts(unit, operation.reads & self._results, operation.writes & self._touched)
        opposed = self._by_guard[-guard]
        rewrites = self._guarded_by(operation.writes & PREDICATES)
        if index not in self._write_bit:
            return _Step(index, waits, conflicts, opposed, rewrites)
        write = 1 << self._write_bit[index]
        starts = (write if operation.writes else 0) | (write << 1 if _late_reads(operation) else 0)
        once_read = self._read_queues[unit.read_queue] or write << 1
        once_written = self._ahead_of(unit) if unit.write_queue else write | once_read
        increments = _raised(control, once_read, once_written)
        if unit == WARPGROUP and operation.syntax.operands[-1].text == "gsb0":
            increments += ((GROUP_COUNTER, once_written),)
        return _Step(index, waits, conflicts, opposed, rewrites, starts, increments)

    def _find_ahead_of(self, unit: Unit) -> int:
        """Return the accesses that complete before a later instruction of this unit writes."""
        return self._write_queues[unit.write_queue] | self._read_queues[unit.read_queue]

    def _find_guarded_by(self, predicates: int) -> int:
        return union(self._by_guard[sign << bit] for bit in members(predicates) for sign in (1, -1))

    def _find_conflicts(self, unit: Unit, reads: int, writes: int) -> int:
        needed = union(self._by_result[each] for each in members(reads))
        overwritten = union(self._by_result[each] | self._by_source[each] for each in members(writes))
        if unit == WARPGROUP:  # Its products may accumulate into the same registers back to back.
            needed &= ~self._write_queues[unit.write_queue]
        return needed | overwritten & ~self._ahead_of(unit)

    def run(self) -> Iterator[MissingWait]:
        blocks = self._flow.blocks
        numbers = {block: number for number, block in enumerate(blocks)}
        entries = [_State({}, 0) for _ in blocks]
        blocks_with_conflicts = set()
        due = list(range(len(blocks)))
        is_due = set(due)
        while due:
            is_due.remove(number := heapq.heappop(due))
            found: list[MissingWait] = []
            state = self._run_block(blocks[number], entries[number], found, fixes=False)
            if found:
                blocks_with_conflicts.add(number)
            for successor in map(numbers.__getitem__, blocks[number].successors):
                merged = _merge(entries[successor], state)
                if merged != entries[successor]:
                    entries[successor] = merged
                    if successor not in is_due:
                        heapq.heappush(due, successor)
                        is_due.add(successor)
        for number in sorted(blocks_with_conflicts):
            self._run_block(blocks[number], entries[number], found := [], fixes=True)
            yield from found

    def _run_block(self, block: Block, state: _State, found: list[MissingWait], *, fixes: bool) -> _State:
        """Return the state after the block, and add its missing waits to `found`.

        With `fixes`, go on as if each missing wait were there, so that one mistake gives one finding.
        """
        pending, guard_rewritten = state
        for step in self._steps[block.indexes.start : block.indexes.stop]:
            for wait in step.waits:
                pending = _after_wait(pending, wait)
            everything = union(pending.values()) if step.conflicts or step.starts else 0
            if conflicting := everything & step.conflicts:
                conflicting &= guard_rewritten | ~step.opposed
            while conflicting:
                access = conflicting.bit_length() - 1
                found.append(conflict := self._describe(access, step.place, pending))
                pending = {depths: accesses & ~(1 << access) for depths, accesses in pending.items()}
                if fixes and conflict.counters:
                    pending = _after_wait(pending, Wait(conflict.counters[0], 0))
                conflicting &= union(pending.values())
            if step.starts:
                guard_rewritten &= everything | ~step.starts
                pending = {**pending, _ZERO_DEPTHS: pending.get(_ZERO_DEPTHS, 0) | step.starts}
            guard_rewritten |= step.rewrites
            for counter, accesses in step.increments:
                pending = _after_increment(pending, counter, accesses, self._largest_depth[counter])
        return _State(pending, guard_rewritten & union(pending.values()))

    def _describe(self, access: int, second: int, pending: dict[_Depths, int]) -> MissingWait:
        (first, earlier), later = self._producers[access // 2], self._flow.operations[second]
        assert later is not None
        written = _early_writes(earlier) if access % 2 else earlier.writes
        if registers := written & later.reads:
            hazard = Hazard.READ_AFTER_WRITE
        elif registers := written & later.writes:
            hazard = Hazard.WRITE_AFTER_WRITE
        else:
            hazard, registers = Hazard.WRITE_AFTER_READ, _late_reads(earlier) & later.writes
        increments = [depths for depths, accesses in pending.items() if accesses >> access & 1]
        control = self._flow.controls[first]
        own = (control.read_counter, control.write_counter) if access % 2 else (control.write_counter,)
        candidates = dict.fromkeys(each for each in (*own, *range(ALL_COUNTERS)) if each is not None)
        counters = tuple(counter for counter in candidates if all(depths[counter] for depths in increments))
        return MissingWait(hazard, first, second, registers, counters)


def _raised(control: Control, once_read: int, once_written: int) -> tuple[tuple[int, int], ...]:
    raised = (control.read_counter, once_read), (control.write_counter, once_written)
    return tuple((counter, accesses) for counter, accesses in raised if counter is not None)


def _after_wait(pending: dict[_Depths, int], wait: Wait) -> dict[_Depths, int]:
    return {depths: accesses for depths, accesses in pending.items() if depths[wait.counter] <= wait.level}


def _after_increment(
    pending: dict[_Depths, int], counter: int, done_first: int, largest: int
) -> dict[_Depths, int]:
    result: dict[_Depths, int] = {}
    for depths, accesses in pending.items():
        if depths[counter] < largest and (moved := accesses & done_first):
            larger = (*depths[:counter], depths[counter] + 1, *depths[counter + 1 :])
            result[larger] = result.get(larger, 0) | moved
            accesses ^= moved
        if accesses:
            result[depths] = result.get(depths, 0) | accesses
    return result


def _merge(old: _State, new: _State) -> _State:
    pending = dict(old.pending)
    for depths, accesses in new.pending.items():
        # An access that is already known at smaller depths needs no second entry.
        for known, known_accesses in old.pending.items():
            if accesses & known_accesses and all(map(int.__le__, known, depths)):
                accesses &= ~known_accesses
        if accesses:
            pending[depths] = pending.get(depths, 0) | accesses
    return _State(pending, old.guard_rewritten | new.guard_rewritten)

"""One warp: where it is in its steps, and from when its next instruction may issue."""

import heapq
from collections import deque

from pushtrace.sass.cubin.control import INSTRUCTION_BYTES
from pushtrace.sass.ir.waits import ALL_COUNTERS
from pushtrace.sass.machine import Machine
from pushtrace.sass.predict.sm.classes import PIPELINES
from pushtrace.sass.predict.sm.decoded import Decoded
from pushtrace.sass.predict.sm.issue_log import RECORD, RECORD_START, UNBLOCKED, Blocks
from pushtrace.sass.predict.sm.transfers import Outstanding
from pushtrace.sass.predict.steps import Await

NEVER = 1 << 60
_LINE_INSTRUCTIONS = 128 // INSTRUCTION_BYTES
_LARGEST_COUNT = 63

Held = tuple[int, int]
"""Until when a counter is held, and the position of the instruction that holds it."""
_UNHELD = (0, 0)


class Warp:
    def __init__(self, number: int, block: int, group: int, steps: list[Decoded], machine: Machine) -> None:
        self.number, self._machine = number, machine
        """The warps of the SM's later blocks are numbered on from the first's."""
        self.block, self.group = block, group
        self.steps, self._rest = steps, iter(steps)
        self.next = next(self._rest)
        self.resource, self.has_ended = self.next.resource, False
        self.stall_until = self.ready = 0
        self.blocks: Blocks = UNBLOCKED
        """Of the next instruction."""
        self.issue_score = self.age_penalty = 0.0
        """The scheduler prefers a low score. It grows with each issue, and decays to the age penalty."""
        self.orders = [0, 0]
        """When its last access to shared memory ends, and its last to L1."""
        self.outstanding = Outstanding()
        self.records = bytearray()
        self.clocks: list[tuple[int, int]] = []
        self._clears = [_UNHELD] * ALL_COUNTERS
        self._raised: list[deque[Held]] = [deque(maxlen=_LARGEST_COUNT) for _ in range(ALL_COUNTERS)]
        self._barrier, self._is_deferred = 0, False
        self._depbar, self._depbar_from = _UNHELD, 0
        self._line_start = self._line_there = 0
        self._quiet_from = 0
        """No barrier, `DEPBAR` or jump so far delays an instruction from this cycle on."""

    def release_from_barrier(self, cycle: int, fence: int) -> None:
        self._barrier, self.issue_score = cycle, self.age_penalty
        self._quiet_from = max(cycle, self._line_there, self._depbar[0])
        self.orders = [max(order, fence) for order in self.orders]
        if self.ready == NEVER:
            fetch, _, _, counter, holder = self.blocks
            self._block(fetch, cycle, (counter, holder))

    def hold(self, cycle: int) -> None:
        """Keep the instruction after the one that is being issued back until then, as a fence does."""
        self._barrier, self._is_deferred = cycle, False
        self._quiet_from = max(self._quiet_from, cycle)

    @property
    def issued(self) -> int:
        return len(self.records) // RECORD.size

    @property
    def has_waited_for_operand(self) -> bool:
        return self.blocks[2] > 0

    def wait_for_operand(self, cycle: int) -> None:
        fetch, barrier, _, counter, holder = self.blocks
        self.blocks, self.ready = (fetch, barrier, cycle, counter, holder), cycle

    def age_of(self, registers: int, now: int, most: int) -> int:
        """Since it last wrote any of them. Cycles in which the sub-core stood still do not count."""
        for index in reversed(range(self.issued)):
            cycle, frozen = RECORD_START.unpack_from(self.records, index * RECORD.size)
            if (age := now - cycle + frozen) >= most:
                break
            if self.steps[index].writes & registers:
                return int(age)
        return most

    def advance(self, issued: Decoded, now: int, read: int, done: int, fetch_from: int) -> None:
        following = next(self._rest, None)
        if following is None:
            self.has_ended = True
            return
        self.next, self.resource = following, following.resource
        self.ready = self.stall_until = stall_until = now + issued.delay
        if issued.is_plain and not following.wait and stall_until >= self._quiet_from:
            self.blocks = UNBLOCKED
            return

        # A counter rises a cycle late, so the very next cycle's instruction does not see it.
        if issued.raises and issued.delay > 1:
            self._raise(issued, read, done)
        counter = _UNHELD
        for each in following.wait:
            if self._clears[each] > counter:
                counter = self._clears[each]
        if issued.raises and issued.delay == 1:
            self._raise(issued, read, done)
        fetch = self._fetch(issued, following, fetch_from) if issued.fetch else 0
        if issued.limits:
            self._begin_depbar(issued, now)
        if issued.meets:
            barrier_op = issued.barrier_op
            if barrier_op.waits if barrier_op else isinstance(issued.step.event, Await):
                self._barrier = self._quiet_from = NEVER
                self._is_deferred = bool(barrier_op and barrier_op.is_deferred)

        barrier = 0
        if stall_until < self._quiet_from:
            if following.position == self._line_start:
                fetch = max(fetch, self._line_there)
            if stall_until >= self._depbar_from:
                counter = max(counter, self._depbar)
            if not (self._is_deferred and following.resource in PIPELINES):
                barrier = self._barrier
        self._block(fetch, barrier, counter)

    def _block(self, fetch: int, barrier: int, counter: Held) -> None:
        self.blocks = fetch, barrier, 0, counter[0], counter[1]
        ready = fetch if fetch > barrier else barrier
        if ready < counter[0]:
            ready = counter[0]
        self.ready = ready if ready > self.stall_until else self.stall_until

    def _raise(self, issued: Decoded, read: int, done: int) -> None:
        for counter, is_write in issued.raises:
            held = done if is_write else read, issued.position
            if held > self._clears[counter]:
                self._clears[counter] = held
            self._raised[counter].append(held)

    def _begin_depbar(self, issued: Decoded, now: int) -> None:
        until, holder = max(
            heapq.nlargest(level + 1, [*self._raised[counter], *[_UNHELD] * (level + 1)])[-1]
            for counter, level in issued.limits
        )
        if issued.is_asynchronous:
            self._depbar, self._depbar_from = max(self._depbar, (until, holder)), now
            self._quiet_from = max(self._quiet_from, until)
            return
        # An earlier one may have been too near to hold this one, and still holds what follows.
        self._depbar = max(self._depbar, (until + self._machine.depbar_cycles, holder))
        self._depbar_from = now + self._machine.depbar_delay
        self._quiet_from = max(self._quiet_from, self._depbar[0])

    def _fetch(self, issued: Decoded, following: Decoded, now: int) -> int:
        machine = self._machine
        if issued.jumps:
            if (issued.position - following.position) * INSTRUCTION_BYTES > machine.near_code_bytes:
                now += machine.far_jump_cycles
            self._line_start = (following.position // _LINE_INSTRUCTIONS + 1) * _LINE_INSTRUCTIONS
            self._line_there = now + machine.next_line_cycles
            self._quiet_from = max(self._quiet_from, self._line_there)
        return now + issued.fetch

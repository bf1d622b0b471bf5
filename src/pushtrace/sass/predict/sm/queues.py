"""The queues of a sub-core, and the units behind them that all four share."""

from collections import deque

from pushtrace.sass.machine import Machine
from pushtrace.sass.predict.sm.queue_timing import QueuedOp, Route

_FREE, _BUSY = 0, 1
_ALL_BUSY = bytes([_BUSY])
_GROWTH, _REMEMBERED = 1 << 12, 1 << 20
_LAST_ORDERED = int(Route.L1)


class SharedUnit:
    """A unit that sub-cores share. It is booked in issue order, and later bookings may fill earlier gaps."""

    def __init__(self, depth: int, store_buffer: int = 0) -> None:
        self._cycles = bytearray()
        """From `_first`."""
        self._first = self._drained = 0
        self._store_buffer = store_buffer
        self.starts = deque([0] * max(depth, 1), max(depth, 1))
        """Of the last so many bookings. Its queue has room once the first of them has begun."""

    def book(self, earliest: int, length: int, packets: int) -> tuple[int, int]:
        """Reserve `length` free cycles from `earliest`. Return the first, and the one after the last."""
        cycles, first = self._cycles, self._first
        end = cycles.find(_FREE, earliest - first if earliest > first else 0)
        if end < 0:
            self._move_on(earliest)
            return self.book(earliest, length, packets)
        start = first + end
        if packets:
            self._drained = max(self._drained, start) + packets
            length = max(length, min(packets, self._drained - self._store_buffer - start))
        if length == 1:
            cycles[end] = _BUSY
            return start, start + 1
        while (taken := cycles.find(_BUSY, end, end + length)) >= 0:
            cycles[end:taken] = _ALL_BUSY * (taken - end)
            length -= taken - end
            end = cycles.find(_FREE, taken)
            end = len(cycles) if end < 0 else end
        cycles[end : end + length] = _ALL_BUSY * length
        return start, first + end + length

    def _move_on(self, cycle: int) -> None:
        """Make room after that cycle, and forget those long before it."""
        forgotten = max(cycle - _REMEMBERED - self._first, 0)
        del self._cycles[:forgotten]
        self._first += forgotten
        self._cycles += bytes(max(cycle - self._first - len(self._cycles), 0) + _GROWTH)


class SharedUnits:
    def __init__(self, machine: Machine) -> None:
        memory = SharedUnit(machine.queues["memory"].shared_depth, machine.store_buffer)
        self.banks = memory
        """Of shared memory and L1."""
        depth = machine.queues["constant"].shared_depth
        self.intake, self.convergence = SharedUnit(1), SharedUnit(1)
        self.by_route = [memory, memory, SharedUnit(depth), SharedUnit(depth), None]


class Queue:
    def __init__(self, depth: int, units: SharedUnits) -> None:
        self._units, self._intake = units.by_route, units.intake
        self._sender_free = 0
        self.places_free = deque([0] * max(depth, 1), max(depth, 1))
        """It takes another instruction from the first of these cycles."""

    def enter(self, queued: QueuedOp, now: int, orders: list[int]) -> tuple[int, int]:
        """Queue an instruction. Return when it has read its operands, and when it is done.

        `orders` has the end of the warp's last access on each `Route`.
        """
        lead, send, release, route, service, length, replays, tail, _, _, intake, packets, _, _ = queued
        read = now + lead
        if read < self._sender_free:
            read = self._sender_free
        end = read = read + send
        if unit := self._units[route]:
            if read < unit.starts[0]:
                read = unit.starts[0]
            if route <= _LAST_ORDERED:
                read = self._intake.book(read - intake, intake, 0)[1]
                start, end = unit.book(read if read > orders[route] else orders[route], service, packets)
                unit.starts.append(start)
                end = orders[route] = end if end > start + length else start + length
            else:
                start, end = unit.book(read, service, 0)
                unit.starts.append(start)
                for _ in range(replays):
                    start, end = unit.book(start + length, service, 0)
        self._sender_free = read
        self.places_free.append(read + release)
        return read, end + tail

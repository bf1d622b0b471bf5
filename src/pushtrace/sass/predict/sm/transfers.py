"""The instructions that finish long after they leave their queue: copies, signals, atomics and fences."""

import enum
from typing import NamedTuple

from pushtrace.sass.ir.syntax import Syntax
from pushtrace.sass.machine import Asynchronous, Level
from pushtrace.sass.predict.paths.wavefronts import SECTOR_BYTES
from pushtrace.sass.predict.steps import Phase, Step


class Memory(NamedTuple):
    """Where global loads find their data, and how much of its bandwidth this SM gets."""

    level: Level = Level.L1
    shares: tuple[float, float] | None = None
    """In bytes a cycle, for loads and for stores. None if the SM runs alone."""


class Transfer(enum.Enum):
    LOAD = enum.auto()
    STORE = enum.auto()
    ATOMIC = enum.auto()
    COPY = enum.auto()
    """Each thread's own, to shared memory."""
    AFTER_COPIES = enum.auto()
    BULK_LOAD = enum.auto()
    BULK_STORE = enum.auto()
    AFTER_BULK_STORES = enum.auto()
    FENCE = enum.auto()


_TRANSFERS = {
    "LDGSTS": Transfer.COPY,
    "UTMALDG": Transfer.BULK_LOAD,
    "UTMACMDFLUSH": Transfer.AFTER_BULK_STORES,
    **dict.fromkeys(("ATOM", "ATOMG"), Transfer.ATOMIC),
    **dict.fromkeys(("LDGDEPBAR", "ARRIVES"), Transfer.AFTER_COPIES),
    **dict.fromkeys(("UTMASTG", "UTMAREDG", "UBLKRED"), Transfer.BULK_STORE),
    **dict.fromkeys(("MEMBAR", "FENCE"), Transfer.FENCE),
}
_UNDER_LOAD = {
    **dict.fromkeys(("LD", "LDG"), Transfer.LOAD),
    **dict.fromkeys(("RED", "REDG", "ST", "STG"), Transfer.STORE),
}
"""Plain accesses wait for the link only where other SMs share L2's bandwidth."""


def transfer_of(syntax: Syntax, memory: Memory) -> Transfer | None:
    if syntax.opcode == "UBLKCP":
        return Transfer.BULK_STORE if syntax.modifiers[0] == "G" else Transfer.BULK_LOAD
    is_limited = memory.shares is not None and memory.level is not Level.L1
    return _TRANSFERS.get(syntax.opcode) or (_UNDER_LOAD.get(syntax.opcode) if is_limited else None)


class Link:
    """One direction of the way between the SM and L2."""

    def __init__(self, port: float, share: float | None) -> None:
        self._port, self._share = max(port, 1), share
        self._free = self.busy = 0.0

    def carry(self, earliest: int, size: float, blocks_served: float = 1) -> int:
        """Return when the last byte has passed. A multicast serves several blocks with one read of L2."""
        cycles = size / (min(self._port, self._share * blocks_served) if self._share else self._port)
        self._free = max(self._free, earliest) + cycles
        self.busy += cycles
        return int(self._free)


class Outstanding:
    """When a warp's latest copy and bulk store are done."""

    __slots__ = ("bulk_stores", "copies")

    def __init__(self) -> None:
        self.copies = self.bulk_stores = 0


class Transfers:
    def __init__(self, timing: Asynchronous, memory: Memory, miss_cycles: dict[str, int]) -> None:
        self.timing, self._level = timing, memory.level
        self._beyond_l2 = miss_cycles[Level.HBM] - miss_cycles[Level.L2] if memory.level is Level.HBM else 0
        loads, stores = memory.shares or (None, None)
        self.inward, self.outward = (
            Link(timing.load_bytes_per_cycle, loads),
            Link(timing.store_bytes_per_cycle, stores),
        )

    def end(
        self, transfer: Transfer, step: Step, syntax: Syntax, sent: int, done: int, own: Outstanding
    ) -> int:
        """Return when it is done, given when it left its queue and when a plain access would end."""
        timing, size = self.timing, step.packets * SECTOR_BYTES
        match transfer:
            case Transfer.LOAD | Transfer.STORE | Transfer.ATOMIC if not size:
                return done  # It hit in L1, or its generic address was in shared memory.
            case Transfer.LOAD:
                arrived = self.inward.carry(sent, size)
                return done + max(arrived - sent - size // timing.load_bytes_per_cycle, 0)
            case Transfer.STORE:
                return self.outward.carry(sent, size)
            case Transfer.ATOMIC:
                return self.outward.carry(sent, size) + timing.atomic_cycles + self._beyond_l2
            case Transfer.COPY:
                if self._level is Level.L1 and "BYPASS" not in syntax.modifiers:
                    done += timing.copy_latency[Level.L1]
                else:
                    done = self.inward.carry(sent, size) + timing.copy_latency[Level.L2] + self._beyond_l2
                own.copies = max(own.copies, done)
                return done
            case Transfer.AFTER_COPIES:
                return max(done, own.copies)
            case Transfer.BULK_LOAD:
                return self._bulk_load(step.event, sent) if isinstance(step.event, Phase) else done
            case Transfer.BULK_STORE:
                size = step.event if isinstance(step.event, int) else 0
                own.bulk_stores = self.outward.carry(sent, size) + timing.bulk_store_latency
                return done
            case Transfer.AFTER_BULK_STORES:
                return max(done, own.bulk_stores)
        scope = next((each for each in syntax.modifiers if each in timing.fence_cycles), "ASYNC")
        return done + timing.fence_cycles.get(scope, 0)

    def _bulk_load(self, phase: Phase, sent: int) -> int:
        """The block's own copies stand for those that other blocks multicast to it."""
        own = max(phase.own_copies, 1)
        arrived = self.inward.carry(sent, phase.bytes / own, max(phase.copies / own, 1))
        return arrived + self.timing.bulk_load_latency + self._beyond_l2

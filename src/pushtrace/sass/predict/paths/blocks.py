"""What the warps of a cluster share: barriers, mbarriers, and the known words of shared memory.

There is no time here. A copy lands only when no warp can go on without it, so its size need not be known.
"""

import math
from collections import Counter
from collections.abc import Hashable

from pushtrace.sass.architectures import WARP_SIZE
from pushtrace.sass.predict.paths.l1 import L1
from pushtrace.sass.predict.paths.launch import Launch
from pushtrace.sass.predict.steps import Phase

RANK_SHIFT = 24
"""An address in shared memory has its block's rank in the cluster from this bit."""
OFFSET_MASK = (1 << RANK_SHIFT) - 1


class Mbarrier:
    def __init__(self, count: int, parity: int) -> None:
        self._count = self._pending = count
        self.parity = parity
        self.phase, self._previous = Phase(), Phase(is_complete=True)

    def arrive(self, arrivals: int, expected_bytes: int) -> Phase:
        if arrivals:
            self.land()
        phase = self.phase
        phase.bytes += expected_bytes
        self._pending -= arrivals
        if not phase.bytes:
            self.land()
        return phase

    def land(self) -> bool:
        """Complete the phase if it has all its arrivals, and return whether it had."""
        if self._pending > 0:
            return False
        self.phase.is_complete = True
        self.phase, self._previous = Phase(), self.phase
        self._pending, self.parity = self._count, self.parity ^ 1
        return True

    def phase_with(self, parity: int) -> Phase:
        return self.phase if parity == self.parity else self._previous


class WarpBarrier:
    """A barrier that counts warps: one of a block's, or the cluster's."""

    def __init__(self, running: set[Hashable], is_remote: bool = False) -> None:
        self._running, self._is_remote = running, is_remote
        self._arrived: list[Hashable] = []
        self._needed, self._phase = 0, Phase(is_remote=is_remote)

    def arrive(self, warp: Hashable, needed: int) -> Phase:
        """`needed` is 0 for all the warps that have not ended."""
        phase, self._needed = self._phase, needed
        self._arrived.append(warp)
        self.open_if_full()
        return phase

    def open_if_full(self) -> None:
        arrived = self._arrived
        if arrived and (len(arrived) >= self._needed if self._needed else self._running.issubset(arrived)):
            self._phase.is_complete = True
            self._arrived, self._phase = [], Phase(is_remote=self._is_remote)


class Block:
    def __init__(
        self, cluster: "Cluster", rank: int, index: tuple[int, ...], warps: int, l1: L1 | None
    ) -> None:
        self.cluster, self.rank, self.index, self.l1 = cluster, rank, index, l1
        self.words: dict[int, int] = {}
        """Those of shared memory that are known, by offset."""
        self.mbarriers: dict[int, Mbarrier] = {}
        self.cluster_phases: dict[int, Phase] = {}
        """By warp, the phase of the cluster's barrier at which it last arrived."""
        self._running: set[Hashable] = set(range(warps))
        self._barriers: dict[int, WarpBarrier] = {}

    def barrier(self, number: int) -> WarpBarrier:
        return self._barriers.get(number) or self._barriers.setdefault(number, WarpBarrier(self._running))

    def leave(self, warps: list[int]) -> None:
        self._running.difference_update(warps)
        self.cluster.running.difference_update((self.rank, warp) for warp in warps)
        for barrier in (*self._barriers.values(), self.cluster.barrier):
            barrier.open_if_full()


class Cluster:
    """The cluster that holds a block. Without clusters, that is the block alone."""

    def __init__(self, launch: Launch, index: tuple[int, ...]) -> None:
        (width, height, _), size = launch.cluster, math.prod(launch.cluster)
        x, y, z = corner = [at - at % length for at, length in zip(index, launch.cluster, strict=True)]
        across, down, _ = counts = [max(a // b, 1) for a, b in zip(launch.grid, launch.cluster, strict=True)]
        a, b, c = (at // length for at, length in zip(corner, launch.cluster, strict=True))
        self._number, self._clusters = a + across * (b + down * c), math.prod(counts)
        warps = math.ceil(math.prod(launch.block) / WARP_SIZE)
        self.blocks = [
            Block(
                self,
                rank,
                (x + rank % width, y + rank // width % height, z + rank // (width * height)),
                warps,
                L1(launch.l1_bytes) if launch.l1_bytes else None,
            )
            for rank in range(size)
        ]
        self.running: set[Hashable] = {(rank, warp) for rank in range(size) for warp in range(warps)}
        self.barrier = WarpBarrier(self.running, is_remote=size > 1)
        self.arrivals = 0
        """At all its mbarriers so far. Without a new one, a wait that is tried again cannot succeed."""
        self.tickets = Counter[int]()
        """How often it has added to each global counter, by the low word of the address."""

    def owner_of(self, address: int) -> Block:
        return self.blocks[(address >> RANK_SHIFT) % len(self.blocks)]

    def ticket(self, address: int) -> int:
        """Return how many additions come before this one, if all the grid's clusters add in turn."""
        self.tickets[address] += 1
        return (self.tickets[address] - 1) * self._clusters + self._number

    def land_copies(self) -> bool:
        """Complete every phase that lacks only its copies, and return whether there was one."""
        return bool(sum(each.land() for block in self.blocks for each in block.mbarriers.values()))

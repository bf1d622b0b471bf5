"""A launch's blocks on the model of an SM, dealt to all the SMs."""

import functools
import math
from typing import NamedTuple

import numpy as np

from pushtrace.sass.cubin.kernel import Kernel
from pushtrace.sass.machine import Level, Machine
from pushtrace.sass.predict.grid.device import Device
from pushtrace.sass.predict.grid.lengths import block_lengths
from pushtrace.sass.predict.grid.waves import makespan
from pushtrace.sass.predict.paths import Follower, Launch
from pushtrace.sass.predict.prediction import Prediction
from pushtrace.sass.predict.refusals import Refused
from pushtrace.sass.predict.sm.core import simulate, unmodelled
from pushtrace.sass.predict.sm.utilisation import ISSUE_SLOTS, LOADS, STORES, TENSOR_CORES
from pushtrace.sass.progress import ProgressSource

_MOST_FOLLOWED = 50_000_000
"""In warp-instructions of one block."""
_SHORT_BLOCK = 0.8
"""A block with less than this part of the longest's instructions is simulated too."""


class GridRun(NamedTuple):
    level: Level
    prediction: Prediction
    """Of the longest sampled block, with as many others like it as share its SM."""
    cycles: float
    """Until the last block ends."""
    busy: dict[str, float]
    """Each resource's mean cycles of work in an SM."""
    clock_mhz: float
    """What the GPU reaches with that much work."""
    loaded: float
    stored: float
    """The bytes that pass between all the SMs and L2."""


class Grid:
    def __init__(
        self, kernel: Kernel, launch: Launch, together: int, machine: Machine, device: Device
    ) -> None:
        """`together` is the number of blocks that share an SM."""
        self._kernel, self._together, self._machine, self._device = kernel, together, machine, device
        self._blocks, self._sms = math.prod(launch.grid), device.usable_sms(launch.cluster)
        follower = Follower(kernel, launch, _MOST_FOLLOWED)
        lengths, sampled = block_lengths(follower, launch)
        self.longest, self._shortest = (extreme(sampled, key=sampled.__getitem__) for extreme in (max, min))
        self._lengths = lengths / sampled[self.longest]
        self._least = sampled[self._shortest] / sampled[self.longest]
        self.paths = functools.cache(follower.follow)
        # The simulation may stop before it meets them.
        if refused := unmodelled(kernel.instructions, steps := self.paths(self.longest).warps, machine):
            raise Refused(refused, steps=steps)

    def run(
        self, level: Level, clock_mhz: float, most_issues: int, watcher: ProgressSource | None = None
    ) -> GridRun:
        device, together, timing = self._device, self._together, self._device.timing
        shares = device.shares(clock_mhz, min(self._sms, self._blocks))

        @functools.cache
        def simulated(index: tuple[int, ...], blocks: int) -> Prediction:
            return simulate(
                self._kernel.instructions,
                self.paths(index),
                self._machine,
                loads_from=level,
                shares=shares,
                blocks=blocks,
                most_issues=most_issues,
                watcher=watcher,
            )

        @functools.cache
        def cycles_of(blocks: int) -> float:
            alone = simulated(self.longest, 1) if blocks < together else full
            running = np.interp(blocks, (1, together), (alone.whole_cycles, full.whole_cycles))
            return timing.succession_cycles + float(running)

        full, works = simulated(self.longest, together), self._lengths
        if self._least < _SHORT_BLOCK:
            # Time follows the number of instructions, but a short block still has its start and end.
            short = timing.succession_cycles + simulated(self._shortest, together).whole_cycles
            least = short / cycles_of(together)
            works = np.maximum(least + (works - self._least) * (1 - least) / (1 - self._least), 0)
        cycles = makespan(works.tolist(), self._sms, together, cycles_of) * self._blocks / len(works)
        repeats = float(self._lengths.mean()) * self._blocks / (together * device.sms * full.completed)
        busy = {name: each * repeats for name, each in full.busy.items()}
        loaded = busy.get(LOADS, 0) * min(shares[0], timing.load_bytes_per_cycle)
        stored = busy.get(STORES, 0) * min(shares[1], timing.store_bytes_per_cycle)
        tensor_cores, issue_slots = (busy.get(name, 0) / cycles for name in (TENSOR_CORES, ISSUE_SLOTS))
        reached = device.clock_mhz(tensor_cores, issue_slots, loaded / cycles)
        return GridRun(level, full, cycles, busy, reached, loaded * device.sms, stored * device.sms)

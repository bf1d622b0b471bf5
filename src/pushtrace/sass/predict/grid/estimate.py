"""A whole launch's time: its blocks on the model of an SM, dealt to all SMs, and bounded by memory."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pushtrace.sass.access import KernelAccesses
from pushtrace.sass.access.reach import joined
from pushtrace.sass.cubin.kernel import Kernel
from pushtrace.sass.machine import Level, Machine
from pushtrace.sass.predict.grid.device import L2_BYTES, Device, occupancy
from pushtrace.sass.predict.grid.lengths import block_lengths
from pushtrace.sass.predict.grid.waves import makespan
from pushtrace.sass.predict.paths import Follower, Launch
from pushtrace.sass.predict.prediction import Prediction
from pushtrace.sass.predict.recorded_launch import RecordedLaunch
from pushtrace.sass.predict.refusals import Refused
from pushtrace.sass.predict.sm.core import simulate, unmodelled
from pushtrace.sass.predict.sm.utilisation import ISSUE_SLOTS, LOADS, TENSOR_CORES
from pushtrace.sass.progress import ProgressSource

HBM, LATENCY, FEW_BLOCKS = "HBM", "latency", "too few blocks"
MOST_FOLLOWED, MOST_SIMULATED = 50_000_000, 1_000_000
"""In warp-instructions, of a block and of an SM."""
_SIMULATED_FOR_CLOCK = 50_000
_SATURATED = 0.6
"""A resource that works for less of the time than this is not named as the bound."""
_SHORT_BLOCK = 0.8
"""A block with less than this part of the longest's instructions is simulated too."""


@dataclass(frozen=True)
class Estimate:
    launch: RecordedLaunch
    device: Device
    level: Level
    block_index: tuple[int, ...]
    prediction: Prediction
    """Of that block, which is the longest of those sampled, with as many others like it as share its SM."""
    together: int
    """How many blocks the prediction has."""
    cycles: int
    """Until the last block ends."""
    clock_mhz: float
    ns: float
    footprint: int
    """The bytes of global memory that the launch is known to touch."""
    busy: dict[str, float]
    """The part of the time for which each resource works, over the whole GPU. The busiest is first."""

    @property
    def waves(self) -> float:
        return math.prod(self.launch.grid) / (self.device.sms * occupancy(self.launch)[0])

    @property
    def bound(self) -> str:
        name, share = next(iter(self.busy.items()))
        if share >= _SATURATED:
            return name
        return FEW_BLOCKS if math.prod(self.launch.grid) < _SATURATED * self.device.sms else LATENCY


def _footprint(kernel: Kernel, launch: RecordedLaunch) -> int:
    def allocation_at(address: int) -> range | None:
        return next((each for each in launch.allocations if address in each), None)

    (accesses := KernelAccesses()).prepare([kernel.code], kernel.arch)
    found = accesses.of_launch(
        kernel.code, launch.arguments, launch.grid, launch.block, allocation_at, launch.cluster
    )
    kinds = {each.kind for each in found.accesses}
    runs = (
        joined(*(each.likely + each.pointer for each in found.accesses if each.kind is kind))
        for kind in kinds
    )
    return sum(int(np.diff(each).sum()) for each in runs)


class _Run(NamedTuple):
    prediction: Prediction
    cycles: float
    busy: dict[str, float]
    """Each resource's mean cycles of work in an SM."""
    clock_mhz: float


class _Grid:
    def __init__(
        self,
        kernel: Kernel,
        launch: Launch,
        most_resident: int,
        machine: Machine,
        device: Device,
        level: Level,
    ) -> None:
        self._kernel, self._machine, self._device, self._level = kernel, machine, device, level
        follower, self._blocks = Follower(kernel, launch, MOST_FOLLOWED), math.prod(launch.grid)
        lengths, sampled = block_lengths(follower, launch)
        self.longest, self._shortest = (extreme(sampled, key=sampled.__getitem__) for extreme in (max, min))
        self._lengths, self._least = (
            lengths / sampled[self.longest],
            sampled[self._shortest] / sampled[self.longest],
        )
        self._sms = max(device.sms - device.sms % math.prod(launch.cluster), 1)
        self.together = min(most_resident, math.ceil(self._blocks / self._sms))
        self._paths = functools.cache(follower.follow)
        # The simulation may stop before it meets them.
        if refused := unmodelled(kernel.instructions, steps := self._paths(self.longest).warps, machine):
            raise Refused(refused, steps=steps)

    def run(self, clock_mhz: float, most_issues: int, watcher: ProgressSource | None = None) -> _Run:
        device, together, gap = self._device, self.together, self._device.timing.succession_cycles
        shares = device.shares(clock_mhz, min(self._sms, self._blocks))

        @functools.cache
        def simulated(index: tuple[int, ...], blocks: int) -> Prediction:
            return simulate(
                self._kernel.instructions,
                self._paths(index),
                self._machine,
                loads_from=self._level,
                shares=shares,
                blocks=blocks,
                most_issues=most_issues,
                watcher=watcher,
            )

        @functools.cache
        def cycles_of(blocks: int) -> float:
            alone = simulated(self.longest, 1) if blocks < together else full
            return gap + float(np.interp(blocks, (1, together), (alone.whole_cycles, full.whole_cycles)))

        full, works = simulated(self.longest, together), self._lengths
        if self._least < _SHORT_BLOCK:
            # Time follows the number of instructions, but a short block still has its start and end.
            least = (gap + simulated(self._shortest, together).whole_cycles) / cycles_of(together)
            works = np.maximum(least + (works - self._least) * (1 - least) / (1 - self._least), 0)
        cycles = makespan(works.tolist(), self._sms, together, cycles_of) * self._blocks / len(works)
        repeats = float(self._lengths.mean()) * self._blocks / (together * device.sms * full.completed)
        busy = {name: each * repeats for name, each in full.busy.items()}
        tensor_cores, issue_slots, loads = (
            busy.get(name, 0) / cycles for name in (TENSOR_CORES, ISSUE_SLOTS, LOADS)
        )
        loaded_bytes = loads * min(shares[0], device.timing.load_bytes_per_cycle)
        return _Run(full, cycles, busy, device.clock_mhz(tensor_cores, issue_slots, loaded_bytes))


def estimate(
    kernel: Kernel,
    launch: Launch,
    recorded: RecordedLaunch,
    machine: Machine,
    device: Device,
    level: Level = Level.L2,
    watcher: ProgressSource | None = None,
) -> Estimate:
    grid = _Grid(kernel, launch, occupancy(recorded)[0], machine, device, level)
    # The clock decides how many bytes L2 gives in a cycle, and itself depends on the run.
    clock_mhz = device.given_mhz or grid.run(device.timing.product_clock_mhz, _SIMULATED_FOR_CLOCK).clock_mhz
    prediction, cycles, busy, clock_mhz = grid.run(clock_mhz, MOST_SIMULATED, watcher)
    footprint = _footprint(kernel, recorded)
    busy_ns = {name: each * 1000 / clock_mhz for name, each in busy.items()}
    if footprint > L2_BYTES:
        busy_ns[HBM] = footprint / device.hbm_gb_per_s
    ns = max(cycles * 1000 / clock_mhz, busy_ns.get(HBM, 0))
    shares = {name: busy_ns[name] / ns for name in sorted(busy_ns, key=busy_ns.__getitem__, reverse=True)}
    return Estimate(
        recorded,
        device,
        level,
        grid.longest,
        prediction,
        grid.together,
        round(cycles),
        clock_mhz,
        ns,
        footprint,
        shares,
    )

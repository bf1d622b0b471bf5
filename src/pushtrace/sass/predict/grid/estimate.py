"""A whole launch's time: that of its blocks, unless a resource such as HBM works for longer."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from pushtrace.sass.cubin.kernel import Kernel
from pushtrace.sass.machine import Level, Machine
from pushtrace.sass.predict.grid.blocks import Grid, GridRun
from pushtrace.sass.predict.grid.device import BLOCK_START_NS, L2_PARTITION_BYTES, Device, l1_share, occupancy
from pushtrace.sass.predict.grid.footprint import Footprint, footprint_of
from pushtrace.sass.predict.paths import Launch
from pushtrace.sass.predict.recorded_launch import RecordedLaunch
from pushtrace.sass.predict.sm.utilisation import TENSOR_CORES
from pushtrace.sass.progress import ProgressSource

MOST_SIMULATED, _SIMULATED_FOR_CLOCK = 1_000_000, 50_000
"""In warp-instructions of an SM."""
_SATURATED = 0.6
"""A resource that works for less of the time than this is not named as the bound."""
_SHORT_NS = 3000
"""Below this, the timestamps' error and the first fetches of code and constants matter."""
_TOLERATED = 1.25
"""The ratio of two times from which they are said to disagree."""


class Timed(NamedTuple):
    """A run of the grid, with its data either all in L2 or all in HBM when it begins."""

    run: GridRun
    ns: float
    busy: dict[str, float]
    """The part of the time for which each resource works, over the whole GPU. The busiest is first."""


@dataclass(frozen=True)
class Estimate:
    launch: RecordedLaunch
    device: Device
    block_index: tuple[int, ...]
    together: int
    """How many blocks like that one the prediction has."""
    footprint: Footprint
    likely: Timed
    """One of the next two."""
    warm: Timed
    cold: Timed
    depends_on_data: bool

    @property
    def waves(self) -> float:
        return math.prod(self.launch.grid) / (self.device.sms * occupancy(self.launch)[0])

    @property
    def bound(self) -> str:
        name, share = next(iter(self.likely.busy.items()))
        if share >= _SATURATED:
            return name
        return "too few blocks" if math.prod(self.launch.grid) < _SATURATED * self.device.sms else "latency"

    @property
    def depends_on_l2(self) -> bool:
        """Whether L2 could hold the data, and the time would then be another than without."""
        fits = self.footprint.touched <= 2 * L2_PARTITION_BYTES
        return fits and self.cold.ns > _TOLERATED * self.warm.ns

    def cautions(self) -> Iterator[str]:
        """Yield each reason why the time and the bound may be far off."""
        ns, measured = self.likely.ns, self.launch.measured_ns
        if is_short := max(ns, measured or 0) < _SHORT_NS:
            yield "so short a launch depends on cold caches for code and constants, which are not modelled"
        elif self.depends_on_l2:
            yield "the time depends on how much of the data earlier kernels left in L2"
        if self.depends_on_data:
            yield "values in memory decide some addresses, or when a loop ends"
        if self.footprint.unseen and self.bound != TENSOR_CORES:
            yield f"the memory may be understated, since {self.footprint.unseen}"
        if self.launch.is_overlapped:
            yield "other kernels ran at the same time, and the estimate is for this one alone"
        elif measured and not is_short and max(ns / measured, measured / ns) > _TOLERATED:
            yield "the model does not explain the measured time, so the real bound may be another"
        if not measured and not is_short and self.bound != TENSOR_CORES:
            yield "no time was recorded, and for such a kernel the model can be off severalfold"


def _timed(run: GridRun, blocks: int, hbm_ns: float) -> Timed:
    busy = {name: cycles * 1000 / run.clock_mhz for name, cycles in run.busy.items()}
    busy |= {"starting blocks": blocks * BLOCK_START_NS} | ({"HBM": hbm_ns} if hbm_ns else {})
    # A block ends before its stores have drained, so a resource can work for longer than the blocks run.
    ns = max(run.cycles * 1000 / run.clock_mhz, *busy.values())
    return Timed(
        run, ns, {name: busy[name] / ns for name in sorted(busy, key=busy.__getitem__, reverse=True)}
    )


def estimate(
    kernel: Kernel,
    launch: Launch,
    recorded: RecordedLaunch,
    machine: Machine,
    device: Device,
    level: Level | None = None,
    watcher: ProgressSource | None = None,
) -> Estimate:
    """`level` is where the loads that miss in L1 find their data. Without it, the footprint decides."""
    blocks, first = math.prod(launch.grid), level or Level.L2
    together = min(occupancy(recorded)[0], math.ceil(blocks / device.usable_sms(launch.cluster)))
    grid = Grid(kernel, replace(launch, l1_bytes=l1_share(recorded, together)), together, machine, device)
    # The clock decides how many bytes L2 gives in a cycle, and itself depends on the run.
    clock = (
        device.given_mhz or grid.run(first, device.timing.product_clock_mhz, _SIMULATED_FOR_CLOCK).clock_mhz
    )
    warm_run = cold_run = grid.run(first, clock, MOST_SIMULATED, watcher)
    traffic = (math.inf, math.inf) if level is Level.L1 else (warm_run.loaded, warm_run.stored)
    footprint = footprint_of(kernel, recorded, *traffic)
    # Where blocks share their data, as a GEMM's do, most loads find it in L2 even after a cold start.
    if not level and footprint.read > warm_run.loaded / 2 > 0:
        cold_run = grid.run(Level.HBM, clock, MOST_SIMULATED, watcher)
    warm = _timed(warm_run, blocks, 0)
    cold = _timed(cold_run, blocks, (footprint.read + footprint.written) / device.hbm_gb_per_s)
    is_cold = level is Level.HBM if level else footprint.touched > L2_PARTITION_BYTES
    return Estimate(
        recorded,
        device,
        grid.longest,
        together,
        footprint,
        cold if is_cold else warm,
        warm,
        cold,
        grid.paths(grid.longest).depends_on_data,
    )

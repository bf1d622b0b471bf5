"""Predicts one kernel: a block of it, or a whole recorded launch."""

import itertools
from dataclasses import dataclass, replace

from pushtrace.errors import PushtraceError
from pushtrace.sass.cubin.control import INSTRUCTION_BYTES
from pushtrace.sass.cubin.kernel import Kernel
from pushtrace.sass.machine import Level, Machine, bundled_asynchronous
from pushtrace.sass.predict.grid.device import Device
from pushtrace.sass.predict.grid.estimate import Estimate, estimate
from pushtrace.sass.predict.grid.output import estimate_assumptions
from pushtrace.sass.predict.options import LaunchOptions
from pushtrace.sass.predict.paths import Launch, follow
from pushtrace.sass.predict.prediction import Prediction
from pushtrace.sass.predict.profile import profile_of
from pushtrace.sass.predict.recorded_launch import RecordedLaunch
from pushtrace.sass.predict.refusals import Refused
from pushtrace.sass.predict.report import KernelReport
from pushtrace.sass.predict.sm.core import simulate, unmodelled
from pushtrace.sass.progress import ProgressSource
from pushtrace.text.progress import progress

_RANGES_TRIED = 3


@dataclass(frozen=True)
class Predictor:
    given: LaunchOptions
    machine: Machine
    level: Level | None = None
    warp: int | None = None
    clock_mhz: float | None = None
    hbm_gb_per_s: float | None = None

    def report(self, kernel: Kernel, recorded: RecordedLaunch | None) -> KernelReport:
        launch = self.given.launch(kernel, recorded)
        try:
            whole = None
            if recorded and not self.given.changes_launch:
                whole = self._estimate(kernel, launch, recorded)
            prediction = whole.likely.run.prediction if whole else self._block(kernel, launch)
        except Refused as refused:
            raise PushtraceError(self._every_cause(kernel, launch, refused)) from None
        profile = profile_of(prediction)
        if self.warp is not None and self.warp not in profile.warps:
            running = ", ".join(map(str, profile.warps))
            raise PushtraceError(
                f"warp {self.warp} does not run: choose --warp among {running}, or give more --warps"
            )
        followed = profile.last_warp if self.warp is None else profile.warps[self.warp]
        assumptions = [
            *(estimate_assumptions(whole) if whole else self.given.assumptions(kernel, recorded)),
            *prediction.assumptions,
        ]
        level = whole.likely.run.level if whole else self.level or Level.L1
        gpu = (whole.launch.gpu if whole else "") or self.machine.gpu
        return KernelReport(
            kernel, launch, gpu, level, prediction.cycles, assumptions, profile, followed, whole
        )

    def _block(self, kernel: Kernel, launch: Launch) -> Prediction:
        with progress("Following the branches", [watcher := ProgressSource()]):
            paths = follow(kernel, launch, watcher)
        with progress("Simulating", [watcher := ProgressSource()]):
            return simulate(
                kernel.instructions, paths, self.machine, loads_from=self.level or Level.L1, watcher=watcher
            )

    def _estimate(self, kernel: Kernel, launch: Launch, recorded: RecordedLaunch) -> Estimate:
        timing = self.machine.asynchronous or bundled_asynchronous()
        device = Device.named(recorded.gpu, timing, self.clock_mhz, self.hbm_gb_per_s)
        with progress("Simulating", [watcher := ProgressSource()]):
            return estimate(kernel, launch, recorded, self.machine, device, self.level, watcher)

    def _every_cause(self, kernel: Kernel, launch: Launch, refused: Refused) -> str:
        refused = replace(refused, instructions=unmodelled(kernel.instructions, refused.steps, self.machine))
        # A range that stops short of a loop's branch back is timed once.
        obstacles = {each.offset // INSTRUCTION_BYTES for each in refused.instructions}
        obstacles.update(latch for loop in refused.loops for latch in loop.latches)
        run = sorted({step.position for steps in refused.steps.values() for step in steps})
        between = [
            list(each)
            for is_obstacle, each in itertools.groupby(run, obstacles.__contains__)
            if not is_obstacle
        ]
        for positions in sorted(between, key=len, reverse=True)[:_RANGES_TRIED]:
            first, last = positions[0] * INSTRUCTION_BYTES, positions[-1] * INSTRUCTION_BYTES
            try:
                self._block(kernel, replace(launch, span=(first, last)))
            except PushtraceError:
                continue
            return f"{refused}. The longest range that can be timed is --offsets {first:#x}-{last:#x}"
        return str(refused)

"""The barriers and mbarriers of the blocks on an SM."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pushtrace.errors import PushtraceError
from pushtrace.sass.ir.barrier import BarrierOp
from pushtrace.sass.ir.cfg import offset_of
from pushtrace.sass.predict.sm.warp import Warp
from pushtrace.sass.predict.steps import Await, Phase


class _Arrival(NamedTuple):
    warp: Warp
    position: int
    barrier_op: BarrierOp
    counted: int
    accesses_end: int
    """Of those that the warp had issued."""


class _BlockBarriers:
    def __init__(self, warps: int, fence_cycles: int) -> None:
        self._running, self._fence_cycles = warps, fence_cycles
        self._arrivals: dict[int | None, list[_Arrival]] = {}
        self._last_end = 0
        """A sub-core may run ahead, so that a warp ends here before an earlier arrival is known."""

    @property
    def are_waited_at(self) -> bool:
        return bool(self._arrivals)

    def arrive(self, warp: Warp, position: int, barrier_op: BarrierOp, counted: int) -> bool:
        """Return whether the barrier opens."""
        arrival = _Arrival(warp, position, barrier_op, counted, max(warp.orders))
        self._arrivals.setdefault(barrier_op.number, []).append(arrival)
        return self._open_if_full(barrier_op)

    def leave(self, now: int) -> bool:
        """Stop waiting for a warp that has ended. It may have arrived at a barrier with its last step."""
        self._running -= 1
        self._last_end = max(self._last_end, now)
        return bool(sum(self._open_if_full(each[0].barrier_op) for each in list(self._arrivals.values())))

    def deadlock(self) -> PushtraceError | None:
        """Return the error for a state in which no warp can go on."""
        every = (each for arrivals in self._arrivals.values() for each in arrivals)
        if not (stuck := [each for each in every if each.barrier_op.waits and not each.warp.has_ended]):
            return None
        warp, position, barrier_op, _, _ = min(stuck, key=lambda each: each.warp.number)
        return PushtraceError(
            f"warp {warp.number} would wait for ever at the barrier at {offset_of(position)}, which needs "
            f"{barrier_op.warps or self._running} warps and has {self._present(barrier_op)}: "
            "check --warps, --offsets and the branches"
        )

    def _present(self, barrier_op: BarrierOp) -> int:
        arrivals = self._arrivals[barrier_op.number]
        return len(arrivals) if barrier_op.warps else sum(not each.warp.has_ended for each in arrivals)

    def _open_if_full(self, barrier_op: BarrierOp) -> bool:
        needed = barrier_op.warps or self._running
        if len(self._arrivals[barrier_op.number]) < needed or self._present(barrier_op) < needed:
            return False
        arrivals = self._arrivals.pop(barrier_op.number)
        opens = max(0 if barrier_op.warps else self._last_end, *(each.counted for each in arrivals))
        fence = max(each.accesses_end for each in arrivals) + self._fence_cycles
        for each in arrivals:
            if each.barrier_op.waits:
                each.warp.release_from_barrier(opens, fence)
        return True


@dataclass(slots=True)
class _Progress:
    """Of a phase, or of a warp's wait for some."""

    missing: int
    time: int = 0
    waiting: list[tuple[Warp, "_Progress", int]] = field(default_factory=list)
    """Each warp, its wait, and the cycles from this phase's end until it goes on."""


class Barriers:
    def __init__(self, warps: Sequence[Warp], signals: Counter[Phase], fence_cycles: int) -> None:
        """`signals` counts a block's own steps in each phase. The rest of its cluster keeps pace."""
        self.openings = self._waiting = 0
        self._blocks = [
            _BlockBarriers(size, fence_cycles) for size in Counter(each.block for each in warps).values()
        ]
        self._group_sizes = Counter((each.block, each.group) for each in warps)
        self._joined: dict[tuple[int, int], list[tuple[Warp, int]]] = {each: [] for each in self._group_sizes}
        self._signals = signals
        self._blocks_waiting: set[int] = set()
        self._phases: dict[tuple[int, Phase], _Progress] = {}

    @property
    def are_waited_at(self) -> bool:
        return bool(self._waiting or self._blocks_waiting)

    def arrive(self, warp: Warp, position: int, barrier_op: BarrierOp, counted: int) -> None:
        self._note(warp, self._blocks[warp.block].arrive(warp, position, barrier_op, counted))

    def _note(self, warp: Warp, has_opened: bool) -> None:
        self.openings += has_opened
        if self._blocks[warp.block].are_waited_at:
            self._blocks_waiting.add(warp.block)
        else:
            self._blocks_waiting.discard(warp.block)

    def join_warpgroup(self, warp: Warp, now: int) -> None:
        """The warps of a warpgroup begin their products together."""
        self._joined[warp.block, warp.group].append((warp, now))
        self._waiting += 1
        self._release_warpgroup(warp)

    def _release_warpgroup(self, warp: Warp) -> None:
        joined = self._joined[warp.block, warp.group]
        if joined and len(joined) >= self._group_sizes[warp.block, warp.group]:
            last = max(time for _, time in joined)
            for each, _ in joined:
                each.release_from_barrier(last, 0)
            self.openings, self._waiting = self.openings + 1, self._waiting - len(joined)
            joined.clear()

    def leave(self, warp: Warp, now: int) -> None:
        self._group_sizes[warp.block, warp.group] -= 1
        self._release_warpgroup(warp)
        self._note(warp, self._blocks[warp.block].leave(now))

    def deadlock(self) -> PushtraceError:
        found = next(filter(None, (each.deadlock() for each in self._blocks)), None)
        return found or PushtraceError(
            "a warp would wait for ever at an mbarrier: check --warps and --offsets"
        )

    def _progress(self, warp: Warp, phase: Phase) -> _Progress:
        key = warp.block, phase
        return self._phases.get(key) or self._phases.setdefault(key, _Progress(self._signals[phase]))

    def signal(self, warp: Warp, phase: Phase, time: int) -> None:
        progress = self._progress(warp, phase)
        progress.missing, progress.time = progress.missing - 1, max(progress.time, time)
        if not progress.missing:
            for waiter, wait, delay in progress.waiting:
                self._pass(waiter, wait, progress.time + delay)
            self.openings += bool(progress.waiting)
            progress.waiting.clear()

    def wait(self, warp: Warp, event: Await, now: int, delay: int, remote_delay: int) -> None:
        wait = _Progress(len(event.phases) + 1)
        self._waiting += wait.missing
        for phase in event.phases:
            progress, own_delay = self._progress(warp, phase), remote_delay if phase.is_remote else delay
            if progress.missing:
                progress.waiting.append((warp, wait, own_delay))
            else:
                self._pass(warp, wait, progress.time + own_delay if progress.time else 0)
        self._pass(warp, wait, now)

    def _pass(self, warp: Warp, wait: _Progress, time: int) -> None:
        self._waiting -= 1
        wait.missing, wait.time = wait.missing - 1, max(wait.time, time)
        if not wait.missing:
            warp.release_from_barrier(wait.time, 0)

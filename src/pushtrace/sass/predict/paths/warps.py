"""The interpreter's state: batches of warps that have taken one path, and their diverged lane groups."""

import dataclasses
import math
from dataclasses import dataclass, field

from pushtrace.sass.ir.operation import PREDICATES
from pushtrace.sass.predict.paths.blocks import Block
from pushtrace.sass.predict.paths.slots import AWAITED
from pushtrace.sass.predict.steps import Step
from pushtrace.sass.semantics.sources import ACTIVE
from pushtrace.sass.semantics.values import (
    Mask,
    Registers,
    chosen_number,
    chosen_predicate,
    either,
    in_rows,
)


@dataclass(slots=True)
class LaneGroup:
    """Lanes that run together: some in each warp of their batch.

    Each group has its own registers, so that a write needs no mask and a uniform number stays an int.
    """

    position: int
    registers: Registers
    calls: tuple[int, ...] = ()
    """Where each call in progress resumes."""
    iterations: dict[int, int] = field(default_factory=dict)
    """How often it has gone back to the head of each loop that it is in."""
    barriers: dict[str, int] = field(default_factory=dict)
    """When each open convergence barrier was set up."""
    timed_from: int | None = None
    """How deep in calls it was when it reached the range."""

    def is_held(self, warp: int) -> bool:
        wait = (self.registers[AWAITED] or {}).get(warp)
        return wait is not None and not all(phase.is_complete for phase in wait.phases)

    def with_registers(self, registers: Registers) -> "LaneGroup":
        return dataclasses.replace(
            self, registers=registers, iterations={**self.iterations}, barriers={**self.barriers}
        )

    def part(self, lanes: Mask) -> "LaneGroup":
        part = self.with_registers(self.registers.copy())
        part.registers[ACTIVE] = lanes
        return part

    def in_rows(self, rows: list[int]) -> "LaneGroup":
        return self.with_registers(
            [value if value is None else in_rows(value, rows) for value in self.registers]
        )

    def absorb(self, other: "LaneGroup", slots: list[int]) -> None:
        mine, theirs = self.registers, other.registers
        for slot in slots:
            if mine[slot] is theirs[slot] or (
                type(mine[slot]) is type(theirs[slot]) is int and mine[slot] == theirs[slot]
            ):
                continue
            choose = chosen_predicate if PREDICATES >> slot & 1 else chosen_number
            mine[slot] = choose(theirs[ACTIVE], theirs[slot], mine[slot])
        mine[ACTIVE] = either(mine[ACTIVE], theirs[ACTIVE])
        self.timed_from = other.timed_from if self.timed_from is None else self.timed_from


_Priority = tuple[float, bool, int]


@dataclass(slots=True)
class WarpBatch:
    """Warps that are evaluated together, each as a row of the arrays."""

    warps: list[int]
    block: Block
    ready: list[LaneGroup]
    """The last is running."""
    waiting: list[tuple[_Priority, LaneGroup]] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    differences: list[tuple[int, list[int], list[Step]]] = field(default_factory=list)
    """Where in `steps` the warps differed, which they then were, and the step of each."""
    given_up: tuple[int, int] = (0, 0)
    """The cluster's count of arrivals when a wait last gave up, and how many have given up at that count."""

    def in_rows(self, rows: list[int]) -> "WarpBatch":
        return WarpBatch(
            [self.warps[row] for row in rows],
            self.block,
            [lane_group.in_rows(rows) for lane_group in self.ready],
            [(priority, lane_group.in_rows(rows)) for priority, lane_group in self.waiting],
            self.steps.copy(),
            self.differences.copy(),
        )

    def wait(self, barrier: str | None) -> None:
        """Suspend the running lanes: at a convergence barrier, or else inside all their open ones."""
        lane_group = self.ready.pop()
        if barrier is None:
            opened: float = max(lane_group.barriers.values(), default=-math.inf)
        else:
            opened = lane_group.barriers.pop(barrier, math.inf)
            lane_group.barriers = {name: time for name, time in lane_group.barriers.items() if time < opened}
        self.waiting.append(((opened, barrier is None, -lane_group.position), lane_group))

    def release(self, slots: list[int]) -> None:
        """When all lanes wait, those at the innermost barrier go on together. So BREAK needs no tracking."""
        _, leader = max(self.waiting, key=lambda each: each[0])
        waiting, self.waiting = self.waiting, []
        for priority, lane_group in waiting:
            if (lane_group.position, lane_group.calls) != (leader.position, leader.calls):
                self.waiting.append((priority, lane_group))
            elif lane_group is not leader:
                leader.absorb(lane_group, slots)
        self.ready.append(leader)

    def note_switch(self) -> None:
        """Mark the latest step as a jump, since other lanes run next and their code must be fetched."""
        if not self.steps:
            return
        self.steps[-1] = self.steps[-1]._replace(jumps=True)
        if self.differences and self.differences[-1][0] == len(self.steps) - 1:
            place, warps, steps = self.differences[-1]
            self.differences[-1] = (place, warps, [step._replace(jumps=True) for step in steps])

    def steps_by_warp(self) -> dict[int, list[Step]]:
        if not self.differences:
            return dict.fromkeys(self.warps, self.steps)
        by_warp = {warp: self.steps.copy() for warp in self.warps}
        for place, warps, steps in self.differences:
            for warp, step in zip(warps, steps, strict=True):
                if warp in by_warp:
                    by_warp[warp][place] = step
        return by_warp

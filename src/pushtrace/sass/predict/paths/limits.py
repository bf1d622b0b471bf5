"""Refuses a run that is too long, and as early as that is certain."""

import numpy as np

from pushtrace.errors import PushtraceError
from pushtrace.sass.ir.cfg import ControlFlowGraph, offset_of
from pushtrace.sass.predict.paths.branches import BranchResolver
from pushtrace.sass.predict.paths.induction import least_iterations_left
from pushtrace.sass.predict.paths.warps import LaneGroup
from pushtrace.sass.semantics.sources import Sources
from pushtrace.sass.semantics.values import Registers, Symbolic, Value

MOST_STEPS = 5_000_000
"""Of all warps together, with those before the range."""
ITERATIONS_INSPECTED = (64, 65)


def too_long(lane_group: LaneGroup, most_steps: int) -> PushtraceError:
    cure = "give fewer warps or `--offsets`"
    if lane_group.iterations:
        head = offset_of(max(lane_group.iterations, key=lane_group.iterations.__getitem__))
        cure = f"shorten the loop at {head} with `--loop {head}=N`, or {cure}"
    return PushtraceError(f"the run is longer than {most_steps:,} warp-instructions: {cure}")


def _endless(head: int) -> PushtraceError:
    return PushtraceError(
        f"the loop at {offset_of(head)} never ends: give `--loop {offset_of(head)}=N`, "
        "another `--arg` or `--branch`, or `--offsets` without it"
    )


def _is_same(first: Value, second: Value) -> bool:
    if first is second:
        return True
    return not any(each is None or type(each) is Symbolic for each in (first, second)) and np.array_equal(
        first, second
    )


class LoopInspector:
    def __init__(
        self, cfg: ControlFlowGraph, branches: BranchResolver, sources: Sources, most_steps: int
    ) -> None:
        self._most_steps = most_steps
        self._cfg, self._branches, self._sources = cfg, branches, sources
        self._before: dict[int, tuple[LaneGroup, Registers]] = {}
        self._measured: set[int] = set()
        """An inner loop is entered too often to be measured each time."""

    def inspect(self, head: int, lane_group: LaneGroup, warps: int) -> None:
        """Refuse an endless or too long loop. Call it at the head, in each of ITERATIONS_INSPECTED."""
        if self._branches.has_no_way_out(head):
            raise _endless(head)
        if head in self._branches.counted:
            self._require_short(head, self._branches.counted[head] * warps, lane_group)
        elif lane_group.iterations[head] == ITERATIONS_INSPECTED[0]:
            self._before[head] = (lane_group, lane_group.registers.copy())
        elif (before := self._before.pop(head, None)) and before[0] is lane_group:
            if all(map(_is_same, before[1], lane_group.registers)):
                raise _endless(head)
            if head not in self._measured:
                self._measured.add(head)
                iterations = least_iterations_left(
                    self._cfg, head, self._sources, before[1], lane_group.registers
                )
                self._require_short(head, iterations * warps, lane_group)

    def _require_short(self, head: int, iterations: int, lane_group: LaneGroup) -> None:
        straight = min(each for each in self._cfg.transfers if each >= head) - head + 1
        if iterations * straight > self._most_steps:
            raise too_long(lane_group, self._most_steps)

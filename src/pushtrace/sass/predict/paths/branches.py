"""Decides which lanes take a transfer: by what was given, else by its condition, else by default."""

import functools

from pushtrace.sass.cubin.control import INSTRUCTION_BYTES
from pushtrace.sass.ir.cfg import ControlFlowGraph, Loop
from pushtrace.sass.ir.operation import members, union
from pushtrace.sass.predict.paths.assumptions import Assumed, Assumptions
from pushtrace.sass.predict.paths.branch_heuristics import is_probably_taken, is_retry
from pushtrace.sass.predict.paths.launch import Launch, counts_by_head
from pushtrace.sass.predict.paths.warps import LaneGroup
from pushtrace.sass.semantics.sources import ACTIVE
from pushtrace.sass.semantics.values import Mask, Symbolic, Value, both, bounds, others


class BranchResolver:
    def __init__(self, cfg: ControlFlowGraph, launch: Launch, span: range, assumptions: Assumptions) -> None:
        self._cfg, self._span, self._assumed = cfg, span, assumptions.positions
        self._default_count = launch.default_loops
        self._counts = counts_by_head(cfg, launch)
        self.counted = dict(self._counts)
        """The counts, by head, of the loops that end by one and not by what their registers hold."""
        self.uncounted: dict[int, Loop] = {}
        """The timed loops whose counts are unknown. Each runs once, so that all of them are found."""
        self.has_guessed_break = False
        self._branches = {offset // INSTRUCTION_BYTES: taken for offset, taken in launch.branches.items()}
        self.loops_left: dict[int, list[Loop]] = {}
        """By each exit, from the innermost."""
        for loop in cfg.loops.values():
            for position in loop.exits:
                self.loops_left.setdefault(position, []).append(loop)
        self._is_probably_taken = functools.cache(functools.partial(is_probably_taken, cfg))
        self._retries = {head for head, loop in cfg.loops.items() if is_retry(cfg, loop)}
        self._given = self._branches.keys() | {
            each for head in self._counts for each in cfg.loops[head].exits
        }

    def lanes_taking(self, position: int, lane_group: LaneGroup, condition: Value) -> Mask:
        """Return the lanes that take the transfer. The mask may include lanes that are not running."""
        if position in self._given and (given := self._as_given(position, lane_group)) is not None:
            return given
        if condition is not None and type(condition) is not Symbolic:
            return condition
        surely, possibly = bounds(condition)
        if both(both(possibly, others(surely)), lane_group.registers[ACTIVE]) is False:
            return surely
        return possibly if self._by_default(position, lane_group) else surely

    def has_no_way_out(self, head: int) -> bool:
        """Whether the user's `--branch` options close every exit of the loop."""
        exits = self._cfg.loops[head].exits
        return bool(exits) and all(
            self._branches.get(position) == (not way) for position, way in exits.items()
        )

    def _is_done(self, loop: Loop, position: int, lane_group: LaneGroup, count: int) -> bool:
        """Whether a loop of `count` iterations is left at this exit now.

        A test at the end of the body leaves in the last iteration, and an earlier test only after it.
        """
        is_at_end = position in loop.tests and (position in loop.latches or position + 1 in loop.latches)
        return lane_group.iterations.get(loop.head, 0) + is_at_end >= count

    def _as_given(self, position: int, lane_group: LaneGroup) -> bool | None:
        if position in self._branches:
            return self._branches[position]
        loop = self.loops_left[position][0]
        if loop.head not in self._counts:
            return None
        return loop.exits[position] == self._is_done(loop, position, lane_group, self._counts[loop.head])

    @functools.cached_property
    def _leading_to_span(self) -> set[int]:
        return self._cfg.leading_to(self._span.start)

    def _toward_span(self, position: int) -> bool | None:
        """Return whether taking the transfer leads to the timed range, or None if both ways do or neither."""
        by_taking = not self._leading_to_span.isdisjoint(self._cfg.transfers[position].targets)
        return None if by_taking == (position + 1 in self._leading_to_span) else by_taking

    def _by_default(self, position: int, lane_group: LaneGroup) -> bool:
        is_taken = self._toward_span(position) if lane_group.timed_from is None else None
        if is_taken is None and position in self.loops_left:
            loop = self.loops_left[position][0]
            is_ahead = lane_group.timed_from is None and self._span.start in loop.body
            if position in loop.tests and not is_ahead:
                return loop.exits[position] == self._leaves(loop, position, lane_group)
            is_taken, self.has_guessed_break = not loop.exits[position], True
        if is_taken is None:
            is_taken = self._is_probably_taken(position)
        self._assumed[Assumed.TAKEN if is_taken else Assumed.NOT_TAKEN].add(position)
        return is_taken

    def _leaves(self, loop: Loop, position: int, lane_group: LaneGroup) -> bool:
        if loop.head in self._retries:
            self._assumed[Assumed.NO_RETRY].add(loop.head)
            return True
        if self._default_count is not None:
            self._assumed[Assumed.DEFAULT_COUNT].add(loop.head)
            self.counted[loop.head] = self._default_count
            return self._is_done(loop, position, lane_group, self._default_count)
        is_called = lane_group.timed_from is not None and len(lane_group.calls) > lane_group.timed_from
        is_within = (
            lane_group.timed_from is not None and loop.head in self._span and loop.latches[0] in self._span
        )
        if is_called or is_within:
            self.uncounted[loop.head] = loop
        else:
            self._assumed[Assumed.UNTIMED_LOOP].add(loop.head)
        if not self._is_done(loop, position, lane_group, 1):
            return False
        operations = (self._cfg.operations[each] for each in loop.body)
        for slot in members(union(operation.writes for operation in operations if operation)):
            lane_group.registers[slot] = None
        return True

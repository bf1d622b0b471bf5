"""Interprets a block's warps. They are evaluated as one batch for as long as they take the same path."""

import itertools
from collections.abc import Hashable, Sequence

import numpy as np

from pushtrace.errors import PushtraceError
from pushtrace.sass.cubin.control import INSTRUCTION_BYTES
from pushtrace.sass.ir.cfg import ControlFlowGraph, TransferKind, offset_of
from pushtrace.sass.ir.syntax import Operand, Syntax
from pushtrace.sass.predict.paths.blocks import Block
from pushtrace.sass.predict.paths.branches import BranchResolver
from pushtrace.sass.predict.paths.limits import ITERATIONS_INSPECTED, LoopInspector, too_long
from pushtrace.sass.predict.paths.program import Program, StraightRun
from pushtrace.sass.predict.paths.slots import AWAITED
from pushtrace.sass.predict.paths.stalls import Stalls, is_held
from pushtrace.sass.predict.paths.step_builders import warps_with_lanes
from pushtrace.sass.predict.paths.warps import LaneGroup, WarpBatch
from pushtrace.sass.predict.steps import Step
from pushtrace.sass.semantics.sources import ACTIVE, LANE_ID
from pushtrace.sass.semantics.values import (
    Mask,
    Value,
    both,
    either,
    exact_lanes,
    narrowed,
    number_of,
    others,
    signed,
)

_DEEPEST_CALLS = 1024
_EXITED = -1
"""The position of lanes that have exited."""


class Interpreter:
    def __init__(
        self,
        cfg: ControlFlowGraph,
        program: Program,
        branches: BranchResolver,
        stalls: Stalls,
        span: range,
        most_steps: int,
    ) -> None:
        self._cfg, self._program, self._branches, self._span = cfg, program, branches, span
        self._inspector = LoopInspector(cfg, branches, program.sources, most_steps)
        self._heads = {latch: loop.head for loop in cfg.loops.values() for latch in loop.latches}
        self._divergence_tests = {
            position: "DIV" in operation.syntax.modifiers
            for position in cfg.of_kind(TransferKind.BRANCH)
            if (operation := cfg.operations[position]) and {"DIV", "CONV"} & {*operation.syntax.modifiers}
        }
        self._barriers = {position for position in cfg.transfers if cfg.opcode(position) == "BAR"}
        self._batches: list[WarpBatch] = []
        self._clock = itertools.count()
        self._steps_left = self._allowed = self._most_steps = most_steps
        self._stalls = stalls
        self._exact: Block | None = None
        self._running: LaneGroup | None = None

    @property
    def is_in_span(self) -> bool:
        """Whether the lanes that ran last have reached the timed range."""
        return self._running is not None and self._running.timed_from is not None

    def share_of_limit(self) -> float:
        return 1 - self._steps_left / self._allowed

    def run_cluster(self, batches: list[WarpBatch], block: Block, *, is_exact: bool) -> dict[int, list[Step]]:
        """Return the steps of the block's warps. Unless `is_exact`, only their positions are right."""
        warps: dict[int, list[Step]] = {}
        self._batches, self._exact = batches, block if is_exact else None
        self._steps_left = self._allowed = self._most_steps * len(batches)
        held: list[WarpBatch] = []
        while self._batches or held:
            if not self._batches:
                self._batches = [each for each in held if not is_held(each)]
                held = [each for each in held if is_held(each)]
                if not self._batches:
                    held = self._stalls.resolve(held)
                continue
            batch = self._batches.pop()
            if not self._run_batch(batch):
                held.append(batch)
            elif batch.warps:
                batch.block.leave(batch.warps)
                if batch.steps and batch.block is block:
                    warps |= batch.steps_by_warp()
        return dict(sorted(warps.items()))

    def _run_batch(self, batch: WarpBatch) -> bool:
        """Run it until it ends or is split, and then return True, or until it must wait for other warps."""
        while batch.ready or batch.waiting:
            is_released = not batch.ready
            if is_released:
                batch.release(self._program.slots)
            self._running = batch.ready[-1]
            if self._running.registers[AWAITED]:
                if is_held(batch):
                    return False
                self._running.registers[AWAITED] = None
            self._run(batch, self._running, self._running.position if is_released else None)
        return True

    def _is_over(self, lane_group: LaneGroup) -> bool:
        """Whether lanes outside the range are finished. A function that the range calls is a part of it."""
        has_left = lane_group.timed_from is not None and len(lane_group.calls) <= lane_group.timed_from
        return has_left or not 0 <= lane_group.position < len(self._cfg.instructions)

    def _run(self, batch: WarpBatch, lane_group: LaneGroup, released_at: int | None) -> None:
        """Run these lanes until they end, wait or diverge."""
        runs, span, steps, registers = self._program.runs, self._span, batch.steps, lane_group.registers
        is_exact = batch.block is self._exact
        has_switched = bool(steps) and steps[-1].position + 1 != lane_group.position
        while True:
            position = lane_group.position
            if position not in span and self._is_over(lane_group):
                batch.ready.pop()
                return
            if position == span.start and lane_group.timed_from is None:
                lane_group.timed_from = len(lane_group.calls)
            if (
                position in self._barriers
                and (len(batch.ready) > 1 or batch.waiting)
                and position != released_at
            ):
                batch.wait(None)  # A warp arrives once, when its lanes have met.
                return
            released_at = None
            run = runs.get(position) or self._program.run_from(position)
            self._steps_left -= len(run.steps) * len(batch.warps)
            if self._steps_left < 0:
                raise too_long(lane_group, self._most_steps)
            actions = run.untimed_actions
            if lane_group.timed_from is not None:
                if has_switched:
                    batch.note_switch()
                    has_switched = False
                steps += run.steps
                if is_exact:
                    actions = run.actions
            for slot, action in actions:
                if slot >= 0:
                    registers[slot] = action(registers)
                elif isinstance(built_step := action(registers), list):
                    batch.differences.append(
                        (len(steps) - 1 + built_step[0].position - run.last, batch.warps, built_step)
                    )
                elif built_step:
                    steps[built_step.position - run.last - 1] = built_step
            lane_group.position = run.last + 1
            if run.transfer and not self._transfer(batch, lane_group, run, run.transfer.kind):
                return
            if run.may_block:
                return

    def _syntax(self, run: StraightRun) -> Syntax:
        operation = self._cfg.operations[run.last]
        assert operation is not None
        return operation.syntax

    def _transfer(
        self, batch: WarpBatch, lane_group: LaneGroup, run: StraightRun, kind: TransferKind
    ) -> bool:
        """Execute the transfer that ends a run, and return whether the same lanes go on."""
        if kind is TransferKind.SET_CONVERGENCE:
            lane_group.barriers[self._syntax(run).operands[-2].text] = next(self._clock)
        elif kind is TransferKind.CONVERGE:
            syntax = self._syntax(run)
            barrier = syntax.operands[-1].text if syntax.opcode == "BSYNC" else None
            if len(batch.ready) > 1 or batch.waiting:
                batch.wait(barrier)
                return False
            lane_group.barriers.pop(barrier or "", None)
        elif kind is TransferKind.UNREADABLE:
            text = self._cfg.instructions[run.last].text
            what = f"`{text}` is not understood" if text else "the instruction is illegal"
            raise PushtraceError(f"at {offset_of(run.last)}, {what}: give `--offsets` without it")
        else:
            condition = run.condition.evaluate(lane_group.registers)
            if run.last in self._divergence_tests and condition is not False:
                is_apart = self._is_apart(batch, lane_group, self._syntax(run).operands[-2])
                condition = is_apart if self._divergence_tests[run.last] else others(is_apart)
            return self._branch(
                batch, lane_group, run, self._branches.lanes_taking(run.last, lane_group, condition)
            )
        return True

    def _is_apart(self, batch: WarpBatch, lane_group: LaneGroup, members: Operand) -> Mask:
        """Return, for each warp, whether some of the lanes that the operand names are running elsewhere."""
        elsewhere: Mask = False
        for other in (*batch.ready[:-1], *(each for _, each in batch.waiting)):
            if other.position != _EXITED:
                elsewhere = either(elsewhere, other.registers[ACTIVE])
        named = (
            self._program.sources.number(members).evaluate(lane_group.registers)
            if elsewhere is not False
            else None
        )
        if exact_lanes(named) is not True:
            return False
        missing = elsewhere & (named >> LANE_ID.evaluate(lane_group.registers) & 1 > 0)
        return narrowed(np.broadcast_to(missing.any(axis=1, keepdims=True), missing.shape))

    def _branch(self, batch: WarpBatch, lane_group: LaneGroup, run: StraightRun, taking: Mask) -> bool:
        if type(taking) is not bool:
            running = lane_group.registers[ACTIVE]
            taking, staying = both(taking, running), both(others(taking), running)
            if taking is not False and staying is not False:
                return self._diverge(batch, lane_group, run, taking, staying)
        if lane_group.timed_from is not None:
            is_jump = run.transfer is not None and run.transfer.kind is not TransferKind.EXIT
            batch.steps[-1] = run.skip if taking is False else run.jump if is_jump else run.steps[-1]
        return self._go(batch, lane_group, run, taking is not False)

    def _diverge(
        self, batch: WarpBatch, lane_group: LaneGroup, run: StraightRun, taking: Mask, staying: Mask
    ) -> bool:
        ways = list(zip(warps_with_lanes(taking.tobytes()), warps_with_lanes(staying.tobytes()), strict=True))
        if len(set(ways)) > 1:
            for rows, part in self._split(batch, ways):
                self._branch(part, part.ready[-1], run, narrowed(taking[rows]))
            return False
        # The lanes that do not take it run first, and are fetched anew all the same.
        if lane_group.timed_from is not None and run.transfer and run.transfer.kind is not TransferKind.EXIT:
            batch.steps[-1] = run.skip._replace(jumps=True)
        rest = lane_group.part(staying)
        lane_group.registers[ACTIVE] = taking
        self._go(batch, lane_group, run, is_taken=True)
        self._go(batch, rest, run, is_taken=False)
        batch.ready.append(rest)
        return False

    def _split(self, batch: WarpBatch, kinds: Sequence[Hashable]) -> list[tuple[list[int], WarpBatch]]:
        """Replace the batch with one for each kind of warp, and return those with their rows."""
        rows_by_kind = [
            [row for row, each in enumerate(kinds) if each == kind] for kind in dict.fromkeys(kinds)
        ]
        parts = [(rows, batch.in_rows(rows)) for rows in rows_by_kind]
        self._batches += [part for _, part in parts]
        batch.warps, batch.ready, batch.waiting, batch.steps = [], [], [], []
        return parts

    def _go(self, batch: WarpBatch, lane_group: LaneGroup, run: StraightRun, is_taken: bool) -> bool:
        position = run.last
        for loop in self._branches.loops_left.get(position, ()):
            if loop.exits[position] == is_taken:
                lane_group.iterations.pop(loop.head, None)
        if not is_taken or run.transfer is None:
            return True
        kind, targets, _ = run.transfer
        if kind is TransferKind.BRANCH and targets:
            lane_group.position = targets[0]
            if (head := self._heads.get(position)) is not None:
                iterations = lane_group.iterations[head] = lane_group.iterations.get(head, 0) + 1
                if iterations in ITERATIONS_INSPECTED:
                    self._inspector.inspect(head, lane_group, len(batch.warps))
        elif kind is TransferKind.CALL and targets:
            if len(lane_group.calls) == _DEEPEST_CALLS:
                raise PushtraceError(
                    f"the call at {offset_of(position)} recurses without end: give `--arg` or `--branch`"
                )
            lane_group.position, lane_group.calls = targets[0], (*lane_group.calls, position + 1)
        elif kind is TransferKind.RETURN and len(lane_group.calls) > (lane_group.timed_from or 0):
            lane_group.position, lane_group.calls = lane_group.calls[-1], lane_group.calls[:-1]
        elif kind in (TransferKind.RETURN, TransferKind.EXIT):
            lane_group.position = _EXITED
        elif kind is TransferKind.TRAP:
            raise PushtraceError(
                f"the kernel traps at {offset_of(position)}: avoid it by `--arg` or `--branch`"
            )
        else:
            self._go_indirectly(batch, run)
            return False
        return True

    def _go_indirectly(self, batch: WarpBatch, run: StraightRun) -> None:
        lane_group, syntax = batch.ready[-1], self._syntax(run)
        if syntax.opcode not in ("BRX", "BRXU"):
            raise PushtraceError(
                f"`{self._cfg.instructions[run.last].text}` at {offset_of(run.last)} leads to code that is "
                "not known: avoid it by `--branch`, or give `--offsets` without it"
            )
        running = lane_group.registers[ACTIVE]
        value = self._program.sources.number(syntax.operands[-2]).evaluate(lane_group.registers)
        if both(running, others(exact_lanes(value))) is not False:
            raise PushtraceError(
                f"the target of `{self._cfg.instructions[run.last].text}` at {offset_of(run.last)} is "
                "unknown: give `--arg` for what it depends on, or `--offsets` without it"
            )
        if len(batch.warps) > 1 and not isinstance(number_of(value), int):
            for _, part in self._split(batch, batch.warps):
                self._go_indirectly(part, run)
            return
        offsets: Value = signed(number_of(value)) + int(syntax.operands[-1].text, 16)
        targets = run.last + 1 + offsets // INSTRUCTION_BYTES
        batch.ready.pop()
        for target in sorted(set(np.ravel(targets).tolist()), reverse=True):
            if (lanes := both(narrowed(targets == target), running)) is not False:
                batch.ready.append(lane_group.part(lanes))
                batch.ready[-1].position = target

"""Compiles a kernel for the interpreter: straight runs, with only the work that can change a step."""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from pushtrace.sass.ir.cfg import TRANSFERS, ControlFlowGraph, Transfer, TransferKind
from pushtrace.sass.ir.operation import PREDICATES, Operation, members, union
from pushtrace.sass.ir.syntax import Kind
from pushtrace.sass.predict.paths.accesses import accesses_of, constant_index
from pushtrace.sass.predict.paths.assumptions import Assumptions
from pushtrace.sass.predict.paths.cooperation import Effect, effect_of, is_cooperative, may_block
from pushtrace.sass.predict.paths.launch_sources import LaunchSources
from pushtrace.sass.predict.paths.rules import COOPERATIVE_RULES, RICH_RULES, spills
from pushtrace.sass.predict.paths.step_builders import BuiltStep, step_builder, with_events
from pushtrace.sass.predict.steps import Step
from pushtrace.sass.semantics import expressions as build
from pushtrace.sass.semantics.expressions import Expression
from pushtrace.sass.semantics.results import RULES, assignments, guard_of
from pushtrace.sass.semantics.sources import predicate
from pushtrace.sass.semantics.values import Registers

_BUILDS_STEP, _WRITES_SEVERAL = -1, -2
_EVERYTHING = -1
Action: TypeAlias = tuple[int, Callable[[Registers], BuiltStep]]
"""The slot that takes its result, or a negative number if it answers with a step or with nothing."""


class StraightRun(NamedTuple):
    """Instructions that follow one another. Only the last can be a transfer."""

    steps: list[Step]
    """As they are unless an action says otherwise."""
    actions: list[Action]
    untimed_actions: list[Action]
    last: int
    transfer: Transfer | None
    condition: Expression
    """For the transfer."""
    jump: Step
    skip: Step
    """The last step, if it is a transfer that is taken, and if it is one that is not."""
    may_block: bool
    """The last step is a wait for other warps."""


def _all_at_once(values: dict[int, Expression]) -> Callable[[Registers], None]:
    readers = [(slot, value.evaluate) for slot, value in values.items()]

    def assign(registers: Registers) -> None:
        for slot, value in [(slot, read(registers)) for slot, read in readers]:
            registers[slot] = value

    return assign


def _silently(effect: Effect, registers: Registers) -> None:
    effect.apply(registers)


def _actions(values: dict[int, Expression]) -> list[Action]:
    for order in (list(values), list(reversed(values))):
        if not any(values[slot].reads >> early & 1 for at, slot in enumerate(order) for early in order[:at]):
            return [(slot, values[slot].evaluate) for slot in order]
    return [(_WRITES_SEVERAL, _all_at_once(values))]


class Program:
    def __init__(
        self, cfg: ControlFlowGraph, sources: LaunchSources, span: range, assumptions: Assumptions
    ) -> None:
        self._cfg, self.sources, self._span, self._assumptions = cfg, sources, span, assumptions
        self.is_cooperative = any(map(is_cooperative, filter(None, cfg.operations)))
        rules = COOPERATIVE_RULES if self.is_cooperative else RICH_RULES if sources.is_recorded else RULES
        self._assignments = functools.cache(
            lambda text: (
                assignments(self._operation_by_text[text], sources, rules)
                | spills(self._operation_by_text[text].syntax)
            )
        )
        self._effects = {
            position: effect
            for position, operation in enumerate(cfg.operations if self.is_cooperative else ())
            if operation and (effect := effect_of(position, operation.syntax, sources, assumptions))
        }
        self._writes = [
            each.writes | union(1 << slot for slot in spills(each.syntax)) if each else 0
            for each in cfg.operations
        ]
        self._operation_by_text = {
            instruction.text: operation
            for instruction, operation in zip(cfg.instructions, cfg.operations, strict=True)
            if operation
        }
        self._needed = self._slice()
        """For each instruction, the slots that it writes and that can change a later step."""
        self.slots = list(members(union(self._needed)))
        self.runs: dict[int, StraightRun] = {}
        """By their first position."""

    def _condition(self, position: int) -> Expression:
        operation, transfer = self._cfg.operations[position], self._cfg.transfers.get(position)
        if operation is None or transfer is None or transfer.kind not in TRANSFERS:
            return build.TRUE
        condition = guard_of(operation.syntax)
        for operand in operation.syntax.operands:
            if operand.kind is Kind.PREDICATE:
                condition = build.select_predicate(predicate(operand), condition, build.FALSE)
        return condition

    def _step_inputs(self, position: int, operation: Operation | None) -> int:
        """Return the slots on which the instruction's own step depends."""
        if operation is None:
            return 0
        transfer = self._cfg.transfers.get(position)
        if transfer and transfer.kind in TRANSFERS:
            if transfer.kind is TransferKind.INDIRECT and not transfer.targets:
                return _EVERYTHING  # A recording does not say where it can lead.
            # Returns follow the calls, and not the address in their registers.
            return operation.reads & PREDICATES if transfer.kind is TransferKind.RETURN else operation.reads
        accesses = accesses_of(operation.syntax)
        windows = union(each.window.reads for each in accesses if each.window)
        index = constant_index(operation.syntax)
        addresses = union(each.address.reads for each in accesses) | (index.reads if index else 0)
        effect = self._effects.get(position)
        return abs(operation.guard) | addresses | windows | (effect.reads if effect else 0)

    def _successors(self) -> list[tuple[int, ...]]:
        cfg = self._cfg
        successors = list(map(cfg.successors, range(len(cfg.instructions))))
        calls = cfg.of_kind(TransferKind.CALL)
        for position, call in calls.items():
            successors[position] += call.targets
        for position in cfg.of_kind(TransferKind.RETURN):
            successors[position] += tuple(call + 1 for call in calls if call + 1 < len(successors))
        return successors

    def _slice(self) -> list[int]:
        """Liveness, in which an instruction's reads count only if what it writes is live."""
        operations, successors = self._cfg.operations, self._successors()
        live = [self._step_inputs(position, operation) for position, operation in enumerate(operations)]
        needed, live_after = [0] * len(live), [0] * len(live)
        is_settled = False
        while not is_settled:
            is_settled = True
            for position in reversed(range(len(live))):
                after = 0
                for successor in successors[position]:
                    after |= live[successor]
                if after == live_after[position]:
                    continue
                is_settled, live_after[position] = False, after
                needed[position] = after & self._writes[position]
                reads = union(each.reads for each in self._values(position, needed[position]).values())
                live[position] |= after & ~needed[position] | reads
        return needed

    def _values(self, position: int, slots: int) -> dict[int, Expression]:
        if not slots:
            return {}
        values = self._assignments(self._cfg.instructions[position].text)
        return {slot: values[slot] for slot in members(slots)}

    def run_from(self, first: int) -> StraightRun:
        steps: list[Step] = []
        actions: list[Action] = []
        untimed: list[Action] = []
        ends = (self._span.start - 1, self._span.stop - 1, len(self._needed) - 1)
        for position in range(first, len(self._needed)):
            operation, transfer = self._cfg.operations[position], self._cfg.transfers.get(position)
            step, effect = Step(position), self._effects.get(position)
            if operation and not (transfer and transfer.kind in TRANSFERS):
                step, build_step = step_builder(position, operation.syntax, self._assumptions)
                if effect:
                    build_step = functools.partial(with_events, effect.apply, step, build_step)
                    untimed.append((_WRITES_SEVERAL, functools.partial(_silently, effect)))
                actions += [(_BUILDS_STEP, build_step)] if build_step else []
            steps.append(step)
            results = _actions(self._values(position, self._needed[position]))
            actions += results
            untimed += results
            blocks = bool(effect and operation and may_block(operation.syntax))
            if transfer or blocks or position in ends or self._cfg.opcode(position + 1) == "BAR":
                break
        jump, skip = Step(position, jumps=True), Step(position, is_active=False)
        run = self.runs[first] = StraightRun(
            steps, actions, untimed, position, transfer, self._condition(position), jump, skip, blocks
        )
        return run

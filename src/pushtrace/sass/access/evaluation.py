"""Runs a kernel's address arithmetic for a sample of its warps, with a launch's arguments.

What is loaded from memory is unknown. A lane whose branch depends on that goes both ways, and is in doubt
until its copies have met again.
"""

from typing import NamedTuple

import numpy as np

from pushtrace.sass.access.footprints import Footprints, Unseen
from pushtrace.sass.access.inputs import UNKNOWN_DATA, Bank, Sample
from pushtrace.sass.access.program import Ending, Node
from pushtrace.sass.access.reach import AccessKind
from pushtrace.sass.access.sites import Site
from pushtrace.sass.access.stack import StackAccess
from pushtrace.sass.access.states import State, simplest
from pushtrace.sass.access.steps import Step
from pushtrace.sass.ir.operation import union
from pushtrace.sass.semantics.sources import ACTIVE
from pushtrace.sass.semantics.values import (
    WORD_BYTES,
    Mask,
    Symbolic,
    Value,
    between,
    both,
    bounds,
    chosen_number,
    chosen_predicate,
    either,
    narrowed,
    others,
)

# Limits on work, in instructions evaluated. Past its limit, a loop is left with what it changes unknown.
_LOOP_WORK = 3_000
_DOUBTFUL_LOOP_WORK = 200
_WORK_IN_ALL_LOOPS = 15_000
_MOST_WORK = 100_000
_WORK_OF_AN_ACCESS = 8


class _Loop(NamedTuple):
    entered_at: int
    """The work that had been done by then."""
    widened: State | None = None
    """The state at its head, once it has reached its limit."""


def _among(guard: Value, running: Mask) -> Value:
    """Return the guard as a bool if the running lanes agree on it."""
    surely, possibly = bounds(guard)
    if both(running, possibly) is False:
        return False
    return both(running, others(surely)) is False or guard


def _for_whole_warps(guard: Value, running: Mask) -> Value:
    """A uniform register is written for the whole warp if the guard holds in any lane."""

    def in_any_lane(lanes: Mask) -> Mask:
        if type(lanes := both(lanes, running)) is bool:
            return lanes
        return narrowed(np.broadcast_to(lanes.any(axis=1, keepdims=True), lanes.shape))

    return between(*map(in_any_lane, bounds(guard)))


def _are_different_pointers(first: int, second: int) -> bool:
    first, second = first & ~UNKNOWN_DATA, second & ~UNKNOWN_DATA
    return bool(first and second and first != second)


class _Evaluation:
    def __init__(self, bank: Bank, sample: Sample, footprints: Footprints) -> None:
        self._bank, self._sample, self._footprints = bank, sample, footprints
        self._waiting: dict[int, tuple[Node, State]] = {}
        """By rank."""
        self._loops: dict[Node, _Loop] = {}
        self._exited: Mask = False
        self._inputs = sample.first_registers(bank)
        """The registers as the present step's template numbers them."""

    def run(self, entry: Node) -> None:
        registers = self._inputs.copy()
        self._waiting[entry.rank] = entry, State(registers, [0] * len(registers), {})
        # Lanes that are not running compute with any bits at all.
        with np.errstate(all="ignore"):
            while self._waiting and self._footprints.work < _MOST_WORK:
                rank = min(self._waiting)
                node, state = self._waiting.pop(rank)
                if rank == node.rank:
                    self._loops[node] = _Loop(self._footprints.work)
                elif not self._should_repeat(node, state):
                    continue
                self._run_node(node, state)
        if self._waiting:
            self._footprints.unseen.add(Unseen.UNFOLLOWED)

    def _certain(self, lanes: Mask) -> Mask:
        """Return those of the lanes that have no copy anywhere else."""
        for _, state in self._waiting.values():
            lanes = both(lanes, others(state.lanes))
        return both(lanes, others(self._exited))

    def _should_repeat(self, head: Node, state: State) -> bool:
        loop = self._loops.setdefault(head, _Loop(self._footprints.work))
        if loop.widened is None:
            limit = _DOUBTFUL_LOOP_WORK if self._certain(state.lanes) is False else _LOOP_WORK
            if self._sample.is_of_whole_blocks and self._footprints.work < min(
                loop.entered_at + limit, _WORK_IN_ALL_LOOPS
            ):
                return True
        elif not state.widen(loop.widened, head.live):
            return False
        self._loops[head] = loop._replace(widened=state.of_lanes(state.lanes))
        return True

    def _run_node(self, node: Node, state: State) -> None:
        self._footprints.work += len(node.steps) + 1
        inputs, registers, lanes = self._inputs, state.registers, state.lanes
        inputs[ACTIVE], certain = lanes, None
        for step in node.steps:
            for own, slot in step.inputs:
                inputs[own] = registers[slot]
            for own, number in step.numbers:
                inputs[own] = number
            meaning = step.meaning
            guard = meaning.guard.fixed or meaning.guard.evaluate(inputs)
            if type(guard) is not bool:
                guard = _among(guard, lanes)
            if guard is False:
                continue
            if step.site:
                certain = self._certain(lanes) if certain is None else certain
                self._access(step.site, step.address, state, certain)
            elif meaning.is_opaque:
                self._footprints.unseen.add(Unseen.UNFOLLOWED)
            if meaning.stack:
                self._use_stack(step, meaning.stack, guard, state)
            elif step.results:
                self._assign(step, guard, state)
        surely, possibly = bounds(node.condition.evaluate(state.registers))
        taking, passing = both(state.lanes, possibly), both(state.lanes, others(surely))
        if passing is False or taking is False:
            self._send(node, node.following if taking is False else node.taken, state)
            return
        # Whether a call is in doubt shows only once the other copy of its lanes is waiting.
        ways = (node.following, passing), (node.taken, taking)
        for target, lanes in sorted(ways, key=lambda way: way[0] is Ending.UNKNOWN_CALL):
            self._send(node, target, state.of_lanes(lanes))

    def _assign(self, step: Step, guard: Value, state: State) -> None:
        registers, pointers, bank, inputs = state.registers, state.pointers, self._bank, self._inputs
        lanes, constant = registers[ACTIVE], step.meaning.constant
        if guard is not True:
            inputs[ACTIVE] = both(lanes, bounds(guard)[1])
        for slot, evaluate, operands, is_predicate, is_uniform in step.results:
            bank.pointers_just_read = 0
            value = evaluate(inputs)
            if value is None and constant and not is_predicate:
                constant.evaluate(inputs)
            sources = bank.pointers_just_read or (UNKNOWN_DATA if value is None and not operands else 0)
            for operand in operands:
                if more := pointers[operand]:
                    if sources and sources != more and step.meaning.subtracts:
                        bank.has_related_pointers |= _are_different_pointers(sources, more)
                    sources |= more
            if guard is not True:
                writes = _for_whole_warps(guard, lanes) if is_uniform else guard
                value = (chosen_predicate if is_predicate else chosen_number)(writes, value, registers[slot])
                sources |= pointers[slot]
            registers[slot] = simplest(value, lanes) if type(value) is Symbolic else value
            pointers[slot] = 0 if is_predicate else sources
        inputs[ACTIVE] = lanes

    def _use_stack(self, step: Step, access: StackAccess, guard: Value, state: State) -> None:
        registers, pointers, stack = state.registers, state.pointers, state.stack
        first = access.place(self._inputs, step.offset)
        if access.stored and first is None:
            stack.clear()
        for number, slot in enumerate(step.words):
            address = -1 if first is None else first + number * WORD_BYTES
            if not access.stored and slot is not None:
                value, sources = stack.get(address, (None, UNKNOWN_DATA))
                registers[slot] = simplest(chosen_number(guard, value, registers[slot]), state.lanes)
                pointers[slot] = sources if guard is True else sources | pointers[slot]
            elif guard is True and first is not None:
                value = access.stored[number].evaluate(self._inputs)
                stack[address] = value, 0 if slot is None else pointers[slot]
            else:
                stack.pop(address, None)

    def _access(self, site: Site, address: list[int], state: State, certain: Mask) -> None:
        surely, possibly = bounds(site.guard.evaluate(self._inputs))
        if (lanes := both(state.lanes, possibly)) is False:
            return
        self._footprints.work += _WORK_OF_AN_ACCESS
        pointers = union(map(state.pointers.__getitem__, address))
        if pointers in (0, UNKNOWN_DATA) and site.kind is not AccessKind.READ:
            # It may reach local memory, by a generic address.
            state.stack.clear()
        certain = lanes if certain is state.lanes and surely is possibly else both(certain, surely)
        if not self._footprints.add(site, self._inputs, pointers & ~UNKNOWN_DATA, lanes, certain):
            is_forgotten = state.follows_cut_loop and pointers < UNKNOWN_DATA
            self._footprints.add_unknown(site, pointers & ~UNKNOWN_DATA, is_forgotten=is_forgotten)

    def _send(self, source: Node, target: Node | Ending, state: State) -> None:
        if isinstance(target, Node):
            rank = target.rank if target.rank > source.rank else target.repeat_rank
            if rank in self._waiting:
                self._waiting[rank][1].merge(state, target.live)
            else:
                self._waiting[rank] = target, state
            return
        # A call that a lane may or may not make is nearly always to report a failed assertion.
        is_failure = target is Ending.UNKNOWN_CALL and self._certain(state.lanes) is False
        if target is Ending.TRAP or is_failure:
            return
        self._exited = either(self._exited, state.lanes)
        if target is not Ending.EXIT:
            self._footprints.unseen.add(Unseen.UNFOLLOWED)


def evaluate(entry: Node, bank: Bank, sample: Sample) -> Footprints:
    footprints = Footprints(bank, sample)
    try:
        _Evaluation(bank, sample, footprints).run(entry)
    except (ArithmeticError, LookupError, TypeError, ValueError):
        # The code comes from a file, and may have operands that no compiler writes.
        footprints.unseen.add(Unseen.UNFOLLOWED)
    return footprints

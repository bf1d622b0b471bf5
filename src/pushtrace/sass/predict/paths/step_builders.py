"""Makes the step of an instruction that has a guard or an address, each time that it runs."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from pushtrace.sass.architectures import WARP_SIZE
from pushtrace.sass.ir.syntax import Syntax
from pushtrace.sass.predict.paths.accesses import (
    Access,
    accesses_of,
    constant_index,
    costs,
    in_window,
    lanes_key,
    likely_addresses,
    pattern_of,
)
from pushtrace.sass.predict.paths.assumptions import Assumed, Assumptions
from pushtrace.sass.predict.paths.l1 import PAST_L1
from pushtrace.sass.predict.paths.slots import BLOCK, WARP
from pushtrace.sass.predict.paths.wavefronts import LINE_BYTES, Cost, Space
from pushtrace.sass.predict.steps import Event, Step
from pushtrace.sass.semantics.expressions import ZERO, Expression
from pushtrace.sass.semantics.results import guard_of
from pushtrace.sass.semantics.sources import ACTIVE, LANE_ID
from pushtrace.sass.semantics.values import (
    Mask,
    Registers,
    Symbolic,
    Value,
    both,
    bounds,
    exact_lanes,
    number_of,
    others,
)

BuiltStep: TypeAlias = Step | list[Step] | None
"""A list has one for each warp. None is the usual step."""
_CACHED_MASKS = 1 << 12
_REMEMBERED_PATTERNS = 64


@functools.lru_cache(_CACHED_MASKS)
def warps_with_lanes(lanes: bytes) -> tuple[bool, ...]:
    return tuple(any(lanes[first : first + WARP_SIZE]) for first in range(0, len(lanes), WARP_SIZE))


def _past_l1(
    by_warp: tuple[Cost, ...], access: Access, address: Value, lanes: Mask, registers: Registers
) -> tuple[Cost, ...]:
    """Return a load's costs with only the packets that miss. All of them do if its address is not known."""
    if access.address is ZERO or both(lanes, others(exact_lanes(address))) is not False:
        return by_warp
    warps = len(registers[WARP])
    misses = registers[BLOCK].l1.misses(number_of(address) + access.offset, lanes, warps)
    every = zip(by_warp * (warps // len(by_warp)), misses, strict=True)
    return tuple(Cost(wavefronts, lookups, missed) for (wavefronts, lookups, _), missed in every)


class _StepBuilder:
    def __init__(
        self, position: int, syntax: Syntax, accesses: list[Access], assumptions: Assumptions
    ) -> None:
        self._position, self._accesses, self._assumed = position, accesses, assumptions.positions
        self._guard = guard_of(syntax).evaluate if syntax.guard else None
        self._steps: dict[Cost, Step] = {}
        self._usual, self._idle = Step(position), Step(position, is_active=False)
        self._by_pattern: dict[object, BuiltStep] = {}
        self._may_hit = syntax.opcode in ("LDG", "LD") and PAST_L1.isdisjoint(syntax.modifiers)
        self._latest: tuple[Value, Mask, BuiltStep] = (None, False, self._idle)

    def _lanes(self, registers: Registers) -> Mask:
        holds = self._guard(registers) if self._guard else True
        if holds is None or type(holds) is Symbolic:
            surely, holds = bounds(holds)
            if both(both(holds, others(surely)), registers[ACTIVE]) is not False:
                self._assumed[Assumed.GUARD].add(self._position)
        return both(holds, registers[ACTIVE])

    def guarded(self, registers: Registers) -> BuiltStep:
        lanes = self._lanes(registers)
        if type(lanes) is bool:
            return None if lanes else self._idle
        are_active = warps_with_lanes(lanes.tobytes())
        return None if all(are_active) else [self._usual if each else self._idle for each in are_active]

    def _pattern(
        self, access: Access, address: Value, lanes: Mask, registers: Registers
    ) -> tuple[bytes, int]:
        if address is None:
            self._assumed[Assumed.ADDRESS].add(self._position)
            return pattern_of(likely_addresses(access.shape, LANE_ID.evaluate(registers)))
        if type(address) is Symbolic:
            if address.exact is False or both(lanes, others(address.exact)) is not False:
                self._assumed[Assumed.BASE].add(self._position)
            address = address.number
        pattern, first = pattern_of(address)
        return pattern, (first + access.offset) % LINE_BYTES

    def _from_costs(self, by_warp: Sequence[Cost]) -> BuiltStep:
        for cost in set(by_warp).difference(self._steps):
            self._steps[cost] = Step(self._position, cost.wavefronts > 0, False, *cost)
        is_common = by_warp.count(by_warp[0]) == len(by_warp)
        return self._steps[by_warp[0]] if is_common else [self._steps[cost] for cost in by_warp]

    def simple_access(self, registers: Registers) -> BuiltStep:
        lanes = self._lanes(registers) if self._guard else registers[ACTIVE]
        if lanes is False:
            return self._idle
        access = self._accesses[0]
        address = access.address.evaluate(registers)
        is_cached = self._may_hit and registers[BLOCK].l1
        if address is self._latest[0] and lanes is self._latest[1] and not is_cached:
            return self._latest[2]
        key = (*self._pattern(access, address, lanes, registers), lanes_key(lanes))
        if is_cached:
            return self._from_costs(_past_l1(costs(access.shape, *key), access, address, lanes, registers))
        if (built_step := self._by_pattern.get(key)) is None:
            if len(self._by_pattern) == _REMEMBERED_PATTERNS:
                self._by_pattern.clear()
            built_step = self._by_pattern[key] = self._from_costs(costs(access.shape, *key))
        self._latest = (address, lanes, built_step)
        return built_step

    def any_accesses(self, registers: Registers) -> BuiltStep:
        """Build the step of a generic access or of a copy. A copy takes as long as its slower side."""
        if (lanes := self._lanes(registers)) is False:
            return self._idle
        sides = []
        for access in self._accesses:
            if access.window:
                access = access._replace(shape=in_window(access.shape, access.window.evaluate(registers)))
            address = access.address.evaluate(registers)
            side = costs(access.shape, *self._pattern(access, address, lanes, registers), lanes_key(lanes))
            is_cached = self._may_hit and registers[BLOCK].l1 and access.shape.space is Space.GLOBAL
            sides.append(_past_l1(side, access, address, lanes, registers) if is_cached else side)
        warps = max(map(len, sides))
        by_warp = zip(*(side * (warps // len(side)) for side in sides), strict=True)
        return self._from_costs([Cost(*map(max, zip(*each, strict=True))) for each in by_warp])


def _indexed_constant(
    position: int, index: Expression, assumptions: Assumptions, registers: Registers
) -> BuiltStep:
    value = number_of(index.evaluate(registers))
    if value is None:
        assumptions.positions[Assumed.CONSTANT_INDEX].add(position)
        return None
    if isinstance(value, int):
        return Step(position, constant_index=value)
    steps = [Step(position, constant_index=each) for each in value[:, 0].tolist()]
    return steps if len(steps) > 1 else steps[0]


def with_events(
    apply: Callable[[Registers], list[Event | None]],
    usual: Step,
    build_step: Callable[[Registers], BuiltStep] | None,
    registers: Registers,
) -> BuiltStep:
    """Apply an instruction's effect, and put each warp's event into its step."""
    built, events = (build_step and build_step(registers)) or usual, apply(registers)
    if events.count(None) == len(events):
        return built
    steps = built if isinstance(built, list) else [built] * len(events)
    return [step._replace(event=event) for step, event in zip(steps, events, strict=True)]


def step_builder(
    position: int, syntax: Syntax, assumptions: Assumptions
) -> tuple[Step, Callable[[Registers], BuiltStep] | None]:
    """Return the instruction's usual step and, if it can have others, a function that builds them."""
    accesses, guard = accesses_of(syntax), guard_of(syntax)
    if index := constant_index(syntax):
        return Step(position), functools.partial(_indexed_constant, position, index, assumptions)
    if guard.fixed is not None and not (guard.fixed and accesses):
        return Step(position, bool(guard.fixed)), None
    if guard.fixed and accesses[0].shape.space is Space.CONSTANT and accesses[0].address is ZERO:
        return Step(position, wavefronts=1), None
    builder = _StepBuilder(position, syntax, accesses, assumptions)
    if not accesses:
        return Step(position), builder.guarded
    is_simple = len(accesses) == 1 and accesses[0].window is None
    return Step(position), builder.simple_access if is_simple else builder.any_accesses

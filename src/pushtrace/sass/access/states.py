"""The registers of the lanes that are at one place in the code, and how two such states are joined."""

import functools
from dataclasses import dataclass
from typing import Self

from pushtrace.sass.access.stack import Stack, in_common
from pushtrace.sass.ir.operation import PREDICATES, members
from pushtrace.sass.semantics.sources import ACTIVE
from pushtrace.sass.semantics.values import (
    Mask,
    Registers,
    Symbolic,
    Value,
    both,
    either,
    exact_lanes,
    narrowed,
    number_of,
    others,
    pick,
    symbolic,
)


@functools.lru_cache(1 << 12)
def _slots(bits: int) -> tuple[int, ...]:
    return tuple(members(bits))


def simplest(value: Value, lanes: Mask) -> Value:
    """Return a value that is the same in these lanes, and quicker to compute with."""
    if type(value) is not Symbolic:
        return value
    if both(lanes, value.exact) is False:
        return None
    return value.number if both(lanes, others(value.exact)) is False else value


def _agreeing_lanes(a: Value, b: Value) -> Mask:
    exact = both(exact_lanes(a), exact_lanes(b))
    return exact is not False and both(exact, narrowed(number_of(a) == number_of(b)))


@dataclass(slots=True)
class State:
    registers: Registers
    pointers: list[int]
    """For each slot, the set of the arguments' pointers that its value was computed from."""
    stack: Stack
    follows_cut_loop: bool = False

    @property
    def lanes(self) -> Mask:
        return self.registers[ACTIVE]

    def of_lanes(self, lanes: Mask) -> Self:
        copy = type(self)(
            self.registers.copy(), self.pointers.copy(), self.stack.copy(), self.follows_cut_loop
        )
        copy.registers[ACTIVE] = lanes
        return copy

    def merge(self, other: Self, live: int) -> None:
        """Take in other lanes. A lane that is in both keeps only the values on which they agree."""
        lanes, shared = either(self.lanes, other.lanes), both(self.lanes, other.lanes)
        only_ours, only_theirs = both(self.lanes, others(shared)), both(other.lanes, others(shared))
        for slot in _slots(live):
            self.pointers[slot] |= other.pointers[slot]
            ours, theirs = self.registers[slot], other.registers[slot]
            if ours is theirs or (type(ours) is type(theirs) is int and ours == theirs):
                continue
            exact = either(both(only_ours, exact_lanes(ours)), both(only_theirs, exact_lanes(theirs)))
            if shared is not False:
                exact = either(exact, both(shared, _agreeing_lanes(ours, theirs)))
            if exact is False:
                self.registers[slot] = None
                continue
            first, second = (theirs if ours is None else ours), (ours if theirs is None else theirs)
            number = pick(self.lanes, number_of(first), number_of(second))
            if PREDICATES >> slot & 1:
                number = narrowed(number)
            self.registers[slot] = simplest(symbolic(number, exact), lanes)
        self.registers[ACTIVE], self.stack = lanes, in_common(self.stack, other.stack)
        self.follows_cut_loop |= other.follows_cut_loop

    def widen(self, earlier: Self, live: int) -> bool:
        """Forget each value that a loop has changed. Return whether anything is left that `earlier` lacks."""
        self.stack, self.follows_cut_loop = in_common(earlier.stack, self.stack), True
        is_new = both(self.lanes, others(earlier.lanes)) is not False or len(self.stack) < len(earlier.stack)
        for slot in _slots(live):
            before = earlier.pointers[slot]
            self.pointers[slot] |= before
            is_new |= self.pointers[slot] != before
            old, new = earlier.registers[slot], self.registers[slot]
            if old is None:
                self.registers[slot] = None
            elif old is not new and both(self.lanes, others(_agreeing_lanes(old, new))) is not False:
                self.registers[slot], is_new = None, True
        return is_new

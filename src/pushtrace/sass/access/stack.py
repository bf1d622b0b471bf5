"""A thread's local memory, through which pointers and indexes pass if they are spilled or are in an array."""

from typing import NamedTuple

from pushtrace.sass.ir.syntax import Kind, Syntax
from pushtrace.sass.ir.widths import operand_widths
from pushtrace.sass.semantics import expressions as build
from pushtrace.sass.semantics.expressions import Expression
from pushtrace.sass.semantics.sources import ACTIVE, address_of, in_register
from pushtrace.sass.semantics.values import WORD, WORD_BYTES, Registers, Value

STACK = 1 << ACTIVE - 1
"""In a set of slots, it stands for all of local memory. No operand reaches so far."""
Stack = dict[int, tuple[Value, int]]
"""By its address, each word that is known: its value, and the set of pointers that it was computed from."""
_NARROW = frozenset({"U8", "S8", "U16", "S16"})


class StackAccess(NamedTuple):
    address: Expression
    """Without the offset."""
    stored: tuple[Expression, ...]
    """The words of a store. A load has none."""

    def place(self, registers: Registers, offset: int) -> int | None:
        """Return the address of its first word, or None unless that is known and the same in all lanes."""
        address = self.address.evaluate(registers)
        return address + offset & WORD & -WORD_BYTES if type(address) is int else None


ANY_STORE = StackAccess(build.UNKNOWN, (build.UNKNOWN,))


def stack_access_of(syntax: Syntax) -> StackAccess | None:
    """A part of a word is unknown when it is loaded, and makes the word unknown when it is stored."""
    is_narrow = not _NARROW.isdisjoint(syntax.modifiers)
    if syntax.opcode == "LDL" and syntax.operands[1].kind is Kind.ADDRESS and not is_narrow:
        return StackAccess(address_of(syntax.operands[1]), ())
    if syntax.opcode != "STL":
        return None
    address, data = syntax.operands
    words = range((operand_widths(syntax) or {}).get(1, 1))
    stored = tuple(build.UNKNOWN if is_narrow else in_register(data.register, word) for word in words)
    return StackAccess(address_of(address), stored)


def in_common(first: Stack, second: Stack) -> Stack:
    def agree(a: tuple[Value, int], b: tuple[Value, int] | None) -> bool:
        return a is b or (b is not None and type(a[0]) is type(b[0]) is int and a == b)

    return {address: word for address, word in first.items() if agree(word, second.get(address))}

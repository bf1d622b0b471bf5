"""The meaning of an instruction, analysed once for all that differ from it only in registers and numbers.

A template's registers are numbered in the order of their mentions. The numbers that may vary are replaced
by more registers, which follow those.
"""

import bisect
import contextlib
import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from pushtrace.sass.access import floats
from pushtrace.sass.access.inputs import SlotSources
from pushtrace.sass.access.sites import NOT_BY_POINTER, Site, site_of
from pushtrace.sass.access.stack import ANY_STORE, StackAccess, stack_access_of
from pushtrace.sass.ir.operation import (
    PREDICATES,
    Operation,
    members,
    operation_of,
    register_set,
    registers_in,
    union,
)
from pushtrace.sass.ir.syntax import File, Kind, Register, Syntax, opcode_of, parse_register
from pushtrace.sass.semantics import cross_lane
from pushtrace.sass.semantics import expressions as build
from pushtrace.sass.semantics.expressions import Expression
from pushtrace.sass.semantics.forms import Form, Outcome, Rules
from pushtrace.sass.semantics.results import RULES, guard_of, unguarded_results
from pushtrace.sass.semantics.sources import ACTIVE, prefix_of, slot_of

REGISTERS = (1 << ACTIVE) - 1
_REGISTER_NAME = re.compile(r"\b(U?[RP])(\d+)\b")
_NUMBER = r"-?0x[0-9a-f]+"
_CONSTANT_OFFSET = re.compile(rf"(\bc\[{_NUMBER}\]\[(?:U?R\w+\+)?)({_NUMBER})(?=\])")
_ADDRESS_OFFSET = re.compile(rf"\+{_NUMBER}(?=\])")
_LAST_OFFSET = re.compile(rf"\+({_NUMBER})\][^[]*$")
_IMMEDIATE = re.compile(rf"(?<= )()({_NUMBER})")
_IMMEDIATE_BEFORE_LAST = re.compile(rf"(?<= )()({_NUMBER})(?=, .*0x)")
_VARYING_IMMEDIATES = {
    **dict.fromkeys(("IADD3", "IMAD", "ISETP", "MOV", "SEL", "VIADD"), _IMMEDIATE),
    **dict.fromkeys(("LEA", "LOP3"), _IMMEDIATE_BEFORE_LAST),
}
"""For these opcodes and their uniform twins, the numbers that a register could stand for."""
_HIGH_UNIFORM_REGISTER = re.compile(r"UR(6[3-9]|[7-9]\d)")
_BASES: dict[str, int] = {file: slot_of(Register(file, 0)) for file in File}
_SPACING: dict[str, int] = {File.GENERAL: 16, File.UNIFORM: 8, File.PREDICATE: 1, File.UNIFORM_PREDICATE: 1}
"""Of a template's registers, which leaves room for any operand but a warpgroup's accumulator."""
_WIDEST_PLAIN_RESULT = 4
_CACHED_TEXTS = 1 << 16

Place = tuple[int, int]
"""The index of a mention, and how many slots after that mention's first one."""


def _succeeds(form: Form) -> Outcome:
    """A wait for a barrier in shared memory, or for registers, ends in time. So its loop is left at once."""
    return [], [build.TRUE]


def _to_uniform(form: Form) -> Outcome:
    """Its predicate says that a lane's value differs from the one chosen, which is taken not to happen."""
    return cross_lane.RULES["R2UR"][0](form)[0], [build.FALSE]


_RULES: Rules = (
    RULES
    | floats.RULES
    | {
        "SYNCS": (_succeeds, "PHASECHK TRANS64 TRYWAIT"),
        "USETMAXREG": (_succeeds, "TRY_ALLOC CTAPOOL"),
        "R2UR": (_to_uniform, "OR"),
        "LDCU": RULES["LDC"],
    }
)


class Meaning(NamedTuple):
    """What an instruction does besides writing its results."""

    guard: Expression
    site: Site | None = None
    is_opaque: bool = False
    """It may access global memory in a way that is not followed."""
    subtracts: bool = False
    """A comparison does too."""
    constant: Expression | None = None
    """An operand in a constant bank. It may be a pointer even if what is added to it is unknown."""
    stack: StackAccess | None = None


def _subtracts(syntax: Syntax) -> bool:
    return syntax.opcode.endswith("ISETP") or any(prefix_of(each) in ("-", "~") for each in syntax.operands)


def _named_slots(text: str) -> int:
    """Return all that an instruction which is not understood might write."""
    slots = 0
    for register in (parse_register(each[0]) for each in _REGISTER_NAME.finditer(text)):
        slots |= register_set(register, 1 if register.is_predicate else _WIDEST_PLAIN_RESULT)
    return slots & REGISTERS


def _understood(text: str | None) -> Operation | None:
    """Blackwell has more uniform registers, and wider forms of some instructions, than `ir` knows of."""
    operation = operation_of(text)
    if operation is None or _HIGH_UNIFORM_REGISTER.search(text or ""):
        return None
    is_wide = {"64", "256"}.intersection(operation.syntax.modifiers)
    return None if is_wide and (operation.writes & ~PREDICATES).bit_count() == 1 else operation


def _meaning(text: str | None) -> tuple[Meaning, int]:
    """Also return the slots that the instruction writes."""
    if operation := _understood(text):
        with contextlib.suppress(LookupError, ValueError):
            syntax = operation.syntax
            constants = (SlotSources().bare(each) for each in syntax.operands if each.kind is Kind.CONSTANT)
            guard, is_opaque = guard_of(syntax), syntax.opcode in NOT_BY_POINTER
            constant, stack = next(constants, None), stack_access_of(syntax)
            meaning = Meaning(guard, site_of(syntax), is_opaque, _subtracts(syntax), constant, stack)
            return meaning, operation.writes & REGISTERS
    is_opaque = text is None or "desc[" in text or ".64" in text or opcode_of(text) in NOT_BY_POINTER
    stack = ANY_STORE if opcode_of(text or "") == "STL" else None
    return Meaning(build.TRUE, None, is_opaque, stack=stack), _named_slots(text or "")


class Output(NamedTuple):
    value: Expression
    reads: list[tuple[int, Place]]
    operands: list[Place]
    is_predicate: bool
    is_uniform: bool


class Template:
    def __init__(self, text: str | None, firsts: Sequence[int]) -> None:
        """`firsts` has the first slot of each register that is mentioned, or just 0 if none is renumbered."""
        self._text, self._firsts = text, sorted((first, index) for index, first in enumerate(firsts))
        self.meaning, self._written = _meaning(text)
        site, constant, stack = self.meaning.site, self.meaning.constant, self.meaning.stack
        self.is_access = bool(site or self.meaning.is_opaque)
        self.writes = [place for _, place in self._places(self._written)]
        expressions = site.expressions if site else (stack.address, *stack.stored) if stack else ()
        self.reads = self._places(union(each.reads for each in (self.meaning.guard, *expressions)))
        self.stored = [self._places(each.reads) for each in stack.stored] if stack else []
        self.address = [place for _, place in self._places(site.address.reads if site else 0)]
        self.constant_reads = self._places(constant.reads if constant else 0)

    def _places(self, slots: int) -> list[tuple[int, Place]]:
        places = []
        for slot in members(slots & REGISTERS):
            first, index = self._firsts[bisect.bisect(self._firsts, (slot + 1,)) - 1]
            places.append((slot, (index, slot - first)))
        return places

    @functools.cached_property
    def outputs(self) -> list[Output]:
        """One for each of `writes`."""
        operation, values, outputs = _understood(self._text), {}, []
        if operation and operation.syntax.opcode not in ("LDG", "LDS"):
            values = unguarded_results(operation, SlotSources(), _RULES)
        for register in registers_in(self._written):
            value = values.get(slot_of(register), build.UNKNOWN)
            reads = self._places(value.reads)
            operands = [place for slot, place in reads if not PREDICATES >> slot & 1]
            is_uniform = register.file in (File.UNIFORM, File.UNIFORM_PREDICATE)
            outputs.append(Output(value, reads, operands, register.is_predicate, is_uniform))
        return outputs


class Pattern(NamedTuple):
    """An instruction without the numbers of its registers."""

    template: Template
    bases: list[int]
    """The slot of register 0 in the file of each mention."""
    numbers: list[int]
    """The values of the template's registers that follow those mentions."""
    offset: int = 0
    """What it adds to the address in its last operand that has one."""


_template = functools.lru_cache(_CACHED_TEXTS)(Template)


def _numbers_matter(opcode: str) -> bool:
    return opcode in NOT_BY_POINTER or opcode in _RULES or opcode.removeprefix("U") in _RULES


@functools.lru_cache(_CACHED_TEXTS)
def _pattern(*parts: str) -> Pattern:
    """`parts` are the text between the registers, and in the place of each the letters of its file."""
    counts, firsts, numbers = dict.fromkeys(_SPACING, 0), list[int](), list[int]()

    def next_register(file: str) -> str:
        number = counts[file] * _SPACING[file]
        counts[file] += 1
        firsts.append(_BASES[file] + number)
        return f"{file}{number}"

    def in_register(number: re.Match[str]) -> str:
        numbers.append(int(number[2], 16))
        return number[1] + next_register(File.GENERAL)

    texts, files = list(parts), parts[1::2]
    texts[1::2] = map(next_register, files)
    text, offset = _CONSTANT_OFFSET.sub(in_register, "".join(texts)), 0
    opcode = opcode_of(text)
    if immediates := _VARYING_IMMEDIATES.get(opcode.removeprefix("U")):
        text = immediates.sub(in_register, text)
    elif not _numbers_matter(opcode):
        text = _IMMEDIATE.sub("0x0", text)
    if "[" in text and not opcode.startswith("U"):
        offset = int(last[1], 16) if (last := _LAST_OFFSET.search(text)) else 0
        text = _ADDRESS_OFFSET.sub("", text)
    bases = [_BASES[file] for file in files]
    return Pattern(_template(text, tuple(firsts) or (0,)), bases or [0] * (not numbers), numbers, offset)


def pattern_of(text: str | None) -> tuple[Pattern, Sequence[str]]:
    """Also return the number of each register that it mentions."""
    # `PR` stands for predicates that it does not mention.
    if text is None or "PR," in text or "GMMA" in text or _HIGH_UNIFORM_REGISTER.search(text):
        return Pattern(_template(text, (0,)), [0], []), ["0"]
    parts = _REGISTER_NAME.split(text.replace(".reuse", ""))
    registers = parts[2::3]
    del parts[2::3]
    return _pattern(*parts), registers or ["0"]

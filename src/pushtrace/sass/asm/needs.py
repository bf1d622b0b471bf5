"""What a kernel's instructions need of the GPU, which its cubin must declare."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from pushtrace.sass import syntax
from pushtrace.sass.asm.forms import Notation, value_of
from pushtrace.sass.asm.layout import Layout, opcode_of
from pushtrace.sass.asm.source import SETTING_LIMITS, LineError
from pushtrace.sass.operands import effects
from pushtrace.sass.syntax import File, Kind

# ptxas declares two more than it names.
_HIDDEN_REGISTERS = 2
_LEAST_REGISTERS = 4
_LARGEST_ALIGNMENT = 4


@dataclass(frozen=True)
class Assembled:
    layout: Layout
    code: bytes
    texts: list[str]
    """One for each instruction, even if it was given as a word."""
    registers: int
    barriers: int

    @functools.cached_property
    def opcodes(self) -> list[str]:
        """Without modifiers."""
        return _opcodes(self.texts)

    @property
    def exits(self) -> tuple[int, ...]:
        rows = zip(self.layout.placed, self.opcodes, strict=True)
        return tuple(placed.offset for placed, opcode in rows if opcode == "EXIT")


class _Need(NamedTuple):
    registers: int
    barriers: int


def _opcodes(texts: list[str]) -> list[str]:
    return [opcode_of(text).partition(".")[0] for text in texts]


@functools.lru_cache(1 << 16)
def _need(text: str) -> _Need:
    """May raise ValueError."""
    parsed = syntax.parse(text)
    if known := effects(parsed):
        spans = [(access.first, access.width) for access in (*known.reads, *known.writes)]
    else:
        named = (mention.register for operand in parsed.operands for mention in operand.mentions)
        spans = [(register, 1) for register in named if not register.is_constant]
    spans = [(first, width) for first, width in spans if first.file is File.GENERAL]
    for first, width in spans:
        # nvdisasm prints a misaligned one without complaint.
        if first.number % (alignment := min(width & -width, _LARGEST_ALIGNMENT)):
            raise ValueError(f"{first} begins {width} registers here: use a multiple of {alignment}")
    registers = max((first.number + width for first, width in spans), default=0) + _HIDDEN_REGISTERS
    barriers = 0
    if parsed.opcode == "BAR" and parsed.operands:
        which, barriers = parsed.operands[0], SETTING_LIMITS["barriers"]
        if which.kind is Kind.NUMBER:
            barriers = value_of(which.text, Notation.UNSIGNED, 0) + 1
    return _Need(max(registers, _LEAST_REGISTERS), barriers)


def _needs(layout: Layout, texts: list[str]) -> Iterator[_Need]:
    for placed, text in zip(layout.placed, texts, strict=True):
        try:
            yield _need(text)
        except ValueError as error:
            raise LineError(placed.statement.line, str(error)) from None


def with_needs(layout: Layout, code: bytes, texts: list[str]) -> Assembled:
    """A count that the listing leaves out is taken from the instructions, and one too small is refused."""
    source, needs = layout.source, list(_needs(layout, texts))
    counts = {}
    for name, column in zip(_Need._fields, zip(*needs, strict=True), strict=True):
        most = max(column)
        line = layout.placed[column.index(most)].statement.line
        counts[name] = source.setting(name) if name in source.settings else most
        # Warps of such a kernel trade registers, so some use more than they were launched with.
        if name == "registers" and "USETMAXREG" in _opcodes(texts) and name in source.settings:
            continue
        if most > SETTING_LIMITS[name]:
            raise LineError(line, f"this needs {most} {name}, of {SETTING_LIMITS[name]}: use lower numbers")
        if most > counts[name]:
            given = source.settings[name]
            raise LineError(line, f"this needs .{name} {most}: raise the {given.value} on line {given.line}")
    return Assembled(layout, code, texts, **counts)

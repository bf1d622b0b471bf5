"""Gives each statement its offset, and each label its value. A kernel ends as ptxas ends one."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from pushtrace.sass.asm.moved_offsets import corrections
from pushtrace.sass.asm.source import KernelSource, LineError, Statement
from pushtrace.sass.cubin.control import INSTRUCTION_BYTES, Control
from pushtrace.sass.cubin.kernel import Instruction

CODE_ALIGNMENT = 128

_LABEL_USE = re.compile(r"`\( ?([^() ]+) ?\)")
_BRANCH_TARGETS = re.compile(r' ?\(\*"BRANCH_TARGETS ([^"]*)"\*\)')
_DIRECT_BRANCH = re.compile(
    r"(?:@\S+ )?(?:BRA|BSSY|CALL\.REL)\S* (?:.*, ?)?(-?(?:0x[0-9a-fA-F]+|[1-9]\d{0,19}))"
)
_BARE_TARGET = re.compile(r"(?:@\S+ )?(?:BRA|BSSY|CALL)\S* (?:.*, ?)?(\S+)")
_LAST = re.compile(r"(?:EXIT|BRA 0x\w+|RET\..*|BRXU? .*|\.word .*)")
_PADDING = Control(stall=0, yields=True)
# The instruction cache reads ahead, so ptxas leaves this many NOPs or more after the last instruction.
_LEAST_PADDING = 8


class Placed(NamedTuple):
    offset: int
    statement: Statement
    """With numbers in place of its labels."""
    branch_targets: tuple[int, ...] = ()
    """Of an indirect branch."""


@dataclass
class Layout:
    source: KernelSource
    placed: list[Placed]

    @functools.cached_property
    def new_offsets(self) -> dict[int, int]:
        """The new offset for each old one. If a line was copied, its first occurrence counts."""
        olds = ((each.statement.old_offset, each.offset) for each in reversed(self.placed))
        return {old: new for old, new in olds if old is not None}

    @property
    def mbarrier_ops(self) -> tuple[tuple[int, ...], ...]:
        """The listing's, at their instructions' new offsets. That of a deleted instruction is left out."""
        new = self.new_offsets
        return tuple((new[old], *words) for old, *words in self.source.mbarrier_ops if old in new)


def lay_out(source: KernelSource) -> Layout:
    placed = [
        _resolved(source, index * INSTRUCTION_BYTES, each) for index, each in enumerate(source.statements)
    ]
    _follow_moves(source, placed)
    placed += list(_ending(source, placed))
    for _, statement, _ in placed:
        for target in _direct_target(statement):
            if target not in range(0, len(placed) * INSTRUCTION_BYTES, INSTRUCTION_BYTES):
                raise LineError(
                    statement.line, f"{source.name} has no instruction at {target:#x}: use a label"
                )
    return Layout(source, placed)


def _resolved(source: KernelSource, offset: int, statement: Statement) -> Placed:
    def value(name: str) -> int:
        if name not in source.labels:
            raise LineError(
                statement.line, f"{source.name} has no label {name}: add `{name}:`, or correct it"
            )
        return source.labels[name]

    text, targets = statement.text, []
    if (bare := _BARE_TARGET.fullmatch(text)) and bare[1] in source.labels:
        raise LineError(statement.line, f"{bare[1]} is a label: write it as `({bare[1]})")
    if "(" not in text:
        return Placed(offset, statement)
    if note := _BRANCH_TARGETS.search(text):
        targets = [value(name.strip()) for name in note[1].split(",")]
        text = text.replace(note[0], "")
    text = _LABEL_USE.sub(
        lambda use: use[0] if _is_symbol(source, statement, use[1]) else hex(value(use[1])), text
    )
    return Placed(offset, statement._replace(text=text), tuple(targets))


def _is_symbol(source: KernelSource, statement: Statement, name: str) -> bool:
    """`sass show` writes a symbol of the cubin as it does a label, but its own labels begin with a dot."""
    return name not in source.labels and statement.old_offset is not None and not name.startswith(".")


def _follow_moves(source: KernelSource, placed: list[Placed]) -> None:
    if all(each.statement.old_offset in (None, each.offset) for each in placed):
        return
    instructions = [
        Instruction(offset, 0, statement.control, statement.text, targets or _direct_target(statement))
        for offset, statement, targets in placed
    ]
    for index, number in corrections(source.statements, instructions):
        statement = placed[index].statement
        text = f"{statement.text.rpartition(' ')[0]} {number:#x}"
        placed[index] = placed[index]._replace(statement=statement._replace(text=text))


def _direct_target(statement: Statement) -> tuple[int, ...]:
    branch = _DIRECT_BRANCH.fullmatch(statement.text)
    return (int(branch[1], 0),) if branch else ()


def _ending(source: KernelSource, placed: list[Placed]) -> Iterator[Placed]:
    end = len(placed)
    while end and placed[end - 1].statement.text == "NOP":
        end -= 1
    last = placed[end - 1].statement if end else None
    if last is None or not _LAST.fullmatch(last.text):
        line = last.line if last else source.line
        raise LineError(line, f"{source.name} would run past its end: finish it with `[s5] EXIT ;`")
    for name, offset in source.labels.items():
        if offset >= end * INSTRUCTION_BYTES:
            raise LineError(last.line, f"the label {name} is after the last instruction: put an EXIT there")

    texts = []
    if end == len(placed) and last.text == "EXIT":
        texts.append(f"BRA {end * INSTRUCTION_BYTES:#x}")
        end += 1
    # cuBLASLt's generated kernels have less padding, and keep that while no line has moved.
    is_as_compiled = not texts and all(each.statement.old_offset == each.offset for each in placed)
    size = max(len(placed), end + _LEAST_PADDING * (not is_as_compiled))
    size += -size % (CODE_ALIGNMENT // INSTRUCTION_BYTES)
    texts += ["NOP"] * (size - len(placed) - len(texts))
    for index, text in enumerate(texts, len(placed)):
        yield Placed(index * INSTRUCTION_BYTES, Statement(last.line, _PADDING, text))

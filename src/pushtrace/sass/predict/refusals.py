"""Why a kernel cannot be predicted, with all the causes at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pushtrace.errors import PushtraceError
from pushtrace.sass.cubin.kernel import Instruction
from pushtrace.sass.ir.cfg import Loop, offset_of
from pushtrace.sass.ir.operation import operation_of
from pushtrace.sass.predict.steps import Step

_MOST_OFFSETS = 3


def _alike(instructions: Sequence[Instruction]) -> str:
    """Name the first of some instructions that share a mnemonic, and say where the others are."""
    first, *others = instructions
    text = f"{first.text or 'the illegal word'} at {first.offset:#x}"
    offsets = ", ".join(f"{each.offset:#x}" for each in others[:_MOST_OFFSETS])
    more = f" and {len(others) - _MOST_OFFSETS} more" * (len(others) > _MOST_OFFSETS)
    return text + f" (also at {offsets}{more})" * bool(others)


def _unmodelled(instructions: Sequence[Instruction]) -> str:
    kinds: dict[str, list[Instruction]] = {}
    for each in sorted(instructions):
        operation = operation_of(each.text)
        kinds.setdefault(operation.syntax.mnemonic if operation else "", []).append(each)
    verb, pronoun = ("are", "them") if len(kinds) > 1 else ("is", "it")
    named = "; ".join(map(_alike, kinds.values()))
    return f"{named} {verb} not modelled: leave {pronoun} out with --offsets A-B"


def _uncounted(loops: Sequence[Loop]) -> str:
    loops = sorted(loops, key=lambda loop: loop.head)
    spans = ", ".join(f"from {offset_of(loop.head)} to {offset_of(loop.latches[-1])}" for loop in loops)
    subject = "counts of the loops {} are" if loops[1:] else "count of the loop {} is"
    return (
        f"the {subject.format(spans)} unknown: give `--loop {offset_of(loops[0].head)}=N`, "
        "`--loop N` for all such loops, or `--arg` for what it depends on"
    )


@dataclass
class Refused(PushtraceError):
    """Instructions that are not modelled, and loops whose counts are unknown."""

    instructions: Sequence[Instruction] = ()
    loops: Sequence[Loop] = ()
    steps: Mapping[int, list[Step]] = field(default_factory=dict)
    """What each warp runs, if each of those loops runs once."""

    def __str__(self) -> str:
        causes = [_uncounted(self.loops)] if self.loops else []
        return ". Also, ".join(causes + ([_unmodelled(self.instructions)] if self.instructions else []))

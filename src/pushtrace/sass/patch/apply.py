"""Setting instructions' control fields. No other bit changes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from pushtrace.errors import PushtraceError
from pushtrace.sass.cubin.control import INSTRUCTION_BYTES, Control, control_of, with_control
from pushtrace.sass.cubin.disassembly import disassemble_words
from pushtrace.sass.cubin.files import abridged
from pushtrace.sass.cubin.kernel import Kernel


class Edit(NamedTuple):
    kernel: Kernel
    offsets: range
    fields: Mapping[str, Any]
    """New values for members of `Control`."""


class Patched(NamedTuple):
    kernel: Kernel
    offset: int
    old_word: int
    word: int

    @property
    def place(self) -> str:
        return f"{self.offset:#x} in {abridged(self.kernel.name)}"


def _word_at(kernel: Kernel, offset: int) -> int:
    return int.from_bytes(kernel.code[offset : offset + INSTRUCTION_BYTES], "little")


def _require_instructions(kernel: Kernel, offsets: range) -> None:
    for offset in (offsets.start, offsets.stop - INSTRUCTION_BYTES):
        if offset not in range(0, len(kernel.code), INSTRUCTION_BYTES):
            raise PushtraceError(
                f"{abridged(kernel.name)} has no instruction at {offset:#x}: "
                f"choose a multiple of {INSTRUCTION_BYTES:#x} below {len(kernel.code):#x}"
            )


def patched_words(edits: Iterable[Edit]) -> list[Patched]:
    """Return the instructions that the edits change. Where edits overlap, the later one's fields win."""
    controls: dict[tuple[Kernel, int], Control] = {}
    for kernel, offsets, fields in edits:
        _require_instructions(kernel, offsets)
        for offset in offsets:
            control = controls.get((kernel, offset)) or kernel.controls[offset // INSTRUCTION_BYTES]
            controls[kernel, offset] = control._replace(**fields)
    every = (
        Patched(kernel, offset, _word_at(kernel, offset), with_control(_word_at(kernel, offset), control))
        for (kernel, offset), control in controls.items()
    )
    changed = [each for each in every if each.word != each.old_word]
    for each in changed:
        try:
            control_of(each.word).require_legal()
        except PushtraceError as error:
            raise PushtraceError(f"at {each.place}, {error}") from None
    return changed


def require_accepted(changed: Sequence[Patched]) -> None:
    """Refuse code that nvdisasm rejects, since not every instruction may have every control field."""
    for arch in dict.fromkeys(each.kernel.arch for each in changed):
        _require_accepted([each for each in changed if each.kernel.arch == arch], arch)


def _require_accepted(changed: Sequence[Patched], arch: str) -> None:
    texts = disassemble_words([word for each in changed for word in (each.old_word, each.word)], arch)
    for each, old_text, text in zip(changed, texts[::2], texts[1::2], strict=True):
        if old_text and not text:
            raise PushtraceError(
                f"nvdisasm rejects `{old_text}` at {each.place} with these control fields: choose others"
            )

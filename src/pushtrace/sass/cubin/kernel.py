"""A kernel's machine code, wherever it came from."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pushtrace.sass.architectures import sm_of
from pushtrace.sass.cubin.control import INSTRUCTION_BYTES, Control, decode_controls, words_of
from pushtrace.sass.cubin.disassembly import Line
from pushtrace.sass.cubin.reader import KernelInfo


class Instruction(NamedTuple):
    offset: int
    word: int
    control: Control
    text: str | None
    """Without the semicolon, and with a target as its offset: `@P0 BRA 0x130`. None if it is illegal."""
    targets: tuple[int, ...]
    """The offsets that it names: where it branches, calls or reconverges, or RET's base."""


@dataclass(eq=False)
class Kernel:
    """A kernel, or a device function with its own section. nvdisasm runs only when text is asked for."""

    name: str
    arch: str
    """Such as sm_90 or sm_90a."""
    code: bytes = field(repr=False)
    origin: str
    """The name of its cubin, recording or text file."""
    lines: Callable[[], Sequence[Line]] = field(repr=False)
    """One for each instruction."""
    info: Callable[[], KernelInfo | None] = field(default=lambda: None, repr=False)
    """None outside a cubin, and for a device function."""
    image: bytes | None = field(default=None, repr=False)
    """Its whole cubin, if it has one."""
    file_offset: int | None = None
    """Of the code, in its cubin."""

    @property
    def sm(self) -> int:
        return sm_of(self.arch)

    def identity(self) -> dict[str, object]:
        """Return the keys that name the kernel in JSON."""
        return {"kernel": self.name, "arch": self.arch, "origin": self.origin}

    @functools.cached_property
    def controls(self) -> list[Control]:
        return decode_controls(self.code)

    @functools.cached_property
    def instructions(self) -> list[Instruction]:
        offsets = range(0, len(self.code), INSTRUCTION_BYTES)
        rows = zip(offsets, words_of(self.code), self.controls, self.lines(), strict=True)
        return [Instruction(offset, word, control, *line) for offset, word, control, line in rows]

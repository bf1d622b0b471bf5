"""The kernels in the text that `cuobjdump -sass` or `nvdisasm -hex` prints.

Both give each instruction's 128 bits in two comments, on its own line and on the next. The bits are what is
read. The text beside them adds the targets of indirect branches, and the names of symbols.
"""

import functools
import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TextIO

from pushtrace.errors import PushtraceError
from pushtrace.sass.architectures import KNOWN_RANGE, KNOWN_SMS, sm_of
from pushtrace.sass.cubin.bare import bare_kernels, kernel_size
from pushtrace.sass.cubin.control import INSTRUCTION_BYTES, NOP, word_bytes
from pushtrace.sass.cubin.disassembly import SYMBOL, Line, resolved
from pushtrace.sass.cubin.files import abridged
from pushtrace.sass.cubin.kernel import Kernel
from pushtrace.sass.cubin.sections import Warn

_HALF = r"/\*\s*0x([0-9a-fA-F]{16})\s*\*/"
_FIRST_HALF = re.compile(rf"/\*([0-9a-fA-F]{{4,}})\*/\s*([@A-Z][^;]*);\s*(?:{_HALF})?")
_SECOND_HALF = re.compile(_HALF)
_FUNCTION = re.compile(r"\bFunction\s*:\s*(\S(?:.*\S)?)|\.section\s+\.text\.([^,\s]+)")
_LABEL = re.compile(r"\s*([\w.$]+):")
_TARGET = re.compile(r"(?:\bcode for|\.target)\s+(sm_\d+[af]?)\b")
_FLAGS_SM = re.compile(r"\.headerflags.*?[\s\"]EF_CUDA_SM(\d+)")
_NOT_COMPARED = re.compile(r"\s|\.reuse")
_HALF_BYTES = INSTRUCTION_BYTES // 2
_PADDING = word_bytes(NOP) * 8
"""A kernel that fills its last cache line has none of its own."""
_UNNAMED = "unnamed"
_LONGEST_LINE = 1 << 24
"""PTX around the code may have a whole array on one line."""


@dataclass
class _Function:
    name: str
    arch: str | None
    code: bytearray = field(default_factory=bytearray)
    texts: list[tuple[int, str]] = field(default_factory=list)
    """Each instruction's line number and text."""
    labels: dict[str, int] = field(default_factory=dict)

    @property
    def lacks_half(self) -> bool:
        return bool(len(self.code) % INSTRUCTION_BYTES)


class _Reader:
    def __init__(self, path: Path, arch: str | None) -> None:
        self._path = path
        self._function = _Function(_UNNAMED, arch)
        self._arch = arch

    def functions(self, text: TextIO) -> Iterator[_Function]:
        for number, line in enumerate(iter(lambda: text.readline(_LONGEST_LINE), ""), 1):
            if len(line) == _LONGEST_LINE:
                raise self._refusal(
                    number, f"it has {_LONGEST_LINE:,} characters or more: list the code again"
                )
            if instruction := _FIRST_HALF.search(line):
                self._add_instruction(number, *instruction.groups())
            elif half := _SECOND_HALF.search(line):
                self._add_second_half(number, half[1])
            elif named := _FUNCTION.search(line):
                yield from self._finished()
                self._function = _Function(named[1] or named[2], self._arch)
            elif label := _LABEL.match(line):
                self._function.labels[label[1]] = len(self._function.code)
            else:
                self._note_arch(line)
        yield from self._finished()

    def _note_arch(self, line: str) -> None:
        if target := _TARGET.search(line):
            self._arch = target[1]
        elif (flags := _FLAGS_SM.search(line)) and not (self._arch and sm_of(self._arch) == int(flags[1])):
            self._arch = f"sm_{flags[1]}"
        if "EF_CUDA_ACCELERATORS" in line and self._arch and self._arch[-1].isdigit():
            self._arch += "a"
        if not self._function.code:
            self._function.arch = self._arch

    def _refusal(self, number: int, reason: str) -> PushtraceError:
        return PushtraceError(f"{self._path}, line {number}: {reason}")

    def _add_instruction(self, number: int, offset: str, text: str, half: str | None) -> None:
        function = self._function
        self._require_known_arch()
        self._require_both_halves()
        if half is None:
            raise self._refusal(
                number, "this instruction has no encoding: list it with `nvdisasm -hex` or `cuobjdump -sass`"
            )
        if int(offset, 16) != len(function.code):
            raise self._refusal(
                number,
                f"the instruction at {len(function.code):#x} should be here, and this one is at "
                f"{int(offset, 16):#x}: give each function whole, as it was printed",
            )
        function.texts.append((number, text.strip()))
        function.code += int(half, 16).to_bytes(_HALF_BYTES, "little")

    def _add_second_half(self, number: int, half: str) -> None:
        if not self._function.lacks_half:
            self._require_known_arch()
            raise self._refusal(number, "this encoding follows no instruction: give each function whole")
        self._function.code += int(half, 16).to_bytes(_HALF_BYTES, "little")

    def _require_known_arch(self) -> None:
        if (arch := self._function.arch) is None:
            raise PushtraceError(f"{self._path} does not name its architecture: give it, as in --arch sm_90")
        if sm_of(arch) not in KNOWN_SMS:
            raise PushtraceError(
                f"{self._path} has code for {arch}, which is not a known architecture: "
                f"list only code for {KNOWN_RANGE}, as with `cuobjdump -sass -arch sm_90`"
            )

    def _require_both_halves(self) -> None:
        if self._function.lacks_half:
            raise self._refusal(
                self._function.texts[-1][0],
                "the second half of this encoding, which has the control fields, is missing: "
                "keep the line after each instruction",
            )

    def _finished(self) -> Iterator[_Function]:
        self._require_both_halves()
        if self._function.code:
            yield self._function


def _lines(function: _Function, bare: Kernel, warn: Warn) -> Sequence[Line]:
    """Return nvdisasm's reading of the bits, with what only the printed text knows."""
    lines, differing = [], []
    for index, ((number, text), line) in enumerate(zip(function.texts, bare.lines(), strict=True)):
        printed = resolved(text, index * INSTRUCTION_BYTES, function.labels)
        if SYMBOL.search(printed.text or ""):
            line = printed
        elif _NOT_COMPARED.sub("", printed.text or "") != _NOT_COMPARED.sub("", line.text or ""):
            differing.append((number, line.text))
        lines.append(line._replace(targets=line.targets or printed.targets))
    if differing:
        (number, meaning), others = differing[0], len(differing) - 1
        warn(
            f"{bare.origin}, line {number}: the text differs from its encoding, which is "
            f"{f'`{meaning}`' if meaning else 'illegal'}{f', and so do {others:,} more' * bool(others)}. "
            "Only encodings are read: to change code, edit the listing that `sass show` makes of this file"
        )
    return lines


def dump_kernels(
    path: Path, arch: str | None, wanted: Callable[[str], bool], warn: Warn, left_out: Warn
) -> tuple[list[Kernel], list[str]]:
    """Return the wanted kernels, and the names of all. `arch` is for text that does not name its own."""
    names: list[str] = []
    by_arch: dict[str, list[_Function]] = {}
    with path.open("rb") as file:
        text = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), errors="replace")
        for function in _Reader(path, arch).functions(text):
            names.append(function.name)
            if wanted(function.name):
                by_arch.setdefault(function.arch or "", []).append(function)
    kernels = []
    for its_arch, functions in by_arch.items():
        codes = [(each.name, bytes(each.code)) for each in functions]
        for function, bare in zip(functions, bare_kernels(codes, its_arch, str(path)), strict=True):
            if kernel_size(bare.code + _PADDING) is None:
                left_out(f"{path} lacks the end of {abridged(bare.name)}: give each function whole")
            lines = functools.cache(functools.partial(_lines, function, bare, warn))
            kernels.append(replace(bare, lines=lines))
    return kernels, names

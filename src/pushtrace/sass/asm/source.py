"""Reads a listing, as `sass show` wrote it or as someone typed it. docs/sass-asm.md has the notation."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pushtrace.errors import PushtraceError
from pushtrace.sass.architectures import KNOWN_SMS, sm_of
from pushtrace.sass.cubin.attributes import MBARRIER_OP_WORDS
from pushtrace.sass.cubin.control import INSTRUCTION_BYTES, Control
from pushtrace.sass.cubin.reader import Parameter
from pushtrace.sass.ir.notation import SHAPE_DIRECTIVES, parse_control
from pushtrace.text.input import decoded, read_limited

LARGEST_FILE_BYTES = 128 << 20
MOST_STATEMENTS = 1 << 20
MOST_LINES = 2 * MOST_STATEMENTS
LONGEST_LINE = 1 << 16
LARGEST_PARAMETERS_BYTES = 32764
MOST_PARAMETERS = 8191
SETTING_LIMITS = {
    "registers": 255,
    "barriers": 16,
    "mbarriers": 0xFFFF,
    "maxclusterrank": 0xFFFF,
    "shared": 228 << 10,
    "stack": 512 << 10,
}
ARCHS = ("sm_90", "sm_90a")

_OTHER_DIRECTIVES = ("kernel", "arch", "param", "rept", "endr", "explicitcluster", "mbarrier_op")
_NAME = r"[A-Za-z_.$][\w.$]*"
_LARGEST_NATURAL_ALIGNMENT = 8
_DIMENSIONS, _LARGEST_SIZE = 3, 0xFFFF
_LARGEST_WORD = 0xFFFF_FFFF
_MOST_MBARRIER_OPS = 4095
"""An attribute's size has 16 bits."""
_LINE_END = re.compile(r"\r\n?|\n")
_OLD_OFFSET = re.compile(r"\s*/\*([0-9a-f]{4,8})\*/")
_COMMENT_START = re.compile(r"//|#|/\*")
_INVISIBLE = re.compile(r"[\ufeff\u200b\x1a]|\x1b\[[0-9;]*m")
_LABEL = re.compile(rf"({_NAME}) ?: ?")
_STATEMENT = re.compile(r"\[([^\]]*)\] ?([^;]*?) ?;?")
_PARAMETER = re.compile(r"(\w+)(?: at (\w+))?")


class LineError(PushtraceError):
    def __init__(self, line: int, reason: str) -> None:
        super().__init__(reason)
        self.line = line


class Statement(NamedTuple):
    line: int
    control: Control
    text: str
    old_offset: int | None = None
    """Where `sass show` found it, by the comment that begins its line."""


class Setting(NamedTuple):
    line: int
    value: int


@dataclass
class KernelSource:
    name: str
    line: int
    arch: str = ARCHS[0]
    settings: dict[str, Setting] = field(default_factory=dict)
    """By the keys of SETTING_LIMITS."""
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """By the values of SHAPE_DIRECTIVES."""
    needs_cluster: bool = False
    parameters: list[Parameter] = field(default_factory=list)
    mbarrier_ops: list[tuple[int, ...]] = field(default_factory=list)
    """Each begins with an old offset."""
    labels: dict[str, int] = field(default_factory=dict)
    statements: list[Statement] = field(default_factory=list)

    def given(self, name: str) -> int | None:
        return self.settings[name].value if name in self.settings else None

    def setting(self, name: str) -> int:
        return self.given(name) or 0

    @property
    def parameter_bytes(self) -> int:
        return sum(self.parameters[-1]) if self.parameters else 0


def read_text(
    path: Path, limit: int = LARGEST_FILE_BYTES, cure: str = "list fewer kernels, with --kernel"
) -> str:
    # Only a comment can be other than ASCII, so an old code page does no harm.
    with path.open("rb") as file:
        text = decoded(read_limited(file, path, limit, cure))
    if max(text.count("\n"), text.count("\r")) > MOST_LINES:
        raise PushtraceError(f"{path} has more than {MOST_LINES:,} lines: {cure}")
    if "\0" in text:
        raise PushtraceError(f"{path} is not a listing in UTF-8: make one with `pushtrace sass show`")
    return text


def without_comments(text: str) -> Iterator[tuple[int, int | None, str]]:
    """Yield each line's number, its old offset, and its words with single spaces between them."""
    opened_on = 0
    for number, rest in enumerate(_LINE_END.split(_INVISIBLE.sub("", text)), 1):
        if len(rest) > LONGEST_LINE:
            raise LineError(number, f"it has over {LONGEST_LINE:,} characters: put one instruction on a line")
        old = None if opened_on else _OLD_OFFSET.match(rest)
        kept = []
        while rest:
            if opened_on:
                _, end, rest = rest.partition("*/")
                opened_on = 0 if end else opened_on
            elif start := _COMMENT_START.search(rest):
                kept.append(rest[: start.start()])
                opened_on, rest = (number, rest[start.end() :]) if start[0] == "/*" else (0, "")
            else:
                kept.append(rest)
                break
        if words := " ".join(kept).split():
            yield number, int(old[1], 16) if old else None, " ".join(words)
    if opened_on:
        raise LineError(opened_on, "this comment never ends: close it with */")


def _integer(text: str, what: str, limit: int) -> int:
    if re.fullmatch(r"0x[0-9a-fA-F]{1,16}|[0-9]{1,20}", text):
        value = int(text, 16 if "x" in text else 10)
        if value <= limit:
            return value
    raise PushtraceError(f"{what} cannot be {text!r}: write a number from 0 to {limit}")


def _integers(text: str, what: str, limit: int) -> tuple[int, ...]:
    return tuple(_integer(each.strip(), what, limit) for each in text.split(","))


class _Repeat(NamedTuple):
    line: int
    times: int
    first: int


class _Reader:
    def __init__(self) -> None:
        self._kernels: list[KernelSource] = []
        self._repeats: list[_Repeat] = []
        self._statements = 0

    @property
    def _kernel(self) -> KernelSource:
        if not self._kernels:
            raise PushtraceError("this is outside any kernel: begin the listing with `.kernel NAME`")
        return self._kernels[-1]

    def read(self, lines: Iterable[tuple[int, int | None, str]]) -> list[KernelSource]:
        for number, old_offset, text in lines:
            try:
                self._take(number, old_offset, text)
            except PushtraceError as error:
                raise LineError(number, str(error)) from None
        if self._repeats:
            raise LineError(self._repeats[-1].line, "this .rept never ends: close it with .endr")
        if not self._kernels:
            raise LineError(1, "there is no kernel: begin one with `.kernel NAME`")
        return self._kernels

    def _take(self, number: int, old_offset: int | None, text: str) -> None:
        while label := _LABEL.match(text):
            self._label(label[1])
            text = text[label.end() :]
        if text.startswith(".") and not text.startswith(".word"):
            name, _, value = text[1:].rstrip("; ").partition(" ")
            self._directive(number, name, value)
        elif text:
            self._statement(number, old_offset, text)

    def _label(self, name: str) -> None:
        if name in self._kernel.labels or self._repeats:
            cure = "move it out of the .rept" if self._repeats else "rename one"
            raise PushtraceError(f"the label {name} would be in two places: {cure}")
        self._kernel.labels[name] = len(self._kernel.statements) * INSTRUCTION_BYTES

    def _statement(self, number: int, old_offset: int | None, text: str) -> None:
        kernel = self._kernel
        if not text.startswith("["):
            raise PushtraceError("an instruction needs control fields: begin it with them, such as [s4]")
        if not (match := _STATEMENT.fullmatch(text)) or not match[2]:
            raise PushtraceError(
                "this is not one instruction: write `[CONTROL] TEXT ;`, and comments after //"
            )
        control = parse_control(match[1])
        control.require_legal()
        self._make_room(1)
        kernel.statements.append(Statement(number, control, match[2], old_offset))

    def _make_room(self, count: int) -> None:
        self._statements += count
        if self._statements > MOST_STATEMENTS:
            raise PushtraceError(f"there are over {MOST_STATEMENTS:,} instructions: assemble fewer at once")

    def _directive(self, number: int, name: str, value: str) -> None:
        if self._repeats and name not in ("rept", "endr"):
            raise PushtraceError(f".{name} is inside a .rept: close that first, with .endr")
        if name == "kernel":
            self._begin_kernel(number, value)
        elif name == "arch":
            if not re.fullmatch(r"sm_\d{2,3}a?", value) or sm_of(value) not in KNOWN_SMS:
                raise PushtraceError(f"{value!r} is not a known architecture: write sm_90, say")
            self._kernel.arch = value
        elif name in SETTING_LIMITS:
            if name in self._kernel.settings:
                raise PushtraceError(f".{name} is given twice: keep one")
            self._kernel.settings[name] = Setting(number, _integer(value, f".{name}", SETTING_LIMITS[name]))
        elif name in SHAPE_DIRECTIVES:
            self._shape(name, value)
        elif name == "explicitcluster" and not value:
            self._kernel.needs_cluster = True
        elif name == "param":
            self._parameter(value)
        elif name == "mbarrier_op":
            self._mbarrier_op(value)
        elif name == "rept":
            count = _integer(value, ".rept", MOST_STATEMENTS)
            self._repeats.append(_Repeat(number, count, len(self._kernel.statements)))
        elif name == "endr":
            self._end_repeat()
        else:
            known = ", .".join((*_OTHER_DIRECTIVES, *SETTING_LIMITS, *SHAPE_DIRECTIVES))
            raise PushtraceError(f".{name} is not a directive: use .{known}, or end a label with a colon")

    def _begin_kernel(self, number: int, name: str) -> None:
        if not re.fullmatch(_NAME, name, re.ASCII):
            raise PushtraceError(f"{name!r} cannot be a kernel's name: use letters, digits, _ and $")
        self._kernels.append(KernelSource(name, number))

    def _shape(self, name: str, value: str) -> None:
        sizes = _integers(value, f"a size of .{name}", _LARGEST_SIZE)
        if len(sizes) > _DIMENSIONS or 0 in sizes:
            raise PushtraceError(f".{name} cannot be {value!r}: write X, Y, Z, each of 1 or more")
        if SHAPE_DIRECTIVES[name] in self._kernel.shapes:
            raise PushtraceError(f".{name} is given twice: keep one")
        self._kernel.shapes[SHAPE_DIRECTIVES[name]] = (*sizes, 1, 1)[:_DIMENSIONS]
        self._kernel.needs_cluster |= name == "reqnctapercluster"

    def _parameter(self, value: str) -> None:
        if not (match := _PARAMETER.fullmatch(value)):
            raise PushtraceError("this is not a parameter: write `.param SIZE` or `.param SIZE at OFFSET`")
        size, end = _integer(match[1], "a size", LARGEST_PARAMETERS_BYTES), self._kernel.parameter_bytes
        if match[2]:
            offset = _integer(match[2], "an offset", LARGEST_PARAMETERS_BYTES)
        else:
            offset = end + -end % min(size & -size or 1, _LARGEST_NATURAL_ALIGNMENT)
        if not size or offset < end:
            raise PushtraceError(f"this parameter is empty or overlaps the last: put it at {end} or later")
        if offset + size > LARGEST_PARAMETERS_BYTES or len(self._kernel.parameters) == MOST_PARAMETERS:
            raise PushtraceError(
                f"parameters take at most {LARGEST_PARAMETERS_BYTES:,} bytes: pass a pointer"
            )
        self._kernel.parameters.append(Parameter(offset, size))

    def _mbarrier_op(self, value: str) -> None:
        words = _integers(value, "a word of .mbarrier_op", _LARGEST_WORD)
        if len(words) != MBARRIER_OP_WORDS:
            raise PushtraceError(f".mbarrier_op has {MBARRIER_OP_WORDS} numbers: keep it as it was listed")
        if len(self._kernel.mbarrier_ops) == _MOST_MBARRIER_OPS:
            raise PushtraceError(f"a kernel has at most {_MOST_MBARRIER_OPS:,} of .mbarrier_op: keep fewer")
        self._kernel.mbarrier_ops.append(words)

    def _end_repeat(self) -> None:
        if not self._repeats:
            raise PushtraceError("this .endr closes nothing: put `.rept COUNT` before it")
        _, count, first = self._repeats.pop()
        body = self._kernel.statements[first:]
        self._make_room(len(body) * (count - 1))
        self._kernel.statements[first:] = body * count


def parse_listing(text: str) -> list[KernelSource]:
    """Return the listing's kernels, or raise LineError."""
    return _Reader().read(without_comments(text))


def require_one_cubin(sources: Iterable[KernelSource]) -> None:
    """The listing of a library may have other architectures, and one name in several cubins."""
    lines: dict[str, int] = {}
    for source in sources:
        if source.arch not in ARCHS:
            raise LineError(
                source.line, f"only sm_90 and sm_90a can be assembled, not {source.arch}: add --arch sm_90"
            )
        if (line := lines.setdefault(source.name, source.line)) != source.line:
            raise LineError(source.line, f"{source.name} began on line {line} too: keep or rename one")

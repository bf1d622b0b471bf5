"""What is known of sm_90's encodings. `python -m tools.encodings` learns it and writes the table."""

import enum
import functools
import json
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

from pushtrace.sass.cubin.control import INSTRUCTION_BYTES

TABLE = Path(__file__).with_name("sm_90.json")
_WHOLE_REGISTER = 0xFFFF_FFFF
_Item = TypeVar("_Item")


class Notation(enum.StrEnum):
    """How the text shows a field's bits."""

    UNSIGNED = "u"
    SIGNED = "s"
    TARGET = "target"
    """The text has an offset in the kernel, and the bits its distance from the next instruction."""
    F16 = "f16"
    F32 = "f32"
    """Or its upper half, which is a bfloat16."""
    F64 = "f64"


_FLOAT_FORMATS = {Notation.F16: "<e", Notation.F32: "<f", Notation.F64: "<d"}


class UnfitError(ValueError):
    """A number that its field cannot hold."""


class Run(NamedTuple):
    """Neighbouring bits of a value that are neighbours in the instruction too."""

    low: int
    width: int
    place: int


def is_nan(number: int | str) -> bool:
    return isinstance(number, str) and "NAN" in number


def _float_bits(value: float, layout: str) -> int:
    """Return the bits of the nearest float. A value that would round to 0 is an OverflowError."""
    packed = struct.pack(layout, value)
    if value and not struct.unpack(layout, packed)[0]:
        raise OverflowError
    return int.from_bytes(packed, "little")


def value_of(number: int | str, notation: Notation, offset: int) -> int:
    """Return an integer's value or a float's bits, for the instruction at `offset`."""
    if isinstance(number, int):
        return number
    try:
        if notation in _FLOAT_FORMATS:
            return _float_bits(float(number), _FLOAT_FORMATS[notation])
        value = int(number, 16 if "0x" in number else 10)
    except (ValueError, OverflowError):
        raise UnfitError(number) from None
    return value - offset - INSTRUCTION_BYTES if notation is Notation.TARGET else value


@dataclass(frozen=True)
class Field:
    notation: Notation
    runs: tuple[Run, ...]
    rest: int = 0
    """What the value must have outside the runs."""

    @functools.cached_property
    def covered(self) -> int:
        return sum((1 << width) - 1 << low for low, width, _ in self.runs)

    def bits(self, number: int | str, offset: int) -> int:
        value = self._value(number, offset)
        if value & ~self.covered != self.rest:
            raise UnfitError(number)
        return sum((value >> low & (1 << width) - 1) << place for low, width, place in self.runs)

    def _value(self, number: int | str, offset: int) -> int:
        if self.notation in _FLOAT_FORMATS and self.runs and str(number).startswith("0x"):
            return value_of(number, Notation.UNSIGNED, offset) << self.runs[0].low
        value = value_of(number, self.notation, offset)
        if self.notation in _FLOAT_FORMATS or not self.runs:
            return value
        sign = 1 << self.covered.bit_length() - 1
        # A register holds -1 and 0xffffffff alike, but an offset of -1 is not one of 0xffffff.
        is_whole = self.covered == _WHOLE_REGISTER and self.notation is not Notation.TARGET
        if self.notation is Notation.UNSIGNED and not is_whole:
            return value
        if not -sign <= value < sign << is_whole:
            raise UnfitError(number)
        return value % (2 * sign)


class Choice(NamedTuple):
    """Bits that together select marks, such as a rounding mode."""

    mask: int
    options: tuple[tuple[int, tuple[str, ...]], ...]
    """The bits, in place, and their marks."""


class Form(NamedTuple):
    """One way to encode a shape."""

    shape: str
    marks: tuple[str, ...]
    """Those that no choice changes."""
    base: int
    """With every number 0. Bits that nvdisasm does not print are as the compiler sets them."""
    fields: tuple[Field, ...]
    """One for each number."""
    choices: tuple[Choice, ...]
    is_compiled: bool = True
    """False if it was derived from another form, and no compiled code that was learned from has it."""

    def with_marks(self, marks: Sequence[str]) -> Iterator[tuple[int, int]]:
        """For each word that has these marks, yield how many choices it changes in `base`, and the word."""
        if (wanted := _without(marks, self.marks)) is not None:
            yield from self._chosen(0, wanted)

    def _chosen(self, index: int, wanted: Sequence[str]) -> Iterator[tuple[int, int]]:
        if index == len(self.choices):
            if not wanted:
                yield 0, self.base
            return
        mask, options = self.choices[index]
        for bits, marks in options:
            if (others := _without(wanted, marks)) is not None:
                for changes, word in self._chosen(index + 1, others):
                    yield changes + (bits != self.base & mask), word & ~mask | bits

    def number_bits(self, numbers: Sequence[int | str], offset: int) -> int:
        """To be XORed with the word, as some fields are stored inverted. May raise UnfitError."""
        bits = 0
        for field, number in zip(self.fields, numbers, strict=True):
            bits |= field.bits(number, offset)
        return bits


def _without(marks: Sequence[str], removed: Iterable[str]) -> list[str] | None:
    """Return the marks less those removed, or None if one is missing. A mark may repeat: IMMA.S8.S8."""
    left = list(marks)
    for mark in removed:
        if mark not in left:
            return None
        left.remove(mark)
    return left


def words_with(forms: Iterable[Form], marks: Sequence[str]) -> list[tuple[int, Form]]:
    """Return each word, with its numbers 0, that these forms of one shape have for the marks.

    Unprinted bits can depend on the marks, so the compiled form that was learned nearest to them is first.
    """
    found = [(*each, form) for form in forms for each in form.with_marks(marks)]
    found.sort(key=lambda each: (not each[2].is_compiled, each[0]))
    return [(word, form) for _, word, form in found]


def by_shape(forms: Iterable[Form]) -> dict[str, list[Form]]:
    table: dict[str, list[Form]] = {}
    for form in forms:
        table.setdefault(form.shape, []).append(form)
    return table


def _numbered(items: Iterable[_Item]) -> dict[_Item, int]:
    return {item: index for index, item in enumerate(dict.fromkeys(items))}


def table_text(forms: Sequence[Form], origin: Mapping[str, object]) -> str:
    """JSON with one entry a line. Forms share fields and choices, and name them by index."""
    fields = _numbered(field for form in forms for field in form.fields)
    choices = _numbered(choice for form in forms for choice in form.choices)

    def choice_row(choice: Choice) -> object:
        low = (choice.mask & -choice.mask).bit_length() - 1
        return low, choice.mask >> low, {bits >> low: " ".join(marks) for bits, marks in choice.options}

    def form_row(form: Form) -> object:
        shared = [fields[each] for each in form.fields], [choices[each] for each in form.choices]
        return form.shape, " ".join(form.marks), f"{form.base:x}", *shared, int(form.is_compiled)

    tables: dict[str, list[object]] = {
        "fields": [(field.notation, field.runs, field.rest) for field in fields],
        "choices": list(map(choice_row, choices)),
        "forms": list(map(form_row, forms)),
    }
    parts = [f'"origin": {json.dumps(origin)}']
    for name, rows in tables.items():
        lines = ",\n".join(json.dumps(row, separators=(",", ":")) for row in rows)
        parts.append(f'"{name}": [\n{lines}\n]')
    return "{\n" + ",\n".join(parts) + "\n}\n"


def read_table(text: str) -> list[Form]:
    table = json.loads(text)
    fields = [
        Field(Notation(notation), tuple(Run(*run) for run in runs), rest)
        for notation, runs, rest in table["fields"]
    ]
    choices = [
        Choice(
            mask << low, tuple((int(bits) << low, tuple(marks.split())) for bits, marks in options.items())
        )
        for low, mask, options in table["choices"]
    ]
    return [
        Form(
            shape,
            tuple(marks.split()),
            int(base, 16),
            tuple(fields[index] for index in its_fields),
            tuple(choices[index] for index in its_choices),
            bool(is_compiled),
        )
        for shape, marks, base, its_fields, its_choices, is_compiled in table["forms"]
    ]


@functools.cache
def learned_forms() -> list[Form]:
    return read_table(TABLE.read_text())

"""Named bit ranges of a number, as methods and launch descriptors have them."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

UNKNOWN_BITS = "UNKNOWN_BITS"
"""The pseudo-field that holds, unshifted, the set bits that no field covers."""


class Field(NamedTuple):
    name: str
    low: int
    mask: int
    """As wide as the field, and not shifted to its place."""
    enums: Mapping[int, str]

    def number(self, bits: int) -> int:
        return bits >> self.low & self.mask

    def value(self, bits: int) -> int | str:
        """The name of the field's value, or the number where it has no name."""
        number = bits >> self.low & self.mask
        return self.enums.get(number, number)

    def place(self, value: int | str) -> int:
        """The inverse of `value`."""
        if isinstance(value, str):
            numbers = [number for number, name in self.enums.items() if name == value]
            if not numbers:
                raise ValueError(f"{self.name} has no value named {value}")
            value = numbers[0]
        if not 0 <= value <= self.mask:
            raise ValueError(f"{value} does not fit in {self.name}")
        return value << self.low


def fields_from_table(rows: Mapping[str, list[Any]]) -> tuple[Field, ...]:
    """Each row is a high bit, a low bit and, if there are any, the names of the values."""
    return tuple(
        Field(name, low, (1 << high - low + 1) - 1, {v: k for names in enums for k, v in names.items()})
        for name, (high, low, *enums) in rows.items()
    )


def covered_bits(fields: Iterable[Field]) -> int:
    covered = 0
    for field in fields:
        covered |= field.mask << field.low
    return covered

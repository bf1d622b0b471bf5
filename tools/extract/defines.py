"""The `#define`s of a class header. A field's values are the defines after it that extend its name."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

_DEFINE = re.compile(r"^#define[ \t]+(\w+)(?:\(([a-z,]+)\))?[ \t]+(\S.*?)\s*$", re.MULTILINE)
_NUMBER = re.compile(r"\(?(0x[0-9a-fA-F]+|\d+)[uU]?\)?")


class Define(NamedTuple):
    name: str
    indices: tuple[str, ...]
    body: str

    @property
    def number(self) -> int | None:
        match = _NUMBER.fullmatch(self.body)
        return int(match[1], 0) if match else None


@dataclass
class BitField:
    high: int
    low: int
    enums: dict[int, str] = field(default_factory=dict)

    def as_json(self) -> list[object]:
        names = {name: number for number, name in sorted(self.enums.items())}
        return [self.high, self.low, names] if names else [self.high, self.low]


def defines(text: str, prefix: str) -> Iterator[Define]:
    """The defines whose names start with the prefix, in order and without it."""
    for name, indices, body in _DEFINE.findall(text):
        if name.startswith(prefix):
            yield Define(name.removeprefix(prefix), tuple(indices.split(",")) if indices else (), body)

"""Reads and edits many V04_00 QMDs at once, as the rows of an array of 64-bit words."""

import functools
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from pushtrace.errors import PushtraceError
from pushtrace.hw.qmd import LARGE_SIZE, VERSION_FACTS, layout_of

Words = NDArray[np.uint64]

VERSION = "V04_00"
_COLUMN_BITS = 64


def rows_of(qmds: list[bytes]) -> Words:
    """Return a writable copy of the QMDs, with a row for each."""
    facts = VERSION_FACTS[VERSION]
    if any(len(qmd) != LARGE_SIZE or qmd[facts.stamp_offset] != facts.stamp for qmd in qmds):
        raise PushtraceError(f"a launch's QMD is not the {LARGE_SIZE} bytes of {VERSION}, which Hopper takes")
    return np.frombuffer(bytearray().join(qmds), np.uint64).reshape(len(qmds), LARGE_SIZE // 8)


def row_with(values: Mapping[str, int | str]) -> Words:
    """Return one row that has these values, and zeros elsewhere."""
    fields = layout_of(VERSION).fields
    bits = sum(fields[name].place(value) for name, value in values.items())
    return np.frombuffer(bits.to_bytes(LARGE_SIZE, "little"), np.uint64)


def mask_of(names: Iterable[str]) -> Words:
    """Return one row in which all bits of these fields are set."""
    fields = layout_of(VERSION).fields
    return row_with({name: fields[name].mask for name in names})


@functools.cache
def _place(name: str) -> tuple[int, np.uint64, np.uint64]:
    """A name with LOWER in it stands for both halves of the address, which share a column."""
    fields = layout_of(VERSION).fields
    mask = fields[name].mask
    if "LOWER" in name:
        mask |= fields[name.replace("LOWER", "UPPER")].mask << 32
    column, shift = divmod(fields[name].low, _COLUMN_BITS)
    return column, np.uint64(shift), np.uint64(mask)


def read(rows: Words, name: str) -> Words:
    """Return a field of every row."""
    column, shift, mask = _place(name)
    return rows[:, column] >> shift & mask


def write(rows: Words, name: str, values: Words) -> None:
    """Set a field that is 0 in every row. The values must fit."""
    column, shift, _ = _place(name)
    rows[:, column] |= values << shift

"""Finds an instruction's accesses to memory, and what they cost each warp."""

import functools
from typing import NamedTuple

import numpy as np

from pushtrace.sass.architectures import WARP_SIZE
from pushtrace.sass.ir.syntax import File, Kind, Syntax
from pushtrace.sass.ir.widths import operand_widths
from pushtrace.sass.predict.paths.wavefronts import LINE_BYTES, Cost, Shape, Space, cost_of
from pushtrace.sass.semantics import expressions as build
from pushtrace.sass.semantics.expressions import Expression
from pushtrace.sass.semantics.sources import (
    LOCAL_WINDOW,
    SHARED_WINDOW,
    address_of,
    offset_in,
)
from pushtrace.sass.semantics.values import WORD, WORD_BYTES, Mask, Number, Value, number_of

_SPACES = {
    **dict.fromkeys(("LDS", "STS", "ATOMS", "LDSM", "STSM"), (Space.SHARED,)),
    **dict.fromkeys(("LDG", "STG", "ATOMG", "REDG", "LD", "ST", "ATOM", "RED"), (Space.GLOBAL,)),
    **dict.fromkeys(("LDL", "STL"), (Space.LOCAL,)),
    "LDC": (Space.CONSTANT,),
    "LDGSTS": (Space.SHARED, Space.GLOBAL),
}
_GENERIC = ("LD", "ST", "ATOM")
_WINDOWS = {SHARED_WINDOW: Space.SHARED, LOCAL_WINDOW: Space.LOCAL}
_SIZES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16}
_ROW_BYTES = 16
_CACHED_PATTERNS = 1 << 12
_RECENT_ADDRESSES = 256


class Access(NamedTuple):
    shape: Shape
    address: Expression
    """Its low word, which alone decides banks, and nearly always lines. Without `offset`."""
    offset: int
    window: Expression | None
    """The high word of a generic address."""


def words_moved(syntax: Syntax) -> int:
    """For each lane, as the instruction's widest operand shows."""
    return max((operand_widths(syntax) or {}).values(), default=1)


def _shape(syntax: Syntax, space: Space) -> Shape:
    words = words_moved(syntax)
    if syntax.opcode in ("LDSM", "STSM"):
        return Shape(space, _ROW_BYTES, matrices=words)
    size = next((_SIZES[each] for each in syntax.modifiers if each in _SIZES), words * WORD_BYTES)
    # ATOMS.POPC.INC adds the number of lanes at each address, in one go.
    return Shape(space, size, syntax.opcode.startswith(("ATOM", "RED")) and "POPC" not in syntax.modifiers)


def accesses_of(syntax: Syntax) -> list[Access]:
    if syntax.opcode not in _SPACES:
        return []
    operands = (each for each in syntax.operands if each.kind in (Kind.ADDRESS, Kind.CONSTANT))
    accesses = []
    for space, operand in zip(_SPACES[syntax.opcode], operands, strict=False):
        window = address_of(operand, 1) if syntax.opcode in _GENERIC else None
        # All lanes then have one address, and it does not matter which.
        is_common = all(
            each.register.file is File.UNIFORM or each.register.is_constant for each in operand.mentions
        )
        address = build.ZERO if is_common else address_of(operand)
        accesses.append(Access(_shape(syntax, space), address, offset_in(operand), window))
    return accesses


def constant_index(syntax: Syntax) -> Expression | None:
    """Return the index register of a `ULDC`, or None for any other instruction."""
    operand = syntax.operands[-1] if syntax.opcode == "ULDC" else None
    is_indexed = operand and not all(each.register.is_constant for each in operand.mentions)
    return address_of(operand) if operand and is_indexed else None


def in_window(shape: Shape, window: Value) -> Shape:
    high = number_of(window)
    first = high.item(0) if isinstance(high, np.ndarray) else high
    return shape._replace(space=_WINDOWS.get(first, Space.GLOBAL))


def likely_addresses(shape: Shape, lane: Number) -> Number:
    """Return addresses to assume where they are unknown: consecutive ones, which have no conflicts."""
    return 0 if shape.space in (Space.LOCAL, Space.CONSTANT) else lane * shape.size


def pattern_of(addresses: Number) -> tuple[bytes, int]:
    """Return each lane's distance from lane 0, which a loop seldom changes, and lane 0's address."""
    return (b"", addresses) if type(addresses) is int else _pattern_of(addresses.tobytes())


@functools.lru_cache(_RECENT_ADDRESSES)
def _pattern_of(addresses: bytes) -> tuple[bytes, int]:
    """Several accesses often differ only in their offsets."""
    numbers = np.frombuffer(addresses, np.int64)
    return (numbers - numbers[:1]).tobytes(), numbers.item(0)


def lanes_key(lanes: Mask) -> bytes:
    return b"" if lanes is True else bytes(lanes.tobytes())


_cost_of_row = functools.lru_cache(_CACHED_PATTERNS)(cost_of)


@functools.lru_cache(_CACHED_PATTERNS)
def costs(shape: Shape, pattern: bytes, start: int, lanes: bytes) -> tuple[Cost, ...]:
    """Return the access's cost for each warp, or a single cost that holds for all."""
    distances = (
        np.frombuffer(pattern, np.int64).reshape(-1, WARP_SIZE)
        if pattern
        else np.zeros((1, WARP_SIZE), np.int64)
    )
    addresses = distances + start & WORD
    # Moving by whole lines changes nothing, and lets warps share an answer.
    addresses = addresses - (addresses[:, :1] & -LINE_BYTES) & WORD
    if lanes:
        addresses = np.where(np.frombuffer(lanes, bool).reshape(-1, WARP_SIZE), addresses, np.array(None))
    return tuple(_cost_of_row(tuple(row), shape) for row in addresses.tolist())

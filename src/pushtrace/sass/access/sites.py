"""Recognises the instructions that access global memory."""

from typing import NamedTuple

from pushtrace.sass.access.reach import AccessKind
from pushtrace.sass.ir.syntax import Kind, Operand, Syntax
from pushtrace.sass.ir.widths import address_width, operand_widths
from pushtrace.sass.semantics import expressions as build
from pushtrace.sass.semantics.expressions import Expression
from pushtrace.sass.semantics.results import guard_of
from pushtrace.sass.semantics.sources import in_register, offset_in, predicate
from pushtrace.sass.semantics.values import WORD_BITS, WORD_BYTES, Number

_KINDS = {
    **dict.fromkeys(("LD", "LDG", "LDGSTS", "UTMALDG"), AccessKind.READ),
    **dict.fromkeys(("ST", "STG", "UTMASTG"), AccessKind.WRITE),
    **dict.fromkeys(("ATOM", "ATOMG", "RED", "REDG", "UTMAREDG", "UBLKRED"), AccessKind.ATOMIC),
    "UBLKCP": AccessKind.WRITE,
}
_SIZES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16}
_BULK_UNIT = 16
_ADDRESS_HIGH_BITS = (1 << 25) - 1
_ADDRESS_LIMIT = _ADDRESS_HIGH_BITS + 1 << WORD_BITS
NOT_BY_POINTER = frozenset({"LDGMC", "SUATOM", "SULD", "SURED", "SUST", "TEX", "TLD", "TLD4", "TXD"})
"""These access global memory through a texture, a surface or a multicast object."""


class Site(NamedTuple):
    kind: AccessKind
    guard: Expression
    address: Expression
    """All 64 bits, without the offset. For a copy of a tile, it is the tensor map's."""
    offset: int
    size: Expression
    alignment: int = 1
    may_be_data: bool = False
    """It is a strong load on whose value no branch or address depends. Libraries bypass L1 with those."""
    coordinates: tuple[Expression, ...] | None = None
    """Of a tile's first element. It is None for any other access."""

    @property
    def expressions(self) -> tuple[Expression, ...]:
        return self.guard, self.address, self.size, *(self.coordinates or ())

    def aligned(self, address: Number) -> Number:
        """Return the address that is accessed, for a value of `address`."""
        return (address + self.offset if self.offset else address) & _ADDRESS_LIMIT - self.alignment


def _joined_words(low: Number, high: Number, *more: Number) -> Number:
    whole = low + ((high & _ADDRESS_HIGH_BITS) << WORD_BITS)
    return whole + _joined_words(*more) if more else whole


def _address(syntax: Syntax, index: int) -> tuple[Expression, int]:
    """Return the sum of the operand's registers, and its offset."""
    operand = syntax.operands[index]
    words: list[Expression] = []
    for place in range(operand.text.startswith("desc"), len(operand.mentions)):
        register, (_, width) = operand.mentions[place].register, address_width(syntax, index, place)
        # A uniform register beside a pair is a pair too.
        is_pair = width == 2 or len(words) > 0
        words += in_register(register), in_register(register, 1) if is_pair else build.ZERO
    return build.on_numbers(_joined_words, *(words or [build.ZERO] * 2)), offset_in(operand)


def _bulk_copy(syntax: Syntax) -> Site | None:
    """`UBLKCP.S.G [to], [from], size` copies to shared memory from global memory."""
    spaces = [each for each in syntax.modifiers if each in ("G", "S")]
    if "G" not in spaces:
        return None
    side = spaces.index("G")
    size = build.on_numbers(
        lambda units: (units & 0xFFFF) * _BULK_UNIT, in_register(syntax.operands[2].register)
    )
    return Site(
        AccessKind.READ if side else _KINDS[syntax.opcode], guard_of(syntax), *_address(syntax, side), size
    )


def _tile_copy(syntax: Syntax) -> Site:
    """The first operand names an address in shared memory, a barrier for a load, and the coordinates."""
    first, (_, width) = syntax.operands[0].register, address_width(syntax, 0, 0)
    places = range(2 if syntax.opcode == "UTMALDG" else 1, width)
    coordinates = tuple(in_register(first, place) for place in places)
    return Site(
        _KINDS[syntax.opcode], guard_of(syntax), *_address(syntax, 1), build.ZERO, coordinates=coordinates
    )


def _is_address(operand: Operand) -> bool:
    return operand.kind is Kind.ADDRESS


def site_of(syntax: Syntax) -> Site | None:
    """It raises LookupError or ValueError for operands that no compiler writes."""
    opcode, modifiers = syntax.opcode, syntax.modifiers
    if opcode not in _KINDS:
        return None
    if opcode.startswith("UBLK"):
        return _bulk_copy(syntax)
    if opcode.startswith("UTMA"):
        return _tile_copy(syntax)
    kind, guard = _KINDS[opcode], guard_of(syntax)
    if kind is not AccessKind.ATOMIC and {"STRONG", "MMIO"} & {*modifiers} and {"GPU", "SYS"} & {*modifiers}:
        kind = AccessKind.SIGNAL
    may_be_data = _KINDS[opcode] is AccessKind.READ and "GPU" in modifiers
    words = max((operand_widths(syntax) or {}).values(), default=1)
    size = next((_SIZES[each] for each in modifiers if each in _SIZES), words * WORD_BYTES)
    # LDGSTS has the global address second. With a false predicate after that, it only writes zeros.
    index = [at for at, each in enumerate(syntax.operands) if _is_address(each)][-1]
    if opcode == "LDGSTS" and syntax.operands[-1].kind is Kind.PREDICATE:
        guard = build.select_predicate(guard, predicate(syntax.operands[-1]), build.FALSE)
    return Site(kind, guard, *_address(syntax, index), build.constant(size), size, may_be_data)

"""How many consecutive registers each operand stands for."""

import re
from collections.abc import Callable, Iterable

from pushtrace.sass.architectures import WARP_SIZE
from pushtrace.sass.ir.syntax import File, Kind, Syntax

_WARP_BITS = 32 * WARP_SIZE
"""In one register of all the threads of a warp."""
_WARPS_IN_A_GROUP = 4
_DOUBLE_TYPES = frozenset({"64", "F64", "S64", "U64"})
_TYPE = re.compile(r"(?:BF|[FSU])\d+")
_VECTOR = re.compile(r"(?:BF|F)(16|32)x(\d)")
_SHAPE = re.compile(r"(\d+)x(\d+)x(\d+)|(16|8)(8)(\d+)")
_ELEMENT_BITS = {"TF32": 32, "S8": 8, "U8": 8, "S4": 4, "U4": 4}
_USUAL_ELEMENT_BITS = {"HMMA": 16, "DMMA": 64, "BMMA": 1}
_DIMENSIONS = re.compile(r"(ARRAY_)?([1-5]D|CUBE)(_ARRAY)?")
_PLAIN_FETCHES = frozenset({"LL", "LZ", "NODEP", "R", "G", "B", "A"})
_SURFACE_ACCESSES = ("SULD", "SUST")
_GROUP_A_REGISTERS = 4
WARPGROUP_PRODUCTS = ("BGMMA", "HGMMA", "IGMMA", "QGMMA")
_TENSOR_COPIES = {"UTMALDG": 2, "UTMASTG": 1, "UTMAREDG": 1, "UTMAPF": 0}
"""How many registers come before the coordinates: an address in shared memory, and a barrier."""
_BULK_COPIES = ("UBLKCP", "UBLKRED")
_GLOBAL_ACCESSES = frozenset(
    {"ATOM", "ATOMG", "CCTL", "LD", "LDG", "LDGMC", "QSPC", "RED", "REDG", "ST", "STG"}
)

Widths = dict[int, int]
"""By the operand's index. One that is missing is a single register."""


def operand_widths(syntax: Syntax) -> Widths | None:
    """Return the widths of the register operands, or None if the instruction's form is not understood."""
    rule = _RULES.get(syntax.opcode)
    if rule is None:
        return {}
    values = [index for index, operand in enumerate(syntax.operands) if operand.kind is not Kind.PREDICATE]
    try:
        widths = rule(syntax)
    except (LookupError, StopIteration):
        return None
    if isinstance(widths, int):
        return dict.fromkeys(values, widths)
    return dict(zip(values, widths, strict=False))


def address_width(syntax: Syntax, index: int, place: int) -> tuple[int, int]:
    """For a register in an operand's brackets, return how many from it are skipped and how many are read."""
    operand = syntax.operands[index]
    mention = operand.mentions[place]
    if place == 0 and operand.text.startswith("gdesc"):
        # The descriptors of A and of B; only B's is read if A is in registers.
        return (0, 4) if index == 1 else (2, 2)
    if "64" in mention.suffixes or (place == 0 and operand.text.lstrip("-~|").startswith(("desc", "cx"))):
        return 0, 2
    if syntax.opcode in _SURFACE_ACCESSES:
        return 0, _dimensions(syntax.modifiers)
    if syntax.opcode in _TENSOR_COPIES:
        return 0, _TENSOR_COPIES[syntax.opcode] + _dimensions(syntax.modifiers) if index == 0 else 2
    if syntax.opcode in _BULK_COPIES:
        # A shared destination comes with a barrier, as a global address does with its upper half.
        return 0, 1 if index == 1 and syntax.modifiers[1:2] == ("S",) else 2
    if syntax.opcode in ("UBLKPF", "UTMACCTL"):
        return 0, 2
    is_global = syntax.opcode in _GLOBAL_ACCESSES or (syntax.opcode == "LDGSTS" and index == 1)
    if is_global and "E" in syntax.modifiers:
        return 0, 1 if mention.register.file is File.GENERAL and "U32" in mention.suffixes else 2
    return 0, 1


def _data(syntax: Syntax) -> int:
    if "128" in syntax.modifiers:
        return 4
    for modifier in syntax.modifiers:
        if vector := _VECTOR.fullmatch(modifier):
            return int(vector[1]) * int(vector[2]) // 32
    return 2 if _DOUBLE_TYPES.intersection(syntax.modifiers) else 1


def _matrices(syntax: Syntax) -> int:
    return int(syntax.modifiers[-1]) if syntax.modifiers[-1] in ("2", "4") else 1


def _dimensions(words: Iterable[str]) -> int:
    """Return how many coordinates an access takes. An array's layer is one more."""
    match = next(filter(None, map(_DIMENSIONS.fullmatch, words)), None)
    if match is None:
        return 1
    return (3 if match[2] == "CUBE" else int(match[2][0])) + bool(match[1] or match[3])


def _texture(syntax: Syntax) -> tuple[int, ...]:
    """`TEX.LL R10, R8, R4, R6, UR4, 0x0, 2D, 0x7`: the channels fill the second result, then the first."""
    texts = [operand.text for operand in syntax.operands]
    if syntax.operands[0].kind is Kind.PREDICATE or not _PLAIN_FETCHES.issuperset(syntax.modifiers):
        raise LookupError
    channels = int(texts[-1], 16).bit_count() if texts[-1].startswith("0x") else 4
    sources = (2 if text.startswith("UR") else 1 for text in texts[3:])
    return max(1, channels - 2), min(2, channels), _dimensions(texts), *sources


def _surface(syntax: Syntax) -> tuple[int, ...]:
    if "D" not in syntax.modifiers:
        raise LookupError
    return _data(syntax), _data(syntax)


def _multiply_add(syntax: Syntax) -> tuple[int, ...]:
    if "WIDE" in syntax.modifiers:
        return 2, 1, 1, 2
    return (1, 1, 1, 2) if "HI" in syntax.modifiers else ()


def _conversion(syntax: Syntax) -> tuple[int, ...]:
    """A type that is not printed has 32 bits."""
    types = [modifier for modifier in syntax.modifiers if _TYPE.fullmatch(modifier)]
    floats, integers = [each for each in types if "F" in each], [each for each in types if "F" not in each]
    result, source = {
        "F2F": (types[:1], types[-1:]),
        "FRND": (types, types),
        "F2I": (integers, floats),
        "I2F": (floats, integers),
    }[syntax.opcode]
    return tuple(2 if _DOUBLE_TYPES.intersection(side) else 1 for side in (result, source))


def _shape(syntax: Syntax) -> tuple[int, ...]:
    match = next(filter(None, map(_SHAPE.fullmatch, syntax.modifiers)))
    return tuple(int(size) for size in match.groups() if size)


def _accumulator_bits(syntax: Syntax) -> int:
    if syntax.opcode == "DMMA":
        return 64
    return 16 if syntax.opcode[0] in "HQ" and "F32" not in syntax.modifiers else 32


def _warp_product(syntax: Syntax) -> tuple[int, ...]:
    """D = A B + C, with each matrix spread evenly over the warp. A sparse A is half its size."""
    m, n, k = _shape(syntax)
    named = [_ELEMENT_BITS[modifier] for modifier in syntax.modifiers if modifier in _ELEMENT_BITS]
    bits = named[0] if named else _USUAL_ELEMENT_BITS[syntax.opcode]
    a_bits = m * k * bits // (2 if "SP" in syntax.modifiers else 1)
    accumulator = m * n * _accumulator_bits(syntax) // _WARP_BITS
    return accumulator, max(1, a_bits // _WARP_BITS), max(1, k * n * bits // _WARP_BITS), accumulator


def _group_product(syntax: Syntax) -> tuple[int, ...]:
    m, n, _ = _shape(syntax)
    accumulator = m * n * _accumulator_bits(syntax) // (_WARP_BITS * _WARPS_IN_A_GROUP)
    if syntax.operands[1].kind is Kind.REGISTER:
        return accumulator, _GROUP_A_REGISTERS, 1, accumulator
    return accumulator, 1, accumulator


def _transaction_barrier(syntax: Syntax) -> int | tuple[int, ...]:
    """A barrier's state has 64 bits; a count or a phase has 32."""
    if "EXCH" in syntax.modifiers or "LD" in syntax.modifiers:
        return 2
    return (2,) if "ARRIVE" in syntax.modifiers else ()


def _match(syntax: Syntax) -> tuple[int, ...]:
    return 1, _data(syntax)


def _special_register(syntax: Syntax) -> int:
    return 1 if "32" in syntax.modifiers else 2


def _pairs(_syntax: Syntax) -> int:
    return 2


_RULES: dict[str, Callable[[Syntax], int | tuple[int, ...]]] = {
    **dict.fromkeys(("LD", "LDC", "LDG", "LDL", "LDS", "ULDC", "ST", "STAS", "STG", "STL", "STS"), _data),
    **dict.fromkeys(("ATOM", "ATOMG", "ATOMS", "LDGMC", "RED", "REDAS", "REDG"), _data),
    **dict.fromkeys(("BMOV", "LDCU", "MOV", "UIADD3", "UMOV"), _data),
    **dict.fromkeys(("LDSM", "STSM"), _matrices),
    **dict.fromkeys(("DADD", "DFMA", "DMUL", "DSETP"), _pairs),
    **dict.fromkeys(("BRX", "BRXU", "CALL", "JMX", "JMXU", "LEPC", "RET", "ULEPC"), _pairs),
    **dict.fromkeys(("IMAD", "UIMAD"), _multiply_add),
    **dict.fromkeys(("F2F", "F2I", "FRND", "I2F"), _conversion),
    **dict.fromkeys(("BMMA", "DMMA", "HMMA", "IMMA"), _warp_product),
    **dict.fromkeys(WARPGROUP_PRODUCTS, _group_product),
    **dict.fromkeys(("TEX", "TLD", "TLD4"), _texture),
    **dict.fromkeys(_SURFACE_ACCESSES, _surface),
    "CS2R": _special_register,
    "MATCH": _match,
    "SYNCS": _transaction_barrier,
}

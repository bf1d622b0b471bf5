"""A class's methods, with their fields and the names of the fields' values."""

import copy
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from tools.extract.defines import BitField, defines
from tools.extract.sources import ExtractionError

METHOD_SPACE = 0x4000
LONGEST_ARRAY = 256

_BIT_RANGE = re.compile(r"(\d+):(\d+)")
_ARRAY = re.compile(r"\((0x[0-9a-fA-F]+)\+\([ij]\)\*(\d+)\)")
# A host class's header also describes the ring's entries and the packet headers.
_NOT_A_METHOD = re.compile(r"GP_ENTRY|DMA_|NUMBER_OF_SUBCHANNELS|TYPEDEF")
# A synonym for a value of MEM_OP_D, which the headers spell with the name of the method that once held it.
_STRAY_SYNONYM = "MEM_OP_B_OPERATION_L2_INVALIDATE_CLEAN_LINES"


@dataclass
class MethodFacts:
    offset: int
    stride: int = 0
    fields: dict[str, BitField] = field(default_factory=dict)


def parse(text: str, class_number: int) -> dict[str, MethodFacts]:
    methods: dict[str, MethodFacts] = {}
    method_name = ""
    last_field: tuple[str, BitField] | None = None
    for define in defines(text, f"NV{class_number:04X}_"):
        if _NOT_A_METHOD.match(define.name) or define.name == _STRAY_SYNONYM:
            continue
        number = define.number
        if (bits := _BIT_RANGE.fullmatch(define.body)) and define.name.startswith(f"{method_name}_"):
            last_field = (f"{define.name}_", BitField(int(bits[1]), int(bits[2])))
            methods[method_name].fields[define.name.removeprefix(f"{method_name}_")] = last_field[1]
        elif array := _ARRAY.fullmatch(define.body):
            method_name, last_field = define.name, None
            methods[method_name] = MethodFacts(int(array[1], 16), int(array[2]))
        elif number is None:
            raise ExtractionError(f"class {class_number:#x}: cannot place {define.name} {define.body}")
        elif last_field and define.name.startswith(last_field[0]) and _fits(number, last_field[1]):
            # Of two names for one value, the first stands.
            last_field[1].enums.setdefault(number, define.name.removeprefix(last_field[0]))
        elif number % 4 or number >= METHOD_SPACE or number in (m.offset for m in methods.values()):
            raise ExtractionError(f"class {class_number:#x}: {define.name} is neither a value nor a method")
        else:
            method_name, last_field = define.name, None
            methods[method_name] = MethodFacts(number)
    return methods


def _fits(number: int, bits: BitField) -> bool:
    """SET_SEMAPHORE_PAYLOAD_UPPER could be read as a value of a field of the method before it."""
    return number < 1 << (bits.high - bits.low + 1)


def inherit(partial: Mapping[str, MethodFacts], parent: Mapping[str, MethodFacts]) -> dict[str, MethodFacts]:
    """Fill the gaps of a partial header from an earlier class. What the partial one says stands."""
    taken = {method.offset for name, method in partial.items() if name not in parent}
    merged = {name: copy.deepcopy(method) for name, method in parent.items() if method.offset not in taken}
    for name, method in partial.items():
        fields = merged[name].fields if name in merged else {}
        for field_name, bits in method.fields.items():
            inherited = fields[field_name].enums if field_name in fields else {}
            fields[field_name] = BitField(bits.high, bits.low, inherited | bits.enums)
        merged[name] = MethodFacts(method.offset, method.stride, fields)
    return merged


def _array_length(array: MethodFacts, methods: Mapping[str, MethodFacts]) -> int:
    """The headers give no lengths, so an array ends at the first slot where another method starts."""
    starts = {method.offset for method in methods.values()}
    slots = range(array.offset, METHOD_SPACE, array.stride)[:LONGEST_ARRAY]
    return next((index for index, slot in enumerate(slots) if index and slot in starts), len(slots))


def as_json(methods: Mapping[str, MethodFacts]) -> dict[str, object]:
    table: dict[str, object] = {}
    for name, method in sorted(methods.items(), key=lambda item: item[1].offset):
        shape = {"stride": method.stride, "length": _array_length(method, methods)} if method.stride else {}
        fields = {field_name: bits.as_json() for field_name, bits in method.fields.items()}
        table[name] = {"offset": method.offset, **shape, "fields": fields}
    return table

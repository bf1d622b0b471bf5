"""The layouts of launch descriptors (QMDs), with arrays spelled out."""

import re
from collections.abc import Iterator

from tools.extract.defines import BitField, Define, defines
from tools.extract.sources import ExtractionError

_BIT = r"\(?(\d+)(?:\+\(i\)\*(\d+)\))?"
_BIT_RANGE = re.compile(rf"MW\({_BIT}:{_BIT}\)")

# The headers give no lengths. These are the counts of the numbered fields that go with each array
# (RELEASE_SEMAPHORE2_*), or of the elements that fit before the next field. The first match stands.
_ARRAY_LENGTHS = (
    ("V05_01", "RELEASE_", 1),
    ("V05_01", "SUB_TASK_", 5),
    ("", "RELEASE_", 3),
    ("", "CONSTANT_BUFFER_", 8),
    ("", "DEPENDENT_QMD_", 2),
    ("V04_01", "TPC_DISABLE_MASK", 4),
    ("", "TPC_DISABLE_MASK", 8),
)


def _elements(define: Define, version: str) -> Iterator[tuple[str, BitField]]:
    match = _BIT_RANGE.fullmatch(define.body)
    if not match:
        raise ExtractionError(f"QMD {version}: cannot read {define.name} {define.body}")
    high, low, stride = int(match[1]), int(match[3]), int(match[2] or 0)
    if not define.indices:
        yield define.name, BitField(high, low)
        return
    lengths = [
        n for only, prefix, n in _ARRAY_LENGTHS if only in ("", version) and define.name.startswith(prefix)
    ]
    if not lengths:
        raise ExtractionError(f"QMD {version}: add the length of {define.name} to tools/extract/qmds.py")
    for index in range(lengths[0]):
        yield f"{define.name}({index})", BitField(high + index * stride, low + index * stride)


def parse(text: str, class_number: int, version: str) -> dict[str, BitField]:
    """The fields of one version, such as V04_00, in the order of their bits."""
    fields: dict[tuple[int, int], tuple[str, BitField]] = {}
    prefix = ""
    elements: list[tuple[str, BitField]] = []
    for define in defines(text, f"NV{class_number:04X}_QMD{version}_"):
        if (number := define.number) is None:
            # Some bits are named twice: numbered, and again as an array (or an array of arrays).
            prefix = f"{define.name}_"
            elements = list(_elements(define, version)) if len(define.indices) < 2 else []
            for name, bits in elements:
                fields.setdefault((bits.low, bits.high), (name, bits))
        elif define.name.startswith(prefix):
            for _, bits in elements:
                bits.enums.setdefault(number, define.name.removeprefix(prefix))
        else:
            raise ExtractionError(f"QMD {version}: {define.name} belongs to no field")
    return dict(fields[key] for key in sorted(fields))

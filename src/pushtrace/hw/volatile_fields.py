"""The methods and QMD fields that differ between two runs of one program, and so are never compared."""

import functools
import re

from pushtrace.hw.fields import covered_bits
from pushtrace.hw.packets import Form
from pushtrace.hw.qmd import layout_of

_UNCOMPARED_WORDS = re.compile(
    "|".join(
        (
            # Addresses and counters
            r"OFFSET_(IN|OUT).*|SEND_PCAS_[AB]|SET_INLINE_QMD_ADDRESS_[AB]|SET_PROGRAM_REGION_[AB]",
            r"SEM_(ADDR|PAYLOAD)_(LO|HI)|SEMAPHORE[ABC]|MEM_OP_[ABC]",
            r"SET_(REPORT_|I2M_)?SEMAPHORE_([ABC]|PAYLOAD.*|ADDRESS.*)",
            r"SET_SHADER_(SHARED|LOCAL)_MEMORY(_WINDOW)?(_[AB])?|SET_TRAP_HANDLER(_[AB])?",
            r"SET_(TEX_HEADER_POOL|TEX_SAMPLER_POOL|VALID_SPAN_OVERFLOW_AREA|RENDER_ENABLE|NOTIFY)_[AB]",
            r"SET_MME_MEM_ADDRESS_[AB]",
            # The program's data
            r"LOAD_INLINE_DATA|SET_REMAP_CONST_[AB]|CALL_MME_(MACRO|DATA)|NOP|NO_OPERATION",
            # Compared as a part of the operation
            r"LOAD_INLINE_QMD_DATA|PITCH_(IN|OUT)|LINE_COUNT|LINE_LENGTH_IN",
        )
    )
)
_BLANKED_BY_REDACTION = ("", "LOAD_MME_INSTRUCTION_RAM")
_UNCOMPARED_FIELDS = re.compile(
    r"ADDR|_POINTER|PAYLOAD(_LOWER|_UPPER)?$|LATCH_ID|CORRELATION_ID$|DEBUG_ID|CWD_REFERENCE_COUNT_ID"
)


@functools.cache
def has_compared_words(method: str, is_control: bool, is_redacted: bool) -> bool:
    """`method` is empty for one without a name. `is_redacted` says that either side is."""
    if is_control:
        return method not in ("", Form.END_PB_SEGMENT.name)
    if is_redacted and method in _BLANKED_BY_REDACTION:
        return False
    return not _UNCOMPARED_WORDS.fullmatch(method.partition("(")[0])


def volatile_qmd_bits(version: str) -> int:
    """The bits that no field covers are not among them."""
    fields = layout_of(version).fields
    return covered_bits(field for name, field in fields.items() if _UNCOMPARED_FIELDS.search(name))

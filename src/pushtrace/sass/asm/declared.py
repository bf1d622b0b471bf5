"""Checks that an instruction uses only what its cubin declares. Otherwise it would load, and misbehave."""

import re
from typing import NamedTuple

from pushtrace.hw.constant_bank import ARGUMENTS_OFFSET
from pushtrace.sass.ir.syntax import mnemonic_of
from pushtrace.sass.ir.widths import WARPGROUP_PRODUCTS

PARAMETERS_OFFSET = ARGUMENTS_OFFSET["hopper"]
_ONLY_IN_SM_90A = ("USETMAXREG", *WARPGROUP_PRODUCTS)

_BANK_0 = re.compile(r"\bc\[0(?:x0+)?\]\[(0x[0-9a-fA-F]+|[1-9]\d*)\]")


def parameter_bytes_read(text: str) -> int:
    """Return how many bytes of parameters there must be for this instruction."""
    if not (read := _BANK_0.search(text)):
        return 0
    width = 8 if ".64" in mnemonic_of(text) else 4
    return max(0, int(read[1], 0) + width - PARAMETERS_OFFSET)


class MissingDeclaration(NamedTuple):
    what: str
    cure: str
    """In the listing."""


class Declared(NamedTuple):
    arch: str
    parameter_bytes: int
    has_stack: bool
    has_mbarriers: bool

    def missing(self, text: str, opcode: str) -> MissingDeclaration | None:
        end = PARAMETERS_OFFSET + self.parameter_bytes
        if opcode in _ONLY_IN_SM_90A and not self.arch.endswith("a"):
            return MissingDeclaration(f"{self.arch} has no {opcode}", "write `.arch sm_90a`")
        if (read := _BANK_0.search(text)) and int(read[1], 0) >= end:
            return MissingDeclaration(
                f"{read[0]} is past the parameters, which end at {end:#x}", "add a .param"
            )
        if opcode in ("LDL", "STL") and not self.has_stack:
            return MissingDeclaration("this uses the stack, and there is none", "add `.stack BYTES`")
        if opcode == "SYNCS" and not self.has_mbarriers:
            return MissingDeclaration("this uses an mbarrier, and none is declared", "add `.mbarriers COUNT`")
        return None

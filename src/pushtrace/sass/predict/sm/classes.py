"""Which pipeline or queue each instruction takes. The times are in the machine description."""

import enum
from typing import NamedTuple

from pushtrace.sass.ir.operation import GENERAL_REGISTERS, Operation
from pushtrace.sass.ir.syntax import Kind
from pushtrace.sass.ir.units import is_matrix


class IssueResource(enum.IntEnum):
    """What must be free for an instruction to issue. The pipelines come first."""

    NONE = 0
    ALU = enum.auto()
    UNIFORM = enum.auto()
    DOUBLE = enum.auto()
    MATRIX = enum.auto()
    """One pipeline with DOUBLE."""
    HEAVY = enum.auto()
    """The half of the FMA unit that also multiplies integers."""
    EITHER_FMA = enum.auto()
    BOTH_FMAS = enum.auto()
    SPECIAL_QUEUE = enum.auto()
    MEMORY_QUEUE = enum.auto()
    CONSTANT_QUEUE = enum.auto()
    PRODUCT_QUEUE = enum.auto()


PIPELINES = range(IssueResource.ALU, IssueResource.SPECIAL_QUEUE)
QUEUE_NAMES = {
    IssueResource.SPECIAL_QUEUE: "special",
    IssueResource.MEMORY_QUEUE: "memory",
    IssueResource.CONSTANT_QUEUE: "constant",
}


class InstructionClass(NamedTuple):
    name: str
    resource: IssueResource
    is_asynchronous: bool = False
    """It takes the queue or pipeline of the class with this name, and the rest from `Asynchronous`."""


FP32 = InstructionClass("FP32", IssueResource.EITHER_FMA)
BARRIER = InstructionClass("barrier", IssueResource.CONSTANT_QUEUE)
SHARED_LOAD = InstructionClass("shared load", IssueResource.MEMORY_QUEUE)
_SHARED_ATOMIC = InstructionClass("shared atomic", IssueResource.MEMORY_QUEUE)
GLOBAL_LOAD = InstructionClass("global load", IssueResource.MEMORY_QUEUE)
GLOBAL_STORE = InstructionClass("global store", IssueResource.MEMORY_QUEUE)
CONSTANT_LOAD = InstructionClass("constant load", IssueResource.CONSTANT_QUEUE)
INDEXED_CONSTANT_LOAD = InstructionClass("indexed constant load", IssueResource.CONSTANT_QUEUE)
WIDE_MULTIPLY = InstructionClass("wide multiply", IssueResource.HEAVY)
ALU = InstructionClass("ALU", IssueResource.ALU)
_HEAVY = InstructionClass("integer multiply", IssueResource.HEAVY)
_DOUBLE = InstructionClass("FP64", IssueResource.DOUBLE)
_SPECIAL = InstructionClass("special function", IssueResource.SPECIAL_QUEUE)
_SPECIAL_OF_A_PAIR = InstructionClass("conversion from 64 bits", IssueResource.SPECIAL_QUEUE)

_CONTROL = InstructionClass("control", IssueResource.NONE)
_SHARED_STORE = InstructionClass("shared store", IssueResource.MEMORY_QUEUE)
GROUP_PRODUCT = InstructionClass("control", IssueResource.PRODUCT_QUEUE, is_asynchronous=True)

_ASYNCHRONOUS = {
    GROUP_PRODUCT: "HGMMA IGMMA QGMMA",
    _CONTROL: "ACQBULK CGAERRBAR ENDCOLLECTIVE ERRBAR NANOSLEEP PREEXIT UCGABAR_WAIT WARPGROUP",
    ALU: "ELECT",
    SHARED_LOAD: "SYNCS B2R",
    _SHARED_STORE: """CCTL FENCE MEMBAR STAS UBLKCP UBLKPF UBLKRED UTMACCTL UTMACMDFLUSH UTMALDG UTMAPF
        UTMAREDG UTMASTG""",
    GLOBAL_LOAD: "ARRIVES ATOM ATOMG LDGDEPBAR LDGSTS",
    GLOBAL_STORE: "RED REDG",
    CONSTANT_LOAD: "UCGABAR_ARV USETMAXREG USETSHMSZ",
}
_OPCODES = {
    **{kind._replace(is_asynchronous=True): opcodes for kind, opcodes in _ASYNCHRONOUS.items()},
    FP32: "FADD FFMA FMUL",
    ALU: "HMNMX2 HSET2 HSETP2",
    _CONTROL: "BRA BREAK BSSY BSYNC CALL DEPBAR EXIT NOP RET WARPSYNC YIELD",
    InstructionClass("range check", IssueResource.SPECIAL_QUEUE): "FCHK",
    SHARED_LOAD: "LDS LDSM",
    _SHARED_STORE: "STS STSM",
    _SHARED_ATOMIC: "ATOMS",
    InstructionClass("shuffle", IssueResource.MEMORY_QUEUE): "SHFL",
    InstructionClass("system register", IssueResource.MEMORY_QUEUE): "S2R",
    GLOBAL_LOAD: "LD LDG LDL",
    GLOBAL_STORE: "ST STG STL",
    InstructionClass("uniform system register", IssueResource.CONSTANT_QUEUE): "S2UR",
    InstructionClass("warp reduction", IssueResource.CONSTANT_QUEUE): "REDUX",
    InstructionClass("match", IssueResource.CONSTANT_QUEUE): "MATCH",
    BARRIER: "BAR",
}
_BY_OPCODE = {opcode: kind for kind, opcodes in _OPCODES.items() for opcode in opcodes.split()}
_BY_UNIT = {
    **dict.fromkeys(("alu", "vote", "CS2R", "R2UR"), ALU),
    **dict.fromkeys(("fma", "HADD2.F32"), _HEAVY),
    **dict.fromkeys(("double", "HFMA2.MMA"), _DOUBLE),
    "wide": WIDE_MULTIPLY,
    "half": InstructionClass("FP16", IssueResource.BOTH_FMAS),
    "uniform": InstructionClass("uniform", IssueResource.UNIFORM),
    "uniform-move": InstructionClass("uniform move", IssueResource.NONE),
}
_UNMEASURED = {
    # How often their loops go round depends on the other warps.
    **dict.fromkeys(("ATOM", "ATOMG", "ATOMS"), frozenset({"CAS", "CAST"})),
    **dict.fromkeys(("HGMMA", "IGMMA", "QGMMA"), frozenset({"SP"})),
    "MEMBAR": frozenset({"VC"}),
}
_SAME_TIMING = (".BF16", ".U8", ".S8")


def class_of(operation: Operation) -> InstructionClass | None:
    """Return the operation's class, or None if it is not modelled."""
    opcode, unit = operation.syntax.opcode, operation.unit
    registers = (operation.reads & GENERAL_REGISTERS).bit_count()
    if not _UNMEASURED.get(opcode, frozenset()).isdisjoint(operation.syntax.modifiers):
        return None
    if opcode in _BY_OPCODE:
        return _BY_OPCODE[opcode]
    if is_matrix(unit):
        name = unit.name
        for modifier in _SAME_TIMING:
            name = name.replace(modifier, "")
        return InstructionClass(name, IssueResource.MATRIX)
    if unit.name == "special":
        return _SPECIAL_OF_A_PAIR if registers > 1 else _SPECIAL
    if opcode == "LDC":
        return INDEXED_CONSTANT_LOAD if registers else CONSTANT_LOAD
    return _BY_UNIT.get(unit.name)


def reads_clock(operation: Operation) -> bool:
    operands = operation.syntax.operands
    return any(each.kind is Kind.OTHER and each.text == "SR_CLOCKLO" for each in operands)

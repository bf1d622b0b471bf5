"""The rules that one word or one QMD must keep, whatever came before it."""

import functools
import math
from collections.abc import Iterator

from pushtrace.hw.classes import MethodSpec
from pushtrace.hw.fields import Field
from pushtrace.hw.qmd import Qmd, layout_of

# CUDA's limits, which are the same from Turing to Blackwell.
_MOST_THREADS = 1024
_DEEPEST_BLOCK = 64
_MOST_REGISTERS = 255
_REGISTER_FILE = 65536
_WARP_THREADS = 32
_MOST_SHARED_BYTES = 228 << 10
_MOST_CLUSTER_BLOCKS = 16
_INSTRUCTION_BYTES = 16


def reduction_name(operation: int | str, sign: int | str) -> str:
    """One spelling for what each engine names in its own way: RED_ADD, IADD or ADD."""
    name = str(operation).removeprefix("RED_")
    name = name[1:] if name in ("IMIN", "IMAX", "IXOR", "IAND", "IOR", "IADD") else name
    is_signed = name in ("MIN", "MAX") and str(sign).startswith("SIGNED")
    return f"signed {name.lower()}" if is_signed else name.lower()


def closed_fields(fields: tuple[Field, ...]) -> tuple[Field, ...]:
    """The fields that take only their named values.

    A header that names a single value gives a special case, not a list. Fields that share bits are
    alternatives, of which only one is in force.
    """
    return tuple(
        field
        for field in fields
        if 1 < len(field.enums) <= field.mask
        and not any(
            other is not field and other.mask << other.low & field.mask << field.low for other in fields
        )
    )


def spare_bits(spec: MethodSpec) -> int:
    """The bits that a method's word must not have. A method with no fields at all is not described."""
    return ~spec.covered & 0xFFFF_FFFF if spec.fields else 0


def spare_bits_problem(method: str, bits: int) -> str:
    return f"{method} sets bits {bits:#x}, which none of its fields has"


def value_problems(spec: MethodSpec, closed: tuple[Field, ...], word: int) -> Iterator[str]:
    if bits := word & spare_bits(spec):
        yield spare_bits_problem(spec.name, bits)
    for field in closed:
        if field.number(word) not in field.enums:
            yield f"{spec.name} has {field.name} = {field.number(word)}, which the class does not define"


@functools.cache
def _closed_qmd_fields(version: str) -> tuple[Field, ...]:
    return closed_fields(tuple(layout_of(version).fields.values()))


def qmd_problems(qmd: Qmd) -> Iterator[str]:
    """Each is the end of a sentence that starts with the QMD."""
    bits = int.from_bytes(qmd.data, "little")
    if unknown := qmd.unknown_bits:
        yield f"sets bit {(unknown & -unknown).bit_length() - 1}, which no field of {qmd.version} has"
    for field in _closed_qmd_fields(qmd.version):
        # A field left at 0 is one that the QMD does not use.
        if (number := field.number(bits)) and number not in field.enums:
            yield f"has {field.name} = {number}, which {qmd.version} does not define"
    if 0 in qmd.cluster:
        yield f"has an empty cluster, {qmd.cluster}"
    if qmd.runs_kernel:
        yield from _kernel_problems(qmd)


def _kernel_problems(qmd: Qmd) -> Iterator[str]:
    threads = math.prod(qmd.block)
    if not threads:
        yield f"has a grid, but an empty block, {qmd.block}"
    elif threads > _MOST_THREADS or qmd.block[2] > _DEEPEST_BLOCK:
        yield f"has a block of {qmd.block}: the limit is {_MOST_THREADS:,} threads, {_DEEPEST_BLOCK} deep"
    elif qmd.registers > _MOST_REGISTERS:
        yield f"asks for {qmd.registers} registers a thread: the limit is {_MOST_REGISTERS}"
    elif (needed := qmd.registers * math.ceil(threads / _WARP_THREADS) * _WARP_THREADS) > _REGISTER_FILE:
        yield f"needs {needed:,} registers for a block: an SM has {_REGISTER_FILE:,}"
    if qmd.shared_bytes > _MOST_SHARED_BYTES:
        yield f"asks for {qmd.shared_bytes:,} bytes of shared memory: no SM has over {_MOST_SHARED_BYTES:,}"
    if math.prod(qmd.cluster) > _MOST_CLUSTER_BLOCKS:
        yield f"has a cluster of {qmd.cluster}: the limit is {_MOST_CLUSTER_BLOCKS} blocks"
    # V02_02 can name its code by an offset from a base that is set elsewhere.
    if not qmd.program and "PROGRAM_OFFSET" not in layout_of(qmd.version).fields:
        yield "runs a kernel, but has no program address"
    elif qmd.program % _INSTRUCTION_BYTES:
        yield f"has its program at {qmd.program:#x}, which is not the start of an instruction"

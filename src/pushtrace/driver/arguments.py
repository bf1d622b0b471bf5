"""From Python's values to the bytes that a kernel or a buffer takes."""

import struct
from collections.abc import Sequence

import numpy as np

from pushtrace.driver.buffer import Buffer, Data, bytes_of
from pushtrace.errors import PushtraceError
from pushtrace.sass.cubin import KernelInfo

Argument = Buffer | Data | int | float | None

_POINTER_BYTES = 8
_FLOAT_FORMATS = {2: "<e", 4: "<f", 8: "<d"}


def _encode(argument: Argument, size: int) -> bytes | memoryview:
    """A cubin gives each parameter's size, but not its type. So Python's numbers take the size."""
    if argument is None or isinstance(argument, Buffer):
        return (0 if argument is None else argument.address).to_bytes(_POINTER_BYTES, "little")
    if not isinstance(argument, int | float) or isinstance(argument, np.generic):
        return bytes_of(argument)
    if isinstance(argument, int):
        return argument.to_bytes(size, "little", signed=argument < 0)
    return struct.pack(_FLOAT_FORMATS.get(size, "<d"), argument)


def pack_arguments(kernel: KernelInfo, arguments: Sequence[Argument]) -> bytes:
    if len(arguments) != len(kernel.parameters):
        sizes = ", ".join(str(parameter.size) for parameter in kernel.parameters)
        raise PushtraceError(
            f"{kernel.name} takes {len(kernel.parameters)} arguments ({sizes or 0} bytes), "
            f"not {len(arguments)}: give each, and None for a null pointer"
        )
    packed = bytearray(max((offset + size for offset, size in kernel.parameters), default=0))
    for number, (argument, (offset, size)) in enumerate(zip(arguments, kernel.parameters, strict=True), 1):
        try:
            data = _encode(argument, size)
        except OverflowError:
            data = b""
        if len(data) != size:
            given = f"this {type(argument).__name__}" if data else repr(argument)
            raise PushtraceError(
                f"argument {number} of {kernel.name} has {size} bytes, which {given} does not fit: "
                "give a Buffer for a pointer, and otherwise a value of that size"
            )
        packed[offset : offset + size] = data
    return bytes(packed)

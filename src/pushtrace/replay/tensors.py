"""Converting between NumPy arrays and the bytes of a step's inputs and outputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pushtrace.capsule.blobs import Bytes
from pushtrace.capsule.manifest import Area, Step, Tensor
from pushtrace.errors import PushtraceError

_BFLOAT16 = "bfloat16"
_LOW_HALF = 0xFFFF


def lines_of(area: Area, span: Bytes) -> bytes:
    """The bytes of an area, out of all that lies from its first byte to its last."""
    return np.ndarray((area.lines, area.width), np.uint8, span, 0, (area.pitch, 1)).tobytes()


def _stored_as(tensor: Tensor) -> np.dtype[Any]:
    """NumPy lacks bfloat16 and the 8-bit floats, so those are held as their bits."""
    return np.dtype(
        f"u{tensor.item_bytes}" if tensor.dtype.startswith((_BFLOAT16, "float8")) else tensor.dtype
    )


def elements_of(tensor: Tensor, span: Bytes) -> NDArray[Any]:
    """A view of the bytes at `tensor.addresses`."""
    if not tensor.addresses:
        return np.empty(tensor.shape, _stored_as(tensor))
    return np.ndarray(
        tensor.shape, _stored_as(tensor), span, tensor.address - tensor.addresses.start, tensor.strides
    )


def owning_their_addresses(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Those that have no gaps between their elements, and share no byte with another."""
    starts, ends = (
        np.array([(each.addresses.start, each.addresses.stop) for each in tensors.values()]).reshape(-1, 2).T
    )
    return {
        name: each
        for (name, each), start, end in zip(tensors.items(), starts, ends, strict=True)
        if end - start <= np.prod(each.shape) * each.item_bytes
        and ((starts < end) & (start < ends)).sum() == 1
    }


def as_result(tensor: Tensor, elements: NDArray[Any]) -> NDArray[Any]:
    """An array of the caller's own. Every bfloat16 is a float32, which NumPy can compute with."""
    if tensor.dtype == _BFLOAT16:
        bits = elements.astype(np.uint32, order="C")
        bits <<= 16
        return bits.view(np.float32)
    return elements.copy()


def describe(tensor: Tensor) -> str:
    return f"{tensor.dtype}[{', '.join(map(str, tensor.shape))}]"


def _converted(tensor: Tensor, value: object) -> NDArray[Any] | None:
    """None if the value has another type. Python's numbers have no width, so they only have to fit."""
    stored, given = _stored_as(tensor), np.asarray(value)
    given = given.astype(given.dtype.newbyteorder("="), copy=False) if given.dtype.kind != "V" else given
    wanted = np.dtype(np.float32) if tensor.dtype == _BFLOAT16 else stored
    if (
        not hasattr(value, "dtype")
        and np.can_cast(given.dtype, wanted, "unsafe")
        and given.dtype.kind in "biufc"
    ):
        with np.errstate(all="ignore"):
            narrowed = given.astype(wanted) if given.dtype.kind != "c" or wanted.kind == "c" else given
        given = narrowed if np.array_equal(narrowed, given, equal_nan=True) else given
    if given.dtype == stored:
        return given
    if (
        stored.name != tensor.dtype
        and given.itemsize == stored.itemsize
        and given.dtype.name.startswith((tensor.dtype, "void"))
    ):
        return given.view(stored)
    if tensor.dtype == _BFLOAT16 and given.dtype == wanted and not (given.view(np.uint32) & _LOW_HALF).any():
        return np.asarray(given.view(np.uint32) >> 16).astype(stored)
    return None


def as_input(what: str, tensor: Tensor, value: object) -> NDArray[Any]:
    """The elements to store, or an error if the value does not have the input's shape and type."""
    try:
        elements, given = _converted(tensor, value), np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise PushtraceError(
            f"{what} is not an array ({error}): give a NumPy array of {describe(tensor)}"
        ) from None
    if elements is None or elements.shape != tensor.shape:
        hint = ", as float32 values that bfloat16 holds exactly, or as uint16 bits" * (
            tensor.dtype == _BFLOAT16
        )
        raise PushtraceError(
            f"{what} is {given.dtype.name}[{', '.join(map(str, given.shape))}]: give {describe(tensor)}{hint}"
        )
    is_repeated = [
        stride == 0 and size > 1 for size, stride in zip(tensor.shape, tensor.strides, strict=True)
    ]
    if any((elements != elements.take([0], axis)).any() for axis in np.flatnonzero(is_repeated).tolist()):
        raise PushtraceError(
            f"{what} was a broadcast array when it was frozen: freeze it with a contiguous one"
        )
    return elements


def checked_inputs(step: Step, values: Mapping[str, object]) -> dict[str, NDArray[Any]]:
    for name in values.keys() - step.inputs.keys():
        cure = (
            f"choose among {', '.join(step.inputs)}"
            if step.inputs
            else "freeze it with `pushtrace.step` and its inputs"
        )
        raise PushtraceError(f"step {step.name!r} has no input {name!r}: {cure}")
    return {
        name: as_input(f"input {name!r} of step {step.name!r}", step.inputs[name], value)
        for name, value in values.items()
    }

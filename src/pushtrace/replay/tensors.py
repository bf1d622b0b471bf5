"""Converting between NumPy arrays and the bytes of a step's inputs and outputs."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pushtrace.capsule.blobs import Bytes
from pushtrace.capsule.manifest import Area, Step, Tensor
from pushtrace.errors import PushtraceError

_BFLOAT16, _FLOAT8 = "bfloat16", "float8"
_LOW_HALF = 0xFFFF
_OTHER_FORMS = {_BFLOAT16: ", as float32 values that bfloat16 holds exactly, or as uint16 bits"}


def lines_of(area: Area, span: Bytes) -> bytes:
    """The bytes of an area, out of all that lies from its first byte to its last."""
    return np.ndarray((area.lines, area.width), np.uint8, span, 0, (area.pitch, 1)).tobytes()


def _stored_as(tensor: Tensor) -> np.dtype[Any]:
    """NumPy lacks bfloat16 and the 8-bit floats, so those are held as their bits."""
    return np.dtype(
        f"u{tensor.item_bytes}" if tensor.dtype.startswith((_BFLOAT16, _FLOAT8)) else tensor.dtype
    )


def elements_of(tensor: Tensor, span: Bytes) -> NDArray[Any]:
    """A view of the bytes at `tensor.addresses`."""
    if not tensor.addresses:
        return np.empty(tensor.shape, _stored_as(tensor))
    return np.ndarray(
        tensor.shape, _stored_as(tensor), span, tensor.address - tensor.addresses.start, tensor.strides
    )


def _has_gaps(tensor: Tensor) -> bool:
    reach = tensor.item_bytes
    for stride, size in sorted(zip(map(abs, tensor.strides), tensor.shape, strict=True)):
        if size > 1 and stride > reach:
            return True
        reach += (size - 1) * stride
    return False


def contiguous(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Those that have no gaps between their elements, and share no byte with another."""
    spans = np.array([(each.addresses.start, each.addresses.stop) for each in tensors.values()])
    starts, ends = spans.reshape(-1, 2).T
    return {
        name: each
        for (name, each), start, end in zip(tensors.items(), starts, ends, strict=True)
        if not _has_gaps(each) and ((starts < end) & (start < ends)).sum() == 1
    }


def as_result(tensor: Tensor, elements: NDArray[Any]) -> NDArray[Any]:
    """An array of the caller's own. Every bfloat16 is a float32, which NumPy can compute with."""
    if tensor.dtype == _BFLOAT16:
        bits = elements.astype(np.uint32, order="C")
        bits <<= 16
        return bits.view(np.float32)
    return elements.copy()


def describe(dtype: str, shape: Iterable[int]) -> str:
    return f"{dtype}[{', '.join(map(str, shape))}]"


def _fitted(tensor: Tensor, numbers: NDArray[Any]) -> NDArray[Any]:
    """Python's numbers have no width, so they take the input's type if they fit it."""
    wanted = np.dtype(np.float32) if tensor.dtype == _BFLOAT16 else _stored_as(tensor)
    kinds = "iu" if tensor.dtype.startswith(_FLOAT8) else "biufc" if wanted.kind == "c" else "biuf"
    if numbers.dtype.kind not in kinds:
        return numbers
    with np.errstate(all="ignore"):
        fitted = numbers.astype(wanted)
    if wanted.kind in "fc":  # Few decimal fractions are exact, so they are rounded as NumPy does.
        return fitted if np.array_equal(np.isfinite(fitted), np.isfinite(numbers)) else numbers
    return fitted if np.array_equal(fitted, numbers) else numbers


def _converted(tensor: Tensor, value: object) -> NDArray[Any] | None:
    """None if the value has another type."""
    stored, given = _stored_as(tensor), np.asarray(value)
    if not hasattr(value, "dtype"):
        given = _fitted(tensor, given)
    elif given.dtype.kind != "V":
        given = given.astype(given.dtype.newbyteorder("="), copy=False)
    if given.dtype == stored:
        return given
    # The types of ml_dtypes lose their names in a file.
    if stored.name != tensor.dtype and given.dtype.name in (tensor.dtype, f"void{8 * stored.itemsize}"):
        return given.view(stored)
    is_float32 = tensor.dtype == _BFLOAT16 and given.dtype == np.float32
    if is_float32 and not (given.view(np.uint32) & _LOW_HALF).any():
        return np.asarray(given.view(np.uint32) >> 16).astype(stored)
    return None


def as_input(what: str, tensor: Tensor, value: object) -> NDArray[Any]:
    """The elements to store, or an error if the value does not have the input's shape and type."""
    wanted = describe(tensor.dtype, tensor.shape) + _OTHER_FORMS.get(tensor.dtype, "")
    try:
        elements, given = _converted(tensor, value), np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise PushtraceError(f"{what} is not an array ({error}): give a NumPy array of {wanted}") from None
    if elements is None or elements.shape != tensor.shape:
        raise PushtraceError(f"{what} is {describe(given.dtype.name, given.shape)}: give {wanted}")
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

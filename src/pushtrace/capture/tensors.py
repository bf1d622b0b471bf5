"""Describing a step's arrays, in the program that is being frozen. It needs only the standard library."""

import ctypes
import json
from collections.abc import Mapping
from typing import Any

_DLPACK_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_DLPACK_NAMED = {6: "bool", 10: "float8_e4m3fn", 12: "float8_e5m2"}
_INTERFACE_KINDS = {"i": "int", "u": "uint", "f": "float", "c": "complex"}


class _DlTensor(ctypes.Structure):
    """The start of DLPack's DLManagedTensor."""

    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def _from_dlpack(array: Any) -> dict[str, object]:
    get_pointer = ctypes.PYFUNCTYPE(ctypes.POINTER(_DlTensor), ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    # PyTorch refuses to export a tensor that requires a gradient.
    capsule = (array.detach() if getattr(array, "requires_grad", False) else array).__dlpack__()
    tensor = get_pointer(capsule, b"dltensor").contents
    if tensor.lanes != 1 or tensor.bits % 8 or tensor.code not in _DLPACK_KINDS | _DLPACK_NAMED:
        raise TypeError("its type is not supported; view it as integers")
    return {
        "address": tensor.data + tensor.byte_offset,
        "dtype": _DLPACK_NAMED.get(tensor.code) or f"{_DLPACK_KINDS[tensor.code]}{tensor.bits}",
        "item_bytes": tensor.bits // 8,
        "shape": tensor.shape[: tensor.ndim],
        "strides": [each * tensor.bits // 8 for each in tensor.strides[: tensor.ndim]]
        if tensor.strides
        else None,
    }


def _from_interface(interface: Mapping[str, Any]) -> dict[str, object]:
    order, kind, size = interface["typestr"][0], interface["typestr"][1], int(interface["typestr"][2:])
    if order == ">" or kind not in (*_INTERFACE_KINDS, "b"):
        raise TypeError("its type is not supported; view it as integers")
    return {
        "address": interface["data"][0],
        "dtype": "bool" if kind == "b" else f"{_INTERFACE_KINDS[kind]}{8 * size}",
        "item_bytes": size,
        "shape": [int(each) for each in interface["shape"]],
        "strides": interface.get("strides") and [int(each) for each in interface["strides"]],
    }


def _describe(array: Any) -> dict[str, object]:
    if hasattr(array, "__dlpack__"):
        return _from_dlpack(array)
    if hasattr(array, "__cuda_array_interface__"):
        return _from_interface(array.__cuda_array_interface__)
    raise TypeError(f"a {type(array).__name__} has neither __dlpack__ nor __cuda_array_interface__")


def describe_step(name: str, arrays: object, failure: str | None) -> bytes:
    """Return the JSON that `freeze` reads. A bad array fails the freezing, and not the program."""
    described = {}
    if arrays is not None and not isinstance(arrays, Mapping):
        failure = f"it was given a {type(arrays).__name__}: give its inputs and outputs as dicts of arrays"
    for key, array in arrays.items() if isinstance(arrays, Mapping) else ():
        try:
            described[str(key)] = _describe(array)
        except Exception as error:
            failure = failure or f"its array {key!r} cannot be used ({error})"
    return json.dumps({"name": name, "arrays": described, "failure": failure}).encode()

"""Which values an input takes, and which inputs can be written in one copy."""

import pytest

from pushtrace import PushtraceError
from pushtrace.capsule.manifest import Tensor
from pushtrace.replay.tensors import as_input, contiguous


def scalar(dtype, item_bytes):
    return Tensor(4096, dtype, item_bytes, (), ())


def test_a_python_float_is_rounded_to_the_inputs_type():
    elements = as_input("x", scalar("float32", 4), 0.7)
    assert (elements.dtype.name, float(elements)) == ("float32", 0.699999988079071)


@pytest.mark.parametrize(
    ("dtype", "item_bytes", "value"),
    [
        ("float16", 2, 1e6),
        ("bfloat16", 2, 0.7),
        ("float8_e4m3fn", 1, 1.0),
        ("float32", 4, 1j),
        ("bool", 1, 2),
    ],
)
def test_a_python_number_that_does_not_fit_is_refused(dtype, item_bytes, value):
    with pytest.raises(PushtraceError, match=f"give {dtype}"):
        as_input("x", scalar(dtype, item_bytes), value)


@pytest.mark.parametrize(
    ("strides", "is_contiguous"), [((12, 4), True), ((4, -16), True), ((0, 4), True), ((0, 8), False)]
)
def test_a_broadcast_does_not_hide_the_gaps_between_elements(strides, is_contiguous):
    assert bool(contiguous({"x": Tensor(4096, "int32", 4, (4, 3), strides)})) == is_contiguous

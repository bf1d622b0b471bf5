"""How `pushtrace.arithmetic` treats shapes, types and bad input."""

import subprocess
import sys

import numpy as np
import pytest

from pushtrace import PushtraceError, arithmetic
from pushtrace.arithmetic import matmul, round_to
from pushtrace.studies.arithmetic.encoding import decode, encode, storage_bytes
from pushtrace.studies.arithmetic.kernels import FUNCTIONS

pytestmark = pytest.mark.filterwarnings("error")


def normal(dtype, *shape):
    return round_to(np.random.default_rng(shape).standard_normal(shape), dtype)


def test_importing_pushtrace_is_enough():
    program = "import pushtrace; print(pushtrace.arithmetic.ex2(3))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "8.0\n"


def test_rounding_to_f16_is_numpys():
    values = np.random.default_rng(0).integers(0, 1 << 32, 100_000, np.uint32).view(np.float32)
    with np.errstate(all="ignore"):
        expected = values.astype(np.float16).astype(np.float32)
    np.testing.assert_array_equal(round_to(values, "f16"), expected)


@pytest.mark.parametrize("dtype", ["f16", "bf16", "e4m3", "e5m2"])
def test_every_value_is_kept_and_a_tie_goes_to_the_even_one(dtype):
    size = storage_bytes(dtype)
    bits = np.arange(256**size).astype(f"u{size}")
    values = decode(bits, dtype)
    assert (encode(values, dtype) == bits).all()
    np.testing.assert_array_equal(round_to(values, dtype), values)
    rising = values[np.isfinite(values) & ~np.signbit(values)].astype(np.float64)
    lower = np.arange(len(rising) - 1)
    assert (round_to((rising[:-1] + rising[1:]) / 2, dtype) == rising[lower + lower % 2]).all()


def test_too_large_a_value_is_infinite_or_nan():
    np.testing.assert_array_equal(round_to([464, 465, -np.inf], "e4m3"), [448, np.nan, np.nan])
    np.testing.assert_array_equal(round_to([61439, -61440, 1e308], "e5m2"), [57344, -np.inf, np.inf])


@pytest.mark.parametrize("instruction", ["wgmma", "mma.sync"])
@pytest.mark.parametrize("dtype", ["bf16", "tf32", "e4m3"])
def test_a_depth_that_does_not_fill_an_instruction_is_padded_with_zeros(dtype, instruction):
    a, b = normal(dtype, 3, 64), normal(dtype, 64, 5)
    a[:, 35:] = 0
    short, whole = (matmul(a[:, :k], b[:k], dtype=dtype, instruction=instruction) for k in (35, 64))
    assert short.tobytes() == whole.tobytes()


def test_stacks_and_the_accumulator_are_broadcast():
    a, b, c = normal("f16", 2, 1, 3, 20), normal("f16", 4, 20, 5), normal("f32", 5)
    result = matmul(a, b, c, dtype="f16")
    assert (result.shape, result.dtype) == ((2, 4, 3, 5), np.float32)
    assert (result[1, 2] == matmul(a[1, 0], b[2], np.tile(c, (3, 1)), dtype="f16")).all()


def test_lists_and_other_numpy_types_are_taken():
    assert matmul([[1, 2]], np.float16([[3], [4]]), 0.5, dtype="f16").tolist() == [[11.5]]
    assert matmul(np.ones((1, 0)), np.ones((0, 1)), 7, dtype="f16").tolist() == [[7]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"a": [[0.1]]}, r"a holds 0.1, which is no value of bf16: round it first"),
        ({"b": [[1e300]]}, r"b holds 1e\+300"),
        ({"a": [[np.inf]], "dtype": "e4m3"}, "no value of e4m3"),
        ({"c": 0.1}, "c holds 0.1, which is no value of f32"),
        ({"a": [[1j]]}, "real numbers"),
        ({"a": [[1], [1, 2]]}, "a is not an array that NumPy can read"),
        ({"a": [[2**60 + 1]]}, r"an integer of 2\^53 or more"),
        ({"dtype": ["f16"]}, "dtype cannot be"),
        ({"a": [[1, 1]]}, r"shapes \(1, 2\), \(1, 1\) and \(\) do not fit"),
        ({"a": [1]}, "do not fit"),
        ({"c": [1, 2]}, "do not fit"),
        ({"dtype": "fp16"}, "dtype cannot be 'fp16': choose f16 or bf16"),
        ({"b_dtype": "f16"}, "with bf16, b_dtype cannot be 'f16'"),
        ({"accumulator": "f16"}, "with bf16, the accumulator cannot be 'f16'"),
        ({"instruction": "wmma"}, "choose wgmma or mma.sync"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(PushtraceError, match=message):
        matmul(**{"a": [[1]], "b": [[1]], "dtype": "bf16"} | arguments)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_special_function_keeps_the_shape_and_leaves_its_input_alone(name):
    function, x = getattr(arithmetic, name), normal("f32", 300, 500)
    x.flags.writeable = False
    results = function(x)
    assert (results.shape, results.dtype) == (x.shape, np.float32)
    assert function(x.T[::2]).tobytes() == results.T[::2].tobytes()
    assert function(float(x[-1, -1])).tobytes() == results[-1, -1].tobytes()
    assert (function(0.1).shape, function([]).shape) == ((), (0,))
    with pytest.raises(PushtraceError, match="real numbers"):
        function("1")

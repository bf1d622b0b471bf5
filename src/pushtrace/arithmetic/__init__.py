"""Hopper's tensor cores and special functions, bit for bit, in NumPy. It needs no GPU.

The model is fitted from measurements, and `pushtrace study arithmetic` compares it with a GPU.
"""

from pushtrace.arithmetic.formats import round_to
from pushtrace.arithmetic.special import cos, ex2, lg2, rcp, rsqrt, sin, sqrt, tanh
from pushtrace.arithmetic.tensor import matmul

__all__ = ["cos", "ex2", "lg2", "matmul", "rcp", "round_to", "rsqrt", "sin", "sqrt", "tanh"]

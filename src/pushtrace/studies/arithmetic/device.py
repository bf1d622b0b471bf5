"""Runs the study's kernels on NumPy arrays, through libcuda."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pushtrace.arithmetic.formats import Floats
from pushtrace.cuda.libcuda import Context, pointers_to
from pushtrace.studies.arithmetic.encoding import decode, encode
from pushtrace.studies.arithmetic.kernels import BLOCKS, COLUMNS, ROWS, THREADS, Variant


class Device:
    def __init__(self, cubin: bytes) -> None:
        self._gpu = Context()
        self._module = self._gpu.create("cuModuleLoadData", cubin)

    def _launch(self, kernel: str, blocks: int, *arrays: NDArray[Any]) -> NDArray[Any]:
        """Give the kernel a copy of each array, and return what it made of the last."""
        gpu, last = self._gpu, arrays[-1]
        function = gpu.create("cuModuleGetFunction", self._module, kernel.encode())
        addresses = [gpu.allocate(array.nbytes) for array in arrays]
        for address, array in zip(addresses, arrays, strict=True):
            gpu.write(address, array.tobytes())
        arguments = pointers_to(*addresses)
        gpu.call("cuLaunchKernel", function, blocks, 1, 1, THREADS, 1, 1, 0, None, arguments, None)
        result = gpu.read(addresses[-1], last.nbytes)
        for address in addresses:
            gpu.call("cuMemFree_v2", address)
        return np.frombuffer(result, last.dtype).reshape(last.shape)

    def multiply(self, variant: Variant, a: Floats, b: Floats, c: Floats) -> Floats:
        """Return `a @ b + c` for a stack of tiles. An axis of length 1 is repeated to fill the tile."""
        tiles, depth = len(c), variant.depth
        operands = (
            np.broadcast_to(encode(a, variant.a_type), (tiles, ROWS, depth)),
            np.broadcast_to(encode(b, variant.b_type), (tiles, depth, COLUMNS)).mT,
            np.broadcast_to(encode(c, variant.accumulator), (tiles, ROWS, COLUMNS)),
        )
        return decode(self._launch(variant.kernel, tiles, *operands), variant.accumulator)

    def apply(self, function: str, x: Floats) -> Floats:
        """Return a special function's result for each element of a vector."""
        blocks = -(-len(x) // THREADS)
        return self._launch(function, blocks, np.resize(x, blocks * THREADS))[: len(x)]

    def checksums(self, function: str) -> list[str]:
        """Return the checksum of a special function's results for each block of all 2^32 inputs."""
        sums = self._launch(f"{function}_checksums", BLOCKS, np.zeros(BLOCKS, np.uint64))
        return [f"{each:016x}" for each in sums]

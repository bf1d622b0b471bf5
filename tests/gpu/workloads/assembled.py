"""Runs the kernels that `sass asm` made through libcuda, and prints what they computed as JSON Lines."""

import ctypes
import json
import sys
from ctypes import byref, c_float, c_int, c_size_t, c_uint, c_void_p
from pathlib import Path

import numpy as np

from pushtrace.cuda.libcuda import Libcuda

COMPUTE_CAPABILITY_MAJOR = 75
HOPPER = 9


def open_hopper() -> Libcuda:
    cuda, major = Libcuda(), c_int()
    cuda.call("cuInit", 0)
    cuda.call("cuDeviceGetAttribute", byref(major), COMPUTE_CAPABILITY_MAJOR, 0)
    if major.value != HOPPER:
        sys.exit("this needs a Hopper GPU")
    cuda.call("cuCtxSetCurrent", cuda.create("cuDevicePrimaryCtxRetain", 0))
    return cuda


def launch(cuda: Libcuda, cubin: Path, name: str, values, threads: int, *others, shared: int = 0) -> list:
    """Runs one block, whose first argument is a copy of `values`, and returns what that then holds."""
    module = cuda.create("cuModuleLoad", bytes(cubin))
    function = cuda.create("cuModuleGetFunction", module, name.encode())
    size, host = c_size_t(values.nbytes), c_void_p(values.ctypes.data)
    memory = cuda.create("cuMemAlloc_v2", size)
    cuda.call("cuMemcpyHtoD_v2", memory, host, size)
    pointers = (c_void_p * (1 + len(others)))(*map(ctypes.addressof, (memory, *others)))
    cuda.call("cuLaunchKernel", function, 1, 1, 1, threads, 1, 1, shared, None, pointers, None)
    cuda.call("cuCtxSynchronize")
    cuda.call("cuMemcpyDtoH_v2", host, memory, size)
    return values.tolist()


def main(folder: Path) -> None:
    cuda = open_hopper()

    def run(label: str, cubin: str, *arguments, **options) -> None:
        print(json.dumps({label: launch(cuda, folder / cubin, *arguments, **options)}), flush=True)

    run("scale", "round_trip.cubin", "_Z5scalePffi", np.arange(64, dtype="f4"), 64, c_float(2.5), c_int(60))
    run("reverse", "round_trip.cubin", "reverse", np.arange(556, dtype="i4"), 256, c_int(300), shared=1200)
    run("stack", "round_trip.cubin", "large_stack", np.arange(32, dtype="i4") * 7, 32)
    run("exchange", "by_hand.cubin", "exchange", np.zeros(64, "u4"), 64, c_uint(5))
    run("chain", "by_hand.cubin", "chain", np.zeros(2, "u4"), 1)
    for name in ("branchy", "spread"):
        # The tiny values take division and square root down their slow paths, which are calls.
        run(name, f"{name}.cubin", "branchy", np.array([*range(1, 25), *[1e-37] * 8], "f4"), 32)
    run("bulk_copy", "bulk_copy_alone.cubin", "bulk_copy", np.array([5, 6, 7, 8], "u4"), 1)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

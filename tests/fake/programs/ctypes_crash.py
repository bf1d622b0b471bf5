"""Launches through ctypes with faulthandler on, and then really crashes if asked to."""

import ctypes
import faulthandler
import resource
import sys

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
cuda = ctypes.CDLL("libcuda.so.1")
context, module, kernel = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
cell, value, result = ctypes.c_uint64(), ctypes.c_uint32(3), ctypes.c_uint32()
parameters = (ctypes.c_void_p * 2)(ctypes.addressof(cell), ctypes.addressof(value))


def launch() -> None:
    assert cuda.cuLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, None, parameters, None) == 0
    assert cuda.cuMemcpyDtoH_v2(ctypes.byref(result), cell, ctypes.c_size_t(4)) == 0
    print(result.value, flush=True)


faulthandler.enable()
assert cuda.cuInit(0) == 0
assert cuda.cuCtxCreate_v2(ctypes.byref(context), 0, 0) == 0
assert cuda.cuModuleLoadData(ctypes.byref(module), b"image") == 0
assert cuda.cuModuleGetFunction(ctypes.byref(kernel), module, b"from_python") == 0
assert cuda.cuMemAlloc_v2(ctypes.byref(cell), ctypes.c_size_t(4)) == 0
launch()
faulthandler.disable()
launch()
faulthandler.enable()
launch()
if "crash" in sys.argv:
    ctypes.string_at(0)

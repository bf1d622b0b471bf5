"""Waits in a stream for a flag that another stream sets, once standard input has ended."""

import ctypes
import sys
import threading

cuda = ctypes.CDLL("libcuda.so.1")
context, waiter, setter, flag = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_uint64()


def set_flag() -> None:
    sys.stdin.read()
    assert cuda.cuCtxSetCurrent(context) == 0
    assert cuda.cuStreamWriteValue32_v2(setter, flag, 1, 0) == 0


assert cuda.cuInit(0) == 0
assert cuda.cuCtxCreate_v2(ctypes.byref(context), 0, 0) == 0
for stream in (waiter, setter):
    assert cuda.cuStreamCreate(ctypes.byref(stream), 0) == 0
assert cuda.cuMemAlloc_v2(ctypes.byref(flag), ctypes.c_size_t(4)) == 0
assert cuda.cuStreamWaitValue32_v2(waiter, flag, 1, 0) == 0
print(flag.value, flush=True)
threading.Thread(target=set_flag).start()
assert cuda.cuStreamSynchronize(waiter) == 0

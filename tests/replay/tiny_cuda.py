"""The little of a framework that the frozen programs need. Without NumPy, they start several times sooner."""

import ctypes
import functools
import struct

_library = ctypes.CDLL("libcuda.so.1")


def call(function, *arguments):
    wide = [ctypes.c_uint64(each) if isinstance(each, int) else each for each in arguments]
    result = getattr(_library, function)(*wide)
    assert result == 0, f"{function} gave {result}"


def new(function, *arguments):
    """Call a function whose first parameter takes its result."""
    result = ctypes.c_uint64()
    call(function, ctypes.byref(result), *arguments)
    return result.value


def start(gpu=0):
    call("cuInit", 0)
    return new("cuCtxCreate_v2", 0, gpu)


def packed(values):
    return struct.pack(f"{len(values)}I", *values)


class Array:
    """Unsigned words at a GPU address, with `__cuda_array_interface__`."""

    def __init__(self, address, count, step=1):
        self.address, self.count, self.step = address, count, step

    @property
    def __cuda_array_interface__(self):
        strides = None if self.step == 1 else (4 * self.step,)
        return {"data": (self.address, False), "shape": (self.count,), "typestr": "<u4", "strides": strides}

    def __getitem__(self, part):
        indexes = range(self.count)[part]
        return type(self)(self.address + 4 * indexes.start, len(indexes), indexes.step)

    def write(self, values):
        call("cuMemcpyHtoD_v2", self.address, packed(values), 4 * len(values))
        return self

    def read(self):
        words = (ctypes.c_uint32 * self.count)()
        call("cuMemcpyDtoH_v2", words, self.address, 4 * self.count)
        return list(words)


class Pinned(Array):
    def write(self, values):
        ctypes.memmove(self.address, packed(values), 4 * len(values))
        return self

    def read(self):
        return list((ctypes.c_uint32 * self.count).from_address(self.address))


def array(values):
    return Array(new("cuMemAlloc_v2", 4 * len(values)), len(values)).write(values)


def arrays(*every):
    """They share one allocation, in units of 512 bytes, as PyTorch's small tensors do."""
    spaces = [-(-len(values) // 128) * 512 for values in every]
    address = new("cuMemAlloc_v2", sum(spaces))
    return [Array(address + sum(spaces[:i]), len(each)).write(each) for i, each in enumerate(every)]


def pinned(values):
    return Pinned(new("cuMemAllocHost_v2", 4 * len(values)), len(values)).write(values)


def copy(target, source, stream=0):
    sides = ["H" if isinstance(each, Pinned) else "D" for each in (source, target)]
    call("cuMemcpy{}to{}Async_v2".format(*sides), target.address, source.address, 4 * target.count, stream)


def synchronize():
    call("cuCtxSynchronize")


@functools.cache
def _kernel(name):
    return new("cuModuleGetFunction", new("cuModuleLoadData", b"image"), f"array_{name}".encode())


def launch(name, target, factor, source, stream=0):
    """Run one of tests/fake/kernels/arrays.cu over the whole target."""
    values = [ctypes.c_uint64(each) for each in (target.address, factor, target.count, source.address)]
    parameters = (ctypes.c_void_p * 4)(*map(ctypes.addressof, values))
    call("cuLaunchKernel", _kernel(name), -(-target.count // 64), 1, 1, 64, 1, 1, 0, stream, parameters, 0)


mix = functools.partial(launch, "mix")


def graph(send, flags=0):
    """Capture what `send` launches on the stream that it is given, and return a function that runs that."""
    stream, captured = new("cuStreamCreate", 0), ctypes.c_uint64()
    call("cuStreamBeginCapture_v2", stream, 0)
    send(stream)
    call("cuStreamEndCapture", stream, ctypes.byref(captured))
    return functools.partial(call, "cuGraphLaunch", new("cuGraphInstantiateWithFlags", captured, flags), 0)

"""A context, a stream and a few kernels, through the driver API. The driver compiles the kernels from PTX."""

import contextlib
import ctypes
import struct
import sys
from collections.abc import Iterator, Sequence
from ctypes import byref, c_int, c_size_t, c_uint, c_uint64, c_void_p

from pushtrace import mark
from pushtrace.capture.demo_workload import CU_STREAM_CAPTURE_MODE_GLOBAL, CU_STREAM_NON_BLOCKING, Driver

WORD = ctypes.sizeof(c_uint)
UNITS = (("MiB", 1 << 20), ("KiB", 1 << 10), ("B", 1))

# count_threads(unsigned *total): every thread adds one, so the total tells what ran.
COUNT_THREADS = b"_Z13count_threadsPj"
COUNT_THREADS_PTX = b"""
.version 6.3
.target sm_75
.address_size 64

.visible .entry _Z13count_threadsPj(.param .u64 total)
{
    .reg .b64 %address;

    ld.param.u64 %address, [total];
    cvta.to.global.u64 %address, %address;
    red.global.add.u32 [%address], 1;
    ret;
}
"""

WARP = 32
WARM_UP_LAUNCHES = 8
"""libcuda 595 sends more for a stream's first eight launches than for the rest."""


def size_name(size: int) -> str:
    return next(f"{size // factor} {unit}" for unit, factor in UNITS if size % factor == 0)


def expect(found: object, wanted: object, what: str) -> None:
    if found != wanted:
        sys.exit(f"{what} came back wrong")


def pointers_to(*arguments: "ctypes._CData") -> "ctypes.Array[c_void_p]":
    """The arguments must outlive the launch call."""
    return (c_void_p * len(arguments))(*map(ctypes.addressof, arguments))


class Gpu(Driver):
    def __init__(self) -> None:
        super().__init__()
        self.call("cuInit", c_uint(0))
        device = c_int()
        self.call("cuDeviceGet", byref(device), 0)
        self.call("cuCtxSetCurrent", self.create("cuDevicePrimaryCtxRetain", device))
        self.stream = self.new_stream()

    def new_stream(self) -> c_void_p:
        return self.create("cuStreamCreate", CU_STREAM_NON_BLOCKING)

    def allocate(self, size: int) -> c_void_p:
        return self.create("cuMemAlloc_v2", c_size_t(size))

    def load(self, ptx: bytes, name: bytes) -> c_void_p:
        return self.create("cuModuleGetFunction", self.create("cuModuleLoadData", ptx), name)

    def write(self, address: c_void_p, data: bytes) -> None:
        self.call("cuMemcpyHtoD_v2", address, data, c_size_t(len(data)))
        self.call("cuCtxSynchronize")

    def read(self, address: c_void_p, size: int) -> bytes:
        data = ctypes.create_string_buffer(size)
        self.call("cuMemcpyDtoH_v2", data, address, c_size_t(size))
        return data.raw

    @contextlib.contextmanager
    def case(self, label: str) -> Iterator[None]:
        """Each case starts on an idle GPU, so that timing has no say in what libcuda sends."""
        mark(label)
        yield
        self.call("cuCtxSynchronize")
        mark("between cases")

    @contextlib.contextmanager
    def capturing(self, executable: c_void_p) -> Iterator[None]:
        """What the block puts on the stream becomes the graph `executable`."""
        self.call("cuStreamBeginCapture_v2", self.stream, CU_STREAM_CAPTURE_MODE_GLOBAL)
        yield
        graph = c_void_p()
        self.call("cuStreamEndCapture", self.stream, byref(graph))
        self.call("cuGraphInstantiateWithFlags", byref(executable), graph, c_uint64(0))


class Counter:
    """The kernel that counts its threads, with the word that it counts in."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self.function = gpu.load(COUNT_THREADS_PTX, COUNT_THREADS)
        self.total = gpu.allocate(WORD)
        self.arguments = pointers_to(self.total)
        gpu.write(self.total, bytes(WORD))

    def launch(
        self,
        grid: Sequence[int] = (1, 1, 1),
        block: Sequence[int] = (WARP, 1, 1),
        *,
        shared_bytes: int = 0,
        stream: c_void_p | None = None,
    ) -> None:
        stream = stream or self._gpu.stream
        self._gpu.call(
            "cuLaunchKernel", self.function, *grid, *block, shared_bytes, stream, self.arguments, None
        )

    def warm_up(self) -> int:
        """Return how many threads that took."""
        for label, launches in (("first launch", 1), ("warm-up", WARM_UP_LAUNCHES)):
            with self._gpu.case(label):
                for _ in range(launches):
                    self.launch()
        return (1 + WARM_UP_LAUNCHES) * WARP

    def expect(self, threads: int) -> None:
        expect(self._gpu.read(self.total, WORD), struct.pack("I", threads), "the count of threads")

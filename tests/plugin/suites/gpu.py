"""A small model on the fake driver, as fixtures for the suites beside it."""

import ctypes
from ctypes import byref, c_size_t, c_uint32, c_uint64, c_void_p

import pytest

GRAPH_KERNELS = 5


class Gpu:
    def __init__(self) -> None:
        self.cuda = ctypes.CDLL("libcuda.so.1")
        self.call("cuInit", 0)
        self.context = self.create("cuCtxCreate_v2", 0, 0)
        self.module = self.create("cuModuleLoadData", b"image")
        self.kernel = self.function(b"_Z4stepPi")
        self.cell = self.create("cuMemAlloc_v2", c_size_t(4))
        self.stream = self.create("cuStreamCreate", 0)
        self.launch()
        self.call("cuStreamBeginCapture_v2", self.stream, 0)
        self.launch(GRAPH_KERNELS)
        graph = c_void_p()
        self.call("cuStreamEndCapture", self.stream, byref(graph))
        self.graph = self.create("cuGraphInstantiateWithFlags", graph, c_uint64(0))
        self.replay()

    def call(self, name: str, *arguments: object) -> None:
        assert getattr(self.cuda, name)(*arguments) == 0, name

    def create(self, name: str, *arguments: object) -> c_void_p:
        handle = c_void_p()
        self.call(name, byref(handle), *arguments)
        return handle

    def function(self, name: bytes) -> c_void_p:
        return self.create("cuModuleGetFunction", self.module, name)

    def launch(self, times: int = 1, kernel: c_void_p | None = None, stream: c_void_p | None = None) -> None:
        arguments = self.cell, c_uint32(3)
        pointers = (c_void_p * 2)(*map(ctypes.addressof, arguments))
        self.call("cuCtxSetCurrent", self.context)
        launch = (kernel or self.kernel, *[1] * 6, 0, stream or self.stream, pointers, None)
        for _ in range(times):
            self.cuda.cuLaunchKernel(*launch)

    def replay(self) -> None:
        self.call("cuGraphLaunch", self.graph, self.stream)


@pytest.fixture(scope="session")
def gpu() -> Gpu:
    return Gpu()

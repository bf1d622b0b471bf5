"""programs.py SCENARIO [ARGUMENT...]: programs to freeze. Each prints results that depend on all its work."""

import contextlib
import ctypes
import os
import signal
import struct
import sys
import threading

import tiny_cuda as cuda
from tiny_cuda import array, arrays, call, mix, new, pinned

from pushtrace import step

MIB = 1 << 20
MIX = 0xFA4E001  # what `mix` adds


def generate():
    weights, cache, prompt, token = arrays(range(100), [0] * 100, [5] * 100, [0] * 4)
    with step("prefill", {"prompt": prompt}, {"token": token}):
        mix(cache, 0, prompt)
        mix(cache, 3, weights)
        mix(token, 0, cache)
    for _ in range(3):
        with step("decode", {"token": token}, {"token": token}):
            mix(cache[:4], 5, token)
            mix(token, 7, cache)
        print(token.read())


def transfers():
    """Each kind of copy and fill has its own part of `y`."""
    x, y, large = array([1] * 64), array([9] * 512), array([0] * 40_000)
    staged, small, stream = pinned(range(64)), pinned([1, 2]), new("cuStreamCreate", 0)
    lines = struct.pack(
        "2QI4x4Q2QI4x6Q", 0, 0, 2, 0, x.address, 0, 32, 0, 0, 2, 0, y[256:].address, 0, 16, 8, 4
    )
    with step("all", {"x": x, "staged": staged, "small": small}, {"y": y, "large": large}):
        cuda.copy(y[:64], x)
        cuda.copy(y[64:128], staged)
        cuda.copy(y[128:130], small)
        y[130:133].write([11, 12, 13])
        call("cuMemsetD8Async", y[140:].address, 0x21, 7, 0)
        call("cuMemsetD16Async", y[144:].address, 0x4321, 3, 0)
        call("cuMemsetD32Async", y[148:].address, 0x87654321, 2, 0)
        call("cuMemsetD2D32Async", y[160:].address, 16, 77, 3, 2, 0)
        call("cuMemcpy2DAsync_v2", lines, 0)
        call("cuStreamWriteValue32_v2", 0, y[300:].address, 55, 0)
        large.write(range(40_000))
        call("cuMemsetD32Async", large[30_000:].address, 6, 5000, 0)
        call("cuEventRecord", event := new("cuEventCreate", 0), 0)
        call("cuStreamWaitEvent", stream, event, 0)
        mix(y[400:464], 0, y, stream)
    cuda.synchronize()
    print(y.read(), sum(large.read()))


def allocating():
    """The step makes its own memory, loads its kernels, and launches a graph for the first time."""
    x, outputs = array([1, 2, 3, 0]), {}
    with step("first", {"x": x}, outputs):
        scratch, table = array([0] * 4), array([10, 20, 30, 40])
        start = new("cuMemAddressReserve", 4 * MIB, 0, 0, 0)
        for address in (start, start + 2 * MIB):
            call("cuMemMap", address, 2 * MIB, 0, new("cuMemCreate", 2 * MIB, 0, 0), 0)
        mapped = cuda.Array(start + 2 * MIB - 8, 4)
        cuda.copy(mapped, x)
        cuda.copy(scratch, mapped)
        cuda.launch("gather", scratch, 0, table)
        y = outputs["y"] = array([1] * 4)
        cuda.graph(lambda stream: [mix(y, factor, scratch, stream) for factor in (2, 3)])()
        call("cuMemFree_v2", scratch.address)
    print(y.read())


def views():
    """Its arrays are NumPy's, in pinned memory, or are parts of one buffer."""
    import numpy as np

    class Bfloat16:
        def __init__(self, bits):
            self.bits = bits

        def __dlpack__(self):
            capsule = self.bits.__dlpack__()
            pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
            tensor = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
            ctypes.c_uint8.from_address(tensor + 20).value = 4
            return capsule

    def as_numpy(words, dtype):
        return np.frombuffer((ctypes.c_uint32 * words.count).from_address(words.address), dtype)

    matrix, halves, result = pinned(range(24)), pinned([0x3F80_4000] * 2), pinned([0] * 2)
    both, y, z, spare = arrays(range(8), [0] * 8, [0] * 24, [0] * 2)
    inputs = {
        "turned": as_numpy(matrix, "u4").reshape(4, 6).T[::-2],
        "halves": Bfloat16(as_numpy(halves, "u2")),
    }
    inputs |= {"even": both[::2], "odd": both[1::2], "nothing": both[:0]}
    outputs = {"y": y, "z": z, "third": y[::3], "halves": Bfloat16(as_numpy(result, "u2"))}
    with step("views", inputs, outputs):
        mix(y, 0, both)
        cuda.copy(z, matrix)
        cuda.copy(spare, halves)
        cuda.copy(result, spare)
        cuda.synchronize()
    print(y.read(), z.read(), result.read())


def to_pinned():
    x, y, result = array([1, 2]), array([0, 0]), pinned([0, 0])
    with step("first", {"x": x}, {"result": result}):
        mix(y, 0, x)
        cuda.copy(result, y)
        cuda.synchronize()
    with step("second", {}, {"y": y}):
        cuda.copy(x, result)
        mix(y, 0, x)
    print(y.read())


def branching(how):
    """The host chooses the second kernel by what it reads."""
    choice, x, y, flag = arrays([1], [1, 2], [0, 0], [0])
    host = pinned([1 + MIX] if how == "same" else [0])
    with step("choose", {"choice": choice, "x": x}, {"y": y} | ({"host": host} if how == "output" else {})):
        if how == "pageable":
            mix(flag, 0, choice)
            seen = flag.read()
        elif how == "pinned":
            mix(flag, 0, choice)
            cuda.copy(host, flag)
            seen = host.read()
        else:
            mix(host, 0, choice)
            cuda.synchronize()
            seen = host.read()
        mix(y, seen[0] % 2, x)
    print(y.read())


def between(what):
    x, hidden, extra, y, other = arrays([1, 2], [0, 0], [0, 0], [0, 0], [7, 8])
    for _ in range(2):
        with step("first", {"x": x}, {"x": x}):
            mix(hidden, 0, x)
            if what == "reused":
                mix(extra, 0, x)
        if what in ("constant", "reused"):
            call("cuMemsetD32Async", extra.address, 0, 2, 0)
            mix(extra, 0, other)
        elif what == "kernel":
            mix(extra, 0, hidden)
        elif what == "copy":
            cuda.copy(extra, hidden)
        elif what == "unused":
            mix(other, 0, hidden)
        with step("second", {}, {"y": y}):
            mix(y, 0, hidden)
            mix(y, 3, extra)
    print(y.read())


def set_up(what):
    """Between the steps, the program prepares memory in a way that every later round needs too."""
    x, y, z, state, constant = arrays([1, 2], [0] * 4, [0, 0], [0, 0], [7, 8])
    if what == "same_values":
        cuda.launch("set", state, 0, constant)
    for _ in range(2):
        with step("first", {"x": x}, {"y": y}):
            cuda.launch("set", y[:2], 0, x)
        if what == "fill":
            call("cuMemsetD32Async", state.address, 0, 2, 0)
        elif what == "same_values":
            cuda.launch("set", state, 0, constant)
        elif what == "beside":
            y[2:].write([5, 6])
        with step("second", {}, {"state": state}):
            mix(state, 3, y)
        with step("third", {}, {"z": z}):
            mix(z, 0, state)
    print(z.read())


def scratch_reused():
    """After a warm-up, the first step changes no byte of its scratch memory, which then gets a constant."""
    x, scratch, y, z = arrays([1], [0], [0], [0])
    for steps in (contextlib.nullcontext(), step("first", {"x": x}, {"y": y})):
        with steps:
            cuda.launch("set", scratch, 0, x)
            cuda.launch("set", y, 0, scratch)
    scratch.write([40])
    with step("second", {}, {"z": z}):
        cuda.launch("set", z, 0, scratch)
    print(z.read())


def shared_input(what=""):
    x, y, z = arrays([1], [0], [0])
    with step("forward", {"x": x}, {"y": y}):
        if what == "read":
            x.read()
        mix(y, 0, x)
    with step("backward", {"x": x}, {"z": z}):
        mix(z, 0, x)
    print(z.read())


def further_runs():
    x, total, y = arrays([0], [0], [0])
    for value in range(3):
        x.write([value])
        with step("add", {"x": x}, {"total": total}):
            mix(total, 3, x)
    with step("finish", {}, {"y": y}):
        mix(y, 0, total)
    print(y.read())


def counting():
    """A number from the host changes with each run."""
    x, y = arrays([1], [1])
    for factor in range(2, 4):
        with step("count", {"x": x}, {"y": y}):
            mix(y, factor, x)
    print(y.read())


def clock(what=""):
    x, y, z = arrays([1], [0], [0])
    with step("clock", {"x": x}, {"y": y}):
        cuda.launch("clock", y, 0, x)
    if what == "between":
        mix(z, 0, y)
        with step("later", {}, {"x": x}):
            mix(x, 0, z)
    print("done")


def gather():
    indexes, table = arrays([0, 1], [5, 6])
    with step("gather", {"indexes": indexes}, {"indexes": indexes}):
        mix(table[:1], 1, indexes)
        cuda.launch("gather", indexes, 0, table)
    print(indexes.read())


def layers():
    """A large model, of which each launch uses little. Its launches are told apart by their factors."""
    weights = cuda.Array(new("cuMemAlloc_v2", 8 * MIB), 2 * MIB)
    call("cuMemsetD32Async", weights.address, 3, weights.count, 0)
    y, pointer = weights[:64], array(list(divmod(weights[MIB:].address, 1 << 32))[::-1])
    mix(y, 2, weights[1024:])
    mix(y, 3, weights[2048:])
    run = cuda.graph(
        lambda stream: [mix(y, factor, weights[factor * 1024 :], stream) for factor in (4, 5, 6)]
    )
    run()
    run()
    cuda.launch("follow", array([1] * 64), 7, pointer)
    print(y.read())


def steady():
    """Each run writes what its target holds already."""
    x, y = arrays(range(64), [0] * 64)
    for _ in range(2):
        with step("same"):
            cuda.launch("set", y, 0, x)
    print(y.read())


def threads():
    """One thread sends the step's work, and another is in and out of libcuda all the time."""
    x, y = arrays([1, 2], [0, 0])
    is_done = threading.Event()

    def in_context(work):
        thread = threading.Thread(target=lambda: (call("cuCtxSetCurrent", CONTEXT), work()))
        thread.start()
        return thread

    def keep_calling():
        while not is_done.wait(0.001):
            call("cuEventDestroy_v2", new("cuEventCreate", 0))
            call("cuStreamSynchronize", 0)

    busy = in_context(keep_calling)
    with step("shared", {"x": x}, {"y": y}):
        in_context(lambda: mix(y, 0, x)).join()
        mix(y, 3, x)
    is_done.set()
    busy.join()
    print(y.read())


def processes():
    """Each child has a context and a step of its own."""
    for factor in (2, 3):
        if not os.fork():
            cuda.start()
            x, y = arrays([1], [1])
            with step("child", {"x": x}, {"y": y}):
                mix(y, factor, x)
            print(y.read(), flush=True)
            os._exit(0)
        assert os.wait()[1] == 0


def refused(what):
    x, y, host = array(range(32)), array([0] * 32), pinned([0] * 32)
    inputs = {"x": x}
    if what == "managed":
        new("cuMemAllocManaged", 4, 1)
    elif what == "imported":
        new("cuIpcOpenMemHandle_v2", 0)
    elif what == "mapped_twice":
        address, memory = new("cuMemAddressReserve", 4 * MIB, 0, 0, 0), new("cuMemCreate", 2 * MIB, 0, 0)
        for half in range(2):
            call("cuMemMap", address + half * 2 * MIB, 2 * MIB, 0, memory, 0)
    elif what == "device_graph":
        cuda.graph(lambda stream: mix(y, 0, x, stream), flags=4)
    elif what == "two_gpus":
        cuda.start(1)
        call("cuCtxSetCurrent", CONTEXT)
    elif what == "list":
        inputs["x"] = [1, 2]
    elif what == "no_names":
        inputs = [x]
    elif what == "pageable":
        inputs["x"] = cuda.Array(id(x), 1)
    with step("refused", inputs, {"y": y}):
        if what != "idle":
            mix(y, 0, x)
        if what == "host_function":
            call("cuLaunchHostFunc", 0, ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: print("called")), 0)
        elif what == "external":
            call("cuWaitExternalSemaphoresAsync", 0, 0, 0, 0)
        elif what == "tiled":
            call("cuMemcpyDtoA_v2", y.address, 0, x.address, 8)
        elif what == "wait":
            call("cuStreamWaitValue32_v2", 0, host.address, 1, 0)
            host.write([1])
        elif what == "cpu_then_copy":
            cuda.copy(y, host.write([4]))
        elif what == "cpu_then_kernel":
            mix(y, 1, host.write([4]))
        elif what == "cpu_after_readback":
            cuda.copy(host, y)
            cuda.copy(y[:], host.write([4]))
        elif what == "context":
            call("cuCtxDestroy_v2", cuda.start())
            call("cuCtxSetCurrent", CONTEXT)
        elif what == "nested":
            with step("inner"):
                mix(y, 1, x)
        elif what == "capture":
            call("cuStreamBeginCapture_v2", new("cuStreamCreate", 0), 0)
        elif what == "exit":
            print(y.read(), flush=True)
            os._exit(3)
    print(y.read())


def late_context():
    outputs = {}
    with step("everything", {}, outputs):
        cuda.start()
        x, outputs["y"] = arrays([1], [2])
        mix(outputs["y"], 3, x)
    print(outputs["y"].read())


def graphs():
    """The step is captured once, which does not count, and its graph is launched in later runs."""
    x, y = arrays([1], [2])

    def send(stream):
        with step("graph", {"x": x}, {"y": y}):
            mix(y, 2, x, stream)
            mix(y, 3, x, stream)

    run = cuda.graph(send)
    for _ in range(3):
        with step("graph", {"x": x}, {"y": y}):
            run()
    print(y.read())


def host_constant():
    """Between further runs and the last step, the CPU prepares pinned memory."""
    x, total, y = arrays([1], [0], [0])
    constant = pinned([0])
    for _ in range(2):
        with step("add", {"x": x}, {"total": total}):
            mix(total, 3, x)
    constant.write([40])
    with step("finish", {}, {"y": y}):
        mix(y, 0, constant)
    print(y.read())


def lazy_constant():
    """The second step makes a constant in its first run only."""
    x, hidden, constant, y = arrays([1], [0], [0], [0])
    for _ in range(2):
        with step("first", {"x": x}, {"hidden": hidden}):
            cuda.launch("set", hidden, 0, x)
    for run in range(2):
        with step("second", {}, {"y": y}):
            if run == 0:
                constant.write([40])
            cuda.launch("set", y, 0, constant)
    print(y.read())


def interrupted(when):
    x = array([1])
    with step("before", {"x": x}, {"x": x}):
        mix(x, 2, x)
        if when == "inside":
            print("stopping", flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
    print(x.read(), flush=True)
    os.kill(os.getpid(), signal.SIGTERM)


def orphaned():
    """`freeze` is killed inside the step."""
    x = array([1])
    with step("before", {"x": x}, {"x": x}):
        mix(x, 2, x)
        print("waiting", flush=True)
        sys.stdin.readline()
        x.write([5])
        mix(x, 2, x)
    print(x.read())


def faulting():
    x = array([1 << 31])
    with step("faults", {"x": x}, {"x": x}):
        cuda.launch("gather", x, 0, x)
    print("went on")


def sample():
    """It has each kind of operation. tests/frozen keeps a capsule of it."""
    x, hidden, constant, size, y = arrays([1, 2], [0, 0], [0, 0], [2], [0] * 4)
    with step("first", {"x": x}, {"hidden": hidden}):
        mix(hidden, 0, x)
    constant.write([30, 40])
    with step("second", {}, {"y": y}):
        cuda.copy(y[: size.read()[0]], hidden)
        y[2:3].write([5])
        call("cuMemsetD32Async", y[3:].address, 6, 1, 0)
        mix(y[:2], 3, constant)
    print(y.read())


def history():
    """The frozen run of `push` changes nothing, since all the values are equal."""
    x, last, before, y = arrays([1], [1], [1], [0])
    with step("push", {"x": x}):
        cuda.copy(before, last)
        cuda.copy(last, x)
    with step("look", {}, {"y": y}):
        cuda.copy(y, before)
    print(y.read())


def raising():
    x = array([1])
    try:
        with step("fails", {"x": x}):
            mix(x, 0, x)
            raise KeyError("mine")
    except KeyError as error:
        print(error, x.read())


if __name__ == "__main__":
    CONTEXT = None if sys.argv[1] in ("processes", "late_context") else cuda.start()
    globals()[sys.argv[1]](*sys.argv[2:])

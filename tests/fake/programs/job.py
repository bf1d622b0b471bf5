"""job.py SCENARIO: Python programs that launch through ctypes."""

import ctypes
import functools
import multiprocessing
import sys
import threading
import time


class Gpu:
    """Each launch's block is as wide as it is told, so that tests can tell launches apart."""

    def __init__(self) -> None:
        self.cuda = cuda = ctypes.CDLL("libcuda.so.1")
        self.context, module, self.kernel = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
        self.arguments = ctypes.c_uint64(), ctypes.c_uint32(3)
        assert cuda.cuInit(0) == 0
        assert cuda.cuCtxCreate_v2(ctypes.byref(self.context), 0, 0) == 0
        assert cuda.cuModuleLoadData(ctypes.byref(module), b"image") == 0
        assert cuda.cuModuleGetFunction(ctypes.byref(self.kernel), module, b"from_python") == 0
        assert cuda.cuMemAlloc_v2(ctypes.byref(self.arguments[0]), ctypes.c_size_t(4)) == 0

    def launch(self, width: int) -> None:
        parameters = (ctypes.c_void_p * 2)(*map(ctypes.addressof, self.arguments))
        assert self.cuda.cuCtxSetCurrent(self.context) == 0
        assert self.cuda.cuLaunchKernel(self.kernel, 1, 1, 1, width, 1, 1, 0, None, parameters, None) == 0


def worker(width: int) -> None:
    Gpu().launch(width)


def workers(method: str) -> None:
    for width in (1, 2):
        process = multiprocessing.get_context(method).Process(target=worker, args=(width,))
        process.start()
        process.join()
        assert process.exitcode == 0
    worker(3)


def blocks() -> None:
    import pushtrace

    gpu = Gpu()
    gpu.launch(1)
    with pushtrace.recording():
        gpu.launch(2)
        pushtrace.mark("étape\0one")
        with pushtrace.recording():
            gpu.launch(3)
        pushtrace.mark("two")
        thread = threading.Thread(target=gpu.launch, args=(4,))
        thread.start()
        thread.join()
    gpu.launch(5)


def lines() -> None:
    """Each launch is as wide as the number of its line."""
    gpu = Gpu()

    def schrittgröße():
        yield gpu.launch(sys._getframe().f_lineno)

    for _ in range(40):  # Often enough for the interpreter to specialise the calls.
        gpu.launch(sys._getframe().f_lineno)
        gpu.launch(sys._getframe().f_lineno)
    list(schrittgröße())


def compiled() -> None:
    """Each piece of code is freed, so that the next takes its address. Odd widths are in installed code."""
    gpu = Gpu()
    launch = functools.partial(gpu.cuda.cuLaunchKernel, gpu.kernel, 1, 1, 1)
    rest = 1, 1, 0, None, (ctypes.c_void_p * 2)(*map(ctypes.addressof, gpu.arguments)), None
    for width in range(1, 41):
        file = "/a/site-packages/b.py" if width % 2 else "/a/mine-packages/b.py"
        source = "\n" * (width - 1) + "launch(width, *rest)"
        exec(compile(source, file, "exec"), {"launch": launch, "width": width, "rest": rest})


def under(*files: str) -> None:
    """A launch from each file, whose width is the file's number."""
    gpu = Gpu()
    parameters = (ctypes.c_void_p * 2)(*map(ctypes.addressof, gpu.arguments))
    source = "gpu.cuda.cuLaunchKernel(gpu.kernel, 1, 1, 1, width, 1, 1, 0, None, parameters, None)"
    for width, file in enumerate(files, 1):
        exec(compile(source, file, "exec"), {"gpu": gpu, "width": width, "parameters": parameters})


def generated_thread(file: str) -> None:
    """As in a compiled backward pass, a thread runs only installed and generated code."""
    gpu = Gpu()
    parameters = (ctypes.c_void_p * 2)(*map(ctypes.addressof, gpu.arguments))
    source = "gpu.cuda.cuCtxSetCurrent(gpu.context)\n"
    source += "gpu.cuda.cuLaunchKernel(gpu.kernel, 1, 1, 1, 1, 1, 1, 0, None, parameters, None)"
    names = {"gpu": gpu, "parameters": parameters, "inner": compile(source, file, "exec")}
    thread = threading.Thread(target=exec, args=("exec(inner)", names))
    thread.start()
    thread.join()


def without_python() -> None:
    """A thread that has no Python state makes a call, and daemon threads make them until the process ends."""
    gpu, libc, thread = Gpu(), ctypes.CDLL(None), ctypes.c_ulong()
    assert libc.pthread_create(ctypes.byref(thread), None, gpu.cuda.cuProfilerStart, None) == 0
    assert libc.pthread_join(thread, None) == 0
    # qsort calls the driver again and again without the GIL, as a framework's loop does.
    arguments = ctypes.c_void_p(8), ctypes.c_size_t(1 << 40), ctypes.c_size_t(0), gpu.cuda.cuProfilerStop
    for _ in range(2):
        threading.Thread(target=lambda: libc.qsort(*arguments), daemon=True).start()
    time.sleep(0.02)


if __name__ == "__main__":
    scenarios = workers, blocks, lines, compiled, under, generated_thread, without_python
    {each.__name__: each for each in scenarios}[sys.argv[1]](*sys.argv[2:])

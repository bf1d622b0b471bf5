"""What a program can say about its own recording. Outside `pushtrace record`, none of it does anything."""

import contextlib
import functools
import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import ctypes


@functools.cache
def _library() -> "ctypes.PyDLL | None":
    if "PUSHTRACE_CONTROL" not in os.environ:
        return None
    import ctypes  # Only a recorded program pays for the import.

    process = ctypes.PyDLL(None)
    return process if hasattr(process, "pushtrace_mark") else None


def _label(text: str) -> bytes:
    return text.replace("\0", "\\0").encode(errors="backslashreplace")


def mark(text: str) -> None:
    """Label the calls that follow, from every thread, until the next mark."""
    label = _label(text)
    if library := _library():
        library.pushtrace_mark(label)


@functools.cache
def _library_without_gil() -> "ctypes.CDLL":
    """Its calls let other threads run. `freeze` waits for the GPU, whose work may be waiting for one."""
    import ctypes

    return ctypes.CDLL(None)


@contextlib.contextmanager
def step(
    name: str, inputs: Mapping[str, object] | None = None, outputs: Mapping[str, object] | None = None
) -> Iterator[None]:
    """Name a step for `pushtrace freeze`. Under `pushtrace record` it is a range.

    The values are arrays on the GPU. `outputs` is read when the block ends, so the block may fill it.
    """
    label = _label(name)
    if not (library := _library()):
        yield
        return

    def description(arrays: Mapping[str, object] | None, failure: str | None = None) -> bytes:
        if not library.pushtrace_stops_at_steps():
            return b""
        from pushtrace.capture.tensors import describe_step

        return describe_step(label.decode(), arrays, failure)

    _library_without_gil().pushtrace_begin_step(label, description(inputs))
    try:
        yield
    except BaseException as error:
        _library_without_gil().pushtrace_end_step(description(None, f"it raised {type(error).__name__}"))
        raise
    _library_without_gil().pushtrace_end_step(description(outputs))


@contextlib.contextmanager
def recording() -> Iterator[None]:
    """Record within this block, in a program that was started with `pushtrace record --paused`.

    It covers every thread of the process, and blocks may nest.
    """
    library = _library()
    if library:
        library.pushtrace_open_capture_range()
    try:
        yield
    finally:
        if library:
            library.pushtrace_close_capture_range()


def is_recorded() -> bool:
    """Whether this process was started under the recorder."""
    return _library() is not None


def settle() -> tuple[str, int] | None:
    """This process's file, and a position in it before which lies every entry that was sent so far.

    None if nothing is being written.
    """
    if not (library := _library()):
        return None
    import ctypes

    path = ctypes.c_char_p()
    library.pushtrace_settle.restype = ctypes.c_uint64
    end = library.pushtrace_settle(ctypes.byref(path))
    return (os.fsdecode(path.value), end) if path.value else None

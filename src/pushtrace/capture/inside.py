"""What a program can say about its own recording. Outside `pushtrace record`, none of it does anything."""

import contextlib
import functools
import os
from collections.abc import Iterator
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


def mark(text: str) -> None:
    """Label the calls that follow, from every thread, until the next mark."""
    label = text.replace("\0", "\\0").encode(errors="backslashreplace")
    if library := _library():
        library.pushtrace_mark(label)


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

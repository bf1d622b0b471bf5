"""Bare pushbuffers, in a file or in memory."""

import os

from pushtrace.errors import PushtraceError
from pushtrace.trace.bare import display_name, parse_bare, read_bare

Bare = str | os.PathLike[str] | bytes


def named_commands(source: object, unnamed: str = "the data") -> tuple[str, bytes]:
    """Bytes are taken as a file's content would be."""
    if isinstance(source, bytes | bytearray | memoryview):
        return unnamed, parse_bare(bytes(source), unnamed)
    if not isinstance(source, str | os.PathLike):
        raise PushtraceError(
            f"{source!r} is not a bare pushbuffer: give a path or bytes, or leave out `arch`"
        )
    return display_name(file := os.fspath(source)), read_bare(file)

"""Tells which kind of machine code a file or folder holds, by its content."""

import enum
import re
import stat
from pathlib import Path

from pushtrace.capsule.folder import is_capsule
from pushtrace.errors import PushtraceError
from pushtrace.sass.cubin.reader import is_cubin
from pushtrace.text.file_names import SUFFIX
from pushtrace.text.input import decoded
from pushtrace.trace.layout import MAGIC

LISTING_SUFFIX = ".sass"
_START_BYTES = 1 << 20
_FATBIN_MAGIC = (0xBA55ED50).to_bytes(4, "little")
_CONTAINERS = (_FATBIN_MAGIC, b"\x7fELF", b"!<arch>\n")
_WINDOWS_PROGRAM = b"MZ"
_LISTING_LINE = re.compile(r"^[^\S\n]*(?:\.kernel\s|(?:/\*\w+\*/\s*)?\[s[0-9])", re.MULTILINE)
_DUMP_LINE = re.compile(
    r"/\*[0-9a-fA-F]{4,}\*/\s*[@A-Z]|\bcode for sm_|\.headerflags\s|\.elftype\s|Fatbin elf"
)


class Format(enum.Enum):
    CUBIN = enum.auto()
    CONTAINER = enum.auto()
    """A fat binary, object file, archive, executable or library."""
    LISTING = enum.auto()
    """What `sass show` writes."""
    DUMP = enum.auto()
    """What cuobjdump or nvdisasm prints."""
    RECORDING = enum.auto()
    CAPSULE = enum.auto()


def is_recording(path: Path) -> bool:
    if not path.is_file():
        return path.is_dir() and not is_capsule(path)
    with path.open("rb") as file:
        return path.suffix == SUFFIX or file.read(len(MAGIC)) == MAGIC


def format_of(path: Path) -> Format:
    if is_capsule(path):
        return Format.CAPSULE
    if is_recording(path):
        return Format.RECORDING
    if not stat.S_ISREG(path.stat().st_mode):
        raise PushtraceError(f"{path} is not a regular file: save the code in one, and name that")
    with path.open("rb") as file:
        start = file.read(_START_BYTES)
    if not start:
        raise PushtraceError(f"{path} is empty: see why the command that wrote it failed")
    if is_cubin(start):
        return Format.CUBIN
    if start.startswith(_CONTAINERS) or (start.startswith(_WINDOWS_PROGRAM) and b"\0" in start):
        return Format.CONTAINER
    text = decoded(start).replace("\r", "\n")
    if _LISTING_LINE.search(text):
        return Format.LISTING
    if _DUMP_LINE.search(text):
        return Format.DUMP
    if path.suffix == LISTING_SUFFIX:
        return Format.LISTING  # The parser says what is wrong with it.
    raise PushtraceError(
        f"{path} is not a cubin, fat binary, executable, library, recording, listing or disassembly: "
        "compile CUDA or PTX with `nvcc -cubin`"
    )

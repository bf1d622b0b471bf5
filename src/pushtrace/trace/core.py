"""The binding to the compiled core. native/core/core.h gives each function's contract.

It does not import NumPy, so a verb that needs no table starts sooner. `batch.py` reads the tables.
"""

import ctypes
import functools
import weakref
import zlib
from collections.abc import Callable
from ctypes import POINTER, byref, c_bool, c_char_p, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any, Self

from pushtrace.compiled import find_compiled
from pushtrace.errors import PushtraceError
from pushtrace.hw.classes import ARCHITECTURES
from pushtrace.hw.packets import require_whole_words
from pushtrace.trace import layout

BATCH_BYTES = 8 << 20
"""A batch is large enough that NumPy's cost for each call does not count, and small enough for the cache."""
LARGEST_SEGMENT = 1 << 30

_NAME = "libpushtrace_core.so"
_NO_MEMORY = -1
_bytes_at: Callable[[int, int], bytes] = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_ssize_t)(
    ("PyBytes_FromStringAndSize", ctypes.pythonapi)
)
"""Like `ctypes.string_at`, which stops at 2 GiB."""


class FoundRecords(ctypes.Structure):
    _fields_ = (
        ("count", c_size_t),
        ("end", c_size_t),
        ("claimed", c_size_t),
        ("is_damaged", c_bool),
        ("has_unwritten", c_bool),
    )


class PacketCounts(ctypes.Structure):
    _fields_ = (("unnamed_methods", c_uint64), ("no_op_words", c_uint64), ("missing_words", c_uint64))


_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "schema_checksum": (c_uint32,),
    "find_records": (None, c_char_p, c_size_t, c_void_p, POINTER(FoundRecords)),
    "group_keys": (c_int64, c_void_p, c_size_t, c_void_p, c_size_t, c_void_p, c_void_p),
    "open_counts": (c_void_p, c_char_p),
    "count_records": (c_int64, c_void_p, c_char_p, c_size_t),
    "counted_damage": (c_char_p, c_void_p),
    "open_recording": (c_void_p, c_char_p, c_uint32, c_size_t),
    "read_records": (c_int64, c_void_p, c_char_p, c_size_t, c_size_t),
    "catch_up": (c_int64, c_void_p),
    "complete_call": (c_int64, c_void_p, c_char_p, c_size_t),
    "open_bare": (c_void_p, c_char_p, c_uint32),
    "map": (c_int64, c_void_p, c_uint64, c_uint64),
    "unmap": (c_int64, c_void_p, c_uint64, c_uint64),
    "write": (c_int64, c_void_p, c_uint64, c_char_p, c_size_t),
    "feed": (c_int64, c_void_p, c_int64, c_char_p, c_size_t),
    "add_file": (c_int64, c_void_p, c_char_p, c_char_p, c_size_t),
    "run_files": (c_int64, c_void_p, c_size_t),
    "count_packets": (None, c_void_p, POINTER(PacketCounts)),
    "finish": (c_int64, c_void_p, c_bool),
    "summarise": (c_int64, c_void_p),
    "table": (c_void_p, c_void_p, c_char_p, POINTER(c_size_t)),
    "clear_batch": (None, c_void_p),
    "close": (None, c_void_p),
}
"""The result's type, and then those of the arguments."""


def _refuse_no_memory(result: int, *_: object) -> int:
    if result == _NO_MEMORY:
        raise MemoryError
    return result


def declare(core: ctypes.CDLL, prototypes: dict[str, tuple[Any, ...]]) -> ctypes.CDLL:
    """Give the functions `core_NAME` their types. One that returns an `int64_t` may raise `MemoryError`."""
    for name, (result, *arguments) in prototypes.items():
        function = getattr(core, f"core_{name}")
        function.restype, function.argtypes = result, arguments
        if result is c_int64:
            function.errcheck = _refuse_no_memory
    return core


@functools.cache
def library() -> ctypes.CDLL:
    if not (path := find_compiled(_NAME, "PUSHTRACE_CORE")):
        raise PushtraceError(f"{_NAME} is missing from this installation: install pushtrace again")
    core = ctypes.CDLL(str(path))
    core.core_schema_checksum.restype = c_uint32
    if core.core_schema_checksum() != zlib.crc32(Path(__file__).with_name("schema.py").read_bytes()):
        raise PushtraceError(f"{path} was built from other sources: build or install pushtrace again")
    return declare(core, _PROTOTYPES)


def find_records(data: bytes | bytearray) -> FoundRecords:
    found = FoundRecords()
    start = data if isinstance(data, bytes) else (ctypes.c_char * len(data)).from_buffer(data)
    library().core_find_records(start, len(data), None, byref(found))
    return found


def record_starts(data: bytes) -> list[int]:
    starts, found = (c_uint64 * (len(data) // layout.RECORD.size))(), FoundRecords()
    library().core_find_records(data, len(data), starts, byref(found))
    return list(starts[: found.count])


def _require_segment(data: bytes) -> None:
    require_whole_words(data)
    if len(data) > LARGEST_SEGMENT:
        raise PushtraceError(f"{len(data):,} bytes of commands are over the limit of {LARGEST_SEGMENT:,}")


class Pass:
    """One pass of the core. It is closed at the end of a `with`, or when nothing refers to it."""

    def __init__(self, handle: int | None) -> None:
        if not handle:
            raise MemoryError
        self._core, self._handle = library(), handle
        self._close = weakref.finalize(self, self._core.core_close, handle)
        self._files: list[bytes] = []
        """The core reads them in place."""

    @classmethod
    def of_counts(cls, header: layout.Header) -> Self:
        return cls(library().core_open_counts(layout.HEADER.pack(*header)))

    @classmethod
    def of_recording(cls, header: layout.Header, want: int, most_held: int) -> Self:
        return cls(library().core_open_recording(layout.HEADER.pack(*header), want, most_held))

    @classmethod
    def of_bare_commands(cls, arch: str, want: int) -> Self:
        if arch not in ARCHITECTURES:
            raise PushtraceError(f"unknown architecture {arch!r}: use one of {', '.join(ARCHITECTURES)}")
        return cls(library().core_open_bare(arch.encode(), want))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    @property
    def handle(self) -> int:
        if not self._close.alive:
            raise ValueError("the pass is closed")
        return self._handle

    def count_records(self, data: bytes) -> int:
        return int(self._core.core_count_records(self.handle, data, len(data)))

    def counted_damage(self) -> str:
        return layout.text_of(self._core.core_counted_damage(self.handle) or b"")

    def read_records(self, data: bytes, batch_bytes: int) -> int:
        return int(self._core.core_read_records(self.handle, data, len(data), batch_bytes))

    def catch_up(self) -> None:
        self._core.core_catch_up(self.handle)

    def complete_call(self, record: bytes) -> None:
        self._core.core_complete_call(self.handle, record, len(record))

    def map(self, start: int, size: int) -> None:
        self._core.core_map(self.handle, start, size)

    def unmap(self, start: int, size: int) -> None:
        self._core.core_unmap(self.handle, start, size)

    def write(self, address: int, data: bytes) -> None:
        self._core.core_write(self.handle, address, data, len(data))

    def feed(self, channel: int, data: bytes) -> None:
        _require_segment(data)
        self._core.core_feed(self.handle, channel, data, len(data))

    def add_file(self, name: str, data: bytes) -> None:
        _require_segment(data)
        self._files.append(data)
        self._core.core_add_file(self.handle, name.encode(errors="backslashreplace"), data, len(data))

    def run_files(self, batch_bytes: int) -> bool:
        return bool(self._core.core_run_files(self.handle, batch_bytes))

    def count_packets(self) -> PacketCounts:
        counts = PacketCounts()
        self._core.core_count_packets(self.handle, byref(counts))
        return counts

    def finish(self, *, has_exited: bool = True) -> None:
        self._core.core_finish(self.handle, has_exited)

    def summarise(self) -> None:
        self._core.core_summarise(self.handle)

    def table(self, name: str, skipped_bytes: int = 0) -> bytes:
        """A copy of a table's rows."""
        size = c_size_t()
        address = self._core.core_table(self.handle, name.encode(), byref(size))
        wanted = size.value - skipped_bytes
        return _bytes_at(address + skipped_bytes, wanted) if wanted > 0 else b""

    def clear_batch(self) -> None:
        self._core.core_clear_batch(self.handle)

"""The recording's layout. It mirrors native/format.h, and docs/format.md explains it."""

import enum
import struct
from typing import NamedTuple

MAGIC = b"\x89PUSH\r\n\x1a"
SUFFIX = ".pushtrace"
VERSION = 1
ALIGNMENT = 8
LARGEST_RECORD = 16 << 20
LARGEST_PACK = 32 << 20
"""The most that one pack may expand to."""


class FileFlag(enum.IntFlag):
    EXITED = 1 << 0
    USED_DRIVER = 1 << 1
    FULL = 1 << 2
    TRAP = 1 << 3
    RELAY = 1 << 4
    PACKED = 1 << 5
    TRIMMED = 1 << 6
    REDACTED = 1 << 7


HEADER = struct.Struct("<8sIIIIQQQdQQQ48x")


class Header(NamedTuple):
    magic: bytes
    version: int
    size: int
    flags: int
    pid: int
    start_ticks: int
    start_monotonic_ns: int
    start_realtime_ns: int
    ns_per_tick: float
    lost: int
    end: int
    calls: int

    def nanoseconds(self, ticks: int) -> int:
        """On the recording host's CLOCK_MONOTONIC."""
        return self.start_monotonic_ns + int((ticks - self.start_ticks) * self.ns_per_tick)


class RecordType(enum.IntEnum):
    UNFINISHED = 0
    FACT = 1
    NOTE = 2
    GPU = 3
    CHANNEL = 4
    API = 5
    KERNEL = 6
    CALL = 7
    ENTRY = 8
    EMPTY_DOORBELL = 9
    IOCTL = 10
    PACK = 11


Record = tuple[int, int, bytes]
"""Its type, its flags, and its bytes after the record header."""

RECORD = struct.Struct("<IHH")  # size, type, flags

# The fixed part of each record's body. Text or bytes may follow it.
GPU = struct.Struct("<Q")  # index
CHANNEL = struct.Struct("<Q7I4x4I")  # ring address, number, GPU, token, ring entries, client, handle, classes
API = struct.Struct("<II")  # id, kind
KERNEL = struct.Struct("<QQ")  # handle, same as
CALL = struct.Struct("<QQQQIIiHH")  # number, begin, end, first entry, entry count, thread, result, API, depth
ENTRY = struct.Struct("<QQQQQQII")  # number, entry, address, ticks, doorbell, call, thread, channel
EMPTY_DOORBELL = struct.Struct("<QQIII4x")  # ticks, call, thread, GPU, token
IOCTL = struct.Struct("<QQQIIiII4x")  # begin, end, call, thread, request, result, status, arguments' size
PACK = struct.Struct("<Q")  # size when expanded

ARGUMENT_BYTES = 8
SATURATED_ENTRY_COUNT = 0xFFFF_FFFF

NOTE_WARNING = 1 << 0
ENTRY_UNREADABLE = 1 << 0
ENTRY_FETCHED_EARLY = 1 << 1
IOCTL_UVM = 1 << 0
IOCTL_HAS_STATUS = 1 << 1
IOCTL_SIZE_ASSUMED = 1 << 2


def encode_record(record: Record) -> bytes:
    record_type, flags, body = record
    return RECORD.pack(RECORD.size + len(body), record_type, flags) + body + bytes(-len(body) % ALIGNMENT)


def text_of(data: bytes) -> str:
    """Names and command lines are bytes to the system, and need not be UTF-8."""
    return data.decode("utf-8", "backslashreplace")

"""The recording's layout, which native/format.h defines and docs/format.md explains.

A `Struct` is the fixed part of a record's body, after `RECORD`. Text or bytes may follow it.
"""

import enum
import struct
from typing import NamedTuple

from pushtrace.text.file_names import SUFFIX as SUFFIX

# `python -m tools.layout` generates this part from native/format.h, which has the comments.
MAGIC = b"\x89PUSH\r\n\x1a"
VERSION = 2
ALIGNMENT = 8
LARGEST_RECORD = 16 << 20
RING_OFFSET = 4096
UNCHOSEN = 1 << 13
WHILE_PAUSED = 1 << 14
KEPT = 1 << 15
NOTE_WARNING = 1 << 0
CHANNEL_MAX_ENGINES = 4
CALL_HAS_POLLS = 1 << 0
ENTRY_UNREADABLE = 1 << 0
ENTRY_FETCHED_EARLY = 1 << 1
ENTRY_UNSEEN_RIVAL = 1 << 2
ENTRY_HAS_PROGRESS = 1 << 3
ENTRY_HAS_TIMES = 1 << 4
IOCTL_UVM = 1 << 0
IOCTL_HAS_STATUS = 1 << 1
IOCTL_SIZE_ASSUMED = 1 << 2
MARK_DOMAIN_MASK = (1 << 12) - 1
MARK_STEP_DOMAIN = 256

HEADER = struct.Struct("<8sIIIIQQQdQQQQQQQQ4x4x")
# size type flags
RECORD = struct.Struct("<IHH")
# index
GPU = struct.Struct("<Q")
# ring_address number gpu token ring_entries client handle host_class engine_classes
CHANNEL = struct.Struct("<QIIIIIII4x4I")
# id kind
API = struct.Struct("<II")
# handle same_as
KERNEL = struct.Struct("<QQ")
# count ticks
POLLS = struct.Struct("<QQ")
# number begin_ticks end_ticks first_entry entry_count thread result api depth
CALL = struct.Struct("<QQQQIIiHH")
# gpu_ns value submitted
ENTRY_PROGRESS = struct.Struct("<QII")
# number entry address ticks doorbell call thread channel
ENTRY = struct.Struct("<QQQQQQII")
# ticks call thread gpu token
EMPTY_DOORBELL = struct.Struct("<QQIII4x")
# begin_ticks end_ticks call thread request result status arguments_size
IOCTL = struct.Struct("<QQQIIiII4x")
# expanded_size
PACK = struct.Struct("<Q")
# index_offset
INDEX_POINTER = struct.Struct("<Q")
# ticks id thread kind
MARK = struct.Struct("<QQII")
# ticks paused
PAUSE = struct.Struct("<QQ")
# id
STACK = struct.Struct("<Q")
# call stack
CALL_SITE = struct.Struct("<QQ")
# ticks gpu_ns value submitted channel
PROGRESS = struct.Struct("<QQIII4x")
# entry address
CODE = struct.Struct("<QQ")
# gpu_ns subject kind
STAMP = struct.Struct("<QII")
# entry ticks gpu_ns
TIMES = struct.Struct("<QQQ")
# calls failures api error
QUERIES = struct.Struct("<QQIi")
# ticks value source gpu channel code detail
ERROR = struct.Struct("<QQIIIII4x")
# first_sure_entry
WINDOW = struct.Struct("<Q")


class FileFlag(enum.IntFlag):
    EXITED = 1 << 0
    USED_DRIVER = 1 << 1
    FULL = 1 << 2
    TRAP = 1 << 3
    RELAY = 1 << 4
    PACKED = 1 << 5
    TRIMMED = 1 << 6
    REDACTED = 1 << 7
    WATCH = 1 << 8
    PAUSED = 1 << 9
    DROPPED = 1 << 10
    AT_MAX_SIZE = 1 << 11
    AT_RESERVE = 1 << 12
    FAULTED = 1 << 13
    SALVAGED = 1 << 14
    CHOSEN_RANKS = 1 << 15
    GPU_FAILED = 1 << 16
    KEEPS_RESOURCES = 1 << 17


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
    MARK = 12
    PAUSE = 13
    STACK = 14
    CALL_SITE = 15
    PROGRESS = 16
    CODE = 17
    OBJECT = 18
    TIMES = 19
    QUERIES = 20
    ERROR = 21
    WINDOW = 64
    INDEX = 65
    INDEX_POINTER = 66
    CHECKPOINT = 67
    BINDINGS = 68
    STREAM_CHANNEL = 69


class ApiKind(enum.IntEnum):
    OTHER = 0
    QUERY = 1
    WAIT = 2
    LAUNCH = 3
    GRAPH_LAUNCH = 4
    COPY = 5
    MEMSET = 6


class MarkKind(enum.IntEnum):
    INSTANT = 0
    PUSH = 1
    POP = 2
    START = 3
    END = 4


class StampKind(enum.IntEnum):
    PASSED = 1
    TRANSFER = 2
    SIGNAL = 3
    KERNEL = 4


class ErrorSource(enum.IntEnum):
    CALL = 1
    RESET = 2
    NOTIFIER = 3
    MMU_FAULT = 4
    QUERY = 5


class _HeaderFields(NamedTuple):
    magic: bytes = b""
    version: int = 0
    size: int = 0
    flags: int = 0
    pid: int = 0
    start_ticks: int = 0
    start_monotonic_ns: int = 0
    start_realtime_ns: int = 0
    ns_per_tick: float = 0.0
    lost: int = 0
    end: int = 0
    calls: int = 0
    oldest: int = 0
    kept_bytes: int = 0
    ring_bytes: int = 0
    ring_size: int = 0
    sampled_ticks: int = 0


LASTING_TYPES = (
    RecordType.FACT,
    RecordType.NOTE,
    RecordType.GPU,
    RecordType.CHANNEL,
    RecordType.API,
    RecordType.KERNEL,
    RecordType.STACK,
    RecordType.OBJECT,
    RecordType.ERROR,
)
# The generated part ends here.

LARGEST_PACK = 32 << 20
"""The most that one pack may expand to."""
LARGEST_RING = 1 << 30
LARGEST_RING_BYTES = 2 * LARGEST_RING
"""With its room to spare."""
RING_MARGIN = 1 << 20
"""The end of a ring's lap, which the writer may be clearing."""
CHECKSUM = struct.Struct("<I")
"""From version 2, a packed file's header and each of its stored records end with one."""
ARGUMENT_BYTES = 8
SATURATED_ENTRY_COUNT = 0xFFFF_FFFF
NEVER = (1 << 64) - 1

Record = tuple[int, int, bytes]
"""Its type, its flags, and its bytes after the record header."""


class Header(_HeaderFields):
    @property
    def is_finished(self) -> bool:
        """Whether it says that the process was recorded all the way to its exit."""
        return self.flags & (FileFlag.EXITED | FileFlag.FULL) == FileFlag.EXITED

    def nanoseconds(self, ticks: int) -> int:
        """On the recording host's CLOCK_MONOTONIC."""
        return self.start_monotonic_ns + int((ticks - self.start_ticks) * self.ns_per_tick)


def encode_record(record: Record) -> bytes:
    record_type, flags, body = record
    return RECORD.pack(RECORD.size + len(body), record_type, flags) + body + bytes(-len(body) % ALIGNMENT)


def text_of(data: bytes) -> str:
    """Names and command lines are bytes to the system, and need not be UTF-8."""
    return data.decode("utf-8", "backslashreplace")

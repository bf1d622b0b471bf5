"""The file through which `record`, `start` and `stop` talk to the recorder. It mirrors control.h."""

import contextlib
import fcntl
import os
import struct
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pushtrace.errors import PushtraceError
from pushtrace.trace.folder import CONTROL_PREFIX
from pushtrace.trace.runs import Claim

MODES = ("auto", "relay", "trap", "watch")
PROFILER_API = "cudaProfilerApi"
VARIABLE = "PUSHTRACE_CONTROL"
DEFAULT_MAX_SIZE = 16 << 30

_LONGEST_NAME, _LONGEST_PATH, _LONGEST_RUN, _LONGEST_SOCKET = 1024, 4096, 64, 108
_LAYOUT = struct.Struct(
    f"<IH2x2I4?I2Q2I{_LONGEST_NAME}s{_LONGEST_RUN}s" + f"{_LONGEST_PATH}s" * 4 + f"{_LONGEST_SOCKET}s4x"
)
_SWITCH = struct.Struct("<I")
_NO_RANGE, _PROFILER_RANGE, _NVTX_RANGE, _FROZEN_RANGE = range(4)


@dataclass(frozen=True)
class Stops:
    """Where the program stops for `freeze`. native/recorder/freeze/stops.h describes that."""

    socket: Path
    kinds: int
    range_name: str | None
    most_wait_s: int
    """How long a stop waits for the GPU, and for the program's other threads to leave the driver."""


@dataclass(frozen=True)
class Options:
    mode: str = "auto"
    paused: bool = False
    capture_range: str | None = None
    """`PROFILER_API`, or the name of an NVTX range."""
    ring_size: int = 0
    stacks: bool = False
    code: bool = False
    max_size: int = DEFAULT_MAX_SIZE
    times: bool = True
    queries: bool = False
    stops: Stops | None = None

    @property
    def starts_paused(self) -> bool:
        return self.paused or self.capture_range is not None


@dataclass(frozen=True)
class Report:
    """What the run's processes wrote back."""

    was_loaded: bool
    open_error: int
    was_truncated: bool = False


def _text(text: str | Path, limit: int) -> bytes:
    data = os.fsencode(text)
    if len(data) >= limit:
        raise PushtraceError(f"{str(text)[:60]}... is longer than {limit - 1:,} bytes: choose a shorter name")
    return data


def _encode(options: Options, claim: Claim, directory: str, library: Path, next_nvtx: str) -> bytes:
    name, stops = options.capture_range, options.stops
    range_kind = _NO_RANGE if name is None else _PROFILER_RANGE if name == PROFILER_API else _NVTX_RANGE
    if stops and stops.range_name is not None:
        name, range_kind = stops.range_name, _FROZEN_RANGE
    return _LAYOUT.pack(
        not options.starts_paused,
        0,
        0,
        MODES.index(options.mode),
        options.stacks,
        options.code,
        options.times,
        options.queries,
        range_kind,
        options.ring_size,
        options.max_size,
        stops.kinds if stops else 0,
        stops.most_wait_s if stops else 0,
        _text(name or "", _LONGEST_NAME),
        _text(claim.run, _LONGEST_RUN),
        _text(directory, _LONGEST_PATH),
        _text(library, _LONGEST_PATH),
        _text(next_nvtx, _LONGEST_PATH),
        _text(claim.encode(), _LONGEST_PATH),
        _text(stops.socket if stops else "", _LONGEST_SOCKET),
    )


class Control:
    """It is read through its descriptor, since the program may have removed the folder."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self.path = path
        self.stays = False
        """Whether the file is left behind when the run ends."""
        self._descriptor = descriptor
        self._read_up_to = _LAYOUT.size

    def report(self) -> Report:
        data = os.pread(self._descriptor, _LAYOUT.size, 0)
        if len(data) < _LAYOUT.size:
            return Report(was_loaded=True, open_error=0, was_truncated=True)
        _, loaded, open_error, *_ = _LAYOUT.unpack(data)
        return Report(bool(loaded), open_error)

    def new_files(self) -> list[Path]:
        """Those that the run's processes have made since the last call."""
        data = os.pread(self._descriptor, os.fstat(self._descriptor).st_size, self._read_up_to)
        *names, unfinished = data.split(b"\0")
        self._read_up_to += len(data) - len(unfinished)
        return [Path(os.fsdecode(name)) for name in names if name]


@contextlib.contextmanager
def created(
    home: Path, options: Options, claim: Claim, directory: str, library: Path, next_nvtx: str
) -> Iterator[Control]:
    """A control file in `home`, for the length of one run. Only its owner can use it."""
    data = _encode(options, claim, directory, library, next_nvtx)
    descriptor, name = tempfile.mkstemp(dir=home, prefix=CONTROL_PREFIX)
    control = Control(Path(name).absolute(), descriptor)
    with os.fdopen(descriptor, "r+b") as file:
        try:
            with contextlib.suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_EX)
            file.write(data)
            file.flush()
            yield control
        finally:
            if not control.stays:
                control.path.unlink(missing_ok=True)


def claim_in(path: Path) -> Claim | None:
    try:
        with path.open("rb") as file:
            *_, claim, _ = _LAYOUT.unpack(file.read(_LAYOUT.size))
    except (OSError, struct.error):
        return None
    return Claim.decode(os.fsdecode(claim.rstrip(b"\0")))


def set_recording(path: Path, recording: bool) -> None:
    with path.open("r+b") as file:
        file.write(_SWITCH.pack(recording))

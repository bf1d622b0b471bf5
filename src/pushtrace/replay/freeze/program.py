"""Talking to a program that has stopped. It mirrors native/recorder/freeze/stops.c and reader.h."""

import enum
import mmap
import os
import socket
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pushtrace.capsule.ranges import Addresses, Ranges
from pushtrace.errors import PushtraceError

MOST_WAIT_S = 60
PIECE_BYTES = 64 << 10
"""One warp reads at most this much."""

_STOP, _REQUEST, _REPLY = struct.Struct("<2I2Q2I"), struct.Struct("<2I"), struct.Struct("<q2Q")
_GO_ON, _GO_ON_AND_IGNORE, _HOLD, _READ, _COPY = range(5)
_NO_CONTEXT, _TIMED_OUT, _IN_CAPTURE, _NO_RESOURCES = -1, -2, -3, -4
_PROBLEMS = {
    _TIMED_OUT: f"the GPU or another thread's CUDA call was still busy after {MOST_WAIT_S} s: "
    "freeze a part that can end without waiting for the host",
    _IN_CAPTURE: "a stream was being captured into a graph: freeze the graph's launch, and not its capture",
    _NO_RESOURCES: "the program has no memory or thread to spare: raise its limits",
}
_PIECE = np.dtype([("address", "<u8"), ("bytes", "<u4"), ("offset", "<u4")])
_DIGEST = np.dtype([("hash", "<u8"), ("set_bits", "<u8")])
_WORD = 8
_TABLE_BYTES, _DATA_BYTES = 4 << 20, 64 << 20


class StopKind(enum.IntEnum):
    RANGE_BEGINS = 0
    RANGE_ENDS = 1
    STEP_BEGINS = 2
    STEP_ENDS = 3
    BEFORE_LAUNCH = 4
    BEFORE_GRAPH_LAUNCH = 5
    AFTER_LAUNCH = 6
    AFTER_COPY = 7


def mask_of(kinds: Iterable[StopKind]) -> int:
    return sum(1 << kind for kind in set(kinds))


class Digests(NamedTuple):
    hashes: NDArray[np.uint64]
    is_zero: NDArray[np.bool_]


class SharedMemory:
    """Where the program's GPU puts what it reads: the table of pieces, and then their data."""

    def __init__(self) -> None:
        self.size = _TABLE_BYTES + _DATA_BYTES
        self.descriptor = os.memfd_create("pushtrace-freeze")
        os.ftruncate(self.descriptor, self.size)
        self.view = memoryview(mmap.mmap(self.descriptor, self.size))

    def close(self) -> None:
        os.close(self.descriptor)


class StoppedProgram:
    """One stop. The thread that stopped waits until `go_on` is called, or the connection is closed."""

    def __init__(self, connection: socket.socket, shared: SharedMemory) -> None:
        self._connection, self._shared = connection, shared
        kind, is_capturing, handle, file_end, path_bytes, text_bytes = _STOP.unpack(self._receive(_STOP.size))
        self.kind, self.is_capturing = StopKind(kind), bool(is_capturing)
        self.handle: int = handle
        """The kernel or the graph that is about to be launched."""
        self.file_end: int = file_end
        """All that the program has sent so far lies before this position in its recording."""
        self.recording = Path(os.fsdecode(self._receive(path_bytes)))
        self.text = self._receive(text_bytes).decode(errors="replace")
        self.is_held = False
        """The GPU is idle and can be read, and no other thread can send it work."""
        self.own_addresses = range(0)
        """Where the GPU sees the shared memory, which is no part of the program."""

    def _receive(self, count: int) -> bytes:
        data = b""
        while len(data) < count:
            if not (more := self._connection.recv(count - len(data))):
                raise ConnectionError
            data += more
        return data

    def _ask(self, request: int, argument: int, descriptors: Iterable[int] = ()) -> int:
        socket.send_fds(self._connection, [_REQUEST.pack(request, argument)], list(descriptors))
        result, self.file_end, address = _REPLY.unpack(self._receive(_REPLY.size))
        self.own_addresses = range(address, address + self._shared.size * bool(address))
        if result > 0:
            raise PushtraceError(
                f"the GPU's memory could not be read (CUDA error {result}): "
                "see whether the program fails under `pushtrace record` and `check`"
            )
        if result in _PROBLEMS:
            raise PushtraceError(_PROBLEMS[result])
        return int(result)

    def hold(self) -> None:
        """Wait until the GPU is idle, and keep the other threads out of libcuda, if there is a context."""
        if self.is_capturing:
            raise PushtraceError(_PROBLEMS[_IN_CAPTURE])
        if not self.is_held and self._ask(_HOLD, 0, [self._shared.descriptor]) != _NO_CONTEXT:
            self.is_held = True
            # A launch may make libcuda map or free memory, which must happen before the mappings are listed.
            self.read(self.own_addresses[-_WORD:])

    def _run(self, request: int, starts: Addresses, ends: Addresses) -> Digests:
        table = np.frombuffer(self._shared.view, _PIECE, len(starts))
        table["address"], table["bytes"] = starts, ends - starts
        table["offset"] = _TABLE_BYTES + np.cumsum(ends - starts) - (ends - starts) if request == _COPY else 0
        self._ask(request, len(starts))
        digests = table.view(_DIGEST)
        return Digests(digests["hash"].copy(), digests["set_bits"] == 0)

    def digests(self, starts: Addresses, ends: Addresses) -> Digests:
        """The pieces must be mapped, and must be whole words. Only the digests leave the GPU."""
        most = _TABLE_BYTES // _PIECE.itemsize
        parts = [Digests(np.empty(0, np.uint64), np.empty(0, bool))]
        parts += (
            self._run(_READ, starts[i : i + most], ends[i : i + most]) for i in range(0, len(starts), most)
        )
        return Digests(*map(np.concatenate, zip(*parts, strict=True)))

    def copies(self, starts: Addresses, ends: Addresses) -> Iterator[tuple[slice, memoryview]]:
        """Yield runs of such pieces, with their bytes one after another. Those last until the next run."""
        most = _DATA_BYTES // PIECE_BYTES
        for first in range(0, len(starts), most):
            rows = slice(first, first + most)
            self._run(_COPY, starts[rows], ends[rows])
            yield rows, self._shared.view[_TABLE_BYTES:][: (ends[rows] - starts[rows]).sum()]

    def read(self, addresses: range) -> bytes:
        pieces = Ranges.of([addresses]).rounded_out(_WORD).cut(PIECE_BYTES)
        words = b"".join(bytes(data) for _, data in self.copies(*pieces))
        return words[addresses.start % _WORD :][: len(addresses)]

    def go_on(self, stops: Iterable[StopKind], *, ignores_handle: bool = False) -> None:
        """From now on the program makes these kinds of stop."""
        self._connection.sendall(
            _REQUEST.pack(_GO_ON_AND_IGNORE if ignores_handle else _GO_ON, mask_of(stops))
        )

"""Following a file while its process writes it. Each byte is read once, however long the run."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pushtrace.errors import PushtraceError
from pushtrace.trace import core, layout
from pushtrace.trace.batch import Batch
from pushtrace.trace.blocks import BLOCK_BYTES
from pushtrace.trace.catalog import Catalog
from pushtrace.trace.file import read_header
from pushtrace.trace.health import why_stopped
from pushtrace.trace.layout import FileFlag, RecordType
from pushtrace.trace.passes import RecordingPass
from pushtrace.trace.schema import Want

PATIENCE_S = 10.0
"""For another thread to finish a record that it has begun. That takes it well under a microsecond."""
_POLL_S = 0.001
_CALL_BYTES = layout.RECORD.size + layout.CALL.size
_END_TICKS_WORD = 3
"""Of a call's record, in 64-bit words."""


def _finished_records(data: bytes) -> tuple[int, list[int]]:
    """Where the finished records at the start of `data` end, and where each call that is open starts."""
    words = np.frombuffer(data, "<u8", len(data) // layout.ALIGNMENT)
    places = np.array(core.record_starts(data), np.intp) // layout.ALIGNMENT
    sizes, types = (words[places] & 0xFFFF_FFFF).astype(np.intp), words[places] >> 32 & 0xFFFF
    ends = np.append(0, places - -sizes // layout.ALIGNMENT)
    # A thread reserves its room before it writes anything there, and sets the type last.
    count = np.append((types == RecordType.UNFINISHED) | (places != ends[:-1]), True).argmax()
    calls = places[:count][(types[:count] == RecordType.CALL) & (sizes[:count] >= _CALL_BYTES)]
    unreturned = calls[words[calls + _END_TICKS_WORD] == 0]
    return int(ends[count]) * layout.ALIGNMENT, (unreturned * layout.ALIGNMENT).tolist()


class LiveFile:
    def __init__(self, path: Path, want: Want) -> None:
        self.path = path
        self.header = self._read_header()
        """As it was at the last read."""
        if self.header.ring_bytes:
            raise PushtraceError("a flight recorder may drop what is to be measured: leave out --ring-size")
        # Recording may be paused later, and the model must then rely on the set-up that was kept.
        self._pass = RecordingPass(self.header._replace(flags=self.header.flags | FileFlag.PAUSED), want)
        self._position = self.header.size
        self._unreturned: list[int] = []
        """The positions of the calls that other threads were still in when they were read."""

    @property
    def catalog(self) -> Catalog:
        return self._pass.catalog

    @property
    def has_channels(self) -> bool:
        return bool(self._pass.catalog.channels)

    def batches_until(self, end: int) -> Iterator[Batch]:
        """What lies between the last such position and this one, which `inside.settle` gave."""
        self.header = self._read_header()
        if self.header.flags & FileFlag.FULL:
            raise PushtraceError(f"{self.path} is incomplete: {why_stopped(FileFlag(self.header.flags))}")
        with self.path.open("rb", buffering=0) as file:
            self._complete_calls(file.fileno())
            for records in self._records(file.fileno(), end):
                yield from self._pass.read(records)
        yield self._pass.catch_up()
        if damage := self._pass.catalog.damage:
            raise PushtraceError(f"{self.path} is damaged ({damage}): see that nothing else writes to it")

    def _read_header(self) -> layout.Header:
        try:
            return read_header(self.path)
        except OSError as error:
            raise PushtraceError(f"cannot read {self.path}: {error.strerror}; leave it in place") from None

    def _complete_calls(self, descriptor: int) -> None:
        """A call's record is completed in place. Left open, it would claim every later entry."""
        for start in list(self._unreturned):
            record = os.pread(descriptor, _CALL_BYTES, start)
            if any(record[_END_TICKS_WORD * layout.ALIGNMENT :][: layout.ALIGNMENT]):
                self._pass.complete_call(record)
                self._unreturned.remove(start)

    def _records(self, descriptor: int, end: int) -> Iterator[bytes]:
        wanted, stuck_since = BLOCK_BYTES, None
        while self._position < end:
            data = os.pread(descriptor, min(wanted, end - self._position), self._position)
            size, unreturned = _finished_records(data)
            claimed = min(int.from_bytes(data[:4], "little"), layout.LARGEST_RECORD)
            if size or claimed > wanted:
                self._unreturned += (self._position + start for start in unreturned)
                self._position += size
                wanted, stuck_since = BLOCK_BYTES if size else claimed, None
                yield data[:size]
                continue
            stuck_since = stuck_since or time.monotonic()
            if time.monotonic() - stuck_since > PATIENCE_S:
                raise PushtraceError(f"a record in {self.path} was never finished: run the program again")
            time.sleep(_POLL_S)

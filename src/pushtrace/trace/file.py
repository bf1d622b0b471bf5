"""Reading one process's file as a sequence of records, whole or not."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from pushtrace.errors import PushtraceError
from pushtrace.trace import layout, packed
from pushtrace.trace.blocks import BLOCK_BYTES, Block, Damage, block_at_start, counted, expand
from pushtrace.trace.layout import FileFlag, Header, Record
from pushtrace.trace.locks import Writer
from pushtrace.trace.ring import Ring, read_ring

__all__ = ["Damage", "RecordFile", "read_header"]

_SLOWEST_TICK_NS = 1000
_BYTES_TO_SEE_PAST_END = 4096


def _sizes_agree(header: Header) -> bool:
    if header.size != layout.HEADER.size:
        return False
    if not header.ring_bytes:
        # A truncated ring gets a plain header, into which a thread that was turning it may still store these.
        has_stray_members = (header.oldest or header.kept_bytes) and not header.flags & FileFlag.FAULTED
        return header.size <= header.end and not has_stray_members
    if header.flags & FileFlag.PACKED:
        return False
    has_room = layout.RING_MARGIN < header.ring_bytes <= layout.LARGEST_RING_BYTES
    return has_room and 0 < header.ring_size <= layout.LARGEST_RING and header.oldest <= header.end


def read_header(path: Path) -> Header:
    if not stat.S_ISREG(path.stat().st_mode):
        raise PushtraceError(f"{path} is not a regular file: give a recording's folder or one of its files")
    with path.open("rb") as file:
        data = file.read(layout.HEADER.size)
    if not data:
        raise PushtraceError(f"{path} is empty: record again, or copy the whole file")
    if not layout.MAGIC.startswith(data[: len(layout.MAGIC)]):
        raise PushtraceError(
            f"{path} is not a pushtrace recording: "
            "for bare pushbuffer bytes, use `decode`, `check` or `diff` with --arch"
        )
    if len(data) < layout.HEADER.size:
        raise PushtraceError(f"{path} is cut short inside its header: copy the whole file")
    header = Header._make(layout.HEADER.unpack(data))
    if header.version > layout.VERSION:
        raise PushtraceError(
            f"{path} has format version {header.version}, newer than {layout.VERSION}: upgrade pushtrace"
        )
    is_possible = header.version and _sizes_agree(header) and 0 < header.ns_per_tick <= _SLOWEST_TICK_NS
    has_later_flags = header.version == 1 and header.flags >= FileFlag.AT_MAX_SIZE
    if not is_possible or has_later_flags or packed.encode_header(header) != data:
        raise PushtraceError(f"{path} has a damaged header: copy the file again")
    return header


class RecordFile:
    """One process's file, as it was when this was made.

    It holds no descriptor between reads, so a recording may have more files than a process may open.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._ring: Ring | None = None
        try:
            self._status = path.stat()
            self.header = read_header(path)
            self.size = path.stat().st_size
            self._writer = Writer(path, self.header)
            if self.header.ring_bytes:
                with self._open() as file:
                    self._ring = read_ring(file, self.header, self._writer)
                self.header = self._ring.header
        except FileNotFoundError:
            raise PushtraceError(f"{path} does not exist: make a recording with `pushtrace record`") from None
        except OSError as error:
            raise PushtraceError(f"cannot read {path}: {error.strerror}") from None
        self.flags = FileFlag(self.header.flags)
        self.fraction_read = 0.0
        """How far the latest pass has come."""

    @property
    def has_resources(self) -> bool:
        """Whether it has the calls that made its streams and memory, but for memory from pools."""
        return bool(
            self.flags & FileFlag.KEEPS_RESOURCES or not self.flags & (FileFlag.TRIMMED | FileFlag.DROPPED)
        )

    @property
    def is_cut_short(self) -> bool:
        """A writer reserves room before it grows the file, so only a finished one's end is certain."""
        is_short = self.size < self.header.end and not self._ring
        return is_short and bool(self.header.is_finished or self.flags & FileFlag.PACKED)

    def records(self) -> Iterator[Record]:
        """Every whole record, with compressed blocks expanded. It may raise `Damage`."""
        for block in self.blocks():
            yield from block.records()

    def blocks(self) -> Iterator[Block]:
        """The same records in bulk."""
        if self._ring:
            blocks = self._ring_blocks(self._ring)
        elif self.flags & FileFlag.PACKED:
            blocks = self._packed_blocks()
        else:
            blocks = self._raw_blocks()
        has_checksums = self.flags & FileFlag.PACKED and self.header.version > 1
        return blocks if has_checksums or self.is_cut_short else counted(self.header, blocks)

    def _open(self) -> BinaryIO:
        file = self.path.open("rb")
        if not os.path.samestat(os.fstat(file.fileno()), self._status):
            file.close()
            raise PushtraceError(f"{self.path} was replaced while it was being read: try again")
        return file

    def _read(self, offset: int, size: int) -> bytes:
        size = min(size, self.header.end - offset, self.size - offset)
        if size <= 0:
            return b""
        try:
            with self._open() as file:
                file.seek(offset)
                data = file.read(size)
        except OSError as error:
            raise PushtraceError(f"cannot read {self.path}: {error.strerror}") from None
        self.fraction_read = (offset + size) / min(self.header.end, self.size)
        return data

    def _ring_blocks(self, ring: Ring) -> Iterator[Block]:
        for count, pack in enumerate(ring.packs, 1):
            self.fraction_read = count / len(ring.packs)
            yield from expand(pack)
        if ring.damage:
            raise ring.damage

    def _raw_blocks(self) -> Iterator[Block]:
        position, wanted = self.header.size, BLOCK_BYTES
        while data := self._read(position, wanted):
            if self._writer.wait_for(data):
                continue
            block, damage = block_at_start(data)
            yield block
            if damage:
                raise damage
            if block.data:
                position, wanted = position + len(block.data), BLOCK_BYTES
            elif len(data) == wanted:
                wanted = layout.RECORD.unpack_from(data)[0]
            elif position + len(data) == self.header.end:
                raise Damage("the last record runs past the end")
            else:
                return
        if self.header.is_finished and not self.is_cut_short and self._goes_on_past_end():
            raise Damage("records follow its end")

    def _goes_on_past_end(self) -> bool:
        """The writer moves `end` before it writes, and may still be at work in a process that is exiting."""
        with self._open() as file:
            beyond = os.pread(file.fileno(), _BYTES_TO_SEE_PAST_END, self.header.end)
            now = os.pread(file.fileno(), layout.HEADER.size, 0)
        return any(beyond) and now == layout.HEADER.pack(*self.header)

    def _packed_blocks(self) -> Iterator[Block]:
        start, held = 0, b""

        def read(offset: int, size: int) -> bytes:
            """It reads ahead, since each read opens the file."""
            nonlocal start, held
            if offset + size > start + len(held):
                start, held = offset, self._read(offset, size + BLOCK_BYTES)
            self.fraction_read = min((offset + size) / min(self.header.end, self.size), 1)
            return held[offset - start : offset - start + size]

        for body, is_whole in packed.packs(self.header, read):
            yield from expand(body, whole=is_whole)
        if self.size > self.header.end:
            raise Damage(f"{self.size - self.header.end:,} bytes follow its end")
        if self.flags & FileFlag.SALVAGED:
            raise Damage("it is a copy of a damaged file")

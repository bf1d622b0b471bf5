"""Reading one process's file as a sequence of records, whole or not."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from pushtrace.errors import PushtraceError
from pushtrace.trace import layout
from pushtrace.trace.blocks import BLOCK_BYTES, Block, Damage, block_at_start, expand
from pushtrace.trace.layout import FileFlag, Header, Record, RecordType
from pushtrace.trace.ring import Ring, read_ring

__all__ = ["Damage", "RecordFile", "read_header"]

_SLOWEST_TICK_NS = 1000


def _sizes_agree(header: Header) -> bool:
    if not header.ring_bytes:
        return layout.HEADER.size <= header.size <= header.end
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
    if not (header.version and _sizes_agree(header) and 0 < header.ns_per_tick <= _SLOWEST_TICK_NS):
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
            if self.header.ring_bytes:
                with self._open() as file:
                    self._ring = read_ring(file, self.header)
                self.header = self._ring.header
        except FileNotFoundError:
            raise PushtraceError(f"{path} does not exist: make a recording with `pushtrace record`") from None
        except OSError as error:
            raise PushtraceError(f"cannot read {path}: {error.strerror}") from None
        self.flags = FileFlag(self.header.flags)
        self.fraction_read = 0.0
        """How far the latest pass has come."""

    @property
    def is_cut_short(self) -> bool:
        """A writer reserves room before it grows the file, so only a finished one's end is certain."""
        is_finished = self.flags & FileFlag.EXITED and not self.flags & FileFlag.FULL
        is_short = self.size < self.header.end and not self._ring
        return is_short and bool(is_finished or self.flags & FileFlag.PACKED)

    def records(self) -> Iterator[Record]:
        """Every whole record, with compressed blocks expanded. It may raise `Damage`."""
        for block in self.blocks():
            yield from block.records()

    def blocks(self, start: int | None = None) -> Iterator[Block]:
        """The same records in bulk. A packed file can be read from a `start` that its index gives."""
        if self._ring:
            return self._ring_blocks(self._ring)
        if self.flags & FileFlag.PACKED:
            return self._packed_blocks(start or self.header.size, RecordType.PACK)
        return self._raw_blocks()

    def index_records(self) -> Iterator[Record]:
        """Nothing if the file has no index. It may raise `Damage`."""
        size = layout.RECORD.size + layout.INDEX_POINTER.size
        last = self._read(max(self.header.end - size, 0), size) if self.flags & FileFlag.PACKED else b""
        if len(last) == size and layout.RECORD.unpack_from(last)[:2] == (size, RecordType.INDEX_POINTER):
            (start,) = layout.INDEX_POINTER.unpack_from(last, layout.RECORD.size)
            for block in self._packed_blocks(start, RecordType.INDEX):
                yield from block.records()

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

    def _packed_blocks(self, position: int, pack_type: RecordType) -> Iterator[Block]:
        header_size = layout.RECORD.size
        header = self._read(position, header_size)
        while len(header) == header_size:
            size, record_type, _ = layout.RECORD.unpack(header)
            if not header_size <= size <= layout.LARGEST_RECORD:
                raise Damage(f"a record claims {size:,} bytes")
            if position + size > self.header.end:
                raise Damage("the last record runs past the end")
            padded = size + -size % layout.ALIGNMENT
            data = self._read(position + header_size, padded)  # With the next record's header.
            body, is_whole = data[: size - header_size], len(data) >= size - header_size
            if record_type == pack_type and (is_whole or len(body) >= layout.PACK.size):
                yield from expand(body, whole=is_whole)
            elif record_type not in (RecordType.INDEX, RecordType.INDEX_POINTER):
                yield block_at_start(header + body)[0]
            position, header = position + padded, data[padded - header_size :]

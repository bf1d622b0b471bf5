"""Reading one process's file as a sequence of records, whole or not."""

import stat
import sys
from collections.abc import Generator, Iterator
from pathlib import Path

from pushtrace.errors import PushtraceError
from pushtrace.trace import layout
from pushtrace.trace.layout import FileFlag, Header, Record, RecordType

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["Damage", "RecordFile", "zstd"]

_READ_BYTES = 1 << 20
_SLOWEST_TICK_NS = 1000


class Damage(Exception):
    """Bytes that no writer could have produced. What came before them still holds."""


def _read_header(path: Path) -> Header:
    if not stat.S_ISREG(path.stat().st_mode):
        raise PushtraceError(f"{path} is not a regular file: give a recording's folder or one of its files")
    with path.open("rb") as file:
        data = file.read(layout.HEADER.size)
    if not data:
        raise PushtraceError(f"{path} is empty: record again, or copy the whole file")
    if not layout.MAGIC.startswith(data[: len(layout.MAGIC)]):
        raise PushtraceError(
            f"{path} is not a pushtrace recording: for bare pushbuffer bytes, use `pushtrace decode`"
        )
    if len(data) < layout.HEADER.size:
        raise PushtraceError(f"{path} is cut short inside its header: copy the whole file")
    header = Header._make(layout.HEADER.unpack(data))
    if header.version > layout.VERSION:
        raise PushtraceError(
            f"{path} has format version {header.version}, newer than {layout.VERSION}: upgrade pushtrace"
        )
    sizes_agree = layout.HEADER.size <= header.size <= header.end
    if not (header.version and sizes_agree and 0 < header.ns_per_tick <= _SLOWEST_TICK_NS):
        raise PushtraceError(f"{path} has a damaged header: copy the file again")
    return header


def _split(data: bytes) -> Generator[Record, None, int]:
    """Yield the whole records at the start of `data`, and return how many bytes they took."""
    unpack, header_size, end = layout.RECORD.unpack_from, layout.RECORD.size, len(data)
    position = 0
    while position + header_size <= end:
        size, record_type, flags = unpack(data, position)
        if not header_size <= size <= layout.LARGEST_RECORD:
            if size or record_type or flags:
                raise Damage(f"a record claims {size:,} bytes")
            position += header_size  # Reserved by a thread that was killed before it could write.
            continue
        if position + size > end:
            break
        if record_type:
            yield record_type, flags, data[position + header_size : position + size]
        position += size + -size % layout.ALIGNMENT
    return position


def _expand(pack: bytes, *, whole: bool) -> Iterator[Record]:
    if len(pack) < layout.PACK.size:
        raise Damage("a compressed block has no header")
    (size,) = layout.PACK.unpack_from(pack)
    if size > layout.LARGEST_PACK:
        raise Damage(f"a compressed block claims {size:,} bytes, over the limit of {layout.LARGEST_PACK:,}")
    decompressor = zstd.ZstdDecompressor()
    try:
        data = decompressor.decompress(pack[layout.PACK.size :], size + 1)
    except zstd.ZstdError as error:
        raise Damage("a compressed block fails its check") from error
    if whole and (len(data) != size or not decompressor.eof):
        raise Damage("a compressed block has the wrong size")
    if (yield from _split(data)) < len(data) and whole:
        raise Damage("a compressed block ends inside a record")


class RecordFile:
    """One process's file, as it was when this was made."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.header = _read_header(path)
        except FileNotFoundError:
            raise PushtraceError(f"{path} does not exist: make a recording with `pushtrace record`") from None
        except OSError as error:
            raise PushtraceError(f"cannot read {path}: {error.strerror}") from None
        self.flags = FileFlag(self.header.flags)
        self.size = path.stat().st_size

    @property
    def is_cut_short(self) -> bool:
        """A writer reserves room before it grows the file, so only a finished one's end is certain."""
        is_finished = self.flags & FileFlag.EXITED and not self.flags & FileFlag.FULL
        return self.size < self.header.end and bool(is_finished or self.flags & FileFlag.PACKED)

    def records(self) -> Iterator[Record]:
        """Every whole record, with compressed blocks expanded. It may raise `Damage`."""
        for record in self._stored_records():
            if record[0] == RecordType.PACK:
                yield from _expand(record[2], whole=True)
            else:
                yield record

    def _stored_records(self) -> Iterator[Record]:
        left, rest, padding = self.header.end - self.header.size, b"", 0
        with self.path.open("rb") as file:
            file.seek(self.header.size)
            while left and (block := file.read(min(_READ_BYTES, left))):
                left -= len(block)
                data = rest + block[padding:]
                used = yield from _split(data)
                rest, padding = data[used:], max(used - len(data), 0)
        if rest and not left:
            raise Damage("the last record runs past the end")
        if len(rest) >= layout.RECORD.size + layout.PACK.size:
            _, record_type, _ = layout.RECORD.unpack_from(rest)
            if record_type == RecordType.PACK:
                yield from _expand(rest[layout.RECORD.size :], whole=False)

"""The outer structure of a packed file: its header's checksum, and the stored records that hold the rest."""

import struct
import zlib
from collections.abc import Callable, Iterator

from pushtrace.trace import layout
from pushtrace.trace.blocks import Damage
from pushtrace.trace.layout import FileFlag, Header, RecordType

Read = Callable[[int, int], bytes]
"""Gives the bytes at an offset, fewer than asked for only at the end of the file."""

_PLACE = struct.Struct("<QQ")  # the header's start_realtime_ns, the stored record's offset


def _checksum_size(header: Header) -> int:
    return layout.CHECKSUM.size if header.version > 1 else 0


def encode_header(header: Header) -> bytes:
    """The header's bytes, with the checksum if such a file has one."""
    data = layout.HEADER.pack(*header)
    if not (header.flags & FileFlag.PACKED and _checksum_size(header)):
        return data
    covered = data[: -layout.CHECKSUM.size]
    return covered + layout.CHECKSUM.pack(zlib.crc32(covered))


def _checksum(header: Header, offset: int, record_header: bytes, body: bytes) -> bytes:
    place = _PLACE.pack(header.start_realtime_ns, offset)
    return layout.CHECKSUM.pack(zlib.crc32(body, zlib.crc32(place + record_header)))


def encode_stored(header: Header, offset: int, record_type: RecordType, body: bytes) -> bytes:
    """A stored record of the current version, which is valid only at this offset of this header's file."""
    size = layout.RECORD.size + len(body) + layout.CHECKSUM.size
    checksum = _checksum(header, offset, layout.RECORD.pack(size, record_type, 0), body)
    return layout.encode_record((record_type, 0, body + checksum))


def packs(header: Header, read: Read) -> Iterator[tuple[bytes, bool]]:
    """Each pack's body, and whether the file has all of it. An older file's index is only checked.

    It raises `Damage` at the first stored record that is out of place or fails its checksum.
    """
    expected: tuple[int, ...] = (RecordType.PACK,)
    position, index_offset = header.size, None
    while position < header.end:
        record_header = read(position, layout.RECORD.size)
        if len(record_header) < layout.RECORD.size <= header.end - position:
            return  # The file is cut short, which its size shows.
        size, record_type, flags = layout.RECORD.unpack(record_header.ljust(layout.RECORD.size, b"\0"))
        body_size = size - layout.RECORD.size - _checksum_size(header)
        padded = size + -size % layout.ALIGNMENT
        if record_type not in expected or flags or not layout.PACK.size <= body_size <= layout.LARGEST_PACK:
            raise Damage(f"no compressed block begins at byte {position:,}")
        if position + padded > header.end:
            raise Damage("the last record runs past the end")
        data = read(position + layout.RECORD.size, padded - layout.RECORD.size)
        body, rest = data[:body_size], data[body_size:]
        if len(data) < size - layout.RECORD.size:
            if record_type == RecordType.PACK and len(body) >= layout.PACK.size:
                yield body, False
            return
        checksum = _checksum(header, position, record_header, body) if _checksum_size(header) else b""
        if rest != checksum.ljust(len(rest), b"\0"):
            raise Damage(f"the compressed block at byte {position:,} fails its check")
        if record_type == RecordType.PACK:
            expected = (RecordType.PACK, RecordType.INDEX)
            yield body, True
        elif record_type == RecordType.INDEX:
            expected, index_offset = (RecordType.INDEX, RecordType.INDEX_POINTER), index_offset or position
        elif body == layout.INDEX_POINTER.pack(index_offset):
            expected, index_offset = (), None
        else:
            raise Damage("its index is not where its pointer says")
        position += padded
    if index_offset:
        raise Damage("its index has no pointer")

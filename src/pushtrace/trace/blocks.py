"""Runs of whole records, and their compressed form."""

import struct
import sys
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pushtrace.trace import layout
from pushtrace.trace.layout import Record

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

BLOCK_BYTES = 256 << 10
"""Small, because merging ranks holds one block of each."""
CHUNK_BYTES = 4 << 20
"""Enough to be worth handling as arrays. The index has a checkpoint after each chunk."""

_SIZE = struct.Struct("<I")


class Damage(Exception):
    """Bytes that no writer could have produced. What came before them still holds."""


class Block(NamedTuple):
    data: bytes
    """A multiple of the alignment long."""
    starts: list[int]
    """Where each record begins."""

    def records(self) -> Iterator[Record]:
        data, unpack, header_size = self.data, layout.RECORD.unpack_from, layout.RECORD.size
        for start in self.starts:
            size, record_type, flags = unpack(data, start)
            if record_type:
                yield record_type, flags, data[start + header_size : start + size]


def find_records(data: bytes | bytearray, position: int = 0) -> tuple[list[int], int, Damage | None]:
    """Where the whole records start, where they end with their padding, and any damage found there."""
    starts: list[int] = []
    append, size_at, end = starts.append, _SIZE.unpack_from, len(data)
    smallest, largest, slack = layout.RECORD.size, layout.LARGEST_RECORD, layout.ALIGNMENT - 1
    last = end - smallest
    while position <= last:
        (size,) = size_at(data, position)
        if not smallest <= size <= largest:
            if any(data[position : position + smallest]):
                return starts, position, Damage(f"a record claims {size:,} bytes")
            position += smallest  # Reserved by a thread that was killed before it could write.
        elif position + size <= end:
            append(position)
            position += size + slack & ~slack
        else:
            break
    return starts, position, None


def block_at_start(data: bytes) -> tuple[Block, Damage | None]:
    starts, end, damage = find_records(data)
    return Block(data[:end].ljust(end, b"\0"), starts), damage


def blocks_of(records: Iterable[Record]) -> Iterator[Block]:
    data, starts = bytearray(), []
    try:
        for record in records:
            starts.append(len(data))
            data += layout.encode_record(record)
            if len(data) >= BLOCK_BYTES:
                yield Block(bytes(data), starts)
                data, starts = bytearray(), []
    except Damage:
        yield Block(bytes(data), starts)
        raise
    if data:
        yield Block(bytes(data), starts)


def chunks_of(blocks: Iterable[Block]) -> Iterator[tuple[list[Block], bool]]:
    """Each with whether it is full. What came before any `Damage` is given before that is raised."""
    chunk, size = [], 0
    try:
        for block in blocks:
            if block.starts:
                chunk.append(block)
                size += len(block.data)
            if size >= CHUNK_BYTES:
                yield chunk, True
                chunk, size = [], 0
    except Damage:
        yield chunk, False
        raise
    if chunk:
        yield chunk, False


def compress(data: bytes, level: int) -> bytes:
    """The body of a pack."""
    options: dict[int, int] = {
        zstd.CompressionParameter.compression_level: level,
        zstd.CompressionParameter.checksum_flag: 1,
    }
    return layout.PACK.pack(len(data)) + zstd.compress(data, options=options)


def expand(pack: bytes, *, whole: bool = True) -> Iterator[Block]:
    """A pack's block. Its whole records are given before any `Damage` is raised."""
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
    del decompressor  # Its window is as large as the block, and would be held while that is read.
    block, damage = block_at_start(data)
    yield block
    if damage:
        raise damage
    if whole and len(block.data) < len(data):
        raise Damage("a compressed block ends inside a record")

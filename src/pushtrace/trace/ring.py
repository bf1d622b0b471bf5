"""A flight recorder's file as a linear run of records, taken while its writer may still be running."""

import os
from typing import BinaryIO, NamedTuple

from pushtrace.trace import layout
from pushtrace.trace.blocks import BLOCK_BYTES, Damage, blocks_from, compress
from pushtrace.trace.layout import FileFlag, Header
from pushtrace.trace.locks import Writer

_ATTEMPTS = 20
_FASTEST_LEVEL = -1


class Ring(NamedTuple):
    header: Header
    packs: list[bytes]
    """Compressed, so that the rings of many ranks fit in memory."""
    damage: Damage | None


def _steady_header(file: BinaryIO) -> Header:
    """One store moves `oldest` and `kept_bytes`, but a read may still see half of it."""
    last = None
    while True:
        header = Header._make(layout.HEADER.unpack(os.pread(file.fileno(), layout.HEADER.size, 0)))
        if last == (last := (header.oldest, header.kept_bytes)):
            return header


def _read(file: BinaryIO, offset: int, size: int, into: bytearray) -> bool:
    """Append as much as the file has, and say whether that was all."""
    wanted = len(into) + size
    file.seek(min(offset, os.fstat(file.fileno()).st_size))
    while len(into) < wanted and (piece := file.read(min(wanted - len(into), BLOCK_BYTES))):
        into += piece
    return len(into) >= wanted


def _copy_ring(file: BinaryIO, header: Header) -> tuple[bytearray, bool]:
    size = max(min(header.end - header.oldest, header.ring_bytes - layout.RING_MARGIN), 0)
    start, data = header.oldest % header.ring_bytes, bytearray()
    before_wrap = min(size, header.ring_bytes - start)
    is_whole = _read(file, layout.RING_OFFSET + start, before_wrap, data)
    return data, is_whole and _read(file, layout.RING_OFFSET, size - before_wrap, data)


def read_ring(file: BinaryIO, opened: Header, writer: Writer) -> Ring:
    """The writer moves `oldest` before it reuses space, so what lies past it after the copy was sound."""
    from pushtrace.trace.ring_window import Window  # It needs NumPy, which other files can do without.

    for _ in range(_ATTEMPTS):
        before = _steady_header(file)._replace(ring_bytes=opened.ring_bytes)
        while True:
            ring, is_whole = _copy_ring(file, before)
            after = _steady_header(file)
            overtaken = after.oldest - before.oldest
            del ring[: max(overtaken, 0)]
            if not writer.wait_for(ring):
                break
        if not overtaken or len(ring) >= opened.ring_size // 2:
            break
    kept = bytearray()
    is_whole &= _read(file, layout.RING_OFFSET + opened.ring_bytes, after.kept_bytes, kept)
    window = Window(kept, ring, opened.ring_size)
    packs = [compress(block.data, _FASTEST_LEVEL) for block in blocks_from(window.encoded())]
    # Garbage may follow the last whole record, unless the writer has finished.
    damage = window.kept_damage or (window.ring_damage if before.is_finished else None)
    if not is_whole and (after.kept_bytes or before.is_finished):
        damage = Damage("it is cut short")
    flags = before.flags | (FileFlag.DROPPED if window.has_dropped else 0)
    return Ring(opened._replace(flags=flags, lost=after.lost, calls=before.calls), packs, damage)

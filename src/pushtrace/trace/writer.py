"""Writing a finished file: the same records, in compressed blocks, and an index if it is large."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO

from pushtrace.trace import layout
from pushtrace.trace.blocks import Block, Damage, blocks_of, chunks_of, compress
from pushtrace.trace.file import RecordFile
from pushtrace.trace.layout import FileFlag, Header, Record, RecordType

FAST, SMALL = 1, 15
"""zstd levels: for the end of a run, and for a recording that is to be shared."""

_MOST_THREADS = 4


def _stored(block: Block, level: int, record_type: RecordType = RecordType.PACK) -> bytes:
    pack = compress(block.data, level)
    if len(pack) + layout.RECORD.size > layout.LARGEST_RECORD:
        return b"".join(map(layout.encode_record, block.records()))
    return layout.encode_record((record_type, 0, pack))


def _write_packs(file: BinaryIO, header: Header, blocks: Iterable[Block], level: int) -> Iterator[Record]:
    """Yields the index's records. Other threads compress each chunk while the next is read and indexed."""
    indexer = None
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        last: list[Block] = []
        packs: Iterable[bytes] = ()
        for chunk, _ in chunks_of(blocks):
            file.writelines(packs)
            packs = pool.map(_stored, chunk, [level] * len(chunk))
            if last:
                from pushtrace.trace.indexer import Indexer

                indexer = indexer or Indexer(header)
                yield from indexer.add(last, file.tell())
            last = chunk
        file.writelines(packs)


def write_blocks(
    path: Path, header: Header, blocks: Iterable[Block], level: int, *, salvage: bool = False
) -> Damage | None:
    """Replace `path` in one step, so that a failure leaves what was there. The mode is 0600.

    With `salvage`, damage ends the file, which is marked incomplete, and is returned instead of raised.
    """
    damage = None

    def sound_blocks() -> Iterator[Block]:
        nonlocal damage
        try:
            yield from blocks
        except Damage as found:
            if not salvage:
                raise
            damage = found
            note = f"it is a copy of a damaged file ({found})"
            yield from blocks_of([(RecordType.NOTE, layout.NOTE_WARNING, note.encode())])

    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".", suffix=".partial")
    partial = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.seek(layout.HEADER.size)
            index_blocks = blocks_of(_write_packs(file, header, sound_blocks(), level))
            if index := [_stored(block, level, RecordType.INDEX) for block in index_blocks]:
                pointer = (RecordType.INDEX_POINTER, 0, layout.INDEX_POINTER.pack(file.tell()))
                file.writelines([*index, layout.encode_record(pointer)])
            flags = header.flags & ~int(FileFlag.EXITED if damage else 0) | FileFlag.PACKED
            linear = header._replace(size=layout.HEADER.size, oldest=0, kept_bytes=0, ring_bytes=0)
            final = linear._replace(flags=flags, end=file.tell())
            file.seek(0)
            file.write(layout.HEADER.pack(*final))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return damage


def write_packed(path: Path, header: Header, records: Iterable[Record], level: int) -> None:
    write_blocks(path, header, blocks_of(records), level)


def pack(file: RecordFile) -> None:
    """Replace a file whose process has ended with a linear, compressed one. It may raise `Damage`."""
    write_blocks(file.path, file.header, file.blocks(), FAST)

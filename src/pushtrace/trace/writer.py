"""Writing a finished file: the same records, in compressed blocks."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from pushtrace.trace import layout
from pushtrace.trace.blocks import Block, blocks_of, compress
from pushtrace.trace.file import RecordFile
from pushtrace.trace.layout import FileFlag, Header, Record, RecordType

FAST, SMALL = 1, 15
"""zstd levels: for the end of a run, and for a recording that is to be shared."""


def _stored(block: bytes, level: int) -> bytes:
    pack = compress(block, level)
    if len(pack) + layout.RECORD.size > layout.LARGEST_RECORD:
        return block
    return layout.encode_record((RecordType.PACK, 0, pack))


def write_blocks(path: Path, header: Header, blocks: Iterable[Block], level: int) -> None:
    """Replace `path` in one step, so that a failure leaves what was there. The mode is 0600."""
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".", suffix=".partial")
    partial = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.seek(layout.HEADER.size)
            file.writelines(_stored(block.data, level) for block in blocks if block.starts)
            linear = header._replace(size=layout.HEADER.size, oldest=0, kept_bytes=0, ring_bytes=0)
            final = linear._replace(flags=header.flags | FileFlag.PACKED, end=file.tell())
            file.seek(0)
            file.write(layout.HEADER.pack(*final))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_packed(path: Path, header: Header, records: Iterable[Record], level: int) -> None:
    write_blocks(path, header, blocks_of(records), level)


def pack(file: RecordFile) -> None:
    """Replace a file whose process has ended with a linear, compressed one. It may raise `Damage`."""
    write_blocks(file.path, file.header, file.blocks(), FAST)

"""Writing a finished file: the same records, in compressed blocks."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from pushtrace.trace import layout
from pushtrace.trace.file import zstd
from pushtrace.trace.layout import FileFlag, Header, Record, RecordType

FAST, SMALL = 1, 15
"""zstd levels: for the end of a run, and for a recording that is to be shared."""

_BLOCK_BYTES = 1 << 20


def _blocks(records: Iterable[Record]) -> Iterator[bytes]:
    block = bytearray()
    for record in records:
        block += layout.encode_record(record)
        if len(block) >= _BLOCK_BYTES:
            yield bytes(block)
            block.clear()
    if block:
        yield bytes(block)


def _stored(block: bytes, level: int) -> bytes:
    options: dict[int, int] = {
        zstd.CompressionParameter.compression_level: level,
        zstd.CompressionParameter.checksum_flag: 1,
    }
    pack = layout.PACK.pack(len(block)) + zstd.compress(block, options=options)
    if len(pack) + layout.RECORD.size > layout.LARGEST_RECORD:
        return block
    return layout.encode_record((RecordType.PACK, 0, pack))


def write_packed(path: Path, header: Header, records: Iterable[Record], level: int) -> None:
    """Replace `path` in one step, so that a failure leaves what was there. The mode is 0600."""
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".", suffix=".partial")
    partial = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.seek(layout.HEADER.size)
            file.writelines(_stored(block, level) for block in _blocks(records))
            final = header._replace(
                size=layout.HEADER.size, flags=header.flags | FileFlag.PACKED, end=file.tell()
            )
            file.seek(0)
            file.write(layout.HEADER.pack(*final))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)

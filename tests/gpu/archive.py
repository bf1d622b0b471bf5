"""Put kept runs in one small file, to test them on another machine.

    python -m tests.gpu.archive DIR/runs runs.tar.zst

Each recording goes in uncompressed, so that what runs have in common, such as kernels' code, is stored once.
"""

import io
import os
import sys
import tarfile
from pathlib import Path

from pushtrace.errors import PushtraceError
from pushtrace.trace import layout
from pushtrace.trace.blocks import Damage, zstd
from pushtrace.trace.file import RecordFile
from pushtrace.trace.layout import FileFlag

LEFT_OUT = ("nsys.*", "*.chrome.json")
OPTIONS = {
    zstd.CompressionParameter.compression_level: 6,
    zstd.CompressionParameter.enable_long_distance_matching: 1,
    zstd.CompressionParameter.window_log: 27,  # the most that `tar` unpacks with no further option
    zstd.CompressionParameter.nb_workers: min(4, os.cpu_count() or 1),
}


def contents(path: Path) -> bytes:
    try:
        file = RecordFile(path) if path.suffix == ".pushtrace" else None
        if file and file.flags & FileFlag.PACKED:
            records = b"".join(map(layout.encode_record, file.records()))
            flags = file.header.flags & ~int(FileFlag.PACKED)
            header = file.header._replace(flags=flags, end=layout.HEADER.size + len(records))
            return layout.HEADER.pack(*header) + records
    except (Damage, PushtraceError):
        pass  # a broken recording is worth having just as it is
    return path.read_bytes()


def main() -> None:
    runs, output = map(Path, sys.argv[1:])
    with (
        zstd.open(output, "wb", options=OPTIONS) as packed,
        tarfile.open(fileobj=packed, mode="w|") as archive,
    ):
        for path in sorted(runs.rglob("*")):
            if path.is_file() and not any(map(path.match, LEFT_OUT)):
                data = contents(path)
                member = archive.gettarinfo(path, str(path.relative_to(runs.parent)))
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))


if __name__ == "__main__":
    main()

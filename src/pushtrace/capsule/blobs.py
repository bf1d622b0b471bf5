"""A capsule's data files. Several threads read and write them, since one cannot keep up with a GPU."""

import itertools
import os
import threading
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

import xxhash

from pushtrace.capsule.manifest import LARGEST_BLOB, Blob, Extent
from pushtrace.capsule.ranges import Ranges
from pushtrace.errors import PushtraceError

MOST_THREADS = 12
Bytes = bytes | bytearray | memoryview
Read = Callable[[range], Bytes]
"""Gives what a range of GPU memory holds."""


def data_file(folder: Path, number: int) -> Path:
    return folder / f"data-{number}.bin"


def checksum_of(data: Bytes) -> str:
    return xxhash.xxh3_64(data).hexdigest()  # Unlike the one-call form, this always lets other threads run.


def damaged(path: Path, how: str) -> PushtraceError:
    return PushtraceError(f"{path} is damaged ({how}): copy the capsule again, or freeze it again")


def open_private(path: Path) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_CLOEXEC, 0o600)


def read_into(folder: Path, blob: Blob, into: memoryview) -> None:
    """Fill `into`, which has the blob's size, and check it."""
    path = data_file(folder, blob.file)
    with path.open("rb") as file:
        file.seek(blob.offset)
        count = file.readinto(into)
    if count != blob.size or checksum_of(into) != blob.checksum:
        raise damaged(path, f"the {blob.size:,} bytes at {blob.offset:,} do not match their checksum")


def read_joined(folder: Path, blobs: Collection[Blob]) -> bytearray:
    joined = bytearray(sum(each.size for each in blobs))
    for blob, end in zip(blobs, itertools.accumulate(each.size for each in blobs), strict=True):
        read_into(folder, blob, memoryview(joined)[end - blob.size : end])
    return joined


class BlobWriter:
    """Each thread appends to a file of its own, because writes to one file wait for each other."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._numbers = itertools.count()
        self._file_of_thread: dict[int, int] = {}

    def begin_new_files(self) -> None:
        """What is written from now on shares no file with what came before, so either can be removed."""
        self._file_of_thread.clear()

    def write_one(self, data: Bytes) -> Blob:
        if (number := self._file_of_thread.get(threading.get_ident())) is None:
            number = self._file_of_thread[threading.get_ident()] = next(self._numbers)
            os.close(open_private(data_file(self.folder, number)))
        with data_file(self.folder, number).open("ab") as file:
            blob = Blob(number, file.tell(), len(data), checksum_of(data))
            file.write(data)
        return blob

    def write(self, data: Bytes) -> list[Blob]:
        view = memoryview(data)
        return [
            self.write_one(view[start : start + LARGEST_BLOB]) for start in range(0, len(view), LARGEST_BLOB)
        ]

    def write_ranges(self, ranges: Ranges, read: Read) -> list[Extent]:
        return [Extent(each.start, self.write_one(read(each))) for each in ranges.pieces(LARGEST_BLOB)]

    def remove_all_but(self, blobs: Iterable[Blob]) -> None:
        kept = {data_file(self.folder, each.file) for each in blobs}
        for path in set(self.folder.glob("data-*.bin")) - kept:
            path.unlink()
        self.begin_new_files()

"""Opening a capsule's folder, and writing its manifest."""

import os
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from pushtrace.capsule import blobs
from pushtrace.capsule.manifest import FORMAT, Blob, Extent, Manifest, Step
from pushtrace.errors import PushtraceError
from pushtrace.text.input import read_limited

MANIFEST = "capsule.json"
_LARGEST_MANIFEST = 1 << 30


class _Version(msgspec.Struct):
    pushtrace_capsule: int


class _Envelope(_Version):
    checksum: str
    manifest: msgspec.Raw


def is_capsule(path: Path) -> bool:
    return (path / MANIFEST).is_file()


def write_manifest(folder: Path, manifest: Manifest) -> None:
    content = msgspec.json.encode(manifest)
    envelope = _Envelope(FORMAT, blobs.checksum_of(content), msgspec.Raw(content))
    with os.fdopen(blobs.open_private(folder / MANIFEST), "wb") as file:
        file.write(msgspec.json.encode(envelope) + b"\n")


def _read_manifest(path: Path) -> Manifest:
    with path.open("rb") as file:
        content = read_limited(file, path, _LARGEST_MANIFEST, "freeze a shorter step")
    try:
        if (version := msgspec.json.decode(content, type=_Version).pushtrace_capsule) != FORMAT:
            raise PushtraceError(f"{path.parent} has capsule format {version}: upgrade pushtrace to read it")
        envelope = msgspec.json.decode(content, type=_Envelope)
        if blobs.checksum_of(memoryview(envelope.manifest)) != envelope.checksum:
            raise blobs.damaged(path, "it does not match its checksum")
        return msgspec.json.decode(envelope.manifest, type=Manifest)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise blobs.damaged(path, str(error)) from None


def overlay(into: bytearray, addresses: range, start: int, data: blobs.Bytes) -> None:
    """Copy what `data`, which lies at `start`, has of the addresses that `into` stands for."""
    low, high = max(start, addresses.start), min(start + len(data), addresses.stop)
    into[low - addresses.start : high - addresses.start] = memoryview(data)[low - start : high - start]


class Capsule:
    """A manifest with the folder that has its data. Data is checked as it is read."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest

    def step(self, name: str) -> Step:
        for step in self.manifest.steps:
            if step.name == name:
                return step
        names = ", ".join(repr(each.name) for each in self.manifest.steps)
        raise PushtraceError(f"the capsule has no step {name!r}: choose among {names}")

    def read(self, parts: Collection[Blob]) -> bytearray:
        return blobs.read_joined(self.folder, parts)

    def check(self, parts: Iterable[Blob]) -> None:
        """Read these blobs only to verify their checksums."""
        with ThreadPoolExecutor(blobs.MOST_THREADS) as pool:
            for _ in pool.map(lambda blob: len(self.read([blob])), parts):
                pass

    def memory_at(self, addresses: range) -> bytearray:
        """What a replay finds there once the capsule is loaded."""
        found = bytearray(len(addresses))
        for extent in _within((*self.manifest.memory, *self.manifest.loaded), addresses):
            overlay(found, addresses, extent.address, self.read([extent.blob]))
        return found


def _within(extents: Iterable[Extent], addresses: range) -> list[Extent]:
    return [
        each for each in extents if each.address < addresses.stop and addresses.start < each.addresses.stop
    ]


def open_capsule(path: str | os.PathLike[str]) -> Capsule:
    """Read the manifest, and see that every data file is there and is long enough."""
    folder = Path(path)
    if not is_capsule(folder):
        what = f"has no {MANIFEST}" if folder.is_dir() else "is not a folder"
        raise PushtraceError(
            f"{folder} {what if folder.exists() else 'does not exist'}: "
            "name a capsule that `pushtrace freeze` wrote"
        )
    manifest = _read_manifest(folder / MANIFEST)
    sizes: dict[int, int] = {}
    for blob in manifest.blobs():
        sizes[blob.file] = max(sizes.get(blob.file, 0), blob.offset + blob.size)
    for number, size in sizes.items():
        if not (file := blobs.data_file(folder, number)).is_file():
            raise blobs.damaged(folder, f"{file.name} is missing")
        if file.stat().st_size < size:
            raise blobs.damaged(file, f"it is cut short: it has {file.stat().st_size:,} of {size:,} bytes")
    return Capsule(folder, manifest)

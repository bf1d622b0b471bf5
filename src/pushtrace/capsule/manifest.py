"""What `capsule.json` holds. A change that older code cannot read needs a new `FORMAT`."""

import math
from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta, Struct

from pushtrace.capsule.ranges import Ranges
from pushtrace.hw.qmd import LARGE_SIZE

FORMAT = 1
LARGEST_BLOB = 4 << 20

Count = Annotated[int, Meta(ge=0, lt=1 << 57)]
"""An address, a size or an index."""


class Blob(Struct, array_like=True, frozen=True):
    """Bytes in one of the data files, with their XXH3 hash of 64 bits in hexadecimal."""

    file: Count
    offset: Count
    size: Annotated[int, Meta(gt=0, le=LARGEST_BLOB)]
    checksum: str


class Extent(Struct, array_like=True, frozen=True):
    """What a range of GPU memory holds."""

    address: Count
    blob: Blob

    @property
    def addresses(self) -> range:
        return range(self.address, self.address + self.blob.size)


def addresses_of(extents: Iterable[Extent]) -> Ranges:
    return Ranges.of(each.addresses for each in extents)


class Region(Struct, array_like=True, frozen=True):
    """Addresses that are mapped on replay."""

    address: Count
    size: Count
    is_host: bool

    @property
    def addresses(self) -> range:
        return range(self.address, self.address + self.size)


class Tensor(Struct, frozen=True):
    """An input or an output. `strides` are in bytes, and may be negative."""

    address: Count
    dtype: str
    item_bytes: Count
    shape: tuple[Count, ...]
    strides: tuple[int, ...]
    recorded: tuple[Blob, ...] = ()
    """What `addresses` held in the frozen run."""
    is_changed: bool = False
    """For an input: the step writes to it."""

    @property
    def addresses(self) -> range:
        """From its lowest byte to its highest."""
        if not math.prod(self.shape):
            return range(self.address, self.address)
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        lowest = self.address + sum(each for each in reaches if each < 0)
        return range(lowest, lowest + sum(map(abs, reaches)) + self.item_bytes)


class Area(Struct, array_like=True, frozen=True):
    """One side of a copy: lines of `width` bytes, which lie `pitch` bytes apart."""

    address: Count
    width: Count
    lines: Count = 1
    pitch: Count = 0

    @property
    def size(self) -> int:
        return self.width * self.lines

    @property
    def addresses(self) -> range:
        """From its first byte to its last."""
        return range(self.address, self.address + (self.lines - 1) * self.pitch + self.width)


class _Operation(Struct, frozen=True, tag_field="op", tag=str.lower):
    call: Count
    """An index into the capsule's `calls`."""


class Launch(_Operation, frozen=True):
    kernel: Count
    """An index into the capsule's `kernels`."""
    offset: Count
    """Into the step's payload, which has the QMD there and then constant bank 0."""
    bank_bytes: Count

    def parts_in(self, payload: bytes | bytearray) -> tuple[bytes, bytes]:
        """The QMD and the bank."""
        bank = self.offset + LARGE_SIZE
        return bytes(payload[self.offset : bank]), bytes(payload[bank : bank + self.bank_bytes])


class Copy(_Operation, frozen=True):
    target: Area
    source: Area


class Fill(_Operation, frozen=True):
    target: Area
    pattern: Annotated[bytes, Meta(min_length=1, max_length=4)]


class Write(_Operation, frozen=True):
    """The host supplied these bytes. They are in the step's payload, one line after another."""

    target: Area
    offset: Count


class Readback(_Operation, frozen=True):
    """The host read these bytes, and may have chosen what follows by them. The payload has what it read."""

    source: Area
    offset: Count


Operation = Launch | Copy | Fill | Write | Readback


class Kernel(Struct, array_like=True, frozen=True):
    name: str
    """It is mangled, and empty if it is not known."""
    code: Count


class Step(Struct, frozen=True, omit_defaults=True):
    name: str
    operations: list[Operation]
    payload: list[Blob]
    inputs: dict[str, Tensor] = {}
    outputs: dict[str, Tensor] = {}
    changed: list[tuple[Count, Count]] = []
    """The start and end of each range of the program's memory that has a byte that the step changed."""
    expected: list[Extent] = []
    """For a step without outputs, what those ranges, and others that it uses, held afterwards."""
    prepared: list[Extent] = []
    """What the program put in memory between the previous step and this one."""
    prepared_again: list[Extent] = []
    """The same, where a step may write too. So it is written again when an earlier step has run."""
    reached: list[Extent] = []
    """The other changes since the previous step. Only a comparison with the recording uses them."""
    repeats_alike: bool = True
    """False if the program's next run of the step gave other outputs than a second replay does."""

    @property
    def changed_ranges(self) -> Ranges:
        return Ranges.of(range(*each) for each in self.changed)

    @property
    def launches(self) -> list[Launch]:
        return [each for each in self.operations if isinstance(each, Launch)]


class Gpu(Struct, frozen=True):
    """The GPU on which the steps ran, and the state of its compute engine."""

    name: str
    architecture: str
    sms: Count
    """It is 0 if no kernel ran."""
    driver: str
    shared_window: Count
    local_window: Count
    texture_pools: tuple[Count, ...]


class Manifest(Struct, frozen=True):
    gpu: Gpu
    regions: list[Region]
    memory: list[Extent]
    """As the first step began. What is mapped and not listed is zero."""
    loaded: list[Extent]
    """The code and data of modules that libcuda loaded after that. It is written over `memory`."""
    kernels: list[Kernel]
    calls: list[str]
    """Each names a driver function, and the line that called it."""
    steps: Annotated[list[Step], Meta(min_length=1)]
    difference: str | None = None
    """How the replay that `freeze` made differed from the program's run, if it did."""

    def blobs(self) -> list[Blob]:
        found = [each.blob for each in (*self.memory, *self.loaded)]
        for step in self.steps:
            found += step.payload
            found += (
                each.blob for each in (*step.expected, *step.prepared, *step.prepared_again, *step.reached)
            )
            found += (
                blob for each in (*step.inputs.values(), *step.outputs.values()) for blob in each.recorded
            )
        return list(dict.fromkeys(found))

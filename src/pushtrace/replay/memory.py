"""Mapping a capsule's memory at its own addresses, filling it from the files, and reading it back."""

import contextlib
import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from pushtrace.capsule import blobs
from pushtrace.capsule.folder import Capsule
from pushtrace.capsule.manifest import LARGEST_BLOB, Extent, addresses_of
from pushtrace.capsule.ranges import Ranges
from pushtrace.driver.address_space import MemoryKind, Span
from pushtrace.driver.device_state import DeviceState
from pushtrace.driver.grids import CODE_OVERRUN
from pushtrace.driver.rules import Validator
from pushtrace.errors import PushtraceError
from pushtrace.text.units import size

_MOST_COMMANDS = 4096
"""So many copies or fills are sent at once."""
_SLOTS_IN_FLIGHT = 3
"""The GPU may still be copying out of so many slots of the staging memory."""
_MOST_SLOTS = 2 * blobs.MOST_THREADS
_SPARE_BYTES = 64 << 20
"""The driver's own channels and buffers take video memory too."""

_Group = list[tuple[Extent, int]]
"""Extents that share one slot of the staging memory, each with its offset there."""


def _groups(extents: Iterable[Extent]) -> Iterator[_Group]:
    group: _Group = []
    used = 0
    for extent in extents:
        if used + extent.blob.size > LARGEST_BLOB or len(group) == _MOST_COMMANDS:
            yield group
            group, used = [], 0
        group.append((extent, used))
        used += extent.blob.size
    if group:
        yield group


def require_room(device: DeviceState, needed: int, what: str) -> None:
    if (free := device.gpu.free_memory()) < needed + _SPARE_BYTES:
        raise PushtraceError(
            f"{what} needs {size(needed + _SPARE_BYTES)} of video memory, and {device.gpu.name} has "
            f"{size(free)} free: end the GPU's other work, or use a larger GPU"
        )


class Memory:
    """Each method waits until the GPU has done what it asks."""

    def __init__(self, device: DeviceState, capsule: Capsule) -> None:
        self._device, self._capsule, manifest = device, capsule, capsule.manifest
        require_room(device, sum(each.size for each in manifest.regions if not each.is_host), "the capsule")
        for region in manifest.regions:
            device.space.allocate(
                region.size, MemoryKind.HOST if region.is_host else MemoryKind.VIDEO, address=region.address
            )
        self.loaded_bytes = sum(each.blob.size for each in (*manifest.memory, *manifest.loaded))
        count = min(_MOST_SLOTS, self.loaded_bytes // LARGEST_BLOB + 1 + _SLOTS_IN_FLIGHT)
        staging = device.space.allocate(count * LARGEST_BLOB, MemoryKind.HOST)
        self._slots = [Span(staging, index * LARGEST_BLOB, LARGEST_BLOB) for index in range(count)]
        self._channel = device.upload
        self._validator = Validator(device.space.allocations)

    def upload_code(self, code: bytes) -> int:
        """Put machine code in new memory, and return its address."""
        address = self._device.space.allocate(len(code) + CODE_OVERRUN, MemoryKind.VIDEO).address
        self._validator = Validator(self._device.space.allocations)
        self.write_bytes(address, code + bytes(CODE_OVERRUN))
        return address

    def load(self) -> None:
        manifest = self._capsule.manifest
        zeros = Ranges.of(each.addresses for each in manifest.regions) - addresses_of(manifest.memory)
        self._send(self._device.encode.fill(each.start, len(each), b"\0") for each in zeros)
        self.write(manifest.memory)
        self.write(manifest.loaded)

    def _copy(self, target: int, source: int, count: int) -> bytes:
        return self._device.encode.transfer(target, source, count, pipelined=False, flush=True)

    def _send(self, commands: Iterable[bytes]) -> int:
        """Return the last submission."""
        pending = iter(commands)
        while segment := b"".join(itertools.islice(pending, _MOST_COMMANDS)):
            self._channel.submit(self._channel.place(self._validator.check(segment)), self._device.timeout)
        return self._channel.submitted

    def _run(self, commands: Iterable[bytes]) -> None:
        self._device.wait_for(self._channel, self._send(commands))

    def _read_group(self, group: _Group, slot: Span) -> None:
        for extent, offset in group:
            blobs.read_into(self._capsule.folder, extent.blob, slot.part(offset, extent.blob.size).view())

    def write(self, extents: Sequence[Extent]) -> None:
        """Threads read and check the files, while the GPU copies what they have finished, in order."""
        groups = list(zip(_groups(extents), itertools.cycle(self._slots)))
        # The commands are checked at once, since this thread must not hold up the readers.
        segments = self._validator.check_each(
            b"".join(
                self._copy(extent.address, slot.address + offset, extent.blob.size)
                for extent, offset in group
            )
            for group, slot in groups
        )
        ahead = len(self._slots) - _SLOTS_IN_FLIGHT
        with ThreadPoolExecutor(blobs.MOST_THREADS) as pool:
            reading = deque(pool.submit(self._read_group, *each) for each in groups[:ahead])
            for following, segment in enumerate(segments, ahead):
                reading.popleft().result()
                submission = self._channel.submit(self._channel.place(segment), self._device.timeout)
                if following < len(groups):
                    self._device.wait_for(self._channel, submission - _SLOTS_IN_FLIGHT)
                    reading.append(pool.submit(self._read_group, *groups[following]))
        self._run(())

    def write_bytes(self, address: int, data: blobs.Bytes) -> None:
        slot, view = self._slots[0], memoryview(data)
        for start in range(0, len(view), LARGEST_BLOB):
            part = view[start : start + LARGEST_BLOB]
            slot.view()[: len(part)] = part
            self._run([self._copy(address + start, slot.address, len(part))])

    def read(self, addresses: range) -> bytearray:
        found, slot = bytearray(), self._slots[0]
        for part in Ranges.of([addresses]).pieces(LARGEST_BLOB):
            self._run([self._copy(slot.address, part.start, len(part))])
            found += slot.view()[: len(part)]
        return found


class Backup:
    """A copy of some ranges in video memory, from which they can be put back."""

    def __init__(self, device: DeviceState, ranges: Ranges) -> None:
        self._device, self._ranges = device, list(ranges)
        require_room(device, ranges.size, "a copy of what the step changes, for --repeat,")
        self._allocation = device.space.allocate(max(ranges.size, 1), MemoryKind.VIDEO)
        self._copy(is_saving=True)

    def _copy(self, *, is_saving: bool) -> None:
        device, commands = self._device, []
        places = itertools.accumulate(map(len, self._ranges), initial=self._allocation.address)
        for each, place in zip(self._ranges, places, strict=False):
            target, source = (place, each.start) if is_saving else (each.start, place)
            commands.append(device.encode.transfer(target, source, len(each), pipelined=False, flush=True))
        for first in range(0, len(commands), _MOST_COMMANDS):
            device.upload.send(
                b"".join(commands[first : first + _MOST_COMMANDS]), device.space.allocations, device.timeout
            )
        device.wait()

    def restore(self) -> None:
        self._copy(is_saving=False)

    def close(self) -> None:
        with contextlib.suppress(PushtraceError):  # After a fault, the device has been closed.
            self._device.free(self._allocation)

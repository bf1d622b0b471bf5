"""Memory as the user sees it: buffers, and semaphores."""

import operator
import struct
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from pushtrace.driver.memory import Allocation
from pushtrace.errors import PushtraceError

if TYPE_CHECKING:
    from pushtrace.driver.device import Device

Data = npt.NDArray[Any] | np.generic | bytes | bytearray | memoryview

REPORT = struct.Struct("<I4xQ")
"""What a release writes: its value, and the GPU's time."""


def bytes_of(data: Data) -> memoryview:
    """In C's order, and without a copy where that is how they lie."""
    if isinstance(data, np.ndarray | np.generic) and not data.dtype.hasobject:
        return np.ascontiguousarray(data).reshape(-1).view(np.uint8).data
    if isinstance(data, bytes | bytearray | memoryview):
        return bytes_of(np.asarray(memoryview(data)))
    raise PushtraceError(
        f"this {type(data).__name__} has no fixed bytes: give a NumPy array of numbers, or bytes"
    )


def require_word(value: int) -> int:
    if not 0 <= (value := operator.index(value)) < 1 << 32:
        raise PushtraceError(f"a semaphore cannot hold {value}: give a value from 0 to 2**32 - 1")
    return value


class Buffer:
    """Bytes in video or host memory, which the GPU can reach. `buffer[a:b]` is a part of it, in bytes."""

    def __init__(
        self, device: "Device", allocation: Allocation, offset: int, size: int, *, is_whole: bool = False
    ) -> None:
        self._device, self._allocation = device, allocation
        self._offset, self._size, self._is_whole = offset, size, is_whole

    @property
    def address(self) -> int:
        """On the GPU, and for host memory on the CPU too."""
        return self._allocation.address + self._offset

    @property
    def size(self) -> int:
        return self._size

    def __repr__(self) -> str:
        memory = "host" if self._allocation.is_host else "video"
        return f"<Buffer of {self.size:,} bytes at {self.address:#x} in {memory} memory>"

    def __getitem__(self, part: slice) -> "Buffer":
        if not isinstance(part, slice) or part.step is not None:
            raise TypeError("a buffer takes only a range of bytes, such as buffer[16:32]")
        if any(abs(bound or 0) > self.size for bound in (part.start, part.stop)):
            raise PushtraceError(f"bytes {part.start}:{part.stop} are not all in {self!r}: allocate more")
        start, stop, _ = part.indices(self.size)
        return Buffer(self._device, self._allocation, self._offset + start, max(0, stop - start))

    def write(self, data: Data) -> None:
        """Wait for all submitted work, and then copy `data` to the start of the buffer."""
        content = bytes_of(data)
        self._require_room(len(content))
        self._require_live()
        self._device.wait()
        if self._allocation.is_host:
            self._bytes()[: len(content)] = content
            return
        for part, stage in self._device._staged(self[: len(content)]):
            start = part.address - self.address
            stage._bytes()[:] = content[start : start + part.size]
            self._device.upload.wait(self._device.upload.batch().copy(part, stage).submit())

    def read(self, dtype: npt.DTypeLike = np.uint8) -> npt.NDArray[Any]:
        """Wait for all submitted work, and then return a copy as a flat array."""
        result = np.empty(self._count_of(dtype), dtype)
        self._require_live()
        self._device.wait()
        if self._allocation.is_host:
            return self.view(dtype).copy()
        for part, stage in self._device._staged(self):
            self._device.download.wait(self._device.download.batch().copy(stage, part).submit())
            start = part.address - self.address
            bytes_of(result)[start : start + part.size] = stage._bytes()
        return result

    def view(self, dtype: npt.DTypeLike = np.uint8) -> npt.NDArray[Any]:
        """Host memory itself, as a flat array. It waits for nothing."""
        if not self._allocation.is_host:
            raise PushtraceError('video memory has no view: use read(), or allocate with memory="host"')
        return np.frombuffer(self._bytes(), dtype, self._count_of(dtype))

    def free(self) -> None:
        """Wait for all submitted work, and give the memory back. Batches that use it are refused after."""
        if not self._is_whole:
            raise PushtraceError("this is a part of a buffer or of a module: free what allocate() returned")
        if not self._allocation.is_freed:
            self._device.wait()
            self._device._frees += 1
            self._allocation.free()

    def _bytes(self) -> memoryview:
        self._require_live()
        return self._allocation.view()[self._offset : self._offset + self.size]

    def _count_of(self, dtype: npt.DTypeLike) -> int:
        kind = np.dtype(dtype)
        if kind.hasobject or not kind.itemsize or self.size % kind.itemsize:
            raise PushtraceError(f"{self.size:,} bytes are not a whole number of {kind}: take a part of them")
        return self.size // kind.itemsize

    def _require_room(self, size: int) -> None:
        if size > self.size:
            raise PushtraceError(f"{size:,} bytes do not fit in {self!r}: allocate more")

    def _require_live(self) -> None:
        self._device._require_open()
        if self._allocation.is_freed:
            raise PushtraceError(f"{self!r} has been freed: allocate another")


class Semaphore:
    """A 32-bit number in host memory, which channels and the CPU can set, and channels can wait for."""

    def __init__(self, buffer: Buffer) -> None:
        self._buffer = buffer

    @property
    def value(self) -> int:
        return self._buffer._bytes().cast("I")[0]

    @value.setter
    def value(self, value: int) -> None:
        self._buffer._bytes().cast("I")[0] = require_word(value)

    @property
    def time_ns(self) -> int:
        """The GPU's clock at the last release by a channel, or 0. Wait for that channel first."""
        time_ns: int = REPORT.unpack(self._buffer._bytes())[1]
        return time_ns

"""What an open device's buffers, modules, batches and channels share."""

import contextlib
import os
import platform
import weakref
from functools import cached_property
from typing import Generic, TypeVar

from pushtrace.driver.address_space import AddressSpace, Allocation, MemoryKind, Span
from pushtrace.driver.commands import Commands
from pushtrace.driver.context import ComputeContext, Foreign
from pushtrace.driver.gpu import GRAPHICS_ENGINE, Gpu
from pushtrace.driver.grids import Program
from pushtrace.driver.raw_channel import RawChannel
from pushtrace.errors import NoGpu, PushtraceError

_STAGING_BYTES = 4 << 20
_CLOSED = "the device has been closed: open it again"

_Value = TypeVar("_Value")

_open_devices: "weakref.WeakSet[DeviceState]" = weakref.WeakSet()


class HandleTable(Generic[_Value]):
    """What each public object of one kind stands for. A lookup also shows that this device made it."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._values: weakref.WeakKeyDictionary[object, _Value] = weakref.WeakKeyDictionary()

    def __setitem__(self, handle: object, value: _Value) -> None:
        self._values[handle] = value

    def __getitem__(self, handle: object) -> _Value:
        if handle not in self._values:
            raise PushtraceError(
                f"this is another device's {self._kind}, or no {self._kind}: use one from this device"
            )
        return self._values[handle]


class DeviceState:
    """One GPU's address space and three raw channels, each of which is made when it is first used.

    With `foreign`, the context is set up for kernels and memory from a process that used libcuda.
    """

    def __init__(self, index: int, timeout: float, *, foreign: Foreign | None = None) -> None:
        if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
            raise NoGpu("the driver cannot run on this system: it needs x86-64 Linux")
        self.timeout = timeout
        self.generation = 0
        """Increases when memory is freed or the device is closed, so that batches check themselves again."""
        self.buffers: HandleTable[Span] = HandleTable("buffer")
        self.semaphores: HandleTable[Span] = HandleTable("semaphore")
        self.kernels: HandleTable[tuple[Program, Span]] = HandleTable("kernel")
        """Each kernel's program, and the memory of its module."""
        self._unusable_because: str | None = None
        self._channels: list[RawChannel] = []
        with contextlib.ExitStack() as cleanup:
            self.gpu = Gpu(index, cleanup)
            self.encode = Commands(self.gpu.classes)
            self.space = AddressSpace(self.gpu, foreign.taken_addresses() if foreign else ())
            cleanup.callback(self.space.close)
            self.context = ComputeContext(self.space, self.encode, cleanup, foreign)
            # Channels stop before any memory goes, so that even a running kernel cannot fault.
            self._channels_cleanup = cleanup.enter_context(contextlib.ExitStack())
            self._cleanup = cleanup.pop_all()
        _open_devices.add(self)

    @cached_property
    def compute(self) -> RawChannel:
        self.require_open()
        channel = self._new_channel("compute", GRAPHICS_ENGINE)
        self.context.set_up(channel, self.timeout)
        return channel

    @cached_property
    def upload(self) -> RawChannel:
        return self._new_copy_channel("upload", from_host=True)

    @cached_property
    def download(self) -> RawChannel:
        return self._new_copy_channel("download", from_host=False)

    def _new_copy_channel(self, name: str, *, from_host: bool) -> RawChannel:
        self.require_open()
        channel = self._new_channel(name, self.gpu.copy_engine(from_host=from_host))
        channel.send(self.encode.copy.bind(), [], self.timeout)
        return channel

    def _new_channel(self, name: str, engine: int) -> RawChannel:
        channel = RawChannel(name, engine, self.space, self.encode, self._channels_cleanup)
        self._channels.append(channel)
        return channel

    def wait(self, timeout: float | None = None) -> None:
        """Wait until every channel is idle. The time limit applies to each."""
        self.require_open()
        for channel in self._channels:
            self.wait_for(channel, channel.submitted, timeout)

    def wait_for(self, channel: RawChannel, submission: int, timeout: float | None = None) -> None:
        try:
            channel.wait(submission, self.timeout if timeout is None else timeout)
        except ValueError:  # Closing the device releases the channel's views.
            self.require_open()
            raise

    def run(self, channel: RawChannel, commands: bytes, *spans: Span) -> None:
        """Check and send commands that touch only these spans, and wait until they have ended."""
        self.wait_for(channel, channel.send(commands, [span.allocation for span in spans], self.timeout))

    def write_video_memory(self, target: Span, content: memoryview) -> None:
        for start in range(0, len(content), _STAGING_BYTES):
            piece = content[start : start + _STAGING_BYTES]
            staging = self._staging.part(0, len(piece))
            staging.view()[:] = piece
            self._copy(self.upload, target.part(start, len(piece)), staging)

    def read_video_memory(self, source: Span, result: memoryview) -> None:
        for start in range(0, source.size, _STAGING_BYTES):
            staging = self._staging.part(0, min(_STAGING_BYTES, source.size - start))
            self._copy(self.download, staging, source.part(start, staging.size))
            result[start : start + staging.size] = staging.view()

    @cached_property
    def _staging(self) -> Span:
        return Span(self.space.allocate(_STAGING_BYTES, MemoryKind.HOST), 0, _STAGING_BYTES)

    def _copy(self, channel: RawChannel, target: Span, source: Span) -> None:
        commands = self.encode.transfer(
            target.address, source.address, source.size, pipelined=False, flush=False
        )
        self.run(channel, commands, target, source)

    def free(self, allocation: Allocation) -> None:
        """Wait for all submitted work, and then free the allocation."""
        self.wait()
        self.generation += 1
        allocation.free()

    def require_open(self) -> None:
        if self._unusable_because:
            raise PushtraceError(self._unusable_because)

    def require_live(self, span: Span) -> None:
        self.require_open()
        if span.allocation.is_freed:
            raise PushtraceError(f"the buffer of {span} has been freed: allocate another")

    def close(self, *, wait: bool) -> None:
        """Free everything, even if the wait for submitted work fails. Without a wait, the work is stopped."""
        if self._unusable_because:
            return
        with self._cleanup:
            try:
                if wait:
                    self.wait()
            finally:
                self.refuse_use(_CLOSED)

    def refuse_use(self, reason: str) -> None:
        self._unusable_because = reason
        self.generation += 1


def _disown_devices() -> None:
    """A forked child shares the rings and descriptors, and would corrupt or free its parent's."""
    for device in _open_devices:
        device.refuse_use("the device belongs to the process that this one was forked from: open another")


os.register_at_fork(after_in_child=_disown_devices)

"""One GPU, opened without libcuda."""

import contextlib
import os
import platform
import weakref
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np

from pushtrace.driver.buffer import REPORT, Buffer, Data, Semaphore, bytes_of
from pushtrace.driver.channel import Channel
from pushtrace.driver.commands import Commands
from pushtrace.driver.context import Context
from pushtrace.driver.gpu import GRAPHICS_ENGINE, Gpu
from pushtrace.driver.memory import Memory, Place
from pushtrace.driver.module import Module
from pushtrace.errors import PushtraceError

_PLACES = {"video": Place.VIDEO, "host": Place.HOST}
_STAGE_BYTES = 4 << 20

_open_devices: "weakref.WeakSet[Device]" = weakref.WeakSet()


class Device:
    """An address space on one GPU, and all that is made in it. Use it from one thread at a time.

    `index` counts the GPUs that the process may open, within CUDA_VISIBLE_DEVICES if that is set.
    """

    def __init__(self, index: int = 0, *, timeout: float = 10.0) -> None:
        if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
            raise PushtraceError("the driver cannot run on this system: it needs x86-64 Linux")
        self.timeout = timeout
        """The seconds that any wait may last, unless it is given its own."""
        self._closed_because: str | None = None
        self._frees = 0
        """It changes whenever a batch that was valid may no longer be."""
        self._channels: list[Channel] = []
        with contextlib.ExitStack() as cleanup:
            self._gpu = Gpu(index, cleanup)
            self._commands = Commands(self._gpu.classes)
            self._memory = cleanup.enter_context(contextlib.closing(Memory(self._gpu)))
            self._context = Context(self._gpu, self._memory, self._commands, cleanup)
            # Channels stop before any memory goes, so that even a running kernel cannot fault.
            self._channels_cleanup = cleanup.enter_context(contextlib.ExitStack())
            self._cleanup = cleanup.pop_all()
        _open_devices.add(self)

    @property
    def name(self) -> str:
        return self._gpu.name

    def __repr__(self) -> str:
        return f"<Device {self.name}, {self._gpu.sms} SMs, kernel module {self._gpu.client.version}>"

    @cached_property
    def compute(self) -> Channel:
        """The channel for launches and inline writes. It can copy and fill too."""
        channel = self._new_channel("compute")
        self._context.set_up(channel)
        return channel

    @cached_property
    def upload(self) -> Channel:
        """A channel for copies and fills, on the engine that is best at reading host memory."""
        return self._new_channel("upload")

    @cached_property
    def download(self) -> Channel:
        """The same, on the engine that is best at writing host memory."""
        return self._new_channel("download")

    def _new_channel(self, name: str) -> Channel:
        self._require_open()
        engine = GRAPHICS_ENGINE if name == "compute" else self._gpu.copy_engine(from_host=name == "upload")
        self._channels.append(channel := Channel(self, name, engine))
        if engine != GRAPHICS_ENGINE:
            channel._send(self._commands.copy.bind())
        return channel

    def allocate(self, content: int | Data, memory: Literal["video", "host"] = "video") -> Buffer:
        """A buffer of that many bytes, or one that holds a copy of that array."""
        self._require_open()
        if memory not in _PLACES:
            raise PushtraceError(f'there is no {memory!r} memory: ask for "video" or "host"')
        if isinstance(content, int | np.integer):
            size, data = int(content), None
        else:
            size = len(data := bytes_of(content))
        if size <= 0:
            raise PushtraceError(f"a buffer cannot have {size} bytes: ask for at least one")
        buffer = Buffer(self, self._memory.allocate(size, _PLACES[memory]), 0, size, is_whole=True)
        if data is not None:
            buffer.write(data)
        return buffer

    def semaphore(self) -> Semaphore:
        """A new one, at 0."""
        self._require_open()
        allocation, offset, _ = self._memory.host.take(REPORT.size)
        buffer = Buffer(self, allocation, offset, REPORT.size)
        buffer.view()[:] = 0
        return Semaphore(buffer)

    def load(self, cubin: bytes | str | os.PathLike[str]) -> Module:
        """Load a cubin for sm_90, from its bytes or its file."""
        self._require_open()
        try:
            data = Path(cubin).read_bytes() if isinstance(cubin, str | os.PathLike) else bytes(cubin)
        except OSError as error:
            raise PushtraceError(
                f"cannot read {str(cubin)[:200]!r} ({error.strerror}): name a cubin"
            ) from None
        return Module(self, data)

    def wait(self, *, timeout: float | None = None) -> None:
        """Until every channel has ended all that was submitted. The time limit is for each."""
        self._require_open()
        for channel in self._channels:
            channel.wait(timeout=timeout)

    def close(self) -> None:
        """Wait for all submitted work, and free everything, even if that wait fails."""
        if self._closed_because:
            return
        with self._cleanup:
            try:
                self.wait()
            finally:
                self._refuse_use("the device has been closed: open it again")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        elif not self._closed_because:
            # The work may be what failed, so it is stopped and not waited for.
            self._refuse_use("the device has been closed: open it again")
            self._cleanup.close()

    def _refuse_use(self, reason: str) -> None:
        self._closed_because = reason
        self._frees += 1

    def _require_open(self) -> None:
        if self._closed_because:
            raise PushtraceError(self._closed_because)

    @cached_property
    def _stage(self) -> Buffer:
        return self.allocate(_STAGE_BYTES, "host")

    def _staged(self, buffer: Buffer) -> Iterator[tuple[Buffer, Buffer]]:
        """Each part of a buffer in video memory, with host memory of its size to pass through."""
        for start in range(0, buffer.size, _STAGE_BYTES):
            size = min(_STAGE_BYTES, buffer.size - start)
            yield buffer[start : start + size], self._stage[:size]


def _disown_devices() -> None:
    """A forked child shares the rings and descriptors, and would corrupt or free its parent's."""
    for device in _open_devices:
        device._refuse_use("the device belongs to the process that this one was forked from: open another")


os.register_at_fork(after_in_child=_disown_devices)

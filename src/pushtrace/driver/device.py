"""One GPU, opened without libcuda."""

import os
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np

from pushtrace.driver.address_space import MemoryKind, Span
from pushtrace.driver.buffer import Buffer, Data, Semaphore, bytes_of
from pushtrace.driver.channel import Channel
from pushtrace.driver.device_state import DeviceState
from pushtrace.driver.module import Module
from pushtrace.errors import PushtraceError

_MEMORY_KINDS = {"video": MemoryKind.VIDEO, "host": MemoryKind.HOST}


class Device:
    """An address space on one GPU, and all that is made in it. Use it from one thread at a time.

    `index` counts the GPUs that the process may open, within CUDA_VISIBLE_DEVICES if that is set.
    """

    def __init__(self, index: int = 0, *, timeout: float = 10.0) -> None:
        self._state = DeviceState(index, timeout)

    @property
    def name(self) -> str:
        return self._state.gpu.name

    @property
    def timeout(self) -> float:
        """The seconds that any wait may last, unless it is given its own limit."""
        return self._state.timeout

    @timeout.setter
    def timeout(self, seconds: float) -> None:
        self._state.timeout = seconds

    def __repr__(self) -> str:
        gpu = self._state.gpu
        return f"<Device {gpu.name}, {gpu.sms} SMs, kernel module {gpu.client.version}>"

    @cached_property
    def compute(self) -> Channel:
        """The channel for launches and inline writes. It can copy and fill too."""
        return Channel(self._state, self._state.compute)

    @cached_property
    def upload(self) -> Channel:
        """A channel for copies and fills, on the engine that is best at reading host memory."""
        return Channel(self._state, self._state.upload)

    @cached_property
    def download(self) -> Channel:
        """A channel for copies and fills, on the engine that is best at writing host memory."""
        return Channel(self._state, self._state.download)

    def allocate(self, content: int | Data, memory: Literal["video", "host"] = "video") -> Buffer:
        """Return a buffer of that many bytes, or one that holds a copy of that array."""
        self._state.require_open()
        if memory not in _MEMORY_KINDS:
            raise PushtraceError(f'there is no {memory!r} memory: ask for "video" or "host"')
        if isinstance(content, int | np.integer):
            size, data = int(content), None
        else:
            size = len(data := bytes_of(content))
        if size <= 0:
            raise PushtraceError(f"a buffer cannot have {size} bytes: ask for at least one")
        allocation = self._state.space.allocate(size, _MEMORY_KINDS[memory])
        buffer = Buffer(self._state, Span(allocation, 0, size), owns_allocation=True)
        if data is not None:
            buffer.write(data)
        return buffer

    def semaphore(self) -> Semaphore:
        """Return a new semaphore, whose value is 0."""
        self._state.require_open()
        return Semaphore(self._state)

    def load(self, cubin: bytes | str | os.PathLike[str]) -> Module:
        """Load a cubin for sm_90, from its bytes or its file."""
        self._state.require_open()
        try:
            data = Path(cubin).read_bytes() if isinstance(cubin, str | os.PathLike) else bytes(cubin)
        except OSError as error:
            raise PushtraceError(
                f"cannot read {str(cubin)[:200]!r} ({error.strerror}): name a cubin"
            ) from None
        return Module(self._state, data)

    def wait(self, *, timeout: float | None = None) -> None:
        """Wait until every channel has ended all that was submitted. The time limit applies to each."""
        self._state.wait(timeout)

    def close(self) -> None:
        """Wait for all submitted work, and free everything, even if that wait fails."""
        self._state.close(wait=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # After an exception the work may be what failed, so it is stopped and not waited for.
        self._state.close(wait=kind is None)

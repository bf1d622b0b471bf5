"""A list of commands that is built and checked once, and submitted any number of times."""

import operator
from typing import Self

import numpy as np

from pushtrace.driver import grids
from pushtrace.driver.address_space import Allocation, Lease, Span
from pushtrace.driver.arguments import Argument, pack_arguments
from pushtrace.driver.buffer import Buffer, Data, Semaphore, bytes_of, require_word
from pushtrace.driver.commands import LARGEST_INLINE_WRITE
from pushtrace.driver.device_state import DeviceState
from pushtrace.driver.module import Kernel
from pushtrace.driver.raw_channel import RawChannel, Segment
from pushtrace.driver.rules import Validator
from pushtrace.errors import PushtraceError
from pushtrace.hw.packets import WORD

_LAUNCHES_IN_UPLOAD = 128
"""Even with the largest arguments, that many fit in one entry."""


class Batch:
    """Each command sees the results of those before it. The methods that add one return the batch."""

    def __init__(self, device: DeviceState, channel: RawChannel) -> None:
        self._device, self._channel, self._encode = device, channel, device.encode
        self._commands: list[bytes] = []
        self._uploads: list[bytes] = []
        """For each launch, the writes of its constant bank and QMD."""
        self._launch_memory = Lease(device.space.video_pool)
        """The memory of those banks and QMDs."""
        self._allocations: set[Allocation] = {channel.fence_memory}
        self._segment: Segment | None = None
        self._checked_generation = -1

    def write(self, target: Buffer, data: Data) -> Self:
        """Write up to 64 KiB at the start of `target`, from a copy that travels in the commands."""
        self._require_compute("an inline write")
        content = bytes_of(data)
        if len(content) > LARGEST_INLINE_WRITE:
            raise PushtraceError(
                f"an inline write takes {LARGEST_INLINE_WRITE:,} bytes, not {len(content):,}: "
                "copy from a buffer in host memory"
            )
        span = self._device.buffers[target]
        span.require_room(len(content))
        return self._add(self._encode.inline_write(span.address, bytes(content)) if content else b"", span)

    def copy(self, target: Buffer, source: Buffer, *, pipelined: bool = False) -> Self:
        """Copy all of `source` to the start of `target`. If `pipelined`, it may overlap the copy before."""
        target_span, source_span = self._device.buffers[target], self._device.buffers[source]
        size = source.size
        target_span.require_room(size)
        if abs(target.address - source.address) < size:
            raise PushtraceError("a copy's source and target overlap: go through a third buffer")
        flush = self._channel.is_compute
        commands = self._encode.transfer(
            target.address, source.address, size, pipelined=pipelined, flush=flush
        )
        return self._add(self._between_engines(commands), target_span, source_span)

    def fill(self, target: Buffer, value: int | np.generic) -> Self:
        """Fill `target` with a byte, or with a NumPy scalar of 1, 2 or 4 bytes."""
        if isinstance(value, np.generic) and value.nbytes in (1, 2, WORD):
            pattern = value.tobytes()
        elif isinstance(value, int) and 0 <= value <= 0xFF:
            pattern = bytes([value])
        else:
            raise PushtraceError(
                f"cannot fill with {value!r}: give a byte, or a scalar such as np.float32(1)"
            )
        if (target.address | target.size) % len(pattern):
            raise PushtraceError(f"{target!r} is not aligned for {type(value).__name__}: fill it with a byte")
        commands = self._encode.fill(target.address, target.size, pattern)
        return self._add(self._between_engines(commands), self._device.buffers[target])

    def launch(
        self,
        kernel: Kernel,
        grid: grids.Sizes,
        block: grids.Sizes,
        *arguments: Argument,
        shared_bytes: int = 0,
    ) -> Self:
        """Run a kernel, with `shared_bytes` of dynamic shared memory. The arguments are copied now."""
        self._require_compute("a launch")
        device = self._device
        program, image = device.kernels[kernel]
        spans = [image, *(device.buffers[argument] for argument in arguments if isinstance(argument, Buffer))]
        self._require_usable(*spans)
        shape = grids.shape_of(program, grid, block, operator.index(shared_bytes))
        packed = pack_arguments(program.info, arguments)
        qmd = self._launch_memory.take(grids.QMD_BYTES)
        bank = self._launch_memory.take(grids.bank_size(len(packed)))
        environment = grids.LaunchEnvironment(
            qmd.address,
            bank.address,
            device.context.shared_window,
            device.context.local_window,
            device.gpu.sms,
        )
        head = grids.bank_head(program, shape, environment, len(packed))
        descriptor = grids.qmd_of(program, shape, environment, len(packed)).encode()
        self._uploads.append(
            self._encode.inline_write(bank.address, head)
            + (self._encode.inline_write(bank.address + len(head), packed) if packed else b"")
            + self._encode.inline_write(qmd.address, descriptor)
        )
        return self._add(self._encode.run_grid(qmd.address), qmd, bank, *spans)

    def release(self, semaphore: Semaphore, value: int = 1) -> Self:
        """When all earlier commands have ended, set the semaphore and note the GPU's time in it."""
        span = self._device.semaphores[semaphore]
        return self._add(self._channel.encode_release(span.address, require_word(value)), span)

    def acquire(self, semaphore: Semaphore, value: int = 1) -> Self:
        """Hold up the channel until the semaphore has reached `value`."""
        span = self._device.semaphores[semaphore]
        return self._add(self._encode.acquire(span.address, require_word(value)), span)

    def submit(self) -> int:
        """Queue the batch with one doorbell, and return the submission's number, for `Channel.wait`.

        The first time, it is checked and its launches are uploaded, and it takes no more commands.
        """
        device, segment = self._device, self._segment
        if segment is None or self._checked_generation != device.generation:
            segment = self._prepare()
        return self._channel.submit(segment, device.timeout)

    def _prepare(self) -> Segment:
        self._device.require_open()
        if any(allocation.is_freed for allocation in self._allocations):
            raise PushtraceError("the batch uses a buffer that has been freed: build a new one")
        self._segment = self._segment or self._check_and_upload()
        self._checked_generation = self._device.generation
        return self._segment

    def _check_and_upload(self) -> Segment:
        """Nothing is sent until the uploads and the commands have all been checked."""
        channel, validator = self._channel, Validator(self._allocations)
        invalidate = self._encode.invalidate("CONSTANT")
        uploads = [
            validator.check(b"".join(self._uploads[first : first + _LAUNCHES_IN_UPLOAD]) + invalidate)
            for first in range(0, len(self._uploads), _LAUNCHES_IN_UPLOAD)
        ]
        commands = validator.check(b"".join(self._commands) or self._encode.host.send("NOP", 0))
        for upload in uploads:
            channel.submit(channel.place(upload, self._launch_memory), self._device.timeout)
        # A kernel ends by making its own writes visible, so after kernels alone the fence need not flush.
        segment = channel.place(commands, self._launch_memory, flush=len(self._commands) > len(self._uploads))
        self._commands, self._uploads = [], []
        return segment

    def _between_engines(self, commands: bytes) -> bytes:
        return self._encode.between_engines(commands) if self._channel.is_compute else commands

    def _require_compute(self, what: str) -> None:
        if not self._channel.is_compute:
            raise PushtraceError(
                f"the {self._channel.name} channel cannot take {what}: use the compute channel"
            )

    def _require_usable(self, *spans: Span) -> None:
        if self._segment:
            raise PushtraceError("a batch that has been submitted takes no more commands: build a new one")
        for span in spans:
            self._device.require_live(span)

    def _add(self, commands: bytes, *spans: Span) -> Self:
        self._require_usable(*spans)
        self._allocations.update(span.allocation for span in spans)
        self._commands.append(commands)
        return self

"""A list of commands that is built and checked once, and submitted any number of times."""

import operator
from typing import Self

import numpy as np

from pushtrace.driver import grids
from pushtrace.driver.address_space import Allocation, Span
from pushtrace.driver.arguments import Argument, pack_arguments
from pushtrace.driver.buffer import Buffer, Data, Semaphore, bytes_of, require_word
from pushtrace.driver.chains import Chain, Launch
from pushtrace.driver.commands import LARGEST_INLINE_WRITE
from pushtrace.driver.device_state import DeviceState
from pushtrace.driver.module import Kernel
from pushtrace.driver.raw_channel import RawChannel, Segment
from pushtrace.driver.rules import Validator
from pushtrace.errors import PushtraceError
from pushtrace.hw.packets import WORD


class Batch:
    """Each command sees the results of those before it. The methods that add one return the batch."""

    def __init__(self, device: DeviceState, channel: RawChannel) -> None:
        self._device, self._channel, self._encode = device, channel, device.encode
        self._commands: list[bytes] = []
        self._launches: list[Launch] = []
        """Those since the last other command, which will become one chain."""
        self._chains: list[Chain] = []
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
        cluster: grids.Sizes | None = None,
    ) -> Self:
        """Run a kernel, with `shared_bytes` of dynamic shared memory. The arguments are copied now.

        `grid` and `cluster` count blocks. A kernel with `__cluster_dims__` has that cluster by default.
        """
        self._require_compute("a launch")
        device = self._device
        program, image = device.kernels[kernel]
        spans = [image, *(device.buffers[argument] for argument in arguments if isinstance(argument, Buffer))]
        self._require_usable(*spans)
        shape = grids.shape_of(program, grid, block, operator.index(shared_bytes), cluster)
        packed = pack_arguments(program.info, arguments)
        # The chain gives the QMD and the bank their addresses.
        context = device.context
        environment = grids.LaunchEnvironment(
            0, 0, context.shared_window, context.local_window, device.gpu.sms
        )
        qmd = grids.qmd_of(program, shape, environment, len(packed)).encode()
        self._launches.append(Launch(qmd, grids.bank_head(program, shape, environment, len(packed)) + packed))
        self._allocations.update(span.allocation for span in spans)
        return self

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
        self._chain_launches()
        channel, validator = self._channel, Validator(self._allocations)
        uploads = [
            (validator.check(upload), chain.lease) for chain in self._chains for upload in chain.uploads
        ]
        commands = validator.check(b"".join(self._commands) or self._encode.host.send("NOP", 0))
        for upload, lease in uploads:
            channel.submit(channel.place(upload, lease), self._device.timeout)
        # A chain ends by making its own writes visible, so after chains alone the fence need not flush.
        leases = [chain.lease for chain in self._chains]
        segment = channel.place(commands, *leases, flush=len(self._commands) > len(leases))
        self._commands, self._chains = [], []
        return segment

    def _chain_launches(self) -> None:
        if self._launches:
            chain = Chain(self._launches, self._device.space, self._encode, timed=False)
            self._chains.append(chain)
            self._allocations |= chain.allocations
            self._commands.append(chain.start)
            self._launches = []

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
        self._chain_launches()
        self._commands.append(commands)
        return self

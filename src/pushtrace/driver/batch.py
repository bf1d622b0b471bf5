"""A list of commands that is built and checked once, and submitted any number of times."""

import operator
import weakref
from typing import TYPE_CHECKING, Self

import numpy as np

from pushtrace.driver import grids
from pushtrace.driver.arguments import Argument, pack_arguments
from pushtrace.driver.buffer import Buffer, Data, Semaphore, bytes_of, require_word
from pushtrace.driver.commands import LARGEST_INLINE_WRITE
from pushtrace.driver.memory import Allocation, Piece, Pool
from pushtrace.driver.module import Kernel
from pushtrace.driver.ring import Segment
from pushtrace.driver.rules import require_valid
from pushtrace.errors import PushtraceError
from pushtrace.hw.packets import WORD

if TYPE_CHECKING:
    from pushtrace.driver.channel import Channel

_LAUNCHES_IN_UPLOAD = 128
"""Even with the largest arguments, that many fit in one entry."""


class _Descriptors:
    """The video memory of a batch's QMDs and constant banks. It goes back to its pool with this object."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    def take(self, size: int) -> Piece:
        piece = self._pool.take(size)
        weakref.finalize(self, self._pool.give_back, piece)
        return piece


class Batch:
    """Each command sees the results of those before it. The methods that add one return the batch."""

    def __init__(self, channel: "Channel") -> None:
        self._channel, self._device, self._ring = channel, channel._device, channel._ring
        self._encode = self._device._commands
        self._commands: list[bytes] = []
        self._uploads: list[bytes] = []
        """For each launch, the writes of its constant bank and QMD."""
        self._descriptors = _Descriptors(self._device._memory.video)
        self._uses: set[Allocation] = {self._ring.page}
        self._segment: Segment | None = None
        self._frees_seen = -1

    def write(self, target: Buffer, data: Data) -> Self:
        """Write up to 64 KiB at the start of `target`, from a copy that travels in the commands."""
        self._require_compute("an inline write")
        content = bytes_of(data)
        if len(content) > LARGEST_INLINE_WRITE:
            raise PushtraceError(
                f"an inline write takes {LARGEST_INLINE_WRITE:,} bytes, not {len(content):,}: "
                "copy from a buffer in host memory"
            )
        target._require_room(len(content))
        return self._add(
            self._encode.inline_write(target.address, bytes(content)) if content else b"", target
        )

    def copy(self, target: Buffer, source: Buffer, *, pipelined: bool = False) -> Self:
        """Copy all of `source` to the start of `target`. If `pipelined`, it may overlap the copy before."""
        size = source.size
        target._require_room(size)
        if abs(target.address - source.address) < size:
            raise PushtraceError("a copy's source and target overlap: go through a third buffer")
        flush = self._channel._is_compute
        commands = self._encode.transfer(
            target.address, source.address, size, pipelined=pipelined, flush=flush
        )
        return self._add(self._between_engines(commands), target, source)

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
        return self._add(
            self._between_engines(self._encode.fill(target.address, target.size, pattern)), target
        )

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
        buffers = [kernel._image, *(argument for argument in arguments if isinstance(argument, Buffer))]
        self._require_usable(*buffers)
        program, context = kernel._program, self._device._context
        shape = grids.shape_of(program, grid, block, operator.index(shared_bytes))
        packed = pack_arguments(program.info, arguments)
        qmd, bank = (
            self._descriptors.take(grids.QMD_BYTES),
            self._descriptors.take(grids.bank_size(len(packed))),
        )
        places = grids.Places(
            qmd.address, bank.address, context.shared_window, context.local_window, self._device._gpu.sms
        )
        head = grids.bank_head(program, shape, places, len(packed))
        self._uploads.append(
            self._encode.inline_write(bank.address, head)
            + (self._encode.inline_write(bank.address + len(head), packed) if packed else b"")
            + self._encode.inline_write(
                qmd.address, grids.descriptor(program, shape, places, len(packed)).encode()
            )
        )
        self._uses |= {qmd.allocation, bank.allocation}
        return self._add(self._encode.run_grid(qmd.address), *buffers)

    def release(self, semaphore: Semaphore, value: int = 1) -> Self:
        """When all before it has ended, set the semaphore and note the GPU's time in it."""
        place = semaphore._buffer
        return self._add(self._channel._release(place.address, require_word(value)), place)

    def acquire(self, semaphore: Semaphore, value: int = 1) -> Self:
        """Hold up the channel until the semaphore has reached `value`."""
        place = semaphore._buffer
        return self._add(self._encode.acquire(place.address, require_word(value)), place)

    def submit(self) -> int:
        """Queue the batch with one doorbell, and return the submission's number, for `Channel.wait`.

        The first time, it is checked and its launches are uploaded, and it takes no more commands.
        """
        device = self._device
        if self._frees_seen != device._frees:
            self._prepare()
        return self._ring.submit(self._segment, device.timeout)  # type: ignore[arg-type]

    def _prepare(self) -> None:
        self._device._require_open()
        if any(allocation.is_freed for allocation in self._uses):
            raise PushtraceError("the batch uses a buffer that has been freed: build a new one")
        self._segment = self._segment or self._seal()
        self._frees_seen = self._device._frees

    def _seal(self) -> Segment:
        channel = self._channel
        uploads = [
            b"".join(self._uploads[first : first + _LAUNCHES_IN_UPLOAD]) + self._encode.invalidate("CONSTANT")
            for first in range(0, len(self._uploads), _LAUNCHES_IN_UPLOAD)
        ]
        commands = b"".join(self._commands) or self._encode.host.send("NOP", 0)
        require_valid([*uploads, commands], self._uses)
        for upload in uploads:
            self._ring.submit(channel._place(upload, needs=self._descriptors), self._device.timeout)
        # A kernel ends by making its own writes visible, so after kernels alone the fence need not.
        flush = len(self._commands) > len(self._uploads)
        segment = channel._place(commands, flush=flush, needs=self._descriptors)
        self._commands, self._uploads = [], []
        return segment

    def _between_engines(self, commands: bytes) -> bytes:
        """The compute channel's copy engine would run beside its compute engine."""
        wait = self._encode.host.send("WFI", 0) if self._channel._is_compute else b""
        return wait + commands + wait

    def _require_compute(self, what: str) -> None:
        if not self._channel._is_compute:
            raise PushtraceError(f"the {self._ring.name} channel cannot take {what}: use the compute channel")

    def _require_usable(self, *buffers: Buffer) -> None:
        if self._segment:
            raise PushtraceError("a batch that has been submitted takes no more commands: build a new one")
        for buffer in buffers:
            buffer._require_live()
            if buffer._device is not self._device:
                raise PushtraceError("the batch is another device's: use buffers and kernels of its own")

    def _add(self, commands: bytes, *buffers: Buffer) -> Self:
        self._require_usable(*buffers)
        self._uses.update(buffer._allocation for buffer in buffers)
        self._commands.append(commands)
        return self

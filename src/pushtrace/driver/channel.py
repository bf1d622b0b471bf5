"""A queue of work for one of the GPU's engines."""

import weakref
from typing import TYPE_CHECKING

from pushtrace.driver.batch import Batch
from pushtrace.driver.gpu import GRAPHICS_ENGINE
from pushtrace.driver.memory import Allocation
from pushtrace.driver.ring import Ring, Segment
from pushtrace.driver.rules import require_valid
from pushtrace.errors import PushtraceError
from pushtrace.hw.gpfifo import GpEntry
from pushtrace.hw.packets import words_of

if TYPE_CHECKING:
    from pushtrace.driver.device import Device

_RELEASE_VALUE_INDEX = 3
"""In either engine's release: after the header and the two halves of the address."""


class _Resident:
    """Its life is that of a segment's memory."""

    def __init__(self, needs: object) -> None:
        self.needs = needs


class Channel:
    """Its batches run in the order of their submission. Only semaphores order it with other channels."""

    def __init__(self, device: "Device", name: str, engine: int) -> None:
        self._device, self._is_compute = device, engine == GRAPHICS_ENGINE
        self._ring = ring = Ring(name, engine, device._gpu, device._memory, device._channels_cleanup)
        fences = [self._release(ring.counter_address, 0, flush=flush) for flush in (False, True)]
        require_valid(fences, [ring.page])
        ring.set_fence(fences[True], _RELEASE_VALUE_INDEX)
        self._fence_ends = [words_of(fence)[-1] for fence in fences]

    def __repr__(self) -> str:
        return f"<Channel {self._ring.name}>"

    def batch(self) -> Batch:
        """A new, empty list of commands for this channel."""
        self._device._require_open()
        return Batch(self)

    def wait(self, submission: int | None = None, *, timeout: float | None = None) -> None:
        """Until the submission with this number has ended, or else all so far.

        It raises if the GPU stops the channel, or after `timeout` seconds: by default, the device's.
        """
        ring = self._ring
        if submission is None:
            submission = ring.submitted
        elif submission > ring.submitted:
            raise PushtraceError(
                f"the {ring.name} channel has had no submission {submission}: wait on the batch's own channel"
            )
        try:
            ring.wait(submission, self._device.timeout if timeout is None else timeout)
        except ValueError:  # Closing the device releases the ring's views.
            self._device._require_open()
            raise

    def _release(self, address: int, value: int, *, flush: bool = True) -> bytes:
        commands = self._device._commands
        if self._is_compute:
            return commands.compute_release(address, value, flush=flush)
        return commands.copy_release(address, value)

    def _place(self, data: bytes, *, flush: bool = True, needs: object = None) -> Segment:
        """Put commands that have been checked where the GPU can fetch them."""
        pool = self._device._memory.host
        piece, owner = pool.take(len(data)), _Resident(needs)
        piece.view()[: len(data)] = data
        weakref.finalize(owner, pool.give_back, piece)
        return Segment(GpEntry.of_segment(piece.address, len(data)).encode(), self._fence_ends[flush], owner)

    def _send(self, data: bytes, *allocations: Allocation) -> None:
        """For the driver's own commands, which are sent once."""
        require_valid([data], [self._ring.page, *allocations])
        self._ring.submit(self._place(data), self._device.timeout)

"""A hardware channel that takes segments of commands: its kernel objects, GPFIFO ring and fences."""

import contextlib
import threading
import time
from collections.abc import Iterable
from typing import NamedTuple

from pushtrace.driver.address_space import AddressSpace, Allocation, Lease, MemoryKind
from pushtrace.driver.commands import Commands
from pushtrace.driver.gpu import COPY_ENGINES, GRAPHICS_ENGINE, Gpu
from pushtrace.driver.pages import PAGE
from pushtrace.driver.rules import CheckedCommands, Validator
from pushtrace.errors import PushtraceError
from pushtrace.hw import tables
from pushtrace.hw.classes import class_name
from pushtrace.hw.gpfifo import GpEntry
from pushtrace.hw.packets import WORD, words_of

SLOTS = 512
"""Each submission takes two entries: its own segment, and a fence that tells the CPU of its end."""

_ENTRIES = 2 * SLOTS
_RING_BYTES = 8 * _ENTRIES
_GP_PUT = (_RING_BYTES + 0x8C) // WORD
"""USERD follows the ring, on a page of its own, which lets the recorder relay it."""
_FENCE_BYTES = 32
_FENCE_VALUE_INDEX = 3
"""The word of either engine's release that holds the value: it follows the header and the address."""
_COUNTER_MASK = 0xFFFF_FFFF
_ASYNCHRONOUS_SUBCONTEXT = 1
_GRAPHICS_COPY_INSTANCE = 1
_CONTEXT_BUFFERS_BYTES = 64 << 20

_SPINS = range(2000)
_SPIN_S, _NAP_S = 0.02, 0.0002


class Segment(NamedTuple):
    """Checked commands that lie in memory."""

    entry: int
    fence_end: int
    """The last word of the fence that it needs."""
    leases: tuple[Lease, ...]
    """The memory that must not be reused while the GPU may read the commands."""


class RawChannel:
    """Runs segments in order, and counts the submissions that have ended. `cleanup` destroys it.

    `send` checks, places and submits commands once. To submit them many times, or to check them in the light
    of earlier ones, pass them through a `Validator` and `place`, and `submit` the segment.
    """

    def __init__(
        self, name: str, engine: int, space: AddressSpace, encode: Commands, cleanup: contextlib.ExitStack
    ) -> None:
        gpu = space.gpu
        self.name, self.is_compute = name, engine == GRAPHICS_ENGINE
        self._space, self._encode = space, encode
        self.submitted = self._completed = 0
        self._abi, self._doorbell = gpu.client.abi, gpu.doorbell
        self._kept_alive: list[object] = [None] * _ENTRIES
        self._barrier = threading.Lock()
        self._notifier = space.allocate(PAGE, MemoryKind.NOTIFIER)
        self._notifier.view()[:] = bytes(PAGE)
        control = space.allocate(_RING_BYTES + PAGE, MemoryKind.MAPPED_VIDEO)
        control.view()[: _RING_BYTES + PAGE] = bytes(_RING_BYTES + PAGE)
        # Released views turn a use after close into an exception, where it would be a crash.
        self._entries = cleanup.enter_context(control.view().cast("Q"))
        self._control = cleanup.enter_context(control.view().cast("I"))
        self.fence_memory = space.allocate(SLOTS * _FENCE_BYTES + PAGE, MemoryKind.HOST)
        """The fences, and after them the counter that they release."""
        counter_address = self.fence_memory.address + SLOTS * _FENCE_BYTES
        self._fences = cleanup.enter_context(self.fence_memory.view().cast("I"))
        self._counter = cleanup.enter_context(self._fences[SLOTS * _FENCE_BYTES // WORD :])
        self._counter[0] = 0
        self._token = self._create(engine, gpu, control, cleanup)
        validator = Validator([self.fence_memory])
        fences = {
            flush: validator.check(self.encode_release(counter_address, 0, flush=flush))
            for flush in (False, True)
        }
        self._fence_ends = {flush: words_of(fence)[-1] for flush, fence in fences.items()}
        self._slots = self._write_fences(fences[True])

    def _create(self, engine: int, gpu: Gpu, control: Allocation, cleanup: contextlib.ExitStack) -> int:
        """Create and schedule a group of one channel, and return its doorbell token."""
        client, is_compute = gpu.client, engine == GRAPHICS_ENGINE
        host_class, compute_class, copy_class = (class_name(number) or "" for number in gpu.classes)
        group = client.allocate(
            gpu.device,
            "KEPLER_CHANNEL_GROUP_A",
            "NV_CHANNEL_GROUP_ALLOCATION_PARAMETERS",
            engineType=engine,
            hVASpace=0 if is_compute else gpu.va_space,
        )
        cleanup.callback(client.free, gpu.device, group)
        share = is_compute and client.allocate(
            group,
            "FERMI_CONTEXT_SHARE_A",
            "NV_CTXSHARE_ALLOCATION_PARAMETERS",
            hVASpace=gpu.va_space,
            flags=_ASYNCHRONOUS_SUBCONTEXT,
        )
        channel = client.allocate(
            group,
            host_class,
            "NV_CHANNEL_ALLOC_PARAMS",
            hObjectError=self._notifier.handle,
            hObjectBuffer=control.handle,
            gpFifoOffset=control.address,
            gpFifoEntries=_ENTRIES,
            hContextShare=share,
            hUserdMemory=control.handle,
            userdOffset=_RING_BYTES,
        )
        span = {}
        if is_compute:
            client.allocate(channel, compute_class)
            # UVM maps the engine's context there.
            pages = self._space.reserve(_CONTEXT_BUFFERS_BYTES)
            cleanup.callback(pages.release)
            self._context_pages, span = pages, {"base": pages.address, "length": pages.size}
        instance = _GRAPHICS_COPY_INSTANCE if is_compute else COPY_ENGINES.index(engine)
        client.allocate(channel, copy_class, "NVB0B5_ALLOCATION_PARAMETERS", engineType=instance)
        token = client.control(channel, "NVC36F_CTRL_CMD_GPFIFO_GET_WORK_SUBMIT_TOKEN")["workSubmitToken"]
        gpu.call_uvm("UVM_REGISTER_CHANNEL", hChannel=channel, **span)
        cleanup.callback(gpu.call_uvm, "UVM_UNREGISTER_CHANNEL", hChannel=channel)
        client.control(group, "NVA06C_CTRL_CMD_GPFIFO_SCHEDULE", bEnable=True)
        return token

    def _write_fences(self, fence: bytes) -> list[tuple[int, int, int, int, int]]:
        """Give every slot a copy of the commands that release the counter.

        For each slot, return its first index in the ring, its fence's entry, the indexes of the fence's value
        and last word, and the GPPut that follows it. `submit` then has nothing to compute.
        """
        starts = range(0, SLOTS * _FENCE_BYTES, _FENCE_BYTES)
        self.fence_memory.view()[: starts.stop] = fence.ljust(_FENCE_BYTES, b"\0") * SLOTS
        first_entry = GpEntry.of_segment(self.fence_memory.address, len(fence)).encode()
        return [
            (
                2 * slot,
                first_entry + start,
                start // WORD + _FENCE_VALUE_INDEX,
                (start + len(fence)) // WORD - 1,
                2 * (slot + 1) % _ENTRIES,
            )
            for slot, start in enumerate(starts)
        ]

    def encode_release(self, address: int, value: int, *, flush: bool = True) -> bytes:
        """Encode a semaphore release with a timestamp, for this channel's engine."""
        if self.is_compute:
            return self._encode.compute_release(address, value, flush=flush)
        return self._encode.copy_release(address, value)

    def place(self, commands: CheckedCommands, *leases: Lease, flush: bool = True) -> Segment:
        """Copy commands to where the GPU can fetch them. `leases` hold the pooled memory that they use.

        Without `flush`, the fence that follows them does not first make their writes visible.
        """
        lease = Lease(self._space.host_pool)
        span = lease.take(len(commands))
        span.view()[: len(commands)] = commands
        entry = GpEntry.of_segment(span.address, len(commands)).encode()
        return Segment(entry, self._fence_ends[flush], (lease, *leases))

    def send(self, commands: bytes, allocations: Iterable[Allocation], timeout: float) -> int:
        """Check commands that touch only these allocations, and submit them once."""
        checked = Validator([self.fence_memory, *allocations]).check(commands)
        return self.submit(self.place(checked), timeout)

    def submit(self, segment: Segment, timeout: float) -> int:
        """Ring the doorbell for a segment, and return the submission's number.

        If the ring is full, this first waits for room. Every step here adds to a launch's latency.
        """
        count = self.submitted + 1
        # One slot stays empty, or a full ring would look like an empty one.
        if count - self._completed >= SLOTS:
            self.wait(count - SLOTS + 1, timeout)
        index, fence, value_index, end_index, put = self._slots[self.submitted % SLOTS]
        self._fences[value_index] = count & _COUNTER_MASK
        self._entries[index], self._fences[end_index], self._kept_alive[index] = segment
        self._entries[index + 1] = fence
        # The ring and GPPut are write-combined, so stores to them can pass each other. Python has no
        # SFENCE, but taking and dropping a lock are locked instructions, which drain those buffers too.
        self._barrier.acquire(False)
        self._control[_GP_PUT], self.submitted = put, count
        self._barrier.release()
        self._doorbell[0] = self._token
        return count

    def wait(self, count: int, timeout: float) -> None:
        """Wait until that many submissions have ended. Raise after `timeout` seconds, or on a fault."""
        if count <= self._completed:
            return
        counter, submitted, started = self._counter, self.submitted, time.monotonic()
        later = submitted - count
        while True:
            for _ in _SPINS:
                if (pending := submitted - counter[0] & _COUNTER_MASK) <= later:
                    self._completed = submitted - pending
                    return
            self._raise_if_faulted()
            waited = time.monotonic() - started
            if not waited < timeout:  # A NaN must not mean for ever.
                raise PushtraceError(
                    f"the {self.name} channel did not end submission {submitted - pending + 1} "
                    f"in {timeout:g} s, and its error notifier is clear: "
                    "release what it waits for, or give it longer"
                )
            if waited > _SPIN_S:
                time.sleep(_NAP_S)

    def _raise_if_faulted(self) -> None:
        notice = self._abi.read("NvNotification", self._notifier.view())
        if notice["status"]:
            xid = notice["info32"]
            error = tables.names("channel_errors").get(xid, "an error")
            raise PushtraceError(
                f"the {self.name} channel was stopped by {error} (Xid {xid}): "
                "check the kernels' pointers and indexes, and open the device again"
            )

"""One hardware channel: its objects in the kernel module, its GPFIFO ring, and the count of its work."""

import contextlib
import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

from pushtrace.driver.gpu import COPY_ENGINES, GRAPHICS_ENGINE, Gpu
from pushtrace.driver.memory import Allocation, Memory, Place
from pushtrace.driver.pages import PAGE, Pages
from pushtrace.errors import PushtraceError
from pushtrace.hw import tables
from pushtrace.hw.classes import class_name
from pushtrace.hw.gpfifo import GpEntry
from pushtrace.hw.packets import WORD

SLOTS = 512
"""Each submission takes two entries: its own segment, and a fence that tells the CPU of its end."""

_ENTRIES = 2 * SLOTS
_RING_BYTES = 8 * _ENTRIES
_GP_PUT = (_RING_BYTES + 0x8C) // WORD
"""USERD follows the ring, on a page of its own, which lets the recorder relay it."""
_FENCE_BYTES = 32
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
    owner: object
    """What must live for as long as the GPU may read them."""


class Ring:
    def __init__(
        self, name: str, engine: int, gpu: Gpu, memory: Memory, cleanup: contextlib.ExitStack
    ) -> None:
        self.name = name
        self.submitted = self._completed = 0
        self._abi, self._doorbell = gpu.client.abi, gpu.doorbell
        self._owners: list[object] = [None] * _ENTRIES
        self._barrier = threading.Lock()
        self._notifier = memory.allocate(PAGE, Place.NOTIFIER)
        self._notifier.view()[:] = bytes(PAGE)
        control = memory.allocate(_RING_BYTES + PAGE, Place.MAPPED_VIDEO)
        control.view()[: _RING_BYTES + PAGE] = bytes(_RING_BYTES + PAGE)
        # Released views turn a use after close into an exception, where it would be a crash.
        self._entries = cleanup.enter_context(control.view().cast("Q"))
        self._control = cleanup.enter_context(control.view().cast("I"))
        self.page = memory.allocate(SLOTS * _FENCE_BYTES + PAGE, Place.HOST)
        """The fences, and after them the counter that they release."""
        self.counter_address = self.page.address + SLOTS * _FENCE_BYTES
        self._fences = cleanup.enter_context(self.page.view().cast("I"))
        self._counter = cleanup.enter_context(self._fences[SLOTS * _FENCE_BYTES // WORD :])
        self._counter[0] = 0
        self._slots: Sequence[tuple[int, int, int, int, int]] = ()
        self._token = self._create(engine, gpu, control, cleanup)

    def _create(self, engine: int, gpu: Gpu, control: Allocation, cleanup: contextlib.ExitStack) -> int:
        """A group of one channel, scheduled. Returns the token that rings for it."""
        client, is_compute = gpu.client, engine == GRAPHICS_ENGINE
        host_class, compute_class, copy_class = (class_name(number) or "" for number in gpu.classes)
        group = client.allocate(
            gpu.device,
            "KEPLER_CHANNEL_GROUP_A",
            "NV_CHANNEL_GROUP_ALLOCATION_PARAMETERS",
            engineType=engine,
            hVASpace=0 if is_compute else gpu.address_space,
        )
        cleanup.callback(client.free, gpu.device, group)
        share = is_compute and client.allocate(
            group,
            "FERMI_CONTEXT_SHARE_A",
            "NV_CTXSHARE_ALLOCATION_PARAMETERS",
            hVASpace=gpu.address_space,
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
            pages = Pages(_CONTEXT_BUFFERS_BYTES)
            cleanup.callback(pages.release)
            self._context_pages, span = pages, {"base": pages.address, "length": pages.size}
        instance = _GRAPHICS_COPY_INSTANCE if is_compute else COPY_ENGINES.index(engine)
        client.allocate(channel, copy_class, "NVB0B5_ALLOCATION_PARAMETERS", engineType=instance)
        token = client.control(channel, "NVC36F_CTRL_CMD_GPFIFO_GET_WORK_SUBMIT_TOKEN")["workSubmitToken"]
        gpu.tell_uvm("UVM_REGISTER_CHANNEL", hChannel=channel, **span)
        cleanup.callback(gpu.tell_uvm, "UVM_UNREGISTER_CHANNEL", hChannel=channel)
        client.control(group, "NVA06C_CTRL_CMD_GPFIFO_SCHEDULE", bEnable=True)
        return token

    def set_fence(self, fence: bytes, value_index: int) -> None:
        """Give every slot a copy of the commands that release the counter, to the value in that word."""
        starts = range(0, SLOTS * _FENCE_BYTES, _FENCE_BYTES)
        self.page.view()[: starts.stop] = fence.ljust(_FENCE_BYTES, b"\0") * SLOTS
        self._slots = [
            (
                2 * slot,
                GpEntry.of_segment(self.page.address + start, len(fence)).encode(),
                start // WORD + value_index,
                (start + len(fence)) // WORD - 1,
                2 * (slot + 1) % _ENTRIES,
            )
            for slot, start in enumerate(starts)
        ]

    def submit(self, segment: Segment, timeout: float) -> int:
        """Every step before the doorbell is part of a launch's latency."""
        count = self.submitted + 1
        # One slot stays empty, or a full ring would look like an empty one.
        if count - self._completed >= SLOTS:
            self.wait(count - SLOTS + 1, timeout)
        index, fence, value_index, end_index, put = self._slots[self.submitted % SLOTS]
        self._fences[value_index] = count & _COUNTER_MASK
        self._entries[index], self._fences[end_index], self._owners[index] = segment
        self._entries[index + 1] = fence
        # The ring and GPPut are write-combined, so stores to them can pass each other. Python has no
        # SFENCE, but taking and dropping a lock are locked instructions, which drain those buffers too.
        self._barrier.acquire(False)
        self._control[_GP_PUT], self.submitted = put, count
        self._barrier.release()
        self._doorbell[0] = self._token
        return count

    def wait(self, count: int, timeout: float) -> None:
        """Until that many submissions have ended."""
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

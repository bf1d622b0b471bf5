"""A GPU's address space: whole allocations from the kernel module, and pools of small spans."""

import contextlib
import enum
import weakref
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from pushtrace.driver.client import CONTROL_NODE
from pushtrace.driver.gpu import Gpu
from pushtrace.driver.pages import HUGE_PAGE, OWN_ADDRESSES, PAGE, Pages, round_up
from pushtrace.errors import PushtraceError

# NVOS32_ALLOC_FLAGS_*, NVOS32_ATTR_* and NVOS32_ATTR2_*, as libcuda sets them.
_IGNORE_BANK_PLACEMENT, _ALIGNMENT_FORCE = 0x1, 0x100
_HANDLE_PROVIDED, _MAP_NOT_REQUIRED, _PERSISTENT = 0x4000, 0x8000, 0x10000
_HUGE_PAGES, _IN_HOST, _SCATTERED, _CPU_CACHED = 3 << 23, 1 << 25, 3 << 27, 1 << 29
_NO_ZBC, _GPU_CACHED, _GPU_UNCACHED, _HUGE_IS_2_MIB = 1, 1 << 2, 2 << 2, 1 << 20
_TYPE_NOTIFIER, _GENERIC_KIND = 0xD, 6
_USUAL_FLAGS = _IGNORE_BANK_PLACEMENT | _HANDLE_PROVIDED | _MAP_NOT_REQUIRED
_VIDEO = {
    "flags": _USUAL_FLAGS | _ALIGNMENT_FORCE | _PERSISTENT,
    "attr": _SCATTERED | _HUGE_PAGES,
    "attr2": _NO_ZBC | _GPU_CACHED | _HUGE_IS_2_MIB,
}
_HOST = {"flags": _USUAL_FLAGS, "attr": _SCATTERED | _IN_HOST | _CPU_CACHED, "attr2": _NO_ZBC | _GPU_UNCACHED}

_MAP_FIXED_AND_RESERVED = 0xC0000
_READ_WRITE_ATOMIC = 1
_SMALLEST_SPAN = 64
_ADDRESS_LIMIT = 1 << 57


class MemoryKind(enum.Enum):
    VIDEO = enum.auto()
    MAPPED_VIDEO = enum.auto()
    """The CPU reaches it too, write-combined, through BAR1."""
    HOST = enum.auto()
    NOTIFIER = enum.auto()
    """Host memory that the kernel module writes, and the GPU does not see."""

    @property
    def is_host(self) -> bool:
        return self in (MemoryKind.HOST, MemoryKind.NOTIFIER)

    @property
    def page_size(self) -> int:
        return PAGE if self.is_host else HUGE_PAGE


class Allocation:
    """One memory object and its mappings. Its address space lists it until it is freed.

    `address` is the GPU's. The CPU's is the same, unless the caller chose the address.
    """

    def __init__(
        self, space: "AddressSpace", size: int, kind: MemoryKind, address: int | None = None
    ) -> None:
        gpu, self._live = space.gpu, space.allocations
        self.is_host, page = kind.is_host, kind.page_size
        self.size, self.is_freed = round_up(size, page), False
        self._pages: Pages | None = None
        if address is None or kind is not MemoryKind.VIDEO:
            self._pages = space.reserve(self.size)
            address = address or self._pages.address
        self.address: int = address
        with contextlib.ExitStack() as undo:
            self.handle = gpu.client.allocate(
                gpu.device,
                "NV01_MEMORY_SYSTEM" if self.is_host else "NV01_MEMORY_LOCAL_USER",
                "NV_MEMORY_ALLOCATION_PARAMS",
                owner=gpu.client.handle,
                type=_TYPE_NOTIFIER if kind is MemoryKind.NOTIFIER else 0,
                format=_GENERIC_KIND,
                size=self.size,
                alignment=page,
                **(_HOST if self.is_host else _VIDEO),
            )
            undo.callback(gpu.client.free, gpu.device, self.handle)
            # Host pages last while an array still shows them. BAR1's would go to someone else.
            if self._pages and not self.is_host:
                undo.callback(self._pages.release)
            if self._pages and kind is not MemoryKind.VIDEO:
                self._map_for_cpu(gpu, self._pages)
            if kind is not MemoryKind.NOTIFIER:
                self._map_for_gpu(gpu, undo)
            self._undo = undo.pop_all()
        self._live.add(self)

    def _map_for_cpu(self, gpu: Gpu, pages: Pages) -> None:
        path, device = (CONTROL_NODE, gpu.device) if self.is_host else (gpu.path, gpu.subdevice)
        with gpu.client.opened(path) as node:
            gpu.client.prepare_mapping(node, device, self.handle, self.size, _MAP_FIXED_AND_RESERVED)
            pages.map(node)

    def _map_for_gpu(self, gpu: Gpu, undo: contextlib.ExitStack) -> None:
        span = {"base": self.address, "length": self.size}
        gpu.uvm.call("UVM_CREATE_EXTERNAL_RANGE", **span)
        undo.callback(gpu.uvm.call, "UVM_FREE", **span)
        gpu.call_uvm(
            "UVM_MAP_EXTERNAL_ALLOCATION",
            hMemory=self.handle,
            gpuMappingType=_READ_WRITE_ATOMIC,
            gpuAttributesCount=1,
            **span,
        )

    def view(self) -> memoryview:
        assert self._pages
        return self._pages.view()

    def free(self) -> None:
        """Unmap and free the memory. The caller must have waited for all work that uses it."""
        self._pages, self.is_freed = None, True
        self._live.discard(self)
        self._undo.close()


class Span(NamedTuple):
    """A range of bytes within an allocation."""

    allocation: Allocation
    offset: int
    size: int

    @property
    def address(self) -> int:
        return self.allocation.address + self.offset

    def view(self) -> memoryview:
        return self.allocation.view()[self.offset : self.offset + self.size]

    def part(self, start: int, size: int) -> "Span":
        return Span(self.allocation, self.offset + start, size)

    def __str__(self) -> str:
        memory = "host" if self.allocation.is_host else "video"
        return f"{self.size:,} bytes at {self.address:#x} in {memory} memory"

    def require_room(self, size: int) -> None:
        if size > self.size:
            raise PushtraceError(f"{size:,} bytes do not fit in the buffer of {self}: allocate more")


class Pool:
    """Hands out spans whose size and alignment are a power of two, saving the ioctls of an allocation."""

    def __init__(self, space: "AddressSpace", kind: MemoryKind) -> None:
        self._space, self._kind = space, kind
        self._spare: defaultdict[int, list[Span]] = defaultdict(list)

    def take(self, size: int) -> Span:
        size = max(_SMALLEST_SPAN, 1 << (size - 1).bit_length())
        if self._spare[size]:
            return self._spare[size].pop()
        if size >= HUGE_PAGE:
            return Span(self._space.allocate(size, self._kind), 0, size)
        allocation, offset, _ = self.take(2 * size)
        self.give_back(Span(allocation, offset + size, size))
        return Span(allocation, offset, size)

    def give_back(self, span: Span) -> None:
        """Return a span. This only appends to a list, so the garbage collector may call it at any moment."""
        self._spare[span.size].append(span)


class Lease:
    """Spans from a pool, which go back to it when this object is collected."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    def take(self, size: int, pool: Pool | None = None) -> Span:
        """Take a span from the lease's own pool, or from this one."""
        pool = pool or self._pool
        span = pool.take(size)
        weakref.finalize(self, pool.give_back, span)
        return span


def _own_part(start: int, end: int) -> range:
    return range(max(start, OWN_ADDRESSES.start), min(end, OWN_ADDRESSES.stop))


def _merged(ranges: Iterable[range]) -> list[range]:
    merged: list[range] = []
    for each in sorted(ranges, key=lambda each: each.start):
        if merged and each.start <= merged[-1].stop:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, each.stop))
        else:
            merged.append(each)
    return merged


class AddressSpace:
    """All the memory that is mapped for one GPU.

    The driver's own memory keeps clear of the `foreign` ranges, so that the caller can allocate there.
    """

    def __init__(self, gpu: Gpu, foreign: Iterable[range] = ()) -> None:
        self.gpu = gpu
        self._foreign = _merged(part for each in foreign if (part := _own_part(each.start, each.stop)))
        self.allocations: set[Allocation] = set()
        """The allocations that have not been freed."""
        self.host_pool = Pool(self, MemoryKind.HOST)
        self.video_pool = Pool(self, MemoryKind.VIDEO)
        self.qmd_pool = Pool(self, MemoryKind.VIDEO)
        """The GPU may still cache a QMD that was left armed, so its place is only reused for another QMD."""

    def reserve(self, size: int, alignment: int = HUGE_PAGE) -> Pages:
        """Reserve addresses that are free both in the process and on the GPU."""
        return Pages(size, alignment, self._foreign)

    def allocate(self, size: int, kind: MemoryKind, *, address: int | None = None) -> Allocation:
        """Allocate whole pages, at this GPU address if one is given.

        The process need not have that address free, so another process's addresses can be used again.
        """
        if address is not None:
            self._require_vacant(address, address + round_up(size, kind.page_size), kind.page_size)
        return Allocation(self, size, kind, address)

    def _require_vacant(self, start: int, end: int, page_size: int) -> None:
        own = _own_part(start, end)
        if start % page_size or not 0 < start < end <= _ADDRESS_LIMIT:
            problem = f"use an address from 1 page to 2**57 that is a multiple of {page_size:#x}"
        elif own and not any(own.start in each and own.stop <= each.stop for each in self._foreign):
            problem = f"avoid the driver's own addresses, {OWN_ADDRESSES.start:#x} to {OWN_ADDRESSES.stop:#x}"
        elif any(start < each.address + each.size and each.address < end for each in [*self.allocations]):
            problem = "free the allocation that overlaps it"
        else:
            return
        raise PushtraceError(f"cannot allocate {start:#x} to {end:#x}: {problem}")

    def close(self) -> None:
        with contextlib.ExitStack() as each:
            for allocation in self.allocations:
                each.callback(allocation.free)

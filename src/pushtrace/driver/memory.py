"""Video and host memory: whole allocations from the kernel module, and pools of small pieces."""

import contextlib
import enum
from collections import defaultdict
from typing import NamedTuple

from pushtrace.driver.client import CONTROL_NODE
from pushtrace.driver.gpu import Gpu
from pushtrace.driver.pages import HUGE_PAGE, PAGE, Pages, round_up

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
_SMALLEST_PIECE = 64


class Place(enum.Enum):
    VIDEO = enum.auto()
    MAPPED_VIDEO = enum.auto()
    """The CPU reaches it too, write-combined, through BAR1."""
    HOST = enum.auto()
    NOTIFIER = enum.auto()
    """Host memory that the kernel module writes, and the GPU does not see."""


class Allocation:
    """Memory that has the same address on the CPU and the GPU. It is listed in `live` until it is freed."""

    def __init__(self, gpu: Gpu, size: int, place: Place, live: set["Allocation"]) -> None:
        self.is_host = place in (Place.HOST, Place.NOTIFIER)
        page = PAGE if self.is_host else HUGE_PAGE
        pages = Pages(round_up(size, page))
        self.address, self.size = pages.address, pages.size
        self._pages: Pages | None = pages
        self._live = live
        with contextlib.ExitStack() as undo:
            self.handle = gpu.client.allocate(
                gpu.device,
                "NV01_MEMORY_SYSTEM" if self.is_host else "NV01_MEMORY_LOCAL_USER",
                "NV_MEMORY_ALLOCATION_PARAMS",
                owner=gpu.client.handle,
                type=_TYPE_NOTIFIER if place is Place.NOTIFIER else 0,
                format=_GENERIC_KIND,
                size=self.size,
                alignment=page,
                **(_HOST if self.is_host else _VIDEO),
            )
            undo.callback(gpu.client.free, gpu.device, self.handle)
            # Host pages last while an array still shows them. BAR1's would go to someone else.
            if not self.is_host:
                undo.callback(pages.release)
            if place is not Place.VIDEO:
                self._map_for_cpu(gpu, pages)
            if place is not Place.NOTIFIER:
                self._map_for_gpu(gpu, undo)
            self._undo = undo.pop_all()
        live.add(self)

    def _map_for_cpu(self, gpu: Gpu, pages: Pages) -> None:
        path, device = (CONTROL_NODE, gpu.device) if self.is_host else (gpu.path, gpu.subdevice)
        with gpu.client.opened(path) as node:
            gpu.client.offer_mapping(node, device, self.handle, self.size, _MAP_FIXED_AND_RESERVED)
            pages.map(node)

    def _map_for_gpu(self, gpu: Gpu, undo: contextlib.ExitStack) -> None:
        span = {"base": self.address, "length": self.size}
        gpu.uvm.call("UVM_CREATE_EXTERNAL_RANGE", **span)
        undo.callback(gpu.uvm.call, "UVM_FREE", **span)
        gpu.tell_uvm(
            "UVM_MAP_EXTERNAL_ALLOCATION",
            hMemory=self.handle,
            gpuMappingType=_READ_WRITE_ATOMIC,
            gpuAttributesCount=1,
            **span,
        )

    @property
    def is_freed(self) -> bool:
        return self._pages is None

    def view(self) -> memoryview:
        assert self._pages
        return self._pages.view()

    def free(self) -> None:
        """The GPU must be done with it."""
        self._pages = None
        self._live.discard(self)
        self._undo.close()


class Piece(NamedTuple):
    allocation: Allocation
    offset: int
    size: int

    @property
    def address(self) -> int:
        return self.allocation.address + self.offset

    def view(self) -> memoryview:
        return self.allocation.view()[self.offset : self.offset + self.size]


class Pool:
    """Pieces whose size and alignment are a power of two, without the three ioctls of an allocation."""

    def __init__(self, gpu: Gpu, place: Place, live: set[Allocation]) -> None:
        self._gpu, self._place, self._live = gpu, place, live
        self._spare: defaultdict[int, list[Piece]] = defaultdict(list)

    def take(self, size: int) -> Piece:
        size = max(_SMALLEST_PIECE, 1 << (size - 1).bit_length())
        if self._spare[size]:
            return self._spare[size].pop()
        if size >= HUGE_PAGE:
            return Piece(Allocation(self._gpu, size, self._place, self._live), 0, size)
        allocation, offset, _ = self.take(2 * size)
        self.give_back(Piece(allocation, offset + size, size))
        return Piece(allocation, offset, size)

    def give_back(self, piece: Piece) -> None:
        """It only appends to a list, so the garbage collector may call it at any moment."""
        self._spare[piece.size].append(piece)


class Memory:
    """All that one device has allocated."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._live: set[Allocation] = set()
        self.host = Pool(gpu, Place.HOST, self._live)
        self.video = Pool(gpu, Place.VIDEO, self._live)

    def allocate(self, size: int, place: Place) -> Allocation:
        return Allocation(self._gpu, size, place, self._live)

    def close(self) -> None:
        with contextlib.ExitStack() as each:
            for allocation in self._live:
                each.callback(allocation.free)

"""Ranges of the process's addresses. The GPU is given the same ones, so nothing else may take them."""

import ctypes
import functools
import mmap
import os
import weakref
from collections.abc import Callable, Sequence

from pushtrace.errors import PushtraceError
from pushtrace.hw.gpfifo import ADDRESS_BITS

PAGE = 4 << 10
HUGE_PAGE = 2 << 20

# Commands and QMDs are named in 40 bits. libcuda keeps its own below this range.
_LOWEST, _LIMIT = 1 << 36, 1 << ADDRESS_BITS
OWN_ADDRESSES = range(_LOWEST, _LIMIT)
_STEP_PAST_OTHERS = 1 << 28
_PROT_NONE, _MAP_FIXED, _MAP_NORESERVE = 0, 0x10, 0x4000
_MAP_FAILED = ctypes.c_void_p(-1).value

_next_address = _LOWEST


def round_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit


@functools.cache
def _libc() -> ctypes.CDLL:
    """Python's own mmap cannot choose an address."""
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_void_p
    libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
    libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
    return libc


def _mmap(address: int, size: int, protection: int, flags: int, node: int) -> int:
    mapped: int = _libc().mmap(address, size, protection, flags, node, 0)
    if mapped == _MAP_FAILED:
        cause = os.strerror(ctypes.get_errno())
        raise PushtraceError(f"cannot map {size:,} bytes ({cause}): ask for less, or raise `ulimit -v`")
    return mapped


def _first_clear(lowest: int, size: int, alignment: int, avoided: Sequence[range]) -> int:
    address = round_up(lowest, alignment)
    for each in avoided:
        if each.start < address + size and address < each.stop:
            address = round_up(each.stop, alignment)
    return address


def _reserve(size: int, alignment: int, avoided: Sequence[range]) -> int:
    """Reserve the next free range. Addresses are reused late, so a stale one is seldom another buffer's."""
    global _next_address
    for _ in range((_LIMIT - _LOWEST) // _STEP_PAST_OTHERS + 1):
        wanted = _first_clear(_next_address, size, alignment, avoided)
        if wanted + size > _LIMIT:
            wanted = _first_clear(_LOWEST, size, alignment, avoided)
        if wanted + size > _LIMIT:
            break
        given = _mmap(wanted, size, _PROT_NONE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE, -1)
        if given == wanted:
            _next_address = wanted + size
            return given
        _libc().munmap(given, size)
        _next_address = wanted + _STEP_PAST_OTHERS
    raise PushtraceError(f"no {size:,} bytes of addresses are free below 2**{ADDRESS_BITS}: ask for less")


class Pages:
    """A reserved range, which may then be given a device's pages. `avoided` is in ascending order."""

    def __init__(self, size: int, alignment: int = HUGE_PAGE, avoided: Sequence[range] = ()) -> None:
        self.address, self.size = _reserve(size, alignment, avoided), size
        self._bytes = (ctypes.c_char * size).from_address(self.address)
        finalizer = weakref.finalize(self._bytes, _libc().munmap, self.address, size)
        finalizer.atexit = False
        self.release: Callable[[], object] = finalizer
        """Unmaps the range now. Otherwise that happens when this and the last view of it are gone."""

    def map(self, node: int, protection: int = mmap.PROT_READ | mmap.PROT_WRITE) -> None:
        _mmap(self.address, self.size, protection, mmap.MAP_SHARED | _MAP_FIXED, node)

    def view(self) -> memoryview:
        return memoryview(self._bytes).cast("B")

"""How much global memory a launch touches."""

from typing import NamedTuple

import numpy as np

from pushtrace.sass.access import Access, AccessKind, KernelAccesses, LaunchAccesses
from pushtrace.sass.access.reach import joined, runs_of
from pushtrace.sass.cubin.kernel import Kernel
from pushtrace.sass.predict.recorded_launch import RecordedLaunch


class Footprint(NamedTuple):
    """In bytes, each of which counts once however often it is accessed."""

    read: int
    written: int
    touched: int
    """Read, written or both."""
    unseen: str | None
    """Why some of the accesses are not known."""


def _accesses(kernel: Kernel, launch: RecordedLaunch) -> LaunchAccesses:
    def allocation_at(address: int) -> range | None:
        return next((each for each in launch.allocations if address in each), None)

    (accesses := KernelAccesses()).prepare([kernel.code], kernel.arch)
    return accesses.of_launch(
        kernel.code, launch.arguments, launch.grid, launch.block, allocation_at, launch.cluster
    )


def _covered(accesses: list[Access], traffic: float) -> int:
    """The analysis samples blocks and cuts loops short, so its gaps count if the traffic can fill them."""
    found = joined(*(each.likely + each.pointer for each in accesses))
    spans = runs_of([each.reach.start for each in accesses], [each.reach.stop for each in accesses])
    return int(np.clip(traffic, np.diff(found).sum(), np.diff(spans).sum()))


def footprint_of(kernel: Kernel, launch: RecordedLaunch, loaded: float, stored: float) -> Footprint:
    """`loaded` and `stored` are the bytes that pass between all the SMs and L2."""
    found = _accesses(kernel, launch)
    reads = [each for each in found.accesses if each.kind is AccessKind.READ]
    writes = [each for each in found.accesses if each.kind is not AccessKind.READ]
    read, written = _covered(reads, loaded), _covered(writes, stored)
    return Footprint(read, written, _covered(found.accesses, read + written), found.unseen)

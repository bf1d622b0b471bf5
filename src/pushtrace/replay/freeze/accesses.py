"""Which memory a step, or the work between steps, reads and writes.

Snapshots cannot tell that, since after a warm-up the work may write what the memory holds already.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from pushtrace.capsule.manifest import Copy, Fill, Launch, Write
from pushtrace.capsule.ranges import Ranges
from pushtrace.hw.qmd import Qmd
from pushtrace.replay.freeze.process import Moment
from pushtrace.replay.freeze.sent import Sent
from pushtrace.replay.freeze.steps import FrozenStep
from pushtrace.replay.freeze.work import HEAD_BYTES
from pushtrace.replay.plan import launch_in
from pushtrace.sass.access import Access, AccessKind, KernelAccesses, pointers_in
from pushtrace.sass.cubin.bare import code_in
from pushtrace.trace.schema import Op

ALLOCATION_UNIT = 256
"""No allocator of CUDA's, PyTorch's or JAX's puts two arrays in the same aligned unit of this size."""


class Accesses(NamedTuple):
    reads: Ranges
    writes: Ranges
    overwrites: Ranges
    """The part of `writes` in which no byte is left out."""
    certain: Ranges
    """The part of `overwrites` that is known, and not inferred."""


def _reach(accesses: Iterable[Access]) -> Ranges:
    """An access of unknown reach counts as the rest of its first unit."""
    return Ranges.of(
        each.reach or range(each.pointer, (each.pointer // ALLOCATION_UNIT + 1) * ALLOCATION_UNIT)
        for each in accesses
    )


class AccessFinder:
    def __init__(self, moment: Moment) -> None:
        """The code and the allocations are taken from this moment."""
        self._allocations, self._analysis = moment.allocations, KernelAccesses()
        self._code_at = functools.cache(lambda address: code_in(moment.memory.read, address) or b"")
        self._allocation_at = functools.cache(
            lambda address: next((each for each in self._allocations if address in each), None)
        )
        self._writes: dict[tuple[str, int], Ranges] = {}
        """By its step and its place in the payload, what each launch that has been analysed may write."""

    def _of_launches(self, launches: Sequence[tuple[int, bytes, bytes]]) -> list[list[Access]]:
        """Each launch is the address of its code, its QMD and its bank."""
        self._analysis.prepare((self._code_at(code) for code, _, _ in launches), "sm_90a")
        found = []
        for code, encoded, bank in launches:
            qmd = Qmd("V04_00", encoded)
            found.append(
                self._analysis.of_launch(
                    self._code_at(code),
                    bank[HEAD_BYTES:],
                    qmd.grid,
                    qmd.block,
                    self._allocation_at,
                    qmd.cluster,
                ).accesses
            )
        return found

    def of_sent(self, every: Sequence[Sent]) -> list[Accesses]:
        launches = {
            index: (each.row.source, qmd, bank)
            for index, each in enumerate(every)
            if each.row.op == Op.LAUNCH and (qmd := each.qmd) and (bank := each.bank(HEAD_BYTES))
        }
        of_launches = dict(zip(launches, self._of_launches(list(launches.values())), strict=True))
        return [
            _of_kernel(of_launches.get(index, [])) if each.row.op == Op.LAUNCH else _of_transfer(each)
            for index, each in enumerate(every)
        ]

    def may_write(self, step: FrozenStep, ranges: Ranges) -> bool:
        """Only the kernels that point into the same allocations are analysed."""
        work = step.work
        if ranges & Ranges.of(
            each.target.addresses for each in work.operations if isinstance(each, Copy | Fill | Write)
        ):
            return True
        nearby = Ranges.of(each for each in self._allocations if ranges.overlaps(each))
        launches = {}
        for each in work.operations:
            if isinstance(each, Launch):
                launch = launch_in(work.payload, each)
                pointers = list(pointers_in(launch.bank[HEAD_BYTES:]).values())
                if nearby.meets(pointers, np.add(pointers, 1)).any():
                    launches[step.name, each.offset] = (work.kernel_of(each).code, *launch)
        new = {key: each for key, each in launches.items() if key not in self._writes}
        for key, accesses in zip(new, self._of_launches(list(new.values())), strict=True):
            self._writes[key] = _reach(each for each in accesses if each.kind is not AccessKind.READ)
        return any(ranges & self._writes[key] for key in launches)


def _of_transfer(sent: Sent) -> Accesses:
    writes = Ranges.of([sent.target.addresses] if sent.target.lines == 1 else [])
    return Accesses(Ranges.of([sent.source.addresses] if sent.row.has_source else []), writes, writes, writes)


def _joined(runs: Iterable[np.ndarray]) -> Ranges:
    return Ranges(*np.concatenate([np.empty((0, 2), np.int64), *runs]).T)


def _of_kernel(accesses: list[Access]) -> Accesses:
    stores = [each for each in accesses if each.kind is AccessKind.WRITE]
    atomics = [each for each in accesses if each.kind is AccessKind.ATOMIC]
    overwrites = _joined(each.likely + each.pointer for each in stores)
    return Accesses(
        reads=_reach(each for each in accesses if each.kind is not AccessKind.WRITE),
        writes=overwrites | _reach([*atomics, *(each for each in stores if not each.reach)]),
        overwrites=overwrites,
        certain=_joined(each.certain + each.pointer for each in stores),
    )

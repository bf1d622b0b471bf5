"""Flags in host memory, from which a CPU that polls them learns how far a stream has come.

Polling makes no call, so it is not recorded. A flag is one word, or is written as kernels write a signal.
A larger write is data: CUDA does not say in which order its bytes arrive, so none of them tells its end.
"""

import bisect
import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pushtrace.sass.access import Access, AccessKind, KernelAccesses
from pushtrace.verbs.check.races.allocations import Allocation
from pushtrace.verbs.check.races.clocks import Span
from pushtrace.verbs.check.races.conflicts import Conflict, Use
from pushtrace.verbs.check.races.footprints import read_kernels
from pushtrace.verbs.check.races.groups import Work

_WORD_BYTES = 8
_CLOCK_ERROR_NS = 10_000
"""A poll ends within a microsecond of its write, which is less than the two clocks may differ by."""


def _can_be_polled(allocation: Allocation) -> bool:
    return allocation.is_on_host or allocation.api == "cuMemAllocManaged"


def _may_set_flag(access: Access) -> bool:
    is_word = access.kind != AccessKind.READ and len(access.reach) <= _WORD_BYTES
    return is_word or access.kind == AccessKind.SIGNAL


class HostFlags:
    """It reads no kernel until it is asked about a conflict. `place` gives a row of `Places`."""

    def __init__(
        self, work: Mapping[Span, Sequence[Work]], place: Callable[[int], Any], kernels: KernelAccesses
    ) -> None:
        self._work, self._place, self._kernels = work, place, kernels

    @functools.cached_property
    def _chains(self) -> list[list[Use]]:
        """The writes of flags on each chain, in order."""
        users = [
            (span, first + node, footprint, allocation)
            for span, work in self._work.items()
            for group, first in work
            for allocation in filter(_can_be_polled, group.allocations)
            for node, footprint in group.users_of(allocation)
        ]
        read_kernels([footprint for _, _, footprint, _ in users], self._kernels)
        chains = defaultdict[int, list[Use]](list)
        for span, place, footprint, allocation in sorted(users, key=lambda each: (each[0].index, each[1])):
            accesses = filter(_may_set_flag, footprint.accesses[allocation])
            chains[span.chain] += (Use(span, place, footprint, access) for access in accesses)
        return list(chains.values())

    def may_order(self, conflict: Conflict) -> bool:
        """Whether a flag may have been set in or after the earlier operation, before the later call began."""
        earlier, later = conflict.earlier, self._place(conflict.later.place)

        def follows(flag: Use) -> bool:
            is_same_span = flag.span is earlier.span
            return flag.place >= earlier.place if is_same_span else earlier.span.is_before(flag.span)

        for flags in self._chains:
            if (index := bisect.bisect_left(flags, True, key=follows)) < len(flags):
                flag = self._place(flags[index].place)
                if flag.call < later.call and flag.gpu_begin_ns < later.begin_ns + _CLOCK_ERROR_NS:
                    return True
        return False

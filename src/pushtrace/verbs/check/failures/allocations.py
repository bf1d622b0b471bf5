"""The allocation that a faulting address is in, is beside, or was freed from."""

from dataclasses import dataclass

import numpy as np

from pushtrace.text.units import GIB, size
from pushtrace.trace.batch import Batch
from pushtrace.trace.call_sites import Sites
from pushtrace.trace.masks import has_succeeded, is_named
from pushtrace.verbs.check.failures.calls import Call

PAGE_BYTES = 4096
"""The MMU gives the page of a fault, and not its byte."""
_NEAR_BYTES = GIB
_NULL_BYTES = 1 << 20
_ALLOCATES = (
    "cuMemAlloc",
    "cuMemHostAlloc",
    "cuMemHostRegister",
    "cuMemMap",
    "cuModuleGetGlobal",
    "cuLibraryGetGlobal",
)
_FREES = ("cuMemFree", "cuMemHostUnregister", "cuMemUnmap")


@dataclass
class Allocation:
    start: int
    size: int
    made_by: Call
    freed_by: Call | None = None

    def distance_to(self, address: int) -> int:
        """It is 0 if the address's page has some of this allocation."""
        page = address - address % PAGE_BYTES
        return max(page - (self.start + self.size - 1), self.start - (page + PAGE_BYTES - 1), 0)

    def to_json(self) -> dict[str, object]:
        freed_by = self.freed_by and self.freed_by.to_json()
        return {
            "start": self.start,
            "bytes": self.size,
            "made_by": self.made_by.to_json(),
            "freed_by": freed_by,
        }


class Allocations:
    """Those that matter to one address."""

    def __init__(self, address: int, sites: Sites) -> None:
        self._address, self._sites = address, sites
        self._live: dict[int, Allocation] = {}
        self._freed: Allocation | None = None

    def add(self, batch: Batch, until_ns: int) -> None:
        calls, catalog = batch.calls, batch.catalog
        is_followed = is_named(batch, calls, (*_ALLOCATES, *_FREES))
        succeeded = has_succeeded(calls) & (calls.begin_ns <= until_ns)
        for row in np.flatnonzero(is_followed & succeeded).tolist():
            given = {
                name: value
                for name, value in batch.arguments_of(calls, row).items()
                if isinstance(value, int)
            }
            start, length = (
                given.get("address", 0),
                given.get("bytes", given.get("pitch", 0) * given.get("height", 0)),
            )
            if catalog.signatures[calls.signature[row]].name.startswith(_FREES):
                starts = (
                    [each for each in self._live if start <= each < start + length] if length else [start]
                )
                for freed in filter(None, (self._live.pop(each, None) for each in starts)):
                    if not freed.distance_to(self._address):
                        freed.freed_by, self._freed = Call.of(batch, row, self._sites), freed
            elif length and start - _NEAR_BYTES <= self._address < start + length + _NEAR_BYTES:
                self._live[start] = Allocation(start, length, Call.of(batch, row, self._sites))

    def find(self) -> Allocation | None:
        """A live one that holds the address, or else the last that did, or else the nearest."""
        nearest = min(self._live.values(), key=lambda each: each.distance_to(self._address), default=None)
        return nearest if nearest and not nearest.distance_to(self._address) else self._freed or nearest


def relation_text(address: int, allocation: Allocation | None) -> str:
    if not allocation:
        if address < _NULL_BYTES:
            return "that is a null pointer, or a small offset from one"
        return f"no recorded allocation is within {size(_NEAR_BYTES)} of that"
    what = f"the {size(allocation.size)} at {allocation.start:#x} that {allocation.made_by} allocated"
    past = address - allocation.start - allocation.size
    if allocation.freed_by:
        return f"that was in {what}, and that {allocation.freed_by} freed"
    if not allocation.distance_to(address):
        return f"that is in {what}"
    if past < 0:
        return f"that is {size(allocation.start - address)} before {what}"
    return f"that is {size(past) if past else 'just'} past the end of {what}"

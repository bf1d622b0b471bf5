"""One process's part of the timeline: its lanes, its extent, and what is only shaded in them."""

from collections import Counter
from typing import Literal

import numpy as np

from pushtrace.trace.joins import mapped
from pushtrace.trace.reader import ProcessReader
from pushtrace.verbs.report.tracks import NONE, Column, Lane, LaneKey, LaneKind, Tracks

MOST_LANES = 128
"""A process has at most this many lanes of each kind. Later threads, channels and streams share one."""
Item = Literal["calls", "queries", "entries", "kernels", "marks"]
_INT64 = np.iinfo(np.int64)


class Lanes:
    def __init__(self, tracks: Tracks, process: ProcessReader, index: int) -> None:
        self.tracks = tracks
        self.origin_ns = max(_INT64.min, min(process.origin_ns, _INT64.max))
        self.begin_ns: int | None = None
        self.end_ns = 0
        self.left_out: Counter[Item] = Counter()
        """How many are not on the timeline one by one."""
        self.left_out_from: dict[Item, int] = {}
        """When the first of each was."""
        self._index = index
        self._numbers: dict[tuple[LaneKind, int], int] = {}
        self._streams: dict[tuple[int, int, int], int] = {}
        self._counts: Counter[LaneKind] = Counter()

    @property
    def cut_ns(self) -> int | None:
        """From here on, only outliers are kept."""
        times = (ns for item, ns in self.left_out_from.items() if item in ("calls", "entries"))
        return min(times, default=None)

    def has(self, kind: LaneKind) -> bool:
        return bool(self._counts[kind])

    def of(self, kind: LaneKind, owners: Column) -> Column:
        """The lane of each thread or channel, or of the process where the owner is `NONE`."""
        return mapped(owners, lambda owner: self._number(kind, owner))

    def of_stream(self, gpu: int, stream: int, thread: int) -> int:
        key = gpu, stream, thread
        number = self._number("stream", self._streams.setdefault(key, len(self._streams)))
        if (lane := self.tracks.lanes[number]).key.owner is not None:
            lane.stream = key
        return number

    def shared(self, kind: LaneKind, count: int) -> Column:
        """The process's own lane, for so many items. It is made only if there are any."""
        return self.of(kind, np.full(count, NONE))

    def _number(self, kind: LaneKind, owner: int) -> int:
        if (kind, owner) not in self._numbers:
            if owner != NONE and self._counts[kind] >= MOST_LANES:
                return self._number(kind, NONE)
            self._counts[kind] += 1
            self._numbers[kind, owner] = len(self.tracks.lanes)
            self.tracks.lanes.append(Lane(LaneKey(self._index, kind, None if owner == NONE else owner)))
        return self._numbers[kind, owner]

    def cover(self, begins_ns: Column, durations_ns: Column) -> None:
        """Widen the process's extent to hold these."""
        if len(begins_ns):
            first_ns = int(begins_ns.min())
            self.begin_ns = first_ns if self.begin_ns is None else min(self.begin_ns, first_ns)
            self.end_ns = max(self.end_ns, int((begins_ns + durations_ns.clip(0)).max()))

    def leave_out(self, item: Item, lanes: Column, times_ns: Column) -> None:
        if len(lanes):
            self.left_out[item] += len(lanes)
            self.left_out_from.setdefault(item, int(times_ns[0]))
        for lane in np.unique(lanes).tolist():
            self.tracks.lanes[lane].shade.add(times_ns[lanes == lane])

"""The timeline of a report, as tables. Times are nanoseconds since the recording began."""

import enum
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pushtrace.trace.columns import sum_by
from pushtrace.trace.objects import Channel
from pushtrace.verbs.explain.account.causes import Cause

LaneKind = Literal["gaps", "idle", "marks", "ranges", "calls", "stream", "orphans", "doorbells", "channel"]
LANE_KINDS: tuple[LaneKind, ...] = get_args(LaneKind)
"""In the order in which they are shown."""
NONE = -1
"""In a column: no such row, no duration since the call never returned, or not measured."""
Column = NDArray[np.int64]

_MOST_BINS = 4096
_LARGEST_CELL = 1 << 53
"""What a double holds exactly. Only a damaged file has a larger time or count."""


class GpuFlag(enum.IntEnum):
    DERIVED = 1 << 0
    NO_BEGIN = 1 << 1
    NO_END = 1 << 2
    TRANSFER = 1 << 3


class Launch(enum.IntEnum):
    """What became of a call's kernel."""

    NOT_RUN = 0
    RAN = 1
    CAPTURED = 2


class Numbering(dict[str, int]):
    """Gives each text a number when it is first looked up. The empty text is 0."""

    def __init__(self) -> None:
        super().__init__({"": 0})

    def __missing__(self, text: str) -> int:
        self[text] = len(self)
        return len(self) - 1


class Table:
    """Columns of integers, which grow by many rows at a time."""

    def __init__(self, *names: str) -> None:
        self._parts: dict[str, list[Column]] = {name: [np.empty(0, np.int64)] for name in names}
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, name: str) -> Column:
        return np.concatenate(self._parts[name])

    def columns(self) -> dict[str, Column]:
        return {name: self[name] for name in self._parts}

    def add(self, *columns: ArrayLike) -> None:
        """A single number stands for the same value in every row."""
        arrays = np.broadcast_arrays(*columns)
        self._length += len(arrays[0])
        for parts, values in zip(self._parts.values(), arrays, strict=True):
            parts.append(values.astype(np.int64).clip(-_LARGEST_CELL, _LARGEST_CELL))


class Shade:
    """How many items were not kept one by one, in each bin of time. The bins widen as the run grows."""

    def __init__(self) -> None:
        self.width_ns = 1 << 10
        self.bins: Column = np.empty(0, np.int64)
        self.counts: Column = np.empty(0, np.int64)

    def add(self, times_ns: Column) -> None:
        self._regroup(
            np.append(self.bins, times_ns // self.width_ns), np.append(self.counts, np.ones_like(times_ns))
        )
        while len(self.bins) > _MOST_BINS:
            self.width_ns *= 2
            self._regroup(self.bins // 2, self.counts)

    def _regroup(self, bins: Column, counts: Column) -> None:
        self.bins, groups = np.unique(bins, return_inverse=True)
        self.counts = sum_by(groups, counts, len(self.bins))


class LaneKey(NamedTuple):
    process: int
    """Its place among the report's."""
    kind: LaneKind
    owner: int | None = None
    """A thread's, channel's or stream's number. None is the process, or all without a lane of their own."""


@dataclass(slots=True)
class Lane:
    key: LaneKey
    channel: Channel | None = None
    stream: tuple[int, int, int] | None = None
    """Its GPU, its handle and its thread, as in `StreamWork`."""
    streams: set[str] = field(default_factory=set)
    """The names of those whose kernels, copies or fills a channel carried."""
    shade: Shade = field(default_factory=Shade)
    has_work: bool = False
    """A channel has entries other than those that make and destroy a context."""


class Tracks:
    def __init__(self) -> None:
        self.calls = Table(
            *("lane", "number", "begin", "duration", "api", "kernel", "tone", "result", "entries"),
            *("polls", "thread", "stream", "site", "launch"),
        )
        """An entry of no one call has a row too, with the number 0. `stream` is among `names`."""
        self.runs = Table("entry", "kernel", "count")
        """How often an entry ran a kernel that no launch call stands for, as in a graph."""
        self.entries = Table("lane", "number", "time", "bytes", "depth", "channel")
        """In the order of their calls. `depth` is that of the channel's queue."""
        self.spans = Table("lane", "begin", "duration", "name", "entry")
        """All else. `entry` is the row of the entry behind a doorbell, or of that which ended idle time."""
        self.gpu = Table("lane", "entry", "operation", "begin", "duration", "flags", "kernel", "name")
        """Operations with GPU times, in the order of their entries. The driver's set-up has no lane.

        One that has only one of its times has that as `begin`, and a duration of 0.
        """
        self.arrows = Table("release", "acquire")
        """Rows of entries."""
        self.steps = Table(
            *("process", "number", "begin", "duration", "call", "calls", "kind", "flags"),
            *(cause.name.lower() for cause in Cause),
        )
        """`call` is the number of its first call. The columns of the causes add up to its duration."""
        self.lanes: list[Lane] = []
        self.names = Numbering()
        self.kernels = Numbering()
        """Mangled."""
        self.sites = Numbering()
        """The lines of the program that made calls."""

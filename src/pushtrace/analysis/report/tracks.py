"""The timeline of a report, as tables. Times are nanoseconds since the recording began."""

from array import array
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol, get_args

from pushtrace.analysis.activity import Deed
from pushtrace.analysis.story import Purpose
from pushtrace.trace.events import Channel
from pushtrace.trace.recording import Process

LaneKind = Literal["gaps", "idle", "marks", "ranges", "calls", "orphans", "doorbells", "channel"]
LANE_KINDS: tuple[LaneKind, ...] = get_args(LaneKind)
"""In the order in which they are shown."""
TONES: tuple[Purpose | Literal["queries"], ...] = (*get_args(Purpose), "queries")
NONE = -1
"""In a column: no such row, no duration since the call never returned, or not measured."""

_MOST_BINS = 4096
_LARGEST_CELL = 1 << 53
"""What a double holds exactly. Only a damaged file has a larger time or count."""


class Keeper(Protocol):
    """Holds what lies behind each row of `Tracks.calls`."""

    @property
    def has_room(self) -> bool: ...

    def begin(self, process: Process, processes_left: int) -> None: ...

    def keep(self, deed: Deed) -> None: ...


class Table:
    """Rows of integers, at 8 bytes a cell."""

    def __init__(self, *columns: str) -> None:
        self.columns = columns
        self.cells = array("q")

    def __len__(self) -> int:
        return len(self.cells) // len(self.columns)

    def add(self, *row: int) -> None:
        try:
            self.cells.fromlist(list(row))
        except OverflowError:
            self.cells.extend(max(-_LARGEST_CELL, min(cell, _LARGEST_CELL)) for cell in row)


class Shade:
    """How many items were not kept one by one, in each stretch of time. Stretches widen as the run grows."""

    def __init__(self) -> None:
        self.width_ns = 1 << 10
        self.counts: Counter[int] = Counter()

    def add(self, time_ns: int) -> None:
        self.counts[time_ns // self.width_ns] += 1
        while len(self.counts) > _MOST_BINS:
            narrow, self.counts = self.counts, Counter()
            self.width_ns *= 2
            for index, count in narrow.items():
                self.counts[index // 2] += count


class LaneKey(NamedTuple):
    process: int
    """Its place among the report's."""
    kind: LaneKind
    owner: int | None = None
    """A thread or a channel's number. None is the process itself, or all that have no lane of their own."""


@dataclass(slots=True)
class Lane:
    index: int
    key: LaneKey
    channel: Channel | None = None
    shade: Shade = field(default_factory=Shade)
    has_work: bool = False
    """A channel has entries other than those that make and destroy a context."""


class Tracks:
    def __init__(self) -> None:
        self.calls = Table(
            "lane", "number", "begin", "duration", "api", "kernel", "tone", "result", "entries"
        )
        """An entry of no one call has a row too, with the number 0."""
        self.entries = Table("lane", "number", "time", "bytes", "depth")
        """In the order of their calls. `depth` is that of the channel's queue."""
        self.spans = Table("lane", "begin", "duration", "name", "entry")
        """All else. `entry` is the row of the entry behind a doorbell, or of that which ended idle time."""
        self.arrows = Table("release", "acquire")
        """Rows of entries."""
        self.lanes: dict[LaneKey, Lane] = {}
        self.names: dict[str, int] = {"": 0}
        self.kernels: dict[str, int] = {"": 0}
        """Mangled."""

    def lane(self, key: LaneKey) -> Lane:
        return self.lanes.get(key) or self.lanes.setdefault(key, Lane(len(self.lanes), key))

    def name(self, text: str) -> int:
        return self.names.setdefault(text, len(self.names))

    def kernel(self, name: str | None) -> int:
        return self.kernels.setdefault(name or "", len(self.kernels))

"""One pass over each process for its story and its timeline, and the totals of `stats` beside them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field

from pushtrace.analysis.activity import Activity
from pushtrace.analysis.report.tracer import Room, Tracer
from pushtrace.analysis.report.tracks import Keeper, Tracks
from pushtrace.analysis.selection import Selection
from pushtrace.analysis.stats import Grouping, Stats, gather_stats
from pushtrace.analysis.story import Story, tell
from pushtrace.trace.recording import Process, Recording


@dataclass(frozen=True)
class Limits:
    """On what one report holds one by one, over all of its processes. Totals count everything."""

    processes: int = 16
    calls: int = 300_000
    queries: int = 300_000
    entries: int = 200_000
    marks: int = 100_000
    outliers: int = 10_000
    text_bytes: int = 12 << 20
    """Compressed: the arguments of calls, and operations."""
    word_bytes: int = 12 << 20
    """Compressed: raw commands and QMDs."""


@dataclass
class Subject:
    """A process that has a story and a place on the timeline."""

    side: int
    """Which of the recordings."""
    story: Story
    stats: dict[Grouping, Stats]
    begin_ns: int
    end_ns: int
    left_out: Counter[str]
    """How many `calls`, `queries`, `entries` and `marks` are not on the timeline one by one."""
    left_out_from: dict[str, int]
    """When the first of each was."""

    @property
    def cut_ns(self) -> int | None:
        """From here on, only outliers are kept."""
        return min(filter(None, map(self.left_out_from.get, ("calls", "entries"))), default=None)

    @property
    def process(self) -> Process:
        return self.story.process


@dataclass
class Survey:
    tracks: Tracks = field(default_factory=Tracks)
    subjects: list[Subject] = field(default_factory=list)
    totals: list[list[Stats]] = field(default_factory=list)
    """By API, for every process of each recording, subject or not."""

    @property
    def is_empty(self) -> bool:
        return not any(stats.calls or stats.entries for side in self.totals for stats in side)


def _users_first(recording: Recording) -> list[Process]:
    """A launcher and its helpers may talk to the driver, and never use the GPU."""
    return sorted(recording.processes, key=lambda process: process.mode == "none")


def _other_groupings(process: Process, *, has_ranges: bool) -> list[Grouping]:
    wanted: dict[Grouping, bool] = {
        "kernel": True,
        "range": has_ranges,
        "line": bool(process._inventory.stacks),
    }
    return [by for by, is_wanted in wanted.items() if is_wanted]


def survey(recordings: Sequence[Recording], selection: Selection, keeper: Keeper, limits: Limits) -> Survey:
    """Each process has an even share of the room that those before it left."""
    result, sides = Survey(), [_users_first(recording) for recording in recordings]
    chosen = [process for side in sides for process in side[: max(limits.processes // len(sides), 1)]]
    unused = [limits.calls, limits.queries, limits.entries, limits.marks, limits.outliers]
    for side, processes in enumerate(sides):
        result.totals.append([])
        for process in processes:
            alone = Recording([process])
            result.totals[side].append(by_api := gather_stats(alone, selection))
            if process not in chosen:
                continue
            index = len(result.subjects)
            shares = [max(count, 0) // (len(chosen) - index) for count in unused]
            keeper.begin(process, len(chosen) - index)
            tracer = Tracer(result.tracks, keeper, room := Room(*shares), process, index, selection)
            activity = Activity(process, selection, follow_channels=True)
            story = tell(activity, tracer.watch(activity))
            unused = [a - share + rest for a, share, rest in zip(unused, shares, astuple(room), strict=True)]
            has_ranges = any(
                k.process == index and k.kind in ("marks", "ranges") for k in result.tracks.lanes
            )
            stats: dict[Grouping, Stats] = {"api": by_api}
            for by in _other_groupings(process, has_ranges=has_ranges):
                stats[by] = gather_stats(alone, selection, by)
            span = tracer.begin_ns or 0, tracer.end_ns
            result.subjects.append(Subject(side, story, stats, *span, tracer.left_out, tracer.left_out_from))
    return result

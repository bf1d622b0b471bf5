"""Totals for a recording: what was sent, and by which calls."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from pushtrace.analysis.selection import Selection
from pushtrace.trace import layout
from pushtrace.trace.events import Call, EmptyDoorbell, Submission
from pushtrace.trace.recording import Process, Recording
from pushtrace.trace.signature import Kind

Grouping = Literal["api", "kernel"]
_LAUNCHES = (Kind.LAUNCH, Kind.GRAPH_LAUNCH)


@dataclass
class Row:
    api: str
    kernel: str | None
    count: int = 0
    entries: int = 0
    bytes: int = 0
    host_ns: int = 0


@dataclass
class Stats:
    recording: Recording
    by: Grouping
    doorbells: int = 0
    entries: int = 0
    bytes: int = 0
    fetched_early: int = 0
    """Entries that a busy channel took before trap mode had copied them."""
    launches_without_entries: int = 0
    """Launch calls that succeeded outside any stream capture, and yet left nothing."""
    entries_by_attribution: Counter[str] = field(default_factory=Counter)
    bytes_by_attribution: Counter[str] = field(default_factory=Counter)
    rows: list[Row] = field(default_factory=list)
    """Most bytes first."""


class _Tally:
    def __init__(self, stats: Stats) -> None:
        self.stats = stats
        self.rows: dict[tuple[str, str | None], Row] = {}
        self._last_doorbell: int | None = None

    def add_process(self, process: Process, selection: Selection) -> None:
        self._last_doorbell = None
        for event in selection.timeline(process, follow_channels=False):
            if isinstance(event, Call):
                self._add_call(event)
            elif isinstance(event, Submission):
                self._add_submission(event)
            elif isinstance(event, EmptyDoorbell):
                self.stats.doorbells += 1

    def _add_call(self, call: Call) -> None:
        stats, is_launch = self.stats, call._signature.kind in _LAUNCHES
        for submission in call.submissions:
            self._add_submission(submission)
        if is_launch and not (call.submissions or call._contested or call._may_be_captured):
            stats.launches_without_entries += call.result == 0
        if stats.by == "kernel" and not (is_launch or call.submissions):
            return
        key = (call.api, call.kernel if stats.by == "kernel" else None)
        row = self.rows.get(key) or self.rows.setdefault(key, Row(*key))
        row.count += 1
        row.entries += len(call.submissions)
        row.bytes += sum(len(submission.data) for submission in call.submissions)
        if call.end_ns is not None:
            row.host_ns += call.end_ns - call.begin_ns

    def _add_submission(self, submission: Submission) -> None:
        stats = self.stats
        stats.entries_by_attribution[submission.attribution] += 1
        stats.bytes_by_attribution[submission.attribution] += len(submission.data)
        stats.fetched_early += bool(submission._flags & layout.ENTRY_FETCHED_EARLY)
        # The entries behind one doorbell have one call, and so come together.
        if submission.doorbell not in (None, self._last_doorbell):
            stats.doorbells += 1
            self._last_doorbell = submission.doorbell


def gather_stats(recording: Recording, selection: Selection, by: Grouping = "api") -> Stats:
    stats = Stats(selection.processes_of(recording), by)
    tally = _Tally(stats)
    for process in stats.recording.processes:
        tally.add_process(process, selection)
    stats.entries = stats.entries_by_attribution.total()
    stats.bytes = stats.bytes_by_attribution.total()
    stats.rows = sorted(tally.rows.values(), key=lambda row: (-row.bytes, -row.host_ns, row.api))
    return stats

"""Totals for a recording: what was sent, and by which calls."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, get_args

from pushtrace.analysis.call_sites import Site, Sites
from pushtrace.analysis.selection import Selection
from pushtrace.errors import PushtraceError
from pushtrace.trace import layout
from pushtrace.trace.events import Call, EmptyDoorbell, Mark, Repeats, Submission
from pushtrace.trace.layout import MarkKind
from pushtrace.trace.recording import Process, Recording
from pushtrace.trace.signature import LAUNCHES

Grouping = Literal["api", "kernel", "range", "line"]
GROUPINGS: tuple[Grouping, ...] = get_args(Grouping)

_Key = tuple[str | None, str | None, str | None, Site | None]
_NO_REPEATS = Repeats(0, 0, 0, 0, 0, 0, 0)


@dataclass
class Row:
    api: str | None = None
    """None by range or line, where a row has calls of any kind."""
    kernel: str | None = None
    range: str | None = None
    site: Site | None = None
    count: int = 0
    entries: int = 0
    bytes: int = 0
    host_ns: int = 0
    entered: int = 0
    """How many times its range was."""


@dataclass
class KeptSetup:
    """Launches from outside the recorded span, which are in the file only for what they uploaded."""

    calls: int = 0
    entries: int = 0
    bytes: int = 0


@dataclass
class Stats:
    recording: Recording
    by: Grouping
    calls: int = 0
    doorbells: int = 0
    entries: int = 0
    bytes: int = 0
    fetched_early: int = 0
    """Entries that a busy channel took before trap mode had copied them."""
    launches_without_entries: int = 0
    """Launch calls that succeeded outside any stream capture, and yet left nothing."""
    entries_by_attribution: Counter[str] = field(default_factory=Counter)
    bytes_by_attribution: Counter[str] = field(default_factory=Counter)
    kept_setup: KeptSetup = field(default_factory=KeptSetup)
    rows: list[Row] = field(default_factory=list)
    """Most bytes first."""


class _Tally:
    def __init__(self, stats: Stats) -> None:
        self.stats = stats
        self.rows: dict[_Key, Row] = {}
        self.entered: Counter[str | None] = Counter()
        self._sites = Sites()

    def add_process(self, process: Process, selection: Selection) -> None:
        for event in selection.summary(process, marks=self.stats.by == "range"):
            if isinstance(event, Call):
                self._add_call(event)
            elif isinstance(event, Submission):
                self._add_submission(event)
            elif isinstance(event, EmptyDoorbell):
                self.stats.doorbells += 1
            elif isinstance(event, Mark) and self.stats.by == "range":
                self.entered[event.text] += event.kind not in (MarkKind.POP, MarkKind.END)

    def _row_of(self, call: Call, has_entries: bool) -> Row | None:
        by = self.stats.by
        key: _Key
        if by == "api":
            key = (call.api, None, None, None)
        elif by == "range":
            key = (None, None, call.ranges[-1] if call.ranges else None, None)
        elif not (has_entries or call._signature.kind in LAUNCHES):
            return None
        elif by == "kernel":
            key = (call.api, call.kernel, None, None)
        else:
            key = (None, None, None, self._sites.of(call.stack))
        return self.rows.get(key) or self.rows.setdefault(key, Row(*key))

    def _add_call(self, call: Call) -> None:
        for submission in call.submissions:
            self._add_submission(submission)
        if call._is_hidden:
            self.stats.kept_setup.calls += 1
            return
        if call._signature.kind in LAUNCHES and not (call.submissions or call._contested):
            self.stats.launches_without_entries += call.result == 0 and not call._may_be_captured
        repeats = call._repeats or _NO_REPEATS
        self.stats.calls += 1 + repeats.calls
        if repeats.entries:
            attribution = "observed" if repeats.observed else "alone"
            self.stats.entries_by_attribution[attribution] += repeats.entries
            self.stats.bytes_by_attribution[attribution] += repeats.bytes
            self.stats.doorbells += repeats.doorbells
            self.stats.fetched_early += repeats.fetched_early
        if row := self._row_of(call, bool(call.submissions)):
            row.count += 1 + repeats.calls
            row.entries += len(call.submissions) + repeats.entries
            row.bytes += sum(len(submission.data) for submission in call.submissions) + repeats.bytes
            if call.end_ns is not None:
                row.host_ns += call.end_ns - call.begin_ns + repeats.host_ns

    def _add_submission(self, submission: Submission) -> None:
        stats = self.stats
        if submission._is_hidden:
            stats.kept_setup.entries += 1
            stats.kept_setup.bytes += len(submission.data)
            return
        stats.entries_by_attribution[submission.attribution] += 1
        stats.bytes_by_attribution[submission.attribution] += len(submission.data)
        stats.fetched_early += bool(submission._flags & layout.ENTRY_FETCHED_EARLY)
        stats.doorbells += submission._opens_doorbell


def gather_stats(recording: Recording, selection: Selection, by: Grouping = "api") -> Stats:
    stats = Stats(selection.processes_of(recording), by)
    tally = _Tally(stats)
    for process in stats.recording.processes:
        tally.add_process(process, selection)
    # A selection may have spared the scan much of a file, but the totals say whether all of it is sound.
    inventories = [process._inventory for process in stats.recording.processes]
    if by == "line" and not any(inventory.stacks for inventory in inventories):
        raise PushtraceError("this recording has no stacks: record again with `pushtrace record --stacks`")
    for row in tally.rows.values():
        row.entered = tally.entered[row.range]
    stats.entries = stats.entries_by_attribution.total()
    stats.bytes = stats.bytes_by_attribution.total()
    stats.rows = sorted(tally.rows.values(), key=lambda row: (-row.bytes, -row.host_ns, row.api or ""))
    return stats

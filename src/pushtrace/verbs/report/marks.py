"""Lays a process's events on the timeline: NVTX marks and ranges, pauses, and doorbells with no entry."""

import numpy as np

from pushtrace.text.phrases import shortened
from pushtrace.trace.batch import Batch
from pushtrace.trace.columns import Mask, distinct
from pushtrace.trace.joins import mapped
from pushtrace.trace.reader import ProcessReader
from pushtrace.trace.schema import EventKind, Events
from pushtrace.verbs.gaps import Gap, GapFinder
from pushtrace.verbs.report.lanes import Lanes
from pushtrace.verbs.report.limits import Quotas, Slowest
from pushtrace.verbs.report.tracks import NONE, Column, LaneKind

_LONGEST_NAME = 200
_MOST_OPEN = 1 << 15


class MarksBuilder:
    """With a selection, a range is kept only if a chosen call began in it, and a mark if one follows."""

    def __init__(self, lanes: Lanes, quotas: Quotas, process: ProcessReader, *, is_narrowed: bool) -> None:
        self._lanes, self._quotas, self._is_narrowed = lanes, quotas, is_narrowed
        self._texts: list[str] = []
        self._slowest = Slowest()
        self._open = Events()
        self._last_mark = Events()
        """The latest mark, if no chosen call has followed it yet."""
        self._last_chosen_ns = -1
        self._gaps = GapFinder(process)

    def add(self, batch: Batch, chosen_orders: Column, chosen_begins_ns: Column) -> None:
        """It takes the whole batch, and the `order` and the time of each of its chosen calls."""
        events, self._texts = batch.events, batch.catalog.texts
        self._add_gaps(self._gaps.ended_in(events))
        self._add_marks(events[events.kind == EventKind.INSTANT], chosen_orders)
        if not self._is_narrowed:
            rung_ns = events.time_ns[events.kind == EventKind.EMPTY_DOORBELL]
            self._add_labelled("doorbells", "no new entry", rung_ns, np.zeros_like(rung_ns))

        closings = events[np.isin(events.kind, (EventKind.POP, EventKind.END))]
        latest_ns = np.append(self._last_chosen_ns, chosen_begins_ns)
        self._last_chosen_ns = int(latest_ns[-1])
        if self._is_narrowed:
            shown = closings[latest_ns[np.searchsorted(chosen_orders, closings.order)] >= closings.opened_ns]
        else:
            shown = closings
        self._add_named("ranges", shown, shown.opened_ns, (shown.time_ns - shown.opened_ns).clip(0))
        opened = Events.concatenate(
            [self._open, events[np.isin(events.kind, (EventKind.PUSH, EventKind.START))]]
        )
        self._open = opened[~np.isin(opened.record, closings.opening)][-_MOST_OPEN:]

    def finish(self) -> None:
        """Add what never ended. Of ranges that were opened with the same identity, the latest counts."""
        latest = self._open[::-1]
        shown = latest[distinct(_threads_of(latest), latest.domain, latest.id)[0][::-1]]
        if self._is_narrowed:
            shown = shown[shown.time_ns <= self._last_chosen_ns]
        self._add_named("ranges", shown, shown.time_ns, np.full(len(shown), NONE))
        self._add_gaps(self._gaps.unended())

    def _add_gaps(self, gaps: list[Gap]) -> None:
        for kind, begin_ns, end_ns in gaps:
            begins_ns = np.array([begin_ns])
            durations_ns = np.array([NONE]) if end_ns is None else (end_ns - begins_ns).clip(0)
            self._add_labelled("gaps", f"{kind}: only set-up was kept", begins_ns, durations_ns)

    def _add_marks(self, marks: Events, chosen_orders: Column) -> None:
        if self._is_narrowed:
            marks = Events.concatenate([self._last_mark, marks])
            chosen_before = np.searchsorted(chosen_orders, marks.order)
            is_followed = np.diff(chosen_before, append=len(chosen_orders)) > 0
            self._last_mark, marks = marks[-1:][~is_followed[-1:]], marks[is_followed]
        marks = marks[marks.text != 0]
        self._add_named("marks", marks, marks.time_ns, np.zeros(len(marks), np.int64))

    def _add_named(self, kind: LaneKind, events: Events, begins_ns: Column, durations_ns: Column) -> None:
        lanes, begins_ns = self._lanes.of(kind, _threads_of(events)), begins_ns - self._lanes.origin_ns
        self._lanes.cover(begins_ns, durations_ns)
        kept = self._keep(lanes, begins_ns, durations_ns)
        names = mapped(events.text[kept], self._name_of)
        self._lanes.tracks.spans.add(lanes[kept], begins_ns[kept], durations_ns[kept], names, NONE)

    def _add_labelled(self, kind: LaneKind, label: str, begins_ns: Column, durations_ns: Column) -> None:
        if len(begins_ns):
            lanes, begins_ns = self._lanes.shared(kind, len(begins_ns)), begins_ns - self._lanes.origin_ns
            kept, tracks = self._keep(lanes, begins_ns, durations_ns), self._lanes.tracks
            tracks.spans.add(lanes[kept], begins_ns[kept], durations_ns[kept], tracks.names[label], NONE)

    def _name_of(self, text: int) -> int:
        return self._lanes.tracks.names[shortened(self._texts[text], _LONGEST_NAME)]

    def _keep(self, lanes: Column, begins_ns: Column, durations_ns: Column) -> Mask:
        """Choose the spans that are within the limits, and shade the others."""
        ones = np.ones(len(lanes), np.int64)
        kept = self._quotas.marks.admits(ones)
        self._quotas.marks.use(kept)
        # An outer range ends after all those inside it, which may have used up the quota.
        is_outlier = self._slowest.exceeded_by(lanes, durations_ns) | (durations_ns == NONE)
        kept |= self._quotas.admit_outliers(is_outlier & ~kept, ones)
        self._lanes.leave_out("marks", lanes[~kept], begins_ns[~kept])
        return kept


def _threads_of(events: Events) -> Column:
    """Only a pushed range belongs to a thread."""
    return np.where(np.isin(events.kind, (EventKind.PUSH, EventKind.POP)), events.thread, NONE)

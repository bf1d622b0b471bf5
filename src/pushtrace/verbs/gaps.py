"""The stretches of a process of which only set-up was recorded."""

from typing import Literal, NamedTuple

from pushtrace.trace.columns import is_among
from pushtrace.trace.reader import ProcessReader
from pushtrace.trace.schema import EventKind, Events

_KINDS = (EventKind.PAUSE, EventKind.RESUME, EventKind.WINDOW)


class Gap(NamedTuple):
    kind: Literal["paused", "dropped"]
    """Recording was paused, or the flight recorder dropped these records."""
    begin_ns: int
    end_ns: int | None


class GapFinder:
    """Give it the events of every batch of a pass."""

    def __init__(self, process: ProcessReader) -> None:
        self._start_ns = process.start_ns
        self._latest: EventKind | None = None
        """Whether it last paused or resumed. A process that resumes first was started paused."""
        self._paused_ns = process.start_ns

    def ended_in(self, events: Events) -> list[Gap]:
        found = []
        for event in events[is_among(events.kind, _KINDS)].tuples():
            if event.kind == EventKind.WINDOW:
                found.append(Gap("dropped", self._start_ns, event.time_ns))
            elif event.kind != self._latest:
                self._latest = event.kind
                if event.kind == EventKind.PAUSE:
                    self._paused_ns = event.time_ns
                else:
                    found.append(Gap("paused", self._paused_ns, event.time_ns))
        return found

    def unended(self) -> list[Gap]:
        return [Gap("paused", self._paused_ns, None)] if self._latest == EventKind.PAUSE else []

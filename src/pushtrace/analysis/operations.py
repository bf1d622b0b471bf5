"""The chosen part of a process's timeline, with the operations of each entry."""

import itertools
from collections.abc import Iterable, Iterator

from pushtrace.analysis.selection import Selection
from pushtrace.model import Operation, ProcessModel, Work
from pushtrace.trace.events import Call, Event, Ioctl, Submission
from pushtrace.trace.layout import FileFlag
from pushtrace.trace.recording import Process
from pushtrace.trace.seek import Span, end_of_setup, until_past
from pushtrace.trace.timeline import timeline


class OperationTimeline:
    """The model needs all that came before the selection, but an index lets it skip steady work."""

    def __init__(self, process: Process, selection: Selection) -> None:
        self._process = process
        self._selection = selection
        self._waiting: dict[int, list[Operation]] = {}
        self._current: dict[int, list[Operation]] = {}

    def __iter__(self) -> Iterator[Event]:
        return self._selection.chosen_among(self._process, self.unnarrowed())

    def unnarrowed(self) -> Iterator[Event]:
        """The chosen events, and the others that had to be read."""
        process = self._process
        events = timeline(self._modelled(self._selection.span(process)), process._most_held_back)
        return self._handing_out(events)

    def operations(self, submission: Submission) -> list[Operation]:
        """For an entry of the event that was yielded last."""
        return self._current.get(submission.number, [])

    def _modelled(self, span: Span | None) -> Iterator[Event]:
        process = self._process
        setup_end = end_of_setup(process._file, span) if span else None
        model = ProcessModel.of(process, skips_work=setup_end is not None)
        events = process._events(follow_channels=False, ioctls=True)
        if setup_end is not None:
            for event in itertools.takewhile(
                lambda e: type(e) is not Submission or e.number < setup_end, events
            ):
                model.feed(event)
            events = process._events_near(span, follow_channels=False, ioctls=True)
        elif span:
            events = until_past(events, span)
        for event in events:
            self._keep(model.feed(event))
            if type(event) is not Ioctl:
                yield event
        self._keep(model.finish(has_exited=bool(process._file.flags & FileFlag.EXITED)))

    def _keep(self, done: Iterable[Work]) -> None:
        self._waiting.update((work.submission.number, work.operations) for work in done if work.submission)

    def _handing_out(self, events: Iterable[Event]) -> Iterator[Event]:
        """Every event passes here, chosen or not, so no entry's operations are held for long."""
        for event in events:
            self._current = {
                each.number: self._waiting.pop(each.number, []) for each in submissions_of(event)
            }
            yield event


def submissions_of(event: Event) -> list[Submission]:
    """Those that an event of a timeline stands for."""
    return event.submissions if isinstance(event, Call) else [event] if isinstance(event, Submission) else []

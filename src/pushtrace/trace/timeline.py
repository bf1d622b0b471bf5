"""From events in the file's order to the order and the part that people are shown."""

from collections import deque
from collections.abc import Iterable, Iterator

from pushtrace.trace.events import Call, Event, Ioctl, Repeated, Submission

MOST_HELD_BACK = 20_000


def time_of(event: Event) -> int:
    return event.begin_ns if isinstance(event, Call | Ioctl) else event.time_ns


def is_hidden(event: Event) -> bool:
    """A launch kept only for the code or graph that it uploaded, or what `trim` had to keep."""
    return isinstance(event, Call | Submission | Ioctl) and event._is_hidden


def timeline(events: Iterable[Event], most_held_back: int = MOST_HELD_BACK) -> Iterator[Event]:
    """Calls with their submissions attached, and the other events that belong to no one call.

    They come in order, except that a call which outlasts `most_held_back` events comes when it ends.
    """
    held: deque[Event] = deque()
    overdue: list[Call] = []
    passed = 0
    for event in events:
        if isinstance(event, Submission):
            passed = event.number + 1
            if not event.call:
                held.append(event)
            if overdue:
                yield from (call for call in overdue if call._entries_end <= passed)
                overdue = [call for call in overdue if call._entries_end > passed]
        elif type(event) is Repeated:
            yield event  # It is too large to hold, and waits for nothing.
        else:
            held.append(event)
        while held:
            first = held[0]
            if not isinstance(first, Call) or first._entries_end <= passed:
                yield held.popleft()
            elif len(held) > most_held_back:
                overdue.append(first)
                held.popleft()
            else:
                break
    yield from overdue
    yield from held

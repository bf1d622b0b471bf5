"""A recording call by call, at each level of detail."""

import shlex
from collections.abc import Iterator
from typing import Literal, get_args

from pushtrace.analysis.selection import Selection
from pushtrace.hw.methods import Method
from pushtrace.hw.packets import WORD, words_of
from pushtrace.trace.events import Call, Ioctl, Submission
from pushtrace.trace.recording import Process, Recording
from pushtrace.trace.scan import Event
from pushtrace.trace.signature import Kind
from pushtrace.views import calls
from pushtrace.views.methods import method_json, method_lines
from pushtrace.views.terminal import printable

Level = Literal["calls", "methods", "raw", "ioctls"]
LEVELS: tuple[Level, ...] = get_args(Level)

_INDENT = "  "
_RAW_WORDS_A_LINE = 8
_MODES = {
    "trap": "trap mode",
    "relay": "relay mode: doorbells are not observed",
    "mixed": "relay, then trap mode: only the later doorbells are observed",
    "none": "no channel was opened",
}


def process_title(process: Process) -> str:
    rank = "" if process.rank is None else f", rank {process.rank}"
    command = printable(shlex.join(process.command)) or "(command line redacted)"
    return f"process {process.pid}{rank}: {command}"


def _raw_lines(data: bytes, indent: str) -> Iterator[str]:
    step = _RAW_WORDS_A_LINE * WORD
    for start in range(0, len(data), step):
        yield f"{indent}{start:06x}: " + " ".join(
            f"{word:08x}" for word in words_of(data[start : start + step])
        )


def _submissions_of(event: Event) -> list[Submission]:
    return event.submissions if isinstance(event, Call) else [event] if isinstance(event, Submission) else []


class Dump:
    """The counts are final once `lines` or `documents` has been read to its end."""

    def __init__(self, recording: Recording, selection: Selection, level: Level) -> None:
        self._recording = recording
        self._selection = selection
        self._level = level
        self.unknown_methods = 0
        self.events_chosen = 0

    def _events(self, process: Process) -> Iterator[Event]:
        level = self._level
        for event in self._selection.timeline(
            process, follow_channels=level == "methods", ioctls=level == "ioctls"
        ):
            self.events_chosen += 1
            yield event

    def _methods(self, submission: Submission) -> list[Method]:
        methods = submission.methods
        self.unknown_methods += sum(method.name is None for method in methods)
        return methods

    def documents(self) -> Iterator[calls.Document]:
        for process in self._recording.processes:
            for event in self._events(process):
                yield from self._documents_of(event)

    def _documents_of(self, event: Event) -> Iterator[calls.Document]:
        if self._level == "ioctls":
            if isinstance(event, Ioctl):
                yield calls.ioctl_json(event)
        elif self._level == "calls" and isinstance(event, Call):
            yield calls.call_json(event)
        elif self._level == "calls":
            yield from (calls.entry_json(orphan) | {"entries": 1} for orphan in _submissions_of(event))
        elif self._level == "raw":
            yield from (
                calls.entry_json(entry) | {"data": entry.data.hex()} for entry in _submissions_of(event)
            )
        else:
            for submission in _submissions_of(event):
                context = calls.entry_context(submission)
                yield from (context | method_json(method) for method in self._methods(submission))

    def lines(self) -> Iterator[str]:
        for process in self._recording.processes:
            yield f"# {process_title(process)}  [{_MODES[process.mode]}]"
            yield from self._ioctl_lines(process) if self._level == "ioctls" else self._call_lines(process)

    def _call_lines(self, process: Process) -> Iterator[str]:
        # Thousands of calls only ask a question. They would bury the commands.
        shows_queries = self._level == "calls" or self._selection.narrows_calls
        for event in self._events(process):
            if isinstance(event, Submission):
                yield calls.orphan_line(event)
            elif isinstance(event, Call) and (
                shows_queries or event.submissions or event._signature.kind is not Kind.QUERY
            ):
                yield calls.call_line(event, process.start_ns)
            if self._level != "calls" or isinstance(event, Submission):
                for submission in _submissions_of(event):
                    yield from self._entry_lines(submission, process)

    def _entry_lines(self, submission: Submission, process: Process) -> Iterator[str]:
        yield _INDENT + calls.entry_line(submission, process.start_ns)
        if self._level == "raw":
            yield f"{_INDENT * 2}GPFIFO: {submission.entry:016x}"
            yield from _raw_lines(submission.data, _INDENT * 2)
        elif self._level == "methods":
            yield from method_lines(self._methods(submission), _INDENT * 2)

    def _ioctl_lines(self, process: Process) -> Iterator[str]:
        open_calls: dict[tuple[int, int], Call] = {}
        last_heading = None
        for event in self._events(process):
            if isinstance(event, Call):
                open_calls[event.thread, event.depth] = event
            elif isinstance(event, Ioctl):
                if (heading := (event.thread, event.call_number)) != last_heading:
                    last_heading = heading
                    call = next(
                        (call for call in open_calls.values() if call.number == event.call_number), None
                    )
                    name = f"call {event.call_number}" if event.call_number else "no call"
                    yield (
                        calls.call_line(call, process.start_ns)
                        if call
                        else f"{name}  [thread {event.thread}]"
                    )
                yield _INDENT + calls.ioctl_line(event, process.start_ns)

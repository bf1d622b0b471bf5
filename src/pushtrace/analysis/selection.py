"""The part of a recording that a verb is asked about."""

from collections.abc import Iterator
from dataclasses import dataclass

from pushtrace.analysis.names import demangle
from pushtrace.errors import PushtraceError
from pushtrace.trace.events import Call, Ioctl, Submission
from pushtrace.trace.recording import Process, Recording
from pushtrace.trace.scan import Event


@dataclass(frozen=True)
class Selection:
    calls: range | None = None
    kernel: str | None = None
    """A part of the kernel's name, mangled or not."""
    time: range | None = None
    """Nanoseconds from the start of each process's recording."""
    rank: int | None = None
    pid: int | None = None

    @property
    def narrows_calls(self) -> bool:
        return (self.calls, self.kernel, self.time) != (None, None, None)

    def processes_of(self, recording: Recording) -> Recording:
        chosen = [
            process
            for process in recording.processes
            if self.rank in (None, process.rank) and self.pid in (None, process.pid)
        ]
        if chosen:
            return Recording(chosen)
        there = (
            f"pid {p.pid}" + ("" if p.rank is None else f" (rank {p.rank})") for p in recording.processes
        )
        raise PushtraceError(f"no process matches --rank and --pid: the recording has {', '.join(there)}")

    def timeline(
        self, process: Process, *, follow_channels: bool = True, ioctls: bool = False
    ) -> Iterator[Event]:
        """The chosen calls, and what happened inside them or may have."""
        events = process._timeline(follow_channels=follow_channels, ioctls=ioctls)
        return self._narrow(process, events) if self.narrows_calls else events

    def _narrow(self, process: Process, events: Iterator[Event]) -> Iterator[Event]:
        only_by_time = self.calls is None and self.kernel is None
        open_calls: dict[tuple[int, int], int] = {}
        for event in events:
            if isinstance(event, Call):
                if chosen := self._chooses(process, event):
                    open_calls[event.thread, event.depth] = event.number
            elif isinstance(event, Submission):
                chosen = any(self._chooses(process, call) for call in event.candidates)
                chosen = chosen or (only_by_time and self._is_in_time(process, event.time_ns))
            elif event.call_number is not None:
                chosen = event.call_number in open_calls.values()
            else:
                time_ns = event.begin_ns if isinstance(event, Ioctl) else event.time_ns
                chosen = only_by_time and self._is_in_time(process, time_ns)
            if chosen:
                yield event

    def _chooses(self, process: Process, call: Call) -> bool:
        if self.calls is not None and call.number not in self.calls:
            return False
        if self.kernel is not None and not (
            call.kernel and (self.kernel in call.kernel or self.kernel in demangle(call.kernel))
        ):
            return False
        return self._is_in_time(process, call.begin_ns)

    def _is_in_time(self, process: Process, time_ns: int) -> bool:
        return self.time is None or time_ns - process.start_ns in self.time

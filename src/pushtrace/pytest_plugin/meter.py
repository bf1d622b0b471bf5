"""Measuring blocks of this process's own run, from the file that the recorder is writing."""

import contextlib
import os
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from pushtrace.capture import inside
from pushtrace.capture.live import LiveFile
from pushtrace.errors import PushtraceError
from pushtrace.model import ProcessModel, Work
from pushtrace.pytest_plugin.tally import Tally
from pushtrace.trace.events import Call, Submission

_NOT_RECORDING = "the recorder is not writing this process's file: see its warning, or `pushtrace doctor`"


class Follower:
    """One file, and the model of all that was read from it: a graph's kernels are in earlier uploads."""

    def __init__(self, path: Path) -> None:
        self.file = LiveFile(path)
        self._model = ProcessModel(has_setup=True)
        self._lost = 0

    def read_until(self, end: int, tallies: list[Tally]) -> None:
        """Add what is new to each tally."""
        for event in self.file.events_until(end):
            for tally in tallies:
                if type(event) is Submission:
                    tally.add_entry(event)
                elif type(event) is Call:
                    tally.add_call(event)
            _add_work(self._model.feed(event), tallies)
        _add_work(self._model.finish(has_exited=False), tallies)
        lost_before, self._lost = self._lost, self.file.header.lost
        for tally in tallies:
            tally.file, tally.has_gpu = self.file.path, self.file.has_channels
            if lost := self._lost - lost_before:
                tally.doubt = f"the recorder lost at least {lost:,} entries or records: see its warning"
            elif self._lost:
                tally.doubt_kernels("the recorder lost earlier commands")


def _add_work(done: Iterable[Work], tallies: list[Tally]) -> None:
    for work in done:
        for tally in tallies:
            tally.add_work(work)


def _running_test() -> str:
    return os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]


class Meter:
    """Blocks may nest, and overlap on several threads. Each gets all that the process sent meanwhile."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._follower: Follower | None = None
        self._open: list[Tally] = []

    @contextlib.contextmanager
    def measuring(self) -> Iterator[Tally]:
        """The tally is whole once the block has ended. Trouble goes into its `doubt`."""
        __tracebackhide__ = True
        tally = Tally()
        with inside.recording():
            with self._lock:
                tally.doubt = self._catch_up()
                if not self._open:
                    inside.mark(_running_test())
                self._open.append(tally)
            try:
                yield tally
            finally:
                with self._lock:
                    try:
                        self._catch_up()
                    finally:
                        self._open.remove(tally)
                        tally.is_open = False
                    if not self._open:
                        inside.mark("")

    def _catch_up(self) -> str | None:
        """Return what went wrong, if anything. The open tallies are told too."""
        try:
            if not (position := inside.settle()):
                raise PushtraceError(_NOT_RECORDING)
            path, end = Path(position[0]), position[1]
            if not self._follower or self._follower.file.path != path:  # A forked child has its own.
                self._follower = Follower(path)
            self._follower.read_until(end, self._open)
        except PushtraceError as error:
            for tally in self._open:
                tally.doubt = str(error)
            return str(error)
        return None

"""Measuring the processes that descend from this one, from the files that they write.

Every descendant inherits the path of the run's control file, letter for letter, and notes it in its own file.
Each xdist worker is given a spelling of that path of its own, so its descendants are those that have it too.
"""

import contextlib
import fcntl
import os
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pushtrace.capture import control, live
from pushtrace.errors import PushtraceError
from pushtrace.pytest_plugin.totals import Totals
from pushtrace.trace.batch import Chosen
from pushtrace.trace.columns import any_by
from pushtrace.trace.file import RecordFile, read_header
from pushtrace.trace.health import why_stopped
from pushtrace.trace.layout import FileFlag, RecordType
from pushtrace.trace.reader import ProcessReader
from pushtrace.trace.schema import Want

_POLL_S = 0.01
_OPEN_BLOCKS_OFFSET, _OPEN_BLOCKS_BYTES = 2, 2
"""The run records while the control file's first word is not 0. `start` and `stop` use its lowest bit."""
_HELPERS = (b"multiprocessing.resource_tracker", b"multiprocessing.forkserver")
"""multiprocessing starts these when it first needs them, and keeps them. They send nothing."""


def _add_open_blocks(control_path: str, change: int) -> int:
    """Return how many blocks were open before, in all workers."""
    # `record` holds the control file's own lock, so the workers agree on another that they all can reach.
    lock = os.open(Path(__file__).parent, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with Path(control_path).open("r+b", buffering=0) as file:
            count = int.from_bytes(os.pread(file.fileno(), _OPEN_BLOCKS_BYTES, _OPEN_BLOCKS_OFFSET), "little")
            changed = max(count + change, 0).to_bytes(_OPEN_BLOCKS_BYTES, "little")
            os.pwrite(file.fileno(), changed, _OPEN_BLOCKS_OFFSET)
        return count
    finally:
        fcntl.flock(lock, fcntl.LOCK_UN)  # A child that was forked meanwhile has the descriptor too.
        os.close(lock)


def _control_path_of(path: Path) -> str | None:
    """Return the path of the file's control file, or None if its process has not written that yet."""
    for record_type, _, body in RecordFile(path).records():
        if record_type == RecordType.FACT and body.startswith(b"control="):
            return os.fsdecode(body.removeprefix(b"control="))
    return None


def _parent_of(pid: int) -> int | None:
    """Return the id of a process's parent, or None if the process has ended."""
    try:
        state, parent, *_ = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (OSError, ValueError):
        return None
    return None if state in b"ZX" else int(parent)


def _running_children() -> set[int]:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return set()
    pids = (int(path.name) for path in Path("/proc").iterdir() if path.name.isdigit())
    return {pid for pid in pids if _parent_of(pid) == os.getpid()}


def _is_helper(pid: int) -> bool:
    with contextlib.suppress(OSError):
        command = Path(f"/proc/{pid}/cmdline").read_bytes()
        return any(helper in command for helper in _HELPERS)
    return False


@contextlib.contextmanager
def _pinned(path: Path) -> Iterator[Path]:
    """A name under which the file stays readable, even if `record` replaces it with a packed one."""
    with path.open("rb") as file:
        yield Path(f"/proc/self/fd/{file.fileno()}")


class _Descendant:
    """One process's file. It may be packed at any moment, so each read begins at its start."""

    def __init__(self, path: Path, pid: int) -> None:
        self.path, self.pid = path, pid
        self._end = self._lost = self._next_call = self._next_entry = 0
        self._has_gpu = False

    def read(self, open_totals: list[Totals], *, is_running: bool) -> None:
        """Add what is new to each of the totals."""
        try:
            with _pinned(self.path) as path:
                if read_header(path).end != self._end:
                    if open_totals:
                        self._wait_for_entries(path, live.PATIENCE_S if is_running else 0)
                    self._read_new(path, open_totals)
                header = read_header(path)
        except FileNotFoundError:
            if self._has_gpu:
                raise
            return  # `record` removes the file of a process that never used the driver.
        lost_before, self._lost = self._lost, header.lost
        for totals in open_totals:
            totals.has_gpu |= self._has_gpu
            if header.flags & FileFlag.FULL:
                totals.doubt = f"{self.path} is incomplete: {why_stopped(FileFlag(header.flags))}"
            elif lost := self._lost - lost_before:
                totals.doubt = f"the recorder lost at least {lost:,} entries or records of process {self.pid}"
            elif self._lost:
                totals.doubt_kernels(f"the recorder lost earlier commands of process {self.pid}")

    def _wait_for_entries(self, path: Path, patience_s: float) -> None:
        """A call's record says how many entries it sent, but the relay may write those a little later."""
        deadline, awaited = time.monotonic() + patience_s, None
        while not (process := ProcessReader(path)).lost and not process.file.flags & FileFlag.FULL:
            (last,) = deque(process.batches(), maxlen=1)
            awaited = awaited or last.summary.entries_awaited[0]
            if last.summary.first_pending_entry[0] >= awaited:
                return
            if time.monotonic() >= deadline:
                raise PushtraceError(f"process {self.pid} sent entries that were not recorded: let it finish")
            time.sleep(_POLL_S)

    def _read_new(self, path: Path, open_totals: list[Totals]) -> None:
        self._end = read_header(path).end
        process, first_call, first_entry = ProcessReader(path), self._next_call, self._next_entry
        for batch in process.batches(Want.OPERATIONS):
            calls, entries = batch.calls, batch.entries
            is_new = entries.number >= first_entry
            new_calls = (calls.number >= first_call) & ~calls.is_hidden & (calls.entry_count == 0)
            new_calls |= any_by(entries.call[is_new], len(calls))
            others = (np.ones(len(table), bool) for table in (batch.events, batch.ioctls))
            new = batch.narrowed(Chosen(new_calls, is_new, *others))
            for totals in open_totals:
                totals.add(new, child=self.path)
            self._next_call = max(self._next_call, int(calls.number.max(initial=0)) + 1)
            self._next_entry = max(self._next_entry, int(entries.number.max(initial=-1)) + 1)
        self._has_gpu = bool(process.latest.channels)


class Descendants:
    """The recordings of a test's child processes. Methods raise `OSError` if something removes those."""

    def __init__(self, own_file: Path) -> None:
        self._control_path = _control_path_of(own_file) or ""
        self._seen = {own_file}
        self._unfinished: list[_Descendant] = []
        self.running: set[int] = set()
        """As the last read began: this process's children, and the other descendants that have a file."""

    @contextlib.contextmanager
    def recording(self, totals: Totals) -> Iterator[None]:
        """Have them record during a block. The switch is the whole run's, so other workers obey it too."""
        _add_open_blocks(self._control_path, 1)
        try:
            yield
        finally:
            if not _add_open_blocks(self._control_path, -1):
                totals.doubt = "`pushtrace start` or `stop` was used during the block: leave it out"

    def read(self, open_totals: list[Totals]) -> None:
        """Add what they have sent since the last read to each of the totals."""
        self.running = {pid for pid in _running_children() if not _is_helper(pid)}
        self._find_new()
        for each in list(self._unfinished):
            is_running = _parent_of(each.pid) is not None
            if is_running:
                self.running.add(each.pid)
            else:
                self._unfinished.remove(each)
            if is_running or open_totals:
                each.read(open_totals, is_running=is_running)

    def _find_new(self) -> None:
        with Path(self._control_path).open("rb") as file:
            run = control.Control(Path(self._control_path), file.fileno())
            report, paths = run.report(), run.new_files()
        if report.open_error:
            raise PushtraceError(f"a process could not make its file: {os.strerror(report.open_error)}")
        for path in set(paths) - self._seen:
            with contextlib.suppress(FileNotFoundError), _pinned(path) as pinned:
                if inherited := _control_path_of(pinned):
                    self._seen.add(path)
                if inherited == self._control_path:
                    self._unfinished.append(_Descendant(path, read_header(pinned).pid))

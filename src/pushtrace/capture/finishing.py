"""Packing each process's file once that process has ended, and telling what became of the others."""

import contextlib
import fcntl
import os
import signal
import threading
from collections.abc import Iterator
from pathlib import Path

from pushtrace.capture.control import Control
from pushtrace.errors import PushtraceError
from pushtrace.trace import folder, layout, writer
from pushtrace.trace.file import Damage, RecordFile
from pushtrace.trace.layout import FileFlag, RecordType
from pushtrace.trace.runs import read_facts

_POLL_S = 0.1
_LEAVE_ALONE = "leave a recording's files alone until `record` ends"


def was_ever_on(path: Path) -> bool:
    """Whether the file holds more than the set-up that is kept while recording is paused."""
    with contextlib.suppress(Damage, PushtraceError):
        return any(
            (kind == RecordType.CALL and not flags & layout.WHILE_PAUSED)
            or (kind == RecordType.PAUSE and not layout.PAUSE.unpack_from(body)[1])
            for kind, flags, body in RecordFile(path).records()
        )
    return True


def _was_truncated(file: RecordFile) -> bool:
    header = file.header
    needed = layout.RING_OFFSET + min(header.end, header.ring_bytes) if header.ring_bytes else header.end
    return file.size < needed and not file.flags & FileFlag.FULL


def _has_ended(path: Path) -> bool:
    """Some shared file systems keep locks for each host, so a free lock says little about another's."""
    if folder.is_in_use(path):
        return False
    file = RecordFile(path)
    return bool(file.flags & FileFlag.EXITED) or read_facts(file).get("host") == os.uname().nodename


def _is_being_read(place: Path) -> bool:
    """Whether a reader holds a `folder.ReadLock`."""
    descriptor = os.open(place, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    finally:
        os.close(descriptor)
    return False


@contextlib.contextmanager
def signals_blocked() -> Iterator[None]:
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class Finisher:
    def __init__(self, control: Control) -> None:
        self._control = control
        self._waiting: list[Path] = []
        self.files: list[Path] = []
        """Those that can be read."""
        self.unused: list[Path] = []
        """Those that were removed, since their processes never talked to the driver."""
        self.losses: list[str] = []
        self.has_faulted_file = False
        """Whether the recorder marked a file as truncated, which every reader reports."""
        self.remarks: list[str] = []

    def _finish(self, path: Path, *, is_last_chance: bool) -> None:
        """The recorder reports a file once its header is written, so one without is somebody else's doing."""
        if not path.exists():
            self.losses.append(f"{path} was removed while the program ran: {_LEAVE_ALONE}")
            return
        try:
            file = RecordFile(path)
        except PushtraceError:
            self.losses.append(f"{path} was truncated or overwritten while the program ran: {_LEAVE_ALONE}")
            return
        if folder.is_in_use(path):
            self.remarks.append(f"{path} stays uncompressed, since its process may still be running")
        elif file.flags & FileFlag.FAULTED:
            self.has_faulted_file = True
        elif _was_truncated(file):
            self.losses.append(f"{path} was truncated while the program ran: {_LEAVE_ALONE}")
        elif not file.flags & (FileFlag.USED_DRIVER | FileFlag.FULL):
            path.unlink()
            self.unused.append(path)
            return
        else:
            try:
                writer.pack(file)
            except (OSError, Damage) as error:
                if not is_last_chance:
                    raise
                self.remarks.append(f"{path} stays uncompressed: {getattr(error, 'strerror', error)}")
        self.files.append(path)

    def _follow(self, stop: threading.Event) -> None:
        failed: set[Path] = set()
        while not stop.wait(_POLL_S):
            with contextlib.suppress(OSError):
                self._waiting += self._control.new_files()
            for path in list(self._waiting):
                if stop.is_set():
                    return
                try:
                    if path not in failed and _has_ended(path) and not _is_being_read(path.parent):
                        self._finish(path, is_last_chance=False)
                        self._waiting.remove(path)
                except (OSError, Damage, PushtraceError):
                    failed.add(path)  # It is tried again at the end, and reported then.

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        """Finish files in another thread while the block runs, and then the rest."""
        stop = threading.Event()
        thread = threading.Thread(target=self._follow, args=(stop,), name="pushtrace-packer")
        # The thread inherits this mask, and so never takes a signal that is meant for the program.
        with signals_blocked():
            thread.start()
        try:
            yield
        finally:
            stop.set()
            with signals_blocked():  # To die now would leave the thread's partial file.
                thread.join()
        for path in dict.fromkeys([*self._waiting, *self._control.new_files()]):
            try:
                self._finish(path, is_last_chance=True)
            except OSError as error:
                self.losses.append(f"{path} stays as it is: {error.strerror}")
            except PushtraceError as error:
                self.losses.append(str(error))

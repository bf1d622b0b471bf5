"""A recorded process locks its file while it lives, so a reader can tell whether to wait for it."""

import contextlib
import errno
from pathlib import Path
from time import monotonic, sleep

from pushtrace.trace import core
from pushtrace.trace.layout import FileFlag, Header

_PATIENCE_S = 1.0
_NAP_S = 0.002


def share_lock(descriptor: int) -> None:
    with contextlib.suppress(ImportError):  # Nothing records on a system without this module.
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)


def is_locked(path: Path) -> bool:
    """It is also true on a file system without locks, where we cannot tell."""
    try:
        with path.open("rb") as file:
            share_lock(file.fileno())
    except OSError as error:
        return error.errno != errno.ENOENT
    return False


class Writer:
    """The process that may still be filling in records, for which it had reserved room when this was made.

    A read is not instant. If it did not wait, it could pass over entries that the relay has queued, and then
    find later ones finished.
    """

    def __init__(self, path: Path, header: Header) -> None:
        self._path, self._deadline = path, monotonic() + _PATIENCE_S
        self._may_write = not header.flags & FileFlag.FULL

    def wait_for(self, records: bytes | bytearray) -> bool:
        """Waits a moment if some of these are not written yet, and says whether to read them again."""
        if not (
            self._may_write and monotonic() < self._deadline and core.find_records(records).has_unwritten
        ):
            return False
        sleep(_NAP_S)
        self._may_write = is_locked(self._path)
        return True

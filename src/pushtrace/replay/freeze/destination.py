"""Where a capsule is made, and how it takes its name."""

import contextlib
import fcntl
import os
import shutil
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path

from pushtrace.capsule import folder
from pushtrace.errors import PushtraceError
from pushtrace.text.output import sync


def _is_only_a_capsule(path: Path) -> bool:
    names = [each.name for each in path.iterdir()]
    return all(name == folder.MANIFEST or Path(name).match("data-*.bin") for name in names) and (
        not names or folder.is_capsule(path)
    )


def require_free(output: Path, *, force: bool) -> None:
    if not os.path.lexists(output) or (output.is_dir() and not any(output.iterdir())):
        return
    if not output.is_dir() or not _is_only_a_capsule(output):
        raise PushtraceError(f"{output} exists, and is not just a capsule: choose another name with -o")
    if not force:
        raise PushtraceError(f"{output} exists: replace it with -f, or choose another name with -o")


def put_in_place(new: Path, output: Path, *, force: bool) -> None:
    """The earlier capsule goes only when the new one is whole and on disk."""
    for path in new.iterdir():
        sync(path)
    require_free(output, force=force)
    if output.exists():
        output.rename(new.with_name("earlier"))
    new.rename(output)


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def scratch_beside(output: Path) -> Iterator[Path]:
    """A hidden folder on the output's file system. Those of a `freeze` that was killed are removed first.

    A folder is in use while it is locked or empty. Its name has the host's, since locks may not span hosts.
    """
    prefix = f".freezing@{socket.gethostname()}@"
    for left in output.parent.glob(prefix + "*"):
        with contextlib.suppress(OSError):
            if any(left.iterdir()):
                with _locked(left):
                    shutil.rmtree(left)
    scratch = Path(tempfile.mkdtemp(prefix=prefix, dir=output.parent))
    with contextlib.ExitStack() as stack:
        # Where the file system has no locks, no other `freeze` gets one either.
        with contextlib.suppress(OSError):
            stack.enter_context(_locked(scratch))
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        yield scratch

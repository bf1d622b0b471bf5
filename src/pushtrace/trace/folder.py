"""A recording's folder: finding its files, and replacing them with new ones."""

import contextlib
import os
import shutil
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from pushtrace.errors import NO_ROOM, PushtraceError
from pushtrace.text.file_names import SUFFIX
from pushtrace.text.output import PARTIAL, put_in_place, sync, temporary_file
from pushtrace.trace import runs
from pushtrace.trace.file import read_header
from pushtrace.trace.layout import FileFlag
from pushtrace.trace.locks import is_locked, share_lock

REASON_FILE = "nothing-recorded.txt"
"""Left in place of a recording, with the reason that there is none."""
CONTROL_PREFIX = ".control-"
"""Each `record` keeps a control file with such a name, and holds a lock on it."""
_LONGEST_REASON = 1000


def files_in(folder: Path) -> list[Path]:
    return sorted(
        path for path in folder.iterdir() if path.suffix == SUFFIX and not path.name.startswith(".")
    )


def files_of(trace: Path) -> list[Path]:
    """The files that a TRACE argument stands for; never none."""
    if not trace.is_dir():
        return [trace]
    try:
        files = files_in(trace)
    except OSError as error:
        raise PushtraceError(f"cannot read {trace}: {error.strerror}") from None
    if files:
        return files
    if (trace / REASON_FILE).is_file():
        with (trace / REASON_FILE).open(errors="replace") as reason:
            raise PushtraceError(f"{trace} holds no recording: {reason.readline(_LONGEST_REASON).strip()}")
    raise PushtraceError(f"{trace} holds no *{SUFFIX} file: make a recording with `pushtrace record`")


def controls_in(folder: Path) -> list[Path]:
    return sorted(folder.glob(CONTROL_PREFIX + "*"))


def is_in_use(path: Path) -> bool:
    """Whether the `record` that made a control file, or the process that made a recording, still runs."""
    with contextlib.suppress(PushtraceError, OSError):
        if not path.is_file() or read_header(path).flags & FileFlag.PACKED:
            return False
    return is_locked(path)


class ReadLock:
    """While one exists, `record` puts off packing the folder's files, which would replace them."""

    def __init__(self, folder: Path) -> None:
        with contextlib.suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            weakref.finalize(self, os.close, descriptor)
            share_lock(descriptor)


def make(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise PushtraceError(f"{folder} is a file, and a recording is a folder: choose another name with -o")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise PushtraceError(
            f"cannot use {folder}: {error.strerror}; choose another folder with -o"
        ) from None


def refuse_if_live(paths: Iterable[Path]) -> None:
    if live := next(filter(is_in_use, paths), None):
        raise PushtraceError(
            f"another run is still being recorded in {live.parent} ({live.name} is in use): "
            "wait for it to end, or choose another folder with -o"
        )


def refuse_if_taken(files: Sequence[Path], *, force: bool) -> None:
    refuse_if_live(files)
    if files and not force:
        raise PushtraceError(
            f"{files[0].parent} already holds a recording: replace it with -f, or choose another with -o"
        )


def to_replace(folder: Path, *, force: bool) -> list[Path]:
    """The files of the recording in a folder. It raises unless they may be replaced."""
    if not folder.is_dir():
        return []
    files = files_in(folder)
    refuse_if_live(controls_in(folder))
    refuse_if_taken(files, force=force)
    return [file.path for file in runs.replaceable([runs.Origin.read(path) for path in files])]


def remove_partial_files(folder: Path) -> None:
    """Remove what a writer left when it was killed. No other writer may be at work in the folder."""
    for path in folder.glob(f".*{PARTIAL}"):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


@contextlib.contextmanager
def replacing(folder: Path, *, force: bool) -> Iterator[Callable[[str], Path]]:
    """A function that gives an empty file to write, for each name of a new recording.

    Only if the block succeeds do those files replace `folder`'s recording.
    """
    is_new = not folder.exists()
    make(folder)
    new: dict[Path, Path] = {}
    partials = contextlib.ExitStack()

    def new_file(name: str) -> Path:
        new[folder / name] = partials.enter_context(temporary_file(folder))
        return new[folder / name]

    try:
        to_replace(folder, force=force)
        with partials:
            yield new_file
            old = set(to_replace(folder, force=force))
            if kept := next((path for path in new.keys() - old if path.exists()), None):
                raise PushtraceError(f"{kept} is of another run: move it, or choose another folder with -o")
            # A disk that proves full only now must not leave a mix of the two recordings.
            for partial in new.values():
                sync(partial)
            for path, partial in new.items():
                put_in_place(partial, path, force=True)
        for path in (*old - new.keys(), *(controls_in(folder) if old else ()), folder / REASON_FILE):
            path.unlink(missing_ok=True)
        remove_partial_files(folder)
    except OSError as error:
        cure = "make room there, or " * (error.errno in NO_ROOM) + "choose another folder with -o"
        raise PushtraceError(f"cannot write to {folder}: {error.strerror}; {cure}") from None
    finally:
        if is_new:
            with contextlib.suppress(OSError):
                folder.rmdir()

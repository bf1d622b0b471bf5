"""A recording's folder: finding its files, and making it ready for new ones."""

from pathlib import Path

from pushtrace.errors import PushtraceError
from pushtrace.trace.layout import SUFFIX

EXCUSE = "nothing-recorded.txt"
"""Left in place of a recording, with the reason that there is none."""
_LONGEST_EXCUSE = 1000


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
    if (trace / EXCUSE).is_file():
        with (trace / EXCUSE).open(errors="replace") as excuse:
            raise PushtraceError(f"{trace} holds no recording: {excuse.readline(_LONGEST_EXCUSE).strip()}")
    raise PushtraceError(f"{trace} holds no *{SUFFIX} file: make a recording with `pushtrace record`")


def prepare(folder: Path, *, force: bool) -> list[Path]:
    """Make the folder, and return the old recording's files, which only `force` allows."""
    if folder.exists() and not folder.is_dir():
        raise PushtraceError(f"{folder} is a file, and a recording is a folder: choose another name with -o")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        old = files_in(folder)
    except OSError as error:
        raise PushtraceError(
            f"cannot use {folder}: {error.strerror}; choose another folder with -o"
        ) from None
    if old and not force:
        raise PushtraceError(
            f"{folder} already holds a recording: replace it with -f, or choose another with -o"
        )
    return [*old, folder / EXCUSE]

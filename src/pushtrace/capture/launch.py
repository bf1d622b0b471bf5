"""Recording one run of a program, from an empty folder to finished files."""

import contextlib
import fcntl
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pushtrace.capture import child
from pushtrace.capture.library import find_library, preloadable, why_not_loaded
from pushtrace.errors import PushtraceError
from pushtrace.trace import folder, writer
from pushtrace.trace.file import Damage, RecordFile
from pushtrace.trace.layout import FileFlag

MODES = ("auto", "relay", "trap")

_LOADED_MARKER = ".loaded"
"""The library writes a byte to it from each process that loads it. See native/process.c."""
_NEVER_USED_GPU = (
    "the program never used the GPU (or did so only in a process that cleared LD_PRELOAD); "
    "`pushtrace doctor` checks the driver"
)


@dataclass
class Outcome:
    status: int
    """The program's, or minus its signal."""
    was_loaded: bool
    excuse: str | None = None
    """Why there is no recording."""
    remarks: list[str] = field(default_factory=list)


def _environment(library: Path, directory: Path, mode: str) -> dict[str, str]:
    environment = child.inherited_environment()
    environment["PUSHTRACE_DIRECTORY"] = str(directory.absolute())
    environment["PUSHTRACE_MODE"] = mode
    environment["LD_PRELOAD"] = ":".join(filter(None, [str(library), environment.get("LD_PRELOAD")]))
    # A program built with AddressSanitizer would refuse to start behind any preload.
    asan_options = ["verify_asan_link_order=0", environment.get("ASAN_OPTIONS")]
    environment["ASAN_OPTIONS"] = ":".join(filter(None, asan_options))
    return environment


def _is_being_written(path: Path) -> bool:
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return True  # Also where the file system has no locks, and we cannot tell.
    return False


def _finish(path: Path) -> str | None:
    """Compress a file whose process has ended. Return a remark if it has to stay as it is."""
    if _is_being_written(path):
        return f"{path} stays uncompressed, since its process may still be running"
    try:
        file = RecordFile(path)
    except PushtraceError:
        path.unlink()  # Killed while it made the file, before a single record.
        return None
    if not file.flags & FileFlag.USED_DRIVER:
        path.unlink()
        return None
    try:
        writer.write_packed(path, file.header, file.records(), writer.FAST)
    except (OSError, Damage) as error:
        return f"{path} stays uncompressed: {getattr(error, 'strerror', error)}"
    return None


def record(command: Sequence[str], directory: Path, *, mode: str = "auto", force: bool = False) -> Outcome:
    program = child.find_program(command[0])
    marker = directory / _LOADED_MARKER
    with preloadable(find_library()) as library:
        for old in folder.prepare(directory, force=force):
            old.unlink(missing_ok=True)
        marker.write_bytes(b"")
        try:
            status = child.run(program, command, _environment(library, directory, mode))
            was_loaded = marker.exists() and marker.stat().st_size > 0
        finally:
            marker.unlink(missing_ok=True)

    if not directory.is_dir():
        return Outcome(status, was_loaded, f"{directory} was removed while the program ran")
    remarks = [remark for path in folder.files_in(directory) if (remark := _finish(path))]
    if folder.files_in(directory):
        return Outcome(status, True, remarks=remarks)
    excuse = _NEVER_USED_GPU
    if not was_loaded:
        excuse = f"the recorder was not loaded into {command[0]}: {why_not_loaded(program)}"
    with contextlib.suppress(OSError):
        (directory / folder.EXCUSE).write_text(excuse + "\n", errors="backslashreplace")
    return Outcome(status, was_loaded, excuse)

"""Recording one run of a program, from an empty folder to finished files."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pushtrace.capture import child, control
from pushtrace.capture.destination import Destination
from pushtrace.capture.library import find_library, preloadable, why_not_loaded
from pushtrace.errors import PushtraceError
from pushtrace.trace import writer
from pushtrace.trace.file import Damage, RecordFile
from pushtrace.trace.layout import FileFlag

_NVTX_VARIABLE = "NVTX_INJECTION64_PATH"
_NEVER_USED_GPU = "the program never used the GPU; `pushtrace doctor` checks the driver"
_LEFT_RUNNING = (
    "the program left processes running, and any that has not yet used the GPU goes unrecorded; "
    "have it wait for them"
)


@dataclass
class Outcome:
    status: int
    """The program's, or minus its signal."""
    was_interrupted: bool = False
    """For a guest, which is not told of Ctrl-C in any other way."""
    files: list[Path] = field(default_factory=list)
    excuse: str | None = None
    """Why there are no files."""
    is_our_failure: bool = False
    remarks: list[str] = field(default_factory=list)


def environment_for(library: Path, control_path: Path, inherited: Mapping[str, str]) -> dict[str, str]:
    environment = dict(inherited)
    environment[control.VARIABLE] = str(control_path)
    environment[_NVTX_VARIABLE] = str(library)
    environment["LD_PRELOAD"] = ":".join(filter(None, [str(library), environment.get("LD_PRELOAD")]))
    # A program built with AddressSanitizer would refuse to start behind any preload.
    asan_options = ["verify_asan_link_order=0", environment.get("ASAN_OPTIONS")]
    environment["ASAN_OPTIONS"] = ":".join(filter(None, asan_options))
    return environment


def _other_nvtx_tool(library: Path) -> str:
    tool = os.environ.get(_NVTX_VARIABLE, "")
    return "" if Path(tool).name == library.name else tool


def _used_the_driver(path: Path) -> bool:
    try:
        return bool(RecordFile(path).flags & FileFlag.USED_DRIVER)
    except PushtraceError:
        return False  # Killed while it made the file, before a single record.


def _finish(path: Path, outcome: Outcome, destination: Destination) -> None:
    """Compress a file whose process has ended."""
    if not path.exists():
        outcome.remarks.append(f"{path} was removed while the program ran")
        return
    if control.is_in_use(path):
        outcome.remarks.append(f"{path} stays uncompressed, since its process may still be running")
    elif not _used_the_driver(path):
        path.unlink()
        if destination.is_pattern:
            with contextlib.suppress(OSError):
                path.parent.rmdir()
        return
    else:
        try:
            writer.pack(RecordFile(path))
        except (OSError, Damage) as error:
            outcome.remarks.append(f"{path} stays uncompressed: {getattr(error, 'strerror', error)}")
    outcome.files.append(path)


def _supervise(program: Path, command: Sequence[str], environment: Mapping[str, str]) -> Outcome:
    with child.adopting_orphans():
        status = child.run(program, command, environment)
        return Outcome(status, remarks=[_LEFT_RUNNING] if child.any_still_runs() else [])


def record(
    command: Sequence[str],
    output: Path,
    options: control.Options,
    *,
    force: bool = False,
    as_guest: bool = False,
) -> Outcome:
    """Unless `as_guest`, this process must exist only for the run: its signals go to the program."""
    program = child.find_program(command[0])
    destination = Destination(output)
    with preloadable(find_library()) as library:
        destination.clear(force=force)
        other_tool = _other_nvtx_tool(library)
        with control.created(destination.home, options, destination.for_library, library, other_tool) as run:
            inherited = os.environ if as_guest else child.inherited_environment()
            environment = environment_for(library, run.path, inherited)
            if as_guest:
                outcome = Outcome(*child.run_as_guest(program, command, environment))
            else:
                outcome = _supervise(program, command, environment)
            report = run.report()

    for path in report.files:
        try:
            _finish(path, outcome, destination)
        except OSError as error:
            outcome.remarks.append(f"{path} stays as it is: {error.strerror}")
    failure = report.open_error and f"a process could not make its file: {os.strerror(report.open_error)}"
    if not report.was_loaded:
        failure = f"the recorder was not loaded into {command[0]}: {why_not_loaded(program)}"
    if outcome.files:
        outcome.remarks += [failure] if failure else []
    else:
        outcome.excuse = failure or (outcome.remarks.pop() if outcome.remarks else _NEVER_USED_GPU)
        outcome.is_our_failure = not report.was_loaded
        destination.leave_excuse(outcome.excuse)
    return outcome

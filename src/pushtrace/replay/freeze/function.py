"""`freeze`: run a program, serve its stops, and put the capsule in place."""

import contextlib
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from pushtrace.capsule import folder
from pushtrace.capsule.blobs import BlobWriter
from pushtrace.capsule.manifest import Manifest
from pushtrace.capture import control, launch
from pushtrace.capture.finishing import signals_blocked
from pushtrace.errors import PushtraceError
from pushtrace.replay.freeze import destination, one_kernel, program
from pushtrace.replay.freeze.assembly import assemble
from pushtrace.replay.freeze.freezer import Freezer, KernelFreezer, RangeFreezer, StepFreezer
from pushtrace.replay.freeze.verification import verify
from pushtrace.text.output import cannot_write
from pushtrace.text.terminal import warn


class Target(NamedTuple):
    """What to freeze. With neither a range nor a kernel, that is the program's own steps."""

    range_name: str | None = None
    kernel: str | None = None
    skip: int = 0


class Frozen(NamedTuple):
    manifest: Manifest
    program_status: int
    left_out: list[str]
    """The steps that `skip` left no run of."""


def _tell_terminal(message: str) -> None:
    """A person who waits for a long program can then end it."""
    with contextlib.suppress(OSError):
        if sys.stderr.isatty():
            warn(message)


class _Server:
    """Serves the program's stops in a thread. After a failure it only tells the program to go on."""

    def __init__(self, freezer: Freezer, path: Path) -> None:
        self._freezer = freezer
        self.failure: Exception | None = None
        self._listener = socket.socket(socket.AF_UNIX)
        try:
            self._listener.bind(str(path))
        except OSError as error:
            self._listener.close()
            raise PushtraceError(f"cannot listen at {path} ({error}): set TMPDIR to a short path") from None
        self._listener.listen()

    def _serve(self) -> None:
        with contextlib.closing(program.SharedMemory()) as shared, contextlib.suppress(OSError):
            while True:
                with self._listener.accept()[0] as connection:
                    if not self.failure:
                        self._serve_one(connection, shared)

    def _serve_one(self, connection: socket.socket, shared: program.SharedMemory) -> None:
        count = len(self._freezer.frozen)
        try:
            self._freezer.serve(program.StoppedProgram(connection, shared))
        except ConnectionError:
            return  # The process has died, which its status tells.
        except Exception as error:
            self.failure = error
            self._freezer.stop_recording()
            _tell_terminal("freezing has failed. The program goes on, and the reason follows when it ends")
        for step in self._freezer.frozen[count:]:
            _tell_terminal(f"{step.name!r} is saved. The capsule is written when the program ends")

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        thread = threading.Thread(target=self._serve, name="pushtrace-freeze")
        # The thread inherits this mask, and so never takes a signal that is meant for the program.
        with signals_blocked():
            thread.start()
        try:
            yield
        finally:
            self._listener.shutdown(socket.SHUT_RDWR)
            thread.join()
            self._listener.close()


def _freezer_for(target: Target, writer: BlobWriter) -> Freezer:
    if target.kernel is not None:
        return KernelFreezer(writer, target.skip, target.kernel)
    if target.range_name is not None:
        return RangeFreezer(writer, target.skip, target.range_name)
    return StepFreezer(writer, target.skip)


def _run(command: Sequence[str], freezer: Freezer, target: Target, recording: Path) -> int:
    """Return the program's status, or raise why nothing was frozen."""
    with tempfile.TemporaryDirectory(prefix="pushtrace-") as private:
        stops = control.Stops(
            Path(private, "stops"), program.mask_of(freezer.stops), target.range_name, program.MOST_WAIT_S
        )
        server = _Server(freezer, stops.socket)
        with server.serving():
            outcome = launch.record(
                command, recording, control.Options(stacks=True, times=False, stops=stops)
            )
    if server.failure:
        raise server.failure
    if outcome.is_our_failure:
        raise PushtraceError(f"nothing was frozen: {outcome.why_empty}")
    try:
        freezer.require_whole()
    except PushtraceError as error:
        failed = f"{command[0]} failed with status {outcome.status}, and " if outcome.status else ""
        raise PushtraceError(f"{failed}{error}") from None
    return outcome.status


def freeze(command: Sequence[str], output: Path, target: Target, *, force: bool = False) -> Frozen:
    """This process must exist only for the run, since its signals go to the program."""
    output = output.resolve()
    destination.require_free(output, force=force)
    try:
        with destination.scratch_beside(output) as scratch:
            (new := scratch / "capsule").mkdir(mode=0o700)
            writer = BlobWriter(new)
            freezer = _freezer_for(target, writer)
            status = _run(command, freezer, target, scratch / "recording")
            verified = verify(freezer, assemble(freezer))
            if isinstance(freezer, KernelFreezer):
                verified = one_kernel.cut_down(verified, freezer.frozen[0], freezer.operation, writer)
            manifest = msgspec.structs.replace(verified.capsule.manifest, difference=verified.difference)
            writer.remove_all_but(manifest.blobs())
            folder.write_manifest(new, manifest)
            destination.put_in_place(new, output, force=force)
    except OSError as error:
        raise cannot_write(output.parent, error) from None
    return Frozen(manifest, status, freezer.left_out())

"""The command line: the list of verbs, and how their trouble is reported."""

import atexit
import contextlib
import gc
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from typing import NoReturn

import click

from pushtrace.errors import NO_ROOM, TROUBLE, PushtraceError, PushtraceWarning
from pushtrace.text.parameters import LazyGroup
from pushtrace.text.terminal import tolerate_any_encoding, warn

VERBS = {
    "demo": "pushtrace.verbs.demo.command",
    "doctor": "pushtrace.verbs.doctor.command",
    "record": "pushtrace.verbs.record.command",
    "start": "pushtrace.verbs.start.command",
    "stop": "pushtrace.verbs.stop.command",
    "stats": "pushtrace.verbs.stats.command",
    "steps": "pushtrace.verbs.steps.command",
    "dump": "pushtrace.verbs.dump.command",
    "decode": "pushtrace.verbs.decode.command",
    "explain": "pushtrace.verbs.explain.command",
    "check": "pushtrace.verbs.check.command",
    "diff": "pushtrace.verbs.diff.command",
    "trim": "pushtrace.verbs.trim.command",
    "snapshot": "pushtrace.verbs.snapshot.command",
    "report": "pushtrace.verbs.report.command",
    "export": "pushtrace.verbs.export.command",
    "freeze": "pushtrace.replay.freeze.command",
    "replay": "pushtrace.replay.command",
    "corpus": "pushtrace.corpus.command",
    "sass": "pushtrace.sass.command",
    "study": "pushtrace.studies.command",
    "completion": "pushtrace.verbs.completion.command",
}
"""Each verb is the `command` of its module. `--help` lists them in this order."""
_STANDARD_OUTPUT = 1
_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_KEPT_HEAP_BYTES = 31 << 20
_BLAS_THREADS = "OPENBLAS_NUM_THREADS"
_UNIX_MODULES = ("fcntl", "resource")


def _needing_linux(verb: str) -> click.Command:
    def refuse() -> NoReturn:
        raise PushtraceError(f"`{verb}` needs Linux: record there, and read the recording anywhere")

    settings = {"ignore_unknown_options": True, "allow_extra_args": True}
    return click.Command(verb, settings, refuse, help="Needs Linux.")


@contextlib.contextmanager
def _without_blas_threads() -> Iterator[None]:
    """Importing NumPy would start a spinning thread for each core. Children do not inherit the setting."""
    is_ours = _BLAS_THREADS not in os.environ
    os.environ.setdefault(_BLAS_THREADS, "1")
    try:
        yield
    finally:
        if is_ours:
            del os.environ[_BLAS_THREADS]


class _Verbs(LazyGroup):
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        try:
            with _without_blas_threads():
                return super().get_command(ctx, cmd_name)
        except ModuleNotFoundError as error:
            if error.name not in _UNIX_MODULES:
                raise
            return _needing_linux(cmd_name)


@click.group(cls=_Verbs, modules=VERBS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="pushtrace")
def _pushtrace() -> None:
    """Show exactly what CUDA tells the GPU."""


def _fail(message: str, status: int) -> NoReturn:
    warn(message)
    sys.exit(status)


def main() -> None:
    """Run a verb. Trouble becomes one line on standard error, never a traceback."""
    # Searching the imported modules for cycles, often and again at exit, would slow a short verb.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    # Once glibc has freed a block this large it keeps that much, instead of faulting in each batch anew.
    bytes(_KEPT_HEAP_BYTES)
    tolerate_any_encoding()
    warnings.simplefilter("default", PushtraceWarning)
    warnings.showwarning = lambda message, *_: warn(str(message))
    try:
        status = _pushtrace.main(prog_name="pushtrace", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        status = TROUBLE
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        cure = f" See `{context.command_path} --help`." if context else ""
        _fail(" ".join(error.format_message().split()) + cure, max(error.exit_code, TROUBLE))
    except click.Abort:
        status = 128 + signal.SIGINT
    except PushtraceError as error:
        _fail(str(error), TROUBLE)
    except MemoryError:
        _fail("there is not enough memory for this: select less of the input, or allow more", TROUBLE)
    except OSError as error:
        if error.errno in NO_ROOM and not error.filename:
            # Python would try once more to flush standard output, and complain of that too.
            os.dup2(os.open(os.devnull, os.O_WRONLY), _STANDARD_OUTPUT)
            _fail(f"the output is incomplete ({error.strerror}): free some room, or write elsewhere", TROUBLE)
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), TROUBLE)
    sys.exit(status or 0)

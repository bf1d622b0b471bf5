"""What the verbs that read a recording share: their selection options, and their last word."""

import functools
import re
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from decimal import Decimal
from pathlib import Path
from typing import Any

import click

from pushtrace.analysis import health
from pushtrace.analysis.selection import Selection
from pushtrace.errors import PushtraceError
from pushtrace.trace.recording import Recording
from pushtrace.views.progress import progress
from pushtrace.views.terminal import print_lines, printable, warn
from pushtrace.views.units import counted, size

_ENDLESS = 1 << 64
_NANOSECONDS = {"ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6, "s": 10**9}
_TIME = r"(?:([0-9]{1,15}\.?[0-9]{0,9}|\.[0-9]{1,9})\s*(ns|us|µs|ms|s)?)?"

Verb = Callable[..., Any]


def _parse_calls(_context: click.Context, _option: click.Parameter, text: str | None) -> range | None:
    if text is None:
        return None
    match = re.fullmatch(r"([0-9]{1,19})(?:(-)([0-9]{1,19})?)?", text.replace(" ", ""))
    if not match:
        raise click.BadParameter(f"{text!r} is not N, A-B or A-.")
    first, dash, last = match.groups()
    calls = range(int(first), int(last) + 1 if last else _ENDLESS if dash else int(first) + 1)
    if not calls:
        raise click.BadParameter(f"{text!r} ends before it begins.")
    return calls


def _parse_time(_context: click.Context, _option: click.Parameter, text: str | None) -> range | None:
    if text is None:
        return None
    match = re.fullmatch(rf"{_TIME}\s*-\s*{_TIME}", text.strip())
    if not match:
        raise click.BadParameter(f"{text!r} is not a span such as 1.5-2, 250ms-1s or 3s-.")
    start, start_unit, stop, stop_unit = match.groups()
    start_ns = int(Decimal(start or 0) * _NANOSECONDS[start_unit or stop_unit or "s"])
    stop_ns = int(Decimal(stop) * _NANOSECONDS[stop_unit or start_unit or "s"]) if stop else _ENDLESS
    if stop_ns < start_ns:
        raise click.BadParameter(f"{text!r} ends before it begins.")
    return range(start_ns, stop_ns + 1)


_OPTIONS = (
    click.option(
        "--calls", metavar="N|A-B", callback=_parse_calls, help="Only the calls with these numbers."
    ),
    click.option("--kernel", metavar="TEXT", help="Only calls whose kernel's name contains this."),
    click.option(
        "--time",
        metavar="A-B",
        callback=_parse_time,
        help="Only calls that began in this span since the recording began: 1.5-2, 250ms-1s.",
    ),
    click.option(
        "--range",
        "range_name",
        metavar="NAME",
        help="Only calls in this NVTX range or mark; * matches anything.",
    ),
    click.option("--device", type=int, metavar="N", help="Only calls that sent commands to this GPU."),
    click.option("--thread", type=int, metavar="ID", help="Only this thread's calls."),
    click.option("--rank", type=int, help="Only the process of this rank."),
    click.option("--pid", type=int, help="Only this process."),
)


def selects_calls(verb: Verb) -> Verb:
    """Add every selection option. The verb receives them as `selection`."""

    @functools.wraps(verb)
    def with_selection(**given: Any) -> Any:
        chosen = {name: given.pop(name) for name in Selection.__dataclass_fields__}
        return verb(selection=Selection(**chosen), **given)

    wrapped: Verb = with_selection
    for option in reversed(_OPTIONS):
        wrapped = option(wrapped)
    return wrapped


def reading(recording: Recording, label: str = "Reading") -> AbstractContextManager[None]:
    """Show progress on a terminal, if what is done inside takes long."""
    return progress(label, [process._file for process in recording.processes])


def report_copy(recording: Recording, output: Path, files: list[Path]) -> None:
    written = size(sum(file.stat().st_size for file in files))
    print_lines([printable(f"wrote {counted(len(files), 'process', 'processes')}, {written}, to {output}")])
    report_health(recording)


def report_health(recording: Recording, more: Iterable[str] = ()) -> None:
    """After a verb's output: warn of whatever is missing, and fail if a file is broken."""
    for text in (*health.caveats(recording), *more):
        warn(text)
    if broken := health.breakage(recording):
        raise PushtraceError(broken)

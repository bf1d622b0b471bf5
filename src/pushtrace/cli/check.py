"""`pushtrace check`: faults and endless waits, in a recording or in bare pushbuffer files."""

from pathlib import Path

import click

import pushtrace
from pushtrace.analysis import health
from pushtrace.analysis.check import Checked, check_files, check_recording
from pushtrace.analysis.selection import Selection
from pushtrace.cli.reading import selects_calls
from pushtrace.errors import PushtraceError
from pushtrace.hw.classes import ARCHITECTURES
from pushtrace.trace.bare import LARGEST_FILE, display_name, read_bare
from pushtrace.views.check import check_json, check_lines
from pushtrace.views.terminal import keeping_status, print_json_lines, print_lines

FINDINGS = 1
_ADDRESS_LIMIT = 1 << 64


def _number(text: str, whole: str, form: str) -> int:
    try:
        number = int(text, 0)
    except ValueError:
        number = -1
    if not 0 <= number < _ADDRESS_LIMIT:
        raise click.BadParameter(f"{whole!r} is not {form}, with numbers such as 0x200000.")
    return number


def _parse_images(
    _context: click.Context, _option: click.Parameter, texts: tuple[str, ...]
) -> dict[int, bytes]:
    images = {}
    for text in texts:
        address, _, name = text.partition("=")
        start = _number(address if name else "", text, "ADDRESS=FILE")
        with Path(name).open("rb") as file:
            images[start] = file.read(LARGEST_FILE + 1)
        if len(images[start]) > LARGEST_FILE:
            raise click.BadParameter(
                f"{name} is over {LARGEST_FILE >> 20} MiB: give only QMDs and semaphores."
            )
    return images


def _parse_mappings(
    _context: click.Context, _option: click.Parameter, texts: tuple[str, ...]
) -> dict[int, int]:
    pairs = ((text, *text.partition("+")[::2]) for text in texts)
    form = "ADDRESS+SIZE"
    return {_number(start, text, form): _number(size, text, form) for text, start, size in pairs}


@click.command("check", short_help="Find malformed commands, bad addresses and endless waits.")
@click.argument("paths", nargs=-1, required=True, metavar="TRACE | FILE...")
@click.option(
    "--arch",
    type=click.Choice(list(ARCHITECTURES), case_sensitive=False),
    help="Check bare pushbuffer files for this GPU, one a channel.",
)
@click.option(
    "--memory",
    "images",
    multiple=True,
    metavar="ADDRESS=FILE",
    callback=_parse_images,
    help="With --arch: the raw bytes that the CPU has put at this address, such as QMDs or semaphores.",
)
@click.option(
    "--map",
    "mappings",
    multiple=True,
    metavar="ADDRESS+SIZE",
    callback=_parse_mappings,
    help="With --arch: a mapped range. With any, an address outside all of them is a finding.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
@selects_calls
def command(
    paths: tuple[str, ...],
    arch: str | None,
    images: dict[int, bytes],
    mappings: dict[int, int],
    as_json: bool,
    selection: Selection,
) -> int:
    """Check a recording, which may still be growing, or bare pushbuffer files.

    The status is 0 without findings, 1 with findings, and 2 for trouble.
    """
    if arch:
        if selection != Selection():
            raise PushtraceError("bare files have no calls or processes to select: leave those options out")
        files = [(display_name(path), read_bare(path)) for path in paths]
        return _show(check_files(files, arch, images, mappings), as_json)
    if len(paths) > 1 or images or mappings:
        raise PushtraceError("name one recording, or add --arch to check bare pushbuffer files")
    recording = selection.processes_of(pushtrace.open(paths[0]))
    checked = check_recording(recording, selection)
    if selection.narrows_calls and not checked.entries:
        checked.limits.append("the selection matches no commands")
    status = _show(checked, as_json)
    if broken := health.breakage(recording):
        raise PushtraceError(broken)
    return status


def _show(checked: Checked, as_json: bool) -> int:
    with keeping_status():
        if as_json:
            print_json_lines([check_json(checked)])
        else:
            print_lines(check_lines(checked))
    return 0 if checked.is_clean else FINDINGS

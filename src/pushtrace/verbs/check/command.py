"""`pushtrace check`: faults and endless waits, in a recording or in bare pushbuffer files."""

import click

from pushtrace.hw.classes import ARCHITECTURES
from pushtrace.text.parameters import complete_recording, example, form_option
from pushtrace.trace.bare import Form
from pushtrace.trace.selection import Selection
from pushtrace.trace.selection_options import selects_calls
from pushtrace.verbs.bare_options import map_option, memory_option
from pushtrace.verbs.check.function import answer_check, check_sources
from pushtrace.verbs.check.races.results import Effort
from pushtrace.verbs.printing import print_verdict


@click.command(
    "check",
    short_help="Find races, malformed commands and endless waits.",
    epilog=example("check run", "check compute.bin copy.bin --arch hopper --map 0x200000000+0x100000"),
)
@click.argument(
    "paths", nargs=-1, required=True, metavar="TRACE | FILE...", shell_complete=complete_recording
)
@click.option(
    "--arch",
    type=click.Choice(list(ARCHITECTURES), case_sensitive=False),
    help="Check bare pushbuffer files for this GPU, one a channel.",
)
@memory_option
@map_option
@form_option
@click.option(
    "--allow-loss",
    is_flag=True,
    help="Pass without findings even if commands were lost, or dropped by the flight recorder.",
)
@click.option(
    "--no-races", is_flag=True, help="Do not look for races, which takes longer than the other rules."
)
@click.option(
    "--all-kernels",
    is_flag=True,
    help="Look for races in the kernels that are otherwise skipped to save time.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
@selects_calls
def command(
    paths: tuple[str, ...],
    arch: str | None,
    memory: dict[int, bytes],
    mappings: dict[int, int],
    form: Form | None,
    allow_loss: bool,
    no_races: bool,
    all_kernels: bool,
    as_json: bool,
    selection: Selection,
) -> int:
    """Check a recording, which may still be growing, or bare pushbuffer files.

    The status is 0 without findings, 1 with findings, and 2 for trouble. A recording without findings that
    lost commands is trouble, since the fault may be among those.
    """
    effort = Effort.of(races=not no_races, all_kernels=all_kernels)
    checked, runs = check_sources(paths, selection, arch, memory, mappings, form, effort)
    return print_verdict(answer_check(checked, runs, must_be_whole=not allow_loss), as_json)

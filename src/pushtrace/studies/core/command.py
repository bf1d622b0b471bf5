"""`pushtrace study core`."""

import itertools
import json
from functools import partial
from pathlib import Path
from typing import Any

import click

from pushtrace.studies import core
from pushtrace.studies.core import library, text
from pushtrace.studies.core.build import build
from pushtrace.studies.core.description import machine_of
from pushtrace.studies.core.rows import KINDS
from pushtrace.studies.presentation import Derived, Request, options, present
from pushtrace.studies.results import Results
from pushtrace.studies.session import require_gpu
from pushtrace.text.parameters import example
from pushtrace.text.terminal import print_lines

_NO_MEASURING = {"--from", "--quick", "-o", "-f"}
_EXCLUDED = {
    "--list": {"--show", "--file", "--only", "--dry-run", *_NO_MEASURING},
    "--show": {"--file", "--only", "--dry-run", "--json", *_NO_MEASURING},
    "--compiled": {"--file", "--only", "--dry-run", "--from", "--list", "--show"},
    "--dry-run": _NO_MEASURING,
    "--from": {"--file", "--only"},
}


def _require_compatible(options_given: dict[str, object]) -> None:
    given = [name for name, value in options_given.items() if value]
    for first, second in itertools.permutations(given, 2):
        if second in _EXCLUDED.get(first, ()):
            why = "runs its own experiments" if first == "--compiled" else "measures nothing"
            raise click.UsageError(f"{first} {why}, so it takes no {second}.")


def _machine_json(results: Results) -> bytes:
    return f"{json.dumps(machine_of(results).to_json(), indent=1)}\n".encode()


@click.command(
    "core",
    short_help="How a Hopper SM issues instructions, cycle by cycle.",
    epilog=example(
        "study core -o results",
        "study core --show banks",
        "study core --file mine.sass --dry-run",
        "study core --file mine.sass -o mine",
    ),
)
@options
@click.option(
    "--file",
    "files",
    metavar="FILE",
    type=click.Path(path_type=Path),
    multiple=True,
    help="Time your own experiment instead. It can be repeated.",
)
@click.option("--only", metavar="NAME", multiple=True, help="Run just this experiment. It can be repeated.")
@click.option("--compiled", "is_compiled", is_flag=True, help="Run just those on wgmma, copies and barriers.")
@click.option("--dry-run", "is_dry", is_flag=True, help="Assemble, check and predict. This needs no GPU.")
@click.option("--list", "lists", is_flag=True, help="Name the experiments.")
@click.option("--show", "shown", metavar="NAME", help="Print an experiment's file, to copy and change.")
def command(
    files: tuple[Path, ...],
    only: tuple[str, ...],
    is_compiled: bool,
    is_dry: bool,
    lists: bool,
    shown: str | None,
    **common: Any,
) -> None:
    """Time SASS between clock reads, and set it beside the results of Huerta et al. and our model's.

    Each kernel is proven to be the one written. A whole run also writes machine.json, which describes the SM
    to `sass predict`. It needs nvdisasm, and an H100 or H200.
    """
    request = Request(**common)
    _require_compatible(
        {"--list": lists, "--show": shown is not None, "--dry-run": is_dry, "--file": files, "--only": only}
        | {"--from": request.saved, "--quick": request.is_quick, "--json": request.as_json}
        | {"-o": request.output, "-f": request.force, "--compiled": is_compiled}
    )
    if lists:
        purposes = {each.name: each.purpose for each in library.built_in()}
        print_lines([json.dumps(purposes)] if request.as_json else text.list_lines(purposes))
    elif shown is not None:
        print_lines(library.built_in([shown])[0].text.splitlines())
    elif is_compiled:
        present("core", KINDS, core.run_compiled, text, request, legend=text.LEGEND)
    elif files or only or is_dry:
        # Before the GPU is looked for, so that a file's mistakes show on any machine.
        batch = build((library.built_in(only) if only or not files else []) + library.from_files(files))
        if is_dry:
            results = core.dry_run(batch)
            print_lines([json.dumps(results.to_json())] if request.as_json else text.dry_lines(results))
        else:
            require_gpu("core", "or predict with --dry-run, since every case assembled and passed the guard")
            present("core", KINDS, partial(core.run_selected, batch), text, request, legend=text.LEGEND)
    else:
        derived = Derived("machine.json", _machine_json)
        present("core", KINDS, core.run, text, request, legend=text.LEGEND, derived=derived)

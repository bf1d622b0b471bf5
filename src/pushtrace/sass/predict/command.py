"""`pushtrace sass predict`: a kernel's cycles on one SM, and what each instruction waits for."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from pushtrace.errors import PushtraceError
from pushtrace.sass.architectures import WARP_SIZE
from pushtrace.sass.cubin.files import abridged
from pushtrace.sass.cubin.formats import is_recording
from pushtrace.sass.cubin.kernel import Kernel
from pushtrace.sass.machine import Level, hopper, read_machine
from pushtrace.sass.options import FILE
from pushtrace.sass.predict import options
from pushtrace.sass.predict.json_output import report_json, several_json
from pushtrace.sass.predict.kernels import chosen_kernels
from pushtrace.sass.predict.page import page_html
from pushtrace.sass.predict.paths.launch import MOST_THREADS, Sizes
from pushtrace.sass.predict.predicting import Predictor
from pushtrace.sass.predict.recorded_launch import holds_launches, typical_launches
from pushtrace.sass.predict.report import KernelReport
from pushtrace.sass.predict.svg import pipeline_svg
from pushtrace.sass.predict.text import report_lines
from pushtrace.sass.predict.text_picture import picture_lines
from pushtrace.text.output import check_output, output_file
from pushtrace.text.parameters import Verb, example, parsed_by
from pushtrace.text.terminal import print_lines, printable, warn
from pushtrace.trace.selection import Selection
from pushtrace.trace.selection_options import selects_calls

_FENCE_OF_DEBUG_BUILDS = "MEMBAR.SC.VC"
_RATE = click.IntRange(1, 100_000)
_PICTURES: dict[str, Callable[[KernelReport, range | None], str]] = {".svg": pipeline_svg, ".html": page_html}


def _repeated(
    name: str, target: str, metavar: str, parse: Callable[[str], Any], help: str
) -> Callable[[Verb], Verb]:
    """Declare a repeatable option of pairs. The verb gets a dictionary, so a later value wins."""

    def callback(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[Any, Any]:
        return dict(filter(None, (parsed_by(parse)(context, option, text) for text in texts)))

    return click.option(name, target, metavar=metavar, multiple=True, callback=callback, help=help)


def _reason(kernel: Kernel, error: PushtraceError) -> str:
    """Code for a debugger is full of fences and calls, so that no option would cure it."""
    is_for_debugging = any(each.text == _FENCE_OF_DEBUG_BUILDS for each in kernel.instructions)
    return str(error) + ". If it was compiled with -G, compile it without" * is_for_debugging


def _each(
    kernels: list[Kernel], report_of: Callable[[Kernel], KernelReport], refused: dict[Kernel, str]
) -> Iterator[KernelReport]:
    """Yield a report for each kernel that can be predicted, and put the others' reasons in `refused`."""
    for kernel in kernels:
        try:
            yield report_of(kernel)
        except PushtraceError as error:
            refused[kernel] = _reason(kernel, error)
            if len(kernels) == 1:
                raise PushtraceError(refused[kernel]) from None
    if len(refused) == len(kernels):
        first = kernels[0]
        raise PushtraceError(
            f"none of the {len(kernels)} kernels is predicted, so choose one with --kernel. "
            f"In {abridged(first.name)}, {refused[first]}"
        )


def _check_picture(output: Path, force: bool, inputs: list[Path]) -> None:
    if output.suffix.lower() not in _PICTURES:
        raise PushtraceError(f"{output} is no picture's name: end it with {' or '.join(_PICTURES)}")
    check_output(output, force=force, inputs=inputs)


@click.command(
    "predict",
    short_help="Predict a kernel's cycles, and what each instruction waits for.",
    epilog=example(
        "sass predict kernels.cubin",
        "sass predict kernels.cubin --kernel axpy --warps 8 --arg 3=4096 -o axpy.html",
        "sass predict run --kernel flash_fprop",
        "sass predict mine.sass --loop 10 --picture --cycles 100-259",
    ),
)
@click.argument("path", metavar="FILE", type=FILE)
@click.option("--arch", metavar="NAME", help="Only the code for sm_90, or for sm_90a.")
@selects_calls
@click.option(
    "--warps",
    metavar="N",
    type=click.IntRange(1, MOST_THREADS // WARP_SIZE),
    help="The warps of the block.  [default: those that the kernel requires, or 1]",
)
@click.option("--block", metavar="X[,Y[,Z]]", callback=parsed_by(options.parse_block), help="Or its threads.")
@click.option(
    "--grid", metavar="X[,Y[,Z]]", callback=parsed_by(options.parse_grid), help="In blocks.  [default: 1]"
)
@click.option(
    "--cluster",
    metavar="X[,Y[,Z]]",
    callback=parsed_by(options.parse_cluster),
    help="In blocks.  [default: the kernel's own, or 1]",
)
@_repeated("--arg", "arguments", "INDEX=VALUE", options.parse_argument, "An argument, counted from 0.")
@_repeated("--loop", "loops", "[OFFSET=]N", options.parse_loop, "The count of this loop, or of all unknown.")
@_repeated("--branch", "branches", "OFFSET=taken|not-taken", options.parse_branch, "A branch's outcome.")
@click.option(
    "--offsets", metavar="A-B", callback=parsed_by(options.parse_offsets), help="Time only these: 0x60-0xe0."
)
@click.option(
    "--loads-from",
    type=click.Choice([level.value for level in Level]),
    help="Where global loads find their data.  [default: l1, or by a recorded launch's size]",
)
@click.option("--clock", metavar="MHZ", type=_RATE, help="The SMs' clock, for a recorded launch.")
@click.option("--bandwidth", metavar="GB/S", type=_RATE, help="That of HBM, for a recorded launch.")
@click.option("--machine", metavar="FILE", type=FILE, help="A description that `study core` wrote.")
@click.option("--warp", metavar="N", type=int, help="The warp to list.  [default: the last to end]")
@click.option("--picture", is_flag=True, help="Draw the pipeline in characters.")
@click.option("--cycles", metavar="A-B", callback=parsed_by(options.parse_cycles), help="The cycles to draw.")
@click.option("-o", "--output", metavar="PICTURE", type=FILE, help="Draw it in an .svg or .html file.")
@click.option("-f", "--force", is_flag=True, help="Replace a file that is already there.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
@click.option("--issues", is_flag=True, help="Add every issue of every warp to the JSON.")
def command(
    path: Path,
    arch: str | None,
    selection: Selection,
    warps: int | None,
    block: Sizes | None,
    grid: Sizes | None,
    cluster: Sizes | None,
    arguments: dict[int, int | float],
    loops: dict[int | None, int],
    branches: dict[int, bool],
    offsets: tuple[int, int] | None,
    loads_from: str | None,
    clock: int | None,
    bandwidth: int | None,
    machine: Path | None,
    warp: int | None,
    picture: bool,
    cycles: range | None,
    output: Path | None,
    force: bool,
    as_json: bool,
    issues: bool,
) -> None:
    """Run one block of a kernel on a model of a Hopper SM, cycle by cycle.

    FILE is whatever `sass show` takes, or a listing. Loops and branches are worked out from the code, the
    block and --arg. A loop whose count stays unknown needs --loop; all else that is assumed is stated.
    For a recording, it estimates a whole launch, and sets that beside its measured time.
    """
    picture = picture or bool(cycles and not output)
    if warps and block:
        raise PushtraceError("--warps and --block both give the block: keep one")
    if picture and as_json:
        raise PushtraceError("JSON has no picture: draw one with -o, or list the issues with --issues")
    if issues and not as_json:
        raise PushtraceError("--issues adds to the JSON: give --json too, or see them with --picture")
    if selection.range_name is not None and not is_recording(path):
        if offsets:
            raise PushtraceError("--range and --offsets both give the offsets: keep one")
        offsets, selection = options.parse_offsets(selection.range_name), replace(selection, range_name=None)
    inputs = [path, machine or path]
    if output:
        _check_picture(output, force, inputs)

    block = (warps * WARP_SIZE, 1, 1) if warps else block
    given = options.LaunchOptions(block, loops, branches, arguments, offsets, grid, cluster)
    if (clock or bandwidth) and (given.changes_launch or not holds_launches(path)):
        raise PushtraceError(
            "--clock and --bandwidth are for a whole launch: "
            "name a recording or a capsule, and give no block, grid, cluster or range"
        )
    described = read_machine(machine) if machine else hopper()
    predictor = Predictor(given, described, Level(loads_from) if loads_from else None, warp, clock, bandwidth)
    kernels = chosen_kernels(
        path, selection, arch, for_one=given.options_for_one_kernel + ["-o"] * bool(output)
    )
    recorded = (
        typical_launches(path, selection, {each.code for each in kernels}) if holds_launches(path) else {}
    )
    refused: dict[Kernel, str] = {}
    reports = _each(kernels, lambda each: predictor.report(each, recorded.get(each.code)), refused)
    documents = []
    for number, report in enumerate(reports):
        # Pictures come first, since a wrong window is trouble, and a closed pipe ends the verb.
        ending = picture_lines(report, cycles) if picture else []
        if output:
            drawn = _PICTURES[output.suffix.lower()](report, cycles)
            with output_file(output, force=force, inputs=inputs) as partial:
                partial.write_text(drawn, encoding="utf-8")
            ending += ["", printable(f"wrote {output}")]
        if as_json:
            documents.append(report_json(report, with_issues=issues))
        else:
            print_lines([*[""] * bool(number), *report_lines(report), *ending])
    if as_json:
        print_lines([several_json(documents, refused) if len(kernels) > 1 else documents[0]])
    for kernel, reason in refused.items():
        warn(f"{abridged(kernel.name)} is not predicted: {reason}")

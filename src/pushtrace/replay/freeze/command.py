"""`pushtrace freeze`: save steps of a program, so that they can run without it."""

import shlex
from pathlib import Path

import click

from pushtrace.errors import FINDINGS
from pushtrace.replay.freeze.function import Frozen, Target, freeze
from pushtrace.replay.model import not_repeatable
from pushtrace.text.parameters import example
from pushtrace.text.terminal import warn
from pushtrace.text.units import counted, size
from pushtrace.verbs.options import cleaning_up_if_terminated


def _tell(frozen: Frozen, output: Path) -> None:
    manifest = frozen.manifest
    steps = ", ".join(f"{each.name!r} ({counted(len(each.launches), 'kernel')})" for each in manifest.steps)
    warn(
        f"froze {steps} into {output}, {size(sum(each.size for each in manifest.blobs()))}. It holds the "
        "program's data and its libraries' code"
    )
    if frozen.program_status:
        warn(f"the program ended with status {frozen.program_status} after that")
    for name in frozen.left_out:
        warn(f"step {name!r} is not in the capsule, since --skip left no run of it: run it more often")
    for step in manifest.steps:
        if not step.repeats_alike:
            warn(not_repeatable(step.name))
    if frozen.manifest.difference:
        warn(
            f"a replay does not give the program's result: {frozen.manifest.difference}. Its kernels may "
            "not be deterministic"
        )
    else:
        warn(
            "a replay gives the same result, bit for bit. Next: pushtrace replay "
            f"{shlex.quote(str(output))} --repeat 10"
        )


@click.command(
    "freeze",
    short_help="Save a program's step, to run it again without CUDA.",
    epilog=example(
        "freeze -o model -- python generate.py",
        "freeze -o step --range 'step 40' -- python train.py",
        "freeze -o gemm --kernel nvjet --skip 100 -- python train.py",
    ),
    context_settings={"allow_interspersed_args": False},
)
@click.option(
    "-o",
    "--output",
    metavar="CAPSULE",
    type=click.Path(path_type=Path, readable=False),
    required=True,
    help="The folder to write.",
)
@click.option("-f", "--force", is_flag=True, help="Replace an earlier capsule, once the new one is whole.")
@click.option(
    "--range", "range_name", metavar="NAME", help="Freeze one run of the NVTX range with this name."
)
@click.option(
    "--kernel", metavar="TEXT", help="Freeze one launch of a kernel with this in its name, in a graph too."
)
@click.option(
    "--skip",
    metavar="N",
    type=click.IntRange(0),
    default=0,
    help="Let it run N times first. For steps, that is N of each name.",
)
@click.argument("program", metavar="-- CMD...", type=click.Path(readable=False), nargs=-1, required=True)
def command(
    output: Path, force: bool, range_name: str | None, kernel: str | None, skip: int, program: tuple[str, ...]
) -> int:
    """Run CMD, and save the GPU's memory and work for each `pushtrace.step`, or for a range or a kernel.

    When CMD has ended, the capsule is replayed once. The status is 1 if that gives another result.
    """
    if range_name is not None and kernel is not None:
        raise click.UsageError("--range and --kernel each choose what to freeze: give one of them.")
    if "" in (range_name, kernel):
        raise click.UsageError("--range and --kernel need a name.")
    with cleaning_up_if_terminated():
        frozen = freeze(program, output, Target(range_name, kernel, skip), force=force)
    _tell(frozen, output)
    return FINDINGS if frozen.manifest.difference else 0

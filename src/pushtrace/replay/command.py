"""`pushtrace replay`: run a capsule, with no CUDA library."""

import contextlib
import io
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click
import numpy as np

from pushtrace.capsule.folder import Capsule, open_capsule
from pushtrace.capsule.manifest import Step
from pushtrace.errors import FINDINGS, NoGpu, PushtraceError
from pushtrace.replay import DEFAULT_TIMEOUT_S, tensors
from pushtrace.replay.document import Document, Replayed, replay_json
from pushtrace.replay.running import run_steps
from pushtrace.replay.session import Arrays, Session
from pushtrace.text.output import check_output, write_all
from pushtrace.text.parameters import example
from pushtrace.text.terminal import keeping_status, print_json_lines, print_lines, printable, warn

if TYPE_CHECKING:
    from pushtrace.replay.swap import Replacement

_REPEATS_FOR_A_SWAP = 20


def _pairs(_: click.Context, option: click.Parameter, given: Sequence[str]) -> dict[str, Path]:
    pairs = {}
    for text in given:
        name, _equals, path = text.partition("=")
        if not name or not path or name in pairs:
            raise click.BadParameter(
                f"{name!r} is given twice." if name in pairs else f"{text!r} is not {option.metavar}."
            )
        pairs[name] = Path(path)
    return pairs


def _read_array(path: Path) -> object:
    try:
        with path.open("rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, EOFError, SyntaxError, TypeError) as error:
        raise PushtraceError(
            f"{path} is not an array of numbers ({error}): write it with numpy.save"
        ) from None


def _owner(steps: Sequence[Step], kind: str, name: str) -> Step:
    """The first of these steps that has such an input or output."""
    for step in steps:
        if name in getattr(step, kind):
            return step
    known = ", ".join(dict.fromkeys(each for step in steps for each in getattr(step, kind)))
    cure = f"choose among {known}" if known else "freeze the program with `pushtrace.step`, which names them"
    raise PushtraceError(
        f"{name!r} is not among the {kind} of {' or '.join(repr(each.name) for each in steps)}: {cure}"
    )


def _inputs_by_step(chosen: list[Step], files: dict[str, Path]) -> dict[str, Arrays]:
    """An input of several steps goes to the first, since the later ones find it in place."""
    owners = {name: _owner(chosen, "inputs", name) for name in files}
    return {
        step.name: tensors.checked_inputs(
            step, {name: _read_array(path) for name, path in files.items() if owners[name] is step}
        )
        for step in chosen
    }


def _replay(
    capsule: Capsule,
    chosen: list[Step],
    inputs: dict[str, Arrays],
    repeat: int,
    timeout: float,
    swaps: list["Replacement"],
) -> Replayed:
    with contextlib.closing(Session(capsule, timeout=timeout)) as session:
        if swaps:
            from pushtrace.replay.swap import install

            install(session, swaps)
        steps = run_steps(session, chosen, inputs, repeat)
        return Replayed(
            session.device.gpu.name, session.open_ns, session.load_ns, session.memory.loaded_bytes, steps
        )


def _save(replayed: Replayed, chosen: list[Step], files: dict[str, Path], force: bool) -> None:
    """An output of several steps is that of the last."""
    contents = {}
    for name, path in files.items():
        step = _owner(chosen[::-1], "outputs", name)
        for outputs in (each.outputs for each in replayed.steps if each.step is step and each.outputs):
            np.save(content := io.BytesIO(), tensors.as_result(step.outputs[name], outputs[name]))
            contents[path] = content.getvalue()
    write_all(contents, force=force)


def _print(document: Document, as_json: bool) -> None:
    with keeping_status():
        if as_json:
            print_json_lines([document])
        else:
            from pushtrace.replay.text import replay_lines

            print_lines(map(printable, replay_lines(document)))


@click.command(
    "replay",
    short_help="Run a frozen step again, with no CUDA library.",
    epilog=example(
        "replay model",
        "replay model --input x=cat.npy --output y=scores.npy",
        "replay gemm --repeat 100 --swap nvjet=tuned.sass",
    ),
)
@click.argument("path", metavar="CAPSULE", type=click.Path(path_type=Path, readable=False))
@click.option(
    "--step",
    "step_name",
    metavar="NAME",
    help="Only this step. Those before it run first, as they were recorded.",
)
@click.option(
    "--input",
    "inputs",
    metavar="NAME=FILE.npy",
    multiple=True,
    callback=_pairs,
    help="Give an input a new value.",
)
@click.option(
    "--output", "outputs", metavar="NAME=FILE.npy", multiple=True, callback=_pairs, help="Save an output."
)
@click.option(
    "--repeat",
    metavar="N",
    type=click.IntRange(1),
    help="Time N more runs of each step, and each of its kernels.",
)
@click.option(
    "--swap",
    "swaps",
    metavar="KERNEL=FILE",
    multiple=True,
    callback=_pairs,
    help="Run a cubin or a listing in place of a kernel, and compare.",
)
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=click.FloatRange(0, 1e6, min_open=True),
    default=DEFAULT_TIMEOUT_S,
    show_default=True,
    help="The longest wait for the GPU.",
)
@click.option("-f", "--force", is_flag=True, help="Replace the files of --output.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
def command(
    path: Path,
    step_name: str | None,
    inputs: dict[str, Path],
    outputs: dict[str, Path],
    repeat: int | None,
    swaps: dict[str, Path],
    timeout: float,
    force: bool,
    as_json: bool,
) -> int:
    """Run CAPSULE's steps. Unless an input is new, compare their results with the recorded ones.

    The status is 1 if they differ. Without a GPU, it only describes the capsule.
    """
    capsule = open_capsule(path)
    chosen = capsule.manifest.steps if step_name is None else [capsule.step(step_name)]
    given = _inputs_by_step(chosen, inputs)
    for name, file in outputs.items():
        _owner(chosen, "outputs", name)
        check_output(file, force=force, inputs=inputs.values())
    replacements = []
    if swaps:
        from pushtrace.replay.swap import replacement_for

        replacements = [replacement_for(capsule, *each) for each in swaps.items()]
        repeat = repeat or _REPEATS_FOR_A_SWAP
    try:
        frozen = _replay(capsule, chosen, given, repeat or 0, timeout, [])
    except NoGpu as error:
        if inputs or outputs or repeat:
            raise
        capsule.check(capsule.manifest.blobs())
        _print(replay_json(capsule, chosen, None), as_json)
        warn(f"the capsule was not run: {error}")
        return 0
    replayed = _replay(capsule, chosen, given, repeat or 0, timeout, replacements) if replacements else frozen
    # A repeat puts back only what the frozen run changed, and a new input may change more for a later step.
    is_disturbed = repeat and inputs and outputs and len(chosen) > 1
    saved = _replay(capsule, chosen, given, 0, timeout, replacements) if is_disturbed else replayed
    _save(saved, chosen, outputs, force)
    document = replay_json(capsule, chosen, replayed, frozen, replacements)
    _print(document, as_json)
    if replacements and any(each.difference for each in frozen.steps):
        warn("the replay differs without the swap too, so it cannot show whether the new code is right")
    return FINDINGS if document["matches"] is False else 0

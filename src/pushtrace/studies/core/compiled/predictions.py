"""Runs a compiled case through the model, as `sass predict` would."""

from collections.abc import Iterable, Iterator

from pushtrace.sass.architectures import WARP_SIZE
from pushtrace.sass.cubin.files import read_kernels
from pushtrace.sass.cubin.kernel import Kernel
from pushtrace.sass.machine import Machine
from pushtrace.sass.predict.paths import Launch, follow
from pushtrace.sass.predict.sm.core import simulate
from pushtrace.studies.core.compiled.cases import CUBIN, WARPGROUP
from pushtrace.studies.core.compiled.rows import CompiledCase, PredictedPeriods

_ROUNDS, _SIZE, _COUNT = 2, 3, 4
"""The parameters' indexes."""


def _cycles(kernel: Kernel, case: CompiledCase, rounds: int, machine: Machine) -> list[int]:
    blocks, arguments = (case.blocks, 1, 1), {_ROUNDS: rounds, _SIZE: case.size, _COUNT: case.count}
    launch = Launch((case.warps * WARP_SIZE, 1, 1), arguments, grid=blocks, cluster=blocks)
    runs = simulate(kernel.instructions, follow(kernel, launch), machine).warps
    cycles = [run.clocks[-1][1] - run.clocks[-2][1] for run in runs]
    return [max(cycles[first : first + WARPGROUP]) for first in range(0, len(cycles), WARPGROUP)]


def is_compared(case: CompiledCase) -> bool:
    """The model is of one SM. Without a recording it lacks the tensor map that gives a store's size."""
    return not case.is_on_every_sm and not case.kernel.startswith(("tile_store", "issue"))


def predict_compiled(cases: Iterable[CompiledCase], machine: Machine) -> Iterator[PredictedPeriods]:
    kernels = {each.name: each for each in read_kernels(CUBIN)}
    for case in filter(is_compared, cases):
        # The model has no noise, so that fewer rounds will do.
        rounds = case.few.rounds // 2, case.few.rounds
        few, many = (_cycles(kernels[case.kernel], case, each, machine) for each in rounds)
        periods = [round((b - a) / (rounds[1] - rounds[0])) for a, b in zip(few, many, strict=True)]
        yield PredictedPeriods(case.kernel, case.warps, case.size, case.count, periods)

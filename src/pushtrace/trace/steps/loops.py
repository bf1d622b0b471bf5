"""All loops of steps in a run: one for each phase, without those of start-up."""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pushtrace.trace.columns import Rows, any_by, rows_from
from pushtrace.trace.steps.iterations import iterations_of
from pushtrace.trace.steps.period import MOST_LOGGING_KERNELS, level_of_steps
from pushtrace.trace.steps.work import Role, WorkSequence, sums_between

_MOST_LOOPS = 12
"""This bounds the time, since each costs a search of what is left."""
_NEGLIGIBLE_SHARE = 0.02
"""A loop with less of the work could not change where the job's time goes."""
_MINOR_SHARE = 0.25
"""A loop with less than this of the main loop's work needs another reason to count."""
_LEAST_STEP_SHARE = 0.2
"""Work between the main loop's steps that is less than this of a step is no step itself."""


@dataclass(frozen=True, eq=False)
class Loop:
    work: WorkSequence
    firsts: Rows
    ends: Rows
    """Each iteration has the rows of `work` from its first up to its end."""
    launches: dict[int, float]
    """How often a typical iteration launches each kernel or graph, by `Symbols.code`."""
    is_self_contained: bool
    uploads: bool

    @functools.cached_property
    def cost(self) -> float:
        return float(sums_between(self.work.cost, self.firsts, self.ends).sum())

    @property
    def keeps_setting_up(self) -> bool:
        """Whether it still loads code or allocates in its second half, as autotuning and loading do."""
        span = self.work.call[[self.firsts[len(self.firsts) // 2], self.ends[-1] - 1]]
        return any(np.ptp(np.searchsorted(calls, span)) for calls in (self.work.loads, self.work.allocations))

    def shares_kernels_with(self, other: "Loop") -> bool:
        return 2 * len(self.launches.keys() & other.launches.keys()) >= max(len(self.launches), 1)

    def is_inner_loop_of(self, other: "Loop") -> bool:
        """Whether each of the other's iterations runs it several times, as a step does a layer.

        A third of its kernels are enough to tell, since the others may change with the shapes.
        """
        outer = dict(other.launches)
        for code in other.launches:
            outer |= self.work.graphs.get(code, {})
        shared = self.launches.keys() & outer.keys()
        is_repeated = all(outer[code] >= 2 * self.launches[code] for code in shared)
        return 3 * len(shared) >= max(len(self.launches), 1) and is_repeated and not self.uploads


def _all_loops(work: WorkSequence) -> list[Loop]:
    """Each is looked for in what the earlier ones have left."""
    loops: list[Loop] = []
    rows = np.arange(len(work))
    follows_pause = any_by(work.interruptions, len(work) + 1)
    for _ in range(_MOST_LOOPS):
        piece = np.cumsum((np.diff(rows, prepend=-1) > 1) | follows_pause[rows], dtype=np.intp)
        if not (level := level_of_steps(work, rows, piece)):
            break
        cuts = np.flatnonzero(
            np.append(follows_pause[rows], False) | np.append(False, follows_pause[rows + 1])
        )
        firsts, ends = iterations_of(level, work.begin_ns[rows], piece, cuts)
        if len(firsts) > 1:
            launches: dict[int, float] = {}
            for symbol in np.flatnonzero(level.body & work.computes):
                code = int(work.symbols.code[symbol])
                launches[code] = launches.get(code, 0) + float(np.median(level.counts[:, symbol]))
            loops.append(
                Loop(
                    work,
                    rows[firsts],
                    rows[ends - 1] + 1,
                    launches,
                    level.is_self_contained,
                    level.has(Role.UPLOAD),
                )
            )
        taken = rows_from(firsts, ends - firsts) if len(firsts) > 1 else level.anchors
        if level.weight[taken].sum() < _NEGLIGIBLE_SHARE * level.weight.sum():
            break
        rows = np.delete(rows, taken)
    return loops


def _prepares(loop: Loop, later: Loop) -> bool:
    """Whether it only sets up for a later loop."""
    if loop.ends[-1] > later.ends[-1] or loop.firsts[0] > later.firsts[0] or later.keeps_setting_up:
        return False
    is_before = np.median(loop.firsts) < later.firsts[0]
    is_worth_it = later.cost >= _NEGLIGIBLE_SHARE * loop.cost
    return bool(is_before and loop.keeps_setting_up and is_worth_it and not later.is_inner_loop_of(loop))


def _counts_beside(loop: Loop, main: Loop) -> bool:
    """Whether it is another phase of the job, and not a detail such as a log or a final check."""
    if loop.is_inner_loop_of(main):
        return False
    is_large = loop.cost / len(loop.firsts) >= _LEAST_STEP_SHARE * main.cost / len(main.firsts)
    if loop.shares_kernels_with(main):
        is_phase = is_large or (loop.is_self_contained and len(loop.launches) > MOST_LOGGING_KERNELS)
    else:
        is_phase = is_large and loop.is_self_contained and np.median(loop.firsts) > main.firsts[0]
    return bool(is_phase or loop.cost >= _MINOR_SHARE * main.cost)


def loops_of(work: WorkSequence) -> list[Loop]:
    """Their iterations do not overlap."""
    loops = _all_loops(work)
    # A loop of copies is a job's steps only if the job computes in no loop.
    loops = [loop for loop in loops if loop.launches] or loops
    loops = [
        loop for loop in loops if not any(_prepares(loop, other) for other in loops if other is not loop)
    ]
    if not loops:
        return []
    main = max(loops, key=lambda loop: loop.cost)
    # A job that runs once has loops too, as where a kernel or two initialise each layer. Such a loop counts
    # only if it is most of the job.
    least_share = 1 - _MINOR_SHARE if main.keeps_setting_up and len(main.launches) <= 2 else _NEGLIGIBLE_SHARE
    if main.cost < least_share * work.cost[main.firsts[0] :].sum(dtype=float):
        return []
    return [loop for loop in loops if loop is main or _counts_beside(loop, main)]


def iterations_in(loops: list[Loop]) -> NDArray[np.intp]:
    """The first row, the end row and the loop's index of each iteration, in order."""
    parts = [np.stack([loop.firsts, loop.ends, np.full(len(loop.ends), n)]) for n, loop in enumerate(loops)]
    found = np.concatenate([np.empty((3, 0), np.intp), *parts], axis=1)
    return found[:, np.argsort(found[0])]

"""Works out what each warp of one block executes, by evaluating what its guards and addresses depend on."""

import math

import numpy as np

from pushtrace.errors import PushtraceError
from pushtrace.sass.architectures import WARP_SIZE
from pushtrace.sass.cubin.kernel import Kernel
from pushtrace.sass.ir.cfg import ControlFlowGraph, offset_of
from pushtrace.sass.predict.paths.assumptions import Assumed, Assumptions, listed
from pushtrace.sass.predict.paths.blocks import Cluster
from pushtrace.sass.predict.paths.branches import BranchResolver
from pushtrace.sass.predict.paths.interpreter import Interpreter
from pushtrace.sass.predict.paths.launch import (
    Launch,
    check_arguments,
    check_block,
    check_branches,
    check_cluster,
    positions_timed,
)
from pushtrace.sass.predict.paths.launch_sources import LaunchSources
from pushtrace.sass.predict.paths.limits import MOST_STEPS
from pushtrace.sass.predict.paths.program import Program
from pushtrace.sass.predict.paths.slots import starting_registers
from pushtrace.sass.predict.paths.stalls import Stalls
from pushtrace.sass.predict.paths.warps import LaneGroup, WarpBatch
from pushtrace.sass.predict.refusals import Refused
from pushtrace.sass.predict.steps import Paths, Step
from pushtrace.sass.progress import ProgressSource

__all__ = ["FIRST_BLOCK", "MOST_STEPS", "Follower", "Launch", "follow"]

FIRST_BLOCK = (0, 0, 0)
_SHARED_WORK = (
    "An atomic addition by one lane is taken to be to a counter that starts at 0, "
    "and that all blocks add to in turn."
)


class _NotReached(Exception):
    pass


def follow(kernel: Kernel, launch: Launch, watcher: ProgressSource | None = None) -> Paths:
    """Return the steps that each warp of the first block executes."""
    return Follower(kernel, launch).follow(FIRST_BLOCK, watcher)


class Follower:
    """Follows any blocks of one launch, whose code it compiles only once."""

    def __init__(self, kernel: Kernel, launch: Launch, most_steps: int = MOST_STEPS) -> None:
        if not kernel.instructions:
            raise PushtraceError(f"{kernel.name} has no instructions: choose another kernel")
        self._launch, self._cfg = launch, ControlFlowGraph(kernel.instructions)
        check_block(kernel, launch.block)
        check_cluster(launch)
        check_arguments(kernel, launch.arguments)
        check_branches(self._cfg, launch.branches)
        self._span, self._sources = positions_timed(self._cfg, launch.span), LaunchSources(kernel, launch)
        self._assumptions, self._most_steps = Assumptions(), most_steps
        self._program = Program(self._cfg, self._sources, self._span, self._assumptions)
        self._warps = list(range(math.ceil(math.prod(launch.block) / WARP_SIZE)))

    def length(self, index: tuple[int, ...]) -> tuple[int, int]:
        """Return how many instructions the block runs, and how often it asks a shared counter for work."""
        warps, cluster, _ = self._run(0, index, None, is_exact=False)
        return sum(map(len, warps.values())), cluster.tickets.total()

    def follow(self, index: tuple[int, ...], watcher: ProgressSource | None = None) -> Paths:
        """A warp that never reaches the range is left out. If none reaches it, all start there."""
        try:
            return self._follow_from(0, index, watcher)
        except _NotReached as reason:
            paths = self._follow_from(self._span.start, index, watcher)
            start = (
                f"All warps start at {offset_of(self._span.start)} with unknown registers, because {reason}."
            )
            return paths._replace(assumptions=[start, *paths.assumptions])

    def _run(
        self, start: int, index: tuple[int, ...], watcher: ProgressSource | None, *, is_exact: bool
    ) -> tuple[dict[int, list[Step]], Cluster, BranchResolver]:
        cfg, launch, span = self._cfg, self._launch, self._span
        for positions in self._assumptions.positions.values():
            positions.clear()
        branches = BranchResolver(cfg, launch, span, self._assumptions)
        stalls = Stalls(cfg, launch.span is not None, self._assumptions)
        interpreter = Interpreter(cfg, self._program, branches, stalls, span, self._most_steps)
        if watcher:
            watcher.read = interpreter.share_of_limit
        cluster = Cluster(launch, index)
        own = next(block for block in cluster.blocks if block.index == index)
        batches = [
            WarpBatch(self._warps, block, [LaneGroup(start, starting_registers(launch.block, block))])
            for block in (cluster.blocks if self._program.is_cooperative else [own])
        ]
        warps: dict[int, list[Step]] = {}
        try:
            with np.errstate(all="ignore"):
                warps = interpreter.run_cluster(batches, own, is_exact=is_exact)
        except PushtraceError as error:
            # What goes wrong after a loop was cut short may be only a result of that.
            if not branches.uncounted:
                if interpreter.is_in_span or not span.start:
                    raise
                cause = str(error).rpartition(": ")[0]
                raise _NotReached(f"the code before cannot be followed ({cause})") from None
        if branches.uncounted:
            raise Refused(loops=list(branches.uncounted.values()), steps=warps)
        return warps, cluster, branches

    def _follow_from(self, start: int, index: tuple[int, ...], watcher: ProgressSource | None) -> Paths:
        launch = self._launch
        warps, cluster, branches = self._run(start, index, watcher, is_exact=True)
        if not warps:
            raise _NotReached("none gets there from the kernel's start")
        sentences = self._assumptions.sentences(launch.default_loops) + [_SHARED_WORK] * bool(cluster.tickets)
        if self._sources.has_read_grid and not self._sources.is_recorded:
            grid = ",".join(map(str, launch.grid)).removesuffix(",1,1")
            sentences.insert(0, f"The block is the first in a grid of {grid} (`--grid X[,Y[,Z]]`).")
        if absent := [str(number) for number in self._warps if number not in warps]:
            sentences.append(f"Warps that never reach the range are left out: {listed(absent)}.")
        depends_on_data = branches.has_guessed_break or bool(self._assumptions.positions[Assumed.ADDRESS])
        return Paths(warps, sentences, depends_on_data)

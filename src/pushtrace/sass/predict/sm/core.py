"""Runs the warps of one block, or of several alike, on one SM."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from pushtrace.sass.cubin.control import INSTRUCTION_BYTES
from pushtrace.sass.cubin.kernel import Instruction
from pushtrace.sass.machine import Level, Machine, bundled_asynchronous, hopper
from pushtrace.sass.predict.prediction import Prediction, WarpRun
from pushtrace.sass.predict.refusals import Refused
from pushtrace.sass.predict.sm.barriers import Barriers
from pushtrace.sass.predict.sm.classes import BARRIER, GLOBAL_LOAD, IssueResource
from pushtrace.sass.predict.sm.decoded import Decoded, Decoder, modelled_as
from pushtrace.sass.predict.sm.issue_log import issues_of
from pushtrace.sass.predict.sm.queues import SharedUnits
from pushtrace.sass.predict.sm.sub_core import SubCore
from pushtrace.sass.predict.sm.transfers import Memory, Transfers
from pushtrace.sass.predict.sm.utilisation import busy_cycles
from pushtrace.sass.predict.sm.warp import NEVER, Warp
from pushtrace.sass.predict.steps import Paths, Phase, Step
from pushtrace.sass.progress import ProgressSource

SUB_CORES = 4
_CYCLES_AT_ONCE = 1 << 14
_CACHED_CODE_BYTES = 32 << 10


def simulate(
    instructions: Sequence[Instruction],
    paths: Paths,
    machine: Machine | None = None,
    *,
    loads_from: Level = Level.L1,
    shares: tuple[float, float] | None = None,
    blocks: int = 1,
    most_issues: int = NEVER,
    watcher: ProgressSource | None = None,
) -> Prediction:
    """Every warp is ready in cycle 0. `shares` is as in `Memory`. May raise PushtraceError.

    The run stops soon after `most_issues`.
    """
    machine, memory = machine or hopper(), Memory(loads_from, shares)
    decoder = Decoder(instructions, machine, memory)
    try:
        decoded = _decoded(paths, decoder, most_issues + SUB_CORES * _CYCLES_AT_ONCE)
    except Refused:
        raise Refused(unmodelled(instructions, paths.warps, machine), steps=paths.warps) from None
    stride, total = max(decoded, default=0) + 1, blocks * sum(map(len, paths.warps.values()))
    warps = [
        Warp(block * stride + number, block, number // SUB_CORES, steps, machine)
        for block in range(blocks)
        for number, steps in decoded.items()
    ]
    if watcher:
        watcher.read = lambda: sum(warp.issued for warp in warps) / min(total, most_issues)
    units, barriers = SharedUnits(machine), Barriers(warps, _signals(decoder, decoded), machine.fence_cycles)
    timing = machine.asynchronous or bundled_asynchronous()
    transfers = Transfers(timing, memory, machine.miss_cycles)
    by_sub_core = [[warp for warp in warps if warp.number % SUB_CORES == index] for index in range(SUB_CORES)]
    sub_cores = [SubCore(each, machine, units, barriers, transfers) for each in by_sub_core]
    # The block has run before, and left its constants in the caches.
    if any(step.constant for step in decoder.values()):
        for warp in warps:
            for line in filter(None, (step.constant for step in warp.steps)):
                sub_cores[warp.number % SUB_CORES].constants.warm(line)
    barrier, until = machine.queued.get(BARRIER.name), 0
    while any(each.warps for each in sub_cores) and sum(warp.issued for warp in warps) < most_issues:
        until = _run(sub_cores, barriers, max(barrier.lead if barrier else 0, 1), until + _CYCLES_AT_ONCE)

    runs = [
        WarpRun(each.number, each.number % SUB_CORES, issues_of(each.records), each.clocks)
        for each in warps
        if each.issued
    ]
    cycles = max((run.issues[-1].cycle + 1 for run in runs), default=0)
    assumptions = [*paths.assumptions, *_assumptions(decoder.values(), memory)]
    completed = sum(warp.issued for warp in warps) / total if total else 1
    busy = busy_cycles(by_sub_core, transfers) if shares else {}
    return Prediction(cycles, runs, assumptions, busy, completed)


def _decoded(paths: Paths, decoder: Decoder, most_steps: int) -> dict[int, list[Decoded]]:
    """Warps that took one path have the same list, which is decoded once."""
    distinct = {id(steps): steps for steps in paths.warps.values()}
    decoded = {key: list(map(decoder.__getitem__, steps[:most_steps])) for key, steps in distinct.items()}
    return {warp: decoded[id(steps)] for warp, steps in sorted(paths.warps.items()) if steps}


def _signals(decoder: Decoder, decoded: Mapping[int, list[Decoded]]) -> Counter[Phase]:
    """Count the block's arrivals and copies in each phase."""
    phases = {each: step.event for step, each in decoder.items() if isinstance(step.event, Phase)}
    every = itertools.chain.from_iterable(decoded.values() if phases else ())
    return Counter(filter(None, map(phases.get, every)))


def unmodelled(
    instructions: Sequence[Instruction], warps: Mapping[int, list[Step]], machine: Machine
) -> list[Instruction]:
    """Return the instructions that these warps run, and that the model has no rule for."""
    distinct = set[Step]().union(*{id(steps): steps for steps in warps.values()}.values())
    kinds = {(step.position, step.is_active, step.event is None): step for step in distinct}
    refused = {
        step.position
        for step in kinds.values()
        if not modelled_as(step, instructions[step.position], machine)
    }
    return [instructions[position] for position in sorted(refused)]


def _run(sub_cores: list[SubCore], barriers: Barriers, blind_cycles: int, until: int) -> int:
    """Always run the sub-core that is furthest behind, until it needs to know what the others did.

    Return the first cycle, from `until` on, in which one of them may issue.
    """
    upcoming = [each.now if each.warps else NEVER for each in sub_cores]
    while (earliest := min(upcoming)) < until:
        index, openings = upcoming.index(earliest), barriers.openings
        upcoming[index] = NEVER
        upcoming[index] = sub_cores[index].run(min(upcoming), blind_cycles, until)
        if barriers.openings != openings:
            upcoming = [each.resume() for each in sub_cores]
    if earliest >= NEVER and any(each.warps for each in sub_cores):
        raise barriers.deadlock()
    return earliest


def _assumptions(steps: Collection[Decoded], memory: Memory) -> Iterator[str]:
    kinds, loads_from = {step.kind for step in steps}, memory.level
    is_alone = memory.shares is None
    if is_alone:
        yield "The block has its SM to itself, and has run before: code and constants are in their caches."
    if len({step.position for step in steps}) * INSTRUCTION_BYTES > _CACHED_CODE_BYTES:
        yield f"The code is taken to stay in the SM's cache, which holds only {_CACHED_CODE_BYTES >> 10} KiB."
    if GLOBAL_LOAD in kinds and loads_from is Level.L1:
        yield "Global loads hit in L1, unless they are made to pass it by (`--loads-from l2`)."
    elif GLOBAL_LOAD in kinds and is_alone:
        yield f"Global loads take the median time from {loads_from.name}, whose bandwidth is not modelled."
    if any(kind.resource is IssueResource.MATRIX for kind in kinds):
        yield "A matrix product reads its registers in a row, which is only near what the hardware does."

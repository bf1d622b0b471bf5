"""Findings at barriers: too short a stall after one, a wait with no arrival, and a missing wgmma fence."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator

from pushtrace.sass.architectures import WARP_SIZE
from pushtrace.sass.check.distances import cycles_after
from pushtrace.sass.check.findings import Change, Explanation, Finding, Hazard, Latency, Rule
from pushtrace.sass.ir.barrier import barrier_op_of
from pushtrace.sass.ir.cfg import ControlFlowGraph, TransferKind
from pushtrace.sass.ir.operation import GENERAL_REGISTERS, Operation, union
from pushtrace.sass.ir.units import WARPGROUP
from pushtrace.sass.machine import hopper

_MOST_THREADS = 1024
_MEMORY_QUEUES = ("memory", "texture", "tma", "warpgroup")
_FENCE = "WARPGROUP.ARRIVE"
_CONVERGENCE_BARRIERS = 16
_ARRIVALS = {
    "UCGABAR_WAIT": ("UCGABAR_ARV",),
    "B2R.RESULT": ("BAR.RED",),
    **{f"BSYNC B{each}": (f"BSSY B{each}", f"BMOV B{each}") for each in range(_CONVERGENCE_BARRIERS)},
}
"""For each wait, the instructions that give it something to wait for."""


def _compiler_delay(cycles: int, after: str) -> Latency:
    return Latency(cycles, "compiler", f"the least that the compiler leaves after {after}")


def _delay_of(barrier: Operation) -> Latency | None:
    """Return how long the instruction takes to hold back what follows it."""
    opcode, mnemonic = barrier.syntax.opcode, barrier.syntax.mnemonic
    if opcode in ("BAR", "MEMBAR"):
        return _compiler_delay(6, opcode)
    if opcode == "DEPBAR":
        return Latency(hopper().depbar_delay, "measured", "DEPBAR holds back nothing that comes sooner")
    if opcode == "WARPGROUP":
        cycles = {_FENCE: 6, "WARPGROUP.DEPBAR.LE": 2}.get(mnemonic)
        return _compiler_delay(cycles, mnemonic) if cycles else None
    return None


def _is_ordered_by(barrier: Operation, later: Operation, loaded: int) -> bool:
    """`loaded` has the registers that instructions of variable latency write."""
    if barrier.syntax.mnemonic == _FENCE:
        return later.unit == WARPGROUP
    waits_for_results = "DEPBAR" in barrier.syntax.mnemonic
    return later.unit.read_queue in _MEMORY_QUEUES or bool(waits_for_results and later.reads & loaded)


def barrier_stalls(cfg: ControlFlowGraph) -> Iterator[Finding]:
    loaded = union(each.writes for each in cfg.operations if each and each.unit.is_variable)
    for first, (barrier, control) in enumerate(zip(cfg.operations, cfg.controls, strict=True)):
        if barrier is None or (delay := _delay_of(barrier)) is None:
            continue
        too_soon = [
            (cycles, position)
            for position, cycles in _within(cfg, first, delay.cycles)
            if (later := cfg.operations[position]) and _is_ordered_by(barrier, later, loaded)
        ]
        if too_soon:
            cycles, second = min(too_soon)
            fix = Change(first, control._replace(stall=cycles_after(control) + delay.cycles - cycles))
            yield Finding(Rule.BARRIER_STALL, None, first, second, 0, (fix,), cycles, delay)


def _within(cfg: ControlFlowGraph, first: int, limit: int) -> set[tuple[int, int]]:
    """Return each instruction that may issue fewer than `limit` cycles after the first, with those cycles."""
    found: set[tuple[int, int]] = set()
    unexplored = [(first, 0)]
    while unexplored:
        position, cycles = unexplored.pop()
        if (cycles := cycles + cycles_after(cfg.controls[position])) < limit:
            new = {(each, cycles) for each in cfg.successors(position)} - found
            found |= new
            unexplored += new
    return found


def _before(cfg: ControlFlowGraph, start: int, ends_path: Callable[[Operation], bool]) -> Iterator[int]:
    """Yield the instructions on the paths that lead to `start`, nearest first, back to where each ends."""
    seen, unexplored = set(cfg.predecessors[start]), deque(cfg.predecessors[start])
    while unexplored:
        yield (position := unexplored.popleft())
        if (operation := cfg.operations[position]) and not ends_path(operation):
            new = [each for each in cfg.predecessors[position] if each not in seen]
            seen.update(new)
            unexplored += new


def missing_fences(cfg: ControlFlowGraph) -> Iterator[Finding]:
    """A warpgroup's product reads its registers asynchronously, so a fence must follow their writes."""
    reported: set[int] = set()
    for second, product in enumerate(cfg.operations):
        if product is None or product.unit != WARPGROUP:
            continue
        for first in _before(cfg, second, lambda each: each.syntax.mnemonic == _FENCE):
            if first in reported:  # The fence that mends that product mends this one.
                reported.add(second)
                break
            writer = cfg.operations[first]
            written = writer.writes if writer and writer.unit != WARPGROUP else 0
            if registers := written & product.reads & GENERAL_REGISTERS:
                reported.add(second)
                yield Finding(Rule.FENCE, Hazard.READ_AFTER_WRITE, first, second, registers, ())
                break


def _barrier_name(operation: Operation) -> str:
    """Return the name by which waits and arrivals are paired, such as `BSYNC B1` or `BAR.RED`."""
    opcode, operands = operation.syntax.opcode, operation.syntax.operands
    if opcode in ("BSSY", "BSYNC", "BMOV"):
        return " ".join([opcode, *[each.text for each in operands if each.text.startswith("B")][:1]])
    return ".".join((opcode, *operation.syntax.modifiers[:1]))


def _may_have_arrived(cfg: ControlFlowGraph, position: int, wait: str) -> bool:
    """Code that is not followed, which is a caller's or a subroutine's, is assumed to arrive."""
    for earlier in itertools.chain(
        [position], _before(cfg, position, lambda each: _barrier_name(each) == wait)
    ):
        operation = cfg.operations[earlier]
        if operation is None or operation.syntax.opcode == "CALL":
            return True
        if _barrier_name(operation) in _ARRIVALS[wait] or _is_subroutine_entry(cfg, earlier):
            return True
    return False


def _is_subroutine_entry(cfg: ControlFlowGraph, position: int) -> bool:
    """The first instruction is one only in a device function, which has no EXIT."""
    return not cfg.predecessors[position] and bool(position or not cfg.of_kind(TransferKind.EXIT))


def _unmatched(first: int, second: int, message: str, fix: str) -> Finding:
    return Finding(Rule.UNMATCHED, None, first, second, 0, (), explanation=Explanation(message, fix))


def _waits_without_arrival(cfg: ControlFlowGraph) -> Iterator[Finding]:
    for position, operation in enumerate(cfg.operations):
        if operation and operation.syntax.opcode in ("BSYNC", "UCGABAR_WAIT", "B2R"):
            wait = _barrier_name(operation)
            if wait in _ARRIVALS and not _may_have_arrived(cfg, position, wait):
                arrival = _ARRIVALS[wait][0]
                message = f"on no path does this have a {arrival} of its own before it"
                yield _unmatched(position, position, message, f"put {arrival} before it, or remove it")


def _wrong_thread_counts(cfg: ControlFlowGraph) -> Iterator[Finding]:
    barriers = {
        position: barrier
        for position in cfg.transfers
        if (operation := cfg.operations[position]) and (barrier := barrier_op_of(operation.syntax))
    }
    for position, (number, threads, waits, _) in barriers.items():
        if threads is None:
            continue
        if threads % WARP_SIZE or threads > _MOST_THREADS:
            message = f"a barrier counts whole warps of one block, so it cannot count {threads} threads"
            yield _unmatched(
                position, position, message, f"count a multiple of {WARP_SIZE}, up to {_MOST_THREADS}"
            )
        elif threads and not waits and number is not None:
            waiting = {
                at: each for at, each in barriers.items() if each.waits and each.number in (number, None)
            }
            # A wait for all threads, or for a count in a register, may be the one that is meant.
            if waiting and all(each.threads not in (threads, 0, None) for each in waiting.values()):
                message = f"the second counts {threads} threads at barrier {number}, and no wait there does"
                yield _unmatched(
                    min(waiting), position, message, "give the arrival and its wait the same count"
                )


def unmatched_barriers(cfg: ControlFlowGraph) -> Iterator[Finding]:
    yield from _waits_without_arrival(cfg)
    yield from _wrong_thread_counts(cfg)

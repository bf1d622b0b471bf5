"""What happens when every batch of warps waits for another."""

from pushtrace.errors import PushtraceError
from pushtrace.sass.ir.cfg import ControlFlowGraph, offset_of
from pushtrace.sass.predict.paths.assumptions import Assumed, Assumptions
from pushtrace.sass.predict.paths.slots import AWAITED
from pushtrace.sass.predict.paths.warps import WarpBatch
from pushtrace.sass.semantics.sources import slot_of

_MOST_TRIES = 4
"""Of a wait, with no arrival between. Compiled code tries up to three times in a row before it loops."""


def is_held(batch: WarpBatch) -> bool:
    return any(map(batch.ready[-1].is_held, batch.warps))


def _call_off(batch: WarpBatch) -> None:
    for warp in batch.warps:
        batch.ready[-1].registers[AWAITED][warp].phases = ()


class Stalls:
    def __init__(self, cfg: ControlFlowGraph, has_range: bool, assumptions: Assumptions) -> None:
        self._cfg, self._has_range, self._assumed = cfg, has_range, assumptions.positions

    def resolve(self, held: list[WarpBatch]) -> list[WarpBatch]:
        """Make the least change by which some warp can go on, and return the batches that then remain."""
        if held[0].block.cluster.land_copies():
            return held
        for batch in held:
            rows: dict[bool, list[int]] = {}
            for row, warp in enumerate(batch.warps):
                rows.setdefault(batch.ready[-1].is_held(warp), []).append(row)
            if len(rows) > 1:
                return [*(each for each in held if each is not batch), *map(batch.in_rows, rows.values())]
        for batch in held:
            if len(batch.ready) > 1 and not all(any(map(each.is_held, batch.warps)) for each in batch.ready):
                batch.ready.insert(0, batch.ready.pop())
                return held
        if any(map(self._gives_up, held)):
            return held
        if self._has_range:
            return self._without_others(held)
        batch = min(held, key=lambda each: (each.block.rank, each.warps))
        raise PushtraceError(
            f"warp {batch.warps[0]} would wait for ever at the barrier at "
            f"{offset_of(batch.ready[-1].position - 1)}: check --warps, --arg and the branches"
        )

    def _gives_up(self, batch: WarpBatch) -> bool:
        """Let a test of an mbarrier fail, as it may when code only looks ahead."""
        lane_group, arrivals = batch.ready[-1], batch.block.cluster.arrivals
        test = self._cfg.operations[lane_group.position - 1]
        tries = batch.given_up[1] if batch.given_up[0] == arrivals else 0
        if test is None or test.syntax.opcode != "SYNCS" or tries == _MOST_TRIES:
            return False
        batch.given_up = arrivals, tries + 1
        _call_off(batch)
        if not (result := test.syntax.operands[0].register).is_constant:
            lane_group.registers[slot_of(result)] = False
        return True

    def _without_others(self, held: list[WarpBatch]) -> list[WarpBatch]:
        """Warps stop when they leave the range, so those that still wait for them go on alone."""
        timed = [each for each in held if each.ready[-1].timed_from is not None]
        for batch in timed or held:
            self._assumed[Assumed.NO_WAIT].add(batch.ready[-1].position - 1)
            _call_off(batch)
        return held

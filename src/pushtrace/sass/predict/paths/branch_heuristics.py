"""Which way a branch probably goes when its condition is unknown, from the code around it."""

import contextlib

from pushtrace.sass.ir.cfg import TRANSFERS, ControlFlowGraph, Loop, TransferKind
from pushtrace.sass.ir.operation import GENERAL_REGISTERS, union
from pushtrace.sass.ir.syntax import Kind, Syntax
from pushtrace.sass.semantics.predicates import RELATIONS

_LONGEST_DETOUR = 8
"""Instructions that only set up a call to a slow path."""
_LONGEST_RETRY = 16
_RETRIED = frozenset({"CAS", "CAST", "PHASECHK"})
_FARTHEST_COMPARISON = 32
_TINY, _HUGE = 1e-30, 1e5
"""Comparisons with numbers beyond these guard the slow paths of division, roots and trigonometry."""


def _for_an_ordinary_float(syntax: Syntax) -> bool | None:
    if syntax.opcode not in ("FSETP", "DSETP") or "AND" not in syntax.modifiers:
        return None
    with contextlib.suppress(ValueError, KeyError):
        _, _, _, limit, other = syntax.operands
        if limit.kind is Kind.NUMBER and other.text == "PT":
            number = float(limit.text)
            if number and not _TINY < abs(number) < _HUGE:
                return bool(RELATIONS[syntax.modifiers[0].removesuffix("U")](1.0, number))
    return None


def _by_its_comparison(cfg: ControlFlowGraph, position: int) -> bool | None:
    branch = cfg.operations[position]
    if branch is None or branch.reads != abs(branch.guard):
        return None
    for earlier in reversed(cfg.operations[max(0, position - _FARTHEST_COMPARISON) : position]):
        if earlier and earlier.writes & branch.reads:
            holds = _for_an_ordinary_float(earlier.syntax)
            return None if holds is None else holds == (branch.guard > 0)
    return None


def _is_detour(cfg: ControlFlowGraph, first: int) -> bool:
    for position in range(first, len(cfg.instructions)):
        transfer = cfg.transfers.get(position)
        if transfer is None or transfer.kind not in TRANSFERS:
            continue
        if transfer.is_conditional:
            return False
        if transfer.kind is TransferKind.CALL:
            return not transfer.targets or position - first <= _LONGEST_DETOUR
        return transfer.kind is TransferKind.TRAP or (
            transfer.kind is TransferKind.EXIT and position == first
        )
    return False


def is_probably_taken(cfg: ControlFlowGraph, position: int) -> bool:
    """Guess that a branch is taken only if it avoids a slow path, an early exit or a trap."""
    if (is_taken := _by_its_comparison(cfg, position)) is not None:
        return is_taken
    return cfg.transfers[position].kind is TransferKind.BRANCH and _is_detour(cfg, position + 1)


def is_retry(cfg: ControlFlowGraph, loop: Loop) -> bool:
    """Around a compare-and-swap, a wait for an mbarrier, or a load of a flag that another block sets."""
    if len(loop.body) > _LONGEST_RETRY:
        return False
    operations = [each for position in loop.body if (each := cfg.operations[position])]
    written = union(each.writes for each in operations) & GENERAL_REGISTERS
    return any(
        not _RETRIED.isdisjoint(each.syntax.modifiers)
        or ("STRONG" in each.syntax.modifiers and each.writes and not each.reads & written)
        for each in operations
    )

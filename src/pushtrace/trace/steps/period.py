"""Choosing, among the loops that nest in a sequence of work, the one whose iterations are the job's steps.

The choice starts at the outermost level, and moves inwards for as long as that is only a group of steps.
"""

import numpy as np

from pushtrace.trace.columns import Rows, lookup
from pushtrace.trace.steps.levels import (
    ALIKE,
    FEWEST_REPEATS,
    MOSTLY,
    Level,
    any_of,
    level_of_two_iterations,
    levels_of,
)
from pushtrace.trace.steps.work import Role, WorkSequence

_LEAST_INNER_SHARE = 1 / 3
"""An inner loop with less of the outer one's work is a detail of it."""
_MOST_LAYERS = 128
"""Few models have more layers, and few steps have more micro-batches."""
MOST_LOGGING_KERNELS = 3
"""A log reduces a value or two before it reads them."""
_WITH_EVALUATION = 1.2
"""The least factor by which a step's launches grow with another forward pass, which is about a third."""
_SAME_BODY = 0.9
"""The share of its symbols that a step keeps when only the shapes of its data change."""
_ROUND_NUMBER = 5
"""Steps between two logs are a multiple of this. Layers and micro-batches seldom are."""


class _Nest:
    """An outer level, and an inner one that may repeat in each of its iterations."""

    def __init__(self, outer: Level, inner: Level) -> None:
        self._outer, self._inner, self._symbols = outer, inner, outer.symbols
        self._firsts = np.searchsorted(inner.anchors, outer.anchors)
        trips = np.diff(self._firsts)[outer.is_regular]
        self._trips = float(np.median(trips))
        """How often the inner loop typically runs in an iteration of the outer one."""
        self._varies = bool((trips == self._trips).mean() < MOSTLY or outer.is_regular.mean() < 0.5)
        self._is_repeated = bool(self._trips >= ALIKE or (not outer.is_even and trips.mean() > 1 / MOSTLY))
        self._extra = outer.body & ~inner.body
        """What the outer loop does besides running the inner one."""

    @property
    def is_nested(self) -> bool:
        """Whether the inner loop repeats in the outer one, and is a large part of it."""
        outer, inner = self._outer, self._inner
        around = np.searchsorted(outer.anchors, inner.anchors[:-1], "right") - 1
        is_inside = lookup(outer.is_regular, around, False)
        is_counted = is_inside & inner.is_regular
        share = inner.weights[is_counted].sum() / outer.weights[outer.is_regular].sum()
        is_large = min(share, is_counted.sum() / max(is_inside.sum(), 1)) >= _LEAST_INNER_SHARE
        return self._is_repeated and bool(is_large)

    @property
    def outer_only_groups_steps(self) -> bool:
        outer, inner = self._outer, self._inner
        if outer.optimizes:
            return inner.optimizes
        # A graph is a step, unless there is as much work around its launches as around a model's layers.
        if inner.has(Role.GRAPH) and outer.typical_weight < (self._trips + 0.5) * inner.typical_weight:
            return True
        is_one_pass = outer.has_backward_pass and not inner.has_backward_pass
        if is_one_pass or not inner.has(Role.KERNEL, Role.GRAPH):
            return False
        if self.is_a_variant:
            return True
        extra_kernels = int((self._extra & outer.fixed & (self._symbols.role <= Role.GRAPH)).sum())
        has_input = any_of(self._symbols, self._extra, Role.UPLOAD)
        if inner.is_self_contained:
            may_log = self._trips % _ROUND_NUMBER == 0 and outer.has(Role.READBACK)
            only_logs = extra_kernels <= MOST_LOGGING_KERNELS * may_log and not has_input
            return only_logs or self._varies or self._trips > _MOST_LAYERS or self._has_other_pass
        # Several operations, with a readback or a wait after many rounds of them, are a solver's iteration.
        lines = np.unique(self._symbols.line[inner.body])
        is_users_loop = inner.body.sum() > 1 and (len(lines) > 1 or lines[0] < 0)
        only_checks = not extra_kernels and not has_input
        return bool(is_users_loop and only_checks and (self._varies or self._trips > len(outer.anchors)))

    @property
    def is_a_variant(self) -> bool:
        """Whether the outer anchor only marks the steps of some shape, or every other step."""
        outer, inner = self._outer, self._inner
        lengths = inner.lengths
        rows = np.clip(np.searchsorted(inner.anchors, outer.anchors, "right") - 1, 0, len(lengths) - 1)
        is_constant = (lengths == inner.length).mean() > 0.5
        if np.median(lengths[rows]) > inner.length * (1 if is_constant else ALIKE):
            return False
        if self._varies:
            return not set(self._symbols.role[self._extra]) - set(self._symbols.role[inner.body])
        return bool(is_constant and inner.body.sum() >= _SAME_BODY * outer.body.sum())

    @property
    def _has_other_pass(self) -> bool:
        """Whether the outer loop also runs the model in another way, as for a prefill or an evaluation."""
        inner, code, is_kernel = self._inner, self._symbols.code, self._symbols.role == Role.KERNEL
        first, end = self._firsts[self._outer.sample[-1] : self._outer.sample[-1] + 2]
        edges = inner.anchors[first : end + 1]
        if len(edges) < 2:
            return False
        is_new = is_kernel & self._extra
        new = np.add.reduceat(is_new[inner.sequence[: edges[-1]]], edges[:-1], dtype=np.intp)
        counts, usual = inner.counts_in(*edges[new.argmax() : new.argmax() + 2]), inner.counts.mean(axis=0)
        if inner.has_backward_pass:
            again = counts[is_kernel & np.isin(code, code[inner.body])].sum()
            launches = inner.counts[:, is_kernel & inner.body].sum(axis=1)
            return bool(again >= _WITH_EVALUATION * np.quantile(launches, MOSTLY))
        # A prefill is the one iteration that has new kernels in place of some of the usual ones.
        is_usual = is_kernel & inner.fixed
        kept = np.add.reduceat(is_usual[inner.sequence[: edges[-1]]], edges[:-1], dtype=np.intp)
        if inner.has(Role.READBACK) and ((kept < np.median(kept)) & (new > 0)).sum() == 1:
            return True
        # It has them for each layer's matrix products and attention, so they repeat.
        added = counts[is_new & (counts >= FEWEST_REPEATS)].sum()
        replaced = usual[is_kernel & (counts == 0)].sum()
        return bool(added and (2 * replaced >= added or 2 * added >= inner.length))


def level_of_steps(work: WorkSequence, rows: Rows, piece: Rows) -> Level | None:
    """That of one of the largest loops among these rows, or None if nothing repeats.

    `piece` changes where other steps have been taken out from between the rows.
    """
    levels = _without_chance(levels_of(work, rows)) if len(rows) >= FEWEST_REPEATS else []
    chosen = _outermost_steps(levels, piece) if levels else None
    if len(rows) < len(work) or not (two := level_of_two_iterations(work, rows)):
        return chosen
    # Two of anything may be chance, but not two backward passes or updates that are most of the job.
    trains = two.optimizes or two.has_backward_pass
    is_around = not chosen or not (chosen.optimizes or chosen.has_backward_pass)
    return two if trains and is_around and two.coverage >= MOSTLY * two.weight.sum() else chosen


def _without_chance(levels: list[Level]) -> list[Level]:
    """A kernel that only some shapes of data need recurs at uneven distances, which show no loop."""
    return [
        level
        for number, level in enumerate(levels)
        if level.is_even
        or not any(inner.is_even and _Nest(level, inner).is_a_variant for inner in levels[number + 1 :])
    ]


def _outermost_steps(levels: list[Level], piece: Rows) -> Level:
    chosen = levels[0]
    for inner in levels[1:]:
        nest = _Nest(chosen, inner)
        # An evaluation loop lies in an epoch beside the training loop, which may come later in the list.
        if not nest.is_nested or (chosen.optimizes and not inner.optimizes):
            continue
        # What recurs between other steps is a run of evaluation steps, unless only the whole has an input.
        lies_between_steps = np.median(np.diff(piece[chosen.anchors])) > 0
        has_input = chosen.has(Role.UPLOAD) and not inner.has(Role.UPLOAD)
        if nest.outer_only_groups_steps or (lies_between_steps and inner.is_self_contained and not has_input):
            chosen = inner
        elif inner.is_even and not inner.has_backward_pass:
            break
    return chosen

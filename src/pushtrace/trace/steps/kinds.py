"""Grouping steps into kinds by their kernels, and telling each kind's warm-up and outliers."""

import numpy as np
from numpy.typing import NDArray

from pushtrace.trace.columns import Mask, Rows, rows_by_value
from pushtrace.trace.steps.work import Role, WorkSequence, sums_between

_SAME_KIND = 0.8
"""The least share of their launches that two steps of a kind have in common."""
_MOST_VARIANTS, _KNOWN_SHARE, _MOST_KINDS_OF_LOOP = 32, 0.9, 4
"""A loop's kernels change with its data if so many lists of launches cover less of its steps, or make more
kinds. Its steps then differ in kind only by whether they launch a graph."""
_FEWEST_TO_SPLIT = 8
"""Fewer steps that capture a graph are warm-up or outliers."""
_SLOW_START, _OUTLIER = 1.5, 2
"""How many times the median a step takes to count as slow, among the first steps and among the others."""
_OUTLIER_DEVIATIONS = 6
"""Median deviations, which are four standard deviations of a normal distribution."""


def _kind_like(launches: Rows, kinds: list[Rows]) -> int:
    """The first kind that has about these launches. It is added if there is none."""
    for number, other in enumerate(kinds):
        if np.minimum(launches, other).sum() >= _SAME_KIND * np.maximum(launches, other).sum():
            return number
    kinds.append(launches)
    return len(kinds) - 1


def kinds_by_kernels(work: WorkSequence, firsts: Rows, ends: Rows, loops: Rows) -> Rows:
    """A number for each step, which is the same for steps that launch about the same kernels."""
    hashes = (
        np.random.default_rng(0).integers(1 << 31, size=len(work.symbols), dtype=np.int32) * work.computes
    )
    contents = sums_between(hashes[work.symbol], firsts, ends)

    has_graph = sums_between((work.symbols.role == Role.GRAPH)[work.symbol], firsts, ends) > 0

    def launches_of(step: int) -> Rows:
        counts = np.bincount(work.symbol[firsts[step] : ends[step]], minlength=len(work.symbols))
        return counts * work.computes

    kinds: list[Rows] = []
    kind = np.zeros(len(firsts), np.intp)
    for _, steps in rows_by_value(loops):
        _, examples, variant, counts = np.unique(contents[steps], True, True, True)
        commonest = np.argsort(-counts, kind="stable")[:_MOST_VARIANTS]
        own: list[Rows] = []
        groups = np.zeros(len(counts), np.intp)
        groups[commonest] = [_kind_like(launches_of(steps[examples[each]]), own) for each in commonest]
        group = groups[variant]
        # A step that is like no other, as the first often is, belongs to the loop's commonest kind.
        group[np.bincount(group)[group] == 1] = np.bincount(group).argmax()
        if len(np.unique(group)) > _MOST_KINDS_OF_LOOP or counts[commonest].sum() < _KNOWN_SHARE * len(steps):
            group = has_graph[steps].astype(np.intp)
        for _, members in rows_by_value(group):
            example = examples[np.bincount(variant[members]).argmax()]
            kind[steps[members]] = _kind_like(launches_of(steps[example]), kinds)
    return kind


def split_by_capturing(work: WorkSequence, ends: Rows, kind: Rows) -> Rows:
    """Steps that capture a graph become a kind of their own, if they are slower and many."""
    captures = np.diff(np.searchsorted(work.captures, work.call[ends - 1]), prepend=0) > 0
    durations_ns = np.diff(work.done_ns[ends - 1], prepend=work.begin_ns[0])
    split = 2 * kind
    for _, rows in rows_by_value(kind):
        slow, rest = rows[captures[rows]], rows[~captures[rows]]
        if min(len(slow), len(rest)) >= _FEWEST_TO_SPLIT:
            split[slow] += np.median(durations_ns[slow]) > _SLOW_START * np.median(durations_ns[rest])
    return split


def warm_up_and_outliers(
    durations_ns: NDArray[np.int64], *one_offs: Mask, may_warm_up: bool
) -> tuple[Mask, Mask]:
    """Of the steps of one kind. Each of `one_offs` tells the steps that did something, such as allocating.

    The last third stands for the steady state, so what those steps do too is no sign of warm-up.
    """
    count = len(durations_ns)
    last_third = slice(2 * count // 3, None)
    is_unsettled = durations_ns > _SLOW_START * np.median(durations_ns[last_third])
    for did in one_offs:
        is_unsettled |= did & (did[last_third].mean() < 0.5)
    is_unsettled[last_third] = False
    settled = int((~is_unsettled & ~np.append(is_unsettled[1:], False)).argmax()) if may_warm_up else 0
    warm_up = np.arange(count) < settled
    median_ns = np.median(durations_ns[settled:])
    deviation_ns = np.median(np.abs(durations_ns[settled:] - median_ns))
    limit_ns = max(_OUTLIER * median_ns, median_ns + _OUTLIER_DEVIATIONS * deviation_ns)
    return warm_up, ~warm_up & (durations_ns > limit_ns)

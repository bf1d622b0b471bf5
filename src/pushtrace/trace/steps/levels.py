"""The loops that nest in a sequence of work.

An anchor is a symbol, or a pair of consecutive symbols, that recurs at similar distances. Each such distance
is a level of the nest: an epoch, a step, a micro-batch, a layer.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pushtrace.trace.columns import Mask, Rows
from pushtrace.trace.steps.work import Role, Symbols, WorkSequence

ALIKE = 1.5
"""Two lengths within this factor may be of one loop. Those of an outer loop are at least twice as long."""
_WIDEST_SPREAD = 9
"""The factor between the extremes of a loop whose inner loop varies, as with the length of a sequence."""
MOSTLY = 0.75
"""The share of iterations that must agree. The rest may be a first one, or have a log or a checkpoint."""
FEWEST_REPEATS = 3
"""It takes three occurrences to have two distances to compare."""
_MOST_ANCHORS, _MOST_SAMPLED = 2048, 32
"""These bound the time: how many anchors are tried, and how many intervals of each are looked into."""
_LEAST_COVERAGE = 0.25
"""Of the best anchor's. A loop with less is left for when the larger ones have been taken out."""


@dataclass(frozen=True, eq=False)
class Level:
    """A loop, as cut at each occurrence of one anchor. An interval runs from one occurrence to the next."""

    symbols: Symbols
    sequence: NDArray[np.int32]
    weight: NDArray[np.float32]
    """These are the columns of `WorkSequence`, for the rows that were searched."""
    anchors: Rows
    is_pair: bool
    """The anchor is two symbols, and `anchors` has the places of the second."""
    lengths: Rows
    """Of each interval, in operations, so that a graph is as long as its kernels launched one by one."""
    length: int
    """Of a typical interval."""
    is_regular: Mask
    """For each interval, whether it has about that length."""
    weights: NDArray[np.float64]
    """Of each interval."""

    @functools.cached_property
    def coverage(self) -> float:
        """The weight of the regular iterations, which are one more than the intervals."""
        regular = self.weights[self.is_regular]
        return float(regular.sum() + regular.min())

    @property
    def typical_weight(self) -> float:
        return float(np.median(self.weights[self.is_regular]))

    @functools.cached_property
    def is_even(self) -> bool:
        """Whether its intervals are too much alike to be so by chance, as those of a rare shape may be."""
        lengths = self.lengths
        is_enough = len(lengths) > FEWEST_REPEATS or lengths[-1] == lengths[-2]
        return bool(is_enough and _are_alike(lengths, self.length).mean() >= MOSTLY)

    @functools.cached_property
    def sample(self) -> Rows:
        """Some regular intervals, at no fixed stride, which might match an outer loop's."""
        regular = np.flatnonzero(self.is_regular)
        chosen = np.random.default_rng(0).choice(regular, min(len(regular), _MOST_SAMPLED), replace=False)
        return np.sort(chosen)

    def counts_in(self, first: int, end: int) -> Rows:
        return np.bincount(self.sequence[first:end], minlength=len(self.symbols))

    @functools.cached_property
    def counts(self) -> Rows:
        """How often each symbol occurs in each interval of the sample."""
        return np.stack([self.counts_in(*self.anchors[row : row + 2]) for row in self.sample])

    @functools.cached_property
    def body(self) -> Mask:
        """The symbols that nearly every iteration has."""
        found: Mask = (self.counts > 0).mean(axis=0) >= MOSTLY
        return found

    @functools.cached_property
    def fixed(self) -> Mask:
        """The symbols of the body that most iterations have equally often."""
        found: Mask = self.body & ((self.counts == np.median(self.counts, axis=0)).mean(axis=0) >= MOSTLY)
        return found

    @property
    def repeats(self) -> bool:
        """Whether its intervals are alike in content too, though many kernels may change with the shapes."""
        share = np.median(self.counts[:, self.body].sum(axis=1) / self.counts.sum(axis=1))
        is_exact = len(self.anchors) > FEWEST_REPEATS and (self.lengths == self.length).all()
        return bool(share >= 0.5 or self.fixed.sum() >= FEWEST_REPEATS or is_exact)

    def has(self, *roles: Role) -> bool:
        return any_of(self.symbols, self.body, *roles)

    @property
    def optimizes(self) -> bool:
        """Whether an iteration trains: it runs an optimizer, and mostly other kernels."""
        flags = self.symbols.is_optimizer[self.body & (self.symbols.role <= Role.GRAPH)]
        return bool(flags.any() and (flags.mean() <= 0.5 or self.has(Role.GRAPH)))

    @property
    def has_backward_pass(self) -> bool:
        """A framework launches its kernels from a second thread."""
        return len(np.unique(self.symbols.thread[self.body & (self.symbols.role == Role.KERNEL)])) > 1

    @property
    def is_self_contained(self) -> bool:
        """Whether an iteration could be a step by itself, as a layer's plain run of kernels could not."""
        meets_host = self.has(Role.KERNEL) and self.has(Role.UPLOAD, Role.READBACK, Role.WAIT)
        return meets_host or self.has(Role.GRAPH) or self.has_backward_pass


def _are_alike(a: Rows | int, b: Rows | int) -> Mask:
    return np.asarray(np.maximum(a, b) <= ALIKE * np.minimum(a, b))


def any_of(symbols: Symbols, among: Mask, *roles: Role) -> bool:
    return bool(np.isin(symbols.role[among], roles).any())


def _occurrences(keys: NDArray[np.integer]) -> Iterator[Rows]:
    """The places of each key that repeats. Of very many keys, it takes some from every frequency."""
    order = np.argsort(keys.astype(np.min_scalar_type(int(keys.max()))), kind="stable")
    edges = np.concatenate([[0], np.flatnonzero(np.diff(keys[order])) + 1, [len(keys)]])
    counts = np.diff(edges)
    groups = np.flatnonzero(counts >= FEWEST_REPEATS)
    groups = groups[np.argsort(-counts[groups], kind="stable")][:: len(groups) // _MOST_ANCHORS + 1]
    return (order[edges[group] : edges[group + 1]] for group in groups)


def _typical_length(lengths: Rows) -> int:
    """Among lengths that resemble a neighbour, the one that the median call lies in. It is 0 if none does."""
    pairs = _are_alike(lengths[1:], lengths[:-1])
    alike = np.sort(lengths[np.append(pairs, False) | np.append(False, pairs)])
    running = np.cumsum(alike)
    return int(alike[np.searchsorted(running, running[-1] / 2)]) if len(alike) else 0


def _cutter(work: WorkSequence, rows: Rows) -> Callable[[Rows, bool], Level]:
    """A function that makes the level of an anchor, from its places among these rows."""
    sequence, weight = work.symbol[rows], work.weight[rows]
    weight_before = np.append(0, np.cumsum(weight, dtype=np.float64))
    operations_before = np.append(0, np.cumsum(work.operations[rows], dtype=np.intp))

    @functools.cache
    def regularity(data: bytes) -> tuple[Rows, int, Mask]:
        """Most anchors of a loop have the same lengths."""
        lengths = np.frombuffer(data, np.intp)
        length = _typical_length(lengths) if len(lengths) > 1 else int(lengths[0])
        return lengths, length, _are_alike(lengths, length)

    def cut_at(anchors: Rows, is_pair: bool) -> Level:
        lengths, length, is_regular = regularity(np.diff(operations_before[anchors]).tobytes())
        weights = np.diff(weight_before[anchors])
        return Level(work.symbols, sequence, weight, anchors, is_pair, lengths, length, is_regular, weights)

    return cut_at


def level_of_two_iterations(work: WorkSequence, rows: Rows) -> Level | None:
    """That of the middle one of the kernels that are launched just twice, if there are any."""
    sequence = work.symbol[rows]
    twice = np.flatnonzero((np.bincount(sequence, minlength=len(work.symbols)) == 2) & work.computes)
    if not len(twice):
        return None
    return _cutter(work, rows)(np.flatnonzero(sequence == twice[len(twice) // 2]), False)


def levels_of(work: WorkSequence, rows: Rows) -> list[Level]:
    """Among these rows, the best anchor for each length of iteration, from the longest."""
    sequence, cut_at = work.symbol[rows], _cutter(work, rows)
    pairs = sequence[:-1].astype(np.int64) * len(work.symbols) + sequence[1:]
    found, varying = [], []
    candidates = [(places, False) for places in _occurrences(sequence)]
    for anchors, is_pair in candidates + [(places + 1, True) for places in _occurrences(pairs)]:
        level = cut_at(anchors, is_pair)
        lengths, is_regular = level.lengths, level.is_regular
        if is_regular.mean() < MOSTLY and lengths.max() <= _WIDEST_SPREAD * lengths.min():
            middle = int(np.sqrt(lengths.min() * lengths.max()))
            varying.append(
                (replace(level, length=middle, is_regular=lengths > 0), lengths.min(), lengths.max())
            )
        if is_regular.sum() >= FEWEST_REPEATS - 1:
            found.append(level)
    least = _LEAST_COVERAGE * max((level.coverage for level in found), default=0)
    found = [level for level in found if level.coverage >= least]
    # Lengths also vary where an anchor is common to two loops, such as training and evaluation.
    even = np.unique([level.length for level in found if level.is_even])
    found += [
        each
        for each, low, high in varying
        if each.coverage >= least and not ((low <= even) & (even <= high)).any()
    ]
    levels: list[Level] = []
    for level in sorted(found, key=_merit, reverse=True):
        if not any(_are_alike(level.length, other.length) for other in levels) and level.repeats:
            levels.append(level)
    return sorted(levels, key=lambda level: -level.length)


def _merit(level: Level) -> float:
    """Its coverage, less that of half an iteration for each occurrence that comes too soon to be one.

    A kernel is a better anchor than a copy or a wait, which work outside the loop is more likely to have too.
    """
    regular, early = level.is_regular.sum() + 1, (level.lengths * ALIKE < level.length).sum()
    anchor = level.sequence[level.anchors[0] - level.is_pair : level.anchors[0] + 1]
    computes = (level.symbols.role[anchor] <= Role.GRAPH).all()
    doubts = (not computes) + (not level.is_even)
    return round(float(level.coverage * (1 - early / (2 * regular + early)) * MOSTLY**doubts), 6)

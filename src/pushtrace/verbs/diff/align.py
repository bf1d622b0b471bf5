"""Pairing the items of two sequences, in linear time.

difflib is quadratic on what programs send: a few distinct items, repeated for as long as they run.
"""

import itertools
import operator
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from pushtrace.trace.columns import Rows, any_by, rows_from
from pushtrace.trace.joins import groups_of
from pushtrace.verbs.diff.numbering import Numbers, joined

T = TypeVar("T")


class Pairing(NamedTuple, Generic[T]):
    pairs: list[tuple[T, T]]
    only_a: list[T]
    only_b: list[T]


class RowPairing(NamedTuple):
    a: Rows
    b: Rows
    """Row `b[i]` is paired with row `a[i]`."""
    only_a: Rows
    only_b: Rows


def align(a: Sequence[Hashable], b: Sequence[Hashable]) -> Iterator[tuple[int, int, int]]:
    """A long common subsequence, though not always the longest, as runs: two starts and a length."""
    i = j = 0
    while found := _next_agreement(a, b, i, j):
        i, j = found
        differ = map(operator.ne, map(a.__getitem__, range(i, len(a))), map(b.__getitem__, range(j, len(b))))
        length = next(itertools.compress(itertools.count(), differ), min(len(a) - i, len(b) - j))
        yield i, j, length
        i, j = i + length, j + length


def _next_agreement(a: Sequence[Hashable], b: Sequence[Hashable], i: int, j: int) -> tuple[int, int] | None:
    """Find where the two sides agree again. It reads only as far as it skips, so aligning stays linear."""
    if i == len(a) or j == len(b):
        return None
    seen_a: dict[Hashable, int] = {}
    seen_b: dict[Hashable, int] = {}
    for ahead in range(max(len(a) - i, len(b) - j)):
        x, y, found = i + ahead, j + ahead, []
        if x < len(a):
            seen_a.setdefault(a[x], x)
        if y < len(b):
            seen_b.setdefault(b[y], y)
            if b[y] in seen_a:
                found.append((seen_a[b[y]], y))
        if x < len(a) and a[x] in seen_b:
            found.append((x, seen_b[a[x]]))
            if y < len(b) and a[x] == b[y]:
                found.append((x, y))
        if found:
            # Among repeats, only the lengths that remain tell a replacement from an insertion.
            return min(found, key=lambda at: abs((len(a) - at[0]) - (len(b) - at[1])))
    return None


def in_turn(a: Iterable[tuple[int, Hashable]], b: Iterable[tuple[int, Hashable]]) -> dict[int, int]:
    """Pair the nth index of each key in `a` with the nth in `b`. Each side is indexes with their keys."""
    waiting: dict[Hashable, deque[int]] = defaultdict(deque)
    for j, key in b:
        waiting[key].append(j)
    return {i: queue.popleft() for i, key in a if (queue := waiting.get(key))}


def pair_up(a: Sequence[T], b: Sequence[T], keys: Iterable[Callable[[T], Hashable]]) -> Pairing[T]:
    """Pair the items of two short lists that have equal keys, trying each key on what the one before left."""
    pairs: list[tuple[T, T]] = []
    for key in keys:
        if not (a and b):
            break
        keys_a, keys_b = list(map(key, a)), list(map(key, b))
        partners = {i + n: j + n for i, j, length in align(keys_a, keys_b) for n in range(length)}
        partners |= in_turn(_without(keys_a, partners), _without(keys_b, partners.values()))
        pairs += ((a[i], b[j]) for i, j in partners.items())
        a = [item for _, item in _without(a, partners)]
        b = [item for _, item in _without(b, partners.values())]
    return Pairing(pairs, list(a), list(b))


def _without(items: Sequence[T], indexes: Iterable[int]) -> list[tuple[int, T]]:
    taken = set(indexes)
    return [(index, item) for index, item in enumerate(items) if index not in taken]


def aligned_rows(a: Numbers, b: Numbers) -> tuple[Rows, Rows]:
    """`align` for two columns: the rows of the common subsequence in each."""
    starts_a, starts_b, lengths = np.array(list(align(a.data, b.data)), np.intp).reshape(-1, 3).T
    return rows_from(starts_a, lengths), rows_from(starts_b, lengths)


def _free_rows_by_key(keys: Numbers, taken: Rows) -> Rows:
    rows = np.flatnonzero((keys >= 0) & ~any_by(taken, len(keys)))
    return rows[np.argsort(keys[rows], kind="stable")]


def rows_in_turn(a: Numbers, b: Numbers, taken_a: Rows, taken_b: Rows) -> tuple[Rows, Rows]:
    """`in_turn` for the rows of two columns that are not taken. A negative key equals nothing."""
    rows_a, rows_b = _free_rows_by_key(a, taken_a), _free_rows_by_key(b, taken_b)
    keys_a, keys_b = a[rows_a], b[rows_b]
    partners = np.searchsorted(keys_b, keys_a) + np.arange(len(keys_a)) - np.searchsorted(keys_a, keys_a)
    found = np.flatnonzero(partners < np.searchsorted(keys_b, keys_a, "right"))
    found = found[np.argsort(rows_a[found])]
    return rows_a[found], rows_b[partners[found]]


def pair_rows(
    keys: Iterable[tuple[NDArray[Any], NDArray[Any]]], threads_a: NDArray[Any], threads_b: NDArray[Any]
) -> RowPairing:
    """`pair_up` for two tables, with each key as a column of both. A negative key equals nothing.

    Order holds only within a thread, and threads need not have the same ids on both sides.
    """
    only_a, only_b = np.arange(len(threads_a)), np.arange(len(threads_b))
    paired_a, paired_b = [], []
    for a, b in keys:
        rows_a, rows_b = _partners(a[only_a], b[only_b], threads_a[only_a], threads_b[only_b])
        paired_a.append(only_a[rows_a])
        paired_b.append(only_b[rows_b])
        only_a, only_b = np.delete(only_a, rows_a), np.delete(only_b, rows_b)
        if not (len(only_a) and len(only_b)):
            break
    return RowPairing(joined(paired_a), joined(paired_b), only_a, only_b)


def _rows_of_threads(keys: Numbers, threads: Numbers) -> list[Rows]:
    """The rows that have a key, with the busiest thread first."""
    rows = np.flatnonzero(keys >= 0)
    return sorted((rows[group] for group in groups_of(threads[rows])), key=len, reverse=True)


def _partners(a: Numbers, b: Numbers, threads_a: Numbers, threads_b: Numbers) -> tuple[Rows, Rows]:
    rows_a, rows_b = _rows_of_threads(a, threads_a), _rows_of_threads(b, threads_b)
    equal = in_turn(
        enumerate(a[rows].tobytes() for rows in rows_a), enumerate(b[rows].tobytes() for rows in rows_b)
    )
    pairs = [(rows_a[i], rows_b[j]) for i, j in equal.items()]
    for (_, x), (_, y) in zip(_without(rows_a, equal), _without(rows_b, equal.values()), strict=False):
        in_x, in_y = aligned_rows(a[x], b[y])
        pairs.append((x[in_x], y[in_y]))
    taken_a, taken_b = joined(x for x, _ in pairs), joined(y for _, y in pairs)
    # What is left may have moved, or gone to another thread.
    moved_a, moved_b = rows_in_turn(a, b, taken_a, taken_b)
    return np.append(taken_a, moved_a), np.append(taken_b, moved_b)

"""Joins and groupings on columns that several verbs use."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pushtrace.trace.columns import Rows, distinct, lookup, stable_order


def mapped(column: NDArray[Any], value_of: Callable[[int], int]) -> NDArray[np.int64]:
    """Apply a function to a column, calling it once for each distinct value, from the least."""
    firsts, groups = distinct(column)
    values, order = np.empty(len(firsts), np.int64), np.argsort(column[firsts])
    values[order] = list(map(value_of, column[firsts[order]].tolist()))
    return values[groups]


def groups_of(*columns: NDArray[Any]) -> list[Rows]:
    """The rows of each group that has the same values in these columns, in order of appearance."""
    groups = distinct(*columns)[1]
    return np.split(stable_order(groups), np.cumsum(np.bincount(groups)))[:-1]


def find_in_sorted(keys: NDArray[Any], wanted: NDArray[Any]) -> Rows:
    """The row of `keys` that has each wanted value, or -1."""
    wanted = wanted.astype(keys.dtype, copy=False)
    rows = np.searchsorted(keys, wanted)
    return np.where(np.searchsorted(keys, wanted, "right") > rows, rows, -1)


def find(keys: NDArray[Any], wanted: NDArray[Any]) -> Rows:
    """`find_in_sorted` for keys in any order."""
    order = np.argsort(keys, kind="stable")
    return lookup(order, find_in_sorted(keys[order], wanted), -1)

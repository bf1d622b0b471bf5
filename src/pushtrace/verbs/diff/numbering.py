"""Giving each distinct thing one number, so that a run is a few arrays of numbers."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from pushtrace.trace.columns import Rows, distinct_keys, rows_from

Numbers = NDArray[np.int64]
NO_NUMBER = -1
_Item = TypeVar("_Item", bound=Hashable)


class Keys(NamedTuple):
    """A key for each row: the row of `values`, or with bounds `values[bounds[row] : bounds[row + 1]]`."""

    values: NDArray[Any]
    bounds: Numbers | None = None

    def at(self, row: int) -> NDArray[Any]:
        if self.bounds is None:
            return self.values[row : row + 1]
        return self.values[self.bounds[row] : self.bounds[row + 1]]


class Numbering(Generic[_Item]):
    """Numbers items from 0, in the order in which they come. Both sides of a comparison share one."""

    def __init__(self, *first_items: _Item) -> None:
        self.items = list(first_items)
        self._by_item = {item: number for number, item in enumerate(first_items)}
        self._by_key: dict[bytes, int] = {}
        self._columns: dict[object, Numbers] = {}

    def __getitem__(self, number: int) -> _Item:
        return self.items[number]

    def number(self, item: _Item) -> int:
        number = self._by_item.setdefault(item, len(self.items))
        if number == len(self.items):
            self.items.append(item)
        return number

    def of_rows(self, keys: Keys, make: Callable[[int], _Item]) -> Numbers:
        """The number of each row's item. `make` is called only for the first row that has a new key.

        A key must hold all that its item depends on. Several keys may give the same item.
        """
        firsts, groups = distinct_keys(*keys)
        numbers = []
        for row in firsts.tolist():
            if (key := keys.at(row).tobytes()) not in self._by_key:
                self._by_key[key] = self.number(make(row))
            numbers.append(self._by_key[key])
        return np.array(numbers, np.int64)[groups]

    def column(self, value_of: Callable[[_Item], int]) -> Numbers:
        """A value for each number. The values of each function are kept, so do not pass a lambda."""
        known = self._columns.get(value_of, np.empty(0, np.int64))
        if len(known) < len(self.items):
            new = np.fromiter(map(value_of, self.items[len(known) :]), np.int64)
            known = self._columns[value_of] = np.append(known, new)
        return known


def run_keys(columns: Sequence[NDArray[Any]], values: NDArray[Any], counts: NDArray[Any]) -> Keys:
    """A row's key is its value in each column, and the next `counts[row]` of `values`."""
    bounds = np.append(0, np.cumsum(counts + len(columns)))
    words = np.empty(bounds[-1], np.int64)
    for index, column in enumerate(columns):
        words[bounds[:-1] + index] = column
    words[rows_from(bounds[:-1] + len(columns), counts)] = values
    return Keys(words, bounds)


def joined(arrays: Iterable[Rows]) -> Rows:
    return np.concatenate([np.empty(0, np.intp), *arrays])

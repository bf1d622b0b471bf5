"""Disjoint ranges of addresses, each with a value."""

from bisect import bisect_left, bisect_right
from typing import Generic, TypeVar

T = TypeVar("T")


class Ranges(Generic[T]):
    def __init__(self) -> None:
        self._starts: list[int] = []
        self._items: list[tuple[int, T]] = []
        """The end and the value of each range."""

    def __len__(self) -> int:
        return len(self._starts)

    def get(self, address: int) -> T | None:
        index = bisect_right(self._starts, address) - 1
        return self._items[index][1] if index >= 0 and address < self._items[index][0] else None

    def first_hole(self, start: int, size: int) -> int | None:
        """The first of these addresses that no range holds."""
        index, address = bisect_right(self._starts, start) - 1, start
        while address < start + size:
            if not (
                0 <= index < len(self._starts) and self._starts[index] <= address < self._items[index][0]
            ):
                return address
            address, index = self._items[index][0], index + 1
        return None

    def put(self, start: int, size: int, value: T) -> None:
        """It replaces whatever it overlaps."""
        if size > 0:
            self.remove(start, size)
            index = bisect_left(self._starts, start)
            self._starts.insert(index, start)
            self._items.insert(index, (start + size, value))

    def remove(self, start: int, size: int) -> list[T]:
        """Returns the values of the ranges that it touched."""
        stop = start + size
        first, last = bisect_right(self._starts, start), bisect_left(self._starts, stop)
        if first and self._items[first - 1][0] > start:
            first -= 1
        if first >= last or size <= 0:
            return []
        touched = [value for _, value in self._items[first:last]]
        remains = [
            (self._starts[first], start, self._items[first][1]),
            (stop, *self._items[last - 1]),
        ]
        remains = [piece for piece in remains if piece[0] < piece[1]]
        self._starts[first:last] = [low for low, _, _ in remains]
        self._items[first:last] = [(high, value) for _, high, value in remains]
        return touched

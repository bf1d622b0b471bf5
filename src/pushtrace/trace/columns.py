"""The type of every table that the core gives: rows of one C structure, read as NumPy columns."""

import collections
import functools
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pushtrace.trace.core import library

Bool = Annotated[NDArray[np.bool_], "?"]
U8 = Annotated[NDArray[np.uint8], "u1"]
I32 = Annotated[NDArray[np.int32], "i4"]
I64 = Annotated[NDArray[np.int64], "i8"]
U64 = Annotated[NDArray[np.uint64], "u8"]
"""Only for addresses, handles and values. NumPy turns a mix of these and signed integers into floats."""
I64x3 = Annotated[NDArray[np.int64], "3i8"]
I64x6 = Annotated[NDArray[np.int64], "6i8"]


@functools.cache
def _row_maker(name: str, columns: tuple[str, ...]) -> Callable[[Any], Any]:
    row: Any = collections.namedtuple(name, columns)  # type: ignore[misc]
    return cast("Callable[[Any], Any]", row._make)


class Columns:
    """A subclass declares its columns as annotations. `table[rows]` takes a slice, a mask or row numbers."""

    dtype: ClassVar[np.dtype[np.void]]

    def __init_subclass__(cls) -> None:
        columns = cls.__annotations__.items()
        cls.dtype = np.dtype([(name, typing.get_args(kind)[1]) for name, kind in columns], align=True)

    def __init__(self, rows: NDArray[np.void] | None = None) -> None:
        self.rows = np.empty(0, self.dtype) if rows is None else rows

    @classmethod
    def of(cls, **columns: ArrayLike) -> Self:
        """The first column gives the number of rows. Those that are left out are 0."""
        rows = np.zeros(np.shape(next(iter(columns.values())))[0], cls.dtype)
        for name, values in columns.items():
            rows[name] = values
        return cls(rows)

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        """Columns that refer to rows of another table keep the numbers that they had in their own batch."""
        # NumPy would copy rows field by field.
        opaque = [table.rows.view(f"V{cls.dtype.itemsize}") for table in tables]
        return cls(np.concatenate(opaque).view(cls.dtype) if tables else None)

    def tuples(self) -> Iterator[Any]:
        """Each row as a named tuple, for code that takes them one by one."""
        return map(_row_maker(type(self).__name__, self.dtype.names or ()), self.rows.tolist())

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice | NDArray[Any] | list[int]) -> Self:
        if isinstance(rows, slice):
            return type(self)(self.rows[rows])
        chosen = np.asarray(rows)
        numbers = np.flatnonzero(chosen) if chosen.dtype == bool else chosen.astype(np.intp)
        return type(self)(self.rows.take(numbers))

    if not typing.TYPE_CHECKING:

        def __getattr__(self, name: str) -> NDArray[Any]:
            """A column is made contiguous on its first use, since queries pass over it many times."""
            if name not in self.dtype.fields:
                raise AttributeError(f"{type(self).__name__} has no column {name!r}")
            column = self.__dict__[name] = np.ascontiguousarray(self.rows[name])
            return column


Rows = NDArray[np.intp]
Mask = NDArray[np.bool_]


def rows_from(firsts: NDArray[Any], counts: NDArray[Any]) -> Rows:
    """All rows of several runs, one run after another: `firsts[i]` and the `counts[i] - 1` after it."""
    ends = np.cumsum(counts, dtype=np.intp)
    rows: Rows = np.repeat(firsts - (ends - counts), counts) + np.arange(ends[-1] if len(ends) else 0)
    return rows


def any_by(rows: NDArray[Any], count: int) -> Mask:
    """A mask of `count` rows that is true at these. A row of -1 is no row."""
    mask = np.zeros(count + 1, bool)
    mask[rows] = True
    return mask[:count]


def is_among(column: NDArray[np.uint8], members: Sequence[int]) -> Mask:
    """`np.isin` for a column of an enumeration, in a tenth of its time."""
    return any_by(np.array(members, np.intp), 256).take(column)


def lookup(column: NDArray[Any], rows: NDArray[Any], missing: int | bool) -> NDArray[Any]:
    """A join: the column's value at each of `rows`, and `missing` where that is -1."""
    values: NDArray[Any] = np.append(column, np.array(missing, column.dtype)).take(rows)
    return values


def sum_by(groups: NDArray[Any], values: NDArray[Any], count: int) -> NDArray[np.int64]:
    """The exact total of `values` for each group from 0 up to `count`."""
    totals = np.zeros(count, np.int64)
    np.add.at(totals, groups, values.astype(np.int64, copy=False))
    return totals


def running_total(values: NDArray[Any], restarts: Mask) -> NDArray[np.int64]:
    """The total up to and with each row, from the latest row at which `restarts` is true."""
    totals = np.cumsum(values, dtype=np.int64)
    since: NDArray[np.int64] = totals - np.append(0, (totals - values)[restarts])[np.cumsum(restarts)]
    return since


def previous(column: NDArray[Any], first: int | bool) -> NDArray[Any]:
    """For each row, the value of the row before it."""
    return np.append(np.array(first, column.dtype), column)[:-1]


def latest_where(mask: Mask) -> Rows:
    """For each row, the latest row up to it at which the mask is true, or -1."""
    return np.maximum.accumulate(np.where(mask, np.arange(len(mask)), -1))


def next_where(mask: Mask) -> Rows:
    """For each row, the first row from it on at which the mask is true, or -1."""
    from_end = latest_where(mask[::-1])[::-1]
    return np.where(from_end < 0, -1, len(mask) - 1 - from_end)


def next_alike(column: NDArray[Any]) -> Rows:
    """For each row, the next row that has the same value, or -1."""
    order = stable_order(column)
    following = np.full(len(column), -1)
    following[order[:-1]] = np.where(column[order[:-1]] == column[order[1:]], order[1:], -1)
    return following


def _narrowed(numbers: NDArray[Any]) -> NDArray[Any]:
    """NumPy sorts small integers in linear time, but only if their type is small too."""
    is_small = len(numbers) and numbers.min() >= -(1 << 15) and numbers.max() < 1 << 15
    return numbers.astype(np.int16) if is_small else numbers


def stable_order(column: NDArray[Any]) -> Rows:
    """The rows by rising value. Those with the same value keep their order."""
    return np.argsort(_narrowed(column), kind="stable")


def rows_by_value(column: NDArray[Any]) -> Iterator[tuple[int, Rows]]:
    """Each distinct value, from the least, with its rows in their order."""
    order = stable_order(column)
    ordered = column[order]
    firsts = np.flatnonzero(np.append(len(column) > 0, ordered[1:] != ordered[:-1]))
    return zip(ordered[firsts].tolist(), np.split(order, firsts)[1:], strict=True)


def distinct_keys(keys: NDArray[Any], bounds: NDArray[Any] | None = None) -> tuple[Rows, Rows]:
    """`distinct` for the rows of a matrix, or for the runs `keys[bounds[i] : bounds[i + 1]]`."""
    keys, count = np.ascontiguousarray(keys), len(keys) if bounds is None else len(bounds) - 1
    places = None if bounds is None else (bounds * keys.itemsize).astype(np.uint64).ctypes
    firsts, groups = np.empty(count, np.int64), np.empty(count, np.int64)
    found = library().core_group_keys(keys.ctypes, keys.nbytes, places, count, firsts.ctypes, groups.ctypes)
    return firsts[:found].copy(), groups


def distinct(*columns: NDArray[Any]) -> tuple[Rows, Rows]:
    """Groups rows by their values in these integer columns, numbering the groups in order of appearance.

    It gives the first row of each group, and the group of each row.
    """
    return distinct_keys(np.stack(columns, axis=1, dtype=np.int64))

"""What a step costs, by cause, kernel, line and API."""

import enum
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pushtrace.trace.columns import Rows, distinct, lookup
from pushtrace.verbs.diff.sends import plain_name
from pushtrace.verbs.diff.time.noise import Measure, middle_half, spreads, standard_errors
from pushtrace.verbs.diff.time.profile import Profile, Sums
from pushtrace.verbs.explain.account.causes import Cause

_MOST_STEPS = 256
"""If a kind has more steps, a random sample of this many is measured."""


class By(enum.Enum):
    """The tables of `Costs`. The keys of each are tuples of what its name lists."""

    CAUSE_NS = enum.auto()
    CAUSE_LINE_NS = enum.auto()
    CAUSE_API_CALLS = enum.auto()
    KERNEL_NS = enum.auto()
    KERNEL_LAUNCHES = enum.auto()
    LINE_NS = enum.auto()
    """Its kernels' time, and the time that its calls lose."""
    LINE_HOST_NS = enum.auto()
    LINE_CALLS = enum.auto()
    LINE_KERNEL_LAUNCHES = enum.auto()
    LINE_API_CALLS = enum.auto()
    API_NS = enum.auto()
    API_CALLS = enum.auto()
    API_SENDING_CALLS = enum.auto()


Measures = dict[tuple[Any, ...], Measure]


@dataclass(frozen=True)
class Costs:
    steps: int
    """How many steps its spread is known from."""
    duration: Measure
    tables: dict[By, Measures]


class _Column(NamedTuple):
    values: NDArray[Any]
    name_of: Callable[[int], Hashable]
    """Rows for which it gives None are left out."""


class _Amounts(NamedTuple):
    """Each array has an element for each amount."""

    table: By
    slots: Rows
    amounts: NDArray[Any]
    keys: tuple[_Column, ...]


def _amounts(profile: Profile, slots: Rows) -> Iterator[_Amounts]:
    """`slots` has a number for each period that is wanted, and -1 for the others."""
    catalog = profile.catalog

    def wanted(sums: Sums) -> tuple[Sums, Rows]:
        own = lookup(slots, sums.period, -1)
        return sums[own >= 0], own[own >= 0]

    def lines(stacks: NDArray[Any]) -> _Column:
        return _Column(stacks, lambda stack: profile.site_of(stack) if stack >= 0 else None)

    def apis(signatures: NDArray[Any]) -> _Column:
        return _Column(signatures, lambda row: plain_name(catalog.signatures[row].name))

    rows = np.flatnonzero(slots >= 0)
    causes = _Column(np.tile(np.arange(len(Cause)), len(rows)), Cause)
    yield _Amounts(By.CAUSE_NS, slots[rows].repeat(len(Cause)), profile.amounts_ns[rows].ravel(), (causes,))

    calls, own = wanted(profile.calls)
    api, line = apis(calls.signature), lines(calls.stack)
    yield _Amounts(By.API_NS, own, calls.time_ns, (api,))
    yield _Amounts(By.API_CALLS, own, calls.members, (api,))
    yield _Amounts(By.API_SENDING_CALLS, own, calls.count, (api,))
    yield _Amounts(By.LINE_HOST_NS, own, calls.time_ns, (line,))
    yield _Amounts(By.LINE_CALLS, own, calls.members, (line,))
    yield _Amounts(By.LINE_API_CALLS, own, calls.members, (line, api))

    calls, own = wanted(profile.causes)
    yield _Amounts(By.CAUSE_API_CALLS, own, calls.count, (_Column(calls.cause, Cause), apis(calls.signature)))

    runs, of_runs = wanted(profile.kernels)
    kernel = _Column(runs.kernel, catalog.texts.__getitem__)
    yield _Amounts(By.KERNEL_NS, of_runs, runs.time_ns, (kernel,))
    yield _Amounts(By.KERNEL_LAUNCHES, of_runs, runs.count, (kernel,))
    yield _Amounts(By.LINE_KERNEL_LAUNCHES, of_runs, runs.members, (lines(runs.stack), kernel))

    losses, own = wanted(profile.losses)
    own, amounts_ns = np.append(own, of_runs), np.append(losses.time_ns, runs.time_ns)
    line = lines(np.append(losses.stack, runs.stack))
    causes = _Column(np.append(losses.cause, np.full(len(runs), Cause.KERNELS)), Cause)
    yield _Amounts(By.LINE_NS, own, amounts_ns, (line,))
    yield _Amounts(By.CAUSE_LINE_NS, own, amounts_ns, (causes, line))


def _tabulated(each: _Amounts, count: int) -> tuple[list[tuple[Any, ...]], NDArray[np.float64]]:
    """The keys, and a matrix with a row for each of `count` slots and a column for each key."""
    firsts, groups = distinct(*(column.values for column in each.keys))
    order = np.lexsort([column.values[firsts] for column in reversed(each.keys)])
    names = zip(
        *(map(column.name_of, column.values[firsts[order]].tolist()) for column in each.keys), strict=True
    )
    numbers: dict[tuple[Any, ...], int] = {}
    merged = np.empty(len(firsts), np.intp)
    merged[order] = [numbers.setdefault(name, len(numbers)) for name in names]
    cells = np.bincount(each.slots * len(numbers) + merged[groups], each.amounts, count * len(numbers))
    matrix = cells.reshape(count, len(numbers)).astype(np.float64)
    kept = [name for name, number in numbers.items() if None not in name and matrix[:, number].any()]
    return kept, matrix[:, [numbers[name] for name in kept]]


def _costs(
    profile: Profile,
    slots: Rows,
    steps: int,
    measure: Callable[[NDArray[Any]], tuple[NDArray[Any], NDArray[Any]]],
) -> Costs:
    """`measure` gives the value and the error of each column of a matrix that has a row for each slot."""
    count, tables = int(slots.max(initial=0)) + 1, {}
    for each in _amounts(profile, slots):
        keys, matrix = _tabulated(each, count)
        values, errors = measure(matrix)
        tables[each.table] = dict(zip(keys, map(Measure, values.tolist(), errors.tolist()), strict=True))
    durations_ns = np.bincount(slots[slots >= 0], profile.periods.duration_ns[slots >= 0], count)
    return Costs(steps, Measure(*(float(each[0]) for each in measure(durations_ns[:, None]))), tables)


def _sample(profile: Profile, rows: Rows) -> tuple[Rows, Rows]:
    """A slot for each period, and the slots of the middle half."""
    # A stride could fall in with something that comes in every nth step.
    rows = np.random.default_rng(0).permutation(rows)[:_MOST_STEPS]
    slots = np.full(len(profile.periods), -1)
    slots[rows] = np.arange(len(rows))
    return slots, middle_half(profile.periods.duration_ns[rows])


def typical_costs(profile: Profile, rows: Rows) -> Costs:
    """Of a typical one of these periods. It is as long as their median, and its causes add up to that."""
    slots, middle = _sample(profile, rows)
    costs = _costs(
        profile,
        slots,
        len(rows),
        lambda matrix: (matrix[middle].mean(axis=0), standard_errors(spreads(matrix, middle), len(rows))),
    )
    median_ns = float(np.median(profile.periods.duration_ns[rows]))
    scale = median_ns / costs.duration.value
    causes = {key: each._replace(value=each.value * scale) for key, each in costs.tables[By.CAUSE_NS].items()}
    return Costs(len(rows), costs.duration._replace(value=median_ns), costs.tables | {By.CAUSE_NS: causes})


def costs_of_one(profile: Profile, row: int, alike: Rows) -> Costs:
    """Of one period, with the spread of those that are `alike`."""
    slots, middle = _sample(profile, alike)
    count = int(slots.max()) + 1
    slots[row] = own = slots[row] if slots[row] >= 0 else count
    return _costs(profile, slots, len(alike), lambda matrix: (matrix[own], spreads(matrix[:count], middle)))


def total_costs(profile: Profile, rows: Rows) -> Costs:
    """Of these periods together, with no spread."""
    slots = np.full(len(profile.periods), -1)
    slots[rows] = 0
    return _costs(profile, slots, 1, lambda matrix: (matrix[0], 0 * matrix[0]))


def excess_costs(profile: Profile, slow: Rows, typical: Costs, steps: int) -> Costs:
    """What the `slow` periods cost beyond as many typical ones, shared out over `steps`."""

    def excess(total: Measure, usual: Measure) -> Measure:
        return Measure((total.value - len(slow) * usual.value) / steps)

    total, nothing = total_costs(profile, slow), Measure()
    tables = {
        by: {key: excess(own.get(key, nothing), usual.get(key, nothing)) for key in own | usual}
        for by, own in total.tables.items()
        for usual in [typical.tables[by]]
    }
    return Costs(max(len(slow), 1), excess(total.duration, typical.duration), tables)

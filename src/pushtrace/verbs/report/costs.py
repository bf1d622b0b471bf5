"""The costs view: the tables of `stats`, with bars."""

import heapq
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pushtrace.text.units import duration, measured_duration, size
from pushtrace.trace.call_sites import site_name
from pushtrace.verbs.report.contents import ShownProcess
from pushtrace.verbs.report.links import search_link
from pushtrace.verbs.stats.gpu_time import GpuTime
from pushtrace.verbs.stats.row_text import gpu_time_text, row_name
from pushtrace.verbs.stats.rows import Grouping, Row
from pushtrace.verbs.stats.totals import Totals

MOST_ROWS = 50
"""A table has the rows that are among this many costliest by bytes, by host time or by GPU time."""
_TITLES: dict[Grouping, str] = {
    "kernel": "By kernel",
    "line": "By line",
    "range": "By innermost range",
    "api": "By driver function",
}
"""In the order in which they are shown."""


class Cell(NamedTuple):
    text: str
    order: int
    """What its column is sorted by. The first column is sorted by its text."""
    share: float | None = None
    """The length of its bar."""
    target: str | None = None


class Table(NamedTuple):
    title: str
    columns: dict[str, list[Cell]]
    remark: str | None = None
    sorted_by: str | None = None
    """The column by which the rows descend at first."""

    @property
    def rows(self) -> list[tuple[Cell, ...]]:
        return list(zip(*self.columns.values(), strict=True))


def _bars(values: Sequence[int], unit: Callable[[int], str]) -> list[Cell]:
    most = max([1, *values])
    return [Cell(unit(value) if value else "", value, max(value, 0) / most) for value in values]


def counts(values: Sequence[int]) -> list[Cell]:
    return [Cell(f"{value:,}" if value else "", value) for value in values]


def sizes(values: Sequence[int]) -> list[Cell]:
    return _bars(values, size)


def durations(values: Sequence[int]) -> list[Cell]:
    return _bars(values, duration)


def gpu_durations(values: Sequence[int]) -> list[Cell]:
    return _bars(values, measured_duration)


def _gpu_times(times: Sequence[GpuTime | None]) -> list[Cell]:
    bars = gpu_durations([time.total_ns if time else 0 for time in times])
    return [bar._replace(text=gpu_time_text(time)) for bar, time in zip(bars, times, strict=True)]


def _medians(rows: Sequence[Row]) -> list[Cell]:
    spreads = [row.gpu_spread or (0, 0) for row in rows]
    return [Cell(measured_duration(each[0]) if any(each) else "", each[0]) for each in spreads]


def _each(totals: Sequence[int], rows: Sequence[Row], unit: Callable[[int], str]) -> list[Cell]:
    calls = (row.count - row.in_graphs for row in rows)
    means = (round(total / count) if count else 0 for total, count in zip(totals, calls, strict=True))
    return [Cell(unit(mean) if mean else "", mean) for mean in means]


def _search(shown: ShownProcess, by: Grouping, row: Row) -> str | None:
    """A link to exactly the calls that the row counts, if it counts any."""
    if not row.count:
        return None
    if by == "range":
        return search_link(shown.index, innermost=row.range)
    if row.site:
        return search_link(shown.index, line=site_name(row.site))
    if by == "line":
        return search_link(shown.index, line=None, thread=row.thread)
    if row.kernel:
        return search_link(shown.index, kernel=shown.kernel_names[row.kernel])
    if any(each.api == row.api and each.count != row.count for each in shown.totals["api"].rows):
        return search_link(shown.index, api=row.api, kernel=None)
    return search_link(shown.index, api=row.api)


def _costliest(rows: Sequence[Row]) -> tuple[list[Row], list[Row]]:
    """The rows to show, and the others."""
    costs: tuple[Callable[[Row], int], ...] = (
        lambda row: row.bytes,
        lambda row: row.host_ns,
        lambda row: row.gpu_ns or 0,
    )
    shown = {id(row) for cost in costs for row in heapq.nlargest(MOST_ROWS, rows, key=cost)}
    return [row for row in rows if id(row) in shown], [row for row in rows if id(row) not in shown]


def _sum_of(rows: Sequence[Row]) -> Row:
    return Row(
        count=sum(row.count for row in rows),
        in_graphs=sum(row.in_graphs for row in rows),
        entries=sum(row.entries for row in rows),
        bytes=sum(row.bytes for row in rows),
        host_ns=sum(row.host_ns for row in rows),
        gpu=sum((row.gpu for row in rows if row.gpu), GpuTime()),
    )


def _table(shown: ShownProcess, totals: Totals) -> Table:
    """Rows that are not shown are summed in one, so the columns add up to the totals."""
    by, (rows, others) = totals.by, _costliest(totals.rows)
    named = [(row_name(row, by, shown.kernel_names), _search(shown, by, row), row) for row in rows]
    for row in totals.unattributed:
        label = row_name(row, by, {})
        named.append((label, search_link(shown.index, api=label.strip("()")), row))
    is_by_gpu_time = totals.gpu is not None and by != "api"
    named.sort(key=lambda each: (each[2].gpu_ns or 0 if is_by_gpu_time else 0, each[2].host_ns), reverse=True)
    if others:
        named.append((f"({len(others):,} more)", None, _sum_of(others)))
    rows = [row for _, _, row in named]
    columns = {
        "name": [Cell(name, place, target=target) for place, (name, target, _) in enumerate(named)],
        "runs or calls" if by == "kernel" else "calls": counts([row.count for row in rows]),
    }
    if totals.gpu is not None:
        columns["GPU time"] = _gpu_times([row.gpu for row in rows])
        if by == "kernel":
            columns["median"] = _medians(rows)
        if any(row.gpu_inclusive != row.gpu for row in totals.rows):
            columns["with nested"] = _gpu_times([row.gpu_inclusive for row in rows])
    sent, host_ns = [row.bytes for row in rows], [row.host_ns for row in rows]
    columns |= {
        "host time": durations(host_ns),
        "time a call": _each(host_ns, rows, duration),
        "entries": counts([row.entries for row in rows]),
        "bytes": sizes(sent),
        "bytes a call": _each(sent, rows, size),
    }
    remarks = [f"pushtrace stats --by {by} --json lists every row."] * bool(others)
    if any(row.thread is not None for row in rows):
        remarks.append(
            "A call has no site if its stack has no line of the program, as in PyTorch's backward pass."
        )
    return Table(_TITLES[by], columns, " ".join(remarks), "GPU time" if is_by_gpu_time else "host time")


def tables_of(shown: ShownProcess) -> list[Table]:
    present = (shown.totals[by] for by in _TITLES if by in shown.totals)
    return [_table(shown, totals) for totals in present if totals.rows or totals.entries]

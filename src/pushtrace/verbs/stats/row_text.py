"""The rows of `stats`, as a table."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from pushtrace.text.names import short_names
from pushtrace.text.tables import table_lines
from pushtrace.text.terminal import printable
from pushtrace.text.units import duration, measured_duration, percent, size
from pushtrace.trace.call_sites import site_name
from pushtrace.verbs.stats.gpu_time import GpuTime
from pushtrace.verbs.stats.rows import Grouping, Row
from pushtrace.verbs.stats.totals import Totals

_MOST_SILENT_ROWS = 8
_WIDTH = 100
_NARROWEST_NAME = 40
_HOST_KEYS = ("entries", "bytes", "host_ns", "in_graphs")
"""The table of kernels' GPU times does not show these, so sorting by one gives the table that does."""

_Columns = dict[str, Callable[[Row], str]]


def _graph_note(row: Row) -> str:
    return f" ({row.in_graphs:,} in graphs)" if row.in_graphs else ""


def row_name(row: Row, by: Grouping, kernel_names: Mapping[str, str]) -> str:
    """`kernel_names` is the result of `short_names`."""
    if row.kernel is not None:
        return kernel_names[row.kernel] + _graph_note(row)
    if row.api is None and by == "range":
        return "(no range)" if row.range is None else printable(row.range)
    if row.api is None:
        return printable(site_name(row.site)) if row.site else f"(no call site, on thread {row.thread})"
    if by == "kernel" and row.api.startswith(("cuLaunchKernel", "cuLaunchCooperativeKernel")):
        what = "the driver's own work, or unnamed" if row.gpu else "captured, failed or unnamed"
        return f"{printable(row.api)} ({what})"
    return printable(row.api) + " (the driver's own work)" * bool(row.is_driver_work and row.gpu)


def gpu_time_text(time: GpuTime | None) -> str:
    if not time:
        return ""
    return "≥ " * bool(time.untimed) + measured_duration(time.total_ns) if time.timed else "unknown"


def _count(row: Row) -> str:
    return f"{row.count:,}" if row.count else ""


def _gpu_columns(whole: GpuTime) -> _Columns:
    return {
        "GPU time": lambda row: gpu_time_text(row.gpu),
        "share": lambda row: percent(row.gpu.total_ns, whole.total_ns) if row.gpu and row.gpu.timed else "",
    }


def _kernel_columns(whole: GpuTime) -> _Columns:
    return _gpu_columns(whole) | {
        "count": lambda row: "" if row.is_driver_work else _count(row),
        "median": lambda row: measured_duration(row.gpu_spread.median) if row.gpu_spread else "",
        "p99": lambda row: measured_duration(row.gpu_spread.p99) if row.gpu_spread else "",
    }


def _host_columns(totals: Totals) -> _Columns:
    columns: _Columns = {
        "count" if totals.by == "kernel" else "calls": _count,
        "entries": lambda row: f"{row.entries:,}",
        "bytes": lambda row: size(row.bytes),
        "per call": lambda row: (
            size(round(row.bytes / max(row.count - row.in_graphs, 1))) if row.count else ""
        ),
        "host time": lambda row: duration(row.host_ns) if row.count else "",
    }
    if totals.gpu is not None:
        if totals.by != "api":
            del columns["per call"]
        columns |= _gpu_columns(totals.gpu)
        if any(row.gpu_inclusive != row.gpu for row in totals.rows):
            columns["with nested"] = lambda row: gpu_time_text(row.gpu_inclusive)
    if totals.by == "range":
        columns["entered"] = lambda row: f"{row.entered:,}" if row.entered else ""
    return columns


def _table(rows: list[Row], columns: _Columns, by: Grouping) -> list[str]:
    """Kernels' names get the room that the numbers leave."""
    cells = [list(columns), *([cell(row) for cell in columns.values()] for row in rows)]
    taken = sum(max(map(len, column)) + 2 for column in zip(*cells, strict=True))
    room = _WIDTH - taken - max((len(_graph_note(row)) for row in rows), default=0)
    kernel_names = short_names((row.kernel for row in rows if row.kernel), max(room, _NARROWEST_NAME))
    names = [by, *(row_name(row, by, kernel_names) for row in rows)]
    return table_lines(
        ([*line, name] for line, name in zip(cells, names, strict=True)), ">" * len(columns) + "<"
    )


def row_lines(totals: Totals, sort: str | None) -> list[str]:
    by, unattributed = totals.by, totals.unattributed
    if by == "kernel" and totals.gpu is not None and sort not in _HOST_KEYS:
        rows = [replace(row, in_graphs=0) for row in totals.rows + unattributed if row.kernel or row.gpu]
        return _table(rows, _kernel_columns(totals.gpu), by)
    silent = [row for row in totals.rows if not (row.entries or row.kernel or row.gpu_inclusive)]
    rest = silent[_MOST_SILENT_ROWS:]
    # Without --sort, the rows that sent nothing come last.
    moved = set(map(id, rest if sort else silent))
    rows = [row for row in totals.rows if id(row) not in moved] + unattributed
    rows += [] if sort else silent[:_MOST_SILENT_ROWS]
    if rest:
        label = f"({len(rest):,} more that sent nothing; --json lists them)"
        rows.append(
            Row(label, count=sum(row.count for row in rest), host_ns=sum(row.host_ns for row in rest))
        )
    return _table(rows, _host_columns(totals), by)

"""A recording's totals, as a table and as JSON."""

from collections import Counter
from collections.abc import Iterator, Sequence

from pushtrace.analysis.names import demangle
from pushtrace.analysis.stats import Row, Stats
from pushtrace.hw.classes import class_name
from pushtrace.trace.recording import Process
from pushtrace.views.calls import Document, channel_role
from pushtrace.views.dump import process_title
from pushtrace.views.terminal import printable
from pushtrace.views.units import counted, duration, size

_ATTRIBUTIONS = ("observed", "alone", "evidence", "ambiguous", "none")
_UNATTRIBUTED = {"ambiguous": "(ambiguous)", "none": "(no call)"}
_MOST_SILENT_ROWS = 8
_LONGEST_KERNEL_NAME = 120


def _classes(process: Process) -> list[str]:
    numbers = {
        number for channel in process.channels for number in (channel.host_class, *channel.engine_classes)
    }
    return sorted(class_name(number) or f"{number:#06x}" for number in numbers)


def _process_json(process: Process) -> Document:
    return {
        "pid": process.pid,
        "rank": process.rank,
        "host": process.host,
        "command": list(process.command),
        "driver": process.driver,
        "gpus": [{"index": gpu.index, "name": gpu.name} for gpu in process.gpus],
        "classes": _classes(process),
        "channels": len(process.channels),
        "mode": process.mode,
        "complete": process.complete,
        "lost": process.lost,
        "notes": list(process.notes),
    }


def _row_json(row: Row, stats: Stats) -> Document:
    kernel = {"kernel": row.kernel} if stats.by == "kernel" else {}
    counts = {"count": row.count, "entries": row.entries, "bytes": row.bytes, "host_ns": row.host_ns}
    return {"api": row.api, **kernel, **counts}


def stats_json(stats: Stats) -> Document:
    recording = stats.recording
    return {
        "mode": recording.mode,
        "complete": recording.complete,
        "lost": recording.lost,
        "doorbells": stats.doorbells,
        "doorbells_observed": recording.mode == "trap",
        "entries": stats.entries,
        "bytes": stats.bytes,
        "fetched_early": stats.fetched_early,
        "launches_without_entries": stats.launches_without_entries,
        "attribution": {
            name: {"entries": stats.entries_by_attribution[name], "bytes": stats.bytes_by_attribution[name]}
            for name in _ATTRIBUTIONS
        },
        "calls": [_row_json(row, stats) for row in stats.rows],
        "processes": [_process_json(process) for process in recording.processes],
    }


def process_lines(process: Process) -> Iterator[str]:
    yield process_title(process)
    gpus = ", ".join(gpu.name for gpu in process.gpus) or "unknown GPU"
    roles = Counter(channel_role(channel) for channel in process.channels)
    channels = " and ".join(f"{count} {role}" for role, count in roles.items()) or "no"
    yield printable(f"  {gpus}; driver {process.driver or 'unknown'}; {channels} channels")
    yield from (f"  note: {printable(note)}" for note in process.notes)


def _totals(stats: Stats) -> str:
    recording = stats.recording
    doorbells = {
        "trap": counted(stats.doorbells, "doorbell"),
        "mixed": f"{counted(stats.doorbells, 'doorbell')} trapped, the relayed ones not observed",
    }.get(recording.mode, "doorbells not observed")
    state = "complete" if recording.complete else "INCOMPLETE"
    lost = f"{recording.lost:,} LOST" if recording.lost else "nothing lost"
    sent = f"{counted(stats.entries, 'entry', 'entries')}, {size(stats.bytes)} of commands"
    return f"{sent}; {recording.mode} mode, {doorbells}; {state}, {lost}"


def _row_name(row: Row) -> str:
    if row.kernel is None:
        return printable(row.api)
    name = printable(demangle(row.kernel))
    name = name if len(name) <= _LONGEST_KERNEL_NAME else name[: _LONGEST_KERNEL_NAME - 3] + "..."
    return name if row.api.startswith("cuLaunch") else f"{printable(row.api)}: {name}"


def _cells(row: Row) -> list[str]:
    each = size(round(row.bytes / row.count))
    return [
        f"{row.count:,}",
        f"{row.entries:,}",
        size(row.bytes),
        each,
        duration(row.host_ns),
        _row_name(row),
    ]


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Numbers to the right, and the name last, since it can be of any length."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for *numbers, name in rows:
        yield "  ".join([*(cell.rjust(width) for cell, width in zip(numbers, widths, strict=False)), name])


def stats_lines(stats: Stats) -> Iterator[str]:
    for process in stats.recording.processes:
        yield from process_lines(process)
    yield ""
    yield _totals(stats)
    if stats.fetched_early:
        yield f"{stats.fetched_early:,} were fetched by a busy channel before trap mode had copied them"
    yield ""
    silent = [row for row in stats.rows if not row.entries]
    rows = [["calls", "entries", "bytes", "per call", "host time", stats.by]]
    rows += [_cells(row) for row in stats.rows if row.entries]
    for attribution, label in _UNATTRIBUTED.items():
        if entries := stats.entries_by_attribution[attribution]:
            rows.append(["", f"{entries:,}", size(stats.bytes_by_attribution[attribution]), "", "", label])
    rows += map(_cells, silent[:_MOST_SILENT_ROWS])
    if rest := silent[_MOST_SILENT_ROWS:]:
        label = f"({len(rest):,} more that sent nothing; --json lists them)"
        rows.append(
            _cells(Row(label, None, sum(row.count for row in rest), 0, 0, sum(row.host_ns for row in rest)))
        )
    yield from _table(rows)

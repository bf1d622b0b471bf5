"""A recording in the formats of other tools."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from pushtrace.analysis.selection import Selection
from pushtrace.analysis.tables import PLAIN_TABLES, Batch, batches
from pushtrace.analysis.tables.schema import ProcessRow
from pushtrace.errors import PushtraceError
from pushtrace.trace.recording import Recording
from pushtrace.views.output import output_file

Format = Literal["perfetto", "sqlite", "parquet"]
FORMATS: tuple[Format, ...] = get_args(Format)
StrPath = str | os.PathLike[str]
_SUFFIXES: dict[str, Format] = {
    ".sqlite": "sqlite",
    ".sqlite3": "sqlite",
    ".db": "sqlite",
    ".parquet": "parquet",
}


@dataclass
class Exported:
    """What was written."""

    format: Format
    calls: int = 0
    entries: int = 0
    bytes: int = 0
    """Of the entries' commands, as `stats` counts them."""
    remarks: list[str] = field(default_factory=list)
    """How well the other tools' files matched."""


def format_of(path: StrPath) -> Format:
    if os.fspath(path).endswith("/") or Path(path).is_dir():
        return "parquet"
    return _SUFFIXES.get(Path(path).suffix.lower(), "perfetto")


def _counting(exported: Exported, parts: Iterable[Batch]) -> Iterator[Batch]:
    for batch in parts:
        exported.calls += batch.count("calls")
        for summary in batch.rows(ProcessRow):
            exported.entries += summary.entries
            exported.bytes += summary.bytes
        yield batch


def export(
    recording: Recording,
    path: StrPath,
    *,
    format: Format | None = None,
    selection: Selection,
    profile: StrPath | None = None,
    counters: StrPath | None = None,
    operations: bool = False,
    force: bool = False,
) -> Exported:
    """Write the chosen part of a recording. Without a `format`, `path` says which."""
    if format is not None and format not in FORMATS:
        raise PushtraceError(f"there is no format {format!r}: choose among {', '.join(FORMATS)}")
    exported, output = Exported(format or format_of(path)), Path(path)
    inputs = [
        *(process.path for process in recording.processes),
        *map(Path, filter(None, (profile, counters))),
    ]
    recording = selection.processes_of(recording)
    tables = (*PLAIN_TABLES, *["operations"] * operations)
    parts = _counting(exported, batches(recording, selection, operations=operations))
    # Each writer is imported only when it is wanted: two need packages that may be missing, and are slow.
    if exported.format == "parquet":
        from pushtrace.views.export.parquet import write_parquet

        write_parquet(output, recording, tables, parts, force=force, inputs=inputs)
    elif exported.format == "sqlite":
        from pushtrace.views.export.sqlite import write_sqlite

        with output_file(output, force=force, inputs=inputs) as partial:
            write_sqlite(partial, tables, parts)
    else:
        from pushtrace.views.export.perfetto import write_perfetto

        with output_file(output, force=force, inputs=inputs) as partial:
            write_perfetto(partial, recording, parts)
    return exported

"""A recording in the formats of other tools."""

import os
from pathlib import Path
from typing import Literal, get_args

from pushtrace.analysis.selection import Selection
from pushtrace.analysis.tables import PLAIN_TABLES, batches
from pushtrace.errors import PushtraceError
from pushtrace.trace.recording import Recording
from pushtrace.views.export.sqlite import write_sqlite
from pushtrace.views.output import output_file

Format = Literal["perfetto", "sqlite", "parquet"]
FORMATS: tuple[Format, ...] = get_args(Format)
StrPath = str | os.PathLike[str]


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
) -> None:
    """Write the chosen part of a recording. Without a `format`, the suffix of `path` says which."""
    if format not in (None, "sqlite") or profile or counters:
        raise PushtraceError("only plain SQLite can be written so far")
    tables = (*PLAIN_TABLES, *["operations"] * operations)
    inputs = [process.path for process in recording.processes]
    with output_file(Path(path), force=force, inputs=inputs) as partial:
        write_sqlite(partial, tables, batches(recording, selection, operations=operations))

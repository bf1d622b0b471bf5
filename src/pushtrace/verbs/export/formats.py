"""Choosing an export's format, and writing the tables in it."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from pushtrace.errors import PushtraceError
from pushtrace.text.output import output_file
from pushtrace.trace import health
from pushtrace.trace.reader import Run
from pushtrace.trace.selection import Selection
from pushtrace.verbs.answer import require_choice
from pushtrace.verbs.export.joins.counters import join_counters
from pushtrace.verbs.export.joins.gpu_times import join_profile
from pushtrace.verbs.export.tables.part import Part, refusing_absurd_numbers
from pushtrace.verbs.export.tables.reading import parts_of
from pushtrace.verbs.export.tables.schema import PLAIN_TABLES, ProcessRow
from pushtrace.verbs.selecting import StrPath, no_match

Format = Literal["perfetto", "sqlite", "parquet"]
FORMATS: tuple[Format, ...] = get_args(Format)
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
    gpu_times: int = 0
    untimed: int = 0
    """Kernels and copies that lack a time, in the processes that have times."""
    matches: list[str] = field(default_factory=list)
    """For each of the other tools' files, how much of it was joined."""
    warnings: list[str] = field(default_factory=list)
    """Where those files and the recording disagree."""


def format_of(path: StrPath) -> Format:
    output = Path(path)
    named = _SUFFIXES.get(output.suffix.lower(), "perfetto")
    if not output.is_dir():
        return "parquet" if os.fspath(path).endswith("/") else named
    # `-o .` more likely means "put the file here" than "spread the tables over this folder".
    there = {each.name for each in output.iterdir() if not each.name.startswith(".")}
    if named != "parquet" and there and "processes" not in there:
        raise PushtraceError(
            f"{output} is a folder of other files: name a file with -o, "
            "or put Parquet's tables there with --format parquet"
        )
    return "parquet"


def _paths(given: StrPath | Iterable[StrPath] | None) -> list[Path]:
    each = [given] if isinstance(given, str | os.PathLike) else given or ()
    return list(dict.fromkeys(map(Path, each)))


def remarks_on(done: Exported, run: Run, selection: Selection) -> list[str]:
    empty = no_match(selection, has_chosen=bool(done.calls or done.entries))
    untimed = [f"GPU times are missing for {done.untimed:,} of the kernels and copies"] * bool(done.untimed)
    return [*done.warnings, *untimed, *health.omissions(run), *empty]


def write_export(
    run: Run,
    path: StrPath,
    *,
    format: Format | None,
    selection: Selection,
    profile: StrPath | Iterable[StrPath] | None,
    counters: StrPath | Iterable[StrPath] | None,
    operations: bool,
    force: bool,
) -> Exported:
    """Write the chosen part of a recording. Without a `format`, `path` says which."""
    if format is not None:
        require_choice("format", format, FORMATS)
    exported, output = Exported(format or format_of(path)), Path(path)
    profiles, reports = _paths(profile), _paths(counters)
    if len(reports) > 1:
        raise PushtraceError(
            "--counters takes one CSV: measure all metrics in one run of ncu, or export each --rank apart"
        )
    inputs = [*(process.path for process in run.processes), *profiles, *reports]
    chosen = selection.processes_in(run)
    optional = {"operations": operations, "counters": reports}
    tables = [*PLAIN_TABLES, *filter(optional.get, optional)]

    def parts() -> Iterator[Part]:
        """Nothing is read until a writer asks, so a bad output or a missing package is found first."""
        joins = [join_profile(chosen, selection, each) for each in profiles]
        joins += [join for each in reports for join in join_counters(run, selection, each)]
        exported.matches += (join.summary for join in joins)
        exported.warnings += (warning for join in joins for warning in join.warnings)
        unused = {table: paths for table, paths in (("gpu_times", profiles), ("counters", reports)) if paths}
        for part in parts_of(chosen, selection, operations=operations, joins=joins):
            unused = {table: paths for table, paths in unused.items() if not part.count(table)}
            exported.calls += part.count("calls")
            exported.gpu_times += part.count("gpu_times")
            for summary in part.rows(ProcessRow):
                exported.untimed += summary.untimed or 0
                exported.entries += summary.entries
                exported.bytes += summary.bytes
            yield part
        exported.warnings += (
            f"{path}: none of its launches is in the selection" for paths in unused.values() for path in paths
        )

    # Each writer is imported only when it is wanted, since what it needs may not be installed.
    with refusing_absurd_numbers():
        if exported.format == "parquet":
            from pushtrace.verbs.export.parquet import write_parquet

            write_parquet(output, chosen, tables, parts(), force=force, inputs=inputs)
        elif exported.format == "sqlite":
            from pushtrace.verbs.export.sqlite import write_sqlite

            with output_file(output, force=force, inputs=inputs, needs_name=True) as partial:
                write_sqlite(partial, tables, parts())
        else:
            from pushtrace.verbs.export.perfetto.tracks import write_perfetto

            with output_file(output, force=force, inputs=inputs) as partial:
                write_perfetto(partial, chosen, parts(), scratch=output.parent)
    return exported

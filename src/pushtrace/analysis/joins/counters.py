"""Joining Nsight Compute's counters, from another run of the program, to launches by kernel and order."""

import bisect
import itertools
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from pushtrace.analysis.joins.function_name import function_name
from pushtrace.analysis.joins.ncu_csv import Measured, Metric, Report, read_report
from pushtrace.analysis.joins.units import base_unit
from pushtrace.analysis.operations import OperationTimeline, submissions_of
from pushtrace.analysis.selection import Selection
from pushtrace.analysis.tables import Batch, Join
from pushtrace.analysis.tables.schema import CounterRow
from pushtrace.errors import PushtraceError
from pushtrace.model import Launch
from pushtrace.trace.recording import Process, Recording

_MOST_NAMED = 3
_NO_VALUE = ("n/a", "nan", "inf", "-inf", "no data")


class _Key(NamedTuple):
    """Launches that the two files cannot tell apart but by their order."""

    function: str
    sizes: tuple[int, ...] | None

    def __str__(self) -> str:
        if not self.sizes:
            return self.function
        grid, block = ("×".join(map(str, part)) for part in (self.sizes[:3], self.sizes[3:]))
        return f"{self.function} with grid {grid} and block {block}"


class _Recorded:
    """A process's launches of some functions, in order. A run may have millions, so they are in arrays."""

    def __init__(self, process: Process, functions: set[str], *, has_sizes: bool) -> None:
        self.process = process
        self.functions: Counter[str] = Counter()
        """All that it launches."""
        self.submissions, self.operations, self.variants = array("q"), array("q"), array("q")
        self.ordinals = array("q")
        """The place of each among the launches of all functions."""
        ordinal = itertools.count()
        variants: dict[tuple[_Key, str], int] = {}
        timeline = OperationTimeline(process, Selection())
        for submission in (each for event in timeline for each in submissions_of(event)):
            for index, op in enumerate(timeline.operations(submission)):
                if type(op) is Launch and op.kernel and not op.internal:
                    function, place = function_name(op.kernel), next(ordinal)
                    self.functions[function] += 1
                    if function in functions:
                        key = _Key(function, (*op.grid, *op.block) if has_sizes else None)
                        self.variants.append(variants.setdefault((key, op.kernel), len(variants)))
                        self.submissions.append(submission.number)
                        self.operations.append(index)
                        self.ordinals.append(place)
        self.keys, self.kernels = [key for key, _ in variants], [kernel for _, kernel in variants]
        """For each variant."""


class _Match(NamedTuple):
    recorded: _Recorded
    pairs: list[tuple[Measured, int]]
    """Each with its position among the recorded."""
    flaws: list[str]
    doubts: list[str]


def _places_of_run(keys: Sequence[_Key], recorded: _Recorded, selection: Selection) -> list[int]:
    """The first two places where they stand in a row, as `--launch-skip` and `--launch-count` leave them.

    Places that start in the selection are preferred.
    """
    # As text, whose search takes linear time even in a loop where every place nearly fits.
    letters = {key: chr(code) for code, key in enumerate(dict.fromkeys(keys), 1)}
    spelling = [letters.get(key, "\0") for key in recorded.keys]
    theirs, ours = (
        "".join(map(letters.__getitem__, keys)),
        "".join(map(spelling.__getitem__, recorded.variants)),
    )

    def first_two(starts: Sequence[int]) -> list[int]:
        found: list[int] = []
        while starts and len(found) < 2 and (place := ours.find(theirs, starts[0])) >= 0:
            after = bisect.bisect(starts, place)
            found += [place] * (starts[after - 1] == place)
            starts = starts[after:]
        return found

    places = first_two(range(len(ours)))
    if len(places) > 1 and (chosen := selection.entry_numbers(recorded.process)):
        return first_two([at for at, entry in enumerate(recorded.submissions) if entry in chosen]) or places
    return places


def _flaw(key: _Key, count: int, recorded: _Recorded, have: int) -> str:
    if have:
        return f"it has {count:,} launches of {key}, and the recording {have:,}"
    if other := next((each for each in recorded.keys if each.function == key.function), None):
        return f"it has {key}, where the recording has {other}"
    there = ", ".join(name for name, _ in recorded.functions.most_common(_MOST_NAMED)) or "nothing by name"
    more = f" and {len(recorded.functions) - _MOST_NAMED:,} more" * (len(recorded.functions) > _MOST_NAMED)
    return f"it has {key.function}, and the recording launches {there}{more}"


def _match_each_kernel(launches: Sequence[Measured], keys: Sequence[_Key], recorded: _Recorded) -> _Match:
    """For when streams or threads took other turns in the two runs."""
    ours: dict[_Key, list[int]] = defaultdict(list)
    for position, variant in enumerate(recorded.variants):
        ours[recorded.keys[variant]].append(position)
    theirs: dict[_Key, list[Measured]] = defaultdict(list)
    for key, launch in zip(keys, launches, strict=True):
        theirs[key].append(launch)
    match = _Match(recorded, [], [], [])
    for key, measured in theirs.items():
        count, have = len(measured), len(ours[key])
        if count > have:
            match.flaws.append(_flaw(key, count, recorded, have))
            continue
        match.pairs.extend(zip(measured, ours[key], strict=False))
        if count < have and not match.doubts:
            match.doubts.append(
                f"it has {count:,} of the {have:,} launches of {key}: they were taken to be the first"
            )
    return match


def _match_by_id(launches: Sequence[Measured], keys: Sequence[_Key], recorded: _Recorded) -> _Match | None:
    """ncu numbers what it measures from 0, so where rows were deleted, the IDs still say which are left."""
    if launches[-1].id < len(launches):
        return None
    # It measured every launch, or with --kernel-name only those of these functions.
    for ids in (recorded.ordinals, range(len(recorded.variants))):
        pairs = [(launch, bisect.bisect_left(ids, launch.id)) for launch in launches]
        if all(
            at < len(ids) and ids[at] == launch.id and recorded.keys[recorded.variants[at]] == key
            for (launch, at), key in zip(pairs, keys, strict=True)
        ):
            doubt = (
                "some IDs are missing, so its launches were joined by ID: that is wrong if ncu skipped any"
            )
            return _Match(recorded, pairs, [], [doubt])
    return None


def _match(
    launches: Sequence[Measured],
    recorded: _Recorded,
    selection: Selection,
    *,
    has_sizes: bool,
    is_alone: bool,
) -> _Match:
    """Unless they are alone in the file, their IDs count other processes' launches too."""
    keys = [_Key(function_name(each.kernel), each.sizes if has_sizes else None) for each in launches]
    if is_alone and (by_id := _match_by_id(launches, keys, recorded)):
        return by_id
    places = _places_of_run(keys, recorded, selection)
    if not places:
        return _match_each_kernel(launches, keys, recorded)
    doubt = (
        "its launches fit several places in the recording, and were joined to the first: "
        "if ncu skipped some, start the export where it began, with --calls or --range"
    )
    pairs = [(launch, position) for position, launch in enumerate(launches, places[0])]
    return _Match(recorded, pairs, [], [doubt] * (len(places) > 1))


def _spoiled(report: Report) -> Iterator[str]:
    """A spreadsheet takes some numbers for dates."""
    numeric = {
        m for each in report.launches for m, text in each.values.items() if report.numbers[text] is not None
    }
    for launch in report.launches:
        for metric, text in launch.values.items():
            if report.numbers[text] is None and metric in numeric and text.lower() not in _NO_VALUE:
                yield f"{metric.name} is {text[:40]!r} for ID {launch.id}, and elsewhere a number"
                return


def _cells(
    report: Report, metric: Metric, text: str
) -> tuple[str | None, str, str | None, float | None, str]:
    number, (unit, power) = report.numbers[text], base_unit(metric.unit or "")
    if number is not None and power:
        number = float(Decimal(repr(number)).scaleb(power))  # In binary, 2.05 * 1000 is not 2050.
    return metric.section, metric.name, unit or None, number, f"{text} {metric.unit or ''}".rstrip()


def _join(report: Report, match: _Match) -> Join:
    recorded = match.recorded
    by_entry: dict[int, list[tuple[Measured, int]]] = defaultdict(list)
    for launch, position in match.pairs:
        by_entry[recorded.submissions[position]].append((launch, position))

    def rows_of(entry: int, call: int | None) -> Iterator[CounterRow]:
        for launch, position in by_entry.get(entry, ()):
            operation, kernel = recorded.operations[position], recorded.kernels[recorded.variants[position]]
            for metric, text in launch.values.items():
                yield CounterRow(entry, operation, call, kernel, launch.id, *_cells(report, metric, text))

    def rows_for(batch: Batch) -> list[CounterRow]:
        entries = batch.tables.get("submissions")
        sent = zip(entries["submission"].tolist(), entries["call"], strict=True) if entries else ()
        return [row for entry, call in sent for row in rows_of(entry, call)]

    summary = f"{report.path}: joined {len(match.pairs):,} of {len(report.launches):,} measured launches"
    left_out = [f"{flaw}: those are left out" for flaw in match.flaws[:_MOST_NAMED]]
    warnings = [f"{report.path}: {text}" for text in (*left_out, *match.doubts, *_spoiled(report))]
    return Join(recorded.process, rows_for, summary, warnings)


def join_counters(recording: Recording, selection: Selection, path: Path) -> Join:
    """One process of the CSV is joined to one of the recording: the two that have the most in common."""
    report = read_report(path)
    by_pid: dict[int | None, list[Measured]] = defaultdict(list)
    for launch in report.launches:
        by_pid[launch.pid].append(launch)
    functions = {function_name(launch.kernel) for launch in report.launches}
    has_sizes = all(launch.sizes for launch in report.launches)
    candidates = (_Recorded(process, functions, has_sizes=has_sizes) for process in recording.processes)
    matches = (
        (_match(launches, recorded, selection, has_sizes=has_sizes, is_alone=len(by_pid) == 1), pid)
        for recorded in candidates
        for pid, launches in by_pid.items()
    )
    match, pid = max(matches, key=lambda pair: len(pair[0].pairs))
    if 2 * len(match.pairs) <= len(by_pid[pid]):
        raise PushtraceError(
            f"{path} does not match: {match.flaws[0]}; in all, {len(match.pairs):,} of its "
            f"{len(by_pid[pid]):,} launches fit: profile the same program, with the same input"
        )
    if len(by_pid) > 1 or len(recording.processes) > 1:
        match.doubts.append(
            f"its process {pid} was joined to process {match.recorded.process.pid}, and no other: "
            "choose with --rank or --pid"
        )
    return _join(report, match)

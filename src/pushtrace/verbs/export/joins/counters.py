"""Joining Nsight Compute's counters, from another run of the program, to launches by kernel and order."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pushtrace.errors import PushtraceError
from pushtrace.text.phrases import first_few_counted
from pushtrace.trace.batch import Batch
from pushtrace.trace.columns import Mask, distinct, lookup
from pushtrace.trace.masks import is_own_kernel
from pushtrace.trace.reader import ProcessReader, Run
from pushtrace.trace.rows import optional
from pushtrace.trace.schema import Want
from pushtrace.trace.selection import Selection, Selector
from pushtrace.verbs.export.joins.function_name import function_name
from pushtrace.verbs.export.joins.ncu_csv import Measured, Metric, Report, read_report
from pushtrace.verbs.export.joins.units import base_unit
from pushtrace.verbs.export.tables.part import Join
from pushtrace.verbs.export.tables.schema import CounterRow

_MOST_NAMED = 3
_NO_VALUE = ("n/a", "nan", "inf", "-inf", "no data")
_USUALLY_SCALED = re.compile(r"(?i)time|duration|bytes|per_second|frequency")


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

    def __init__(
        self, process: ProcessReader, selection: Selection, functions: set[str], *, has_sizes: bool
    ) -> None:
        self.process, self._wanted, self._has_sizes = process, functions, has_sizes
        self.functions: Counter[str] = Counter()
        """How often it launches each function, wanted or not."""
        self._variants: dict[tuple[_Key, str], int] = {}
        selector = Selector(selection, process)
        parts = [
            self._launches(batch, selector.choose(batch).entries)
            for batch in process.batches(Want.OPERATIONS)
        ]
        self.submissions, self.operations, self.variants, self.ordinals, self.is_chosen = (
            np.concatenate(column) for column in zip(*parts, strict=True)
        )
        """A variant is a kernel with one grid and block. An ordinal counts the launches of all functions."""
        self.keys, self.kernels = [key for key, _ in self._variants], [kernel for _, kernel in self._variants]
        """For each variant."""

    def _launches(self, batch: Batch, is_chosen: Mask) -> tuple[NDArray[Any], ...]:
        ops, entries, launched_before = batch.operations, batch.entries, self.functions.total()
        is_hidden = entries.is_hidden | lookup(batch.calls.is_hidden, entries.call, False)
        rows = np.flatnonzero(is_own_kernel(ops) & (ops.kernel > 0) & ~is_hidden[ops.entry])
        sizes = np.hstack([ops.grid[rows], ops.block[rows]])
        firsts, groups = distinct(ops.kernel[rows], *sizes.T)
        variants = np.full(len(firsts), -1)
        for group, (first, count) in enumerate(zip(firsts, np.bincount(groups).tolist(), strict=True)):
            kernel = batch.catalog.texts[ops.kernel[rows[first]]]
            key = _Key(function_name(kernel), tuple(sizes[first].tolist()) if self._has_sizes else None)
            self.functions[key.function] += count
            if key.function in self._wanted:
                variants[group] = self._variants.setdefault((key, kernel), len(self._variants))
        wanted = np.flatnonzero(variants[groups] >= 0)
        entry = ops.entry[rows[wanted]]
        operations = rows[wanted] - entries.first_operation[entry]
        return (
            entries.number[entry],
            operations,
            variants[groups[wanted]],
            launched_before + wanted,
            is_chosen[entry],
        )


class _Match(NamedTuple):
    recorded: _Recorded
    pairs: list[tuple[Measured, int]]
    """Each with its position among the recorded."""
    flaws: list[str]
    doubts: list[str]


def _places_of_run(keys: Sequence[_Key], recorded: _Recorded) -> list[int]:
    """The first two places where they stand in a row, as `--launch-skip` and `--launch-count` leave them.

    Places that start in the selection are preferred.
    """
    # As text, whose search takes linear time even in a loop where every place nearly fits.
    letters = {key: chr(code) for code, key in enumerate(dict.fromkeys(keys), 1)}
    spelling = [letters.get(key, "\0") for key in recorded.keys]
    theirs = "".join(map(letters.__getitem__, keys))
    ours = "".join(map(spelling.__getitem__, recorded.variants.tolist()))

    def first_two(may_start: Mask) -> list[int]:
        found: list[int] = []
        starts = np.flatnonzero(may_start)
        while len(starts) and len(found) < 2 and (place := ours.find(theirs, starts[0])) >= 0:
            found += [place] * bool(may_start[place])
            starts = starts[np.searchsorted(starts, place, "right") :]
        return found

    return first_two(recorded.is_chosen) or first_two(np.ones(len(ours), bool))


def _flaw(key: _Key, count: int, recorded: _Recorded, have: int) -> str:
    if have:
        return f"it has {count:,} launches of {key}, and the recording {have:,}"
    if other := next((each for each in recorded.keys if each.function == key.function), None):
        return f"it has {key}, where the recording has {other}"
    there = first_few_counted([name for name, _ in recorded.functions.most_common()], _MOST_NAMED)
    return f"it has {key.function}, and the recording launches {there or 'nothing by name'}"


def _match_each_kernel(launches: Sequence[Measured], keys: Sequence[_Key], recorded: _Recorded) -> _Match:
    """For when streams or threads took other turns in the two runs."""
    numbers = {key: number for number, key in enumerate(dict.fromkeys(recorded.keys))}
    key_numbers = np.array([numbers[key] for key in recorded.keys], np.intp)[recorded.variants]
    theirs: dict[_Key, list[Measured]] = defaultdict(list)
    for key, launch in zip(keys, launches, strict=True):
        theirs[key].append(launch)
    match = _Match(recorded, [], [], [])
    for key, measured in theirs.items():
        ours = np.flatnonzero(key_numbers == numbers.get(key, -1))
        count, have = len(measured), len(ours)
        if count > have:
            match.flaws.append(_flaw(key, count, recorded, have))
            continue
        match.pairs.extend(zip(measured, ours[:count].tolist(), strict=True))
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
    for ids in (recorded.ordinals, np.arange(len(recorded.variants))):
        pairs = [(launch, int(np.searchsorted(ids, launch.id))) for launch in launches]
        if all(
            at < len(ids) and ids[at] == launch.id and recorded.keys[recorded.variants[at]] == key
            for (launch, at), key in zip(pairs, keys, strict=True)
        ):
            doubt = (
                "some IDs are missing, so its launches were joined by ID: that is wrong if ncu skipped any"
            )
            return _Match(recorded, pairs, [], [doubt])
    return None


def _match(launches: Sequence[Measured], recorded: _Recorded, *, has_sizes: bool, is_alone: bool) -> _Match:
    """Unless they are alone in the file, their IDs count other processes' launches too."""
    keys = [_Key(function_name(each.kernel), each.sizes if has_sizes else None) for each in launches]
    if is_alone and (by_id := _match_by_id(launches, keys, recorded)):
        return by_id
    places = _places_of_run(keys, recorded)
    if not places:
        return _match_each_kernel(launches, keys, recorded)
    doubt = (
        "its launches fit several places in the recording, and were joined to the first: "
        "if ncu skipped some, start the export where it began, with --calls or --range"
    )
    pairs = [(launch, position) for position, launch in enumerate(launches, places[0])]
    return _Match(recorded, pairs, [], [doubt] * (len(places) > 1))


def _text_among_numbers(report: Report) -> Iterator[str]:
    """A warning for the first value that is text in a numeric metric: spreadsheets turn some into dates."""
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
    """A value in a unit that is not known has only its text."""
    number, unit = None, None
    if base := base_unit(metric.unit or ""):
        number, (unit, factor) = report.numbers[text], base
        if number is not None and factor != 1:
            # In binary, 2.05 * 1000 is not 2050.
            number = float(Decimal(repr(number)) * factor.numerator / factor.denominator)
    return metric.section, metric.name, unit or None, number, f"{text} {metric.unit or ''}".rstrip()


def _unit_warnings(report: Report) -> Iterator[str]:
    metrics = dict.fromkeys(metric for launch in report.launches for metric in launch.values)
    unknown = {each.unit: each.name for each in metrics if each.unit and not base_unit(each.unit)}
    for unit, name in itertools.islice(unknown.items(), _MOST_NAMED):
        yield (
            f"the unit {unit[:40]!r} of {name} is not known, so its values are null: "
            "run ncu with --print-units base"
        )
    if not any(each.unit for each in metrics) and any(_USUALLY_SCALED.search(m.name) for m in metrics):
        yield "it has no units, so its values keep whatever scale ncu chose: give the file with its units"


def _join(report: Report, match: _Match, measured: int) -> Join:
    """`measured` is how many launches the CSV's process has."""
    recorded = match.recorded
    by_entry: dict[int, list[tuple[Measured, int]]] = defaultdict(list)
    for launch, position in match.pairs:
        by_entry[int(recorded.submissions[position])].append((launch, position))

    def rows_of(entry: int, call: int | None) -> Iterator[CounterRow]:
        for launch, position in by_entry.get(entry, ()):
            operation = int(recorded.operations[position])
            kernel = recorded.kernels[recorded.variants[position]]
            for metric, text in launch.values.items():
                yield CounterRow(entry, operation, call, kernel, launch.id, *_cells(report, metric, text))

    def rows_for(batch: Batch) -> list[CounterRow]:
        entries = batch.entries[np.isin(batch.entries.number, list(by_entry))]
        sent = zip(
            entries.number.tolist(), lookup(batch.calls.number, entries.call, -1).tolist(), strict=True
        )
        return [row for entry, call in sent for row in rows_of(entry, optional(call))]

    summary = f"{report.path}: joined {len(match.pairs):,} of {measured:,} measured launches"
    left_out = [f"{flaw}: those are left out" for flaw in match.flaws[:_MOST_NAMED]]
    warnings = [f"{report.path}: {text}" for text in (*left_out, *match.doubts)]
    return Join(recorded.process, rows_for, summary, warnings)


def _best_fits(matches: dict[ProcessReader, _Match], measured: int) -> list[ProcessReader]:
    """The processes that have the most of the measured launches, and over half of them."""
    scores = {process: (len(match.pairs), -len(match.doubts)) for process, match in matches.items()}
    best = max(scores.values())
    return [process for process, score in scores.items() if score == best and 2 * best[0] > measured]


def _in_rank_order(
    report: Report, pids: list[int | None], processes: list[ProcessReader]
) -> Iterator[tuple[int | None, ProcessReader, str]]:
    """Pair processes that launch the same kernels, and say by what. The CSV does not name ranks.

    Launchers give ranks their GPUs in order, and start them in order.
    """
    recorded_pids = {process.pid for process in processes}
    if set(pids) <= recorded_pids and len(recorded_pids) == len(processes):
        yield from ((process.pid, process, "their ids") for process in processes if process.pid in pids)
        return
    ranks, hosts = {process.rank for process in processes}, {process.host for process in processes}
    if len(pids) != len(processes) or len(hosts) > 1 or (len(ranks) < len(processes) and ranks != {None}):
        raise PushtraceError(
            f"{report.path} has {len(pids)} processes with the same launches, and nothing shows which of the "
            "recording's each one is: give a CSV of one process, and choose its rank with --rank or --pid"
        )
    devices = {launch.pid: launch.device for launch in report.launches if launch.pid in pids}
    by_device = len(set(devices.values()) - {None}) == len(pids)
    ordered = sorted(pids, key=lambda pid: (devices[pid] if by_device else pid) or 0)
    basis = f"the order of {'devices' if by_device else 'process ids'}, since their launches are the same"
    for pid, process in zip(ordered, sorted(processes, key=lambda p: (p.rank or 0, p.pid)), strict=True):
        yield pid, process, basis


def _pair_processes(
    report: Report, fitting: dict[int | None, list[ProcessReader]], chosen: Sequence[ProcessReader]
) -> Iterator[tuple[int | None, ProcessReader, str]]:
    """Give each process of the CSV its own of the recording. `fitting` has those that each fits best."""
    groups: dict[tuple[ProcessReader, ...], list[int | None]] = defaultdict(list)
    for pid, processes in fitting.items():
        groups[tuple(processes)].append(pid)
    taken: set[ProcessReader] = set()
    for candidates in sorted(groups, key=len):
        pids, free = groups[candidates], [process for process in candidates if process not in taken]
        if not (wanted := [process for process in free if process in chosen]):
            continue
        if len(pids) > 1:
            pairs = list(_in_rank_order(report, pids, free))
        else:
            basis = "its launches" if len(free) == 1 else "choice among alike ones: use --rank or --pid"
            pairs = [(pids[0], wanted[0], basis)]
        taken.update(process for _, process, _ in pairs)
        yield from (pair for pair in pairs if pair[1] in chosen)


def join_counters(run: Run, selection: Selection, path: Path) -> list[Join]:
    """A join for each selected process that the CSV measured. Give the whole recording, with all ranks."""
    report, chosen = read_report(path), selection.processes_in(run).processes
    by_pid: dict[int | None, list[Measured]] = defaultdict(list)
    for launch in report.launches:
        by_pid[launch.pid].append(launch)
    functions = {function_name(launch.kernel) for launch in report.launches}
    has_sizes, is_alone = all(launch.sizes for launch in report.launches), len(by_pid) == 1
    matches: dict[int | None, dict[ProcessReader, _Match]] = defaultdict(dict)
    for process in chosen if is_alone else run.processes:
        recorded = _Recorded(process, selection, functions, has_sizes=has_sizes)
        for pid, launches in by_pid.items():
            matches[pid][process] = _match(launches, recorded, has_sizes=has_sizes, is_alone=is_alone)

    fitting = {pid: _best_fits(matches[pid], len(launches)) for pid, launches in by_pid.items()}
    joins = []
    for pid, process, basis in _pair_processes(report, fitting, chosen):
        match = matches[pid][process]
        if not is_alone or len(chosen) > 1:
            rank = "" if process.rank is None else f" (rank {process.rank})"
            match.doubts.append(f"its process {pid} was joined to process {process.pid}{rank}, by {basis}")
        joins.append(_join(report, match, len(by_pid[pid])))
    if not joins:
        candidates = ((pid, matches[pid][process]) for pid in by_pid for process in chosen)
        pid, match = max(candidates, key=lambda pair: len(pair[1].pairs))
        flaw = match.flaws[0] if match.flaws else "its launches are those of a process that was not chosen"
        raise PushtraceError(
            f"{path} does not match: {flaw}; in all, {len(match.pairs):,} of its "
            f"{len(by_pid[pid]):,} launches fit: profile the same program, with the same input"
        )
    strays = (f"its process {pid} fits none that was recorded" for pid, fits in fitting.items() if not fits)
    joins[0].warnings += (
        f"{path}: {text}" for text in (*strays, *_text_among_numbers(report), *_unit_warnings(report))
    )
    return joins

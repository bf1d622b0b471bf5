"""Linking what torch.profiler saw the GPU run to the entries that ran it, on the recording's clock."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pushtrace.errors import PushtraceError
from pushtrace.text.phrases import first_few
from pushtrace.trace.batch import Batch
from pushtrace.trace.reader import ProcessReader, Run
from pushtrace.trace.schema import Op, Want
from pushtrace.trace.selection import Selection
from pushtrace.trace.signature import Kind
from pushtrace.verbs.export.joins.alignment import Alignment, Timed, align
from pushtrace.verbs.export.joins.chrome_trace import Activity, Profile, read_profile
from pushtrace.verbs.export.joins.function_name import profiled_function_name
from pushtrace.verbs.export.tables.part import Join
from pushtrace.verbs.export.tables.schema import GpuTimeRow

_WALL_CLOCK_ERROR_NS = 10**9
_CLOCK_NOISE_NS = 5000
_KINDS = {Kind.GRAPH_LAUNCH: "graph", Kind.COPY: "copy", Kind.MEMSET: "memset"}
_SAME_RUN = "the profile must be of the run that was recorded"
_MOST_PIDS_NAMED = 8


class _Target(NamedTuple):
    """An operation that the profiler may have timed."""

    submission: int
    operation: int
    kernel: str | None
    sizes: tuple[int, ...]


class _Sender(NamedTuple):
    call: int
    timed: Timed
    last_entry: int | None
    targets: list[_Target]


def _targets_by_call(batch: Batch) -> dict[int, list[_Target]]:
    """By row of `calls`."""
    ops, entries = batch.operations, batch.entries
    is_kernel = (ops.op == Op.LAUNCH) | ((ops.op == Op.CONDITIONAL) & ops.has_address)
    rows = np.flatnonzero(is_kernel | (ops.op == Op.COPY) | (ops.op == Op.FILL))
    ops, entry = ops[rows], ops.entry[rows]
    columns = (
        entries.call[entry],
        entries.number[entry],
        rows - entries.first_operation[entry],
        is_kernel[rows],
    )
    found = defaultdict(list)
    for call, submission, index, has_grid, kernel, grid, block, size in zip(
        *(column.tolist() for column in (*columns, ops.kernel, ops.grid, ops.block, ops.bytes)), strict=True
    ):
        name, sizes = (batch.catalog.texts[kernel] or None, (*grid, *block)) if has_grid else (None, (size,))
        found[call].append(_Target(submission, index, name, sizes))
    return found


def _senders(process: ProcessReader, begin_ns: int, end_ns: int) -> Iterator[_Sender]:
    """The calls in this span that the profiler may have seen. The span is little longer than the profile."""
    span = range(begin_ns - process.origin_ns, end_ns - process.origin_ns)
    for batch in Selection(time=span).batches(process, Want.OPERATIONS):
        calls, targets = batch.calls, _targets_by_call(batch)
        is_named = np.isin(calls.kind, list(_KINDS)) | ((calls.kind == Kind.LAUNCH) & (calls.kernel > 0))
        for row in np.flatnonzero(
            is_named & calls.has_returned & ((calls.entry_count > 0) | calls.is_contested)
        ):
            kind, count = Kind(calls.kind[row]), calls.entry_count[row]
            name = _KINDS.get(kind) or profiled_function_name(batch.catalog.texts[calls.kernel[row]])
            timed = Timed(int(calls.begin_ns[row]), int(calls.end_ns[row]), (kind is Kind.LAUNCH, name))
            last_entry = int(batch.entries.number[calls.first_entry[row] + count - 1]) if count else None
            yield _Sender(int(calls.number[row]), timed, last_entry, targets[int(row)])


def _kind_of(api: str, first: Activity) -> Hashable:
    if "Graph" in api:
        return False, "graph"
    if "Launch" in api:
        return True, profiled_function_name(first.name)
    return False, "memset" if "Memset" in api else "copy"


def _paired(activities: Sequence[Activity], targets: Sequence[_Target]) -> Iterator[_Target | None]:
    """One call's, in order, by name and size. Failing that, by the size of a kernel that has no name."""
    free: dict[tuple[str | None, tuple[int, ...]], deque[_Target]] = defaultdict(deque)
    for target in targets:
        free[target.kernel and profiled_function_name(target.kernel), target.sizes].append(target)
    for activity in activities:
        alike = free[profiled_function_name(activity.name), activity.sizes] or free[None, activity.sizes]
        yield alike.popleft() if alike else None


def _candidates(run: Run, profile: Profile) -> list[ProcessReader]:
    [(pid, _)] = profile.pids.most_common(1)
    found = [process for process in run.processes if process.pid == pid]
    if not found:
        there = first_few([process.pid for process in run.processes], _MOST_PIDS_NAMED)
        raise PushtraceError(f"{profile.path} is of process {pid}, and the export is of {there}: {_SAME_RUN}")
    return [process for process in found if process.rank == profile.rank] or found


class _Linker:
    def __init__(self, process: ProcessReader, profile: Profile) -> None:
        self.process, self._profile = process, profile
        self._shift_ns = profile.base_ns - (process.file.header.start_realtime_ns - process.start_ns)
        self._activities: dict[int | None, list[Activity]] = defaultdict(list)
        for activity in sorted(profile.activities, key=lambda each: each.begin_ns):
            self._activities[activity.correlation].append(activity)
        calls = sorted(
            (call.begin_ns, correlation, call)
            for correlation, call in profile.calls.items()
            if correlation in self._activities
        )
        self._correlations = [correlation for _, correlation, _ in calls]
        self._theirs = [
            Timed(
                begin_ns + self._shift_ns,
                call.end_ns + self._shift_ns,
                _kind_of(call.name, self._activities[key][0]),
            )
            for begin_ns, key, call in calls
        ]
        span = self._theirs[0].begin_ns - _WALL_CLOCK_ERROR_NS, self._theirs[-1].end_ns + _WALL_CLOCK_ERROR_NS
        self._senders = list(_senders(process, *span))
        self.alignment: Alignment = align(
            self._theirs, [sender.timed for sender in self._senders], _WALL_CLOCK_ERROR_NS
        )

    def mismatch(self) -> str | None:
        """A recording may hold only a part of what was profiled, but where both look, they must agree."""
        if not self._senders:
            seconds = (self._theirs[0].begin_ns - self.process.origin_ns) / 1e9
            when = f"{abs(seconds):,.1f} s {'before' if seconds < 0 else 'after'} the recording's start"
            return f"it begins {when}, and process {self.process.pid} has no recorded launch near then"
        paired, count = len(self.alignment.partners), len(self._theirs)
        first_ns, last_ns = (self.alignment.ours(self._theirs[end].begin_ns) for end in (0, -1))
        ours = sum(first_ns <= sender.timed.begin_ns <= last_ns for sender in self._senders)
        if 2 * paired > min(count, ours or count):
            return None
        return f"only {paired:,} of its {count:,} launches and copies are in the recording{self._example()}"

    def _example(self) -> str:
        for position, correlation in enumerate(self._correlations):
            if position not in self.alignment.partners:
                activity = self._activities[correlation][0]
                name = profiled_function_name(activity.name) if activity.kind == "kernel" else activity.name
                seconds = (self._theirs[position].begin_ns - self.process.origin_ns) / 1e9
                return f" (the first that is not: {name}, at {seconds:.6f} s)"
        return ""

    def _row(self, activity: Activity, sender: _Sender | None, target: _Target | None) -> GpuTimeRow:
        begin_ns = self.alignment.ours(activity.begin_ns + self._shift_ns)
        return GpuTimeRow(
            target.submission if target else sender.last_entry if sender else None,
            target.operation if target else None,
            sender.call if sender else None,
            target.kernel if target else None,
            activity.name,
            activity.device,
            activity.stream,
            activity.correlation,
            begin_ns,
            begin_ns + activity.end_ns - activity.begin_ns,
        )

    def join(self, selection: Selection) -> Join:
        senders = {
            self._correlations[at]: self._senders[each] for at, each in self.alignment.partners.items()
        }
        rows: dict[int | None, list[GpuTimeRow]] = defaultdict(list)
        lead_ns = 0
        for correlation, activities in self._activities.items():
            sender = senders.get(correlation) if correlation is not None else None
            targets = _paired(activities, sender.targets if sender else [])
            own = [
                self._row(activity, sender, target)
                for activity, target in zip(activities, targets, strict=True)
            ]
            rows[sender.call if sender else None] += own
            if sender and (begin_ns := own[0].begin_ns) is not None:
                lead_ns = max(lead_ns, sender.timed.begin_ns - begin_ns)

        linked_calls = np.array([call for call in rows if call is not None], np.int64)

        def rows_for(batch: Batch) -> list[GpuTimeRow]:
            return [
                row
                for call in np.intersect1d(batch.calls.number, linked_calls).tolist()
                for row in rows[call]
            ]

        ends_ns = [self.alignment.ours(ns) for ns in (self._theirs[0].begin_ns, self._theirs[-1].end_ns)]
        ends_ns += (ns for each in senders.values() for ns in (each.timed.begin_ns, each.timed.end_ns))
        path, total = self._profile.path, len(self._profile.activities)
        linked = sum(row.submission is not None for each in rows.values() for row in each)
        join = Join(
            self.process,
            rows_for,
            f"{path}: linked {linked:,} of {total:,} kernels and copies to their entries",
            last_rows=() if selection.narrows_calls else rows.get(None, ()),
            timed=range(min(ends_ns), max(ends_ns) + 1),
        )
        if strays := len(rows.get(None, ())):
            join.warnings.append(
                f"{path}: no recorded call matches {strays:,} of its kernels and copies{self._example()}"
            )
        if lead_ns > _CLOCK_NOISE_NS:
            join.warnings.append(
                f"{path}: the profiler's GPU clock is early, by {lead_ns / 1000:,.0f} µs or more: "
                "it has work begin before the call that sent it"
            )
        return join


def join_profile(run: Run, selection: Selection, path: Path) -> Join:
    profile = read_profile(path)
    linkers = (_Linker(process, profile) for process in _candidates(run, profile))
    linker = max(linkers, key=lambda each: len(each.alignment.partners))
    if mismatch := linker.mismatch():
        raise PushtraceError(f"{path} does not match: {mismatch}: {_SAME_RUN}")
    return linker.join(selection)

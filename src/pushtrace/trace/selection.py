"""The part of a run that a verb is asked about, as a view of its batches."""

import fnmatch
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pushtrace.errors import PushtraceError
from pushtrace.text.names import name_matches
from pushtrace.trace.batch import Batch, Chosen
from pushtrace.trace.columns import Mask, any_by, distinct, lookup
from pushtrace.trace.masks import is_own_kernel
from pushtrace.trace.reader import ProcessReader, Run
from pushtrace.trace.schema import Calls, EventKind, Op, Want
from pushtrace.trace.signature import Kind
from pushtrace.trace.steps import steps_of

UNNAMED = "(unnamed)"
"""The name of a kernel whose name is not known."""
_MOST_PROCESSES_NAMED = 8


@dataclass(frozen=True)
class Selection:
    calls: range | None = None
    kernel: str | None = None
    """A part of the kernel's name, mangled or not. It also chooses the graph launches that ran the kernel."""
    time: range | None = None
    """Nanoseconds from the start of the run."""
    rank: int | None = None
    pid: int | None = None
    range_name: str | None = None
    """The whole name of a range or mark, or a shell pattern."""
    device: int | None = None
    thread: int | None = None
    step: range | None = None
    """Each process has its own steps. Finding them takes a pass."""

    @property
    def narrows_calls(self) -> bool:
        return self != Selection(rank=self.rank, pid=self.pid)

    @property
    def want(self) -> Want:
        """What a pass must work out for this selection."""
        return Want.NOTHING if self.kernel is None else Want.OPERATIONS

    def is_kernel(self, name: str) -> bool:
        return name_matches(name, self.kernel)

    def is_range(self, name: str) -> bool:
        return name == self.range_name or fnmatch.fnmatchcase(name, self.range_name or "")

    def by_calls(self, process: ProcessReader) -> "Selection":
        """The same part of this process, with the numbers of its steps' calls in place of `step`."""
        if self.step is None:
            return self
        rows = steps_of(process).rows[self.step.start : self.step.stop]
        calls = range(int(rows.first_call[0]), int(rows.end_call[-1])) if len(rows) else range(0)
        return replace(self, step=None).within(calls)

    def within(self, calls: range) -> "Selection":
        own = calls if self.calls is None else self.calls
        return replace(self, calls=range(max(own.start, calls.start), min(own.stop, calls.stop)))

    def processes_in(self, run: Run) -> Run:
        """It raises if there is no such process, or if none of them has the first chosen step."""
        run = self._by_rank_and_pid(run)
        if self.step is not None and all(len(steps_of(each)) <= self.step.start for each in run.processes):
            most = max((len(steps_of(process)) for process in run.processes), default=0)
            there = f"steps 0 to {most - 1}, which `pushtrace steps` lists"
            there = there if most else "no work that repeats, so choose with --calls, --range or --time"
            raise PushtraceError(f"there is no step {self.step.start}: the recording has {there}")
        return run

    def _by_rank_and_pid(self, run: Run) -> Run:
        if self.rank is None and self.pid is None:
            return run
        chosen = [p for p in run.processes if self.rank in (None, p.rank) and self.pid in (None, p.pid)]
        if chosen:
            return Run(tuple(chosen))
        there = [f"pid {p.pid}" + ("" if p.rank is None else f" (rank {p.rank})") for p in run.processes]
        if len(there) > _MOST_PROCESSES_NAMED:
            there[_MOST_PROCESSES_NAMED:] = [f"and {len(there) - _MOST_PROCESSES_NAMED} more"]
        raise PushtraceError(f"no process matches --rank and --pid: the recording has {', '.join(there)}")

    def batches(
        self, process: ProcessReader, want: Want = Want.NOTHING, *, hidden: bool = False, among: int = 1
    ) -> Iterator[Batch]:
        """A pass with only the chosen calls, and what happened inside them or may have.

        `hidden` keeps the rows that are in the file only as set-up. The pass stops once it is past all that
        can be chosen. To see the other rows too, use a `Selector`.
        """
        selector = Selector(self, process, hidden=hidden)
        for batch in process.batches(want | self.want, among=among):
            yield batch.narrowed(selector.choose(batch))
            if selector.is_past(batch):
                break


def _where(column: NDArray[Any], is_wanted: Callable[[int], bool]) -> Mask:
    """Ask about each distinct value of the column once."""
    values, rows = np.unique(column, return_inverse=True)
    return np.fromiter(map(is_wanted, values.tolist()), bool, len(values))[rows]


def _within(column: NDArray[Any], span: range) -> Mask:
    return (column >= span.start) & (column < span.stop)


class Selector:
    """Applies a selection to the batches of one pass, in order. The pass needs the selection's `want`."""

    def __init__(self, selection: Selection, process: ProcessReader, *, hidden: bool = False) -> None:
        self._selection, self._keeps_hidden = selection.by_calls(process), hidden
        time = selection.time
        self._time = time and range(process.origin_ns + time.start, process.origin_ns + time.stop)
        self._is_kernel = functools.cache(selection.is_kernel)
        self._open_calls: dict[tuple[int, int], int] = {}
        """The latest chosen call of each thread and depth, which a later batch's ioctls may belong to."""

    def choose(self, batch: Batch) -> Chosen:
        tables = batch.calls, batch.entries, batch.events, batch.ioctls
        if self._selection.narrows_calls:
            calls, entries, events, ioctls = self._narrow(batch)
        else:
            calls, entries, events, ioctls = (np.ones(len(table), bool) for table in tables)
        if not self._keeps_hidden:
            calls &= ~batch.calls.is_hidden
            entries &= lookup(calls, batch.entries.call, True) & ~batch.entries.is_hidden
            ioctls &= ~batch.ioctls.is_hidden
        return Chosen(calls, entries, events, ioctls)

    def is_past(self, batch: Batch) -> bool:
        """Whether all of a batch comes after the selection, with nothing from before it still to come."""
        calls, entries, span = batch.calls, batch.entries, self._selection.calls
        if not len(calls) or batch.summary.has_overdue_calls[0]:
            return False
        if span and batch.candidates.number.min(initial=calls.number.min()) >= span.stop:
            return True
        earliest_ns = entries.time_ns.min(initial=calls.begin_ns.min())
        return self._time is not None and bool(earliest_ns >= self._time.stop)

    def _narrow(self, batch: Batch) -> Chosen:
        selection, entries, events, ioctls = self._selection, batch.entries, batch.events, batch.ioctls
        entry_of_candidate = np.repeat(np.arange(len(entries)), entries.candidate_count)
        calls, candidates = self._chooses(batch, batch.calls), self._chooses(batch, batch.candidates)
        if selection.kernel is not None:
            ran = self._ran_kernel(batch)
            by_graph = ran[entry_of_candidate] & (batch.candidates.kind == Kind.GRAPH_LAUNCH)
            candidates &= by_graph | self._names_kernel(batch, batch.candidates)
            by_own_entry = any_by(entries.call[ran], len(calls)) & (batch.calls.kind == Kind.GRAPH_LAUNCH)
            by_ambiguous_entry = np.isin(batch.calls.number, batch.candidates.number[by_graph])
            calls &= by_own_entry | by_ambiguous_entry | self._names_kernel(batch, batch.calls)
        loose = any_by(entry_of_candidate[candidates], len(entries))
        loose |= self._is_near(entries.thread, entries.time_ns) & (selection.range_name is None)
        near_events = self._is_near(events.thread, events.time_ns) & (selection.device is None)
        near_ioctls = self._is_near(ioctls.thread, ioctls.begin_ns) & (selection.device is None)
        if selection.device is not None:
            calls &= any_by(entries.call[entries.gpu == selection.device], len(calls))
            loose &= entries.gpu == selection.device
        if selection.range_name is not None:
            is_named = _where(events.text, lambda text: selection.is_range(batch.catalog.texts[text]))
            near_events &= is_named & (events.kind <= EventKind.END)
            near_ioctls[:] = False
        numbers = self._calls_so_far(batch.calls[calls])
        return Chosen(
            calls,
            np.where(entries.call < 0, loose, lookup(calls, entries.call, False)),
            np.where(events.call == 0, near_events, np.isin(events.call, numbers)),
            np.where(ioctls.call == 0, near_ioctls, np.isin(ioctls.call, numbers)),
        )

    def _calls_so_far(self, chosen: Calls) -> NDArray[np.int64]:
        numbers = np.append(chosen.number, np.array(list(self._open_calls.values()), np.int64))
        latest = chosen[::-1][distinct(chosen.thread[::-1], chosen.depth[::-1])[0]]
        keys = zip(latest.thread.tolist(), latest.depth.tolist(), strict=True)
        self._open_calls.update(zip(keys, latest.number.tolist(), strict=True))
        return numbers

    def _chooses(self, batch: Batch, calls: Calls) -> Mask:
        """By all but the kernel and the device, which may take a call's entries to tell."""
        selection, chosen = self._selection, self._has_thread_and_time(calls.thread, calls.begin_ns)
        if selection.calls is not None:
            chosen &= _within(calls.number, selection.calls)
        if selection.range_name is not None:
            names = batch.catalog.range_names
            chosen &= _where(calls.range, lambda row: any(map(selection.is_range, names(row))))
        return chosen

    def _names_kernel(self, batch: Batch, calls: Calls) -> Mask:
        return _where(calls.kernel, lambda text: bool(text) and self._is_kernel(batch.catalog.texts[text]))

    def _ran_kernel(self, batch: Batch) -> Mask:
        """The entries that ran the kernel, or may have in a conditional node."""
        ops, texts = batch.operations, batch.catalog.texts
        runs = is_own_kernel(ops) | ((ops.op == Op.CONDITIONAL) & (ops.kernel != 0))
        is_it = _where(ops.kernel[runs], lambda text: self._is_kernel(texts[text] or UNNAMED))
        return any_by(ops.entry[runs][is_it], len(batch.entries))

    def _is_near(self, threads: NDArray[np.int64], times_ns: NDArray[np.int64]) -> Mask:
        """For rows of no call, which only a selection by thread and time can choose."""
        can_match = self._selection.calls is None and self._selection.kernel is None
        return self._has_thread_and_time(threads, times_ns) & can_match

    def _has_thread_and_time(self, threads: NDArray[np.int64], times_ns: NDArray[np.int64]) -> Mask:
        thread = self._selection.thread
        chosen = np.ones(len(threads), bool) if thread is None else (threads == thread) & (threads != 0)
        return chosen if self._time is None else chosen & _within(times_ns, self._time)

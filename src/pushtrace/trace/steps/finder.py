"""The table of a process's steps, from one pass."""

import functools
import string
import weakref
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pushtrace.trace.batch import Batch
from pushtrace.trace.columns import (
    I32,
    I64,
    Bool,
    Columns,
    Mask,
    Rows,
    any_by,
    distinct,
    previous,
    rows_by_value,
)
from pushtrace.trace.layout import FileFlag
from pushtrace.trace.reader import ProcessReader
from pushtrace.trace.schema import Want
from pushtrace.trace.steps.framing import framing_ranges
from pushtrace.trace.steps.kinds import kinds_by_kernels, split_by_capturing, warm_up_and_outliers
from pushtrace.trace.steps.layers import ReadArguments, arguments_of, grouped_by_weights
from pushtrace.trace.steps.loops import iterations_in, loops_of
from pushtrace.trace.steps.ranges import RangeFinder, RangeRows, Ranges
from pushtrace.trace.steps.threads import following_one_thread
from pushtrace.trace.steps.work import WorkSequence, WorkSequenceBuilder, sums_between

_MOST_NAMED_KINDS = 8
"""Ranges with more kinds of name than this, such as a request's id, do not name the kinds of step."""


class StepRows(Columns):
    first_call: I64
    end_call: I64
    """The calls that began in it, on any thread, have the numbers from `first_call` up to this."""
    begin_ns: I64
    """When the step before it ended. After start-up, a pause or other work, when its own first call began."""
    end_ns: I64
    """When both its calls and its work on the GPU had ended."""
    kernels: I64
    """The program's own, with those that graphs ran."""
    kind: I32
    """An index into `Steps.kinds`."""
    warm_up: Bool
    """It comes before the steady state of its kind."""
    is_outlier: Bool
    """It is in the steady state, and far slower than its kind's median."""
    lacks_start: Bool
    """The recording begins with it, in the steady state, and lacks the time before its first call."""
    is_marked: Bool
    """One of the user's ranges or marks frames it."""


@dataclass(frozen=True)
class Steps:
    """A step's number is that of its row. They are in order, and never overlap."""

    rows: StepRows
    kinds: list[str]
    ranges: Ranges
    """All of the process's ranges and marks, whether or not they are steps."""

    def __len__(self) -> int:
        return len(self.rows)


class _Draft(Columns):
    """A step before it has taken its share of what lies between the steps."""

    first: I64
    end: I64
    """It has the rows of `WorkSequence` from `first` up to this."""
    first_call: I64
    end_call: I64
    begin_ns: I64
    end_ns: I64
    """For a range, when it closed. Otherwise 0."""
    loop: I32
    """The same for the iterations of one loop, or for the ranges of one kind."""
    range_kind: I32
    """An index into `Ranges.kinds`, or -1."""


def _drafts(work: WorkSequence, ranges: Ranges, read_arguments: ReadArguments) -> _Draft:
    """The ranges that frame steps, and the iterations of loops that no such range overlaps."""
    loops = grouped_by_weights(loops_of(work), read_arguments)
    firsts, ends, loop = iterations_in(loops)
    is_self_contained = np.array([each.is_self_contained for each in loops], bool)[loop]
    frames: RangeRows = framing_ranges(work, ranges, firsts, ends, is_self_contained)
    lows, highs = np.searchsorted(work.call, [frames.first_call, frames.end_call])
    marked = _Draft.of(
        first=lows,
        end=highs,
        loop=len(loops) + frames.kind,
        range_kind=frames.kind,
        **{name: frames.rows[name] for name in ("first_call", "end_call", "begin_ns", "end_ns")},
    )
    found = _Draft.of(
        first=firsts,
        end=ends,
        loop=loop,
        range_kind=-1,
        first_call=work.call[firsts],
        end_call=work.call[ends - 1] + 1,
        begin_ns=work.begin_ns[firsts],
    )
    is_free = np.searchsorted(highs, firsts, "right") == np.searchsorted(lows, ends)
    drafts = _Draft.concatenate([marked, found[is_free]])
    return drafts[np.argsort(drafts.first)]


def _kinds(work: WorkSequence, drafts: _Draft, names: list[str] | None) -> tuple[Rows, list[str]]:
    """Each step's kind, and the kinds' names: those of the user's ranges, or else `step A` and so on."""
    is_named = drafts.range_kind >= 0
    if names is None or len(np.unique(drafts.range_kind[is_named])) > _MOST_NAMED_KINDS:
        names, is_named = [], np.zeros(len(drafts), bool)
    loops = np.where(is_named | (drafts.range_kind < 0), drafts.loop, -1)
    by_kernels = split_by_capturing(work, drafts.end, kinds_by_kernels(work, drafts.first, drafts.end, loops))
    # A step that no range frames, as in a warm-up, takes the kind of the first framed one that is like it.
    key_of = -1 - np.arange(by_kernels.max() + 1)
    key_of[by_kernels[is_named][::-1]] = drafts.range_kind[is_named][::-1]
    keys = np.where(is_named, drafts.range_kind, key_of[by_kernels])
    firsts, kind = distinct(keys)
    unnamed = int((keys[firsts] < 0).sum())
    letters = [*string.ascii_uppercase, *map(str, range(len(string.ascii_uppercase) + 1, unnamed + 1))]
    spare = iter(["step"] if len(firsts) == 1 else [f"step {letter}" for letter in letters])
    return kind, [names[key] if key >= 0 else next(spare) for key in keys[firsts].tolist()]


def _joined(work: WorkSequence, drafts: _Draft) -> tuple[Rows, Rows, NDArray[np.int64], Mask]:
    """Each step's first row, end row and `end_call`, and whether it takes over from the step before it.

    Copies and waits between two steps, such as a checkpoint's, go to the earlier one unless a range ended it.
    The rest goes to the later one, unless that is its loop's first, or the rest is other work: more than
    half a step, between different loops.
    """
    first, end = drafts.first.copy(), drafts.end.copy()
    running = np.append(0, np.cumsum(work.computes[work.symbol]))
    between, own = running[first[1:]] - running[end[:-1]], running[end[1:]] - running[first[1:]]
    pauses = np.searchsorted(work.interruptions, first, "right")
    follows = (np.diff(pauses) == 0) & ((np.diff(drafts.loop) == 0) | (2 * between <= own))
    is_trailed = follows & (between == 0) & (drafts.range_kind[:-1] < 0)
    end[:-1] = np.where(is_trailed, first[1:], end[:-1])
    follows &= ~any_by(distinct(drafts.loop)[0], len(drafts))[1:]
    first[1:] = np.where(follows, end[:-1], first[1:])
    return first, end, np.maximum(drafts.end_call, work.call[end - 1] + 1), np.append(False, follows)


def _first_launches(work: WorkSequence) -> NDArray[np.int64]:
    first_uses = np.full(len(work.symbols), len(work))
    np.minimum.at(first_uses, work.symbol, np.arange(len(work)))
    calls: NDArray[np.int64] = work.call[np.sort(first_uses[work.computes & (first_uses < len(work))])]
    return calls


def _first_delay_ns(work: WorkSequence, first: int, end: int) -> int:
    """For how long the first of these rows that has GPU times waited for the GPU."""
    timed = first + np.flatnonzero(work.gpu_ns[first:end])[:1]
    return int((work.done_ns[timed] - work.begin_ns[timed] - work.gpu_ns[timed]).max(initial=0))


def _step_rows(
    work: WorkSequence, drafts: _Draft, kind: Rows, all_threads: WorkSequence, *, is_whole: bool
) -> StepRows:
    first, end, end_call, follows = _joined(work, drafts)
    earliest = previous(end_call, 0)
    first_call = np.where(follows, earliest, np.maximum(drafts.first_call, earliest))
    done_ns = np.maximum.reduceat(np.append(work.done_ns, 0), np.stack([first, end], axis=1).ravel())[::2]
    end_ns = np.maximum.accumulate(np.maximum(done_ns, drafts.end_ns))
    begin_ns = np.where(follows, previous(end_ns, 0), np.maximum(drafts.begin_ns, previous(end_ns, 0)))

    def has_any(calls: NDArray[np.int64]) -> Mask:
        found: Mask = np.searchsorted(calls, end_call) > np.searchsorted(calls, first_call)
        return found

    # The driver loads a kernel when it is first launched, which only a whole recording is sure to hold.
    loading_launches = _first_launches(work) if is_whole else work.uploads
    one_offs = has_any(work.loads), has_any(loading_launches), has_any(work.allocations)
    may_warm_up = np.any(one_offs, axis=0) | is_whole
    if not may_warm_up[0]:
        # The GPU may still have been running steps that the recording lacks.
        begin_ns[0] = min(begin_ns[0] + _first_delay_ns(work, first[0], end[0]), end_ns[0])
    warm_up, is_outlier = np.zeros((2, len(kind)), bool)
    for _, rows in rows_by_value(kind):
        durations_ns = end_ns[rows] - begin_ns[rows]
        warm_up[rows], is_outlier[rows] = warm_up_and_outliers(
            durations_ns, *(did[rows] for did in one_offs), may_warm_up=may_warm_up[rows[0]]
        )
    return StepRows.of(
        first_call=first_call,
        end_call=end_call,
        begin_ns=begin_ns,
        end_ns=np.maximum(end_ns, begin_ns),
        kernels=sums_between(all_threads.kernels, *np.searchsorted(all_threads.call, [first_call, end_call])),
        kind=kind,
        warm_up=warm_up,
        is_outlier=is_outlier,
        lacks_start=(np.arange(len(kind)) == 0) & ~warm_up & (not is_whole),
        is_marked=drafts.range_kind >= 0,
    )


def steps_in(
    work: WorkSequence,
    ranges: Ranges,
    read_arguments: ReadArguments,
    *,
    has_names: bool = True,
    is_whole: bool = True,
) -> Steps:
    """In a redacted recording, the ranges have no names to give to the kinds.

    One that is not whole may begin in the steady state.
    """
    followed, other_threads = following_one_thread(work)
    own_ranges = replace(ranges, rows=ranges.rows[~np.isin(ranges.rows.thread, other_threads)])
    if not len(drafts := _drafts(followed, own_ranges, read_arguments)):
        return Steps(StepRows(), [], ranges)
    kind, names = _kinds(followed, drafts, ranges.kinds if has_names else None)
    return Steps(_step_rows(followed, drafts, kind, work, is_whole=is_whole), names, ranges)


class StepFinder:
    """Feed it every batch of a pass, whole, and then finish. It keeps 40 bytes for each launch."""

    WANT = Want.OPERATIONS

    def __init__(self, process: ProcessReader) -> None:
        self._has_names = not process.file.flags & FileFlag.REDACTED
        self._is_whole = not process.file.flags & (FileFlag.TRIMMED | FileFlag.PAUSED | FileFlag.DROPPED)
        self._read_arguments = functools.partial(arguments_of, process)
        self._work, self._ranges = WorkSequenceBuilder(), RangeFinder(process)

    def feed(self, batch: Batch) -> NDArray[np.int64]:
        """Returns, sorted, each `order` of this batch at which a range may begin or end."""
        self._work.feed(batch)
        return self._ranges.feed(batch)

    def finish(self) -> Steps:
        return steps_in(
            self._work.finish(),
            self._ranges.finish(),
            self._read_arguments,
            has_names=self._has_names,
            is_whole=self._is_whole,
        )


_FOUND: weakref.WeakKeyDictionary[ProcessReader, Steps] = weakref.WeakKeyDictionary()


def steps_of(process: ProcessReader) -> Steps:
    """With a pass of its own, which is made once for each reader."""
    if process not in _FOUND:
        finder = StepFinder(process)
        for batch in process.batches(finder.WANT):
            finder.feed(batch)
        _FOUND[process] = finder.finish()
    return _FOUND[process]

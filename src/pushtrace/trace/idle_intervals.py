"""Intervals in which a GPU had nothing to do, and their totals over any span of time."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pushtrace.trace.batch import Batch
from pushtrace.trace.columns import I64, Bool, Columns, Mask
from pushtrace.trace.gpu_clock import Times
from pushtrace.trace.intervals import Intervals
from pushtrace.trace.masks import has_succeeded, is_named
from pushtrace.trace.schema import Calls


class IdleIntervals(Columns):
    """They are in order of time, and do not overlap.

    With GPU times, each ends when work began on the GPU. Without them, it ends when an entry was sent.
    """

    begin_ns: I64
    """The earliest at which the GPU can have finished."""
    certain_ns: I64
    """From here on, nothing can have been running. It is `end_ns` if that is never known."""
    end_ns: I64
    entry: I64
    """The number of the entry that ended it. After the last work, this and `end_ns` are `NEVER`."""
    record: I64
    """That entry's."""
    is_measured: Bool
    """It is false where the recording cannot tell, as in a pause. The GPU may not have been idle at all."""


class ShortIntervals(Columns):
    """Each row has the totals of neighbouring intervals that were too short to be kept singly."""

    end_ns: I64
    at_least_ns: I64
    at_most_ns: I64
    unmeasured_ns: I64


class IdleTotals(NamedTuple):
    """Each has a value for each span that was asked about. The bounds are equal where all work has times."""

    at_least_ns: Times
    at_most_ns: Times
    unmeasured_ns: Times
    """Time for which the recording cannot tell. It is in neither of the others."""


@dataclass(frozen=True)
class IdleTimeline:
    all_intervals: IdleIntervals = field(default_factory=IdleIntervals)
    short: ShortIntervals = field(default_factory=ShortIntervals)

    def within(self, begin_ns: Times, end_ns: Times) -> IdleTotals:
        def total(begins: Times, ends: Times, short_ns: Times) -> Times:
            rows = np.searchsorted(self.short.end_ns, [begin_ns, end_ns], "right")
            earlier, later = np.append(0, np.cumsum(short_ns))[rows]
            totals: Times = Intervals(begins, ends).within(begin_ns, end_ns) + later - earlier
            return totals

        idle, measured = self.all_intervals, self.all_intervals.is_measured
        return IdleTotals(
            total(idle.certain_ns[measured], idle.end_ns[measured], self.short.at_least_ns),
            total(idle.begin_ns[measured], idle.end_ns[measured], self.short.at_most_ns),
            total(idle.begin_ns[~measured], idle.end_ns[~measured], self.short.unmeasured_ns),
        )


def synchronisations(batch: Batch) -> tuple[Calls, Mask]:
    """The calls which found that a stream had finished, and which of them found it of the whole context."""
    waits = is_named(batch, batch.calls, ("cuCtxSynchronize", "cuStreamSynchronize", "cuStreamQuery"))
    calls = batch.calls[waits & has_succeeded(batch.calls)]
    return calls, is_named(batch, calls, "cuCtxSynchronize")

"""Lays what the GPU ran on the timeline, in a lane for each stream of each GPU."""

import numpy as np

from pushtrace.trace.batch import Batch
from pushtrace.trace.columns import Rows, distinct
from pushtrace.trace.joins import mapped
from pushtrace.trace.stream_work import DESCRIPTIONS, StreamWork, has_a_time, is_stream_work
from pushtrace.verbs.report.lanes import Lanes
from pushtrace.verbs.report.tracks import NONE, Column, GpuFlag


class GpuWork:
    """The operations of one batch that have times."""

    def __init__(self, batch: Batch) -> None:
        rows = np.flatnonzero(has_a_time(batch.operations))
        self._batch, self._work = batch, StreamWork.of(batch, rows)
        self._is_drawn = is_stream_work(batch.operations[rows])

    def count_in(self, first_entries: Rows, entry_counts: Rows) -> Column:
        """For each of some runs of entries."""
        of_entries = np.bincount(self._work.entry, minlength=len(self._batch.entries))
        before = np.append(0, np.cumsum(of_entries))
        counts: Column = before[first_entries + entry_counts] - before[first_entries]
        return counts

    def add_to(self, lanes: Lanes, entry_rows: Rows) -> None:
        """`entry_rows` has each entry's row on the timeline. Where that is `NONE`, work is only shaded."""
        work, tracks, is_drawn = self._work, lanes.tracks, self._is_drawn
        has_begin, has_end = work.begin_ns >= 0, work.end_ns >= 0
        begins_ns = np.where(has_begin, work.begin_ns, work.end_ns) - lanes.origin_ns
        durations_ns = np.where(has_begin & has_end, work.end_ns - work.begin_ns, 0)
        lanes.cover(begins_ns[is_drawn], durations_ns[is_drawn])

        keys = [column[is_drawn] for column in (work.gpu, work.stream, work.thread)]
        firsts, groups = distinct(*keys)
        numbers = map(lanes.of_stream, *(column[firsts].tolist() for column in keys))
        own_lanes = np.full(len(is_drawn), NONE)
        own_lanes[is_drawn] = np.fromiter(numbers, np.int64)[groups]

        entries = entry_rows[work.entry]
        is_shaded = is_drawn & (entries == NONE)
        lanes.leave_out("kernels", own_lanes[is_shaded], begins_ns[is_shaded])

        kept = np.argsort(entries, kind="stable")[np.count_nonzero(entries == NONE) :]
        flags = (
            GpuFlag.DERIVED * work.is_begin_derived
            + GpuFlag.NO_BEGIN * ~has_begin
            + GpuFlag.NO_END * ~has_end
            + GpuFlag.TRANSFER * work.is_transfer
        )
        tracks.gpu.add(
            *(column[kept] for column in (own_lanes, entries, work.place, begins_ns, durations_ns, flags)),
            mapped(work.kernel[kept], lambda text: tracks.kernels[self._batch.catalog.texts[text]]),
            mapped(work.description[kept], lambda index: tracks.names[DESCRIPTIONS[index]]),
        )

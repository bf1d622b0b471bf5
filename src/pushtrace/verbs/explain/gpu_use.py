"""From GPU times: how busy each GPU was."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from pushtrace.trace.batch import Batch
from pushtrace.trace.columns import Mask, rows_by_value
from pushtrace.trace.idle import IdleTime
from pushtrace.trace.idle_gaps import gpu_work
from pushtrace.trace.intervals import NEVER


class GpuBusy(NamedTuple):
    """From the beginning of the first chosen work to the end of the last. All work in that time counts."""

    gpu: int
    begin_ns: int
    of_ns: int
    busy_at_least_ns: int
    busy_at_most_ns: int
    unmeasured_ns: int
    untimed: int
    """How many of the chosen kernels, copies and fills have no times."""


class GpuUseBuilder:
    """Feed it every batch of a pass that has `Want.OPERATIONS`."""

    def __init__(self) -> None:
        self._spans: dict[int, tuple[int, int]] = {}
        self._untimed: Counter[int] = Counter()

    def add(self, batch: Batch, of_entries: Mask) -> None:
        work = gpu_work(batch, of_entries)
        self._untimed.update({gpu: len(rows) for gpu, rows in rows_by_value(work.gpu[~work.has_times])})
        work = work[work.is_programs]
        ends_ns = np.where(work.done_by_ns == NEVER, work.end_ns, work.done_by_ns)
        for gpu, rows in rows_by_value(work.gpu):
            first_ns, last_ns = self._spans.get(gpu, (NEVER, 0))
            self._spans[gpu] = (
                int(work.begin_ns[rows].min(initial=first_ns)),
                int(ends_ns[rows].max(initial=last_ns)),
            )

    def finish(self, idle: IdleTime) -> list[GpuBusy]:
        """It is empty for a recording without GPU times."""
        if not idle.has_times:
            return []
        gpus = []
        for gpu, (first_ns, last_ns) in sorted(self._spans.items()):
            totals = idle.gpus[gpu].within(np.array([first_ns]), np.array([last_ns]))
            least_idle_ns, most_idle_ns, unmeasured_ns = (int(total[0]) for total in totals)
            measured_ns = last_ns - first_ns - unmeasured_ns
            busy_ns = measured_ns - most_idle_ns, measured_ns - least_idle_ns
            gpus.append(
                GpuBusy(gpu, first_ns, last_ns - first_ns, *busy_ns, unmeasured_ns, self._untimed[gpu])
            )
        return gpus

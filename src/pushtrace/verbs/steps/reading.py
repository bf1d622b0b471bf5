"""Each process's steps with the GPU's busy time in them, and the figures of each kind."""

from dataclasses import dataclass

import numpy as np

from pushtrace.trace.columns import Mask, Rows, rows_by_value
from pushtrace.trace.gpu_clock import Times
from pushtrace.trace.idle import IdleBuilder
from pushtrace.trace.reader import ProcessReader
from pushtrace.trace.selection import Selection, Selector
from pushtrace.trace.steps import StepFinder, Steps


@dataclass(frozen=True)
class KindSummary:
    """Its times and kernels are of the steps after the warm-up, or of all if only warm-up was chosen."""

    name: str
    count: int
    warm_up: int
    outliers: int
    median_ns: int
    p10_ns: int
    p90_ns: int
    mean_ns: int
    gpu_busy_ns: int | None
    """The median."""
    kernels: int


@dataclass(frozen=True)
class ProcessSteps:
    process: ProcessReader
    steps: Steps
    gpu_busy_ns: Times | None
    """For each step, the time in which some GPU ran work that has times. None without GPU times."""
    chosen: Rows
    """The numbers of the steps that have a chosen call."""

    @property
    def durations_ns(self) -> Times:
        return self.steps.rows.end_ns - self.steps.rows.begin_ns

    @property
    def start_up_ns(self) -> int | None:
        """From the start of the process's recording to its first step."""
        return int(self.steps.rows.begin_ns[0]) - self.process.start_ns if len(self.steps) else None

    def chosen_where(self, mask: Mask) -> Rows:
        return self.chosen[mask[self.chosen]]

    def kinds(self) -> list[KindSummary]:
        groups = rows_by_value(self.steps.rows.kind[self.chosen])
        return [self._summary(self.steps.kinds[kind], self.chosen[rows]) for kind, rows in groups]

    def _summary(self, name: str, members: Rows) -> KindSummary:
        rows = self.steps.rows
        warm_up = rows.warm_up[members]
        is_left_out = warm_up | rows.lacks_start[members]
        steady = members if is_left_out.all() else members[~is_left_out]

        def ranked(values: Times, share: float = 0.5) -> int:
            return int(np.quantile(values[steady], share, method="inverted_cdf"))

        counts = len(members), int(warm_up.sum()), int(rows.is_outlier[members].sum())
        median_ns, p10_ns, p90_ns = (ranked(self.durations_ns, share) for share in (0.5, 0.1, 0.9))
        times = median_ns, p10_ns, p90_ns, int(self.durations_ns[steady].mean())
        busy_ns = None if self.gpu_busy_ns is None else ranked(self.gpu_busy_ns)
        return KindSummary(name, *counts, *times, busy_ns, ranked(rows.kernels))


def read_steps(process: ProcessReader, selection: Selection) -> ProcessSteps:
    finder, idle_builder, selector = StepFinder(process), IdleBuilder(), Selector(selection, process)
    numbers = []
    for batch in process.batches(finder.WANT | idle_builder.WANT | selection.want):
        finder.feed(batch)
        idle_builder.add_times(batch)
        if selection.narrows_calls:
            numbers.append(batch.calls.number[selector.choose(batch).calls])
    steps, idle = finder.finish(), idle_builder.finish()
    rows, chosen, busy_ns = steps.rows, np.arange(len(steps)), None
    if selection.narrows_calls:
        firsts, ends = np.searchsorted(np.sort(np.concatenate(numbers)), [rows.first_call, rows.end_call])
        chosen = chosen[ends > firsts]
    if idle.has_times:
        # Idle time is known only from the GPU's first work on.
        begin_ns = np.clip(min(gpu.first_ns for gpu in idle.gpus.values()), rows.begin_ns, rows.end_ns)
        _, idle_ns, unmeasured_ns = idle.within(begin_ns, rows.end_ns)
        busy_ns = np.maximum(rows.end_ns - begin_ns - idle_ns - unmeasured_ns, 0)
    return ProcessSteps(process, steps, busy_ns, chosen)

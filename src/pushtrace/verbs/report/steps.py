"""The steps, as a table for the chart of their times and for their row on the timeline."""

import enum

import numpy as np

from pushtrace.trace.columns import Rows
from pushtrace.verbs.explain.account.causes import Cause
from pushtrace.verbs.explain.diagnosis import Diagnosis
from pushtrace.verbs.report.lanes import Lanes
from pushtrace.verbs.report.limits import Quota


class StepFlag(enum.IntEnum):
    WARM_UP = 1 << 0
    OUTLIER = 1 << 1


def _thinned(rows: Rows, durations_ns: Rows, most: int) -> Rows:
    """The first steps, whose calls are on the timeline, and then the slowest of each stretch of the rest."""
    if len(rows) <= most:
        return rows
    first, rest = np.split(rows, [most // 2])
    stretches = np.arange(len(rest)) * (most - len(first)) // len(rest)
    by_time = np.lexsort((-durations_ns[rest], stretches))
    return np.append(first, rest[by_time[np.unique(stretches, return_index=True)[1]]])


def add_steps(lanes: Lanes, process: int, diagnosis: Diagnosis, quota: Quota) -> int:
    """Return how many were left out."""
    every = np.flatnonzero(diagnosis.periods.is_step)
    rows = _thinned(every, diagnosis.periods.duration_ns, quota.left)
    quota.use(np.ones_like(rows))
    steps = diagnosis.periods[rows]
    begins_ns, durations_ns = steps.begin_ns - lanes.origin_ns, steps.end_ns - steps.begin_ns
    lanes.cover(begins_ns, durations_ns)
    lanes.tracks.steps.add(
        process,
        steps.step,
        begins_ns,
        durations_ns,
        steps.first_call,
        steps.end_call - steps.first_call,
        steps.kind,
        steps.warm_up * StepFlag.WARM_UP | steps.is_outlier * StepFlag.OUTLIER,
        *(diagnosis.amounts_ns[rows, cause] for cause in Cause),
    )
    return len(every) - len(rows)

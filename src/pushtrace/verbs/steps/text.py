"""A run's steps, as text."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from pushtrace.text.phrases import first_few
from pushtrace.text.tables import table_lines
from pushtrace.text.terminal import printable
from pushtrace.text.units import counted, measured_duration, percent
from pushtrace.trace.columns import Rows
from pushtrace.trace.idle import why_no_times
from pushtrace.verbs.steps.reading import ProcessSteps

_MOST_STEPS_LISTED, _MOST_OUTLIERS_LISTED, _MOST_RUNS_NAMED = 12, 5, 4
_MOST_RANK_ROWS = 16
_NO_STEPS = "no steps: no work repeats. A range or `pushtrace.mark('step')` in each step would frame them."


def _runs(numbers: Rows) -> str:
    """Such as `0-2, 24`."""
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    return first_few([f"{run[0]}-{run[-1]}" if len(run) > 1 else run[0] for run in runs], _MOST_RUNS_NAMED)


def _busy(busy_ns: int | None, duration_ns: int) -> str:
    return "-" if busy_ns is None else percent(busy_ns, duration_ns)


def _kind_lines(found: ProcessSteps) -> list[str]:
    rows = [["steps", "median", "p10", "p90", "mean", "GPU busy", "kernels", "kind"]]
    for kind in found.kinds():
        times = map(measured_duration, (kind.median_ns, kind.p10_ns, kind.p90_ns, kind.mean_ns))
        busy = _busy(kind.gpu_busy_ns, kind.median_ns)
        rows.append([f"{kind.count:,}", *times, busy, f"{kind.kernels:,}", printable(kind.name)])
    return table_lines(rows, ">>>>>>><")


def _step_lines(found: ProcessSteps, numbers: Rows) -> list[str]:
    rows = [["step", "time", "GPU busy", "kernels", "calls", "kind"]]
    for number, step in zip(numbers.tolist(), found.steps.rows[numbers].tuples(), strict=True):
        time_ns = step.end_ns - step.begin_ns
        busy = _busy(None if found.gpu_busy_ns is None else int(found.gpu_busy_ns[number]), time_ns)
        remark = " (warm-up)" if step.warm_up else " (outlier)" if step.is_outlier else ""
        remark += " (from its first call)" * step.lacks_start
        cells = (
            measured_duration(time_ns),
            busy,
            f"{step.kernels:,}",
            f"{step.first_call}-{step.end_call - 1}",
        )
        rows.append([str(number), *cells, printable(found.steps.kinds[step.kind]) + remark])
    return table_lines(rows, ">>>>><")


def _process_lines(found: ProcessSteps, lists_all: bool) -> Iterator[str]:
    rows, durations_ns = found.steps.rows, found.durations_ns
    marked = int(rows.is_marked.sum())
    source = "found from the work that repeats"
    if marked:
        source = f"{marked:,} of them " * (marked < len(rows)) + "framed by ranges or marks"
    start_up = measured_duration(found.start_up_ns or 0)
    yield f"{counted(len(rows), 'step')}, {source}, after {start_up} of start-up"
    if not len(found.chosen):
        return
    yield ""
    yield from _kind_lines(found)
    if found.gpu_busy_ns is None:
        yield f"Times are those of the host's calls. There are no GPU times: {why_no_times(found.process)}."
    warm_up, outliers = found.chosen_where(rows.warm_up), found.chosen_where(rows.is_outlier)
    for label, numbers in (("warm-up", warm_up), ("outliers", outliers)):
        if len(numbers):
            total = measured_duration(int(durations_ns[numbers].sum()))
            is_left_out = numbers is warm_up and len(numbers) < len(found.chosen)
            left_out = ", which the table's times leave out" * is_left_out
            yield f"{label}: {counted(len(numbers), 'step')} ({_runs(numbers)}) in {total}{left_out}"
    if lists_all or len(found.chosen) <= _MOST_STEPS_LISTED:
        yield ""
        yield from _step_lines(found, found.chosen)
    elif len(outliers):
        yield ""
        slowest = outliers[np.argsort(-durations_ns[outliers], kind="stable")]
        yield from _step_lines(found, slowest[:_MOST_OUTLIERS_LISTED])


def _ranks_of(stepping: list[ProcessSteps]) -> list[ProcessSteps]:
    """A rank's helpers have its number too, so each rank's process is the one with the most kernels."""
    by_work = sorted(stepping, key=lambda found: int(found.steps.rows.kernels.sum()))
    by_rank = {found.process.rank: found for found in by_work if found.process.rank is not None}
    return [by_rank[rank] for rank in sorted(by_rank)]


def _rank_lines(ranks: list[ProcessSteps]) -> Iterator[str]:
    """Neighbouring ranks with the same counts share a row. The times are those of their costliest kind."""

    def counts(found: ProcessSteps) -> list[str]:
        masks = found.steps.rows.warm_up, found.steps.rows.is_outlier
        return [f"{len(numbers):,}" for numbers in (found.chosen, *map(found.chosen_where, masks))]

    def extremes(values: list[float], spell: Callable[[float], str]) -> str:
        return " to ".join(dict.fromkeys(map(spell, (min(values), max(values))))) if values else "-"

    rows = [["ranks", "steps", "warm-up", "outliers", "median", "GPU busy"]]
    for cells, (*alike,) in itertools.groupby(ranks, counts):
        kinds = [
            max(each.kinds(), key=lambda kind: kind.count * kind.mean_ns)
            for each in alike
            if len(each.chosen)
        ]
        busy = [kind.gpu_busy_ns / (kind.median_ns or 1) for kind in kinds if kind.gpu_busy_ns is not None]
        times = (
            extremes([kind.median_ns for kind in kinds], measured_duration),
            extremes(busy, "{:.1%}".format),
        )
        rows.append([_runs(np.array([each.process.rank for each in alike])), *cells, *times])
    yield from table_lines(rows[: 1 + _MOST_RANK_ROWS], ">>>>>>")
    yield from ["..."] * (len(rows) > 1 + _MOST_RANK_ROWS)


def steps_lines(processes: list[ProcessSteps], *, lists_all: bool) -> Iterator[str]:
    stepping = [found for found in processes if len(found.steps)]
    if not stepping:
        yield _NO_STEPS
    if len(ranks := _ranks_of(stepping)) > 1 and not lists_all:
        yield from _rank_lines(ranks)
        yield ""
        yield f"Of {len(ranks):,} ranks, one follows. `--rank N` shows another, and `explain` a late one."
        yield ""
        stepping = [ranks[0], *(found for found in stepping if found.process.rank is None)]
    for index, found in enumerate(stepping):
        if len(processes) > 1:
            rank = found.process.rank
            yield from [""] * bool(index)
            yield f"process {found.process.pid}" + ("" if rank is None else f" (rank {rank})")
        yield from _process_lines(found, lists_all)
    if not lists_all and any(len(found.chosen) > _MOST_STEPS_LISTED for found in stepping):
        yield ""
        yield "--all lists every step, and --step N chooses one in any verb."

"""The summary's failures, ranks, findings and one-off costs: `explain`'s own words, with links."""

from typing import NamedTuple

import numpy as np

from pushtrace.text.names import short_name
from pushtrace.text.units import counted, measured_duration, percent
from pushtrace.trace.call_sites import site_name
from pushtrace.trace.joins import find
from pushtrace.verbs.explain.diagnosis import Diagnosis
from pushtrace.verbs.explain.diagnosis_text import cure_text, kernels_heading, loss_text, slowest_rows
from pushtrace.verbs.explain.patterns.pattern import Pattern
from pushtrace.verbs.explain.run_summary import rank_rows, ranks_verdict
from pushtrace.verbs.report.contents import Contents, ShownProcess
from pushtrace.verbs.report.costs import Cell, Table, counts, gpu_durations
from pushtrace.verbs.report.links import (
    Link,
    calls_link,
    link,
    place_link,
    search_link,
    side_prefix,
    step_link,
)


class Failure(NamedTuple):
    headline: str
    details: list[str]
    place: Link | None


class Finding(NamedTuple):
    number: int
    pattern: Pattern
    loss: str
    cure: str
    lines: list[tuple[str, Link]]
    """Each has its share of the loss, such as `50% at`."""
    examples: list[Link]


class RankTable(NamedTuple):
    verdict: list[str]
    headings: tuple[str, ...]
    rows: list[tuple[Link, tuple[str, ...]]]


def failures_of(contents: Contents) -> list[Failure]:
    found = []
    for side, failures in enumerate(contents.failures):
        for failure in failures:
            (first, *details), (_, entry, call, *_) = failure.lines, failure.origin
            process = contents.index_of(side, failure.pid)
            has_place = process is not None and (call, entry) != (None, None)
            headline = f"{side_prefix(contents, side)}In process {failure.pid}, {first}"
            found.append(Failure(headline, details, place_link(process, call, entry) if has_place else None))
    return found


def ranks_of(contents: Contents, side: int) -> RankTable | None:
    if not (ranks := contents.ranks[side]):
        return None
    indexes = {str(each.process.rank): contents.index_of(side, each.process.pid) for each in ranks.summaries}
    headings, *rows = rank_rows(ranks)
    links = (
        Link(f"rank {rank}", None if (index := indexes[rank]) is None else link("summary", index))
        for rank, *_ in rows
    )
    return RankTable(ranks_verdict(ranks), headings, list(zip(links, (row[1:] for row in rows), strict=True)))


def _counted_steps(diagnosis: Diagnosis) -> dict[str, list[range]]:
    """A search term for the steps that the findings are about, or none if nothing repeats."""
    steps = diagnosis.periods[diagnosis.periods.is_step]
    firsts, ends = np.flatnonzero(np.diff(steps.is_counted, prepend=False, append=False)).reshape(-1, 2).T
    spans = list(map(range, steps.step[firsts].tolist(), (steps.step[ends - 1] + 1).tolist()))
    return {"step": spans} if spans else {}


def _finding(shown: ShownProcess, number: int, pattern: Pattern, *, is_one_off: bool) -> Finding:
    diagnosis, lines = shown.summary.diagnosis, []
    account, steps = (diagnosis.one_off, {}) if is_one_off else (diagnosis.counted, _counted_steps(diagnosis))
    for site, lost_ns in pattern.lines:
        name, share = site_name(site), min(lost_ns / max(pattern.lost_ns, 1), 1)
        # The lines of `slow_rank` are those of another process, the late rank.
        target = None if pattern.name == "slow_rank" else search_link(shown.index, line=name, **steps)
        lines.append((f"{share:.0%} {pattern.preposition}", Link(name, target)))
    examples = [calls_link(shown.index, calls) for calls in pattern.examples]
    return Finding(number, pattern, loss_text(pattern, account), cure_text(pattern), lines, examples)


def findings_of(shown: ShownProcess) -> tuple[list[Finding], list[Finding]]:
    """Those of the counted steps, and those among the one-off costs."""
    patterns, one_offs = shown.summary.diagnosis.patterns, shown.summary.diagnosis.one_off_patterns
    found = [
        _finding(shown, number, pattern, is_one_off=number > len(patterns))
        for number, pattern in enumerate(patterns + one_offs, 1)
    ]
    return found[: len(patterns)], found[len(patterns) :]


def costliest_kernels(shown: ShownProcess) -> Table | None:
    """It is None if no kernel has times."""
    diagnosis = shown.summary.diagnosis
    totals, steps = diagnosis.kernels, _counted_steps(diagnosis)
    if not (kernels := totals.costliest):
        return None
    names = [shown.kernel_names.get(each.kernel or "") for each in kernels]
    means_ns = [round(each.gpu_ns / each.launches) for each in kernels]
    columns = {
        "kernel": [
            Cell(name or short_name(None), i, target=name and search_link(shown.index, kernel=name, **steps))
            for i, name in enumerate(names)
        ],
        "GPU time": gpu_durations([each.gpu_ns for each in kernels]),
        "share": [Cell(percent(each.gpu_ns, totals.gpu_ns), each.gpu_ns) for each in kernels],
        "launches": counts([each.launches for each in kernels]),
        "mean": [Cell(measured_duration(mean_ns), mean_ns) for mean_ns in means_ns],
    }
    whole = counted(sum(bool(row.kernel) for row in shown.totals["kernel"].rows), "kernel")
    remark = f"Costs has the whole run's {whole}."
    return Table(kernels_heading(totals, diagnosis.counted.steps), columns, remark, "GPU time")


def slowest_of(shown: ShownProcess) -> list[tuple[Link, tuple[str, ...]]]:
    """The slowest steps and calls."""
    diagnosis, origin_ns = shown.summary.diagnosis, shown.lanes.origin_ns
    periods = diagnosis.periods
    rows = find(periods.step, np.array([each.step for each in diagnosis.slowest_steps], np.int64))
    links = [
        step_link(shown.index, each.step, each.begin_ns - origin_ns, each.end_ns - origin_ns)
        for each in periods[rows].tuples()
    ]
    links += [place_link(shown.index, each.call, None) for each in diagnosis.slowest_calls]
    return list(zip(links, (row[1:] for row in slowest_rows(diagnosis)), strict=True))

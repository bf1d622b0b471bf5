"""Gathers what a report shows, in one pass over each process."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

from pushtrace.text.names import short_names
from pushtrace.trace.reader import ProcessReader, Run
from pushtrace.trace.selection import Selection, Selector
from pushtrace.verbs.check.failures.builder import FailureBuilder
from pushtrace.verbs.check.failures.finding import FailureFinding
from pushtrace.verbs.explain.run_summary import Ranks, compare_ranks
from pushtrace.verbs.explain.summary import Summary, SummaryBuilder
from pushtrace.verbs.report.lanes import Lanes
from pushtrace.verbs.report.limits import Limits, Quotas
from pushtrace.verbs.report.marks import MarksBuilder
from pushtrace.verbs.report.pages import PagesBuilder
from pushtrace.verbs.report.steps import add_steps
from pushtrace.verbs.report.timeline import Senders, TimelineBuilder
from pushtrace.verbs.report.tracks import Tracks
from pushtrace.verbs.stats.rows import GROUPINGS, Grouping
from pushtrace.verbs.stats.totals import Totals, TotalsBuilder

_LONGEST_KERNEL_NAME = 100


@dataclass
class ShownProcess:
    """A process that has a summary, costs and a place on the timeline."""

    index: int
    """Its place among those that are shown, by which links name it."""
    side: int
    """Which of the recordings it is in."""
    process: ProcessReader
    summary: Summary
    totals: dict[Grouping, Totals]
    lanes: Lanes
    kernel_names: dict[str, str]
    """It is `Contents.kernel_names`, which is filled once all processes have been read."""
    steps_left_out: int


@dataclass
class Contents:
    pages: PagesBuilder
    tracks: Tracks = field(default_factory=Tracks)
    shown: list[ShownProcess] = field(default_factory=list)
    totals: list[list[Totals]] = field(default_factory=list)
    """By API, for every process of each recording, whether it is shown or not."""
    failures: list[list[FailureFinding]] = field(default_factory=list)
    ranks: list[Ranks | None] = field(default_factory=list)
    """These two are also of all the processes of each recording."""
    kernel_names: dict[str, str] = field(default_factory=dict)
    """The one short name of each kernel in every view, so that a search finds the names that are shown."""

    @property
    def is_empty(self) -> bool:
        return not any(totals.calls or totals.entries for side in self.totals for totals in side)

    def index_of(self, side: int, pid: int) -> int | None:
        """It is None for a process that is not shown."""
        return next((each.index for each in self.shown if (each.side, each.process.pid) == (side, pid)), None)


def _read(
    contents: Contents,
    side: int,
    process: ProcessReader,
    selection: Selection,
    quotas: Quotas,
    failures: FailureBuilder | None,
) -> ShownProcess:
    index = len(contents.shown)
    lanes = Lanes(contents.tracks, process, index)
    marks = MarksBuilder(lanes, quotas, process, is_narrowed=selection.narrows_calls)
    summarising = SummaryBuilder(process)
    adding = {by: TotalsBuilder(Run((process,)), selection, by) for by in GROUPINGS}
    timeline = TimelineBuilder(lanes, quotas, process, functools.partial(adding["line"].site_of, process))
    selector = Selector(selection, process)
    for batch in process.batches(PagesBuilder.WANT | SummaryBuilder.WANT):
        chosen = selector.choose(batch)
        summarising.add(batch, chosen)
        if failures:
            failures.add(process, batch)
        for builder in adding.values():
            builder.feed(process, batch, chosen)
        selected = batch.narrowed(chosen)
        calls, entries, senders = selected.calls, selected.entries, Senders.of(selected)
        marks.add(
            batch, senders.column(calls.order, entries.order), senders.column(calls.begin_ns, entries.time_ns)
        )
        contents.pages.add(selected, timeline.add(selected, senders), lanes.origin_ns)
    summary = summarising.finish()
    marks.finish()
    timeline.finish(summary.idle_intervals, has_times=summary.has_times)
    if not lanes.has("marks") and not lanes.has("ranges"):
        del adding["range"]
    if not len(process.latest.stacks):
        del adding["line"]
    totals = {by: builder.finish() for by, builder in adding.items()}
    steps_left_out = add_steps(lanes, index, summary.diagnosis, quotas.steps)
    return ShownProcess(index, side, process, summary, totals, lanes, contents.kernel_names, steps_left_out)


def _read_unshown(
    process: ProcessReader, selection: Selection, failures: FailureBuilder
) -> tuple[Summary, Totals]:
    """A process beyond the limit may still be the one that failed, or the rank that is late."""
    summarising, adding = SummaryBuilder(process), TotalsBuilder(Run((process,)), selection)
    selector = Selector(selection, process)
    for batch in process.batches(summarising.WANT | adding.want):
        chosen = selector.choose(batch)
        summarising.add(batch, chosen)
        adding.feed(process, batch, chosen)
        failures.add(process, batch)
    return summarising.finish(), adding.finish()


def contents_of(runs: Sequence[Run], selection: Selection, limits: Limits) -> Contents:
    quotas = Quotas(limits)
    contents = Contents(PagesBuilder(quotas))
    # A launcher and its helpers may talk to the driver and never use the GPU, so they come last.
    sides = [sorted(run.processes, key=lambda process: process.mode == "none") for run in runs]
    most = max(limits.processes // len(sides), 1)
    # A recording with more processes than that keeps a place for its late rank.
    places = [min(len(processes), most + 1) for processes in sides]
    for side, (run, processes) in enumerate(zip(runs, sides, strict=True)):
        failures, later = FailureBuilder(run, selection), sum(places[side + 1 :])
        read: list[tuple[Summary, Totals]] = []
        for process in processes[:most]:
            quotas.begin_process(places[side] - len(read) + later)
            contents.shown.append(shown := _read(contents, side, process, selection, quotas, failures))
            read.append((shown.summary, shown.totals["api"]))
        read += [_read_unshown(process, selection, failures) for process in processes[most:]]
        ranks = compare_ranks([summary for summary, _ in read])
        if ranks and ranks.lateness and ranks.shown.process in processes[most:]:
            quotas.begin_process(1 + later)
            contents.shown.append(_read(contents, side, ranks.shown.process, selection, quotas, None))
        contents.totals.append([totals for _, totals in read])
        contents.failures.append([each for each in failures.finish() if each.verdict != "unseen"])
        contents.ranks.append(ranks)
    counted = (row.kernel for shown in contents.shown for row in shown.totals["kernel"].rows)
    kernels = filter(None, [*contents.tracks.kernels, *counted])
    contents.kernel_names.update(short_names(kernels, _LONGEST_KERNEL_NAME))
    return contents

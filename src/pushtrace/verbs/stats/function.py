"""`stats`: a recording's totals."""

from dataclasses import replace
from typing import Unpack

from pushtrace.trace import health
from pushtrace.trace.idle import IdleBuilder, may_have_times
from pushtrace.trace.reader import Run
from pushtrace.trace.selection import Selection, Selector
from pushtrace.verbs.answer import Answer, require_choice
from pushtrace.verbs.explain.gpu_use import GpuUseBuilder
from pushtrace.verbs.selecting import Select, Trace, chosen, health_of, no_match
from pushtrace.verbs.stats.document import stats_json, steps_json
from pushtrace.verbs.stats.result import Stats
from pushtrace.verbs.stats.rows import GROUPINGS, NUMERIC_KEYS, Grouping, sorted_rows
from pushtrace.verbs.stats.step_kinds import StepKind, StepKindsBuilder
from pushtrace.verbs.stats.step_text import steps_lines
from pushtrace.verbs.stats.text import stats_lines, title
from pushtrace.verbs.stats.totals import Totals, TotalsBuilder


def totals_and_steps(run: Run, selection: Selection, by: Grouping = "range") -> tuple[Totals, list[StepKind]]:
    """The totals and, by range, each process's kinds of step, from one pass."""
    run, has_steps = selection.processes_in(run), by == "range"
    totals, kinds, uses = TotalsBuilder(run, selection, by), [], {}
    for process in run.processes:
        steps, idle, use = StepKindsBuilder(process, selection), IdleBuilder(), GpuUseBuilder()
        selector = Selector(selection, process, hidden=True)
        for batch in process.batches(totals.want | steps.WANT if has_steps else totals.want):
            rows = selector.choose(batch)
            totals.feed(process, batch, rows)
            if has_steps:
                steps.feed(batch, rows)
                idle.add(batch)
            elif may_have_times(process):
                idle.add_times(batch)
            if may_have_times(process):
                use.add(batch, rows.entries & ~batch.entries.is_hidden)
        idle_time = idle.finish()
        uses[process] = use.finish(idle_time)
        kinds += steps.finish(idle_time) if has_steps else []
    return replace(totals.finish(), gpu_uses=uses), kinds


def require_sort_key(by: Grouping, sort: str | None) -> None:
    if sort is not None:
        require_choice("sort key", sort, NUMERIC_KEYS[by])


def answer_stats(run: Run, selection: Selection, by: Grouping, sort: str | None = None) -> Answer:
    """Its lines lack the title, which can be shown before the files are read."""
    has_steps = by == "range"
    totals, kinds = totals_and_steps(run, selection, by)
    if sort:
        totals.rows = sorted_rows(totals.rows, by, sort)
    empty = no_match(selection, has_chosen=bool(totals.calls or totals.entries))
    return Answer(
        lambda: [stats_json(totals) | ({"steps": steps_json(kinds)} if has_steps else {})],
        lambda: [
            *stats_lines(totals, sort, is_narrowed=selection.narrows_calls),
            *(steps_lines(kinds, has_times=totals.gpu is not None) if has_steps else ()),
        ],
        lambda: health_of(run, [*health.silent_launches(run, totals.launches_without_entries), *empty]),
    )


def stats(trace: Trace, *, by: Grouping = "api", sort: str | None = None, **select: Unpack[Select]) -> Stats:
    """Total what was sent to the GPU, with a row for each `api`, `kernel`, `range` or `line`.

    `sort` names a numeric key of the rows, such as `gpu_ns`, whose largest values then come first.
    """
    require_choice("grouping", by, GROUPINGS)
    require_sort_key(by, sort)
    run, selection = chosen(trace, select)
    answer = answer_stats(run, selection, by, sort)
    return Stats(replace(answer, lines=lambda: [title(run), *answer.lines()]))

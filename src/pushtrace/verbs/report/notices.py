"""What a report lacks, and why. These stay in sight in every view."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from pushtrace.text.units import counted, duration
from pushtrace.trace import health
from pushtrace.trace.reader import Run
from pushtrace.trace.selection import Selection
from pushtrace.verbs.report.contents import Contents
from pushtrace.verbs.report.lanes import Item, Lanes
from pushtrace.verbs.report.links import side_prefix
from pushtrace.verbs.selection_text import selection_text

_NOUNS: dict[Item, tuple[str, str]] = {
    "calls": ("call", "calls"),
    "queries": ("query", "queries"),
    "entries": ("entry", "entries"),
    "kernels": ("kernel or copy", "kernels and copies"),
    "marks": ("range or mark", "ranges and marks"),
}


class Notice(NamedTuple):
    kind: Literal["loss", "scope"]
    """Missing from the recording, or left out on purpose."""
    label: str
    text: str
    command: str | None = None


def _of_run(contents: Contents, side: int, run: Run) -> Iterator[Notice]:
    prefix = side_prefix(contents, side)
    silent = [
        text
        for totals in contents.totals[side]
        for text in health.silent_launches(totals.run, totals.launches_without_entries)
    ]
    for text in filter(None, [health.breakage(run), *health.caveats(run), *silent[:1]]):
        yield Notice("loss", "Missing", prefix + text)
    times = [totals.gpu for totals in contents.totals[side] if totals.gpu]
    if untimed := sum(each.untimed for each in times):
        work = counted(untimed + sum(each.timed for each in times), *_NOUNS["kernels"])
        yield Notice("loss", "Missing", f"{prefix}the GPU times of {untimed:,} of {work}")
    for text in health.omissions(run):
        yield Notice("scope", "Not recorded", prefix + text)


def _shaded(timelines: Sequence[Lanes], trace: str, prefix: str) -> Iterator[Notice]:
    amounts, starts = [], []
    for item, nouns in _NOUNS.items():
        if count := sum(each.left_out[item] for each in timelines):
            starts.append(min(each.left_out_from[item] for each in timelines if each.left_out[item]))
            amounts.append(f"{counted(count, *nouns)} after {duration(starts[-1])}")
    if amounts:
        text = f"{prefix}{', '.join(amounts)}: in the totals, but only shaded on the timeline. For those, run"
        command = f"pushtrace report {trace} --time {max(min(starts), 0) // 10**3}us- -o rest.html"
        yield Notice("scope", "Left out", text, command)


def _left_out(contents: Contents, names: Sequence[str]) -> Iterator[Notice]:
    for side, totals in enumerate(contents.totals):
        timelines = [each.lanes for each in contents.shown if each.side == side]
        trace, prefix = shlex.quote(names[side]), side_prefix(contents, side)
        yield from _shaded(timelines, trace, prefix)
        if steps := sum(each.steps_left_out for each in contents.shown if each.side == side):
            text = f"{prefix}{counted(steps, 'step')} of the chart, which keeps the slowest. For all, run"
            yield Notice("scope", "Left out", text, f"pushtrace steps {trace} --all")
        if others := len(totals) - len(timelines):
            text = f"{prefix}all but the totals of {counted(others, 'process', 'processes')}. For one, run"
            yield Notice("scope", "Left out", text, f"pushtrace report {trace} --pid N -o one.html")
    if count := contents.pages.entries_without_words:
        text = f"the methods of {counted(count, *_NOUNS['entries'])}. For a call's, run"
        trace = shlex.quote(names[0]) if len(names) == 1 else "TRACE"
        yield Notice("scope", "Left out", text, f"pushtrace dump {trace} --calls N --level methods")


def notices(
    contents: Contents, runs: Sequence[Run], names: Sequence[str], selection: Selection
) -> list[Notice]:
    listed = [notice for side, run in enumerate(runs) for notice in _of_run(contents, side, run)]
    if options := selection_text(selection):
        text = "no call matches" if contents.is_empty else "all figures are of the calls that match"
        listed.append(Notice("scope", "Selection", text, options))
    listed += _left_out(contents, names)
    return sorted(listed, key=lambda notice: notice.kind != "loss")

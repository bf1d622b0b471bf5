"""What a report lacks, and why. These stay in sight in every view."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from pushtrace.analysis import health
from pushtrace.analysis.report import Survey
from pushtrace.analysis.selection import Selection
from pushtrace.trace.recording import Recording
from pushtrace.views.units import counted, duration

_NOUNS = {
    "calls": ("call", "calls"),
    "queries": ("query", "queries"),
    "entries": ("entry", "entries"),
    "marks": ("range or mark", "ranges and marks"),
}
_ENDLESS = 1 << 63


class Notice(NamedTuple):
    kind: Literal["loss", "scope"]
    """Missing from the recording, or left out on purpose."""
    label: str
    text: str
    command: str | None = None


def _options(selection: Selection) -> str:
    calls, time = selection.calls, selection.time
    given = {
        "calls": calls and f"{calls.start}-{'' if calls.stop > _ENDLESS else calls.stop - 1}",
        "kernel": selection.kernel,
        "time": time and f"{time.start}ns-{'' if time.stop > _ENDLESS else f'{time.stop - 1}ns'}",
        "range": selection.range_name,
        "device": selection.device,
        "thread": selection.thread,
        "rank": selection.rank,
        "pid": selection.pid,
    }
    return " ".join(
        f"--{name} {shlex.quote(str(value))}" for name, value in given.items() if value is not None
    )


def _of_recording(found: Survey, side: int, recording: Recording) -> Iterator[Notice]:
    prefix = f"{'AB'[side]}: " * (len(found.totals) > 1)
    silent = [text for stats in found.totals[side] for text in health.silent_launches(stats)]
    for text in filter(None, [health.breakage(recording), *health.caveats(recording), *silent[:1]]):
        yield Notice("loss", "Missing", prefix + text)
    for text in health.omissions(recording):
        yield Notice("scope", "Not recorded", prefix + text)


def _left_out(found: Survey, names: Sequence[str], entries_without_words: int) -> Iterator[Notice]:
    left_out = sum((subject.left_out for subject in found.subjects), Counter[str]())
    if left_out:
        what = ", ".join(counted(left_out[key], *nouns) for key, nouns in _NOUNS.items() if left_out[key])
        cuts = [(each.cut_ns, names[each.side]) for each in found.subjects if each.cut_ns is not None]
        cut_ns, name = min(cuts, default=(None, names[0]))
        when = "" if cut_ns is None else f", from {duration(cut_ns)} on,"
        span = "A-B" if cut_ns is None else f"{cut_ns // 10**6}ms-"
        text = f"{what}{when} are counted in the totals, but only shaded on the timeline and not searched:"
        yield Notice(
            "scope", "Left out", text, f"pushtrace report {shlex.quote(name)} --time {span} -o part.html"
        )
    if entries_without_words:
        text = f"{counted(entries_without_words, *_NOUNS['entries'])} have their operations, but no methods:"
        command = f"pushtrace dump {shlex.quote(names[0])} --calls N --level methods"
        yield Notice("scope", "Left out", text, command)
    if others := sum(map(len, found.totals)) - len(found.subjects):
        text = f"{counted(others, 'process has', 'processes have')} only totals:"
        yield Notice(
            "scope", "Left out", text, f"pushtrace report {shlex.quote(names[0])} --pid N -o one.html"
        )


def notices(
    found: Survey,
    recordings: Sequence[Recording],
    names: Sequence[str],
    selection: Selection,
    entries_without_words: int,
) -> list[Notice]:
    listed = [notice for side, each in enumerate(recordings) for notice in _of_recording(found, side, each)]
    if options := _options(selection):
        is_empty = not any(subject.story.calls or subject.story.entries for subject in found.subjects)
        text = "no call matches" if is_empty else "all figures are of the calls that match"
        listed.append(Notice("scope", "Selection", text, options))
    listed += _left_out(found, names, entries_without_words)
    return sorted(listed, key=lambda notice: notice.kind != "loss")

"""A comparison of time, as text. `time_sections` gives the same as plain data."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pushtrace.text.phrases import first_few, with_and
from pushtrace.text.tables import table_lines
from pushtrace.text.units import counted, measured_duration
from pushtrace.text.wrapping import wrapped
from pushtrace.verbs.diff.time.changes import Delta, Reason, StepChange
from pushtrace.verbs.diff.time.comparison import Compared, Kind, ProcessTimes, TimeComparison
from pushtrace.verbs.diff.time.noise import FEW_STEPS
from pushtrace.verbs.diff.time.tables import Row, count_text, kernel_names, line_name, signed, tables_of
from pushtrace.verbs.explain.account.causes import CAUSE_NAMES, Cause

_MOST_ROWS = _MOST_STEPS_NAMED = 4
_UNLIKE = 2
"""The ratio at which two steps' numbers of kernels, or two start-ups' times, are worth a remark."""
_LEAST_START_UP_SHARE = 0.1
_LAUNCHING = (Cause.LAUNCHES, Cause.GRAPH_LAUNCHES)
_CAUSES = CAUSE_NAMES | {
    Cause.COPIES: "copies",
    Cause.SHARED_CHANNEL: "work queued on a shared channel",
    Cause.COPY_QUEUEING: "copies queued behind large ones",
    Cause.BLOCKING_LOAD: "work held up by a load",
    Cause.DEFAULT_STREAM: "work held up by the default stream",
    Cause.LAUNCHES: "waiting for launches",
    Cause.BETWEEN_KERNELS: "gaps between queued kernels",
    Cause.GRAPH_LAUNCHES: "waiting for graph launches",
    Cause.BETWEEN_NODES: "gaps between a graph's nodes",
    Cause.READBACKS: "blocking readbacks",
    Cause.WAITS: "blocking calls",
    Cause.SMALL_UPLOADS: "small uploads",
    Cause.PAGEABLE_COPIES: "copies to or from pageable memory",
    Cause.ALLOCATION: "allocation churn",
    Cause.LOADING: "loading code",
    Cause.GRAPH_BUILDING: "building graphs",
    Cause.HOST_STALLS: "host stalls",
    Cause.OTHER_CALLS: "slow driver calls",
    Cause.HELD_WORK: "work that could not start",
    Cause.UNMEASURED: "time that was not measured",
}
"""As a sentence names them."""


class Section(NamedTuple):
    sentences: list[str]
    tables: list[list[Row]]
    """The first row of each is its heading."""


def _times(subject: str, duration: Delta) -> str:
    a, b = measured_duration(duration.a), measured_duration(duration.b)
    if not duration.is_change:
        noise = measured_duration(duration.noise)
        return f"{subject} takes the same time within noise: {a} and {b}, ±{noise}."
    return f"{subject} went from {a} to {b} ({signed(duration.change)}, {duration.change / duration.a:+.0%})."


def _calls(calls: Sequence[tuple[str, float]], silent: frozenset[str], per: str) -> str:
    counts = with_and([f"{count_text(abs(count))} {api}" for api, count in calls])
    which = ", which send nothing" * all(api in silent for api, _ in calls)
    return f"{counts} {'more' if calls[0][1] > 0 else 'fewer'}{per}{which}"


def _evidence(change: StepChange, reason: Reason, per: str) -> str:
    """The kernels, calls and lines of a cause, to follow its name."""
    if reason.is_uniform:
        return ": nearly all of them alike, as when the GPU's clock or the size of the data differs"
    names = kernel_names(reason.kernels)
    what = _calls(reason.calls, change.silent_apis, per) if reason.calls else ""
    what = with_and([names[kernel] for kernel in reason.kernels]) or what
    preposition = "near" if reason.cause == Cause.HOST_STALLS else "at"
    where = with_and(list(map(line_name, reason.lines)))
    return f": {what}" * bool(what) + f", {preposition} {where}" * bool(where)


def _reason(change: StepChange, per: str) -> Iterator[str]:
    if reason := change.reason:
        # Where other causes moved far the other way, this one is more than the whole change.
        is_most = 0.5 < reason.change_ns / change.duration.change < 1.5
        subject = "Most of that" if is_most else "The largest change"
        evidence = _evidence(change, reason, per)
        yield f"{subject} is {_CAUSES[reason.cause]} ({signed(reason.change_ns)}){evidence}."
        if reason.cause in _LAUNCHING and not any(each.count.is_change for each in change.apis):
            yield "The calls are the same, so the host's own code or the machine's load differs."
    elif change.duration.is_change:
        most = "".join(
            f", most in {each.key} ({signed(each.time.change)})"
            for each in change.apis[:1]
            if each.time and each.time.is_change
        )
        yield f"The time in driver calls changed by {signed(change.in_calls_ns)}{most}."


def _slow_steps(kind: Kind) -> str:
    if not (slow := kind.slow):
        return "no slow step"
    numbers = first_few(slow, _MOST_STEPS_NAMED)
    slowest = "up to " * (len(slow) > 1) + measured_duration(kind.slowest_ns)
    return f"{counted(len(slow), 'slow step')} of {slowest} ({numbers})"


def _counts(times: ProcessTimes, compared: Compared, a: Kind, b: Kind, of_kind: str) -> Iterator[str]:
    counts = f"Both runs have {counted(a.steps, 'step')}"
    counts = counts if a.steps == b.steps else f"The runs have {a.steps:,} and {b.steps:,} steps"
    sends = "the same" if compared.sends_same else "different"
    has_example = a.steps != b.steps and not compared.sends_same and compared.step is not None
    yield f"{counts}{of_kind}, and a typical step sends {sends} commands" + (
        f", which --step {compared.step} shows." if has_example else "."
    )
    x, y, _ = compared.change.launches
    if a.steps != b.steps and max(x, y) > _UNLIKE * min(x, y):
        totals = " and ".join(map(measured_duration, times.totals_ns))
        yield (
            f"A step runs {count_text(x)} and {count_text(y)} kernels, so the two may not do the same "
            f"part of the job. All of the work takes {totals}."
        )


def _changes(times: ProcessTimes, compared: Compared) -> list[tuple[list[str], StepChange]]:
    """The sentences about each change: that of a typical step and that of the slow ones."""
    change, a, b = compared.change, compared.a, compared.b
    if not (a and b):
        subject = "The work" if times.unit == "run" else "The step"
        return [([_times(subject, change.duration), *_reason(change, "")], change)]
    has_kinds = bool(times.compared[1:] or times.only_a or times.only_b)
    name = a.name if a.name == b.name else f"{a.name} in A, {b.name} in B"
    of_kind = f" ({name})" * has_kinds
    typical = [
        _times(f"A {'typical ' * bool(compared.slow)}step{of_kind}", change.duration),
        *_reason(change, " a step"),
        *_counts(times, compared, a, b, " of this kind" * has_kinds),
    ]
    if not (slow := compared.slow):
        return [(typical, change)]
    said = (
        f"Slow steps change the mean step{of_kind} by {signed(slow.duration.change)}: "
        f"A has {_slow_steps(a)}, and B has {_slow_steps(b)}."
    )
    found = [(typical, change), ([said, *_reason(slow, " a step")], slow)]
    # A single slow step may be an accident.
    leads = max(len(a.slow), len(b.slow)) > 1 and abs(slow.duration.change) > abs(change.duration.change)
    return found[::-1] if leads else found


def _processes(comparison: TimeComparison) -> Iterator[str]:
    shown = comparison.shown
    verdicts = [each.compared[0].verdict for each in comparison.processes if each.unit == shown.unit]
    if len(verdicts) > 1:
        changed = [
            f"{verdicts.count(each):,} got {each}" for each in ("slower", "faster") if each in verdicts
        ]
        noun, number = ("process", shown.pids[1]) if shown.rank is None else ("rank", shown.rank)
        why = ", whose time outside collectives changed most" * bool(changed)
        plural, hint = ("processes", "") if shown.rank is None else ("ranks", " --rank N shows another.")
        counts = f"Of {len(verdicts):,} {plural}, {with_and(changed) or 'none changed'}."
        yield f"{counts} This is {noun} {number}{why}.{hint}"


def _remarks(comparison: TimeComparison) -> Iterator[str]:
    shown = comparison.shown
    for label, kinds in (("A", shown.only_a), ("B", shown.only_b)):
        for kind in kinds:
            steps = f"{counted(kind.steps, 'step')} of {measured_duration(kind.duration_ns)}"
            yield f"Only {label} has {steps} ({kind.name})."
    less_ns, more_ns = sorted(shown.outside_ns)
    limit_ns = max(_UNLIKE * less_ns, less_ns + _LEAST_START_UP_SHARE * max(shown.totals_ns))
    if shown.unit == "typical_step" and more_ns > limit_ns:
        x, y = map(measured_duration, shown.outside_ns)
        yield f"Start-up, warm-up and other work went from {x} to {y}."
    yield from _processes(comparison)
    if shown.unit == "run":
        where = "".join(f" in {label}" for label, steps in zip("BA", shown.steps, strict=True) if steps)
        yield f"Nothing repeats{where}, so each run is one measure, and the noise is assumed."
    elif (measured := min(each.measured for each in shown.compared)) < FEW_STEPS:
        steps = counted(measured, "steady step")
        yield f"With {steps} to go by, the noise is partly assumed, and a change may be chance."
    yield from (f"{note[0].upper()}{note[1:]}." for note in shown.notes)


def time_sections(comparison: TimeComparison, *, shows_all: bool = False) -> list[Section]:
    """The largest change is first. Only that has tables, unless all are shown."""
    shown, most = comparison.shown, None if shows_all else _MOST_ROWS
    changes = (each for compared in shown.compared for each in _changes(shown, compared))
    sections = [
        Section(sentences, list(tables_of(change, most)) if shows_all or not index else [])
        for index, (sentences, change) in enumerate(changes)
    ]
    sections[0].sentences.extend(_remarks(comparison))
    return sections


def time_lines(comparison: TimeComparison, *, shows_all: bool = False) -> Iterator[str]:
    for sentences, tables in time_sections(comparison, shows_all=shows_all):
        yield ""
        yield from (line for sentence in sentences for line in wrapped(sentence))
        if tables:
            yield from table_lines((row for rows in tables for row in (("",) * 5, *rows)), ">>>><", indent=2)

"""Choosing what to compare, and the verdict."""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pushtrace.errors import PushtraceError
from pushtrace.text.units import counted
from pushtrace.trace import health
from pushtrace.trace.layout import FileFlag
from pushtrace.trace.reader import ProcessReader, Run
from pushtrace.trace.schema import EventKind
from pushtrace.trace.selection import Selection
from pushtrace.trace.steps import steps_of
from pushtrace.verbs.diff.align import pair_up
from pushtrace.verbs.diff.bare import read_bare_side
from pushtrace.verbs.diff.changes import Change, Changes
from pushtrace.verbs.diff.named_steps import NamedStep, find_steps
from pushtrace.verbs.diff.sends import Numberings
from pushtrace.verbs.diff.sides import WANT, Shared, Side, SideReader
from pushtrace.verbs.diff.time.comparison import (
    Part,
    ProcessTimes,
    TimeComparison,
    compare_parts,
    compare_runs,
    summarise,
)
from pushtrace.verbs.diff.time.profile import Profile, ProfileReader

_EVERYTHING = Selection()
_OBSERVING_DOORBELLS = ("trap", "watch")
_DROPPED = (
    "the flight recorder dropped an unknown part of the run: compare whole steps with --steps, "
    "or record without it"
)


@dataclass
class Summary:
    """The name and the totals of one side of a comparison."""

    name: str
    mode: str | None = None
    """None for a bare file."""
    processes: int = 0
    totals: Counter[str] = field(default_factory=Counter)


@dataclass
class Comparison:
    a: Summary
    b: Summary
    has_doorbells: bool
    """Both sides observed them."""
    changes: list[Change] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    """Why too little of a side was compared. With any, the two are never called the same."""
    notes: list[str] = field(default_factory=list)
    kernels_without_code: int = 0
    """How many kernels were compared without their code, since a side lacks it."""
    code_note: str | None = None
    """The one of `notes` that says so, and how to have the code compared."""
    time: TimeComparison | None = None
    """It has no part in the verdict. It is None for bare files, and where a side has no work."""

    @property
    def verdict(self) -> Literal["same", "different", "unknown"]:
        return "different" if self.changes else "unknown" if self.doubts else "same"


def compare_recordings(
    a: Run,
    b: Run,
    selection: Selection = _EVERYTHING,
    *,
    names: tuple[str, str] = ("A", "B"),
    keeps_waits: bool = False,
) -> Comparison:
    """`keeps_waits` compares the waits that timing decides too."""
    a, b = selection.processes_in(a), selection.processes_in(b)
    users_a, users_b = _using_gpu(a), _using_gpu(b)
    shared = _shared_by([*users_a, *users_b], keeps_waits)
    summaries = Summary(names[0], a.mode, len(users_a)), Summary(names[1], b.mode, len(users_b))
    result = Comparison(*summaries, shared.has_doorbells)

    # A process without a rank may stand for one with a rank, but two different ranks are never paired.
    has_ranks = all(any(p.rank is not None for p in side) for side in (users_a, users_b))
    pairs, only_a, only_b = pair_up(users_a, users_b, [lambda process: process.rank if has_ranks else None])
    times: list[ProcessTimes | None] = []

    def read(process: ProcessReader) -> tuple[Side, Profile]:
        side, profile = SideReader(shared, process, selection), ProfileReader(process, selection)
        _feed(process, side, profile)
        # The account takes the most memory, and the side's tables then fit in what it has freed.
        times = profile.finish()
        return side.finish(), times

    def sides() -> Iterator[tuple[Side, Side]]:
        for pair in pairs:
            (x, of_x), (y, of_y) = map(read, pair)
            times.append(compare_runs(of_x, of_y, functools.partial(_sends_same, shared, x, y)))
            yield x, y
        yield from ((read(process)[0], Side()) for process in only_a)
        yield from ((Side(), read(process)[0]) for process in only_b)

    _compare(result, shared, sides())
    result.time = summarise(times)
    for side, lone in (("A", only_a), ("B", only_b)):
        result.notes += (f"process {process.pid} of {side} has no counterpart" for process in lone)
    for prefix, run, summary in (("A: ", a, result.a), ("B: ", b, result.b)):
        _note_health(result, run, prefix)
        if any(_reaches_dropped_records(process, selection) for process in run.processes):
            result.doubts.append(prefix + _DROPPED)
        elif reason := health.nothing_recorded(summary.totals["entries"], summary.totals["setup_entries"]):
            result.doubts.append(prefix + reason)
    if selection.narrows_calls and _is_empty(result):
        raise PushtraceError(
            "the selection matches no commands on either side: `pushtrace dump` lists the calls"
        )
    return result


def compare_steps(
    run: Run,
    first: str,
    second: str,
    selection: Selection = _EVERYTHING,
    *,
    keeps_waits: bool = False,
) -> Comparison:
    """A step is named as `find_steps` takes it. Each process is compared with itself."""
    run = selection.processes_in(run)
    found = [(process, steps_of(process)) for process in _using_gpu(run)]
    found = [(process, steps) for process, steps in found if len(steps) or len(steps.ranges)]
    if not found:
        raise PushtraceError("the recording has no steps: no work repeats, and it has no NVTX range or mark")
    chosen = [(process, find_steps(steps, first, second)) for process, steps in found]
    shared = _shared_by([process for process, _ in found], keeps_waits)
    a, b = (Summary(step.title, run.mode, len(found)) for step in chosen[0][1])
    result = Comparison(a, b, shared.has_doorbells)
    read = [_read_steps(shared, process, steps, selection) for process, steps in chosen]
    _compare(result, shared, (sides for sides, _ in read))
    result.time = summarise([times for _, times in read])
    _note_health(result, run, "")
    stepless = set(_using_gpu(run)) - {process for process, _ in found}
    result.notes += sorted(f"process {process.pid} has no steps, and was left out" for process in stepless)
    if _is_empty(result):
        raise PushtraceError("neither step has any commands to compare")
    return result


def compare_files(
    a: tuple[str, bytes], b: tuple[str, bytes], arch: str, memory: Mapping[int, bytes] | None = None
) -> Comparison:
    """Compare two bare channels, each a name and its commands. Without calls, every wait is compared."""
    if not (a[1] or b[1]):
        raise PushtraceError("both files are empty, so there is nothing to compare")
    shared, result = Shared(Numberings(keeps_waits=True)), Comparison(Summary(a[0]), Summary(b[0]), False)
    _compare(result, shared, [[read_bare_side(shared, *file, arch, memory or {}) for file in (a, b)]])
    return result


def _using_gpu(run: Run) -> list[ProcessReader]:
    return [process for process in run.processes if process.mode != "none"]


def _shared_by(processes: Sequence[ProcessReader], keeps_waits: bool) -> Shared:
    def any_is(flags: FileFlag) -> bool:
        return any(process.file.flags & flags for process in processes)

    return Shared(
        Numberings(is_redacted=any_is(FileFlag.REDACTED), keeps_waits=keeps_waits),
        has_doorbells=bool(processes) and all(process.mode in _OBSERVING_DOORBELLS for process in processes),
        knows_history=not any_is(FileFlag.TRIMMED | FileFlag.PAUSED | FileFlag.DROPPED),
    )


def _feed(process: ProcessReader, *readers: SideReader | ProfileReader) -> None:
    """Feed all of the readers from one pass over the process."""
    for batch in process.batches(WANT | ProfileReader.WANT):
        for reader in readers:
            reader.feed(batch)


def _sends_same(shared: Shared, a: Side, b: Side, calls_a: range, calls_b: range) -> bool:
    changes = Changes(shared)
    changes.compare(a.within(calls_a), b.within(calls_b))
    return not changes.largest_first()


def _read_steps(
    shared: Shared, process: ProcessReader, steps: Sequence[NamedStep], selection: Selection
) -> tuple[list[Side], ProcessTimes | None]:
    readers = []
    for step in steps:
        span = range(0) if selection.narrows_calls else step.times_ns
        readers.append(SideReader(shared, process, selection.within(step.calls), span))
    # A step's time is seen among the other steps. A range that is no step is accounted for alone.
    parts = [selection.within(step.calls) if step.row is None else selection for step in steps]
    of_parts = {part: ProfileReader(process, part) for part in dict.fromkeys(parts)}
    _feed(process, *readers, *of_parts.values())
    sides = [reader.finish() for reader in readers]
    profiles = {part: reader.finish() for part, reader in of_parts.items()}
    for step, side in zip(steps, sides, strict=True):
        # The step that the window opens in may have begun before it.
        if _reaches_dropped_records(process, Selection(calls=range(step.calls.start - 1, step.calls.stop))):
            side.doubts.append(f"the flight recorder dropped a part of {step.title}: choose a later step")
    a, b = (Part(profiles[part], step.row, step.is_typical) for part, step in zip(parts, steps, strict=True))
    return sides, compare_parts(a, b)


def _is_empty(result: Comparison) -> bool:
    return not (result.changes or result.a.totals["entries"] or result.b.totals["entries"])


def _first_call_in_window(process: ProcessReader) -> tuple[int, int] | None:
    """The number and the time of the first call after the records that the flight recorder dropped."""
    window = None
    for batch in process.batches():
        windows = batch.events.record[batch.events.kind == EventKind.WINDOW]
        window = windows[0] if window is None and len(windows) else window
        if window is not None and len(calls := batch.calls[batch.calls.record > window]):
            return int(calls.number[0]), int(calls.begin_ns[0])
    return None


def _reaches_dropped_records(process: ProcessReader, selection: Selection) -> bool:
    """Whether the selection may have chosen calls from before a flight recorder's window."""
    if not process.file.flags & FileFlag.DROPPED:
        return False
    if not (first := _first_call_in_window(process)):
        return True
    (number, begin_ns), selection = first, selection.by_calls(process)
    starts_later = selection.calls is not None and selection.calls.start >= number
    return not (starts_later or (selection.time and process.origin_ns + selection.time.start >= begin_ns))


def _compare(result: Comparison, shared: Shared, pairs: Iterable[Sequence[Side]]) -> None:
    changes = Changes(shared)
    for a, b in pairs:
        changes.compare(a, b)
        for summary, side in ((result.a, a), (result.b, b)):
            summary.totals.update(side.totals)
            result.doubts += side.doubts
    result.changes = changes.largest_first()
    for label, totals in (("A", result.a.totals), ("B", result.b.totals)):
        if count := totals["silent_launches"]:
            result.doubts.append(
                f"{label}: {counted(count, 'launch call')} left no commands in the recording"
            )
        if count := totals["unresolved"]:
            result.doubts.append(
                f"{label}: a QMD or an operand was not recorded for {counted(count, 'operation')}"
            )
    result.kernels_without_code = count = changes.kernels_without_code
    if count:
        cure = "record both runs with --code" if result.a.mode else "the files do not carry it"
        cure = "redaction blanks it, so compare the originals" if shared.numberings.is_redacted else cure
        result.code_note = f"the code of {counted(count, 'kernel')} was not compared: {cure}"
        result.notes.append(result.code_note)


def _note_health(result: Comparison, run: Run, prefix: str) -> None:
    if broken := health.breakage(run):
        result.doubts.append(prefix + broken)
    is_whole = run.complete and not run.lost
    (result.notes if is_whole else result.doubts).extend(prefix + text for text in health.caveats(run))
    result.notes += (prefix + text for text in health.omissions(run))

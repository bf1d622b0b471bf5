"""Choosing what to compare, and the verdict."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from pushtrace.analysis import health
from pushtrace.analysis.diff.align import pair_up
from pushtrace.analysis.diff.changes import Change, Changes
from pushtrace.analysis.diff.sides import Reader, Side
from pushtrace.analysis.selection import Selection
from pushtrace.analysis.steps import Step, steps_of
from pushtrace.errors import PushtraceError
from pushtrace.trace.events import Submission
from pushtrace.trace.layout import FileFlag
from pushtrace.trace.recording import Process, Recording

_EVERYTHING = Selection()
_MOST_KINDS_NAMED = 6
_OBSERVING_DOORBELLS = ("trap", "watch")


@dataclass
class Summary:
    """Of one side."""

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
    """Why commands may be missing from a side. With any, the two are never called the same."""
    notes: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> Literal["same", "different", "unknown"]:
        return "different" if self.changes else "unknown" if self.doubts else "same"


def compare_recordings(
    a: Recording,
    b: Recording,
    selection: Selection = _EVERYTHING,
    *,
    names: tuple[str, str] = ("A", "B"),
    keeps_waits: bool = False,
) -> Comparison:
    """`keeps_waits` compares the waits that timing decides too."""
    a, b = selection.processes_of(a), selection.processes_of(b)
    users_a, users_b = _using_gpu(a), _using_gpu(b)
    reader, has_doorbells = _reader_for([*users_a, *users_b], keeps_waits)
    result = Comparison(
        Summary(names[0], a.mode, len(users_a)), Summary(names[1], b.mode, len(users_b)), has_doorbells
    )

    def read(process: Process | None) -> Side:
        return reader.read_process(process, selection.entry_numbers(process)) if process else Side()

    # A process without a rank may stand for one with a rank, but two different ranks are never paired.
    has_ranks = all(any(p.rank is not None for p in side) for side in (users_a, users_b))
    pairs, only_a, only_b = pair_up(users_a, users_b, [lambda p: (p.rank if has_ranks else None,)])
    unpaired = [*((p, None) for p in only_a), *((None, p) for p in only_b)]
    _compare(result, ((read(x), read(y)) for x, y in (*pairs, *unpaired)))
    for side, lone in (("A", only_a), ("B", only_b)):
        result.notes += (f"process {process.pid} of {side} has no counterpart" for process in lone)
    _note_health(result, a, "A: ")
    _note_health(result, b, "B: ")
    if selection.narrows_calls and not (result.a.totals["entries"] or result.b.totals["entries"]):
        raise PushtraceError(
            "the selection matches no commands on either side: `pushtrace dump` lists the calls"
        )
    return result


def compare_steps(
    recording: Recording,
    first: str,
    second: str,
    selection: Selection = _EVERYTHING,
    *,
    keeps_waits: bool = False,
) -> Comparison:
    """A step is named as `find_step` takes it. Each process is compared with itself."""
    recording = selection.processes_of(recording)
    found = [(process, steps) for process in _using_gpu(recording) if (steps := list(steps_of(process)))]
    if not found:
        raise PushtraceError("the recording has no steps: no NVTX range, mark or synchronisation divides it")
    chosen = [(process, find_step(steps, first), find_step(steps, second)) for process, steps in found]
    reader, has_doorbells = _reader_for([process for process, _ in found], keeps_waits)
    a, b = (Summary(_title(step), recording.mode, len(found)) for step in chosen[0][1:])
    result = Comparison(a, b, has_doorbells)

    def read(process: Process, step: Step) -> Side:
        calls = selection.calls or step.calls
        calls = range(max(calls.start, step.calls.start), min(calls.stop, step.calls.stop))
        entries = replace(selection, calls=calls).entry_numbers(process) or set()
        if not selection.narrows_calls:
            entries |= _entries_of_no_call(process, step)
        return reader.read_process(process, entries)

    _compare(result, ((read(process, x), read(process, y)) for process, x, y in chosen))
    _note_health(result, recording, "")
    if not (a.totals["entries"] or b.totals["entries"]):
        raise PushtraceError("neither step has any commands to compare")
    return result


def compare_files(
    a: tuple[str, bytes], b: tuple[str, bytes], arch: str, *, keeps_waits: bool = False
) -> Comparison:
    """Each is the name and the commands of one channel."""
    reader, result = Reader(keeps_waits=keeps_waits), Comparison(Summary(a[0]), Summary(b[0]), False)
    _compare(result, [(reader.read_bare(*a, arch), reader.read_bare(*b, arch))])
    return result


def find_step(steps: Sequence[Step], text: str) -> Step:
    """A name; `NAME#N` for one of several with that name; or N among the commonest kind. N counts from 0."""
    name, _, number = text.rpartition("#")
    kinds = Counter(step.kind for step in steps)
    if alike := [step for step in steps if step.name == text]:
        if len(alike) == 1:
            return alike[0]
        raise PushtraceError(f"{len(alike):,} steps are named {text!r}: choose one, as in '{text}#0'")
    if number.isdecimal():
        commonest = kinds.most_common(1)[0][0]
        alike = [
            step for step in steps if (name in (step.name, step.kind) if name else step.kind == commonest)
        ]
        if int(number) < len(alike):
            return sorted(alike, key=lambda step: step.begin_ns)[int(number)]
    there = ", ".join(f"{count:,} of {kind!r}" for kind, count in kinds.most_common(_MOST_KINDS_NAMED))
    raise PushtraceError(f"there is no step {text!r}: the recording has {there}, numbered from 0")


def _title(step: Step) -> str:
    return f"step {step.index}, {step.name}: calls {step.calls.start}-{step.calls.stop - 1}"


def _using_gpu(recording: Recording) -> list[Process]:
    return [process for process in recording.processes if process.mode != "none"]


def _reader_for(processes: Sequence[Process], keeps_waits: bool) -> tuple[Reader, bool]:
    has_doorbells = bool(processes) and all(process.mode in _OBSERVING_DOORBELLS for process in processes)
    is_redacted = any(process._file.flags & FileFlag.REDACTED for process in processes)
    return Reader(
        is_redacted=is_redacted, has_doorbells=has_doorbells, keeps_waits=keeps_waits
    ), has_doorbells


def _entries_of_no_call(process: Process, step: Step) -> set[int]:
    return {
        event.number
        for event in process._events(follow_channels=False)
        if isinstance(event, Submission)
        and event.attribution == "none"
        and step.begin_ns <= event.time_ns < (step.end_ns or 0)
    }


def _compare(result: Comparison, pairs: Iterable[tuple[Side, Side]]) -> None:
    changes = Changes()
    for a, b in pairs:
        changes.compare(a, b)
        for summary, side in ((result.a, a), (result.b, b)):
            summary.totals.update(side.totals)
            result.doubts += side.doubts
    result.changes = changes.largest_first()


def _note_health(result: Comparison, recording: Recording, prefix: str) -> None:
    if broken := health.breakage(recording):
        result.doubts.append(prefix + broken)
    is_whole = recording.complete and not recording.lost
    (result.notes if is_whole else result.doubts).extend(prefix + text for text in health.caveats(recording))
    result.notes += (prefix + text for text in health.omissions(recording))

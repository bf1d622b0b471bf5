"""A collective that does not end: which ranks are in it, and what each of the others is doing instead."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from pushtrace.text.terminal import printable
from pushtrace.text.units import counted, duration
from pushtrace.trace.folder import is_in_use
from pushtrace.trace.framework import is_collective
from pushtrace.trace.layout import FileFlag
from pushtrace.verbs.check.failures.finding import FailureFinding
from pushtrace.verbs.check.failures.running import Hang, hang_finding
from pushtrace.verbs.check.failures.sent_operations import SentOperation
from pushtrace.verbs.check.failures.state import LONG_NS, ProcessState

_MOST_GROUPS = 8


class _Situation(NamedTuple):
    """Ranks for which all of this is equal share a line."""

    state: str
    text: str
    """It follows the ranks' names."""


def names_of(states: Iterable[ProcessState]) -> str:
    """Such as `ranks 0-2, 5`."""
    processes = [state.process for state in states]
    has_ranks = all(process.rank is not None for process in processes)
    numbers = sorted({process.rank or 0 if has_ranks else process.pid for process in processes})
    runs = [[n for _, n in run] for _, run in itertools.groupby(enumerate(numbers), lambda at: at[1] - at[0])]
    nouns = ("rank", "ranks") if has_ranks else ("process", "processes")
    return f"{nouns[len(numbers) > 1]} " + ", ".join(
        f"{run[0]}" + f"-{run[-1]}" * (len(run) > 1) for run in runs
    )


def collective_of(hang: Hang) -> SentOperation | None:
    return next((work for work in hang.candidates if is_collective(work.kernel)), None)


def _line_of(work: SentOperation) -> str | None:
    call = next(iter(work.sources), work.call)
    return call.line if call else None


def _running_collective(state: ProcessState, hangs: Sequence[Hang]) -> SentOperation | None:
    running = [*filter(None, map(collective_of, hangs)), *state.unfinished.running()]
    return next((each for each in running if is_collective(each.kernel)), None)


def _collectives_before(state: ProcessState, work: SentOperation) -> list[str]:
    later = [each for each in state.unfinished.work if is_collective(each.kernel)]
    return state.collectives[: len(state.collectives) - len(later) + later.index(work)]


def _history(state: ProcessState, hangs: Sequence[Hang]) -> list[str] | None:
    """Ranks with the same collectives behind them should be in the same one. None if nothing follows from it.

    The two sides of a send are in kernels from different lines, and so are the stages of a pipeline.
    """
    work = _running_collective(state, hangs)
    if not work or not state.has_every_launch or "SendRecv" in work.name:
        return None
    return _collectives_before(state, work)


def _collective_text(state: ProcessState, work: SentOperation) -> str:
    number, line = len(_collectives_before(state, work)) + 1, _line_of(work)
    return f"{work.name}{f' (collective {number:,})' * state.has_every_launch}{f' from {line}' * bool(line)}"


def _at(call_line: str | None) -> str:
    return f" at {call_line}" if call_line else ""


def _instead(state: ProcessState, hangs: Sequence[Hang]) -> _Situation:
    """What a rank is doing that has no collective running."""
    last, now_ns = state.last_call, state.now_ns
    after = f" after {last.api}{_at(last.line)}" if last else ""
    if state.process.file.flags & FileFlag.EXITED:
        return _Situation("exited", f"exited{after}")
    if hangs:
        work = hangs[0].work
        return _Situation("in_kernel", f"held up by {work.name}{_at(_line_of(work))}, which is still running")
    if call := min(state.open_calls, key=lambda each: each.begin_ns, default=None):
        return _Situation(
            "in_call", f"{'in' if call.result is None else 'polling with'} {call.api}{_at(call.line)}"
        )
    if last and now_ns is not None and now_ns - last.end_ns >= LONG_NS:
        return _Situation("on_cpu", f"outside CUDA, with no call{after}")
    return _Situation("working", f"making calls{_at(last.line if last else None)}")


def _stops_early(state: ProcessState, latest_ns: int) -> bool:
    """Ranks' files are read one after another, so a live one may be behind the others too."""
    process = state.process
    is_behind = state.now_ns is not None and state.now_ns - process.origin_ns < latest_ns - 2 * LONG_NS
    return is_behind and not process.file.flags & FileFlag.EXITED and not is_in_use(process.path)


def _situation(
    state: ProcessState, hangs: Sequence[Hang], fault: FailureFinding | None, latest_ns: int
) -> _Situation:
    if state.failed_ns is not None:
        return _Situation("failed", f"failed{f', since {fault.lines[0]}' if fault else ''}")
    if work := _running_collective(state, hangs):
        return _Situation("in_collective", f"in {_collective_text(state, work)}")
    situation = _instead(state, hangs)
    if _stops_early(state, latest_ns):
        situation = _Situation(
            "killed", f"perhaps killed or stopped, since its recording stops early, {situation.text}"
        )
    if any(is_collective(each.kernel) for each in state.unfinished.work):
        return situation._replace(text=f"{situation.text}, with a collective launched that has not begun")
    launched = f", having launched {counted(len(state.collectives), 'collective')}" * state.has_every_launch
    return situation._replace(text=situation.text + launched)


def _verdict_on(odd: Mapping[_Situation, list[ProcessState]], apart: Collection[ProcessState]) -> str:
    """`apart` may be in other groups' collectives, so the recording cannot say who belongs in this one."""
    groups: dict[str, list[ProcessState]] = {}
    for situation, states in odd.items():
        for state in states:
            has_launched = any(is_collective(work.kernel) for work in state.unfinished.work)
            predicates = {
                "been waiting in another": state in apart,
                "failed": situation.state == "failed",
                "launched another collective": situation.state == "in_collective",
                "no collective running": bool(apart),
                "not begun it": has_launched,
            }
            predicate = next((each for each, applies in predicates.items() if applies), "not launched it")
            groups.setdefault(predicate, []).append(state)
    return ", and ".join(
        f"{names_of(states)} {'has' if len(states) == 1 else 'have'} {predicate}"
        for predicate, states in groups.items()
    )


def collective_finding(
    hangs: Mapping[ProcessState, list[Hang]],
    faults: Mapping[ProcessState, FailureFinding | None],
    missing: str | None,
) -> FailureFinding:
    """`hangs` has every rank, and at least one of them has been in a collective for long."""
    latest_ns = max((state.now_ns or 0) - state.process.origin_ns for state in hangs)
    groups: dict[_Situation, list[ProcessState]] = {}
    for state, own in hangs.items():
        groups.setdefault(_situation(state, own, faults.get(state), latest_ns), []).append(state)
    stuck = {state: hang for state, own in hangs.items() for hang in reversed(own) if collective_of(hang)}
    main = max((each for each in groups if stuck.keys() & groups[each]), key=lambda each: len(groups[each]))
    others = {situation: states for situation, states in groups.items() if situation != main}
    history = _history(groups[main][0], hangs[groups[main][0]])
    apart = {
        state
        for situation, states in others.items()
        for state in states
        if situation.state == "in_collective"
        and (history is None or _history(state, hangs[state]) != history)
    }
    odd = dict(sorted(others.items(), key=lambda each: apart.issuperset(each[1])))
    longest = max(
        (stuck[state] for state in groups[main] if state in stuck), key=lambda hang: hang.running_ns or 0
    )
    failure = hang_finding(longest)
    time = (
        f" for {'up to ' * (len(groups[main]) > 1)}{duration(longest.running_ns)}"
        if longest.running_ns
        else ""
    )
    lead = f"{names_of(groups[main])} {'has' if len(groups[main]) == 1 else 'have'} been {main.text}{time}"
    lines = [f"{lead}, and {_verdict_on(odd, apart) or 'no recorded rank differs'}"]
    lines += (
        f"{names_of(states)}: {each.text}" for each, states in itertools.islice(odd.items(), _MOST_GROUPS)
    )
    if rest := [state for states in list(odd.values())[_MOST_GROUPS:] for state in states]:
        lines.append(f"{names_of(rest)}: see the JSON")
    if missing:
        lines.append(missing)
    elif not odd:
        lines.append("look at the network, and at whether the ranks agree on its size and its group")
    elif all(map(apart.issuperset, odd.values())):
        lines.append("every rank waits, so look at whether they order their sends, receives and groups alike")
    failure.lines = [
        *map(printable, lines),
        f"in {longest.state.name}, {failure.lines[0]}",
        *failure.lines[1:],
    ]
    failure.details["ranks"] = [
        {
            "rank": state.process.rank,
            "pid": state.process.pid,
            "state": situation.state,
            "differs": situation != main and state not in apart,
            "collectives": len(state.collectives),
            "text": situation.text,
        }
        for situation, states in groups.items()
        for state in states
    ]
    failure.held_entries = {
        (state.process.pid, n) for state, hang in stuck.items() for n in hang.held_entries
    }
    return failure

"""Stalls that are too short for a result of fixed latency."""

from collections.abc import Iterator

from pushtrace.sass.check.distances import dependences
from pushtrace.sass.check.findings import Change, Finding, Rule
from pushtrace.sass.check.flow import Flow
from pushtrace.sass.check.latencies import Latencies
from pushtrace.sass.check.units import CONTROL
from pushtrace.sass.control import LONGEST_STALL, LONGEST_STALL_WITHOUT_YIELD


def short_stalls(flow: Flow, latencies: Latencies) -> Iterator[Finding]:
    """For each producer, the use that lacks most: its fix mends the others too."""
    worst: dict[int, tuple[int, Finding]] = {}
    for pair, first, second, registers, cycles in dependences(flow, latencies.horizon):
        latency = latencies.required(pair, flow.opcode(first), flow.opcode(second))
        lack = latency.cycles - cycles if latency else 0
        if lack > (worst[first][0] if first in worst else 0):
            fix = _lengthened(flow, first, second, lack)
            worst[first] = (
                lack,
                Finding(Rule.STALL, pair.hazard, first, second, registers, fix, cycles, latency),
            )
    return (finding for _, finding in worst.values())


def _lengthened(flow: Flow, first: int, second: int, lack: int) -> tuple[Change, ...]:
    """Add to the producer's stall, and what does not fit there to those that are sure to follow it."""
    changes = []
    for index in range(first, second if first < second else len(flow.controls)):
        control, operation = flow.controls[index], flow.operations[index]
        old = control.stall or 1
        stall = min(LONGEST_STALL, old + lack)
        lack -= stall - old
        if stall > LONGEST_STALL_WITHOUT_YIELD:
            control = control._replace(yields=True, reuse=0)
        if stall > old:
            changes.append(Change(index, control._replace(stall=stall)))
        if not lack:
            return tuple(changes)
        if operation is None or (operation.unit == CONTROL and operation.syntax.opcode != "NOP"):
            break
    return ()

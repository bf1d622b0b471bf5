"""Waits that are missing or come too soon, and how to mend them."""

from collections import Counter
from collections.abc import Iterator

from pushtrace.sass.check.debts import Unawaited, unawaited
from pushtrace.sass.check.findings import Change, Finding, Hazard, Latency, Rule
from pushtrace.sass.check.flow import Flow
from pushtrace.sass.check.units import WARPGROUP
from pushtrace.sass.check.waits import GROUP_COUNTER
from pushtrace.sass.control import COUNTERS, Control

RAISING = Latency(2, "compiler", "the least that the compiler leaves between raising a counter and waiting")


def _raised_too_late(control: Control, wait_mask: int) -> int | None:
    """A counter goes up a cycle after issue, so the next instruction could find it still at 0."""
    if control.stall >= RAISING.cycles or control.yields:
        return None
    raised = (each for each in (control.write_counter, control.read_counter) if each is not None)
    return next((counter for counter in raised if wait_mask >> counter & 1), None)


def early_waits(flow: Flow) -> Iterator[Finding]:
    for first, (control, following) in enumerate(zip(flow.controls, flow.controls[1:], strict=False)):
        if following.wait_mask and (counter := _raised_too_late(control, following.wait_mask)) is not None:
            fix = (Change(first, control._replace(stall=RAISING.cycles)),)
            yield Finding(Rule.EARLY_WAIT, None, first, first + 1, 0, fix, control.stall, RAISING, counter)


def missing_waits(flow: Flow) -> Iterator[Finding]:
    # A subroutine has blocks for each of its calls, so the same pair may come again.
    for clash in {(each.first, each.second): each for each in unawaited(flow)}.values():
        counter, fix = _mended(flow, clash)
        yield Finding(
            Rule.WAIT, clash.hazard, clash.first, clash.second, clash.registers, fix, counter=counter
        )


def _mended(flow: Flow, clash: Unawaited) -> tuple[int, tuple[Change, ...]]:
    producer = flow.operations[clash.first]
    if producer and producer.unit == WARPGROUP:
        return GROUP_COUNTER, ()
    controls = {
        index: flow.controls[index] for index in (clash.first, max(0, clash.second - 1), clash.second)
    }
    counter = clash.counters[0] if clash.counters else _spare_counter(flow, clash)
    if not clash.counters and clash.hazard is Hazard.WRITE_AFTER_READ:
        controls[clash.first] = controls[clash.first]._replace(read_counter=counter)
    elif not clash.counters:
        controls[clash.first] = controls[clash.first]._replace(write_counter=counter)
    waiting = controls[clash.second]
    controls[clash.second] = waiting._replace(wait_mask=waiting.wait_mask | 1 << counter)
    if clash.second and _raised_too_late(controls[clash.second - 1], 1 << counter) is not None:
        controls[clash.second - 1] = controls[clash.second - 1]._replace(stall=RAISING.cycles)
    return counter, tuple(
        Change(index, new) for index, new in controls.items() if new != flow.controls[index]
    )


def _spare_counter(flow: Flow, clash: Unawaited) -> int:
    """One that the second instruction waits for anyway, or else the one that the kernel raises least."""
    uses = Counter(
        each for control in flow.controls for each in (control.write_counter, control.read_counter)
    )
    return min(flow.controls[clash.second].wait or range(COUNTERS), key=uses.__getitem__)

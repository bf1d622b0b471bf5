"""One call's journey to the GPU: its entries, the memory that they touch, and where its host time went."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pushtrace.analysis import health
from pushtrace.analysis.activity import Activity, Deed, Sent
from pushtrace.analysis.advice.copies import pageable_route
from pushtrace.analysis.gpu_clock import GpuClock
from pushtrace.analysis.progress import queue_depth, released_ns, sample_of
from pushtrace.analysis.selection import Selection
from pushtrace.errors import PushtraceError
from pushtrace.model import Acquire, Copy, Fill, Launch, Region, Release, Upload, Write
from pushtrace.trace.events import Call, Ioctl, Submission
from pushtrace.trace.recording import Process, Recording


class HostTime(NamedTuple):
    """The parts add up to the total. Those about doorbells are None unless the call's were observed."""

    total_ns: int
    in_ioctls_ns: int
    before_first_doorbell_ns: int | None = None
    between_doorbells_ns: int | None = None
    after_last_doorbell_ns: int | None = None


class Place(NamedTuple):
    role: str
    address: int
    region: Region | None


@dataclass
class Leg:
    """One entry's part."""

    sent: Sent
    places: list[Place]
    queue_depth: int | None
    passed_ns: int | None = None
    """When the front end released its counter. None if no sample caught that value."""


@dataclass
class Journey:
    process: Process
    deed: Deed
    call: Call
    legs: list[Leg]
    ioctls: list[Ioctl]
    host: HostTime | None
    """None if the call never returned."""
    ambiguous_entries: list[int]
    """Entries that it or another call sent."""
    pageable: Literal["staged", "inlined"] | None
    knows_mappings: bool


def _addresses(sent: Sent) -> Iterator[tuple[str, int]]:
    if sent.submission.data:
        yield "commands", sent.submission.address
    for operation in sent.work.operations:
        match operation:
            case Launch():
                yield from (("QMD", operation.qmd_address), ("code", operation.code))
            case Copy() | Fill() | Upload() | Write():
                if isinstance(operation, Copy) and operation.src is not None:
                    yield "source", operation.src
                yield "destination", operation.dst
            case Acquire() | Release():
                yield "semaphore", operation.address


def _leg(sent: Sent, activity: Activity) -> Leg:
    places = [Place(role, at, activity.model.locate(at)) for role, at in dict.fromkeys(_addresses(sent))]
    return Leg(sent, places, queue_depth(sent.submission))


def _host_time(call: Call, ioctls: list[Ioctl]) -> HostTime | None:
    if call.end_ns is None:
        return None

    def in_ioctls(begin_ns: int, end_ns: int) -> int:
        return sum(
            max(min(each.end_ns or end_ns, end_ns) - max(each.begin_ns, begin_ns), 0) for each in ioctls
        )

    total = (call.end_ns - call.begin_ns, in_ioctls(call.begin_ns, call.end_ns))
    if not call.submissions or any(each.doorbell is None for each in call.submissions):
        return HostTime(*total)
    rings = sorted(min(max(each.time_ns, call.begin_ns), call.end_ns) for each in call.submissions)
    parts = itertools.pairwise([call.begin_ns, rings[0], rings[-1], call.end_ns])
    return HostTime(*total, *(end_ns - begin_ns - in_ioctls(begin_ns, end_ns) for begin_ns, end_ns in parts))


def _look_around(journey: Journey, clocks: dict[int, GpuClock]) -> None:
    """Find what the file holds after the call: its ioctls, its rivals' entries, and its releases."""
    call, awaited = journey.call, {}
    for leg in reversed(journey.legs):
        if sample := sample_of(leg.sent.submission):
            awaited[sample.channel.number, sample.submitted] = leg
    for event in journey.process._events(follow_channels=False, ioctls=True):
        if isinstance(event, Ioctl) and event.call_number == call.number:
            journey.ioctls.append(event)
        elif isinstance(event, Submission) and any(each.number == call.number for each in event.candidates):
            journey.ambiguous_entries.append(event.number)
        if (sample := sample_of(event)) and (found := awaited.get((sample.channel.number, sample.value))):
            sent_ns, passed_ns = found.sent.submission.time_ns, released_ns(sample, clocks)
            if found.passed_ns is None and passed_ns is not None and sample.time_ns >= sent_ns:
                found.passed_ns = max(passed_ns, sent_ns)


def journey_of(process: Process, selection: Selection, number: int) -> Journey | None:
    activity = Activity(process, selection)
    for deed in activity:
        if not (isinstance(deed, Deed) and (call := deed.call) and call.number == number):
            continue
        if not deed.is_chosen:
            return None
        legs, knows = [_leg(sent, activity) for sent in deed.sent], activity.model.knows_mappings
        route = pageable_route(deed, knows_mappings=knows)
        journey = Journey(process, deed, call, legs, [], None, [], route, knows)
        _look_around(journey, activity.idle.clocks)
        journey.host = _host_time(call, journey.ioctls)
        return journey
    return None


def journeys_of(recording: Recording, selection: Selection, number: int) -> list[Journey]:
    """One for each chosen process that has the call."""
    processes = selection.processes_of(recording).processes
    found = [journey for process in processes if (journey := journey_of(process, selection, number))]
    if not found:
        raise PushtraceError(
            health.breakage(recording)
            or f"no call {number} is in the selection: `pushtrace dump --level calls` lists them"
        )
    return found

"""What the channels' progress counters show: queue depth, and when every channel had run out of commands.

A counter is released when the front end has passed an entry: as its kernel or graph starts, or when the copy
engine has done its copy. `analysis.idle` allows for what runs on.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from pushtrace.analysis.gpu_clock import GpuClock
from pushtrace.trace.events import Event, Pause, Progress, Submission, Window
from pushtrace.trace.layout import RecordType
from pushtrace.trace.recording import Process
from pushtrace.trace.scan import Scan

_COUNTER_RECORDS = frozenset(RecordType[name] for name in ("CHANNEL", "ENTRY", "PROGRESS", "PAUSE", "WINDOW"))
_COUNTER_VALUES = 1 << 32
_MOST_OUTSTANDING = 1 << 14
"""More than any ring holds, so older entries belong to a counter that is no longer read."""
NEVER = 1 << 63
"""The end and the entry of the lull that follows a process's last entry."""
_MOST_BURSTS = 1 << 16
"""Twice what can be sent between two samples."""


def ahead(value: int, of: int) -> int:
    """How far one value of a counter is past another, across its wrap. Negative if it is behind."""
    half = _COUNTER_VALUES // 2
    return (value - of + half) % _COUNTER_VALUES - half


def sample_of(event: Event) -> Progress | None:
    """A counter that the GPU has yet to write has no time, but it has a value to come."""
    sample = event if type(event) is Progress else event._progress if type(event) is Submission else None
    return sample if sample and (sample.gpu_ns or sample.submitted) else None


def queue_depth(submission: Submission) -> int | None:
    """The entries of its channel that the front end had not passed just after it was sent, with itself."""
    sample = submission._progress
    if not sample or not sample.gpu_ns:
        return None
    return max(ahead(sample.submitted, sample.value), 0)


def _counter_events(process: Process) -> Iterator[Event]:
    """Without the calls, and the attribution that they bring, a pass takes half the time."""
    records = (record for record in process._file.records() if record[0] in _COUNTER_RECORDS)
    return Scan(process._file.header, follow_channels=False).read(records)


def read_clocks(process: Process) -> dict[int, GpuClock]:
    """By GPU. Empty if the recording has no samples."""
    clocks: dict[int, GpuClock] = defaultdict(GpuClock)
    outstanding: dict[int, deque[tuple[int, int]]] = defaultdict(lambda: deque(maxlen=_MOST_OUTSTANDING))
    previous: Progress | None = None
    for event in _counter_events(process):
        if not (sample := sample_of(event)):
            continue
        waiting = outstanding[sample.channel.number]
        if type(event) is Submission:
            if not waiting or waiting[-1][0] != sample.submitted:
                waiting.append((sample.submitted, sample.time_ns))
            # An entry's time precedes its sample. Only a doorbell proves that the last sample has been read.
            if previous and event._opens_doorbell:
                clocks[previous.channel.gpu].happened_before(previous.gpu_ns, sample.time_ns)
            previous = sample if sample.gpu_ns else None
        elif sample.gpu_ns:
            clocks[sample.channel.gpu].happened_before(sample.gpu_ns, sample.time_ns)
        # The newest stays, so that an entry which releases nothing is not taken for the value's sender.
        while len(waiting) > 1 and ahead(sample.value, waiting[1][0]) >= 0:
            waiting.popleft()
        if sample.gpu_ns and waiting and ahead(sample.value, waiting[0][0]) >= 0:
            clocks[sample.channel.gpu].happened_after(sample.gpu_ns, waiting[0][1])
    return dict(clocks)


def released_ns(sample: Progress, clocks: dict[int, GpuClock]) -> int | None:
    """When the sample's value was released, on the host's clock."""
    clock = clocks.get(sample.channel.gpu)
    return clock.host_ns(sample.gpu_ns) if clock and sample.gpu_ns else None


class Lull(NamedTuple):
    """A stretch in which no channel had commands left."""

    begin_ns: int
    end_ns: int
    entry: int
    """The number of the entry that ended it."""
    is_measured: bool
    """False where the counters cannot tell, so that it may have been no lull at all."""


@dataclass(slots=True)
class _Burst:
    """Entries of one channel, each sent before the one ahead of it was passed."""

    entry: int
    begin_ns: int
    end_ns: int
    """That of its newest entry, until the burst is over."""
    awaited: int | None
    """The value that ends it. None once it is over."""
    is_end_seen: bool = True


class _LullFinder:
    def __init__(self, clocks: dict[int, GpuClock]) -> None:
        self._clocks = clocks
        self._bursts: deque[_Burst] = deque()
        self._open: dict[int, _Burst] = {}
        self._submitted: dict[int, int] = {}
        self._next_entry = 0
        self._busy_until: int | None = None
        self._is_end_seen = True

    def feed(self, event: Event) -> None:
        if type(event) is Submission:
            if event.number != self._next_entry:
                self.lose_track()
            self._next_entry = event.number + 1
            self._follow_entry(event)
        elif type(event) is Progress:
            self._follow_sample(event)
        elif type(event) is Pause or type(event) is Window:
            self.lose_track()

    def lose_track(self) -> None:
        for burst in self._open.values():
            burst.awaited, burst.is_end_seen = None, False
        self._open.clear()
        if self._bursts:
            self._bursts[-1].is_end_seen = False
        else:
            self._is_end_seen = False

    def _follow_entry(self, submission: Submission) -> None:
        sample, channel, time_ns = sample_of(submission), submission.channel.number, submission.time_ns
        if not sample or submission._is_setup or self._submitted.get(channel) == sample.submitted:
            if submission.data:
                self._bursts.append(_Burst(submission.number, time_ns, time_ns, None, is_end_seen=False))
            return
        self._submitted[channel] = sample.submitted
        earlier = self._open.get(channel)
        self._follow_sample(sample)
        if earlier and earlier.awaited is not None:
            earlier.end_ns, earlier.awaited = time_ns, sample.submitted
        else:
            self._open[channel] = _Burst(submission.number, time_ns, time_ns, sample.submitted)
            self._bursts.append(self._open[channel])
        self._follow_sample(sample)

    def _follow_sample(self, sample: Progress) -> None:
        burst = self._open.get(sample.channel.number)
        if not burst or burst.awaited is None or not sample.gpu_ns:
            return
        if (past := ahead(sample.value, burst.awaited)) < 0:
            return
        # If the counter has moved on, the next release has overwritten the time that was wanted.
        time_ns = released_ns(sample, self._clocks) if past == 0 else None
        burst.end_ns = max(burst.end_ns, time_ns or 0)
        burst.awaited, burst.is_end_seen = None, burst.is_end_seen and time_ns is not None
        del self._open[sample.channel.number]

    def lulls(self) -> Iterator[Lull]:
        """Those that are settled: a burst that is not over may yet cover all that follows it."""
        bursts = self._bursts
        if len(bursts) > _MOST_BURSTS:
            # Samples come ten times a second, so the first is still busy, and hides the older of the rest.
            first = bursts.popleft()
            older = [bursts.popleft() for _ in range(_MOST_BURSTS // 2)]
            first.end_ns = max(first.end_ns, older[-1].begin_ns)
            bursts.extendleft(reversed([first, *(each for each in older if each.awaited is not None)]))
        while bursts and bursts[0].awaited is None:
            burst = bursts.popleft()
            if self._busy_until is not None and burst.begin_ns > self._busy_until:
                yield Lull(self._busy_until, burst.begin_ns, burst.entry, self._is_end_seen)
                self._is_end_seen = True
            self._busy_until = max(self._busy_until or 0, burst.end_ns)
            self._is_end_seen &= burst.is_end_seen

    def finish(self) -> Iterator[Lull]:
        if self._open:
            self.lose_track()
        yield from (lull._replace(is_measured=False) for lull in self.lulls())
        if self._busy_until is not None:
            yield Lull(self._busy_until, NEVER, NEVER, self._is_end_seen)


def lulls_of(process: Process, clocks: dict[int, GpuClock]) -> Iterator[Lull]:
    """In order, from the process's first entry on, over all of its GPUs."""
    finder = _LullFinder(clocks)
    for event in _counter_events(process):
        finder.feed(event)
        if type(event) is Submission or type(event) is Progress:
            yield from finder.lulls()
    yield from finder.finish()

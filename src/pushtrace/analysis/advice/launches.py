"""Patterns in kernel launches."""

from dataclasses import dataclass

from pushtrace.analysis.activity import Deed
from pushtrace.analysis.advice.pattern import BREAK_NS, Advice, Evidence
from pushtrace.analysis.advice.warm_up import SteadyState
from pushtrace.analysis.idle import QUICK_WAIT_NS
from pushtrace.analysis.progress import queue_depth
from pushtrace.analysis.steps import synchronises
from pushtrace.model import Launch, Release, Upload
from pushtrace.trace.events import Call
from pushtrace.trace.signature import Kind

FEWEST_LAUNCHES = 10
"""A graph's launch costs about as much as one kernel's, so for fewer there is little to gain."""
SHALLOW_QUEUE = 2
"""The entry itself, and one that is still on its way. A GPU that is the bottleneck lets the queue grow."""
_SMALL_BACKLOG = 5
"""A wait that lasts as long as this many launches took finds the GPU nearly done."""


@dataclass
class _Stretch:
    first: int
    last: int
    begin_ns: int
    end_ns: int
    launches: int = 0
    repeated: int = 0
    sampled: int = 0
    shallow: int = 0
    caught_up: int = 0
    """Launches that the GPU had passed while the host was still launching."""
    behind: int = 0
    """Launches since the queue was last shallow, which was at `shallow_ns`."""
    shallow_ns: int = 0
    host_ns: int = 0
    command_bytes: int = 0
    waited_ns: int = 0
    """In copies and waits since its last launch."""

    def add_depth(self, depth: int, time_ns: int) -> None:
        """A queue that another process's time slice built up drains again. The GPU's own backlog stays."""
        self.sampled += 1
        if depth > SHALLOW_QUEUE:
            self.behind += 1
            return
        has_drained_in_a_pause = 2 * (time_ns - self.end_ns) > time_ns - self.shallow_ns
        self.caught_up += 1 if has_drained_in_a_pause else 1 + self.behind
        self.shallow += 1
        self.behind, self.shallow_ns = 0, time_ns

    def is_launch_bound(self, *, is_synchronised: bool) -> bool:
        """A graph pays only for kernels that run again, and only while the GPU keeps up with the host."""
        if self.launches < FEWEST_LAUNCHES or 2 * self.repeated < self.launches:
            return False
        if self.sampled:
            return 2 * self.caught_up > self.sampled
        interval_ns = (self.end_ns - self.begin_ns) // self.launches
        return is_synchronised and self.waited_ns <= 2 * QUICK_WAIT_NS + _SMALL_BACKLOG * interval_ns


class LaunchBound:
    def __init__(self, steady: SteadyState) -> None:
        self._steady = steady
        self._evidence = Evidence()
        self._stretch: _Stretch | None = None
        self._stretches = self._span_ns = self._bytes = self._sampled = self._shallow = self._caught_up = 0

    def follow(self, deed: Deed, call: Call) -> None:
        if (stretch := self._stretch) and call.begin_ns - stretch.end_ns - stretch.waited_ns > BREAK_NS:
            self._end(is_synchronised=False)
        if deed.kind is Kind.LAUNCH and (launches := deed.only(Launch)):
            # A launch that loads its kernel is slow for a reason that a graph does not cure.
            if not deed.only(Upload):
                self._add(deed, call, launches[0])
        elif self._stretch and deed.kind in (Kind.COPY, Kind.WAIT):
            self._stretch.waited_ns += deed.host_ns
            if synchronises(call):
                self._end(is_synchronised=True)

    def _add(self, deed: Deed, call: Call, launch: Launch) -> None:
        stretch = self._stretch = self._stretch or _Stretch(call.number, 0, call.begin_ns, 0)
        if (depth := queue_depth(deed.sent[-1].submission)) is not None:
            stretch.add_depth(depth, call.begin_ns)
        stretch.last, stretch.waited_ns = call.number, 0
        end_ns = max(stretch.end_ns, call.begin_ns + deed.host_ns)
        stretch.host_ns += end_ns - max(stretch.end_ns, call.begin_ns)  # Threads' overlap counts once.
        stretch.end_ns = end_ns
        stretch.launches += 1
        stretch.repeated += self._steady.has_run(launch)
        stretch.command_bytes += deed.command_bytes

    def _end(self, *, is_synchronised: bool) -> None:
        stretch, self._stretch = self._stretch, None
        if stretch and stretch.is_launch_bound(is_synchronised=is_synchronised):
            self._evidence.add(stretch.host_ns, stretch.first, stretch.last, stretch.launches)
            self._stretches += 1
            self._span_ns += stretch.end_ns - stretch.begin_ns
            self._bytes += stretch.command_bytes
            self._sampled += stretch.sampled
            self._shallow += stretch.shallow
            self._caught_up += stretch.caught_up

    def finish(self) -> Advice | None:
        self._end(is_synchronised=False)
        return self._evidence.advice(
            "launch_bound",
            stretches=self._stretches,
            span_ns=self._span_ns,
            command_bytes=self._bytes,
            sampled=self._sampled,
            shallow=self._shallow,
            caught_up=self._caught_up,
        )


class ProfilerCommands:
    """libcuda's own QMDs release one word. A profiler has each kernel write a timestamp too."""

    def __init__(self) -> None:
        self._calls = self._first = self._last = self._timestamps = 0

    def follow(self, deed: Deed, call: Call) -> None:
        if stamps := sum(
            release.by == "qmd" and release.timestamp and not release.reduction
            for release in deed.only(Release)
        ):
            self._first, self._last = self._first or call.number, call.number
            self._calls += 1
            self._timestamps += stamps

    def finish(self) -> Advice | None:
        if not self._calls:
            return None
        calls = range(self._first, self._last + 1)
        return Advice("profiler", self._calls, None, [calls], {"timestamps": self._timestamps})

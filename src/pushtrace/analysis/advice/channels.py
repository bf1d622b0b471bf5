"""Patterns in how channels are used."""

from dataclasses import dataclass, replace

from pushtrace.analysis.activity import Deed, Sent
from pushtrace.analysis.advice.pattern import BREAK_NS, Advice, Evidence
from pushtrace.analysis.progress import ahead, queue_depth, sample_of
from pushtrace.analysis.steps import WORKING, synchronises
from pushtrace.model import Acquire
from pushtrace.model.streams import StreamKey, stream_key
from pushtrace.trace.events import Call, Progress

FEWEST_BLOCKED = 8
"""Streams move between channels as they are made and destroyed, so a few meetings mean nothing."""
FULL_SHARE = 0.9
"""libcuda keeps some entries of a ring spare, and waits before the last is used."""
_MOST_STREAMS = 4096


@dataclass
class _Wait:
    """An entry that stops its channel until a semaphore is released."""

    stream: StreamKey
    time_ns: int
    value: int | None
    """What the channel's counter will be once it is passed."""
    blocked_since_ns: int | None = None
    """Another stream's entry has been behind it, and the time up to here is counted."""


class SharedChannels:
    """Sharing costs nothing until one stream's wait stands in front of another's work."""

    def __init__(self) -> None:
        self._evidence = Evidence()
        self._waits: dict[int, _Wait] = {}
        self._streams: set[StreamKey] = set()
        self._channels: set[int] = set()
        self._blocked_ns = 0

    def follow(self, deed: Deed, call: Call) -> None:
        if deed.sent and call.stream is not None:
            self._follow_entry(deed.sent[-1], call)
        if synchronises(call):
            self._waits = {channel: wait for channel, wait in self._waits.items() if wait.value is not None}

    def _follow_entry(self, sent: Sent, call: Call) -> None:
        submission, stream = sent.submission, stream_key(call)
        channel, sample = submission.channel.number, sample_of(submission)
        if sample:
            self.follow_sample(sample)
        wait = self._waits.get(channel)
        if wait and wait.value is None and submission.time_ns - wait.time_ns > BREAK_NS:
            wait = None
        if wait and wait.stream != stream and call._signature.kind in WORKING:
            self._evidence.add(0, call.number, call.number)
            self._channels.add(channel)
            if len(self._streams) < _MOST_STREAMS:
                self._streams |= {stream, wait.stream}
            wait.blocked_since_ns = wait.blocked_since_ns or submission.time_ns
        if wait and wait.blocked_since_ns and wait.value is not None:
            return
        if any(type(operation) is Acquire for operation in sent.work.operations):
            self._waits[channel] = _Wait(stream, submission.time_ns, sample.submitted if sample else None)
        elif not sample:
            self._waits.pop(channel, None)

    def follow_sample(self, sample: Progress) -> None:
        wait = self._waits.get(sample.channel.number)
        if not wait or wait.value is None:
            return
        if ahead(sample.value, wait.value) >= 0:
            del self._waits[sample.channel.number]
        elif wait.blocked_since_ns and sample.time_ns > wait.blocked_since_ns:
            self._blocked_ns += sample.time_ns - wait.blocked_since_ns
            wait.blocked_since_ns = sample.time_ns

    def finish(self) -> Advice | None:
        advice = self._evidence.advice(
            "shared_channel", FEWEST_BLOCKED, streams=len(self._streams), channels=len(self._channels)
        )
        return advice and replace(advice, cost_ns=self._blocked_ns or None)


class FullRing:
    def __init__(self) -> None:
        self._evidence = Evidence()
        self._facts = {"depth": 0}

    def follow(self, deed: Deed, call: Call) -> None:
        if not deed.sent:
            return
        submission = deed.sent[-1].submission
        depth, channel = queue_depth(submission), submission.channel
        if depth and FULL_SHARE * channel.ring_entries <= depth <= channel.ring_entries:
            self._evidence.add_call(deed, call)
            if depth > self._facts["depth"]:
                self._facts = {
                    "depth": depth,
                    "ring_entries": channel.ring_entries,
                    "channel": channel.number,
                }

    def finish(self) -> Advice | None:
        return self._evidence.advice("full_ring", 1, **self._facts)

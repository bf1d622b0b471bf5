"""Reading one side of a comparison: what each call sent, in a form that two runs share."""

import bisect
import itertools
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from pushtrace.analysis.diff.actions import Action, action_of
from pushtrace.analysis.diff.methods import MethodReader, Methods, packets_of
from pushtrace.hw.methods import ChannelDecoder
from pushtrace.model import BareModel, Copy, Macro, Operation, replay
from pushtrace.model.calls import plain_name
from pushtrace.trace.events import Submission, decoder_for
from pushtrace.trace.recording import Process

_ASKING_FOR_WAITS = ("cuStreamWaitValue", "cuStreamBatchMemOp")
_ASKING_FOR_SIGNALS = ("cuEventRecord", "cuStreamWriteValue", *_ASKING_FOR_WAITS)
_TRAILING = ("LOAD_INLINE_DATA", "CALL_MME", "SET_REPORT_SEMAPHORE", "SET_SEMAPHORE", "INVALIDATE")
"""The methods that finish what the packets before them began."""

Head = tuple[str | None, str | None]
"""An API and a kernel."""


@dataclass(frozen=True, slots=True, eq=False)
class Segment:
    """One entry's commands. Equal ones are the same object."""

    methods: Methods
    actions: tuple[Action, ...]
    serial: int


class Place(NamedTuple):
    pid: int | None = None
    call: int | None = None
    entry: int | None = None
    """For an entry of no call."""
    offset: int | None = None
    """In a bare file, in bytes."""


@dataclass(slots=True, eq=False)
class Sent:
    """A call that sent something, an entry of no known call, or a stretch of a bare file."""

    place: Place
    api: str | None = None
    kernel: str | None = None
    thread: int | None = None
    segments: tuple[Segment, ...] = ()
    doorbells: int = 0
    """0 unless both sides observed them."""

    @property
    def head(self) -> Head:
        return self.api, self.kernel

    @property
    def content(self) -> tuple[Segment, ...]:
        """Relay finds a call's channels in polling order, so the order of its entries means nothing."""
        segments = self.segments
        return segments if len(segments) == 1 else tuple(sorted(segments, key=lambda each: each.serial))


@dataclass
class Side:
    sent: list[Sent] = field(default_factory=list)
    totals: Counter[str] = field(default_factory=Counter)
    """Of all that was chosen, compared or not."""
    contested: set[Head] = field(default_factory=set)
    """The calls that may have sent an entry whose sender the relay could not tell."""
    doubts: list[str] = field(default_factory=list)


class Reader:
    """One for both sides of a comparison."""

    def __init__(
        self, *, is_redacted: bool = False, has_doorbells: bool = False, keeps_waits: bool = False
    ) -> None:
        self._methods = MethodReader(is_redacted=is_redacted)
        self._has_doorbells = has_doorbells
        self._keeps_waits = keeps_waits
        self._segments: dict[tuple[Methods, tuple[Action, ...]], Segment] = {}

    def read_process(self, process: Process, chosen: Container[int] | None) -> Side:
        """`chosen` has the numbers of entries. All are run, since any may hold what the chosen ones need."""
        side, by_call, decoders = Side(), dict[int, Sent](), dict[int, ChannelDecoder]()
        last_doorbell = None
        for work in replay(process):
            submission = work.submission
            assert submission
            call, channel = submission.call, submission.channel
            decoder = decoders.get(channel.number) or decoders.setdefault(
                channel.number, decoder_for(channel)
            )
            if submission._follows_gap:
                decoder.resync()
            keeps_waits = self._keeps_waits or bool(call and call.api.startswith(_ASKING_FOR_WAITS))
            methods = self._methods.read(decoder, submission.data, keeps_waits=keeps_waits)
            if submission._is_hidden or (chosen is not None and submission.number not in chosen):
                continue
            segment = self._segment(methods, work.operations, side.totals)
            side.totals["entries"] += 1
            side.totals["doorbells"] += submission._opens_doorbell
            side.totals["bytes"] += len(submission.data)
            if not self._keeps_waits and _is_for_timing(segment, submission):
                side.totals["timing_entries"] += 1
                side.totals["timing_bytes"] += len(submission.data)
                continue
            side.totals["timing_bytes"] += len(submission.data) - segment.methods.size
            if call is None:
                side.sent.append(
                    sent := Sent(Place(process.pid, entry=submission.number), thread=submission.thread)
                )
                side.contested.update((plain_name(each.api), each.kernel) for each in submission.candidates)
            elif call.number in by_call:
                sent = by_call[call.number]
            else:
                sent = Sent(Place(process.pid, call.number), plain_name(call.api), call.kernel, call.thread)
                side.sent.append(by_call.setdefault(call.number, sent))
            sent.segments += (segment,)
            sent.doorbells += self._has_doorbells and submission.doorbell != last_doorbell
            last_doorbell = submission.doorbell
        return side

    def read_bare(self, name: str, data: bytes, arch: str) -> Side:
        side, model = Side(totals=Counter(bytes=len(data))), BareModel(arch)
        located = [
            (work.origin.start + op.position, op)
            for work in model.feed_files([data])
            for op in work.operations
        ]
        located.sort(key=lambda pair: pair[0])
        positions, decoder = [position for position, _ in located], ChannelDecoder.for_arch(arch)
        ends = {position for position, op in located if action_of(op)}
        for start, stop in itertools.pairwise(_cuts(data, arch, ends)):
            methods = self._methods.read(decoder, data[start:stop], keeps_waits=self._keeps_waits)
            within = located[bisect.bisect_left(positions, start) : bisect.bisect_left(positions, stop)]
            segment = self._segment(methods, (op for _, op in within), side.totals)
            side.totals["timing_bytes"] += stop - start - segment.methods.size
            if methods.size:
                side.sent.append(Sent(Place(offset=start), segments=(segment,)))
        if owed := model.unfinished():
            side.doubts.append(f"{name} is cut short: {owed}")
        return side

    def _segment(self, methods: Methods, operations: Iterable[Operation], totals: Counter[str]) -> Segment:
        actions, follows_macro = [], False
        for op in operations:
            if follows_macro and type(op) is Copy and op.engine == "inline" and not self._keeps_waits:
                methods = self._methods.as_if_inline(methods, op.bytes)
            follows_macro = type(op) is Macro
            if action := action_of(op):
                actions.append(action)
                totals[f"{op.engine}_copies" if type(op) is Copy else op.op] += 1
        key = methods, tuple(actions)
        return self._segments.get(key) or self._segments.setdefault(key, Segment(*key, len(self._segments)))


def _is_for_timing(segment: Segment, submission: Submission) -> bool:
    """Where libcuda must wait for work that has no marker yet, it sends an entry that only makes one."""
    if segment.actions or not submission.data or not segment.methods.only_signals:
        return False
    if not segment.methods.size:
        return True
    senders = [submission.call] if submission.call else submission.candidates
    return bool(senders) and not any(call.api.startswith(_ASKING_FOR_SIGNALS) for call in senders)


def _cuts(data: bytes, arch: str, ends: Container[int]) -> Iterator[int]:
    """A bare file has no entries to align, so divide it after each packet in `ends` and what trails that."""
    yield 0
    has_ended = False
    for packet in packets_of(ChannelDecoder.for_arch(arch), data):
        if has_ended and not all((method.name or "").startswith(_TRAILING) for method in packet.methods):
            has_ended = False
            yield packet.start
        has_ended |= packet.start in ends
    yield len(data)

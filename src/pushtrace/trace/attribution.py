"""Which call sent an entry, when no trapped doorbell says so.

The relay knows which calls were open when an entry appeared. With one, that is the answer. With several,
the entry's commands are weighed against each call's kind, arguments and stream. A call is chosen only if
every other is ruled out.
"""

import enum
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

from pushtrace.hw.classes import Kind as ClassKind
from pushtrace.hw.classes import is_kind
from pushtrace.hw.methods import Method
from pushtrace.trace import layout
from pushtrace.trace.events import Call, Channel, Submission
from pushtrace.trace.signature import PER_THREAD_STREAM, Kind

StreamKey = tuple[int | None, int]
"""A stream, and the thread if it is the per-thread one."""

_Shape = tuple[int, ...]
_UPPER_HALVES = {
    "OFFSET_IN_LOWER": "OFFSET_IN_UPPER",
    "OFFSET_OUT_LOWER": "OFFSET_OUT_UPPER",
    "OFFSET_OUT": "OFFSET_OUT_UPPER",
}
_SHAPE_ARGUMENTS = tuple(f"{part}_{axis}" for part in ("grid", "block") for axis in "xyz")
_NEVER_SENDS_WORK = ("cuEvent", "cuStreamWait", "cuStreamWrite")
_MOST_REMEMBERED = 32
"""Racing calls, and the entries that they sent, are weighed again for each entry that follows."""


class _Fit(enum.IntEnum):
    RULED_OUT = 0
    POSSIBLE = 1
    """Nothing speaks for it, so it gives way to a match."""
    RIVAL = 2
    """Nothing speaks for it, but it could send just what a match would."""
    MATCH = 3


@dataclass
class _Content:
    data: bytes
    shapes: set[_Shape] = field(default_factory=set)
    """The grid and block of each kernel that it describes."""
    addresses: set[int] = field(default_factory=set)
    """Those that it copies from or to."""
    schedules: bool = False


@functools.lru_cache(maxsize=_MOST_REMEMBERED)
def _content_of(submission: Submission) -> _Content:
    content = _Content(submission.data)
    last: dict[str | None, Method] = {}
    for method in submission.methods:
        last[method.name] = method
        if method.qmd and method.qmd.runs_kernel:
            content.shapes.add(method.qmd.grid + method.qmd.block)
        if method.name in _UPPER_HALVES and (upper := last.get(_UPPER_HALVES[method.name])):
            content.addresses.add(upper.values[-1] << 32 | method.values[-1])
    content.schedules = "SEND_PCAS_A" in last or bool(content.shapes)
    return content


def _number(arguments: dict[str, int | str], name: str) -> int:
    value = arguments.get(name)
    return value if isinstance(value, int) else 0


@functools.lru_cache(maxsize=_MOST_REMEMBERED)
def _shape_of(call: Call) -> _Shape | None:
    arguments = call.arguments
    return tuple(_number(arguments, name) for name in _SHAPE_ARGUMENTS) if "block_z" in arguments else None


def _touches_buffers_of(call: Call, content: _Content) -> bool:
    arguments = call.arguments
    size = _number(arguments, "bytes") or _number(arguments, "count")
    starts = [start for name in ("dst", "src") if (start := _number(arguments, name)) > 0]
    if content.shapes or not content.addresses:
        # A kernel or a macro does the work, and is given the destination.
        return bool(starts) and starts[0].to_bytes(8, "little") in content.data
    return any(start <= address < start + size for start in starts for address in content.addresses)


def _stream_key(call: Call) -> StreamKey:
    stream = call.stream
    return stream, call.thread if stream == PER_THREAD_STREAM else 0


def _has_sent_its_kernel(call: Call) -> bool:
    return any(_shape_of(call) in _content_of(submission).shapes for submission in call.submissions)


def _fit(call: Call, content: _Content) -> _Fit:
    kind = call._signature.kind
    if kind is Kind.WAIT:
        return _Fit.RULED_OUT
    if kind is Kind.LAUNCH:
        shape = _shape_of(call)
        if shape is None:
            return _Fit.RIVAL
        if shape in content.shapes:
            return _Fit.RULED_OUT if _has_sent_its_kernel(call) else _Fit.MATCH
        return _Fit.POSSIBLE  # The first launch of a kernel uploads its code, and may set up more.
    if kind in (Kind.COPY, Kind.MEMSET):
        return _Fit.MATCH if _touches_buffers_of(call, content) else _Fit.POSSIBLE
    if call.api.startswith(_NEVER_SENDS_WORK) and (content.schedules or content.addresses):
        return _Fit.RULED_OUT
    return _Fit.RIVAL if call.api.startswith("cuGraph") and content.schedules else _Fit.POSSIBLE


def _matches(call: Call, submission: Submission) -> bool:
    return _fit(call, _content_of(submission)) is _Fit.MATCH


def _cannot_be_ruled_out(call: Call) -> bool:
    return not call.submissions and not call.api.startswith(_NEVER_SENDS_WORK)


def _cannot_do_without(call: Call, submission: Submission, content: _Content) -> bool:
    """A launch that succeeded sent something, and this is the last entry that could be it."""
    kind = call._signature.kind
    if call._entries_end != submission.number + 1 or call.result != 0 or call._may_be_captured:
        return False
    if kind is Kind.LAUNCH:
        return _shape_of(call) in content.shapes and not call._contested
    return kind is Kind.GRAPH_LAUNCH and content.schedules and not (call.submissions or call._contested)


def _innermost(calls: Sequence[Call]) -> list[Call]:
    """A thread's later call was made inside its earlier one, as both were open."""
    ordered = sorted(calls, key=lambda call: call.number) if len(calls) > 1 else calls
    return list({call.thread: call for call in ordered if call._signature.kind is not Kind.QUERY}.values())


class Attributor:
    """Attributes one process's entries, in order, learning from those that are certain."""

    def __init__(self) -> None:
        self._channel_of_stream: dict[StreamKey, int] = {}
        self._streams = 1
        self._compute_channels = 0
        self._has_copy_channel = False
        self._streams_move = False

    def add_channel(self, channel: Channel) -> None:
        """Count the compute channels of one context, which makes those before its copy channels."""
        is_compute = any(is_kind(number, ClassKind.COMPUTE) for number in channel.engine_classes)
        self._has_copy_channel |= not is_compute
        self._compute_channels += not self._has_copy_channel

    def add_stream(self, call: Call) -> None:
        self._streams += 1
        self._channel_of_stream.pop(_stream_key(call), None)

    def learn(self, stream: StreamKey, channel: int) -> None:
        self._streams_move |= self._channel_of_stream.setdefault(stream, channel) != channel

    def attribute(self, submission: Submission, open_calls: Sequence[Call], *, is_unsure: bool) -> None:
        """Set the submission's call and attribution, or its candidates.

        `is_unsure` says that it may be the work of a dropped call, which may have looked like any other.
        """
        candidates = _innermost(open_calls)
        if not candidates:
            return
        has_rival = is_unsure or bool(submission._flags & layout.ENTRY_UNSEEN_RIVAL)
        # A call that only waits is open for long, and so is a likely bystander to a profiler's thread.
        is_lone = len(candidates) == 1 and candidates[0]._signature.kind is not Kind.WAIT
        if is_lone and not has_rival and not self._is_foreign(submission, candidates[0]):
            self._settle(submission, candidates[0])
            submission.attribution = "alone"
            return
        remaining = self._weigh(submission, candidates)
        is_settled = len(remaining) == 1 and not is_unsure and not self._is_foreign(submission, remaining[0])
        if is_settled and (not has_rival or _matches(remaining[0], submission)):
            self._settle(submission, remaining[0])
            submission.attribution = "evidence"
            return
        submission.attribution = "ambiguous"
        submission.candidates = tuple(remaining or candidates)
        for call in submission.candidates:
            call._contested = True

    def _is_foreign(self, submission: Submission, call: Call) -> bool:
        """Whether it runs a kernel that is not this launch's: a thread outside any call may have sent it."""
        _, _, _, _, entry_count, *_ = layout.CALL.unpack_from(call._body)
        if call._signature.kind is not Kind.LAUNCH or entry_count == 1:
            return False
        shape, shapes = _shape_of(call), _content_of(submission).shapes
        if shape is None or not shapes:
            return False
        usual_channel = self._channel_of_stream.get(_stream_key(call)) if self._streams_stay else None
        is_elsewhere = usual_channel not in (None, submission.channel.number)
        return shape not in shapes or is_elsewhere or _has_sent_its_kernel(call)

    @property
    def _streams_stay(self) -> bool:
        """While there is a channel for each stream. With fewer, libcuda moves streams about."""
        streams = max(self._streams, len(self._channel_of_stream))
        return not self._streams_move and streams <= self._compute_channels

    def _settle(self, submission: Submission, call: Call) -> None:
        submission.call, submission.thread = call, call.thread
        call.submissions.append(submission)
        # Only a launch's last entry is on its stream's channel: code is uploaded on another.
        if call._signature.kind is Kind.LAUNCH and call._entries_end == submission.number + 1:
            self.learn(_stream_key(call), submission.channel.number)

    def _weigh(self, submission: Submission, candidates: list[Call]) -> list[Call]:
        senders = [call for call in candidates if call._signature.kind is not Kind.WAIT]
        if not senders or (len(senders) == 1 and _cannot_be_ruled_out(senders[0])):
            return senders  # The common case of a thread that polls, without the cost of decoding.
        content = _content_of(submission)
        fits = {call: _fit(call, content) for call in candidates}
        least = _Fit.RIVAL if _Fit.MATCH in fits.values() else _Fit.POSSIBLE
        remaining = [call for call in candidates if fits[call] >= least]
        in_need = [call for call in remaining if _cannot_do_without(call, submission, content)]
        if len(in_need) == 1:
            return in_need
        return self._on_channel(remaining, submission) if content.shapes else remaining

    def _on_channel(self, calls: list[Call], submission: Submission) -> list[Call]:
        """Drop launches whose stream uses another channel, if some candidate's stream uses this one."""
        if not self._streams_stay:
            return calls
        used = {
            call: self._channel_of_stream.get(_stream_key(call))
            for call in calls
            if call._signature.kind is Kind.LAUNCH
        }
        here = submission.channel.number
        return [call for call in calls if used.get(call) in (None, here)] if here in used.values() else calls

"""Checks the fills that programs/flood.c sends, each by its own bytes, so that no log is needed."""

import struct
from collections import Counter
from dataclasses import dataclass, field

_VALUE_MULTIPLIER = 0x9E3779B1
_FILL = struct.Struct("<20sII36sI48sI4s")
"""Fixed bytes around the thread, its ordinal, the value, and the channel's count of submissions."""
API = "cuMemsetD32Async"
_NAME = API.encode()
_NAME_OFFSET = 28


def is_fill(data: bytes) -> bool:
    return data.startswith(_NAME, _NAME_OFFSET)


@dataclass
class Flood:
    """Takes fills in the file's order, and fails on one that is lost, doubled, out of order or torn."""

    from_start: bool = True
    """False for a flight recorder's window, where each sequence begins part of the way in."""
    next_ordinals: dict[int, int] = field(default_factory=dict)
    attributions: Counter[str] = field(default_factory=Counter)
    _fixed_bytes: dict[int, tuple[bytes, ...]] = field(default_factory=dict)
    _next_counts: dict[int, int] = field(default_factory=dict)

    def take(self, channel: int, data: bytes) -> tuple[int, int]:
        """Returns the thread that sent it, and the value that its call was given."""
        first, thread, ordinal, second, value, third, count, fourth = _FILL.unpack(data)
        fixed = (first, second, third, fourth)
        assert ordinal == self.next_ordinals.get(thread, 0 if self.from_start else ordinal)
        assert value == ordinal * _VALUE_MULTIPLIER & 0xFFFF_FFFF
        assert count == self._next_counts.get(channel, count)
        assert fixed == self._fixed_bytes.setdefault(thread, fixed)
        self.next_ordinals[thread], self._next_counts[channel] = ordinal + 1, count + 1
        return thread, value

    def take_submission(self, submission) -> None:
        """As `take`, and the reader has not given it to the wrong call."""
        sender = (API, *self.take(submission.channel.number, submission.data))
        calls = [submission.call] if submission.call else submission.candidates
        named = [(call.api, call.thread, call.arguments.get("value")) for call in calls]
        # The call of an entry near the window's edge may have been dropped.
        assert sender in named or not (self.from_start or submission.call)
        self.attributions[submission.attribution] += 1


def flood_in(recording, *, from_start: bool = True) -> Flood:
    flood = Flood(from_start)
    for submission in recording.submissions():
        if is_fill(submission.data):
            flood.take_submission(submission)
    return flood

"""One pass over a process's records, giving calls, submissions and ioctls in bounded memory."""

import struct
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from pushtrace.hw.methods import ChannelDecoder
from pushtrace.hw.packets import WORD
from pushtrace.trace import layout
from pushtrace.trace.attribution import Attributor
from pushtrace.trace.events import Call, Channel, EmptyDoorbell, Gpu, Ioctl, Submission, decoder_for
from pushtrace.trace.file import Damage, RecordFile
from pushtrace.trace.layout import RecordType
from pushtrace.trace.signature import Signature, word_at

Event = Call | Submission | EmptyDoorbell | Ioctl

_NEVER = 1 << 64
_MOST_HELD_BACK = 20_000


@dataclass
class Inventory:
    """What a scan learns about the process as a whole."""

    gpus: dict[int, Gpu] = field(default_factory=dict)
    channels: dict[int, Channel] = field(default_factory=dict)
    notes: dict[str, bool] = field(default_factory=dict)
    """Each remark of the library's, and whether it is a warning."""
    damage: str | None = None


class Scan:
    """Iterating gives events in the file's order. A call comes before its submissions are attached.

    Without `follow_channels` it is faster, and methods are decoded as if each entry were its channel's first.
    """

    def __init__(self, file: RecordFile, *, follow_channels: bool = True, ioctls: bool = False) -> None:
        self.inventory = Inventory()
        self.entries_passed = 0
        self._file = file
        self._header = file.header
        self._signatures: dict[int, Signature] = {}
        self._kernels: dict[int, str] = {}
        self._decoders: dict[int, ChannelDecoder] | None = {} if follow_channels else None
        self._capturing: set[int | None] = set()
        self._attributor = Attributor()
        self._expecting: list[tuple[int, Call]] = []
        """Calls whose entries may still come, each with the number of the first that could be theirs."""
        self._readers: dict[int, Callable[[int, bytes], Event | None]] = {
            RecordType.NOTE: self._note,
            RecordType.GPU: self._gpu,
            RecordType.CHANNEL: self._channel,
            RecordType.API: self._api,
            RecordType.KERNEL: self._kernel,
            RecordType.CALL: self._call,
            RecordType.ENTRY: self._entry,
            RecordType.EMPTY_DOORBELL: self._empty_doorbell,
        }
        if ioctls:
            self._readers[RecordType.IOCTL] = self._ioctl

    def __iter__(self) -> Iterator[Event]:
        readers = self._readers
        try:
            for record_type, flags, body in self._file.records():
                if (reader := readers.get(record_type)) and (event := reader(flags, body)):
                    yield event
        except Damage as damage:
            self.inventory.damage = str(damage)
        except (struct.error, KeyError, ValueError):
            self.inventory.damage = f"a {RecordType(record_type).name} record makes no sense"

    def timeline(self) -> Iterator[Event]:
        """Calls with their submissions attached, and the other events that belong to no one call.

        They come in order, except that a call which outlasts many thousands of events comes when it ends.
        """
        held: deque[Event] = deque()
        overdue: list[Call] = []
        for event in self:
            if not (isinstance(event, Submission) and event.call):
                held.append(event)
            passed = self.entries_passed
            if overdue:
                yield from (call for call in overdue if call._entries_end <= passed)
                overdue = [call for call in overdue if call._entries_end > passed]
            while held:
                first = held[0]
                if not isinstance(first, Call) or first._entries_end <= passed:
                    yield held.popleft()
                elif len(held) > _MOST_HELD_BACK:
                    overdue.append(first)
                    held.popleft()
                else:
                    break
        yield from overdue
        yield from held

    def _note(self, flags: int, body: bytes) -> None:
        self.inventory.notes[layout.text_of(body)] = bool(flags & layout.NOTE_WARNING)

    def _gpu(self, _flags: int, body: bytes) -> None:
        (index,) = layout.GPU.unpack_from(body)
        self.inventory.gpus[index] = Gpu(index, layout.text_of(body[layout.GPU.size :]))

    def _channel(self, _flags: int, body: bytes) -> None:
        _, number, gpu, token, ring_entries, _, _, host_class, *engines = layout.CHANNEL.unpack_from(body)
        channel = Channel(number, gpu, token, ring_entries, host_class, tuple(filter(None, engines)))
        self.inventory.channels[number] = channel
        self._attributor.add_channel(channel)
        if self._decoders is not None:
            self._decoders[number] = decoder_for(channel)

    def _api(self, _flags: int, body: bytes) -> None:
        api, signature = Signature.parse(body)
        self._signatures[api] = signature

    def _kernel(self, _flags: int, body: bytes) -> None:
        handle, same_as = layout.KERNEL.unpack_from(body)
        self._kernels[handle] = self._kernels.get(same_as, "") or layout.text_of(body[layout.KERNEL.size :])

    def _call(self, _flags: int, body: bytes) -> Call:
        number, begin, end, first, count, thread, result, api, depth = layout.CALL.unpack_from(body)
        signature, nanoseconds = self._signatures[api], self._header.nanoseconds
        if len(body) < signature.size:
            raise Damage("a call lacks its arguments")
        kernel = None
        if signature.kernel_offset is not None:
            kernel = self._kernels.get(word_at(body, signature.kernel_offset)) or None
        is_open_ended = not end or count == layout.SATURATED_ENTRY_COUNT
        call = Call(
            self._header.pid,
            number,
            signature.name,
            thread,
            nanoseconds(begin),
            nanoseconds(end) if end else None,
            result if end else None,
            depth,
            kernel,
            [],
            signature,
            body,
            _NEVER if is_open_ended else first + count if count else 0,
            bool(self._capturing),
        )
        if call._entries_end:
            self._expecting.append((first, call))
        if signature.name.startswith("cuStream"):
            self._follow_streams(call)
        return call

    def _follow_streams(self, call: Call) -> None:
        if call.api.startswith("cuStreamBeginCapture") and call.result == 0:
            self._capturing.add(call.stream)
        elif call.api.startswith("cuStreamEndCapture"):
            self._capturing.discard(call.stream)
        elif call.api.startswith("cuStreamCreate"):
            self._attributor.add_stream(call)

    def _entry(self, flags: int, body: bytes) -> Submission:
        number, entry, address, ticks, doorbell, rung_in, thread, channel = layout.ENTRY.unpack_from(body)
        data = b"" if flags & layout.ENTRY_UNREADABLE else body[layout.ENTRY.size :]
        if len(data) % WORD:
            raise Damage("an entry's commands are not whole words")
        submission = Submission(
            self._header.pid,
            number,
            self.inventory.channels[channel],
            entry,
            address,
            data,
            self._header.nanoseconds(ticks),
            doorbell or None,
            thread or None,
            None,
            (),
            "none",
            flags,
            None if self._decoders is None else self._advance(self._decoders, channel, data, flags),
        )
        open_calls = [call for first, call in self._expecting if first <= number < call._entries_end]
        if not doorbell:
            self._attributor.attribute(submission, open_calls)
        elif call := next((call for call in open_calls if call.number == rung_in), None):
            submission.call, submission.attribution = call, "observed"
            call.submissions.append(submission)
        self.entries_passed = number + 1
        self._expecting = [pair for pair in self._expecting if pair[1]._entries_end > number + 1]
        return submission

    @staticmethod
    def _advance(
        decoders: dict[int, ChannelDecoder], channel: int, data: bytes, flags: int
    ) -> ChannelDecoder:
        """Move the channel's decoder past an entry, and return it as it was before."""
        before = decoders[channel]
        after = before.copy()
        after.skip(data)
        if flags & layout.ENTRY_UNREADABLE:
            after.resync()
        elif after.pending_words:
            # The packet goes on in the next entry, which may need what this one wrote to show a QMD.
            after = before.copy()
            after.feed(data)
        decoders[channel] = after
        return before

    def _empty_doorbell(self, _flags: int, body: bytes) -> EmptyDoorbell:
        ticks, call, *_ = layout.EMPTY_DOORBELL.unpack_from(body)
        return EmptyDoorbell(self._header.nanoseconds(ticks), call or None)

    def _ioctl(self, flags: int, body: bytes) -> Ioctl:
        begin, end, call, thread, request, result, status, size = layout.IOCTL.unpack_from(body)
        blocks = body[layout.IOCTL.size :]
        return Ioctl(
            self._header.pid,
            "uvm" if flags & layout.IOCTL_UVM else "rm",
            request,
            thread,
            call or None,
            self._header.nanoseconds(begin),
            self._header.nanoseconds(end) if end else None,
            result if end else None,
            blocks[:size],
            blocks[size:],
            status if flags & layout.IOCTL_HAS_STATUS else None,
            bool(flags & layout.IOCTL_SIZE_ASSUMED),
        )

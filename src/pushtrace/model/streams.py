"""Which channels serve each CUDA stream, and how far the program's own waits show the GPU to have come."""

from pushtrace.model.calls import argument, plain_name
from pushtrace.trace.events import Call
from pushtrace.trace.signature import PER_THREAD_STREAM, Kind

StreamKey = tuple[int | None, int]
"""A stream's handle and, for the per-thread stream, its thread."""
Marks = dict[int, int]
"""An entry's number for each of some channels."""

_WAITING_FOR_CONTEXT = frozenset({"cuCtxSynchronize", "cuCtxDestroy", "cuDevicePrimaryCtxReset"})
STREAM_CALLS = _WAITING_FOR_CONTEXT | {
    "cuStreamSynchronize",
    "cuStreamQuery",
    "cuStreamDestroy",
    "cuEventRecord",
    "cuEventRecordWithFlags",
    "cuEventSynchronize",
    "cuEventQuery",
    "cuEventDestroy",
}


def stream_key(call: Call) -> StreamKey:
    stream = call.stream
    return stream, call.thread if stream == PER_THREAD_STREAM else 0


class Streams:
    def __init__(self) -> None:
        self.channels: dict[StreamKey, Marks] = {}
        """Each live stream's last entry on every channel that it has used. Streams move between channels."""
        self.gpu_of_channel: dict[int, int] = {}
        self.gpu_of_thread: dict[int, int] = {}
        self._events: dict[int, Marks] = {}

    def follow_call(self, call: Call) -> None:
        """For a call in `STREAM_CALLS`."""
        name = plain_name(call.api)
        if name == "cuStreamDestroy":
            self.channels.pop(stream_key(call), None)
        elif name.startswith("cuEventRecord"):
            self._events[argument(call, "event")] = dict(self.channels.get(stream_key(call), {}))
        elif name == "cuEventDestroy":
            self._events.pop(argument(call, "event"), None)

    def awaited_by(self, call: Call, last_entry: int) -> Marks:
        """The entries that must be finished before this call can return, or say that all is done."""
        name = plain_name(call.api)
        if name in _WAITING_FOR_CONTEXT:
            gpu = self.gpu_of_thread.get(call.thread)
            return {channel: last_entry for channel, its in self.gpu_of_channel.items() if gpu in (its, None)}
        if name in ("cuEventSynchronize", "cuEventQuery"):
            return self._events.get(argument(call, "event"), {})
        if name in ("cuStreamSynchronize", "cuStreamQuery") or call._signature.kind is Kind.COPY:
            return self.channels.get(stream_key(call), {})
        return {}

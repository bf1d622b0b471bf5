"""Writing Perfetto's track events one at a time. Serialised `Trace` messages add up to one trace."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from pushtrace.views.export.extras import needing

with needing("perfetto"):
    from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import (
        CounterDescriptor,
        Trace,
        TracePacket,
        TrackEvent,
    )

BEGIN: int = TrackEvent.TYPE_SLICE_BEGIN
END: int = TrackEvent.TYPE_SLICE_END
INSTANT: int = TrackEvent.TYPE_INSTANT
BYTES: int = CounterDescriptor.UNIT_SIZE_BYTES

Arguments = Mapping[str, object]
Stamp = Callable[[int, int, int, Sequence[int], Iterable[int]], None]
"""Writes an event, given its time, track, interned name, flows, and the value of each argument."""
_VALUE_FIELDS = {bool: "bool_value", int: "int_value", float: "double_value", str: "string_value"}


class _Interned(dict[str, int]):
    """Numbers that stand for texts. Each is defined in the trace when it is first asked for."""

    def __init__(self, define: Callable[[int, str], None]) -> None:
        self._define = define

    def __missing__(self, text: str) -> int:
        number = self[text] = len(self) + 1
        self._define(number, text)
        return number


class PacketWriter:
    """One sequence of packets. `shift_ns` is added to every time."""

    def __init__(self, write: Callable[[bytes], object], sequence: int, shift_ns: int) -> None:
        self._write = write
        self._sequence = sequence
        self._shift_ns = shift_ns
        self._tracks = itertools.count(sequence << 32)
        self.names = _Interned(lambda iid, text: self._intern("event_names", iid=iid, name=text))
        self.texts = _Interned(
            lambda iid, text: self._intern("debug_annotation_string_values", iid=iid, str=text.encode())
        )
        self._keys = _Interned(lambda iid, text: self._intern("debug_annotation_names", iid=iid, name=text))
        self._put(
            sequence_flags=TracePacket.SEQ_INCREMENTAL_STATE_CLEARED,
            first_packet_on_sequence=True,
        )

    def _trace(self, **fields: object) -> Any:
        common = {
            "trusted_packet_sequence_id": self._sequence,
            "sequence_flags": TracePacket.SEQ_NEEDS_INCREMENTAL_STATE,
        }
        return Trace(packet=[common | fields])

    def _put(self, **fields: object) -> None:
        self._write(self._trace(**fields).SerializeToString())

    def _intern(self, table: str, **entry: object) -> None:
        self._put(interned_data={table: [entry]})

    def track(self, uuid: int | None = None, **description: object) -> int:
        """A new one, or new facts about an old one."""
        uuid = uuid or next(self._tracks)
        self._put(track_descriptor={"uuid": uuid, **description})
        return uuid

    def event(
        self, kind: int, time_ns: int, track: int, name: str, arguments: Arguments, flows: Sequence[int] = ()
    ) -> None:
        """Any event, slowly."""
        annotations = [
            {"name_iid": self._keys[key], _VALUE_FIELDS[type(value)]: value}
            for key, value in arguments.items()
            if value is not None
        ]
        event = {"type": kind, "track_uuid": track, "name": name, "flow_ids": flows}
        self._put(timestamp=time_ns + self._shift_ns, track_event=event | {"debug_annotations": annotations})

    # Building a message takes several times as long as changing one, so the rest each keep one to change.

    def stamp(self, kind: int, numbers: Sequence[str], text: str | None = None) -> Stamp:
        """For events that all have these integer arguments, and then perhaps one from `texts`."""
        keys = [*numbers, *filter(None, [text])]
        trace = self._trace(
            track_event={"type": kind, "debug_annotations": [{"name_iid": self._keys[key]} for key in keys]}
        )
        packet, write, serialise, shift_ns = (
            trace.packet[0],
            self._write,
            trace.SerializeToString,
            self._shift_ns,
        )
        event, flow_ids = packet.track_event, packet.track_event.flow_ids
        annotations = list(event.debug_annotations)
        fields = ["int_value"] * len(numbers) + ["string_value_iid"]

        def put(time_ns: int, track: int, name: int, flows: Sequence[int], values: Iterable[int]) -> None:
            packet.timestamp = time_ns + shift_ns
            event.track_uuid = track
            event.name_iid = name
            if flows or flow_ids:
                flow_ids[:] = flows
            for _ in map(setattr, annotations, fields, values):
                pass
            write(serialise())

        return put

    def ender(self) -> Callable[[int, int], None]:
        """Ends the innermost slice, given the time and the track."""
        trace = self._trace(track_event={"type": END})
        packet, write, serialise, shift_ns = (
            trace.packet[0],
            self._write,
            trace.SerializeToString,
            self._shift_ns,
        )
        event = packet.track_event

        def put(time_ns: int, track: int) -> None:
            packet.timestamp = time_ns + shift_ns
            event.track_uuid = track
            write(serialise())

        return put

    def counter(self, track: int) -> Callable[[int, int], None]:
        """Sets a counter, given the time and the value."""
        trace = self._trace(track_event={"type": TrackEvent.TYPE_COUNTER, "track_uuid": track})
        packet, write, serialise, shift_ns = (
            trace.packet[0],
            self._write,
            trace.SerializeToString,
            self._shift_ns,
        )
        event = packet.track_event

        def put(time_ns: int, value: int) -> None:
            packet.timestamp = time_ns + shift_ns
            event.counter_value = value
            write(serialise())

        return put

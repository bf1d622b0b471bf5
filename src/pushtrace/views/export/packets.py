"""Writing Perfetto's track events, one by one or in bulk. Serialised `Trace` messages add up to one trace."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pushtrace.analysis.tables import Values
from pushtrace.views.export.extras import needing
from pushtrace.views.export.stencil import Field, stencilled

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
_Message = dict[str, Any]
_VALUE_FIELDS = {bool: "bool_value", int: "int_value", float: "double_value", str: "string_value"}


class Numbering(dict[Any, int]):
    """A number for each key, made when it is first asked for."""

    def __init__(self, make: Callable[[Any], int]) -> None:
        self._make = make

    def __missing__(self, key: Any) -> int:
        number = self[key] = self._make(key)
        return number

    def of_each(self, keys: Values) -> Values:
        return np.fromiter(map(self.__getitem__, keys.tolist()), np.int64, len(keys))


class PacketWriter:
    """One sequence of packets. `shift_ns` is added to every time."""

    def __init__(self, write: Callable[[bytes], object], sequence: int, shift_ns: int) -> None:
        self._write = write
        self._sequence = sequence
        self._shift_ns = shift_ns
        self._tracks = itertools.count(sequence << 32)
        self._iids = itertools.count(1)
        self.names = Numbering(lambda text: self._intern("event_names", name=text))
        self.texts = Numbering(lambda text: self._intern("debug_annotation_string_values", str=text.encode()))
        self._keys = Numbering(lambda text: self._intern("debug_annotation_names", name=text))
        self._put(sequence_flags=TracePacket.SEQ_INCREMENTAL_STATE_CLEARED, first_packet_on_sequence=True)

    def _serialised(self, packets: Iterable[_Message]) -> bytes:
        common = {
            "trusted_packet_sequence_id": self._sequence,
            "sequence_flags": TracePacket.SEQ_NEEDS_INCREMENTAL_STATE,
        }
        try:
            data: bytes = Trace(packet=[common | packet for packet in packets]).SerializeToString()
        except ValueError as error:  # How protobuf says that a number does not fit its field.
            raise OverflowError(error) from error
        return data

    def _put(self, **packet: object) -> None:
        self._write(self._serialised([packet]))

    def _intern(self, table: str, **entry: object) -> int:
        iid = next(self._iids)
        self._put(interned_data={table: [{"iid": iid, **entry}]})
        return iid

    def track(self, uuid: int | None = None, **description: object) -> int:
        """A new one, or new facts about an old one."""
        uuid = uuid or next(self._tracks)
        self._put(track_descriptor={"uuid": uuid, **description})
        return uuid

    def event(
        self, kind: int, time_ns: int, track: int, name: str, arguments: Arguments, flows: Sequence[int] = ()
    ) -> None:
        annotations = [
            {"name_iid": self._keys[key], _VALUE_FIELDS[type(value)]: value}
            for key, value in arguments.items()
            if value is not None
        ]
        event = {"type": kind, "track_uuid": track, "name": name, "flow_ids": flows}
        self._put(timestamp=time_ns + self._shift_ns, track_event=event | {"debug_annotations": annotations})

    def end(self, time_ns: int, track: int) -> None:
        self._put(timestamp=time_ns + self._shift_ns, track_event={"type": END, "track_uuid": track})

    def events(
        self,
        times_ns: Sequence[Values],
        tracks: Values,
        names: Values,
        numbers: Mapping[str, Values],
        texts: Mapping[str, Values],
        flows: Values | None,
    ) -> None:
        """Instants if there is one array of times, and slices if there are two.

        `names` and `texts` have numbers from this writer's attributes of those names.
        """
        keys = [
            *((self._keys[key], "int_value") for key in numbers),
            *((self._keys[key], "string_value_iid") for key in texts),
        ]

        def serialise(values: Sequence[int]) -> bytes:
            rest = iter(values)
            begin_ns, *end_ns, track = itertools.islice(rest, len(times_ns) + 1)
            event = {
                "type": BEGIN if end_ns else INSTANT,
                "track_uuid": track,
                "name_iid": next(rest),
                "debug_annotations": [{"name_iid": key, field: next(rest)} for key, field in keys],
                "flow_ids": list(rest),
            }
            ends = ({"timestamp": ns, "track_event": {"type": END, "track_uuid": track}} for ns in end_ns)
            return self._serialised([{"timestamp": begin_ns, "track_event": event}, *ends])

        varints = (
            *(each + self._shift_ns for each in times_ns),
            tracks,
            names,
            *numbers.values(),
            *texts.values(),
        )
        fixed = [] if flows is None else [Field(flows, is_fixed=True)]
        self._write(stencilled(serialise, [*map(Field, varints), *fixed]))

    def counts(self, times_ns: Values, track: int, counts: Values) -> None:
        def serialise(values: Sequence[int]) -> bytes:
            event = {"type": TrackEvent.TYPE_COUNTER, "track_uuid": track, "counter_value": values[1]}
            return self._serialised([{"timestamp": values[0], "track_event": event}])

        self._write(stencilled(serialise, [Field(times_ns + self._shift_ns), Field(counts)]))

"""Writing Perfetto's track events, one by one or in bulk. Serialised `Trace` messages add up to one trace."""

import contextlib
import functools
import itertools
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pushtrace.trace.columns import Rows
from pushtrace.trace.joins import groups_of
from pushtrace.verbs.export.perfetto.serialising import Assignment, serialised_rows
from pushtrace.verbs.export.tables.values import Values
from pushtrace.verbs.extras import needing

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
COUNTER: int = TrackEvent.TYPE_COUNTER
BYTES: int = CounterDescriptor.UNIT_SIZE_BYTES

Arguments = Mapping[str, object]
_VALUE_FIELDS = {bool: "bool_value", int: "int_value", float: "double_value", str: "string_value"}
_COLUMN_FIELDS = {"b": "bool_value", "i": "int_value", "f": "double_value"}
"""By NumPy's kind of data."""


Fields = Mapping[str, NDArray[Any]]
"""For some fields of a message, a column with the value of each of many messages."""


class Repeated(NamedTuple):
    """The items of a repeated field of many events. An event may have any number of them."""

    rows: Rows
    """In rising order, the event that each item belongs to."""
    items: Fields


class _ItemsByEvent:
    def __init__(self, repeated: Repeated, event_count: int) -> None:
        self.counts = np.bincount(repeated.rows, minlength=event_count)
        self._firsts, self._items = np.cumsum(self.counts) - self.counts, repeated.items

    def by_position(self, events: Rows) -> Iterator[Fields]:
        """The first items of these events, then the second, and so on. They all have equally many."""
        for index in range(self.counts[events[0]]):
            rows = self._firsts[events] + index
            yield {name: values[rows] for name, values in self._items.items()}


@contextlib.contextmanager
def _in_range() -> Iterator[None]:
    try:
        yield
    except ValueError as error:  # This is how protobuf says that a number does not fit its field.
        raise OverflowError(error) from error


def _assignments(message: object, fields: Fields) -> list[Assignment]:
    return [
        Assignment(functools.partial(setattr, message, name), values, is_fixed=values.dtype.kind == "f")
        for name, values in fields.items()
    ]


class Numbering(dict[Any, int]):
    """A number for each key, made when it is first asked for."""

    def __init__(self, make: Callable[[Any], int]) -> None:
        self._make = make

    def __missing__(self, key: Any) -> int:
        number = self[key] = self._make(key)
        return number


class PacketWriter:
    """One sequence of packets. `shift_ns` is added to every time."""

    def __init__(self, file: IO[bytes], sequence: int, shift_ns: int) -> None:
        self._file = file
        self._common = {
            "trusted_packet_sequence_id": sequence,
            "sequence_flags": TracePacket.SEQ_NEEDS_INCREMENTAL_STATE,
        }
        self._shift_ns = shift_ns
        self._tracks = itertools.count(sequence << 32)
        self._iids = itertools.count(1)
        self.names = Numbering(lambda text: self._intern("event_names", text))
        self._keys = Numbering(lambda text: self._intern("debug_annotation_names", text))
        self._put(sequence_flags=TracePacket.SEQ_INCREMENTAL_STATE_CLEARED, first_packet_on_sequence=True)

    def _put(self, **packet: object) -> None:
        with _in_range():
            self._file.write(Trace(packet=[self._common | packet]).SerializeToString())

    def _intern(self, table: str, name: str) -> int:
        iid = self.new_iid()
        self._put(interned_data={table: [{"iid": iid, "name": name}]})
        return iid

    def new_iid(self) -> int:
        return next(self._iids)

    def define_name(self, iid: int, name: str) -> None:
        """It must come before the events that use it."""
        self._put(interned_data={"event_names": [{"iid": iid, "name": name}]})

    def append(self, held: IO[bytes]) -> None:
        """Add the events that were written to another file."""
        held.seek(0)
        shutil.copyfileobj(held, self._file)

    def track(self, uuid: int | None = None, **description: object) -> int:
        """A new one, or new facts about an old one."""
        uuid = uuid or next(self._tracks)
        self._put(track_descriptor={"uuid": uuid, **description})
        return uuid

    def event(self, kind: int, time_ns: int, track: int, name: str, arguments: Arguments) -> None:
        annotations = [
            {"name_iid": self._keys[key], _VALUE_FIELDS[type(value)]: value}
            for key, value in arguments.items()
            if value is not None
        ]
        event = {"type": kind, "track_uuid": track, "name": name, "debug_annotations": annotations}
        self._put(timestamp=time_ns + self._shift_ns, track_event=event)

    def end(self, time_ns: int, track: int) -> None:
        self._put(timestamp=time_ns + self._shift_ns, track_event={"type": END, "track_uuid": track})

    def annotation(self, keys: Values, values: Values) -> Fields:
        """An argument for each of these rows, which are all present."""
        key = keys.mapped(self._keys.__getitem__, 0, np.int64)
        if values.labels is None:
            return {"name_iid": key, _COLUMN_FIELDS[values.data.dtype.kind]: values.data}
        # Texts are interned anew for each batch, since a long run has too many to remember.
        iids = np.fromiter(self._iids, np.int64, len(values.labels))
        trace = Trace()
        intern = trace.packet.add(**self._common).interned_data.debug_annotation_string_values.add
        for iid, label in zip(iids.tolist(), values.labels, strict=True):
            intern(iid=iid, str=label.encode())
        self._file.write(trace.SerializeToString() if len(iids) else b"")
        return {"name_iid": key, "string_value_iid": iids[values.data]}

    def annotations(self, arguments: Mapping[str, Values]) -> list[Repeated]:
        """The arguments of some events. An event lacks those that are null in its row."""
        found = []
        for key, values in arguments.items():
            rows = np.flatnonzero(values.present)
            keys = Values(np.zeros(len(rows), np.intp), values.present[rows], [key])
            found.append(Repeated(rows, self.annotation(keys, values[rows])))
        return found

    def events(
        self,
        times_ns: NDArray[Any],
        fields: Fields,
        *,
        annotations: Sequence[Repeated] = (),
        flows: Sequence[Repeated] = (),
        ends_ns: Values | None = None,
        group_by: Sequence[str] = (),
        write: Callable[[bytes], object] | None = None,
    ) -> None:
        """An event for each row. Where `ends_ns` is present, the end of its slice follows it.

        An item of `flows` has one field, `id`. Events with the same numbers of items share one message.
        `group_by` names fields with few values, for which a message for each value saves setting the field.
        """
        count = len(times_ns)
        has_end = np.zeros(count, bool) if ends_ns is None else ends_ns.present
        arguments, ids = (
            [_ItemsByEvent(each, count) for each in given if len(each.rows)] for given in (annotations, flows)
        )
        keys = [has_end, *(each.counts for each in (*arguments, *ids)), *(fields[name] for name in group_by)]
        serialised = np.empty(count, object)
        for rows in groups_of(*keys):
            trace = Trace()
            own = {name: values[rows] for name, values in fields.items()}
            event, assignments = self._add_event(trace, times_ns[rows], own)
            for items in (items for each in arguments for items in each.by_position(rows)):
                assignments += _assignments(event.debug_annotations.add(), items)
            for index, items in enumerate(items for each in ids for items in each.by_position(rows)):
                event.flow_ids.append(0)
                assign = functools.partial(event.flow_ids.__setitem__, index)
                assignments.append(Assignment(assign, items["id"], is_fixed=True))
            if ends_ns is not None and has_end[rows[0]]:
                end = {"type": np.full(len(rows), END), "track_uuid": own["track_uuid"]}
                assignments += self._add_event(trace, ends_ns.data[rows], end)[1]
            with _in_range():
                serialised[rows] = serialised_rows(trace, assignments)
        (write or self._file.write)(b"".join(serialised.tolist()))

    def _add_event(self, trace: Any, times_ns: NDArray[Any], fields: Fields) -> tuple[Any, list[Assignment]]:
        packet = trace.packet.add(**self._common)
        timing = _assignments(packet, {"timestamp": times_ns + self._shift_ns})
        return packet.track_event, timing + _assignments(packet.track_event, fields)

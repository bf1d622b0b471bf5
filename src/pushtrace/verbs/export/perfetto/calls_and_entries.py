"""Calls on their threads' tracks, entries on their channels', and the flows between them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pushtrace.text.names import demangle
from pushtrace.trace.columns import Rows
from pushtrace.trace.joins import find, mapped
from pushtrace.verbs.export.perfetto.packets import (
    BEGIN,
    BYTES,
    COUNTER,
    INSTANT,
    Numbering,
    PacketWriter,
    Repeated,
)
from pushtrace.verbs.export.tables.part import Part
from pushtrace.verbs.export.tables.values import Values, ValuesByName, grouped, labelled, numbers

_ADDRESSES = ("dst", "src", "address", "value")
_NOT_DESCRIBED = (
    "submission",
    "operation",
    "call",
    "position",
    "gpu_begin_ns",
    "gpu_end_ns",
    "begin_derived",
)


def _descriptions(operations: ValuesByName) -> Values:
    """Each operation as a line: its kind, and then `name=value` for each column that applies."""
    shown = {name: values for name, values in operations.items() if name not in _NOT_DESCRIBED}
    firsts, groups = grouped(*shown.values())
    lines = shown.pop("op")[firsts].mapped(str, "", object)
    for name, values in shown.items():
        present = values.present[firsts]
        spell: Any = hex if name in _ADDRESSES else demangle if name == "kernel" else str
        lines[present] += np.array([f" {name}={spell(x)}" for x in values[firsts[present]].to_list()], object)
    return Values(groups, operations["op"].present, lines.tolist())


def _counter_keys(counters: ValuesByName) -> Values:
    columns = [counters[name] for name in ("operation", "section", "metric", "unit")]
    firsts, groups = grouped(*columns)
    keys = []
    for operation, section, metric, unit in zip(*(each[firsts].to_list() for each in columns), strict=True):
        words = (f"operation {operation}:", section and f"{section}:", metric, unit and f"({unit})")
        keys.append(" ".join(filter(None, words)))
    return Values(groups, counters["metric"].present, keys)


def _joined(keys: Values, references: Values) -> tuple[Rows, Rows]:
    """The rows of `keys` that the present references name, in rising order, and the references' rows."""
    own = np.flatnonzero(references.present)
    rows = find(keys.data, references.data[own])
    rising = np.argsort(rows, kind="stable")
    return rows[rising], own[rising]


class CallAndEntryWriter:
    """A call's flow to an entry has the id `first_flow` plus the entry's number."""

    def __init__(
        self, packets: PacketWriter, root: int, threads: Numbering, channels: Numbering, first_flow: int
    ) -> None:
        self._packets, self._threads, self._channels = packets, threads, channels
        self._first_flow = first_flow
        self._counter = packets.track(parent_uuid=root, name="command bytes", counter={"unit": BYTES})
        self._bytes = self._counted_ns = 0

    def write(self, part: Part, gpu_flows: NDArray[np.int64]) -> None:
        """`gpu_flows` has an id for each row of `gpu_times`, for the flow from its entry."""
        calls, entries = part.tables.get("calls"), part.tables.get("submissions")
        if calls:
            self._write_calls(calls, entries)
        if entries:
            self._write_entries(entries, part, gpu_flows)
            self._write_running_total(entries)

    def _write_calls(self, calls: ValuesByName, entries: ValuesByName | None) -> None:
        packets, flows = self._packets, []
        if entries:
            senders, sent = _joined(calls["call"], entries["call"])
            flows.append(Repeated(senders, {"id": entries["submission"].data[sent] + self._first_flow}))
        has_sent, result, kernel = calls["entries"].data > 0, calls["result"], calls["kernel"]
        arguments = {
            "call": calls["call"],
            "entries": numbers(calls["entries"].data, has_sent),
            "bytes": numbers(calls["bytes"].data, has_sent),
            "kernel": Values(kernel.data, kernel.present, list(map(demangle, kernel.labels or ()))),
            "result": numbers(result.data, result.present & (result.data != 0)),
            "polls": numbers(calls["polls"].data, calls["polls"].data > 1),
            "kept_setup": numbers(calls["setup"].data, calls["setup"].data),
        }
        fields = {
            "type": np.full(len(has_sent), BEGIN),
            "track_uuid": mapped(calls["thread"].data, self._threads.__getitem__),
            "name_iid": calls["api"].mapped(packets.names.__getitem__, 0, np.int64),
        }
        annotations = packets.annotations(arguments)
        packets.events(
            calls["begin_ns"].data,
            fields,
            annotations=annotations,
            flows=flows,
            ends_ns=calls["end_ns"],
            group_by=("track_uuid", "name_iid"),
        )

    def _write_entries(self, entries: ValuesByName, part: Part, gpu_flows: NDArray[np.int64]) -> None:
        packets, submissions, candidates = self._packets, entries["submission"], entries["candidates"]
        listed = [", ".join(map(str, each)) for each in candidates.labels or ()]
        arguments = {name: entries[name] for name in ("submission", "bytes", "doorbell", "attribution")}
        annotations = packets.annotations(
            arguments | {"candidates": Values(candidates.data, candidates.present, listed)}
        )
        if operations := part.tables.get("operations"):
            rows, own = _joined(submissions, operations["submission"])
            keys = labelled(operations["operation"].data, "operation {}".format)
            annotations.append(Repeated(rows, packets.annotation(keys[own], _descriptions(operations)[own])))
        if counters := part.tables.get("counters"):
            keys, is_number = _counter_keys(counters), counters["value"].present
            for column, these in (("value", is_number), ("text", ~is_number)):
                rows, own = _joined(submissions, numbers(counters["submission"].data, these))
                annotations.append(Repeated(rows, packets.annotation(keys[own], counters[column][own])))

        sent = np.flatnonzero(entries["call"].present)
        flows = [Repeated(sent, {"id": submissions.data[sent] + self._first_flow})]
        if gpu_times := part.tables.get("gpu_times"):
            rows, own = _joined(submissions, gpu_times["submission"])
            flows.append(Repeated(rows, {"id": gpu_flows[own]}))
        kernels = entries["kernel"].mapped(lambda kernel: packets.names[demangle(kernel)], 0, np.int64)
        apis = entries["api"].mapped(packets.names.__getitem__, 0, np.int64)
        names = np.select(
            [kernels > 0, apis > 0, candidates.present],
            [kernels, apis, packets.names["ambiguous entry"]],
            packets.names["entry of no call"],
        )
        tracks = mapped(entries["channel"].data, self._channels.__getitem__)
        fields = {"type": np.full(len(names), INSTANT), "track_uuid": tracks, "name_iid": names}
        packets.events(entries["time_ns"].data, fields, annotations=annotations, flows=flows)

    def _write_running_total(self, entries: ValuesByName) -> None:
        """Perfetto sorts by time, and batches are only nearly in that order, but a total must never fall."""
        order = np.argsort(entries["time_ns"].data, kind="stable")
        times_ns = np.maximum(entries["time_ns"].data[order], self._counted_ns + 1)
        totals = np.cumsum(entries["bytes"].data[order]) + self._bytes
        fields = {"type": np.full(len(order), COUNTER), "track_uuid": np.full(len(order), self._counter)}
        self._packets.events(times_ns, fields | {"counter_value": totals})
        self._counted_ns, self._bytes = int(times_ns[-1]), int(totals[-1])

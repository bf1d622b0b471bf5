"""Messages that are serialised in bulk have the bytes that the library gives each of them."""

import functools

import numpy as np
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import TrackEvent

from pushtrace.verbs.export.perfetto.serialising import Assignment, serialised_rows


def test_numbers_of_every_size_and_kind():
    random, count = np.random.default_rng(0), 400
    edges = np.array([-(1 << 63), -1, 0, 1, 127, 128, (1 << 14) - 1, 1 << 14, 1 << 56, (1 << 63) - 1])
    columns = {
        "int_value": random.choice(edges, count),
        "bool_value": random.random(count) < 0.5,
        "double_value": random.choice([0.0, -1.5, 1e300, np.inf], count),
        "name_iid": random.integers(120, 140, count),
    }
    message, flows = (
        TrackEvent(type=TrackEvent.TYPE_INSTANT, flow_ids=[0]),
        random.integers(1 << 63, size=count),
    )
    assignments = [Assignment(functools.partial(message.flow_ids.__setitem__, 0), flows, is_fixed=True)]
    for name, values in columns.items():
        assign = functools.partial(setattr, message.debug_annotations.add(), name)
        assignments.append(Assignment(assign, values, is_fixed=name == "double_value"))
    expected = [
        TrackEvent(
            type=TrackEvent.TYPE_INSTANT,
            flow_ids=[int(flows[row])],
            debug_annotations=[{name: values[row].item()} for name, values in columns.items()],
        ).SerializeToString()
        for row in range(count)
    ]
    assert serialised_rows(message, assignments).tolist() == expected

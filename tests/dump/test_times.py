"""GPU times in `dump`."""

import json
import re

import pushtrace
from pushtrace.trace.layout import StampKind
from pushtrace.trace.reader import open_run
from pushtrace.trace.rows import operations_in
from pushtrace.trace.selection import Selection
from pushtrace.verbs.dump.listing import Listing
from tests import streams
from tests.model.built import node, node_address, start_graph
from tests.trace.builder import LAST_PLACE, START_NS, Builder
from tests.trace.tables import whole_batch

KEYS = "gpu_begin_ns", "gpu_end_ns", "gpu_begin_derived"


def program():
    """A launch, one without times, a copy, a graph of two kernels, and a launch that never ends."""
    builder = Builder()
    builder.launch()
    builder.kernel_ran(1_000_000, 1_005_120)
    builder.launch()
    builder.call("cuMemcpyAsync", 1, 2, 64, sends=[streams.engine_copy(0x8000, 0x9000, 64)], channel=4)
    builder.transfer_ran(2_000_000, 2_300_000)
    builder.call("cuEventRecord", sends=[node(0, 1, waits=1, then=[(1, "SCHEDULE")]) + node(1, 2)])
    builder.call("cuGraphLaunch", sends=[start_graph()])
    ends = [(StampKind.KERNEL, node_address(i) >> 8, ns) for i, ns in enumerate((3_010_550, 3_030_550))]
    builder.stamps((StampKind.SIGNAL, 0, 2_999_450), (StampKind.PASSED, LAST_PLACE, 3_000_000), *ends)
    builder.launch()
    builder.kernel_ran(4_000_000, None)
    return builder


def test_json_and_objects_have_each_time_that_is_known(tmp_path):
    builder = program()
    rows = [row for row in pushtrace.dump(builder.write(tmp_path)) if row["op"] in ("launch", "copy")]
    expected = [
        (START_NS + 1_000_000, START_NS + 1_005_120, False),
        (None, None, False),
        (START_NS + 2_000_000, START_NS + 2_300_000, False),
        (START_NS + 3_000_000, START_NS + 3_010_000, False),
        (START_NS + 3_010_800, START_NS + 3_030_000, True),
        (START_NS + 4_000_000, None, False),
    ]
    assert [tuple(row[key] for key in KEYS) for row in rows] == expected
    batch = whole_batch(open_run(tmp_path).processes[0])
    objects = [op for op in operations_in(batch, batch.operations) if op.op in ("launch", "copy")]
    assert [tuple(getattr(op, key) for key in KEYS) for op in objects] == expected


def test_text_says_when_work_was_queued_started_and_ended(tmp_path):
    run = open_run(program().write(tmp_path))
    text = "\n".join(Listing(run, Selection(), "ops").blocks(as_json=False))
    found = re.findall(r"\[queued (\S+) ms, (.*)\]", text)
    assert [rest for _, rest in found] == [
        "started 1.000 ms, ended 1.005 ms: 5.12 µs",
        "started 2.000 ms, ended 2.300 ms: 300 µs",
        "started 3.000 ms, ended 3.010 ms: 10.0 µs",
        "started ~3.011 ms, ended 3.030 ms: ~19.2 µs",
        "started 4.000 ms, no end seen",
    ]
    first = json.loads(next(Listing(run, Selection(), "raw").blocks(as_json=True)))
    assert found[0][0] == f"{(first['time_ns'] - START_NS) / 1e6:.3f}"


def test_a_long_name_keeps_what_the_kernel_computes(tmp_path):
    builder = Builder()
    builder.launch(
        kernel="_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_13AUnaryFunctorIfffNS0_15binary_internal"
        "10MulFunctorIfEEEESt5arrayIPcLm2EEEEviT0_T1_"
    )
    text = "\n".join(Listing(open_run(builder.write(tmp_path)), Selection(), "ops").blocks(as_json=False))
    assert "launch      vectorized_elementwise_kernel<MulFunctor<float>>  grid" in text

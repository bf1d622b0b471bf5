"""GPU time in `stats`."""

import numpy as np
import pytest

import pushtrace
from pushtrace.trace import reader
from pushtrace.trace.layout import KEPT, WHILE_PAUSED, StampKind
from pushtrace.verbs.stats.gpu_time import Histogram
from tests import streams
from tests.model.built import node, node_address, start_graph
from tests.trace.builder import LAST_PLACE, Builder, launch_commands

US, MS = 1_000, 1_000_000


@pytest.fixture(autouse=True, params=["one batch", "smallest batches"])
def batch_size(request, monkeypatch):
    if request.param == "smallest batches":
        monkeypatch.setattr(reader, "BATCH_BYTES", 1)
        monkeypatch.setattr(reader, "_SMALLEST_BATCH_BYTES", 1)


class Program(Builder):
    """Its work runs one piece after another, a millisecond apart."""

    def __init__(self):
        super().__init__()
        self.next_ns = MS

    def _times(self, duration_ns):
        self.next_ns += MS
        return self.next_ns, self.next_ns + duration_ns

    def run(self, name, duration_ns=None):
        self.launch(kernel=name)
        if duration_ns is not None:
            self.kernel_ran(*self._times(duration_ns))

    def copy(self, duration_ns):
        self.call("cuMemcpyAsync", 1, 2, 64, sends=[streams.engine_copy(0x8000, 0x9000, 64)], channel=4)
        self.transfer_ran(*self._times(duration_ns))


def rows(stats, name, *keys):
    return [tuple(row[key] for key in (name, *keys)) for row in stats.calls if row[name]]


def mixed(folder):
    program = Program()
    for duration_ns in (1 * US, 2 * US, 3 * US, 14 * US):
        program.run("often", duration_ns)
    program.run("long", 50 * US)
    program.copy(30 * US)
    program.call("cuStreamSynchronize")
    return program.write(folder)


def test_kernels_are_ranked_by_gpu_time(tmp_path):
    stats = pushtrace.stats(mixed(tmp_path), by="kernel")
    assert rows(stats, "kernel", "count", "gpu_ns", "gpu_share", "gpu_median_ns", "gpu_p99_ns") == [
        ("long", 1, 50 * US, 0.5, 50 * US, 50 * US),
        ("often", 4, 20 * US, 0.2, 2 * US, 14 * US),
    ]
    assert stats.gpu_ns == 100 * US
    assert str(stats).splitlines()[-4:] == [
        "GPU time  share  count   median      p99  kernel",
        " 50.0 µs  50.0%      1  50.0 µs  50.0 µs  long",
        " 30.0 µs  30.0%      1                    cuMemcpyAsync",
        " 20.0 µs  20.0%      4  2.00 µs  14.0 µs  often",
    ]


@pytest.mark.parametrize("by", ["api", "kernel", "range"])
def test_the_rows_add_up_and_the_summary_says_how_busy_the_gpu_was(tmp_path, by):
    stats = pushtrace.stats(mixed(tmp_path), by=by)
    assert sum(row["gpu_ns"] for row in stats.calls) == 100 * US
    assert "GPU 0 was busy for 100.0 µs (2.0%) of the 5.0 ms" in str(stats)
    assert "selected" not in str(stats)


def busy(stats):
    return stats.to_dict()["processes"][0]["gpu_use"]


@pytest.mark.parametrize("by", ["api", "range"])
def test_busy_time_is_that_of_explain_where_the_first_work_has_no_times(tmp_path, by):
    program = Program()
    for duration_ns in (None, None, None, 10 * US, 20 * US):
        program.run("kernel", duration_ns)
        program.call("cuStreamSynchronize")
    path = program.write(tmp_path)
    (use,) = busy(pushtrace.stats(path, by=by))
    assert [use] == pushtrace.explain(path).to_dict()["processes"][0]["gpus"]
    assert (use["busy_at_least_ns"], use["untimed"]) == (30 * US, 3)
    assert use["busy_at_most_ns"] > 30 * US


def test_busy_time_is_of_the_span_of_the_selection(tmp_path):
    path = mixed(tmp_path)
    stats = pushtrace.stats(path, kernel="often")
    assert [(use["busy_at_most_ns"], use["of_ns"]) for use in busy(stats)] == [(20 * US, 3 * MS + 14 * US)]
    assert "the span of the selected work" in str(stats)
    assert "busy" not in str(pushtrace.stats(path, calls="7"))


def test_the_drivers_own_work_comes_after_the_programs(tmp_path):
    program = Program()
    program.call("cuEventRecord", sends=[launch_commands(7)])
    program.kernel_ran(MS, MS + 60 * US)
    program.run("kernel", 10 * US)
    program.copy(30 * US)
    assert str(pushtrace.stats(program.write(tmp_path), by="kernel")).splitlines()[-3:] == [
        " 30.0 µs  30.0%      1                    cuMemcpyAsync",
        " 10.0 µs  10.0%      1  10.0 µs  10.0 µs  kernel",
        " 60.0 µs  60.0%                           cuEventRecord (the driver's own work)",
    ]


def test_fills_that_the_driver_adds_to_a_launch_come_last_and_are_named_in_the_summary(tmp_path):
    program = Program()
    call = program.begin_launch(kernel="kernel")
    program.entry(streams.engine_fill(0x8000, 16), call, channel=4)
    program.transfer_ran(MS, MS + 90 * US)
    program.entry(launch_commands(7), call)
    program.kernel_ran(2 * MS, 2 * MS + 10 * US)
    program.end(call)
    stats = pushtrace.stats(program.write(tmp_path), by="kernel")
    assert [(row["kernel"], row["gpu_ns"]) for row in stats.calls] == [("kernel", 10 * US), (None, 90 * US)]
    assert "90.0 µs of that is the driver's own fills" in str(stats)


@pytest.mark.parametrize("has_times", [True, False])
def test_kept_set_up_neither_has_a_share_nor_makes_the_total_a_lower_bound(tmp_path, has_times):
    program = Program()
    program.call("cuEventRecord", sends=[streams.engine_fill(0x8000, 16)], channel=4, flags=WHILE_PAUSED)
    if has_times:
        program.transfer_ran(0, MS)
    program.run("kernel", 10 * US)
    stats = pushtrace.stats(program.write(tmp_path), by="kernel")
    assert (stats.gpu_ns, stats.untimed) == (10 * US, 0)
    assert rows(stats, "kernel", "gpu_share") == [("kernel", 1)]


def test_a_graph_whose_nodes_are_unknown_is_work_without_times(tmp_path):
    program = Program()
    program.run("kernel", 10 * US)
    program.call("cuGraphLaunch", sends=[start_graph()])
    stats = pushtrace.stats(program.write(tmp_path))
    assert stats.untimed == busy(stats)[0]["untimed"] == 1


def test_a_selection_narrows_gpu_time(tmp_path):
    assert pushtrace.stats(mixed(tmp_path), by="kernel", kernel="often").gpu_ns == 20 * US


def test_kernels_in_graphs_have_their_time_and_the_launch_has_it_by_function(tmp_path):
    builder = Builder()
    builder.call("cuEventRecord", sends=[node(0, 1, waits=1, then=[(1, "SCHEDULE")]) + node(1, 2)])
    builder.call("cuGraphLaunch", sends=[start_graph()])
    ends = [(StampKind.KERNEL, node_address(i) >> 8, ns) for i, ns in enumerate((3_010_550, 3_031_350))]
    builder.stamps((StampKind.SIGNAL, 0, 2_999_450), (StampKind.PASSED, LAST_PLACE, 3_000_000), *ends)
    path = builder.write(tmp_path)
    by_kernel = pushtrace.stats(path, by="kernel")
    assert rows(by_kernel, "kernel", "in_graphs", "gpu_ns", "gpu_p99_ns") == [
        ("(unnamed)", 2, 30 * US, 20 * US)
    ]
    assert by_kernel.gpu_ns == 30 * US
    assert dict(rows(pushtrace.stats(path), "api", "gpu_ns")) == {
        "cuGraphLaunch": 30 * US,
        "cuEventRecord": 0,
    }


def test_a_range_has_the_work_that_was_sent_from_inside_it(tmp_path):
    program = Program()
    program.mark("push", "step")
    for name, duration_ns in (("forward", 10 * US), ("backward", 20 * US)):
        program.mark("push", name, 1)
        program.run(name, duration_ns)
        program.mark("pop", number=1)
    program.mark("pop")
    program.copy(5 * US)
    stats = pushtrace.stats(program.write(tmp_path), by="range", sort="gpu_inclusive_ns")
    assert rows(stats, "range", "gpu_ns", "gpu_inclusive_ns") == [
        ("step", 0, 30 * US),
        ("backward", 20 * US, 20 * US),
        ("forward", 10 * US, 10 * US),
    ]
    assert "with nested" in str(stats)


def test_a_line_has_the_time_of_its_calls(tmp_path):
    program = Program()
    for number, duration_ns in ((1, 10 * US), (2, 40 * US)):
        program.stack(number, ("python", "train.py", number, "main"))
        program.launch(stack=number)
        program.kernel_ran(number * MS, number * MS + duration_ns)
    stats = pushtrace.stats(program.write(tmp_path), by="line", sort="gpu_ns")
    assert rows(stats, "line", "gpu_ns") == [(2, 40 * US), (1, 10 * US)]


def test_calls_without_a_line_have_a_row_for_each_thread(tmp_path):
    program = Program()
    program.stack(1, ("python", "train.py", 7, "main"))
    for number, (thread, stack) in enumerate([(51, 1), (52, 1), (52, 0), (53, 0), (53, 0)], 1):
        program.launch(thread=thread, stack=stack)
        program.kernel_ran(number * MS, number * MS + number * US)
    stats = pushtrace.stats(program.write(tmp_path), by="line")
    found = {(row["line"], row["thread"]): row["gpu_ns"] for row in stats.calls}
    assert found == {(7, None): 3 * US, (None, 52): 3 * US, (None, 53): 9 * US}
    assert "(no call site, on thread 53)" in str(stats)


def test_missing_times_are_null_and_a_partial_total_says_so(tmp_path):
    program = Program()
    program.run("some", 10 * US)
    program.run("some")
    program.run("none")
    stats = pushtrace.stats(program.write(tmp_path), by="kernel")
    assert rows(stats, "kernel", "gpu_ns", "untimed") == [("some", 10 * US, 1), ("none", None, 1)]
    assert stats.untimed == 2
    for expected in ("≥ 10.0 µs", "unknown", "2 kernels, copies and fills have no GPU time"):
        assert expected in str(stats)


@pytest.mark.parametrize("by", ["api", "kernel", "range"])
def test_a_recording_without_times_has_nulls_and_says_why(tmp_path, by):
    program = Program()
    program.run("kernel")
    stats = pushtrace.stats(program.write(tmp_path), by=by)
    assert {stats.gpu_ns, stats.untimed, *(row["gpu_ns"] for row in stats.calls)} == {None}
    assert "no GPU times: " in str(stats)
    assert "share" not in str(stats)


def test_any_numeric_key_sorts_the_rows_and_another_is_refused(tmp_path):
    path = mixed(tmp_path)
    numeric = [
        key
        for key, value in pushtrace.stats(path, by="kernel").calls[0].items()
        if type(value) in (int, float)
    ]
    assert {"count", "host_ns", "gpu_p99_ns"} <= set(numeric)
    for key in numeric:
        values = [row[key] for row in pushtrace.stats(path, by="kernel", sort=key).calls]
        known = sorted((value for value in values if value is not None), reverse=True)
        assert values == known + [None] * values.count(None)
    for key in ("api", "gpu_p99_ns"):
        with pytest.raises(pushtrace.PushtraceError, match=f"no sort key '{key}': choose among count, "):
            pushtrace.stats(path, sort=key)


def test_percentiles_have_three_digits():
    histogram = Histogram()
    assert histogram.spread() is None
    for part in np.split(np.arange(1, 1_000_001), 4):
        histogram.add(part + 123)
    assert histogram.spread() == (500_000, 990_000)


def test_a_recording_that_lost_records_is_not_called_complete(tmp_path):
    builder = Builder()
    builder.launch()
    builder.set(lost=24)
    with pytest.warns(pushtrace.PushtraceWarning, match="lost at least 24"):
        assert "INCOMPLETE, 24 LOST" in str(pushtrace.stats(builder.write(tmp_path)))


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_step_that_the_flight_recorders_window_cuts_is_left_out(tmp_path, has_ranges):
    builder = Builder()
    for launches in [12] * 20:
        if has_ranges:
            builder.mark("push", "step")
            record_type, _, body = builder.records.pop()
            builder.add(record_type, body, KEPT)
        for _ in range(launches):
            builder.launch()
        builder.call("cuStreamSynchronize")
        if has_ranges:
            builder.mark("pop")
    stats = pushtrace.stats(builder.write(tmp_path, builder.ring(32 << 10)), by="range")
    whole, cut = divmod(stats.entries - 1, 12)
    assert (whole < 19, cut > 0) == (True, True)
    assert [(step["count"], step["kernels"]) for step in stats.to_dict()["steps"]] == [(whole, 12 * whole)]

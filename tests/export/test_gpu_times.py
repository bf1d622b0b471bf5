"""The recording's own GPU times, in the tables and on Perfetto's tracks."""

import json
from pathlib import Path

import pytest

import pushtrace
from pushtrace.trace import reader
from tests.cli.runner import run_in_process
from tests.export.reading import FROZEN, export, query, read_perfetto
from tests.model.built import start_graph
from tests.trace.builder import BLOCK, START_NS, Builder
from tests.trace.timed_programs import MULTIPLY, diamond, diamond_times, hung, two_streams

TIMES = f"begin_ns - {START_NS}, end_ns - {START_NS}"


def spans(slices) -> list[tuple]:
    return [(each.begin_ns - START_NS, each.end_ns and each.end_ns - START_NS) for each in slices]


@pytest.mark.parametrize("name", ["out.db", "out.parquet"])
def test_the_table_is_filled_without_a_profile(tmp_path: Path, name: str) -> None:
    trace = two_streams().write(tmp_path / "run")
    sql = f"SELECT call, name, device, stream, source, {TIMES} FROM gpu_times ORDER BY call"
    assert query(export(trace, tmp_path / name), sql) == [
        (1, "void apply<Add>(float*)", 0, 0, "recorder", 10_000, 30_000),
        (2, "void apply<Mul>(float*)", 0, 0x10, "recorder", 20_000, 25_000),
        (3, "copy", 0, 0x10, "recorder", 40_000, 43_000),
        (4, "void apply<Add>(float*)", 1, 0, "recorder", 50_000, 52_000),
    ]
    assert pushtrace.to_arrow(trace, "gpu_times", calls="2")["kernel"].to_pylist() == [MULTIPLY]


def test_a_graphs_kernels_join_their_operations_and_say_which_beginnings_are_derived(tmp_path: Path) -> None:
    output = export(diamond().write(tmp_path), tmp_path / "out.db", "--operations")
    sql = f"""SELECT grid_x, g.begin_derived, {TIMES} FROM gpu_times g JOIN operations o
              USING (submission, operation, begin_derived)
              WHERE gpu_begin_ns = begin_ns AND gpu_end_ns = end_ns ORDER BY grid_x"""
    assert query(output, sql) == [(i + 1, i > 0, *times) for i, times in enumerate(diamond_times(tmp_path))]


def test_what_is_missing_is_null_and_is_counted(tmp_path: Path) -> None:
    result = run_in_process("export", hung().write(tmp_path), "-o", output := tmp_path / "out.db")
    rows = query(output, f"SELECT call, {TIMES} FROM gpu_times")
    assert rows == [(1, 10_000, None), (2, 20_000, 25_000), (4, 30_000, None)]
    assert query(output, "SELECT untimed FROM processes") == [(3,)]
    assert "GPU times are missing for 3 " in result.stderr


def test_a_graph_whose_nodes_are_unknown_is_counted_as_missing(tmp_path: Path) -> None:
    builder = two_streams()
    builder.call("cuGraphLaunch", sends=[start_graph()])
    result = run_in_process("export", builder.write(tmp_path), "-o", output := tmp_path / "out.db")
    assert query(output, "SELECT untimed FROM processes") == [(1,)]
    assert "GPU times are missing for 1 " in result.stderr


def test_a_recording_without_times_has_an_empty_table_and_says_why(tmp_path: Path) -> None:
    result = run_in_process("export", FROZEN / "demo_relay.pushtrace", "-o", output := tmp_path / "out.db")
    assert query(output, "SELECT count(*), (SELECT untimed FROM processes) FROM gpu_times") == [(0, None)]
    assert "no GPU times: the file has format 1" in result.stdout


def test_each_stream_has_a_track_with_flows_from_the_calls(tmp_path: Path, monkeypatch) -> None:
    """A batch ends between the two kernels whose names must be told apart."""
    monkeypatch.setattr(reader, "BATCH_BYTES", 1)
    monkeypatch.setattr(reader, "_SMALLEST_BATCH_BYTES", 1)
    builder = two_streams()
    for thread in (7, 8):
        builder.launch(kernel="_Z4fillPf" if thread == 7 else "_Z4fillPd", stream=2, thread=thread)
        builder.kernel_ran(60_000, 61_000)
    timeline = read_perfetto(export(builder.write(tmp_path), tmp_path / "out"))
    sources = {target: source for source, target in timeline.flows}
    assert [
        (sources[sources[each]].arguments["call"], timeline.tracks[each.track].name, each.name)
        for each in timeline.having("operation")
    ] == [
        (1, "GPU 0 default stream", "apply<Add>"),
        (2, "GPU 0 stream 0x10", "apply<Mul>"),
        (3, "GPU 0 stream 0x10", "copy"),
        (4, "GPU 1 default stream", "apply<Add>"),
        (5, "GPU 0 stream of thread 7", "fill<float>"),
        (6, "GPU 0 stream of thread 8", "fill<double>"),
    ]


def test_branches_that_overlap_keep_their_own_ends_and_do_not_nest(tmp_path: Path) -> None:
    timeline = read_perfetto(export(diamond().write(tmp_path), tmp_path / "out"))
    nodes = timeline.on("GPU 0 default stream")
    assert sorted(spans(nodes)) == diamond_times(tmp_path)
    assert {each.depth for each in nodes} == {0}
    assert len({each.track for each in nodes}) == 2
    assert [each.arguments.get("times") for each in nodes] == [None, *["begin derived"] * 3]


def test_only_a_kernel_that_hung_goes_on_to_the_end(tmp_path: Path) -> None:
    run_in_process("export", hung().write(tmp_path), "-o", tmp_path / "out")
    ran = read_perfetto(tmp_path / "out").on("GPU 0 default stream")
    assert spans(ran) == [(10_000, 10_000), (20_000, 25_000), (30_000, None)]


def test_a_profile_gives_the_rows_of_its_own_stretch_and_no_kernel_is_there_twice(tmp_path: Path) -> None:
    builder, events = Builder(), []
    for call, name in enumerate(["before", "first", "second", "third", "after"], 1):
        begin_us = builder.ticks // 1000 + 1
        builder.launch(kernel=name)
        builder.kernel_ran((begin_us + 5) * 1000, (begin_us + 7) * 1000)
        builder.ticks += 50_000
        if call in (2, 3, 4):
            common = {"ph": "X", "pid": 100, "tid": 1, "dur": 2}
            shape = {"grid": [7, 1, 1], "block": BLOCK, "device": 0, "stream": 7, "correlation": call}
            sent = {"cat": "cuda_driver", "name": "cuLaunchKernel", "ts": begin_us}
            ran = {"cat": "kernel", "name": "unmatched" if call == 3 else name, "ts": begin_us + 5}
            events += [common | sent | {"args": {"correlation": call}}, common | ran | {"args": shape}]
    profile = tmp_path / "profile.json"
    profile.write_text(json.dumps({"baseTimeNanoseconds": 10**18 + START_NS, "traceEvents": events}))
    output = export(builder.write(tmp_path / "run"), tmp_path / "out.db", "--with", profile)
    assert query(output, "SELECT call, name, source FROM gpu_times ORDER BY begin_ns") == [
        (1, "before", "recorder"),
        (2, "first", "profile"),
        (None, "unmatched", "profile"),
        (4, "third", "profile"),
        (5, "after", "recorder"),
    ]

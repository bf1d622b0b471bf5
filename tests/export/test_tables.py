"""The tables hold what the other verbs show, however they were read."""

import json
import lzma
from collections import Counter
from pathlib import Path

import pytest

import pushtrace
from pushtrace.analysis.selection import Selection
from pushtrace.analysis.stats import gather_stats
from pushtrace.analysis.tables import PLAIN_TABLES, batches, tabulator
from pushtrace.analysis.tables.schema import TABLE_OF, ProcessRow
from pushtrace.trace import blocks, layout
from pushtrace.trace.events import Repeated
from pushtrace.trace.layout import RecordType
from pushtrace.views.export.arrow import to_arrow
from tests.cli.runner import run_in_process
from tests.export.reading import FROZEN, export, query, read_perfetto
from tests.trace.builder import Builder, sample
from tests.trace.test_fast_paths import busy_program, write

SELECTIONS = [
    Selection(),
    Selection(kernel="add"),
    Selection(range_name="a"),
    Selection(thread=2),
    Selection(calls=range(100, 300)),
    Selection(time=range(400_000, 900_000), device=0),
]


@pytest.fixture
def small_chunks(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 16 << 10)
    monkeypatch.setattr(blocks, "CHUNK_BYTES", 96 << 10)
    monkeypatch.setattr(tabulator, "BATCH_ROWS", 200)


def all_rows(path: Path, selection: Selection, *, operations: bool) -> dict[str, Counter]:
    parts = list(batches(pushtrace.open(path), selection, operations=operations))
    return {
        table: Counter(each for batch in parts for each in batch.rows(row))
        for row, table in TABLE_OF.items()
        if table in PLAIN_TABLES and table != "kernels"
    }


def assert_totals_match(path: Path, selection: Selection, rows: dict[str, Counter]) -> None:
    stats = gather_stats(pushtrace.open(path), selection)
    entries, calls = list(rows["submissions"].elements()), list(rows["calls"].elements())
    [summary] = rows["processes"]
    assert (summary.entries, summary.bytes, summary.doorbells) == (
        stats.entries,
        stats.bytes,
        stats.doorbells,
    )
    assert sum(each.bytes for each in entries) == stats.bytes
    assert Counter(each.attribution for each in entries) == stats.entries_by_attribution
    assert Counter(each.api for each in calls) == {row.api: row.count for row in stats.rows}


@pytest.mark.parametrize("mode", ["relay", "trap"])
def test_bulk_gives_the_rows_that_single_events_give(tmp_path: Path, small_chunks, mode: str) -> None:
    path = write(busy_program(mode, 1), tmp_path)
    listed = [event for event in pushtrace.open(path).processes[0]._listing() if type(event) is Repeated]
    assert sum(len(event.calls["call"]) for event in listed) > 200
    for selection in SELECTIONS:
        rows = all_rows(path, selection, operations=False)
        assert rows["submissions"]
        assert_totals_match(path, selection, rows)
        if selection in SELECTIONS[:3]:
            assert rows == all_rows(path, selection, operations=True)


def test_totals_up_to_damage_in_a_chunk(tmp_path: Path, small_chunks) -> None:
    builder = busy_program("trap", 2)
    builder.records.insert(len(builder.records) // 2, (RecordType.CHANNEL, 0, b"short"))
    path = write(builder, tmp_path)
    rows = all_rows(path, Selection(), operations=False)
    assert_totals_match(path, Selection(), rows)
    [summary] = rows["processes"]
    assert not summary.complete
    assert "damaged" in summary.warnings[0]


def test_a_call_that_never_returns_does_not_hold_batches_back(tmp_path: Path, small_chunks) -> None:
    builder = Builder()
    builder.begin("cuStreamSynchronize", thread=2)
    for _ in range(8000):
        builder.call("cuCtxGetCurrent")
    recording = pushtrace.open(write(builder, tmp_path))
    next(batches(recording, Selection()))
    assert recording.processes[0]._file.fraction_read < 0.5


@pytest.mark.parametrize("name", ["demo_trap", "flight_recorder", "nvtx_range", "stuck", "unpacked_ring"])
def test_every_format_has_the_totals_of_stats(tmp_path: Path, name: str) -> None:
    trace = FROZEN / f"{name}{layout.SUFFIX}"
    if not trace.exists():
        trace = tmp_path / trace.name
        trace.write_bytes(lzma.decompress((FROZEN / f"{trace.name}.xz").read_bytes()))
    [stats] = run_in_process("stats", trace, "--json").documents
    totals = stats["entries"], stats["bytes"]
    by_api = sorted((row["api"], row["count"], row["entries"], row["bytes"]) for row in stats["calls"])
    for output in (export(trace, tmp_path / "out.sqlite"), export(trace, tmp_path / "out.parquet")):
        assert query(output, "SELECT count(*), sum(bytes) FROM submissions") == [totals]
        assert (
            sorted(query(output, "SELECT api, count(*), sum(entries), sum(bytes) FROM calls GROUP BY api"))
            == by_api
        )
        summary = query(output, "SELECT doorbells, lost, complete, mode FROM processes")
        assert summary == [(stats["doorbells"], stats["lost"], stats["complete"], stats["mode"])]
    timeline = read_perfetto(export(trace, tmp_path / "out.pftrace"))
    assert (len(timeline.entries), sum(each.arguments["bytes"] for each in timeline.entries)) == totals


def test_submissions_are_what_dump_shows() -> None:
    trace = FROZEN / "demo_trap.pushtrace"
    keys = (
        "submission",
        "call",
        "api",
        "attribution",
        "channel",
        "thread",
        "time_ns",
        "doorbell",
        "entry",
        "address",
    )
    dumped = run_in_process("dump", trace, "--level", "raw", "--json").documents
    rows = pushtrace.to_arrow(trace).select(keys).to_pylist()
    assert rows == sorted(
        ({key: line[key] for key in keys} for line in dumped), key=lambda row: row["submission"]
    )


def test_operations_have_the_kernels_that_cupti_saw(tmp_path: Path) -> None:
    output = export(FROZEN / "graph_updates.pushtrace", tmp_path / "out.db", "--operations")
    sizes = "grid_x, grid_y, grid_z, block_x, block_y, block_z"
    ours = query(output, f"SELECT kernel, {sizes} FROM operations WHERE op = 'launch' AND NOT internal")
    theirs = json.loads((FROZEN / "graph_updates.cupti.json").read_text())
    assert sorted(ours) == sorted((name, *grid, *block) for name, grid, block in theirs)
    assert ("_Z4foldPjPKj", "fold(unsigned int*, unsigned int const*)") in query(
        output, "SELECT kernel, demangled FROM kernels"
    )


def test_operations_have_copies(tmp_path: Path) -> None:
    output = export(sample().write(tmp_path), tmp_path / "out.db", "--operations")
    copies = "SELECT call, engine, bytes, src, dst FROM operations WHERE op = 'copy'"
    assert query(output, copies) == [(5, "copy", 64, 0x8000, 0x9000)]


def test_ranges_are_paired_and_follow_the_selection(tmp_path: Path) -> None:
    builder = Builder()
    builder.mark("start", "epoch", 7)
    for step in range(2):
        builder.mark("push", f"step {step}")
        builder.launch()
        builder.mark("pop")
    builder.mark("end", number=7, thread=2)
    builder.mark("instant", "done")
    builder.mark("push", "open")
    trace, sql = builder.write(tmp_path), "SELECT name, kind, end_ns - begin_ns FROM ranges ORDER BY begin_ns"
    epoch, first, second = ("epoch", "start", 11_000), ("step 0", "push", 4000), ("step 1", "push", 4000)
    rest = [("done", "mark", 0), ("open", "push", None)]
    assert query(export(trace, tmp_path / "all.db"), sql) == [epoch, first, second, *rest]
    assert query(export(trace, tmp_path / "one.db", "--calls", 2), sql) == [epoch, second]


def test_the_selection_is_noted(tmp_path: Path) -> None:
    selection = Selection(calls=range(3, 1 << 64), time=range(1500, 10**9 + 1), range_name="step *", thread=1)
    [batch] = batches(pushtrace.open(sample().write(tmp_path)), selection)
    [summary] = batch.rows(ProcessRow)
    assert summary.selection == "--calls 3- --time 0.0000015-1 --range 'step *' --thread 1"


def test_an_unknown_table(tmp_path: Path) -> None:
    with pytest.raises(pushtrace.PushtraceError, match="choose among processes, channels"):
        to_arrow(pushtrace.open(sample().write(tmp_path)), Selection(), "entries")

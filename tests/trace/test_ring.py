"""Flight recorders' files."""

from pathlib import Path

import pytest

import pushtrace
from pushtrace.trace import layout, ring
from pushtrace.trace.file import RecordFile
from pushtrace.trace.layout import FileFlag
from pushtrace.trace.objects import Call
from pushtrace.trace.recording import run_of
from tests.trace.builder import RING_BYTES, Builder, launch_commands
from tests.trace.tables import whole_batch

SIZE = 64 << 10
FILLER = bytes(32 << 10)


def lapped(laps: float = 1.5) -> Builder:
    builder = Builder()
    builder.call("cuModuleLoad", sends=[bytes(8)], flags=layout.KEPT)
    builder.launch(flags=layout.KEPT)
    for _ in range(int(laps * RING_BYTES / len(FILLER))):
        builder.call("cuEventRecord", sends=[FILLER])
    for width in range(1, 101):
        builder.launch(width)
    return builder


def launches(process: pushtrace.Process) -> list[Call]:
    return [call for call in process.calls() if call.api == "cuLaunchKernel"]


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("laps", [0, 0.99, 1.5], ids=["cut by the reader", "wrapping", "lapped"])
def test_the_newest_records_and_the_set_up(tmp_path: Path, laps: float, packed: bool) -> None:
    builder = lapped(laps)
    process = builder.open(tmp_path, content=builder.ring(SIZE), packed=packed)
    shown = launches(process)
    each = sum(len(layout.encode_record(record)) for record in builder.records[-2:])
    assert [call.arguments["grid_x"] for call in shown] == list(range(100 - SIZE // each, 101))
    assert all(call.submissions[0].data == launch_commands(call.arguments["grid_x"]) for call in shown)
    batch = whole_batch(process)
    kept = batch.calls[batch.calls.is_setup].tuples()
    assert [(batch.catalog.signatures[call.signature].name, call.entry_count) for call in kept] == [
        ("cuModuleLoad", 1),
        ("cuLaunchKernel", 1),
    ]
    assert (process.complete, process.lost, process.host) == (True, 0, "node")
    assert RecordFile(process.path).flags & FileFlag.DROPPED
    assert bool(RecordFile(process.path).header.ring_bytes) != packed


def test_a_ring_that_holds_everything_dropped_nothing(tmp_path: Path) -> None:
    builder = lapped(0)
    file = RecordFile(builder.write(tmp_path, builder.ring(1 << 20), packed=True))
    assert (list(file.records()), file.flags & FileFlag.DROPPED) == (builder.records, 0)


@pytest.mark.parametrize("returns", [True, False])
def test_a_call_from_before_the_window_keeps_its_entry(tmp_path: Path, returns: bool) -> None:
    builder = Builder()
    old = builder.begin_launch(7, thread=1)
    builder.add(99, bytes(2 * SIZE))
    new = builder.begin_launch(9, thread=2)
    builder.entry(launch_commands(7))
    if returns:
        builder.end(old)
    builder.entry(launch_commands(9))
    builder.end(new)
    process = builder.open(tmp_path, content=builder.ring(SIZE))
    assert [each.call.number for each in process.submissions()] == [old.number, new.number]
    assert process.complete


@pytest.mark.parametrize("overshoot", [64, 1 << 40])
def test_what_follows_a_live_rings_last_record_is_ignored(tmp_path: Path, overshoot: int) -> None:
    builder = lapped()
    builder.set(flags=FileFlag.RELAY)
    process = builder.open(tmp_path, content=builder.ring(SIZE, overshoot))
    whole = builder.open(tmp_path / "exact", content=builder.ring(SIZE))
    assert [call.number for call in launches(process)] == [call.number for call in launches(whole)]
    assert whole_batch(process).catalog.damage is None


def test_what_the_writer_overtakes_during_the_copy_is_dropped(tmp_path: Path, monkeypatch) -> None:
    builder = lapped()
    path = builder.write(tmp_path, builder.ring(2 << 20))
    last_call = builder.calls
    copy_ring = ring._copy_ring

    def copy_while_writing(file, header):
        for _ in range(20):
            builder.call("cuEventRecord", sends=[FILLER])
        with path.open("r+b") as same_file:
            same_file.write(builder.ring(2 << 20))
        data, is_whole = copy_ring(file, header)
        data[: 10 * len(FILLER)] = b"\xff" * (10 * len(FILLER))
        return data, is_whole

    monkeypatch.setattr(ring, "_copy_ring", copy_while_writing)
    recording = pushtrace.open(path)
    (process,), (reader,) = recording.processes, run_of(recording).processes
    calls = whole_batch(reader).calls
    numbers = calls.number[~calls.is_setup].tolist()
    assert numbers == list(range(numbers[0], last_call + 1))
    assert len(launches(process)) == 100
    assert process.complete


@pytest.mark.parametrize("packed", [False, True])
def test_a_ring_that_turned_once_more_after_it_was_truncated(tmp_path: Path, packed: bool) -> None:
    builder = Builder()
    builder.set(
        flags=FileFlag.RELAY | FileFlag.FULL | FileFlag.FAULTED, lost=1, oldest=13 << 20, kept_bytes=7800
    )
    process = builder.open(tmp_path, packed=packed)
    assert (process.command, process.complete, process.lost) == (("./app",), False, 1)


def test_a_finished_ring_that_is_cut_short_is_not_complete(tmp_path: Path) -> None:
    builder = lapped()
    assert not builder.open(tmp_path, content=builder.ring(SIZE)[:-8]).complete

"""Totals in bulk, and starting from the index, give what reading every record gives."""

import random
from dataclasses import replace
from pathlib import Path

import pytest

import pushtrace
from pushtrace.analysis.selection import Selection
from pushtrace.analysis.stats import GROUPINGS, gather_stats
from pushtrace.trace import blocks, layout, seek, writer
from pushtrace.trace.events import Call
from pushtrace.trace.file import RecordFile
from pushtrace.trace.layout import RecordType
from pushtrace.views.dump import Dump
from tests import streams
from tests.trace.builder import COPY_CHANNEL, STEP_NS, Builder, launch_commands

INLINE_SUBCHANNEL, INLINE_CLASS = 2, 0xA140


def race(builder: Builder, chance: random.Random) -> None:
    widths = [chance.choice((2, 3)) for _ in range(3)]
    calls = [builder.begin_launch(w, stream=0x10 * t, thread=t) for t, w in enumerate(widths, 1)]
    for call, width in chance.sample(list(zip(calls, widths, strict=True)), len(calls)):
        is_seen = builder.mode == "trap" or chance.random() < 0.7
        builder.entry(launch_commands(width), call if is_seen else None, channel=call.thread)
        if chance.random() < 0.5:
            builder.call("cuCtxGetCurrent", thread=4)
    for call in calls:
        builder.end(call)


def oddity(builder: Builder, chance: random.Random) -> None:
    kind = chance.randrange(9)
    if kind == 0:
        builder.entry(bytes(8), progress=(1, 2, 3))
    elif kind == 1:
        builder.end(builder.begin_launch())
    elif kind == 2:
        builder.mark(chance.choice(("push", "pop", "instant")), chance.choice("abc"), chance.randrange(2))
    elif kind == 3:
        builder.call("cuStreamBeginCapture_v2", 0x10)
        builder.end(builder.begin_launch())
        builder.call("cuStreamEndCapture", 0x10)
    elif kind == 4:
        wait = builder.begin("cuStreamSynchronize", thread=5)
        for _ in range(chance.randrange(60)):
            builder.launch(stream=0x10)
        builder.end(wait)
    elif kind == 5:
        builder.add(RecordType.KERNEL, layout.KERNEL.pack(builder.kernel("scale"), 0) + b"%d" % builder.calls)
    elif kind == 6:
        call = builder.begin("cuModuleLoad")
        for flags in (layout.ENTRY_FETCHED_EARLY, chance.choice((0, layout.ENTRY_UNREADABLE))):
            builder.entry(bytes(16), call, flags=flags, rings=chance.random() < 0.5, progress=(1, 2, 3))
        builder.end(call)
    elif kind == 7:
        builder.call("cuEventRecord", sends=[streams.incrementing(INLINE_SUBCHANNEL, streams.LAUNCH_DMA, 1)])
    elif chance.random() < 0.2:
        builder.pause()
        builder.launch(flags=layout.WHILE_PAUSED)
        builder.skip(3)
        builder.pause(False)


def lag_entries(builder: Builder, chance: random.Random) -> None:
    """The relay writes each entry a little after its call."""
    records, behind = [], []
    for record in builder.records:
        (behind if record[0] == RecordType.ENTRY else records).append(record)
        if chance.random() < 0.2:
            records, behind = records + behind, []
    builder.records = records + behind


def busy_program(mode: str, seed: int) -> Builder:
    builder, chance = Builder(mode), random.Random(seed)
    for stack in (1, 2):
        builder.stack(stack, ("python", "train.py", stack, "step"))
    builder.call(
        "cuModuleLoad", sends=[streams.incrementing(INLINE_SUBCHANNEL, streams.SET_OBJECT, INLINE_CLASS)]
    )
    builder.mark("start", "run", 1)
    for thread in (1, 2, 3):
        builder.launch(stream=0x10 * thread, channel=thread, thread=thread)
    for _ in range(500):
        roll = chance.random()
        if roll < 0.6:
            builder.launch(kernel=chance.choice(("scale", "add")), stream=0x10, stack=chance.randrange(3))
        elif roll < 0.7:
            builder.call("cuMemcpyAsync", sends=[streams.engine_copy(1, 2, 3)], channel=COPY_CHANNEL)
        elif roll < 0.85:
            builder.call("cuCtxGetCurrent")
        else:
            (race if roll < 0.88 else oddity)(builder, chance)
    if mode == "relay":
        lag_entries(builder, chance)
    return builder


@pytest.fixture
def small_chunks(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 16 << 10)
    monkeypatch.setattr(blocks, "CHUNK_BYTES", 48 << 10)
    monkeypatch.setattr(seek, "_LATER_CALLS_TO_SEE", 5)


def write(builder: Builder, folder: Path) -> Path:
    path = folder / f"1{layout.SUFFIX}"
    writer.write_packed(path, builder.header, builder.records, writer.FAST)
    return path


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("mode", ["relay", "trap", "watch"])
def test_totals_in_bulk(tmp_path: Path, small_chunks, monkeypatch, mode: str, seed: int) -> None:
    path = write(busy_program(mode, seed), tmp_path)

    def totals() -> list:
        cases = [(Selection(), by) for by in GROUPINGS] + [(Selection(range_name="a", thread=1), "api")]
        found = [gather_stats(pushtrace.open(path), *case) for case in cases]
        return [replace(stats, recording=None, rows=sorted(stats.rows, key=repr)) for stats in found]

    events = pushtrace.open(path).processes[0]._summary(marks=False)
    assert sum(event._repeats.calls for event in events if isinstance(event, Call) and event._repeats) > 100
    fast = totals()
    monkeypatch.setattr(blocks, "CHUNK_BYTES", 1 << 40)
    assert fast == totals()


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("mode", ["relay", "trap"])
def test_starting_from_the_index(tmp_path: Path, small_chunks, mode: str, seed: int) -> None:
    builder = busy_program(mode, seed)
    path = write(builder, tmp_path)
    spans = [Selection(calls=range(first, first + 60)) for first in range(1, builder.calls, 120)]
    spans.append(Selection(time=range(builder.ticks // 2, builder.ticks // 2 + 100 * STEP_NS)))

    def lines(selection: Selection, process: pushtrace.Process) -> list[str]:
        return list(Dump(pushtrace.Recording([process]), selection, "methods").lines())

    slow = pushtrace.open(path).processes[0]
    whole = list(slow._timeline())
    slow._timeline = lambda **_: iter(whole)
    for selection in spans:
        assert lines(selection, pushtrace.open(path).processes[0]) == lines(selection, slow)


def test_only_the_middle_is_read_and_a_damaged_index_is_done_without(tmp_path: Path, small_chunks) -> None:
    builder = Builder()
    for _ in range(600):
        builder.launch()
    path = write(builder, tmp_path)

    def calls_read() -> list[int]:
        return [
            call.number
            for call in pushtrace.open(path).processes[0]._timeline(span=seek.Span(range(300, 301)))
        ]

    assert 300 in calls_read()
    assert seek.end_of_setup(RecordFile(path), seek.Span(range(300, 301))) == 0
    assert len(calls_read()) < 150
    content = bytearray(path.read_bytes())
    content[-40] ^= 0xFF
    path.write_bytes(content)
    assert calls_read()[:300] == list(range(1, 301))


def test_packing_again_changes_nothing(tmp_path: Path, small_chunks) -> None:
    path = write(busy_program("relay", 0), tmp_path)
    once = path.read_bytes()
    writer.pack(RecordFile(path))
    assert path.read_bytes() == once

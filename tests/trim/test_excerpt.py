"""`trim` with a selection."""

import random
import struct
import subprocess
import sys

import pytest

import pushtrace
from pushtrace.trace import blocks
from pushtrace.trace.schema import EventKind
from pushtrace.trace.selection import Selection
from tests import streams
from tests.model import built
from tests.trace.builder import HOPPER_COMPUTE, Builder, launch_commands, sample
from tests.trim.excerpts import batches_of, check_excerpt, operations_by_entry, trimmed

CODE = {"first": streams.CODE_ADDRESS + 0x1000, "second": streams.CODE_ADDRESS + 0x2000}
STREAM, EXECUTABLE = 0x50, 0x60


def just(number):
    return Selection(calls=range(number, number + 1))


def kept_calls(process):
    return [number for batch in batches_of(process.path, hidden=True) for number in batch.calls.number]


def last_operations(process):
    return list(operations_by_entry(process.path).values())[-1]


def ranges_of(path):
    return [batch.catalog.range_names(row) for batch in batches_of(path) for row in batch.calls.range]


def marks_of(process):
    (batch,) = batches_of(process.path)
    marks = batch.events[batch.events.kind <= EventKind.END]
    return [batch.catalog.texts[text] for text in marks.text]


def with_graph():
    """Call 1 binds, 2 and 3 load kernels, 4 uploads their graph, and then launches and replays take turns."""
    builder = Builder("trap")
    builder.call("cuModuleLoad", sends=[streams.incrementing(1, streams.SET_OBJECT, HOPPER_COMPUTE)])
    for name, address in CODE.items():
        call = builder.begin_launch(kernel=name)
        for data in (*built.code_upload(address), launch_commands(7)):
            builder.entry(data, call)
        builder.end(call)
    builder.call("cuGraphLaunch", EXECUTABLE, sends=[built.chain(*CODE.values()), built.start_graph()])
    for _ in range(20):
        builder.launch(9)
        builder.call("cuGraphLaunch", EXECUTABLE, sends=[built.start_graph()])
    return builder


def test_a_late_graph_launch_keeps_only_what_names_its_kernels(tmp_path):
    builder = with_graph()
    part = check_excerpt(builder.write(tmp_path / "whole"), tmp_path, just(builder.calls))
    assert [op.kernel for op in last_operations(part)] == list(CODE)
    assert kept_calls(part) == [1, 2, 3, 4, builder.calls]


def test_a_graph_launch_keeps_the_call_that_lets_its_kernels_launch_graphs(tmp_path):
    builder = with_graph()
    builder.call("cuGraphInstantiateWithFlags", EXECUTABLE + 1, 8, 4)
    builder.call("cuGraphLaunch", EXECUTABLE, sends=[built.start_graph()])
    part = check_excerpt(builder.write(tmp_path / "whole"), tmp_path, just(builder.calls))
    assert last_operations(part)[-1].op == "conditional"


def test_only_the_last_patch_of_a_graph_is_kept(tmp_path):
    builder = with_graph()
    width = streams.hopper_qmd((0x1234_5678, 1, 1)).data.index(streams.words(0x1234_5678))
    for grid_width in (5, 6):
        patch = streams.inline_write(built.node_address(1) + width, streams.words(grid_width))
        patch += streams.schedule(built.node_address(1))
        builder.call("cuGraphLaunch", EXECUTABLE, sends=[patch + built.start_graph()])
    builder.call("cuGraphLaunch", EXECUTABLE, sends=[built.start_graph()])
    part = check_excerpt(builder.write(tmp_path / "whole"), tmp_path, just(builder.calls))
    assert last_operations(part)[-1].grid == (6, 1, 1)
    assert kept_calls(part) == [1, 2, 3, 4, builder.calls - 1, builder.calls]


def test_a_copy_keeps_its_own_mapping_out_of_sight(tmp_path):
    builder = Builder("trap")
    for handle, start in enumerate((built.HEAP, built.HEAP + (1 << 20)), 1):
        call = builder.begin("cuModuleLoad")
        builder.ioctl(built.RM_ALLOC, struct.pack("<4I16x", 7, 7, handle, built.VIDEO_CLASS))
        mapping = struct.pack("<QQ64x4I", start, 4096, 3, 7, handle, 0)
        builder.ioctl(built.UVM_MAP_EXTERNAL_ALLOCATION, mapping, uvm=True)
        builder.end(call)
    builder.call("cuMemcpyAsync", sends=[streams.inline_write(built.HEAP, b"secret!!")])
    part = check_excerpt(builder.write(tmp_path / "whole"), tmp_path, just(3))
    assert last_operations(part)[0].direction == "host_to_video"
    assert (kept_calls(part), list(part.ioctls())) == ([1, 3], [])
    assert b"secret!!" not in next(pushtrace.open(tmp_path / "redacted").submissions()).data


def test_open_ranges_are_kept_and_closed(tmp_path):
    builder = Builder("trap")
    builder.mark("instant", "epoch")
    builder.mark("push", "training")
    for step in range(3):
        builder.mark("push", f"step {step}", 1)
        builder.launch()
        builder.mark("pop", number=1)
    builder.mark("pop")
    part = check_excerpt(builder.write(tmp_path / "whole"), tmp_path, Selection(range_name="step 1"))
    assert marks_of(part) == ["epoch", "training", "step 1", "step 1", "training"]


@pytest.mark.parametrize("chunk_bytes", [1, 700, 1 << 20])
def test_each_call_keeps_its_ranges_wherever_the_file_is_read_in_parts(tmp_path, monkeypatch, chunk_bytes):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 100)
    monkeypatch.setattr(blocks, "CHUNK_BYTES", chunk_bytes)
    builder, choices = Builder("trap"), random.Random(chunk_bytes)
    for index in range(25):
        for _ in range(choices.randrange(4)):
            kind = choices.choice(["instant", "push", "push", "pop", "start", "end"])
            builder.mark(kind, f"mark {index}", choices.randrange(3), thread=choices.choice([1, 2]))
        builder.call("cuEventRecord", thread=choices.choice([1, 2, 3]))
    source = builder.write(tmp_path / "whole", packed=True)
    ranges = ranges_of(source)
    for first in range(1, len(ranges)):
        trimmed(source, tmp_path / "out", Selection(calls=range(first, first + 2)))
        assert ranges_of(tmp_path / "out") == ranges[first - 1 : first + 1]


def test_a_captured_launch_keeps_its_capture(tmp_path):
    builder = Builder("trap")
    builder.call("cuStreamBeginCapture_v2", STREAM)
    builder.end(builder.begin_launch(stream=STREAM))
    builder.call("cuStreamEndCapture", STREAM, 1)
    builder.launch()
    part = check_excerpt(builder.write(tmp_path / "whole"), tmp_path, Selection(kernel="scale"))
    assert kept_calls(part) == [1, 2, 3, 4]


def test_the_relays_evidence_outlives_the_rival_call(tmp_path):
    builder = Builder("relay")
    calls = [builder.begin_launch(width, thread=width) for width in (1, 2)]
    for width in (2, 1):
        builder.entry(launch_commands(width))
    for call in calls:
        builder.end(call)
    part = check_excerpt(builder.write(tmp_path / "whole"), tmp_path, just(1))
    assert [(each.number, each.attribution) for each in part.submissions()] == [(1, "evidence")]


@pytest.mark.parametrize("mode", ["trap", "relay"])
@pytest.mark.parametrize(
    "selection", [just(3), just(6), Selection(thread=2), Selection(time=range(9000, 10**6))]
)
def test_any_selection(tmp_path, mode, selection):
    source = sample(mode).write(tmp_path / "whole")
    part = check_excerpt(source, tmp_path, selection)
    stacks = {call.number: call.stack for call in pushtrace.open(source).calls()}
    assert all(call.stack == stacks[call.number] for call in part.calls())


def test_a_process_without_chosen_calls_is_left_out(tmp_path):
    sample(pid=1).write(tmp_path / "whole")
    with_graph().write(tmp_path / "whole")
    recording = trimmed(tmp_path / "whole", tmp_path / "out", Selection(kernel="reduce"))
    assert [process.pid for process in recording.processes] == [1]


def test_the_command_line(tmp_path):
    source, out = sample().write(tmp_path / "whole"), tmp_path / "out"
    command = [sys.executable, "-m", "pushtrace", "trim", source, "-o", out, "--calls"]
    done = subprocess.run([*command, "99"], capture_output=True, text=True)
    assert (done.returncode, "matches no calls" in done.stderr, out.exists()) == (2, True, False)
    subprocess.run([*command, "3-4"], check=True, capture_output=True)
    assert [call.number for call in pushtrace.open(out).calls()] == [3, 4]

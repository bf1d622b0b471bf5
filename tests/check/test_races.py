"""The `race` rule, one case at a time. test_race_oracle.py has the common ways of ordering."""

import re

import pytest
from click.testing import CliRunner

import pushtrace
from pushtrace.trace.layout import FileFlag
from pushtrace.verbs.trim.command import command as trim
from tests import streams
from tests.check.stream_programs import (
    BUFFER_BYTES,
    FIRST,
    HEAP,
    LEGACY,
    PAGEABLE,
    PINNED,
    POOL,
    READ,
    SECOND,
    SIGNAL,
    THIRD,
    UNKNOWN,
    WRITE,
    Program,
    buffer,
    pairs,
    races,
)

FLAG = buffer(9)
TORCH_KERNEL = "_ZN2at6native4fillEv"
pytestmark = pytest.mark.filterwarnings("ignore::pushtrace.PushtraceWarning")


@pytest.fixture
def program():
    return Program()


def verdicts(result):
    return len(races(result)), len(races(result, "unseen"))


def test_a_finding_has_both_calls_and_counts_its_repeats(program, tmp_path):
    program.stack(1, ("python", "train.py", 12, "step"))
    program.stack(2, ("python", "train.py", 14, "step"))
    for _ in range(3):
        write = program.kernel_in(FIRST, (WRITE, HEAP), name="produce", stack=1)
        program.kernel_ran(program.ticks, program.ticks + 50_000)
        program.read(SECOND, HEAP + 64, 128, stack=2)
        program.transfer_ran(program.ticks, program.ticks + 1000)
        program.call("cuCtxSynchronize")
    result = program.check(tmp_path)
    (race,) = races(result)
    assert (race["other_call"], race["call"], race["kernel"], race["address"]) == (
        write - 6,
        write - 5,
        "produce",
        HEAP + 64,
    )
    assert (
        race["details"].items() >= {"count": 3, "bytes": 128, "is_guess": False, "overlapped": True}.items()
    )
    for part in (
        "stream 0x100, train.py:12",
        "stream 0x200, train.py:14",
        "call 1 (cuMemAlloc_v2)",
        "cudaStreamWaitEvent",
    ):
        assert part in race["message"]
    assert "6 operations could run beside another; accesses by the CPU are not seen" in str(result)
    assert not result.clean


def test_the_rule_can_be_left_out_and_follows_the_selection(program, tmp_path):
    write, read, other = program.fill(FIRST), program.read(SECOND), program.fill(THIRD, buffer(1))
    assert program.check(tmp_path, races=False).to_dict().items() >= {"clean": True, "races": None}.items()
    assert [pairs(program.check(tmp_path, calls=call)) for call in (write, read, other)] == [
        [(write, read)]
    ] * 2 + [[]]


@pytest.mark.parametrize(
    ("earlier", "later", "names_record_stream"),
    [([WRITE], [READ], False), ([READ], [WRITE], True), ([READ], [READ, WRITE], False)],
)
def test_record_stream_is_named_only_for_a_block_that_is_overwritten(
    program, tmp_path, earlier, later, names_record_stream
):
    for stream, kinds in ((FIRST, earlier), (SECOND, later)):
        program.kernel_in(stream, *((kind, HEAP) for kind in kinds), name=TORCH_KERNEL)
    (race,) = races(program.check(tmp_path))
    assert "wait_stream" in race["message"]
    assert ("record_stream" in race["message"]) == names_record_stream


def test_the_answer_leads_and_the_advice_names_the_default_stream(program, tmp_path):
    program.stack(1, ("python", "train.py", 14, "step"))
    program.kernel_in(LEGACY, (WRITE, HEAP), name=TORCH_KERNEL)
    program.read(FIRST, stack=1)
    first, *lines = str(program.check(tmp_path)).splitlines()
    assert first == "wrong (race): native::fill races with cuMemcpyAsync"
    assert (
        "  before the call at train.py:14 in step, make its stream wait for the other: "
        "side_stream.wait_stream(torch.cuda.default_stream())"
    ) in lines


def test_one_missing_wait_is_one_finding(program, tmp_path):
    *_, write = (program.kernel_in(FIRST, (WRITE, HEAP), name=name) for name in "abc")
    read, *_ = (program.kernel_in(SECOND, (READ, HEAP), name=name) for name in "xyz")
    assert pairs(program.check(tmp_path)) == [(write, read)]


@pytest.mark.parametrize(("offset", "count"), [(32, 0), (31, 1)])
def test_strided_fills_meet_only_in_their_lines(program, tmp_path, offset, count):
    for stream, address in ((FIRST, HEAP), (SECOND, HEAP + offset)):
        program.call(
            "cuMemsetD2D16Async",
            address,
            64,
            0,
            16,
            8,
            stream,
            sends=[streams.inline_write(address, bytes(4))],
        )
    assert verdicts(program.check(tmp_path)) == (count, 0)


@pytest.mark.parametrize(("source", "count"), [(PAGEABLE, 1), (PINNED, 0)])
def test_only_a_pageable_upload_returns_early(program, tmp_path, source, count):
    program.copy(None, HEAP, source)
    program.read(FIRST)
    assert ["pageable" in each["message"] for each in races(program.check(tmp_path))] == [True] * count


def test_staging_buffers_are_not_the_programs_memory(program, tmp_path):
    program.copy(FIRST, buffer(0), PAGEABLE)
    program.copy(SECOND, PAGEABLE, buffer(1))
    program.fill(THIRD, buffer(1))
    assert verdicts(program.check(tmp_path)) == (0, 0)


@pytest.mark.parametrize(("synchronised", "count"), [(0xA, 0), (0xB, 1)])
def test_a_context_waits_only_for_its_own_streams(program, tmp_path, synchronised, count):
    for device, context in enumerate((0xA, 0xB)):
        program.call("cuDevicePrimaryCtxRetain", context, device)
    program.call("cuCtxSetCurrent", 0xA)
    program.fill(LEGACY)
    program.call("cuCtxSetCurrent", synchronised)
    program.call("cuCtxSynchronize")
    program.call("cuCtxSetCurrent", 0xB)
    program.read(LEGACY)
    assert verdicts(program.check(tmp_path)) == (count, 0)


@pytest.mark.parametrize(("runs_ns", "count"), [(100, 0), (1_000_000, 1)])
def test_a_host_function_orders_only_what_is_sent_after_it_can_have_run(program, tmp_path, runs_ns, count):
    program.kernel_in(FIRST, (WRITE, HEAP))
    program.kernel_ran(program.ticks, program.ticks + runs_ns)
    program.call("cuLaunchHostFunc", FIRST)
    program.read(SECOND)
    assert verdicts(program.check(tmp_path)) == (count, 0)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("fill write wait read", (0, 0)),
        ("write fill wait read", (1, 0)),
        ("wait read fill write", (0, 1)),
    ],
)
def test_values_that_streams_write_and_wait_for(program, tmp_path, steps, expected):
    actions = {
        "fill": lambda: program.fill(FIRST),
        "write": lambda: program.call(
            "cuStreamWriteValue32_v2", FIRST, FLAG, 7, sends=[streams.report_semaphore(FLAG, 7)]
        ),
        "wait": lambda: program.call(
            "cuStreamWaitValue32_v2", SECOND, FLAG, 7, sends=[streams.host_semaphore(FLAG, 7)], channel=2
        ),
        "read": lambda: program.read(SECOND, channel=2),
    }
    program.fill(FIRST, buffer(1))
    for step in steps.split():
        actions[step]()
    assert verdicts(program.check(tmp_path)) == expected


@pytest.mark.parametrize(
    ("steps", "flag_delay_ns", "expected"),
    [
        ("fill word", 0, (0, 1)),
        ("fill signal", 0, (0, 1)),
        ("fill word", 1_000_000, (1, 0)),
        ("word fill", 0, (1, 0)),
        ("fill download", 0, (1, 0)),
    ],
)
def test_the_cpu_may_poll_a_flag_that_was_set_in_time(program, tmp_path, steps, flag_delay_ns, expected):
    actions = {
        "fill": lambda: program.fill(FIRST),
        "word": lambda: program.copy(FIRST, PINNED, FLAG, 4),
        "download": lambda: program.copy(FIRST, PINNED, FLAG),
        "signal": lambda: program.kernel_in(FIRST, (SIGNAL, PINNED)),
    }
    for step in steps.split():
        actions[step]()
        if step == "word":
            program.transfer_ran(program.ticks + flag_delay_ns, program.ticks + flag_delay_ns + 100)
    program.read(SECOND)
    assert verdicts(program.check(tmp_path)) == expected


@pytest.mark.parametrize(("contexts", "count"), [([0xA], 2), ([0xA, 0xB], 0)])
def test_a_plain_copy_between_gpus_waits_for_both_and_holds_both_up(program, tmp_path, contexts, count):
    for device, context in enumerate(contexts):
        program.call("cuDevicePrimaryCtxRetain", context, device)
    program.call("cuCtxSetCurrent", contexts[-1])
    program.fill(FIRST)
    program.copy(None, buffer(1), HEAP)
    program.read(SECOND, buffer(1))
    assert verdicts(program.check(tmp_path)) == (count, 0)


def test_the_host_waits_for_a_copy_within_host_memory(program, tmp_path):
    program.fill(FIRST)
    program.copy(FIRST, PINNED + 64, PINNED, 64)
    program.read(SECOND)
    assert verdicts(program.check(tmp_path)) == (0, 0)


def test_another_processs_event_may_order_anything(program, tmp_path):
    program.call("cuIpcOpenEventHandle", 0xE)
    program.fill(FIRST)
    program.call("cuStreamWaitEvent", SECOND, 0xE)
    program.read(SECOND)
    assert verdicts(program.check(tmp_path)) == (0, 1)


def test_what_is_behind_kernels_that_signal_is_unseen(program, tmp_path):
    program.fill(FIRST)
    for stream in (FIRST, SECOND):
        program.kernel_in(stream, (SIGNAL, FLAG))
    program.read(SECOND)
    result = program.check(tmp_path)
    assert verdicts(result) == (0, 2)
    assert result.to_dict()["races"].items() >= {"unordered": 4, "unseen": 4}.items()


def test_a_pointer_of_unknown_use_is_unseen(program, tmp_path):
    program.fill(FIRST)
    program.kernel_in(SECOND, (UNKNOWN, HEAP))
    assert verdicts(program.check(tmp_path)) == (0, 1)


def test_without_code_or_arguments_kernels_are_unseen(program, tmp_path):
    program.fill(FIRST)
    program.kernel_in(SECOND, (READ, HEAP))
    assert (
        "code is not in the recording"
        in races(pushtrace.check(program.path(tmp_path)), "unseen")[0]["message"]
    )
    program.set(flags=program.header.flags | FileFlag.REDACTED)
    (note,) = races(pushtrace.check(program.path(tmp_path)), "unseen")
    assert "redacted" in note["message"]


@pytest.mark.parametrize(
    ("steps", "advice"),
    [
        ("order read back free", None),
        ("order read free", "cudaEventRecord(event, first_stream)"),
        ("free order read", "only after its last use"),
        ("read back free", "make its stream wait"),
        ("plain_free", "free it with cudaFreeAsync"),
        ("sync plain_free", None),
        ("free reuse read", None),
    ],
)
def test_memory_that_is_allocated_and_freed_in_streams(program, tmp_path, steps, advice):
    actions = {
        "order": lambda: program.order(FIRST, SECOND),
        "back": lambda: program.order(SECOND, FIRST),
        "read": lambda: program.read(SECOND, POOL),
        "free": lambda: program.call("cuMemFreeAsync", POOL, FIRST),
        "plain_free": lambda: program.call("cuMemFree_v2", POOL),
        "sync": lambda: program.call("cuStreamSynchronize", FIRST),
        "reuse": lambda: program.call("cuMemAllocAsync", POOL, BUFFER_BYTES, SECOND),
    }
    program.call("cuMemAllocAsync", POOL, BUFFER_BYTES, FIRST)
    program.fill(FIRST, POOL)
    for step in steps.split():
        actions[step]()
    result = program.check(tmp_path)
    assert [advice in each["message"] for each in races(result)] == [True] * bool(advice)
    assert not advice or advice in str(result)


def test_captured_calls_neither_run_nor_order(program, tmp_path):
    def body():
        program.order(FIRST, SECOND)
        program.kernel_in(SECOND, (WRITE, HEAP), is_captured=True)
        program.call("cuMemsetD8Async", HEAP, 0, 64, SECOND)
        program.order(SECOND, FIRST)

    write = program.fill(FIRST)
    program.capture(FIRST, body)
    read = program.read(SECOND)
    assert pairs(program.check(tmp_path)) == [(write, read)]


@pytest.mark.parametrize(("flags", "count"), [(1, 0), (0, 2)])
def test_a_graph_waits_for_and_records_external_events(program, tmp_path, flags, count):
    def body():
        program.call("cuStreamWaitEvent", FIRST, 0xA, flags)
        program.call("cuEventRecordWithFlags", 0xB, FIRST, flags)

    program.capture(FIRST, body)
    program.fill(SECOND, buffer(0))
    program.call("cuEventRecord", 0xA, SECOND)
    program.launch_graph(FIRST, [[(READ, buffer(0)), (WRITE, buffer(1))]])
    program.call("cuStreamWaitEvent", THIRD, 0xB)
    program.read(THIRD, buffer(1))
    assert verdicts(program.check(tmp_path)) == (count, 0)


def test_a_missing_edge_counts_each_launch(program, tmp_path):
    program.capture(FIRST)
    nodes = [[(WRITE, HEAP)], [(WRITE, HEAP)], [(READ, HEAP)]]
    first, *_ = (program.launch_graph(FIRST, nodes, [(0, 1), (0, 2)], uploads=not each) for each in range(4))
    (race,) = races(program.check(tmp_path))
    assert (race["other_call"], race["call"], race["details"]["count"]) == (first, first, 4)
    assert "lacks an edge" in race["message"]
    assert re.findall(r"kernel (\d) of a graph's launch", race["message"]) == ["2", "3"]


def test_a_graphs_kernel_has_the_line_that_captured_it(program, tmp_path):
    program.stack(1, ("python", "train.py", 12, "step"))
    program.launch(kernel="kernel")
    program.capture(FIRST, lambda: program.kernel_in(FIRST, is_captured=True, stack=1))
    program.launch_graph(FIRST, [[(WRITE, HEAP)], [(READ, HEAP)]])
    (race,) = races(program.check(tmp_path))
    assert race["message"].count("kernel was put in the graph at train.py:12") == 1


def test_work_that_nothing_waits_for_races_with_a_launch_many_batches_later(program, tmp_path, monkeypatch):
    monkeypatch.setattr("pushtrace.trace.reader.BATCH_BYTES", 0)
    program.call("cuMemAlloc_v2", POOL, BUFFER_BYTES)
    write = program.fill(FIRST, POOL)
    launches = [program.kernel_in(SECOND, (READ, POOL if index == 500 else HEAP)) for index in range(600)]
    result = program.check(tmp_path)
    assert pairs(result) == [(write, launches[500])]
    assert result.to_dict()["races"]["unordered"] == 601


def pause(program):
    program.pause()
    program.pause(False)


def lose_entries(program):
    program.set(lost=1)
    program.skip(1)


def lose_call(program):
    program.set(lost=1, flags=program.header.flags | FileFlag.FULL)
    program.calls += 1


def trim_call(program):
    program.set(flags=program.header.flags | FileFlag.TRIMMED)
    program.calls += 1


@pytest.mark.parametrize("gap", [pause, lose_entries, lose_call, trim_call])
def test_a_gap_may_hold_any_wait_and_hides_no_later_race(program, tmp_path, gap):
    program.fill(FIRST)
    gap(program)
    program.read(SECOND)
    write, read = program.kernel_in(FIRST, (WRITE, buffer(1))), program.read(SECOND, buffer(1))
    assert pairs(program.check(tmp_path)) == [(write, read)]


def race_in_three_ways(program):
    """Return the pairs with the legacy stream, with a pageable upload, and between two other streams."""
    for _ in range(100):
        program.fill(FIRST, buffer(4))
    program.call("cuMemcpy", buffer(3), PINNED, 4, sends=[streams.inline_write(buffer(3), bytes(4))])
    program.read(THIRD, buffer(3))
    return [
        (program.fill(FIRST), program.read(LEGACY)),
        (program.copy(None, buffer(1), PAGEABLE), program.read(THIRD, buffer(1))),
        (program.kernel_in(FIRST, (WRITE, buffer(2))), program.read(SECOND, buffer(2))),
    ]


@pytest.mark.parametrize("keeps_all", [True, False])
def test_a_flight_recorder_uses_its_streams_and_allocations_if_it_has_all(program, tmp_path, keeps_all):
    program.ring_size = 8 << 10
    program.set(flags=program.header.flags | FileFlag.KEEPS_RESOURCES * keeps_all)
    expected = race_in_three_ways(program)
    result = program.check(tmp_path)
    assert pairs(result) == (expected if keeps_all else expected[-1:])
    assert ("streams whose creation" in str(result)) != keeps_all


def test_trim_keeps_what_races_need(program, tmp_path):
    expected = race_in_three_ways(program)[:2]
    calls = f"{expected[0][0] - 2}-{expected[1][1]}"
    arguments = [str(program.path(tmp_path / "all")), "-o", str(tmp_path / "part"), "--calls", calls]
    assert CliRunner().invoke(trim, arguments).exit_code == 0
    assert pairs(pushtrace.check(tmp_path / "part")) == expected


@pytest.mark.parametrize(("value", "count"), [(1, 1), (2, 0)])
@pytest.mark.parametrize("direction", [1, -1])
def test_bare_files_are_ordered_by_their_semaphores(value, count, direction):
    upload = (
        streams.report_semaphore(FLAG, 1)
        + streams.engine_copy(PINNED, HEAP, 64)
        + streams.report_semaphore(FLAG, 2)
    )
    use = streams.host_semaphore(FLAG, value) + streams.engine_copy(HEAP, POOL, 64)
    found = races(pushtrace.check(*[upload, use][::direction], arch="hopper"))
    assert [each["address"] for each in found] == [HEAP] * count

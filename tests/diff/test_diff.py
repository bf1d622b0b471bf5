"""What `diff` must ignore, and what it must not."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import pushtrace
from pushtrace.errors import PushtraceError
from pushtrace.trace import reader
from pushtrace.trace.layout import FileFlag
from pushtrace.trace.reader import open_run
from pushtrace.trace.selection import Selection
from pushtrace.verbs.diff.comparison import compare_files, compare_recordings, compare_steps
from pushtrace.verbs.diff.sides import WANT
from pushtrace.verbs.diff.text import diff_lines
from tests import streams
from tests.model import built
from tests.model.built import HEAP, PROGRESS
from tests.trace.builder import BLOCK, COPY_CHANNEL, Builder, launch_commands, sample

CORPUS = Path(pushtrace.__file__).parent / "corpus" / "recordings"
SET_SPA_VERSION, SET_TRAP_HANDLER_A = 0x310, 0x25F8
MARKER = streams.report_semaphore(PROGRESS, 9)
WAIT = streams.host_semaphore(PROGRESS, 9)


def commands(width=7, *, shift=0, arguments=b"", **fields):
    bank, address = streams.BANK_ADDRESS + shift, streams.QMD_ADDRESS + shift
    qmd = streams.hopper_qmd(
        (width, 1, 1),
        BLOCK,
        bank=bank,
        release=PROGRESS + shift,
        program=streams.CODE_ADDRESS + shift,
        **fields,
    )
    return (
        streams.inline_write(bank, bytes(streams.HOPPER_ARGUMENTS_OFFSET))
        + streams.inline_write(bank + streams.HOPPER_ARGUMENTS_OFFSET, arguments or b"abcd")
        + streams.inline_write(address, qmd.encode())
        + streams.schedule(address)
        + streams.report_semaphore(PROGRESS + shift, shift)
    )


def launch(builder, *segments, width=7, kernel="scale", channel=1, **options):
    call = builder.begin_launch(width, kernel, **options)
    for data in segments or [commands(width)]:
        builder.entry(data, call, channel=channel)
    builder.end(call)


def launches(*segments, mode="trap", **options):
    builder = Builder(mode, **options)
    for data in segments:
        launch(builder, data)
    return builder


def copying(*segments, api="cuMemcpyAsync"):
    builder = Builder("trap")
    builder.call(api, sends=segments)
    return builder


def by_threads(*calls):
    """Each is a thread and a grid's width."""
    builder = Builder("trap")
    for thread, width in calls:
        builder.launch(width, thread=thread)
    return builder


def details(change):
    return {name: list(pairs) for (_, name), pairs in change.details.items()}


def run(*arguments):
    command = [sys.executable, "-m", "pushtrace", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


@pytest.fixture
def compare(tmp_path):
    def compare(a, b, *selection, **options):
        sides = [open_run(a.write(tmp_path / "a")), open_run(b.write(tmp_path / "b"))]
        return compare_recordings(*sides, *selection, **options)

    return compare


def test_addresses_counters_channels_threads_and_data_are_ignored(compare):
    b = Builder("trap", pid=200)
    for _ in range(3):
        b.call("cuCtxGetCurrent")
    launch(b, commands(shift=0x10_0000, arguments=b"wxyz"), channel=2, thread=77)
    assert compare(launches(commands()), b).verdict == "same"


def test_timing_waits_are_ignored_unless_asked_for(compare):
    b = Builder("trap")
    launch(b, MARKER, WAIT + commands())
    b.call("cuStreamSynchronize", sends=[MARKER])
    a = launches(commands())
    a.call("cuStreamSynchronize")
    assert compare(a, b).verdict == "same"
    assert compare(a, b, keeps_waits=True).verdict == "different"


def test_other_waits_and_an_events_signal_are_compared(compare):
    exact_wait = streams.host_semaphore(HEAP, 1, streams.ACQUIRE)
    assert compare(launches(commands()), launches(exact_wait + commands())).verdict == "different"
    (change,) = compare(Builder("trap"), copying(MARKER, api="cuEventRecord")).changes
    assert (change.kind, change.apis) == ("added", {"cuEventRecord": 1})


def test_a_small_copy_that_waits_its_turn_is_the_same_copy(compare):
    opening = streams.inline_write(HEAP, bytes(256))[: -4 - 256]
    by_macro = opening + streams.increment_once(streams.COMPUTE, streams.CALL_MME_MACRO + 8, 0x7F, 0x1000, 64)
    assert compare(copying(streams.inline_write(HEAP, bytes(256))), copying(by_macro)).verdict == "same"
    assert compare(copying(streams.inline_write(HEAP, bytes(260))), copying(by_macro)).verdict == "different"


def test_a_calls_entries_may_come_in_any_order(compare):
    parts = streams.engine_copy(HEAP, HEAP + 64, 64), streams.inline_write(HEAP, b"data")
    assert compare(copying(*parts), copying(*reversed(parts))).verdict == "same"


def test_threads_may_race_and_a_pool_may_share_out_its_work(compare):
    a = by_threads((1, 1), (1, 2), (2, 3), (2, 4))
    assert compare(a, by_threads((8, 3), (9, 1), (8, 4), (9, 2))).verdict == "same"
    assert compare(a, by_threads((8, 4), (9, 3), (7, 2), (9, 1))).verdict == "same"


def test_two_threads_of_a_pool_that_get_the_same_work_by_chance_have_no_order(compare):
    a = by_threads((1, 1), (1, 2), (2, 1), (2, 1), (3, 2), (3, 2))
    assert compare(a, by_threads((7, 2), (7, 1), (8, 1), (8, 1), (8, 2), (9, 2))).verdict == "same"
    own = (4, 3), (4, 4)
    b = by_threads((7, 2), (7, 1), (8, 1), (8, 1), (8, 2), (9, 2), *reversed(own))
    a = by_threads((1, 1), (1, 2), (2, 1), (2, 1), (3, 2), (3, 2), *own)
    assert [(change.kind, change.count) for change in compare(a, b).changes] == [("reordered", 1)]


def test_either_thread_may_upload_the_code(compare):
    a, b = Builder("trap"), Builder("trap")
    for builder, first, second in ((a, 1, 2), (b, 2, 1)):
        launch(builder, *built.code_upload(streams.CODE_ADDRESS), commands(first), width=first, thread=first)
        launch(builder, width=second, thread=second)
    assert compare(a, b).verdict == "same"


def test_entries_that_the_relay_could_not_attribute_still_match(compare):
    b = Builder("relay")
    calls = [b.begin_launch(7, thread=thread) for thread in (1, 2)]
    for _ in calls:
        b.entry(launch_commands(7))
    for call in calls:
        b.end(call)
    assert compare(by_threads((1, 7), (2, 7)), b).verdict == "same"
    assert compare(by_threads((1, 7), (2, 8)), b).verdict == "different"


@pytest.mark.parametrize("others", [(), ((2, 5),)])
def test_a_threads_own_order_matters(compare, others):
    a, b = by_threads((1, 1), (1, 2), (1, 3), *others), by_threads(*others, (1, 1), (1, 3), (1, 2))
    assert [(change.kind, change.count) for change in compare(a, b).changes] == [("reordered", 1)]


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        (commands(8), {"launch grid": [((7, 1, 1), (8, 1, 1))]}),
        (commands(REGISTER_COUNT=40), {"launch registers": [(0, 40)]}),
        (commands(SHARED_MEMORY_SIZE=2048), {"launch shared_bytes": [(0, 2048)]}),
        (commands(BARRIER_COUNT=2), {"BARRIER_COUNT": [(0, 2)]}),
    ],
    ids=["grid", "registers", "shared", "field"],
)
def test_one_changed_launch_is_found_among_many(compare, changed, expected):
    same = [commands()] * 20
    (change,) = compare(launches(*same, commands(), *same), launches(*same, changed, *same)).changes
    assert details(change) == expected
    assert [(a.call, b.call) for a, b in change.examples] == [(21, 21)]


def test_a_qmd_that_runs_no_kernel_is_compared_too(compare):
    def empty(**fields):
        qmd = streams.hopper_qmd((0, 0, 0), **fields)
        return streams.inline_write(built.GRAPH_QMDS, qmd.encode()) + streams.schedule(built.GRAPH_QMDS)

    a, b = (launches(empty() + commands(), empty(QMD_GROUP_ID=group) + commands()) for group in (0, 3))
    (change,) = compare(a, b).changes
    assert details(change) == {"QMD_GROUP_ID of the empty QMD": [(0, 3)]}


def test_an_extra_and_a_missing_launch(compare):
    a, b = by_threads((1, 1), (1, 2), (1, 3)), by_threads((1, 1), (1, 9), (1, 2), (1, 3))
    (added,) = compare(a, b).changes
    assert (added.kind, added.count, added.examples[0][1].call) == ("added", 1, 2)
    (removed,) = compare(b, a).changes
    assert (removed.kind, removed.count, removed.examples[0][0].call) == ("removed", 1, 2)


def test_a_copy_that_moved_to_the_engine(compare):
    b = Builder("trap")
    b.call("cuMemcpyAsync", sends=[streams.engine_copy(HEAP + 4096, HEAP, 64)], channel=COPY_CHANNEL)
    (change,) = compare(copying(streams.inline_write(HEAP, bytes(64))), b).changes
    assert details(change)["copy engine"] == [("inline", "copy")]


def test_a_graph_that_became_separate_launches(compare):
    a = copying(built.chain(*[streams.CODE_ADDRESS] * 3), built.start_graph(), api="cuGraphLaunch")
    changes = compare(a, by_threads((1, 1), (1, 2), (1, 3))).changes
    assert [(change.kind, change.apis, details(change)["launches"]) for change in changes] == [
        ("added", {"cuLaunchKernel": 3}, [(0, 1)]),
        ("removed", {"cuGraphLaunch": 1}, [(3, 0)]),
    ]


def test_a_changed_set_up_method(compare):
    def set_up(version, handler):
        methods = ((SET_SPA_VERSION, version), (SET_TRAP_HANDLER_A, handler))
        return copying(b"".join(streams.incrementing(1, *method) for method in methods), api="cuModuleLoad")

    assert compare(set_up(0x900, 1), set_up(0x900, 2)).verdict == "same"
    (change,) = compare(set_up(0x900, 1), set_up(0x901, 1)).changes
    assert details(change) == {"SET_SPA_VERSION.MINOR": [(0, 1)]}


def test_one_cause_is_one_change(compare):
    extra = streams.inline_write(streams.BANK_ADDRESS + 8, bytes(8))
    a, b = Builder("trap"), Builder("trap")
    for width in range(1, 30):
        launch(a, width=width, kernel=f"k{width}\x1b[2J")
        launch(b, commands(width) + extra, width=width, kernel=f"k{width}\x1b[2J")
    comparison = compare(a, b)
    assert [(change.count, change.bytes) for change in comparison.changes] == [(29, 29 * 44)]
    text = "\n".join(diff_lines(comparison))
    assert "bytes: +44 each" in text
    assert "inline write +1" in text
    assert "\x1b" not in text


def test_kernels_that_differ_late_in_their_names_are_told_apart(compare):
    template = "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_41{}I{}EEEEviT0_"
    a, b = Builder("trap"), Builder("trap")
    launch(a, kernel=template.format("AFunctorWithANameThatFillsMostOfTheLine00", "f"))
    launch(b, kernel=template.format("AFunctorWithANameThatFillsMostOfTheLine00", "d"))
    text = "\n".join(diff_lines(compare(a, b)))
    assert "<float>" in text
    assert "<double>" in text


def test_doorbells_are_compared_only_if_both_observed_them(compare):
    def rung(mode, rings):
        builder = Builder(mode)
        call = builder.begin("cuMemcpyAsync")
        builder.entry(streams.inline_write(HEAP, b"data"), call)
        builder.entry(streams.inline_write(HEAP, b"data"), call, rings=rings)
        builder.end(call)
        return builder

    (change,) = compare(rung("trap", True), rung("trap", False)).changes
    assert details(change) == {"doorbells": [(2, 1)]}
    assert compare(rung("trap", False), rung("relay", True)).verdict == "same"


def test_a_driver_without_calls_is_matched_by_its_work(compare):
    b = Builder("trap")
    b.entry(commands(BARRIER_COUNT=1))
    (change,) = compare(launches(commands()), b).changes
    assert (change.kind, details(change)["BARRIER_COUNT"]) == ("changed", [(0, 1)])


def test_processes_are_paired_by_rank(tmp_path):
    for folder, pids in (("a", (10, 11)), ("b", (21, 20))):
        for rank, pid in enumerate(pids):
            launches(commands(rank + 1), pid=pid, rank=rank).write(tmp_path / folder)
    assert compare_recordings(open_run(tmp_path / "a"), open_run(tmp_path / "b")).verdict == "same"
    launches(commands(), pid=22, rank=2).write(tmp_path / "b")
    comparison = compare_recordings(open_run(tmp_path / "a"), open_run(tmp_path / "b"))
    assert [change.examples[0][1].pid for change in comparison.changes] == [22]


def test_a_selection_applies_to_both_sides(compare):
    a, b = launches(commands(), commands(2)), launches(commands(), commands(3))
    assert compare(a, b, Selection(calls=range(1, 2))).verdict == "same"
    assert compare(a, b, Selection(calls=range(2, 3))).verdict == "different"
    with pytest.raises(PushtraceError, match="matches no commands"):
        compare(a, b, Selection(kernel="absent"))


def test_steps(tmp_path):
    builder = Builder("trap")
    for name, width in (("step 0", 7), ("step 1", 7), ("step 2", 8), ("test", 7), ("test", 9)):
        builder.mark("push", name)
        launch(builder, width=width)
        builder.mark("pop")
    recording = open_run(builder.write(tmp_path))
    pairs = (("0", "1"), ("0", "2"), ("step 1", "test#0"), ("step *#1", "4"))
    assert [compare_steps(recording, *pair).verdict for pair in pairs] == ["same", "different"] * 2
    for step, problem in (("5", "there is no step"), ("test", "2 steps are named")):
        with pytest.raises(PushtraceError, match=problem):
            compare_steps(recording, "0", step)
    assert run("diff", tmp_path, "--steps", "1,2")[0] == 1


def test_bare_files():
    def verdict_and_changes(a, b):
        comparison = compare_files(("a", a), ("b", b), "hopper")
        return comparison.verdict, comparison.changes

    first, last = commands(1), commands(3)
    whole = first + commands(2) + last
    assert verdict_and_changes(whole, commands(1, shift=1 << 20) + commands(2) + last)[0] == "same"
    (change,) = verdict_and_changes(whole, first + commands(5) + last)[1]
    assert (details(change), change.examples[0][0].offset) == (
        {"launch grid": [((2, 1, 1), (5, 1, 1))]},
        len(first),
    )
    assert [change.kind for change in verdict_and_changes(whole, first + last)[1]] == ["removed"]
    assert [change.kind for change in verdict_and_changes(first + last, last + first)[1]] == ["reordered"]
    assert verdict_and_changes(whole[:-4], whole[:-4])[0] == "unknown"


@pytest.mark.parametrize(
    ("flaw", "reason"), [("lost", "lost"), ("killed", "incomplete"), ("cut", "cut short")]
)
def test_it_never_says_same_of_what_is_not_whole(tmp_path, flaw, reason):
    builder = sample()
    builder.set(lost=int(flaw == "lost"))
    if flaw == "killed":
        builder.set(flags=builder.header.flags & ~FileFlag.EXITED)
    path = builder.write(tmp_path, builder.raw()[:-8] if flaw == "cut" else None)
    status, output, errors = run("diff", path, path, "--json")
    document = json.loads(output)
    assert (status, document["same"], document["verdict"]) == (2, False, "unknown")
    assert reason in errors


def test_redaction_changes_nothing(tmp_path):
    builder = sample()
    builder.call("cuModuleLoad", sends=[streams.incrementing(1, streams.LOAD_MME_INSTRUCTION_RAM, 0x1234)])
    launch(builder)
    builder.write(tmp_path / "a")
    assert run("trim", tmp_path / "a", "-o", tmp_path / "b", "--redact")[0] == 0
    status, output, _ = run("diff", tmp_path / "a", tmp_path / "b")
    verdict = (
        "same, but the code of 3 kernels was not compared: redaction blanks it, so compare the originals"
    )
    assert (status, output.splitlines()[0]) == (0, verdict)


def test_bare_files_share_the_memory_that_is_given(tmp_path):
    places = streams.QMD_ADDRESS, streams.QMD_ADDRESS + 0x200
    memory = {at: streams.hopper_qmd((width, 1, 1), BLOCK).encode() for width, at in enumerate(places, 1)}
    a, b = map(streams.schedule, places)
    with pytest.raises(PushtraceError, match="not recorded"):
        pushtrace.diff(a, b, arch="hopper")
    assert pushtrace.diff(a, a, arch="hopper", memory=memory).same
    assert "launch grid: 1×1×1 → 2×1×1" in str(pushtrace.diff(a, b, arch="hopper", memory=memory))

    for name, data in (("a", a), ("b", b), *memory.items()):
        (tmp_path / str(name)).write_bytes(data)
    options = [f"--memory={at:#x}={tmp_path / str(at)}" for at in places]
    assert run("diff", tmp_path / "a", tmp_path / "b", "--arch", "hopper", *options)[0] == 1
    status, _, errors = run("diff", tmp_path / "a", tmp_path / "b", *options)
    assert (status, "add --arch" in errors) == (2, True)


def test_the_kernels_of_a_conditional_node_count_among_those_without_code():
    path = Path(__file__).parents[1] / "frozen" / "v1" / "conditional_graph.pushtrace"
    ops = [op for op in pushtrace.dump(path) if op["op"] in ("launch", "conditional") and not op["internal"]]
    launched, every = {op["kernel"] for op in ops if op["op"] == "launch"}, {op["kernel"] for op in ops}
    assert pushtrace.diff(path, path).to_dict()["kernels_without_code"] == len(every) > len(launched)


def test_the_size_of_batches_changes_nothing(monkeypatch):
    plain, profiled = (CORPUS / name for name in ("pytorch-training", "pytorch-profiled"))
    whole = pushtrace.diff(plain, profiled).to_dict()
    monkeypatch.setattr(reader, "BATCH_BYTES", 1)
    assert sum(1 for _ in open_run(plain).processes[0].batches(WANT)) > 10
    assert pushtrace.diff(plain, profiled).to_dict() == whole


def test_the_command_line(tmp_path):
    a, b = by_threads((1, 7)).write(tmp_path / "a"), Builder("relay")
    b.launch(8)
    b = b.write(tmp_path / "b")
    status, output, _ = run("diff", a, b, "--json")
    document = json.loads(output)
    assert (status, document["a"]["entries"], document["a"]["doorbells"]) == (1, 1, None)
    assert document["changes"][0]["details"][0]["values"] == [{"a": [7, 1, 1], "b": [8, 1, 1], "count": 1}]
    (bare := tmp_path / "launch.bin").write_bytes(commands())
    assert run("diff", bare, bare, "--arch", "hopper")[0] == 0
    for arguments in (
        [a],
        [a, b, "--steps", "1,2"],
        [a, "--steps", "1"],
        [a, bare],
        [a, tmp_path / "absent"],
    ):
        status, _, errors = run("diff", *arguments)
        assert (status, len(errors.splitlines())) == (2, 1)

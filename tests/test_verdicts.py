"""`same`, `no findings` and the totals are promises. These tests use only the public API and the verbs."""

from collections import Counter
from pathlib import Path
from unittest import mock

import pytest

import pushtrace
from pushtrace import PushtraceError
from pushtrace.trace import layout
from pushtrace.trace.signature import Kind
from tests import streams
from tests.cli.runner import run_in_process as run
from tests.model import built
from tests.trace import builder
from tests.trace.builder import BLOCK, Builder

pytestmark = pytest.mark.filterwarnings("ignore::pushtrace.PushtraceWarning")

REAL = Path(__file__).parent / "export" / "data" / "plain.pushtrace"
CODE = streams.CODE_ADDRESS
ILLEGAL_ADDRESS = 700
APIS = {
    "cuStreamWaitEvent": (Kind.OTHER, "stream:stream event:handle flags:u32"),
    "cuEventSynchronize": (Kind.WAIT, "event:handle"),
    "cuEventQuery": (Kind.WAIT, "event:handle"),
    "cuCtxSynchronize": (Kind.WAIT, ""),
    "cuFuncLoad": (Kind.OTHER, "function:kernel"),
    "cuGraphUpload": (Kind.OTHER, "executable:handle stream:stream"),
}
SCRIPT_APIS = {
    "record": "cuEventRecord",
    "wait": "cuStreamWaitEvent",
    "sync": "cuStreamSynchronize",
    "event_sync": "cuEventSynchronize",
    "poll": "cuEventQuery",
    "context_sync": "cuCtxSynchronize",
}
PIPELINE = "a 1; record 8 1; b 1; record 9 1; wait 2 9; c 2; sync 2; event_sync 8; context_sync"


@pytest.fixture(autouse=True)
def _more_apis():
    with mock.patch.dict(builder.APIS, APIS):
        yield


def launch_commands(code=CODE):
    qmd = streams.hopper_qmd((7, 1, 1), BLOCK, program=code)
    return streams.inline_write(streams.QMD_ADDRESS, qmd.encode()) + streams.schedule(streams.QMD_ADDRESS)


def upload(address, code):
    return [streams.inline_write(address, code), streams.invalidate_instructions()]


def launch(program, kernel="scale", stream=0, *, code=CODE, sends=None, result=0, **options):
    call = program.begin_launch(7, kernel, stream, **options)
    for data in [launch_commands(code)] if sends is None else sends:
        program.entry(data, call, flags=options.get("flags", 0))
    program.end(call, result)


def play(script, program=None, *, handles=0x100, thread=1):
    """Each step is a kernel or a call, with its streams and events. 0 is the default stream."""
    program = program or Builder("trap")
    for name, *numbers in map(str.split, script.split(";")):
        arguments = [int(each) and handles + int(each) for each in numbers]
        if name in SCRIPT_APIS:
            program.call(SCRIPT_APIS[name], *arguments, thread=thread)
        else:
            launch(program, name, *arguments, thread=thread)
    return program


def in_steps(*fills, program=None):
    program = program or Builder("trap")
    for number, fill in enumerate(fills):
        program.mark("push", f"step {number}")
        fill(program)
        program.mark("pop")
    return program


def kinds(result):
    return [(change["kind"], change["apis"][0]["api"]) for change in result.changes]


@pytest.fixture
def diff(tmp_path):
    return lambda a, b, **options: pushtrace.diff(a.write(tmp_path / "a"), b.write(tmp_path / "b"), **options)


@pytest.mark.parametrize(
    ("old", "new", "kind", "api"),
    [
        ("wait 2 9;", "", "removed", "cuStreamWaitEvent"),
        ("sync 2;", "", "removed", "cuStreamSynchronize"),
        ("event_sync 8;", "", "removed", "cuEventSynchronize"),
        ("; context_sync", "", "removed", "cuCtxSynchronize"),
        ("c 2;", "c 2; sync 1;", "added", "cuStreamSynchronize"),
        ("wait 2 9", "wait 2 8", "changed", "cuStreamWaitEvent"),
        ("wait 2 9", "wait 1 9", "changed", "cuStreamWaitEvent"),
        ("record 9 1;", "", "changed", "cuStreamWaitEvent"),
        ("sync 2", "sync 1", "changed", "cuStreamSynchronize"),
        ("event_sync 8", "event_sync 9", "changed", "cuEventSynchronize"),
        ("c 2", "c 1", "changed", "cuLaunchKernel"),
        ("c 2", "c 0", "changed", "cuLaunchKernel"),
        ("wait 2 9; c 2", "c 2; wait 2 9", "reordered", None),
    ],
)
def test_a_change_in_how_work_is_ordered_is_a_difference(diff, tmp_path, old, new, kind, api):
    changed = PIPELINE.replace(old, new)
    steps = in_steps(lambda p: play(PIPELINE, p), lambda p: play(changed, p, handles=0x200))
    for result in (
        diff(play(PIPELINE), play(changed)),
        pushtrace.diff(steps.write(tmp_path / "steps"), steps=(0, 1)),
    ):
        assert not result.same
        assert {found for found, _ in kinds(result)} == {kind}
        assert api is None or (kind, api) in kinds(result)
    assert run("diff", tmp_path / "a", tmp_path / "b").status == 1


def test_handles_pooled_events_and_polls_are_no_difference(diff):
    other = PIPELINE.replace("8", "5").replace("sync 2;", "poll 9; poll 9; sync 2; poll 5;")
    assert diff(play(PIPELINE), play(other, handles=0x900)).same


def test_waits_with_no_work_between_them_may_come_in_any_order(diff):
    assert diff(play("a 1; b 2; sync 1; sync 2"), play("a 1; b 2; sync 2; sync 1")).same


@pytest.mark.parametrize("place", [1, 2, 3])
def test_a_wait_that_moves_among_repeats_does_not_move_the_work(diff, place):
    def script(waiting):
        steps = ["a 1; a 1; b 1; b 1; c 1"] * 5
        steps[waiting] = f"sync 1; {steps[waiting]}"
        return "; ".join(steps)

    (change,) = diff(play(script(0)), play(script(place))).changes
    assert (change["kind"], change["apis"]) == ("reordered", [{"api": "cuStreamSynchronize", "count": 1}])


def test_threads_may_reach_their_streams_in_any_order(diff):
    scripts = {1: PIPELINE, 2: PIPELINE, 3: "d 1; sync 1"}
    a, b = Builder("trap"), Builder("trap")
    for program, threads in ((a, (1, 2, 3)), (b, (3, 2, 1))):
        for thread in threads:
            play(scripts[thread], program, handles=thread << 8, thread=thread)
    assert diff(a, b).same


def test_a_stream_that_no_longer_waits_for_the_default_one_is_a_difference(diff):
    a, b = Builder("trap"), Builder("trap")
    for flags, program in enumerate((a, b)):
        program.call("cuStreamCreate", 0x101, flags)
        play("a 0; b 1", program)
    assert "stream 1 → non-blocking stream 1" in str(diff(a, b))


def test_a_wait_that_a_bare_file_lacks_is_a_difference():
    wait = streams.host_semaphore(built.PROGRESS, 5)
    assert not pushtrace.diff(wait + launch_commands(), launch_commands(), arch="hopper").same


def machine_code(address, constant=1):
    """It loads an address inside itself in halves, calls that in both encodings, and loads a constant."""
    target = address + 0x40
    moves = [0x7802 | value << 32 for value in (target & 0xFFFF_FFFF, target >> 32, constant)]
    calls = [0x7943 | target << 32, 0x7943 | (target >> 2 & 0xFF) << 16 | target >> 10 << 34]
    return b"".join((each | 1 << 110).to_bytes(16, "little") for each in [*moves, *calls, *[0x7918] * 3])


def with_code(address=CODE, constant=1):
    program = Builder("trap")
    program.call(
        "cuFuncLoad", program.kernel("scale"), sends=upload(address, machine_code(address, constant))
    )
    return in_steps(*[lambda p: launch(p, code=address)] * 2, program=program)


@pytest.mark.parametrize("selection", [{}, {"range": "step 1"}])
@pytest.mark.parametrize("moved", [0, 0x1_0020_0400])
def test_code_is_compared_without_its_addresses(diff, selection, moved):
    same = diff(with_code(), with_code(CODE + moved), **selection)
    assert (same.same, same.to_dict()["kernels_without_code"]) == (True, 0)
    (change,) = diff(with_code(), with_code(CODE + moved, constant=2), **selection).changes
    assert (list(change["kernels"]), change["details"][0]["name"]) == (["scale"], "code")


def test_steps_run_the_code_that_was_last_uploaded(tmp_path):
    program = with_code()
    program.call("cuFuncLoad", program.kernel("scale"), sends=upload(CODE, machine_code(CODE, 2)))
    path = in_steps(launch, program=program).write(tmp_path)
    assert pushtrace.diff(path, steps=(0, 1)).same
    assert not pushtrace.diff(path, steps=(1, 2)).same


def test_code_in_bare_files_is_compared():
    def file(address, constant):
        return b"".join(upload(address, machine_code(address, constant))) + launch_commands(address)

    assert pushtrace.diff(file(CODE, 1), file(CODE + 0x1000, 1), arch="hopper").same
    assert not pushtrace.diff(file(CODE, 1), file(CODE, 2), arch="hopper").same


def test_a_patch_inside_a_kernel_is_a_change_of_its_code(tmp_path):
    program = Builder("trap")
    program.call("cuFuncLoad", program.kernel("scale"), sends=upload(CODE, machine_code(CODE) * 2))
    in_steps(launch, program=program)
    program.call("cuModuleLoad", 5, sends=upload(CODE + 128, machine_code(CODE, 2)))
    path = in_steps(launch, program=program).write(tmp_path)
    assert "code: " in str(pushtrace.diff(path, steps=(0, 1)))


def with_large_kernel(size):
    """The copy engine uploads it, so the commands do not hold its code."""
    program = Builder("trap")
    sends = [streams.engine_copy(built.HEAP, CODE, size), streams.invalidate_instructions()]
    program.call("cuFuncLoad", program.kernel("scale"), sends=sends)
    return in_steps(launch, program=program)


def test_the_verdict_says_which_code_was_not_compared(diff):
    result = diff(with_large_kernel(1 << 17), with_large_kernel(1 << 17))
    verdict = "same, but the code of 1 kernel was not compared: record both runs with --code"
    assert (result.same, str(result).splitlines()[0]) == (True, verdict)
    assert "was not compared: redaction" in str(pushtrace.diff(REAL, REAL)).splitlines()[0]
    assert str(diff(with_code(), with_code())).splitlines()[0] == "same"


def test_code_that_is_not_recorded_is_compared_by_the_size_of_its_upload(diff):
    result = diff(with_large_kernel(1 << 17), with_large_kernel((1 << 17) + 128), range="step 0")
    assert "code upload bytes: 131,072 → 131,200" in str(result)
    assert "the code of 1 kernel was not compared" in str(result)


def test_flight_recordings_are_the_same_only_inside_their_windows(fake):
    short, long = (
        fake.record("launches", count, 1, options=["--ring-size", "64K"]).path for count in (500, 5000)
    )
    assert run("diff", short, long).status != 0
    answer = run("diff", long, long)
    assert (answer.status, "flight recorder dropped" in answer.stderr) == (2, True)
    launches = [call.number for call in pushtrace.open(long).calls() if call.kernel]
    assert run("diff", long, long, "--calls", f"{launches[-2]}-").status == 0


def never_opened():
    program = Builder("trap")
    program.pause()
    program.call("cuModuleLoad", 5, sends=upload(CODE, machine_code(CODE)), flags=layout.WHILE_PAUSED)
    launch(program, flags=layout.WHILE_PAUSED)
    return program


@pytest.mark.parametrize("make", [never_opened, Builder])
def test_a_recording_of_nothing_gets_no_all_clear(tmp_path, make):
    path = make().write(tmp_path)
    for arguments in (("diff", path, path), ("check", path), ("check", path, "--json")):
        answer = run(*arguments)
        assert (answer.status, len(answer.stderr.splitlines())) == (2, 1)
        assert not answer.stdout.startswith(("same", "no findings", '{"clean": true'))
    assert "No costly pattern" not in run("explain", path).stdout
    for ask in (pushtrace.check, lambda p: pushtrace.diff(p, p), lambda p: pushtrace.explain(p).patterns):
        with pytest.raises(PushtraceError):
            ask(path)


def test_a_capture_range_that_opened_can_be_the_same(diff):
    program = never_opened()
    program.pause(False)
    launch(program)
    assert diff(program, program).same


@pytest.mark.parametrize(
    "selection",
    [{"range": "typo"}, {"kernel": "typo"}, {"calls": 99}, {"thread": 9}, {"device": 3}, {"time": "50s-"}],
)
def test_a_selection_of_nothing_gets_no_all_clear(tmp_path, selection):
    path = play(PIPELINE).write(tmp_path)
    ((option, value),) = selection.items()
    assert run("check", path, f"--{option}", value).status == 2
    assert run("diff", path, path, f"--{option}", value).status == 2
    with pytest.raises(PushtraceError):
        pushtrace.check(path, **selection)
    with pytest.raises(PushtraceError):
        list(pushtrace.explain(path, **selection).patterns)


def test_empty_bare_files_get_no_all_clear():
    with pytest.raises(PushtraceError):
        pushtrace.check(b"", arch="hopper")
    with pytest.raises(PushtraceError):
        pushtrace.diff(b"", b"", arch="hopper")


@pytest.mark.parametrize("sends", [[], [streams.schedule(built.GRAPH_QMDS)]], ids=["no entry", "no QMD"])
def test_a_launch_that_was_not_seen_is_never_the_same(diff, sends):
    program = play("a 0")
    launch(program, sends=sends)
    with pytest.raises(PushtraceError, match="cannot be called the same"):
        diff(program, program)


def test_a_check_says_that_a_launch_left_no_commands(tmp_path):
    program = play("a 0")
    launch(program, sends=[])
    assert not pushtrace.check(program.write(tmp_path)).complete


@pytest.fixture
def graph_run(tmp_path):
    """`inner` runs twice in each of three graph launches and once alone, and `last` once in each."""
    program, inner, last = Builder("trap"), CODE + 0x1000, CODE + 0x2000
    program.call("cuStreamBeginCapture_v2", 5)
    launch(program, "inner", 5, sends=upload(inner, machine_code(inner)))
    launch(program, "inner", 5, sends=[])
    launch(program, "beside", 6)
    launch(program, "last", 5, sends=upload(last, machine_code(last)))
    program.call("cuStreamEndCapture", 5, 8)
    program.call("cuGraphUpload", 9, sends=[built.chain(inner, inner, last)])
    for _ in range(3):
        program.call("cuGraphLaunch", 9, sends=[built.start_graph()])
    launch(program, "inner", code=inner)
    launch(program, "failed", sends=[], result=ILLEGAL_ADDRESS)
    return program.write(tmp_path / "run")


def runs_of(stats):
    return {row["kernel"]: (row["count"], row["in_graphs"]) for row in stats.calls if row["kernel"]}


def test_stats_counts_each_time_that_a_kernel_ran(graph_run):
    stats = pushtrace.stats(graph_run, by="kernel")
    assert runs_of(stats) == {"inner": (7, 6), "last": (3, 3), "beside": (1, 0)}
    assert [sum(row[key] for row in stats.calls) for key in ("entries", "bytes")] == [
        stats.entries,
        stats.bytes,
    ]
    assert "last (3 in graphs)" in str(stats)


def test_the_counts_are_the_launches_of_a_real_run():
    ops = pushtrace.dump(REAL)
    launched = Counter(op["kernel"] for op in ops if op["op"] == "launch" and not op["internal"])
    runs = runs_of(pushtrace.stats(REAL, by="kernel"))
    assert {kernel: count for kernel, (count, _) in runs.items()} == launched
    assert any(in_graphs for _, in_graphs in runs.values())


def test_a_kernel_selection_chooses_the_graph_launches_that_ran_it(graph_run, tmp_path):
    def graph_launches(trace, **selection):
        return sum(
            call["api"] == "cuGraphLaunch" for call in pushtrace.dump(trace, level="calls", **selection)
        )

    assert (graph_launches(graph_run, kernel="last"), graph_launches(graph_run, kernel="beside")) == (3, 0)
    assert runs_of(pushtrace.stats(graph_run, by="kernel", kernel="last")) == {"last": (3, 3)}
    assert pushtrace.check(graph_run, kernel="last").to_dict()["launches"] == 9
    assert pushtrace.diff(graph_run, graph_run, kernel="last").to_dict()["a"]["launches"] == 9
    assert pushtrace.explain(graph_run, kernel="last").to_dict()["processes"][0]["graph_launches"] == 3
    assert run("trim", graph_run, "-o", tmp_path / "part", "--kernel", "last").status == 0
    assert graph_launches(tmp_path / "part") == 3


@pytest.mark.parametrize("by", ["kernel", "range", "line"])
def test_host_time_has_the_waits_and_counts_a_nested_call_once(tmp_path, by):
    program = Builder("trap")
    program.stack(1, ("python", "train.py", 12, "step"))
    launch(program, stack=1)
    outer = program.begin("cuStreamSynchronize", stack=1)
    nested = program.begin("cuCtxSynchronize", stack=1)
    program.ticks += 796 * 10**6
    program.end(nested)
    program.end(outer)
    record_type, flags, body = program.records[nested.place]
    *fixed, _ = layout.CALL.unpack_from(body)
    program.records[nested.place] = record_type, flags, layout.CALL.pack(*fixed, 1) + body[layout.CALL.size :]
    rows = pushtrace.stats(program.write(tmp_path), by=by).calls
    assert sum(row["host_ns"] for row in rows) // 10**6 == 796


@pytest.mark.parametrize("by", ["api", "kernel", "range"])
def test_a_run_of_polls_counts_each_poll_and_only_the_time_inside_them(tmp_path, by):
    program = play("poll 8")
    record_type, _, body = program.records[-1]
    program.records[-1] = record_type, layout.CALL_HAS_POLLS, body + layout.POLLS.pack(40, 300)
    (row,) = pushtrace.stats(program.write(tmp_path), by=by).calls
    assert (row["count"], row["host_ns"]) == (40, 300)


def test_the_code_that_record_kept_is_compared(fake, tmp_path):
    def recorded(constant):
        (tmp_path / "scale").write_bytes(machine_code(CODE, constant))
        steps = "open", "load=scale", "launch=2"
        return fake.record("script", *steps, env={"FAKE_CODE": tmp_path}).path

    first, again, changed = map(recorded, (1, 1, 2))
    result = pushtrace.diff(first, again)
    assert (result.same, result.to_dict()["kernels_without_code"]) == (True, 0)
    assert "code: " in str(pushtrace.diff(first, changed))


def test_a_capture_range_that_never_opened_gets_no_all_clear(fake):
    path = fake.record("script", "open", "launch=3", options=["--capture-range", "typo"]).path
    assert (run("diff", path, path).status, run("check", path).status) == (2, 2)

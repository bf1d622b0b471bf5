"""The rules by which relay's entries are attributed, one at a time."""

from collections.abc import Callable
from pathlib import Path

import pytest

from pushtrace.trace import layout
from tests import streams
from tests.trace.builder import Builder, OpenCall, launch_commands

COPY = streams.engine_copy(0x8000, 0x9000, 64)
RELEASE = streams.report_semaphore(0x5000, 1)

Verdict = tuple[str, list[OpenCall]]
Judge = Callable[..., Verdict]


@pytest.fixture
def builder() -> Builder:
    return Builder()


@pytest.fixture
def judge(builder: Builder, tmp_path: Path) -> Judge:
    """Sends an entry while the calls are open. Another follows, so that none of them depends on this one."""

    def verdict(data: bytes, *calls: OpenCall, ending: tuple[OpenCall, ...] = (), **options) -> Verdict:
        number = builder.entries
        builder.entry(data, **options)
        for call in ending:
            builder.end(call)
        builder.entry(RELEASE)
        for call in calls:
            builder.end(call)
        entry = list(builder.open(tmp_path).submissions())[number]
        named = [call.number for call in ([entry.call] if entry.call else entry.candidates)]
        return entry.attribution, [call for call in (*calls, *ending) if call.number in named]

    return verdict


def test_no_open_call(builder: Builder, judge: Judge) -> None:
    builder.launch()
    assert judge(RELEASE) == ("none", [])


def test_one_open_call(builder: Builder, judge: Judge) -> None:
    call = builder.begin("cuModuleLoad")
    assert judge(RELEASE, call) == ("alone", [call])


@pytest.mark.parametrize(("width", "channel"), [(3, 1), (7, 2)])
def test_a_lone_launch_is_not_given_anothers_kernel(builder: Builder, judge: Judge, width, channel) -> None:
    builder.launch(7, stream=0x10)
    call = builder.begin_launch(7, stream=0x10)
    assert judge(launch_commands(width), call, channel=channel) == ("ambiguous", [call])


def test_a_query_is_no_candidate(builder: Builder, judge: Judge) -> None:
    assert judge(RELEASE, builder.begin("cuCtxGetCurrent")) == ("none", [])


def test_the_inner_of_a_threads_calls(builder: Builder, judge: Judge) -> None:
    outer, inner = builder.begin_launch(), builder.begin("cuModuleLoad")
    assert judge(RELEASE, inner, outer) == ("alone", [inner])


def test_a_lone_wait_may_be_a_bystander(builder: Builder, judge: Judge) -> None:
    wait = builder.begin("cuStreamSynchronize")
    assert judge(RELEASE, wait) == ("ambiguous", [wait])


def test_a_wait_gives_way(builder: Builder, judge: Judge) -> None:
    wait, other = builder.begin("cuStreamSynchronize"), builder.begin("cuModuleLoad", thread=2)
    assert judge(RELEASE, wait, other) == ("evidence", [other])


def test_a_launch_is_known_by_its_shape(builder: Builder, judge: Judge) -> None:
    calls = [builder.begin_launch(width, thread=width) for width in (2, 3)]
    assert judge(launch_commands(3), *calls) == ("evidence", [calls[1]])


def test_equal_launches_are_ambiguous(builder: Builder, judge: Judge) -> None:
    calls = [builder.begin_launch(3, thread=thread) for thread in (1, 2)]
    assert judge(launch_commands(3), *calls) == ("ambiguous", calls)


def test_a_launch_sends_its_kernel_once(builder: Builder, judge: Judge) -> None:
    first = builder.begin_launch(3)
    builder.entry(launch_commands(3))
    second = builder.begin_launch(3, thread=2)
    assert judge(launch_commands(3), first, second) == ("evidence", [second])


def test_a_launch_takes_its_last_chance(builder: Builder, judge: Judge) -> None:
    first, second = (builder.begin_launch(3, thread=thread) for thread in (1, 2))
    assert judge(launch_commands(3), first, ending=(second,)) == ("evidence", [second])


def test_a_captured_launch_needs_no_entry(builder: Builder, judge: Judge) -> None:
    builder.call("cuStreamBeginCapture_v2", 0x50)
    first, second = (builder.begin_launch(3, thread=thread) for thread in (1, 2))
    assert judge(launch_commands(3), first, ending=(second,)) == ("ambiguous", [first, second])


@pytest.mark.parametrize("api", ["cuGraphLaunch", "cuLaunch"])
def test_a_launch_of_unknown_shape_rivals_a_match(builder: Builder, judge: Judge, api: str) -> None:
    calls = [builder.begin_launch(3), builder.begin(api, thread=2)]
    assert judge(launch_commands(3), *calls) == ("ambiguous", calls)


def test_a_copy_is_known_by_its_buffers(builder: Builder, judge: Judge) -> None:
    ours, other = (builder.begin("cuMemcpyAsync", dst, 0, 64, thread=dst) for dst in (0x9000, 0xA000))
    assert judge(COPY, ours, other) == ("evidence", [ours])


def test_a_memset_is_known_by_its_kernels_argument(builder: Builder, judge: Judge) -> None:
    memset, launch = (
        builder.begin("cuMemsetD32_v2", 0x7F00_1234_5600, 0, 99),
        builder.begin_launch(3, thread=2),
    )
    commands = streams.launch(arguments=(0x7F00_1234_5600).to_bytes(8, "little"))
    assert judge(commands, memset, launch) == ("evidence", [memset])


def test_an_event_call_sends_no_work(builder: Builder, judge: Judge) -> None:
    event, other = builder.begin("cuEventRecord"), builder.begin("cuModuleLoad", thread=2)
    assert judge(COPY, event, other) == ("evidence", [other])


@pytest.mark.parametrize("doubt", [None, "moved", "more streams than channels"])
def test_a_stream_keeps_its_channel(builder: Builder, judge: Judge, doubt: str | None) -> None:
    builder.launch(stream=0x10, channel=1)
    builder.launch(stream=0x20, channel=2)
    if doubt == "moved":
        builder.launch(stream=0x10, channel=3)
    elif doubt:
        for stream in (0x30, 0x40, 0x50):
            builder.call("cuStreamCreate", stream)
    calls = [builder.begin_launch(3, stream=stream, thread=stream) for stream in (0x10, 0x20)]
    expected = ("ambiguous", calls) if doubt else ("evidence", [calls[1]])
    assert judge(launch_commands(3), *calls, channel=2) == expected


@pytest.mark.parametrize(("width", "attribution"), [(3, "evidence"), (4, "ambiguous")])
def test_an_unseen_rival_leaves_only_a_match(builder: Builder, judge: Judge, width, attribution) -> None:
    call = builder.begin_launch(3)
    assert judge(launch_commands(width), call, flags=layout.ENTRY_UNSEEN_RIVAL) == (attribution, [call])

"""The text that is made a run at a time, against the text that is made a method at a time."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pushtrace.hw import runs
from pushtrace.hw.methods import ChannelDecoder
from pushtrace.hw.qmd import Qmd
from pushtrace.hw.runs import RunDecoder
from pushtrace.views import runs as views
from pushtrace.views.methods import method_lines
from tests import streams
from tests.hw.strategies import method_packet, seeded, word
from tests.streams import COMPUTE, QMD_ADDRESS, incrementing, non_incrementing

QMD = streams.hopper_qmd().data


def patched(index, value):
    return QMD[: 4 * index] + streams.words(value) + QMD[4 * index + 4 :]


def loose_write(address, length, lines, launch, data):
    """Unlike libcuda's, its length need not be its data's, and it may have lines or tiles."""
    return (
        incrementing(COMPUTE, streams.LINE_LENGTH_IN, length, lines, *divmod(address, 1 << 32))
        + incrementing(COMPUTE, streams.LAUNCH_DMA, launch)
        + load(data)
    )


def load(data):
    return non_incrementing(COMPUTE, streams.LOAD_INLINE_DATA, *memoryview(data).cast("I"))


def inline_qmd_words(first, count):
    return incrementing(COMPUTE, streams.SET_INLINE_QMD_ADDRESS_A + 8 + 4 * first, *range(count))


qmd = st.builds(patched, st.integers(0, 95), word)
address = st.sampled_from([QMD_ADDRESS, QMD_ADDRESS + 0x200])
near = st.sampled_from([0, 0, 0, 32, 252, 256, -4]).map(QMD_ADDRESS.__add__)
data = qmd | st.sampled_from([QMD[:200], QMD[200:], QMD[:4], b"\xff" * 16, b"\x01" * 20])
command = st.one_of(
    st.builds(lambda at, content: streams.inline_write(at, content) + streams.schedule(at), address, qmd),
    st.builds(streams.inline_write, near, data),
    st.builds(
        loose_write,
        near,
        st.sampled_from([384, 384, 0, 3, 200]),
        st.sampled_from([1, 1, 2]),
        st.sampled_from([0x41, 0x41, 0x40]),
        data,
    ),
    data.map(load),
    st.just(streams.immediate(COMPUTE, streams.LAUNCH_DMA, 0x41) + load(QMD)),
    address.map(streams.schedule),
    st.just(incrementing(COMPUTE, streams.SEND_PCAS_A, QMD_ADDRESS >> 8, 0)),
    st.builds(lambda at, content: streams.inline_qmd(at, Qmd("V04_00", content)), address, qmd),
    st.builds(inline_qmd_words, st.integers(0, 2), st.integers(0, 2)),
    method_packet,
    word.map(streams.words),
)


def assert_same(*segments, arch="hopper"):
    fast, slow = RunDecoder.for_arch(arch), ChannelDecoder.for_arch(arch)
    for segment in segments:
        lines = [line for block in views.text_blocks(fast, segment) for line in block.split("\n")]
        assert lines == list(method_lines(slow.decode(segment)))
        for state in ("unknown_methods", "no_op_words", "pending_words", "bindings"):
            assert getattr(fast, state) == getattr(slow, state)


@seeded
@given(st.lists(command, max_size=12).map(b"".join), st.data())
def test_any_commands_give_the_same_text(commands, choices):
    # A header joins a run only once it has been seen, and the scheduling shows what was written.
    commands = (commands + streams.schedule(QMD_ADDRESS)) * 3
    cut = 4 * choices.draw(st.integers(0, len(commands) // 4))
    assert_same(commands)
    assert_same(commands[:cut], commands[cut:])


@pytest.mark.parametrize("name", streams.SHARED_NAMES)
def test_libcudas_commands_give_the_same_text(name):
    assert_same(b"".join(segment.data for segment in streams.shared_segments(name)))


def test_forgetting_runs_and_texts_changes_nothing(monkeypatch):
    monkeypatch.setattr(runs, "_MOST_NODES", 20)
    monkeypatch.setattr(views, "_MOST_TEXTS", 10)
    launches = (streams.inline_write(QMD_ADDRESS, patched(16, n)) for n in range(200))
    assert_same(streams.schedule(QMD_ADDRESS).join(launches))


def test_a_repeated_launch_is_all_runs():
    launch = streams.inline_write(QMD_ADDRESS, QMD) + streams.schedule(QMD_ADDRESS)
    decoder = RunDecoder.for_arch("hopper")
    decoder.feed(launch)
    assert not any(isinstance(item, list) for item in decoder.decode_runs(launch * 3))

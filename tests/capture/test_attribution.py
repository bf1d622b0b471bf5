"""Which call sent each entry. `faithful` checks every entry against its tag: exact in trap, and never
wrong in relay. These tests make that hard, and check that relay does not just call everything ambiguous."""

import pytest

from tests.capture.checks import faithful
from tests.fake.runner import Fake


@pytest.mark.parametrize("channels", [16, 2], ids=["own_channels", "shared_channels"])
@pytest.mark.thread_sanitizer
def test_eight_threads(fake: Fake, mode: str, channels: int) -> None:
    capture = faithful(fake, "threads", 8, 100, mode=mode, env={"FAKE_COMPUTE_CHANNELS": channels})
    launches = capture.calls("cuLaunchKernel")
    assert (len(launches), len({call.thread for call in launches})) == (1600, 8)


def test_calls_that_overlap_nothing_are_never_ambiguous(fake: Fake, mode: str) -> None:
    launches = faithful(fake, "launches", 200, 3, mode=mode).calls("cuLaunchKernel")
    assert [len(call.submissions) for call in launches] == [1] * 600


@pytest.mark.thread_sanitizer
def test_no_lock_is_held_across_a_call(fake: Fake, mode: str) -> None:
    capture = faithful(fake, "overlap", "copy_waits_for_other_thread", mode=mode)
    copy, (write,) = capture.calls("cuMemcpyDtoHAsync_v2")[0], capture.calls("cuStreamWriteValue32_v2")
    assert copy.thread != write.thread
    assert copy.begin_ns < write.begin_ns < write.end_ns < copy.end_ns


def test_overlapping_calls_on_one_channel(fake: Fake, mode: str) -> None:
    capture = faithful(fake, "overlap", "launches_during_upload", mode=mode, env={"FAKE_COMPUTE_CHANNELS": 1})
    sent = capture.sent_by("cuLaunchKernel") + capture.sent_by("cuMemcpyHtoD_v2")
    assert (len(sent), len({each.channel.number for each in sent})) == (10, 1)


def test_overlapping_calls_on_known_channels_are_settled(fake: Fake, mode: str) -> None:
    capture = faithful(fake, "overlap", "launches_during_upload", mode=mode)
    assert [len(call.submissions) for call in capture.calls("cuLaunchKernel")] == [1] * 9


def test_a_call_inside_a_call(fake: Fake, mode: str) -> None:
    capture = faithful(fake, "overlap", "nested", mode=mode)
    launches, (upload,) = capture.calls("cuLaunchKernel"), capture.calls("cuMemcpyHtoD_v2")
    assert [call.depth - upload.depth for call in launches] == [0] * 4 + [1] * 5
    assert [len(call.submissions) for call in [upload, *launches]] == [1] * 10


@pytest.mark.thread_sanitizer
def test_entries_between_calls_belong_to_neither(fake: Fake, mode: str) -> None:
    capture = faithful(fake, "unprompted", "private_between_calls", mode=mode)
    assert [each.attribution for each in capture.sent_by(None)] == ["none"] * 100


def test_a_waiting_thread_is_not_blamed_for_anothers_private_entry(fake: Fake, mode: str) -> None:
    (entry,) = faithful(fake, "overlap", "private_launch_during_synchronize", mode=mode).sent_by(None)
    assert entry.call is None

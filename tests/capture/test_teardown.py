"""No work is stranded, and no alias survives, however memory and channels go away."""

import pytest

from tests.capture.checks import faithful, unharmed
from tests.fake.runner import Fake

TEARDOWNS = [
    "orderly",
    "free_channel",
    "free_group",
    "free_rings",
    "free_rings_from_heap",
    "free_usermode",
    "free_subdevice",
    "free_device",
    "free_client",
    "revoke_rings",
    "unmap_rings",
    "unmap_pushbuffer",
    "unmap_doorbell",
    "cover_rings",
    "cover_pushbuffer",
    "cover_doorbell",
]


@pytest.mark.parametrize("teardown", TEARDOWNS)
def test_contexts_destroyed_and_made_again(fake: Fake, mode: str, teardown: str) -> None:
    capture = faithful(fake, "teardown", "contexts", mode=mode, env={"FAKE_TEARDOWN": teardown})
    launches = capture.sent_by("cuLaunchKernel")
    assert (len(launches), len(capture.sent_by(None))) == (98, 4)
    assert len({each.channel.token for each in launches}) == 1
    assert len({each.channel.number for each in launches}) == 4


def test_a_doorbell_that_outlives_its_free_strands_no_work(fake: Fake, mode: str) -> None:
    capture = unharmed(
        fake, "teardown", "contexts", mode=mode, env={"FAKE_TEARDOWN": "fail_to_free_usermode"}
    )
    assert capture.recording.lost > 0


@pytest.mark.address_sanitizer
def test_a_new_channel_on_memory_that_stayed_mapped(fake: Fake, mode: str) -> None:
    capture = faithful(fake, "teardown", "channels", mode=mode)
    assert len(capture.process.channels) == 25
    assert len({each.channel.number for each in capture.sent_by("cuLaunchKernel")}) == 4


@pytest.mark.thread_sanitizer
def test_no_ioctl_overtakes_a_submission(fake: Fake, mode: str) -> None:
    capture = faithful(fake, "teardown", "ioctls", mode=mode)
    assert (len(capture.sent_by("cuLaunchKernel")), len(capture.sent_by(None))) == (200, 100)


@pytest.mark.thread_sanitizer
def test_contexts_come_and_go_while_threads_submit(fake: Fake, mode: str) -> None:
    capture = faithful(fake, "threads", 4, 200, "contexts", mode=mode)
    assert (len(capture.process.channels), len(capture.sent_by("cuLaunchKernel"))) == (80, 1600)

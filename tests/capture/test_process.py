"""Forking, stopping and ending, and what the recording says about the process."""

import signal
import socket
import stat

import pytest

from tests.capture.checks import (
    assert_true_attribution,
    faithful,
    fetched_streams,
    recorded_streams,
    unharmed,
)
from tests.fake.runner import Fake


@pytest.mark.parametrize("scenario", ["child_exits", "child_makes_ioctl"])
@pytest.mark.address_sanitizer
def test_a_forked_child_leaves_the_parents_channels_alone(fake: Fake, mode: str, scenario: str) -> None:
    capture = faithful(fake, "process", scenario, mode=mode)
    assert len(capture.sent_by("cuLaunchKernel")) == 200


def test_each_process_that_uses_the_gpu_has_its_own_file(fake: Fake, mode: str) -> None:
    processes = faithful(fake, "process", "both_use_the_gpu", mode=mode).recording.processes
    assert sorted(sum(call.api == "cuLaunchKernel" for call in each.calls()) for each in processes) == [5, 9]
    assert len({each.path for each in processes}) == 2


def test_work_survives_being_stopped(fake: Fake, mode: str) -> None:
    assert len(faithful(fake, "process", "stop_and_continue", mode=mode).sent_by("cuLaunchKernel")) == 250


@pytest.mark.parametrize("scenario", ["call_exit", "call_underscore_exit"])
@pytest.mark.thread_sanitizer
def test_work_in_flight_at_exit_reaches_the_gpu(fake: Fake, mode: str, scenario: str) -> None:
    assert len(faithful(fake, "process", scenario, mode=mode, status=7).sent_by("cuLaunchKernel")) == 100


def test_work_in_an_exit_handler(fake: Fake, mode: str) -> None:
    assert len(faithful(fake, "process", "work_in_exit_handler", mode=mode).sent_by("cuLaunchKernel")) == 6


def test_sigkill_leaves_a_readable_incomplete_recording(fake: Fake, mode: str) -> None:
    capture = unharmed(fake, "process", "be_killed", mode=mode, status=-signal.SIGKILL)
    assert not capture.recording.complete
    assert len(capture.calls("cuLaunchKernel")) == 100
    recorded = recorded_streams(capture.recording)
    for channel, fetched in fetched_streams(capture.run.log.entries).items():
        assert recorded[channel][: len(fetched)] == fetched
    assert_true_attribution(capture)


def test_errno_is_the_programs_own(fake: Fake, mode: str) -> None:
    assert faithful(fake, "errno", mode=mode).run.stdout.startswith("201 launches")


def test_the_recording_describes_the_process_and_is_private(fake: Fake, mode: str) -> None:
    capture = faithful(fake, "launches", 1, 1, mode=mode, env={"RANK": 3, "FAKE_DRIVER": "575.57.08"})
    process = capture.process
    assert (process.pid, process.rank) == (capture.run.log.entries[0].pid, 3)
    assert (process.host, process.driver) == (socket.gethostname(), "575.57.08")
    assert list(process.command) == [str(fake.build.program("launches")), "1", "1"]
    assert [stat.S_IMODE(path.stat().st_mode) for path in capture.run.path.iterdir()] == [0o600]

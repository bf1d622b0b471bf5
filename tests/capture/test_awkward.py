"""Correct programs that catch the recorder at a bad moment. They make their own assertions."""

from pathlib import Path

import pytest

from tests.capture.checks import faithful, unharmed
from tests.fake.runner import Fake


@pytest.mark.parametrize(
    "scenario",
    [
        "work_and_exit_in_handlers",
        "actions_read_back",
        "masks_in_fault_handler",
        "unmap_in_raw_child",
        "top_of_coroutine_stack",
        "pending_dlerror",
    ],
)
def test_the_program_and_its_recording_are_whole(fake: Fake, mode: str, scenario: str) -> None:
    assert "launches gave" in faithful(fake, "awkward", scenario, mode=mode).run.stdout


@pytest.mark.parametrize("scenario", ["stderr_is_full", "stderr_is_broken", "raw_mask_then_fall_back"])
def test_falling_back_does_no_harm(fake: Fake, scenario: str) -> None:
    assert unharmed(fake, "awkward", scenario, mode="relay").recording.mode == "mixed"


def test_a_child_does_not_inherit_the_nvtx_lock(fake: Fake) -> None:
    assert fake.capture("awkward", "nvtx_in_child", mode="relay", paused=True).status == 0


@pytest.mark.usefixtures("watchpoints")
def test_watch_observes_no_entry_under_another_threads_call(fake: Fake) -> None:
    capture = unharmed(fake, "awkward", "race_with_private_launches", mode="watch")
    private = capture.sent_by(None)
    assert len(private) == 3000
    assert not [each for each in private if each.attribution == "observed"]
    assert any(each.attribution == "observed" for each in capture.sent_by("cuLaunchKernel"))


def test_an_unseen_entry_is_counted_once(fake: Fake, mode: str) -> None:
    assert unharmed(fake, "awkward", "unseen_entry_then_failed_exec", mode=mode).recording.lost == 1


def test_record_says_that_it_left_a_process_running(fake: Fake) -> None:
    with fake.start_record(Path("/bin/sh"), "-c", "exec 3<&0; cat <&3 &") as running:
        assert running.process.wait() == 0
        stderr = running.finish().stderr
    assert "left processes running" in stderr
    assert "never used the GPU" not in stderr

"""What is peculiar to watch mode. The `mode` fixture puts it through all the rest."""

import signal

import pytest

from tests.capture.checks import assert_same_entries, assert_true_attribution, faithful, unharmed
from tests.fake.log import tag_of
from tests.fake.runner import Fake

pytestmark = pytest.mark.usefixtures("watchpoints")


@pytest.mark.address_sanitizer
def test_threads_born_before_and_after_the_watchpoint_are_seen_ringing(fake: Fake) -> None:
    capture = faithful(fake, "traps", "threads_before_and_after", mode="watch")
    launches = capture.sent_by("cuLaunchKernel")
    assert [each.attribution for each in launches] == ["observed"] * 60
    assert len({each.thread for each in launches}) == 12


@pytest.mark.parametrize("scenario", ["handled", "blocked"])
@pytest.mark.address_sanitizer
def test_the_program_gets_its_own_sigtraps_and_none_of_ours(fake: Fake, mode: str, scenario: str) -> None:
    launches = faithful(fake, "traps", scenario, mode=mode).sent_by("cuLaunchKernel")
    assert {each.attribution for each in launches} == {"alone" if mode == "relay" else "observed"}


@pytest.mark.parametrize("scenario", ["breakpoint", "breakpoint_while_blocked", "breakpoint_while_ignored"])
def test_a_real_breakpoint_still_kills(fake: Fake, scenario: str) -> None:
    assert (
        "survived" not in faithful(fake, "traps", scenario, mode="watch", status=-signal.SIGTRAP).run.stdout
    )


@pytest.mark.address_sanitizer
def test_more_pages_than_debug_registers(fake: Fake) -> None:
    capture = faithful(fake, "workload", mode="watch", env={"FAKE_GPUS": 3}, becomes="trap")
    (warning,) = capture.run.warnings
    assert "using trap mode, because the four debug registers do not suffice" in warning
    assert capture.process.notes == (warning.removeprefix("pushtrace: "),)


def test_a_kernel_that_forbids_watchpoints_is_named(fake: Fake) -> None:
    command = ("kernel", "forbid_watchpoints", fake.build.program("workload"))
    (warning,) = faithful(fake, *command, mode="watch", becomes="trap").run.warnings
    assert "seccomp" in warning


def test_watch_gives_way_to_trap_while_threads_submit(fake: Fake) -> None:
    capture = unharmed(fake, "traps", "doorbell_goes_to_the_gpu", mode="watch")
    entries = capture.run.log.entries
    _, by_gpu = sorted((each for each in entries if each.tag.api is None), key=lambda each: each.token)
    assert_same_entries(capture, [each for each in entries if each is not by_gpu])
    assert_true_attribution(capture)
    assert (capture.recording.mode, len(capture.sent_by("cuLaunchKernel"))) == ("mixed", 1500)


def test_all_modes_agree(fake: Fake) -> None:
    def story(mode: str) -> list:
        calls = faithful(fake, "workload", mode=mode).recording.calls()
        return [
            (call.number, call.api, call.result, call.kernel, [sent(each) for each in call.submissions])
            for call in calls
        ]

    def sent(submission) -> tuple:
        """Less the tags, which hold thread ids, and acquires, which are sent only if the GPU is behind."""
        methods = [each for each in submission.methods if not each.name.startswith(("NOP", "SEM_"))]
        return (
            submission.channel,
            tag_of(submission.data).ordinal,
            [(m.name, list(m.values)) for m in methods],
        )

    assert story("trap") == story("relay") == story("watch")

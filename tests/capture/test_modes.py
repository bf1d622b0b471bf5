"""Choosing a mode, and the hazards of hiding real pages behind shadows."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.capture.checks import assert_same_entries, faithful, unharmed
from tests.fake.runner import Fake


@pytest.fixture
def spare_cpu() -> None:
    limit = Path("/sys/fs/cgroup/cpu.max")
    quota, period = limit.read_text().split() if limit.exists() else ("max", "")
    if len(os.sched_getaffinity(0)) < 2 or (quota != "max" and int(quota) < 2 * int(period)):
        pytest.skip("needs two CPUs")


@pytest.fixture
def one_cpu() -> Iterator[None]:
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    yield
    os.sched_setaffinity(0, allowed)


@pytest.mark.usefixtures("spare_cpu")
def test_auto_relays_on_hopper(fake: Fake) -> None:
    assert faithful(fake, "workload", mode="auto", becomes="relay").process.mode == "relay"


@pytest.mark.usefixtures("one_cpu")
def test_auto_traps_without_a_spare_cpu(fake: Fake) -> None:
    assert faithful(fake, "workload", mode="auto", becomes="trap").process.notes


@pytest.mark.usefixtures("one_cpu")
def test_relay_works_on_one_cpu_if_asked_for(fake: Fake) -> None:
    assert len(faithful(fake, "launches", 100, 2, mode="relay").sent_by("cuLaunchKernel")) == 200


@pytest.mark.parametrize(
    ("arch", "host", "engines", "waits_on_gp_get"),
    [("ampere", 0xC56F, [0xC6C0, 0xC6B5], 1), ("blackwell", 0xC96F, [0xCDC0, 0xC9B5], 0)],
)
def test_auto_traps_where_relay_is_untried(
    fake: Fake, arch: str, host: int, engines: list[int], waits_on_gp_get: int
) -> None:
    machine = {"FAKE_ARCH": arch, "FAKE_WAIT_ON_GP_GET": waits_on_gp_get}
    process = faithful(fake, "workload", mode="auto", env=machine, becomes="trap").process
    assert (process.channels[0].host_class, list(process.channels[0].engine_classes)) == (host, engines)
    assert process.notes


@pytest.mark.usefixtures("spare_cpu")
@pytest.mark.parametrize("asked", ["auto", "relay"])
def test_a_userd_that_shares_its_page_is_not_shadowed(fake: Fake, asked: str) -> None:
    capture = faithful(fake, "workload", mode=asked, env={"FAKE_SHARED_USERD": 1}, becomes="trap")
    assert any("USERD" in note for note in capture.process.notes)


@pytest.mark.address_sanitizer
@pytest.mark.thread_sanitizer
def test_relay_gives_way_to_trap_while_threads_submit(fake: Fake) -> None:
    second_context = {"FAKE_SHARED_USERD": 2}
    capture = faithful(fake, "threads", 4, 200, "contexts", mode="relay", env=second_context, becomes="mixed")
    assert len(capture.sent_by("cuLaunchKernel")) == 1600


@pytest.mark.parametrize("asked", ["auto", "relay", "trap"])
def test_a_readable_usermode_page_keeps_its_timer(fake: Fake, asked: str) -> None:
    capture = faithful(fake, "timer", mode=asked, env={"FAKE_READABLE_USERMODE": 1}, becomes="trap")
    assert capture.run.stdout.count("tick") == 3
    assert capture.process.notes or asked == "trap"


def test_a_blocking_copy_wakes_an_idle_relay(fake: Fake) -> None:
    capture = faithful(fake, "unprompted", "blocking_copy_after_quiet", mode="relay")
    assert len(capture.calls("cuMemcpyHtoD_v2")[0].submissions) == 1


@pytest.mark.thread_sanitizer
def test_an_idle_relay_finds_work_that_came_with_no_call(fake: Fake) -> None:
    capture = faithful(fake, "unprompted", "private_launch_after_quiet", mode="relay")
    assert [each.attribution for each in capture.sent_by(None)] == ["none"]


@pytest.mark.parametrize("scenario", ["gpu_rings_then_exit", "gpu_rings_then_destroy"])
def test_an_entry_that_the_gpu_submits_is_counted_as_lost(fake: Fake, mode: str, scenario: str) -> None:
    capture = unharmed(fake, "unprompted", scenario, mode=mode)
    entries = capture.run.log.entries
    _, by_gpu = [each for each in entries if each.tag.api is None]
    assert_same_entries(capture, [each for each in entries if each is not by_gpu])
    assert capture.recording.lost == 1

"""The program's handlers and masks keep working, and a real crash still crashes.

The programs make the assertions about signals, and print nothing further once one fails."""

import signal
import sys
from pathlib import Path

import pytest

from tests.capture.checks import faithful
from tests.fake.build import SOURCES
from tests.fake.runner import Fake

PYTHON = (Path(sys.executable), SOURCES / "programs" / "ctypes_crash.py")


@pytest.mark.parametrize(
    "scenario",
    [
        "before_context",
        "after_context",
        "by_signal_function",
        "read_back",
        "long_jump",
        "stack_overflow",
        "sent_by_kill",
        "ignored",
    ],
)
def test_the_programs_handler(fake: Fake, mode: str, scenario: str) -> None:
    assert "launches gave" in faithful(fake, "handlers", scenario, mode=mode).run.stdout


@pytest.mark.parametrize(
    "scenario",
    [
        "by_pthread_sigmask",
        "by_sigprocmask",
        "before_context",
        "inherited",
        "by_thread_attribute",
        "by_raw_syscall",
        "by_handler_mask",
        "signal_waits_for_us",
    ],
)
@pytest.mark.address_sanitizer
def test_blocked_signals(fake: Fake, mode: str, scenario: str) -> None:
    assert "launches gave" in faithful(fake, "masks", scenario, mode=mode).run.stdout


@pytest.mark.parametrize(
    ("program", "scenario"),
    [
        ("handlers", "crash"),
        ("handlers", "crash_by_kill"),
        ("handlers", "crash_while_ignoring"),
        ("handlers", "crash_after_one_shot"),
        ("handlers", "crash_in_handler"),
        ("masks", "crash_while_blocked"),
    ],
)
def test_a_real_crash_still_crashes(fake: Fake, mode: str, program: str, scenario: str) -> None:
    capture = faithful(fake, program, scenario, mode=mode, status=-signal.SIGSEGV)
    assert capture.run.stdout.endswith("crashing\n")


def test_faulthandler_hears_no_doorbell(fake: Fake, mode: str) -> None:
    capture = faithful(fake, *PYTHON, mode=mode)
    assert [call.kernel for call in capture.calls("cuLaunchKernel")] == ["from_python"] * 3
    assert "Fatal Python error" not in capture.run.stderr


def test_faulthandler_reports_a_real_crash(fake: Fake, mode: str) -> None:
    stderr = faithful(fake, *PYTHON, "crash", mode=mode, status=-signal.SIGSEGV).run.stderr
    assert stderr.count("Fatal Python error: Segmentation fault") == 1
    assert "in string_at" in stderr

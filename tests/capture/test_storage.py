"""The recorder leaves the program its disk, and the program outlives whatever is done to the file."""

import signal

import pytest

import pushtrace
from pushtrace.trace import health
from pushtrace.trace.file import RecordFile
from pushtrace.trace.folder import files_in
from pushtrace.trace.layout import FileFlag
from pushtrace.trace.recording import run_of
from tests.fake.runner import PUSHTRACE, Fake, Outcome

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
NO_LOG = {"FAKE_LOG": None}
WHY = FileFlag.AT_MAX_SIZE | FileFlag.AT_RESERVE | FileFlag.FAULTED
WORK = ("script", "open", "launch=8000", "report")
"""About 10 MiB of records."""
EITHER_FILE = pytest.mark.parametrize("ring_size", [0, 8 * MIB], ids=["linear", "ring"])


def stopped(run: Outcome, why: FileFlag, words: str, status: int = 0) -> RecordFile:
    """The program did its work, and both it and the recording say once why that stopped."""
    assert (run.status, "launches gave" in run.stdout) == (status, True), run.stderr
    (warning,) = run.warnings
    (file,) = map(RecordFile, files_in(run.path))
    recording = pushtrace.open(run.path)
    assert (recording.complete, recording.lost > 0, file.flags & WHY) == (False, True, why)
    assert words in warning
    assert health.why_stopped(why) in health.caveats(run_of(recording))[0]
    assert recording.mode != "none"
    return file


def assert_holds_the_first_launches(run: Outcome) -> None:
    recording = pushtrace.open(run.path)
    kept = [call.arguments["block_x"] for call in recording.calls() if call.api == "cuLaunchKernel"]
    assert (kept[:1], kept, health.breakage(run_of(recording))) == ([1], list(range(1, len(kept) + 1)), None)


def on_disk(fake: Fake, size: int, free: int, **options: object) -> Outcome:
    preloads = f"{fake.build.preload('faults')}:{fake.build.module}"
    return fake.capture(
        *WORK, env=NO_LOG | {"LD_PRELOAD": preloads, "DISK": f"{size} {size - free}"}, **options
    )


@EITHER_FILE
@pytest.mark.address_sanitizer
def test_the_size_limit(fake: Fake, mode: str, ring_size: int) -> None:
    limit = 3 * MIB + 1000
    run = fake.capture(*WORK, mode=mode, env=NO_LOG, max_size=limit, ring_size=ring_size)
    assert limit - 64 * KIB < stopped(run, FileFlag.AT_MAX_SIZE, "--max-size").size <= limit
    assert_holds_the_first_launches(run)


def test_a_flight_recorder_whose_set_up_would_pass_the_size_limit(fake: Fake) -> None:
    limit = 17 * MIB + 8 * KIB
    run = fake.capture("script", "open", "launch=20000", "report", env=NO_LOG, max_size=limit, ring_size=MIB)
    assert stopped(run, FileFlag.AT_MAX_SIZE, "--ring-size").size <= limit
    recording = pushtrace.open(run.path)
    assert (len(list(recording.submissions())) > 500, health.breakage(run_of(recording))) == (True, None)


@EITHER_FILE
@pytest.mark.parametrize(
    ("size", "free", "taken"),
    [(8 * MIB, 8 * MIB, 4 * MIB), (100 * MIB, 12 * MIB, 2 * MIB), (1000 * GIB, GIB + 3 * MIB, 3 * MIB)],
    ids=["half of what is free", "a tenth of the disk", "a gibibyte"],
)
def test_the_reserve(fake: Fake, ring_size: int, size: int, free: int, taken: int) -> None:
    run = on_disk(fake, size, free, ring_size=ring_size)
    assert abs(stopped(run, FileFlag.AT_RESERVE, "Make room").size - taken) <= 64 * KIB
    assert_holds_the_first_launches(run)


def under_quota(fake: Fake, *quota: int, **more: object) -> Outcome:
    """`quota` is its type, its soft and hard limits, and what other files take."""
    preloads = f"{fake.build.preload('faults')}:{fake.build.module}"
    return fake.capture(
        *WORK, env=NO_LOG | {"LD_PRELOAD": preloads, "QUOTA": " ".join(map(str, quota))} | more
    )


@pytest.mark.parametrize(
    "quota", [(0, 0, 20 * MIB, 12 * MIB), (1, 20 * MIB, GIB, 12 * MIB)], ids=["user, hard", "group, soft"]
)
def test_the_reserve_of_a_quota(fake: Fake, quota: tuple[int, ...]) -> None:
    assert (
        abs(stopped(under_quota(fake, *quota), FileFlag.AT_RESERVE, "Make room").size - 4 * MIB) <= 64 * KIB
    )


def test_a_quota_without_limits_or_behind_a_seccomp_filter(fake: Fake) -> None:
    for run in (under_quota(fake, 0, 0, 0, GIB), under_quota(fake, 0, MIB, MIB, 0, SECCOMP=1)):
        assert (run.stderr, pushtrace.open(run.path).complete) == ("", True)


def test_a_disk_that_is_within_its_reserve_gets_a_file_that_says_so(fake: Fake) -> None:
    assert stopped(on_disk(fake, 100 * GIB, 500 * MIB), FileFlag.AT_RESERVE, "Make room").size == 64 * KIB


def test_a_nearly_full_disk_still_takes_a_recording(fake: Fake) -> None:
    run = on_disk(fake, 1000 * GIB, 3 * GIB)
    assert (run.stderr, pushtrace.open(run.path).complete) == ("", True)


@EITHER_FILE
def test_a_small_process_holds_little(fake: Fake, ring_size: int) -> None:
    run = fake.capture("script", "open", "launch=3", "report", "close", ring_size=ring_size)
    (file,) = map(RecordFile, files_in(run.path))
    assert file.size <= 3 * file.header.end + 128 * KIB < MIB


@pytest.mark.parametrize("ring_size", [0, 256 * KIB], ids=["linear", "ring"])
@pytest.mark.parametrize(
    "situation",
    [
        "plain",
        "blocked",
        "blocked_raw",
        "exit_in_handler",
        "idle",
        "outside_calls",
        "among_threads",
        "own_handler",
    ],
)
@pytest.mark.address_sanitizer
def test_the_program_outlives_truncation(fake: Fake, mode: str, situation: str, ring_size: int) -> None:
    run = fake.capture("truncated", "recording", 0, situation, mode=mode, env=NO_LOG, ring_size=ring_size)
    stopped(run, FileFlag.FAULTED, "was truncated")
    assert pushtrace.open(run.path).processes[0].command[1:] == ("recording", "0", situation)


@pytest.mark.parametrize("ring_size", [0, 256 * KIB], ids=["linear", "ring"])
@pytest.mark.parametrize("size", [5, 60, 100, 4096, 50_001, 17 * MIB + 4096])
@pytest.mark.address_sanitizer
def test_truncation_to_any_size(fake: Fake, size: int, ring_size: int) -> None:
    run = fake.capture("truncated", "recording", size, "after_a_lap", env=NO_LOG, ring_size=ring_size)
    stopped(run, FileFlag.FAULTED, "was truncated")


@pytest.mark.parametrize("situation", ["refill", "refill_and_work"])
def test_a_truncation_that_growing_has_filled_with_zeros(fake: Fake, situation: str) -> None:
    stopped(
        fake.capture("truncated", "recording", MIB, situation, env=NO_LOG), FileFlag.FAULTED, "was truncated"
    )


def test_the_gpu_gets_nothing_that_was_read_back_from_the_file(fake: Fake) -> None:
    run = fake.capture("truncated", "recording", 0, "zeroed", env=NO_LOG)
    assert (run.status, "launches gave" in run.stdout) == (0, True), run.stderr
    assert not run.warnings


@pytest.mark.parametrize("situation", ["plain", "blocked", "idle"])
@pytest.mark.address_sanitizer
def test_a_truncated_control_file(fake: Fake, mode: str, situation: str) -> None:
    run = fake.capture("truncated", "control", 0, situation, mode=mode, env=NO_LOG)
    assert not stopped(run, FileFlag.FAULTED, "control file was truncated").flags & FileFlag.PAUSED


def test_the_programs_own_fault_still_ends_it(fake: Fake, mode: str) -> None:
    run = fake.capture("truncated", "recording", 0, "own_crash", mode=mode, env=NO_LOG)
    stopped(run, FileFlag.FAULTED, "was truncated", status=-signal.SIGBUS)


def test_record_and_stats_name_the_truncation(fake: Fake) -> None:
    run = fake.record("truncated", "recording", 0, "plain", env=NO_LOG)
    stats = fake.run(*PUSHTRACE, "stats", run.path)
    assert (run.status, "never used" in run.stderr) == (0, False)
    assert health.why_stopped(FileFlag.FAULTED) in stats.stdout + stats.stderr

"""Every record that was written survives SIGKILL, whenever it comes."""

import random
import signal
import time
from collections import Counter

import pytest

import pushtrace
from pushtrace.trace.file import RecordFile
from pushtrace.trace.folder import files_in
from tests.capture.checks import fetched_streams, recorded_streams
from tests.capture.floods import API, flood_in
from tests.fake.runner import Fake, Outcome

KILLS = {"relay": 100, "trap": 50, "watch": 50}
THREADS = 3
MACHINE = {"FAKE_COMPUTE_CHANNELS": 2, "FAKE_COPY_CHANNELS": 2}


def kill_at_random(fake: Fake, mode: str, chance: random.Random) -> tuple[Outcome, Counter[int]]:
    """Also returns how many calls each thread had finished. One kill in four comes during start-up."""
    with fake.start_capture("flood", THREADS, 300, "aloud", mode=mode, env=MACHINE) as running:
        lines = []
        if chance.randrange(4):
            lines = [running.process.stdout.readline() for _ in range(chance.randrange(1, 300))]
        else:
            time.sleep(chance.uniform(0, 0.008))
        running.process.kill()
        lines += running.process.stdout.readlines()
        return running.finish(), Counter(map(int, lines))


def assert_nothing_written_is_lost(run: Outcome, finished: Counter[int], mode: str) -> None:
    recording = pushtrace.open(run.path)
    (process,) = recording.processes
    assert (recording.complete, recording.lost) == (False, 0)
    assert list(RecordFile(process.path).records()) or not run.log.ioctls

    returned = Counter(call.thread for call in recording.calls() if call.api == API and call.end_ns)
    assert returned >= finished
    assert len(list(recording.ioctls())) >= len(run.log.ioctls)
    flood_in(recording)

    # Only relay hides GPPut. Otherwise a busy channel may take an entry just before its doorbell is caught.
    early = 0 if mode == "relay" else 1
    recorded = recorded_streams(recording)
    for channel, fetched in fetched_streams(run.log.entries).items():
        assert recorded[channel][: len(fetched)] == fetched[: len(recorded[channel])]
        assert len(recorded[channel]) >= len(fetched) - early


def has_a_header(run: Outcome) -> bool:
    try:
        return bool([RecordFile(path) for path in files_in(run.path)])
    except pushtrace.PushtraceError:
        return False


@pytest.mark.parametrize("half", [0, 1])
def test_sigkill_at_random_moments(fake: Fake, mode: str, half: int) -> None:
    for seed in range(half, KILLS[mode], 2):
        print(f"seed {seed}")
        run, finished = kill_at_random(fake, mode, random.Random(f"{mode} {seed}"))
        assert (run.status, run.log.violations) == (-signal.SIGKILL, [])
        if has_a_header(run):
            assert_nothing_written_is_lost(run, finished, mode)
        else:
            assert run.log.ioctls == []

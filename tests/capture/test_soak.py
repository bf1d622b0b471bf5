"""Many submissions from 8 threads arrive with none lost, doubled, torn or given to the wrong call.

SOAK_SUBMISSIONS sets how many. `make soak` runs ten million."""

import os
import shutil
from collections import Counter, defaultdict, deque

import pytest

import pushtrace
from pushtrace.trace import layout
from pushtrace.trace.file import RecordFile
from pushtrace.trace.layout import RecordType
from tests.capture.floods import API, Flood, is_fill
from tests.fake.runner import Fake

THREADS = 8
EACH = int(os.environ.get("SOAK_SUBMISSIONS", "40000")) // THREADS
MOST_READ = int(os.environ.get("SOAK_READ", THREADS * EACH))
"""The reader decodes each contested entry, which is slow. It may be kept to the first so many."""
MOST_ADDED_BYTES = 64 << 20
MACHINE = {"FAKE_LOG": None, "FAKE_COMPUTE_CHANNELS": 6}  # some threads share a channel, and some do not


def check_records(file: RecordFile) -> Flood:
    """Each fill is whole, and lies within its own call's span of entries, which the reader relies on."""
    flood, calls, fill_api, entries = Flood(), defaultdict(deque), None, 0
    for kind, _, body in file.records():
        if kind == RecordType.API and body[layout.API.size :].startswith(API.encode()):
            fill_api = layout.API.unpack_from(body)[0]
        elif kind == RecordType.CALL:
            call, _, _, first, count, thread, _, api, _ = layout.CALL.unpack_from(body)
            if api == fill_api:
                calls[thread].append((call, first, first + count))
        elif kind == RecordType.ENTRY:
            number, _, _, _, _, seen_call, seen_thread, channel = layout.ENTRY.unpack_from(body)
            assert number == entries
            entries += 1
            if is_fill(data := body[layout.ENTRY.size : -layout.ENTRY_PROGRESS.size]):
                thread, _ = flood.take(channel, data)
                call, first, end = calls[thread].popleft()
                assert first <= number < end
                assert (seen_call, seen_thread) in ((0, 0), (call, thread))
    return flood


def check_attribution(recording: pushtrace.Recording) -> Counter[str]:
    flood = Flood()
    fills = (each for each in recording.submissions() if is_fill(each.data))
    for _, submission in zip(range(MOST_READ), fills, strict=False):
        flood.take_submission(submission)
    return flood.attributions


@pytest.mark.timeout(300 + EACH // 100)
def test_soak(fake: Fake, mode: str) -> None:
    alone = fake.run_once("flood", THREADS, min(EACH, 20_000), env=MACHINE)
    with fake.start_capture("flood", THREADS, EACH, mode=mode, env=MACHINE) as running:
        run = running.finish(time_limit_s=None)
    assert run.status == 0, run.stderr
    added = int(run.stderr.removesuffix(" bytes\n")) - int(alone.stderr.removesuffix(" bytes\n"))

    recording = pushtrace.open(run.path)
    (process,) = recording.processes
    file = RecordFile(process.path)
    assert (process.mode, process.lost, bool(file.flags & layout.FileFlag.EXITED)) == (mode, 0, True)
    assert list(check_records(file).next_ordinals.values()) == [EACH] * THREADS
    print(
        f"\n{mode}: {THREADS * EACH:,} whole in {file.size:,} bytes, {added / 2**20:.1f} MiB of memory added"
    )
    attributions = check_attribution(recording)
    print(dict(attributions))
    assert attributions.total() == min(MOST_READ, THREADS * EACH)
    assert added <= MOST_ADDED_BYTES
    shutil.rmtree(run.path)

"""Files that are read while the relay is still filling in the entries that it has reserved room for."""

import fcntl
from pathlib import Path

import pytest

import pushtrace
from pushtrace.trace import layout, locks
from pushtrace.trace.layout import FileFlag, RecordType
from tests.trace.builder import Builder

LAUNCHES = 400
"""More than a block of the file."""

both_forms = pytest.mark.parametrize("ring_size", [0, 1 << 20], ids=["plain", "flight recorder"])


def content(ring_size: int, unfinished: range = range(0)) -> bytes:
    builder = Builder()
    builder.set(flags=FileFlag.RELAY | FileFlag.USED_DRIVER)
    for number in range(LAUNCHES):
        builder.launch(1 + number, thread=1 + number % 2)
        if number in unfinished:
            _, flags, body = builder.records[-1]
            builder.records[-1] = RecordType.UNFINISHED, flags, body
    return builder.ring(ring_size) if ring_size else builder.raw()


def entries_in(recording: pushtrace.Recording) -> list[int]:
    return [each.number for each in recording.submissions()]


@both_forms
@pytest.mark.parametrize("writer_lives", [True, False])
@pytest.mark.parametrize("unfinished", [range(10, 390), range(395, 400)], ids=["a hole", "the last"])
def test_reserved_entries_are_waited_for(tmp_path: Path, monkeypatch, ring_size, unfinished, writer_lives):
    path = tmp_path / f"1{layout.SUFFIX}"
    path.write_bytes(content(ring_size, unfinished))
    naps = []

    def finish_after_a_while(seconds: float) -> None:
        naps.append(seconds)
        if len(naps) == (3 if writer_lives else 1):
            file.write(content(ring_size))

    monkeypatch.setattr(locks, "sleep", finish_after_a_while)
    monkeypatch.setattr(locks, "monotonic", lambda: sum(naps))
    with path.open("r+b", buffering=0) as file:
        if writer_lives:
            fcntl.flock(file, fcntl.LOCK_EX)
        assert entries_in(pushtrace.open(path)) == list(range(LAUNCHES))


@both_forms
@pytest.mark.parametrize(("writer_lives", "most_wait_s"), [(True, 1.01), (False, 0.01)])
def test_a_writer_that_has_stopped_is_given_up(
    tmp_path: Path, monkeypatch, ring_size, writer_lives, most_wait_s
):
    path = tmp_path / f"1{layout.SUFFIX}"
    path.write_bytes(content(ring_size, range(395, 400)))
    naps = []
    monkeypatch.setattr(locks, "sleep", naps.append)
    monkeypatch.setattr(locks, "monotonic", lambda: sum(naps))
    with path.open("rb") as file:
        if writer_lives:
            fcntl.flock(file, fcntl.LOCK_EX)
        assert entries_in(pushtrace.open(path)) == list(range(395))
    assert 0 < sum(naps) < most_wait_s


@both_forms
def test_an_exit_in_the_middle_of_an_entry_is_no_damage(tmp_path: Path, ring_size: int) -> None:
    builder = Builder()
    builder.launch()
    builder.launch()
    builder.records[-1] = RecordType.UNFINISHED, *builder.records[-1][1:]
    builder.begin_launch(thread=2)
    assert builder.open(tmp_path, content=builder.ring(ring_size) if ring_size else None).complete

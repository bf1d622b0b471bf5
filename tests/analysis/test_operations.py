"""Operations from the middle of a file are those that replaying all of it gives."""

import pytest

import pushtrace
from pushtrace.analysis.selection import Selection
from pushtrace.trace import blocks, layout, seek, writer
from pushtrace.views.dump import Dump
from tests import streams
from tests.trace.builder import Builder

LATE = Selection(calls=range(500, 505))
QMD_ADDRESS = 0x9_0000_0000


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 16 << 10)
    monkeypatch.setattr(blocks, "CHUNK_BYTES", 48 << 10)


def program(upload_at: int) -> Builder:
    """Call 502 schedules a QMD that only an earlier piece of set-up wrote."""
    builder = Builder()
    upload = streams.inline_write(QMD_ADDRESS, streams.hopper_qmd((99, 1, 1)).encode())
    for number in range(1, 600):
        if number == upload_at:
            builder.call("cuModuleLoad", sends=[upload], flags=layout.KEPT)
        elif number == 502:
            builder.call("cuEventRecord", sends=[streams.schedule(QMD_ADDRESS)])
        else:
            builder.launch(number % 5 + 1)
    return builder


# Reading resumes near call 420. Set-up just before that leaves nothing to skip, and later set-up is read.
@pytest.mark.parametrize(("upload_at", "skips"), [(1, True), (200, True), (400, False), (450, True)])
def test_steady_work_is_skipped_and_set_up_is_not(tmp_path, upload_at, skips):
    builder, path = program(upload_at), tmp_path / f"1{layout.SUFFIX}"
    writer.write_packed(path, builder.header, builder.records, writer.FAST)
    recording = pushtrace.open(path)
    (process,) = recording.processes
    assert (seek.end_of_setup(process._file, LATE.span(process)) is not None) == skips

    chosen = list(Dump(recording, LATE, "ops").documents())
    everything = Dump(pushtrace.open(path), Selection(), "ops").documents()
    assert chosen == [line for line in everything if line["call"] in LATE.calls]
    assert [line["grid"][0] for line in chosen if line["op"] == "launch"] == [1, 2, 99, 4, 5]

"""What the recorder sends in place of libcuda's real commands: the same work, with timestamps."""

import ctypes
import dataclasses
import subprocess
from pathlib import Path

import pytest

import pushtrace
from pushtrace.trace.passes import BarePass
from pushtrace.trace.rows import findings_in, operations_in
from tests import streams
from tests.model.built import EVERYTHING, node, node_address, node_table

ROOT = Path(__file__).parents[2]
RECORDER = ROOT / "native" / "recorder"
OWN = range(0xF0_0000_0000, 0xF0_0300_0000)
NODE_SLOTS = range(0xF0_0100_0000, 0xF0_0200_0000)
REAL = {
    **pushtrace.examples(),
    "libcuda-595": ROOT / "tests/corpus/libcuda-595/kernel-plain",
    **{path.stem: path for path in (ROOT / "tests/frozen/v1").glob("*graph*.pushtrace")},
}
BINDING = streams.incrementing(streams.COMPUTE, 0, 0xCBC0) + streams.incrementing(streams.COPY, 0, 0xC8B5)
RELEASE = streams.report_semaphore(0x2_0460_FFF0, 1)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    built = tmp_path_factory.mktemp("rewriter") / "rewriter.so"
    sources = [Path(__file__).with_name("rewriter.c")]
    sources += (RECORDER / "times" / f"{name}.c" for name in ("nodes", "plan", "rewrite"))
    includes = [f"-I{RECORDER}", f"-I{RECORDER.parent}"]
    subprocess.run(["gcc", "-O1", "-shared", "-fPIC", *includes, *sources, "-o", built], check=True)
    return ctypes.CDLL(str(built))


@pytest.fixture
def rewrite(library):
    """Gives the copy, or None, and how many resident kernels the recorder expects to run."""
    library.start()
    copy, kernels = ctypes.create_string_buffer(16 << 20), ctypes.c_uint32()

    def rewritten(data, channel=1):
        size = library.rewrite_segment(channel, data, ctypes.c_size_t(len(data)), copy, ctypes.byref(kernels))
        assert size >= 0
        return (ctypes.string_at(copy, size) if size else None), kernels.value

    return rewritten


def is_ours(operation):
    """Besides releases, we write a QMD's third release in two pieces."""
    address = getattr(operation, "address", None) or getattr(operation, "dst", 0)
    is_release_field = hasattr(operation, "dst") and (address % 256, operation.bytes) in ((44, 2), (112, 12))
    return address in OWN or is_release_field


def comparable(operations):
    for operation in operations:
        if not is_ours(operation):
            fields = dataclasses.asdict(operation) | {"position": 0}
            if qmd := bytearray(fields.get("qmd_data", b"")):
                qmd[44:46], qmd[112:124] = bytes(2), bytes(12)
                fields["qmd_data"] = qmd
            yield operation.op, fields


def semaphore_registers(batch):
    return {(m.subchannel, m.name): m.data for m in batch.methods_of(0) if "SEMAPHORE_" in (m.name or "")}


@pytest.mark.parametrize("name", REAL)
def test_real_commands_do_the_same_and_every_kernel_writes_a_timestamp(rewrite, name):
    plain, timed, stamped = BarePass("hopper", EVERYTHING), BarePass("hopper", EVERYTHING), 0
    for entry in pushtrace.open(REAL[name]).submissions():
        copy, resident_kernels = rewrite(entry.data, entry.channel.number)
        before, after = (
            plain.feed(entry.data, entry.channel.number),
            timed.feed(copy or entry.data, entry.channel.number),
        )
        theirs, ours = operations_in(before, before.operations), operations_in(after, after.operations)
        assert list(comparable(ours)) == list(comparable(theirs))
        assert [each.message for each in findings_in(after)] == [each.message for each in findings_in(before)]
        kept = {key: data for key, data in semaphore_registers(before).items() if key[1][-2:] != "_D"}
        assert kept.items() <= semaphore_registers(after).items()
        slots = [op.address for op in ours if op.op == "release" and op.by == "qmd" and op.address in OWN]
        assert len(set(slots)) == sum(op.op == "launch" for op in theirs)
        assert sum(slot in NODE_SLOTS for slot in slots) == resident_kernels
        stamped += len(slots)
        assert copy or not any(op.op in ("copy", "fill") and op.engine == "copy" for op in theirs)
    assert stamped or name.startswith("copy")


def test_a_third_release_that_is_in_use_is_left_alone(rewrite):
    rewrite(BINDING + RELEASE)
    for extra in ({}, {"RELEASE_ENABLE(2)": 1}, {"RELEASE_SEMAPHORE2_ADDR_LOWER": 16}):
        qmd = streams.hopper_qmd(**extra).encode()
        launch = streams.inline_write(streams.QMD_ADDRESS, qmd) + streams.schedule(streams.QMD_ADDRESS)
        assert (qmd in rewrite(launch + RELEASE)[0]) == bool(extra)


def test_data_that_looks_like_a_qmd_is_left_alone(rewrite):
    rewrite(BINDING + RELEASE)
    qmd = streams.hopper_qmd().encode()
    assert qmd in rewrite(streams.inline_write(streams.QMD_ADDRESS, qmd) + RELEASE)[0]


def test_a_submission_in_several_entries_is_left_alone(rewrite):
    rewrite(BINDING + RELEASE)
    whole = streams.launch() + RELEASE
    for cut in range(4, len(whole), 4):
        assert (rewrite(whole[:cut])[0], rewrite(whole[cut:])[0]) == (None, None)
        rewrite(RELEASE)
        assert rewrite(whole)[0]


def two_branches():
    """The upload of a graph whose nodes 4 to 6 only a table can start, and the signal of each branch."""
    upload = node(6, 1) + node(5, 1) + node(4, 1, then=[(5, "SCHEDULE")])
    for head in (0, 2):
        upload += node(head + 1, 1) + node(head, 1, waits=1, then=[(head + 1, "SCHEDULE")])
    return upload, [streams.schedule(node_address(head), streams.DECREMENT_DEPENDENCE) for head in (0, 2)]


@pytest.mark.parametrize("table_is_late", [False, True])
@pytest.mark.parametrize(("join", "expected"), [(4, [2, 5]), (None, [2, 2])], ids=["kernel", "conditional"])
def test_the_last_entry_that_a_node_tables_kernels_wait_for_expects_them(
    rewrite, join, expected, table_is_late
):
    """The table is written on another channel, so the relay may come to it after the QMDs."""
    table, _ = node_table((1, [2]), (3, [2, 3]), (join, []), (6, []))
    upload, starts = two_branches()
    for segment in (BINDING, upload, *starts, table) if table_is_late else (BINDING, table, upload):
        rewrite(segment + RELEASE)
    assert [rewrite(start + RELEASE)[1] for start in starts] == expected


def test_a_late_node_table_does_not_hide_the_links_of_the_next_graph_at_its_addresses(rewrite):
    earlier, _ = node_table((3, [1]), (4, []))
    table, _ = node_table((1, [1]), (4, []))
    upload, starts = two_branches()
    for segment in (BINDING, upload, earlier, table, upload):
        rewrite(segment + RELEASE)
    assert rewrite(starts[0] + RELEASE)[1] == 4


def test_a_first_launch_ahead_of_its_node_table_expects_the_nodes_that_it_uploads(rewrite):
    rewrite(BINDING + RELEASE)
    upload = node(4, 1) + node(1, 1) + node(0, 1, waits=1, then=[(1, "SCHEDULE")])
    start = streams.schedule(node_address(0), streams.DECREMENT_DEPENDENCE)
    assert rewrite(upload + start + RELEASE)[1] == 3

"""From methods to operations, on built streams."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pushtrace.hw.classes import ARCHITECTURES
from pushtrace.hw.constant_bank import ARGUMENTS_OFFSET
from pushtrace.hw.qmd import Qmd, layout_of
from pushtrace.trace.passes import BarePass
from pushtrace.trace.rows import CATEGORIES, findings_in, operations_in
from pushtrace.verbs.dump.operation_text import op_lines
from tests import streams
from tests.hw.strategies import seeded, well_formed
from tests.model.built import EVERYTHING, HEAP, PROGRESS, only, operations
from tests.streams import BANK_ADDRESS, CODE_ADDRESS, COMPUTE, COPY, QMD_ADDRESS, incrementing

ARGUMENTS = bytes(range(16))


def summary(operation, *keys):
    values = (getattr(operation, key) for key in ("op", *keys))
    return tuple(list(v) if type(v) is tuple else v.hex() if type(v) is bytes else v for v in values)


def test_a_launch_is_one_operation_and_its_writes_are_no_copies():
    batch = BarePass("hopper", EVERYTHING).feed(
        streams.launch(arguments=ARGUMENTS) + streams.report_semaphore(PROGRESS, 4)
    )
    launch, release = operations_in(batch, batch.operations)
    keys = ("kernel", "grid", "block", "cluster", "code", "arguments")
    assert summary(launch, *keys) == (
        "launch",
        None,
        [7, 3, 2],
        [96, 1, 1],
        [1, 1, 1],
        CODE_ADDRESS,
        ARGUMENTS.hex(),
    )
    assert summary(release, "address", "value") == ("release", PROGRESS, 4)
    counts = dict(zip(CATEGORIES, batch.entries.category_bytes[0].tolist(), strict=True))
    assert counts == {
        "payload": 0,
        "descriptor": 384 + 16,
        "constants": 0x210 + 16,
        "synchronisation": 20,
        "setup": 3 * 36,
        "unknown": 0,
    }


def test_a_cached_plan_reads_each_segments_own_values():
    shapes = [((n, 1, 1), bytes([n]) * size) for size in (32, 8, 8, 0, 32) for n in (1, 2)]
    found = operations(*(streams.launch(grid, arguments=arguments) for grid, arguments in shapes))
    assert [(launch.grid, launch.arguments) for launch in found] == shapes


def test_segments_of_one_length_with_other_steering_words_differ():
    wait, release = (streams.host_semaphore(PROGRESS, 1, how) for how in (streams.ACQUIRE, streams.RELEASE))
    assert [each.op for each in operations(release, wait, release)] == ["release", "acquire", "release"]


def test_a_launch_cut_anywhere_runs_once():
    data = streams.launch(arguments=ARGUMENTS)
    for cut in range(4, len(data), 4):
        model = BarePass("hopper", EVERYTHING)
        batches = [model.feed(data[:cut]), model.feed(data[cut:])]
        (launch,) = only("launch", [each for b in batches for each in operations_in(b, b.operations)])
        assert (launch.grid, launch.arguments) == ((7, 3, 2), ARGUMENTS)
        assert [batch.entries.category_bytes.sum() for batch in batches] == [cut, len(data) - cut]


def test_registers_last_from_one_segment_to_the_next():
    again = incrementing(COPY, streams.COPY_LAUNCH_DMA, streams.NON_PIPELINED_PITCH_COPY)
    copies = operations(
        *(part for size in (8, 16) for part in (streams.engine_copy(HEAP, HEAP + 64, size), again))
    )
    assert [copy.bytes for copy in copies] == [8, 8, 16, 16]
    assert [each.op for each in operations(again)] == ["unresolved"]


def test_copies_of_one_and_two_dimensions():
    offsets = (HEAP >> 32, 0, HEAP >> 32, 0x10000)
    two_d = incrementing(COPY, streams.COPY_OFFSET_IN_UPPER, *offsets, 512, 1024, 256, 16)
    two_d += incrementing(COPY, streams.COPY_LAUNCH_DMA, 0x382)
    inline, engine, lines = operations(
        streams.inline_write(HEAP, bytes(40001)) + streams.engine_copy(1 << 40, HEAP, 99) + two_d
    )
    assert summary(inline, "engine", "bytes", "dst", "src") == ("copy", "inline", 40001, HEAP, None)
    assert summary(engine, "engine", "bytes", "dst", "src") == ("copy", "copy", 99, HEAP, 1 << 40)
    assert summary(lines, "bytes", "lines", "src_pitch", "dst_pitch") == ("copy", 4096, 16, 512, 1024)


def test_the_copy_engine_fills_in_elements():
    (fill,) = operations(streams.engine_fill(2 << 32, 100))
    assert summary(fill, "dst", "bytes", "value") == ("fill", 2 << 32, 400, 7)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((64, 0x5A5A5A5A), {"op": "fill", "value": 0x5A5A5A5A}),
        ((3, 0x1000, 64), {"op": "copy", "src": 0x3_0000_1000}),
    ],
)
def test_a_macro_feeds_an_inline_write(arguments, expected):
    opened = streams.inline_write(HEAP, bytes(256))[: -256 - 4]
    macro, transfer = operations(opened + streams.increment_once(COMPUTE, streams.CALL_MME_MACRO, *arguments))
    assert summary(macro, "index", "argument_words") == ("macro", 0, len(arguments))
    expected = expected | {"engine": "inline", "dst": HEAP, "bytes": 256}
    assert {key: getattr(transfer, key) for key in expected} == expected


def test_a_write_that_the_instruction_cache_is_invalidated_for_is_code():
    upload, invalidate = operations(
        streams.inline_write(CODE_ADDRESS, bytes(512)) + streams.invalidate_instructions()
    )
    assert summary(upload, "dst", "bytes") == ("upload", CODE_ADDRESS, 512)
    assert summary(invalidate, "caches") == ("invalidate", ["instruction"])


def test_clusters_multiply_the_grid():
    cluster = {"GPC_CGA_WIDTH": 2, "GPC_CGA_HEIGHT": 1, "GPC_CGA_DEPTH": 1}
    (launch,) = operations(
        streams.inline_qmd(QMD_ADDRESS, streams.hopper_qmd((4, 3, 1), QMD_TYPE="GRID_GPC_CGA", **cluster))
    )
    assert (launch.grid, launch.cluster) == ((8, 3, 1), (2, 1, 1))


def test_a_profilers_stub_does_not_hide_the_kernel():
    head = bytes(0x118) + CODE_ADDRESS.to_bytes(8, "little")
    stubbed = streams.hopper_qmd(bank=BANK_ADDRESS, program=0x7E06_37C8_9E00)
    (launch,) = operations(
        streams.inline_write(BANK_ADDRESS, head) + streams.inline_qmd(QMD_ADDRESS, stubbed)
    )
    assert (launch.code, launch.qmd.program) == (CODE_ADDRESS, 0x7E06_37C8_9E00)


def qmd_of(version, grid, follower=None):
    """Each row has one setting under all the names that the versions give it."""
    settings = [
        ("QMD_TYPE", "GRID_CTA"),
        ("CTA_RASTER_WIDTH GRID_WIDTH", grid),
        ("CTA_RASTER_HEIGHT GRID_HEIGHT CTA_RASTER_DEPTH GRID_DEPTH", 1),
        ("CTA_THREAD_DIMENSION1 CTA_THREAD_DIMENSION2", 1),
        ("CTA_THREAD_DIMENSION0", 64),
        ("REGISTER_COUNT_V REGISTER_COUNT", 40),
        ("SHARED_MEMORY_SIZE", 2048),
        ("SHARED_MEMORY_SIZE_SHIFTED7", 16),
        ("PROGRAM_ADDRESS_LOWER", 0x8000),
        ("PROGRAM_ADDRESS_LOWER_SHIFTED4", 0x800),
        ("CONSTANT_BUFFER_VALID(0) CONSTANT_BANK0_VALID", 1),
        ("CONSTANT_BUFFER_ADDR_LOWER(0)", 0x40000),
        ("CONSTANT_BUFFER_ADDR_LOWER_SHIFTED6(0) CONSTANT_BANK0_ADDR_LOWER_SHIFTED6", 0x1000),
        ("SEMAPHORE_RELEASE_ENABLE0 RELEASE0_ENABLE RELEASE_ENABLE(0)", 1),
        ("RELEASE0_ADDRESS_LOWER RELEASE_SEMAPHORE0_ADDR_LOWER", 0x9000),
        ("RELEASE0_ADDRESS_UPPER RELEASE_SEMAPHORE0_ADDR_UPPER", 2),
        ("RELEASE0_PAYLOAD RELEASE0_PAYLOAD_LOWER RELEASE_SEMAPHORE0_PAYLOAD_LOWER", grid),
    ]
    if follower:
        settings += [
            ("DEPENDENT_QMD_SCHEDULE_ENABLE DEPENDENT_QMD0_ENABLE DEPENDENT_QMD_ENABLE(0)", 1),
            ("DEPENDENT_QMD_TYPE DEPENDENT_QMD0_ACTION DEPENDENT_QMD_ACTION(0)", 1),
            ("DEPENDENT_QMD_POINTER DEPENDENT_QMD0_POINTER", follower >> 8),
        ]
    spellings = {
        spelling: value
        for names, value in settings
        for name in names.split()
        for spelling in (name, f"SUB_TASK_{name}(0)")
    }
    return Qmd.from_fields(version, {k: v for k, v in spellings.items() if k in layout_of(version).fields})


@pytest.mark.parametrize(
    ("arch", "version"),
    [
        ("turing", "V02_02"),
        ("turing", "V02_03"),
        ("ampere", "V02_04"),
        ("ada", "V03_00"),
        ("hopper", "V04_00"),
        ("blackwell", "V04_01"),
        ("blackwell", "V05_00"),
        ("blackwell", "V05_01"),
    ],
)
def test_every_qmd_version_chains_and_releases(arch, version):
    second = QMD_ADDRESS + 0x200
    data = streams.inline_write(0x40000, bytes(ARGUMENTS_OFFSET[arch]) + ARGUMENTS)
    data += streams.inline_write(second, qmd_of(version, 6).encode())
    data += streams.inline_write(QMD_ADDRESS, qmd_of(version, 5, second).encode())
    # Turing has only the first signalling method, whose two bits ask to invalidate and to schedule.
    signal = streams.SEND_SIGNALING_PCAS2_B - 4 * (arch == "turing")
    data += incrementing(COMPUTE, streams.SEND_PCAS_A, QMD_ADDRESS >> 8) + incrementing(COMPUTE, signal, 3)
    batch = BarePass(arch, EVERYTHING).feed(data)
    found, findings = operations_in(batch, batch.operations), findings_in(batch)
    assert [each.op for each in found] == ["launch", "release"] * 2
    assert [(r.address, r.value) for r in only("release", found)] == [(0x2_0000_9000, 5), (0x2_0000_9000, 6)]
    for launch, grid in zip(only("launch", found), (5, 6), strict=True):
        assert (launch.grid, launch.block, launch.code) == ((grid, 1, 1), (64, 1, 1), 0x8000)
        assert (launch.registers, launch.shared_bytes, launch.arguments) == (40, 2048, ARGUMENTS)
    assert not findings


VALID = (
    streams.launch(arguments=ARGUMENTS)
    + streams.engine_copy(HEAP, QMD_ADDRESS, 64)
    + streams.host_semaphore(HEAP, 1)
)


@st.composite
def mutated(draw):
    data = bytearray(VALID)
    for position in draw(st.lists(st.integers(0, len(data) * 8 - 1), max_size=40)):
        data[position // 8] ^= 1 << position % 8
    cut = draw(st.integers(0, len(data) // 4)) * 4
    return [bytes(data[:cut]), bytes(data[cut:])]


@seeded
@given(st.sampled_from(list(ARCHITECTURES)), mutated() | st.lists(well_formed, max_size=3))
def test_any_commands_are_accounted_for_and_shown(arch, segments):
    model = BarePass(arch, EVERYTHING)
    for data in segments:
        batch = model.feed(data)
        assert batch.entries.category_bytes.sum() == len(data)
        assert len(list(op_lines(operations_in(batch, batch.operations)))) == len(batch.operations)
        assert all(finding.message for finding in findings_in(batch))
    model.finish()


@seeded
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 40), st.integers(0, 12)), max_size=12))
def test_mappings_agree_with_an_array(changes):
    model, is_mapped = BarePass("hopper", EVERYTHING), [False] * 60
    model.map(PROGRESS, 4)
    for maps, start, size in changes:
        is_mapped[start : start + size] = [maps] * size
        (model.map if maps else model.unmap)(HEAP + 4 * start, 4 * size)
    for start in range(55):
        batch = model.feed(streams.inline_write(HEAP + 4 * start, bytes(12)))
        assert (not findings_in(batch)) == all(is_mapped[start : start + 3])


@seeded
@given(st.lists(st.tuples(st.integers(0, 15), st.integers(1, 6)), max_size=12))
def test_overlapping_writes_agree_with_an_array(changes):
    """They land in a QMD's last 80 bytes, which do not decide whether it runs."""
    expected, model = bytearray(streams.hopper_qmd().encode()), BarePass("hopper", EVERYTHING)
    model.write(QMD_ADDRESS, bytes(expected))
    for value, (word, count) in enumerate(changes):
        start, data = 296 + 4 * word, bytes([value]) * 4 * count
        expected[start : start + len(data)] = data
        model.write(QMD_ADDRESS + start, data)
    batch = model.feed(streams.schedule(QMD_ADDRESS))
    assert [each.qmd_data for each in only("launch", operations_in(batch, batch.operations))] == [expected]

"""What the driver sends, against what libcuda 580 sent to an H100 or H200 for the same purpose."""

import dataclasses
import functools
import math
import struct
from pathlib import Path

import pytest

import pushtrace
from pushtrace.driver import context, grids, image
from pushtrace.driver.abi import Abi
from pushtrace.driver.commands import Commands
from pushtrace.hw.classes import ARCHITECTURES
from pushtrace.hw.gpfifo import GpEntry
from pushtrace.hw.packets import words_of
from pushtrace.sass.cubin import Section, read_cubin
from pushtrace.trace.operations import Launch
from pushtrace.trace.passes import BarePass
from tests.driver.scenarios import KERNELS, SCALE
from tests.model import built
from tests.streams import shared_segments

DEMO = Path(__file__).parents[1] / "frozen/v1/demo_trap.pushtrace"
CORPUS = Path(pushtrace.__file__).with_name("corpus") / "recordings"
ENCODE = Commands(ARCHITECTURES["hopper"])
SMS, TPCS = 132, 66

OTHER_FIELDS = {
    "RELEASE_": "libcuda learns of a kernel's end from its QMD; a chain adds its own",
    "DEPENDENT_QMD": "it chains to the next launch, in case that may start early",
    "ARRIVE_AT_LATCH": "the same",
    "ENABLE_PROGRAM_PRE_EXIT": "the same; its graphs do without all four",
    "TARGET_SM_CONFIG": "a hint, for which libcuda often gives more than the least",
}
OTHER_BANKS = ("(1)", "(7)")
"""libcuda's own data, which compiled kernels do not name."""
OTHER_WORDS = {
    0x30: "%gridid, which a prebuilt launch cannot count",
    0x40: "%envreg0, which points into libcuda's memory",
    0xC8: "the address of bank 1",
    0xCC: "the same",
    0x200: "random in each process",
    0x204: "the same",
}


def comparable(qmd):
    return {
        name: value
        for name, value in qmd.nonzero_fields.items()
        if not name.startswith(tuple(OTHER_FIELDS)) and not name.endswith(OTHER_BANKS)
    }


def head_words(head):
    return {4 * index: word for index, word in enumerate(words_of(head)) if 4 * index not in OTHER_WORDS}


@functools.cache
def demo_segments():
    return [(each.entry, each.address, each.data) for each in pushtrace.open(DEMO).submissions()]


@functools.cache
def corpus_segments(name):
    return [each.data for each in pushtrace.open(CORPUS / name / "recording.pushtrace").submissions()]


def direct_launches(segments):
    """Each launch whose segment holds its QMD, with the head of its bank and the size of its code."""
    model, sizes = BarePass("hopper", built.EVERYTHING), {}
    for data in segments:
        methods = built.methods(data)
        writes = [method.data for method in methods if method.name == "LOAD_INLINE_DATA"]
        qmds = [method.qmd for method in methods if method.qmd and method.qmd.runs_kernel]
        operations = built.bare_operations(model, data)
        sizes |= {op.dst: op.bytes for op in operations if hasattr(op, "dst")}
        launches = [op for op in operations if isinstance(op, Launch)]
        if len(qmds) == len(launches) == 1 and len(writes[0]) == grids.HEAD_BYTES:
            yield launches[0], qmds[0], writes[0], sizes.get(launches[0].code)


def scale_at(code, code_bytes):
    cubin = read_cubin((KERNELS / "plain.cubin").read_bytes())
    program = image.program_of(cubin.kernels[SCALE], cubin, image.lay_out(cubin), 0)
    # Padding differs between compilers.
    info = dataclasses.replace(program.info, code=Section("", code_bytes, 0, b""))
    return program._replace(info=info, code=code)


def test_a_launchs_qmd_is_libcudas():
    launch, qmd, _, code_bytes = next(direct_launches(data for *_, data in demo_segments()))
    program = scale_at(qmd.program, code_bytes)
    shape, environment = (
        grids.shape_of(program, 1029, 256, 0),
        grids.LaunchEnvironment(0, qmd.constant_bank0, 0, 0, SMS),
    )
    assert comparable(grids.qmd_of(program, shape, environment, launch.argument_bytes)) == comparable(qmd)


def environment_of(launch, qmd, head):
    return grids.LaunchEnvironment(
        launch.qmd_address, qmd.constant_bank0, *struct.unpack_from("<2Q", head, 0x18), SMS
    )


def test_a_launchs_constant_bank_is_libcudas():
    launch, qmd, head, code_bytes = next(
        direct_launches(each.data for each in shared_segments("runtime-calls"))
    )
    program = scale_at(qmd.program, code_bytes)
    shape, environment = grids.shape_of(program, (7, 3, 2), 96, 0), environment_of(launch, qmd, head)
    assert head_words(grids.bank_head(program, shape, environment, 16)) == head_words(head)
    assert comparable(grids.qmd_of(program, shape, environment, 16)) == comparable(qmd)


def test_cluster_launches_are_libcudas():
    clusters = set()
    for launch, qmd, head, _ in direct_launches(corpus_segments("kernel-cluster")):
        program = scale_at(qmd.program, 256 * qmd.number("PROGRAM_PREFETCH_SIZE") - grids.CODE_OVERRUN)
        shape = grids.shape_of(
            program, qmd.grid, qmd.block, 0, None if qmd.type == "GRID_CTA" else qmd.cluster
        )
        where = environment_of(launch, qmd, head), launch.argument_bytes
        assert comparable(grids.qmd_of(program, shape, *where)) == comparable(qmd)
        assert head_words(grids.bank_head(program, shape, *where)) == head_words(head)
        clusters.add(qmd.cluster)
    assert clusters == {(1, 1, 1), (2, 1, 1), (4, 2, 1)}


def test_pytorchs_launches_are_rebuilt_from_what_their_cubins_would_say():
    """They have static and dynamic shared memory, up to 255 registers, and banks 3 and 4."""
    compared = set()
    for launch, qmd, head, code_bytes in direct_launches(each.data for each in shared_segments("pytorch")):
        words = dict(enumerate(words_of(head)))
        is_plain = qmd.type == "GRID_CTA" and qmd.shared_bytes and not qmd.number("CONSTANT_BUFFER_VALID(2)")
        if not is_plain or launch.code != qmd.program or not code_bytes:
            continue
        dynamic, whole = words[0x2C // 4], words[0x13C // 4]
        banks = {
            bank: address
            for bank, address in zip((3, 4), struct.unpack_from("<2Q", head, 0xD0), strict=True)
            if address
        }
        sections = {
            bank: Section("", 16 * qmd.number(f"CONSTANT_BUFFER_SIZE_SHIFTED4({bank})"), 0, b"")
            for bank in banks
        }
        info = dataclasses.replace(
            scale_at(0, code_bytes).info, registers=qmd.registers, banks=sections, shared_alignment=1
        )
        program = grids.Program(
            info, qmd.program, banks, whole - dynamic, qmd.number("SHADER_LOCAL_MEMORY_HIGH_SIZE")
        )
        shape, environment = (
            grids.shape_of(program, qmd.grid, qmd.block, dynamic),
            environment_of(launch, qmd, head),
        )
        # Large kernels are uploaded in parts, and libcuda lowers every stack once a kernel can call into it.
        unknown_size, stack_top = {"PROGRAM_PREFETCH_SIZE": 0}, {0x28: 0}
        ours = grids.qmd_of(program, shape, environment, launch.argument_bytes)
        assert comparable(ours) | unknown_size == comparable(qmd) | unknown_size
        ours = grids.bank_head(program, shape, environment, launch.argument_bytes)
        assert head_words(ours) | stack_top == head_words(head) | stack_top
        compared.add((qmd.registers, math.prod(qmd.block), qmd.shared_bytes))
    assert len(compared) >= 20


def methods_in(data):
    return [(each.subchannel, each.name, each.values) for each in built.methods(data)]


def first_with(name):
    segments = (methods_in(data) for *_, data in demo_segments())
    methods = next(methods for methods in segments if any(method[1] == name for method in methods))
    return methods, {name: values[-1] for _, name, values in methods}


def address(values, upper, lower):
    return values[upper] << 32 | values[lower]


def test_the_set_up_is_libcudas_without_macros_and_textures():
    methods, values = first_with("SET_QMD_VERSION")
    window = address(values, "SET_SHADER_SHARED_MEMORY_WINDOW_A", "SET_SHADER_SHARED_MEMORY_WINDOW_B")
    overflow = address(values, "SET_VALID_SPAN_OVERFLOW_AREA_A", "SET_VALID_SPAN_OVERFLOW_AREA_B")
    kept = [method for method in methods if not method[1].startswith(("LOAD_MME", "SET_TEX_", "SET_REPORT"))]
    assert methods_in(context.setup_commands(ENCODE, window, overflow, SMS, TPCS)) == kept


def test_the_texture_pools_are_set_as_libcuda_sets_them():
    methods = [method for method in first_with("SET_QMD_VERSION")[0] if method[1].startswith("SET_TEX_")]
    words = tuple(values[0] for *_, values in methods)
    assert methods_in(context.texture_pool_commands(ENCODE, words)) == methods


def test_a_pitched_copy_is_libcudas():
    segments = (
        {name: values[-1] for _, name, values in methods_in(data)} for data in corpus_segments("copy-pitched")
    )
    theirs = next(values for values in segments if "PITCH_IN" in values)
    target, source = (address(theirs, f"OFFSET_{end}_UPPER", f"OFFSET_{end}_LOWER") for end in ("OUT", "IN"))
    ours = ENCODE.transfer(
        target, source, 1000, pipelined=False, flush=False, lines=256, target_pitch=1024, source_pitch=1024
    )
    *settings, (_, _, start) = methods_in(ours)
    assert {name: values[0] for _, name, values in settings}.items() <= theirs.items()
    assert any(
        method[1:] == ("LAUNCH_DMA", start)
        for data in corpus_segments("copy-pitched")
        for method in methods_in(data)
    )


def test_lines_too_far_apart_for_one_command_are_sent_one_by_one():
    rows = {"lines": 2, "target_pitch": 1 << 32}
    copy = ENCODE.transfer(0x1000, 0x2000, 8, pipelined=False, flush=False, source_pitch=16, **rows)
    assert [(op.dst, op.src, op.bytes) for op in built.operations(copy)] == [
        (0x1000, 0x2000, 8),
        (0x1_0000_1000, 0x2010, 8),
    ]
    assert [op.dst for op in built.operations(ENCODE.fill(0x1000, 8, b"1", **rows))] == [
        0x1000,
        0x1_0000_1000,
    ]


def test_local_memory_is_set_as_libcuda_sets_it():
    methods, values = first_with("SET_SHADER_LOCAL_MEMORY_A")
    pool = address(values, "SET_SHADER_LOCAL_MEMORY_A", "SET_SHADER_LOCAL_MEMORY_B")
    window = address(values, "SET_SHADER_LOCAL_MEMORY_WINDOW_A", "SET_SHADER_LOCAL_MEMORY_WINDOW_B")
    tpc_bytes = scale_at(0, 0).local_bytes * grids.THREADS_IN_SM * SMS // TPCS
    assert methods_in(context.local_memory_commands(ENCODE, pool, tpc_bytes, window)) == methods[:6]


def test_copies_fills_and_semaphores_are_libcudas_word_for_word():
    def sent(name):
        methods, values = first_with(name)
        return next(data for *_, data in demo_segments() if methods_in(data) == methods), values

    def copy_release(values):
        return ENCODE.copy_release(
            address(values, "SET_SEMAPHORE_A", "SET_SEMAPHORE_B"), values["SET_SEMAPHORE_PAYLOAD"]
        )

    data, values = sent("OFFSET_IN_UPPER")
    target, source = (address(values, f"OFFSET_{end}_UPPER", f"OFFSET_{end}_LOWER") for end in ("OUT", "IN"))
    transfer = ENCODE.transfer(target, source, values["LINE_LENGTH_IN"], pipelined=False, flush=False)
    assert data == transfer + copy_release(values)

    data, values = sent("SET_REMAP_COMPONENTS")
    fill = ENCODE.fill(
        address(values, "OFFSET_OUT_UPPER", "OFFSET_OUT_LOWER"), 4 * values["LINE_LENGTH_IN"], b"\0"
    )
    assert methods_in(data) == methods_in(fill + copy_release(values))

    data, values = sent("LOAD_INLINE_DATA")
    content = next(m.data for m in built.methods(data) if m.name == "LOAD_INLINE_DATA")
    write = ENCODE.inline_write(address(values, "OFFSET_OUT_UPPER", "OFFSET_OUT"), content)
    counter = address(values, "SET_REPORT_SEMAPHORE_A", "SET_REPORT_SEMAPHORE_B")
    assert data == write + ENCODE.compute_release(counter, values["SET_REPORT_SEMAPHORE_C"])

    data, values = sent("SEM_EXECUTE")
    assert data.startswith(
        ENCODE.acquire(address(values, "SEM_ADDR_HI", "SEM_ADDR_LO"), values["SEM_PAYLOAD_LO"])
    )


def test_entries_are_libcudas():
    entries = [
        (entry, GpEntry.of_segment(start, len(data)).encode()) for entry, start, data in demo_segments()
    ]
    assert len(entries) > 200
    assert all(theirs == ours for theirs, ours in entries)


@pytest.mark.parametrize(
    ("subject", "name"),
    [
        ("NV0000_CTRL_CMD_GPU_GET_ID_INFO_V2", "NV0000_CTRL_GPU_GET_ID_INFO_V2_PARAMS"),
        ("NV0080_CTRL_CMD_GPU_GET_CLASSLIST_V2", "NV0080_CTRL_GPU_GET_CLASSLIST_V2_PARAMS"),
        ("NV2080_CTRL_CMD_CE_GET_ALL_CAPS", "NV2080_CTRL_CE_GET_ALL_CAPS_PARAMS"),
        ("NV2080_CTRL_CMD_FB_GET_INFO_V2", "NV2080_CTRL_FB_GET_INFO_V2_PARAMS"),
        ("NV2080_CTRL_CMD_GPU_GET_GID_INFO", "NV2080_CTRL_GPU_GET_GID_INFO_PARAMS"),
        ("NV2080_CTRL_CMD_GPU_GET_NAME_STRING", "NV2080_CTRL_GPU_GET_NAME_STRING_PARAMS"),
        ("NV2080_CTRL_CMD_GR_GET_GPC_MASK", "NV2080_CTRL_GR_GET_GPC_MASK_PARAMS"),
        ("NV2080_CTRL_CMD_GR_GET_TPC_MASK", "NV2080_CTRL_GR_GET_TPC_MASK_PARAMS"),
        ("NVA06C_CTRL_CMD_GPFIFO_SCHEDULE", "NVA06C_CTRL_GPFIFO_SCHEDULE_PARAMS"),
    ],
)
def test_a_control_has_the_size_that_the_real_module_accepted(subject, name):
    assert accepted_sizes()[subject] == len(Abi("580.178.04").new(name).data)


@functools.cache
def accepted_sizes():
    return {each.subject: len(each.parameters) for each in pushtrace.open(DEMO).ioctls() if each.status == 0}

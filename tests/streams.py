"""Builders of pushbuffer streams for tests, and readers for real streams of libcuda.

Headers and offsets are spelled out here, not taken from the package, so that a mistake in it cannot hide.
"""

import functools
import json
import lzma
import struct
from pathlib import Path
from typing import NamedTuple

import pytest

import pushtrace
from pushtrace.hw.qmd import Qmd

COMPUTE = 1
COPY = 4

SET_OBJECT = 0x0000
SEM_ADDR_LO = 0x005C
LOAD_MME_INSTRUCTION_RAM = 0x0118
LINE_LENGTH_IN = 0x0180
OFFSET_OUT_UPPER = 0x0188
LAUNCH_DMA = 0x01B0
LOAD_INLINE_DATA = 0x01B4
SEND_PCAS_A = 0x02B4
SEND_SIGNALING_PCAS2_B = 0x02C0
SET_INLINE_QMD_ADDRESS_A = 0x0318
INVALIDATE_SHADER_CACHES_NO_WFI = 0x1698
SET_REPORT_SEMAPHORE_A = 0x1B00
CALL_MME_MACRO = 0x3800
COPY_LAUNCH_DMA = 0x0300
COPY_OFFSET_IN_UPPER = 0x0400
COPY_LINE_LENGTH_IN = 0x0418
COPY_SET_REMAP_CONST_A = 0x0700

PITCH_WITHOUT_MEMBAR = 0x41
NON_PIPELINED_PITCH_COPY = 0x182
INVALIDATE_PREFETCH_COPY_SCHEDULE = 0xA
DECREMENT_DEPENDENCE = 7
ACQUIRE, RELEASE, ACQ_STRICT_GEQ, ACQ_CIRC_GEQ, ACQ_AND, ACQ_NOR, REDUCTION = range(7)
PAYLOAD_64_BITS = 1 << 24
LARGEST_COUNT = 0x1FFF
END_PB_SEGMENT = 0xE000_0000
RESERVED_HEADER = 0xC000_0000

HOPPER_ARGUMENTS_OFFSET = 0x210
QMD_ADDRESS = 0x2_04E5_4000
BANK_ADDRESS = 0x7F18_4658_0000
CODE_ADDRESS = 0x7F18_477A_0000

PAPER_ENTRY = 0x00003E0202600020
PAPER_WORDS = "20048100 00007fa8 20000000 00007fa8 0e000000 20018106 04000000"
"""The start of a 64 MB copy on an A40, from Yan, Karlin and Grant (arXiv 2604.26889)."""

SHARED_STREAMS = Path(__file__).resolve().parents[2] / "shared" / "streams"
SHARED_NAMES = ("runtime-calls", "pytorch")
CORPUS = Path(pushtrace.__file__).parent / "corpus" / "recordings"
REAL_NAMES = (*sorted(path.name for path in CORPUS.iterdir()), *SHARED_NAMES)


def words(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}I", *values)


def _header(sec_op: int, count: int, subchannel: int, offset: int) -> int:
    return sec_op << 29 | count << 16 | subchannel << 13 | offset >> 2


def incrementing(subchannel: int, offset: int, *values: int) -> bytes:
    return words(_header(1, len(values), subchannel, offset), *values)


def non_incrementing(subchannel: int, offset: int, *values: int) -> bytes:
    return words(_header(3, len(values), subchannel, offset), *values)


def immediate(subchannel: int, offset: int, value: int) -> bytes:
    return words(_header(4, value, subchannel, offset))


def increment_once(subchannel: int, offset: int, *values: int) -> bytes:
    return words(_header(5, len(values), subchannel, offset), *values)


def _halves(address: int) -> tuple[int, int]:
    return address >> 32, address & 0xFFFF_FFFF


def _values(data: bytes) -> tuple[int, ...]:
    data += bytes(-len(data) % 4)
    return struct.unpack(f"<{len(data) // 4}I", data)


def inline_write(address: int, data: bytes) -> bytes:
    values = _values(data)
    runs = (values[start : start + LARGEST_COUNT] for start in range(0, len(values), LARGEST_COUNT))
    return (
        incrementing(COMPUTE, OFFSET_OUT_UPPER, *_halves(address))
        + incrementing(COMPUTE, LINE_LENGTH_IN, len(data), 1)
        + incrementing(COMPUTE, LAUNCH_DMA, PITCH_WITHOUT_MEMBAR)
        + b"".join(non_incrementing(COMPUTE, LOAD_INLINE_DATA, *run) for run in runs)
    )


def engine_copy(source: int, destination: int, size: int) -> bytes:
    return (
        incrementing(COPY, COPY_OFFSET_IN_UPPER, *_halves(source), *_halves(destination))
        + incrementing(COPY, COPY_LINE_LENGTH_IN, size)
        + incrementing(COPY, COPY_LAUNCH_DMA, NON_PIPELINED_PITCH_COPY)
    )


def engine_fill(destination: int, words: int) -> bytes:
    return (
        incrementing(COPY, COPY_SET_REMAP_CONST_A, 7, 0, 0x30004)
        + incrementing(COPY, COPY_OFFSET_IN_UPPER + 8, *_halves(destination))
        + incrementing(COPY, COPY_LINE_LENGTH_IN, words)
        + incrementing(COPY, COPY_LAUNCH_DMA, 0x586)
    )


def report_semaphore(address: int, value: int) -> bytes:
    return incrementing(COMPUTE, SET_REPORT_SEMAPHORE_A, *_halves(address), value, 0)


def host_semaphore(address: int, value: int, execute: int = ACQ_CIRC_GEQ) -> bytes:
    return incrementing(0, SEM_ADDR_LO, *_halves(address)[::-1], *_halves(value)[::-1], execute)


def invalidate_instructions() -> bytes:
    return incrementing(COMPUTE, INVALIDATE_SHADER_CACHES_NO_WFI, 1)


def schedule(address: int, action: int = INVALIDATE_PREFETCH_COPY_SCHEDULE) -> bytes:
    return incrementing(COMPUTE, SEND_PCAS_A, address >> 8) + incrementing(
        COMPUTE, SEND_SIGNALING_PCAS2_B, action
    )


def inline_qmd(address: int, qmd: Qmd) -> bytes:
    upper, lower = _halves(address >> 8)
    size_flag = 1 << 30 if len(qmd.data) == 384 else 0
    return incrementing(COMPUTE, SET_INLINE_QMD_ADDRESS_A, upper | size_flag, lower, *_values(qmd.data))


def hopper_qmd(
    grid: tuple[int, int, int] = (7, 3, 2),
    block: tuple[int, int, int] = (96, 1, 1),
    *,
    bank: int | None = None,
    dependent: int | None = None,
    release: int | None = None,
    program: int = CODE_ADDRESS,
    **extra: int | str,
) -> Qmd:
    fields: dict[str, int | str] = {"QMD_TYPE": "GRID_CTA"}
    fields |= zip(("GRID_WIDTH", "GRID_HEIGHT", "GRID_DEPTH"), grid, strict=True)
    fields |= {f"CTA_THREAD_DIMENSION{axis}": size for axis, size in enumerate(block)}
    fields["PROGRAM_ADDRESS_UPPER"], fields["PROGRAM_ADDRESS_LOWER"] = _halves(program)
    if bank is not None:
        upper, lower = _halves(bank >> 6)
        fields["CONSTANT_BUFFER_VALID(0)"] = "TRUE"
        fields["CONSTANT_BUFFER_ADDR_UPPER_SHIFTED6(0)"] = upper
        fields["CONSTANT_BUFFER_ADDR_LOWER_SHIFTED6(0)"] = lower
    if dependent is not None:
        fields |= {"DEPENDENT_QMD_ENABLE(0)": "TRUE", "DEPENDENT_QMD0_POINTER": dependent >> 8}
    if release is not None:
        fields["RELEASE_ENABLE(0)"] = "TRUE"
        fields["RELEASE_SEMAPHORE0_ADDR_UPPER"], fields["RELEASE_SEMAPHORE0_ADDR_LOWER"] = _halves(release)
    return Qmd.from_fields("V04_00", fields | extra)


def launch(
    grid: tuple[int, int, int] = (7, 3, 2), block: tuple[int, int, int] = (96, 1, 1), arguments: bytes = b""
) -> bytes:
    """A Hopper kernel launch, as libcuda sends one but for the chaining QMD."""
    return (
        inline_write(BANK_ADDRESS, words(*block, *grid).ljust(HOPPER_ARGUMENTS_OFFSET, b"\0"))
        + (inline_write(BANK_ADDRESS + HOPPER_ARGUMENTS_OFFSET, arguments) if arguments else b"")
        + inline_write(QMD_ADDRESS, hopper_qmd(grid, block, bank=BANK_ADDRESS).encode())
        + schedule(QMD_ADDRESS)
    )


class SharedSegment(NamedTuple):
    mark: str
    token: int
    api: str | None
    entry: int
    data: bytes


@functools.cache
def shared_segments(name: str) -> list[SharedSegment]:
    """An H200's real submissions. They hold NVIDIA's code, so they are not committed: skip without them."""
    path = SHARED_STREAMS / f"{name}.jsonl.xz"
    if not path.exists():
        pytest.skip(f"no {path.name} beside the repository")
    segments, mark = [], ""
    for record in map(json.loads, lzma.decompress(path.read_bytes()).splitlines()):
        mark = record.get("text", mark)
        for segment in record.get("segments", ()):
            entry, data = int(segment["entry"], 16), bytes.fromhex(segment["data"])
            segments.append(SharedSegment(mark, record["token"], record["api"], entry, data))
    return segments


@functools.cache
def real_segments(name: str) -> list[SharedSegment]:
    """The submissions of one of `REAL_NAMES`. Those of the corpus are redacted, and in the repository."""
    if name in SHARED_NAMES:
        return shared_segments(name)
    (process,) = pushtrace.open(CORPUS / name).processes
    return [
        SharedSegment(
            "".join(each.call.ranges[-1:]) if each.call else "",
            each.channel.number,
            each.call and each.call.api,
            each.entry,
            each.data,
        )
        for each in process.submissions()
    ]

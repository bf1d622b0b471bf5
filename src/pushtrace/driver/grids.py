"""Builds the QMD and the head of constant bank 0 for one launch on Hopper.

Both equal libcuda 580's, except for the fields that tie a launch to others, which `links` sets.
tests/driver/test_libcuda.py compares them.
"""

import math
import operator
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from pushtrace.driver.commands import halves
from pushtrace.driver.pages import round_up
from pushtrace.errors import PushtraceError
from pushtrace.hw.constant_bank import ARGUMENTS_OFFSET, HopperField, hopper_head
from pushtrace.hw.qmd import Extent, Qmd

if TYPE_CHECKING:  # Recorded launches need no cubin, and the ELF reader is slow to import.
    from pushtrace.sass.cubin import KernelInfo

Sizes = int | Sequence[int]

SM_VERSION = 90
HEAD_BYTES = ARGUMENTS_OFFSET["hopper"]
QMD_BYTES = 512
BANK_ALIGNMENT = 256
CODE_ALIGNMENT = 256
CODE_OVERRUN = 2048
"""Instructions are prefetched this far beyond a kernel's end."""
RESERVED_SHARED_BYTES = 1024
RESERVED_LOCAL_BYTES = 0x240
"""The part of each thread's local memory that lies above its stack."""
WINDOW_BYTES = 1 << 24
"""The span of generic addresses that means a thread's local memory or a block's shared memory."""
THREADS_IN_SM = 2048
SMS_IN_TPC = 2

_LARGEST_GRID, _LARGEST_BLOCK = (2**31 - 1, 65535, 65535), (1024, 1024, 64)
_MOST_THREADS, _WARP_THREADS, _BLOCKS_IN_SM = 1024, 32, 32
_SM_PARTITIONS, _PARTITION_REGISTERS, _REGISTER_UNIT = 4, 16384, 8
_FEWEST_REGISTERS = 16
_SHARED_UNIT = 128
_CARVE_OUTS = tuple(kib << 10 for kib in (0, 8, 16, 32, 64, 100, 132, 164, 196, 228))
"""The shares of an SM's cache that can be shared memory."""
_CARVE_OUT_UNIT = 4096
_MOST_PREFETCHED_LINES = 256
_PREFETCH_BANK = 5
"""libcuda names bank 0 again in this one, only to have it prefetched."""
_RESERVED_SHARED_END = 0x120
_MOST_CLUSTER_BLOCKS = 8
"""CUDA's portable limit. Whether a larger cluster fits depends on which SMs a GPU has."""
_LARGE_CLUSTER_FIELDS: Mapping[str, int | str] = {
    "TPC_DISABLE_MASK_VALID": "TRUE",
    "TPC_DISABLE_MASK(2)": 0xFFFF_FF00,
    "TPC_DISABLE_MASK(3)": 0xFFFF_FFFF,
}
"""libcuda keeps a cluster of more blocks than a TPC has SMs off the TPCs numbered from 72."""
_AXES = ("WIDTH", "HEIGHT", "DEPTH")

_CONSTANT_FIELDS: Mapping[str, int | str] = {
    "QMD_TYPE": "GRID_CTA",
    "QMD_GROUP_ID": 0x3F,
    "SASS_VERSION": 0x90,
    "API_VISIBLE_CALL_LIMIT": "NO_CHECK",
    "SAMPLER_INDEX": "VIA_HEADER_INDEX",
    "CWD_MEMBAR_TYPE": "L1_SYSMEMBAR",
    "INVALIDATE_TEXTURE_HEADER_CACHE": "TRUE",
    "INVALIDATE_TEXTURE_SAMPLER_CACHE": "TRUE",
    "INVALIDATE_TEXTURE_DATA_CACHE": "TRUE",
    "INVALIDATE_SHADER_DATA_CACHE": "TRUE",
    "INVALIDATE_SHADER_CONSTANT_CACHE": "TRUE",
    f"CONSTANT_BUFFER_PREFETCH({_PREFETCH_BANK})": "PREFETCH_PRE",
}


class Program(NamedTuple):
    """A loaded kernel: its addresses, and the memory that it needs."""

    info: "KernelInfo"
    code: int
    banks: Mapping[int, int]
    """The address of each of `info.banks`."""
    static_shared_bytes: int
    """This includes the reserved part."""
    local_bytes: int
    """The local memory of each thread, including the reserved part."""


class Shape(NamedTuple):
    grid: Extent
    block: Extent
    dynamic_shared_bytes: int
    shared_bytes: int
    cluster: Extent | None

    @property
    def grid_in_clusters(self) -> Extent:
        x, y, z = map(operator.floordiv, self.grid, self.cluster or (1, 1, 1))
        return x, y, z


class LaunchEnvironment(NamedTuple):
    """The addresses of a launch's QMD, its bank 0 and the context's windows, and the number of SMs."""

    qmd: int
    bank: int
    shared_window: int
    local_window: int
    sms: int


def _extent(kernel: "KernelInfo", what: str, sizes: Sizes, limits: Extent) -> Extent:
    given = [operator.index(size) for size in (sizes if isinstance(sizes, Sequence) else (sizes,))]
    x, y, z = [*given, 1, 1, 1][:3]
    if not 1 <= len(given) <= 3 or not all(1 <= n <= most for n, most in zip((x, y, z), limits, strict=True)):
        raise PushtraceError(f"{kernel.name} cannot have a {what} of {sizes}: give sizes from 1 to {limits}")
    return x, y, z


def _warps_in_sm(registers: int) -> int:
    in_partition = _PARTITION_REGISTERS // (round_up(max(registers, 1), _REGISTER_UNIT) * _WARP_THREADS)
    return min(in_partition * _SM_PARTITIONS, THREADS_IN_SM // _WARP_THREADS)


def most_threads(registers: int) -> int:
    """The largest block that an SM can hold, with this many registers for each thread."""
    return min(_warps_in_sm(registers) * _WARP_THREADS, _MOST_THREADS)


def _cluster(kernel: "KernelInfo", grid: Extent, given: Sizes | None) -> Extent | None:
    sizes = kernel.cluster if given is None else given
    if sizes is None:
        if kernel.needs_cluster:
            raise PushtraceError(f"{kernel.name} was compiled to run in clusters: give `cluster`")
        return None
    most = min(kernel.most_cluster_blocks or _MOST_CLUSTER_BLOCKS, _MOST_CLUSTER_BLOCKS)
    cluster = _extent(kernel, "cluster", sizes, (most, most, most))
    if kernel.cluster and cluster != kernel.cluster:
        raise PushtraceError(
            f"{kernel.name} was compiled for a cluster of {kernel.cluster}: use that, not {cluster}"
        )
    if math.prod(cluster) > most:
        raise PushtraceError(f"{kernel.name} cannot have a cluster of {cluster}: use at most {most} blocks")
    if any(map(operator.mod, grid, cluster)):
        raise PushtraceError(
            f"{kernel.name} cannot have a grid of {grid}: use a multiple of its cluster, {cluster}"
        )
    return cluster


def shape_of(
    program: Program, grid: Sizes, block: Sizes, dynamic_shared_bytes: int, cluster: Sizes | None = None
) -> Shape:
    """Return a launch's sizes, or refuse what the kernel was not compiled for, and what no SM could hold."""
    kernel, static = program.info, program.static_shared_bytes
    grid, block = (
        _extent(kernel, "grid", grid, _LARGEST_GRID),
        _extent(kernel, "block", block, _LARGEST_BLOCK),
    )
    if kernel.block and block != kernel.block:
        raise PushtraceError(
            f"{kernel.name} was compiled for a block of {kernel.block}: use that, not {block}"
        )
    most = min(most_threads(kernel.registers), math.prod(kernel.largest_block or [_MOST_THREADS]))
    if math.prod(block) > most:
        raise PushtraceError(f"{kernel.name} cannot have a block of {block}: use at most {most} threads")
    if dynamic_shared_bytes:
        static = round_up(static, kernel.shared_alignment)
    room = _CARVE_OUTS[-1] - static
    if not 0 <= dynamic_shared_bytes <= room:
        raise PushtraceError(
            f"{kernel.name} cannot have {dynamic_shared_bytes:,} bytes of dynamic shared memory: "
            f"ask for at most {room:,}"
        )
    return Shape(
        grid, block, dynamic_shared_bytes, static + dynamic_shared_bytes, _cluster(kernel, grid, cluster)
    )


def bank_size(argument_bytes: int) -> int:
    return round_up(HEAD_BYTES + argument_bytes, BANK_ALIGNMENT)


def bank_head(program: Program, shape: Shape, environment: LaunchEnvironment, argument_bytes: int) -> bytes:
    """The words before the arguments, from which compiled code reads PTX's special registers."""
    arguments, cluster = environment.bank + HEAD_BYTES, shape.cluster or (1, 1, 1)
    return hopper_head(
        {
            HopperField.BLOCK: shape.block,
            HopperField.GRID: shape.grid,
            HopperField.SHARED_WINDOW: environment.shared_window,
            HopperField.LOCAL_WINDOW: environment.local_window,
            HopperField.STACK_TOP: WINDOW_BYTES - RESERVED_LOCAL_BYTES,
            HopperField.DYNAMIC_SHARED_BYTES: shape.dynamic_shared_bytes,
            HopperField.QMD_ADDRESS: environment.qmd,
            HopperField.ENVREG6: 1,
            HopperField.RESERVED_SHARED_END: _RESERVED_SHARED_END,
            HopperField.BANK_0_ADDRESS: environment.bank,
            HopperField.BANK_3_ADDRESS: program.banks.get(3, 0),
            HopperField.BANK_4_ADDRESS: program.banks.get(4, 0),
            HopperField.SM_COUNT: environment.sms,
            HopperField.RESERVED_SHARED_BYTES: RESERVED_SHARED_BYTES,
            HopperField.CODE_ADDRESS: program.code,
            HopperField.SHARED_BYTES: shape.shared_bytes,
            HopperField.HAS_CLUSTERS: shape.cluster is not None,
            HopperField.CLUSTER: cluster,
            HopperField.CLUSTER_RECIPROCALS: [1 / size for size in cluster],
            HopperField.GRID_IN_CLUSTERS: shape.grid_in_clusters,
            HopperField.CLUSTER_WINDOW_STRIDE: WINDOW_BYTES,
            HopperField.CLUSTER_WINDOW: environment.shared_window,
            HopperField.BLOCKS_IN_CLUSTER: math.prod(cluster),
            HopperField.ARGUMENTS_START: arguments,
            HopperField.ARGUMENTS_END: arguments + argument_bytes,
        }
    )


def carve_out(registers: int, threads: int, shared_bytes: int) -> int:
    """The smallest shared memory carve-out that does not limit the blocks in an SM, in a QMD's units."""
    by_warps = _warps_in_sm(registers) // math.ceil(threads / _WARP_THREADS)
    blocks = min(_BLOCKS_IN_SM, by_warps, _CARVE_OUTS[-1] // shared_bytes)
    return next(size for size in _CARVE_OUTS if size >= blocks * shared_bytes) // _CARVE_OUT_UNIT + 1


def _address_fields(name: str, suffix: str, address: int) -> dict[str, int]:
    upper, lower = halves(address)
    return {f"{name}_UPPER{suffix}": upper, f"{name}_LOWER{suffix}": lower}


def code_fields(address: int, size: int) -> dict[str, int | str]:
    """The fields of a QMD that say where its code is."""
    return {
        **_address_fields("PROGRAM_ADDRESS", "", address),
        **_address_fields("PROGRAM_PREFETCH_ADDR", "_SHIFTED", address // CODE_ALIGNMENT),
        "PROGRAM_PREFETCH_SIZE": min((size + CODE_OVERRUN) // CODE_ALIGNMENT, _MOST_PREFETCHED_LINES),
    }


def _cluster_fields(cluster: Extent) -> dict[str, int | str]:
    return {
        "QMD_TYPE": "GRID_GPC_CGA",
        "CGA_CTA_DISTRIBUTION_MODE": "MULTI_CAST",
        **{f"GPC_CGA_{axis}": size for axis, size in zip(_AXES, cluster, strict=True)},
        **(_LARGE_CLUSTER_FIELDS if math.prod(cluster) > SMS_IN_TPC else {}),
    }


def qmd_of(program: Program, shape: Shape, environment: LaunchEnvironment, argument_bytes: int) -> Qmd:
    kernel = program.info
    registers, shared = max(kernel.registers, _FEWEST_REGISTERS), round_up(shape.shared_bytes, _SHARED_UNIT)
    least = carve_out(registers, math.prod(shape.block), shared)
    fields = {
        **_CONSTANT_FIELDS,
        **{f"GRID_{axis}": size for axis, size in zip(_AXES, shape.grid_in_clusters, strict=True)},
        **(_cluster_fields(shape.cluster) if shape.cluster else {}),
        **{f"CTA_THREAD_DIMENSION{axis}": size for axis, size in enumerate(shape.block)},
        "REGISTER_COUNT": registers,
        "BARRIER_COUNT": max(kernel.barriers, 1),
        "SHADER_LOCAL_MEMORY_HIGH_SIZE": program.local_bytes,
        "SHARED_MEMORY_SIZE": shared,
        "MIN_SM_CONFIG_SHARED_MEM_SIZE": least,
        "TARGET_SM_CONFIG_SHARED_MEM_SIZE": least,
        "MAX_SM_CONFIG_SHARED_MEM_SIZE": _CARVE_OUTS[-1] // _CARVE_OUT_UNIT + 1,
        **code_fields(program.code, kernel.code.size),
    }
    banks = dict.fromkeys((0, _PREFETCH_BANK), (environment.bank, bank_size(argument_bytes)))
    banks |= {bank: (address, kernel.banks[bank].size) for bank, address in program.banks.items()}
    for bank, (address, size) in banks.items():
        fields[f"CONSTANT_BUFFER_VALID({bank})"] = "TRUE"
        fields[f"CONSTANT_BUFFER_SIZE_SHIFTED4({bank})"] = round_up(size, BANK_ALIGNMENT) >> 4
        fields |= _address_fields("CONSTANT_BUFFER_ADDR", f"_SHIFTED6({bank})", address >> 6)
    return Qmd.from_fields("V04_00", fields)

"""The launches of the compiled kernels. The sources say what `size` and `count` mean to each."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

CUBIN = Path(__file__).with_name("kernels.cubin")
WIDTHS = (8, 32, 64, 128, 256)
SOURCES = ("shared", "registers")
OTHER_FORMS = ("transposed", "bf16", "f16_sums", "tf32", "e4m3", "s8")
BESIDE = (
    *(f"shared_{each}" for each in ("fma", "add", "exponential", "conversion", "softmax", "store")),
    *("narrow_store", "shared_tma", "narrow_tma", "shared_copy", "narrow_copy"),
)
GROUP_SIZES = (8, 16)
EVERY_SM, WARPGROUP = 0, 4
ROW_BYTES, STAGE_BYTES = 128, 32 << 10
IN_L2, IN_HBM = 4, 256
"""So many stages for each SM stay in L2, and so many are far more than it holds."""
FENCES = (
    *("fence_block", "fence_block_after_store", "fence_gpu", "fence_gpu_after_store", "fence_sequential"),
    *("fence_system", "fence_proxy", "fence_proxy_after_store"),
)


@dataclass(frozen=True)
class Case:
    kernel: str
    warps: int = 1
    size: int = 0
    count: int = 0
    blocks: int = 1
    """Or EVERY_SM."""
    rounds: tuple[int, int] = (16, 48)
    """It runs with each of these, so that the difference leaves out the timer and the loop's start."""


def _products() -> Iterator[Case]:
    forms = [f"{width}_{source}" for width in WIDTHS for source in SOURCES]
    for form in (*forms, *(f"128_{each}" for each in OTHER_FORMS)):
        yield from (Case(f"product_{form}_1", 4), Case(f"product_{form}_8", 4), Case(f"product_{form}_8", 8))
    yield from (Case(f"overlapped_{width}_shared", warps) for width in (128, 256) for warps in (4, 8))
    for form, products in itertools.product(("256_shared", "64_shared", "128_registers"), GROUP_SIZES):
        yield Case(f"issue_{form}_{products}", 4)
    # The others alone, the others while products run, and products while the others run.
    for other, (size, count) in itertools.product(BESIDE, ((0, 1), (8, 1), (1, 16))):
        yield Case(f"beside_{other}", 8, size, count, rounds=(4, 8))
    yield Case("product_256_shared_8", 8, blocks=EVERY_SM, rounds=(16, 64))


def _copies() -> Iterator[Case]:
    for kernel in ("bulk_load_1", "bulk_load_4", "tile_load_1", "tile_load_4", "tile_store_read"):
        yield from (Case(kernel, 1, size, 8) for size in (ROW_BYTES, 4 << 10, 16 << 10, STAGE_BYTES))
    yield Case("tile_store_written", 1, STAGE_BYTES, 8)
    yield from (Case(kernel, count=1) for kernel in ("copy_l1_1", "copy_l2_1"))
    for warps in (1, 4, 8):
        yield from (
            Case("copy_l1_8", warps, count=1),
            Case("copy_l2_8", warps, count=8),
            Case("store_8", warps, count=1),
        )
    for count in (IN_L2, IN_HBM):
        for kernel in ("tile_load_4", "tile_store_read"):
            yield Case(kernel, 1, STAGE_BYTES, count, EVERY_SM, (256, 512))
        yield from (Case(kernel, 8, 0, count, EVERY_SM, (256, 512)) for kernel in ("copy_l2_8", "store_8"))
    yield from (
        Case("tile_load_common", 1, size, 32, EVERY_SM, (64, 192)) for size in (16 << 10, STAGE_BYTES)
    )


def _ordering() -> Iterator[Case]:
    yield from map(Case, ("empty_loop", "election", "mbarrier_test", "mbarrier_own"))
    yield from (Case("mbarrier_test", 8), Case("mbarrier_own", 8), Case("mbarrier_turns", 2))
    yield Case("mbarrier_remote", blocks=2)
    yield from (Case("cluster_barrier", warps, blocks=2) for warps in (1, 8))
    for kernel in ("register_count", "block_barrier", "named_barrier", "counting_barrier"):
        yield Case(kernel, 4)
    yield from (Case("matrix_store", warps) for warps in (1, 4))
    # Here `count` is the bytes from each lane's word to the next lane's.
    for kernel, stride in itertools.product(("load_l2", "atomic", "reduction"), (0, 4, 128)):
        yield Case(kernel, count=stride)
    yield Case("reduction", 8, count=4)
    yield from (Case(kernel, count=4) for kernel in FENCES)
    yield Case("fence_proxy_after_store", 8, count=4)


def all_cases() -> list[Case]:
    return [*_products(), *_copies(), *_ordering()]

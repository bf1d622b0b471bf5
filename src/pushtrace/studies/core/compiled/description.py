"""From the compiled experiments' periods to their part of a machine description."""

import statistics
from collections.abc import Iterable

from pushtrace.sass.machine import Asynchronous, Level
from pushtrace.studies.core.compiled.cases import IN_HBM, IN_L2, ROW_BYTES, SOURCES, STAGE_BYTES
from pushtrace.studies.core.compiled.rows import CompiledCase, Succession
from pushtrace.studies.results import Results

_GROUP, _BESIDE = 8, 64
"""The products in a round, and the instructions in a round beside them."""
LOOP_CYCLES = {
    "product_128_shared_8": 17,
    "product_128_registers_8": 17,
    "copy_l1_1": 73,
    "copy_l2_1": 51,
    "tile_load_1": 82,
    "tile_store_read": 36,
    "mbarrier_test": 87,
    "mbarrier_turns": 110,
    "cluster_barrier": 47,
    "atomic": 16,
    "fence_block_after_store": 34,
    "fence_gpu_after_store": 93,
    "fence_system": 92,
    "fence_proxy": 35,
}
"""What the model gives for the rest of a round, which is the compiler's stalls and the queues' times."""


class Cases:
    def __init__(self, rows: Iterable[CompiledCase]) -> None:
        self._rows = list(rows)

    def one(self, kernel: str, *, is_on_every_sm: bool = False, **values: int) -> CompiledCase:
        """Return the kernel's first case that has these values. Raise IndexError if there is none."""
        rows = (row for row in self._rows if row.kernel == kernel and row.is_on_every_sm == is_on_every_sm)
        found = [row for row in rows if all(getattr(row, name) == value for name, value in values.items())]
        return found[0]

    def beyond_loop(self, kernel: str, **values: int) -> int:
        return max(round(self.one(kernel, is_on_every_sm=False, **values).period()) - LOOP_CYCLES[kernel], 0)

    def bytes_per_cycle(self, kernel: str) -> int:
        half, whole = (self.one(kernel, size=size).period() for size in (STAGE_BYTES // 2, STAGE_BYTES))
        return round(STAGE_BYTES / 2 / (whole - half))

    def gb_per_s(self, kernel: str, **values: int) -> int:
        row = self.one(kernel, is_on_every_sm=True, **values)
        return int(round(row.blocks * row.size / row.period_ns, -1))

    def clock_mhz(self, kernel: str) -> int:
        row = self.one(kernel, is_on_every_sm=True)
        return int(round(row.period() / row.period_ns * 1000, -1))


def asynchronous_of(results: Results) -> Asynchronous:
    """A missing case raises one of `UNUSABLE`."""
    cases, platform = Cases(results.of(CompiledCase)), results.platform
    widest, least = (
        round(cases.one(f"product_{form}_8", warps=8).period() / (2 * _GROUP))
        for form in ("256_shared", "8_registers")
    )
    alone, beside = (
        cases.one("beside_shared_exponential", size=size, count=1).period(1) for size in (0, _GROUP)
    )
    turns, remote = (cases.one(kernel).period() for kernel in ("mbarrier_turns", "mbarrier_remote"))
    hbm = [cases.gb_per_s(kernel, count=IN_HBM) for kernel in ("tile_load_4", "tile_store_read")]
    fences = {"CTA": "block_after_store", "GPU": "gpu_after_store", "SYS": "system", "ASYNC": "proxy"}
    return Asynchronous(
        gpu=platform.gpu,
        measured=f"{platform.time}, with driver {platform.kernel_driver}",
        product_cycles=widest,
        least_product_cycles=least,
        product_latency={
            source: cases.beyond_loop(f"product_128_{source}_8") - _GROUP * widest // 2 for source in SOURCES
        },
        # The last of 16 issues when all have ended that the queue does not hold.
        products_queued=16 - cases.one("issue_256_shared_16").many.cycles[0] // widest,
        special_beside_products=round((beside - alone) / _BESIDE),
        load_bytes_per_cycle=cases.bytes_per_cycle("tile_load_4"),
        store_bytes_per_cycle=cases.bytes_per_cycle("tile_store_read"),
        copy_latency={level.value: cases.beyond_loop(f"copy_{level}_1") for level in (Level.L1, Level.L2)},
        bulk_load_latency=cases.beyond_loop("tile_load_1", size=ROW_BYTES),
        bulk_store_latency=cases.beyond_loop("tile_store_read", size=ROW_BYTES),
        mbarrier_test_cycles=cases.beyond_loop("mbarrier_test"),
        mbarrier_cycles=cases.beyond_loop("mbarrier_turns") // 2,
        remote_cycles=round((remote - turns) / 2),
        cluster_barrier_cycles=cases.beyond_loop("cluster_barrier"),
        atomic_cycles=cases.beyond_loop("atomic", count=4),
        fence_cycles={scope: cases.beyond_loop(f"fence_{name}") for scope, name in fences.items()},
        succession_cycles=round(statistics.mean(each.cycles for each in results.of(Succession))),
        sms=platform.sms,
        clock_mhz=cases.clock_mhz("tile_load_4"),
        product_clock_mhz=cases.clock_mhz("product_256_shared_8"),
        l2_gb_per_s=cases.gb_per_s("tile_load_common", size=STAGE_BYTES // 2),
        l2_store_gb_per_s=cases.gb_per_s("tile_store_read", count=IN_L2),
        hbm_gb_per_s=int(round(statistics.harmonic_mean(hbm), -1)),
    )

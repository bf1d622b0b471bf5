"""The GPU that a whole launch is estimated for, and how many blocks each of its SMs holds."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

from pushtrace.sass.architectures import WARP_SIZE
from pushtrace.sass.machine import Asynchronous
from pushtrace.sass.predict.paths.launch import Sizes
from pushtrace.sass.predict.recorded_launch import RecordedLaunch
from pushtrace.sass.predict.sm.core import SUB_CORES

L2_PARTITION_BYTES = 25 << 20
"""L2 has two, and each keeps its own copy of what its SMs load. So more data than this is evicted."""
BLOCK_START_NS = 0.6
"""The GPU starts one block in this time. No large grid in our recordings from an H200 ran faster."""
_REGISTERS_A_LANE, _REGISTER_UNIT = 512, 8
"""In a sub-core."""
_SHARED_BYTES, _SHARED_UNIT = 228 << 10, 128
_SHARED_AND_L1_BYTES = 256 << 10
_MOST_WARPS, _MOST_BLOCKS = 64, 32


class _Board(NamedTuple):
    sms: int
    peak_gb_per_s: int


_BOARDS = {
    "H100 PCIe": _Board(114, 2000),
    "H100 NVL": _Board(132, 3900),
    "H100": _Board(132, 3350),
    "GH200": _Board(132, 4000),
    "H200": _Board(132, 4800),
}
"""NVIDIA's published figures, by a part of the name. The first that matches counts."""
_MHZ_A_LOADED_BYTE, _MHZ_A_FULL_ISSUE = 3.3, 170
"""What the clock loses for each byte that an SM loads in a cycle, and if it issues in every cycle.

They were fitted to the clocks that the `fitting` kernels of benchmarks/real_kernels ran at.
"""


def _board(name: str) -> _Board | None:
    return next((board for part, board in _BOARDS.items() if part in name), None)


@dataclass(frozen=True)
class Device:
    timing: Asynchronous
    sms: int
    hbm_gb_per_s: float
    given_mhz: float | None

    @classmethod
    def named(
        cls, name: str, timing: Asynchronous, clock_mhz: float | None, hbm_gb_per_s: float | None
    ) -> Self:
        """Another board than the measured one is taken to reach the same part of its memory's peak."""
        own, measured = _board(name), _board(timing.gpu)
        scale = own.peak_gb_per_s / measured.peak_gb_per_s if own and measured else 1
        return cls(
            timing, own.sms if own else timing.sms, hbm_gb_per_s or timing.hbm_gb_per_s * scale, clock_mhz
        )

    def usable_sms(self, cluster: Sizes) -> int:
        return max(self.sms - self.sms % math.prod(cluster), 1)

    def shares(self, clock_mhz: float, active_sms: int) -> tuple[float, float]:
        """Return the bytes that each SM can load and store in a cycle. L2 has a clock of its own."""
        scale = 1000 / clock_mhz / active_sms
        return self.timing.l2_gb_per_s * scale, self.timing.l2_store_gb_per_s * scale

    def clock_mhz(self, tensor_cores: float, issue_slots: float, loaded_bytes: float) -> float:
        """The clock falls at once when the tensor cores work, and further the more else an SM does."""
        timing = self.timing
        if self.given_mhz or not tensor_cores:
            return self.given_mhz or timing.clock_mhz
        lost = (timing.clock_mhz - timing.product_clock_mhz) * tensor_cores
        lost += _MHZ_A_LOADED_BYTE * loaded_bytes + _MHZ_A_FULL_ISSUE * issue_slots
        return max(timing.clock_mhz - lost, timing.clock_mhz / 2)


def _rounded_up(number: int, unit: int) -> int:
    return max(math.ceil(number / unit), 1) * unit


def occupancy(launch: RecordedLaunch) -> tuple[int, str]:
    """Return how many of the launch's blocks an SM holds, and what limits that."""
    warps = math.ceil(math.prod(launch.block) / WARP_SIZE)
    limits = {
        "shared memory": _SHARED_BYTES // _rounded_up(launch.shared_bytes, _SHARED_UNIT),
        "registers": _REGISTERS_A_LANE // _rounded_up(launch.registers, _REGISTER_UNIT) * SUB_CORES // warps,
        "warps": _MOST_WARPS // warps,
        "blocks": _MOST_BLOCKS,
    }
    limit = min(limits, key=limits.__getitem__)
    return max(limits[limit], 1), limit


def l1_share(launch: RecordedLaunch, together: int) -> int:
    """Return the bytes of L1 for each of so many blocks on an SM. L1 has what shared memory leaves."""
    return _SHARED_AND_L1_BYTES // together - launch.shared_bytes

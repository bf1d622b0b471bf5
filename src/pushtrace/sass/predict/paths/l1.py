"""Which sectors of a block's global loads are not in L1, and so come from L2."""

import numpy as np

from pushtrace.sass.architectures import WARP_SIZE
from pushtrace.sass.predict.paths.wavefronts import LINE_BYTES, SECTOR_BYTES
from pushtrace.sass.semantics.values import Mask, Number

PAST_L1 = frozenset({"GPU", "SYS", "MMIO"})
"""A load with one of these modifiers never hits."""
_SECTORS_A_LINE = LINE_BYTES // SECTOR_BYTES
_NO_SECTOR = -1


class L1:
    """One block's share of the cache. It evicts its less recently used half at once."""

    def __init__(self, size: int) -> None:
        self._half = size // LINE_BYTES // 2
        self._recent: set[int] = set()
        self._older: set[int] = set()
        self._lines: set[int] = set()
        """Those of the recent sectors. A line takes its whole room, however few of its sectors are loaded."""

    def misses(self, addresses: Number, lanes: Mask, warps: int) -> list[int]:
        """Load for each warp in turn, and return how many sectors each of them missed."""
        sectors = np.broadcast_to(np.where(lanes, addresses // SECTOR_BYTES, _NO_SECTOR), (warps, WARP_SIZE))
        return [self._load(set(row) - {_NO_SECTOR}) for row in sectors.tolist()]

    def _load(self, sectors: set[int]) -> int:
        if not (new := sectors - self._recent):
            return 0
        missed = len(new - self._older)
        self._recent |= new
        self._lines.update(each // _SECTORS_A_LINE for each in new)
        if len(self._lines) >= self._half:
            self._older, self._recent, self._lines = self._recent, set(), set()
        return missed

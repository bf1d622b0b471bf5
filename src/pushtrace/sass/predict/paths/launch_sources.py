"""The constants of the one launch that is predicted."""

import math
import struct
from collections.abc import Callable, Sequence

import numpy as np

from pushtrace.hw.constant_bank import ARGUMENTS_OFFSET, HopperField
from pushtrace.sass.access.inputs import BANK_WINDOW
from pushtrace.sass.access.tensor_maps import TENSOR_MAP_BYTES, TensorMap
from pushtrace.sass.cubin.kernel import Kernel
from pushtrace.sass.predict.paths.launch import Launch
from pushtrace.sass.predict.paths.slots import BLOCK_IDS
from pushtrace.sass.semantics import expressions as build
from pushtrace.sass.semantics.expressions import Expression
from pushtrace.sass.semantics.sources import LOCAL_WINDOW, SHARED_WINDOW, Sources
from pushtrace.sass.semantics.values import (
    PLACEHOLDER,
    WORD,
    WORD_BYTES,
    Symbolic,
    Value,
    both,
    exact_lanes,
    is_uniform,
    narrowed,
    new_symbol,
    number_of,
    symbolic,
    unknown_uniform,
)

_STACK_TOP = 0xFF_FDC0
_BLOCK_SIZES, _GRID_SIZES = HopperField.BLOCK.word_offsets, HopperField.GRID.word_offsets
_ARGUMENTS = ARGUMENTS_OFFSET["hopper"]
_FIXED_WORDS = {
    **dict(zip(HopperField.BANK_0_ADDRESS.word_offsets, (0, BANK_WINDOW), strict=True)),
    **dict(zip(HopperField.ARGUMENTS_START.word_offsets, (_ARGUMENTS, BANK_WINDOW), strict=True)),
    **dict(zip(HopperField.SHARED_WINDOW.word_offsets, (0, SHARED_WINDOW), strict=True)),
    **dict(zip(HopperField.LOCAL_WINDOW.word_offsets, (0, LOCAL_WINDOW), strict=True)),
    HopperField.STACK_TOP.offset: _STACK_TOP,
}
"""Of constant bank 0, by offset."""
_IS_IN_CLUSTER = 0x140
"""Compiled code tests this word of bank 0 before it uses the cluster's barrier."""
_IM2COL_TILE = struct.Struct("<55xB4xH")
"""The channels and the pixels of a tile in a tensor map of that mode, each less 1."""
_JUMP_TABLES = 2
"""The one bank whose contents the host cannot change."""
_PLACEHOLDER_STRIDE = 0x1_0000


def _cluster_fields(launch: Launch) -> dict[HopperField, Sequence[float]]:
    cluster = launch.cluster
    return {
        HopperField.CLUSTER: cluster,
        HopperField.CLUSTER_RECIPROCALS: [1 / size for size in cluster],
        HopperField.GRID_IN_CLUSTERS: [a // b for a, b in zip(launch.grid, cluster, strict=True)],
        HopperField.BLOCKS_IN_CLUSTER: [math.prod(cluster)],
    }


class LaunchSources(Sources):
    """The sources of one launch, whose constants are folded into the expressions."""

    def __init__(self, kernel: Kernel, launch: Launch) -> None:
        self._bytes: dict[tuple[int, int], int] = {}
        """By bank and offset."""
        self._symbolics: dict[tuple[int, int], Symbolic] = {}
        self.has_read_grid = False
        """Its size, or the block's place in it."""
        for offset, size in zip((*_BLOCK_SIZES, *_GRID_SIZES), (*launch.block, *launch.grid), strict=True):
            self._put(offset, size)
        for offset, word in _FIXED_WORDS.items():
            self._put(offset, word)
        for field, values in _cluster_fields(launch).items():
            self._put_bytes(field.offset, field.struct.pack(*values))
        self._put(_IS_IN_CLUSTER, math.prod(launch.cluster) > 1)
        if launch.shared_bytes is not None:
            self._put(HopperField.SHARED_BYTES.offset, launch.shared_bytes)
        self._arguments = launch.recorded_arguments
        self.is_recorded = bool(self._arguments)
        self._put_bytes(_ARGUMENTS, self._arguments)
        if info := kernel.info():
            start = info.parameters_offset or _ARGUMENTS
            for index, value in launch.arguments.items():
                self._put(start + info.parameters[index].offset, value, info.parameters[index].size)
            if tables := info.banks.get(_JUMP_TABLES):
                self._bytes.update({(_JUMP_TABLES, at): byte for at, byte in enumerate(tables.data)})

    def _put(self, offset: int, value: int, size: int = WORD_BYTES) -> None:
        self._bytes.update({(0, offset + place): value >> 8 * place & 0xFF for place in range(size)})

    def _put_bytes(self, offset: int, data: bytes) -> None:
        self._bytes.update({(0, offset + place): byte for place, byte in enumerate(data)})

    def tile_bytes(self, low: int | None, high: int | None) -> int | None:
        """Return the size of a tile, if the tensor map at this address is among the recorded arguments."""
        if (
            low is None
            or high != BANK_WINDOW
            or not 0 <= low - _ARGUMENTS <= len(self._arguments) - _IM2COL_TILE.size
        ):
            return None
        data = self._arguments[low - _ARGUMENTS :][: _IM2COL_TILE.size]
        if not (tensor := TensorMap.decode(data[:TENSOR_MAP_BYTES])):
            return None
        return math.prod(tensor.tile or [size + 1 for size in _IM2COL_TILE.unpack(data)]) * tensor.strides[0]

    def _read(self, bank: int, offset: int, size: int) -> Value:
        self.has_read_grid |= bank == 0 and offset in _GRID_SIZES
        try:
            return sum(self._bytes[bank, offset + place] << 8 * place for place in range(size))
        except KeyError:
            placeholder = PLACEHOLDER + offset * _PLACEHOLDER_STRIDE & WORD
            return self._symbolics.setdefault((bank, offset), Symbolic(placeholder, new_symbol()))

    def _reader(self, bank: int, skipped: int, size: int) -> Callable[[Value], Value]:
        def read(address: Value) -> Value:
            if type(address) is int:
                return self._read(bank, address + skipped, size)
            if (exact := exact_lanes(address)) is not False:
                offsets = number_of(address)
                offsets = np.broadcast_to(offsets, np.broadcast(offsets, exact).shape)
                words = [self._read(bank, each + skipped, size) for each in offsets.ravel().tolist()]
                are_known = np.reshape([type(word) is int for word in words], offsets.shape)
                if (exact := both(exact, narrowed(are_known))) is not False:
                    known = [word if type(word) is int else 0 for word in words]
                    return symbolic(np.reshape(known, offsets.shape), exact)
            return unknown_uniform() if is_uniform(address) else None

        return read

    def constant(self, bank: int, address: Expression, skipped: int, size: int) -> Expression:
        return build.on_values(self._reader(bank, skipped, size), address)

    def special_register(self, name: str) -> Expression:
        self.has_read_grid |= name.startswith("SR_CTAID")
        return build.in_slot(BLOCK_IDS[name]) if name in BLOCK_IDS else super().special_register(name)

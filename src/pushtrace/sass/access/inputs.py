"""What a launch gives its threads: their ids, and constant bank 0."""

import math
import random
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pushtrace.hw.constant_bank import ARGUMENTS_OFFSET, HopperField
from pushtrace.sass.access.pointers import POINTER_BYTES
from pushtrace.sass.architectures import FAMILIES, WARP_SIZE
from pushtrace.sass.semantics import expressions as build
from pushtrace.sass.semantics.expressions import Expression
from pushtrace.sass.semantics.sources import ACTIVE, LOCAL_WINDOW, SHARED_WINDOW, Sources, first_registers
from pushtrace.sass.semantics.values import (
    WORD_BITS,
    Number,
    Registers,
    Value,
    both,
    exact_lanes,
    narrowed,
    number_of,
    symbolic,
)

Sizes = tuple[int, int, int]

# Generic addresses in these windows are not in global memory. No allocation lies so high.
BANK_WINDOW = 0x7FFC
WINDOWS = (BANK_WINDOW, LOCAL_WINDOW, SHARED_WINDOW)
BANK_ADDRESS = BANK_WINDOW << WORD_BITS

MODULE_DATA = 1 << (1 << 12)
"""In a set of pointers, it stands for the address of any `__device__` variable. No argument lies so far."""
UNKNOWN_DATA = MODULE_DATA << 1
"""In such a set, it says that the value depends on data in memory, or on a result that is not evaluated."""
_ADDRESSES_BANK = 4
"""The constant bank in which the driver puts the addresses of `__device__` variables."""

_BANK = len(first_registers((1, 1, 1)))
"""The slot that holds the launch's `Bank`. Those of the block's ids follow it."""
_BLOCK_IDS = {
    name: _BANK + 1 + place
    for place, name in enumerate(("SR_CTAID.X", "SR_CTAID.Y", "SR_CTAID.Z", "SR_CgaCtaId"))
}
_BLACKWELL_BLOCK, _BLACKWELL_GRID = 0x360, 0x370
_SAMPLED_WARPS = 64
_FEWEST_SAMPLED_BLOCKS = 4
MOST_SAMPLED_BLOCKS = 512


class Shape(NamedTuple):
    grid: Sizes
    block: Sizes
    cluster: Sizes | None
    """None if it is not known."""


def _head(family: str, shape: Shape) -> dict[int, bytes]:
    """Return the known fields before the arguments, by their offsets."""
    three = HopperField.BLOCK.struct
    if family == "blackwell":
        return {_BLACKWELL_BLOCK: three.pack(*shape.block), _BLACKWELL_GRID: three.pack(*shape.grid)}
    fields: dict[HopperField, tuple[float, ...]] = {
        HopperField.BLOCK: shape.block,
        HopperField.GRID: shape.grid,
        HopperField.SHARED_WINDOW: (SHARED_WINDOW << WORD_BITS,),
        HopperField.LOCAL_WINDOW: (LOCAL_WINDOW << WORD_BITS,),
        HopperField.STACK_TOP: (1 << 20,),
    }
    if family == "hopper":
        fields[HopperField.BANK_0_ADDRESS] = (BANK_ADDRESS,)
        fields[HopperField.ARGUMENTS_START] = (BANK_ADDRESS + ARGUMENTS_OFFSET[family],)
    if family == "hopper" and (cluster := shape.cluster):
        fields[HopperField.CLUSTER] = cluster
        fields[HopperField.CLUSTER_RECIPROCALS] = tuple(1 / size for size in cluster)
        fields[HopperField.GRID_IN_CLUSTERS] = tuple(a // b for a, b in zip(shape.grid, cluster, strict=True))
        fields[HopperField.BLOCKS_IN_CLUSTER] = (math.prod(cluster),)
    return {field.offset: field.struct.pack(*values) for field, values in fields.items()}


class Bank:
    """Constant bank 0. It notes which of the arguments are read.

    A set of pointers is an integer, with a bit for each aligned word of the arguments.
    """

    def __init__(self, sm: int, shape: Shape, arguments: bytes, pointers: Mapping[int, int]) -> None:
        family = next(name for name, sms in FAMILIES.items() if sm in sms)
        self.arguments_offset = ARGUMENTS_OFFSET[family]
        self.pointers = pointers
        """By their offsets in the arguments."""
        self.used = bytearray(len(arguments))
        """Each byte of the arguments that was read is 0xff here."""
        self.pointers_just_read = 0
        """Every read adds to this set, until the caller clears it."""
        self.has_related_pointers = False
        """The code has subtracted one from another, or compared them."""
        self.has_table_of_pointers = False
        """Different threads may take different pointers from it."""
        self._bytes = bytearray(self.arguments_offset) + arguments
        self._is_known = bytearray(self.arguments_offset) + b"\1" * len(arguments)
        for offset, value in _head(family, shape).items():
            self._bytes[offset : offset + len(value)] = value
            self._is_known[offset : offset + len(value)] = b"\1" * len(value)

    def read(self, offset: int, size: int) -> int | None:
        if offset < 0 or self._is_known.count(1, offset, offset + size) < size:
            return None
        if (start := offset - self.arguments_offset) >= 0:
            self.used[start : start + size] = b"\xff" * size
            if start - start % POINTER_BYTES in self.pointers:
                self.pointers_just_read |= 1 << start // POINTER_BYTES
        return int.from_bytes(self._bytes[offset : offset + size], "little")

    def read_module_address(self) -> None:
        self.pointers_just_read |= MODULE_DATA

    def read_by_lane(self, address: Value, running: Value, skipped: int, size: int) -> Value:
        if type(address) is int:
            return self.read(address + skipped, size)
        if (lanes := both(exact_lanes(address), running)) is False:
            return None
        offsets, places = np.unique(np.where(lanes, number_of(address) + skipped, -1), return_inverse=True)
        words = np.array(
            [-1 if (word := self.read(each, size)) is None else word for each in offsets.tolist()]
        )
        self.has_table_of_pointers |= bool(self.pointers_just_read)
        numbers = words[places].reshape(-1, WARP_SIZE) if places.size > 1 else words.item()
        return symbolic(abs(numbers), narrowed(numbers >= 0))


class SlotSources(Sources):
    """Reads all that depends on the launch from slots, so that an expression serves every launch."""

    def constant(self, bank: int, address: Expression, skipped: int, size: int) -> Expression:
        if bank == _ADDRESSES_BANK:
            return Expression(lambda registers: registers[_BANK].read_module_address(), 1 << _BANK)
        if bank:
            return build.UNKNOWN
        read = address.evaluate
        return Expression(
            lambda registers: registers[_BANK].read_by_lane(
                read(registers), registers[ACTIVE], skipped, size
            ),
            address.reads | 1 << _BANK,
        )

    def special_register(self, name: str) -> Expression:
        return build.in_slot(_BLOCK_IDS[name]) if name in _BLOCK_IDS else super().special_register(name)


class Sample(NamedTuple):
    """The warps that are evaluated. Each is a row of every value."""

    shape: Shape
    blocks: list[int]
    """Their numbers in the grid, in order. The first and the last are among them."""
    warps: list[int]
    """Their numbers in each of those blocks."""
    is_of_whole_blocks: bool
    """Otherwise it only shows where each block begins, and loops are not followed."""

    def first_registers(self, bank: Bank) -> Registers:
        rows, (width, height, _) = np.tile(self.warps, len(self.blocks)), self.shape.grid
        threads = first_registers(self.shape.block)
        threads[ACTIVE:] = (each[rows] if isinstance(each, np.ndarray) else each for each in threads[ACTIVE:])
        numbers = np.repeat(self.blocks, len(self.warps) * WARP_SIZE).reshape(-1, WARP_SIZE)
        x, y, z = numbers % width, numbers // width % height, numbers // (width * height)
        in_cluster: Number = None
        if self.shape.cluster:
            a, b, c = self.shape.cluster
            in_cluster = x % a + a * (y % b + b * (z % c))
        ids = (0 if each is not None and not each.any() else each for each in (x, y, z, in_cluster))
        return [*threads, bank, *ids]


def _some_blocks(grid: Sizes, wanted: int) -> list[int]:
    """Return the first block, its neighbours, the last, and some more.

    Those are chosen by lot, since blocks at even distances could all lie in one column of a matrix.
    """
    count = math.prod(grid)
    if count <= wanted:
        return list(range(count))
    fixed = {number for number in (0, 1, grid[0], grid[0] * grid[1], count - 1) if number < count}
    chance = random.Random(0)
    return sorted(fixed | {chance.randrange(count) for _ in range(max(1, wanted - len(fixed)))})


def whole_blocks(shape: Shape) -> Sample:
    warps = math.ceil(math.prod(shape.block) / WARP_SIZE)
    wanted = max(_FEWEST_SAMPLED_BLOCKS, _SAMPLED_WARPS // warps)
    return Sample(shape, _some_blocks(shape.grid, wanted), list(range(warps)), True)


def first_warps(shape: Shape) -> Sample:
    return Sample(shape, _some_blocks(shape.grid, MOST_SAMPLED_BLOCKS), [0], False)

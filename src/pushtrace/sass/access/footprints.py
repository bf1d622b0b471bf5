"""Collects the addresses that sampled warps access, and infers from them what the whole launch reaches."""

import enum
import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from pushtrace.sass.access.inputs import BANK_ADDRESS, MODULE_DATA, MOST_SAMPLED_BLOCKS, WINDOWS, Bank, Sample
from pushtrace.sass.access.pointers import FARTHEST, POINTER_BYTES
from pushtrace.sass.access.reach import NO_RUNS, AccessKind, Runs, joined, runs_at, runs_of
from pushtrace.sass.access.sites import Site
from pushtrace.sass.access.tensor_maps import TENSOR_MAP_BYTES, TensorMap, Tiles
from pushtrace.sass.architectures import WARP_SIZE
from pushtrace.sass.ir.operation import members
from pushtrace.sass.semantics.values import (
    WORD_BITS,
    Mask,
    Number,
    Registers,
    both,
    exact_lanes,
    narrowed,
    number_of,
    others,
    signed,
)

# Sampled bytes are kept in one array of runs, with the word of the pointer and the block in the high bits.
_BLOCK_SHIFT = FARTHEST.bit_length() + 1
_WORD_SHIFT = _BLOCK_SHIFT + (MOST_SAMPLED_BLOCKS - 1).bit_length()
_MOST_EXCESS = 9 / 8
"""Blocks that together touch this much more than their span must share bytes."""

Use = tuple[int, AccessKind]
"""The word of the arguments that holds a pointer, and what is done through it."""


class Unseen(enum.StrEnum):
    """Why some of a launch's accesses are not known. If several hold, the first is given."""

    NO_CODE = "the kernel's code is not in the recording"
    NO_NVDISASM = "nvdisasm is missing, or cannot read the kernel"
    UNFOLLOWED = "some of the kernel's code cannot be followed"
    LOADED_POINTERS = "pointers are kept in memory"
    LOADED_INDEXES = "addresses depend on data in memory"
    LONG_LOOP = "addresses come from a loop that is too long to follow"


def _fills_its_span(kind: AccessKind, by_block: Runs, blocks: Number, certain: Runs, sample: Sample) -> bool:
    """Whether all the blocks together touch just as many bytes as lie between the first and the last.

    That says nothing about gaps if blocks share bytes, as those that read a tile of a product do. So
    readers of several runs must also be seen to continue each other's.
    """
    unsampled = math.prod(sample.shape.grid) - len(sample.blocks)
    bytes_by_block = np.bincount(blocks, np.diff(by_block).ravel(), len(sample.blocks))
    if not (unsampled and sample.is_of_whole_blocks) or bytes_by_block.sum() > np.diff(certain).sum():
        return False
    if kind is not AccessKind.WRITE and len(certain) == len(by_block) > len(sample.blocks):
        return False
    span = certain.item(-1) - certain.item(0)
    return bool(span <= bytes_by_block.sum() + unsampled * bytes_by_block[1:-1].mean() <= span * _MOST_EXCESS)


def _with_gaps_filled(kind: AccessKind, by_block: Runs, sample: Sample) -> tuple[Runs, Runs]:
    """Return the bytes that the sampled blocks touch through one pointer, and those that all likely do."""
    blocks = by_block[:, 0] + FARTHEST >> _BLOCK_SHIFT
    certain = joined(by_block - (blocks << _BLOCK_SHIFT)[:, None])
    if len(certain) > 1 and _fills_its_span(kind, by_block, blocks, certain, sample):
        return certain, np.array([[certain.item(0), certain.item(-1)]])
    return certain, certain


class Footprints:
    """Of one sample. A pointer is named by its word in the arguments, and offsets count from it."""

    def __init__(self, bank: Bank, sample: Sample) -> None:
        self._bank, self._sample = bank, sample
        blocks = np.arange(len(sample.blocks)) << _BLOCK_SHIFT
        self._blocks = np.repeat(blocks, len(sample.warps) * WARP_SIZE).reshape(-1, WARP_SIZE)
        self._touched: defaultdict[AccessKind, list[Runs]] = defaultdict(list)
        self._lowest_in_doubt: dict[Use, tuple[int, int]] = {}
        """The other bytes of lanes in doubt may lie past an unknown bound, so they are not kept."""
        self._tiles: dict[Use, Tiles] = {}
        self._with_unknown_reach: set[Use] = set()
        self._unknown_sites: set[tuple[int, Unseen, tuple[int, AccessKind]]] = set()
        """Each with its set of pointers and its kind. A site counts as known if it was so at any time."""
        self._known_sites: dict[int, tuple[int, AccessKind]] = {}
        self.unseen: set[Unseen] = set()
        self.work = 0
        """How many instructions were evaluated for it. An access counts as several."""
        self.bases = 0
        """The set of the pointers from which some known address was computed."""
        self.mixed = 0
        """The set of those from which some address was computed together with others."""

    def add(self, site: Site, registers: Registers, pointers: int, lanes: Mask, certain: Mask) -> bool:
        """Note an access by `lanes`, whose address was computed from a set of the arguments' pointers.

        Return whether its address is known.
        """
        if pointers == MODULE_DATA and site.kind is AccessKind.READ:
            # It is nearly always a constant table, such as a sine's. A kernel that writes there is unseen.
            return True
        if pointers >= MODULE_DATA:
            pointers ^= MODULE_DATA
        address, size = site.address.evaluate(registers), site.size.evaluate(registers)
        known = both(lanes, both(exact_lanes(address), exact_lanes(size)))
        kind = AccessKind.READ if site.may_be_data and type(address) is not int else site.kind
        address = known is not False and site.aligned(number_of(address))
        if pointers.bit_count() > 1:
            self.mixed |= pointers
        if known is False:
            if pointers.bit_count() == 1:
                self._with_unknown_reach.add((pointers.bit_length() - 1, kind))
            is_known = False
        elif site.coordinates is not None:
            is_known = self._add_tiles(site, registers, address, known, certain)
        elif pointers:
            word, offset = self._from_nearest(pointers, address)
            known = both(known, narrowed(abs(offset) < FARTHEST))
            self._touch(kind, word, offset, number_of(size), known, certain)
            is_known = known is not False
            self.bases |= pointers if is_known else 0
        else:
            is_global = narrowed(~np.isin(address >> WORD_BITS, WINDOWS))
            is_known = both(known, is_global) is False
        if is_known:
            self._known_sites[id(site)] = pointers, site.kind
        return is_known

    def add_unknown(self, site: Site, pointers: int, *, is_forgotten: bool) -> None:
        """`is_forgotten` says that the address is unknown only because a loop was cut short."""
        pointers &= ~MODULE_DATA
        why = Unseen.LOADED_INDEXES if pointers else Unseen.LOADED_POINTERS
        self._unknown_sites.add((id(site), Unseen.LONG_LOOP if is_forgotten else why, (pointers, site.kind)))

    def _of_lanes(self, number: Number, lanes: Mask) -> Number:
        if not isinstance(number, np.ndarray):
            number = np.full(self._blocks.shape, number)
        return number.ravel() if lanes is True else number[lanes]

    def _from_nearest(self, pointers: int, address: Number) -> tuple[Number, Number]:
        """Each address belongs to the nearest of the pointers that is not above it, or else to the lowest."""
        if pointers.bit_count() == 1:
            word = pointers.bit_length() - 1
            return word, address - self._bank.pointers[word * POINTER_BYTES]
        pairs = sorted((self._bank.pointers[word * POINTER_BYTES], word) for word in members(pointers))
        starts, words = np.array(pairs).T
        nearest = np.searchsorted(starts[1:], address, "right")
        return words[nearest], address - starts[nearest]

    def _touch(
        self, kind: AccessKind, word: Number, offset: Number, size: Number, lanes: Mask, certain: Mask
    ) -> None:
        is_in_no_doubt = lanes is certain
        lanes = both(lanes, narrowed(size > 0))
        if (sure := lanes if is_in_no_doubt else both(lanes, certain)) is not False:
            starts = self._of_lanes(offset + (word << _WORD_SHIFT) + self._blocks, sure)
            if type(size) is int:
                self._touched[kind].append(runs_at(starts, size))
            else:
                self._touched[kind].append(runs_of(starts, starts + self._of_lanes(size, sure)))
        if not is_in_no_doubt and (in_doubt := both(lanes, others(certain))) is not False:
            words, offsets = self._of_lanes(word, in_doubt), self._of_lanes(offset, in_doubt)
            least_size = size if type(size) is int else int(self._of_lanes(size, in_doubt).min())
            for each in [word] if type(word) is int else np.unique(words).tolist():
                self._with_unknown_reach.add((each, kind))
                lowest = int(offsets.min(where=(words == each) & (offsets >= 0), initial=FARTHEST))
                if lowest < self._lowest_in_doubt.get((each, kind), (FARTHEST,))[0]:
                    self._lowest_in_doubt[each, kind] = lowest, lowest + least_size

    def _add_tiles(
        self, site: Site, registers: Registers, address: Number, lanes: Mask, certain: Mask
    ) -> bool:
        """Return whether each tensor map is among the arguments, and is understood."""
        coordinates = [each.evaluate(registers) for each in site.coordinates or ()]
        places = [address] if type(address) is int else np.unique(self._of_lanes(address, lanes)).tolist()
        for place in places:
            offset = place - BANK_ADDRESS - self._bank.arguments_offset
            bits = self._bank.read(place - BANK_ADDRESS, TENSOR_MAP_BYTES)
            tensor = TensorMap.decode(bits.to_bytes(TENSOR_MAP_BYTES, "little")) if bits else None
            if tensor is None or offset not in self._bank.pointers or len(coordinates) != len(tensor.sizes):
                return False
            word, own = offset // POINTER_BYTES, both(lanes, narrowed(address == place))
            self.bases |= 1 << word
            tiles = self._tiles.setdefault((word, site.kind), Tiles(tensor))
            inside, element = both(own, certain), 0
            for dimension, coordinate in enumerate(coordinates):
                if (exact := both(own, exact_lanes(coordinate))) is False:
                    tiles.add_unknown(dimension)
                    inside = False
                    continue
                number = signed(number_of(coordinate))
                if both(own, others(exact)) is False:
                    starts = self._of_lanes(number, own)
                    tiles.add(dimension, int(starts.min()), int(starts.max()))
                else:
                    tiles.add_unknown(dimension)
                inside = both(
                    both(inside, exact), narrowed((number >= 0) & (number < tensor.sizes[dimension]))
                )
                element = element + number * tensor.strides[dimension]
            self._touch(site.kind, word, element, tensor.strides[0], inside, True)
        return True

    def reaches(self) -> Iterator[tuple[Use, Runs, Runs]]:
        """Yield parts of each use's certain bytes and likely bytes."""
        lowest_certain: dict[Use, int] = {}
        for kind, parts in self._touched.items():
            runs = joined(*parts)
            words, firsts = np.unique(runs[:, 0] + FARTHEST >> _WORD_SHIFT, return_index=True)
            for word, of_word in zip(words.tolist(), np.split(runs, firsts[1:]), strict=True):
                certain, likely = _with_gaps_filled(kind, of_word - (word << _WORD_SHIFT), self._sample)
                lowest_certain[word, kind] = certain.item(0)
                yield (word, kind), certain, likely
        for use, lowest in self._lowest_in_doubt.items():
            if lowest[0] < lowest_certain.get(use, FARTHEST):
                yield use, NO_RUNS, np.array([lowest])
        yield from ((use, NO_RUNS, tiles.runs()) for use, tiles in self._tiles.items())
        yield from ((use, NO_RUNS, NO_RUNS) for use in self._with_unknown_reach)

    def reasons_unseen(self) -> set[Unseen]:
        """The rest of a long loop, such as its unrolled remainder, only ends a known reach early."""
        known = {use for use in self._known_sites.values() if use[0]}
        return self.unseen | {
            why
            for site, why, use in self._unknown_sites
            if site not in self._known_sites and not (why is Unseen.LONG_LOOP and use in known)
        }

"""Telling whether two kernels have the same machine code, apart from the addresses that the loader put in."""

import functools
import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pushtrace.trace.batch import Batch
from pushtrace.trace.catalog import Catalog
from pushtrace.trace.columns import distinct
from pushtrace.trace.joins import mapped
from pushtrace.trace.masks import is_drivers_fill, is_named
from pushtrace.trace.schema import Op, Operations
from pushtrace.verbs.diff.numbering import Keys, Numbering, Numbers

_INSTRUCTION_BYTES = 16
_GIVING_ADDRESSES = ("cuMemAlloc", "cuMemHostAlloc", "cuModuleGetGlobal", "cuLibraryGetGlobal")
_WORD = (1 << 32) - 1
_IMMEDIATE = _WORD << 32
_FARTHEST_OTHER_HALF = 64
"""In instructions. The compiler loads the two halves of an address close to each other."""
_NEAR_BYTES = 1 << 26
"""How far from a kernel an address may lie and be taken to move with it, even if nothing is known there."""
_WHOLE_ADDRESSES = (
    ((32, 49, 0),),  # An absolute call or jump before sm_90
    ((16, 8, 2), (34, 47, 10)),  # The same since sm_90
    ((0, 64, 0),),  # A table of pointers
    ((64, 64, 0),),
)
"""Each is the pieces of an address: the lowest bit in the instruction, the width, and its lowest bit."""


class CodeDescription(NamedTuple):
    """What a recording holds about the code that a launch ran."""

    name: str | None
    """A hash and a size, if the recording holds the code itself."""
    upload_bytes: int | None
    """The size of the upload that starts with it."""


class _Targets:
    """The places of one process that code may refer to: uploads, variables, allocations and mappings."""

    def __init__(self) -> None:
        self._spans: set[tuple[int, int]] = set()
        self._table: NDArray[np.uint64] | None = None

    def add(self, starts: NDArray[np.uint64], sizes: NDArray[np.integer]) -> None:
        if new := set(zip(starts.tolist(), sizes.tolist(), strict=True)) - self._spans:
            self._spans |= new
            self._table = None

    def offsets(self, address: int) -> set[int]:
        """How far into each place that has held it the address lies."""
        if self._table is None:
            self._table = np.array(list(self._spans), np.uint64).reshape(-1, 2).T.copy()
        offsets = np.uint64(address) - self._table[0]
        return set(offsets[offsets < self._table[1]].tolist())


class _Code(NamedTuple):
    data: bytes
    address: int
    targets: _Targets

    def instruction(self, index: int) -> int:
        start = index * _INSTRUCTION_BYTES
        return int.from_bytes(self.data[start : start + _INSTRUCTION_BYTES], "little")


class Codes:
    """Names the machine code of both sides. Codes that differ only in their addresses get one name."""

    def __init__(self) -> None:
        self.kernels: Numbering[Hashable] = Numbering()
        """A kernel is known by its name, or else by its grid and block."""
        self.descriptions: Numbering[CodeDescription] = Numbering()
        self._seen: dict[Hashable, list[tuple[_Code, str]]] = defaultdict(list)

    def name(self, kernel: str, code: _Code) -> str:
        alike = self._seen[kernel, len(code.data)]
        for other, name in alike:
            if code.data == other.data or _is_relocated(code, other):
                return name
        alike.append((code, name := f"{hashlib.sha256(code.data).hexdigest()[:12]} ({len(code.data):,} B)"))
        return name


class CodeReader:
    """Describes the code that each launch of one pass runs."""

    def __init__(self, codes: Codes, *, is_redacted: bool) -> None:
        self._codes, self._is_redacted, self._targets = codes, is_redacted, _Targets()
        self._description = functools.cache(self._describe)

    def follow(self, batch: Batch) -> None:
        """Note the places that a whole batch's calls and commands fill or allocate."""
        if self._is_redacted:
            return
        ops, catalog = batch.operations, batch.catalog
        loads = ops[(ops.op == Op.UPLOAD) | (ops.op == Op.WRITE) | is_drivers_fill(ops)]
        mappings = catalog.mappings[loads.mapping[loads.mapping >= 0]]
        calls = batch.calls[is_named(batch, batch.calls, _GIVING_ADDRESSES)]
        self._targets.add(loads.address, loads.bytes)
        self._targets.add(mappings.start, mappings.size)
        if len(calls):
            addresses, sizes = (batch.argument(calls, name)[0] for name in ("address", "bytes"))
            self._targets.add(addresses[addresses != 0], sizes[addresses != 0])

    def read(self, batch: Batch, launches: Operations) -> tuple[Numbers, Numbers]:
        """For each launch, a number of `Codes.kernels` and one of `Codes.descriptions`."""
        catalog, numbering = batch.catalog, self._codes.kernels
        kernels = mapped(launches.kernel, lambda text: numbering.number(catalog.texts[text]))
        is_unnamed = launches.kernel == 0
        sizes = np.column_stack([launches.rows[name][is_unnamed] for name in ("grid", "block")])
        kernels[is_unnamed] = numbering.of_rows(Keys(sizes), lambda row: tuple(sizes[row].tolist()))
        firsts, groups = distinct(launches.code, launches.kernel)
        pairs = zip(launches.code[firsts].tolist(), launches.kernel[firsts].tolist(), strict=True)
        return kernels, np.array([self._description(catalog, *pair) for pair in pairs], np.int64)[groups]

    def _describe(self, catalog: Catalog, row: int, kernel: int) -> int:
        code, name = catalog.code.rows[row], None
        if not self._is_redacted and (known := catalog.text_bytes(code["bytes"])):
            from pushtrace.sass.cubin.bare import uploaded_kernel  # It brings the ELF reader with it.

            if data := uploaded_kernel(known, code["is_whole"]):
                name = self._codes.name(
                    catalog.texts[kernel], _Code(data, int(code["address"]), self._targets)
                )
        return self._codes.descriptions.number(CodeDescription(name, int(code["upload_bytes"]) or None))


def _moved_together(a: _Code, x: int, b: _Code, y: int) -> bool:
    """A value counts as an address only if it has moved exactly as far as the thing that it points into."""
    if x - a.address == y - b.address and abs(x - a.address) < _NEAR_BYTES:
        return True
    offsets = a.targets.offsets(x)
    return bool(offsets and offsets & b.targets.offsets(y))


def _is_relocated(a: _Code, b: _Code) -> bool:
    """The two have the same size."""
    differs = np.frombuffer(a.data, np.uint8) != np.frombuffer(b.data, np.uint8)
    for index in np.flatnonzero(differs.reshape(-1, _INSTRUCTION_BYTES).any(axis=1)).tolist():
        changed = a.instruction(index) ^ b.instruction(index)
        for (bits, x), (_, y) in zip(_addresses(a, index), _addresses(b, index), strict=True):
            if changed & bits and _moved_together(a, x, b, y):
                changed &= ~bits
        if changed:
            return False
    return True


def _addresses(code: _Code, index: int) -> Iterator[tuple[int, int]]:
    """Each way to read an address in an instruction: the bits that hold it, and its value."""
    instruction = code.instruction(index)
    for pieces in _WHOLE_ADDRESSES:
        bits = sum((1 << width) - 1 << low for low, width, _ in pieces)
        yield bits, sum((instruction >> low & (1 << width) - 1) << to for low, width, to in pieces)
    half = instruction >> 32 & _WORD
    for other in range(max(index - _FARTHEST_OTHER_HALF, 0), index + _FARTHEST_OTHER_HALF + 1):
        other_half = code.instruction(other) >> 32 & _WORD
        yield _IMMEDIATE, other_half << 32 | half
        yield _IMMEDIATE, half << 32 | other_half

"""The memory that operations touch.

Most unordered work shares no allocation with its partners. So an operation is at first only a number, which
like operations share, with the words that may be its pointers. Its `Footprint` is made when a search asks.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from pushtrace.sass.access import Access, AccessKind, KernelAccesses, pointers_in
from pushtrace.sass.access.pointers import POINTER_BYTES
from pushtrace.sass.architectures import ARCH_OF_COMPUTE_CLASS
from pushtrace.sass.cubin.bare import uploaded_kernel
from pushtrace.trace.batch import Batch
from pushtrace.trace.catalog import Catalog
from pushtrace.trace.columns import I32, I64, U8, U64, Bool, Columns, I64x3, Mask, Rows, any_by
from pushtrace.trace.joins import mapped
from pushtrace.trace.schema import Op
from pushtrace.verbs.check.races.allocations import Allocation
from pushtrace.verbs.check.races.transfers import ADDRESS_LIMIT, Transfer

Action = Literal["kernel", "copy", "fill", "allocation", "free"]
GraphTransfers = frozenset[Transfer]
"""The copies and fills that the calls which built an operation's graph named. Outside a graph, none."""
_NO_ARGUMENTS = "the arguments are redacted, or are not in the commands"
_CONDITIONAL = "the GPU decides whether a conditional node runs"
_DRIVERS_KERNEL = "a kernel of the driver's copies or fills a range that no call gives"
_AllocationOf = Mapping[int, Allocation | None]


class Named(NamedTuple):
    """An operation that is known from its call alone."""

    action: Action
    transfer: Transfer | None = None
    unseen: str | None = None


class _Shapes(Columns):
    """The columns of `Operations` that, with a launch's arguments, decide what an operation touches."""

    grid: I64x3
    block: I64x3
    cluster: I64x3
    address: U64
    source: U64
    bytes: I64
    lines: I64
    dst_pitch: I64
    src_pitch: I64
    compute_class: I64
    """Of its channel, or 0. The channel itself does not matter, and changes from step to step."""
    kernel: I32
    code: I32
    op: U8
    is_internal: Bool
    has_source: Bool


_Sent = tuple[bytes, bytes]
"""A row of `_Shapes`, and a launch's arguments."""


class _Launch(NamedTuple):
    code: bytes | None
    arch: str
    arguments: bytes
    grid: Sequence[int]
    block: Sequence[int]
    cluster: Sequence[int]


@dataclass(slots=True, eq=False)
class Footprint:
    action: Action
    kernel: str | None
    pointers: Sequence[int]
    accesses: dict[Allocation, list[Access]]
    """Until its launch has been read, these are the allocations that it may touch, with no accesses."""
    unseen: str | None = None
    """Why some of its accesses are not known."""
    unread: _Launch | None = None

    def allocation_of(self, pointer: int) -> Allocation | None:
        found = None
        for each in self.accesses:
            if pointer in each.addresses and (not found or len(each.addresses) < len(found.addresses)):
                found = each
        return found

    def addresses_around(self, pointer: int) -> range | None:
        allocation = self.allocation_of(pointer)
        return allocation.addresses if allocation else None

    def add(self, accesses: Iterable[Access]) -> None:
        for access in accesses:
            if allocation := self.allocation_of(access.pointer):
                self.accesses[allocation].append(access)

    def read(self, kernels: KernelAccesses) -> None:
        """Give a launch its accesses, from its machine code. It needs `prepare_kernels` first."""
        if self.unread:
            code, _, arguments, grid, block, cluster = self.unread
            found = kernels.of_launch(code, arguments, grid, block, self.addresses_around, cluster)
            self.unread, self.unseen = None, found.unseen
            self.add(found.accesses)


class Footprints:
    """Numbers the distinct operations of one pass. `arch` is for bare files, which have no channels."""

    def __init__(self, catalog: Catalog, arch: str | None = None) -> None:
        self.pointers: list[Sequence[int]] = []
        """By number."""
        self.doubtful: set[int] = set()
        """The numbers of those that are not seen in full, whatever their code is."""
        self._catalog, self._arch = catalog, arch
        self._numbers: dict[_Sent | Named, int] = {}
        self._operations: list[_Sent | Named] = []
        self._made: dict[object, Footprint] = {}
        self._codes: dict[int, bytes | None] = {-1: None}

    def number_of(self, named: Named) -> int:
        number = self._numbers.setdefault(named, len(self._numbers))
        if number == len(self._operations):
            self._operations.append(named)
            self.pointers.append([each for each in (named.transfer or ())[:2] if each])
            self.doubtful.update([number] if named.unseen else ())
        return number

    def numbers_of(self, batch: Batch, rows: Rows) -> list[int]:
        operations, numbers = batch.operations.rows[rows], self._numbers
        is_kernel = (operations["op"] == Op.LAUNCH) | (operations["op"] == Op.CONDITIONAL)
        columns = {name: operations[name] for name in _Shapes.dtype.names or () if name != "compute_class"}
        classes = mapped(batch.entries.channel[operations["entry"]], self._compute_class)
        shapes = _Shapes.of(**columns, compute_class=classes).rows
        shapes["address"][is_kernel] = shapes["source"][is_kernel] = 0
        starts = operations["arguments_at"]
        ends = np.where(starts < 0, starts, starts + operations["bytes"])
        arguments = map(batch.data.__getitem__, map(slice, starts.tolist(), ends.tolist()))
        keys = list(zip(shapes.view(f"V{shapes.itemsize}").tolist(), arguments, strict=True))
        found = [numbers.setdefault(key, len(numbers)) for key in keys]
        distinct, firsts = np.unique(found, return_index=True)
        firsts = firsts[distinct >= len(self._operations)]
        lacks_arguments = is_kernel & (starts < 0) & (operations["bytes"] != 0)
        doubtful = np.flatnonzero(lacks_arguments[firsts]) + len(self._operations)
        self.doubtful.update(doubtful.tolist())
        new = [keys[first] for first in firsts.tolist()]
        self._operations += new
        self.pointers += _pointers_of(new, _Shapes(shapes[firsts]))
        return found

    def footprint(self, number: int, allocation_of: _AllocationOf, transfers: GraphTransfers) -> Footprint:
        allocations = tuple(map(allocation_of.__getitem__, self.pointers[number]))
        key = number, allocations, transfers
        if key not in self._made:
            operation, accesses = self._operations[number], dict[Allocation, list[Access]]()
            footprint = self._made[key] = Footprint("kernel", None, self.pointers[number], accesses)
            accesses |= {each: [] for each in allocations if each}
            if not isinstance(operation, Named):
                operation = self._describe(footprint, operation, transfers)
            footprint.action, transfer, footprint.unseen = operation
            footprint.add(_accesses_of(transfer) if transfer else ())
        return self._made[key]

    def _describe(self, footprint: Footprint, sent: _Sent, transfers: GraphTransfers) -> Named:
        (shape,), arguments = _Shapes(np.frombuffer(sent[0], _Shapes.dtype)).tuples(), sent[1]
        footprint.kernel = self._catalog.texts[shape.kernel] or None
        if shape.op in (Op.COPY, Op.FILL):
            return Named("copy" if shape.op == Op.COPY else "fill", _transfer_by_engine(shape))
        if shape.op == Op.CONDITIONAL or (shape.bytes and not arguments):
            return Named("kernel", unseen=_CONDITIONAL if shape.op == Op.CONDITIONAL else _NO_ARGUMENTS)
        if shape.is_internal:
            return _transfer_by_kernel(footprint.pointers, transfers)
        sizes = shape.grid.tolist(), shape.block.tolist(), shape.cluster.tolist()
        arch = self._arch or ARCH_OF_COMPUTE_CLASS.get(shape.compute_class, "")
        footprint.unread = _Launch(self._code(shape.code), arch, arguments, *sizes)
        return Named("kernel")

    def _code(self, row: int) -> bytes | None:
        if row not in self._codes:
            code = self._catalog.code
            self._codes[row] = uploaded_kernel(self._catalog.text_bytes(code.bytes[row]), code.is_whole[row])
        return self._codes[row]

    def _compute_class(self, number: int) -> int:
        channel = self._catalog.channels.get(number)
        return next(filter(ARCH_OF_COMPUTE_CLASS.__contains__, channel.engine_classes if channel else ()), 0)


def _pointers_of(operations: list[_Sent], shapes: _Shapes) -> list[Sequence[int]]:
    """Return each launch's words that could be pointers, and each transfer's two sides."""
    whole_words = [each[: len(each) - len(each) % POINTER_BYTES] for _, each in operations]
    by_offset = pointers_in(b"".join(whole_words))
    bounds = np.searchsorted(np.fromiter(by_offset, np.int64), np.cumsum([0, *map(len, whole_words)]))
    found = list(by_offset.values())
    pointers: list[Sequence[int]] = [found[start:stop] for start, stop in itertools.pairwise(bounds.tolist())]
    for row in np.flatnonzero(shapes.address).tolist():
        pointers[row] = int(shapes.address[row]), *[int(shapes.source[row])] * int(shapes.has_source[row])
    return pointers


def point_into(batch: Batch, launches: Rows, allocations: Collection[Allocation]) -> Mask:
    """Return for each launch whether a word of its arguments lies in one of the allocations."""
    firsts, counts = (
        batch.operations.arguments_at[launches],
        batch.operations.bytes[launches] // POINTER_BYTES,
    )
    slices = map(slice, firsts.tolist(), (firsts + counts * POINTER_BYTES).tolist())
    words = np.frombuffer(b"".join(map(batch.data.__getitem__, slices)), np.int64)
    starts = np.sort(np.array([each.addresses.start for each in allocations], np.int64))
    stops = np.sort(np.array([each.addresses.stop for each in allocations], np.int64))
    near = np.flatnonzero((words >= starts.min(initial=ADDRESS_LIMIT)) & (words < stops.max(initial=0)))
    inside = near[
        np.searchsorted(starts, words[near], "right") > np.searchsorted(stops, words[near], "right")
    ]
    return any_by(np.searchsorted(np.cumsum(counts), inside, "right"), len(launches))


def _transfer_by_engine(shape: Any) -> Transfer:
    lines, source = max(shape.lines, 1), shape.source if shape.has_source else None
    if lines > 1 and (shape.dst_pitch < 0 or (source and shape.src_pitch < 0)):
        # One side is tiled memory, whose bytes are not known.
        sides = None if shape.dst_pitch < 0 else shape.address, None if shape.src_pitch < 0 else source
    else:
        sides = shape.address, source
    return Transfer(*sides, shape.bytes // lines, lines, max(shape.dst_pitch, 0), max(shape.src_pitch, 0))


def _transfer_by_kernel(pointers: Sequence[int], transfers: GraphTransfers) -> Named:
    """A driver's kernel is the copy or fill of its graph that has its pointers, if there is just one."""
    sides = {*pointers, None}
    named = [each for each in transfers if {*each[:2]} <= sides]
    named = [each for each in named if each.source] or named
    if len({each[:2] for each in named}) != 1:
        return Named("copy", unseen=_DRIVERS_KERNEL)
    transfer = min(named, key=lambda each: each.line_bytes * each.lines)
    return Named("copy" if transfer.source else "fill", transfer)


def _accesses_of(transfer: Transfer) -> list[Access]:
    sides = [
        (transfer.destination, transfer.destination_pitch, AccessKind.WRITE),
        (transfer.source, transfer.source_pitch, AccessKind.READ),
    ]
    return [
        Access.of_transfer(address, transfer.line_bytes, transfer.lines, pitch, kind)
        for address, pitch, kind in sides
        if address
        and transfer.line_bytes * transfer.lines
        and address + transfer.line_bytes + transfer.lines * pitch < ADDRESS_LIMIT
    ]


def prepare_kernels(footprints: Iterable[Footprint], kernels: KernelAccesses) -> None:
    """Disassemble the launches' code together, since nvdisasm is slow to start."""
    codes: defaultdict[str, list[bytes]] = defaultdict(list)
    for launch in (each.unread for each in footprints):
        if launch and launch.code and launch.arch:
            codes[launch.arch].append(launch.code)
    for arch, of_arch in codes.items():
        kernels.prepare(of_arch, arch)


def read_kernels(footprints: Sequence[Footprint], kernels: KernelAccesses) -> None:
    prepare_kernels(footprints, kernels)
    for each in footprints:
        each.read(kernels)

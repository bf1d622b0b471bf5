"""Cutting a capsule down to one launch, and to the memory that it can reach.

A graph's kernel starts from what the nodes before it left, which only a replay can show.
"""

import contextlib
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from pushtrace.capsule.blobs import BlobWriter, Bytes, Read
from pushtrace.capsule.folder import Capsule
from pushtrace.capsule.manifest import LARGEST_BLOB, Extent, Launch, Step, addresses_of
from pushtrace.capsule.ranges import Ranges
from pushtrace.driver import chains
from pushtrace.driver.pages import HUGE_PAGE
from pushtrace.errors import PushtraceError
from pushtrace.hw.qmd import Qmd
from pushtrace.replay.comparison import compare
from pushtrace.replay.freeze.assembly import regions_of
from pushtrace.replay.freeze.program import PIECE_BYTES
from pushtrace.replay.freeze.steps import FrozenStep
from pushtrace.replay.freeze.verification import Verified
from pushtrace.replay.freeze.work import HEAD_BYTES
from pushtrace.replay.plan import launch_in
from pushtrace.replay.session import Session
from pushtrace.sass.access import AccessKind, KernelAccesses, pointers_in
from pushtrace.sass.cubin.bare import code_in
from pushtrace.text.names import short_name

_PAGE = 4096
_LOWEST_VARIABLE = 1 << 41
"""libcuda keeps its rings and texture pools below this address, and modules' variables above it."""


class _Candidate(NamedTuple):
    """The memory that a kernel's capsule might need."""

    mapped: Ranges
    kept: Ranges
    """The part of that whose content is saved."""
    cleared: Ranges = Ranges()
    """The kernel only writes this part of `kept`. An earlier launch may have left the right result there."""


def _holding(allocations: list[range], words: np.ndarray, *, with_ends: bool = False) -> Ranges:
    """The allocations that any of these words points into, or on request to the end of."""
    words = np.sort(words)
    return Ranges.of(
        each
        for each in allocations
        if words.searchsorted(each.start) < words.searchsorted(each.stop + with_ends)
    )


def _reachable(roots: Ranges, allocations: list[range], read: Read) -> Ranges:
    """Follow every word that could be a pointer, as a conservative garbage collector does."""
    found, pending = roots, roots
    low, high = (
        min((each.start for each in allocations), default=0),
        max((each.stop for each in allocations), default=0),
    )
    while pending:
        parts = (np.frombuffer(read(each), np.int64) for each in pending.rounded_out(8).pieces(LARGEST_BLOB))
        words = np.concatenate([each[(low <= each) & (each <= high)] for each in parts])
        pending = _holding(allocations, words) - found
        found |= pending
    return found


def _candidates(launch: chains.Launch, code: bytes, frozen: FrozenStep, read: Read) -> Iterator[_Candidate]:
    """Yield first the memory that the code shows, and then more and more."""
    layout, arguments, qmd = frozen.after.layout, launch.bank[HEAD_BYTES:], Qmd("V04_00", launch.qmd)
    # Memory that no call allocated, such as a graph's own or a module's, counts as a whole.
    others = layout.data - Ranges.of(frozen.after.allocations).rounded_out(HUGE_PAGE)
    allocations = [*frozen.after.allocations, *others]
    pointers = np.array(list(pointers_in(arguments).values()), np.int64)
    variables = Ranges.of(each for each in others if each.start >= _LOWEST_VARIABLE)
    analysis = KernelAccesses()
    analysis.prepare([code], "sm_90a")

    def allocation_at(address: int) -> range | None:
        return next((each for each in allocations if address in each), None)

    accesses, unseen = analysis.of_launch(code, arguments, qmd.grid, qmd.block, allocation_at, qmd.cluster)
    roots = (_holding(allocations, pointers) | variables) & layout.mapped
    # An array's end may be the next allocation's start. Mapping both costs no room in the capsule.
    mapped = roots | (_holding(allocations, pointers, with_ends=True) & layout.mapped)
    if not unseen:
        reached = Ranges.of(each.reach or allocation_at(each.pointer) or range(0) for each in accesses)
        kept = (reached.rounded_out(_PAGE) | variables) & roots
        loads = (each for each in accesses if each.kind is not AccessKind.WRITE)
        stores = Ranges.of(
            each.reach for each in accesses if each.kind is AccessKind.WRITE and len(each.likely) == 1
        )
        if cleared := stores - Ranges.of(
            each.reach or allocation_at(each.pointer) or range(0) for each in loads
        ):
            yield _Candidate(mapped, kept, cleared)
        yield _Candidate(mapped, kept)
        yield _Candidate(mapped, roots)
    everything = _reachable(roots, allocations, read) & layout.mapped
    yield _Candidate(mapped | everything, everything)
    yield _Candidate(mapped | everything, mapped | everything)


def _differing(part: range, now: Bytes, then: Bytes) -> Ranges:
    """The pieces in which two contents of these addresses differ."""
    differs = np.frombuffer(now, np.uint8) != np.frombuffer(then, np.uint8)
    pieces = Ranges.of([part]).pieces(PIECE_BYTES)
    return Ranges.of(each for each in pieces if differs[each.start - part.start :][: len(each)].any())


def _nonzero(ranges: Ranges, read: Read, writer: BlobWriter) -> list[Extent]:
    extents: list[Extent] = []
    for part in ranges.pieces(LARGEST_BLOB):
        data = memoryview(read(part))
        extents += (
            Extent(each.start, writer.write_one(data[each.start - part.start :][: len(each)]))
            for each in _differing(part, data, bytes(len(part)))
        )
    return extents


def _cut(whole: Capsule, frozen: FrozenStep, index: int, attempt: int, writer: BlobWriter) -> Capsule | None:
    """Run the step up to the launch, and save the memory of this candidate before it and after it."""
    manifest, layout, (step,) = whole.manifest, frozen.after.layout, whole.manifest.steps
    operation = step.operations[index]
    assert isinstance(operation, Launch)
    kernel, launch = manifest.kernels[operation.kernel], launch_in(frozen.work.payload, operation)
    parts = [Step("before", step.operations[:index], step.payload), Step("it", [operation], step.payload)]
    with contextlib.closing(
        Session(Capsule(whole.folder, msgspec.structs.replace(manifest, steps=parts)))
    ) as session:
        read = session.memory.read
        session.run(parts[0], {})
        found = _candidates(launch, code_in(whole.memory_at, kernel.code) or b"", frozen, read)
        if not (candidate := next(itertools.islice(found, attempt, None), None)):
            return None
        mapped, kept, cleared = candidate
        memory = _nonzero((kept - cleared) | (layout.readable - layout.data), read, writer)
        start = Capsule(whole.folder, msgspec.structs.replace(manifest, memory=memory, loaded=[]))
        changed_by_step = frozen.changed & mapped
        before = {each: bytes(read(each)) for each in (changed_by_step - kept).pieces(PIECE_BYTES)}
        session.run(parts[1], {})
        changed = Ranges.of(each for each, data in before.items() if read(each) != data)
        for part in kept.pieces(LARGEST_BLOB):
            changed |= _differing(part, read(part), start.memory_at(part))
        # The rest of the program's memory is compared too, which takes no more room.
        own = [each for each in memory if layout.data.covers(each.addresses)]
        same = [each for each in own if not changed.overlaps(each.addresses)]
        only = Step(
            short_name(kernel.name),
            [Launch(0, 0, 0, operation.bank_bytes)],
            writer.write(launch.qmd + launch.bank),
            changed=[(each.start, each.stop) for each in changed],
            expected=[*writer.write_ranges((changed | addresses_of(own)) - addresses_of(same), read), *same],
        )
    regions = regions_of(mapped.rounded_out(_PAGE) | (layout.mapped - layout.data), layout.pinned)
    cut = msgspec.structs.replace(
        start.manifest,
        regions=regions,
        kernels=[kernel],
        calls=[manifest.calls[operation.call]],
        steps=[only],
    )
    return Capsule(whole.folder, cut)


def cut_down(whole: Verified, frozen: FrozenStep, index: int, writer: BlobWriter) -> Verified:
    """Each smaller capsule is replayed, and the first that gives the same result is taken."""
    result = None
    for attempt in itertools.count():
        writer.begin_new_files()
        if not (capsule := _cut(whole.capsule, frozen, index, attempt, writer)):
            break
        with contextlib.closing(Session(capsule)) as session:
            difference = compare(session, capsule.manifest.steps[0], {})[1]
        result = Verified(capsule, whole.difference or (difference and difference.message))
        if not difference:
            break
    if not result:
        raise PushtraceError("the kernel's memory could not be found")
    return result

"""Answers for whole launches, from a cache where the same kernel has run with other pointers."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from pushtrace.errors import PushtraceError
from pushtrace.sass.access.evaluation import evaluate
from pushtrace.sass.access.footprints import Footprints, Unseen
from pushtrace.sass.access.inputs import Bank, Shape, Sizes, first_warps, whole_blocks
from pushtrace.sass.access.pointers import (
    ALIGNMENT_BITS,
    LOWEST_MOVABLE,
    POINTER_BYTES,
    moved_apart,
    pointer_at,
    pointers_in,
)
from pushtrace.sass.access.program import Node, entry_of
from pushtrace.sass.access.reach import NO_RUNS, Access, AccessKind, Runs, joined
from pushtrace.sass.architectures import sm_of
from pushtrace.sass.cubin.bare import bare_kernels
from pushtrace.sass.cubin.kernel import Kernel
from pushtrace.sass.ir.operation import members, union

AllocationAt = Callable[[int], range | None]

_LARGEST_BLOCK = 1024


class LaunchAccesses(NamedTuple):
    accesses: list[Access]
    unseen: str | None
    """Why some of the launch's accesses are not known."""


class _Answer(NamedTuple):
    """It holds for all arguments that agree in the bits on which it depends."""

    found: LaunchAccesses
    movable: list[int]
    """The offsets of the pointers whose values it does not depend on."""


def _allocated_pointers(arguments: bytes, allocation_at: AllocationAt) -> dict[int, int]:
    return {offset: each for offset, each in pointers_in(arguments).items() if allocation_at(each)}


def _sizes(sizes: Sequence[int]) -> Sizes:
    x, y, z = map(int, sizes)
    return x, y, z


def _sampled(entry: Node, bank: Bank, shape: Shape) -> list[Footprints]:
    """Where each block looks up its own pointers, a few whole blocks would leave most of those out."""
    sample = whole_blocks(shape)
    found = [evaluate(entry, bank, sample)]
    if bank.has_table_of_pointers and len(sample.blocks) < math.prod(shape.grid):
        found.append(evaluate(entry, bank, first_warps(shape)))
    return found


def _accesses(samples: list[Footprints], bank: Bank) -> list[Access]:
    parts: defaultdict[tuple[int, AccessKind], list[tuple[Runs, Runs]]] = defaultdict(list)
    for (word, kind), certain, likely in (reach for each in samples for reach in each.reaches()):
        parts[word * POINTER_BYTES, kind].append((certain, likely))
    return [
        Access(
            bank.pointers[offset],
            offset,
            kind,
            *(joined(*runs) for runs in zip(*parts[offset, kind], strict=True)),
        )
        for offset, kind in sorted(parts, key=lambda use: (use[0], use[1].value))
    ]


class KernelAccesses:
    """Finds what launches access. It remembers each kernel, so one instance should serve a whole run."""

    def __init__(self) -> None:
        self.work = 0
        """How many instructions it has analysed or evaluated. Each takes about as long as another."""
        self._kernels: dict[bytes, Kernel | None] = {}
        self._entries: dict[bytes, Node] = {}
        self._answers: dict[tuple[bytes, Shape, int], dict[int, dict[int, _Answer]]] = {}
        """By the size of the arguments too, then by a mask of their bits, and then by those bits."""

    def prepare(self, codes: Iterable[bytes], arch: str) -> None:
        """Disassemble the kernels that are new, in one run of nvdisasm. `of_launch` needs this first."""
        new = [code for code in dict.fromkeys(codes) if code and code not in self._kernels]
        kernels = bare_kernels([("", code) for code in new], arch, "")
        try:
            self._kernels |= {each.code: each if each.lines() else None for each in kernels}
        except PushtraceError:
            self._kernels |= dict.fromkeys(new)

    def of_launch(
        self,
        code: bytes | None,
        arguments: bytes,
        grid: Sequence[int],
        block: Sequence[int],
        allocation_at: AllocationAt,
        cluster: Sequence[int] | None = None,
    ) -> LaunchAccesses:
        """Return an access for each way in which the launch uses each pointer among its arguments.

        A reach may fall short, even with nothing unseen: blocks are sampled, and long loops are cut short.
        A word of the arguments is a pointer only if `allocation_at` knows its allocation. Without `cluster`,
        less is certain about kernels that use clusters.
        """
        kernel = self._kernels.get(code) if code else None
        if kernel is None:
            pointers = _allocated_pointers(arguments, allocation_at).items()
            unknown = [
                Access(each, offset, AccessKind.UNKNOWN, NO_RUNS, NO_RUNS) for offset, each in pointers
            ]
            return LaunchAccesses(unknown, Unseen.NO_NVDISASM if code else Unseen.NO_CODE)
        in_cluster = None if cluster is None else _sizes([max(size, 1) for size in cluster])
        shape = Shape(_sizes(grid), _sizes(block), in_cluster)
        if min(*shape.grid, *shape.block) < 1 or math.prod(shape.block) > _LARGEST_BLOCK:
            return LaunchAccesses([], None)
        answers = self._answers.setdefault((kernel.code, shape, len(arguments)), {})
        bits = int.from_bytes(arguments, "little")
        for mask, by_bits in answers.items():
            answer = by_bits.get(bits & mask)
            if answer and all(allocation_at(pointer_at(arguments, offset)) for offset in answer.movable):
                break
        else:
            mask, answer = self._evaluate(kernel, shape, arguments, allocation_at)
            answers.setdefault(mask, {})[bits & mask] = answer
        moved = [
            Access(pointer_at(arguments, offset), offset, each.kind, each.certain, each.likely)
            for each in answer.found.accesses
            if (offset := each.argument_offset) is not None
        ]
        return LaunchAccesses(moved, answer.found.unseen)

    def _evaluate(
        self, kernel: Kernel, shape: Shape, arguments: bytes, allocation_at: AllocationAt
    ) -> tuple[int, _Answer]:
        """Return the mask of the arguments' bits on which the answer depends, and the answer."""
        if kernel.code not in self._entries:
            self._entries[kernel.code] = entry_of(kernel)
            self.work += len(kernel.lines())
        allocated = _allocated_pointers(arguments, allocation_at)
        # Code that relates two pointers, such as an array's beginning and end, needs their real values.
        for movable in ([at for at, each in allocated.items() if each >= LOWEST_MOVABLE], []):
            moved = moved_apart(arguments, movable)
            bank = Bank(sm_of(kernel.arch), shape, moved, {at: pointer_at(moved, at) for at in allocated})
            samples = _sampled(self._entries[kernel.code], bank, shape)
            self.work += sum(each.work for each in samples)
            if not (movable and bank.has_related_pointers):
                break
        if not bank.has_related_pointers:
            # A low word has shown itself to be a pointer if addresses were computed from it alone.
            proven = union(each.bases for each in samples) & ~union(each.mixed for each in samples)
            movable = sorted({*movable, *(word * POINTER_BYTES for word in members(proven))})
        movable = [offset for offset in movable if any(bank.used[offset : offset + POINTER_BYTES])]
        for offset in movable:
            bank.used[offset : offset + POINTER_BYTES] = ALIGNMENT_BITS.to_bytes(POINTER_BYTES, "little")
        reasons = samples[0].reasons_unseen()
        found = LaunchAccesses(
            _accesses(samples, bank), next((why for why in Unseen if why in reasons), None)
        )
        return int.from_bytes(bank.used, "little"), _Answer(found, movable)

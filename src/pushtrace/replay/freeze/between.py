"""What the program does between two frozen steps, which is not replayed.

Its effect on memory can be kept as it was, unless it depends on what the earlier steps computed.
"""

from collections.abc import Sequence

from pushtrace.capsule.ranges import Ranges
from pushtrace.replay.freeze.calls import CallNames
from pushtrace.replay.freeze.sent import Sent, sent_in
from pushtrace.replay.freeze.steps import FrozenStep, addresses_of
from pushtrace.replay.freeze.work import HEAD_BYTES
from pushtrace.sass.access import AccessKind, KernelAccesses, pointers_in
from pushtrace.sass.cubin.bare import code_in
from pushtrace.trace.batch import Batch
from pushtrace.trace.schema import MemoryKind, Op

ALLOCATION_UNIT = 256
"""No allocator of CUDA's, PyTorch's or JAX's puts two arrays in the same aligned unit of this size."""
_MOST_KEPT = 20_000


class Between:
    def __init__(self, names: CallNames) -> None:
        self._names = names
        self._sent: list[Sent] = []
        """The first launches, copies and fills that belong to no step."""
        self.has_steps = False
        """The program ran steps again, whose work is not kept."""

    def follow(self, batch: Batch) -> None:
        if len(self._sent) < _MOST_KEPT:
            every = sent_in(batch, self._names)
            self._sent += (
                each for each in every if each.row.op in (Op.LAUNCH, Op.COPY, Op.FILL) and not each.is_load
            )

    def _readbacks(self) -> list[Sent]:
        return [
            each for each in self._sent if each.row.op == Op.COPY and each.row.dst_memory == MemoryKind.HOST
        ]

    @property
    def read_back(self) -> Ranges:
        """The host memory into which it copied."""
        return Ranges.of(each.target.addresses for each in self._readbacks())

    @property
    def written(self) -> Ranges:
        """The GPU memory that its copies and fills wrote, perhaps with what was there already."""
        plain = (each.target for each in self._sent if each.row.op != Op.LAUNCH)
        return Ranges.of(each.addresses for each in plain if each.lines == 1) - self.read_back

    def first_change(self, inputs: Ranges) -> str | None:
        """The first call that may have changed GPU memory other than these inputs."""
        for each in self._sent:
            if each.row.op == Op.LAUNCH or not (
                each.row.dst_memory == MemoryKind.HOST or inputs.covers(each.target.addresses)
            ):
                return each.call
        return None

    def first_use(self, earlier: Sequence[FrozenStep], step: FrozenStep) -> str | None:
        """The first call that may have read what the earlier steps wrote or were given."""
        if len(self._sent) >= _MOST_KEPT:
            return self._sent[0].call
        analysis, overwritten, coarse = KernelAccesses(), Ranges(), Ranges()
        for each in earlier:
            coarse |= each.changed | addresses_of(each.inputs) | addresses_of(each.outputs)
        for sent in self._sent:
            if sent.row.op == Op.LAUNCH:
                reads, writes = _accesses(sent, analysis, step, coarse)
            else:
                reads = Ranges.of([sent.source.addresses] if sent.row.has_source else [])
                writes = Ranges.of([sent.target.addresses] if sent.target.lines == 1 else [])
            if (reads := (reads & coarse) - overwritten) and any(
                each.wrote(reads, ALLOCATION_UNIT) for each in earlier
            ):
                return sent.call
            overwritten |= writes
        return None


def _accesses(
    launch: Sent, analysis: KernelAccesses, step: FrozenStep, of_interest: Ranges
) -> tuple[Ranges, Ranges]:
    """What a launch may read, and what it writes. A read of unknown reach counts as its first unit."""
    row, arguments = launch.row, (launch.bank(HEAD_BYTES) or b"")[HEAD_BYTES:]
    pointers = list(pointers_in(arguments).values())
    if not Ranges(pointers, [each + 1 for each in pointers]) & of_interest:
        return Ranges(), Ranges()
    code = code_in(step.before.memory.read, row.source) or b""
    analysis.prepare([code], "sm_90a")

    def allocation_at(address: int) -> range | None:
        return next((each for each in step.before.allocations if address in each), None)

    reads, writes = Ranges(), Ranges()
    for access in analysis.of_launch(
        code, arguments, row.grid, row.block, allocation_at, row.cluster
    ).accesses:
        if access.kind is AccessKind.WRITE:
            writes |= Ranges(*(access.likely + access.pointer).T)
        else:
            reads |= Ranges.of([access.reach or range(access.pointer, access.pointer + ALLOCATION_UNIT)])
    return reads, writes

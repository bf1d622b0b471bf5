"""Turning what a step sent into a capsule's operations, or refusing what a replay could not reproduce."""

import functools
from collections.abc import Callable, Hashable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from pushtrace.capsule.folder import overlay
from pushtrace.capsule.manifest import Area, Copy, Fill, Kernel, Launch, Operation, Readback, Write
from pushtrace.capsule.ranges import Ranges
from pushtrace.errors import PushtraceError
from pushtrace.hw.constant_bank import ARGUMENTS_OFFSET, HopperField
from pushtrace.hw.qmd import VERSIONS
from pushtrace.replay.freeze.calls import CallNames, calls_to
from pushtrace.replay.freeze.host_functions import HostFunctions
from pushtrace.replay.freeze.memory_map import Layout
from pushtrace.replay.freeze.sent import Sent, sent_in
from pushtrace.replay.freeze.snapshots import Snapshot
from pushtrace.replay.tensors import lines_of
from pushtrace.sass.access import pointers_in
from pushtrace.trace.batch import Batch
from pushtrace.trace.schema import MemoryKind, Op
from pushtrace.trace.signature import Kind

HEAD_BYTES = ARGUMENTS_OFFSET["hopper"]
_MOVE_IT = "move it out of the step"
_REFUSED_CALLS = {
    ("cuSignalExternalSemaphores", "cuWaitExternalSemaphores"): "uses a semaphore from outside CUDA",
    ("cuCtxDestroy", "cuDevicePrimaryCtxReset"): "destroys a context",
    ("cuMemBatchDecompress",): "uses the decompression engine",
}

_Item = TypeVar("_Item", bound=Hashable)


class _Pointers(NamedTuple):
    """The addresses among a launch's arguments."""

    call: int
    order: int
    addresses: list[int]


class Wait(NamedTuple):
    """The host waited for the GPU, and so may have read what the kernels before that wrote."""

    call: int
    pointers: list[int]
    """The addresses among those kernels' arguments."""


class Numbered(Generic[_Item]):
    """Gives each distinct item an index."""

    def __init__(self) -> None:
        self._indexes: dict[_Item, int] = {}

    def index(self, item: _Item) -> int:
        return self._indexes.setdefault(item, len(self._indexes))

    @property
    def items(self) -> list[_Item]:
        return list(self._indexes)


def refusal(call: str, problem: str, cure: str = _MOVE_IT) -> PushtraceError:
    return PushtraceError(f"{call} {problem}, which a replay cannot reproduce: {cure}")


def written_by_cpu(call: str) -> PushtraceError:
    return refusal(
        call, "uses pinned memory that the CPU wrote during the step", "write it before the step, as an input"
    )


class Work:
    """One step's operations.

    `before` is the memory as the step began. `given` are its inputs, and the outputs of the steps before it.
    """

    def __init__(
        self, calls: Numbered[str], kernels: Numbered[Kernel], before: Snapshot, given: Ranges
    ) -> None:
        self._calls, self._kernels, self._before, self._given = calls, kernels, before, given
        self.operations: list[Operation] = []
        self.payload = bytearray()
        self._waits: list[tuple[int, int]] = []
        """The `order` and the call of each wait of the host's for the GPU."""
        self._latest_order = -1
        """The `order` of the latest entry that had an operation."""
        self._pointers: list[_Pointers] = []
        self._host_functions = HostFunctions()
        self._own_writes: dict[int, Sent] = {}
        """libcuda's latest write to each address."""
        self.copied_to_host = Ranges()
        self._host_copies: list[tuple[int, bytes]] = []
        """The address and the bytes of each copy to pinned memory."""
        self._unmet_waits: dict[int, str] = {}
        """By the number of its entry, the call of each wait that no command of the GPU is known to end."""

    def follow(
        self, batch: Batch, names: CallNames, layout: Callable[[], Layout], read: Callable[[range], bytes]
    ) -> None:
        """Add a batch. `read` gives the GPU's memory as it is after the batch's last copy."""
        self._follow_calls(batch, names)
        layout = functools.cache(layout)
        for sent in sent_in(batch, names):
            if sent.is_load:
                self._own_writes[sent.row.address] = sent
                continue
            if operation := self._other_than_copy(sent, layout):
                self.operations.append(operation)
            elif sent.row.op == Op.COPY:
                self.operations += self._copy(sent, layout(), read)
            else:
                continue
            self._latest_order = sent.order
        for entry in batch.late_waits.entry.tolist():
            self._unmet_waits.pop(entry, None)

    def finish(self) -> None:
        for call in self._unmet_waits.values():
            raise refusal(
                call, "makes the GPU wait for a host function, or for a value that no command writes"
            )

    def _follow_calls(self, batch: Batch, names: CallNames) -> None:
        if call := self._host_functions.first_in_work(batch, names):
            raise refusal(call, "runs a host function")
        for functions, problem in _REFUSED_CALLS.items():
            for row in calls_to(batch, functions):
                raise refusal(names.of(batch, row), problem)

    def follow_waits(self, batch: Batch, names: CallNames) -> None:
        """Note the host's waits, before `follow`. The batch must have no call that `freeze` itself made."""
        for row in np.flatnonzero(batch.calls.kind == Kind.WAIT).tolist():
            self._waits.append((int(batch.calls.order[row]), self._calls.index(names.of(batch, row))))

    def last_wait(self, *, before_work: bool) -> Wait | None:
        """The host's last wait. With `before_work`, the last one after which it sent more work."""
        for order, call in reversed(self._waits):
            if order < self._latest_order or not before_work:
                return Wait(
                    call, [at for each in self._pointers if each.order < order for at in each.addresses]
                )
        return None

    def drop_readbacks_of(self, outputs: Ranges) -> None:
        """Drop the readbacks of outputs that are copied to pinned memory as the step ends."""
        for index, each in reversed(list(enumerate(self.operations))):
            if (
                isinstance(each, Readback)
                and outputs.covers(each.source.addresses)
                and self._is_on_host(each.source)
            ):
                del self.operations[index]
            elif not isinstance(each, Readback) and not (
                isinstance(each, Copy) and self._is_on_host(each.target)
            ):
                return

    def _is_on_host(self, area: Area) -> bool:
        return self.copied_to_host.overlaps(area.addresses)

    def kernel_of(self, launch: Launch) -> Kernel:
        return self._kernels.items[launch.kernel]

    def keep(self, data: bytes | bytearray) -> int:
        """Add to the payload, and return the offset."""
        self.payload += data
        return len(self.payload) - len(data)

    def _other_than_copy(self, sent: Sent, layout: Callable[[], Layout]) -> Operation | None:
        """The operation for anything but a copy, if it needs one."""
        row = sent.row
        if row.op == Op.UNRESOLVED:
            raise refusal(
                sent.call,
                f"sent work that the recording does not explain ({sent.batch.catalog.texts[row.text]})",
            )
        if row.op == Op.CONDITIONAL:
            raise refusal(
                sent.call,
                "runs a graph in which the GPU decides what runs",
                "freeze a graph without such nodes",
            )
        if row.is_tiled:
            raise refusal(sent.call, "copies to or from a CUDA array")
        if row.op == Op.LAUNCH:
            return self._launch(sent)
        if row.op == Op.FILL:
            if not row.has_value:
                raise refusal(sent.call, "fills memory with a value that its commands do not give")
            return Fill(self._calls.index(sent.call), sent.target, sent.pattern)
        is_programs = row.op in (Op.ACQUIRE, Op.RELEASE) and layout().data.overlaps(
            range(row.address, row.address + 1)
        )
        if (
            row.op == Op.ACQUIRE
            and row.released_by_entry < 0
            and (is_programs or sent.kind == Kind.GRAPH_LAUNCH)
        ):
            self._unmet_waits[int(sent.batch.entries.number[row.entry])] = sent.call
        if row.op == Op.RELEASE and is_programs:
            if row.text or row.has_timestamp:
                raise refusal(sent.call, "combines a value with what memory holds")
            data = row.value.to_bytes(8, "little")[: row.bytes]
            return Write(self._calls.index(sent.call), Area(row.address, row.bytes), self.keep(data))
        return None

    def _launch(self, sent: Sent) -> Launch:
        row, qmd, bank = sent.row, sent.qmd, sent.bank(HEAD_BYTES)
        if VERSIONS[row.qmd_version] != "V04_00":
            raise PushtraceError(
                f"{sent.call} launched on a GPU that is not a Hopper: freeze on an H100 or H200"
            )
        if row.program != row.source:
            raise refusal(sent.call, "runs its kernel through a profiler", "turn the profiler off")
        if qmd is None or bank is None:
            raise refusal(sent.call, "runs a kernel whose arguments are not in its commands")
        call = self._calls.index(sent.call)
        upper, lower = HopperField.GRID_WORKSPACE.struct.unpack_from(bank, HopperField.GRID_WORKSPACE.offset)
        # Before each cooperative launch, libcuda resets the memory in which its blocks meet.
        if (reset := self._own_writes.get(upper << 32 | lower)) and (content := reset.content):
            self.operations.append(Write(call, reset.target, self.keep(content)))
        self._pointers.append(_Pointers(call, sent.order, list(pointers_in(bank[HEAD_BYTES:]).values())))
        return Launch(
            call, self._kernels.index(Kernel(sent.kernel, row.source)), self.keep(qmd + bank), len(bank)
        )

    def _copy(self, sent: Sent, layout: Layout, read: Callable[[range], bytes]) -> list[Operation]:
        """libcuda reuses the buffers through which pageable memory passes, so the other side is read."""
        row, call, target, source = sent.row, self._calls.index(sent.call), sent.target, sent.source
        if (content := sent.content) is not None:
            return [self._inline_copy(sent, content, layout) or Write(call, target, self.keep(content))]
        if row.dst_memory == MemoryKind.HOST:
            if not layout.pinned.overlaps(target.addresses):
                return [Readback(call, source, self.keep(lines_of(source, read(source.addresses))))]
            self.copied_to_host |= Ranges.of([target.addresses])
            self._host_copies.append((target.address, span := read(target.addresses)))
            return [Copy(call, target, source), Readback(call, target, self.keep(lines_of(target, span)))]
        if row.src_memory != MemoryKind.HOST:
            return [Copy(call, target, source)]
        if not layout.pinned.overlaps(source.addresses):
            return [Write(call, target, self.keep(lines_of(target, read(target.addresses))))]
        now, then = (lines_of(source, each(source.addresses)) for each in (read, self._without_cpu_writes))
        if now != then and self.first_pointing_into(layout.pinned) is None:
            raise written_by_cpu(sent.call)
        return [Copy(call, target, source)]

    def _without_cpu_writes(self, addresses: range) -> bytearray:
        """What pinned memory holds by now, if only copies have written to it."""
        content = self._before.read(addresses)
        for start, data in self._host_copies:
            if start < addresses.stop and addresses.start < start + len(data):
                overlay(content, addresses, start, data)
        return content

    def _inline_copy(self, sent: Sent, content: bytes, layout: Layout) -> Copy | None:
        """libcuda reads a small copy's source itself. If that can differ, a replay must read it anew."""
        arguments, target = sent.arguments, sent.target
        if not {"src", "dst"} <= arguments.keys():
            return None
        source = Area(int(arguments["src"]) + target.address - int(arguments["dst"]), target.size)
        if not (layout.pinned & self._given).overlaps(source.addresses):
            return None
        if content != self._without_cpu_writes(source.addresses):
            raise written_by_cpu(sent.call)
        return Copy(self._calls.index(sent.call), target, source)

    def used(self) -> Ranges:
        """The first byte of each copy's or fill's target, and of whatever a launch's arguments point to."""
        starts = [at for each in self._pointers for at in each.addresses]
        starts += (each.target.address for each in self.operations if isinstance(each, Copy | Fill | Write))
        return Ranges(starts, np.add(starts, 1))

    def first_pointing_into(self, ranges: Ranges) -> int | None:
        """The call of the first launch that has one of these addresses among its arguments."""
        return next(
            (call for call, _, each in self._pointers if ranges.meets(each, np.add(each, 1)).any()), None
        )

    def first_using(self, ranges: Ranges) -> int | None:
        """The call of a launch that may read these ranges, or else of a copy that does."""
        copies = (
            each
            for each in self.operations
            if isinstance(each, Copy) and ranges.overlaps(each.source.addresses)
        )
        launch = self.first_pointing_into(ranges)
        return next((each.call for each in copies), None) if launch is None else launch

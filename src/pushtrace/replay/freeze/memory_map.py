"""What the program has mapped for the GPU, and what each mapping is for, as its recording shows."""

from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import ArrayLike

from pushtrace.capsule.ranges import Ranges
from pushtrace.errors import PushtraceError
from pushtrace.replay.freeze.calls import CallNames, calls_to
from pushtrace.trace.batch import Batch
from pushtrace.trace.columns import Mask, lookup
from pushtrace.trace.masks import makes_device_graph
from pushtrace.trace.schema import Category, Mapped, Mappings, MemoryKind, Op

_TEXTURE_POOLS = [f"SET_TEX_{pool}_POOL_{word}" for pool in ("HEADER", "SAMPLER") for word in "ABC"]
_ADDRESSES = ["SET_SHADER_SHARED_MEMORY_WINDOW", "SET_SHADER_LOCAL_MEMORY_WINDOW", "SET_SHADER_LOCAL_MEMORY"]
_SETTINGS = {*_TEXTURE_POOLS, *(f"{name}_{half}" for name in _ADDRESSES for half in "AB")}
_MAKES_CHANNELS = ("cuCtxCreate", "cuDevicePrimaryCtx", "cuStreamCreate", "cuGreenCtx")
_SCHEDULER_PAGE = 4096
"""The size of the one mapping that is no memory: kernels write to it to start other kernels."""
_IMPORTS = (
    "cuIpcOpenMemHandle",
    "cuMemImport",
    "cuImportExternalMemory",
    "cuMemPoolImport",
    "cuGraphics",
    "cuMulticast",
)


@dataclass(frozen=True)
class Layout:
    """Sets of addresses, by their use."""

    mapped: Ranges
    """All that a replay must map."""
    readable: Ranges
    """The part of that whose content can matter."""
    pinned: Ranges
    """The program's own host memory."""
    data: Ranges
    """The program's memory, and its modules' variables."""
    code: Ranges

    def __or__(self, other: "Layout") -> "Layout":
        return Layout(*(getattr(self, each.name) | getattr(other, each.name) for each in fields(self)))


class MemoryMap:
    def __init__(self, names: CallNames) -> None:
        self._names = names
        self._mappings, self._live = Mappings(), Mapped()
        self._makers: list[str] = []
        """The function of each signature."""
        self._holds_commands: set[int] = set()
        """Rows of the mappings that have held commands, QMDs, semaphores, or copies on their way."""
        self._holds_arguments: set[int] = set()
        self._holds_code: set[int] = set()
        self._was_given_data: set[int] = set()
        self._settings: dict[str, int] = {}
        self._unusual_calls: dict[int, str] = {}
        """By their numbers, the calls that made managed memory or imported memory."""
        self._handles: dict[int, tuple[int, str]] = {}
        """For each address that cuMemMap was given, the memory's handle and the call."""
        self._device_graph: str | None = None
        """The call that made a graph that kernels can launch."""

    @property
    def rows(self) -> int:
        """How many mappings there have been."""
        return len(self._mappings)

    @property
    def texture_pools(self) -> tuple[int, ...]:
        return tuple(self._settings[name] for name in _TEXTURE_POOLS if name in self._settings)

    def address(self, method: str) -> int:
        """The latest address that this pair of methods has set."""
        return self._settings.get(f"{method}_A", 0) << 32 | self._settings.get(f"{method}_B", 0)

    def follow(self, batch: Batch) -> None:
        self._mappings, self._live = batch.catalog.mappings, batch.mapped
        self._makers = [each.name for each in batch.catalog.signatures]
        self._follow_uses(batch)
        self._follow_settings(batch)
        self._follow_calls(batch)

    def _follow_uses(self, batch: Batch) -> None:
        live = self._live[~self._mappings.is_allocation[self._live.mapping]]

        def rows_at(addresses: np.ndarray, entries: ArrayLike) -> list[int]:
            """An entry that is older than the mapping used an earlier one at the same address."""
            places = np.where((places := live.end.searchsorted(addresses, "right")) < len(live), places, -1)
            rows = lookup(live.mapping, places, -1)
            is_inside = (rows >= 0) & (lookup(live.start, places, 0) <= addresses)
            is_later = batch.entries.record[np.asarray(entries, np.intp)] > lookup(
                self._mappings.record, rows, 0
            )
            found: list[int] = np.unique(rows[is_inside & is_later]).tolist()
            return found

        ops, constants = batch.operations, batch.writes[batch.writes.category == Category.CONSTANTS]
        launches, copies = ops[ops.op == Op.LAUNCH], ops[(ops.op == Op.COPY) & ops.has_source]
        passing = ops[(ops.op == Op.COPY) | (ops.op == Op.RELEASE)]
        in_transit = rows_at(passing.address, passing.entry) + rows_at(copies.source, copies.entry)
        self._holds_commands.update(
            row for row in in_transit if self._mappings.memory[row] == MemoryKind.HOST
        )
        self._holds_commands.update(rows_at(batch.entries.address, range(len(batch.entries))))
        self._holds_commands.update(rows_at(launches.address, launches.entry))
        self._holds_arguments.update(rows_at(constants.address, constants.entry))
        writes = ops[np.isin(ops.op, (Op.COPY, Op.WRITE, Op.UPLOAD))]
        self._was_given_data.update(rows_at(writes.address, writes.entry))
        self._holds_code.update(rows_at(launches.source, launches.entry))

    def _follow_settings(self, batch: Batch) -> None:
        texts, entries = batch.catalog.texts, batch.entries
        wanted = [text for text in np.unique(batch.methods.name).tolist() if texts[text] in _SETTINGS]
        before = np.append(0, np.cumsum(np.isin(batch.methods.name, wanted)))
        for entry in np.flatnonzero(
            before[entries.first_method + entries.method_count] > before[entries.first_method]
        ):
            for method in batch.methods_of(int(entry)):
                if method.name in _SETTINGS:
                    self._settings[method.name] = int.from_bytes(method.data[-4:], "little")

    def _follow_calls(self, batch: Batch) -> None:
        calls = batch.calls
        for row in calls_to(batch, ("cuMemAllocManaged", *_IMPORTS)):
            self._unusual_calls[int(calls.number[row])] = self._names.of(batch, row)
        for row in np.flatnonzero(makes_device_graph(batch)).tolist():
            self._device_graph = self._names.of(batch, row)
        maps = batch.catalog.signatures_where(lambda each: each.name == "cuMemMap")
        for row in np.flatnonzero(maps[calls.signature]).tolist():
            arguments = batch.arguments_of(calls, row)
            self._handles[int(arguments["address"])] = int(arguments["memory"]), self._names.of(batch, row)

    def _since(self, first_row: int | None) -> Mapped:
        """What is mapped now, and what has been since there were `first_row` mappings."""
        if first_row is None:
            return self._live
        new = self._mappings[first_row:]
        rows = np.arange(first_row, self.rows)
        # A row with a `mapping` only joins two earlier rows.
        return Mapped.concatenate(
            [self._live, Mapped.of(start=new.start, end=new.start + new.size, mapping=rows)[new.mapping < 0]]
        )

    def allocations(self, first_row: int | None = None) -> list[range]:
        """The program's own allocations, each by itself."""
        spans = self._since(first_row)
        spans = spans[self._mappings.is_allocation[spans.mapping]]
        return list(map(range, spans.start.tolist(), spans.end.tolist()))

    def layout(self, own: range, first_row: int | None = None) -> Layout:
        """`own` is the memory of `freeze` itself. This raises if any memory cannot be frozen."""
        spans = self._since(first_row)
        spans = spans[~Ranges.of([own]).meets(spans.start, spans.end)]
        self._require_freezable(spans)
        spans = spans[~self._mappings.is_allocation[spans.mapping]]
        rows = self._mappings[spans.mapping]
        is_programs = Ranges.of(self.allocations(first_row)).meets(spans.start, spans.end)

        def is_among(chosen: set[int]) -> Mask:
            return np.isin(spans.mapping, list(chosen)) & ~is_programs

        def ranges(chosen: Mask) -> Ranges:
            return Ranges(spans.start[chosen], spans.end[chosen])

        # A context's first mappings hold its rings, the state of preempted kernels, and the first variables.
        is_contexts = np.array([name.startswith(_MAKES_CHANNELS) for name in self._makers], bool)
        is_for_channels = lookup(is_contexts, rows.signature, False) & ~is_among(self._was_given_data)
        is_local_memory = (spans.start == self.address("SET_SHADER_LOCAL_MEMORY")) & ~is_programs
        is_mapped = (rows.memory != MemoryKind.UNKNOWN) & ~is_local_memory
        # Without the record of its allocation, a mapping is one of UVM's own pools.
        is_readable = is_mapped & (rows.memory_record > 0) & ~is_among(self._holds_commands)
        is_libcudas = (
            is_for_channels
            | is_among(self._holds_arguments | self._holds_code)
            | (rows.memory != MemoryKind.VIDEO)
        )
        return Layout(
            mapped=ranges(is_mapped),
            readable=ranges(is_readable),
            pinned=ranges(is_programs & (rows.memory == MemoryKind.HOST)),
            data=ranges(is_readable & (is_programs | ~is_libcudas)),
            code=ranges(is_among(self._holds_code)),
        )

    def _maker(self, row: int) -> str:
        call, signature = int(self._mappings.call[row]), int(self._mappings.signature[row])
        return self._unusual_calls.get(call) or (self._makers[signature] if signature >= 0 else "libcuda")

    def _require_freezable(self, spans: Mapped) -> None:
        if self._device_graph:
            raise PushtraceError(
                f"{self._device_graph} made a graph that kernels launch, which needs libcuda: launch it "
                "from the host"
            )
        rows = self._mappings[spans.mapping]
        for row in spans.mapping[rows.memory == MemoryKind.MANAGED][-1:].tolist():
            raise PushtraceError(
                f"{self._maker(row)} made managed memory, which only libcuda can provide: use plain "
                "allocations"
            )
        is_unknown = (rows.memory == MemoryKind.UNKNOWN) & ~rows.is_allocation & (rows.size > _SCHEDULER_PAGE)
        for row in spans.mapping[is_unknown][:1].tolist():
            imports = [name for name in self._unusual_calls.values() if name.startswith(_IMPORTS)]
            raise PushtraceError(
                f"{imports[-1] if imports else self._maker(row)} mapped memory that is not this process's "
                "own: copy it into a plain allocation, and close it before the step"
            )
        seen: dict[tuple[int, int], int] = {}
        live = self._mappings[self._live.mapping]
        for start, record in zip(live.start.tolist(), live.memory_record.tolist(), strict=True):
            if (
                record
                and start in self._handles
                and seen.setdefault((record, self._handles[start][0]), start) != start
            ):
                raise PushtraceError(
                    f"{self._handles[start][1]} mapped memory that has another address too: map it only once"
                )

"""A process's launches, copies, fills and synchronisations, as a sequence of symbols.

Two calls have the same symbol if they do the same thing, such as launching one kernel, from the same source
line. Streams, threads, sizes and addresses are no part of it, since they may change from step to step.
"""

import enum
import functools
import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pushtrace.trace.batch import Batch
from pushtrace.trace.call_names import ALLOCATING_CALLS, LOADING_CALLS, POOL_CALLS
from pushtrace.trace.columns import I32, I64, U8, Bool, Columns, Mask, Rows, distinct, lookup, sum_by
from pushtrace.trace.masks import has_both_times, has_succeeded, is_named, is_own_kernel
from pushtrace.trace.schema import Calls, EventKind, MemoryKind, Op
from pushtrace.trace.signature import Kind

WORKING = (Kind.LAUNCH, Kind.GRAPH_LAUNCH, Kind.COPY, Kind.MEMSET)
_SYNCHRONISING = ("cuCtxSynchronize", "cuStreamSynchronize", "cuEventSynchronize", "cuMemcpyDtoH_")
_OPTIMIZER = re.compile(r"multi_tensor_apply|adam|sgd|optimizer", re.IGNORECASE)


def sends_work(calls: Calls) -> Mask:
    return (calls.kind >= min(WORKING)) & (calls.kind <= max(WORKING))


def synchronises(batch: Batch, calls: Calls) -> Mask:
    """The calls that returned only when earlier work was done."""
    return is_named(batch, calls, _SYNCHRONISING) & has_succeeded(calls)


class Role(enum.IntEnum):
    KERNEL = 0
    GRAPH = 1
    FILL = 2
    DEVICE_COPY = 3
    UPLOAD = 4
    READBACK = 5
    WAIT = 6


class Symbols(Columns):
    code: I64
    """Equal for launches of the same kernel or graph, from any line."""
    thread: I64
    """The first that made such a call."""
    line: I32
    """A row of `stacks`, or -1."""
    role: U8
    is_optimizer: Bool


@dataclass(frozen=True)
class WorkSequence:
    """Each array has an element for each call, in the order in which they began."""

    symbols: Symbols
    symbol: NDArray[np.int32]
    call: NDArray[np.int64]
    thread: NDArray[np.int32]
    begin_ns: NDArray[np.int64]
    done_ns: NDArray[np.int64]
    """When it had returned and the GPU had ended its work, as far as that is known."""
    kernels: NDArray[np.int32]
    gpu_ns: NDArray[np.float32]
    loads: NDArray[np.int64]
    """The numbers of the calls that loaded code or instantiated a graph, sorted."""
    allocations: NDArray[np.int64]
    captures: NDArray[np.int64]
    """The same for those that allocated, and for those that began to capture a graph."""
    interruptions: NDArray[np.int64]
    """The rows that follow a pause or the start of a flight recorder's window. One may be `len(self)`."""
    graphs: dict[int, Counter[int]]
    """How often each graph launches each kernel, by `Symbols.code`."""
    uploads: NDArray[np.int64]
    """The numbers of the calls that uploaded code, sorted."""

    def __len__(self) -> int:
        return len(self.symbol)

    def only(self, is_kept: Mask) -> "WorkSequence":
        """The same without the other calls."""
        names = "symbol", "call", "thread", "begin_ns", "done_ns", "kernels", "gpu_ns"
        columns = {name: getattr(self, name)[is_kept] for name in names}
        interruptions = np.unique(np.searchsorted(np.flatnonzero(is_kept), self.interruptions))
        return replace(self, **columns, interruptions=interruptions)

    @functools.cached_property
    def computes(self) -> Mask:
        """For each symbol, whether it launches a kernel or a graph."""
        return self.symbols.role <= Role.GRAPH

    @functools.cached_property
    def operations(self) -> NDArray[np.int32]:
        """For each call, 1, or the kernels that its graph ran."""
        return np.maximum(self.kernels, 1)

    @functools.cached_property
    def weight(self) -> NDArray[np.float32]:
        """Each call's share of the job: that of its operations, and as much again for its GPU time."""
        operations = self.operations.astype(np.float32)
        shares: NDArray[np.float32] = operations / operations.sum() + self.gpu_ns / max(self.gpu_ns.sum(), 1)
        return shares

    @functools.cached_property
    def cost(self) -> NDArray[Any]:
        """Each call's GPU time; or without GPU times its kernels; or in a job without kernels, its weight."""
        return self.gpu_ns if self.gpu_ns.any() else self.kernels if self.kernels.any() else self.weight


def sums_between(values: NDArray[Any], firsts: Rows, ends: Rows) -> NDArray[Any]:
    """The total of `values[first:end]` for each pair."""
    running = np.zeros(len(values) + 1, np.float64 if values.dtype.kind == "f" else np.int64)
    np.cumsum(values, dtype=running.dtype, out=running[1:])
    totals: NDArray[Any] = running[ends] - running[firsts]
    return totals


def _roles(batch: Batch, calls: Calls) -> NDArray[np.int64]:
    def is_on_device(side: str, rows: NDArray[np.int32]) -> Mask:
        """Some functions have it in their name. For the others, the memory's mapping tells."""
        by_name = batch.catalog.signatures_where(lambda signature: bool(re.search(side, signature.name)))
        memory = batch.catalog.mappings.rows["memory"]
        is_mapped = np.zeros(len(rows), bool)
        is_mapped[rows >= 0] = memory[rows[rows >= 0]] != MemoryKind.HOST
        found: Mask = by_name[calls.signature] | is_mapped
        return found

    cases = {
        Role.KERNEL: calls.kind == Kind.LAUNCH,
        Role.GRAPH: calls.kind == Kind.GRAPH_LAUNCH,
        Role.FILL: calls.kind == Kind.MEMSET,
        Role.WAIT: calls.kind == Kind.WAIT,
    }
    from_device, to_device = is_on_device("Dto", calls.source), is_on_device("toD", calls.destination)
    cases |= {Role.UPLOAD: to_device & ~from_device, Role.READBACK: from_device & ~to_device}
    return np.select(list(cases.values()), list(cases), Role.DEVICE_COPY)


def _gpu_work_of(batch: Batch, numbers: NDArray[np.int64]) -> tuple[NDArray[np.int64], ...]:
    """For each of these calls: its kernels, its time on the GPU, and when its work there ended."""
    ops, entries = batch.operations, batch.entries
    # An ambiguous entry counts for the first of its candidates that sends work.
    candidates = batch.candidates[sends_work(batch.candidates)]
    of_entry = np.repeat(np.arange(len(entries)), entries.candidate_count)[sends_work(batch.candidates)]
    senders = lookup(batch.calls.number, entries.call, -1)
    senders[of_entry[::-1]] = candidates.number[::-1]
    places = np.searchsorted(numbers, senders)
    rows = np.where(lookup(numbers, places, -2) == senders, places, len(numbers))[ops.entry]
    kernels = np.bincount(rows[is_own_kernel(ops)], minlength=len(numbers) + 1)
    is_timed = has_both_times(ops)
    gpu_ns = sum_by(rows[is_timed], (ops.gpu_end_ns - ops.gpu_begin_ns)[is_timed], len(numbers) + 1)
    end_ns = np.zeros(len(numbers) + 1, np.int64)
    np.maximum.at(end_ns, rows, ops.gpu_end_ns)
    return kernels[:-1], np.maximum(gpu_ns[:-1], 0), end_ns[:-1]


def _kernels_run_by(batch: Batch, first_entry: int, entry_count: int) -> Counter[int]:
    first, end = np.searchsorted(batch.operations.entry, [first_entry, first_entry + entry_count])
    ops = batch.operations[first:end]
    return Counter(ops.kernel[ops.op == Op.LAUNCH].tolist())


class WorkSequenceBuilder:
    """Feed it every batch of a pass with `Want.OPERATIONS`, whole, and then finish."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[int, int, int], int] = {}
        self._symbols: list[tuple[int, int, int, int, bool]] = []
        self._graphs: dict[int, Counter[int]] = {}
        self._parts: dict[str, list[NDArray[Any]]] = {}

    def feed(self, batch: Batch) -> None:
        calls, events, ops = batch.calls, batch.events, batch.operations
        is_recorded = ~calls.is_hidden & ~calls.is_setup
        is_captured = calls.may_be_captured & (calls.entry_count == 0) & ~calls.is_contested
        is_kept = is_recorded & ((sends_work(calls) & ~is_captured) | synchronises(batch, calls))
        rows = np.flatnonzero(is_kept)
        kept = calls[rows[np.argsort(calls.number[rows], kind="stable")]]
        kernels, gpu_ns, gpu_end_ns = _gpu_work_of(batch, kept.number)
        parts: dict[str, NDArray[Any]] = {
            "symbol": self._symbols_of(batch, kept),
            "call": kept.number,
            "thread": kept.thread.astype(np.int32),
            "begin_ns": kept.begin_ns,
            "done_ns": np.maximum(kept.end_ns, gpu_end_ns),
            "kernels": kernels.astype(np.int32),
            "gpu_ns": gpu_ns.astype(np.float32),
            "loads": calls.number[is_named(batch, calls, (*LOADING_CALLS, "cuGraphInstantiate"))],
            "allocations": calls.number[
                is_named(batch, calls, ALLOCATING_CALLS) & ~is_named(batch, calls, POOL_CALLS)
            ],
            "uploads": lookup(calls.number, batch.entries.call[ops.entry[ops.op == Op.UPLOAD]], -1),
            "captures": calls.number[is_named(batch, calls, ("cuStreamBeginCapture",))],
            "interruptions": events.time_ns[np.isin(events.kind, (EventKind.PAUSE, EventKind.WINDOW))],
        }
        for name, part in parts.items():
            self._parts.setdefault(name, []).append(part)

    def _symbols_of(self, batch: Batch, calls: Calls) -> NDArray[np.int32]:
        roles = _roles(batch, calls)
        graphs = -batch.argument(calls, "executable")[0].astype(np.int64)
        codes = np.select([roles == Role.KERNEL, roles == Role.GRAPH], [calls.kernel, graphs], 0)
        firsts, groups = distinct(roles, codes, calls.stack)
        numbers = []
        columns = roles, codes, calls.stack, calls.thread, calls.first_entry, calls.entry_count
        for role, code, line, thread, first_entry, entry_count in zip(
            *(c[firsts].tolist() for c in columns), strict=True
        ):
            numbers.append(self._numbers.setdefault((role, code, line), len(self._numbers)))
            if numbers[-1] == len(self._symbols):
                is_optimizer = role == Role.KERNEL and bool(_OPTIMIZER.search(batch.catalog.texts[code]))
                self._symbols.append((code, thread, line, role, is_optimizer))
                if role == Role.GRAPH:
                    self._graphs[code] = _kernels_run_by(batch, first_entry, entry_count)
        return np.array(numbers, np.int32)[groups]

    def finish(self) -> WorkSequence:
        columns = {name: np.concatenate(self._parts.pop(name)) for name in list(self._parts)}
        others = {
            name: np.sort(columns.pop(name)) for name in ("loads", "allocations", "captures", "uploads")
        }
        pauses_ns = columns.pop("interruptions")
        if (np.diff(columns["call"]) < 0).any():
            order = np.argsort(columns["call"], kind="stable")
            for name, column in columns.items():
                columns[name] = column[order]
        symbols = Symbols(np.array(self._symbols, Symbols.dtype))
        # A program that instantiates a graph for each step launches each of them once.
        counts = np.bincount(columns["symbol"], minlength=len(symbols))
        single = np.flatnonzero((symbols.role == Role.GRAPH) & (counts == 1))
        firsts, groups = distinct(symbols.line[single])
        renamed = np.arange(len(symbols), dtype=np.int32)
        renamed[single] = single[firsts][groups]
        columns["symbol"] = renamed[columns["symbol"]]
        interruptions = np.unique(np.searchsorted(np.maximum.accumulate(columns["begin_ns"]), pauses_ns))
        return WorkSequence(symbols, **columns, **others, interruptions=interruptions, graphs=self._graphs)

"""The GPU time of the program's kernels, by the call that ran them."""

from typing import NamedTuple

import numpy as np

from pushtrace.trace.batch import Batch, Chosen
from pushtrace.trace.columns import I32, I64, Mask, distinct, lookup, sum_by
from pushtrace.trace.framework import is_collective
from pushtrace.trace.long_table import Collector, LongColumns
from pushtrace.trace.masks import has_both_times, is_own_kernel

_MOST_KERNELS_NAMED = 5


class KernelRuns(LongColumns):
    """A row for each kernel of each chosen call, however often a graph ran it."""

    call: I64
    gpu_ns: I64
    kernel: I32
    """A text."""
    timed: I32
    untimed: I32


class Collectives(LongColumns):
    """Each run of a kernel of NCCL's that has times."""

    begin_ns: I64
    end_ns: I64


class KernelTime(NamedTuple):
    kernel: str | None
    launches: int
    """Those that have times."""
    gpu_ns: int


class KernelTotals(NamedTuple):
    costliest: list[KernelTime]
    gpu_ns: int
    """Kernels of different streams may overlap."""
    timed: int
    untimed: int


class KernelTimesBuilder:
    """Feed it every batch of a pass that has `Want.OPERATIONS`."""

    def __init__(self) -> None:
        self._runs, self._collectives = Collector(KernelRuns), Collector(Collectives)
        self._is_collective: list[bool] = []

    def add(self, batch: Batch, chosen: Chosen) -> None:
        ops = batch.operations
        ops = ops[is_own_kernel(ops) & chosen.entries[ops.entry]]
        calls = lookup(batch.calls.number, batch.entries.call, -1)[ops.entry]
        is_timed = has_both_times(ops)
        firsts, groups = distinct(calls, ops.kernel)
        self._runs.add(
            KernelRuns.of(
                call=calls[firsts],
                gpu_ns=sum_by(groups, (ops.gpu_end_ns - ops.gpu_begin_ns) * is_timed, len(firsts)),
                kernel=ops.kernel[firsts],
                timed=sum_by(groups, is_timed, len(firsts)),
                untimed=sum_by(groups, ~is_timed, len(firsts)),
            )
        )
        self._is_collective += map(is_collective, batch.catalog.texts[len(self._is_collective) :])
        ops = ops[is_timed & np.array(self._is_collective, bool)[ops.kernel]]
        self._collectives.add(Collectives.of(begin_ns=ops.gpu_begin_ns, end_ns=ops.gpu_end_ns))

    def finish(self) -> tuple[KernelRuns, Collectives]:
        return self._runs.take(), self._collectives.take(sorted_by="begin_ns")


def kernel_totals(runs: KernelRuns, chosen: Mask, texts: list[str]) -> KernelTotals:
    runs = runs[chosen]
    totals_ns, counts = (sum_by(runs.kernel, each, len(texts)) for each in (runs.gpu_ns, runs.timed))
    timed = np.flatnonzero(counts)
    costliest = timed[np.argsort(-totals_ns[timed], kind="stable")[:_MOST_KERNELS_NAMED]].tolist()
    return KernelTotals(
        [KernelTime(texts[text] or None, int(counts[text]), int(totals_ns[text])) for text in costliest],
        int(totals_ns.sum()),
        int(counts.sum()),
        int(runs.untimed.sum()),
    )

"""Which calls and entries ran the program's kernels."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pushtrace.trace.batch import Batch
from pushtrace.trace.columns import Mask, any_by, distinct, lookup
from pushtrace.trace.masks import has_candidate, is_own_kernel
from pushtrace.trace.schema import Operations
from pushtrace.trace.signature import Kind


class IndirectLaunches(NamedTuple):
    """The runs of kernels that no launch call counts, because they are in graphs or in ambiguous entries."""

    launches: Operations
    signature: NDArray[np.int32]
    """For each entry, that of the call which stands for it, or -1 if its kernels are not among these."""
    is_graph: Mask
    """For each entry, whether that call is a graph's launch."""


def indirect_launches(batch: Batch) -> IndirectLaunches:
    calls, candidates, entries = batch.calls, batch.candidates, batch.entries
    is_graph = lookup(calls.kind == Kind.GRAPH_LAUNCH, entries.call, False)
    signature = np.where(is_graph, lookup(calls.signature, entries.call, -1), -1)
    launches = batch.operations[is_own_kernel(batch.operations)]
    if len(candidates):
        entry = np.repeat(np.arange(len(entries)), entries.candidate_count)
        graphs = candidates.kind == Kind.GRAPH_LAUNCH
        # The rows of these calls count no kernel.
        is_uncounted = graphs | ((candidates.kind == Kind.LAUNCH) & candidates.may_be_captured)
        is_indirect = has_candidate(batch, is_uncounted) & ~entries.is_hidden
        signature[is_indirect] = candidates.signature[entries.first_candidate[is_indirect]]
        firsts = np.flatnonzero(graphs & is_indirect[entry])
        firsts = firsts[distinct(entry[firsts])[0]]
        signature[entry[firsts]], is_graph[entry[firsts]] = candidates.signature[firsts], True
        # The entry may be that of a plain launch, which is counted by its call.
        plain = (entry << 32 | candidates.kernel)[~is_uncounted & (candidates.kernel != 0)]
        launches = launches[~np.isin(launches.entry.astype(np.int64) << 32 | launches.kernel, plain)]
    return IndirectLaunches(launches[signature[launches.entry] >= 0], signature, is_graph)


def ran_their_kernels(batch: Batch) -> Mask:
    """A launch that failed or was captured did not, though it may have uploaded the kernel's code."""
    calls = batch.calls
    has_launch = any_by(
        batch.entries.call[batch.operations.entry[is_own_kernel(batch.operations)]], len(calls)
    )
    has_run = np.where(calls.may_be_captured, has_launch, calls.has_returned | (calls.entry_count > 0))
    has_failed = calls.has_returned & (calls.result != 0)
    ran: Mask = (calls.kind == Kind.LAUNCH) & (calls.kernel != 0) & ~has_failed & has_run
    return ran

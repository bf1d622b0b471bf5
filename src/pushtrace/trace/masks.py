"""Masks over a batch's calls, entries and operations that several verbs ask for."""

import numpy as np

from pushtrace.trace.batch import Batch
from pushtrace.trace.columns import Mask, any_by, is_among, lookup
from pushtrace.trace.schema import Calls, Op, Operations
from pushtrace.trace.signature import LAUNCHES

_DEVICE_LAUNCH = 4
"""CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH."""


def is_named(batch: Batch, calls: Calls, prefixes: str | tuple[str, ...]) -> Mask:
    """The calls or candidates of the functions whose names begin so."""
    return batch.catalog.signatures_where(lambda each: each.name.startswith(prefixes)).take(calls.signature)


def has_succeeded(calls: Calls) -> Mask:
    found: Mask = calls.has_returned & (calls.result == 0)
    return found


def makes_device_graph(batch: Batch) -> Mask:
    """The calls that instantiate a graph for kernels to launch."""
    flags, _ = batch.argument(batch.calls, "flags")
    return is_named(batch, batch.calls, "cuGraphInstantiate") & (flags & _DEVICE_LAUNCH > 0)


def is_silent_launch(calls: Calls) -> Mask:
    """The launches that succeeded outside any stream capture, and yet left no entry."""
    may_have_sent = (calls.entry_count > 0) | calls.is_contested
    return is_among(calls.kind, LAUNCHES) & has_succeeded(calls) & ~may_have_sent & ~calls.may_be_captured


def has_candidate(batch: Batch, candidates: Mask) -> Mask:
    """The ambiguous entries that one of these candidates may have sent."""
    entries = np.repeat(np.arange(len(batch.entries)), batch.entries.candidate_count)
    return any_by(entries[candidates], len(batch.entries))


def may_be_sent_by(batch: Batch, prefixes: tuple[str, ...]) -> Mask:
    """The entries whose call, or one of whose candidates, has a name that begins so."""
    is_sent: Mask = lookup(is_named(batch, batch.calls, prefixes), batch.entries.call, False)
    return is_sent | has_candidate(batch, is_named(batch, batch.candidates, prefixes))


def is_drivers_fill(operations: Operations) -> Mask:
    found: Mask = (operations.op == Op.FILL) & operations.is_internal
    return found


def is_own_kernel(operations: Operations) -> Mask:
    """The launches of the program's kernels, and not of the driver's."""
    found: Mask = (operations.op == Op.LAUNCH) & ~operations.is_internal
    return found


def is_gpu_work(batch: Batch) -> Mask:
    """The kernels, copies and fills, without the set-up that a pause or a flight recorder keeps.

    Conditional and unresolved operations count too: the GPU may run kernels for them, which have no times.
    """
    operations = batch.operations
    is_work = is_among(operations.op, (Op.LAUNCH, Op.COPY, Op.FILL, Op.CONDITIONAL, Op.UNRESOLVED))
    return is_work & ~batch.entries.is_setup[operations.entry]


def has_both_times(operations: Operations) -> Mask:
    return (operations.gpu_begin_ns >= 0) & (operations.gpu_end_ns >= 0)

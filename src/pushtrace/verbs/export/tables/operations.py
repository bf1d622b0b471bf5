"""The table `operations`."""

import numpy as np

from pushtrace.trace.batch import Batch
from pushtrace.trace.catalog import MEMORY_KINDS
from pushtrace.trace.columns import is_among, lookup
from pushtrace.trace.rows import CONDITIONS, ENGINES, RELEASERS
from pushtrace.trace.schema import Op
from pushtrace.verbs.export.tables.values import Values, ValuesByName, labelled, numbers, texts

_ENGINES_AND_RELEASERS = (*ENGINES, *RELEASERS)
_DIRECTIONS = [f"{source}_to_{destination}" for source in MEMORY_KINDS for destination in MEMORY_KINDS]


def _details(batch: Batch) -> Values:
    ops = batch.operations
    is_copy, is_acquire = ops.op == Op.COPY, ops.op == Op.ACQUIRE
    direction = ops.src_memory.astype(np.int64) * len(MEMORY_KINDS) + ops.dst_memory
    subjects = np.select([is_copy, is_acquire], [direction, ops.condition], ops.text)

    def label(key: int) -> str:
        subject, op = divmod(key, len(Op))
        words = _DIRECTIONS if op == Op.COPY else CONDITIONS if op == Op.ACQUIRE else batch.catalog.texts
        return words[subject].replace(",", ", ") if op == Op.INVALIDATE else words[subject]

    present = is_among(ops.op, (Op.ACQUIRE, Op.INVALIDATE, Op.UNRESOLVED))
    present |= is_copy & (ops.src_memory > 0) & (ops.dst_memory > 0)
    present |= (ops.op == Op.RELEASE) & (ops.text > 0)
    return labelled(subjects * len(Op) + ops.op, label, present)


def operations_of(batch: Batch) -> ValuesByName:
    ops, entries = batch.operations, batch.entries
    is_launch, is_release = ops.op == Op.LAUNCH, ops.op == Op.RELEASE
    is_transfer = is_among(ops.op, (Op.COPY, Op.FILL, Op.UPLOAD, Op.WRITE))
    is_semaphore = is_among(ops.op, (Op.ACQUIRE, Op.RELEASE))
    has_grid = is_launch | ((ops.op == Op.CONDITIONAL) & ops.has_address)
    extents = {
        "grid": (ops.grid, has_grid),
        "block": (ops.block, has_grid),
        "cluster": (ops.cluster, is_launch),
    }
    call = entries.call[ops.entry]
    return {
        "submission": numbers(entries.number[ops.entry]),
        "operation": numbers(np.arange(len(ops)) - entries.first_operation[ops.entry]),
        "call": numbers(lookup(batch.calls.number, call, 0), call >= 0),
        "op": labelled(ops.op, lambda value: Op(value).name.lower()),
        "position": numbers(ops.position),
        "kernel": texts(
            ops.kernel * is_among(ops.op, (Op.LAUNCH, Op.CONDITIONAL, Op.UPLOAD)), batch.catalog.texts
        ),
        "internal": numbers(ops.is_internal, is_among(ops.op, (Op.LAUNCH, Op.CONDITIONAL, Op.FILL))),
        **{
            f"{name}_{axis}": numbers(sizes[:, index], present)
            for name, (sizes, present) in extents.items()
            for index, axis in enumerate("xyz")
        },
        "shared_bytes": numbers(ops.shared_bytes, is_launch),
        "registers": numbers(ops.registers, is_launch),
        "argument_bytes": numbers(ops.bytes, is_launch & (ops.bytes >= 0)),
        "engine": labelled(
            np.where(is_release, len(ENGINES) + ops.releaser, ops.engine),
            _ENGINES_AND_RELEASERS.__getitem__,
            is_transfer | is_release,
        ),
        "bytes": numbers(ops.bytes.view(np.uint64), is_transfer),
        "dst": numbers(ops.address, is_transfer),
        "src": numbers(ops.source, (ops.op == Op.COPY) & ops.has_source),
        "address": numbers(ops.address, is_semaphore | ((ops.op == Op.UNRESOLVED) & ops.has_address)),
        "value": numbers(
            ops.value, is_semaphore | (ops.op == Op.MACRO) | ((ops.op == Op.FILL) & ops.has_value)
        ),
        "released_by": numbers(ops.released_by_entry, (ops.op == Op.ACQUIRE) & (ops.released_by_entry >= 0)),
        "detail": _details(batch),
        "gpu_begin_ns": numbers(ops.gpu_begin_ns, ops.gpu_begin_ns >= 0),
        "gpu_end_ns": numbers(ops.gpu_end_ns, ops.gpu_end_ns >= 0),
        "begin_derived": numbers(ops.is_begin_derived, ops.gpu_begin_ns >= 0),
    }

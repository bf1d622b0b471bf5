"""Reading a bare file as one side of a comparison."""

import dataclasses
from collections import Counter
from collections.abc import Mapping

import numpy as np

from pushtrace.trace import schema
from pushtrace.trace.batch import Batch
from pushtrace.trace.columns import Rows
from pushtrace.trace.joins import mapped
from pushtrace.verbs.bare_sources import bare_pass
from pushtrace.verbs.diff.actions import is_action
from pushtrace.verbs.diff.kernel_code import CodeReader
from pushtrace.verbs.diff.numbering import NO_NUMBER
from pushtrace.verbs.diff.sends import Sends, Sent
from pushtrace.verbs.diff.sides import WANT, Shared, Side, launches_of, operation_totals

_TRAILING = ("LOAD_INLINE_DATA", "CALL_MME", "SET_REPORT_SEMAPHORE", "SET_SEMAPHORE", "INVALIDATE")
"""The methods that finish what the packets before them began."""


def _stretch_starts(batch: Batch) -> Rows:
    """A bare file has no entries, so it is divided after each action and the packets that trail it."""
    methods, texts = batch.methods, batch.catalog.texts
    is_trailing = mapped(methods.name, lambda text: texts[text].startswith(_TRAILING)) != 0
    others = np.unique(methods.packet[~is_trailing])
    following = np.searchsorted(others, batch.operations.position[is_action(batch.operations)], "right")
    return np.union1d([0], others[following[following < len(others)]])


def _divided(batch: Batch) -> Batch:
    """The batch of a whole file, with an entry for each stretch in place of its one entry."""
    starts = _stretch_starts(batch)
    operations = batch.operations[np.argsort(batch.operations.position, kind="stable")]
    first_methods = np.searchsorted(batch.methods.packet, starts)
    first_operations = np.searchsorted(operations.rows["position"], starts)
    entries = schema.Entries.of(
        address=starts,
        data_at=batch.entries.data_at[0] + starts,
        bytes=np.diff(starts, append=batch.entries.bytes[0]),
        first_method=first_methods,
        method_count=np.diff(first_methods, append=len(batch.methods)),
        first_operation=first_operations,
        operation_count=np.diff(first_operations, append=len(operations)),
    )
    methods, qmds = batch.methods.rows.copy(), batch.qmds.rows.copy()
    for column in ("packet", "start"):
        methods[column] -= np.repeat(starts, entries.method_count)
    operations.rows["entry"] = np.repeat(np.arange(len(starts)), entries.operation_count)
    qmds["entry"] = np.searchsorted(first_methods, qmds["method"], "right") - 1
    qmds["method"] -= first_methods[qmds["entry"]]
    return dataclasses.replace(
        batch, entries=entries, methods=schema.Methods(methods), operations=operations, qmds=schema.Qmds(qmds)
    )


def read_bare_side(shared: Shared, name: str, data: bytes, arch: str, memory: Mapping[int, bytes]) -> Side:
    reading, numberings = bare_pass(arch, WANT, memory), shared.numberings
    batch = _divided(reading.feed(data))
    owed = batch.catalog.texts[reading.finish().summary.unfinished[0]]
    code = CodeReader(shared.codes, is_redacted=False)
    code.follow(batch)
    segments = numberings.read_segments(batch, np.ones(len(batch.entries), bool))
    sent = mapped(
        segments,
        lambda each: numberings.sent.number(Sent(segments=(numberings.segments[each],), is_bare=True)),
    )
    sends = Sends.of(sent=sent, call=NO_NUMBER, entry=NO_NUMBER, offset=batch.entries.address)
    return Side(
        sends=sends if data else Sends(),
        launches=launches_of(batch, code, np.arange(len(sends))),
        totals=Counter(operation_totals(batch) | {"bytes": len(data)}),
        doubts=[f"{name} is cut short: {owed}"] if owed else [],
    )

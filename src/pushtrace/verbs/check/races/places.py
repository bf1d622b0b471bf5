"""Where each operation is in a recording, which is all that is kept of it for a finding."""

from typing import Any

import numpy as np

from pushtrace.trace.batch import Batch
from pushtrace.trace.columns import I32, I64, U64, Columns, Rows, lookup, previous, running_total
from pushtrace.trace.masks import is_own_kernel


class PlaceRows(Columns):
    call: I64
    """Its number, or -1 in a bare file."""
    begin_ns: I64
    """Of the call."""
    stream: U64
    thread: I64
    channel: I64
    """This and the next are -1 for a call that sent nothing."""
    entry: I64
    position: I64
    """From the start of the entry, or of the bare file."""
    gpu_begin_ns: I64
    gpu_end_ns: I64
    signature: I32
    stack: I32
    node: I32
    """A kernel's number among those of its call, from 1. It is 0 for anything else."""


class Places:
    def __init__(self) -> None:
        self._tables: list[PlaceRows] = []
        self._count = 0

    def add(self, batch: Batch, calls: Rows, firsts: Rows, lasts: Rows) -> int:
        """Add a row for each of these calls, with its first and its last operation. Any may be -1.

        Return the number of the first new row.
        """
        operations, entries = batch.operations, batch.entries
        entry = lookup(operations.entry, firsts, -1)
        position = lookup(operations.position, firsts, 0).astype(np.int64)
        is_kernel = is_own_kernel(operations)
        senders = entries.call[operations.entry]
        nodes = running_total(is_kernel, senders != previous(senders, -1)) * is_kernel
        self._tables.append(
            PlaceRows.of(
                call=lookup(batch.calls.number, calls, -1),
                **{
                    name: lookup(getattr(batch.calls, name), calls, 0)
                    for name in ("begin_ns", "stream", "thread")
                },
                **{name: lookup(getattr(batch.calls, name), calls, -1) for name in ("signature", "stack")},
                channel=lookup(entries.channel, entry, -1),
                entry=lookup(entries.number, entry, -1),
                position=position + (calls < 0) * lookup(entries.address.view(np.int64), entry, 0),
                gpu_begin_ns=lookup(operations.gpu_begin_ns, firsts, -1),
                gpu_end_ns=lookup(operations.gpu_end_ns, lasts, -1),
                node=lookup(nodes, firsts, 0),
            )
        )
        self._count += len(calls)
        return self._count - len(calls)

    def origins(self) -> list[int]:
        """Return for each row a number that is the same for calls from the same thread and stack."""
        rows = PlaceRows.concatenate(self._tables)
        origins: list[int] = np.unique(rows.thread << 32 | rows.stack + 1, return_inverse=True)[1].tolist()
        return origins

    def __getitem__(self, row: int) -> Any:
        """Return a row of `PlaceRows` as a named tuple."""
        if len(self._tables) > 1:
            self._tables = [PlaceRows.concatenate(self._tables)]
        return next(self._tables[0][row : row + 1].tuples())

"""The operations that a program sent, one after another, taken from the batches of its recording."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pushtrace.capsule.manifest import Area
from pushtrace.hw.qmd import LARGE_SIZE
from pushtrace.replay.freeze.calls import CallNames
from pushtrace.trace.batch import Batch
from pushtrace.trace.schema import Op
from pushtrace.trace.signature import Kind

READER_KERNEL = "pushtrace_read"
"""The kernel with which `freeze` reads memory. It is no part of the program."""


class Sent(NamedTuple):
    batch: Batch
    row: Any
    """Of `schema.Operations`, as a named tuple."""
    call_row: int
    names: CallNames

    @property
    def call(self) -> str:
        return self.names.of(self.batch, self.call_row)

    @property
    def order(self) -> int:
        """Its entry's place among the entries and the calls."""
        return int(self.batch.entries.order[self.row.entry])

    @property
    def kind(self) -> Kind:
        return Kind(self.batch.calls.kind[self.call_row]) if self.call_row >= 0 else Kind.OTHER

    @property
    def arguments(self) -> dict[str, int | str]:
        return self.batch.arguments_of(self.batch.calls, self.call_row) if self.call_row >= 0 else {}

    @property
    def kernel(self) -> str:
        return self.batch.catalog.texts[int(self.row.kernel)]

    @property
    def target(self) -> Area:
        return self._area(self.row.address, self.row.dst_pitch)

    @property
    def source(self) -> Area:
        return self._area(self.row.source, self.row.src_pitch)

    def _area(self, address: int, pitch: int) -> Area:
        lines = max(self.row.lines, 1)
        return Area(address, self.row.bytes // lines, lines, max(pitch, 0))

    @property
    def is_load(self) -> bool:
        """libcuda writes a module's code or data, or something else of its own."""
        return self.row.op in (Op.UPLOAD, Op.WRITE) or (self.row.op == Op.FILL and bool(self.row.is_internal))

    @property
    def pattern(self) -> bytes:
        """What a fill repeats. An element of several words repeats one word."""
        return int(self.row.value).to_bytes(8, "little")[: min(self.row.element_bytes, 4)]

    def _bytes(self, start: int, size: int) -> bytes | None:
        return None if start < 0 else self.batch.data[start : start + size]

    @property
    def content(self) -> bytes | None:
        """What it writes, line after line, if the commands tell."""
        if self.row.op == Op.FILL and self.row.has_value:
            return (self.pattern * (self.target.size // len(self.pattern) + 1))[: self.target.size]
        return self._bytes(self.row.content_at, self.row.bytes)

    @property
    def qmd(self) -> bytes | None:
        return self._bytes(self.row.qmd_at, LARGE_SIZE)

    def bank(self, head_bytes: int) -> bytes | None:
        return self._bytes(self.row.content_at, head_bytes + max(self.row.bytes, 0))


def sent_in(batch: Batch, names: CallNames) -> Iterator[Sent]:
    """Their order keeps every dependency, since no call can wait for the work of a later one."""
    ops, entries = batch.operations, batch.entries
    ops = ops[np.lexsort((entries.run_order[ops.entry], entries.order[ops.entry]))]
    ops = ops[(ops.op != Op.INVALIDATE) & (ops.op != Op.MACRO) & ~ops.follows_node_table]
    for row, call_row in zip(ops.tuples(), entries.call[ops.entry].tolist(), strict=True):
        if row.op != Op.LAUNCH or batch.catalog.texts[row.kernel] != READER_KERNEL:
            yield Sent(batch, row, call_row, names)

"""Telling the driver's semaphores, whose values only count work, from those that hold the program's data.

cuStreamWriteValue, cuStreamWaitValue, cuStreamBatchMemOp and a graph's memory operations put the program's
values in the same methods that the driver uses for its own counters. Only the address tells them apart.
"""

import numpy as np

from pushtrace.trace.batch import Batch
from pushtrace.trace.columns import distinct, lookup
from pushtrace.trace.masks import is_named, may_be_sent_by
from pushtrace.trace.schema import Op, Releaser, Want

VALUE_CALLS = ("cuStreamWriteValue", "cuStreamWaitValue")
"""Their `address` is a semaphore of the program's, and their `payload` its value."""
_MEMORY_OPERATION_CALLS = (*VALUE_CALLS, "cuStreamBatchMemOp")


class DriverCounters:
    """It must see a whole pass first, since a wait may come before the release that shows whose it is."""

    WANT = Want.OPERATIONS

    def __init__(self) -> None:
        self._counters: set[int] = set()
        self._programs: set[int] = set()
        self._timestamped: set[tuple[int, int]] = set()
        """The channel and the address of each release with a timestamp."""

    @property
    def addresses(self) -> set[int]:
        """The semaphores that are shown to be the driver's. The values of all others are blanked."""
        return self._counters - self._programs

    @property
    def doubtful_channels(self) -> set[int]:
        """The recorder may have taken another semaphore for the progress counter of these channels."""
        addresses = self.addresses
        return {channel for channel, address in self._timestamped if address not in addresses}

    def add(self, batch: Batch) -> None:
        ops = batch.operations[np.isin(batch.operations.op, (Op.ACQUIRE, Op.RELEASE))]
        is_release, by_qmd = ops.op == Op.RELEASE, ops.releaser == Releaser.QMD
        # The driver releases its counters with a timestamp, or from a QMD.
        is_counter = is_release & (ops.has_timestamp | by_qmd)
        # In the entry of a memory operation, the program's semaphores come first and the counter last.
        ends_several = (np.diff(ops.entry, prepend=-1) == 0) & (np.diff(ops.entry, append=-1) != 0)
        is_counter &= ends_several | ~may_be_sent_by(batch, _MEMORY_OPERATION_CALLS)[ops.entry]
        self._counters.update(np.unique(ops.address[is_counter]).tolist())

        is_allocated = lookup(batch.catalog.mappings.is_allocation, ops.mapping, False)
        self._programs.update(np.unique(ops.address[is_allocated]).tolist())
        for calls in (batch.calls, batch.candidates):
            addresses, _ = batch.argument(calls[is_named(batch, calls, VALUE_CALLS)], "address")
            self._programs.update(np.unique(addresses).tolist())

        stamped = ops[is_release & ops.has_timestamp & ~by_qmd]
        channels = batch.entries.channel[stamped.entry]
        firsts, _ = distinct(channels, stamped.address)
        self._timestamped.update(
            zip(channels[firsts].tolist(), stamped.address[firsts].tolist(), strict=True)
        )

"""The totals of one measured block, in memory that does not grow with its length."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pushtrace.text.units import counted, size
from pushtrace.trace.batch import Batch
from pushtrace.trace.columns import distinct, sum_by
from pushtrace.trace.masks import is_own_kernel, is_silent_launch
from pushtrace.trace.schema import Attribution, Op
from pushtrace.verbs.table import Table

_NO_ONE_CALL = {Attribution.AMBIGUOUS: "(one of several calls)", Attribution.NONE: "(no call)"}


@dataclass
class _CallTotals:
    count: int = 0
    entries: int = 0
    bytes: int = 0

    def add(self, count: int, entries: int, size_sent: int) -> None:
        self.count += count
        self.entries += entries
        self.bytes += size_sent


@dataclass(eq=False)
class Totals:
    is_open: bool = True
    file: Path | None = None
    doubt: str | None = None
    """Why the totals may be too low."""
    kernel_doubt: str | None = None
    """The same, for kernels alone."""
    has_gpu: bool = False
    """The process, or a child, had opened a channel by the block's end."""
    entries: int = 0
    bytes: int = 0
    setup_entries: int = 0
    """Those that made contexts, loaded code or built graphs, with each kernel's and graph's first launch."""
    kernels: Counter[str | None] = field(default_factory=Counter)
    call_numbers: range | None = None
    """From this process's first call that sent something to the last."""
    children: Counter[Path] = field(default_factory=Counter)
    """The files of the child processes that sent something, with how many of the entries each did."""
    _spent: defaultdict[tuple[str, str | None], _CallTotals] = field(
        default_factory=lambda: defaultdict(_CallTotals)
    )

    def add(self, batch: Batch, child: Path | None = None) -> None:
        """The batch needs its operations. `child` is the file that has it, unless that is this process's."""
        entries = batch.entries
        self.entries += len(entries)
        self.bytes += int(entries.bytes.sum())
        self.setup_entries += int(entries.is_kept.sum())
        self._add_calls(batch)
        self._add_kernels(batch)
        senders = np.append(batch.calls.number[batch.calls.entry_count > 0], batch.candidates.number)
        if child and len(entries):
            self.children[child] += len(entries)
        elif len(senders):
            first, stop = int(senders.min()), int(senders.max()) + 1
            known = self.call_numbers or range(first, stop)
            self.call_numbers = range(min(known.start, first), max(known.stop, stop))

    def _add_calls(self, batch: Batch) -> None:
        calls, entries, catalog = batch.calls, batch.entries, batch.catalog
        if silent := calls[is_silent_launch(calls)]:
            api = catalog.signatures[silent.signature[-1]].name
            self.doubt = (
                f"call {silent.number[-1]}, {api}, left no entries: "
                "its commands took a path that pushtrace does not see"
            )
        senders = calls[calls.entry_count > 0]
        firsts, groups = distinct(senders.signature, senders.kernel)
        columns = np.ones(len(senders)), senders.entry_count, senders.bytes
        sums = (sum_by(groups, column, len(firsts)).tolist() for column in columns)
        for row, count, entry_count, size_sent in zip(firsts, *sums, strict=True):
            api, kernel = catalog.signatures[senders.signature[row]].name, catalog.texts[senders.kernel[row]]
            self._spent[api, kernel or None].add(count, entry_count, size_sent)
        for attribution, label in _NO_ONE_CALL.items():
            if len(sizes := entries.bytes[entries.attribution == attribution]):
                self._spent[label, None].add(0, len(sizes), int(sizes.sum()))

    def _add_kernels(self, batch: Batch) -> None:
        operations, texts = batch.operations, batch.catalog.texts
        names = operations.kernel[is_own_kernel(operations)]
        firsts, groups = distinct(names)
        for name, count in zip(names[firsts].tolist(), np.bincount(groups).tolist(), strict=True):
            self.kernels[texts[name] or None] += count
        if (operations.op == Op.CONDITIONAL).any():
            self.doubt_kernels("the GPU decides which of a graph's kernels run")
        elif len(causes := operations.text[operations.op == Op.UNRESOLVED]):
            self.doubt_kernels(texts[causes[-1]])

    def doubt_kernels(self, cause: str) -> None:
        self.kernel_doubt = f"kernels cannot be counted ({cause}): use entries and bytes"

    def calls(self) -> Table:
        rows = [{"api": api, "kernel": kernel, **vars(spent)} for (api, kernel), spent in self._spent.items()]
        return Table(sorted(rows, key=lambda row: -row["bytes"]))

    def summary(self) -> str:
        kernels = "at least " * bool(self.kernel_doubt) + counted(self.kernels.total(), "kernel")
        return f"{counted(self.entries, 'entry', 'entries')}, {size(self.bytes)}, {kernels}"

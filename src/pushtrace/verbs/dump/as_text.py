"""One process's batches as text: each call, with its entries or its ioctls under it."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from pushtrace.trace.batch import Batch
from pushtrace.trace.columns import distinct
from pushtrace.trace.reader import ProcessReader
from pushtrace.trace.schema import EventKind
from pushtrace.trace.signature import Kind
from pushtrace.verbs.decode.methods import MethodListing
from pushtrace.verbs.dump.calls import call_lines
from pushtrace.verbs.dump.entries import entry_lines, method_tables, orphan_lines, raw_lines
from pushtrace.verbs.dump.events import event_lines
from pushtrace.verbs.dump.ioctls import ioctl_documents, ioctl_line
from pushtrace.verbs.dump.operation_text import timed_operation_lines

_INDENT = "  "
_Item = tuple[int, int, int, int, str]
"""A place in the timeline: its order, its time, the first and the count of its entries, and its text."""


def _items(
    order: ArrayLike,
    times_ns: ArrayLike,
    texts: list[str],
    first_entry: ArrayLike = 0,
    entry_count: ArrayLike = 0,
) -> Iterator[_Item]:
    columns = order, times_ns, first_entry, entry_count
    return zip(*(np.broadcast_to(column, len(texts)).tolist() for column in columns), texts, strict=True)


class TextWriter:
    def __init__(self, process: ProcessReader, level: str, label: str, *, shows_queries: bool) -> None:
        self._process, self._origin_ns = process, process.origin_ns
        self._level, self._label, self._shows_queries = level, label, shows_queries
        self._method_listing = MethodListing(as_json=False)
        self._open_calls: dict[tuple[int, int], tuple[int, str]] = {}
        """The number and line of the latest call of each thread and depth, for a later batch's ioctls."""
        self._ioctl_heading: tuple[int, int | None] | None = None

    def blocks(self, batch: Batch) -> Iterator[tuple[int, str]]:
        """Lines in the order of the process, each block with its time since the run began."""
        events = batch.events[batch.events.kind <= EventKind.WINDOW]
        items = list(_items(events.order, events.time_ns, event_lines(batch, events, self._origin_ns)))
        items += self._ioctls(batch) if self._level == "ioctls" else self._calls(batch)
        entry_blocks = self._entry_blocks(batch)
        for _, time_ns, first, count, text in sorted(items):
            yield time_ns - self._origin_ns, self._label + text
            for row in range(first, first + count):
                for block in entry_blocks(row):
                    yield time_ns - self._origin_ns, block

    def _calls(self, batch: Batch) -> Iterator[_Item]:
        calls, rows = batch.calls, np.flatnonzero(batch.entries.call < 0)
        calls = calls[(calls.kind != Kind.QUERY) | (calls.entry_count > 0) | self._shows_queries]
        lines = call_lines(batch, calls, self._origin_ns)
        counts = calls.entry_count * (self._level != "calls")
        yield from _items(calls.order, calls.begin_ns, lines, calls.first_entry, counts)
        orphans = batch.entries[rows]
        yield from _items(orphans.order, orphans.time_ns, orphan_lines(batch, orphans), rows, 1)

    def _entry_blocks(self, batch: Batch) -> Callable[[int], Iterable[str]]:
        """A function that gives the text of a row of `entries`."""
        entries, level, indent = batch.entries, self._level, self._label + 2 * _INDENT
        titles = [self._label + _INDENT + line for line in entry_lines(batch, entries, self._origin_ns)]
        if level == "ops":
            lines = timed_operation_lines(batch, indent, self._origin_ns)
            firsts, counts = entries.first_operation.tolist(), entries.operation_count.tolist()
            return lambda row: ["\n".join([titles[row], *lines[firsts[row] : firsts[row] + counts[row]]])]
        tables = method_tables(batch) if level == "methods" else None

        def blocks(row: int) -> Iterator[str]:
            yield titles[row]
            if tables:
                yield from self._method_listing.blocks(tables, row, indent)
            elif level == "raw":
                words = [f"GPFIFO: {entries.gpfifo_entry[row]:016x}", *raw_lines(batch.commands_of(row))]
                yield indent + f"\n{indent}".join(words)

        return blocks

    def _ioctls(self, batch: Batch) -> Iterator[_Item]:
        """Each run of one call's ioctls has that call's line as its heading."""
        ioctls, backwards = batch.ioctls[np.argsort(batch.ioctls.order, kind="stable")], batch.calls[::-1]
        callers = batch.calls[np.isin(batch.calls.number, ioctls.call)]
        headings = dict(self._open_calls.values())
        headings.update(
            zip(callers.number.tolist(), call_lines(batch, callers, self._origin_ns), strict=True)
        )
        latest = backwards[distinct(backwards.thread, backwards.depth)[0]]
        keys, lines = latest.rows[["thread", "depth", "number"]], call_lines(batch, latest, self._origin_ns)
        for (thread, depth, number), line in zip(keys.tolist(), lines, strict=True):
            self._open_calls[thread, depth] = number, line
        documents = ioctl_documents(batch, ioctls, self._process.pid)
        for order, ioctl in zip(ioctls.order.tolist(), documents, strict=True):
            thread, call, text = ioctl["thread"], ioctl["call"], _INDENT + ioctl_line(ioctl, self._origin_ns)
            if self._ioctl_heading != (thread, call):
                self._ioctl_heading = thread, call
                heading = headings.get(call) or f"{f'call {call}' if call else 'no call'}  [thread {thread}]"
                text = f"{heading}\n{self._label}{text}"
            yield order, ioctl["begin_ns"], 0, 0, text

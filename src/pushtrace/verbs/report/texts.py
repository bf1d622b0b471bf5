"""The lines of text in a page, as `dump` words them. Each is made once for all the rows that share it."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pushtrace.text.names import demangle, short_name
from pushtrace.text.terminal import printable
from pushtrace.trace.batch import Batch
from pushtrace.trace.call_sites import Site, site_name
from pushtrace.trace.columns import lookup
from pushtrace.trace.joins import mapped
from pushtrace.trace.objects import Frame
from pushtrace.trace.operations import Launch, Operation
from pushtrace.trace.rows import CONDITIONS, operations_in
from pushtrace.trace.schema import Calls, Op, Operations, Releaser
from pushtrace.verbs.dump.calls import call_title, distinct_titles
from pushtrace.verbs.dump.entries import orphan_lines
from pushtrace.verbs.dump.operation_text import distinct_texts, op_text
from pushtrace.verbs.report.timeline import Senders
from pushtrace.verbs.report.tracks import Column, Numbering

_LONGEST_KERNEL_IN_LINE = 60


def _frame_text(frame: Frame) -> str:
    return site_name(Site(frame.file, frame.line, demangle(frame.function), frame.offset))


def _lines(texts: Iterable[str]) -> str:
    """Each ends with a newline, so that one empty text differs from none."""
    return "".join(f"{printable(text)}\n" for text in texts)


def _stack_text(stack: tuple[Frame, ...], kind: str) -> str:
    return _lines(_frame_text(frame) for frame in stack if frame.kind == kind)


@functools.lru_cache(maxsize=8192)
def _long_and_short_name(kernel: str | None) -> tuple[str, str] | None:
    """A template's instance can have a thousand characters. Such a name goes on a second line."""
    name = printable(demangle(kernel or ""))
    return (name, short_name(kernel)) if len(name) > _LONGEST_KERNEL_IN_LINE else None


def _call_text(batch: Batch, calls: Calls, row: int) -> str:
    title, kernel = call_title(batch, calls, row), batch.catalog.texts[calls.kernel[row]]
    names = _long_and_short_name(kernel)
    return f"{title.replace(*names)}\n{names[0]}" if names else title


def _operation_text(operation: Operation) -> str:
    if isinstance(operation, Launch) and (names := _long_and_short_name(operation.kernel)):
        long, short = names
        return f"{op_text(dataclasses.replace(operation, kernel=short))}\n{long}"
    return op_text(operation)


def call_texts(batch: Batch, senders: Senders, strings: Numbering) -> dict[str, Column]:
    """The title, the ranges and the two stacks of each, as numbers of strings."""
    catalog, has_call = batch.catalog, senders.call >= 0
    calls, orphans = batch.calls[senders.call[has_call]], batch.entries[senders.first_entry[~has_call]]
    firsts, groups = distinct_titles(batch, calls)
    titles = np.empty(len(has_call), np.int64)
    titles[has_call] = np.array([strings[_call_text(batch, calls, row)] for row in firsts.tolist()])[groups]
    titles[~has_call] = [strings[line] for line in orphan_lines(batch, orphans)]
    ranges, stacks = lookup(batch.calls.range, senders.call, 0), lookup(batch.calls.stack, senders.call, -1)
    return {
        "title": titles,
        "ranges": mapped(ranges, lambda row: strings[_lines(catalog.range_names(row))]),
        "python": mapped(stacks, lambda row: strings[_stack_text(catalog.frames(row), "python")]),
        "native": mapped(stacks, lambda row: strings[_stack_text(catalog.frames(row), "native")]),
    }


def semaphore_columns(batch: Batch, semaphores: Operations, strings: Numbering) -> dict[str, NDArray[Any]]:
    """For acquires and releases, which `static/pages.js` puts into words."""
    is_acquire, texts = semaphores.op == Op.ACQUIRE, batch.catalog.texts
    conditions = mapped(
        semaphores.condition, lambda each: strings[CONDITIONS[each].removeprefix("circular ")]
    )
    reductions = mapped(semaphores.text, lambda text: strings[texts[text] or "="])
    return {
        "address": mapped(semaphores.address, lambda address: strings[f"{address:#x}"]),
        "relation": np.where(is_acquire, conditions, reductions),
        "valueHigh": semaphores.value >> 32,
        "valueLow": semaphores.value.astype(np.int32),
        "isByQmd": ~is_acquire & (semaphores.releaser == Releaser.QMD),
        "byChannel": semaphores.released_by_channel,
        "byEntry": semaphores.released_by_entry,
        "byCall": semaphores.released_by_call,
    }


def operation_texts(batch: Batch, operations: Operations, strings: Numbering) -> Column:
    """The number of each operation's string. It is for all but semaphores, of which no two are alike."""
    firsts, groups = distinct_texts(operations)
    numbers = [strings[_operation_text(each)] for each in operations_in(batch, operations[firsts])]
    return np.array(numbers, np.int64)[groups]

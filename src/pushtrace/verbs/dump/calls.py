"""Calls as lines of text and as JSON. Each function takes any rows of a batch's calls or candidates."""

import functools
from collections.abc import Mapping

import numpy as np

from pushtrace.text.names import demangle
from pushtrace.text.terminal import printable
from pushtrace.text.units import counted, duration, moment, size
from pushtrace.trace.batch import Batch
from pushtrace.trace.columns import Rows, distinct, lookup
from pushtrace.trace.schema import Calls
from pushtrace.trace.signature import LEGACY_STREAM, PER_THREAD_STREAM, Signature
from pushtrace.verbs.dump.templates import (
    Document,
    Lines,
    Template,
    constant,
    flags,
    mapped,
    numbers,
    object_of,
)

_HEX_TYPES = ("address", "handle", "kernel", "value8", "value16", "value32", "value64")
_STREAM_NAMES = {LEGACY_STREAM: "default", 1: "legacy", PER_THREAD_STREAM: "per-thread"}
_OMITTED_WHEN_ZERO = ("cluster", "cooperative", "programmatic", "shared_bytes", "flags")
_OUTCOMES = {0: "", 600: " = not ready", -1: " = unwound by a cancellation or an exception"}


def span_text(begin_ns: int, end_ns: int | None, origin_ns: int) -> str:
    outcome = "never returned" if end_ns is None else f"took {duration(end_ns - begin_ns)}"
    return f"at {moment(begin_ns, origin_ns)}, {outcome}"


def _argument_text(type_name: str, value: int | str, kernel: str, stream: int) -> str:
    if isinstance(value, str):
        return demangle(value)
    if type_name == "kernel" and kernel:
        return demangle(kernel)
    if type_name == "stream":
        return _STREAM_NAMES.get(stream, f"{value:#x}")
    if type_name == "bytes":
        return size(value)
    return f"{value:#x}" if type_name in _HEX_TYPES else str(value)


def call_title(batch: Batch, calls: Calls, row: int) -> str:
    """Its name and arguments. Those that end in _x, _y and _z are shown as one, like `grid=(7, 3, 2)`."""
    signature, kernel = batch.catalog.signatures[calls.signature[row]], batch.catalog.texts[calls.kernel[row]]
    groups: dict[str, list[str]] = {}
    for name, value in batch.arguments_of(calls, row).items():
        group = name[:-2] if name.endswith(("_x", "_y", "_z")) else name
        if value or group not in _OMITTED_WHEN_ZERO:
            text = _argument_text(signature.types[name], value, kernel, int(calls.stream[row]))
            groups.setdefault(group, []).append(text)
    arguments = ", ".join(
        f"{name}={texts[0]}" if len(texts) == 1 else f"{name}=({', '.join(texts)})"
        for name, texts in groups.items()
    )
    return printable(f"{signature.name}({arguments})" if signature.types else signature.name)


def _argument_columns(batch: Batch, calls: Calls) -> list[np.ndarray]:
    """The first numeric argument of each call, the second, and so on. One that a call lacks is 0."""
    counts = np.array([len(each.numbers) for each in batch.catalog.signatures], np.intp)[calls.signature]
    return [
        lookup(batch.arguments, np.where(index < counts, calls.first_argument + index, -1), 0)
        for index in range(counts.max(initial=0))
    ]


def distinct_titles(batch: Batch, calls: Calls) -> tuple[Rows, Rows]:
    """Groups the calls that have the same title, as `distinct` does."""
    shown = calls.signature, calls.kernel, calls.stream, calls.text_argument
    return distinct(*shown, *_argument_columns(batch, calls))


def call_lines(batch: Batch, calls: Calls, origin_ns: int) -> list[str]:
    @functools.cache
    def facts(entries: int, sent: int, depth: int, range_row: int, is_setup: bool) -> str:
        found = [f"{counted(entries, 'entry', 'entries')}, {size(sent)}"] if entries else []
        if depth:
            found.append("inside another call")
        if ranges := batch.catalog.range_names(range_row):
            found.append(f"in {printable(' > '.join(ranges))}")
        return "".join(f"; {fact}" for fact in found + ["kept set-up"] * is_setup)

    def when(begin_ns: int, end_ns: int, has_returned: bool, polls: int, host_ns: int) -> str:
        if polls <= 1:
            return span_text(begin_ns, end_ns if has_returned else None, origin_ns)
        repeats = f"{polls:,} times in {duration(end_ns - begin_ns)}"
        return f"at {moment(begin_ns, origin_ns)}, {repeats}, took {duration(host_ns)}"

    results = np.where(calls.has_returned, calls.result, 0)
    firsts, groups = distinct(distinct_titles(batch, calls)[1], results)
    titles = [
        call_title(batch, calls, row) + _OUTCOMES.get(result, f" = error {result}")
        for row, result in zip(firsts.tolist(), results[firsts].tolist(), strict=True)
    ]
    times = calls.begin_ns, calls.end_ns, calls.has_returned, calls.polls, calls.host_ns
    others = calls.entry_count, calls.bytes, calls.depth, calls.range, calls.is_setup
    return [
        f"call {number}  {titles[group]}  [thread {thread}; {time}{rest}]"
        for number, group, thread, time, rest in zip(
            calls.number.tolist(),
            groups.tolist(),
            calls.thread.tolist(),
            map(when, *(column.tolist() for column in times)),
            map(facts, *(column.tolist() for column in others)),
            strict=True,
        )
    ]


def call_json(batch: Batch, calls: Calls, first_members: Mapping[str, Template]) -> Lines:
    catalog, columns = batch.catalog, _argument_columns(batch, calls)
    unsigned = [numbers(column) for column in columns]
    signed = [numbers(column.view(np.int64)) for column in columns]
    text = mapped(calls.text_argument, catalog.texts.__getitem__)
    members = {
        **first_members,
        "call": numbers(calls.number),
        "api": [],
        "thread": numbers(calls.thread),
        "depth": numbers(calls.depth),
        "begin_ns": numbers(calls.begin_ns),
        "end_ns": numbers(calls.end_ns, ~calls.has_returned),
        "result": numbers(calls.result, ~calls.has_returned),
        "polls": numbers(calls.polls),
        "host_ns": numbers(calls.host_ns),
        "stream": numbers(calls.stream, ~calls.has_stream),
        "kernel": mapped(calls.kernel, lambda kernel: catalog.texts[kernel] or None),
        "arguments": [],
        "entries": numbers(calls.entry_count),
        "bytes": numbers(calls.bytes),
        "ranges": mapped(calls.range, catalog.range_names),
        "setup": flags(calls.is_setup),
        "stack": mapped(calls.stack, lambda row: [frame._asdict() for frame in catalog.frames(row)]),
    }

    def template(signature: Signature) -> Template:
        arguments = {
            name: (signed if signature.types[name] == "i32" else unsigned)[index]
            for index, name in enumerate(signature.numbers)
        }
        if signature.text:
            arguments[signature.text] = text
        return object_of(members | {"api": constant(signature.name), "arguments": object_of(arguments)})

    used, choices = np.unique(calls.signature, return_inverse=True)
    return Lines([template(catalog.signatures[row]) for row in used], choices, np.arange(len(calls)))


def call_documents(batch: Batch, calls: Calls, pid: int) -> list[Document]:
    return call_json(batch, calls, {"pid": constant(pid)}).documents()

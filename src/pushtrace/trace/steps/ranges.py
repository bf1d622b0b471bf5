"""A process's NVTX ranges, and the stretches from each mark to the next. They may nest and overlap.

One that a pause or the start of a flight recorder's window cuts, and a range that is never closed, are left
out.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from pushtrace.trace.batch import Batch
from pushtrace.trace.columns import (
    I32,
    I64,
    U8,
    Bool,
    Columns,
    Mask,
    Rows,
    distinct,
    latest_where,
    lookup,
)
from pushtrace.trace.layout import MARK_STEP_DOMAIN, FileFlag
from pushtrace.trace.reader import ProcessReader
from pushtrace.trace.schema import EventKind
from pushtrace.trace.signature import Kind
from pushtrace.trace.spans import Spans, Times
from pushtrace.trace.steps.work import sends_work

Source = Literal["range", "mark", "period"]
SOURCES: tuple[Source, ...] = get_args(Source)
"""The last is for a step that no range frames, where it is shown among the ranges."""
_LIBRARY_NAME = re.compile(
    r"cub::|thrust::|nccl[A-Z]|nvshmem|cu(blas|dnn|fft|sparse|solver|tensor)|Xla[A-Z]|Thunk:|aten::"
)
_NUMBER = re.compile(r"(?<![A-Za-z0-9])[0-9]+(?![A-Za-z0-9])")
_MOST_KINDS = 4096
"""Names that never repeat would each be a kind. Later kinds are counted as one, `*`."""
_LAST_ORDER = 1 << 62


class RangeRows(Columns):
    begin_order: I64
    end_order: I64
    """It has the rows of the timeline from `begin_order` up to this."""
    begin_ns: I64
    end_ns: I64
    driver_ns: I64
    """For how much of it some thread was inside a driver call."""
    first_call: I64
    end_call: I64
    """The calls that began in it, on any thread, have the numbers from `first_call` up to this."""
    thread: I64
    """For a pushed range, the thread that pushed it. Otherwise 0."""
    index: I64
    """From 0, among the process's ranges of its kind."""
    name: I32
    """An index into `Ranges.names`."""
    kind: I32
    """An index into `Ranges.kinds`."""
    source: U8
    """An index into `SOURCES`."""
    is_librarys: Bool
    """A library such as CUB, NCCL or XLA made it, and not the user."""
    is_step: Bool
    """`pushtrace.step` made it."""


class Range(NamedTuple):
    """One row of `RangeRows`."""

    name: str
    kind: str
    number: int
    """Its `index`."""
    source: Source
    calls: range
    orders: range
    begin_ns: int
    end_ns: int
    thread: int | None


@dataclass(frozen=True)
class Ranges:
    """In the order in which they end."""

    rows: RangeRows
    names: list[str]
    kinds: list[str]
    """A name with `*` for each number that stands alone, so that `step 1` and `step 2` are of one kind."""

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Range]:
        for row in self.rows.tuples():
            labels = self.names[row.name], self.kinds[row.kind], row.index, SOURCES[row.source]
            calls, orders = range(row.first_call, row.end_call), range(row.begin_order, row.end_order)
            yield Range(*labels, calls, orders, row.begin_ns, row.end_ns, row.thread or None)


class _Points(Columns):
    """The marks, pauses and calls at which a range may begin or end."""

    order: I64
    begin_ns: I64
    end_ns: I64
    driver_at_begin_ns: I64
    driver_at_end_ns: I64
    """The process's time inside driver calls so far."""
    next_call: I64
    """One more than the highest number of the calls before it."""
    record: I64
    opening: I64
    thread: I64
    text: I32
    domain: I32
    kind: U8
    """An `EventKind`, or `_CALL`."""
    is_active: Bool
    """It is a call that sends work or waits."""


_CALL = 0xFF


def _cuts_ranges(kinds: NDArray[np.uint8]) -> Mask:
    cuts: Mask = (kinds == EventKind.PAUSE) | (kinds == EventKind.WINDOW)
    return cuts


def _ranks(groups: NDArray[np.integer]) -> Rows:
    """How many earlier rows are of each row's group."""
    order = np.argsort(groups, kind="stable")
    ranks = np.empty(len(groups), np.intp)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


class RangeFinder:
    """Feed it every batch of a pass, whole, and then finish. It keeps only where ranges may begin and end."""

    def __init__(self, process: ProcessReader) -> None:
        # Redaction turns each name into a number, which is then all that tells kinds apart.
        self._has_names = not process.file.flags & FileFlag.REDACTED
        self._texts: list[str] = []
        self._points: list[_Points] = []
        self._in_driver = Spans()
        self._next_call = 1
        self._skips = [np.zeros((2, 1), np.int64)]
        """Where calls were not recorded: the first number that is missing, and the next that is there."""

    def feed(self, batch: Batch) -> NDArray[np.int64]:
        """Returns, sorted, each `order` of this batch at which a range may begin or end."""
        calls = batch.calls[~batch.calls.is_hidden] if batch.calls.is_hidden.any() else batch.calls
        events = batch.events[batch.events.kind <= EventKind.WINDOW]
        self._texts = batch.catalog.texts
        self._in_driver.add(calls.begin_ns, calls.end_ns)
        next_calls = np.maximum.accumulate(np.append(self._next_call, calls.number + 1))
        self._next_call, skips = int(next_calls[-1]), calls.number > next_calls[:-1]
        self._skips.append(np.stack([next_calls[:-1][skips], calls.number[skips]]))

        # The last mark's stretch ends with the last work or wait. Only that call and the next are needed.
        outermost = np.flatnonzero((calls.depth == 0) & ~calls.is_setup)
        is_active = sends_work(calls) | (calls.kind == Kind.WAIT)
        last = np.flatnonzero(is_active[outermost])[-1:]
        places = np.unique(np.concatenate([[0], last, last + 1]))
        chosen = outermost[places[places < len(outermost)]]
        kept = calls[chosen]
        rows = np.zeros(len(events) + len(kept), _Points.dtype)
        of_events, of_calls = rows[: len(events)], rows[len(events) :]
        for name in ("order", "record", "opening", "thread", "text", "domain", "kind"):
            of_events[name] = events.rows[name]
        of_events["begin_ns"] = of_events["end_ns"] = events.time_ns
        for name in ("order", "begin_ns", "end_ns"):
            of_calls[name] = kept.rows[name]
        of_calls["kind"], of_calls["is_active"] = _CALL, is_active[chosen]
        rows["next_call"] = next_calls[np.searchsorted(calls.order, rows["order"])]
        rows["driver_at_begin_ns"] = self._in_driver.before(rows["begin_ns"])
        rows["driver_at_end_ns"] = self._in_driver.before(rows["end_ns"])
        self._points.append(_Points(rows)[np.argsort(rows["order"])])
        return np.sort(rows["order"])

    def finish(self) -> Ranges:
        # The end of the recording cuts ranges as a pause does.
        last = np.zeros(1, _Points.dtype)
        last["order"], last["kind"], last["next_call"] = _LAST_ORDER, EventKind.PAUSE, self._next_call
        points = _Points.concatenate([*self._points, _Points(last)])
        self._points.clear()
        found = self._between_marks(points)
        missing, present = np.concatenate(self._skips, axis=1)
        rows = found.rows.rows
        skip = np.searchsorted(missing, rows["first_call"], "right") - 1
        rows["first_call"] = np.minimum(np.maximum(rows["first_call"], present[skip]), rows["end_call"])
        return Ranges(found.rows[np.argsort(rows["end_order"], kind="stable")], found.names, found.kinds)

    def _between_marks(self, points: _Points) -> Ranges:
        kind, is_pause = points.kind, points.kind == EventKind.PAUSE
        is_recorded = latest_where(is_pause) <= latest_where(kind == EventKind.RESUME)
        is_instant = (kind == EventKind.INSTANT) & is_recorded
        has_name = np.fromiter(map(bool, self._texts), bool, len(self._texts))[points.text]
        opens_range = ((kind == EventKind.PUSH) | (kind == EventKind.START)) & is_recorded
        openings = np.flatnonzero(opens_range | (is_instant & has_name))

        lasts = np.full(len(points), -1)
        instants = np.flatnonzero(is_instant)
        lasts[instants[:-1]] = instants[1:]
        ranges = np.flatnonzero(opens_range)
        closings = np.flatnonzero((kind == EventKind.POP) | (kind == EventKind.END))
        found = np.searchsorted(points.record[ranges], points.opening[closings])
        is_matched = lookup(points.record[ranges], found, -1) == points.opening[closings]
        lasts[ranges[found[is_matched]]] = closings[is_matched]
        afters = lasts.copy()
        # The last mark's stretch ends with its last work or wait, which leaves the teardown out.
        last_active = latest_where(points.is_active)[-1]
        if len(instants) and last_active > instants[-1]:
            lasts[instants[-1]], afters[instants[-1]] = last_active, last_active + 1

        firsts, name = distinct(points.text[openings])
        names = [self._texts[text] for text in points.text[openings[firsts]].tolist()]
        kinds, kind_of_name = self._kinds_of(names)
        pauses = np.cumsum(_cuts_ranges(kind))
        is_whole = (lasts[openings] >= 0) & (pauses[lasts[openings]] == pauses[openings])
        whole = openings[is_whole]
        rows = _range_rows(points[whole], points[lasts[whole]], points[afters[whole]])
        rows["name"], rows["kind"] = name[is_whole], kind_of_name[name[is_whole]]
        rows["is_step"] = points.domain[whole] == MARK_STEP_DOMAIN
        is_librarys = np.array([bool(_LIBRARY_NAME.match(each)) for each in kinds], bool)[rows["kind"]]
        # Where names are redacted, any domain but the default one may be a library's.
        is_librarys |= (points.domain[whole] > 0) & (not self._has_names)
        rows["is_librarys"] = is_librarys & ~rows["is_step"]
        rows["index"] = _ranks(kind_of_name[name])[is_whole]
        rows["source"] = np.where(is_instant[whole], SOURCES.index("mark"), SOURCES.index("range"))
        rows["thread"] = points.thread[whole] * (kind[whole] == EventKind.PUSH)
        return Ranges(RangeRows(rows), names, kinds)

    def _kinds_of(self, names: list[str]) -> tuple[list[str], Rows]:
        kinds: dict[str, int] = {}
        numbers = []
        for name in names:
            kind = _NUMBER.sub("*", name) if self._has_names else name
            is_too_many = kind not in kinds and len(kinds) >= _MOST_KINDS
            numbers.append(kinds.setdefault("*" if is_too_many else kind, len(kinds)))
        return list(kinds), np.array(numbers, np.intp)


def _range_rows(begins: _Points, lasts: _Points, afters: _Points) -> NDArray[np.void]:
    """Each range begins with a point, lasts until another ends, and has all rows up to a third."""
    rows = np.zeros(len(begins), RangeRows.dtype)
    rows["begin_order"], rows["end_order"] = begins.order, afters.order
    rows["begin_ns"], rows["end_ns"] = begins.begin_ns, np.maximum(lasts.end_ns, begins.begin_ns)
    rows["first_call"], rows["end_call"] = begins.next_call, afters.next_call
    driver_ns: Times = lasts.driver_at_end_ns - begins.driver_at_begin_ns
    rows["driver_ns"] = np.clip(driver_ns, 0, rows["end_ns"] - rows["begin_ns"])
    return rows

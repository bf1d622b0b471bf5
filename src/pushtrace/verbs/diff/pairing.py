"""Pairing the sends of two sides: those that changed, have no counterpart, or came in another order."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pushtrace.trace.columns import Mask, Rows, distinct
from pushtrace.trace.joins import groups_of, mapped
from pushtrace.verbs.diff.align import aligned_rows, pair_rows, pair_up, rows_in_turn
from pushtrace.verbs.diff.kernel_code import CodeDescription
from pushtrace.verbs.diff.numbering import NO_NUMBER, Numbering, Numbers, joined
from pushtrace.verbs.diff.ordering import WAITS, ordering_sends
from pushtrace.verbs.diff.sends import Segment, Sends, Sent
from pushtrace.verbs.diff.sides import Head, Launches, Shared, Side

Kind = Literal["changed", "removed", "added", "reordered"]
Key = Callable[[Sent], Hashable]
"""It gives None for a send that this key cannot pair."""


class Pairs(NamedTuple):
    """Row `i` of `a` goes with row `i` of `b`. For a send with no counterpart, the other row is all zeros."""

    kind: Kind
    a: Sends
    b: Sends


def exact(sent: Sent) -> Hashable:
    return sent.api, sent.kernel, sent.doorbells, sent.content, sent.facts


def _head(sent: Sent) -> Head:
    return sent.api, sent.kernel


def _requests(sent: Sent) -> Hashable:
    """The work that the program asked for, by which a call finds its counterpart in another API or driver."""
    work = (each for each in sent.actions if each.op in ("launch", "copy", "fill"))
    return tuple((each.op, each.request) for each in work) or None


def _head_and_requests(sent: Sent) -> Hashable:
    return (_head(sent), requests) if (requests := _requests(sent)) else None


def _head_if_called(sent: Sent) -> Hashable:
    return _head(sent) if sent.api else None


def _ops_if_uncalled(sent: Sent) -> Hashable:
    return None if sent.api else frozenset(action.op for action in sent.actions)


def _any_if_bare(sent: Sent) -> Hashable:
    return sent.is_bare or None


_LOOSER_KEYS = _head_and_requests, _head_if_called, _requests, _ops_if_uncalled, _any_if_bare


class Pairer:
    def __init__(self, shared: Shared) -> None:
        self._numberings, self._sent, self._codes = shared.numberings, shared.numberings.sent, shared.codes
        self._keys: Numbering[Hashable] = Numbering()
        self.without_code: set[int] = set()
        """The kernels that both sides launched, and whose code one of them lacks."""

    def keys(self, sends: Sends, key: Key) -> Numbers:
        """Equal keys have equal numbers, on either side."""

        def number(sent: int) -> int:
            return NO_NUMBER if (found := key(self._sent[sent])) is None else self._keys.number(found)

        return mapped(sends.sent, number)

    def differing(self, a: Side, b: Side) -> Iterator[Pairs]:
        contested = a.contested | b.contested
        only_a, only_b = self._pair(a.sends, b.sends, exact)[1:]
        only_a, only_b = self._without_races(*self._without_contested(only_a, only_b, contested))
        changed, only_a, only_b = self._pair(only_a, only_b, *_LOOSER_KEYS)
        yield from (changed, _removed(only_a), _added(only_b))
        moved = self._reordered(*((Sends(), Sends()) if contested else (a.sends, b.sends)))
        yield moved
        yield from self._in_ordering(a, b, has_moved=bool(len(moved.a)))
        yield from self._in_code(a, b)

    def _where(self, sends: Sends, is_wanted: Callable[[Sent], object]) -> Mask:
        found: Mask = mapped(sends.sent, lambda sent: bool(is_wanted(self._sent[sent]))) != 0
        return found

    def _pair(self, a: Sends, b: Sends, *keys: Key) -> tuple[Pairs, Sends, Sends]:
        found = pair_rows(((self.keys(a, key), self.keys(b, key)) for key in keys), a.thread, b.thread)
        return Pairs("changed", a[found.a], b[found.b]), a[found.only_a], b[found.only_b]

    def _segments(self, sent: NDArray[np.int32]) -> Counter[Segment]:
        counts: Counter[Segment] = Counter()
        for number, count in Counter(sent.tolist()).items():
            for segment in self._sent[number].segments:
                counts[segment] += count
        return counts

    def _without_contested(self, a: Sends, b: Sends, contested: set[Head]) -> tuple[Sends, Sends]:
        """Drop the segments of unknown sender that any candidate call sent on the other side."""
        heads = contested and contested | {(None, None)}
        rows_a, rows_b = (np.flatnonzero(self._where(each, lambda s: _head(s) in heads)) for each in (a, b))
        common = self._segments(a.sent[rows_a]) & self._segments(b.sent[rows_b])
        return self._without_segments(a, rows_a, common), self._without_segments(b, rows_b, common)

    def _without_segments(self, sends: Sends, rows: Rows, segments: Counter[Segment]) -> Sends:
        """Take so many of each segment from these rows, and drop the rows that are then empty."""
        remaining, left = segments.copy(), sends.rows.copy()
        for row, number in zip(rows.tolist(), sends.sent[rows].tolist(), strict=True):
            sent, kept = self._sent[number], []
            for segment in sent.segments:
                remaining[segment] -= 1
                if remaining[segment] < 0:
                    kept.append(segment)
            left["sent"][row] = self._sent.number(sent._replace(segments=tuple(kept))) if kept else 0
        return Sends(left[left["sent"] != 0])

    def _without_races(self, a: Sends, b: Sends) -> tuple[Sends, Sends]:
        """A kernel's code is uploaded by whichever thread launches it first."""
        is_raced = np.zeros(len(a) + len(b), bool)
        for rows in groups_of(np.append(self.keys(a, _head), self.keys(b, _head))):
            x, y = rows[rows < len(a)], rows[rows >= len(a)] - len(a)
            if len(x) == len(y) and np.ptp(a.thread[x]):
                is_raced[rows] = self._segments(a.sent[x]) == self._segments(b.sent[y])
        return a[~is_raced[: len(a)]], b[~is_raced[len(a) :]]

    def _reordered(self, a: Sends, b: Sends) -> Pairs:
        """Find reordered calls. Only threads that did the same work on both sides are compared for order."""
        if (a.call >= 0).any() or (b.call >= 0).any():
            a, b = a[a.call >= 0], b[b.call >= 0]
        else:
            # Without calls, a relay's file has no order across channels. A bare file is one channel.
            a, b = (each[(each.thread != 0) | (each.offset >= 0)] for each in (a, b))
        threads_a, threads_b = (
            [(rows, keys[rows]) for rows in groups_of(each.thread)]
            for each, keys in ((a, self.keys(a, exact)), (b, self.keys(b, exact)))
        )
        alike = [lambda thread: thread[1].tobytes(), lambda thread: np.sort(thread[1]).tobytes()]
        is_single = len(threads_a) == len(threads_b) == 1
        threads = pair_up(threads_a, threads_b, [lambda _: True] if is_single else alike)
        # A pool shares out its calls anew in each run, so only by chance do two of its threads get the same.
        rest_a, rest_b = (joined(keys for _, keys in each) for each in (threads.only_a, threads.only_b))
        pooled = np.intersect1d(rest_a, rest_b)
        waits = self.keys(a, exact)[self._where(a, _is_wait)]
        moved_a, moved_b = [], []
        for (x, keys_x), (y, keys_y) in threads.pairs:
            in_x, in_y = _moved(keys_x, keys_y, waits, ignored=pooled)
            moved_a.append(x[in_x])
            moved_b.append(y[in_y])
        return Pairs("reordered", a[joined(moved_a)], b[joined(moved_b)])

    def _in_ordering(self, a: Side, b: Side, *, has_moved: bool) -> Iterator[Pairs]:
        """Work that only one side has, or that has moved, is already reported by its commands."""
        calls_a, calls_b = ordering_sends(a.ordered, b.ordered, self._numberings)
        changed, only_a, only_b = self._pair(*self._pair(calls_a, calls_b, exact)[1:], _head_if_called)
        yield changed
        yield _removed(only_a[self._where(only_a, _is_wait)])
        yield _added(only_b[self._where(only_b, _is_wait)])
        if not (has_moved or len(changed.a)):
            yield self._reordered(self._waits_sorted(calls_a), self._waits_sorted(calls_b))

    def _waits_sorted(self, calls: Sends) -> Sends:
        """Waits with no work between them may come in any order, such as that of a runtime's hash table."""
        calls = calls[joined(groups_of(calls.thread))]
        is_wait = self._where(calls, _is_wait)
        continues_run = np.append(False, is_wait[1:] & is_wait[:-1] & (np.diff(calls.thread) == 0))
        return calls[np.lexsort((calls.sent, np.cumsum(~continues_run[: len(calls)])))]

    def _in_code(self, a: Side, b: Side) -> Iterator[Pairs]:
        count = len(a.launches)
        for rows in groups_of(np.append(a.launches.kernel, b.launches.kernel)):
            x, y = self._paired_launches(a, rows[rows < count], b, rows[rows >= count] - count)
            for alike in groups_of(x.code, y.code):
                kernel, first = int(x.kernel[0]), alike[0]
                codes = self._codes.descriptions[x.code[first]], self._codes.descriptions[y.code[first]]
                fact = "code" if all(code.name for code in codes) else "code upload bytes"
                values = [code.name if fact == "code" else code.upload_bytes for code in codes]
                if fact != "code":
                    self.without_code.add(kernel)
                if all(values) and values[0] != values[1]:
                    once = alike[distinct(x.send[alike])[0]]
                    yield Pairs(
                        "changed",
                        self._with_fact(a.sends[x.send[once]], kernel, fact, values[0]),
                        self._with_fact(b.sends[y.send[once]], kernel, fact, values[1]),
                    )

    def _paired_launches(self, a: Side, rows_a: Rows, b: Side, rows_b: Rows) -> tuple[Launches, Launches]:
        """Kernels may share a name. Their launches pair in turn only if one thread made as many of them."""
        x, y = a.launches[rows_a], b.launches[rows_b]
        if len(x) == len(y) and not (np.ptp(a.sends.thread[x.send]) or np.ptp(b.sends.thread[y.send])):
            return x, y
        sizes = self._codes.descriptions.column(_upload_bytes)
        zeros = np.zeros(len(x), np.int64), np.zeros(len(y), np.int64)
        found = pair_rows([(x.code, y.code), (sizes[x.code], sizes[y.code]), zeros], *zeros)
        return x[found.a], y[found.b]

    def _with_fact(self, sends: Sends, kernel: int, fact: str, value: int | str | None) -> Sends:
        name = known if isinstance(known := self._codes.kernels[kernel], str) else None
        rows = sends.rows.copy()
        rows["sent"] = mapped(
            sends.sent,
            lambda sent: self._sent.number(Sent(self._sent[sent].api, name, facts=((fact, value),))),
        )
        return Sends(rows)


def _is_wait(sent: Sent) -> bool:
    return sent.api in WAITS


def _upload_bytes(code: CodeDescription) -> int:
    return code.upload_bytes or NO_NUMBER


def _nothing_like(sends: Sends) -> Sends:
    """As many rows that sent nothing."""
    return Sends.of(sent=np.zeros(len(sends)))


def _removed(sends: Sends) -> Pairs:
    return Pairs("removed", sends, _nothing_like(sends))


def _added(sends: Sends) -> Pairs:
    return Pairs("added", _nothing_like(sends), sends)


def _moved(a: Numbers, b: Numbers, waits: Numbers, ignored: Numbers) -> tuple[Rows, Rows]:
    """The rows of one thread's keys that are out of order, on each side. `waits` are the keys of waits."""
    if np.array_equal(a, b):
        return joined([]), joined([])
    # Of a call that one side has more often, there is no telling which one is the extra.
    size = max(a.max(), b.max()) + 1
    is_compared = np.bincount(a, minlength=size) == np.bincount(b, minlength=size)
    is_compared &= ~np.isin(np.arange(size), ignored)
    rows_a, rows_b = np.flatnonzero(is_compared[a]), np.flatnonzero(is_compared[b])
    a, b = a[rows_a], b[rows_b]
    is_work_a, is_work_b = ~np.isin(a, waits), ~np.isin(b, waits)
    if np.array_equal(a[is_work_a], b[is_work_b]):
        # Only waits have moved. Each call's place in the work tells it from its repeats in other steps.
        aligned = aligned_rows(a + size * np.cumsum(is_work_a), b + size * np.cumsum(is_work_b))
    else:
        aligned = aligned_rows(a, b)
    in_a, in_b = rows_in_turn(a, b, *aligned)
    return rows_a[in_a], rows_b[in_b]

"""Pairing the items of two sequences, in linear time.

difflib is quadratic on what programs send: a few distinct items, repeated for as long as they run.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")
Key = Callable[[T], Hashable]


class Pairing(NamedTuple, Generic[T]):
    pairs: list[tuple[T, T]]
    only_a: list[T]
    only_b: list[T]


def align(a: Sequence[Hashable], b: Sequence[Hashable]) -> Iterator[tuple[int, int]]:
    """The indexes of a common subsequence: a long one, though not always the longest."""
    i = j = 0
    while i < len(a) and j < len(b):
        if a[i] != b[j]:
            if (found := _next_agreement(a, b, i, j)) is None:
                return
            i, j = found
        yield i, j
        i, j = i + 1, j + 1


def _next_agreement(a: Sequence[Hashable], b: Sequence[Hashable], i: int, j: int) -> tuple[int, int] | None:
    """It looks only as far ahead as it then skips, which is what keeps the whole linear."""
    seen_a: dict[Hashable, int] = {}
    seen_b: dict[Hashable, int] = {}
    for ahead in range(max(len(a) - i, len(b) - j)):
        x, y, found = i + ahead, j + ahead, []
        if x < len(a):
            seen_a.setdefault(a[x], x)
        if y < len(b):
            seen_b.setdefault(b[y], y)
            if b[y] in seen_a:
                found.append((seen_a[b[y]], y))
        if x < len(a) and a[x] in seen_b:
            found.append((x, seen_b[a[x]]))
            if y < len(b) and a[x] == b[y]:
                found.append((x, y))
        if found:
            # Among repeats, only the lengths that remain tell a replacement from an insertion.
            return min(found, key=lambda at: abs((len(a) - at[0]) - (len(b) - at[1])))
    return None


def pair_up(
    a: Sequence[T], b: Sequence[T], keys: Sequence[Key[T]], lane: Key[T] = lambda _item: None
) -> Pairing[T]:
    """Pair items with equal keys, trying each key on what the one before it left. None equals nothing.

    Order holds only within a `lane`, such as a thread, and lanes need not have the same names on both sides.
    """
    pairs: list[tuple[T, T]] = []
    for key in keys:
        if not (a and b):
            break
        keys_a, keys_b = [key(item) for item in a], [key(item) for item in b]
        partners = _partners(keys_a, keys_b, _lanes(a, keys_a, lane), _lanes(b, keys_b, lane))
        pairs += ((a[i], b[j]) for i, j in partners.items())
        taken = set(partners.values())
        a = [item for i, item in enumerate(a) if i not in partners]
        b = [item for j, item in enumerate(b) if j not in taken]
    return Pairing(pairs, list(a), list(b))


def _lanes(items: Sequence[T], keys: Sequence[Hashable], lane: Key[T]) -> list[list[int]]:
    """The indexes in each lane, the longest lane first."""
    lanes: dict[Hashable, list[int]] = defaultdict(list)
    for index, item in enumerate(items):
        if keys[index] is not None:
            lanes[lane(item)].append(index)
    return sorted(lanes.values(), key=len, reverse=True)


def _partners(
    a: Sequence[Hashable], b: Sequence[Hashable], lanes_a: list[list[int]], lanes_b: list[list[int]]
) -> dict[int, int]:
    twins = in_turn(
        [tuple(a[i] for i in lane) for lane in lanes_a], [tuple(b[j] for j in lane) for lane in lanes_b]
    )
    taken = set(twins.values())
    others_a = (x for x in range(len(lanes_a)) if x not in twins)
    others_b = (y for y in range(len(lanes_b)) if y not in taken)
    partners = {}
    for x, y in [*twins.items(), *zip(others_a, others_b, strict=False)]:
        lane_a, lane_b = lanes_a[x], lanes_b[y]
        for i, j in align([a[i] for i in lane_a], [b[j] for j in lane_b]):
            partners[lane_a[i]] = lane_b[j]
    # What is left may have moved, or gone to another lane.
    taken = set(partners.values())
    return partners | in_turn(
        [None if i in partners else key for i, key in enumerate(a)],
        [None if j in taken else key for j, key in enumerate(b)],
    )


def in_turn(a: Sequence[Hashable], b: Sequence[Hashable]) -> dict[int, int]:
    """Give the nth of each key in `a` the index of the nth in `b`. None equals nothing."""
    waiting: dict[Hashable, deque[int]] = defaultdict(deque)
    for j, key in enumerate(b):
        if key is not None:
            waiting[key].append(j)
    return {i: queue.popleft() for i, key in enumerate(a) if (queue := waiting.get(key))}

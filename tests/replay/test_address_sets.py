"""`Ranges` against Python's sets."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from pushtrace.capsule.ranges import Ranges
from tests.hw.strategies import seeded

few = settings(seeded, max_examples=80)
BASE = 0x7F12_3400_0000
spans = st.builds(
    lambda start, size: range(BASE + start, BASE + start + size), st.integers(0, 60), st.integers(-2, 20)
)
lists = st.lists(spans, max_size=6)


def members(ranges):
    return {address for each in ranges for address in each}


def assert_is(ranges, expected):
    parts = list(ranges)
    assert (members(parts), ranges.size, bool(ranges)) == (expected, len(expected), bool(expected))
    assert all(parts)
    assert all(first.stop < second.start for first, second in itertools.pairwise(parts))


@few
@given(lists, lists)
def test_operators_agree_with_sets(first, second):
    a, b = Ranges.of(first), Ranges.of(second)
    assert_is(a, members(first))
    assert_is(a | b, members(first) | members(second))
    assert_is(a & b, members(first) & members(second))
    assert_is(a - b, members(first) - members(second))


@few
@given(lists, spans)
def test_questions_agree_with_sets(every, span):
    ranges = Ranges.of(every)
    assert ranges.overlaps(span) == bool(members(every) & set(span))
    assert ranges.covers(span) == (members(every) >= set(span))
    assert ranges.meets([span.start], [span.stop]).tolist() == [ranges.overlaps(span)]


@few
@given(lists, st.integers(1, 17))
def test_units_agree_with_sets(every, unit):
    ranges, units = Ranges.of(every), {address // unit for address in members(every)}
    assert_is(ranges.rounded_out(unit), members(range(each * unit, (each + 1) * unit) for each in units))
    pieces = list(ranges.pieces(unit))
    assert list(itertools.chain(*pieces)) == sorted(members(every))
    assert all(each[0] // unit == each[-1] // unit for each in pieces)
    assert all(a.stop < b.start or b.start % unit == 0 for a, b in itertools.pairwise(pieces))

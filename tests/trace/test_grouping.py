"""Grouping rows, and the core's tables for a comparison."""

import numpy as np
import pytest

from pushtrace.trace.columns import distinct, distinct_keys
from pushtrace.trace.reader import ProcessReader
from pushtrace.trace.schema import Op, Want
from tests.trace.builder import Builder


def numbered(keys):
    numbers = {}
    groups = [numbers.setdefault(key, len(numbers)) for key in keys]
    return [[groups.index(number) for number in range(len(numbers))], groups]


@pytest.mark.parametrize("count", [0, 1, 500])
def test_groups_are_numbered_in_order_of_appearance(count):
    random = np.random.default_rng(count)
    small, flags = random.integers(-2, 3, count, np.int32), random.random(count) < 0.5
    large = random.choice(np.array([1 << 63, (1 << 63) + 1, 1], np.uint64), count)
    found = distinct(small, flags, large)
    assert [each.tolist() for each in found] == numbered(zip(small, flags, large, strict=True))

    sizes = random.integers(4, size=count)
    values, ends = random.integers(2, size=sizes.sum(), dtype=np.int32), np.cumsum(sizes)
    runs = [tuple(values[end - size : end]) for size, end in zip(sizes, ends, strict=True)]
    assert [each.tolist() for each in distinct_keys(values, np.append(0, ends))] == numbered(runs)


def test_bounds_outside_the_keys_are_refused():
    with pytest.raises(MemoryError):
        distinct_keys(np.zeros(3, np.uint8), np.array([0, 4]))


def test_a_pass_for_comparing_shares_what_is_equal_and_leaves_out_quick_queries(tmp_path):
    builder = Builder()
    for width, query_ns in ((7, 0), (9, 60_000), (7, 0)):
        builder.launch(width)
        query = builder.begin("cuCtxGetCurrent")
        builder.ticks += query_ns
        builder.end(query)
    (batch,) = ProcessReader(builder.write(tmp_path)).batches(Want.COMPARED | Want.METHODS | Want.OPERATIONS)
    assert batch.calls.number.tolist() == [1, 3, 4, 5]
    assert len(set(batch.entries.data_at.tolist())) == 1
    first, other, again = batch.operations.qmd_at[batch.operations.op == Op.LAUNCH]
    assert first == again != other

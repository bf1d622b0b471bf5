"""A section that a run repeats is judged once, with the same result as if each were judged."""

import random

import numpy as np
import pytest

from pushtrace.verbs.check.races.clocks import NOTHING, Timeline, join
from pushtrace.verbs.check.races.repeats import SpanTable
from tests.check.stream_programs import FIRST, HEAP, READ, SECOND, WRITE, Program, races


def test_a_span_and_its_repeats_have_the_same_contents_and_partners():
    chance, repeated = random.Random(1), 0
    for _ in range(100):
        timeline, spans = Timeline(), []
        for _ in range(40):
            clocks = [each.clock for each in chance.choices(spans[-3:], k=2)] if spans else [NOTHING]
            after = timeline.everything if chance.random() < 0.4 else join(clocks[0], clocks[-1])
            spans.append(timeline.add(after))
        contents = {span: chance.random() < 0.1 for span in spans}
        table, rows = SpanTable(spans), np.arange(len(spans))
        repeats = table.repeats(rows, np.array(list(contents.values())))
        assert sorted((each for alike in repeats.values() for each in alike), key=spans.index) == spans
        assert list(repeats) == sorted(repeats, key=spans.index)
        partners = {a: {b for b in spans if not (a.is_before(b) or b.is_before(a))} for a in spans}
        some = np.array(sorted(chance.sample(range(len(spans)), 15)))
        chosen = {spans[row] for row in some}
        assert table.with_partners(some).tolist() == [row for row in some if partners[spans[row]] & chosen]
        later = [any(each.index > span.index for each in partners[span]) for span in spans]
        assert table.have_later_partners(rows).tolist() == later
        for first, alike in repeats.items():
            for turn, span in enumerate(alike):
                assert contents[span] == contents[first]
                assert partners[span] == {repeats[each][turn] for each in partners[first]}
                repeated += bool(turn and partners[span])
    assert repeated > 50


@pytest.mark.filterwarnings("ignore::pushtrace.PushtraceWarning")
def test_a_race_counts_in_each_step_that_has_it(tmp_path):
    program = Program()
    for is_ordered in (True, False, False, True, False):
        program.kernel_in(FIRST, (WRITE, HEAP))
        if is_ordered:
            program.order(FIRST, SECOND)
        program.kernel_in(SECOND, (READ, HEAP))
        program.order(SECOND, FIRST)
        program.order(FIRST, SECOND)
    assert [each["details"]["count"] for each in races(program.check(tmp_path))] == [3]

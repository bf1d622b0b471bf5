"""Which launches the `race` rule reads when it cannot afford them all."""

import random

import numpy as np
import pytest

from pushtrace.sass.access import LaunchAccesses
from pushtrace.verbs.check.races import choosing, footprints
from pushtrace.verbs.check.races.clocks import NOTHING, Timeline, join
from tests.check.stream_programs import (
    FIRST,
    HEAP,
    POOL,
    READ,
    SECOND,
    SIGNAL,
    WRITE,
    Program,
    StandInKernels,
    buffer,
    pairs,
    races,
)

pytestmark = pytest.mark.filterwarnings("ignore::pushtrace.PushtraceWarning")


@pytest.fixture
def program(monkeypatch):
    """Its kernels are larger than the budget."""
    monkeypatch.setattr(footprints.Footprints, "_code", lambda *_: bytes(32 * choosing.LEAST_BUDGET))
    program = Program()
    for line in (1, 2):
        program.stack(line, ("python", "train.py", line, "step"))
    return program


@pytest.mark.parametrize(
    ("offset", "line", "is_found"), [(0, 1, True), (64, 2, True), (64, 1, False)], ids=str
)
def test_only_kernels_of_one_line_with_other_pointers_go_unread(program, tmp_path, offset, line, is_found):
    write = program.kernel_in(FIRST, (WRITE, HEAP), stack=1)
    read = program.kernel_in(SECOND, (READ, HEAP + offset), stack=line)
    result = program.check(tmp_path)
    assert pairs(result) == [(write, read)] * is_found
    assert result.to_dict()["races"]["unseen"] == 2 * (not is_found)


def test_all_kernels_reads_those_that_the_note_says_were_skipped(program, tmp_path):
    write, read = program.kernel_in(FIRST, (WRITE, HEAP)), program.kernel_in(SECOND, (READ, HEAP + 64))
    assert "--all-kernels" in races(program.check(tmp_path / "usual"), "unseen")[0]["message"]
    assert pairs(program.check(tmp_path / "all", all_kernels=True)) == [(write, read)]


def test_small_kernels_are_read_within_the_budget(program, tmp_path, monkeypatch):
    def prices(footprint):
        return {footprint.kernel: 1 if footprint.kernel == "small" else 2 * choosing.LEAST_BUDGET}

    monkeypatch.setattr(choosing, "_prices", prices)
    program.kernel_in(FIRST, (WRITE, buffer(4)), name="large")
    write = program.kernel_in(FIRST, (WRITE, HEAP), name="small")
    read = program.kernel_in(SECOND, (READ, HEAP + 64), name="small")
    result = program.check(tmp_path)
    assert (pairs(result), result.to_dict()["races"]["unseen"]) == ([(write, read)], 1)


def test_the_kernel_that_covers_most_operations_for_its_cost_is_read_first(program, tmp_path, monkeypatch):
    sizes = {"rare": choosing.LEAST_BUDGET // 2, "frequent": choosing.LEAST_BUDGET - 1}
    monkeypatch.setattr(choosing, "_prices", lambda footprint: {footprint.kernel: sizes[footprint.kernel]})
    program.kernel_in(FIRST, (WRITE, buffer(0)), name="rare")
    for number, stream in enumerate((FIRST, SECOND, FIRST, SECOND), 1):
        program.kernel_in(stream, (WRITE, buffer(number)), name="frequent")
    assert program.check(tmp_path).to_dict()["races"]["unseen"] == 1


def test_optional_kernels_are_left_once_the_work_done_passes_the_budget(program, tmp_path, monkeypatch):
    def of_launch(kernels, *_):
        kernels.work += choosing.LEAST_BUDGET * 2 // 3
        return LaunchAccesses([], None)

    monkeypatch.setattr(StandInKernels, "of_launch", of_launch)
    monkeypatch.setattr(choosing, "_prices", lambda _: {"all": choosing.LEAST_BUDGET // 2})
    for number in range(6):
        program.kernel_in((FIRST, SECOND)[number % 2], (WRITE, buffer(number)))
    assert program.check(tmp_path).to_dict()["races"]["unseen"] == 4


def test_kernels_that_could_order_a_race_are_read_after_all(program, tmp_path):
    program.fill(FIRST)
    program.kernel_in(FIRST, (SIGNAL, buffer(4)))
    program.kernel_in(SECOND, (SIGNAL, buffer(4) + 64))
    program.read(SECOND)
    result = program.check(tmp_path)
    assert not races(result)
    assert any("behind a kernel that signals" in each["message"] for each in races(result, "unseen"))


@pytest.mark.parametrize(("offset", "count"), [(0, 1), (1 << 20, 0)])
def test_only_the_mapped_part_of_a_reservation_holds_pointers(tmp_path, offset, count):
    program = Program()
    program.call("cuMemAddressReserve", POOL, 1 << 27)
    program.call("cuMemMap", POOL, 1 << 20)
    for stream in (FIRST, SECOND):
        program.kernel_in(stream, (WRITE, POOL + offset))
    assert len(races(program.check(tmp_path))) == count


def test_the_highest_of_partners_agrees_with_brute_force():
    chance = random.Random(1)
    for _ in range(50):
        timeline, every = Timeline(), []
        for _ in range(chance.randint(1, 60)):
            before = chance.sample(every[-6:], min(len(every), chance.randint(1, 2)))
            clocks = [each.clock for each in before] or [NOTHING]
            every.append(timeline.add(join(clocks[0], clocks[-1])))
        spans = sorted(chance.sample(every, len(every) // 2 + 1), key=lambda span: (span.chain, span.index))
        values = {span: chance.randrange(1000) for span in spans}
        expected = [
            max((values[b] for b in spans if not (a.is_before(b) or b.is_before(a))), default=0)
            for a in spans
        ]
        found = choosing.highest_of_partners(spans, np.array([[each] for each in values.values()]))
        assert found.ravel().tolist() == expected

"""The timing model's own rules. tests/studies checks its numbers against the hardware's."""

import dataclasses
import itertools
import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pushtrace.errors import PushtraceError
from pushtrace.sass.machine import Level, hopper, read_machine
from pushtrace.sass.predict.prediction import Cause
from pushtrace.sass.predict.sm.core import simulate
from pushtrace.sass.predict.sm.queues import SharedUnit
from pushtrace.sass.predict.steps import Paths, Step
from tests.sass.test_check_rules import program

BARRIER = "[s6] BAR.SYNC.DEFER_BLOCKING 0x0"
LOAD = "[s2 w0] LDG.E R4, desc[UR4][R2.64]"


def run(source, warps=(0,), steps=None, **options):
    instructions = program(source)
    steps = steps or [Step(position) for position in range(source.count(";") + 1)]
    return simulate(instructions, Paths(dict.fromkeys(warps, steps), []), **options)


def last_waits(prediction):
    return {wait.cause: wait.cycles for wait in prediction.warps[0].issues[-1].waits}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("[s4] NOP; [s1] NOP", {Cause.STALL: 3}),
        (
            "[s1] DADD R4, R2, R2; [s1] NOP; [s1] HMMA.16816.F32 R8, R4, R2, RZ; [s1] DADD R4, RZ, RZ",
            {Cause.UNIT: 8},
        ),
        ("[s1] FFMA R1, R2, R4, R6; [s1] FFMA R1, R2, R4, R6; [s1] NOP", {Cause.PORTS: 2}),
        (f"{LOAD}; [s1 b0] NOP", {Cause.STALL: 1, Cause.COUNTER: 29}),
        (f"{BARRIER}; [s1] NOP", {Cause.STALL: 5, Cause.BARRIER: 8}),
        (f"{BARRIER}; [s1] FADD R1, R2, R3", {Cause.STALL: 5}),
        ("[s5] MOV R2, R3; [s1] IMAD.WIDE R4, R2, R3, RZ", {Cause.STALL: 4, Cause.OPERAND: 2}),
        ("; ".join(["[s1 w0] MUFU.EX2 R1, R2"] * 3), {Cause.QUEUE: 11}),
    ],
)
def test_each_wait_has_its_cause(source, expected):
    assert last_waits(run(source)) == expected


def test_a_counter_names_the_last_to_lower_it():
    waits = run(f"{LOAD}; [s2 w0] LDS R5, [R6]; [s1 b0] NOP").warps[0].issues[-1].waits
    assert [wait.producer for wait in waits if wait.cause is Cause.COUNTER] == [0]


def test_only_warps_of_one_sub_core_wait_for_each_other():
    source = "; ".join(["[s1] NOP"] * 10)
    assert (run(source, range(4)).cycles, run(source, (0, 4, 8)).cycles) == (10, 30)


def test_the_description_decides_the_times():
    machine = hopper()
    slow = dataclasses.replace(machine.queued["global load"], tail=machine.queued["global load"].tail + 100)
    slower = dataclasses.replace(machine, queued=machine.queued | {"global load": slow})
    source = f"{LOAD}; [s1 b0] NOP"
    assert run(source, machine=slower).cycles == run(source).cycles + 100
    assert run(source, loads_from=Level.HBM).cycles == run(source).cycles + machine.miss_cycles["hbm"]


def test_a_barrier_with_a_count_waits_for_only_so_many():
    instructions = program("[s6] BAR.SYNC 0x1, 0x40; [s6] BAR.ARV 0x1, 0x40; [s15 y] NOP; [s1] NOP")
    waiting, late, never = [Step(0), Step(3)], [*[Step(2)] * 4, Step(1), Step(3)], [Step(2)] * 50
    first, second, _ = simulate(instructions, Paths({0: waiting, 1: late, 2: never}, [])).warps
    assert second.issues[-1].cycle == 66 < first.issues[-1].cycle < 100
    with pytest.raises(
        PushtraceError, match=r"warp 0 would wait for ever .* 0x0, which needs 2 warps and has 1"
    ):
        simulate(instructions, Paths({0: waiting, 2: never}, []))


def test_each_arrival_of_one_warp_counts():
    instructions = program("[s6] BAR.SYNC 0x1, 0x60; [s6] BAR.ARV 0x1, 0x60; [s1] NOP")
    assert simulate(instructions, Paths({0: [Step(0), Step(2)], 1: [Step(1)] * 2}, [])).cycles < 50


@pytest.mark.parametrize("waiting", [0, 1])
def test_a_barrier_opens_when_the_last_absent_warp_ends(waiting):
    paths = Paths({waiting: [Step(2), Step(0), Step(2)], 1 - waiting: [Step(1)] * 10}, [])
    assert simulate(program(f"{BARRIER}; [s15 y] NOP; [s1] NOP"), paths).cycles == 137


def test_warps_that_evict_each_others_constants_all_end():
    paths = {
        warp: [Step(0, constant_index=64 * (warp * 8 + line)) for line in range(8)] for warp in range(32)
    }
    prediction = simulate(program("[s1] ULDC UR4, c[0x3][UR5]"), Paths(paths, []))
    assert prediction.cycles > 8 * hopper().constant_miss_cycles


@pytest.mark.parametrize(
    "text", ["ATOMS.CAST.SPIN R4, [R2], R4, R5", "MEMBAR.SC.VC", "BAR.SYNC R2", "FROB R1"]
)
def test_what_is_not_modelled_is_refused(text):
    with pytest.raises(PushtraceError, match=r"at 0x10 .*not modelled: leave it out"):
        run(f"[s1] NOP; [s6] {text}")


def test_a_description_that_lacks_a_class_is_blamed():
    with pytest.raises(PushtraceError, match="description has no times for 'global load'"):
        run(LOAD, machine=dataclasses.replace(hopper(), queued={}))


def test_a_second_depbar_does_not_undo_the_first():
    assert run(f"{LOAD}; [s1] DEPBAR.LE SB0, 0x0; [s4] DEPBAR.LE SB1, 0x0; [s1] NOP").cycles > 30


def test_a_later_booking_fills_the_gaps():
    unit = SharedUnit(1)
    assert [unit.book(*each, 0) for each in ((10, 2), (8, 4), (0, 1), (9, 10_000))] == [
        (10, 12),
        (8, 14),
        (0, 1),
        (14, 10_014),
    ]


def test_a_unit_forgets_only_what_is_long_past():
    unit = SharedUnit(1)
    assert [unit.book(cycle, 2, 0)[0] for cycle in (5, 10**9, 10**9 - 1, 10**9 - 9)] == [
        5,
        10**9,
        10**9 - 1,
        10**9 - 9,
    ]
    assert unit.book(10**9, 1, 0) == (10**9 + 3, 10**9 + 4)
    assert len(unit._cycles) < 2 << 20


TEXTS = [
    "FFMA R1, R2.reuse, R4, R6",
    "IMAD.WIDE R2, R1, R3, R4",
    "DFMA R2, R4, R6, R8",
    "HMMA.16816.F32 R8, R4, R2, R8",
    "MUFU.EX2 R1, R2",
    "LDS.128 R4, [R2]",
    "STG.E desc[UR4][R2.64], R4",
    "LDC R1, c[0x0][R2]",
    "DEPBAR.LE SB0, 0x1",
    "BSYNC B0",
    "BAR.SYNC.DEFER_BLOCKING 0x0",
]
LINES = st.builds(
    "[s{} {}] {}".format,
    st.integers(1, 11),
    st.sampled_from(["", "w0", "r1 b0", "b01"]),
    st.sampled_from(TEXTS),
)


@settings(max_examples=60, deadline=None)
@given(st.lists(LINES, min_size=1, max_size=24), st.integers(1, 32), st.integers(0, 8))
def test_every_cycle_is_accounted_for(lines, warps, wavefronts):
    steps = [Step(position, True, False, wavefronts, 1, 8) for position in range(len(lines))]
    prediction = run("; ".join(lines), range(warps), steps)
    stalls = [each.control.stall for each in program("; ".join(lines))]
    for each in prediction.warps:
        assert [issue.position for issue in each.issues] == list(range(len(lines)))
        assert (
            sum(1 + sum(wait.cycles for wait in issue.waits) for issue in each.issues)
            == each.issues[-1].cycle + 1
        )
        assert all(b.cycle - a.cycle >= stalls[a.position] for a, b in itertools.pairwise(each.issues))
    slots = Counter((each.sub_core, issue.cycle) for each in prediction.warps for issue in each.issues)
    assert max(slots.values()) == 1


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda machine: machine.pop("jump_cycles"), "missing required field `jump_cycles`"),
        (
            lambda machine: machine["piped"]["ALU"].update(interval="2"),
            r"Expected `int`, got `str` - at `\$\.piped.*interval`",
        ),
        (
            lambda machine: machine["piped"]["ALU"].update(freeze=-1),
            r"Expected `int` >= 0 - at `\$\.piped.*freeze`",
        ),
        (lambda machine: machine["queues"].pop("memory"), "lacks the memory queue"),
        (lambda machine: machine["miss_cycles"].pop("hbm"), "lacks miss_cycles.hbm"),
        (lambda machine: machine.update(format=2), "not one of format 1"),
    ],
)
def test_a_damaged_description_is_refused(tmp_path, edit, cause):
    document, path = hopper().to_json(), tmp_path / "machine.json"
    path.write_text(json.dumps(document), "utf-8-sig")
    assert read_machine(path) == hopper()
    edit(document)
    path.write_text(json.dumps(document))
    with pytest.raises(PushtraceError, match=cause):
        read_machine(path)

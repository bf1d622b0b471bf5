"""What compiled kernels are found to execute, against what their source implies."""

import functools
import random
from pathlib import Path

import pytest

from pushtrace.errors import PushtraceError
from pushtrace.sass.cubin.files import read_kernels
from pushtrace.sass.ir.syntax import parse
from pushtrace.sass.predict.paths import Launch, follow

pytestmark = pytest.mark.usefixtures("nvdisasm")
CUBIN = Path(__file__).with_name("paths_kernels") / "kernels.cubin"
WORD, PAIR = (1 << 32) - 1, (1 << 64) - 1


@functools.cache
def kernels():
    return {kernel.name: kernel for kernel in read_kernels(CUBIN)}


def run(name, threads=32, **options):
    return follow(kernels()[name], Launch(block=(threads, 1, 1), **options))


def executed(name, opcode, steps):
    code = kernels()[name].instructions
    return [step for step in steps if step.is_active and parse(code[step.position].text).opcode == opcode]


def counts(name, opcode, **options):
    return [len(executed(name, opcode, steps)) for steps in run(name, **options).warps.values()]


def signed(number, bits=32):
    return (number + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def remainder(a, b):
    return a - b * truncated(a, b)


def narrow(a, b):
    both = (b % 2**32 << 32 | a % 2**32).to_bytes(8, "little")
    permuted = int.from_bytes(bytes(both[index] for index in (5, 1, 7, 2)), "little")
    return signed(a, 16) * signed(b >> 8, 8) + permuted + (a * b >> 32)


# Each has the width of its type, which is negative if that is signed.
FORMULAS = {
    "sums": (32, lambda a, b: a * b - (a << 3) + (b >> 5) - 7 * b + ~a),
    "logic": (32, lambda a, b: ((a | 0xFF00) ^ (~b & a)) + (a << b % 32) + ((b << 32 | a) >> a % 32)),
    "extremes": (
        -32,
        lambda a, b: min(max(signed(a + 5), b), 1000) + abs(a) + (b >> a % 32) + min(a & WORD, b & WORD),
    ),
    "narrow": (-32, narrow),
    "counts": (
        32,
        lambda a, b: (
            a.bit_count() + 64 * (32 - b.bit_length()) + int(f"{a:032b}"[::-1], 2) + (b & -b).bit_length()
        ),
    ),
    "quotient": (32, lambda a, b: a // b + a % 7 + b // 1000),
    "signed_quotient": (
        -32,
        lambda a, b: truncated(a, b) * 3 + remainder(a, b) + truncated(a, 5) + remainder(b, 16),
    ),
    "wide_sums": (64, lambda a, b: a * b - (b << 4) + a + (a > b) + (a * b >> 64)),
    "wide_shifts": (-64, lambda a, b: a >> b % 64 ^ (a & PAIR) >> a % 64 ^ b << a % 64 ^ min(a, b)),
    "wide_quotient": (-64, truncated),
}


def has_value(name, x, y, expected, spread, chosen):
    paths = run(name, 64, arguments={0: 0x1000, 1: x, 2: y, 3: expected, 4: spread, 5: chosen})
    assert not paths.assumptions
    return bool(executed(name, "STG", paths.warps[chosen // 32]))


@pytest.mark.parametrize("name", FORMULAS)
def test_integer_formulas_have_their_values(name):
    (width, formula), chance = FORMULAS[name], random.Random(name)
    bits, ones = abs(width), (1 << abs(width)) - 1
    for trial in range(6):
        x, y = (chance.choice([1, -1]) * chance.getrandbits(chance.randint(8, bits)) & ones for _ in "xy")
        spread, chosen = chance.getrandbits(chance.randint(1, bits)) * (trial % 2), chance.randrange(64)
        a, b = (each & ones for each in (x + spread * chosen, y ^ spread * chosen))
        expected = formula(signed(a, bits), signed(b, bits)) if width < 0 else formula(a, b)
        assert has_value(name, x, y, expected & ones, spread, chosen), (a, b)
    assert not has_value(name, x, y, expected + 1 & ones, spread, chosen)


@pytest.mark.parametrize("chosen", [0, 6, 13, 33, 63])
def test_shuffles_and_votes_see_the_other_lanes(chosen):
    first, lane = chosen // 32 * 32, chosen % 32
    a, b = (
        [each(3 * thread) for thread in range(first, first + 32)] for each in ((10).__add__, (77).__xor__)
    )
    shuffled = a[lane ^ 5] + b[lane + 3 if lane % 8 < 5 else lane] + a[9] + a[lane - 2 if lane >= 2 else lane]
    ballot = sum(value % 2 << place for place, value in enumerate(a))
    assert has_value("exchanges", 10, 77, shuffled + ballot & WORD, 3, chosen)


def test_a_loop_that_the_compiler_unrolled_does_each_turn_once():
    for turns in (0, 1, 3, 4, 13, 16, 47):
        assert counts("unrolled", "FFMA", arguments={1: turns}) == [turns]


def test_warps_make_different_numbers_of_turns():
    assert counts("strided", "STG", threads=96, arguments={1: 96 * 2 + 40}) == [3, 3, 2]


@pytest.mark.parametrize("name", ["unrolled", "strided", "between_pointers", "from_one_pointer"])
def test_no_count_is_invented_from_missing_arguments(name):
    with pytest.raises(
        PushtraceError, match=r"counts? of the loops? from (0x\w+) .* `--loop \1=N`, `--loop N`"
    ):
        run(name)


def test_one_given_pointer_says_nothing_of_another():
    with pytest.raises(PushtraceError, match="count of the loop"):
        run("between_pointers", arguments={0: 0x1000})
    across_words = {0: 0x7_FFFF_FF00, 1: 0x8_0000_0180}
    assert counts("between_pointers", "STG", arguments=across_words) == [5]


def test_offsets_from_one_unknown_pointer_can_be_compared():
    assert counts("from_one_pointer", "STG", arguments={1: 100}) == [4]


def test_lanes_leave_a_loop_in_turn_and_meet_after_it():
    first, second = run("triangle", 64).warps.values()
    assert [len(executed("triangle", "STG", steps)) for steps in (first, second)] == [3 + 1, 7 + 1]
    assert len(executed("triangle", "EXIT", first)) == 1


def test_a_strided_reduction_conflicts_more_in_each_round():
    warps = run("reduce", 256).warps
    stores = [[step.wavefronts for step in executed("reduce", "STS", warps[each])[1:]] for each in (0, 1, 4)]
    assert stores == [[2, 4, 8, 8, 8, 4, 2, 1], [2, 4], []]


def test_an_unknown_base_keeps_the_stride_but_an_unknown_pitch_is_assumed():
    def packets(paths):
        return [executed("column", opcode, paths.warps[0])[0].packets for opcode in ("LDG", "STG")]

    paths = run("column")
    assert packets(paths) == [4, 10]
    assert any("taken to be coalesced" in each for each in paths.assumptions)
    assert packets(run("column", arguments={2: 64, 3: 8})) == [64, 11]


def test_slow_paths_are_passed_unless_asked_for():
    assert counts("slow_paths", "CALL") == [0]
    assert counts("sine", "LDG") == [1]
    code = kernels()["slow_paths"].instructions
    steps = run("slow_paths").warps[0]
    branch = code[executed("slow_paths", "BRA", steps)[0].position].offset
    slow = run("slow_paths", branches={branch: False}).warps[0]
    assert [len(executed("slow_paths", opcode, slow)) for opcode in ("CALL", "RET", "STG")] == [1, 1, 2]


def test_a_jump_table_is_followed_for_each_lane():
    code = kernels()["table"].instructions
    stores = [
        sorted(code[step.position].text.partition(".64")[2][:4] for step in executed("table", "STG", steps))
        for steps in run("table", 64, arguments={1: 1}).warps.values()
    ]
    assert stores == [["+0x4", "+0x8"], ["+0xc", "], R"]]
    with pytest.raises(PushtraceError, match=r"target of `BRX .* is unknown"):
        run("table")


@pytest.mark.parametrize(
    ("arguments", "message"), [({2: 0}, "no parameter 2: give 0 to 1"), ({1: 1 << 32}, "value of 32 bits")]
)
def test_an_argument_must_fit(arguments, message):
    with pytest.raises(PushtraceError, match=message):
        run("unrolled", arguments=arguments)

"""The results that depend on what other warps or blocks do, or on what a thread has spilled."""

import numpy as np

from pushtrace.sass.access import floats
from pushtrace.sass.ir.syntax import Kind, Syntax
from pushtrace.sass.predict.paths.accesses import words_moved
from pushtrace.sass.predict.paths.blocks import OFFSET_MASK
from pushtrace.sass.predict.paths.cooperation import active_lanes, whole_address
from pushtrace.sass.predict.paths.slots import BLOCK, OUTCOME, STACK, STACK_WORDS
from pushtrace.sass.semantics import expressions as build
from pushtrace.sass.semantics import results
from pushtrace.sass.semantics.expressions import Expression
from pushtrace.sass.semantics.forms import Form, Outcome, Rules
from pushtrace.sass.semantics.sources import in_register, loaded_from, offset_in
from pushtrace.sass.semantics.values import (
    WORD,
    WORD_BYTES,
    Registers,
    Value,
    exact_lanes,
    narrowed,
    number_of,
    symbolic,
)

_ONE = build.constant(1)
_WIDEST_ACCESS = 4
_STACK_POINTER = "R1"
_LOW_HALF_FROM_FIRST = "0x7610"


def _known_word(address: Expression, word: int) -> Expression:
    unknown = loaded_from(address).evaluate

    def evaluate(registers: Registers) -> Value:
        known: dict[int, int] = registers[BLOCK].words
        where = address.evaluate(registers) if known else None
        if type(where) is int:
            found = known.get((where & OFFSET_MASK) + word * WORD_BYTES)
            return unknown(registers) if found is None else found
        if exact_lanes(where) is False:
            return unknown(registers)
        offsets = (number_of(where) & OFFSET_MASK) + word * WORD_BYTES
        words = np.reshape([known.get(each, -1) for each in np.ravel(offsets).tolist()], np.shape(offsets))
        exact = narrowed((words >= 0) & exact_lanes(where))
        return unknown(registers) if exact is False else symbolic(abs(words), exact)

    return Expression(evaluate, address.reads | 1 << BLOCK)


def _load_shared(form: Form) -> Outcome:
    return [_known_word(whole_address(form.operands[0]), word) for word in range(_WIDEST_ACCESS)], []


def _take_ticket(form: Form) -> Outcome:
    """An addition by a single lane is how a block asks a scheduler's counter for its next work."""
    address, step = whole_address(form.operands[0]), form.numbers[1] if "ADD" in form.modifiers else _ONE
    guard = results.guard_of(form.syntax)

    def evaluate(registers: Registers) -> Value:
        values = [number_of(address.evaluate(registers)), step.evaluate(registers)]
        lanes = [lane for warp in active_lanes(registers, guard, values) for lane in warp]
        if len(lanes) != 1 or None in lanes[0]:
            return None
        where, added = lanes[0]
        return registers[BLOCK].cluster.ticket(where) * added & WORD

    return [build.built(evaluate, [address, step, guard, build.in_slot(BLOCK)])], []


def _outcome(_form: Form) -> Outcome:
    return [build.UNKNOWN, build.in_slot(OUTCOME)], [build.in_slot(OUTCOME)]


def _stack_slots(syntax: Syntax) -> range:
    """Return the slots that an `STL` or `LDL` of whole words at a fixed place in the frame stands for."""
    if not {"LU", "64", "128"}.issuperset(syntax.modifiers):
        return range(0)
    address = next(each for each in syntax.operands if each.kind is Kind.ADDRESS)
    first, count = offset_in(address) // WORD_BYTES, words_moved(syntax)
    is_fixed = [str(each.register) for each in address.mentions] == [_STACK_POINTER]
    return (
        range(STACK + first, STACK + first + count)
        if is_fixed and 0 <= first <= STACK_WORDS - count
        else range(0)
    )


def spills(syntax: Syntax) -> dict[int, Expression]:
    """Return the new value of each slot of the stack that the instruction writes."""
    return {
        slot: build.select_number(
            results.guard_of(syntax), in_register(syntax.operands[-1].register, word), build.in_slot(slot)
        )
        for word, slot in enumerate(_stack_slots(syntax) if syntax.opcode == "STL" else ())
    }


def _reload(form: Form) -> Outcome:
    return [build.in_slot(slot) for slot in _stack_slots(form.syntax)], []


def _zero_where_unknown(value: Value) -> Value:
    exact = exact_lanes(value)
    return value if exact is True else 0 if exact is False else np.where(exact, number_of(value), 0)


def _permute(form: Form) -> Outcome:
    """The compiler sets a 16-bit flag by replacing a register's low half, although the high half is unset."""
    low, selectors, kept = form.operands
    (permuted,), _ = results.RULES["PRMT"][0](form)
    if (low.text, selectors.text, kept.text) != ("RZ", _LOW_HALF_FROM_FIRST, form.results[0].text):
        return [permuted], []
    return [build.on_values(_zero_where_unknown, permuted)], []


RICH_RULES: Rules = results.RULES | floats.RULES | {"LDL": (_reload, "LU 64 128"), "PRMT": (_permute, "")}
"""These follow floats and spills too. Few kernels without a real launch's arguments gain from that."""
COOPERATIVE_RULES: Rules = RICH_RULES | {
    "ATOMG": (_take_ticket, "E ADD INC STRONG GPU SYS"),
    "LDS": (_load_shared, "64 128"),
    "SYNCS": (_outcome, "ARRIVE PHASECHK TRANS64 TRYWAIT A1T0 ART0"),
    "USETMAXREG": (lambda _: ([], [build.TRUE]), "TRY_ALLOC CTAPOOL"),
}

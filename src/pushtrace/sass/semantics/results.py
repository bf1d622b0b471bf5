"""What an instruction writes, as an expression for each register."""

import contextlib

from pushtrace.sass.ir.operation import GENERAL_REGISTERS, PREDICATES, Operation, members
from pushtrace.sass.ir.syntax import Kind, Syntax
from pushtrace.sass.semantics import arithmetic, bits, cross_lane, floats, predicates
from pushtrace.sass.semantics import expressions as build
from pushtrace.sass.semantics.expressions import Expression
from pushtrace.sass.semantics.forms import Form, Outcome, Rules
from pushtrace.sass.semantics.sources import (
    NotEvaluated,
    Sources,
    address_of,
    loaded_from,
    predicate,
    slot_of,
)
from pushtrace.sass.semantics.values import unknown_uniform

_WORDS_IN_A_LOAD = 4
RULES: Rules = arithmetic.RULES | bits.RULES | cross_lane.RULES | floats.RULES | predicates.RULES
_UNKNOWN_UNIFORM = Expression(lambda _: unknown_uniform())


def guard_of(syntax: Syntax) -> Expression:
    return predicate(syntax.guard) if syntax.guard else build.TRUE


def _outcome(form: Form, rules: Rules) -> Outcome:
    opcode = form.syntax.opcode
    if opcode in ("LDG", "LDS") and opcode not in rules:
        return [loaded_from(address_of(form.operands[0]))] * _WORDS_IN_A_LOAD, []
    # An instruction of the uniform unit means what its twin does.
    rule, understood = rules.get(opcode) or rules[opcode.removeprefix("U")]
    if not set(understood.split()).issuperset(form.modifiers):
        raise NotEvaluated
    return rule(form)


def unguarded_results(operation: Operation, sources: Sources, rules: Rules = RULES) -> dict[int, Expression]:
    """Return the new value of each slot that the operation writes, where the rules tell it."""
    # Operands that fit no rule are as good as an opcode that has none.
    with contextlib.suppress(NotEvaluated, LookupError, ValueError, TypeError, OverflowError):
        form = Form(operation.syntax, sources)
        words, flags = _outcome(form, rules)
        named = [slot_of(each.register) for each in form.results if each.kind is Kind.PREDICATE]
        results = dict(zip(named or members(operation.writes & PREDICATES), flags, strict=False))
        return results | dict(zip(members(operation.writes & ~PREDICATES), words, strict=False))
    return {}


def assignments(operation: Operation, sources: Sources, rules: Rules = RULES) -> dict[int, Expression]:
    """Return the new value of each slot that the operation writes, with its guard applied.

    Evaluate them all before storing any.
    """
    results = unguarded_results(operation, sources, rules)
    guard, guarded = guard_of(operation.syntax), {}
    if operation.syntax.opcode == "R2UR" and operation.syntax.guard:
        guard = cross_lane.in_any_lane(guard)  # One lane is enough to write the whole warp's register.
    for slot in members(operation.writes):
        is_predicate, is_general = PREDICATES >> slot & 1, GENERAL_REGISTERS >> slot & 1
        value = results.get(slot, build.UNKNOWN if is_predicate or is_general else _UNKNOWN_UNIFORM)
        select = build.select_predicate if is_predicate else build.select_number
        guarded[slot] = select(guard, value, build.in_slot(slot))
    return guarded

"""Learns forms until they reproduce the samples: what comes out wrong in one round is a seed of the next."""

import contextlib
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from pushtrace.sass.asm.encoder import Encoder, Request
from pushtrace.sass.asm.forms import Form, UnfitError, by_shape, is_nan, words_with
from pushtrace.sass.asm.pattern import Pattern, pattern_of
from pushtrace.sass.cubin.control import CONTROL_MASK, INSTRUCTION_BYTES, control_of, with_control
from pushtrace.sass.cubin.disassembly import disassemble_words
from tools.encodings.probes import OPCODE_MASK, Reading, learn_forms, neighbours, read

_DERIVING_ROUNDS = 3


class Sample(NamedTuple):
    word: int
    request: Request
    pattern: Pattern


class Solution(NamedTuple):
    forms: list[Form]
    refused: list[Sample]
    wrong: list[tuple[Sample, int]]


def _plain(word: int) -> int:
    """nvdisasm shows reuse only without yield, and the probes set it themselves."""
    return with_control(word, control_of(word)._replace(stall=1, yields=False, reuse=0))


def _samples(words: Sequence[int]) -> list[Sample]:
    samples = []
    for index, (word, text) in enumerate(zip(words, disassemble_words(words), strict=True)):
        if text and not any(map(is_nan, (pattern := pattern_of(text)).numbers)):
            samples.append(Sample(word, Request(text, control_of(word), index * INSTRUCTION_BYTES), pattern))
    return samples


def _is_plain_variant(shape: str, of: str) -> bool:
    """Whether a shape is worth deriving from another.

    One that hides a register is not, since what the compiler would leave in its bits is not known. Nor is one
    that reads a constant in place, which the compiler for sm_90 avoids.
    """
    is_same_opcode = shape.partition(" ")[0] == of.partition(" ")[0]
    registers, were = (len(re.findall(r"\bU?[RP]\b", each)) for each in (shape, of))
    keeps_registers = shape.count(",") >= of.count(",") or registers >= were
    return shape == of or (is_same_opcode and keeps_registers and not re.search(r" cx?\[", shape))


def _without_numbers(sample: Sample, forms: Sequence[Form]) -> int | None:
    """Return the sample's word with its numbers 0, so that none is left in another form's unused bits."""
    for word, form in words_with(forms, sample.pattern.marks):
        with contextlib.suppress(UnfitError):
            if (
                word ^ form.number_bits(sample.pattern.numbers, sample.request.offset)
                == sample.word & ~CONTROL_MASK
            ):
                return word
    return None


def _derived(
    forms: Sequence[Form],
    samples: Sequence[Sample],
    compiled: Mapping[int, list[int]],
    report: Callable[[str], None],
) -> list[Form]:
    """Learn the forms that are one step from a compiled instruction, such as an optional operand."""
    known = by_shape(forms)
    starts: dict[tuple[str, tuple[str, ...]], int] = {}
    for sample in samples:
        shape, _, marks = sample.pattern
        key = shape, tuple(mark for mark in marks if mark.startswith(".") or "=" in mark)
        if key not in starts and (word := _without_numbers(sample, known.get(shape, ()))):
            starts[key] = word
    steps = {step: shape for (shape, _), word in starts.items() for step in neighbours(word)}
    left: dict[int, Reading] = {
        word: reading
        for (word, shape), reading in zip(steps.items(), read(list(steps)), strict=True)
        if reading and _is_plain_variant(reading.pattern.shape, shape)
    }
    derived: list[Form] = []
    for _ in range(_DERIVING_ROUNDS):
        known = by_shape([*forms, *derived])
        is_known = functools.cache(
            lambda shape, marks, known=known: bool(words_with(known.get(shape, ()), marks))
        )
        left = {
            word: each for word, each in left.items() if not is_known(each.pattern.shape, each.pattern.marks)
        }
        report(f"{len(derived):,} derived forms leave {len(left):,} of {len(steps):,} neighbours")
        # The word with the fewest bits set has the least that was left behind by the form it came from.
        # Of equals the first is taken: two optional operands print alike, and the compiler fills the first.
        by_bits = sorted(left, key=int.bit_count)[::-1]
        seeds = {(left[word].pattern.shape, word & OPCODE_MASK): word for word in by_bits}
        for word in seeds.values():
            del left[word]
        derived += (form._replace(is_compiled=False) for form in learn_forms(seeds.values(), compiled))
    return derived


def solve(words: Sequence[int], report: Callable[[str], None]) -> Solution:
    samples = _samples(list(dict.fromkeys(map(_plain, words))))
    samples.sort(key=lambda sample: len(sample.pattern.marks))
    compiled: dict[int, list[int]] = {}
    for sample in samples:
        compiled.setdefault(sample.word & OPCODE_MASK, []).append(sample.word)
    forms: list[Form] = []
    outcomes: dict[Sample, int | None] = dict.fromkeys(samples)
    tried: set[int] = set()
    while True:
        failed = {sample: word for sample, word in outcomes.items() if word != sample.word}
        report(f"{len(forms):,} forms leave {len(failed):,} of {len(samples):,} samples")
        seeds: dict[tuple[str, int], int] = {}
        for sample in failed:
            if sample.word not in tried:
                seeds.setdefault((sample.pattern.shape, sample.word & OPCODE_MASK), sample.word)
        tried.update(seeds.values())
        new = [form for form in learn_forms(seeds.values(), compiled) if form not in forms]
        if not new:
            forms += _derived(forms, samples, compiled, report)
            return Solution(
                sorted(forms, key=lambda form: form.shape),
                [sample for sample, word in failed.items() if word is None],
                [(sample, word) for sample, word in failed.items() if word is not None],
            )
        forms += new
        shapes = {form.shape for form in new}
        affected = [sample for sample in samples if sample.pattern.shape in shapes]
        results = Encoder(forms).encode([sample.request for sample in affected])
        for sample, result in zip(affected, results, strict=True):
            outcomes[sample] = result if isinstance(result, int) else None

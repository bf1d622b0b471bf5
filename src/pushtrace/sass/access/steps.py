"""Turns an instruction's text into a step that can be evaluated, by filling in its template."""

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

from pushtrace.sass.access.sites import Site
from pushtrace.sass.access.stack import STACK
from pushtrace.sass.access.templates import Meaning, Place, pattern_of
from pushtrace.sass.semantics.values import WORD, WORD_BITS, Registers, Value

_CACHED_TEXTS = 1 << 16


class Result(NamedTuple):
    slot: int
    evaluate: Callable[[Registers], Value]
    operands: list[int]
    """The slots, other than predicates, that the value is computed from."""
    is_predicate: bool
    is_uniform: bool


class Step(NamedTuple):
    """An instruction, with the results that are needed. Its expressions read its template's slots."""

    inputs: list[tuple[int, int]]
    """Each of those slots, with the one from which it must be filled first."""
    numbers: list[tuple[int, int]]
    """The others, with their values."""
    meaning: Meaning
    results: list[Result]
    site: Site | None
    """Each instruction has its own, since sites are told apart by their identity."""
    address: list[int]
    """The slots that the address of its site is computed from."""
    offset: int
    """Of its address in local memory."""
    words: list[int | None]
    """The slot of each word that it loads from local memory or stores there, if it has one."""


class Statement:
    """An instruction, as a template and the registers that fill it."""

    __slots__ = ("_firsts", "_pattern", "_reads", "_registers", "is_access", "keeps_old_values", "writes")

    def __init__(self, text: str | None) -> None:
        self._pattern, self._registers = (template, bases, _, _), registers = pattern_of(text)
        self._reads: dict[int, int] = {}
        self._firsts: list[int] = []
        """The first slot of each mention, once the instruction has turned out to matter."""
        self.is_access = template.is_access
        self.keeps_old_values = bool(template.stored) or not template.meaning.guard.fixed
        self.writes = STACK if template.stored else 0
        for index, offset in template.writes:
            self.writes |= 1 << bases[index] + int(registers[index]) + offset

    def _places_read(self, firsts: list[int], needed: int) -> list[tuple[int, Place]]:
        template = self._pattern.template
        places = template.reads
        for (index, offset), output in zip(template.writes, template.outputs if needed else (), strict=False):
            if needed >> firsts[index] + offset & 1:
                places = places + output.reads
        return places

    def reads(self, needed: int) -> int:
        """Return the slots on which its site and the needed results depend."""
        if (slots := self._reads.get(needed)) is None:
            firsts = self._firsts = list(map(operator.add, self._pattern.bases, map(int, self._registers)))
            slots = STACK if self._pattern.template.meaning.stack else 0
            for _, (index, offset) in self._places_read(firsts, needed):
                if index < len(firsts):
                    slots |= 1 << firsts[index] + offset
            self._reads[needed] = slots
        return slots

    def step(self, needed: int) -> Step:
        """Return the step that has only the needed results. It needs `reads` first."""
        (template, _, values, site_offset), firsts = self._pattern, self._firsts
        count, inputs, numbers, results = len(firsts), [], [], []
        for own, (index, offset) in dict(self._places_read(firsts, needed) + template.constant_reads).items():
            if index < count:
                inputs.append((own, firsts[index] + offset))
            else:
                numbers.append((own, values[index - count] >> WORD_BITS * offset & WORD))
        for (index, offset), output in zip(template.writes, template.outputs if needed else (), strict=False):
            if needed >> (slot := firsts[index] + offset) & 1:
                operands = [firsts[index] + offset for index, offset in output.operands if index < count]
                results.append(
                    Result(slot, output.value.evaluate, operands, output.is_predicate, output.is_uniform)
                )
        address = []
        if site := template.meaning.site:
            site = site._replace(
                may_be_data=site.may_be_data and not needed, offset=site.offset + site_offset
            )
            address = [firsts[index] + offset for index, offset in template.address]
        words: list[int | None] = []
        if template.meaning.stack:
            stored = [places[0][1] if places else None for places in template.stored]
            words = [place and firsts[place[0]] + place[1] for place in stored or template.writes]
        return Step(inputs, numbers, template.meaning, results, site, address, site_offset, words)


statement_of = functools.lru_cache(_CACHED_TEXTS)(Statement)

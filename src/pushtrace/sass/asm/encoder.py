"""Encodes instructions. The table of forms gives candidate words, and nvdisasm verifies them."""

import difflib
import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pushtrace.sass.asm.forms import Form, UnfitError, by_shape, is_nan, words_with
from pushtrace.sass.asm.pattern import Pattern, pattern_of
from pushtrace.sass.cubin.control import CONTROL_SHIFT, INSTRUCTION_BYTES, Control
from pushtrace.sass.cubin.disassembly import disassemble_words

_MOST_CANDIDATES = 12
_LONGEST_TEXT = 200
_SHAPES_SHOWN = 4
_OR_RAW = "or give its bits with .word"


class Request(NamedTuple):
    text: str
    control: Control
    offset: int


class Refusal(NamedTuple):
    reason: str
    """With its cure."""


class _Candidate(NamedTuple):
    word: int
    form: Form
    wanted: Pattern


class Encoder:
    def __init__(self, forms: Iterable[Form]) -> None:
        self._forms = by_shape(forms)
        self._marked = functools.cache(lambda shape, marks: words_with(self._forms.get(shape, ()), marks))

    def encode(self, requests: Sequence[Request]) -> list[int | Refusal]:
        """Return a word for each request that nvdisasm reads back as that request, or a refusal."""
        proposals = list(map(self._propose, requests))
        results: dict[int, int | Refusal] = {
            index: each for index, each in enumerate(proposals) if isinstance(each, Refusal)
        }
        # The likeliest candidate is nearly always right, so the others wait for a second batch.
        for batch in (slice(1), slice(1, _MOST_CANDIDATES)):
            trials = [
                (index, candidate)
                for index, candidates in enumerate(proposals)
                if isinstance(candidates, list) and not isinstance(results.get(index), int)
                for candidate in candidates[batch]
            ]
            texts = disassemble_words([candidate.word for _, candidate in trials])
            for place, ((index, candidate), text) in enumerate(zip(trials, texts, strict=True)):
                if isinstance(results.get(index), int):
                    continue
                if text and _reads_as(text, place * INSTRUCTION_BYTES, candidate, requests[index]):
                    results[index] = candidate.word
                else:
                    results.setdefault(index, _misread(text))
        return [results[index] for index in range(len(requests))]

    def _propose(self, request: Request) -> list[_Candidate] | Refusal:
        if len(request.text) > _LONGEST_TEXT:
            return Refusal(f"no instruction has over {_LONGEST_TEXT} characters: write one a line")
        try:
            wanted = pattern_of(request.text)
        except ValueError as error:
            return Refusal(f"{error}: write it as `sass show` does")
        if any(map(is_nan, wanted.numbers)):
            return Refusal("NAN does not say which of many it is: write its bits, such as 0x7fffffff")
        if request.control.yields and wanted != wanted.without_reuse():
            return Refusal(".reuse does not go with y: leave out one of them")
        control = request.control.bits() << CONTROL_SHIFT
        candidates, unfit = [], None
        for word, form in self._marked(wanted.shape, wanted.marks):
            try:
                word ^= form.number_bits(wanted.numbers, request.offset)
            except UnfitError as error:
                unfit = unfit or error
            else:
                candidates.append(_Candidate(word | control, form, wanted))
        if unfit and not candidates:
            what = f"register number {unfit}" if isinstance(unfit.args[0], int) else str(unfit)
            return Refusal(f"{what} does not fit its field: check its range, type and alignment")
        return candidates or self._unknown(wanted)

    def _unknown(self, wanted: Pattern) -> Refusal:
        opcode = _opcode(wanted.shape)
        shapes = [shape for shape in self._forms if _opcode(shape) == opcode]
        if not shapes:
            close = difflib.get_close_matches(opcode, set(map(_opcode, self._forms)), 1)
            cure = f"write {close[0]} if you meant that" if close else "correct it"
            return Refusal(f"{opcode} is not a known instruction: {cure}, {_OR_RAW}")
        if wanted.shape not in shapes:
            close = difflib.get_close_matches(wanted.shape, shapes, _SHAPES_SHOWN, cutoff=0)
            listed = " or ".join(f"`{shape}`" for shape in close)
            return Refusal(f"`{wanted.shape}` is not a known form: use {listed}, {_OR_RAW}")
        known = {mark for form in self._forms[wanted.shape] for mark in _marks_in(form)}
        if strange := [mark.lstrip("0123456789=") or mark for mark in wanted.marks if mark not in known]:
            return Refusal(f"`{wanted.shape}` is not known with {strange[0]} there: correct it, {_OR_RAW}")
        return Refusal(f"{opcode} is not known with just these modifiers: add or remove one, {_OR_RAW}")


def _opcode(shape: str) -> str:
    return shape.partition(" ")[0]


def _marks_in(form: Form) -> set[str]:
    return set(form.marks).union(*(marks for choice in form.choices for _, marks in choice.options))


def _misread(text: str | None) -> Refusal:
    if text is None:
        return Refusal(
            "nvdisasm rejects this encoding: check its registers' alignment and its control fields"
        )
    return Refusal(f"its encoding reads back as `{' '.join(text.split())}`: write that, {_OR_RAW}")


def _reads_as(text: str, offset: int, candidate: _Candidate, request: Request) -> bool:
    """Whether `text`, which nvdisasm printed at `offset`, means what was asked for."""
    if text == request.text and "0x" not in text:
        return True
    if _has_uniform_guard(text) != _has_uniform_guard(request.text):
        return False
    try:
        printed, wanted = pattern_of(text), candidate.wanted
        if request.control.reuse:
            printed, wanted = printed.without_reuse(), wanted.without_reuse()
        if (printed.shape, printed.marks) != (wanted.shape, wanted.marks):
            return False
        numbers = zip(candidate.form.fields, printed.numbers, wanted.numbers, strict=True)
        return all(
            # A NaN was asked for by its bits, which nvdisasm does not print.
            str(asked).startswith("0x")
            if is_nan(seen)
            else field.bits(seen, offset) == field.bits(asked, request.offset)
            for field, seen, asked in numbers
        )
    except ValueError:
        return False


def _has_uniform_guard(text: str) -> bool:
    """The opcode decides which file the guard's number is in."""
    return text.startswith(("@UP", "@!UP"))

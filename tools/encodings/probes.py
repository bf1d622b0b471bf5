"""Learns a form from one compiled instruction, by changing its bits and asking nvdisasm what changed.

1. Flip each bit, and clear those that change only a number. This leaves an instruction with no operand of
   the original's, from which no flip reaches a NaN or a register that nvdisasm hides.
2. Flip each bit of that. A flip that changes one bit of one number places that bit of the field.
3. Flip pairs of the other bits that are near each other, or that each change a mark. Two whose effects do not
   add up belong to one choice.
4. Try every value of each choice.
"""

import functools
import itertools
import operator
from collections import Counter
from collections.abc import Collection, Generator, Iterable, Mapping, Sequence
from typing import NamedTuple

from pushtrace.sass.asm.forms import Choice, Field, Form, Notation, Run, UnfitError, is_nan, value_of
from pushtrace.sass.asm.pattern import Pattern, pattern_of
from pushtrace.sass.cubin.control import CONTROL_MASK, CONTROL_SHIFT, INSTRUCTION_BYTES, Control, set_bits
from pushtrace.sass.cubin.disassembly import disassemble_words

OPCODE_BITS = 12
OPCODE_MASK = (1 << OPCODE_BITS) - 1
REUSE_MASK = Control(reuse=0b111).bits() - Control().bits() << CONTROL_SHIFT
_PROBED_BITS = (*range(OPCODE_BITS, CONTROL_SHIFT), *set_bits(REUSE_MASK))
_OPERAND_KINDS = [kinds << 9 | uniform << 91 for uniform in range(2) for kinds in range(8)]
"""These bits say which sources are registers, uniform registers, numbers or constants."""
_CHANGES = sorted({*(1 << bit for bit in range(OPCODE_BITS, CONTROL_SHIFT)), *_OPERAND_KINDS} - {0})
_NEARBY = 3
_WIDEST_CHOICE = 10
_UNDEFINED = ("INVALID", "???")


class Reading(NamedTuple):
    pattern: Pattern
    offset: int


Readings = list[Reading | None]
# It yields words and is sent their readings, so that many inquiries can share each run of nvdisasm.
Inquiry = Generator[list[int], Readings, Form | None]


def read(words: Sequence[int]) -> Readings:
    return [_reading(text, index * INSTRUCTION_BYTES) for index, text in enumerate(disassemble_words(words))]


def _reading(text: str | None, offset: int) -> Reading | None:
    if text is None or any(sign in text for sign in _UNDEFINED):
        return None
    try:
        return Reading(pattern_of(text), offset)
    except ValueError:
        return None


def learn_forms(seeds: Iterable[int], compiled: Mapping[int, Collection[int]]) -> list[Form]:
    """`compiled` has words that a compiler emitted, by opcode."""
    inquiries = [_inquire(seed, compiled.get(seed & OPCODE_MASK, ())) for seed in seeds]
    questions = {inquiry: next(inquiry) for inquiry in inquiries}
    forms: dict[Inquiry, Form | None] = {}
    while questions:
        asked, questions = questions, {}
        answers = iter(read([word for words in asked.values() for word in words]))
        for inquiry, words in asked.items():
            try:
                questions[inquiry] = inquiry.send(list(itertools.islice(answers, len(words))))
            except StopIteration as end:
                forms[inquiry] = end.value
    return [form for inquiry in inquiries if (form := forms[inquiry])]


def neighbours(word: int) -> list[int]:
    """Return the word with each bit flipped, and with each other kind of source operand."""
    plain = word | Control().bits() << CONTROL_SHIFT
    return [plain ^ change for change in _CHANGES]


def _inquire(seed: int, compiled: Collection[int]) -> Inquiry:
    first, second, *flips = yield [seed, seed, *(seed ^ 1 << bit for bit in _PROBED_BITS)]
    if first is None or second is None:
        return None
    subject = _Subject(seed, first, second)
    blank = seed & ~sum({1 << bit for bit, _, _ in subject.number_changes(flips)})
    subject, flips = yield from _moved_to(blank, subject, flips)
    # nvdisasm hides BAR's thread count when it is 0, so its last set bit shows only beside another.
    if company := sum(1 << each.runs[0].place for each in subject.fields(flips) if each.runs and each.rest):
        subject, flips = yield from _moved_to(subject.word | company, subject, flips)
    fields = subject.fields(flips)

    taken = {place + step for field in fields for _, width, place in field.runs for step in range(width)}
    effects = {
        bit: subject.marks_in(flip) for bit, flip in zip(_PROBED_BITS, flips, strict=True) if bit not in taken
    }
    active = [bit for bit, marks in effects.items() if marks != subject.marks]
    modifying = {bit for bit in active if effects[bit] is not None}
    pairs = [
        (low, high)
        for low, high in itertools.combinations(effects, 2)
        if (high - low <= _NEARBY and (low in active or high in active)) or {low, high} <= modifying
    ]
    paired = yield [subject.word ^ 1 << low ^ 1 << high for low, high in pairs]
    masks = _choice_masks(
        subject.marks, effects, dict(zip(pairs, map(subject.marks_in, paired), strict=True))
    )

    settings = [(mask, bits) for mask in masks for bits in _subsets(mask)]
    readings = yield [subject.word & ~mask | bits for mask, bits in settings]
    outcomes: dict[int, dict[tuple[str, ...], list[int]]] = {mask: {} for mask in masks}
    for (mask, bits), reading in zip(settings, readings, strict=True):
        if (marks := subject.marks_in(reading)) is not None:
            outcomes[mask].setdefault(marks, []).append(bits)
    try:
        return subject.form(fields, [_choice(subject.word, mask, outcomes[mask], compiled) for mask in masks])
    except UnfitError:  # The fields do not hold even the seed's own numbers, so another seed must serve.
        return None


def _moved_to(
    word: int, subject: "_Subject", flips: Readings
) -> Generator[list[int], Readings, tuple["_Subject", Readings]]:
    """`word` and its flips, if it is the same instruction with other numbers."""
    first, second, *its_flips = yield [word, word, *(word ^ 1 << bit for bit in _PROBED_BITS)]
    if first and second and subject.differs_only_in_numbers(first):
        return _Subject(word, first, second), its_flips
    return subject, flips


class _Subject:
    """The instruction whose bits are flipped. Two readings at different offsets show which is a target."""

    def __init__(self, word: int, reading: Reading, elsewhere: Reading) -> None:
        self.word, self._reading, self.marks = word, reading, reading.pattern.marks
        numbers = zip(reading.pattern.numbers, elsewhere.pattern.numbers, strict=True)
        self._targets = [index for index, (here, there) in enumerate(numbers) if here != there]
        self._numbers = self._numbers_in(reading)

    def _numbers_in(self, reading: Reading) -> list[int | str]:
        numbers = list(reading.pattern.numbers)
        for index in self._targets:
            numbers[index] = value_of(numbers[index], Notation.TARGET, reading.offset)
        return numbers

    def differs_only_in_numbers(self, reading: Reading) -> bool:
        return (reading.pattern.shape, reading.pattern.marks) == (self._reading.pattern.shape, self.marks)

    def marks_in(self, reading: Reading | None) -> tuple[str, ...] | None:
        """None if anything but the marks has changed."""
        if reading is None or reading.pattern.shape != self._reading.pattern.shape:
            return None
        return reading.pattern.marks if self._numbers_in(reading) == self._numbers else None

    def number_changes(self, flips: Readings) -> list[tuple[int, int, int | str]]:
        """The bit, the index of the number that it changes, and what that becomes."""
        return [
            (bit, index, number)
            for bit, flip in zip(_PROBED_BITS, flips, strict=True)
            if flip and self.differs_only_in_numbers(flip)
            for index, number in enumerate(self._numbers_in(flip))
            if number != self._numbers[index]
        ]

    def fields(self, flips: Readings) -> tuple[Field, ...]:
        changes = self.number_changes(flips)
        fields = []
        for index, number in enumerate(self._numbers):
            flipped = {bit: becomes for bit, changed, becomes in changes if changed == index}
            if index in self._targets:
                notations = [Notation.TARGET]
            elif isinstance(number, int) or "0x" in number:
                notations = [Notation.UNSIGNED]
            else:
                notations = [Notation.F32, Notation.F64, Notation.F16]
            tried = [field for notation in notations if (field := _field(notation, number, flipped))]
            fields.append(max(tried, key=lambda field: field.covered.bit_count()))
        return tuple(fields)

    def form(self, fields: tuple[Field, ...], choices: Iterable[Choice]) -> Form:
        fixed, kept = Counter(self.marks), []
        for choice in choices:
            own = Counter(dict(choice.options)[self.word & choice.mask])
            # Two that claim the same mark are not independent.
            if len(choice.options) > 1 and own <= fixed:
                fixed -= own
                kept.append(choice)
        shape, base = self._reading.pattern.shape, self.word & ~CONTROL_MASK
        form = Form(shape, tuple(fixed.elements()), base, fields, tuple(kept))
        numbers = form.number_bits(self._reading.pattern.numbers, self._reading.offset)
        return form._replace(base=form.base ^ numbers)


def _field(notation: Notation, number: int | str, flipped: Mapping[int, int | str]) -> Field | None:
    try:
        value = value_of(number, notation, 0)
    except UnfitError:
        return None
    places = {}
    for place, becomes in flipped.items():
        try:
            change = 0 if is_nan(becomes) else value ^ value_of(becomes, notation, 0)
        except UnfitError:
            continue
        # Flipping a sign bit flips all that are above it too.
        if change.bit_count() == 1:
            places[change.bit_length() - 1] = place
            notation = Notation.SIGNED if change < 0 and notation is Notation.UNSIGNED else notation
    runs: list[Run] = []
    for low, place in sorted(places.items()):
        if runs and low - runs[-1].low == place - runs[-1].place == runs[-1].width:
            runs[-1] = runs[-1]._replace(width=runs[-1].width + 1)
        else:
            runs.append(Run(low, 1, place))
    if places and value < 0:
        value %= 2 << max(places)
    return Field(notation, tuple(runs), value & ~sum(1 << low for low in places))


def _choice_masks(
    marks: tuple[str, ...],
    effects: Mapping[int, tuple[str, ...] | None],
    paired: Mapping[tuple[int, int], tuple[str, ...] | None],
) -> list[int]:
    def change(after: tuple[str, ...]) -> Counter[str]:
        difference = Counter(after)
        difference.subtract(marks)
        return difference

    def adds_up(low: int, high: int, both: tuple[str, ...]) -> bool:
        one, other = effects[low], effects[high]
        if one is None or other is None:
            return False
        total = change(one)
        total.update(change(other))
        return total == change(both)

    changes = {bit: change(after) for bit, after in effects.items() if after not in (None, marks)}
    links = [1 << bit for bit in changes]
    links += [
        1 << low | 1 << high
        for (low, high), both in paired.items()
        if both is not None and not adds_up(low, high, both)
    ]
    # The parts of a split field are far apart, but each takes away the same mark.
    links += [
        1 << low | 1 << high
        for low, high in itertools.combinations(changes, 2)
        if -changes[low] & -changes[high]
    ]
    # From some values of a field, such as 4D, every flip of its highest bit is undefined.
    links += [0b11 << bit for bit in changes if effects.get(bit + 1, marks) is None]
    masks: list[int] = []
    for link in links:
        joined = functools.reduce(operator.or_, (mask for mask in masks if mask & link), link)
        if joined.bit_count() <= _WIDEST_CHOICE:
            masks = [*(mask for mask in masks if not mask & link), joined]
    return sorted(masks)


def _subsets(mask: int) -> list[int]:
    return list(map(sum, itertools.product(*((0, 1 << bit) for bit in reversed(set_bits(mask))))))


def _choice(
    word: int, mask: int, outcomes: Mapping[tuple[str, ...], list[int]], compiled: Collection[int]
) -> Choice:
    """Where several values print alike, only the compiler can say which is meant."""
    common = functools.reduce(operator.and_, map(Counter, outcomes))
    emitted = {each & mask for each in compiled}
    options = []
    for marks, alike in outcomes.items():
        if word & mask in alike:
            alike = [word & mask]
        elif len(alike) > 1:
            alike = [bits for bits in alike if bits in emitted]
        if len(alike) == 1:
            options.append((alike[0], tuple((Counter(marks) - common).elements())))
    return Choice(mask, tuple(sorted(options)))

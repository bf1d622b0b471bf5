"""How the commands of two paired calls differ."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from pushtrace.hw.classes import methods_of
from pushtrace.hw.packets import words_of
from pushtrace.hw.qmd import Qmd
from pushtrace.verbs.diff.actions import Action, Value
from pushtrace.verbs.diff.align import pair_up
from pushtrace.verbs.diff.methods import Written
from pushtrace.verbs.diff.sends import Segment, Sent

Aspect = Literal["call", "traffic", "operations", "operation", "qmd", "method", "methods", "order"]
"""In the order in which they are shown."""
COUNTED: frozenset[Aspect] = frozenset({"traffic", "operations", "methods"})
"""The others are values."""

_SHOWN_BY_LAUNCH = ("GRID_", "CTA_RASTER_", "CTA_THREAD_DIMENSION", "REGISTER_COUNT", "SHARED_MEMORY_SIZE")
_NOUNS = {
    "launch": "launches",
    "copy": "copies",
    "fill": "fills",
    "upload": "code uploads",
    "write": "driver writes",
}
_ACTION_KEYS = (
    lambda action: action,
    lambda action: (action.op, action.kernel, action.request),
    lambda action: (_label(action), action.kernel),
    lambda action: (action.op, action.kernel),
    lambda action: (action.op, action.request),
    lambda action: action.op,
)


class Difference(NamedTuple):
    aspect: Aspect
    name: str
    a: Value
    b: Value
    kernel: str | None = None


def differences(a: Sent, b: Sent) -> list[Difference]:
    found = [*_of_call(a, b), *_of_traffic(a, b), *_of_actions(a.actions, b.actions)]
    methods = list(_of_methods(_written(a), _written(b)))
    # The number of empty QMDs follows from the methods that schedule them, so it is only a last resort.
    found += (each for each in _of_empty_qmds(a.segments, b.segments) if each.aspect == "qmd" or not methods)
    found += methods
    if not found and a.content != b.content:
        found.append(Difference("order", "the same commands, in another order", None, None))
    return found


def of_unpaired(a: Sent, b: Sent) -> list[Difference]:
    """Return the differences for a call that only one side has. The other argument is empty."""
    return [*_of_traffic(a, b), *_of_actions(a.actions, b.actions)]


def _written(sent: Sent) -> list[Written]:
    return [written for segment in sent.segments for written in segment.methods.written]


def _of_call(a: Sent, b: Sent) -> Iterator[Difference]:
    if a.api != b.api:
        yield Difference("call", "api", a.api, b.api)
    elif a.kernel != b.kernel and not any(action.kernel for action in a.actions):
        yield Difference("call", "kernel", a.kernel, b.kernel)
    for (name, x), (_, y) in zip(a.facts, b.facts, strict=True):
        if x != y:
            yield Difference("call", name, x, y)


def _of_traffic(a: Sent, b: Sent) -> Iterator[Difference]:
    counts = {"doorbells": (a.doorbells, b.doorbells), "entries": (len(a.segments), len(b.segments))}
    counts = ({} if a.is_bare or b.is_bare else counts) | {"bytes": (a.size, b.size)}
    return (Difference("traffic", name, x, y) for name, (x, y) in counts.items() if x != y)


def _label(action: Action) -> str:
    engine, noun = dict(action.execution).get("engine"), _NOUNS.get(action.op, f"{action.op} operations")
    return f"{'inline' if engine == 'inline' else 'copy-engine'} {noun}" if engine else noun


def _of_actions(a: Sequence[Action], b: Sequence[Action]) -> Iterator[Difference]:
    pairs, only_a, only_b = pair_up(a, b, _ACTION_KEYS)
    for x, y in pairs:
        if x != y:
            yield from _of_action(x, y)
    counts_a, counts_b = Counter(map(_label, a)), Counter(map(_label, b))
    for label, kernel in dict.fromkeys((_label(action), action.kernel) for action in only_a + only_b):
        yield Difference("operations", label, counts_a[label], counts_b[label], kernel)


def _of_action(a: Action, b: Action) -> Iterator[Difference]:
    kernel = b.kernel or a.kernel
    if a.kernel != b.kernel:
        yield Difference("operation", f"{a.op} kernel", a.kernel, b.kernel)
    changed = [
        (name, x, y)
        for (name, x), (_, y) in zip(a.request + a.execution, b.request + b.execution, strict=True)
        if x != y
    ]
    yield from (Difference("operation", f"{a.op} {name}", x, y, kernel) for name, x, y in changed)
    is_another_kernel = a.kernel and b.kernel and a.kernel != b.kernel
    if a.qmd and b.qmd and not is_another_kernel:
        for name, x, y in _of_fields(a.qmd, b.qmd):
            if not (changed and name.startswith(_SHOWN_BY_LAUNCH)):
                yield Difference("qmd", name, x, y, kernel)


def _of_fields(a: Qmd, b: Qmd) -> Iterator[tuple[str, Value, Value]]:
    if a.version != b.version:
        yield "version", a.version, b.version
    elif a != b:
        fields_a, fields_b = a.fields, b.fields
        for name in fields_a | fields_b:
            if (x := fields_a.get(name, 0)) != (y := fields_b.get(name, 0)):
                yield name, x, y


def _of_empty_qmds(a: Sequence[Segment], b: Sequence[Segment]) -> Iterator[Difference]:
    qmds_a, qmds_b = ([qmd for segment in side for qmd in segment.empty_qmds] for side in (a, b))
    pairs, only_a, only_b = pair_up(qmds_a, qmds_b, (lambda qmd: qmd, lambda qmd: qmd.type))
    if only_a or only_b:
        yield Difference("operations", "empty QMDs", len(qmds_a), len(qmds_b))
    for pair in pairs:
        yield from (Difference("qmd", f"{name} of the empty QMD", x, y) for name, x, y in _of_fields(*pair))


def _of_methods(a: Sequence[Written], b: Sequence[Written]) -> Iterator[Difference]:
    uses: dict[str, tuple[list[Written], list[Written]]] = defaultdict(lambda: ([], []))
    for index, side in enumerate((a, b)):
        for written in side:
            uses[written.name][index].append(written)
    for name, (uses_a, uses_b) in uses.items():
        if len(uses_a) != len(uses_b):
            yield Difference("methods", name, len(uses_a), len(uses_b))
        _, only_a, only_b = pair_up(uses_a, uses_b, [lambda written: written.data or b""])
        for x, y in zip(only_a, only_b, strict=False):
            yield from _of_words(x, y)


def _of_words(a: Written, b: Written) -> Iterator[Difference]:
    words_a, words_b = words_of(a.data or b""), words_of(b.data or b"")
    if len(words_a) != len(words_b):
        yield Difference("method", f"{a.name} words", len(words_a), len(words_b))
        return
    x, y = next(pair for pair in zip(words_a, words_b, strict=True) if pair[0] != pair[1])
    spec = methods_of(a.class_number).get(a.offset)
    fields_a, fields_b = (spec.decode(x), spec.decode(y)) if spec else ({}, {})
    if len(fields_a | fields_b) <= 1:
        yield Difference("method", a.name, f"{x:#x}", f"{y:#x}")
        return
    for field in fields_a | fields_b:
        if fields_a.get(field) != fields_b.get(field):
            yield Difference("method", f"{a.name}.{field}", fields_a.get(field, 0), fields_b.get(field, 0))

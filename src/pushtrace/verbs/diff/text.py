"""A comparison, as text."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import cast

from pushtrace.text.names import short_names
from pushtrace.text.phrases import first_few_counted
from pushtrace.text.tables import table_lines
from pushtrace.text.terminal import printable
from pushtrace.text.units import counted
from pushtrace.verbs.diff.actions import Value
from pushtrace.verbs.diff.changes import Change, Place
from pushtrace.verbs.diff.comparison import Comparison
from pushtrace.verbs.diff.details import COUNTED, Aspect
from pushtrace.verbs.diff.document import Pairs, details_of, totals_of
from pushtrace.verbs.diff.time.text import time_lines

MOST_CHANGES = 20
_MOST_DETAILS = 12
_MOST_VALUES = 3
_LONGEST_NAME = 80
_PREFIXES = {"qmd": "QMD ", "method": "method "}
_KINDS = {"changed": "changed", "removed": "only in A", "added": "only in B", "reordered": "in another order"}
_FAMILIES = {
    "inline write": (
        "OFFSET_OUT_UPPER",
        "OFFSET_OUT",
        "LINE_LENGTH_IN",
        "LINE_COUNT",
        "LAUNCH_DMA",
        "LOAD_INLINE_DATA",
    ),
    "QMD signal": ("SEND_PCAS_A", "SEND_SIGNALING_PCAS2_B"),
    "report semaphore": tuple(f"SET_REPORT_SEMAPHORE_{part}" for part in "ABCD"),
    "host semaphore": ("SEM_ADDR_LO", "SEM_ADDR_HI", "SEM_PAYLOAD_LO", "SEM_PAYLOAD_HI", "SEM_EXECUTE"),
    "copy-engine semaphore": tuple(f"copy.SET_SEMAPHORE_{part}" for part in ("A", "B", "PAYLOAD")),
}
_WRAPPER = textwrap.TextWrapper(
    110, initial_indent=" " * 5, subsequent_indent=" " * 7, break_long_words=False, break_on_hyphens=False
)


def verdict_text(comparison: Comparison) -> str:
    return {
        "same": f"same, but {comparison.code_note}" if comparison.code_note else "same",
        "different": f"different: {counted(len(comparison.changes), 'change')}",
        "unknown": "cannot tell: what was recorded agrees, but it is not all that was sent",
    }[comparison.verdict]


def diff_lines(comparison: Comparison, *, shows_all: bool = False) -> Iterator[str]:
    changes = comparison.changes
    yield verdict_text(comparison)
    for label, summary in (("A", comparison.a), ("B", comparison.b)):
        yield f"  {label}: {printable(summary.name)}" + (f" ({summary.mode})" if summary.mode else "")
    if comparison.time:
        yield from time_lines(comparison.time, shows_all=shows_all)
    yield ""
    yield from table_lines(totals_rows(comparison), "<>>>", indent=2)
    if remarks := list(remarks_on(comparison)):
        yield ""
        yield from map(printable, remarks)
    shown, names = changes if shows_all else changes[:MOST_CHANGES], kernel_names(comparison)
    for number, change in enumerate(shown, 1):
        yield ""
        yield f"{number}. {change_headline(change, is_bare=comparison.a.mode is None)}"
        for line in (*change_body(change, names, shows_all), _examples(change, comparison)):
            yield from _WRAPPER.wrap(printable(line))
    if len(shown) < len(changes):
        yield ""
        yield f"... and {counted(len(changes) - len(shown), 'smaller change')}, which --all shows"


def totals_rows(comparison: Comparison) -> list[tuple[str, str, str, str]]:
    a, b = totals_of(comparison, comparison.a), totals_of(comparison, comparison.b)
    rows = [("", "A", "B", "")]
    for label, x in a.items():
        y = b[label]
        if x is not None and y is not None and (x or y) and not label.startswith("timing"):
            rows.append((label, f"{x:,}", f"{y:,}", f"{y - x:+,}" if x != y else ""))
    return rows


def remarks_on(comparison: Comparison) -> Iterator[str]:
    """The doubts and the notes, but for one that the verdict's line has, and what was ignored."""
    a, b = comparison.a, comparison.b
    yield from comparison.doubts
    yield from (note for note in comparison.notes if note not in verdict_text(comparison))
    entries, size = (b.totals[key] - a.totals[key] for key in ("timing_entries", "timing_bytes"))
    if entries or size:
        amounts = [f"{entries:+,} {'entry' if abs(entries) == 1 else 'entries'}"] * bool(entries)
        amount = " and ".join([*amounts, f"{size:+,} B"])
        yield f"waits that timing decides account for {amount}, and were ignored"
    if a.mode and not comparison.has_doorbells and {a.mode, b.mode} != {"none"}:
        yield "relay observes no doorbells, so entries were compared"


def change_headline(change: Change, is_bare: bool) -> str:
    if len(change.apis) > 1:
        what = counted(change.count, "call")
    elif api := next(iter(change.apis)):
        what = counted(change.count, f"{printable(api)} call")
    elif is_bare:
        what = counted(change.count, "stretch", "stretches") + " of commands"
    else:
        what = counted(change.count, "entry", "entries") + " of no call"
    return f"{what} {_KINDS[change.kind]}" + (f", {change.bytes:+,} B in all" if change.bytes else "")


def kernel_names(comparison: Comparison) -> dict[str, str]:
    """A short name for each kernel that a change names. No two kernels have the same."""
    kernels: set[Value] = set()
    for change in comparison.changes:
        pairs = (pair for (_, name), own in change.details.items() if name.endswith("kernel") for pair in own)
        kernels.update(change.kernels, *pairs)
    return short_names((each for each in kernels if isinstance(each, str)), _LONGEST_NAME)


def change_body(change: Change, kernels: Mapping[str, str], shows_all: bool) -> Iterator[str]:
    """`kernels` is the result of `kernel_names`."""
    details, is_paired = details_of(change), change.kind == "changed"
    lines = [
        _detail(aspect, name, pairs, kernels) if is_paired else _sum(name, pairs)
        for aspect, name, pairs in details
        if aspect != "methods" and (is_paired or name != "bytes")
    ]
    if not is_paired:
        lines = [", ".join(lines)] * bool(lines)
    counts = {name: _deltas(pairs) for aspect, name, pairs in details if aspect == "methods"}
    methods = [f"{name} {delta}" for name, delta in (counts if shows_all else _by_family(counts)).items()]
    most = None if shows_all else _MOST_DETAILS
    if len(change.apis) > 1:
        yield first_few_counted(
            [f"{count:,} {api or 'of no call'}" for api, count in change.apis.most_common()], most
        )
    yield from lines[:most]
    if most and len(lines) > most:
        yield f"... and {len(lines) - most:,} more, which --all shows"
    if methods:
        yield f"methods: {first_few_counted(methods, most)}"
    if change.kernels:
        names = [kernels[name] for name, _ in change.kernels.most_common()]
        yield from (f"kernel {name}" for name in names) if shows_all else [_kernels(names)]


def _examples(change: Change, comparison: Comparison) -> str:
    has_pids = max(comparison.a.processes, comparison.b.processes) > 1
    sides = {"A": [a for a, _ in change.examples if a], "B": [b for _, b in change.examples if b]}
    return "; ".join(f"{side}: {_places(own, change.count, has_pids)}" for side, own in sides.items() if own)


def _by_family(deltas: dict[str, str]) -> dict[str, str]:
    """Name the methods that always come together as one."""
    for family, members in _FAMILIES.items():
        if len(alike := {deltas.get(member) for member in members}) == 1 and (delta := alike.pop()):
            deltas = {family: delta} | {name: each for name, each in deltas.items() if name not in members}
    return deltas


def _kernels(names: Sequence[str]) -> str:
    return f"kernel {names[0]}" if len(names) == 1 else f"{len(names):,} kernels, such as {names[0]}"


def _changes_in(pairs: Pairs) -> Counter[int]:
    deltas: Counter[int] = Counter()
    for (a, b), count in pairs.items():
        deltas[cast(int, b) - cast(int, a)] += count
    return deltas


def _deltas(pairs: Pairs) -> str:
    deltas = _changes_in(pairs)
    return f"{min(deltas):+,}" + (f" to {max(deltas):+,}" if len(deltas) > 1 else "")


def _sum(name: str, pairs: Pairs) -> str:
    return f"{name} {sum(delta * count for delta, count in _changes_in(pairs).items()):+,}"


def _detail(aspect: Aspect, name: str, pairs: Pairs, kernels: Mapping[str, str]) -> str:
    if aspect == "order":
        return name
    label = _PREFIXES.get(aspect, "") + (name.replace("_", " ") if aspect == "operation" else name)
    names = kernels if name.endswith("kernel") else {}
    values = [f"{_value(a, names)} → {_value(b, names)}" for (a, b), _ in pairs.most_common()]
    if aspect not in COUNTED:
        return f"{label}: {first_few_counted(values, _MOST_VALUES)}"
    each, example = " each" * (pairs.total() > 1), "such as " * (len(values) > 1) + values[0]
    return f"{label}: {_deltas(pairs)}{each} ({example})"


def _value(value: Value, names: Mapping[str, str]) -> str:
    if isinstance(value, tuple):
        return "×".join(map(str, value))
    if isinstance(value, str):
        return names.get(value, value)
    return "none" if value is None else f"{value:,}"


def _places(places: Sequence[Place], count: int, has_pids: bool) -> str:
    first = places[0]
    if first.offset is not None:
        noun, numbers = "byte", [f"{place.offset:#x}" for place in places]
    else:
        alike = [
            place
            for place in places
            if place.pid == first.pid and (place.call is None) == (first.call is None)
        ]
        noun, numbers = "entry" if first.call is None else "call", [str(p.call or p.entry) for p in alike]
    return (
        f"process {first.pid}, " * has_pids
        + f"{noun} {', '.join(numbers)}"
        + ", ..." * (count > len(numbers))
    )

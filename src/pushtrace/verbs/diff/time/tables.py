"""The tables of a change in time: by cause, kernel, line and API."""

from collections.abc import Iterator, Sequence

from pushtrace.text.names import short_names
from pushtrace.text.units import measured_duration
from pushtrace.trace.call_sites import short_site_name
from pushtrace.trace.selection import UNNAMED
from pushtrace.verbs.diff.time.changes import Delta, Item, Line, StepChange
from pushtrace.verbs.explain.account.causes import CAUSE_NAMES

Row = tuple[str, str, str, str, str]
"""The time in A and in B, its change, the counts, and what it is of."""


def signed(time_ns: float) -> str:
    return "+" * (time_ns > 0) + measured_duration(time_ns)


def count_text(count: float) -> str:
    return f"{count:,.0f}" if count >= 10 else f"{round(count, 2):g}"


def line_name(line: Line) -> str:
    a, b = (site and short_site_name(site) for site in line)
    return f"{b} (A: {a})" if a and b and a != b else b or f"{a} in A"


def kernel_names(kernels: Sequence[str]) -> dict[str, str]:
    return short_names(filter(None, kernels)) | {"": UNNAMED}


def _row(time: Delta | None, count: Delta | None, name: str) -> Row:
    a, b = (measured_duration(each) if each else "-" for each in time[:2]) if time else ("", "")
    counts = [count_text(each) for each in count[:2]] if count else []
    change = signed(time.change) if time and time.change else ""
    return a, b, change, " → ".join(dict.fromkeys(counts)), name


def _cause_rows(change: StepChange) -> list[Row]:
    """They add up to the step."""
    main = change.reason and change.reason.cause
    shown = {
        CAUSE_NAMES[cause]: each for cause, each in change.causes.items() if each.is_change or cause == main
    }
    if rest := [each for cause, each in change.causes.items() if CAUSE_NAMES[cause] not in shown]:
        shown["the rest, each within noise"] = Delta(*map(sum, zip(*rest, strict=True)))
    return [("A", "B", "change", "", "by cause"), *(_row(each, None, name) for name, each in shown.items())]


def _item_rows(heading: tuple[str, str], items: list[Item], names: list[str], most: int | None) -> list[Row]:
    rows = [_row(each.time or each.host, each.count, name) for each, name in zip(items, names, strict=True)]
    if most and len(rest := items[most:]) > 1:
        times = [time for each in rest if (time := each.time or each.host)]
        total = Delta(*map(sum, zip(*times, strict=True))) if times else None
        rows[most:] = [_row(total, None, f"{len(rest):,} more, which --all shows")]
    return [("A", "B", "change", *heading), *rows]


def _line_label(item: Item) -> str:
    if item.time and item.host and item.host.is_change:
        return f"{line_name(item.key)}, host time {signed(item.host.change)}"
    return line_name(item.key)


def tables_of(change: StepChange, most: int | None) -> Iterator[list[Row]]:
    if change.causes and change.duration.is_change:
        yield _cause_rows(change)
    if kernels := change.kernels:
        short = kernel_names([each.key for each in kernels])
        names = [
            short[each.key] + " (new)" * (not each.count.a) + " (gone)" * (not each.count.b)
            for each in kernels
        ]
        yield _item_rows(("launches", "by kernel" + ": GPU time" * bool(change.causes)), kernels, names, most)
    if lines := change.lines:
        names = list(map(_line_label, lines))
        what = "GPU time and lost time" if change.causes else "host time"
        yield _item_rows(("calls", f"by line: {what}"), lines, names, most)
    if apis := change.apis:
        names = [each.key + " (sends nothing)" * (each.key in change.silent_apis) for each in apis]
        yield _item_rows(("calls", "by API: host time"), apis, names, most)

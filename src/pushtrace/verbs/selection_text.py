"""A selection as the options that would give it."""

import shlex
from collections.abc import Callable
from decimal import Decimal

from pushtrace.trace.layout import NEVER
from pushtrace.trace.selection import Selection


def _seconds(nanoseconds: int) -> str:
    return f"{(Decimal(nanoseconds) / 10**9).normalize():f}"


def _span(span: range | None, spell: Callable[[int], str] = str) -> str | None:
    return f"{spell(span.start)}-{spell(span[-1]) if span[-1] < NEVER else ''}" if span else None


def selection_text(selection: Selection) -> str:
    """It is empty if everything is chosen."""
    options = {
        "--calls": _span(selection.calls),
        "--step": _span(selection.step),
        "--kernel": selection.kernel,
        "--time": _span(selection.time, _seconds),
        "--range": selection.range_name,
        "--device": selection.device,
        "--thread": selection.thread,
        "--rank": selection.rank,
        "--pid": selection.pid,
    }
    words = (str(word) for option in options.items() if option[1] is not None for word in option)
    # Arguments that are not UTF-8 arrive as surrogates, which no format can store.
    return shlex.join(words).encode(errors="backslashreplace").decode()

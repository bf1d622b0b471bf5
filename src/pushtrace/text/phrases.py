"""Long texts and lists, cut to fit in a sentence or a cell."""

from collections.abc import Sequence


def shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[: longest - len("...")] + "..."


def first_few(items: Sequence[object], most: int) -> str:
    """Such as `3, 5, 8, ...`."""
    return ", ".join(map(str, items[:most])) + ", ..." * (len(items) > most)


def first_few_counted(items: Sequence[str], most: int | None) -> str:
    """Such as `a, b and 3 more`. Without a limit it has them all."""
    shown = items[:most]
    return ", ".join(shown) + (f" and {len(items) - len(shown):,} more" if len(items) > len(shown) else "")


def with_and(items: Sequence[str]) -> str:
    """Such as `a, b and c`."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))

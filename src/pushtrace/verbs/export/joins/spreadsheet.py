"""Reading a CSV that a spreadsheet may have saved again, with its own delimiter and number format."""

import csv
import io
import itertools
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO

_DELIMITERS = ",;\t|"
_LONGEST_LINE = 4 << 20
_MOST_LINES_BEFORE = 1_000_000
_AS_TEXT = re.compile(r"""^'|^="(.*)"$""")
"""How a spreadsheet is told to leave a cell alone."""
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\0\u200b\ufeff]")
_GROUPING = re.compile(r"(?<=\d)[ '\u2019_\ufffd](?=\d{3}(?!\d))")
"""Thousands separators. U+FFFD is a no-break space or an apostrophe that was saved in a legacy code page."""
_NUMBER = re.compile(r"([-+]?)([\d.,]*\d[.,]?)([eE][-+]?\d+)?[\s\ufffd]*%?(?: [({].*)?", re.ASCII)
"""Nsight Compute may follow a value with those of its instances, in brackets."""
_NUMBER_FORMATS = {
    decimal: re.compile(
        rf"(?:\d*|[1-9]\d{{0,2}}(?:{group}\d{{2,3}})*{group}\d{{3}})(?:{re.escape(decimal)}\d*)?"
    )
    for decimal, group in ((".", ","), (",", r"\."))
}


def open_text(path: Path) -> TextIO:
    """In UTF-8, UTF-16 or UTF-32. What a legacy code page has beyond ASCII is read as U+FFFD."""
    file = path.open("rb")
    return io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), "replace")


def cell_text(cell: str) -> str:
    """Without padding, invisible characters, colour codes or the marks that keep a cell as text."""
    if not (cell.isascii() and cell.isprintable()):
        # Normalising turns any kind of space into a plain one.
        cell = _INVISIBLE.sub("", unicodedata.normalize("NFKC", cell))
    cell = cell.strip()
    return _AS_TEXT.sub(r"\1", cell) if cell.startswith(("'", "=")) else cell


def heading(cell: str) -> str:
    """A column's name in lower case, with single spaces between its words."""
    return " ".join(cell_text(cell).strip('"').replace("_", " ").lower().split())


class Sheet:
    """The rows under the first line that has columns with these headings. It may raise `csv.Error`."""

    def __init__(self, file: TextIO, wanted: set[str]) -> None:
        self.header: list[str] = []
        """Empty if there is no such line."""
        self.delimiter = _DELIMITERS[0]
        self.line = 0
        """The number of the last line that was read."""
        self._lines = self._counted(iter(lambda: file.readline(_LONGEST_LINE), ""))
        # Line by line, since what the program printed above the table need not close its quotes.
        for line in itertools.islice(self._lines, _MOST_LINES_BEFORE):
            if all(each in heading(line) for each in wanted):
                splits = {
                    each: next(csv.reader([line], delimiter=each, skipinitialspace=True))
                    for each in _DELIMITERS
                }
                delimiter = max(splits, key=lambda each: len(splits[each]))
                if wanted.issubset(map(heading, splits[delimiter])):
                    self.header, self.delimiter = list(map(cell_text, splits[delimiter])), delimiter
                    return

    def _counted(self, lines: Iterable[str]) -> Iterator[str]:
        for self.line, text in enumerate(lines, 1):
            yield text

    def __iter__(self) -> Iterator[list[str]]:
        """The rows, each padded to at least the header's length."""
        for row in csv.reader(self._lines, delimiter=self.delimiter, skipinitialspace=True):
            yield [*map(cell_text, row), *[""] * (len(self.header) - len(row))]


def possible_numbers(text: str) -> dict[str, float]:
    """For each decimal mark under which the text is a valid number, that number."""
    match = _NUMBER.fullmatch(_GROUPING.sub("", text).replace("\u2212", "-"))
    if not match:
        return {}
    sign, digits, exponent = match.groups("")
    return {
        mark: float(sign + digits.replace("," if mark == "." else ".", "").replace(",", ".") + exponent)
        for mark, pattern in _NUMBER_FORMATS.items()
        if pattern.fullmatch(digits)
    }

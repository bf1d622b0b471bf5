"""Reading a table that may have been through a spreadsheet: any encoding, delimiter and way with numbers."""

import codecs
import csv
import io
import itertools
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
_UNSEEN = re.compile(r"\x1b\[[\d;]*m|[\0\u200b\ufeff]")
_GROUPING = re.compile(r"(?<=\d)[ '\u2019_](?=\d{3}(?!\d))")
_NUMBER = re.compile(r"([-+]?)([\d.,]*\d[.,]?)([eE][-+]?\d+)?\s*%?(?: [({].*)?", re.ASCII)
"""Nsight Compute may follow a value with those of its instances, in brackets."""
_WAYS = {
    decimal: re.compile(
        rf"(?:\d*|[1-9]\d{{0,2}}(?:{group}\d{{2,3}})*{group}\d{{3}})(?:{re.escape(decimal)}\d*)?"
    )
    for decimal, group in ((".", ","), (",", r"\."))
}


def _windows_text(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeDecodeError):
        raise error
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


_OR_WINDOWS = "pushtrace.cp1252"
codecs.register_error(_OR_WINDOWS, _windows_text)


def open_text(path: Path) -> TextIO:
    raw = path.open("rb")
    start = raw.peek(2)[:2]
    if start in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return io.TextIOWrapper(raw, "utf-16", "replace")
    if start.count(0) == 1:
        return io.TextIOWrapper(raw, "utf-16-le" if start[0] else "utf-16-be", "replace")
    return io.TextIOWrapper(raw, "utf-8-sig", _OR_WINDOWS)


def cell_text(cell: str) -> str:
    if not (cell.isascii() and cell.isprintable()):
        cell = _UNSEEN.sub("", unicodedata.normalize("NFKC", cell))  # Any kind of space becomes a plain one.
    cell = cell.strip()
    return _AS_TEXT.sub(r"\1", cell) if cell.startswith(("'", "=")) else cell


def heading(cell: str) -> str:
    return " ".join(cell_text(cell).strip('"').replace("_", " ").lower().split())


class Sheet:
    """The rows under the first line that has columns with these headings. It may raise `csv.Error`."""

    def __init__(self, file: TextIO, wanted: set[str]) -> None:
        self.header: list[str] = []
        """Empty if there is no such line."""
        self.delimiter = _DELIMITERS[0]
        self.line = 0
        """The number of the last that was read."""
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
        """Each has at least the header's length."""
        for row in csv.reader(self._lines, delimiter=self.delimiter, skipinitialspace=True):
            yield [*map(cell_text, row), *[""] * (len(self.header) - len(row))]


def readings(text: str) -> dict[str, float]:
    """The number that it is, for each decimal mark with which it is one."""
    match = _NUMBER.fullmatch(_GROUPING.sub("", text).replace("\u2212", "-"))
    if not match:
        return {}
    sign, digits, exponent = match.groups("")
    return {
        mark: float(sign + digits.replace("," if mark == "." else ".", "").replace(",", ".") + exponent)
        for mark, way in _WAYS.items()
        if way.fullmatch(digits)
    }

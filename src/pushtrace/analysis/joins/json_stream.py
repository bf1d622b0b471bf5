"""Walking a JSON document that is too large to load, a value at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

LARGEST_VALUE = 16 << 20
_CHUNK = 1 << 20
_BLANKS = re.compile(r"\s*")
_LONGEST_NUMBER = 64


class JsonStream:
    """Its methods raise ValueError where the text is not JSON."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._text, self._position = "", 0
        self._decode = json.JSONDecoder(strict=False).raw_decode  # Kineto leaves control characters in names.

    def _read_more(self) -> bool:
        rest = self._text[self._position :]
        more = self._file.read(max(_CHUNK, len(rest))) if len(rest) < LARGEST_VALUE else ""
        self._text, self._position = rest + more, 0
        return bool(more)

    def peek(self) -> str:
        """The next character but blanks. Empty at the end."""
        while True:
            if blanks := _BLANKS.match(self._text, self._position):
                self._position = blanks.end()
            if self._position < len(self._text) or not self._read_more():
                return self._text[self._position : self._position + 1]

    def _take(self, allowed: str) -> str:
        found = self.peek()
        if not found or found not in allowed:
            raise ValueError(
                f"{found!r} stands where {allowed[0]!r} should" if found else "it ends too early"
            )
        self._position += 1
        return found

    def value(self) -> Any:
        self.peek()
        while len(self._text) - self._position < _LONGEST_NUMBER and self._read_more():
            pass  # Half of a number would parse.
        while True:
            try:
                value, self._position = self._decode(self._text, self._position)
            except RecursionError:
                raise ValueError("it is nested too deeply") from None
            except json.JSONDecodeError as error:
                if not self._read_more():
                    raise ValueError(f"it is cut short or malformed near {self._text[:40]!r}") from error
            else:
                return value

    def _places(self, opening: str, closing: str) -> Iterator[None]:
        self._take(opening)
        if self.peek() == closing:
            self._take(closing)
            return
        yield
        while self._take("," + closing) == ",":
            yield

    def items(self) -> Iterator[Any]:
        """Those of the array that is next."""
        return (self.value() for _ in self._places("[", "]"))

    def members(self) -> Iterator[Any]:
        """The keys of the object that is next. The caller must take the value of each."""
        for _ in self._places("{", "}"):
            key = self.value()
            self._take(":")
            yield key

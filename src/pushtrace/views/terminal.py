"""Writing to a terminal or a pipe, so that a recording's text stays text."""

import json
import os
import stat
import sys
from collections.abc import Iterable, Mapping


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot move the cursor or forge a line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def warn(message: str) -> None:
    print(f"pushtrace: {printable(message)}", file=sys.stderr)


def writes_to_file() -> bool:
    try:
        return stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode)
    except OSError:
        return False


def print_lines(lines: Iterable[str]) -> None:
    """Print as the lines come. When the reader closes the pipe, end quietly."""
    try:
        for line in lines:
            sys.stdout.write(line + "\n")
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more on the way out, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(0)


def print_json_lines(documents: Iterable[Mapping[str, object]]) -> None:
    print_lines(map(json.dumps, documents))

"""Generated tables of facts from NVIDIA's headers, each read when it is first needed."""

import functools
import json
from pathlib import Path
from typing import Any

_FOLDER = Path(__file__).parent


def exists(table: str) -> bool:
    return (_FOLDER / f"{table}.json").is_file()


def rows(table: str) -> dict[str, Any]:
    loaded: dict[str, Any] = json.loads((_FOLDER / f"{table}.json").read_bytes())["rows"]
    return loaded


@functools.cache
def names(table: str) -> dict[int, str]:
    """A table of names by number."""
    return {int(number, 16): name for number, name in rows(table).items()}

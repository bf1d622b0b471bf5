"""Labelled recordings from real hardware. A corpus is a folder of them, each with a note of its origin."""

import json
from dataclasses import dataclass
from pathlib import Path

from pushtrace.corpus.recipes import RECIPES
from pushtrace.errors import PushtraceError

BUNDLED = Path(__file__).with_name("recordings")
ORIGIN = "origin.json"
_LARGEST_ORIGIN = 64 << 10


@dataclass(frozen=True)
class Example:
    """One recording of a corpus."""

    name: str
    path: Path
    summary: str
    gpu: str
    mode: str
    labels: tuple[str, ...]
    """Its marks, in order. Each selects its calls as a range does."""
    versions: dict[str, str]
    """Of the kernel driver, libcuda and the libraries that ran."""

    def __fspath__(self) -> str:
        return str(self.path)


def _read(folder: Path) -> Example:
    try:
        with (folder / ORIGIN).open("rb") as file:
            origin = json.loads(file.read(_LARGEST_ORIGIN))
        summary, gpu, mode = (str(origin[key]) for key in ("summary", "gpu", "mode"))
        versions = {name: str(version) for name, version in origin["versions"].items()}
        return Example(folder.name, folder, summary, gpu, mode, tuple(map(str, origin["labels"])), versions)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise PushtraceError(
            f"{folder / ORIGIN} is not as `corpus build` wrote it: build {folder.name} again with -f"
        ) from None


def examples(corpus: Path = BUNDLED) -> list[Example]:
    folders = [origin.parent for origin in corpus.glob(f"*/{ORIGIN}")]
    if not folders:
        raise PushtraceError(f"{corpus} holds no corpus: make one with `pushtrace corpus build -o FOLDER`")
    places = {name: place for place, name in enumerate(RECIPES)}
    return [_read(each) for each in sorted(folders, key=lambda f: (places.get(f.name, len(places)), f.name))]


def example(name: str, corpus: Path = BUNDLED) -> Example:
    for each in examples(corpus):
        if each.name == name:
            return each
    raise PushtraceError(f"the corpus has no recording named {name!r}: `pushtrace corpus list` names them")

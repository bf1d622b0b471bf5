"""The text of `views.methods` for a long segment, made a run of packets at a time."""

import functools
import operator
import struct
from collections.abc import Callable, Iterator
from typing import Any

from pushtrace.hw.methods import Method
from pushtrace.hw.packets import WORD
from pushtrace.hw.qmd import Qmd
from pushtrace.hw.runs import Run, RunDecoder, struct_of
from pushtrace.views import methods

_BLOCK_PIECES = 512
"""A block's text should stay in the processor's cache until it is written."""
_MOST_TEXTS = 1 << 16


class _Texts(dict[Any, str]):
    """The text for each value of one method, or of one part of a QMD, made when it is first asked for.

    Unlike a cached function, these can be looked up for a whole run without leaving C.
    """

    __slots__ = ("_render", "_tally")

    def __init__(self, render: Callable[[Any], str], tally: list[int]) -> None:
        self._render, self._tally = render, tally

    def __missing__(self, value: Any) -> str:
        self._tally[0] += 1
        text = self[value] = self._render(value)
        return text


_Template = tuple[struct.Struct, list[_Texts]]
"""What to read, and where to look up the text for each value. Every text starts with a line end."""


class _Renderer:
    def __init__(self) -> None:
        self.tally = [0]
        """How many texts it holds."""
        self._runs: dict[Run, _Template] = {}
        self._qmds: dict[str, _Template] = {}
        self._methods: dict[tuple[object, ...], tuple[int, _Texts]] = {}

    def run(self, run: Run, data: bytes, position: int) -> Iterator[str]:
        values, texts = self._runs.get(run) or self._learn_run(run)
        return map(operator.getitem, texts, values.unpack_from(data, position))

    def qmd_fields(self, qmd: Qmd) -> Iterator[str]:
        parts, texts = self._qmds.get(qmd.version) or self._learn_qmd(qmd)
        return map(operator.getitem, texts, parts.unpack(qmd.data))

    def _learn_run(self, run: Run) -> _Template:
        items, tables = [], []
        for slot, start, immediate in run.methods:
            key = (slot[:4], slot.stop - slot.start, immediate)
            shown, texts = self._methods.get(key) or self._learn_method(*key)
            items.append((start, shown, shown == WORD))
            tables.append(texts)
        self.tally[0] += len(items)
        template = self._runs[run] = struct_of(items), tables
        return template

    def _learn_method(self, method: tuple[Any, ...], size: int, immediate: bytes) -> tuple[int, _Texts]:
        """How many of its bytes the text depends on, and its texts."""
        label, spec = methods.label_of(*method)
        label = "\n" + label

        def word_text(word: int) -> str:
            return label + (methods.described(spec, word) if spec else f"{word:08x}")

        def words_text(data: bytes) -> str:
            if spec:
                return "".join([word_text(word) for (word,) in struct.iter_unpack("<I", data)])
            return label + methods.folded(data, size)

        def immediate_text(_header: int) -> str:
            return word_text(int.from_bytes(immediate, "little"))

        render = immediate_text if immediate else word_text if size == WORD else words_text
        shown = size if spec else min(size, methods.SHOWN_BYTES)
        learnt = self._methods[method, size, immediate] = shown, _Texts(render, self.tally)
        return learnt

    def _learn_qmd(self, qmd: Qmd) -> _Template:
        def part_text(start: int, data: bytes) -> str:
            return "\n".join(("", *methods.qmd_part(qmd.version, start, data)))

        starts = range(0, len(qmd.data), methods.QMD_PART)
        template = self._qmds[qmd.version] = (
            struct.Struct(f"{methods.QMD_PART}s" * len(starts)),
            [_Texts(functools.partial(part_text, start), self.tally) for start in starts],
        )
        return template


def text_blocks(decoder: RunDecoder, data: bytes) -> Iterator[str]:
    """The lines of `method_lines(decoder.decode(data))`, many in each block, with no line end after it."""
    renderer = _Renderer()
    pieces: list[str] = []
    others: list[Method] = []
    for item in decoder.decode_runs(data):
        if others and not (isinstance(item, list) and _may_fold(others[-1], item)):
            pieces += ["\n" + line for line in methods.method_lines(others)]
            others = []
        if isinstance(item, list):
            others += item
        else:
            run, position, qmd = item
            pieces += renderer.run(run, data, position)
            if qmd:
                pieces.append("\n" + methods.qmd_title(qmd))
                pieces += renderer.qmd_fields(qmd)
        if len(pieces) >= _BLOCK_PIECES:
            yield _joined(pieces)
            pieces = []
            if renderer.tally[0] > _MOST_TEXTS:
                renderer = _Renderer()
    pieces += ["\n" + line for line in methods.method_lines(others)]
    if pieces:
        yield _joined(pieces)


def _may_fold(last: Method, packet: list[Method]) -> bool:
    """The words of an inline QMD fold into one line even across packets, so those are shown together."""
    return not packet or packet[0].offset == last.offset + WORD


def _joined(pieces: list[str]) -> str:
    pieces[0] = pieces[0][1:]
    return "".join(pieces)

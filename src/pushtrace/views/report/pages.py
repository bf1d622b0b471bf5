"""What lies behind the rows of calls, in compressed pages that the script opens only when it needs them.

A page is JSON and a string of words. `static/pages.js` reads it. Whatever can exceed 53 bits is text.
"""

import functools
from typing import NamedTuple

import numpy as np

from pushtrace.analysis.activity import Deed, Sent
from pushtrace.analysis.names import demangle
from pushtrace.analysis.report import Limits
from pushtrace.analysis.report.layouts import Layout, Layouts
from pushtrace.hw.packets import WORD
from pushtrace.model import Launch, Operation
from pushtrace.trace import layout as records
from pushtrace.trace.events import Call, Frame
from pushtrace.trace.recording import Process
from pushtrace.views.calls import call_title, entry_line, orphan_line
from pushtrace.views.journey import CATEGORY_NAMES, short_name
from pushtrace.views.ops import op_text
from pushtrace.views.report.formats import Formats
from pushtrace.views.report.packing import deflated, deflated_json
from pushtrace.views.terminal import printable

LONGEST_RUN = 1024
"""The bytes kept of one method's data. More is code or the program's data, which hardly compress."""
MOST_OPERATIONS = 4096
"""Of one entry."""
_PAGE_WEIGHT = 2 << 20
"""About how many bytes a page is when unpacked."""
_ROW_WEIGHT = 64
_LONGEST_KERNEL_IN_TITLE = 60
_MOST_FRAMES = 16
_MOST_SAMPLES = 1024
_SAMPLE_BYTES = 2 << 20


class Page(NamedTuple):
    first_row: int
    text: bytes
    words: bytes


class _Stored(NamedTuple):
    """A layout, as a page has it."""

    number: int
    pieces: list[slice]
    """The parts of an entry that are kept."""
    qmd_starts: set[int]
    """In what is kept."""


@functools.lru_cache(maxsize=1024)
def _stack_text(stack: tuple[Frame, ...]) -> str:
    places = (
        (
            f"{each.file}:{each.line}" if each.offset is None else f"{each.file}+{each.offset:#x}",
            each.function,
        )
        for each in stack[:_MOST_FRAMES]
    )
    lines = [printable(f"{place} in {function}" if function else place) for place, function in places]
    return "\n".join(lines + ["..."] * (len(stack) > _MOST_FRAMES))


def _title(call: Call) -> str:
    """A template's instance can have a name of a thousand characters. It goes on a line after the call."""
    title, kernel = call_title(call), printable(demangle(call.kernel or ""))
    if len(kernel) <= _LONGEST_KERNEL_IN_TITLE:
        return title
    return f"{title.replace(kernel, short_name(call.kernel))}\n{kernel}"


class _Draft:
    """The page being filled."""

    def __init__(self, formats: Formats) -> None:
        self.calls: list[object] = []
        self.weight = 0
        self._formats = formats
        self._strings: dict[str, int] = {"": 0}
        self._titles: dict[tuple[object, ...], int] = {}
        self._launches: dict[tuple[object, ...], int] = {}
        self._stored: dict[Layout, _Stored] = {}
        self._layouts: list[object] = []
        self._alike: dict[tuple[object, int], tuple[int, list[bytes]]] = {}
        self._qmds: dict[bytes, tuple[int, int]] = {}

    def string(self, text: str) -> int:
        if (index := self._strings.get(text)) is None:
            index = self._strings[text] = len(self._strings)
            self.weight += len(text)
        return index

    def title(self, call: Call) -> int:
        key = call.api, call.kernel, call._body[records.CALL.size :]
        return self._titles.get(key) or self._titles.setdefault(key, self.string(_title(call)))

    def operation(self, op: Operation) -> int:
        if type(op) is not Launch:
            return self.string(op_text(op))
        key = (
            op.kernel,
            op.code,
            op.grid,
            op.block,
            op.cluster,
            op.shared_bytes,
            op.registers,
            op.argument_bytes,
        )
        return self._launches.get(key) or self._launches.setdefault(key, self.string(op_text(op)))

    def block(self, kind: object, data: bytes) -> tuple[int, int]:
        """Keep words with others of their kind and size. Returns the group, and the place in it."""
        group, members = self._alike.setdefault((kind, len(data)), (len(self._alike), []))
        members.append(data)
        self.weight += len(data)
        return group, len(members) - 1

    def qmd(self, launch: Launch) -> tuple[int, int]:
        """One that an earlier entry wrote. A graph runs the same ones at each launch."""
        data = launch.qmd_data
        return self._qmds.get(data) or self._qmds.setdefault(data, self.block(launch.kernel, data))

    def stored(self, layout: Layout, data: bytes) -> _Stored:
        return self._stored.get(layout) or self._stored.setdefault(layout, self._store(layout, data))

    def _store(self, layout: Layout, data: bytes) -> _Stored:
        methods, pieces, piece_start, skipped, end = [], [], 0, 0, 0
        qmd_starts = set()
        for method, packet, form, start, size, use, qmd_version in layout.methods:
            kept, end = min(size, LONGEST_RUN), start + size
            is_immediate = start == packet and form is not None and not method.is_control
            methods.append(
                [
                    method.name,
                    method.subchannel,
                    method.offset,
                    packet,
                    form and form.name,
                    int.from_bytes(data[packet : packet + WORD], "little"),
                    start,
                    size,
                    start - skipped,
                    kept,
                    method.values[0] if is_immediate else None,
                    use and CATEGORY_NAMES[use],
                    self._formats.of_qmd(qmd_version) if qmd_version else self._formats.of_method(method),
                ]
            )
            if qmd_version:
                qmd_starts.add(start - skipped)
            if kept < size:
                pieces.append(slice(piece_start, start + kept))
                piece_start, skipped = end, skipped + size - kept
        self._layouts.append({"methods": methods, "isWhole": layout.is_whole})
        self.weight += _ROW_WEIGHT * len(methods)
        return _Stored(len(self._layouts) - 1, [*pieces, slice(piece_start, end)], qmd_starts)

    def packed(self) -> tuple[bytes, bytes]:
        groups = [[size // WORD, len(members)] for (_, size), (_, members) in self._alike.items()]
        text = {
            "strings": list(self._strings),
            "layouts": self._layouts,
            "groups": groups,
            "calls": self.calls,
        }
        return deflated_json(text), deflated(b"".join(_steps(each) for _, each in self._alike.values()))


def _steps(members: list[bytes]) -> bytes:
    """Word by word, how far each member is from the one before. Most words stay, and the rest count."""
    if len(members) == 1 or not members[0]:
        return members[0]
    words = np.frombuffer(b"".join(members), "<u4").reshape(len(members), -1)
    return np.diff(words, axis=0, prepend=np.uint32(0)).T.tobytes()


class Pages:
    def __init__(self, limits: Limits) -> None:
        self.formats = Formats()
        self.pages: list[Page] = []
        self.entries_without_words = 0
        self.has_room = True
        self._limits = limits
        self._layouts = Layouts()
        self._draft = _Draft(self.formats)
        self._rows = self._origin_ns = self._text_bytes = self._word_bytes = 0
        self._most_text_bytes = self._most_word_bytes = 0
        self._samples: set[object] = set()
        """The kinds of entry that have their words although the room for those is used."""

    def begin(self, process: Process, processes_left: int) -> None:
        self.finish()
        self._origin_ns = process._origin_ns
        limits, text, words = self._limits, self._text_bytes, self._word_bytes
        self._most_text_bytes = text + (limits.text_bytes - text) // processes_left
        self._most_word_bytes = words + (limits.word_bytes - words) // processes_left
        self.has_room = text < self._most_text_bytes

    def keep(self, deed: Deed) -> None:
        draft, call = self._draft, deed.call
        if call:
            row: list[object] = [draft.title(call), draft.string(printable(" > ".join(call.ranges)))]
            row.append(draft.string(_stack_text(call.stack)) if call.stack else 0)
        else:
            row = [draft.string(orphan_line(deed.sent[0].submission)), 0, 0]
        row += [self._entry(sent, call.kernel if call else None) for sent in deed.sent]
        draft.calls.append(row)
        draft.weight += _ROW_WEIGHT * (1 + len(deed.operations))
        if draft.weight >= _PAGE_WEIGHT:
            self.finish()

    def _entry(self, sent: Sent, kernel: str | None) -> list[object]:
        draft, submission, operations = self._draft, sent.submission, sent.work.operations
        data, commands = submission.data, None
        if has_words := bool(data) and self._has_room_for_words((kernel, len(data))):
            index, pieces, qmd_starts = draft.stored(self._layouts.of(sent), data)
            data = b"".join([data[piece] for piece in pieces])
            commands = [index, *draft.block((index, kernel), data)]
        ops: list[object] = []
        for op in operations[:MOST_OPERATIONS]:
            described: list[object] = [op.op, op.position, draft.operation(op)]
            if has_words and type(op) is Launch:
                start = data.rfind(op.qmd_data)
                place = [start] if start in qmd_starts else draft.qmd(op)
                described += [self.formats.of_qmd(op.qmd_version), f"{op.qmd_address:#x}", *place]
            ops.append(described)
        line = entry_line(submission, self._origin_ns)
        return [line, f"{submission.entry:016x}", submission.attribution, commands, ops, len(operations)]

    def _has_room_for_words(self, kind: object) -> bool:
        if self._word_bytes < self._most_word_bytes:
            return True
        is_new = kind not in self._samples and len(self._samples) < _MOST_SAMPLES
        if is_new and self._word_bytes < self._limits.word_bytes + _SAMPLE_BYTES:
            self._samples.add(kind)
            return True
        self.entries_without_words += 1
        return False

    def finish(self) -> None:
        """End the page that is being filled."""
        if rows := len(self._draft.calls):
            self.pages.append(page := Page(self._rows, *self._draft.packed()))
            self._rows += rows
            self._text_bytes += len(page.text)
            self._word_bytes += len(page.words)
            self.has_room = self._text_bytes < self._most_text_bytes
            self._draft = _Draft(self.formats)

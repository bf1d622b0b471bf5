"""What lies behind the rows of calls, in compressed pages that the script opens only when it needs them."""

from typing import NamedTuple

from pushtrace.analysis.activity import Deed, Sent
from pushtrace.analysis.report import Limits
from pushtrace.analysis.report.layouts import Layouts
from pushtrace.trace.recording import Process
from pushtrace.views.calls import entry_line
from pushtrace.views.report.draft import Draft
from pushtrace.views.report.formats import Formats

MOST_OPERATIONS = 8192
"""Of one entry."""
_PAGE_WEIGHT = 2 << 20
_MOST_SAMPLES = 1024
_SAMPLE_BYTES = 2 << 20


class Page(NamedTuple):
    first_row: int
    text: bytes
    words: bytes


class Pages:
    def __init__(self, limits: Limits) -> None:
        self.formats = Formats()
        self.pages: list[Page] = []
        self.entries_without_words = 0
        self.has_room = True
        self._limits = limits
        self._layouts = Layouts()
        self._draft = Draft(self.formats)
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
        entries = [self._entry(sent, call.kernel if call else None) for sent in deed.sent]
        if call:
            draft.add_call(call, entries)
        else:
            draft.add_orphan(deed.sent[0].submission, entries)
        if draft.weight >= _PAGE_WEIGHT:
            self.finish()

    def _entry(self, sent: Sent, kernel: str | None) -> object:
        draft, submission, operations = self._draft, sent.submission, sent.work.operations
        commands = None
        if submission.data and self._has_room_for_words((kernel, len(submission.data))):
            commands = draft.commands(self._layouts.of(sent), submission.data, kernel)
        return (
            entry_line(submission, self._origin_ns),
            f"{submission.entry:016x}",
            submission.attribution,
            commands and commands.place,
            draft.operations(operations[:MOST_OPERATIONS], commands),
            len(operations),
        )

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
            self._draft = Draft(self.formats)

"""Where each method of an entry lies. A viewer that has this needs no decoder of its own."""

from typing import NamedTuple

import numpy as np

from pushtrace.hw.packets import WORD
from pushtrace.hw.qmd import LARGE_SIZE, VERSIONS, Qmd
from pushtrace.trace.batch import Batch
from pushtrace.trace.columns import Mask, Rows, distinct, rows_from
from pushtrace.trace.joins import mapped
from pushtrace.trace.schema import Category, Methods
from pushtrace.verbs.report.tracks import NONE, Column

_MOST_METHODS_AN_ENTRY = 4096
LONGEST_RUN = 1024
"""The bytes kept of one method's data. More is code or the program's data, which hardly compress."""
_INLINE_DATA = "LOAD_INLINE_DATA"
_INLINE_QMD_DATA = "LOAD_INLINE_QMD_DATA("


class Layouts(NamedTuple):
    """The distinct layouts of some entries. The words of an inline QMD are one method, as in `dump`."""

    of_entry: Rows
    first_method: Rows
    method_count: Rows
    is_whole: Mask
    """It is false if the entries have more methods than these."""
    methods: Methods
    use: Column
    """For each method: the `Category` of its inline data, or `NONE`."""
    qmd_version: Column
    """For each method: the version of the QMD that its data is, or `NONE`."""

    def kept_words(self, layout: int) -> Rows:
        """Which of an entry's words are stored: all up to its last method's, but the rest of a long run."""
        own = slice(self.first_method[layout], self.first_method[layout] + self.method_count[layout])
        starts, ends = self.methods.start[own], self.methods.start[own] + self.methods.bytes[own]
        is_kept = np.ones(ends.max(initial=0) // WORD, bool)
        for row in np.flatnonzero(ends - starts > LONGEST_RUN).tolist():
            is_kept[(starts[row] + LONGEST_RUN) // WORD : ends[row] // WORD] = False
        return np.flatnonzero(is_kept)


def _qmd_version(batch: Batch, data_at: int, size: int, class_number: int) -> int:
    qmd = Qmd.decode(batch.data[data_at : data_at + min(size, LARGE_SIZE)], max(class_number, 0) or None)
    return VERSIONS.index(qmd.version) if qmd else NONE


def layouts_of(batch: Batch, rows: Rows) -> Layouts:
    """Of these rows of the batch's entries."""
    entries, texts = batch.entries, batch.catalog.texts
    firsts, of_entry = distinct(entries.first_method[rows], entries.method_count[rows])
    examples = entries[rows[firsts]]
    methods = batch.methods[rows_from(examples.first_method, examples.method_count)]
    layout = np.repeat(np.arange(len(examples)), examples.method_count)

    is_qmd_word = mapped(methods.name, lambda name: texts[name].startswith(_INLINE_QMD_DATA)).astype(bool)
    continues = np.zeros(len(methods), bool)
    continues[1:] = (
        is_qmd_word[1:] & is_qmd_word[:-1] & (np.diff(methods.packet) == 0) & (np.diff(layout) == 0)
    )
    heads = np.flatnonzero(~continues)
    sizes = np.add.reduceat(methods.bytes, heads)
    counts = np.bincount(layout[heads], minlength=len(examples))
    shown_counts = counts.clip(max=_MOST_METHODS_AN_ENTRY)
    shown = rows_from(np.cumsum(counts) - counts, shown_counts)
    methods, layout, is_qmd_word = methods[heads[shown]], layout[heads[shown]], is_qmd_word[heads[shown]]
    methods.rows["bytes"] = sizes[shown]

    is_inline_data = mapped(methods.name, lambda name: texts[name] == _INLINE_DATA).astype(bool)
    use = np.where(is_inline_data, methods.category.astype(np.int64), NONE)
    use[is_qmd_word & (methods.bytes > WORD)] = Category.DESCRIPTOR
    versions, holders = np.full(len(methods), NONE), np.flatnonzero(use == Category.DESCRIPTOR)
    places = examples.data_at[layout] + methods.start, methods.bytes, methods.class_number
    versions[holders] = [
        _qmd_version(batch, *place)
        for place in zip(*(each[holders].tolist() for each in places), strict=True)
    ]
    first_method = np.cumsum(shown_counts) - shown_counts
    return Layouts(
        of_entry, first_method, shown_counts, counts <= _MOST_METHODS_AN_ENTRY, methods, use, versions
    )

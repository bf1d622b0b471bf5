"""What lies behind the timeline's calls, in compressed pages that `static/pages.js` opens when it needs them.

Each batch gives one page. Whatever can exceed 53 bits is text, or two columns.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pushtrace.hw.packets import Form
from pushtrace.trace.batch import Batch
from pushtrace.trace.columns import Mask, Rows, distinct, lookup, rows_from
from pushtrace.trace.joins import mapped
from pushtrace.trace.masks import is_own_kernel
from pushtrace.trace.rows import CATEGORIES
from pushtrace.trace.schema import Attribution, Op, Operations, Want
from pushtrace.verbs.dump.entries import entry_lines
from pushtrace.verbs.explain.purposes import CATEGORY_NAMES
from pushtrace.verbs.report.formats import Formats
from pushtrace.verbs.report.layouts import LONGEST_RUN, Layouts, layouts_of
from pushtrace.verbs.report.limits import Quotas
from pushtrace.verbs.report.packing import deflated, packed
from pushtrace.verbs.report.texts import call_texts, operation_texts, semaphore_columns
from pushtrace.verbs.report.timeline import Senders
from pushtrace.verbs.report.tracks import NONE, Column, Numbering
from pushtrace.verbs.report.words import Words

_MOST_OPERATIONS_AN_ENTRY = 8192
ENUMERATIONS = {
    "attributions": {each.value: each.name.lower() for each in Attribution},
    "operationKinds": {each.value: each.name.lower() for each in Op},
    "forms": {each.value: each.name for each in Form},
    "uses": {number: CATEGORY_NAMES[name] for number, name in enumerate(CATEGORIES)},
}
"""The names of the numbers in a page's columns."""
_MOST_SAMPLES = 1024
_SAMPLE_BYTES = 2 << 20

_Table = dict[str, NDArray[Any]]


class Page(NamedTuple):
    first_row: int
    text: bytes
    words: bytes


class PagesBuilder:
    WANT = Want.DATA | Want.METHODS | Want.OPERATIONS

    def __init__(self, quotas: Quotas) -> None:
        self.formats = Formats()
        self.pages: list[Page] = []
        self.entries_without_words = 0
        self._quotas = quotas
        self._rows = self._sample_bytes = 0
        self._samples: set[tuple[str, int]] = set()
        """The kernels and sizes of the entries that have their words although the quota for those is used."""

    def add(self, batch: Batch, senders: Senders, origin_ns: int) -> None:
        if not len(senders.call):
            return
        strings, words, rows = Numbering(), Words(batch), senders.entries()
        entries = batch.entries[rows]
        kernels = lookup(batch.calls.kernel, entries.call, 0)
        has_words = self._with_words(batch, entries.bytes, kernels)
        layouts, layout, member = layouts_of(batch, rows[has_words]), *np.full((2, len(rows)), NONE)
        layout[has_words] = layouts.of_entry
        member[has_words] = words.add_entries(rows[has_words], kernels[has_words], layouts)
        listed = entries.operation_count.clip(max=_MOST_OPERATIONS_AN_ENTRY)
        operations = batch.operations[rows_from(entries.first_operation, listed)]
        has_qmd = (operations.op == Op.LAUNCH) & (operations.qmd_at >= 0) & np.repeat(has_words, listed)
        is_semaphore = (operations.op == Op.ACQUIRE) | (operations.op == Op.RELEASE)
        texts = np.full(len(operations), NONE)
        texts[~is_semaphore] = operation_texts(batch, operations[~is_semaphore], strings)
        tables = {
            "calls": call_texts(batch, senders, strings),
            "entries": {
                "gpfifoHigh": entries.gpfifo_entry >> 32,
                "gpfifoLow": entries.gpfifo_entry.astype(np.int32),
                "attribution": entries.attribution,
                "layout": layout,
                "member": member,
                "operationCount": entries.operation_count,
                "listed": listed,
            },
            "layouts": {"methodCount": layouts.method_count, "isWhole": layouts.is_whole},
            "methods": self._methods(batch, layouts, strings),
            "operations": {
                "kind": operations.op,
                "position": operations.position,
                "text": texts,
                "hasQmd": has_qmd,
                "isKernel": is_own_kernel(operations),
            },
            "semaphores": semaphore_columns(batch, operations[is_semaphore], strings),
            "qmds": self._qmds(operations[has_qmd], rows[has_words], layouts, words, strings),
        }
        document = {
            "strings": list(strings),
            "lines": entry_lines(batch, entries, origin_ns),
            "groups": words.groups,
        }
        self._append(Page(self._rows, packed(document, tables), deflated(words.data())))
        self._rows += len(senders.call)

    def _append(self, page: Page) -> None:
        quotas = self._quotas
        self.pages.append(page)
        self._sample_bytes += len(page.words) * (quotas.word_bytes.left <= 0)
        quotas.text_bytes.left -= len(page.text)
        quotas.word_bytes.left -= len(page.words)

    def _with_words(self, batch: Batch, sizes: Column, kernels: Column) -> Mask:
        """All entries with commands, or once the quota is used, only the first of each kernel and size."""
        if self._quotas.word_bytes.left > 0:
            return sizes > 0
        is_sample = np.zeros(len(sizes), bool)
        for row in distinct(kernels, sizes)[0].tolist() if self._sample_bytes < _SAMPLE_BYTES else ():
            kind = batch.catalog.texts[kernels[row]], int(sizes[row])
            if sizes[row] and kind not in self._samples and len(self._samples) < _MOST_SAMPLES:
                self._samples.add(kind)
                is_sample[row] = True
        self.entries_without_words += int(np.count_nonzero(sizes[~is_sample]))
        return is_sample

    def _methods(self, batch: Batch, layouts: Layouts, strings: Numbering) -> _Table:
        methods, is_qmd = layouts.methods, layouts.qmd_version != NONE
        classes, offsets = methods.class_number[~is_qmd], methods.offset[~is_qmd]
        firsts, groups = distinct(classes, offsets)
        formats = np.empty(len(methods), np.int64)
        formats[~is_qmd] = np.fromiter(
            map(self.formats.of_method, classes[firsts].tolist(), offsets[firsts].tolist()), np.int64
        )[groups]
        formats[is_qmd] = mapped(layouts.qmd_version[is_qmd], self.formats.of_qmd)
        return {
            "name": mapped(methods.name, lambda text: strings[batch.catalog.texts[text]]),
            "subchannel": methods.subchannel,
            "offset": methods.offset,
            "packet": methods.packet,
            "form": methods.form,
            "start": methods.start,
            "size": methods.bytes,
            "kept": methods.bytes.clip(max=LONGEST_RUN),
            "immediate": methods.immediate,
            "use": layouts.use,
            "format": formats,
        }

    def _qmds(
        self, launches: Operations, rows: Rows, layouts: Layouts, words: Words, strings: Numbering
    ) -> _Table:
        """A row for each launch. Its QMD is in a method of its entry, or else has a group and an address."""
        places = words.add_qmds(launches, rows, layouts)
        addresses = np.zeros(len(launches), np.int64)
        is_earlier = places.method == NONE
        addresses[is_earlier] = mapped(launches.address[is_earlier], lambda address: strings[f"{address:#x}"])
        formats = mapped(launches.qmd_version, self.formats.of_qmd)
        return {"format": formats, "address": addresses, **places._asdict()}

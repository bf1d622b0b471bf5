"""A page's raw words: those of its entries, and of the QMDs that earlier entries wrote."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pushtrace.hw.packets import WORD
from pushtrace.hw.qmd import VERSION_FACTS, VERSIONS
from pushtrace.trace.batch import Batch
from pushtrace.trace.columns import Rows, distinct_keys, rows_from
from pushtrace.trace.schema import Operations
from pushtrace.verbs.report.layouts import Layouts
from pushtrace.verbs.report.tracks import NONE, Column

_Words = NDArray[np.uint32]


class QmdPlaces(NamedTuple):
    """Where each launch's QMD is shown: in a method of its own entry, or else as a member of a group."""

    method: Column
    group: Column
    member: Column


def _words_at(batch: Batch, starts: NDArray[Any], size: int) -> _Words:
    """A row of `size` bytes of the batch's data from each start."""
    at_every_byte = np.ndarray(len(batch.data) - size + 1, f"V{size}", batch.data, strides=1)
    return np.frombuffer(at_every_byte[starts], "<u4").reshape(len(starts), size // WORD)


class Words:
    """Blocks of words, in groups of like ones. A group holds how far each word is from the member before.

    Most words stay the same and most others count up, so that leaves little to compress.
    """

    def __init__(self, batch: Batch) -> None:
        self.groups: list[tuple[int, int]] = []
        """How many words each member has, and how many members there are."""
        self._batch = batch
        self._data: list[bytes] = []

    def data(self) -> bytes:
        return b"".join(self._data)

    def _add_group(self, members: _Words) -> None:
        """It stores the first member, then which words vary, and then the steps of each such word."""
        steps = np.diff(members, axis=0)
        varies = steps.any(axis=0)
        self.groups.append((members.shape[1], len(members)))
        self._data += [members[0].tobytes(), varies.astype("<u4").tobytes(), steps.T[varies].tobytes()]

    def add_entries(self, rows: Rows, kernels: Column, layouts: Layouts) -> Column:
        """Each layout's entries are the group of that number. It gives each entry's place in its group."""
        order = np.lexsort((kernels, layouts.of_entry))
        counts = np.bincount(layouts.of_entry)
        firsts, starts = np.cumsum(counts) - counts, self._batch.entries.data_at[rows[order]]
        for layout, (first, count) in enumerate(zip(firsts.tolist(), counts.tolist(), strict=True)):
            kept = layouts.kept_words(layout)
            span = int(kept[-1]) + 1 if len(kept) else 0
            members = _words_at(self._batch, starts[first : first + count], span * WORD)
            self._add_group(members if span == len(kept) else members[:, kept])
        places = np.empty(len(rows), np.int64)
        places[order] = np.arange(len(rows)) - np.repeat(firsts, counts)
        return places

    def add_qmds(self, launches: Operations, rows: Rows, layouts: Layouts) -> QmdPlaces:
        """For launches of the entries that `add_entries` took. A QMD that they hold is not stored again."""
        holders = np.flatnonzero(layouts.qmd_version != NONE)
        firsts = np.searchsorted(holders, layouts.first_method)
        counts = np.diff(firsts, append=len(holders))[layouts.of_entry]
        methods, entries = holders[rows_from(firsts[layouts.of_entry], counts)], np.repeat(rows, counts)
        places = QmdPlaces(*np.full((3, len(launches)), NONE))
        for version in np.unique(launches.qmd_version).tolist():
            size = VERSION_FACTS[VERSIONS[version]].size
            own = np.flatnonzero(launches.qmd_version == version)
            held = layouts.qmd_version[methods] == version
            held_at = self._batch.entries.data_at[entries[held]] + layouts.methods.start[methods[held]]
            qmds = _words_at(self._batch, np.append(held_at, launches.qmd_at[own]), size)
            owners = np.append(entries[held], launches.entry[own]).astype("<u4")
            # The methods come first, so the first of equal QMDs of an entry is a method's, if any is.
            first, same = distinct_keys(np.column_stack([owners, qmds]))
            source = first[same[len(held_at) :]]
            is_held = source < len(held_at)
            places.method[own[is_held]] = methods[held][source[is_held]]
            if len(earlier := own[~is_held]):
                places.group[earlier] = len(self.groups)
                places.member[earlier] = self._add_distinct(qmds[source[~is_held]], launches.kernel[earlier])
        return places

    def _add_distinct(self, qmds: _Words, kernels: NDArray[Any]) -> Rows:
        firsts, same = distinct_keys(qmds)
        order = np.lexsort((firsts, kernels[firsts]))
        self._add_group(qmds[firsts[order]])
        return np.argsort(order)[same]

"""Following one thread where several run loops of their own, as a server's do.

Their calls interleave by chance, so the sequence of them all has no period.
"""

from dataclasses import replace

import numpy as np

from pushtrace.trace.columns import Rows, distinct, lookup, rows_by_value
from pushtrace.trace.steps.levels import FEWEST_REPEATS
from pushtrace.trace.steps.work import Role, Symbols, WorkSequence

_LEAST_SHARE = 0.25
"""Of the busiest thread's work, for a thread to be followed. A forward pass has half of a backward pass's."""


def following_one_thread(work: WorkSequence) -> tuple[WorkSequence, list[int]]:
    """The work without that of the threads that loop beside the followed one, and those threads.

    Only a thread that both launches kernels and waits for them can have a loop of its own.
    """
    waits = (work.symbols.role >= Role.READBACK)[work.symbol]
    threads = np.intersect1d(work.thread[work.computes[work.symbol]], work.thread[waits])
    if len(threads) < 2:
        return work, []
    rows = np.flatnonzero(np.isin(work.thread, threads))
    rows_of = {thread: rows[own] for thread, own in rows_by_value(work.thread[rows])}
    weights = {thread: work.weight[own].sum() for thread, own in rows_of.items()}
    least = _LEAST_SHARE * max(weights.values())
    followed = max(
        (each for each in rows_of if weights[each] >= least), key=lambda each: np.ptp(rows_of[each])
    )
    own = rows_of.pop(followed)
    # Where each request has a new thread, none lasts long enough to be followed.
    others = _independent(work, own, rows_of) if 2 * np.ptp(own) > np.ptp(rows) else []
    # A symbol that another of these threads made first is no sign of a backward pass.
    symbols = Symbols(work.symbols.rows.copy())
    symbols.rows["thread"][work.symbol[own]] = followed
    return replace(work.only(~np.isin(work.thread, others)), symbols=symbols), others


def _independent(work: WorkSequence, own: Rows, rows_of: dict[int, Rows]) -> list[int]:
    """The threads whose calls mostly come at chance places among those in `own`.

    A backward pass comes at the same place in each step. Threads that take turns change only after a wait,
    and make one loop together.
    """
    _, place = distinct(work.symbol[own[:-1]], work.symbol[own[1:]])
    visits, is_busy = np.bincount(place), work.symbols.role[work.symbol[own[:-1]]] < Role.READBACK
    independent = []
    for thread, rows in rows_of.items():
        gaps = np.unique(np.searchsorted(own, rows)) - 1
        places = place[gaps[lookup(is_busy, gaps, False)]]
        by_chance = (2 * np.bincount(places)[places] < visits[places]).sum()
        if by_chance > len(places) / 2 and len(gaps) >= FEWEST_REPEATS:
            independent.append(thread)
    return independent

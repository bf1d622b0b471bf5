"""What the host was doing while the GPU was idle for want of work.

The host's time is cut into pieces, each of which is one call or the stretch before one. Idle time goes first
to the piece that it falls in. But a piece that is hidden behind a busy GPU costs time too: without it, the
host would be further ahead, and the GPU would not wait for its next launches. So the idle time of those
launches goes to that piece, up to the time that was hidden. This lead ends at the next call that waits for
the GPU.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pushtrace.trace.catalog import Catalog
from pushtrace.trace.columns import (
    I32,
    I64,
    U8,
    Bool,
    Mask,
    Rows,
    is_among,
    latest_where,
    lookup,
    next_where,
    previous,
    running_total,
)
from pushtrace.trace.intervals import NEVER, Intervals
from pushtrace.trace.long_table import LongColumns
from pushtrace.trace.signature import Kind
from pushtrace.trace.spans import Times
from pushtrace.verbs.explain.account.causes import CallCauses, Cause, Losses, named
from pushtrace.verbs.explain.work import SLOW_CALL_NS, Work

_STALL_NS = 1_000_000
"""This long without a driver call is a stall. A framework's own code between two launches takes less."""
_STALL_SHARE, _SHORTEST_STALL_NS = 0.1, 100_000
"""Beside a copy or a wait, where the program's own code runs, this share of a short step is a stall too."""
_LONGEST_COLD_NS = 500_000
"""After an allocation, PyTorch's next twelve launches took 20 to 70% longer. That is about this long."""
_LAUNCHING = (Cause.LAUNCHES, Cause.GRAPH_LAUNCHES)
_CLAIMS = (
    Cause.ALLOCATION,
    Cause.GRAPH_BUILDING,
    Cause.LOADING,
    Cause.PAGEABLE_COPIES,
    Cause.HOST_STALLS,
    Cause.OTHER_CALLS,
    Cause.SMALL_UPLOADS,
    Cause.READBACKS,
    Cause.WAITS,
)
"""The order in which causes claim the idle time of launches: first what a program least needs to do."""


class _Pieces(LongColumns):
    """They are in order, and each ends where the next begins."""

    begin_ns: I64
    row: I32
    """The row of `Work` that is to blame, or -1. For a stretch, it is the call that ends it."""
    cause: U8
    blocks: Bool
    """The host waits for the GPU."""
    is_among_launches: Bool
    """It is a kernel's launch or a fill, or the stretch between two of those."""


def _feeding_rows(work: Work) -> Rows:
    """Between two pieces of work, only the calls of the two threads that sent them can have delayed it."""
    sends = work.sends
    has_thread = sends & (work.call >= 0)
    before = lookup(work.thread, latest_where(has_thread), -1)
    after = lookup(work.thread, next_where(has_thread), -1)
    return np.flatnonzero(sends | (work.thread == before) | (work.thread == after))


def _causes_before(cause: NDArray[np.uint8], in_capture: Mask, last: Rows, following: Rows) -> Rows:
    """Ordinary host code is launching, unless it leads to a graph or a wait, or is among small copies."""
    earlier, later = lookup(cause, last, Cause.LAUNCHES), lookup(cause, following, Cause.LAUNCHES)
    follows_copy = is_among(earlier, (Cause.READBACKS, Cause.SMALL_UPLOADS))
    builds = cause == Cause.GRAPH_BUILDING
    cases: list[tuple[Mask, ArrayLike]] = [
        (in_capture | (builds & previous(builds, False)), Cause.GRAPH_BUILDING),
        (cause == Cause.WAITS, Cause.WAITS),
        (follows_copy & ((later == earlier) | (cause == earlier)), earlier),
        (later == Cause.GRAPH_LAUNCHES, Cause.GRAPH_LAUNCHES),
    ]
    return np.select([case for case, _ in cases], [value for _, value in cases], Cause.LAUNCHES)


def _awaited_until(work: Work, cause: NDArray[np.uint8], last: Rows, following: Rows) -> Times:
    """For each row, the end of a readback that the host waits for outside the driver, or 0.

    It is taken to wait if it sends nothing more until the readback has ended.
    """
    ended_ns = lookup(work.gpu_end_ns * (cause == Cause.READBACKS), last, 0)
    return np.where(lookup(work.begin_ns, following, 0) >= ended_ns, ended_ns, 0)


def _allocations_beside(work: Work, cause: NDArray[np.uint8], stretch_ns: Times) -> Rows:
    """For each stretch, the slow allocation or free that it leads to or follows and is shorter than, or -1.

    It holds the allocator's own code, or the next launch's, which the kernel module has left cold.
    """
    # A free waits for the GPU, which is no work of the allocator's.
    own_ns = work.end_ns - np.maximum(work.begin_ns, np.maximum.accumulate(work.gpu_end_ns))
    slow_ns, rows = own_ns * ((cause == Cause.ALLOCATION) & (own_ns >= SLOW_CALL_NS)), np.arange(len(work))
    stretch_ns = stretch_ns.clip(0)
    return np.select([stretch_ns < slow_ns, stretch_ns < previous(slow_ns, 0)], [rows, rows - 1], -1)


def _pieces(work: Work, calls: CallCauses, stall_ns: int) -> _Pieces:
    rows = _feeding_rows(work)
    work, cause, in_capture = work[rows], calls.cause[rows], calls.in_capture[rows]
    begins_ns = work.begin_ns
    # A call that outlasts another thread's next call has stopped being what the GPU waits for.
    ends_ns = np.minimum(work.end_ns, np.append(begins_ns[1:], NEVER))
    # Each call has the stretch before it, and one more stretch follows the last.
    pieces = np.zeros(2 * len(rows) + 1, _Pieces.dtype)
    stretches, inside = pieces[:-1:2], pieces[1::2]
    pieces["begin_ns"][2::2], inside["begin_ns"] = ends_ns, begins_ns
    pieces["row"][-1], pieces["cause"][-1] = -1, Cause.HOST_STALLS
    stretches["row"] = inside["row"] = rows
    inside["cause"], inside["blocks"] = cause, calls.blocks[rows]
    launches = is_among(work.kind, (Kind.LAUNCH, Kind.MEMSET)) & (cause == Cause.LAUNCHES)
    among_launches = launches & previous(launches, False)
    inside["is_among_launches"], stretches["is_among_launches"] = launches, among_launches

    # For each row, the last row before it that sends work, and the first from it on.
    last, following = previous(latest_where(work.sends), -1), next_where(work.sends)
    awaited_ns, polls_again = _awaited_until(work, cause, last, following), calls.polls_again[rows]
    is_awaiting = awaited_ns > stretches["begin_ns"]
    quiet_ns = begins_ns - np.maximum(stretches["begin_ns"], awaited_ns)
    is_stall = (quiet_ns >= np.where(among_launches, _STALL_NS, stall_ns)) & ~in_capture
    stretches["blocks"] = polls_again | is_awaiting
    stretches["cause"] = np.select(
        [polls_again, is_stall, is_awaiting],
        [cause, Cause.HOST_STALLS, Cause.READBACKS],
        _causes_before(cause, in_capture, last, following),
    )
    stretches["row"] = np.where(is_awaiting & ~is_stall, lookup(rows, last, -1), rows)
    allocations = _allocations_beside(work, cause, quiet_ns)
    beside = is_among(stretches["cause"], _LAUNCHING) & (allocations >= 0)
    stretches["cause"][beside], stretches["row"][beside] = Cause.ALLOCATION, rows[allocations[beside]]
    return _Pieces(pieces)


def _blame_other_threads(pieces: _Pieces, work: Work, calls: CallCauses) -> None:
    """A stall or a slow call that ends just after another thread's allocation or load was waiting for it."""
    holders = np.flatnonzero(is_among(calls.cause, (Cause.ALLOCATION, Cause.LOADING)))
    holders = holders[np.argsort(work.end_ns[holders], kind="stable")]
    may_wait = is_among(pieces.cause, (*_LAUNCHING, Cause.HOST_STALLS, Cause.OTHER_CALLS))
    slow = np.flatnonzero(may_wait[:-1] & (np.diff(pieces.begin_ns) >= SLOW_CALL_NS))
    begins_ns, ends_ns = pieces.begin_ns[slow], pieces.begin_ns[slow + 1]
    holder = lookup(holders, np.searchsorted(work.end_ns[holders], ends_ns, "right") - 1, -1)
    overlap_ns = work.end_ns[holder] - np.maximum(work.begin_ns[holder], begins_ns)
    is_held = (holder >= 0) & (work.thread[holder] != work.thread[pieces.row[slow]])
    is_held &= 2 * overlap_ns > ends_ns - begins_ns
    pieces.rows["row"][slow[is_held]] = holder[is_held]
    pieces.rows["cause"][slow[is_held]] = calls.cause[holder[is_held]]


def _pool_releases(pieces: _Pieces, idle_ns: Times, frees_to_pool: Mask) -> tuple[Rows, Rows]:
    """The waits in which a memory pool gave back what was freed, and the row of each one's latest free.

    Such a wait is the first after a cuMemFreeAsync, and goes on long after the GPU has finished.
    """
    is_free = lookup(frees_to_pool, pieces.row, False)
    latest = previous(latest_where(is_free | pieces.blocks), -1)
    waits = np.flatnonzero(pieces.blocks & (idle_ns >= SLOW_CALL_NS) & lookup(is_free, latest, False))
    return waits, pieces.row[latest[waits]]


def _slowed_by_allocation(pieces: _Pieces) -> Mask:
    """The launches that follow a slow allocation or free, for as long as that took. They too run cold."""
    lengths_ns = np.diff(pieces.begin_ns, append=pieces.begin_ns[-1])
    is_slow = (pieces.cause == Cause.ALLOCATION) & (lengths_ns >= SLOW_CALL_NS)
    until_ns = (pieces.begin_ns + lengths_ns + np.minimum(lengths_ns, _LONGEST_COLD_NS)) * is_slow
    return is_among(pieces.cause, _LAUNCHING) & (pieces.begin_ns < np.maximum.accumulate(until_ns))


def _covered_by_lead(hidden_ns: Times, idle_ns: Times, resets: Mask) -> Times:
    """How much of each piece's idle time is covered by the hidden time before it, since the last reset."""
    dropped_ns = previous(running_total(hidden_ns, resets), 0) * resets
    net_ns = np.cumsum(hidden_ns - idle_ns - dropped_ns)
    lead_ns = net_ns - np.minimum.accumulate(np.minimum(net_ns, 0))
    covered_ns: Times = np.clip(previous(lead_ns, 0) - lead_ns, 0, idle_ns) * ~resets
    return covered_ns


class HostTime:
    """`late` is the idle time for which the GPU had not been sent its next work."""

    def __init__(
        self,
        work: Work,
        calls: CallCauses,
        catalog: Catalog,
        *,
        late: Intervals,
        measured: Intervals,
        windows: Intervals,
        step_ns: int,
    ) -> None:
        stall_ns = int(np.clip(_STALL_SHARE * step_ns, _SHORTEST_STALL_NS, _STALL_NS))
        whole = _pieces(work, calls, stall_ns)
        _blame_other_threads(whole, work, calls)
        # The pieces are cut at the windows' edges, so that each lies in one window.
        begins_ns = np.sort(np.concatenate([whole.begin_ns, windows.begin_ns, windows.end_ns]))
        pieces = _Pieces(whole.rows[np.searchsorted(whole.begin_ns, begins_ns, "right") - 1])
        pieces.rows["begin_ns"] = begins_ns
        idle_ns = np.diff(late.before(begins_ns), append=late.length_ns.sum())
        hidden_ns = np.diff(measured.before(begins_ns), append=0) - idle_ns

        waits, frees = _pool_releases(pieces, idle_ns, named(work, catalog, "cuMemFreeAsync"))
        pieces.rows["cause"][waits], pieces.rows["row"][waits], hidden_ns[waits] = Cause.ALLOCATION, frees, 0
        # A stall that ends with the GPU's work may be a wait for it, outside the driver.
        hidden_ns[(pieces.cause == Cause.HOST_STALLS) & (idle_ns < stall_ns)] = 0
        self._pieces, self._idle_ns, self._hidden_ns = pieces, idle_ns, hidden_ns.clip(0)
        self._step_ns = step_ns

    def _covered(self, is_own: Mask, idle_ns: Times) -> Times:
        """How much of each other piece's idle time the own pieces' hidden time would have covered."""
        return _covered_by_lead(self._hidden_ns * is_own, idle_ns * ~is_own, self._pieces.blocks & ~is_own)

    def _claimed(self, cause: Cause, idle_ns: Times) -> tuple[Rows, Losses]:
        """The pieces whose idle time goes to this cause, and a loss for each."""
        pieces, is_own = self._pieces, self._pieces.cause == cause
        covered_ns = self._covered(is_own, idle_ns)
        rows = np.flatnonzero(covered_ns)
        owners = latest_where(is_own & (self._hidden_ns > 0))[rows]
        # Otherwise one load in the warm-up would take the blame for every launch-bound step after it.
        is_recent = pieces.begin_ns[rows] - pieces.begin_ns[owners + 1] < self._step_ns
        rows, owners = rows[is_recent], owners[is_recent]
        times_ns = pieces.begin_ns[rows]
        return rows, Losses.of(
            time_ns=times_ns, lost_ns=covered_ns[rows], row=pieces.row[owners], cause=cause
        )

    def losses(self) -> Losses:
        """Each idle moment has one cause."""
        pieces, unclaimed_ns, found = self._pieces, self._idle_ns.copy(), []
        is_launching = is_among(pieces.cause, _LAUNCHING)
        for cause in _CLAIMS:
            if self._hidden_ns[pieces.cause == cause].any():
                rows, claimed = self._claimed(cause, unclaimed_ns * is_launching)
                unclaimed_ns[rows] -= claimed.lost_ns
                found.append(claimed)
        rest, lost_ns = pieces[unclaimed_ns > 0], unclaimed_ns[unclaimed_ns > 0]
        found.append(Losses.of(time_ns=rest.begin_ns, lost_ns=lost_ns, row=rest.row, cause=rest.cause))
        losses = Losses.concatenate(found)
        losses.rows["is_on_host"] = True
        return losses

    def avoidable(self, causes: tuple[Cause, ...], removed: Mask) -> Losses:
        """The idle time that would go, whichever cause it is counted under, if these causes took no time.

        The `removed` rows of `Work`, and the host's code that leads to them, would take none either.
        """
        pieces = self._pieces
        is_own = is_among(pieces.cause, causes)
        is_own |= lookup(removed, pieces.row, False) & (pieces.cause != Cause.HOST_STALLS)
        if Cause.WAITS in causes:
            # Where the code that a wait returns through ends, and the next launch's begins, is not seen.
            is_own |= previous(is_own & pieces.blocks, False) & is_among(pieces.cause, _LAUNCHING)
        if Cause.ALLOCATION in causes:
            is_own |= _slowed_by_allocation(pieces)
        if Cause.LAUNCHES in causes:
            # A graph does without all the host's code between its kernels, however long that is.
            is_own |= pieces.is_among_launches
        avoided_ns = self._idle_ns * is_own + self._covered(is_own, self._idle_ns)
        rows = np.flatnonzero(avoided_ns)
        return Losses.of(time_ns=pieces.begin_ns[rows], lost_ns=avoided_ns[rows])

"""The running total of stretches of time that come in order."""

import bisect

_MOST_KEPT = 1 << 15
"""More than the reader ever holds events back by, which is how late a question can come."""


class Spans:
    def __init__(self) -> None:
        self.total_ns = 0
        self._begins: list[int] = []
        self._ends_and_totals: list[tuple[int, int]] = []
        self._forgotten_ns = 0

    def add(self, begin_ns: int, end_ns: int) -> None:
        """What overlaps the earlier ones counts once."""
        if self._begins:
            begin_ns = max(begin_ns, self._ends_and_totals[-1][0])
        if end_ns <= begin_ns:
            return
        self.total_ns += end_ns - begin_ns
        self._begins.append(begin_ns)
        self._ends_and_totals.append((end_ns, self.total_ns))
        if len(self._begins) == 2 * _MOST_KEPT:
            self._forgotten_ns = self._ends_and_totals[_MOST_KEPT - 1][1]
            del self._begins[:_MOST_KEPT], self._ends_and_totals[:_MOST_KEPT]

    def before(self, time_ns: int) -> int:
        """The total up to a recent moment."""
        count = bisect.bisect(self._begins, time_ns)
        if not count:
            return self._forgotten_ns
        end_ns, total_ns = self._ends_and_totals[count - 1]
        return total_ns - max(end_ns - time_ns, 0)

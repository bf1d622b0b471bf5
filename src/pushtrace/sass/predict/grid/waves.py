"""Deals a grid's blocks to the SMs, as places become free."""

import heapq
from collections.abc import Callable, Sequence


def makespan(works: Sequence[float], sms: int, resident: int, cycles_of: Callable[[int], float]) -> float:
    """Return when the last block ends.

    A block whose work is 1 takes `cycles_of(n)` while its SM holds n blocks.
    """
    held = [list(works[sm : sms * resident : sms]) for sm in range(min(sms, len(works)))]
    waiting = iter(works[sms * resident :])
    ends = [(min(own) * cycles_of(len(own)), sm) for sm, own in enumerate(held)]
    heapq.heapify(ends)
    now = 0.0
    while ends:
        now, sm = heapq.heappop(ends)
        done, *others = sorted(held[sm])
        own = held[sm] = [each - done for each in others]
        if (work := next(waiting, None)) is not None:
            own.append(work)
        if own:
            heapq.heappush(ends, (now + min(own) * cycles_of(len(own)), sm))
    return now

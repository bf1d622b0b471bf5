"""Vector clocks, which tell whether one piece of work must end before another begins."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

Clock = Mapping[int, int]
"""For each chain, the index of its last span that is known to be done. A clock is never changed."""
NOTHING: Clock = {}


def join(first: Clock, second: Clock) -> Clock:
    """Return what is done once both are."""
    if first is second or not first:
        return second
    if not second:
        return first
    newer = {chain: index for chain, index in second.items() if index > first.get(chain, -1)}
    return {**first, **newer} if newer else first


@dataclass(slots=True, eq=False)
class Span:
    """Consecutive operations that are ordered alike against all others."""

    index: int
    chain: int
    clock: Clock
    """What is done once the span is, which includes the span."""

    def is_before(self, other: "Span") -> bool:
        """A span counts as before itself."""
        return other.clock.get(self.chain, -1) >= self.index


class Timeline:
    """Puts spans on chains, in each of which every span is before the next.

    A chain is not a stream. A new stream continues a chain whose work it comes after, so clocks are only as
    long as the work is concurrent, however many streams a program makes.
    """

    def __init__(self) -> None:
        self._count = 0
        self._tips: dict[int, int] = {}

    @property
    def everything(self) -> Clock:
        return dict(self._tips)

    def add(self, after: Clock, usual_chain: int = -1) -> Span:
        """Add a span that begins once `after` is done. It stays on its usual chain if it can."""
        tips, chain = self._tips, usual_chain
        if after.get(chain, -1) != tips.get(chain):
            # The chain that has been idle for longest is the least likely to be wanted back.
            idle = (each for each, index in after.items() if tips[each] == index)
            chain = min(idle, key=tips.__getitem__, default=len(tips))
        span = Span(self._count, chain, {**after, chain: self._count})
        tips[chain] = self._count
        self._count += 1
        return span


class Concurrency:
    """Finds which of some spans have an unordered partner among them, at one step for each span and chain."""

    def __init__(self) -> None:
        self._tips: dict[int, int] = {}
        self._alone: defaultdict[int, list[Span]] = defaultdict(list)
        """On each chain, those that have no partner yet."""

    def add(self, span: Span) -> list[Span]:
        """Take the next span by index, and return those that have just got their first partner."""
        found, clock, has_partner = [], span.clock, False
        for chain, tip in self._tips.items():
            if has_partner := tip > clock.get(chain, -1):
                break
        for chain, alone in list(self._alone.items()) if has_partner else ():
            while alone and alone[-1].index > clock.get(chain, -1):
                found.append(alone.pop())
            if not alone:
                del self._alone[chain]
        self._tips[span.chain] = span.index
        (found if has_partner else self._alone[span.chain]).append(span)
        return found

    def forget(self, done: Clock) -> list[Span]:
        """Every span to come is after `done`. Return those that can therefore never get a partner."""
        finished = [chain for chain, tip in self._tips.items() if tip <= done.get(chain, -1)]
        for chain in finished:
            del self._tips[chain]
        return [span for chain in finished for span in self._alone.pop(chain, ())]

"""When each of a sub-core's pipelines takes its next instruction."""

from pushtrace.sass.predict.sm.classes import PIPELINES, IssueResource

# Plain numbers, since an enumeration's members are slow to look up.
_DOUBLE, _MATRIX, _HEAVY = int(IssueResource.DOUBLE), int(IssueResource.MATRIX), int(IssueResource.HEAVY)
_EITHER_FMA, _BOTH_FMAS = int(IssueResource.EITHER_FMA), int(IssueResource.BOTH_FMAS)
_PIPELINES = tuple(PIPELINES)


class Pipelines:
    def __init__(self, double_after_matrix: int) -> None:
        self.opens = [0] * len(IssueResource)
        """By `IssueResource`. The sub-core keeps those of its queues here too."""
        self.shadows: set[int] = set()
        """Cycles in which no ALU or FMA instruction starts, not counting those of a freeze."""
        self._double_after_matrix = double_after_matrix
        self._lite_free = 0

    def occupy(self, resource: int, now: int, until: int) -> None:
        """Take one of the pipelines that share a unit: FP64, matrix products, or a half of the FMA unit."""
        opens = self.opens
        if resource < _HEAVY:
            opens[_MATRIX] = until
            opens[_DOUBLE] = until + self._double_after_matrix * (resource == _MATRIX)
        else:
            # FP32 prefers the half that can do nothing else.
            lite, heavy = self._lite_free, opens[_HEAVY]
            if resource == _EITHER_FMA and lite <= now:
                self._lite_free = lite = until
            elif resource == _BOTH_FMAS:
                self._lite_free = opens[_HEAVY] = lite = heavy = until
            else:
                opens[_HEAVY] = heavy = until
            opens[_EITHER_FMA], opens[_BOTH_FMAS] = (lite, heavy) if lite < heavy else (heavy, lite)

    def past_shadows(self, start: int, late: int) -> int:
        """Return the delay of an instruction that is `late` already, after it waits out the shadows."""
        shadows = self.shadows
        while start + late in shadows:
            late += 1
        self.shadows = {each - late for each in shadows if each > start + late}
        return late

    def freeze(self, now: int, cycles: int) -> None:
        opens = self.opens
        for resource in _PIPELINES:
            if opens[resource] > now:
                opens[resource] += cycles
        self._lite_free += cycles

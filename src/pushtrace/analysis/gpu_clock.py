"""From a GPU's clock to the host's: a release follows its submission, and precedes its sighting."""

import bisect
import itertools

_DRIFT = 100e-6
"""The most that two quartz clocks' rates differ by. A bound loosens by this much with distance."""
_FINEST_BUCKET_BITS = 18
"""A quarter of a millisecond, over which the drift is less than the GPU timer's step."""
_MOST_BUCKETS = 1 << 16


class _Envelope:
    """The best of many lower bounds on a value that drifts, at any time."""

    def __init__(self) -> None:
        self._bits = _FINEST_BUCKET_BITS
        self._best: dict[int, tuple[int, int]] = {}
        self._knots: list[tuple[int, int]] = []

    def add(self, time_ns: int, bound: int) -> None:
        bucket = time_ns >> self._bits
        known = self._best.get(bucket)
        if known is None or bound > known[1]:
            self._best[bucket] = time_ns, bound
        self._knots = []
        if len(self._best) > _MOST_BUCKETS:
            points, self._best = self._best.values(), {}
            self._bits += 1
            for point in points:
                self.add(*point)

    def knots(self) -> list[tuple[int, int]]:
        """Each bucket's bound, raised to what its neighbours prove."""
        if not self._knots:
            forward = list(itertools.accumulate(sorted(self._best.values()), _raised))
            self._knots = list(itertools.accumulate(reversed(forward), _raised))[::-1]
        return self._knots

    def at(self, time_ns: int) -> int | None:
        knots = self.knots()
        after = bisect.bisect(knots, (time_ns,))
        return max((_loosened(knot, time_ns) for knot in knots[max(after - 1, 0) : after + 1]), default=None)


def _loosened(knot: tuple[int, int], time_ns: int) -> int:
    return knot[1] - int(abs(time_ns - knot[0]) * _DRIFT)


def _raised(neighbour: tuple[int, int], knot: tuple[int, int]) -> tuple[int, int]:
    return knot[0], max(knot[1], _loosened(neighbour, knot[0]))


class GpuClock:
    def __init__(self) -> None:
        self._least_offset = _Envelope()
        self._negated_greatest_offset = _Envelope()

    def happened_after(self, gpu_ns: int, host_ns: int) -> None:
        self._least_offset.add(gpu_ns, host_ns - gpu_ns)

    def happened_before(self, gpu_ns: int, host_ns: int) -> None:
        self._negated_greatest_offset.add(gpu_ns, gpu_ns - host_ns)

    def host_ns(self, gpu_ns: int) -> int | None:
        """The earliest that it can have been: too early by about the latency of the quickest entry nearby."""
        offset = self._least_offset.at(gpu_ns)
        return None if offset is None else gpu_ns + offset

    @property
    def uncertainty_ns(self) -> int | None:
        """How far apart the two bounds are where they are closest."""
        widths = (
            -negated - least
            for gpu_ns, negated in self._negated_greatest_offset.knots()
            if (least := self._least_offset.at(gpu_ns)) is not None
        )
        width = min(widths, default=None)
        return None if width is None else max(width, 0)

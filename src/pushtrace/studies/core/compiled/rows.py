"""What the compiled experiments measure."""

from dataclasses import dataclass
from typing import ClassVar

from pushtrace.studies.results import Count, NonEmpty, Row

_PAIR = 2


@dataclass(frozen=True)
class Timing:
    """Each time is the median over the launches and the blocks."""

    rounds: Count
    cycles: NonEmpty[Count]
    """Of each warpgroup's slowest warp."""
    ns: Count
    """Of the slowest warp."""


@dataclass(frozen=True)
class CompiledCase(Row):
    table: ClassVar[str] = "compiled"
    kernel: str
    warps: Count
    size: Count
    count: Count
    blocks: Count
    few: Timing
    many: Timing

    def __post_init__(self) -> None:
        if self.many.rounds <= self.few.rounds or len(self.few.cycles) != len(self.many.cycles):
            raise ValueError(f"the two timings of {self.kernel[:40]!r} do not fit each other")

    def period(self, warpgroup: int | None = None) -> float:
        """Return the cycles of one round, in this warpgroup or in the slowest."""
        few, many = (
            max(each.cycles) if warpgroup is None else each.cycles[warpgroup]
            for each in (self.few, self.many)
        )
        return (many - few) / (self.many.rounds - self.few.rounds)

    @property
    def is_on_every_sm(self) -> bool:
        return self.blocks > _PAIR

    @property
    def period_ns(self) -> float:
        return (self.many.ns - self.few.ns) / (self.many.rounds - self.few.rounds)


@dataclass(frozen=True)
class PredictedPeriods(Row):
    table: ClassVar[str] = "compiled_model"
    kernel: str
    warps: Count
    size: Count
    count: Count
    periods: NonEmpty[Count]
    """The model's cycles for one round, by warpgroup."""


@dataclass(frozen=True)
class Succession(Row):
    table: ClassVar[str] = "succession"
    warps: Count
    cycles: Count
    """The median from a block's last clock read to the first of the block that takes its place."""


KINDS = (CompiledCase, PredictedPeriods, Succession)

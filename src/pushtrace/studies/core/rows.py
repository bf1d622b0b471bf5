"""What the core study measures. Every time is in cycles."""

import statistics
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from pushtrace.errors import PushtraceError
from pushtrace.studies.core.compiled import rows as compiled_rows
from pushtrace.studies.results import Count, NonEmpty, Row

UNUSABLE = (PushtraceError, LookupError, ValueError, ArithmeticError, StopIteration)
"""What a derivation raises when cases are missing from a file, or are not those of this release."""
_MOST_PASSES = 10_000

CaseKey = tuple[str, frozenset[tuple[str, str]]]


def key_of(experiment: str, values: dict[str, str]) -> CaseKey:
    return experiment, frozenset(values.items())


@dataclass(frozen=True)
class CaseRow(Row):
    experiment: str
    values: dict[str, str]

    @property
    def key(self) -> CaseKey:
        return key_of(self.experiment, self.values)


@dataclass(frozen=True)
class Outcome:
    passes: Count
    """How many gave exactly this."""
    warps: NonEmpty[NonEmpty[Count]]
    """Each warp's clocks, from the first that any warp read, and then its shown registers."""


@dataclass(frozen=True)
class TimedCase(CaseRow):
    table: ClassVar[str] = "cases"
    warps: NonEmpty[Count]
    clocks: Count
    """How many each warp reads."""
    code_sha256: str
    """Of the kernel, frame and all."""
    outcomes: NonEmpty[Outcome]
    """The commonest first."""

    def __post_init__(self) -> None:
        shapes = {(len(each.warps), len(warp)) for each in self.outcomes for warp in each.warps}
        (warps, words), *others = shapes
        is_regular = not others and warps == len(self.warps) and 2 <= self.clocks <= words
        passes = [each.passes for each in self.outcomes]
        if not is_regular or not min(passes) or sum(passes) > _MOST_PASSES:
            raise ValueError(f"the outcomes of {self.experiment[:40]!r} do not fit its warps and clocks")

    def clock(self, index: int) -> int:
        """Return the median, over the passes, of the latest warp's reading of this clock."""
        return statistics.median_low(self.readings(index))

    def readings(self, index: int) -> list[int]:
        index %= self.clocks
        return [max(warp[index] for warp in each.warps) for each in self.outcomes for _ in range(each.passes)]

    @property
    def cycles(self) -> int:
        """The median cycles from the first clock read to the last."""
        return self.clock(-1)

    @property
    def shown(self) -> set[tuple[int, ...]]:
        """Each set of values that the first warp's shown registers ever had."""
        return {tuple(each.warps[0][self.clocks :]) for each in self.outcomes}


@dataclass(frozen=True)
class PredictedCase(CaseRow):
    """The prediction of `sass predict` for a case."""

    table: ClassVar[str] = "model"
    clocks: NonEmpty[NonEmpty[Count]]
    """By warp, as in an outcome."""

    @property
    def cycles(self) -> int:
        return max(warp[-1] for warp in self.clocks)


@dataclass(frozen=True)
class Verification(Row):
    table: ClassVar[str] = "proof"
    kernels: Count
    """One for each case."""
    proven: Count
    """Those whose launches pointed at just the bytes that were assembled."""
    of_several_warps: Count
    placed: Count
    """Those of them whose warps shared sub-cores by their numbers mod 4."""
    passes: Count
    """That count, of each."""


@dataclass(frozen=True)
class SelectedCase(CaseRow):
    """A case of an experiment that the user named, which is reported in full."""

    table: ClassVar[str] = "chosen"
    warps: NonEmpty[Count]
    clocks: str
    shown: str
    """Both are registers, with spaces between."""
    refusal: str
    """Why the model has no prediction, or nothing."""


@dataclass(frozen=True)
class OpenHazard(CaseRow):
    """A finding of `sass check` in a chosen case."""

    table: ClassVar[str] = "hazards"
    rule: str
    hazard: str
    registers: str
    first_line: Count
    second_line: Count
    """0 is a line of the frame."""
    cycles: Count
    needs: Count
    """Both are 0 where no stall would do."""


KINDS = (Verification, TimedCase, PredictedCase, SelectedCase, OpenHazard, *compiled_rows.KINDS)


def outcomes_of(stored: NDArray[np.uint32], clocks: int) -> list[Outcome]:
    """`stored` is by launch, warp, pass and word: the clocks, and then the shown registers."""
    passes = stored[:, :, 1:].transpose(0, 2, 1, 3).reshape(-1, stored.shape[1], stored.shape[3])
    # Signed differences survive the clock's wrapping around.
    times = (passes[:, :, :clocks] - passes[:, :1, :1]).astype(np.int32).astype(np.int64)
    times -= times.min(axis=(1, 2), keepdims=True)
    words = np.concatenate([times, passes[:, :, clocks:]], axis=2).tolist()
    counts = Counter(tuple(map(tuple, each)) for each in words)
    return [Outcome(count, list(map(list, warps))) for warps, count in counts.most_common()]


class Measurements:
    def __init__(self, rows: Iterable[TimedCase]) -> None:
        self._rows = list(rows)

    def __contains__(self, experiment: str) -> bool:
        return any(row.experiment == experiment for row in self._rows)

    def all(self, experiment: str, **values: object) -> list[TimedCase]:
        """Return the experiment's cases that have these values, in order. Raise if there is none."""
        wanted = {name: str(value) for name, value in values.items()}.items()
        rows = [row for row in self._rows if row.experiment == experiment and wanted <= row.values.items()]
        if not rows:
            raise PushtraceError(
                f"the experiment {experiment} lacks a case: run `pushtrace study core` again"
            )
        return rows

    def one(self, experiment: str, **values: object) -> TimedCase:
        return self.all(experiment, **values)[0]

    def cycles(self, experiment: str, **values: object) -> int:
        return self.one(experiment, **values).cycles

    def values(self, experiment: str, variable: str) -> list[str]:
        return list(dict.fromkeys(row.values.get(variable, "") for row in self.all(experiment)))

"""The timing model's result: each warp's issues, and the causes of their waits."""

import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

_ROWS_AT_ONCE = 1 << 12


class Cause(enum.StrEnum):
    """Why a warp did not issue in a cycle."""

    STALL = "stall"
    """The stall count, or the yield, of its last instruction."""
    FETCH = "fetch"
    """Its instruction is not yet there, as after a taken branch."""
    BARRIER = "barrier"
    COUNTER = "counter"
    OPERAND = "operand"
    """A constant that missed in its cache, or a wide multiply's factor that has not reached its bank."""
    UNIT = "unit"
    """Its execution unit takes no instruction yet."""
    QUEUE = "queue"
    """Its unit's queue is full, as the memory queue may be."""
    PORTS = "ports"
    """An earlier instruction of the sub-core waits for a register bank."""
    SCHEDULER = "scheduler"
    """Another warp issued."""


WAIT_ORDER = tuple(
    map(Cause, ["stall", "ports", "fetch", "barrier", "counter", "operand", "unit", "queue", "scheduler"])
)
"""A cycle in which several hold is put down to the first."""


class Wait(NamedTuple):
    cause: Cause
    cycles: int
    producer: int | None = None
    """For COUNTER, the position of the instruction that was the last to lower it."""


class Issue(NamedTuple):
    position: int
    """An index into the kernel's instructions."""
    cycle: int
    waits: tuple[Wait, ...]
    """In order. They fill the cycles since the warp's last issue, or since 0."""
    done: int
    """When its result can be used. Without one, when it has read its operands."""


def _issue(position: int, cycle: int, done: int, waited: list[int], producer: int) -> Issue:
    causes = ((cause, cycles) for cause, cycles in zip(WAIT_ORDER, waited, strict=True) if cycles)
    waits = tuple(
        Wait(cause, cycles, producer if cause is Cause.COUNTER else None) for cause, cycles in causes
    )
    return Issue(position, cycle, waits, done)


@dataclass(frozen=True, eq=False)
class Issues(Sequence[Issue]):
    """A warp's, as columns."""

    positions: NDArray[np.int64]
    cycles: NDArray[np.int64]
    done: NDArray[np.int64]
    waits: NDArray[np.int64]
    """A row for each issue, with the cycles of each cause in WAIT_ORDER."""
    producers: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.cycles)

    def __iter__(self) -> Iterator[Issue]:
        for first in range(0, len(self), _ROWS_AT_ONCE):
            yield from self[first : first + _ROWS_AT_ONCE]

    @overload
    def __getitem__(self, index: int) -> Issue: ...
    @overload
    def __getitem__(self, index: slice) -> list[Issue]: ...
    def __getitem__(self, index: int | slice) -> Issue | list[Issue]:
        columns = self.positions, self.cycles, self.done, self.waits, self.producers
        chosen = [column[index].tolist() for column in columns]
        return list(map(_issue, *chosen)) if isinstance(index, slice) else _issue(*chosen)


class WarpRun(NamedTuple):
    warp: int
    sub_core: int
    issues: Issues
    clocks: list[tuple[int, int]]
    """The position of each read of SR_CLOCKLO, and what it read."""


class Prediction(NamedTuple):
    cycles: int
    """From the first issue to the cycle after the last."""
    warps: list[WarpRun]
    assumptions: list[str]
    busy: dict[str, float]
    """In a whole launch, the cycles for which each resource works, in the busiest sub-core."""
    completed: float = 1
    """The part of the instructions that were issued. All else is of that part."""

    @property
    def whole_cycles(self) -> float:
        """The rest is taken to go at the same pace."""
        return self.cycles / self.completed

"""What the `race` rule gives: its findings, and how much of the work it could judge."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from pushtrace.text.units import counted
from pushtrace.trace.findings import Finding


class RaceFinding(NamedTuple):
    finding: Finding
    details: Mapping[str, object] | None = None


class Effort(enum.Enum):
    """How far to look for races."""

    NONE = enum.auto()
    USUAL = enum.auto()
    ALL_KERNELS = enum.auto()
    """Optional kernels are read too, however long that takes."""

    @classmethod
    def of(cls, *, races: bool, all_kernels: bool) -> "Effort":
        return cls.NONE if not races else cls.ALL_KERNELS if all_kernels else cls.USUAL


@dataclass
class Coverage:
    unordered: int = 0
    """How many launches, copies and fills are neither before nor after some other."""
    unseen: int = 0
    """How many of those could not be judged in full."""
    unseen_graph_launches: int = 0
    """Those whose nodes could not be compared with each other."""
    has_unknown_streams: bool = False

    def sentence(self) -> str:
        parts = ["all the work that was seen is ordered"]
        if self.unordered:
            parts = [f"{counted(self.unordered, 'operation')} could run beside another"]
            parts[0] += f", of which {self.unseen:,} could not be judged in full" * bool(self.unseen)
        if launches := self.unseen_graph_launches:
            parts.append(
                f"the order inside {counted(launches, 'graph launch', 'graph launches')} is not known"
            )
        if self.has_unknown_streams:
            parts.append("streams whose creation or context is not recorded may hide a race")
        return f"races: {'; '.join(parts)}; accesses by the CPU are not seen"

"""What every detector collects and returns."""

import heapq
from dataclasses import dataclass, field
from typing import Literal, Protocol

from pushtrace.analysis.activity import Deed
from pushtrace.trace.events import Call

Pattern = Literal[
    "launch_bound",
    "tiny_copies",
    "pageable_copies",
    "copies_as_kernels",
    "late_loading",
    "late_graph_upload",
    "shared_channel",
    "full_ring",
    "profiler",
]

BREAK_NS = 1_000_000
"""After a longer gap between calls the program is doing something else."""
_MOST_EXAMPLES = 3


@dataclass
class Advice:
    pattern: Pattern
    count: int
    """Of calls."""
    cost_ns: int | None
    """Time that the recording shows, which is not what a cure would save. None if it shows none."""
    examples: list[range]
    """The costliest calls, or stretches of calls."""
    facts: dict[str, int]
    kernel: str | None = None
    """That of the first example, where it matters."""


class Detector(Protocol):
    def follow(self, deed: Deed, call: Call) -> None: ...

    def finish(self) -> Advice | None: ...


@dataclass
class Evidence:
    count: int = 0
    cost_ns: int = 0
    _costliest: list[tuple[int, int, int, str]] = field(default_factory=list)

    def add(self, cost_ns: int, first: int, last: int, count: int = 1, kernel: str | None = None) -> None:
        self.count += count
        self.cost_ns += cost_ns
        heapq.heappush(self._costliest, (cost_ns, -first, last, kernel or ""))
        if len(self._costliest) > _MOST_EXAMPLES:
            heapq.heappop(self._costliest)

    def add_call(self, deed: Deed, call: Call, kernel: str | None = None) -> None:
        self.add(deed.host_ns, call.number, call.number, kernel=kernel)

    def advice(self, pattern: Pattern, fewest: int = 1, **facts: int) -> Advice | None:
        if self.count < fewest:
            return None
        ranked = sorted(self._costliest, reverse=True)
        examples = [range(-first, last + 1) for _, first, last, _ in ranked]
        return Advice(pattern, self.count, self.cost_ns or None, examples, facts, ranked[0][3] or None)

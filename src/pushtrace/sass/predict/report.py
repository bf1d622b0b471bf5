"""One kernel's prediction as the text, JSON and pictures need it, and the labels that they share."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from pushtrace.sass.cubin.kernel import Kernel
from pushtrace.sass.ir.syntax import opcode_of
from pushtrace.sass.predict.grid.estimate import Estimate
from pushtrace.sass.predict.paths import Launch
from pushtrace.sass.predict.prediction import Cause
from pushtrace.sass.predict.profile import Cost, Profile, WarpProfile
from pushtrace.text.names import demangle
from pushtrace.text.terminal import printable
from pushtrace.text.units import counted


class CycleCategory(NamedTuple):
    """The description of one thing that a cycle can be spent on."""

    name: str
    letter: str
    colour: str
    meaning: str


ISSUE = CycleCategory("issue", "#", "#1b2129", "the warp issues")
IN_FLIGHT = CycleCategory("in flight", "=", "#7fc8a9", "until the result is ready, or the operands are read")
WAITS = {
    Cause.STALL: CycleCategory("stall", "s", "#c3cad4", "the stall count or yield of the instruction before"),
    Cause.FETCH: CycleCategory(
        "fetch", "f", "#9c6ade", "the instruction is not there yet, as after a branch"
    ),
    Cause.BARRIER: CycleCategory("barrier", "b", "#e377b8", "other warps have not arrived"),
    Cause.COUNTER: CycleCategory("counter", "c", "#f0a330", "an earlier instruction holds a counter"),
    Cause.OPERAND: CycleCategory(
        "operand", "o", "#14a39a", "a constant missed, or a factor is too new for a wide multiply"
    ),
    Cause.UNIT: CycleCategory("unit", "u", "#2f6fde", "the execution unit takes no instruction yet"),
    Cause.QUEUE: CycleCategory("queue", "q", "#d1392f", "the unit's queue is full"),
    Cause.PORTS: CycleCategory("ports", "p", "#8c6239", "an earlier instruction waits for a register bank"),
    Cause.SCHEDULER: CycleCategory("scheduler", "w", "#8fd0f0", "another warp issues"),
}


class Share(NamedTuple):
    category: CycleCategory
    cycles: int


def shares(issued: int, waits: dict[Cause, int]) -> list[Share]:
    every = [Share(ISSUE, issued), *(Share(WAITS[cause], cycles) for cause, cycles in waits.items())]
    return [share for share in every if share.cycles]


@dataclass(frozen=True)
class KernelReport:
    kernel: Kernel
    launch: Launch
    gpu: str
    loads_from: str
    cycles: int
    assumptions: list[str]
    profile: Profile
    followed: WarpProfile
    """The warp of the listing, and of the pictures' rows of instructions."""
    estimate: Estimate | None = None
    """Of a whole recorded launch."""

    @property
    def title(self) -> str:
        return printable(demangle(self.kernel.name))

    @property
    def subtitle(self) -> str:
        machine = f"on {self.gpu}, with loads from {self.loads_from.upper()}"
        return printable(f"{self.kernel.arch}, in {self.kernel.origin}, {machine}")

    @property
    def headline(self) -> str:
        block, span = self.launch.block, self.launch.span
        shape = "×".join(map(str, block)) if math.prod(block) > block[0] else block[0]
        together = self.estimate.together if self.estimate else 1
        blocks = "a block" if together == 1 else f"{together} blocks"
        return (
            counted(self.cycles, "cycle")
            + (f" from {span[0]:#x} to {span[1]:#x}" if span else "")
            + f" for {counted(len(self.profile.warps), 'warp')} ({blocks} of {shape}), "
            + f"with {counted(self.profile.totals.issued, 'instruction')} issued"
        )

    def offset(self, position: int) -> int:
        return self.kernel.instructions[position].offset

    def text(self, position: int) -> str:
        return printable(self.kernel.instructions[position].text or "?")

    def name(self, position: int) -> str:
        """Return a short name for the instruction, such as `LDS 0120`."""
        return f"{opcode_of(self.text(position))} {self.offset(position):04x}"

    def reason(self, cause: Cause, producer: int | None) -> str:
        return cause if producer is None else f"{cause}: {self.name(producer)}"

    def mean_waits(self, cost: Cost) -> str:
        """Format the mean waits, the longest first, as in `21 counter: LDS 0120, 1.5 stall`."""
        return ", ".join(
            f"{_mean(cycles, cost.count)} {self.reason(*reason)}"
            for reason, cycles in cost.waits.most_common()
        )


def _mean(total: int, count: int) -> str:
    if not total % count:
        return f"{total // count:,}"
    return "<0.1" if total / count < 0.1 else f"{total / count:,.1f}"

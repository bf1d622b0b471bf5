"""The results of the hazard analyses. An instruction is named by its position in the kernel."""

import enum
from typing import NamedTuple

from pushtrace.sass.cubin.control import Control


class Rule(enum.StrEnum):
    STALL = "short-stall"
    WAIT = "missing-wait"
    EARLY_WAIT = "early-wait"
    REUSE = "stale-reuse"
    ILLEGAL_STALL = "illegal-stall"
    BARRIER_STALL = "barrier-stall"
    UNMATCHED = "unmatched-barrier"
    FENCE = "missing-fence"


class Hazard(enum.StrEnum):
    READ_AFTER_WRITE = "read after write"
    WRITE_AFTER_READ = "write after read"
    WRITE_AFTER_WRITE = "write after write"


class Latency(NamedTuple):
    cycles: int
    source: str
    """`measured` on hardware, or the least that the `compiler` leaves."""
    evidence: str


class Change(NamedTuple):
    """New control fields for one instruction."""

    position: int
    control: Control


class Explanation(NamedTuple):
    message: str
    fix: str


class Finding(NamedTuple):
    rule: Rule
    hazard: Hazard | None
    first: int
    second: int
    """The same as `first` if that alone is at fault."""
    registers: int
    """A set, which `registers_in` lists."""
    fix: tuple[Change, ...]
    """Empty if control fields alone cannot mend it."""
    cycles: int | None = None
    """Between the two, on the shortest path."""
    latency: Latency | None = None
    counter: int | None = None
    """The one to wait for, or that is awaited too soon."""
    explanation: Explanation | None = None
    """For a rule whose text cannot be told from the other fields."""

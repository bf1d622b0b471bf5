"""What each warp executes, in order: the input of the timing model."""

from dataclasses import dataclass
from typing import NamedTuple

from pushtrace.sass.ir.barrier import BarrierOp


@dataclass(eq=False, slots=True)
class Phase:
    """One use of a barrier, from its first arrival until it opens."""

    is_complete: bool = False
    is_remote: bool = False
    """Another block of the cluster takes part."""
    bytes: int = 0
    """What an mbarrier was told to expect."""
    copies: int = 0
    own_copies: int = 0
    """The copies that bring those bytes, and how many of them its own block issues."""


@dataclass(eq=False, slots=True)
class Await:
    """A warp's wait at an mbarrier or at the cluster's barrier."""

    phases: tuple[Phase, ...]
    """There are none if the wait gives up, or if it is not known what it waits for."""


Event = Phase | Await | BarrierOp | int
"""The phase that a step arrives at or copies for, its wait, its barrier, or the bytes that it stores."""


class Step(NamedTuple):
    """One warp's execution of one instruction. Equal steps may be one object."""

    position: int
    """An index into the kernel's instructions."""
    is_active: bool = True
    """Its guard holds in at least one lane. For a branch, in those that run next."""
    jumps: bool = False
    """Its next instruction is fetched anew: after a branch that any lane takes, or a switch of lanes."""
    wavefronts: int = 0
    """For an access to memory, how often it occupies the banks of shared memory or L1. For `LDC`, how many
    different addresses its lanes read. Otherwise 0."""
    lookups: int = 0
    """For an access to global or local memory, the cycles in which L1 looks up its lines."""
    packets: int = 0
    """For a global access, the sectors and masks that pass to or from L2. Where loads are followed through
    L1, those that hit there do not count."""
    constant_index: int | None = None
    """For a `ULDC` with a register in its address, that register's value."""
    event: Event | None = None


class Paths(NamedTuple):
    warps: dict[int, list[Step]]
    """By the warp's number in its block."""
    assumptions: list[str]
    """What could not be worked out and was taken for granted, a sentence each."""
    depends_on_data: bool = False
    """Whether an unknown value could end a loop early, or make an address cost more."""

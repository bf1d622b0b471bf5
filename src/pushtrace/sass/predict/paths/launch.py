"""What the user says about a kernel's run, and whether it fits the kernel."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from pushtrace.errors import PushtraceError
from pushtrace.sass.architectures import WARP_SIZE
from pushtrace.sass.cubin.control import INSTRUCTION_BYTES
from pushtrace.sass.cubin.kernel import Kernel
from pushtrace.sass.ir.cfg import TRANSFERS, ControlFlowGraph, offset_of
from pushtrace.sass.predict.paths.assumptions import listed

MOST_THREADS = 1024
Sizes = tuple[int, int, int]


@dataclass(frozen=True)
class Launch:
    """The launch of one block. Offsets are in bytes from the kernel's start."""

    block: Sizes = (WARP_SIZE, 1, 1)
    arguments: Mapping[int, int] = field(default_factory=dict)
    """Any of the parameters, by index, as their bits."""
    loops: Mapping[int, int] = field(default_factory=dict)
    """How often a body runs each time its loop is entered, by the offset of its head or its branch back."""
    default_loops: int | None = None
    """For every loop whose count is neither given nor computable."""
    branches: Mapping[int, bool] = field(default_factory=dict)
    """Whether each is taken, by its offset."""
    span: tuple[int, int] | None = None
    """The first and last offset to time."""
    grid: Sizes = (1, 1, 1)
    """In blocks."""
    cluster: Sizes = (1, 1, 1)
    recorded_arguments: bytes = b""
    """All the parameters, as a recorded launch passed them."""
    shared_bytes: int | None = None
    l1_bytes: int | None = None
    """The block's share of L1, if its loads are to be followed through that."""


def most_threads(kernel: Kernel) -> int:
    """Return the largest block that the kernel's `__launch_bounds__` allow."""
    info = kernel.info()
    return math.prod(info.largest_block) if info and info.largest_block else MOST_THREADS


def check_block(kernel: Kernel, block: Sizes) -> None:
    shown, info = "x".join(map(str, block)), kernel.info()
    if min(block) < 1 or math.prod(block) > MOST_THREADS:
        raise PushtraceError(f"a block cannot be {shown}: give one of 1 to {MOST_THREADS} threads")
    if info and info.block and tuple(info.block) != tuple(block):
        wanted = "x".join(map(str, info.block))
        raise PushtraceError(
            f"{kernel.name} was compiled for a block of {wanted}, not {shown}: give that block"
        )
    if math.prod(block) > (most := most_threads(kernel)):
        raise PushtraceError(f"{kernel.name} was compiled for at most {most} threads: give a smaller block")


def check_cluster(launch: Launch) -> None:
    if any(size % step for size, step in zip(launch.grid, launch.cluster, strict=True)):
        raise PushtraceError("the grid is no whole number of clusters: give a --grid that --cluster divides")


def check_arguments(kernel: Kernel, arguments: Mapping[int, int]) -> None:
    info = kernel.info()
    for index, value in arguments.items():
        if info is None:
            raise PushtraceError(
                f"the parameters of {kernel.name} are not known: give its cubin, or `--loop` and `--branch`"
            )
        if not 0 <= index < len(info.parameters):
            cure = f"give 0 to {len(info.parameters) - 1}" if info.parameters else "it takes none"
            raise PushtraceError(f"{kernel.name} has no parameter {index}: {cure}")
        bits = 8 * info.parameters[index].size
        if not -(1 << bits) // 2 <= value < 1 << bits:
            raise PushtraceError(f"{value} does not fit parameter {index}: give a value of {bits} bits")


def check_branches(cfg: ControlFlowGraph, branches: Mapping[int, bool]) -> None:
    positions = [at for at, each in cfg.transfers.items() if each.is_conditional and each.kind in TRANSFERS]
    for offset in branches:
        if offset / INSTRUCTION_BYTES not in positions:
            raise PushtraceError(
                f"there is no conditional branch or exit at {offset:#x}: {_one_of(positions)}"
            )


def counts_by_head(cfg: ControlFlowGraph, launch: Launch) -> dict[int, int]:
    loops = [loop for loop in cfg.loops.values() if loop.exits]
    heads = {each * INSTRUCTION_BYTES: loop.head for loop in loops for each in loop.latches}
    heads |= {loop.head * INSTRUCTION_BYTES: loop.head for loop in loops}
    for count in (*launch.loops.values(), launch.default_loops):
        if count is not None and count < 1:
            raise PushtraceError(
                f"a loop cannot run {count} times: give 1 or more, or skip it with `--branch`"
            )
    for offset in launch.loops.keys() - heads.keys():
        cure = _one_of(loop.head for loop in loops)
        raise PushtraceError(f"no loop with a way out begins or branches back at {offset:#x}: {cure}")
    return {heads[offset]: count for offset, count in launch.loops.items()}


def positions_timed(cfg: ControlFlowGraph, span: tuple[int, int] | None) -> range:
    count = len(cfg.instructions)
    if span is None:
        return range(count)
    for offset in span:
        if offset not in range(0, count * INSTRUCTION_BYTES, INSTRUCTION_BYTES):
            raise PushtraceError(
                f"there is no instruction at {offset:#x}: give a multiple of {INSTRUCTION_BYTES:#x} "
                f"from 0x0 to {offset_of(count - 1)}"
            )
    first, last = span
    if first > last:
        raise PushtraceError(
            f"the range {first:#x}-{last:#x} ends before it begins: give the lower offset first"
        )
    return range(first // INSTRUCTION_BYTES, last // INSTRUCTION_BYTES + 1)


def _one_of(positions: Iterable[int]) -> str:
    offsets = list(map(offset_of, sorted(positions)))
    return f"choose from {listed(offsets)}" if offsets else "leave it out, as the kernel has none"

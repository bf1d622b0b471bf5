"""A machine description: what `study core` measured of an SM. `sass check` and `sass predict` read it."""

import dataclasses
import enum
import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec

from pushtrace.errors import PushtraceError
from pushtrace.text.input import read_limited

FORMAT = 1
HOPPER_FILE = Path(__file__).with_name("h100.json")
_LARGEST_FILE = 1 << 20
_NEEDED_QUEUES = {"special", "memory", "constant"}
_NEEDED_KEYS = {
    "product_latency": {"shared", "registers"},
    "copy_latency": {"l1", "l2"},
}

Count = Annotated[int, msgspec.Meta(ge=0, lt=10_000)]
Positive = Annotated[int, msgspec.Meta(ge=1, lt=100_000)]


class Level(enum.StrEnum):
    L1 = "l1"
    L2 = "l2"
    HBM = "hbm"


@dataclass(frozen=True)
class PipelineTiming:
    """A class of instructions that go straight to a pipeline."""

    interval: Count
    """Until the pipeline takes another."""
    freeze: Count
    """For so long after it, the whole sub-core stands still."""
    latency: Count
    """To another of its class."""
    shadow_from: Count
    shadow_cycles: Count
    """From so long after it, and for so long, no ALU or FMA instruction starts."""


@dataclass(frozen=True)
class QueueTiming:
    """A class that waits in a queue of its sub-core, and then perhaps for a unit that all four share."""

    lead: Count
    """From issue until its operands begin to be read."""
    interval: Count
    """How long that takes. In the memory queue, for each register."""
    release: Annotated[int, msgspec.Meta(ge=-16, lt=10_000)]
    """From then until its place in the queue can be issued into."""
    service: Count
    """The least time that it takes of the shared unit, or 0."""
    tail: Count
    """From the unit until its counter is seen to drop."""


@dataclass(frozen=True)
class Queue:
    depth: Count
    """In each sub-core."""
    shared_depth: Count
    """Before the shared unit."""


@dataclass(frozen=True)
class Asynchronous:
    """What the compiled experiments measured: work that goes on beside a warp, and how warps wait for it."""

    gpu: str
    measured: str
    product_cycles: Count
    """In the tensor core, for a warpgroup's product that is 256 wide."""
    least_product_cycles: Count
    product_latency: dict[str, Count]
    """From the tensor core until a wait ends. It is by where A is: `shared` or `registers`."""
    products_queued: Count
    """In a sub-core, before the next cannot issue."""
    special_beside_products: Count
    """What a special function takes longer while products run."""
    load_bytes_per_cycle: Positive
    store_bytes_per_cycle: Positive
    """Between one SM and L2."""
    copy_latency: dict[str, Count]
    """What `cp.async` adds, by `Level`."""
    bulk_load_latency: Count
    bulk_store_latency: Count
    """Until the store has read shared memory."""
    mbarrier_test_cycles: Count
    """What a test takes longer than a load from shared memory."""
    mbarrier_cycles: Count
    """From a phase's last arrival until a warp that waits for it goes on."""
    remote_cycles: Count
    """Added to that if another block of the cluster takes part."""
    cluster_barrier_cycles: Count
    atomic_cycles: Count
    fence_cycles: dict[str, Count]
    """By the scope that the instruction names."""
    succession_cycles: Count
    """From a block's end until the start of the block that takes its place."""
    sms: Positive
    clock_mhz: Positive
    product_clock_mhz: Positive
    """While all the tensor cores are busy."""
    l2_gb_per_s: Positive
    """For tiles that several SMs load."""
    l2_store_gb_per_s: Positive
    hbm_gb_per_s: Positive
    """For as many loads as stores."""


@dataclass(frozen=True)
class Machine:
    """Every time is in cycles."""

    gpu: str
    measured: str
    """When, and with which driver."""
    piped: dict[str, PipelineTiming]
    queued: dict[str, QueueTiming]
    queues: dict[str, Queue]
    latencies: dict[str, dict[str, Count]]
    """The least stall that gives a right result, by the unit that writes and the one that reads."""
    yield_cycles: Count
    drain_cycles: Count
    """What stall 0 takes."""
    depbar_delay: Count
    """A `DEPBAR` holds only the instructions that come at least so long after it."""
    depbar_cycles: Count
    """From a counter's drop until those may issue."""
    wide_operand_cycles: Count
    """The sub-core stands still until a wide multiply's factors are so old."""
    slow_control: dict[str, Count]
    """The least that these opcodes take, whatever their stall."""
    jump_cycles: Count
    next_line_cycles: Count
    """From a jump until the line of code after its target's is there."""
    near_code_bytes: Count
    """A longer loop does not stay in the sub-core's instruction cache."""
    far_jump_cycles: Count
    double_after_matrix: Count
    """Added to a matrix product's interval, when FP64 is next in their pipeline."""
    wavefront_cycles: Count
    """For one warp. The SM does one a cycle."""
    fence_cycles: Count
    """From the last access before a barrier until the first after it."""
    store_buffer: Count
    """How far L1's output may lag behind its global stores."""
    constant_ways: Count
    constant_miss_cycles: Count
    constant_replay: Count
    """For each further address in one `LDC`."""
    miss_cycles: dict[str, Count]
    """How much longer a load takes than from L1, by `Level`."""
    asynchronous: Asynchronous | None = None
    """A description from before these were measured has none."""

    def to_json(self) -> dict[str, object]:
        return {"format": FORMAT, **dataclasses.asdict(self)}


def _require_usable(machine: Machine) -> None:
    if lacking := _NEEDED_QUEUES - machine.queues.keys():
        raise ValueError(f"it lacks the {min(lacking)} queue")
    if lacking := {Level.L2.value, Level.HBM.value} - machine.miss_cycles.keys():
        raise ValueError(f"it lacks miss_cycles.{min(lacking)}")
    for name, keys in _NEEDED_KEYS.items():
        if machine.asynchronous and (lacking := keys - getattr(machine.asynchronous, name).keys()):
            raise ValueError(f"it lacks asynchronous.{name}.{min(lacking)}")


def read_machine(path: Path) -> Machine:
    cure = "name the machine.json that `pushtrace study core` wrote"
    with path.open("rb") as file:
        content = read_limited(file, path, _LARGEST_FILE, cure)
    try:
        document = json.loads(content)
        if not isinstance(document, dict) or document.get("format") != FORMAT or "gpu" not in document:
            raise ValueError(f"it is not one of format {FORMAT}")
        machine = msgspec.convert(document, Machine)
        _require_usable(machine)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise PushtraceError(f"{path} is not a machine description ({error}): {cure}") from None
    return machine


@functools.cache
def hopper() -> Machine:
    return read_machine(HOPPER_FILE)


def bundled_asynchronous() -> Asynchronous:
    timing = hopper().asynchronous
    assert timing
    return timing

"""One step, from its first stop to its last."""

import math
from dataclasses import dataclass, field

import msgspec

from pushtrace.capsule.manifest import Tensor
from pushtrace.capsule.ranges import Ranges
from pushtrace.errors import PushtraceError
from pushtrace.replay.freeze.process import FrozenProcess, Moment
from pushtrace.replay.freeze.program import StoppedProgram
from pushtrace.replay.freeze.work import Work
from pushtrace.trace.batch import Batch

Values = dict[str, bytes]
"""What the addresses of each input or output held."""


class _Array(msgspec.Struct):
    address: int
    dtype: str
    item_bytes: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None

    def tensor(self) -> Tensor:
        in_order = tuple(
            math.prod(self.shape[axis + 1 :]) * self.item_bytes for axis in range(len(self.shape))
        )
        return Tensor(self.address, self.dtype, self.item_bytes, self.shape, self.strides or in_order)


class Description(msgspec.Struct):
    """What `pushtrace.step` says as a step begins or ends. capture/tensors.py writes it."""

    name: str
    arrays: dict[str, _Array] = {}
    failure: str | None = None

    def tensors(self, process: FrozenProcess) -> dict[str, Tensor]:
        if self.failure:
            raise PushtraceError(f"step {self.name!r} cannot be frozen, because {self.failure}")
        tensors, data = {name: each.tensor() for name, each in self.arrays.items()}, process.layout().data
        for name, tensor in tensors.items():
            if not data.covers(tensor.addresses):
                raise PushtraceError(
                    f"{name!r} of step {self.name!r} is not in the GPU's memory or in pinned memory: move "
                    "it there"
                )
        return tensors


def description_of(stop: StoppedProgram) -> Description:
    return msgspec.json.decode(stop.text, type=Description)


def addresses_of(*tensors: dict[str, Tensor]) -> Ranges:
    return Ranges.of(each.addresses for named in tensors for each in named.values())


@dataclass
class OpenStep:
    name: str
    work: Work
    before: Moment
    first_mapping: int
    inputs: dict[str, Tensor]

    def catch_up(self, process: FrozenProcess, stop: StoppedProgram) -> None:
        """Add what the program has sent. The GPU is waited for only if a copy's data must be read."""
        batches: list[Batch] = []
        process.read_until(stop.file_end, batches.append)
        for batch in batches:
            self.work.follow_waits(batch, process.names)

        def read(addresses: range) -> bytes:
            if not stop.is_held:
                process.hold(stop, batches.append)
            return process.read(stop, addresses)

        # Holding the program adds the batches of what other threads sent meanwhile.
        for batch in batches:
            self.work.follow(batch, process.names, lambda: process.layout(self.first_mapping), read)

    def follow_held(self, process: FrozenProcess, stop: StoppedProgram) -> None:
        """Hold the program, and add what was sent up to then. The waits of `freeze` itself do not count."""
        batches: list[Batch] = []
        process.hold(stop, batches.append)
        for batch in batches:
            self.work.follow(
                batch,
                process.names,
                lambda: process.layout(self.first_mapping),
                lambda at: process.read(stop, at),
            )


@dataclass
class FrozenStep:
    name: str
    work: Work
    before: Moment
    after: Moment
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    next_run: tuple[Values, Values] | None = None
    """The inputs and outputs of the program's next run of it, if no other step came between."""
    changed: Ranges = field(init=False)
    """The whole pieces of the program's memory that differ after it."""

    def __post_init__(self) -> None:
        self.changed = self.after.memory.changed_since(self.before.memory) & self.after.layout.data

    def wrote(self, within: Ranges, unit: int) -> Ranges:
        """The units of these ranges that the step changed, and the parts that hold its inputs or outputs."""
        declared = addresses_of(self.inputs, self.outputs)
        return self.after.memory.differences(self.before.memory, self.changed & within, unit) | (
            declared & within
        )

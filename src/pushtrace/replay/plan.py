"""A step's operations as commands, which are built and checked once and then submitted for each run."""

import itertools
import time
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pushtrace.capsule import manifest
from pushtrace.capsule.manifest import Area, Copy, Fill, Operation, Readback, Tensor, Write
from pushtrace.driver import chains
from pushtrace.driver.address_space import Lease, MemoryKind, Span
from pushtrace.driver.device_state import DeviceState
from pushtrace.driver.raw_channel import Segment
from pushtrace.driver.rules import Validator
from pushtrace.replay.tensors import contiguous

_LARGEST_INLINE = 8 << 10
"""Up to this size, the compute engine writes faster than the copy engine starts."""
_STAGING_UNIT = 64

Swap = Callable[[manifest.Launch, chains.Launch], chains.Launch]


class Part(NamedTuple):
    """The commands up to a readback, whose result decides whether the next part may run."""

    commands: bytes
    readback: Readback | None


class Mismatch(NamedTuple):
    readback: Readback
    offset: int
    """Of the first byte that differs."""


def launch_in(payload: bytes | bytearray, launch: manifest.Launch) -> chains.Launch:
    return chains.Launch(*launch.parts_in(payload))


class Plan:
    """Inputs and outputs pass through host memory, in the same submission as the step's work."""

    def __init__(
        self,
        device: DeviceState,
        operations: Sequence[Operation],
        payload: bytearray,
        inputs: dict[str, Tensor],
        outputs: dict[str, Tensor],
        swap: Swap,
    ) -> None:
        self._device, self._encode, self._channel = device, device.encode, device.compute
        self._payload, self._outputs = payload, outputs
        self.whole_inputs = contiguous(inputs)
        """Only these can be written in one copy, and so by `run`."""
        self.latest_ns = 0
        """How long the latest run took, from its first doorbell until the host saw its end."""
        self._chains: list[chains.Chain] = []
        self._first_launches = [0]
        """How many launches come before each chain."""
        self._segments: dict[tuple[frozenset[str], bool], list[Segment]] = {}
        self._allocate_staging(operations)
        self._parts = self._build(operations, swap)
        self._validator = Validator(device.space.allocations)
        uploads = [
            (self._validator.check(each), chain.lease) for chain in self._chains for each in chain.uploads
        ]
        for commands, lease in uploads:
            self._channel.submit(self._channel.place(commands, lease), device.timeout)

    def _allocate_staging(self, operations: Sequence[Operation]) -> None:
        sizes: dict[object, int] = {
            ("input", name): len(each.addresses) for name, each in self.whole_inputs.items()
        }
        sizes |= {("output", name): len(each.addresses) for name, each in self._outputs.items()}
        sizes |= {each: each.source.size for each in operations if isinstance(each, Readback)}
        sizes |= {
            each: each.target.size
            for each in operations
            if isinstance(each, Write) and not _is_inline(each.target)
        }
        starts = list(
            itertools.accumulate(
                (-(-size // _STAGING_UNIT) * _STAGING_UNIT for size in sizes.values()), initial=0
            )
        )
        self._lease = Lease(self._device.space.host_pool)
        whole = (
            self._lease.take(starts[-1])
            if starts[-1] < 1 << 20
            else Span(self._device.space.allocate(starts[-1], MemoryKind.HOST), 0, starts[-1])
        )
        self._staging = {
            key: whole.part(start, size) for (key, size), start in zip(sizes.items(), starts, strict=False)
        }

    def _build(self, operations: Sequence[Operation], swap: Swap) -> list[Part]:
        parts, commands = [], bytearray()
        for is_launch, group in itertools.groupby(operations, lambda each: isinstance(each, manifest.Launch)):
            run = list(group)
            if is_launch:
                commands += self._chain(
                    [
                        swap(each, launch_in(self._payload, each))
                        for each in run
                        if isinstance(each, manifest.Launch)
                    ]
                )
                continue
            for operation in run:
                commands += self._transfer(operation)
                if isinstance(operation, Readback):
                    parts.append(Part(bytes(commands), operation))
                    commands = bytearray()
        return [*parts, Part(bytes(commands), None)]

    def _chain(self, launches: list[chains.Launch]) -> bytes:
        device = self._device
        device.context.provide_local_memory(self._channel, chains.local_bytes(launches), device.timeout)
        self._chains.append(chains.Chain(launches, device.space, self._encode))
        self._first_launches.append(self._first_launches[-1] + len(launches))
        return self._chains[-1].start

    def _copy(self, target: Area, source: Area) -> bytes:
        return self._encode.transfer(
            target.address,
            source.address,
            target.width,
            pipelined=False,
            flush=True,
            lines=target.lines,
            target_pitch=target.pitch,
            source_pitch=source.pitch,
        )

    def _transfer(self, operation: Operation) -> bytes:
        encode = self._encode
        match operation:
            case Fill(target=target, pattern=pattern) if _is_inline(target):
                return encode.inline_write(target.address, (pattern * target.width)[: target.width])
            case Fill(target=target, pattern=pattern):
                commands = encode.fill(
                    target.address, target.width, pattern, lines=target.lines, target_pitch=target.pitch
                )
            case Write(target=target, offset=offset) if _is_inline(target):
                return encode.inline_write(
                    target.address, bytes(self._payload[offset : offset + target.size])
                )
            case Write(target=target, offset=offset):
                self._staging[operation].view()[:] = memoryview(self._payload)[offset : offset + target.size]
                commands = self._copy(target, _packed(self._staging[operation], target))
            case Readback(source=source):
                commands = self._copy(_packed(self._staging[operation], source), source)
            case Copy(target=target, source=source):
                commands = self._copy(target, source)
        return encode.between_engines(commands)

    def input_bytes(self, name: str) -> memoryview:
        """What `run` writes to the input's addresses."""
        return self._staging["input", name].view()

    def output_bytes(self, name: str) -> memoryview:
        return self._staging["output", name].view()

    def _tensor_copies(self, kind: str, tensors: dict[str, Tensor]) -> bytes:
        commands = b""
        for name, tensor in tensors.items():
            own = Area(tensor.addresses.start, len(tensor.addresses))
            staged = _packed(self._staging[kind, name], own)
            commands += self._copy(own, staged) if kind == "input" else self._copy(staged, own)
        return commands and self._encode.between_engines(commands)

    def _prepare(self, inputs: frozenset[str], reads_outputs: bool) -> list[Segment]:
        every = [part.commands for part in self._parts]
        every[0] = self._tensor_copies("input", {name: self.whole_inputs[name] for name in inputs}) + every[0]
        every[-1] += self._tensor_copies("output", self._outputs if reads_outputs else {})
        checked = [self._validator.check(each) for each in every if each]
        return [self._channel.place(each) for each in checked]

    def run(self, inputs: Collection[str] = (), *, reads_outputs: bool = False) -> Mismatch | None:
        """Write these inputs, and run the step. It stops at a readback that differs from the recorded one."""
        device, key = self._device, (frozenset(inputs), reads_outputs)
        if key not in self._segments:
            self._segments[key] = self._prepare(*key)
        began_ns = time.perf_counter_ns()
        for segment, (_, readback) in zip(self._segments[key], self._parts, strict=False):
            device.wait_for(self._channel, self._channel.submit(segment, device.timeout))
            if readback and (offset := self._first_difference(readback)) is not None:
                return Mismatch(readback, offset)
        self.latest_ns = time.perf_counter_ns() - began_ns
        return None

    def _first_difference(self, readback: Readback) -> int | None:
        found = self._staging[readback].view()
        recorded = self._payload[readback.offset : readback.offset + readback.source.size]
        if found == recorded:
            return None
        return int(np.argmax(np.frombuffer(found, np.uint8) != np.frombuffer(recorded, np.uint8)))

    def unfinished_launch(self) -> int | None:
        """After a fault or a time-out, which of the step's launches did not end."""
        for chain, first in zip(self._chains, self._first_launches, strict=False):
            if (index := chain.first_unfinished()) is not None:
                return first + index
        return None

    def durations_ns(self) -> NDArray[np.int64]:
        """Each kernel's time in the latest run."""
        return np.concatenate([np.empty(0, np.int64), *(chain.durations_ns() for chain in self._chains)])


def _is_inline(target: Area) -> bool:
    return target.lines == 1 and target.width <= _LARGEST_INLINE


def _packed(staging: Span, like: Area) -> Area:
    return Area(staging.address, like.width, like.lines, like.width)

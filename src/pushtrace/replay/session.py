"""A capsule that is loaded on a GPU, and the rules by which its steps share memory."""

import contextlib
import itertools
import time
from collections.abc import Iterator, Mapping
from typing import Any

from numpy.typing import NDArray

from pushtrace.capsule.folder import Capsule
from pushtrace.capsule.manifest import Launch, Step, Tensor
from pushtrace.capsule.ranges import Ranges
from pushtrace.driver import chains
from pushtrace.driver.context import Foreign
from pushtrace.driver.device_state import DeviceState
from pushtrace.driver.gpu import ARCHITECTURE
from pushtrace.errors import PushtraceError
from pushtrace.replay import DEFAULT_TIMEOUT_S, tensors
from pushtrace.replay.memory import Memory
from pushtrace.replay.plan import Plan, Swap

Arrays = Mapping[str, NDArray[Any]]
"""Inputs or outputs by their names, as they are stored."""


class ReadbackDiffers(PushtraceError):
    """The host read other data in the frozen run, so the work that follows may be wrong for this input."""


def _unchanged(_: Launch, launch: chains.Launch) -> chains.Launch:
    return launch


def _is_same_array(a: Tensor, b: Tensor) -> bool:
    """Whether they had the same place and the same bytes in the frozen run."""
    first, second = ([blob.checksum for blob in each.recorded] for each in (a, b))
    return a.addresses == b.addresses and first == second


class Session:
    def __init__(self, capsule: Capsule, *, device: int = 0, timeout: float = DEFAULT_TIMEOUT_S) -> None:
        """Whatever can be refused without sending anything is refused first."""
        self.capsule, gpu = capsule, capsule.manifest.gpu
        if gpu.architecture != ARCHITECTURE:
            raise PushtraceError(
                f"the capsule is for the architecture {gpu.architecture}: only Hopper's can be replayed"
            )
        began_ns = time.perf_counter_ns()
        self._payloads = {step.name: capsule.read(step.payload) for step in capsule.manifest.steps}
        # The memory is checked as it is loaded, and the rest would be read only after kernels have run.
        capsule.check(set(capsule.manifest.blobs()) - {each.blob for each in capsule.manifest.memory})
        ranges = [each.addresses for each in capsule.manifest.regions]
        self.device = DeviceState(
            device, timeout, foreign=Foreign(gpu.shared_window, gpu.local_window, gpu.texture_pools, ranges)
        )
        self.swap: Swap = _unchanged
        """It applies to the steps that have not run yet."""
        self._plans: dict[str, Plan] = {}
        self._has_run: set[str] = set()
        self._is_prepared: set[str] = set()
        """The steps that have run since any step before them did."""
        with contextlib.ExitStack() as undo:
            undo.callback(self.close)
            if gpu.sms and gpu.sms != self.device.gpu.sms:
                raise PushtraceError(
                    f"the capsule's launches are sized for {gpu.sms} SMs ({gpu.name}), and "
                    f"{self.device.gpu.name} has {self.device.gpu.sms}: freeze it on this GPU"
                )
            self.open_ns = time.perf_counter_ns() - began_ns
            self.memory = Memory(self.device, capsule)
            self.memory.load()
            self.load_ns = time.perf_counter_ns() - began_ns - self.open_ns
            self.invalidate_caches()
            undo.pop_all()

    def close(self) -> None:
        """Every run has waited for its work, or has failed, so whatever still runs is stopped."""
        self.device.close(wait=False)

    def invalidate_caches(self) -> None:
        """After code or constants have been written by the copy engine."""
        self.device.compute.send(
            self.device.encode.invalidate("INSTRUCTION", "CONSTANT"), [], self.device.timeout
        )

    def plan(self, step: Step) -> Plan:
        if step.name not in self._plans:
            self._plans[step.name] = Plan(
                self.device, step.operations, self._payloads[step.name], step.inputs, step.outputs, self.swap
            )
        return self._plans[step.name]

    def has_run(self, step: Step) -> bool:
        return step.name in self._has_run

    def recorded(self, tensor: Tensor) -> NDArray[Any]:
        return tensors.elements_of(tensor, self.capsule.read(tensor.recorded))

    def steps_before(self, step: Step) -> list[Step]:
        return list(itertools.takewhile(lambda each: each.name != step.name, self.capsule.manifest.steps))

    def _is_in_place(self, step: Step, tensor: Tensor) -> bool:
        """Whether an earlier run has left the input's next value in its place."""
        steps = [each for each in self.capsule.manifest.steps if self.has_run(each)]
        outputs = Ranges.of(output.addresses for each in steps for output in each.outputs.values())
        if outputs.overlaps(tensor.addresses) or (self.has_run(step) and tensor.is_changed):
            return True
        earlier_inputs = (given for each in self.steps_before(step) for given in each.inputs.values())
        return any(_is_same_array(tensor, each) for each in earlier_inputs)

    def prepare(self, step: Step, inputs: Arrays, *, as_recorded: bool = False) -> Arrays:
        """Bring memory to where the step begins. Return the inputs to write, with any that were left out.

        Each step before this one must have run.
        """
        if not self.has_run(step):
            self.memory.write([*step.prepared, *(step.reached if as_recorded else ())])
        if step.name not in self._is_prepared:
            self.memory.write(step.prepared_again)
        left_out = {
            name: self.recorded(each)
            for name, each in step.inputs.items()
            if name not in inputs and (as_recorded or not self._is_in_place(step, each))
        }
        self._has_run.add(step.name)
        self._is_prepared &= {each.name for each in self.steps_before(step)}
        self._is_prepared.add(step.name)
        return {**left_out, **inputs}

    def write_inputs(self, step: Step, inputs: Arrays) -> None:
        """Write them in their order, and leave the bytes between their elements as they are."""
        for name, elements in inputs.items():
            span = self.memory.read(step.inputs[name].addresses)
            tensors.elements_of(step.inputs[name], span)[...] = elements
            self.memory.write_bytes(step.inputs[name].addresses.start, span)

    def run(self, step: Step, inputs: Arrays) -> Arrays:
        """Run a step that has been prepared. Its outputs are views that the next run overwrites."""
        plan = self.plan(step)
        self.write_inputs(
            step, {name: each for name, each in inputs.items() if name not in plan.whole_inputs}
        )
        staged = [name for name in inputs if name in plan.whole_inputs]
        for name in staged:
            tensors.elements_of(step.inputs[name], plan.input_bytes(name))[...] = inputs[name]
        with self.closing_on_failure(step):
            mismatch = plan.run(staged, reads_outputs=True)
        if mismatch:
            raise ReadbackDiffers(
                f"in step {step.name!r}, {self.capsule.manifest.calls[mismatch.readback.call]} gave the "
                f"host data that now differs at byte {mismatch.offset:,} of "
                f"{mismatch.readback.source.size:,}, and the program may have chosen its next work by that "
                "data: keep it on the GPU, or read it after the step"
            )
        return {
            name: tensors.elements_of(each, plan.output_bytes(name)) for name, each in step.outputs.items()
        }

    @contextlib.contextmanager
    def closing_on_failure(self, step: Step) -> Iterator[None]:
        """Name the kernel of a fault or a time-out, after which the device is in no known state."""
        try:
            yield
        except PushtraceError as error:
            kernel = self._plans[step.name].unfinished_launch()
            where = f", in {self.describe(step.launches[kernel])}," if kernel is not None else ""
            self.close()
            raise PushtraceError(f"step {step.name!r} failed{where} because {error}") from None

    def describe(self, launch: Launch) -> str:
        from pushtrace.text.names import short_name

        manifest = self.capsule.manifest
        return (
            f"the kernel {short_name(manifest.kernels[launch.kernel].name)} of {manifest.calls[launch.call]}"
        )

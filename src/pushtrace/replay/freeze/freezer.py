"""What to do at each of the program's stops."""

import contextlib
from abc import ABC, abstractmethod
from collections import Counter
from pathlib import Path

from pushtrace.capsule.blobs import BlobWriter
from pushtrace.capsule.manifest import Kernel, Launch, Tensor
from pushtrace.errors import PushtraceError
from pushtrace.replay.freeze.between import Between
from pushtrace.replay.freeze.process import FrozenProcess
from pushtrace.replay.freeze.program import StopKind, StoppedProgram
from pushtrace.replay.freeze.sent import sent_in
from pushtrace.replay.freeze.steps import (
    Description,
    FrozenStep,
    OpenStep,
    Values,
    addresses_of,
    description_of,
)
from pushtrace.replay.freeze.work import Numbered, Work
from pushtrace.sass.cubin.files import names_listed
from pushtrace.text.names import name_matches, short_name
from pushtrace.text.units import counted
from pushtrace.trace.batch import Batch
from pushtrace.trace.schema import Op


def _layouts(tensors: dict[str, Tensor]) -> dict[str, object]:
    return {name: (each.dtype, each.shape, each.strides) for name, each in tensors.items()}


class Freezer(ABC):
    """It follows one process: the first that stops at what is to be frozen."""

    stops: tuple[StopKind, ...]
    """The kinds of stop that are wanted outside a step."""

    def __init__(self, writer: BlobWriter, skip: int) -> None:
        self.writer, self._skip = writer, skip
        self.calls, self.kernels = Numbered[str](), Numbered[Kernel]()
        self.frozen: list[FrozenStep] = []
        self.between: dict[str, Between] = {}
        """What came before each frozen step but the first."""
        self._open: OpenStep | None = None
        self._processes: dict[Path, FrozenProcess] = {}
        self._chosen: Path | None = None

    @property
    def process(self) -> FrozenProcess:
        assert self._chosen
        return self._processes[self._chosen]

    def serve(self, stop: StoppedProgram) -> None:
        if self._chosen not in (None, stop.recording):
            stop.go_on(())
            return
        is_ignored = False
        if stop.kind != StopKind.AFTER_COPY:
            is_ignored = self._stopped(stop)
        elif self._open:
            self._open.catch_up(self.process, stop)
        # The calls with which the memory was read must not be taken for the program's.
        if stop.is_held and self._open:
            self._open.follow_held(self.process, stop)
        elif stop.is_held:
            self.process.read_until(stop.file_end)
        if not self.stops:
            self.stop_recording()
        wanted = (*self.stops, StopKind.AFTER_COPY) if self._open else self.stops
        stop.go_on(wanted, ignores_handle=is_ignored)

    def stop_recording(self) -> None:
        """The program may run for much longer, and nothing more of it is needed."""
        if self._chosen:
            with contextlib.suppress(OSError):
                self.process.stop_recording()

    def require_whole(self) -> None:
        """When the program has ended, raise unless there is something to make a capsule of."""
        if self._open:
            raise PushtraceError(f"the program ended inside {self._open.name!r}: let that finish")
        if not self.frozen:
            raise PushtraceError(self._why_nothing())

    def left_out(self) -> list[str]:
        """The steps that the program ran, but too few times to be frozen."""
        return []

    @abstractmethod
    def _stopped(self, stop: StoppedProgram) -> bool:
        """Return whether the stop's kernel or graph is of no interest."""

    @abstractmethod
    def _why_nothing(self) -> str: ...

    def _process_of(self, stop: StoppedProgram) -> FrozenProcess:
        if stop.recording not in self._processes:
            self._processes[stop.recording] = FrozenProcess(stop.recording, self.writer)
        return self._processes[stop.recording]

    def _begin(self, stop: StoppedProgram, description: Description, between: Between | None = None) -> None:
        process, self._chosen = self._process_of(stop), stop.recording
        process.hold(stop, between.follow if between else None)
        inputs, before = description.tensors(process), process.moment(stop)
        given = addresses_of(inputs, *(each.outputs for each in self.frozen))
        work = Work(self.calls, self.kernels, before.memory, given)
        self._open = OpenStep(description.name, work, before, process.mappings_so_far, inputs)

    def _end(self, stop: StoppedProgram, description: Description) -> FrozenStep:
        step, process = self._open, self.process
        assert step
        step.catch_up(process, stop)
        step.follow_held(process, stop)
        step.work.finish()
        if not step.work.operations:
            raise PushtraceError(
                f"{step.name!r} sent no work to the GPU: wait inside it for any thread that sends its work"
            )
        outputs, after = description.tensors(process), process.moment(stop, step.first_mapping)
        self._open = None
        step.work.drop_readbacks_of(addresses_of(outputs))
        return FrozenStep(step.name, step.work, step.before, after, step.inputs, outputs)

    def _too_few(self, what: str, count: int) -> str:
        return f"{what} only {counted(count, 'time')}, and --skip {self._skip} leaves none: skip fewer"


class RangeFreezer(Freezer):
    """Freezes one run of an NVTX range."""

    stops: tuple[StopKind, ...] = (StopKind.RANGE_BEGINS, StopKind.RANGE_ENDS)

    def __init__(self, writer: BlobWriter, skip: int, name: str) -> None:
        super().__init__(writer, skip)
        self._name, self._begun, self._depth = name, Counter[Path](), 0

    def _stopped(self, stop: StoppedProgram) -> bool:
        if self._open:
            self._depth += 1 if stop.kind == StopKind.RANGE_BEGINS else -1
            if self._depth < 0:
                self.frozen.append(self._end(stop, Description(self._name)))
                self.stops = ()
        elif stop.kind == StopKind.RANGE_BEGINS and not stop.is_capturing:
            self._begun[stop.recording] += 1
            if self._begun[stop.recording] > self._skip:
                self._begin(stop, Description(self._name))
        return False

    def _why_nothing(self) -> str:
        if self._begun:
            return self._too_few(f"the range {self._name!r} began", max(self._begun.values()))
        return (
            f"no range {self._name!r} began, outside a graph's capture: "
            "give the whole name of an NVTX range, as `stats --by range` lists it for a recording"
        )


class StepFreezer(Freezer):
    """Freezes one run of each name that the program gives to `pushtrace.step`."""

    stops = (StopKind.STEP_BEGINS, StopKind.STEP_ENDS)

    def __init__(self, writer: BlobWriter, skip: int) -> None:
        super().__init__(writer, skip)
        self._begun = Counter[tuple[Path, str]]()
        self._since_frozen: Between | None = None
        self._unread: list[tuple[int, bool]] = []
        """Since the last frozen step: positions in the recording, and whether a further run ended there."""
        self._next_inputs: Values | None = None

    def _stopped(self, stop: StoppedProgram) -> bool:
        description = description_of(stop)
        if stop.kind == StopKind.STEP_BEGINS:
            self._step_begins(stop, description)
        elif self._open and self._open.name == description.name:
            self.frozen.append(self._end(stop, description))
            self._unread, self._since_frozen = [], Between(self.process.names)
        elif self.frozen:
            # A skipped run may have made constants, which no replay would make, so it counts as other work.
            self._unread.append((stop.file_end, any(each.name == description.name for each in self.frozen)))
            if self._next_inputs is not None and (outputs := self._values(stop, description)) is not None:
                self.frozen[-1].next_run = self._next_inputs, outputs
            self._next_inputs = None
        return False

    def left_out(self) -> list[str]:
        begun = (name for recording, name in self._begun if recording == self._chosen)
        return [name for name in begun if all(name != each.name for each in self.frozen)]

    def _step_begins(self, stop: StoppedProgram, description: Description) -> None:
        name = description.name
        if self._open:
            raise PushtraceError(
                f"step {name!r} began inside step {self._open.name!r}: let one end before the next begins"
            )
        if not stop.is_capturing:
            self._begun[stop.recording, name] += 1
        if not stop.is_capturing and self._begun[stop.recording, name] == self._skip + 1:
            self._begin(stop, description, self._catch_up(name))
        elif self.frozen:
            if not self._unread and name == self.frozen[-1].name:
                self._next_inputs = self._values(stop, description)
            self._unread.append((stop.file_end, False))

    def _catch_up(self, name: str) -> Between | None:
        if not (between := self._since_frozen):
            return None
        self.between[name] = between
        for end, ends_step in self._unread:
            self.process.read_until(end, None if ends_step else between.follow)
            if ends_step:
                between.step_ended()
        return between

    def _values(self, stop: StoppedProgram, description: Description) -> Values | None:
        """The inputs or outputs of a run that is not frozen, if they are like those of the frozen one."""
        begins, frozen = stop.kind == StopKind.STEP_BEGINS, self.frozen[-1]
        if stop.is_capturing or description.failure or not frozen.outputs or not self._since_frozen:
            return None
        self.process.hold(stop, self._since_frozen.follow if begins else None)
        tensors, like = description.tensors(self.process), frozen.inputs if begins else frozen.outputs
        if _layouts(tensors) != _layouts(like):
            return None
        return {name: self.process.read(stop, each.addresses) for name, each in tensors.items()}

    def _why_nothing(self) -> str:
        if self._begun:
            return self._too_few("a step began", max(self._begun.values()))
        return (
            "the program ran no `pushtrace.step`, outside a graph's capture: add one, or choose what to "
            "freeze with --range or --kernel"
        )


class KernelFreezer(Freezer):
    """Freezes the call that runs one launch of a kernel. For a graph's kernel, that is the graph's launch."""

    stops: tuple[StopKind, ...] = (
        StopKind.BEFORE_LAUNCH,
        StopKind.BEFORE_GRAPH_LAUNCH,
        StopKind.AFTER_LAUNCH,
    )

    def __init__(self, writer: BlobWriter, skip: int, text: str) -> None:
        super().__init__(writer, skip)
        self._text, self._launches, self._others = text, Counter[Path](), dict[str, None]()
        self._graphs: dict[tuple[Path, int], int] = {}
        """How many of the kernel's launches each graph had when it last ran."""
        self._graph = 0
        """The one that is being launched."""
        self.operation = 0
        """The index of the launch among the frozen step's operations."""

    def _stopped(self, stop: StoppedProgram) -> bool:
        if stop.kind == StopKind.AFTER_LAUNCH:
            self._count(stop)
            return False
        self._graph, left = 0, self._skip - self._launches[stop.recording]
        if stop.kind == StopKind.BEFORE_LAUNCH:
            if not name_matches(stop.text, self._text):
                self._others[short_name(stop.text)] = None
                return True
            expected = int(not stop.is_capturing)
            self._launches[stop.recording] += expected * (left > 0)
        else:
            self._graph, process = stop.handle, self._process_of(stop)
            process.read_until(stop.file_end)
            may_have_it = any(name_matches(each, self._text) for each in process.kernels_named)
            if not (expected := self._graphs.get((stop.recording, stop.handle), (left + 1) * may_have_it)):
                self._graphs.pop((stop.recording, stop.handle), None)
                return True
        if expected > left and not stop.is_capturing and not self._open:
            self._begin(stop, Description(self._text))
        return False

    def _count(self, stop: StoppedProgram) -> None:
        left = self._skip - self._launches[stop.recording]
        if self._open:
            step = self._end(stop, Description(self._text))
            kernels, operations = self.kernels.items, enumerate(step.work.operations)
            found = [
                i
                for i, each in operations
                if isinstance(each, Launch) and name_matches(kernels[each.kernel].name, self._text)
            ]
            if len(found) > left:
                self.frozen, self.operation, self.stops = [step], found[left], ()
            count = len(found)
        elif self._graph:
            batches: list[Batch] = []
            self._process_of(stop).read_until(stop.file_end, batches.append)
            every = (each for batch in batches for each in sent_in(batch, self._process_of(stop).names))
            count = sum(each.row.op == Op.LAUNCH and name_matches(each.kernel, self._text) for each in every)
            if count > left:
                raise PushtraceError("the graph was changed just before that launch: give another --skip")
        else:
            return
        self._launches[stop.recording] += count
        self._graphs[stop.recording, self._graph] = count

    def _why_nothing(self) -> str:
        if count := max(self._launches.values(), default=0):
            return self._too_few(f"a kernel with {self._text!r} in its name ran", count)
        cure = (
            f"choose from {names_listed(self._others)}"
            if self._others
            else "`stats --by kernel` lists them for a recording"
        )
        return f"no kernel with {self._text!r} in its name ran: {cure}"

"""Making a capsule's manifest and data out of the frozen steps."""

import functools
import itertools
import operator
from typing import NamedTuple

import msgspec

from pushtrace.capsule.blobs import BlobWriter
from pushtrace.capsule.folder import overlay
from pushtrace.capsule.manifest import Extent, Launch, Manifest, Region, Step, Tensor
from pushtrace.capsule.ranges import Ranges
from pushtrace.driver.pages import HUGE_PAGE
from pushtrace.errors import PushtraceError
from pushtrace.replay.freeze.accesses import ALLOCATION_UNIT
from pushtrace.replay.freeze.between import Between, Use
from pushtrace.replay.freeze.changes import changes_before
from pushtrace.replay.freeze.freezer import Freezer
from pushtrace.replay.freeze.process import Moment
from pushtrace.replay.freeze.program import PIECE_BYTES
from pushtrace.replay.freeze.snapshots import Snapshot
from pushtrace.replay.freeze.steps import FrozenStep, addresses_of


class Assembled(NamedTuple):
    manifest: Manifest
    doubts: dict[str, Use]
    """For a step that may depend on work that is not replayed: that work, and what it rewrote unchanged."""


def regions_of(mapped: Ranges, pinned: Ranges) -> list[Region]:
    """Video memory comes in large pages. It also stands for host memory that had the same addresses."""
    video = (mapped - pinned).rounded_out(HUGE_PAGE)
    kinds = ((video, False), ((mapped & pinned) - video, True))
    return [Region(each.start, len(each), is_host) for ranges, is_host in kinds for each in ranges]


def unexplained_pinned(step: FrozenStep) -> Ranges:
    """The pinned bytes that changed in the step, other than by a copy. A kernel or the CPU wrote them."""
    pinned = (step.changed & step.after.layout.pinned) - step.work.copied_to_host - addresses_of(step.outputs)
    return step.after.memory.differences(step.before.memory, pinned, 1)


def _loads(earlier: Moment, later: Moment, writer: BlobWriter) -> list[Extent]:
    """What libcuda put in its own memory between two moments.

    A kernel may have changed a new variable since, so what the commands wrote is preferred to the snapshot.
    """
    layout = later.layout
    libcudas = layout.code | (layout.readable - layout.data - earlier.layout.mapped)
    written = Ranges.of(each.target.addresses for each in later.loads) & layout.readable
    known = [each for each in later.loads if each.content is not None and each.target.lines == 1]

    def read(addresses: range) -> bytearray:
        content = later.memory.read(addresses)
        for target, data in known:
            if data and target.address < addresses.stop and addresses.start < target.addresses.stop:
                overlay(content, addresses, target.address, data)
        return content

    return writer.write_ranges(written | (later.memory.changed_since(earlier.memory) & libcudas), read)


def _require_same_code(freezer: Freezer, step: FrozenStep, last: Moment) -> None:
    """A capsule has one place for each kernel, so that place must not have gone to other code."""
    kernels = freezer.kernels.items
    for kernel in {kernels[each.kernel] for each in step.work.operations if isinstance(each, Launch)}:
        start = range(kernel.code, kernel.code + ALLOCATION_UNIT)
        if step.after.memory.read(start) != last.memory.read(start):
            raise PushtraceError(
                f"the program unloaded a kernel of step {step.name!r} before its last step: keep it loaded"
            )


def _with_values(
    tensors: dict[str, Tensor], memory: Snapshot, after: Snapshot, writer: BlobWriter
) -> dict[str, Tensor]:
    found = {}
    for name, each in tensors.items():
        value = memory.read(each.addresses)
        is_changed = memory is not after and value != after.read(each.addresses)
        found[name] = msgspec.structs.replace(
            each, recorded=tuple(writer.write(value)), is_changed=is_changed
        )
    return found


def _step(frozen: FrozenStep, writer: BlobWriter) -> Step:
    # After a warm-up the step may change nothing, so the start of each array that it uses is compared too.
    used = frozen.work.used().rounded_out(PIECE_BYTES) & frozen.after.live
    compared = Ranges() if frozen.outputs else frozen.changed | used
    return Step(
        frozen.name,
        frozen.work.operations,
        writer.write(frozen.work.payload),
        _with_values(frozen.inputs, frozen.before.memory, frozen.after.memory, writer),
        _with_values(frozen.outputs, frozen.after.memory, frozen.after.memory, writer),
        changed=[(each.start, each.stop) for each in frozen.changed],
        expected=writer.write_ranges(compared, frozen.after.memory.read),
    )


def _with_changes_before(
    step: Step, steps: list[FrozenStep], index: int, between: Between, writer: BlobWriter
) -> tuple[Step, Use | None]:
    """Add what the program changed since the previous step. Also return any work that it may depend on."""
    changes = changes_before(steps, index, between)

    def write(ranges: Ranges) -> list[Extent]:
        return writer.write_ranges(ranges, steps[index].before.memory.read)

    step = msgspec.structs.replace(
        step,
        prepared=write(changes.prepared),
        prepared_again=write(changes.prepared_again),
        reached=write(changes.reached),
    )
    return step, changes.doubt


def assemble(freezer: Freezer) -> Assembled:
    writer, frozen = freezer.writer, freezer.frozen
    moments = [moment for each in frozen for moment in (each.before, each.after)]
    layout = functools.reduce(operator.or_, (each.layout for each in moments))
    doubts: dict[str, Use] = {}
    steps = []
    for index, each in enumerate(frozen):
        _require_same_code(freezer, each, moments[-1])
        step = _step(each, writer)
        if index:
            step, doubt = _with_changes_before(step, frozen, index, freezer.between[each.name], writer)
            if doubt:
                doubts[each.name] = doubt
        steps.append(step)
    manifest = Manifest(
        gpu=freezer.process.gpu(),
        regions=regions_of(layout.mapped, layout.pinned),
        memory=moments[0].memory.extents(layout.mapped),
        loaded=[extent for pair in itertools.pairwise(moments) for extent in _loads(*pair, writer)],
        kernels=freezer.kernels.items,
        calls=freezer.calls.items,
        steps=steps,
    )
    return Assembled(manifest, doubts)

"""Replaying a new capsule once, to learn who wrote pinned memory and what each step depends on."""

import contextlib
from typing import NamedTuple

import msgspec
import numpy as np

from pushtrace.capsule.folder import Capsule
from pushtrace.capsule.manifest import LARGEST_BLOB, Area, Readback, Step, addresses_of
from pushtrace.capsule.ranges import Ranges
from pushtrace.errors import PushtraceError
from pushtrace.replay import tensors
from pushtrace.replay.comparison import compare, output_difference
from pushtrace.replay.freeze.accesses import ALLOCATION_UNIT
from pushtrace.replay.freeze.assembly import Assembled, unexplained_pinned
from pushtrace.replay.freeze.between import Use
from pushtrace.replay.freeze.freezer import Freezer
from pushtrace.replay.freeze.steps import FrozenStep
from pushtrace.replay.freeze.work import Wait, written_by_cpu
from pushtrace.replay.session import ReadbackDiffers, Session


class Verified(NamedTuple):
    capsule: Capsule
    difference: str | None


def _readbacks_of_kernels(
    session: Session, freezer: Freezer, frozen: FrozenStep, by_gpu: Ranges
) -> list[Readback]:
    """Make readbacks of the pinned memory that kernels may have written before a wait, changed or not."""
    work, pinned = frozen.work, frozen.after.layout.pinned

    def pointed_to(wait: Wait) -> Ranges:
        return Ranges(wait.pointers, np.add(wait.pointers, ALLOCATION_UNIT)) & pinned

    compared: list[tuple[Wait, Ranges]] = []
    if wait := work.last_wait(before_work=False):
        declared = Ranges.of(
            tensor.addresses
            for each in freezer.frozen
            for tensor in (*each.inputs.values(), *each.outputs.values())
        )
        compared.append((wait, (by_gpu | pointed_to(wait)) - declared - work.copied_to_host))
    if wait := work.last_wait(before_work=True):
        outputs = Ranges.of(
            each.addresses for each in frozen.outputs.values() if pointed_to(wait).overlaps(each.addresses)
        )
        compared.append((wait, outputs & pinned))
    return [
        Readback(wait.call, Area(each.start, len(each)), work.keep(session.memory.read(each)))
        for wait, ranges in compared
        for each in ranges
    ]


def _verify_step(
    session: Session, freezer: Freezer, frozen: FrozenStep, step: Step
) -> tuple[Step, str | None]:
    unexplained = unexplained_pinned(frozen)
    _, difference = compare(session, step, session.prepare(step, {}, as_recorded=True), unexplained)
    # Bytes that happened to keep their value would cut what was written into very many runs.
    parts = unexplained.rounded_out(64) & frozen.after.layout.pinned
    by_cpu = Ranges.of(each for each in parts if session.memory.read(each) != frozen.after.memory.read(each))
    if difference and by_cpu:
        allocations = Ranges.of(each for each in frozen.after.allocations if by_cpu.overlaps(each))
        if (call := frozen.work.first_using(allocations)) is not None:
            raise written_by_cpu(freezer.calls.items[call])
    # A replay need not write what the CPU did.
    if addresses_of(step.expected) & by_cpu:
        expected = freezer.writer.write_ranges(addresses_of(step.expected) - by_cpu, frozen.after.memory.read)
        step = msgspec.structs.replace(step, expected=expected)
    if readbacks := _readbacks_of_kernels(session, freezer, frozen, parts - by_cpu):
        payload = freezer.writer.write(frozen.work.payload)
        step = msgspec.structs.replace(step, operations=[*step.operations, *readbacks], payload=payload)
    if not difference:
        return step, None
    return step, difference.message if difference.stopped else f"in step {step.name!r}, {difference.message}"


def _repeats_alike(session: Session, frozen: FrozenStep, step: Step) -> bool:
    if not frozen.next_run:
        return True
    inputs, outputs = (
        {name: tensors.elements_of(declared[name], value) for name, value in values.items()}
        for declared, values in zip((step.inputs, step.outputs), frozen.next_run, strict=True)
    )
    try:
        return not output_difference(step, session.run(step, session.prepare(step, inputs)), outputs)
    except ReadbackDiffers:
        return True  # A replay fails by itself then.


def _spoil(session: Session, ranges: Ranges) -> None:
    """Give these ranges other values, which are as small as possible since they may be used as indexes."""
    for part in ranges.pieces(LARGEST_BLOB):
        values = np.zeros(len(part), np.uint8)
        values[-part.start % 8 :: 8] = not np.frombuffer(session.memory.read(part), np.uint8).any()
        session.memory.write_bytes(part.start, values.data)


def _depends_on(step: Step, doubt: Use, how: str = "depends") -> PushtraceError:
    return PushtraceError(
        f"step {step.name!r} {how} on work between the steps, which uses their results and begins with "
        f"{doubt.call}: move that work into a step, or make what it computes an input"
    )


def _require_independent(capsule: Capsule, doubts: dict[str, Use]) -> None:
    """Run the steps as `pushtrace.load` does, without the changes that the doubtful work made."""
    ignored, latest = Ranges(), None
    with contextlib.closing(Session(capsule)) as session:
        for step in capsule.manifest.steps:
            if doubt := doubts.get(step.name):
                ignored, latest = ignored | addresses_of(step.reached) | doubt.written, doubt
                step = msgspec.structs.replace(step, reached=[])
                _spoil(session, doubt.written)
            if compare(session, step, session.prepare(step, {}, as_recorded=True), ignored)[1] and latest:
                raise _depends_on(step, latest)


def verify(freezer: Freezer, assembled: Assembled) -> Verified:
    capsule, steps, difference = Capsule(freezer.writer.folder, assembled.manifest), [], None
    with contextlib.closing(Session(capsule)) as session:
        for frozen, step in zip(freezer.frozen, capsule.manifest.steps, strict=True):
            if not difference:
                step, difference = _verify_step(session, freezer, frozen, step)
            steps.append(step)
        if not difference and not _repeats_alike(session, freezer.frozen[-1], capsule.manifest.steps[-1]):
            steps[-1] = msgspec.structs.replace(steps[-1], repeats_alike=False)
    capsule = Capsule(capsule.folder, msgspec.structs.replace(capsule.manifest, steps=steps))
    if difference and assembled.doubts:  # Replays that differ anyway cannot tell.
        name, doubt = next(iter(assembled.doubts.items()))
        raise _depends_on(capsule.step(name), doubt, "may depend")
    if assembled.doubts:
        _require_independent(capsule, assembled.doubts)
    return Verified(capsule, difference)

"""Comparing what a step did with what it did when it was frozen."""

from typing import NamedTuple

import numpy as np

from pushtrace.capsule.manifest import Step
from pushtrace.capsule.ranges import Ranges
from pushtrace.replay import tensors
from pushtrace.replay.session import Arrays, ReadbackDiffers, Session


class Difference(NamedTuple):
    """The first place at which a replay differs."""

    message: str
    output: str | None = None
    element: tuple[int, ...] | None = None
    address: int | None = None
    stopped: bool = False
    """The step did not run to its end."""


def output_difference(step: Step, found: Arrays, expected: Arrays) -> Difference | None:
    """Bits are compared, so a NaN equals itself and -0 is not 0."""
    for name, tensor in step.outputs.items():
        bits = f"V{tensor.item_bytes}"
        if (differs := np.asarray(found[name].view(bits) != expected[name].view(bits))).any():
            index = tuple(map(int, np.unravel_index(differs.argmax(), tensor.shape)))
            now, then = (tensors.as_result(tensor, each[name])[index] for each in (found, expected))
            return Difference(
                f"output {name!r} differs in {differs.sum():,} of {differs.size:,} elements, first at "
                f"{list(index)}: it is {now}, and was {then}",
                name,
                index,
            )
    return None


def _memory_difference(session: Session, step: Step, ignored: Ranges) -> Difference | None:
    first, count = None, 0
    for extent in step.expected:
        found, expected = session.memory.read(extent.addresses), session.capsule.read([extent.blob])
        if found != expected:
            places = extent.address + np.flatnonzero(
                np.frombuffer(found, np.uint8) != np.frombuffer(expected, np.uint8)
            )
            places = places[~ignored.meets(places, places + 1)]
            first, count = first or (int(places[0]) if len(places) else None), count + len(places)
    if first is None:
        return None
    return Difference(
        f"the memory that it changes differs in {count:,} bytes, first at {first:#x}", address=first
    )


def compare(
    session: Session, step: Step, inputs: Arrays, ignored: Ranges | None = None
) -> tuple[Arrays, Difference | None]:
    """Run a prepared step, and compare its outputs, or the memory that it changed if it has none."""
    try:
        outputs = session.run(step, inputs)
    except ReadbackDiffers as error:
        return {}, Difference(str(error), stopped=True)
    recorded = {name: session.recorded(each) for name, each in step.outputs.items()}
    return outputs, output_difference(step, outputs, recorded) or _memory_difference(
        session, step, ignored or Ranges()
    )

"""One `replay`: run a capsule's steps in their order, compare them, and time them."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pushtrace.capsule.manifest import Step
from pushtrace.replay.comparison import Difference, compare
from pushtrace.replay.memory import Backup
from pushtrace.replay.session import Arrays, Session


class StepResult(NamedTuple):
    step: Step
    outputs: Arrays
    is_compared: bool
    difference: Difference | None
    times_ns: list[int]
    """Of each run, from the doorbell until the host saw its end."""
    kernel_ns: NDArray[np.int64]
    """A row for each run, and a column for each launch."""

    @property
    def median_ns(self) -> int | None:
        return int(np.median(self.times_ns)) if self.times_ns else None


def _run_step(session: Session, step: Step, given: Arrays, repeat: int, *, is_compared: bool) -> StepResult:
    """Every run starts from the same memory, so that a step that keeps state does the same work each time."""
    inputs = session.prepare(step, given, as_recorded=is_compared)
    with contextlib.ExitStack() as cleanup:
        if repeat:
            session.write_inputs(step, inputs)
            backup = cleanup.enter_context(contextlib.closing(Backup(session.device, step.changed_ranges)))
        outputs, difference = (
            compare(session, step, inputs) if is_compared else (session.run(step, inputs), None)
        )
        outputs = {name: each.copy() for name, each in outputs.items()}
        plan = session.plan(step)
        times_ns, kernel_ns = [] if difference and difference.stopped else [plan.latest_ns], []
        for _ in range(repeat if times_ns else 0):
            backup.restore()
            with session.closing_on_failure(step):
                if plan.run():
                    break
            times_ns.append(plan.latest_ns)
            kernel_ns.append(plan.durations_ns())
    times_ns = times_ns[-len(kernel_ns) :]
    return StepResult(
        step,
        outputs,
        is_compared,
        difference,
        times_ns,
        np.array(kernel_ns, np.int64).reshape(len(kernel_ns), len(step.launches)),
    )


def run_steps(
    session: Session, chosen: Sequence[Step], inputs: dict[str, Arrays], repeat: int
) -> list[StepResult]:
    """Run all steps up to the last chosen one. From the first new input on, nothing is compared."""
    results, is_compared = [], True
    for step in (*session.steps_before(chosen[-1]), chosen[-1]):
        is_compared &= not inputs.get(step.name)
        result = _run_step(
            session, step, inputs.get(step.name, {}), repeat if step in chosen else 0, is_compared=is_compared
        )
        if step in chosen or result.difference:
            results.append(result)
        if result.difference:
            break  # The later steps would start from memory that is wrong.
    return results

"""`pushtrace.load`: a capsule as a model that NumPy arrays go into and come out of."""

import os
import warnings
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import NDArray

from pushtrace.capsule.folder import open_capsule
from pushtrace.capsule.manifest import Step
from pushtrace.errors import PushtraceError, PushtraceWarning
from pushtrace.replay import DEFAULT_TIMEOUT_S, tensors

if TYPE_CHECKING:
    from pushtrace.replay.session import Arrays, Session


def not_repeatable(step: str) -> str:
    return (
        f"the program's next run of step {step!r} gave other outputs than a second replay does: it depends "
        "on something outside the step, such as a counter or a random seed on the host, or work between "
        "the steps"
    )


class Model:
    """A capsule's memory on one GPU. Its steps share that memory. Use it from one thread at a time."""

    def __init__(self, _session: "Session") -> None:
        self._session = _session
        self._unfinished: set[str] = set()
        """The steps whose latest run stopped part of the way."""

    @property
    def steps(self) -> tuple[str, ...]:
        """Their names, in the order in which they were frozen."""
        return tuple(each.name for each in self._session.capsule.manifest.steps)

    def run(self, name: str, /, **inputs: object) -> dict[str, NDArray[Any]]:
        """Run a step once, and return its outputs.

        An input that is left out keeps what an earlier run left in it, or has its recorded value.
        A step starts from what the steps before it left, so any of those that has never run does so first.
        """
        session = self._session
        step = session.capsule.step(name)
        checked = tensors.checked_inputs(step, inputs)
        session.device.require_open()
        for earlier in session.steps_before(step):
            if earlier.name in self._unfinished:
                raise PushtraceError(
                    f"the latest run of step {earlier.name!r} did not finish, and step {name!r} would start "
                    "from its partial results: run it again first"
                )
            if not session.has_run(earlier):
                self._run(earlier, {})
        if session.has_run(step) and not step.repeats_alike:
            warnings.warn(not_repeatable(name), PushtraceWarning, stacklevel=2)
        outputs = self._run(step, checked)
        return {key: tensors.as_result(step.outputs[key], each) for key, each in outputs.items()}

    def _run(self, step: Step, inputs: "Arrays") -> "Arrays":
        self._unfinished.add(step.name)
        outputs = self._session.run(step, self._session.prepare(step, inputs))
        self._unfinished.remove(step.name)
        return outputs

    def close(self) -> None:
        """Give the GPU's memory back."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Model of {self._session.capsule.folder}, with steps {', '.join(self.steps)}>"


def load(capsule: str | os.PathLike[str], *, device: int = 0, timeout: float = DEFAULT_TIMEOUT_S) -> Model:
    """Load a capsule on a GPU, without libcuda. No wait for the GPU lasts longer than `timeout` seconds.

    A capsule runs as a program would, so load only one that you trust.
    """
    from pushtrace.replay.session import Session  # Only Linux has what the driver imports.

    opened = open_capsule(capsule)
    if difference := opened.manifest.difference:
        message = f"when it was frozen, a replay of {capsule} did not give the program's result: {difference}"
        warnings.warn(message, PushtraceWarning, stacklevel=2)
    return Model(Session(opened, device=device, timeout=timeout))

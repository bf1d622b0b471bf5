"""Costly patterns in a run, each with its evidence and a cure. docs/explain.md lists their thresholds."""

from pushtrace.analysis.activity import Activity, Deed
from pushtrace.analysis.advice.channels import FullRing, SharedChannels
from pushtrace.analysis.advice.copies import CopiesAsKernels, PageableCopies, TinyCopies
from pushtrace.analysis.advice.launches import LaunchBound, ProfilerCommands
from pushtrace.analysis.advice.pattern import Advice, Detector
from pushtrace.analysis.advice.warm_up import LateGraphUploads, LateLoading, SteadyState
from pushtrace.model import Launch
from pushtrace.trace.events import Progress

__all__ = ["Advice", "Advisor"]

CHEAP_SET_UP_NS = 10_000_000
"""Copies before the first kernel happen once. Making a context takes over ten times as long as this."""


class Advisor:
    """Feed it one process's deeds and samples, in order."""

    def __init__(self, activity: Activity) -> None:
        self._steady = SteadyState()
        self._shared = SharedChannels()
        self._model = activity.model
        self._has_run_kernels = False
        self._of_copies = self._copy_detectors()
        self._detectors: tuple[Detector, ...] = (
            LaunchBound(self._steady),
            LateLoading(self._steady),
            LateGraphUploads(self._steady),
            self._shared,
            FullRing(),
            ProfilerCommands(),
        )

    def _copy_detectors(self) -> list[Detector]:
        return [TinyCopies(), PageableCopies(self._model), CopiesAsKernels()]

    def _forget_cheap_set_up(self) -> None:
        for index, fresh in enumerate(self._copy_detectors()):
            advice = self._of_copies[index].finish()
            if not advice or (advice.cost_ns or 0) < CHEAP_SET_UP_NS:
                self._of_copies[index] = fresh

    @property
    def steady_from(self) -> int | None:
        """The call after which the program was repeating itself."""
        return self._steady.since

    def follow(self, deed: Deed) -> None:
        if not (call := deed.call):
            return
        if not self._has_run_kernels and any(not launch.internal for launch in deed.only(Launch)):
            self._has_run_kernels = True
            self._forget_cheap_set_up()
        if deed.is_chosen and not call.depth:
            for detector in (*self._detectors, *self._of_copies):
                detector.follow(deed, call)
        self._steady.follow(deed, call)

    def follow_sample(self, sample: Progress) -> None:
        self._shared.follow_sample(sample)

    def finish(self) -> list[Advice]:
        """The costliest first, and last those whose cost the recording does not show."""
        found = [advice for detector in (*self._detectors, *self._of_copies) if (advice := detector.finish())]
        return sorted(found, key=lambda advice: -(advice.cost_ns or 0))

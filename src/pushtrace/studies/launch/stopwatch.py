"""Timing the stages of a launch on one clock, by watching for the kernel's store to host memory."""

import statistics
from collections.abc import Callable
from time import perf_counter_ns

from pushtrace.errors import PushtraceError
from pushtrace.studies.cuda import Call
from pushtrace.studies.launch.rows import Stages
from pushtrace.studies.timing import Effort

_LOOKS = range(200_000_000)
"""Several seconds' worth. Reading a clock instead would make each look slower."""


def _lap(
    flag: memoryview, make: Callable[[], int], wait: Callable[[], int]
) -> tuple[int, int, int, int, int]:
    looks = iter(_LOOKS)
    start = perf_counter_ns()
    result = make()
    returned = perf_counter_ns()
    if not result:
        for _ in looks:
            if flag[0]:
                break
    started = perf_counter_ns()
    waited = wait()
    return returned - start, started - start, perf_counter_ns() - start, result, waited


def require_signal(flag: memoryview) -> None:
    """And make ready for the next."""
    if not flag[0]:
        raise PushtraceError("a kernel's store to host memory never arrived")
    flag[0] = 0


def time_stages(way: str, flag: memoryview, launch: Call, wait: Call, effort: Effort) -> Stages:
    def take() -> tuple[int, int, int, int]:
        flag[0] = 1
        _lap(flag, launch.pretend, wait.pretend)  # Or the next lap alone would find Python out of the caches.
        python = _lap(flag, launch.pretend, wait.pretend)[0]
        flag[0] = 0
        returned, started, ended, result, waited = _lap(flag, launch.make, wait.make)
        launch.check(result)
        wait.check(waited)
        require_signal(flag)
        return returned, started, ended, python

    returned, started, ended, python = map(list, zip(*effort.sample(take), strict=True))
    return Stages(way, returned, started, ended, statistics.median_low(python))

"""What a budget allows."""

from collections.abc import Iterable, Mapping, Sequence

import pytest

from pushtrace.errors import PushtraceError

NAME = "gpu_budget"
MEASURES = ("entries", "bytes", "kernels")
_EXAMPLE = f"{NAME}(entries=1, bytes=4096, kernels=10)"

Limits = dict[str, int]


def _refuse(problem: str) -> PushtraceError:
    return PushtraceError(f"{NAME} {problem}: write it like {_EXAMPLE}")


def parse_limits(unnamed: Sequence[object], named: Mapping[str, object]) -> Limits:
    __tracebackhide__ = True
    if unnamed:
        raise _refuse("takes its limits by name")
    limits = {}
    for name, limit in named.items():
        if name not in MEASURES:
            raise _refuse(f"has no limit called {name!r}")
        if type(limit) is int and limit >= 0:
            limits[name] = limit
        elif limit is not None:
            raise _refuse(f"needs a whole number from 0 for {name}, not {limit!r}")
    return limits


def limits_of_marks(marks: Iterable[pytest.Mark]) -> Limits:
    """For each measure, the limit of the closest mark that has one."""
    limits: Limits = {}
    for mark in marks:
        if not (own := parse_limits(mark.args, mark.kwargs)):
            raise _refuse("sets no limit")
        limits = own | limits
    return limits

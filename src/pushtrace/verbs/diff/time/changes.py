"""How the costs of two steps differ, beyond noise."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from pushtrace.trace.call_sites import Site
from pushtrace.verbs.diff.time.costs import By, Costs, Measures
from pushtrace.verbs.diff.time.matching import pair_lines
from pushtrace.verbs.diff.time.noise import Floors, Measure, noise_between
from pushtrace.verbs.explain.account.causes import GPU_WORK, QUEUEING, Cause

Verdict = Literal["same", "slower", "faster"]

_LEAST_SHARE = 0.01
_LEAST_SHARE_OF_KERNEL = 0.002
"""A change below these shares of a step is left out. Kernels have steadier times than the rest."""
_LEAST_COUNT = 0.05
_LEAST_SHARE_OF_CAUSE = 0.2
"""A line or a kernel is named with a cause if it holds this share of the cause's change."""
_MOST_NAMED = 3
_NEARLY_ALL, _LEAST_KERNELS = 0.8, 3
_ON_GPU = (*GPU_WORK, *QUEUEING, Cause.BETWEEN_KERNELS, Cause.BETWEEN_NODES)
_OF_LINES = (By.LINE_NS, By.LINE_HOST_NS, By.LINE_CALLS, By.CAUSE_LINE_NS)


class Delta(NamedTuple):
    a: float
    b: float
    noise: float

    @property
    def change(self) -> float:
        return self.b - self.a

    @property
    def is_change(self) -> bool:
        return abs(self.change) > self.noise


_NONE = Delta(0, 0, 0)


class Line(NamedTuple):
    """Its place on each side that has it."""

    a: Site | None
    b: Site | None


@dataclass(frozen=True)
class Item:
    """A kernel, a line or an API."""

    key: Any
    time: Delta | None
    """A kernel's on the GPU, a line's part of the step, or an API's on the host. None without GPU times."""
    count: Delta
    host: Delta | None = None
    """For a line, the time inside its calls."""

    @property
    def size_ns(self) -> float:
        return abs((self.time or self.host or _NONE).change)


class Reason(NamedTuple):
    """The cause that changed most in the way that the step did."""

    cause: Cause
    change_ns: float
    calls: list[tuple[str, float]]
    """The APIs of that cause whose counts changed, and by how much."""
    kernels: list[str]
    lines: list[Line]
    is_uniform: bool
    """The cause is kernels, and nearly all of their time changed by about the same ratio."""


@dataclass(frozen=True)
class StepChange:
    duration: Delta
    launches: Delta
    causes: dict[Cause, Delta]
    """All of them, so they add up to `duration`. The largest change is first. It needs GPU times."""
    kernels: list[Item]
    """These three have only what changed, the largest first."""
    lines: list[Item]
    apis: list[Item]
    in_calls_ns: float
    """The change in the time of all calls."""
    silent_apis: frozenset[str]
    """Those that sent nothing on either side."""
    reason: Reason | None

    @property
    def verdict(self) -> Verdict:
        return "same" if not self.duration.is_change else "slower" if self.duration.change > 0 else "faster"


def _with_paired_lines(a: Costs, b: Costs) -> list[dict[By, Measures]]:
    """The two sides' tables, with a `Line` in place of each site. They have none unless both have some."""
    pairs, sides = pair_lines(a, b), [dict(a.tables), dict(b.tables)]
    has_lines = all(tables[By.LINE_CALLS] for tables in sides)
    of_a = {x: Line(x, y) for x, y in pairs.items()}
    of_b = {y: Line(x, y) for x, y in pairs.items()}

    def line_of(site: Site, *, is_b: bool) -> Line:
        return of_b.get(site, Line(None, site)) if is_b else of_a.get(site, Line(site, None))

    for side, tables in enumerate(sides):
        for by in _OF_LINES:
            own = tables[by].items() if has_lines else ()
            tables[by] = {(*key[:-1], line_of(key[-1], is_b=bool(side))): each for key, each in own}
    return sides


def _waiting_for_host_ns(costs: Costs) -> float:
    return sum(each.value for (cause,), each in costs.tables[By.CAUSE_NS].items() if cause not in _ON_GPU)


def _largest(changes: Iterable[tuple[Any, Delta]], whole_ns: float) -> list[Any]:
    """The few keys that hold much of a change."""
    shares = sorted(((each.change / whole_ns, key) for key, each in changes), key=lambda pair: -pair[0])
    return [key for share, key in shares[:_MOST_NAMED] if share >= _LEAST_SHARE_OF_CAUSE]


def _is_uniform(times: list[Delta]) -> bool:
    total_ns = sum(each.a for each in times)
    ratio = sum(each.change for each in times) / (total_ns or 1)
    alike = [each.a for each in times if each.a and ratio and 0.5 <= each.change / each.a / ratio <= 2]
    return (
        len(alike) >= _LEAST_KERNELS
        and sum(alike) - max(alike) >= total_ns / 2
        and sum(alike) >= _NEARLY_ALL * total_ns
    )


class _Sides:
    def __init__(self, a: Costs, b: Costs) -> None:
        self._tables = _with_paired_lines(a, b)

    def deltas(self, by: By, share: float = 0, least: float = _LEAST_COUNT) -> dict[tuple[Any, ...], Delta]:
        """The noise of each is at least `least`, and at least this share of its lesser side."""
        a, b = (tables[by] for tables in self._tables)
        measures = ((key, a.get(key, Measure()), b.get(key, Measure())) for key in a | b)
        return {
            key: Delta(x.value, y.value, max(noise_between(x, y, share * min(x.value, y.value)), least))
            for key, x, y in measures
        }

    def reason(self, causes: dict[Cause, Delta], change_ns: float) -> Reason:
        cause = max(causes, key=lambda each: causes[each].change * change_ns)
        own_ns = causes[cause].change

        def of_cause(by: By) -> list[tuple[Any, Delta]]:
            return [(key, each) for (own, key), each in self.deltas(by).items() if own == cause]

        calls = [(api, each.change) for api, each in of_cause(By.CAUSE_API_CALLS) if each.is_change]
        calls = sorted(calls, key=lambda call: (-round(abs(call[1])), call[0]))
        kernels = [
            (key, each) for (key,), each in self.deltas(By.KERNEL_NS).items() if cause == Cause.KERNELS
        ]
        return Reason(
            cause,
            own_ns,
            [call for call in calls[:_MOST_NAMED] if call[1] * own_ns > 0],
            _largest(kernels, own_ns),
            _largest(of_cause(By.CAUSE_LINE_NS), own_ns),
            _is_uniform([each for _, each in kernels]),
        )


def _changed(items: Iterable[Item], *, by_time: bool) -> list[Item]:
    kept = (
        item
        for item in items
        if item.count.is_change
        or (by_time and any(each and each.is_change for each in (item.time, item.host)))
    )
    return sorted(kept, key=lambda item: (-item.size_ns, -abs(item.count.change)))


def compare_costs(a: Costs, b: Costs, floors: Floors, *, has_times: bool) -> StepChange:
    """`has_times` says that both sides have GPU times."""
    floors = floors.with_steps(min(a.steps, b.steps))
    floor_ns = min(floors.of_step(each.duration.value, _waiting_for_host_ns(each)) for each in (a, b))
    duration = Delta(a.duration.value, b.duration.value, noise_between(a.duration, b.duration, floor_ns))
    sides, step_ns = _Sides(a, b), max(duration.a, duration.b)
    least_ns = _LEAST_SHARE * step_ns

    def items(
        counts: By, times: dict[Any, Delta] | None, hosts: dict[Any, Delta] | None = None
    ) -> list[Item]:
        return [
            Item(
                key[0],
                None if times is None else times.get(key, _NONE),
                count,
                hosts.get(key, _NONE) if hosts else None,
            )
            for key, count in sides.deltas(counts).items()
        ]

    # One kernel or one function varies more than the sum of many does.
    of_one = Floors(2 * floors.gpu, 2 * floors.host)
    on_gpu, on_host = (sides.deltas(By.CAUSE_NS, share, least_ns) for share in floors)
    causes = {key[0]: (on_gpu if key[0] in _ON_GPU else on_host)[key] for key in on_gpu if has_times}
    kernel_ns = sides.deltas(By.KERNEL_NS, of_one.gpu, _LEAST_SHARE_OF_KERNEL * step_ns)
    line_ns, line_host_ns, api_ns = (
        sides.deltas(by, of_one.host, least_ns) for by in (By.LINE_NS, By.LINE_HOST_NS, By.API_NS)
    )
    kernels = items(By.KERNEL_LAUNCHES, kernel_ns if has_times else None)
    lines = items(By.LINE_CALLS, line_ns if has_times else None, line_host_ns)
    sending = sides.deltas(By.API_SENDING_CALLS)
    return StepChange(
        duration,
        Delta(sum(each.count.a for each in kernels), sum(each.count.b for each in kernels), 0),
        dict(sorted(causes.items(), key=lambda item: -abs(item[1].change))),
        _changed(kernels, by_time=True),
        # In steps of the same length, the host's time only moves between its calls and its waits.
        _changed(lines, by_time=duration.is_change),
        _changed(items(By.API_CALLS, api_ns), by_time=duration.is_change),
        sum(each.change for each in api_ns.values()),
        frozenset(key[0] for key in api_ns if key not in sending),
        sides.reason(causes, duration.change) if causes and duration.is_change else None,
    )

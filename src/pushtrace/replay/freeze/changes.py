"""Sorting what the program changed in memory between two steps, by when a replay must write it."""

from collections.abc import Sequence
from typing import NamedTuple

from pushtrace.capsule.ranges import Ranges
from pushtrace.replay.freeze.accesses import ALLOCATION_UNIT, AccessFinder
from pushtrace.replay.freeze.between import Between, Use
from pushtrace.replay.freeze.snapshots import Snapshot
from pushtrace.replay.freeze.steps import FrozenStep, addresses_of


class Changes(NamedTuple):
    """The first three are the addresses of the `Step` fields with these names."""

    prepared: Ranges = Ranges()
    prepared_again: Ranges = Ranges()
    reached: Ranges = Ranges()
    doubt: Use | None = None
    """Work that is not replayed, and on which the step may depend, with what it rewrote unchanged."""


def _exact_beside(changes: Ranges, known: Ranges, now: Snapshot, then: Snapshot) -> Ranges:
    """In the units that `known` covers only in part, keep no other byte unless it differs."""
    beside = known.rounded_out(ALLOCATION_UNIT) - known
    return (changes - beside) | now.differences(then, beside & changes, 1)


def _by_cpu(pinned: Ranges, earlier: Sequence[FrozenStep]) -> Ranges:
    """Further runs do not explain a change to pinned memory that no earlier step uses. The CPU made it."""
    for each in earlier:
        used = each.work.used().rounded_out(ALLOCATION_UNIT) | each.work.copied_to_host
        pinned -= used | each.wrote(pinned, ALLOCATION_UNIT)
    return pinned


def changes_before(steps: Sequence[FrozenStep], index: int, between: Between) -> Changes:
    step, earlier = steps[index], steps[:index]
    now, then, layout = step.before.memory, earlier[-1].after.memory, step.before.layout
    # Whole units count, since some bytes of a new array may happen to be what was there before.
    changes = now.differences(then, now.changed_since(then) & layout.data, ALLOCATION_UNIT)
    changes -= Ranges.of(each.target.addresses for each in step.before.loads)
    changes |= between.written & layout.data
    # An input is always given, and a readback is only for the host. Neither needs to be kept.
    given = addresses_of(step.inputs) | between.read_back
    changes = _exact_beside(changes, given, now, then) - given
    first_change = between.first_change(earlier, step)
    if not changes and not first_change:
        return Changes()
    if between.has_steps and not first_change:
        by_cpu = _by_cpu(changes & layout.pinned, earlier)
        return Changes(prepared=by_cpu, reached=changes - by_cpu)
    use, accesses = between.first_use(earlier, AccessFinder(step.before))
    if not use and between.has_steps and first_change:
        use = Use(first_change, Ranges())
    if use:
        written = (use.written & layout.data) - given
        unchanged = written - now.differences(then, written, ALLOCATION_UNIT)
        return Changes(reached=changes, doubt=Use(use.call, unchanged))
    # The rest of a unit may be an earlier step's result, which other inputs change.
    writes = between.written | Ranges.union(each.writes for each in accesses)
    changes = _exact_beside(changes, writes, now, then)
    changes |= (Ranges.union(each.certain for each in accesses) & layout.data) - given
    # An earlier step may write any memory that it had. After a warm-up, the snapshots do not show that.
    again = changes & Ranges.union(each.after.layout.data for each in earlier)
    again |= Ranges.union(each.wrote(changes - again, ALLOCATION_UNIT) for each in steps[index:])
    return Changes(prepared=changes - again, prepared_again=again)

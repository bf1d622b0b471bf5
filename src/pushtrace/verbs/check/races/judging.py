"""Judges the unordered work of a process, or of bare files."""

import functools
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence

import numpy as np

from pushtrace.hw.classes import ARCHITECTURES
from pushtrace.sass.access import AccessKind, KernelAccesses, overlap
from pushtrace.sass.architectures import ARCH_OF_COMPUTE_CLASS
from pushtrace.trace.reader import ProcessReader
from pushtrace.verbs.bare_sources import bare_pass
from pushtrace.verbs.check.races.allocations import Allocations
from pushtrace.verbs.check.races.choosing import Choice
from pushtrace.verbs.check.races.command_order import CommandOrder, NodeOrder, touches_data
from pushtrace.verbs.check.races.conflicts import Conflict, ConflictSearch, Use
from pushtrace.verbs.check.races.footprints import Footprint, Footprints, read_kernels
from pushtrace.verbs.check.races.gathering import WANT, Gatherer, LateUse, Scope
from pushtrace.verbs.check.races.groups import Groups, Work
from pushtrace.verbs.check.races.places import Places
from pushtrace.verbs.check.races.polling import HostFlags
from pushtrace.verbs.check.races.reporting import Reporter
from pushtrace.verbs.check.races.results import Coverage, Effort, RaceFinding
from pushtrace.verbs.check.races.stream_order import StreamOrder


def races_in_process(
    process: ProcessReader,
    order: StreamOrder,
    graph_launches: Mapping[int, NodeOrder | None],
    chosen_calls: Container[int] | None,
    coverage: Coverage,
    effort: Effort,
) -> list[RaceFinding]:
    batches = process.batches(WANT)
    batch = next(batches)
    gatherer = Gatherer(order, graph_launches, batch.catalog)
    gatherer.feed(batch)
    while not gatherer.is_done and (following := next(batches, None)):
        gatherer.feed(following)
    coverage.unordered += gatherer.harmless
    judge = _Judge(Reporter(gatherer.places, batch.catalog, process), gatherer.places, chosen_calls, coverage)
    return judge.findings([gatherer.streams, *gatherer.graphs.values()], gatherer.late_uses, effort)


def races_in_files(
    files: Sequence[tuple[str, bytes]],
    arch: str,
    memory: Mapping[int, bytes],
    coverage: Coverage,
    effort: Effort,
) -> list[RaceFinding]:
    order, places = CommandOrder(), Places()
    scope = Scope(unknown_waits=order.unknown_waits)
    reading = bare_pass(arch, WANT, memory)
    footprints = Footprints(reading.catalog, ARCH_OF_COMPUTE_CLASS[ARCHITECTURES[arch].compute])
    groups = Groups(footprints, Allocations(is_complete=False))
    for batch in reading.run_files(files):
        rows = np.flatnonzero(touches_data(batch.operations))
        first, numbers = (
            places.add(batch, np.full(len(rows), -1), rows, rows),
            footprints.numbers_of(batch, rows),
        )
        for index, (_, span) in enumerate(order.follow(batch, np.arange(len(batch.entries)))):
            scope.work[span].append(Work(groups.of((numbers[index],)), first + index))
    reporter = Reporter(places, reading.catalog, None, [name for name, _ in files])
    return _Judge(reporter, places, None, coverage).findings([scope], [], effort)


def _doubt_about(conflict: Conflict) -> str | None:
    for use in (conflict.earlier, conflict.later):
        if use.access.kind == AccessKind.UNKNOWN or not use.access.reach:
            return use.footprint.unseen or "how far a kernel reaches is not known"
    return "kernels may order themselves through that memory" if conflict.is_signal else None


def _conflicts_of(late: LateUse) -> Iterator[Conflict]:
    (free_span, free), (span, work) = late.free, late.use
    freeing = free.group.footprint(0)
    earlier = Use(free_span, free.place, freeing, *freeing.accesses[late.allocation])
    for node, footprint in work.group.users_of(late.allocation):
        for access in footprint.accesses[late.allocation]:
            later = Use(span, work.place + node, footprint, access)
            yield Conflict(earlier, later, late.allocation, overlap(earlier.access, access))


def _conflicts_of_all(
    scopes: list[Scope],
    searches: list[ConflictSearch],
    late_uses: list[LateUse],
    origins: list[int],
    kernels: KernelAccesses,
    effort: Effort,
) -> list[list[Conflict]]:
    """Read the kernels that the searches need, together, and return each search's conflicts."""
    shared = [
        (allocation, spans, scope.work)
        for scope, search in zip(scopes, searches, strict=True)
        for allocation, spans in search.shared.items()
    ]
    choice = Choice(shared, origins, reads_all=effort is Effort.ALL_KERNELS)
    late = [each for one in late_uses for _, each in one.use[1].group.users_of(one.allocation)]
    choice.read(late, kernels)
    found = [search.conflicts() for search in searches]
    races = ([each for each in conflicts if not _doubt_about(each)] for conflicts in found)
    if choice.skipped and any(map(choice.may_order, races, (scope.work for scope in scopes))):
        read_kernels(choice.skipped, kernels)
        return [search.conflicts() for search in searches]
    return found


class _Judge:
    def __init__(
        self, reporter: Reporter, places: Places, chosen_calls: Container[int] | None, coverage: Coverage
    ) -> None:
        self._places = places
        self._reporter, self._chosen_calls, self._coverage = reporter, chosen_calls, coverage
        self._in_doubt: set[int] = set()
        """The places of operations that were seen in full, and have a conflict that cannot be judged."""

    def _is_chosen(self, place: int) -> bool:
        return self._chosen_calls is None or self._reporter.place(place).call in self._chosen_calls

    def findings(self, scopes: list[Scope], late_uses: list[LateUse], effort: Effort) -> list[RaceFinding]:
        origins, kernels = self._places.origins(), KernelAccesses()
        flags = HostFlags(scopes[0].work, self._reporter.place, kernels)
        searches = [ConflictSearch(scope.work, scope.unknown_waits, origins) for scope in scopes]
        found = _conflicts_of_all(scopes, searches, late_uses, origins, kernels, effort)
        for scope, search, conflicts in zip(scopes, searches, found, strict=True):
            for conflict in conflicts:
                doubt = _doubt_about(conflict)
                if not doubt and search.may_be_ordered(conflict):
                    doubt = (
                        "one of them is behind a kernel that signals, or a wait whose release is not known"
                    )
                if not (doubt or scope.calls) and flags.may_order(conflict):
                    doubt = "the CPU may have waited for the first, by polling a word of host memory"
                self._add(conflict, doubt, scope.calls)
        for conflict in (each for late in late_uses for each in _conflicts_of(late)):
            self._add(conflict, _doubt_about(conflict), ())
        return [*self._reporter.findings(), *self._notes(scopes, searches)]

    def _add(self, conflict: Conflict, doubt: str | None, launches: Sequence[int]) -> None:
        places = conflict.earlier.place, conflict.later.place
        if any(map(self._is_chosen, places)):
            self._reporter.add(conflict, doubt, launches)
            self._in_doubt.update(use.place for use in conflict[:2] if doubt and not use.footprint.unseen)

    def _notes(self, scopes: list[Scope], searches: list[ConflictSearch]) -> Iterator[RaceFinding]:
        """Count the unordered operations, and yield a note for each reason why some were not seen in full."""
        counts, firsts = Counter[str](), dict[str, tuple[int, Footprint]]()
        for scope, search in zip(scopes, searches, strict=True):
            unseen = functools.cache(lambda group: list(group.unseen()))
            for group, first in (each for span in search.concurrent for each in scope.work[span]):
                self._coverage.unordered += scope.repeats * len(group)
                for node, footprint in unseen(group):
                    counts[reason := str(footprint.unseen)] += scope.repeats
                    if reason not in firsts and self._is_chosen(first + node):
                        firsts[reason] = first + node, footprint
        self._coverage.unseen += counts.total() + len(self._in_doubt)
        for reason, (row, footprint) in firsts.items():
            yield self._reporter.note(row, footprint, reason, counts[reason])

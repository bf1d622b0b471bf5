"""Turns conflicts into findings. Those between the same two kernels, calls and lines are one finding."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from pushtrace.sass.access import AccessKind
from pushtrace.sass.access.footprints import Unseen
from pushtrace.text.names import short_name
from pushtrace.text.units import counted, size
from pushtrace.trace.call_sites import Site, Sites, site_name
from pushtrace.trace.catalog import Catalog
from pushtrace.trace.findings import Finding
from pushtrace.trace.framework import framework_of
from pushtrace.trace.operations import Origin
from pushtrace.trace.reader import ProcessReader
from pushtrace.trace.rows import optional
from pushtrace.trace.schema import Want
from pushtrace.trace.signature import PER_THREAD_STREAM, Kind
from pushtrace.trace.steps import StepRows, steps_of
from pushtrace.trace.stream_work import stream_name
from pushtrace.verbs.check.failures.graphs import GraphLaunch, Graphs
from pushtrace.verbs.check.races.advice import Caller, Cause, advice
from pushtrace.verbs.check.races.choosing import OVER_BUDGET
from pushtrace.verbs.check.races.conflicts import Conflict, Use
from pushtrace.verbs.check.races.footprints import Footprint
from pushtrace.verbs.check.races.places import Places
from pushtrace.verbs.check.races.results import RaceFinding

_VERBS = {
    AccessKind.READ: "reads",
    AccessKind.WRITE: "writes",
    AccessKind.ATOMIC: "updates atomically",
    AccessKind.SIGNAL: "signals through",
    AccessKind.UNKNOWN: "has a pointer to",
}
_CURES: dict[str, str] = {
    Unseen.NO_CODE: "`record --code` keeps the code of every kernel",
    Unseen.NO_NVDISASM: "`pip install 'pushtrace[sass]'` installs nvdisasm",
    OVER_BUDGET: "`check --all-kernels` reads all such code",
}
_MOST_CAPTURE_LINES = 3
_POOL_VERBS = {"allocation": "allocates", "free": "frees"}


@dataclass(frozen=True)
class _Details:
    """The `details` of a finding in JSON. All but `count` are about its first occurrence."""

    count: int
    bytes: int | None
    is_guess: bool
    overlapped: bool | None
    step: int | None
    other_kernel: str | None


@dataclass
class _Repeats:
    first: Conflict
    doubt: str | None
    occurrences: set[tuple[int, int]] = field(default_factory=set)
    """The place of each later operation, and for a graph's node each launch that repeats it."""


class Reporter:
    """`process` is None for bare files, which have `files` instead."""

    def __init__(
        self, places: Places, catalog: Catalog, process: ProcessReader | None, files: Sequence[str] = ()
    ) -> None:
        self._catalog, self._process, self._files = catalog, process, files
        self.place: Callable[[int], Any] = functools.lru_cache(maxsize=1024)(places.__getitem__)
        self._sites = Sites(process.file.header.start_realtime_ns if process else 0)
        self._repeats: dict[object, _Repeats] = {}
        self._mended: set[tuple[int, int, bool]] = set()

    def add(self, conflict: Conflict, doubt: str | None, launches: Sequence[int] = ()) -> None:
        """`doubt` says why it cannot be judged. `launches` are those of a graph that has both operations."""
        sides = frozenset(map(self._identity, (conflict.earlier, conflict.later)))
        key, wait = (
            (sides, doubt, bool(launches)),
            (conflict.earlier.place, conflict.later.span.chain, not doubt),
        )
        # One wait mends all that follows it in a stream, so only its first operation is worth a finding.
        if key not in self._repeats and wait in self._mended:
            return
        self._mended.add(wait)
        repeats = self._repeats.setdefault(key, _Repeats(conflict, doubt))
        repeats.occurrences.update((conflict.later.place, launch) for launch in launches or [0])

    def _identity(self, use: Use) -> object:
        place = self.place(use.place)
        where = self._site(place) if self._process else place.channel
        return use.footprint.action, use.footprint.kernel, place.signature, where

    def _site(self, place: Any) -> Site | None:
        return self._sites.of(self._catalog.frames(place.stack))

    def _origin(self, place: Any) -> Origin:
        if not self._process:
            return Origin(place.channel)
        return Origin(
            place.channel, optional(place.entry), place.call, self._catalog.signatures[place.signature].name
        )

    def findings(self) -> Iterator[RaceFinding]:
        for repeats in self._repeats.values():
            conflict = repeats.first
            earlier, later, met = (
                self.place(conflict.earlier.place),
                self.place(conflict.later.place),
                conflict.overlap,
            )
            race = _Details(
                len(repeats.occurrences),
                met and len(met.addresses),
                not (met and met.is_certain),
                _overlapped(earlier, later),
                None if repeats.doubt else self._step_of(later.call),
                conflict.earlier.footprint.kernel,
            )
            address = met.addresses.start if met else max(use.access.pointer for use in conflict[:2])
            finding = Finding(
                "unseen" if repeats.doubt else "wrong",
                "race",
                "; ".join(self._clauses(repeats, race, address)),
                self._origin(later),
                later.position,
                address,
                conflict.later.footprint.kernel or conflict.earlier.footprint.kernel,
                optional(earlier.call),
            )
            yield RaceFinding(finding, asdict(race))

    def note(self, row: int, footprint: Footprint, reason: str, count: int) -> RaceFinding:
        """Return the note for `count` unordered operations that were not seen in full, from this one on."""
        place = self.place(row)
        message = (
            f"{counted(count, 'operation')} could not be fully checked for races: {reason}; "
            f"{'the first is' if count > 1 else 'it is'} {self._described(row, footprint)}"
        )
        message += f"; {_CURES[reason]}" if reason in _CURES else ""
        origin = self._origin(place)
        return RaceFinding(
            Finding("unseen", "race", message, origin, place.position, kernel=footprint.kernel)
        )

    def _clauses(self, repeats: _Repeats, race: _Details, address: int) -> Iterator[str]:
        conflict, allocation = repeats.first, repeats.first.allocation
        uses = conflict.earlier, conflict.later
        first, second = (self._name(use.place, use.footprint) for use in uses)
        verdict = f"{first} {'may race' if repeats.doubt else 'races'} with {second}"
        if conflict.earlier.span.is_before(conflict.later.span):
            verdict = f"{second} {'may use' if repeats.doubt else 'uses'} memory after its {first}"
        times = "" if race.count == 1 else f" {counted(race.count, 'time')}"
        step = "" if race.step is None else f"{', first' if times else ''} in step {race.step}"
        yield f"{verdict}{times}{step}"
        memory = f"{size(race.bytes) if race.bytes else 'memory'} at {address:#x}"
        for use, target in zip(uses, (memory, "it"), strict=True):
            verb = _POOL_VERBS.get(use.footprint.action, _VERBS[use.access.kind])
            yield f"{self._described(use.place, use.footprint)} {verb} {target}"
        if allocation.api:
            maker = f"call {allocation.call} ({allocation.api})"
            yield f"the memory is in the {size(len(allocation.addresses))} that {maker} allocated"
        if repeats.doubt:
            yield f"it cannot be judged: {repeats.doubt}"
            return
        places = [self.place(use.place) for use in uses]
        yield from dict.fromkeys(filter(None, map(self._captured_at, uses)))
        if race.overlapped is not None:
            yield f"on the GPU this time, {_how_they_ran(*places)}"
        if race.is_guess:
            yield "this rests on a guess: how far a kernel reaches is inferred from its launch"
        framework = framework_of(self._process) if self._process else "cuda"
        earlier, later = (Caller(each.call, each.stream, self._line(each)) for each in places)
        yield advice(self._cause(conflict), framework, earlier, later)

    def _captured_at(self, use: Use) -> str | None:
        """A graph's launch has one source line, and its kernels have those of their capture."""
        place = self.place(use.place)
        if not self._process or self._catalog.signatures[place.signature].kind != Kind.GRAPH_LAUNCH:
            return None
        launch = self._graph_launches.get(place.call)
        sources = launch.sources_named(use.footprint.kernel) if launch else ()
        lines = [call.line for call in sources if call.line]
        if not 0 < len(lines) <= _MOST_CAPTURE_LINES:
            return None
        return f"{self._name(use.place, use.footprint)} was put in the graph at {' or '.join(lines)}"

    @functools.cached_property
    def _graph_launches(self) -> dict[int, GraphLaunch]:
        """By their calls' numbers, up to the last call of any finding."""
        last = max(self.place(each.first.later.place).call for each in self._repeats.values())
        graphs, found = Graphs(self._sites), dict[int, GraphLaunch]()
        for batch in self._process.batches(Want.OPERATIONS) if self._process else ():
            found |= {int(batch.calls.number[row]): each for row, each in graphs.add(batch).items()}
            if batch.calls.number.max(initial=0) > last:
                break
        return found

    def _line(self, place: Any) -> str | None:
        return site_name(site) if self._process and (site := self._site(place)) else None

    def _name(self, row: int, footprint: Footprint) -> str:
        if footprint.action == "kernel":
            return short_name(footprint.kernel)
        signature = self._catalog.signatures[self.place(row).signature] if self._process else None
        return (
            signature.name if signature and signature.kind != Kind.GRAPH_LAUNCH else f"a {footprint.action}"
        )

    def _described(self, row: int, footprint: Footprint) -> str:
        place, name = self.place(row), self._name(row, footprint)
        if not self._process:
            return f"{name} at byte {place.position:#x} of {self._files[place.channel - 1]}"
        signature = self._catalog.signatures[place.signature]
        call = f"call {place.call}"
        if signature.kind == Kind.GRAPH_LAUNCH:
            call = f"{f'kernel {place.node} of' if place.node else 'in'} a graph's launch, {call}"
        stream = stream_name(
            place.stream * (place.stream != 1), place.thread * (place.stream == PER_THREAD_STREAM)
        )
        # A free outside any stream has none.
        has_stream = footprint.action != "free" or "Async" in signature.name
        return f"{name} ({', '.join(filter(None, [call, stream * has_stream, self._line(place)]))})"

    def _cause(self, conflict: Conflict) -> Cause:
        earlier, later, allocation, _ = conflict
        if not self._process:
            return Cause.MISSING_ACQUIRE
        first = self.place(earlier.place)
        api = self._catalog.signatures[first.signature].name
        accesses = [each for accesses in earlier.footprint.accesses.values() for each in accesses]
        reads_it = any(
            each.kind != AccessKind.WRITE and each.pointer == later.access.pointer
            for each in later.footprint.accesses[allocation]
        )
        causes = {
            Cause.USE_AFTER_FREE: earlier.footprint.action == "free",
            Cause.UNSYNCHRONISED_FREE: self._name(later.place, later.footprint).startswith("cuMemFree_"),
            Cause.EARLY_FREE: later.footprint.action == "free",
            Cause.MISSING_EDGE: first.call == self.place(later.place).call,
            Cause.PAGEABLE_UPLOAD: api.startswith("cuMemcpy") and "Async" not in api and len(accesses) == 1,
            Cause.WAIT_OR_REUSE: not reads_it and not allocation.is_on_host,
        }
        return next((cause for cause, applies in causes.items() if applies), Cause.MISSING_WAIT)

    @functools.cached_property
    def _steps(self) -> StepRows:
        return steps_of(self._process).rows if self._process else StepRows()

    def _step_of(self, call: int) -> int | None:
        step = int(np.searchsorted(self._steps.end_call, call, "right"))
        return step if step < len(self._steps) and self._steps.first_call[step] <= call else None


def _overlapped(first: Any, second: Any) -> bool | None:
    if any(0 <= one.gpu_end_ns <= other.gpu_begin_ns for one, other in ((first, second), (second, first))):
        return False
    times = first.gpu_begin_ns, first.gpu_end_ns, second.gpu_begin_ns, second.gpu_end_ns
    return True if min(times) >= 0 else None


def _how_they_ran(first: Any, second: Any) -> str:
    if _overlapped(first, second):
        return "they overlapped"
    if 0 <= first.gpu_end_ns <= second.gpu_begin_ns:
        return "they did not overlap, and happened to run in the order of their calls"
    return "they did not overlap, and the second ran before the first"

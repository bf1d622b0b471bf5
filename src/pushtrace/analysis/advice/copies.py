"""Patterns in copies."""

from typing import Literal

from pushtrace.analysis.activity import Buffer, Deed
from pushtrace.analysis.advice.pattern import BREAK_NS, Advice, Evidence
from pushtrace.model import Copy, Launch, ProcessModel
from pushtrace.model.calls import argument
from pushtrace.trace.events import Call
from pushtrace.trace.signature import LAUNCHES, Kind

TINY_BYTES = 4096
"""Up to here the bus takes under a tenth of the time that the call does."""
FEWEST_TINY = 16
FEWEST_COPIES = 8
"""Fewer pageable or device-to-device copies are set-up, and not worth a change."""
LARGE_BYTES = 1 << 20
"""One piece of libcuda's staging buffer: a pageable copy that fills it is worth a change by itself."""
_MOST_LAUNCHES_BETWEEN = 2
"""With more work between them, the copies probably depend on that work and cannot be merged."""


def pageable_route(deed: Deed, *, knows_mappings: bool) -> Literal["staged", "inlined"] | None:
    """How a copy call's pageable memory reached the GPU, which has no mapping of it."""

    def is_bypassed(buffer: Buffer | None, address: int | None) -> bool:
        return bool(buffer and not buffer.region and address not in (None, buffer.address))

    if not (copies := deed.only(Copy)):
        return None
    first = copies[0]
    if first.engine == "inline":
        return "inlined" if knows_mappings and deed.source and not deed.source.region else None
    return (
        "staged" if is_bypassed(deed.source, first.src) or is_bypassed(deed.destination, first.dst) else None
    )


def copied_bytes(deed: Deed, call: Call) -> int:
    return argument(call, "bytes") or sum(copy.bytes for copy in deed.only(Copy))


class TinyCopies:
    def __init__(self) -> None:
        self._evidence = Evidence()
        self._bytes = self._command_bytes = 0
        self._start_run()

    def _start_run(self) -> None:
        self._run, self._run_bytes, self._run_command_bytes = Evidence(), 0, 0
        self._first = self._last = self._end_ns = self._launches = 0

    def follow(self, deed: Deed, call: Call) -> None:
        self._launches += deed.kind in LAUNCHES
        if deed.kind is not Kind.COPY or not deed.sent or "Batch" in call.api:
            return
        if not 0 < (size := copied_bytes(deed, call)) <= TINY_BYTES:
            return
        if call.begin_ns - self._end_ns > BREAK_NS or self._launches > _MOST_LAUNCHES_BETWEEN:
            self._end_run()
        self._run.add_call(deed, call)
        self._run_bytes += size
        self._run_command_bytes += deed.command_bytes
        self._first, self._last = self._first or call.number, call.number
        self._end_ns, self._launches = call.begin_ns + deed.host_ns, 0

    def _end_run(self) -> None:
        if self._run.count >= FEWEST_TINY:
            self._evidence.add(self._run.cost_ns, self._first, self._last, self._run.count)
            self._bytes += self._run_bytes
            self._command_bytes += self._run_command_bytes
        self._start_run()

    def finish(self) -> Advice | None:
        self._end_run()
        return self._evidence.advice("tiny_copies", bytes=self._bytes, command_bytes=self._command_bytes)


class PageableCopies:
    def __init__(self, model: ProcessModel) -> None:
        self._model = model
        self._evidence = Evidence()
        self._facts = dict.fromkeys(("staged", "staged_bytes", "inlined", "inlined_bytes"), 0)

    def follow(self, deed: Deed, call: Call) -> None:
        if deed.kind is Kind.COPY and (
            route := pageable_route(deed, knows_mappings=self._model.knows_mappings)
        ):
            self._facts[route] += 1
            self._facts[f"{route}_bytes"] += copied_bytes(deed, call)
            self._evidence.add_call(deed, call)

    def finish(self) -> Advice | None:
        fewest = 1 if self._facts["staged_bytes"] >= LARGE_BYTES else FEWEST_COPIES
        return self._evidence.advice("pageable_copies", fewest, **self._facts)


class CopiesAsKernels:
    def __init__(self) -> None:
        self._evidence = Evidence()
        self._bytes = self._command_bytes = 0

    def follow(self, deed: Deed, call: Call) -> None:
        if deed.kind is Kind.COPY and deed.only(Launch):
            self._bytes += copied_bytes(deed, call)
            self._command_bytes += deed.command_bytes
            self._evidence.add_call(deed, call)

    def finish(self) -> Advice | None:
        return self._evidence.advice(
            "copies_as_kernels", FEWEST_COPIES, bytes=self._bytes, command_bytes=self._command_bytes
        )

"""Relay and watch give the same entries for each call as trap does.

They record separate runs of the program, so addresses, payloads and channels may differ, and what is
compared is the names of the methods in each entry. Timing changes these too, in two ways:

- libcuda makes the GPU wait for other work, with a host semaphore acquire, only if that work is
  still pending. Acquires are left out, with any entry that holds nothing else.
- Where it must wait for work that has no marker yet, it sends an entry that only releases the
  channel's progress counter. Those are left out too, but for an event's record, and counted.

cuLaunchHostFunc is such a wait too: it sends semaphores, and only if its stream is still busy.

Relay finds channels in polling order, so a call's entries are compared in no order.
A call that sent nothing is left out, since programs poll for as long as it takes.
"""

import difflib
import zlib
from collections import Counter
from dataclasses import dataclass
from itertools import groupby

import pytest

from tests.gpu.recorded import Call, Recorded
from tests.gpu.runs import MODES, RunName, case, recorded_runs

pytestmark = pytest.mark.gpu

Methods = tuple[str, ...]

BARE_RELEASES = {
    tuple(f"SET_REPORT_SEMAPHORE_{part}" for part in "ABCD"),
    ("SET_SEMAPHORE_A", "SET_SEMAPHORE_B", "SET_SEMAPHORE_PAYLOAD", "LAUNCH_DMA"),
    ("SEM_ADDR_LO", "SEM_ADDR_HI", "SEM_PAYLOAD_LO", "SEM_PAYLOAD_HI", "SEM_EXECUTE"),
}
SIGNALLING = {"NOP", "NO_OPERATION"}.union(*BARE_RELEASES)


@dataclass(frozen=True)
class Sent:
    """A call and its entries, without what timing decides."""

    api: str
    kernel_name: str | None
    entries: tuple[Methods, ...]

    def lines(self) -> list[str]:
        lines = [f"{self.api} {(self.kernel_name or '')[:80]}"]
        for methods, repeats in groupby(self.entries):
            # The checksum tells apart entries whose names differ only in the part that is not shown.
            names = " ".join(methods)
            shown = names if len(names) <= 160 else f"{names[:80]} ... {names[-80:]}"
            checksum = zlib.crc32(names.encode())
            lines.append(f"    {len(list(repeats))} of [{len(methods)} methods, {checksum:08x}] {shown}")
        return lines


def sent_by(call: Call) -> Sent:
    left_out = {()} if call.api.startswith("cuEventRecord") else {(), *BARE_RELEASES}
    entries = [entry.methods for entry in call.entries if entry.methods not in left_out]
    if call.api.startswith("cuLaunchHostFunc"):
        entries = [methods for methods in entries if not SIGNALLING.issuperset(methods)]
    return Sent(call.api, call.kernel_name, tuple(sorted(entries)))


def sequences_by_thread(recorded: Recorded) -> list[list[Sent]]:
    """What each thread sent. Thread numbers change from run to run, but not the order in which they begin."""
    threads: dict[int, list[Sent]] = {}
    for call in recorded.calls:
        if (sent := sent_by(call)).entries:
            threads.setdefault(call.thread, []).append(sent)
    return list(threads.values())


def listing(threads: list[list[Sent]]) -> list[str]:
    lines = []
    for role, sequence in enumerate(threads):
        lines.append(f"thread {role}")
        for sent, repeats in groupby(sequence):
            first, *rest = sent.lines()
            lines += [f"  {len(list(repeats))} of {first}", *rest]
    return lines


def record_totals(trap: Recorded, other: Recorded, record_property) -> None:
    for recorded in (trap, other):
        compared = sum(len(sent_by(call).entries) for call in recorded.calls)
        record_property(recorded.mode, f"{len(recorded.entries)} entries ({compared} compared)")


def against_trap(*workloads: str) -> pytest.MarkDecorator:
    # A skip mark would not do: runs start ahead of their tests, and a mode left out must never run.
    names = recorded_runs(*workloads) if "trap" in MODES else []
    cases = [case(RunName(name.workload, ("trap",)), name) for name in names if name.mode != "trap"]
    return pytest.mark.parametrize(("reference", "run"), cases, indirect=True)


@against_trap("demo", "runtime_calls", "device_graph", "pytorch", "triton")
def test_each_thread_sends_the_same_sequence(reference, run, record_property):
    record_totals(reference.recorded, run.recorded, record_property)
    trap, other = sequences_by_thread(reference.recorded), sequences_by_thread(run.recorded)
    assert trap
    if trap != other:
        difference = list(
            difflib.unified_diff(listing(trap), listing(other), "trap", run.name.mode, lineterm="")
        )
        pytest.fail(
            "\n".join([f"the difference has {len(difference)} lines:", *difference[:60]]), pytrace=False
        )


@against_trap("jax")
def test_a_thread_pool_sends_the_same_calls(reference, run, record_property):
    """Any thread of a pool may take a task, so order is not compared. Nor are relay's contested calls."""
    record_totals(reference.recorded, run.recorded, record_property)
    trap, relay = (
        Counter(sent for call in recorded.calls if not call.contested and (sent := sent_by(call)).entries)
        for recorded in (reference.recorded, run.recorded)
    )
    contested = Counter((call.api, call.kernel_name) for call in run.recorded.calls if call.contested)
    record_property("contested calls", contested.total())

    only_in_trap = trap - relay
    for sent, count in only_in_trap.items():
        excused = min(count, contested[sent.api, sent.kernel_name])
        contested[sent.api, sent.kernel_name] -= excused
        only_in_trap[sent] -= excused

    assert relay
    difference = [
        f"only in {mode}, {count} of " + "\n".join(sent.lines())
        for mode, calls in (("trap", +only_in_trap), ("relay", relay - trap))
        for sent, count in calls.items()
    ]
    if difference:
        pytest.fail("\n".join(difference[:20]), pytrace=False)

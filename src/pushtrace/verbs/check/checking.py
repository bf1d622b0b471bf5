"""Checking a recording, or bare files, against the rules of a valid stream."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from pushtrace.text.units import counted
from pushtrace.trace import health
from pushtrace.trace.batch import Batch
from pushtrace.trace.columns import Mask, distinct, lookup
from pushtrace.trace.findings import Finding, Rule, Verdict
from pushtrace.trace.layout import FileFlag
from pushtrace.trace.reader import ProcessReader, Run
from pushtrace.trace.rows import RULES, VERDICTS, findings_in
from pushtrace.trace.schema import Op, Want
from pushtrace.trace.selection import Selection, Selector
from pushtrace.verbs.bare_sources import bare_pass
from pushtrace.verbs.check.failures.builder import FailureBuilder
from pushtrace.verbs.check.failures.finding import FailureFinding
from pushtrace.verbs.check.races.results import Coverage, Effort
from pushtrace.verbs.check.races.rule import RaceCheck
from pushtrace.verbs.stats.totals import launches_without_entries

MOST_OF_A_KIND = 50
"""One mistake in a runtime is repeated in every launch."""
_WANT = Want.OPERATIONS | Want.FINDINGS
_EXPLAINS_GAPS = FileFlag.PAUSED | FileFlag.DROPPED | FileFlag.TRIMMED | FileFlag.FULL


class PlacedFinding(NamedTuple):
    finding: Finding
    pid: int | None = None
    file: str | None = None
    details: Mapping[str, object] | None = None
    """More for the JSON, as the finding's rule has it."""


@dataclass
class Checked:
    findings: list[PlacedFinding] = field(default_factory=list)
    """What is wrong, and the waits that have not ended."""
    unseen: list[PlacedFinding] = field(default_factory=list)
    """What cannot be told from the commands."""
    counts: Counter[tuple[Verdict, Rule]] = field(default_factory=Counter)
    """Of all that was found, listed or not."""
    limits: list[str] = field(default_factory=list)
    """What the check did not cover, as sentences."""
    losses: list[str] = field(default_factory=list)
    """The parts of the run that are missing though nobody chose to leave them out, as phrases."""
    left_out: list[str] = field(default_factory=list)
    """The other parts that are missing, as phrases."""
    entries: int | None = None
    """None for bare files."""
    setup_entries: int = 0
    """Those among them that were kept from a pause, or from before a flight recorder's window."""
    bytes: int = 0
    launches: int = 0
    lost: int = 0
    is_selection: bool = False
    races: Coverage | None = None
    """None if they were not looked for."""

    @property
    def is_clean(self) -> bool:
        return not self.findings

    @property
    def complete(self) -> bool:
        """No command is missing, as far as the recording knows."""
        return not (self.losses or self.left_out)

    def count_of(self, *verdicts: Verdict) -> int:
        return sum(count for (verdict, _), count in self.counts.items() if verdict in verdicts)

    def add(self, located: PlacedFinding) -> None:
        """One finding of a rule that the core does not apply."""
        kind = located.finding.verdict, located.finding.rule
        self.counts[kind] += 1
        if self.counts[kind] <= MOST_OF_A_KIND:
            (self.unseen if located.finding.verdict == "unseen" else self.findings).append(located)

    def lead_with(self, failures: Sequence[FailureFinding]) -> None:
        """Failures and hangs come first, and explain the waits that are queued behind them."""
        held = {entry for failure in failures for entry in failure.held_entries}
        others, self.findings = self.findings, []
        for failure in failures:
            self.add(PlacedFinding(failure.finding, failure.pid, details=failure.details))
        for located in others:
            if located.finding.verdict == "waiting" and (located.pid, located.finding.origin.entry) in held:
                self.counts["waiting", located.finding.rule] -= 1
            else:
                self.findings.append(located)

    def add_findings(self, batch: Batch, pid: int | None = None, files: Sequence[str] = ()) -> None:
        found = batch.findings
        firsts, groups = distinct(found.verdict, found.rule)
        is_listed = np.zeros(len(found), bool)
        for group, first in enumerate(firsts.tolist()):
            kind, rows = (VERDICTS[found.verdict[first]], RULES[found.rule[first]]), groups == group
            is_listed[np.flatnonzero(rows)[: max(MOST_OF_A_KIND - self.counts[kind], 0)]] = True
            self.counts[kind] += int(rows.sum())
        for finding in findings_in(replace(batch, findings=found[is_listed])):
            located = PlacedFinding(finding, pid, files[finding.origin.channel - 1] if files else None)
            (self.unseen if finding.verdict == "unseen" else self.findings).append(located)

    def add_entries(self, batch: Batch, chosen: Mask) -> None:
        if self.entries is not None:
            self.entries += int(chosen.sum())
        self.setup_entries += int(batch.entries.is_setup[chosen].sum())
        self.bytes += int(batch.entries.bytes[chosen].sum())
        self.launches += int(chosen[batch.operations.entry[batch.operations.op == Op.LAUNCH]].sum())


class _FindingsOfChosenEntries:
    """A finding may come in an earlier or a later batch than its entry."""

    def __init__(self) -> None:
        self._is_chosen = np.zeros(0, bool)
        """By the entry's number."""
        self._waiting: list[Batch] = []

    def feed(self, batch: Batch, chosen: Mask) -> list[Batch]:
        """The batches whose findings can be judged by now, with only those of chosen entries."""
        numbers, known = batch.entries.number[chosen], batch.summary.first_pending_entry[0]
        if (needed := int(numbers.max(initial=known)) + 1) > len(self._is_chosen):
            self._is_chosen = np.pad(self._is_chosen, (0, needed))
        self._is_chosen[numbers] = True
        batches, judged = [*self._waiting, batch], []
        self._waiting = []
        for each in (each for each in batches if len(each.findings)):
            is_known = each.findings.entry < known
            found = each.findings[is_known]
            judged.append(replace(each, findings=found[lookup(self._is_chosen, found.entry, False)]))
            self._waiting.append(replace(each, findings=each.findings[~is_known]))
        return judged


def _check_process(
    process: ProcessReader, selection: Selection, checked: Checked, failures: FailureBuilder, effort: Effort
) -> tuple[int, int]:
    """Returns how many chosen launch calls left no entries, and in how many places commands are missing."""
    selector = Selector(selection, process, hidden=not selection.narrows_calls)
    of_chosen = _FindingsOfChosenEntries()
    entries_before, silent_launches = checked.entries, 0
    races = checked.races and RaceCheck(process, checked.races, is_selection=selection.narrows_calls)
    for batch in process.batches(_WANT | Want.EDGES if races else _WANT):
        chosen = selector.choose(batch)
        if races:
            races.feed(batch, chosen.calls)
        checked.add_entries(batch, chosen.entries)
        failures.add(process, batch)
        silent_launches += launches_without_entries(batch.calls, chosen.calls)
        for judged in of_chosen.feed(batch, chosen.entries) if selection.narrows_calls else [batch]:
            checked.add_findings(judged, process.pid)
    for finding, details in races.finish(effort) if races else ():
        checked.add(PlacedFinding(finding, process.pid, details=details))
    name = f"process {process.pid}"
    if gaps := int(batch.summary.gaps[0]):
        checked.limits.append(
            f"commands of {name} are missing in {counted(gaps, 'place')}, and were not checked"
        )
    if process.file.flags & FileFlag.TRIMMED:
        checked.limits.append(f"{name} was trimmed to a selection: check its original for a full answer")
    if checked.entries != entries_before and not batch.summary.knows_mappings[0]:
        checked.limits.append(f"not every mapping of {name} is recorded, so neither is every address checked")
    return silent_launches, gaps


def _note_missing_parts(run: Run, checked: Checked, silent_launches: int, unexplained_gaps: int) -> None:
    def has(flag: FileFlag) -> bool:
        return any(process.file.flags & flag for process in run.processes)

    silent = health.silent_launches(run, silent_launches)
    losses = {
        f"at least {counted(run.lost, 'entry or record', 'entries or records')} lost": run.lost,
        f"{counted(silent_launches, 'launch call')} that left no entries": silent,
        f"commands that are missing in {counted(unexplained_gaps, 'place')}": unexplained_gaps,
        "the processes that the recording lacks": run.missing,
        "what the flight recorder dropped": has(FileFlag.DROPPED),
        "what came after the recording ran out of room": has(FileFlag.FULL),
        "what came after the damage to a file": health.breakage(run),
    }
    left_out = {
        "what ran while recording was paused": has(FileFlag.PAUSED),
        "what was trimmed away": has(FileFlag.TRIMMED),
        "the rest of a process that was killed or still runs": any(
            not process.file.flags & (FileFlag.EXITED | FileFlag.FULL) for process in run.processes
        ),
    }
    checked.losses = [phrase for phrase, applies in losses.items() if applies]
    checked.left_out = [phrase for phrase, applies in left_out.items() if applies]
    checked.limits[:0] = [*health.caveats(run), *health.omissions(run), *silent]


def check_recording(run: Run, selection: Selection, effort: Effort = Effort.USUAL) -> Checked:
    """Run the whole of each process, since any part may matter, and report the selected findings."""
    checked = Checked(entries=0, lost=run.lost, is_selection=selection.narrows_calls)
    checked.races = None if effort is Effort.NONE else Coverage()
    silent_launches = unexplained_gaps = 0
    failures = FailureBuilder(run, selection)
    for process in run.processes:
        silent, gaps = _check_process(process, selection, checked, failures, effort)
        silent_launches += silent
        unexplained_gaps += 0 if process.lost or process.file.flags & _EXPLAINS_GAPS else gaps
    checked.lead_with(failures.finish())
    _note_missing_parts(run, checked, silent_launches, unexplained_gaps)
    return checked


def check_files(
    files: Sequence[tuple[str, bytes]],
    arch: str,
    memory: Mapping[int, bytes],
    mappings: Mapping[int, int],
    effort: Effort = Effort.USUAL,
) -> Checked:
    """Each file is a channel's name and commands. Addresses are checked only if there are `mappings`."""
    checked = Checked()
    for batch in bare_pass(arch, _WANT, memory, mappings).run_files(files):
        checked.add_entries(batch, np.ones(len(batch.entries), bool))
        checked.add_findings(batch, files=[name for name, _ in files])
    if effort is not Effort.NONE and len(files) > 1:
        from pushtrace.verbs.check.races.judging import races_in_files

        checked.races = Coverage()
        for finding, details in races_in_files(files, arch, memory, checked.races, effort):
            checked.add(PlacedFinding(finding, None, files[finding.origin.channel - 1][0], details))
    if not mappings:
        checked.limits.append("addresses were not checked against mappings: declare those with --map")
    return checked

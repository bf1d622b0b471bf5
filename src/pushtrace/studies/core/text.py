"""The report of `study core`."""

import dataclasses
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping

from pushtrace.sass.machine import hopper
from pushtrace.studies.core import (
    case_tables,
    description,
    findings,
    findings_extra,
    findings_issue,
    findings_units,
    latency_tables,
)
from pushtrace.studies.core.compiled import tables as compiled_tables
from pushtrace.studies.core.findings import Comparison, Score, Verdict, and_list, found
from pushtrace.studies.core.library import ISSUE_TIMING
from pushtrace.studies.core.rows import Measurements, SelectedCase, Verification
from pushtrace.studies.page import ABSENT, WIDTH, Table, TextSection, section_lines
from pushtrace.studies.results import Remark, Results
from pushtrace.text.units import counted

TITLE = "The core"
LEGEND = (
    "Times are in cycles. Each is the median of all passes, with their range in brackets if they differed."
)


def list_lines(purposes: Mapping[str, str]) -> Iterator[str]:
    indent = max(map(len, purposes)) + 2
    for name, purpose in purposes.items():
        yield from textwrap.wrap(name.ljust(indent) + purpose, WIDTH, subsequent_indent=" " * indent)


def dry_lines(results: Results) -> list[str]:
    cases = counted(len(results.of(SelectedCase)), "case")
    passed = f"{cases} assembled and passed the guard. Nothing ran: the model is of the {hopper().gpu}."
    return list(section_lines([TextSection("", [passed]), *case_tables.sections(results)]))[:-1]


def _comparisons(measurements: Measurements) -> list[Comparison]:
    return list(found((*findings_issue.COMPARISONS, *findings_units.COMPARISONS), measurements))


def summary(results: Results) -> dict[str, object]:
    measurements, _ = findings.whole_experiments(results)
    by_experiment, issue_timing = findings.scores(results)
    return {
        "comparisons": list(map(dataclasses.asdict, _comparisons(measurements))),
        "beyond": [each._asdict() for each in found(findings_extra.EXTRA_FINDINGS, measurements)],
        "model": {name: dataclasses.asdict(score) for name, score in by_experiment.items()},
        "issue_timing": dataclasses.asdict(issue_timing),
    }


def _proof(results: Results, partial: list[str]) -> Iterator[str]:
    for each in results.of(Verification)[:1]:
        text = (
            f"{each.proven:,} of {counted(each.kernels, 'kernel')} proven: their launches pointed at the "
            f"bytes that were assembled, and that nvdisasm read back. Each is timed in {each.passes} passes."
        )
        if each.of_several_warps:
            text += (
                f" In {each.placed:,} of the {each.of_several_warps:,} with several warps, those equal mod 4 "
                "shared a sub-core, and no others did."
            )
        yield text
    if partial:
        yield f"Cases of {and_list(partial)} are missing, so the findings that need them are left out."


def _against_paper(comparisons: list[Comparison]) -> Iterator[str]:
    if not comparisons:
        return
    verdicts = Counter(each.verdict for each in comparisons)
    yield (
        "Huerta et al. (MICRO 2025) measured Turing, Ampere and consumer Blackwell, and not Hopper, so a "
        f"difference is a finding. Of the results below, {verdicts[Verdict.AGREES]} agree with theirs and "
        f"{verdicts[Verdict.DIFFERS]} differ."
    )
    for each in comparisons:
        yield f"**{each.topic}: {each.verdict}** ({each.experiments})"
        yield from (
            f"- Hypothesis: {each.hypothesis}",
            f"- Published: {each.published}",
            f"- Ours: {each.ours}",
        )


def _score_row(name: str, score: Score) -> list[str]:
    counts = (score.cases, score.exact, score.among, score.other, score.not_modelled)
    cases, exact, among, other, refused = (f"{count:,}" if count else ABSENT for count in counts)
    worst = f"{score.worst_difference:+,} of {score.worst_median:,}" if score.other else ABSENT
    return [name, cases, exact, among, other, worst, refused]


def _model(results: Results) -> Table:
    by_experiment, issue_timing = findings.scores(results)
    rows = [_score_row(name, score) for name, score in by_experiment.items()]
    if issue_timing.cases:
        place = sum(name in by_experiment for name in ISSUE_TIMING)
        rows.insert(place, _score_row("**all on issue timing**", issue_timing))
    is_fresh = not results.of(SelectedCase) and description.SUBJECT not in {
        each.subject for each in results.of(Remark)
    }
    source = "from these very times" if is_fresh else "that comes with pushtrace"
    note = (
        f"From the first clock to the last, with the machine description {source}. Exact is the hardware's "
        "only value, and one of several is one that it gave in some pass. The worst is in cycles, from the "
        "hardware's median."
    )
    header = ["experiment", "cases", "exact", "one of several", "other", "worst", "not modelled"]
    return Table("The model against the hardware", header, rows, note)


def tables(results: Results) -> Iterator[Table | TextSection]:
    measurements, partial = findings.whole_experiments(results)
    yield TextSection("", list(_proof(results, partial)))
    yield from case_tables.sections(results)
    yield TextSection("Against the paper", list(_against_paper(_comparisons(measurements))))
    yield from found(latency_tables.TABLES, measurements)
    extra_findings = found(findings_extra.EXTRA_FINDINGS, measurements)
    yield TextSection(
        "Beyond the paper",
        [f"- **{each.question}** {each.answer} ({each.experiment})" for each in extra_findings],
    )
    yield _model(results)
    yield from compiled_tables.tables(results)

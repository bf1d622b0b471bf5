"""All processes of a run: a page for each, or one for the ranks of a job."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pushtrace.text.tables import table_lines
from pushtrace.text.units import counted, measured_duration, percent
from pushtrace.text.wrapping import wrapped
from pushtrace.verbs.explain.patterns.pattern import Pattern
from pushtrace.verbs.explain.ranks import Lateness, lateness_of
from pushtrace.verbs.explain.slow_rank import slow_rank, with_slow_rank
from pushtrace.verbs.explain.summary import Summary
from pushtrace.verbs.explain.summary_text import summary_lines

_MOST_RANKS_LISTED = 16


class Ranks(NamedTuple):
    summaries: list[Summary]
    """One for each rank."""
    shown: Summary
    """The late rank's, or else that of the rank with the most GPU work."""
    lateness: Lateness | None
    finding: Pattern | None

    @property
    def late(self) -> list[int]:
        return self.lateness.ranks if self.lateness else []


def compare_ranks(summaries: Sequence[Summary]) -> Ranks | None:
    """It adds the finding `slow_rank` to the summaries. It is None unless several ranks used a GPU."""
    # A rank's helpers, such as a data loader's workers, have its number too.
    by_work = sorted(summaries, key=lambda each: each.kernels)
    by_rank = {each.arrivals.rank: (each, each.arrivals) for each in by_work if each.arrivals}
    if len(by_rank) < 2:
        return None
    ranks, arrivals = zip(*(by_rank[rank] for rank in sorted(by_rank)), strict=True)
    busiest = max(ranks, key=lambda each: each.diagnosis.counted.busy_ns)
    if not (lateness := lateness_of(arrivals)):
        return Ranks(list(ranks), busiest, None, None)
    latest = by_rank[lateness.ranks[0]][0] if lateness.ranks else busiest
    finding = slow_rank(lateness, latest.diagnosis)
    for rank, (summary, _) in by_rank.items():
        summary.diagnosis = with_slow_rank(summary.diagnosis, rank, lateness, finding)
    return Ranks(list(ranks), latest, lateness, finding)


def ranks_verdict(ranks: Ranks) -> list[str]:
    count = counted(len(ranks.summaries), "rank")
    if not (finding := ranks.finding):
        return [f"Of {count}, none is seen to hold up the others."]
    gain = ranks.shown.diagnosis.counted.time(finding.gain_at_most_ns)
    title = f"{finding.title}, of {count}" if ranks.late else finding.title
    return [f"{title}. {finding.evidence} Curing that gains at most {gain}."]


def rank_rows(ranks: Ranks) -> Iterator[tuple[str, ...]]:
    """A heading, and a row for each rank. Where there are many, those that wait least."""
    waits_ns = ranks.lateness.waits_ns if ranks.lateness else {}
    listed = sorted(ranks.summaries, key=lambda each: waits_ns.get(each.process.rank or 0, 0))
    del listed[_MOST_RANKS_LISTED:]
    yield "rank", "steps", "median", "GPU busy", "waits a step", "main cause"
    for summary in sorted(listed, key=lambda each: each.process.rank or 0):
        diagnosis, rank = summary.diagnosis, summary.process.rank or 0
        median_ns, account = diagnosis.median_ns, diagnosis.typical
        yield (
            str(rank),
            f"{diagnosis.periods.steps:,}",
            measured_duration(median_ns) if median_ns else "",
            percent(account.busy_ns, account.total_ns),
            measured_duration(waits_ns[rank] / max(diagnosis.counted.steps, 1)) if waits_ns.get(rank) else "",
            next((each.title for each in diagnosis.typical_patterns), ""),
        )


def run_lines(summaries: Sequence[Summary], ranks: Ranks | None) -> Iterator[str]:
    """A launcher or a helper that sent nothing has no page, unless no process sent anything."""
    shown = [each for each in summaries if each.entries] or list(summaries)
    if ranks:
        yield from (line for text in ranks_verdict(ranks) for line in wrapped(text))
        yield from ("", *table_lines(rank_rows(ranks), ">>>>><", indent=2))
        yield from ("", f"This is rank {ranks.shown.process.rank}. `--rank N` explains another.", "")
        shown = [ranks.shown, *(each for each in shown if each.process.rank is None)]
    for index, summary in enumerate(shown):
        if index:
            yield ""
        yield from summary_lines(summary)

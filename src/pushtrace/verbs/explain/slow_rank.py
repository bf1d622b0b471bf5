"""The finding that a rank is late. On the ranks that wait, it replaces the findings that the wait caused."""

import dataclasses

from pushtrace.text.phrases import with_and
from pushtrace.verbs.explain.diagnosis import Diagnosis
from pushtrace.verbs.explain.patterns import ranked
from pushtrace.verbs.explain.patterns.pattern import LEAST_SHARE, Pattern
from pushtrace.verbs.explain.ranks import Lateness

_UNEVEN_WORK_CURE = (
    "Its kernels take longer than the others'. Give the ranks equal work, and check that GPU's clocks."
)
_BY_TURNS_CURE = (
    "Give the ranks equal work in each step, as by batching sequences of like length. Have them collect "
    "garbage and log in the same steps, or accumulate gradients so that they meet less often."
)


def _rank_names(ranks: list[int]) -> str:
    names = with_and(list(map(str, ranks)))
    return f"Ranks {names} are" if len(ranks) > 1 else f"Rank {names} is"


def slow_rank(lateness: Lateness, of_latest: Diagnosis) -> Pattern:
    """Its loss is how late the latest rank is."""
    steps, late = of_latest.counted.steps, of_latest.counted.time(lateness.late_ns)
    where = "inside NCCL's kernels, so their GPUs look busy" if lateness.is_in_kernels else "on the host"
    own = next((each for each in of_latest.patterns if each.name != "gpu_bound"), None)
    lines, latest = [], lateness.ranks[0] if lateness.ranks else None
    if latest is None:
        title, cure = "The ranks take turns to be late", _BY_TURNS_CURE
        evidence = f"They wait {late} for whichever is last, {where}."
    else:
        title, cure = f"{_rank_names(lateness.ranks)} late", _UNEVEN_WORK_CURE
        evidence = f"Rank {latest} comes {late} after the others, which wait for it {where}."
        if own and 2 * own.gain_at_most_ns >= lateness.late_ns:
            evidence += f' Its own first finding is "{own.title}".'
            cure, lines = f"Cure that on rank {latest}. {own.cure}", own.lines
    return Pattern(
        "slow_rank",
        title,
        evidence,
        cure,
        count=steps,
        steps=steps,
        lost_ns=lateness.late_ns,
        gain_at_most_ns=max(lateness.late_ns, *lateness.waits_ns.values()),
        lines=lines,
        facts={"late_ranks": lateness.ranks, "late_rank": latest},
    )


def _less_waiting(
    patterns: list[Pattern], waited_ns: int, lateness: Lateness, least_ns: float
) -> list[Pattern]:
    if lateness.is_in_kernels:
        return [each for each in patterns if each.name != "gpu_bound"]
    rest = (
        dataclasses.replace(
            each, lost_ns=each.lost_ns - waited_ns, gain_at_most_ns=each.gain_at_most_ns - waited_ns
        )
        for each in patterns
        if each.name == "host_stall" and each.lost_ns - waited_ns >= max(least_ns, waited_ns)
    )
    return [*(each for each in patterns if each.name != "host_stall"), *rest]


def with_slow_rank(diagnosis: Diagnosis, rank: int, lateness: Lateness, found: Pattern) -> Diagnosis:
    """A rank that waits loses the time for which it does."""
    if rank in lateness.ranks:
        return diagnosis
    counted, typical = diagnosis.counted, diagnosis.typical

    def merged(patterns: list[Pattern], total_ns: int) -> list[Pattern]:
        waited_ns = lateness.waits_ns[rank] * total_ns // counted.total_ns
        waiting = dataclasses.replace(found, lost_ns=waited_ns, gain_at_most_ns=waited_ns)
        return ranked([waiting, *_less_waiting(patterns, waited_ns, lateness, LEAST_SHARE * total_ns)])

    return dataclasses.replace(
        diagnosis,
        patterns=merged(diagnosis.patterns, counted.total_ns),
        typical_patterns=merged(diagnosis.typical_patterns, typical.total_ns),
    )

"""The two or three sentences that `explain` and the report open with."""

from pushtrace.text.names import short_name
from pushtrace.text.units import counted, measured_duration
from pushtrace.trace.call_sites import short_site_name
from pushtrace.verbs.explain.account.causes import CAUSE_NAMES, GPU_WORK, Cause
from pushtrace.verbs.explain.diagnosis import Account, Diagnosis
from pushtrace.verbs.explain.patterns.pattern import LEAST_SHARE, LEAST_SHARE_OF_GPU, Pattern

_LEAST_SLOW_SHARE = 0.1
"""Slow steps are in the verdict if they add this share to the time of all steps."""
_LEAST_SKEW = 0.05
"""Gains are means, so the mean step is given too if it is this far from the median."""


def _share(part_ns: int, whole_ns: int) -> str:
    return "under 1%" if 0 < 100 * part_ns < whole_ns else f"{part_ns / whole_ns:.0%}"


def _cause(pattern: Pattern) -> str:
    """The title within a sentence, with the line if most of the loss is there."""
    title = pattern.title if pattern.title[1].isupper() else pattern.title[0].lower() + pattern.title[1:]
    if pattern.lines and 2 * pattern.lines[0].lost_ns > pattern.lost_ns:
        return f"{title}, {pattern.preposition} {short_site_name(pattern.lines[0].site)}"
    return title


def _gain(pattern: Pattern, account: Account) -> str:
    gain_ns = min(pattern.gain_at_most_ns, account.total_ns)
    return f"at most {account.time(gain_ns)} ({_share(gain_ns, account.total_ns)})" if gain_ns else "nothing"


def _busy(account: Account, gpus: int) -> str:
    total_ns, in_graphs_ns = account.total_ns, account.amounts_ns.get(Cause.BETWEEN_NODES, 0)
    if account.unmeasured_ns == total_ns:
        return "how busy the GPU is was not measured"
    share = _share(account.busy_ns, total_ns)
    if not gpus or account.unmeasured_ns > LEAST_SHARE * total_ns:
        share = f"at least {100 * account.busy_ns // total_ns}%"
    busy = f"{f'one or more of the {gpus} GPUs' if gpus > 1 else 'the GPU'} is busy for {share} of it"
    if in_graphs_ns >= LEAST_SHARE_OF_GPU * total_ns:
        busy += f", or {_share(account.busy_ns + in_graphs_ns, total_ns)} with the gaps inside its graphs"
    return busy


def _time(diagnosis: Diagnosis, gpus: int) -> str:
    account, median_ns = diagnosis.typical, diagnosis.median_ns
    busy = _busy(account, gpus)
    if median_ns is None:
        return f"Nothing repeats. The work takes {measured_duration(account.total_ns)}, and {busy}."
    subject = (
        "A step" if len(diagnosis.kinds) == 1 else f"A step of the costliest kind ({diagnosis.typical_kind})"
    )
    time, mean_ns = measured_duration(median_ns), account.total_ns / account.steps
    if account.steps > 1:
        time += f", the median of {account.steps:,}"
    if abs(mean_ns - median_ns) > _LEAST_SKEW * median_ns:
        time += f" (the mean is {measured_duration(mean_ns)})"
    return f"{subject} takes {time}, and {busy}."


def _beside_gpu_bound(diagnosis: Diagnosis, second: Pattern | None) -> list[str]:
    account, kernels = diagnosis.typical, diagnosis.kernels
    if second:
        cure, waited_ns = f"A cure gains {_gain(second, account)}.", second.facts.get("waited_ns")
        if isinstance(waited_ns, int) and waited_ns > 2 * second.lost_ns:
            waits = f"The host waits {account.time(waited_ns)} in {_cause(second)}"
            return [f"{waits}, but mostly for those kernels. {cure}"]
        return [f"The largest loss: {_cause(second)}. {cure}"]
    if not kernels.gpu_ns:
        return []
    share = _share(kernels.costliest[0].gpu_ns, kernels.gpu_ns)
    return [f"The costliest kernel takes {share} of their time: {short_name(kernels.costliest[0].kernel)}"]


def _unexplained(account: Account, findings: list[Pattern]) -> str | None:
    """The largest loss, if it is larger than every finding's and none of them is about it."""
    known = {*GPU_WORK, Cause.UNMEASURED, *(cause for each in findings for cause in each.causes)}
    others = [(lost_ns, cause) for cause, lost_ns in account.amounts_ns.items() if cause not in known]
    lost_ns, cause = max(others, default=(0, Cause.UNMEASURED))
    if lost_ns < max([LEAST_SHARE * account.total_ns, *(each.lost_ns for each in findings)]):
        return None
    share = _share(lost_ns, account.total_ns)
    return f"The largest loss, {account.time(lost_ns)} ({share}), has no known cure: {CAUSE_NAMES[cause]}."


def _main_cause(diagnosis: Diagnosis) -> list[str]:
    account = diagnosis.typical
    findings = [each for each in diagnosis.typical_patterns if each.is_measured]
    first = findings[0] if findings else None
    if first and first.name == "gpu_bound":
        bound = f"It is GPU-bound: anything but faster or fewer kernels gains {_gain(first, account)}."
        return [bound, *_beside_gpu_bound(diagnosis, findings[1] if len(findings) > 1 else None)]
    is_waiting_rank = first and first.name == "slow_rank"
    if not is_waiting_rank and (unexplained := _unexplained(account, findings)):
        return [unexplained]
    if first:
        return [f"Main cause: {_cause(first)}. Curing it gains {_gain(first, account)}."]
    return ["No cause loses as much as 1% of that."] if account.unmeasured_ns < account.total_ns else []


def _other_steps(diagnosis: Diagnosis) -> str | None:
    """What a typical step does not show: slow steps, or a first finding that comes from other steps."""
    if not diagnosis.periods.repeats or not diagnosis.patterns:
        return None
    slow, typical, every = diagnosis.account(diagnosis.is_slow), diagnosis.typical, diagnosis.counted
    excess_ns = slow.total_ns - slow.steps * typical.total_ns // typical.steps
    if excess_ns >= _LEAST_SLOW_SHARE * every.total_ns:
        usual_ns = {
            each.name: each.lost_ns * every.steps / typical.steps for each in diagnosis.typical_patterns
        }
        grown = max(diagnosis.patterns, key=lambda each: each.lost_ns - usual_ns.get(each.name, 0))
        return (
            f"But {counted(slow.steps, 'slow step adds', 'slow steps add')} {measured_duration(excess_ns)}, "
            f"which is {_share(excess_ns, every.total_ns)} of all the steps' time. Main cause of that: "
            f"{_cause(grown)}."
        )
    first = diagnosis.patterns[0]
    if first.name == "gpu_bound" or not first.is_measured:
        return None
    if first.name in (each.name for each in diagnosis.typical_patterns[:1]):
        return None
    share = _share(first.lost_ns, every.total_ns)
    return f"Over all {every.steps:,} steps, the largest loss ({share}) is this: {_cause(first)}."


def verdict_of(diagnosis: Diagnosis, gpus: int) -> list[str]:
    """`gpus` is how many have work with times. The verdict is empty if there is no work."""
    if not diagnosis.typical.total_ns:
        return []
    main = _main_cause(diagnosis)
    if other_steps := _other_steps(diagnosis):
        main = [*main[:1], other_steps]
    return [_time(diagnosis, gpus), *main]

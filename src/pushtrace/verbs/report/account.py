"""The account of the time as the parts of a bar, and the colour of each cause."""

import itertools
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from pushtrace.text.units import measured_duration, percent
from pushtrace.verbs.explain.account.causes import GPU_WORK, Cause
from pushtrace.verbs.explain.diagnosis import Diagnosis
from pushtrace.verbs.explain.diagnosis_text import account_parts, part_name
from pushtrace.verbs.explain.summary import Summary
from pushtrace.verbs.report.contents import Contents

Tones = Mapping[Cause, str]
"""Names of colours in `static/page.css`."""

_LOSS_TONES = [f"loss-{number}" for number in range(1, 9)]
_NO_LOSSES = dict(zip(GPU_WORK, ("launches", "copies", "device-copies"), strict=True)) | {
    Cause.UNMEASURED: "queries"
}
_REST_TONE = "other"
_LEAST_SHARE_OF_A_STEP = 0.1
"""A cause that is not in the account has a colour in the chart if it takes this much of some step."""


class Part(NamedTuple):
    name: str
    amount: str
    percent: str
    start: float
    share: float
    """Both are shares of the whole bar."""
    tone: str
    is_loss: bool
    finding: int | None
    """The number of the one that explains it."""
    is_kernels: bool


def _notable(diagnosis: Diagnosis) -> list[Cause]:
    """The causes in the account, and then kernels and those that are large in some step."""
    amounts_ns = diagnosis.amounts_ns[diagnosis.periods.is_step]
    is_large = (amounts_ns > _LEAST_SHARE_OF_A_STEP * amounts_ns.sum(axis=1, keepdims=True)).any(axis=0)
    is_large[Cause.KERNELS] |= amounts_ns[:, Cause.KERNELS].any()
    in_account = [cause for cause, _ in account_parts(diagnosis.typical) if cause is not None]
    others = (cause for cause in Cause if is_large[cause] and cause not in in_account)
    return in_account + sorted(others, key=lambda cause: -amounts_ns[:, cause].sum())


def tones_of(contents: Contents) -> Tones:
    """There are more causes than colours that can be told apart, so the largest losses choose first.

    A cause has the same colour in every process of a report.
    """
    weights: Counter[Cause] = Counter()
    for shown in contents.shown:
        causes = _notable(shown.summary.diagnosis)
        weights.update({cause: len(Cause) - place for place, cause in enumerate(causes)})
    losses = [cause for cause, _ in weights.most_common() if cause not in _NO_LOSSES]
    return _NO_LOSSES | dict(zip(losses, itertools.cycle(_LOSS_TONES)))


def _finding_for(cause: Cause | None, diagnosis: Diagnosis) -> int | None:
    """A rank that waits for another on the host has that finding in place of its stalls."""
    for number, pattern in enumerate(diagnosis.patterns, 1):
        if cause in pattern.causes or (cause is Cause.HOST_STALLS and pattern.name == "slow_rank"):
            return number
    return None


def parts_of(summary: Summary, tones: Tones) -> list[Part]:
    account = summary.diagnosis.typical
    parts = account_parts(account)
    starts_ns = itertools.accumulate((amount_ns for _, amount_ns in parts), initial=0)
    return [
        Part(
            part_name(cause, has_times=summary.has_times),
            measured_duration(amount_ns / max(account.steps, 1)),
            percent(amount_ns, account.total_ns),
            start_ns / account.total_ns,
            amount_ns / account.total_ns,
            _REST_TONE if cause is None else tones[cause],
            cause is not None and cause not in _NO_LOSSES,
            _finding_for(cause, summary.diagnosis),
            cause is Cause.KERNELS,
        )
        for (cause, amount_ns), start_ns in zip(parts, starts_ns, strict=False)
    ]


class ChartCause(NamedTuple):
    column: str | None
    """Of the table of steps. None stands for what the others leave of a step."""
    name: str
    tone: str
    is_loss: bool


def chart_causes(summary: Summary, tones: Tones) -> list[ChartCause]:
    """From the bottom of a step's column to its top."""
    causes = sorted(_notable(summary.diagnosis), key=lambda cause: cause not in GPU_WORK)
    named = [
        ChartCause(
            each.name.lower(),
            part_name(each, has_times=summary.has_times),
            tones[each],
            each not in _NO_LOSSES,
        )
        for each in causes
    ]
    return [*named, ChartCause(None, part_name(None, has_times=summary.has_times), _REST_TONE, is_loss=False)]
